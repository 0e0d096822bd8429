"""The shortcuts of held-out scores against plain computations, on both sides of each threshold."""

from types import SimpleNamespace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.comparison.exact import (
    EFFECTS,
    FAMILIES,
    INTERCEPTS,
    SD,
    SLOPE,
    Case,
    Exact,
    few,
    with_repeats,
)
from tests.helpers import fit_at
from zeromass.checks import residuals
from zeromass.comparison import loo, marginal, plan, units
from zeromass.comparison.leverage import high_leverage
from zeromass.comparison.psis import psis_loo, relative_efficiency
from zeromass.comparison.quadrature import Quadrature
from zeromass.comparison.units import Units

QUIET = {"seed": 1, "progress": False}
SEEDS = st.integers(0, 2**31)
POISSON, STATE = Case("poisson"), Case("poisson", state=True)
CASES = [
    POISSON,
    Case("bernoulli", state=True),
    Case("negative_binomial", "inflated"),
    Case("poisson", "hurdle", state=True),
    Case("gamma", "hurdle"),
    Case("tweedie"),
]


def by_draw(chosen, draws):
    """Return a plan's scores by (draw, unit), and which units it distrusts."""
    scores, distrusted = np.empty((len(draws), chosen.n_units)), np.empty(chosen.n_units, bool)
    for block, *found in chosen.scores(draws, lambda _, of_y, fitted: of_y):
        scores[:, block], distrusted[block] = found
    return scores, distrusted


def unit_scores(fit, leave_out=None):
    return by_draw(Units.of(fit._spec, leave_out).plan(fit._draws), fit._draws)


def test_row_loo_of_large_groups_with_few_distinct_rows_is_plain_importance_sampling(salamanders):
    model = zm.Model("count ~ mined + (1 | spp)", salamanders, family="negative_binomial")
    fit = model.fit(**QUIET)
    mean, shape = fit.predict_draws().to_numpy(), fit.idata.posterior["shape"].to_numpy()[..., None]
    logs = stats.nbinom.logpmf(salamanders["count"], shape, shape / (shape + mean))
    assert_allclose(fit.loo().elpd_i, -special.logsumexp(-logs, (0, 1), 1 / 4000), atol=0.05)
    assert fit.loo().elpd == pytest.approx(-847.6, abs=0.5)


def test_group_effects_rank_level_with_a_factor():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 100)
    data = {"g": g, "y": rng.poisson(np.exp(rng.normal(-1, 0.5, 10))[g])}
    elpd = zm.compare(
        {
            terms: zm.Model(f"y ~ {terms}", data, family="poisson").fit(500, **QUIET).loo()
            for terms in ("(1 | g)", "1", "C(g)")
        }
    )["elpd"]
    assert elpd["(1 | g)"] == pytest.approx(elpd["C(g)"], abs=1.5)
    assert elpd["(1 | g)"] - elpd["1"] == pytest.approx(25, abs=1.5)


@pytest.mark.parametrize("case", CASES, ids=str)
@few(2)
@given(st.lists(st.sampled_from([45, 1, 2, 29, 30, 31, 90]), min_size=3, max_size=4), SEEDS)
@example([30, 31, 1, 90], 1)
def test_rows_written_out_or_repeated_have_their_exact_loo(case, sizes, seed):
    exact = Exact(case, case.simulate([40, *sizes], seed))
    draws = exact.draw(600, seed)
    written = case.fit(exact.data, *draws).loo(max_refits=0)
    repeated = case.fit(with_repeats(exact.data), *draws, repeats="n").loo(max_refits=0)
    assert_allclose(written.elpd_i, exact.loo(), atol=0.03, rtol=0.02)
    assert_allclose(repeated.elpd_i, written.elpd_i)
    assert_allclose([repeated.p, repeated.mcse], [written.p, written.mcse])


