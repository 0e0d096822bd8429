"""A user's own term in the PyMC model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import zeromass as zm

DATA = pd.DataFrame(
    {
        "y": [0, 0, None, 3, 0, 1],
        "g": [0, 0, 0, 1, 1, 2],
        "z": [1, 2, 9, 3, 4, 5],
        "n": [2, 1, 1, 1, 0, 3],
    }
)
MODEL = {"family": "negative_binomial", "repeats": "n", "missing": "drop"}
MODEL |= {"zeros": [zm.Inflated(), zm.GroupState(group="g")]}


def test_each_part_gets_its_term_in_the_rows_that_were_fitted():
    def slope(name, column):
        return lambda rows: pm.Normal(name) * rows[column].to_numpy()

    terms = {part: slope(part, "z") for part in ("mean", "dispersion", "zero")}
    model = zm.Model("y ~ 1", DATA, **MODEL).to_pymc(**terms, state=slope("state", "g"))
    slopes = {"mean": 0.2, "dispersion": -0.1, "zero": 0.3, "state": -0.7}
    point = {name: np.asarray(value) for name, value in (model.initial_point() | slopes).items()}
    outputs = model.replace_rvs_by_values([model[f"{part}_coef"] for part in slopes])
    *intercepts, found = model.compile_fn(
        [*outputs, model.observedlogp], inputs=model.value_vars, mode="FAST_COMPILE"
    )(point)
    rows, (mean, dispersion, zero, state) = DATA.iloc[[0, 1, 3, 5]], np.ravel(intercepts)
    shape, pi = np.exp(-dispersion + 0.1 * rows["z"]), special.expit(zero + 0.3 * rows["z"])
    mass = stats.nbinom.pmf(rows["y"], shape, shape / (shape + np.exp(mean + 0.2 * rows["z"])))
    capable = ((pi * (rows["y"] == 0) + (1 - pi) * mass) ** rows["n"]).groupby(rows["g"]).prod()
    rho = special.expit(state - 0.7 * np.arange(3))
    assert found == pytest.approx(np.log(rho * [1, 0, 0] + (1 - rho) * capable).sum())


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"zeros": lambda rows: 0}, "no part 'zeros'. Did you mean 'zero'"),
        ({"mean": np.ones(4)}, "takes a function of the fitted rows"),
        ({"mean": lambda rows: None}, "returned nothing"),
        ({"mean": lambda rows: pm.Normal("u", shape=6)}, r"each of the 4 rows.*\(6,\)"),
        ({"state": lambda rows: pm.Normal("b") * rows["z"].to_numpy()}, "varies within 'g'"),
        ({"state": lambda rows: pm.Normal("u", shape=4)}, "varies within 'g'"),
    ],
)
def test_a_bad_term_is_refused(terms, message):
    with pytest.raises(zm.ModelError, match=message):
        zm.Model("y ~ 1", DATA, **MODEL).to_pymc(**terms)
