"""What we assume of the one class of nutpie's that is not public."""

from dataclasses import fields

import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel

import zeromass as zm
from tests.helpers import sampler_target
from zeromass.inference.curvature import fit_coordinates
from zeromass.inference.nuts import run_nuts

FIELDS = (
    "dims reparameterized_names compiled_logp_func compiled_expand_func initial_point_func "
    "shared_data shared_var_keys user_data n_expanded shape_info logp_func expand_func _n_dim "
    "_shapes _coords _transform_adapt_args"
)


def test_its_fields_are_those_that_we_fill_in_or_leave():
    assert {field.name for field in fields(CompiledPyMCModel)} == set(FIELDS.split())


def test_it_calls_our_function_with_our_data_and_stores_the_points(frame):
    coordinates = fit_coordinates(sampler_target(zm.Model("y ~ x", frame)))
    points, statistics = run_nuts(
        coordinates, draws=20, tune=50, chains=2, seed=1, progress_bar=False
    )
    expected = [[coordinates(point)[0] for point in chain] for chain in points]
    np.testing.assert_allclose(statistics["logp"], expected, rtol=1e-12)
    assert points.std(axis=1).min() > 0.3