@pytest.mark.parametrize("case", CASES[::3], ids=str)
def test_groups_written_out_or_repeated_have_their_exact_loo(case):
    exact = Exact(case, case.simulate([30, 31, 1, 90, 4, 12, 12, 12], 0))
    draws = exact.draw(400, 0)
    written = case.fit(exact.data, *draws).loo("g", max_refits=0)
    repeated = case.fit(with_repeats(exact.data), *draws, repeats="n").loo("g", max_refits=0)
    assert_allclose(written.elpd_i, exact.loo("g"), atol=0.03)
    assert_allclose(repeated.elpd_i, written.elpd_i)


def test_a_few_tiny_groups_among_large_ones_are_integrated_out_alone():
    exact = Exact(POISSON, POISSON.simulate([150, 150, 150, 2, 2, 2, 3], 0))
    exact = Exact(POISSON, exact.data.assign(y=np.r_[exact.y[:-1], 14]))
    fit = exact.fit(400)
    assert_allclose(fit.loo(max_refits=0).elpd_i, exact.loo(), atol=0.03, rtol=0.02)
    assert Units.of(fit._spec, None).plan(fit._draws).integral_evaluations == 9 * 20


def test_of_crossed_groupings_the_one_with_most_rows_in_small_groups_is_integrated_out():
    data = POISSON.simulate([10, 10, 10, 222], 0)
    exact = Exact(POISSON, data)
    crossed = data.assign(finest=np.r_[np.arange(250) % 5, 5, 5])
    model = zm.Model("y ~ x + (1 | g) + (1 | finest)", crossed, family="poisson")
    fit = fit_at(model, 1, mean_coef=[0, SLOPE], mean_g_sd=SD, mean_finest_sd=1)
    rests = [special.logsumexp(exact.joint(exact.rest(row))[40]) for row in range(30)]
    expected = np.r_[exact.groups[exact.g[:30], 40] - rests, exact.by_row[112, 30:]]
    assert_allclose(unit_scores(fit)[0][0], expected, atol=0.002)


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("case", [POISSON, STATE], ids=str)
@few(3)
@given(st.sampled_from([17, 3, 16]), st.sampled_from([[30, 31, 2], [31, 40, 35]]), SEEDS)
def test_blocks_and_chunks_leave_each_draws_scores_as_they_are(case, small, count, sizes, seed):
    data = case.simulate(sizes, seed).sample(frac=1, random_state=0, ignore_index=True)
    exact, rng = Exact(case, data), np.random.default_rng(seed)
    at, effect = rng.integers(25, 55, count), rng.integers(50, 95, (count, 3))
    expected = np.empty((count, len(data)))
    for row, g in enumerate(exact.g):
        whole, rest = exact.joints[g][at], exact.joint(exact.rest(row))[at]
        if sizes[g] <= 30:
            expected[:, row] = special.logsumexp(whole, 1) - special.logsumexp(rest, 1)
        else:
            expected[:, row] = (whole - rest)[range(count), effect[:, g]]
    with pytest.MonkeyPatch.context() as patch:
        if small:
            patch.setattr(plan, "BLOCK_VALUES", 100)
            patch.setattr(plan, "_BLOCK_ROWS", 1)
            patch.setattr(marginal, "_CHUNK_VALUES", 150)
        scores, distrusted = unit_scores(case.fit(data, INTERCEPTS[at], EFFECTS[effect]))
    assert_allclose(scores, expected, atol=0.002)
    assert not distrusted.any()


