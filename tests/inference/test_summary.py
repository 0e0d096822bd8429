"""Medians, means that exist, and the withholding of those that a few draws set."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.inference.summary import summarise_draws

RNG = np.random.default_rng(0)
X, Y, ROW = RNG.normal(size=200), RNG.poisson(2, 200), np.arange(200)


def with_groups(count, sd):
    effects = stats.zscore(np.random.default_rng(0).normal(size=count), ddof=1) * sd
    y = np.random.default_rng(1).poisson(2.3 * np.exp(effects[ROW % count]))
    return zm.Model("y ~ x + (1 | g)", {"x": X, "y": y, "g": ROW % count}, family="poisson")


def population_means(fit):
    """Return each draw's mean over all groups at x = 0, which is that of a lognormal."""
    at = fit.idata.posterior
    return np.exp(at["mean_coef"].to_numpy()[..., 0] + at["mean_g_sd"].to_numpy()[..., 0] ** 2 / 2)


def test_every_table_ends_with_the_median(state_fit, salamanders):
    summary, posterior = state_fit.summary(), state_fit.idata.posterior.to_dataset()
    theirs = az.summary(posterior, var_names=["~mean_site_effect"], kind="stats_median", round_to=9)
    assert_allclose(summary["median"], theirs["median"][summary.index], atol=1e-8)
    predicted = state_fit.predict(salamanders[:5])
    assert_allclose(
        predicted["median"], np.median(state_fit.predict_draws(salamanders[:5]), (0, 1))
    )
    effect = state_fit.effect("mined")
    for table in (summary, predicted, effect.table.drop(columns="prob_sign"), effect.curve):
        assert table.columns[-1] == "median"
    assert list(predicted.columns[:4]) == ["mean", "sd", "lower", "upper"]


@pytest.mark.filterwarnings("ignore:A few enormous draws would set the sd")
@pytest.mark.parametrize("count", [3, 10])
def test_a_population_mean_with_few_groups_is_stable_and_sensible(count):
    model, found = with_groups(count, 0.5), []
    for seed in range(3):
        fit = model.fit(seed=seed, progress=False)
        rows = [fit.predict({"x": [0]}, what, seed=seed).iloc[0] for what in ("mean", "y")]
        rows.append(fit.check().table.loc["positive_mean"].rename({"expected": "mean"}))
        assert all(row["lower"] < row["mean"] < min(row["upper"], 5) for row in rows)
        assert rows[0]["mean"] == pytest.approx(population_means(fit).mean())
        found.append([row["mean"] for row in rows])
    assert np.all(np.max(found, axis=0) < 1.2 * np.min(found, axis=0))


@pytest.mark.parametrize(("count", "prior"), [(49, "HalfGeneralizedNormal"), (50, "HalfNormal")])
def test_a_population_mean_is_stable_on_both_sides_of_many_groups(count, prior):
    model = with_groups(count, 1.0)
    assert type(model.priors.loc["mean_g_sd[Intercept]", "prior"]).__name__ == prior
    first, second = (model.fit(seed=s, progress=False).predict({"x": [0]}).iloc[0] for s in (1, 2))
    assert first["mean"] == pytest.approx(second["mean"], rel=0.03)
    assert first["lower"] < 2.3 * np.exp(0.5) < first["upper"]


def test_a_population_mean_that_cannot_be_estimated_is_withheld():
    fit = with_groups(4, 2.5).fit(seed=1, progress=False)
    sd = fit.summary().loc["mean_g_sd[Intercept]"]
    assert sd["eti89_lb"] < 2.5 < sd["median"] * 1.1  # The prior has made room for it.
    for what in ("mean", "y"):
        with pytest.warns(zm.FitWarning, match=r"mean and sd of 0\. .*the 4 groups of 'g'"):
            row = fit.predict({"x": [0]}, what, seed=1).iloc[0]
        assert row[["mean", "sd"]].isna().all()
        draws = fit.predict_draws({"x": [0]}, "y", seed=1) if what == "y" else population_means(fit)
        # Each is the order statistic at its share of the 4,000 draws, give or take one.
        for name, share in {"lower": 0.055, "median": 0.5, "upper": 0.945}.items():
            low, high = np.quantile(draws, [share - 5e-4, share + 5e-4])
            assert low <= row[name] <= high
    check = fit.check()
    assert "the median is shown as expected" in str(check)
    expected, replicates = check.table["expected"], check.replicates
    assert expected["positive_variance"] == replicates["positive_variance"].median()
    assert expected["zeros"] == pytest.approx(replicates["zeros"].mean())
    assert fit.predict({"x": [0], "g": [1]}).notna().all(axis=None)


