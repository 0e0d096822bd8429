"""New rows are coded exactly as the fitted ones were."""

import numpy as np
import polars as pl
import pyarrow as pa
import xarray as xr
from hypothesis import HealthCheck, example, given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import zeromass as zm
from tests.design.formulas import awkward_table, right_sides
from zeromass.design.frames import as_frame
from zeromass.io.inference_data import assemble
from zeromass.specification.pymc_model import draw_prior

TABLE = awkward_table()
LIBRARIES = [lambda d: d, pl.from_pandas, pa.Table.from_pandas, lambda d: d.to_dict("list")]
subsets = st.lists(st.integers(0, len(TABLE) - 1), min_size=1, max_size=12)
ILL_POSED = ("rank deficient", "twice", "distinct", "can't be told", "knots", "same in every row")


def model_of(mean, dispersion="1", zero="1"):
    try:
        return zm.Model(
            f"y ~ {mean}", TABLE, family="gamma", dispersion=dispersion, zeros=zm.Hurdle(zero)
        )
    except zm.ZeromassError as error:
        if any(reason in str(error) for reason in ILL_POSED):
            reject()
        raise


def random_fit(model):
    """Return a fit in which every column moves its linear predictor a little."""
    spec, rng = model._spec, np.random.default_rng(0)
    posterior = draw_prior(spec, 2, 0)
    for name, part in spec.design.parts.items():
        if part.labels:
            coefficients = posterior[f"{name}_coef"]
            coefficients[:] = rng.uniform(-0.3, 0.3, coefficients.shape) / part.scaling.max_abs
    for name in posterior:
        if name.endswith("_effect"):
            posterior[name][:] = rng.uniform(-0.02, 0.02, posterior[name].shape)
    stats = xr.Dataset({"diverging": (("chain", "draw"), [[False, False]])})
    groups = {"posterior": posterior.assign_attrs(seed=0), "sample_stats": stats}
    return zm.Fit(model, assemble(spec, groups))


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(right_sides, subsets, st.sampled_from(LIBRARIES))
def test_any_rows_get_the_columns_that_they_had_in_the_whole(terms, chosen, library):
    spec = model_of(terms)._spec
    alone = spec.design.encode(as_frame(library(TABLE.iloc[chosen])))[0]
    whole = spec.rows.take(chosen)
    assert_allclose([*alone.columns("mean")], [*whole.columns("mean")], rtol=1e-10, atol=1e-10)


@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(right_sides, right_sides, right_sides, subsets)
@example(
    "I(center(x) * center(x)) + f * `class` + (1 + scale(lambda) | site) + offset(scale(log))",
    "scale(`CD4+`) + scale(`CD4-`) + scale(CD4_) + s(µg, k=4) + Intercept",
    "C(wet + `in`, Sum) + ns(C, df=3):I + cr(`body mass`, df=3)",
    [7, 3, 140, 3],
)
def test_any_rows_are_predicted_as_in_the_whole(tmp_path_factory, mean, dispersion, zero, chosen):
    fit, path = (
        random_fit(model_of(mean, dispersion, zero)),
        tmp_path_factory.mktemp("fit") / "f.nc",
    )
    fit.save(path)
    loaded = zm.load(path)
    for what in ("mean", "variance"):  # Between them they read every part.
        whole = fit.predict_draws(what=what).to_numpy()[..., chosen]
        for library in LIBRARIES:
            for each in (fit, loaded):
                alone = each.predict_draws(library(TABLE.iloc[chosen]), what=what)
                assert_allclose(alone, whole, rtol=1e-9)
