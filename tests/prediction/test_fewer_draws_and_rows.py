"""Answers from some of the draws or some of the rows, against those from all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import zeromass as zm
from zeromass.prediction import contrasts, prediction

QUIET = {"seed": 1, "progress": False}


@pytest.fixture(scope="module")
def fit():
    rng, size = np.random.default_rng(0), 3000
    data = pd.DataFrame({"x": rng.normal(size=size), "z": rng.integers(9, size=size)})
    data = data.assign(f=rng.choice(list("abc"), size), rare=np.arange(size) % 500 == 7, w=0.0)
    data["y"] = rng.poisson(np.exp(1 + 0.5 * data["x"] + 0.1 * data["z"]))
    data["w"] = rng.normal(size=size)
    formula = "y ~ x + z * f + I(w * rare)"
    return zm.Model(formula, data, family="poisson").fit(**QUIET)


@pytest.mark.parametrize("count", [31, 32, 200])
def test_representative_draws_have_the_moments_of_all_once_they_are_enough(fit, count):
    every, some = (
        own.values["mean_coef"] for own in (fit._draws, fit._draws.representative(count))
    )
    if count < 4 * every.shape[1]:
        assert np.array_equal(some, fit._draws.thin(count).values["mean_coef"])
        return
    assert_allclose(some.mean(axis=0), every.mean(axis=0))
    assert_allclose(np.cov(some.T), np.cov(every.T), atol=1e-12)


@pytest.mark.parametrize("spare", [0, -1, -3900])
def test_predictions_on_both_sides_of_their_budget(fit, monkeypatch, spare):
    new = fit.model.data[:300]
    exact = fit.predict(new)
    monkeypatch.setattr(prediction, "_VALUES", 300 * (4000 + spare))
    found = fit.predict(new)
    assert ("of the 4,000 draws" in repr(found)) == (spare < 0)
    errors = np.sqrt((found - exact).div(exact["sd"], axis=0).pow(2).mean())
    assert errors["mean"] < 0.003
    assert errors.max() < 2.1 / np.sqrt(640)


@pytest.mark.parametrize("size", [100, 1499, 1500])
@pytest.mark.parametrize(
    ("column", "asked"),
    [("f", {"scale": "ratio"}), ("z", {}), ("x", {"by": "f"}), ("w", {"values": [0, 1]})],
)
def test_effects_from_a_sample_of_the_rows(fit, monkeypatch, size, column, asked):
    """The effect of w lies in six rows, which a sample is likely to miss."""
    monkeypatch.setattr(contrasts, "_ENOUGH_DRAWS", 400)
    monkeypatch.setattr(contrasts, "_SMALL_BUDGET", 0)
    exact = fit.effect(column, **asked).table.drop(columns="prob_sign")
    monkeypatch.setattr(contrasts, "_SAMPLED_ROWS", size)
    monkeypatch.setattr(contrasts, "_SAMPLED_IN_LEVEL", 30)
    found = fit.effect(column, **asked).table.drop(columns="prob_sign")
    errors = (found - exact).div(exact["sd"], axis=0).abs().max(axis=None)
    assert errors < (0.15 if size < 1500 else 1e-9)
