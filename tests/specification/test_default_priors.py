"""The defaults that keep means finite, against SciPy and against the plain, wide ones."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.helpers import sampler_target
from zeromass.specification.pymc_model import draw_prior


@pytest.mark.parametrize("power", [2.0, 4.0])
def test_the_half_generalized_normal_is_scipys(power):
    prior, law = zm.priors.HalfGeneralizedNormal(1.7, power), stats.halfgennorm(power, scale=1.7)
    ours, x = prior.distribution.dist(**prior.parameters), np.array([-1, 0.1, 1.7, 3])
    assert_allclose(pm.logp(ours, x).eval(mode="FAST_COMPILE"), law.logpdf(x), rtol=1e-6)
    assert_allclose(pm.logcdf(ours, x[1:]).eval(mode="FAST_COMPILE"), law.logcdf(x[1:]), atol=1e-6)
    draws = pm.draw(ours, 1000, random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3


def test_the_sds_that_are_drawn_have_the_priors_in_the_table(frame):
    data = frame.assign(x=30 * frame["x"])
    model = zm.Model("y ~ (1 + x || g) + s(t)", data, zeros=zm.Hurdle("~ (1 | g)"))
    draws, table = draw_prior(model._spec, 1500, 0).isel(chain=0), model.priors["prior"]
    for k, label in enumerate(["Intercept", "x"]):
        law = stats.halfgennorm(4, scale=table[f"mean_g_sd[{label}]"].parameters["scale"])
        assert stats.kstest(draws["mean_g_sd"][:, k], law.cdf).pvalue > 1e-3
    assert table["zero_g_sd[Intercept]"] == table["mean_s(t)_sd"] == zm.priors.HalfNormal(2.5)
    for values in (draws["zero_g_sd"][:, 0], draws["mean_s(t)_sd"]):
        assert stats.kstest(values, stats.halfnorm(scale=2.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("count", "size", "sd"), [(8, 30, 2.0), (40, 10, 0.7), (49, 4, 2.5)])
def test_a_light_tail_does_not_bias_an_sd_that_the_data_determine(count, size, sd):
    rng, g = np.random.default_rng(0), np.arange(count).repeat(size)
    data = {"g": g, "y": rng.poisson(np.exp(rng.normal(0.5, sd, count)[g]))}
    ours, wide = (
        zm.Model("y ~ (1 | g)", data, family="poisson", priors=priors)
        .fit(seed=1, progress=False)
        .summary()
        .loc["mean_g_sd[Intercept]"]
        for priors in (None, {"mean_g_sd": zm.priors.HalfNormal(2.5)})
    )
    assert abs(ours["median"] - wide["median"]) < 0.25 * wide["sd"]


def predictor_prior(model, rows, part="mean"):
    """Return the exact prior mean and covariance root of a linear predictor."""
    target = sampler_target(model)
    moves = np.vstack([np.zeros(len(target.start)), 2.5 * np.eye(len(target.start))])
    coefficients = target.report((target.start + moves)[None])[0][f"{part}_coef"][0].to_numpy()
    predictors = coefficients @ model._spec.rows.parts[part].matrix[rows].T
    return predictors[0], predictors[1:] - predictors[0]


@settings(max_examples=12)
@example({0, 3}, "C(k)", "logit", None)
@given(
    st.sets(st.integers(0, 5), max_size=2),
    st.sampled_from(["C(k)", "0 + C(k) + x", "C(k) * x", "C(k) + C(h)"]),
    st.sampled_from(["logit", "poisson"]),
    st.sampled_from([None, {"mean_coef[z]": zm.priors.Normal(1, 1)}]),
)
@pytest.mark.slow
def test_only_amounts_that_no_positive_informs_are_narrowed(silent, terms, link, priors):
    rng, k = np.random.default_rng(0), np.arange(240) % 6
    data = pd.DataFrame({"k": k, "h": k // 6 + np.arange(240) // 120, "x": rng.normal(size=240)})
    data = data.assign(z=rng.normal(size=240), y=rng.gamma(2, 50, 240) * ~np.isin(k, list(silent)))
    data.loc[::7, "y"] = 0
    arguments = {"family": "gamma", "zeros": zm.Hurdle("~ C(k)", link=link), "priors": priors}
    model, plain = (zm.Model(f"y ~ {terms} + z", data, **arguments) for _ in range(2))
    object.__setattr__(plain._spec, "uninformed", None)
    positive = np.flatnonzero(data["y"] > 0)
    (mean, root), (plain_mean, plain_root) = (predictor_prior(m, positive) for m in (model, plain))
    assert_allclose(mean, plain_mean, atol=1e-8)
    assert_allclose(root.T @ root, plain_root.T @ plain_root, atol=1e-8)
    assert ("no row is positive" in repr(model)) == bool(silent)
    for level in silent:
        rows = np.flatnonzero(k == level)
        mean, root = predictor_prior(model, rows)
        if link == "poisson":
            mean, root = map(
                np.add, (mean, root), predictor_prior(model, rows, "zero"), strict=True
            )
        assert mean.mean() == pytest.approx(np.log(data["y"][positive].mean()))
        sd = np.linalg.norm(root.mean(axis=1))
        assert 0.4 < sd < 0.78 if terms == "C(k) * x" else sd == pytest.approx(0.75)


def test_a_level_that_is_hidden_by_a_detection_limit_keeps_its_wide_prior(frame):
    data = frame.assign(y=frame["y"].where((frame["f"] != "c") & (frame["y"] > 0.1), 0))
    arguments = {"family": "gamma", "zeros": zm.Hurdle("~ 1")}
    assert zm.Model("y ~ f", data, **arguments)._spec.uninformed is not None
    assert zm.Model("y ~ f", data, detection_limit=0.1, **arguments)._spec.uninformed is None