@pytest.mark.parametrize("leave_out", [None, "g"])
@few(3)
@given(SEEDS)
def test_each_unit_of_a_fold_is_scored_given_only_the_rows_that_were_fitted(leave_out, seed):
    data = STATE.simulate([5, 4, 6, 3], seed)
    exact, fit = Exact(STATE, data), STATE.fit(data, INTERCEPTS[[44]], EFFECTS[np.full((1, 4), 80)])
    held_out = Units.of(fit._spec, leave_out)
    fold = np.sort(np.random.default_rng(seed).permutation(len(held_out.labels))[::2])
    fitted, expected = ~np.isin(held_out.of_row, fold), []
    for unit in fold:
        own = held_out.of_row == unit
        rest = fitted & (exact.g == exact.g[own][0])
        whole, rest = exact.joint(rest | own)[44], exact.joint(rest)[44]
        expected.append(special.logsumexp(whole) if leave_out else (whole - rest)[80])
    alone = held_out.plan(fit._draws, refitted=True).alone(fold)
    found = np.full(2 * len(fold), np.nan)
    for block, scores, _ in alone.scores(fit._draws, lambda _, of_y, fitted: of_y[0]):
        found[block] = scores
    assert_allclose(found[: len(fold)], expected, atol=0.002)


@pytest.mark.parametrize(("budget", "used"), [(10**9, 800), (0, 400)])
def test_thinned_draws_give_the_exact_loo_within_their_stated_error(monkeypatch, budget, used):
    monkeypatch.setattr(units, "_BUDGET", budget)
    exact = Exact(POISSON, POISSON.simulate([3, 10, 30, 60], 0))
    found = exact.fit(800).loo(max_refits=0)
    assert (found.n_samples, found.n_available) == (used, 800)
    assert abs(found.elpd - exact.loo().sum()) < 4 * found.mcse < 0.5


@pytest.mark.parametrize(
    ("cost", "used"), [(30_000, 2000), (100_000, 1000), (750_000, 800), (3_000_000, 400)]
)
def test_dear_integrals_keep_a_thousand_draws_while_they_can(cost, used):
    draws = Exact(POISSON, POISSON.simulate([3, 10], 0)).fit(4000)._draws
    assert len(units.thin_to_budget(draws, SimpleNamespace(integral_evaluations=cost))) == used


@pytest.mark.parametrize("case", [POISSON, STATE], ids=str)
@pytest.mark.parametrize(("budget", "tolerance"), [(10**9, 0.01), (0, 0.04)])
def test_residuals_are_the_exact_transforms(monkeypatch, case, budget, tolerance):
    monkeypatch.setattr(residuals, "_BUDGET", budget)
    exact = Exact(case, case.simulate([30, 4, 31, 1], 0))
    draws, base = exact.draw(500, 0), FAMILIES["poisson"](exact.eta)
    logs = base.logsf(exact.y)
    above = np.exp(
        [
            exact.log_evidence(g, exact.rest(i), logs[:, i]) - exact.log_evidence(g, exact.rest(i))
            for i, g in enumerate(exact.g)
        ]
    )
    expected = 1 - above - np.random.default_rng(3).random(len(above)) * np.exp(exact.loo())
    written = case.fit(exact.data, *draws).residuals(seed=3)["pit"]
    repeated = case.fit(with_repeats(exact.data), *draws, repeats="n").residuals(seed=3)["pit"]
    assert_allclose(written, expected, atol=tolerance)
    assert_allclose(repeated, written)


def three_rows(counts, exposures, intercept, sd):
    """Return the scores of a group's rows, whether they are distrusted, and the exact ones."""
    data = {"y": [*counts, 1, 2], "t": [*exposures, 1, 1], "g": [0] * len(counts) + [1, 1]}
    model = zm.Model("y ~ (1 | g)", data, family="poisson", exposure="t")
    scores, distrusted = unit_scores(fit_at(model, 1, mean_coef=intercept, mean_g_sd=sd))
    eta = np.arange(-22, 22, 8e-4)[:, None]
    logs = np.array(counts) * (eta + np.log(exposures)) - np.exp(eta) * exposures
    whole = logs.sum(axis=1, keepdims=True) + stats.norm.logpdf(eta, intercept, sd)
    exact = special.logsumexp(whole) - special.logsumexp(whole - logs, axis=0)
    return scores[0, :-2], distrusted[:-2], exact - special.gammaln(np.add(counts, 1))


