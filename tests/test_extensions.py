"""A latent term, a group process and a family from outside the package, through every verb."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.extensions import BetaPrime, Series, Switching
from tests.helpers import fit_at, sampler_log_likelihood
from zeromass.comparison.refits import refit_scores
from zeromass.comparison.units import Units
from zeromass.latent import LatentTerm
from zeromass.specification.pymc_model import draw_prior

pytestmark = pytest.mark.slow
ZEROS = Switching(group="site", time="year")
TRUTH = {"mean_coef[x]": 0.4, "leave_coef[Intercept]": -1.2, "enter_coef[Intercept]": -1.6}


@pytest.fixture(scope="module")
def survey():
    rng, sites, years, days = np.random.default_rng(0), 50, 5, 60
    leave, enter = np.exp([TRUTH["leave_coef[Intercept]"], TRUTH["enter_coef[Intercept]"]])
    level, kept = enter / (leave + enter), np.exp(-leave - enter)
    empty, trend = [rng.random(sites) < 0.5], [rng.normal(0, 0.5)]
    for _ in range(years - 1):
        empty.append(rng.random(sites) < level + kept * (empty[-1] - level))
    for _ in range(days - 1):
        trend.append(0.6 * trend[-1] + rng.normal(0, 0.4))
    year, site = np.divmod(np.arange(sites * years).repeat(2), sites)
    x, day = rng.normal(size=len(year)), rng.permutation(len(year)) % days
    y = rng.poisson(np.exp(0.5 + 0.4 * x + np.take(trend, day))) * ~np.array(empty)[year, site]
    columns = {"y": y, "x": x, "site": site, "year": year, "day": day}
    return pd.DataFrame(columns | {"trend": np.take(trend, day)})


@pytest.fixture(scope="module")
def fit(survey):
    model = zm.Model("y ~ x + series(day)", survey, family="poisson", zeros=ZEROS)
    return model.fit(500, seed=1, progress=False)


def test_the_fit_recovers_the_truth(fit, survey):
    summary = fit.summary()
    for name, value in TRUTH.items():
        assert abs(summary.at[name, "mean"] - value) < 3 * summary.at[name, "sd"] < 1.2
    assert set(fit.model.priors.index) == set(summary.index) > {"mean_series(day)_rho"}
    effects = fit.idata["posterior"]["mean_series(day)_effect"].mean(["chain", "draw"])
    assert np.corrcoef(effects, survey.groupby("day")["trend"].first())[0, 1] > 0.7


def test_the_check_passes_it_and_fails_a_state_that_never_changes(fit, survey):
    assert fit.check().passed
    still = zm.Model("y ~ x", survey, family="poisson", zeros=zm.GroupState(group="site"))
    failed = still.fit(seed=1, progress=False).check().failed
    assert any(name.startswith("groups_with_zeros") for name in failed)
    assert stats.kstest(fit.residuals()["pit"], "uniform").pvalue > 0.01


def test_importance_sampling_agrees_with_a_refit(fit):
    loo, units = fit.loo("site"), Units.of(fit._spec, "site")
    # Of those that were not refitted, the one that the fit depends on most.
    assert len(loo.refitted) < 5
    site = int(loo.p_loo_i.drop_sel(site=loo.refitted).idxmax("site"))
    (refitted,), problem = refit_scores(fit._spec, units, np.array([site]), 1)
    assert not problem
    assert abs(loo.elpd_i[site] - refitted) < 0.2 * loo.p_loo_i[site]


def test_it_is_saved_and_its_effects_are_found(fit, survey, tmp_path):
    fit.save(tmp_path / "fit.nc")
    new = survey[-5:].assign(year=7, day=62)
    again = zm.load(tmp_path / "fit.nc", zeros=ZEROS).predict(new, seed=1)
    pd.testing.assert_frame_equal(again, fit.predict(new, seed=1))
    fresh = survey.drop(columns="site")
    low, high = (fit.predict_draws(fresh.assign(x=x)).mean() for x in (0, 1))
    assert fit.effect("x", [0, 1]).table["mean"].iloc[0] == pytest.approx(
        float(high - low), rel=1e-6
    )


def test_the_series_has_its_prior_and_its_forecasts_keep_their_correlation(survey):
    name, rho, sd = "mean_series(year)_{}".format, 0.7, 0.5
    tight = {name("rho"): zm.priors.Normal(rho, 1e-4), name("sd"): zm.priors.Normal(sd, 1e-4)}
    model = zm.Model("y ~ series(year)", survey, family="poisson", priors=tight)
    values = {name("rho"): rho, name("sd"): sd, name("effect"): 1.0}
    fit = fit_at(model, 20_000, **values)
    # More rows than one block holds.
    logs = np.log(fit.predict_draws({"year": [4] + [5] * 60 + [7]}, seed=1)[0][:, [0, 1, -1]])
    assert_allclose(logs.mean(axis=0), rho ** np.array([0, 1, 3]), atol=0.015)
    first, third = sd**2 * (1 - rho ** np.array([2, 6]))
    assert_allclose(
        np.cov(logs.T)[1:, 1:], [[first, rho**2 * first], [rho**2 * first, third]], atol=0.01
    )
    prior = draw_prior(model._spec, 2000, 1)[name("effect")][0]
    assert_allclose(np.cov(prior.T)[0, :4], sd**2 * rho ** np.arange(4), atol=0.025)


def test_a_term_cannot_take_a_name_that_formulas_have():
    for function in ("s", "log", "offset", Series.function):
        with pytest.raises(zm.ModelError, match=rf"already have {function}\(\)"):
            type("Clash", (LatentTerm,), {"function": function})


@pytest.mark.parametrize("formula", [None, "~ x"])
def test_a_second_shape_is_a_number_or_has_a_formula(frame, formula):
    data = frame[frame["y"] > 0]
    model = zm.Model("y ~ 1", data, family=BetaPrime(formula))
    got, at = sampler_log_likelihood(model)
    tail = (
        2 + np.exp(at["tail_coef"][0] + at["tail_coef"][1] * data["x"]) if formula else at["tail"]
    )
    scale = np.exp(at["mean_coef"][0]) * (tail - 1) / at["shape"]
    law = stats.betaprime(at["shape"], tail, scale=scale)
    assert got == pytest.approx(law.logpdf(data["y"]).sum())
    assert_allclose(fit_at(model, **at).predict(what="variance")["mean"], law.var())


def test_a_formula_for_the_tweedies_power_is_one_method():
    class Varying(zm.families.Tweedie):
        def extra_parameters(self):
            return [zm.families.Parameter("p", (1, 2), formula="~ 0 + f")]

    rng, f = np.random.default_rng(0), np.arange(3000) % 2
    y = zm.stats.tweedie(1.0, 1.5, np.array([1.25, 1.7])[f]).rvs(random_state=rng)
    data = {"y": y, "f": np.array(["a", "b"])[f]}
    fit = zm.Model("y ~ 1", data, family=Varying()).fit(500, seed=1, progress=False)
    power = 1 + stats.logistic.cdf(fit.idata["posterior"]["p_coef"].mean(["chain", "draw"]))
    assert_allclose(power, [1.25, 1.7], atol=0.03)
    assert fit.check(by="f").passed


def test_a_parameter_with_nothing_to_set_it_is_refused():
    with pytest.raises(zm.ModelError, match="'tail' needs a prior, a value or a formula"):
        zm.families.Parameter("tail", (2, np.inf))