def test_an_extrapolation_is_withheld(rain_tweedie, rain):
    new = rain.iloc[[0, 1]].assign(cos1=0.0, sin1=[0.0, 300.0])
    with pytest.warns(zm.FitWarning, match=r"mean and sd of 1\. .*predictor lies far") as caught:
        table = rain_tweedie.predict(new)
    assert caught[0].filename == __file__
    assert table.isna().sum(axis=1).tolist() == [0, 2]
    assert rain_tweedie.predict(new, "prob_zero").notna().all(axis=None)


def test_a_parameter_whose_mean_one_draw_sets_is_withheld(state_fit):
    idata = state_fit.idata.copy(deep=True)
    idata.posterior["shape"][0, 0] = 1e6
    with pytest.warns(zm.FitWarning, match="mean and sd of 'shape'"):
        summary = zm.Fit(state_fit.model, idata).summary()
    assert summary.index[summary["mean"].isna()].tolist() == ["shape"]
    assert summary["median"].notna().all()


@given(st.floats(0.05, 4), st.sampled_from([400, 4000]), st.integers(0, 1000))
def test_a_mean_that_is_shown_is_near_the_true_one(sigma, count, seed):
    values = np.random.default_rng(seed).lognormal(0, sigma, (count, 20))
    mean, sd, lower, upper, median = summarise_draws(values, 0.89, withhold=True).T
    shown = ~np.isnan(mean)
    assert_allclose(mean[shown], values.mean(axis=0)[shown])
    assert_allclose(median, np.median(values, axis=0))
    assert np.all(((lower < mean) & (mean < upper))[shown])
    share = values.max(axis=0) / values.sum(axis=0)
    assert np.all(share[shown] < 0.2)
    assert np.all(shown[(values.std(axis=0, ddof=1) < 3 * values.mean(axis=0)) & (sigma < 2)])
    assert sigma > 0.5 or not np.isnan(sd).any()


@given(st.floats(-3, 3), st.integers(0, 1000))
def test_means_near_zero_and_constants_are_shown(centre, seed):
    values = np.random.default_rng(seed).normal(centre, [1, 0], (4000, 2))
    assert not np.isnan(summarise_draws(values, 0.5, withhold=True)).any()


@pytest.mark.parametrize("rate", [1e-5, 1e-3, 0.02, 0.05, 1.0])
def test_a_rare_outcome_has_its_exact_mean_and_sd(rate):
    law = zm.stats.tweedie.from_compound(rate, 1.0, 500.0)
    at = {"mean_coef": np.log(law.mu), "dispersion_coef": np.log(law.phi), "p": 1.5}
    table = fit_at(zm.Model("y ~ 1", {"y": [0, 1.5] * 10}), 4000, **at).predict(what="y", seed=1)
    tolerance = 1e-9 if rate < 0.01 else 0.5  # Five times the most Monte Carlo error.
    assert_allclose(table[["mean", "sd"]], [[law.mean(), law.std()]] * 20, rtol=tolerance)
    # Over all rows, the relative errors follow from the cumulants, which are rate k! 500^k.
    errors = np.sqrt(np.array([2 / rate, 1.5 / rate + 0.5]) / (20 * 4000))
    assert np.all(np.abs(table[["mean", "sd"]].mean() / [law.mean(), law.std()] - 1) < 4.5 * errors)


@pytest.mark.parametrize("year", [0, 2])
@pytest.mark.parametrize(
    "zeros", [zm.Hurdle(), zm.Hurdle(link="poisson"), zm.Inflated(None)], ids=str
)
def test_a_year_of_zeros_has_a_mean_near_zero(zeros, year):
    data = {"year": ROW % 4, "y": np.exp(X) * (Y > 2) * (year != ROW % 4)}
    with pytest.warns(zm.PriorWarning, match=f"informs the amount in rows {year}, {year + 4}"):
        fit = zm.Model("y ~ C(year)", data, family="gamma", zeros=zeros).fit(seed=1, progress=False)
    table = fit.predict({"year": range(4)})
    assert table.loc[year, "mean"] < min(table.loc[year, "upper"], 0.1)
    assert table.loc[year, "sd"] < 0.12
    observed = pd.Series(data["y"]).groupby(data["year"]).mean().drop(year)
    assert_allclose(table["mean"].drop(year), observed, rtol=0.15)


def test_arvizs_default_dimensions_change_nothing(frame):
    def results():
        fit = zm.Model("y ~ x", frame).fit(seed=1, progress=False)
        other = zm.Model("y ~ 1", frame).fit(seed=1, progress=False)
        return repr(fit), repr(zm.compare({"a": fit, "b": other})), fit.to_arviz().groups

    usual = results()
    with az.rc_context({"data.sample_dims": ["sample"]}):
        assert results() == usual