@few(6)
@given(
    st.lists(st.sampled_from([0, 1, 7, 300, 2000, 10**4, 10**6]), min_size=2, max_size=3),
    st.sampled_from([1, 1e-3, 1e-7]),
    st.floats(-2, 9),
    st.floats(0.3, 3),
)
@example([10_000, 0], 1, 5, 2)
@example([100_000, 0], 1e-7, 9, 2)
@example([10**6, 10**6], 1, 0, 0.3)
def test_an_integral_is_right_or_distrusted(counts, exposure, intercept, sd):
    exposures = [1] * (len(counts) - 1) + [exposure]
    scores, distrusted, exact = three_rows(counts, exposures, intercept, sd)
    assert_allclose(scores[~distrusted], exact[~distrusted], atol=0.05)


@pytest.mark.parametrize("counts", [[0, 0, 0], [300, 0], [10_000, 14_000, 9000]])
def test_hard_integrals_within_the_grids_reach_are_trusted(counts):
    scores, distrusted, exact = three_rows(counts, [1] * len(counts), 5, 2)
    assert_allclose(scores, exact, atol=0.05)
    assert not distrusted.any()


def test_three_effects_are_integrated_out_and_four_are_not():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(12, 3)), columns=list("abc"))
    data = data.assign(y=rng.poisson(1, 12), g=np.arange(12) // 6)
    three, four = (
        fit_at(zm.Model(f"y ~ ({terms} | g)", data, family="poisson"), 1, mean_g_sd=0.4)
        for terms in ("a + b", "a + b + c")
    )
    nodes = np.stack(np.meshgrid(*[np.linspace(-6, 6, 31)] * 3), axis=-1).reshape(-1, 3)
    logs = stats.poisson.logpmf(data["y"], np.exp(0.4 * nodes @ [[1] * 12, data["a"], data["b"]]))
    prior = special.log_softmax(-(nodes**2).sum(axis=1, keepdims=True) / 2)
    scores, distrusted = unit_scores(three, "g")
    assert_allclose(
        scores[0], special.logsumexp(logs.reshape(-1, 2, 6).sum(2) + prior, 0), 0, 0.005
    )
    assert not distrusted.any()
    assert unit_scores(four, "g")[1].all()


@pytest.mark.parametrize("skip_even", [False, True])
@few(10)
@given(SEEDS)
def test_even_weights_need_no_smoothing(skip_even, seed):
    rng = np.random.default_rng(seed)
    logs = np.hstack([rng.normal(size=(1000, 4)), -rng.exponential(size=(1000, 4))])
    logs *= np.tile([0.1, 0.69, 0.7, 3], 2) / np.ptp(logs, axis=0)
    weights = array_stats.psislw(logs.T.copy())[0]
    elpd = psis_loo(logs, logs, np.ones(8), 1.0, skip_even)[0][0]
    expected, even = special.logsumexp(weights + logs.T, axis=1), np.arange(8) % 4 < 2
    assert_allclose(elpd[~even], expected[~even])
    assert_allclose(elpd[even], expected[even], atol=0.002 if skip_even else 1e-9)


def test_loo_is_exact_whether_or_not_every_unit_is_smoothed(monkeypatch):
    exact, unsmoothed = Exact(POISSON, POISSON.simulate([200, 200, 35], 0)), []
    distinct = len(with_repeats(exact.data))
    for most in (distinct, distinct - 1):
        monkeypatch.setattr(loo, "_MOST_SMOOTHED", most)
        found = exact.fit(600).loo(max_refits=0)
        assert_allclose(found.elpd_i, exact.loo(), atol=0.03, rtol=0.02)
        unsmoothed.append(found.pareto_k.isnull().sum())
    assert unsmoothed[0] < unsmoothed[1]


@pytest.mark.parametrize(("size", "tolerance"), [(199, 1e-9), (450, 0.1)])
def test_relative_efficiency_is_arvizs_from_some_of_many_effects(size, tolerance):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 101, size + 1))
    values = values[:, 1:] + rng.random(size + 1) * values[:, :-1]
    posterior = xr.Dataset(
        {"a": (("chain", "draw"), values[..., 0]), "b": (("chain", "draw", "g"), values[..., 1:])}
    )
    sizes = az.ess(posterior, method="mean")
    expected = np.append(sizes["a"], sizes["b"]).mean() / 200
    assert relative_efficiency(posterior) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("hurdle", [False, True])
