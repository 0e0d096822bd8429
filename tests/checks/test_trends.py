import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from benchmarks.size_and_power import CASES, fitted, simulate_case
from tests.helpers import fit_at
from zeromass.checks import checking
from zeromass.checks.cells import Cells
from zeromass.checks.discrepancies import as_if_refitted
from zeromass.checks.trends import Axis

HURDLE = {"family": "gamma", "zeros": zm.Hurdle()}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.wrong])
def test_each_misfit_fails_its_own_statistic(name):
    right, wrong, statistic = CASES[name]
    assert statistic in fitted(simulate_case(name, 0), right | wrong, 0).check().failed


@pytest.mark.parametrize("share", [0.0, 0.5, 0.7, 0.9])
def test_replicates_narrow_to_what_a_fit_leaves_and_at_most_by_half(share):
    # For a normal mean with a flat prior, a sum over this share of the rows loses that share.
    rng, own = np.random.default_rng(0), int(100 * share)
    y = rng.normal(size=100)
    mean = rng.normal(y.mean(), 0.1, 40_000)
    observed, replicated = y[:own].sum() - own * mean, rng.normal(0, max(own, 1) ** 0.5, 40_000)
    left = as_if_refitted(observed, replicated).var() / replicated.var()
    assert left == pytest.approx(max(1 - share, 0.25), abs=0.025)


@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=12), st.sampled_from([None, 1, 4]))
def test_contrasts_are_orthonormal_and_ignore_the_level(variances, degree):
    variance, count = np.array(variances), len(variances)
    weights = Axis(Cells("x", [""] * count, np.arange(count)), degree, {}).contrasts(variance)
    assert weights.shape[1] == min(degree or count, count - 1)
    assert_allclose(weights.T * variance @ weights, np.eye(weights.shape[1]), atol=1e-8)
    assert_allclose(variance @ weights, 0, atol=1e-8)


def test_the_total_and_the_dispersion_by_hand():
    rng = np.random.default_rng(0)
    x, copies = rng.normal(size=300), rng.integers(1, 4, 300)
    mean = np.exp(0.2 + 0.5 * x)
    y = rng.negative_binomial(2, 2 / (2 + mean))
    model = zm.Model("y ~ x", {"y": y, "x": x, "n": copies}, family="poisson", repeats="n")
    table = fit_at(model, 1000, mean_coef=[0.2, 0.5]).check().table
    expected = copies @ mean
    assert table.at["total", "observed"] == copies @ y
    assert_allclose(
        table.loc["total", ["lower", "upper"]], stats.poisson(expected).interval(0.89), atol=8
    )
    assert table.at["dispersion", "observed"] == pytest.approx(copies @ (y - mean) ** 2 / expected)
    assert table.at["dispersion", "expected"] == pytest.approx(1, abs=0.01)


def test_a_curve_is_the_factor_by_which_the_fit_is_off():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 20_000)
    bend = (3 * x**2 - 1) / 2 * np.sqrt(5)  # It has an sd of 1.
    y = rng.gamma(4, np.exp(0.1 * bend) / 4) * (rng.random(20_000) > stats.logistic.cdf(0.3 * x))
    model = zm.Model("y ~ x", {"y": y, "x": x}, **HURDLE)
    check = fit_at(model, 200, dispersion_coef=-np.log(4)).check()
    logs = np.log(check.table["observed"])
    assert logs["mean_curve[x]"] == pytest.approx(0.1, abs=0.02)
    assert logs["zeros_curve[x]"] == pytest.approx(0.3 * x.std(), abs=0.04)


def test_the_verdict_leads_with_the_largest_misfit_in_the_data_s_units():
    rng = np.random.default_rng(0)
    x = rng.permutation(2000).astype(float)
    y = rng.poisson(np.where(x < 200, 27, 3))
    model = zm.Model("y ~ x", {"y": y, "x": x}, family="poisson")
    check = fit_at(model, 400, mean_coef=[np.log(3), 0]).check()
    lead = f"The data have a higher mean where x is 0 to 199: {y[x < 200].mean():.4g} against "
    assert check.failed[0] == "mean_curve[x]"
    assert check.verdict.startswith(lead)
    assert float(check.verdict[len(lead) :].split()[0]) == pytest.approx(3, abs=0.03)
    assert check.suggestions[0] == {"formula": "y ~ x + s(x)"}


