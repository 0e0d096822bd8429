"""A Gamma total over t units has t times the shape, unless a hurdle counts the events."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at, row_scores, sampler_log_likelihood
from zeromass.specification.pymc_model import draw_prior

DATA = pd.DataFrame({"y": [0.5, 3.0, 7.5, 41.0], "t": [0.5, 1, 4, 20]})
AT = {"mean_coef": np.log(2), "dispersion_coef": -np.log(3)}
TOTALS = stats.gamma(3 * DATA["t"], scale=2 / 3)


def gamma(data=DATA, **arguments):
    return zm.Model("y ~ 1", data, **{"family": "gamma", "exposure": "t"} | arguments)


def test_scores_moments_and_draws_are_those_of_a_sum():
    fit = fit_at(gamma(), 4000, **AT)
    assert_allclose(row_scores(fit), TOTALS.logpdf(DATA["y"]))
    assert_allclose(fit.predict()["mean"], TOTALS.mean())
    assert_allclose(fit.predict(what="variance")["mean"], TOTALS.var())
    uniform = TOTALS.cdf(fit.predict_draws(what="y", seed=1).to_numpy()[0])
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001


def test_recording_follows_the_sum():
    fit = fit_at(gamma(resolution=0.5, detection_limit=0.4), 100, **AT)
    low = np.maximum(DATA["y"] - 0.25, 0.4)
    assert_allclose(row_scores(fit), np.log(TOTALS.cdf(DATA["y"] + 0.25) - TOTALS.cdf(low)))
    assert_allclose(fit.predict(what="prob_recorded_zero")["mean"], TOTALS.cdf(0.4), atol=1e-12)


@pytest.mark.parametrize("zeros", [None, zm.Inflated()])
def test_the_sampler_and_pymc_have_the_same_sum(zeros):
    model = gamma(zeros=zeros)

    def expected(mean, dispersion, *zero):
        shape = DATA["t"] * np.exp(-dispersion)
        amounts = stats.gamma(shape, scale=np.exp(mean + dispersion)).logpdf(DATA["y"])
        return np.sum(amounts + special.log_expit(-np.array(zero)).sum())

    got, at = sampler_log_likelihood(model)
    coefficients = [at[name][0] for name in at if name.endswith("_coef")]
    assert got == pytest.approx(expected(*coefficients), rel=1e-10)
    pymc, point = model.to_pymc(), np.array([0.7, -1.1, 0.3])[: len(coefficients)]
    got = pymc.compile_logp(pymc.observed_RVs, mode="FAST_COMPILE")({"standardised": point})
    point[1] += np.log(DATA["t"].mean())
    assert got == pytest.approx(expected(*point), rel=1e-10)


def test_a_poisson_hurdle_leaves_the_shape_alone():
    fit = fit_at(gamma(zeros=zm.Hurdle(link="poisson")), 100, **AT)
    occurs = -np.expm1(-DATA["t"])
    amounts = stats.gamma(3, scale=2 * DATA["t"] / occurs / 3)
    assert_allclose(row_scores(fit), np.log(occurs) + amounts.logpdf(DATA["y"]))
    assert fit.model.family == zm.families.Gamma()
    assert repr(fit.model).startswith("Model: gamma with Hurdle (link = poisson)\n")


def test_an_offset_leaves_the_shape_alone():
    offset = zm.Model("y ~ offset(log(t))", DATA, family="gamma")
    for model in (offset, gamma(family=zm.families.Gamma(shape_grows=False))):
        expected = stats.gamma(3, scale=2 * DATA["t"] / 3).logpdf(DATA["y"])
        assert_allclose(row_scores(fit_at(model, 100, **AT)), expected)


@pytest.mark.parametrize("zeros", [None, zm.Hurdle(link="poisson")])
def test_default_priors_are_free_of_the_exposures_unit(zeros):
    models = [gamma(DATA.assign(t=DATA["t"] * unit), zeros=zeros) for unit in (1, 365)]
    fits = [
        zm.Fit(m, xr.DataTree.from_dict({"posterior": draw_prior(m._spec, 20, 0)})) for m in models
    ]
    assert_allclose(*(fit.predict_draws(what="variance") for fit in fits), rtol=1e-8)


def test_a_mean_over_n_units_has_the_weight_n():
    x, n = np.random.default_rng(0).normal(size=200), 1 + 19 * (np.arange(200) % 2)
    data = {"y": n * np.where(n > 1, 100, 200) * np.exp(x / 10), "t": n}
    rate = gamma(data).fit(seed=1, progress=False).predict({"t": [1]}).iloc[0]
    assert data["y"].sum() / n.sum() == pytest.approx(106.1, abs=0.05)
    assert rate["mean"] == pytest.approx(106.1, abs=0.3)


@pytest.mark.parametrize(("p", "family"), [(1, "poisson"), (2.0, "gamma")])
def test_a_tweedie_at_its_limit_names_the_family(p, family):
    with pytest.raises(zm.ModelError, match=f'family="{family}"'):
        zm.families.Tweedie(p=p)