@few(5)
@given(st.sampled_from([None, "unit"]), SEEDS)
@example("unit", 1)
def test_leverage_is_that_of_the_hat_matrix_of_the_rows_that_inform(hurdle, leave_out, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "y": np.r_[rng.integers(1, 3, 23), 0, 0, 0],
            "x": np.r_[rng.uniform(3, 12), rng.normal(size=25)],
            "f": list("a" * 20 + "bbcccc"),
            "n": np.r_[1, rng.integers(1, 3, 21), 1, 1, 1, 1],
            "unit": np.arange(26) // 2,
        }
    )
    zeros = zm.Hurdle("~ 1") if hurdle else None
    fit = fit_at(zm.Model("y ~ x + f", data, family="poisson", zeros=zeros, repeats="n"))
    design = np.c_[pd.get_dummies(data["f"]), data["x"]] * (data[["y"]].to_numpy() >= hurdle)
    inverse = np.linalg.inv(design.T @ (design * data[["n"]].to_numpy()))
    removed = design * (np.sqrt(data[["n"]].to_numpy()) if leave_out else 1)
    pieces = np.split(removed, 13 if leave_out else 26)
    leverage = np.array([np.linalg.eigvalsh(own @ inverse @ own.T).max() for own in pieces])
    found = high_leverage(fit._spec, Units.of(fit._spec, leave_out).plan(fit._draws))
    assert_allclose(found, leverage > 0.7)
    assert leave_out or found[22] == hurdle


def test_errors_are_clustered_alike_for_fits_their_results_and_repeats():
    exact = Exact(POISSON, POISSON.simulate([40, 31, 35, 50], 0))
    intercepts, effects = exact.draw(600, 0)
    plain = fit_at(zm.Model("y ~ 1", exact.data, family="poisson"), 100)
    written = POISSON.fit(exact.data, intercepts, effects)
    repeated = POISSON.fit(with_repeats(exact.data), intercepts, effects, repeats="n")
    gaps = pd.Series((plain.loo().elpd_i - written.loo().elpd_i).to_numpy())
    sums = (gaps - gaps.mean()).groupby(exact.g).sum()
    for a, b in [(written, plain), (repeated, plain), (written.loo(), plain.loo())]:
        table = zm.compare({"grouped": a, "plain": b}, progress=False)
        assert table["dse"].max() == pytest.approx(2 * sums.std())
        assert "clustered by g" in table.verdict


@pytest.mark.parametrize("coupling", [0.0, 1e-8, 1e-6, 0.3])
def test_effects_are_integrated_one_by_one_only_where_their_shares_add(coupling):
    def integrand(z):
        return 2 * z[0] - np.exp(z[0]) - np.logaddexp(0, 2 * z[1]) + coupling * z[0] * z[1]

    rule, grid = Quadrature(2, np.zeros(1, int)), np.linspace(-9, 9, 601)
    found = rule.log_integral(integrand, 3)
    z = np.array(np.meshgrid(grid, grid))
    expected = np.log(np.sum(np.exp(integrand(z) - (z**2).sum(axis=0) / 2)) * 0.03**2 / (2 * np.pi))
    assert bool(rule._lines) == (coupling < 1e-7)
    assert np.abs(found - expected).max() < 2e-3