@pytest.mark.parametrize(("factor", "small"), [(1.03, True), (1.08, False)])
def test_large_data_fail_on_few_replicates_and_a_small_misfit_says_so(factor, small, monkeypatch):
    monkeypatch.setattr(checking, "_BUDGET", 1)
    y = np.random.default_rng(0).gamma(8, factor / 8, 20_000)
    fit = fit_at(zm.Model("y ~ 1", {"y": y}, family="gamma"), 400, dispersion_coef=-np.log(8))
    check = fit.check(statistics={"median": np.median})
    assert len(check.replicates) == 100
    assert "median" in check.failed
    (line,) = (line for line in check.verdict.splitlines() if "a larger total" in line)
    assert ("a small misfit" in line) == small


def test_heavy_tails_are_no_curve():
    p_values = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data = {"y": rng.lognormal(-2, 2, 600), "x": rng.normal(size=600)}
        fit = fit_at(zm.Model("y ~ x", data, family="gamma"), 100, dispersion_coef=0.7)
        p_values.append(fit.check().table.at["mean_curve[x]", "p_value"])
    assert np.sum(np.less(p_values, 0.05)) <= stats.binom(30, 0.05).ppf(0.99)


def test_p_values_are_uniform_at_the_truth_under_a_limit_and_rounding():
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=300)
        y = rng.lognormal(x - 0.5, 1)
        data = {"y": np.round(y * (y >= 0.7)), "x": x}
        model = zm.Model("y ~ x", data, family="lognormal", detection_limit=0.7, resolution=1)
        found.append(fit_at(model, 100, mean_coef=[0, 1]).check().table["p_value"])
    found = pd.DataFrame(found).loc[:, "dispersion":]
    assert found.shape[1] == 5
    assert all(stats.kstest(own, "uniform").pvalue > 0.002 for _, own in found.items())


def test_residuals_of_fewer_draws_differ_by_their_monte_carlo_error(state_fit, monkeypatch):
    whole, draws, rng = state_fit.check(), state_fit._draws, np.random.default_rng(0)
    monkeypatch.setattr(checking, "_RESIDUAL_BUDGET", 1)
    few = [checking.check_draws(draws.take(rng.permutation(2000)[:200]), k) for k in range(12)]
    assert [one.replicates["total"].count() for one in (whole, few[0])] == [1000, 100]
    for column in ("observed", "expected"):
        values = pd.DataFrame([one.table.loc["total":, column] for one in few])
        gaps = values.mean() - whole.table.loc["total":, column]
        assert np.all(gaps.abs() <= 4 * values.std() * np.sqrt(1 / 12 + 1 / 10))


@pytest.mark.parametrize("levels", [30, 31, 300])
def test_the_rarest_of_many_levels_are_pooled(levels):
    rng = np.random.default_rng(0)
    f = np.append(np.repeat(np.arange(29), 30), np.arange(300) % (levels - 29) + 29)
    f = np.append(f, np.repeat(np.arange(29), 300 // (levels - 29)))
    y = rng.poisson(1, len(f)) * (f < 29)
    check = fit_at(zm.Model("y ~ C(f)", {"y": y, "f": f}, family="poisson"), 100).check()
    assert f"where f is {29 if levels == 30 else '(rarer)'}: 100.0% of rows" in check.verdict


def test_the_panel_shows_each_predictor(rain_tweedie):
    check = rain_tweedie.check()
    (axes,) = (one for one in check.plot().axes if "mean is off" in one.get_xlabel())
    names = [f"mean_curve[{label.get_text()}]" for label in axes.get_yticklabels()]
    assert names == ["mean_curve[sin1]", "mean_curve[cos1]"]
    assert_allclose(axes.collections[1].get_offsets()[:, 0], check.table.loc[names, "observed"])


def test_compare_shows_each_total_and_names_one_that_the_best_misses():
    rng = np.random.default_rng(0)
    y = rng.lognormal(0, 1, 3000) * np.where(rng.random(3000) < 0.02, 15, 1)
    fits = {
        name: fitted({"y": y}, {"formula": "y ~ 1", "family": name}, 0)
        for name in ("gamma", "lognormal")
    }
    table = zm.compare(fits)
    ratios = {name: fit.predict()["mean"].sum() / y.sum() for name, fit in fits.items()}
    assert table["total_ratio"].to_dict() == pytest.approx(ratios, abs=0.005)
    assert table.index[0] == "lognormal"
    assert f"total of 'lognormal' is {1 - table['total_ratio'].iloc[0]:.0%} below" in table.verdict
    assert "total" in table.at["lognormal", "failed_checks"].split(", ")
    assert "total of" not in zm.compare({"a": fits["gamma"], "b": fits["gamma"]}).verdict
