"""The zeros of fresh groups against brute-force integrals."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import zeromass as zm
from tests.comparison.exact import EFFECTS, LOG_EFFECTS, RHO, SLOPE, Case, few, with_repeats
from tests.helpers import fit_at
from zeromass.checks import group_zeros


def brute_force(case, data, intercept):
    """Return each group's probability of no positive, and the mean covariance of its pairs."""
    rho, found = RHO * case.state, []
    for _, x in data.groupby("g")["x"]:
        zero = np.exp(case.log_density(0, intercept + EFFECTS[:, None] + SLOPE * x.to_numpy()))
        weights = np.exp(LOG_EFFECTS)
        one, two = rho + (1 - rho) * weights @ zero, rho + (1 - rho) * (zero.T * weights) @ zero
        pairs = [two[a, b] - one[a] * one[b] for a, b in combinations(range(len(x)), 2)]
        found.append([rho + (1 - rho) * weights @ zero.prod(axis=1), np.mean(pairs or np.nan)])
    return np.transpose(found)


@pytest.mark.parametrize(
    "case", [Case("poisson"), Case("negative_binomial", "inflated", True)], ids=str
)
@few(3)
@given(st.lists(st.sampled_from([2, 1, 7, 31]), min_size=2, max_size=3), st.integers(0, 2**31))
def test_merged_rows_give_what_all_the_pairs_do(case, sizes, seed):
    data = case.simulate([20, *sizes], seed)
    draws, counted = (np.full(2, -1.0), np.ones((2, len(sizes) + 1))), with_repeats(data)
    written, repeated = case.fit(data, *draws), case.fit(counted, *draws, repeats="n")
    all_zero, covariance = brute_force(case, data, -1.0)
    for fit, new in [(written, None), (repeated, None), (repeated, counted)]:
        assert_allclose(fit.prob_all_zero(new)["mean"], all_zero, rtol=0.002)
        assert_allclose(fit.zero_covariance(new)["mean"], covariance, atol=1e-4)


@pytest.mark.parametrize("budget", [10**9, 0])
def test_thinned_draws_give_the_same_means(monkeypatch, budget):
    monkeypatch.setattr(group_zeros, "_BUDGET", budget)
    case, intercepts = Case("poisson"), np.repeat([-1.0, 0.0], 300)
    data = case.simulate([4, 6], 0)
    fit = case.fit(data, intercepts, np.zeros((600, 2)))
    expected = (brute_force(case, data, -1.0) + brute_force(case, data, 0.0)) / 2
    assert_allclose([fit.prob_all_zero()["mean"], fit.zero_covariance()["mean"]], expected, 0.002)


@pytest.fixture(scope="module")
def plots():
    """Plots with a state that their site's effect moves. The last site has one plot."""
    data = pd.DataFrame({"plot": np.arange(10) // 2, "site": list("aaaabbbbcc")})
    model = zm.Model(
        "y ~ 1",
        data.assign(y=[0, 0, 1, 2, 0, 0, 3, 0, 1, 1]),
        family="poisson",
        zeros=zm.GroupState("~ (1 | site)", group="plot"),
    )
    return data, fit_at(model, state_coef=-1, state_site_sd=2, state_site_effect=[[2], [0], [-1]])


def test_a_groups_result_does_not_depend_on_the_others_asked_for(plots):
    data, fit = plots
    rho = special.expit([1, 1, -1, -1, -2])
    expected = rho + (1 - rho) * np.exp(-2)
    assert_allclose(fit.prob_all_zero()["mean"], expected)
    assert_allclose(fit.prob_all_zero(data[:2])["mean"], expected[:1])


@pytest.mark.parametrize("rows", [2, 4])
def test_a_new_sites_effect_on_the_state_is_integrated_out(plots, rows):
    data, fit = plots
    z = np.linspace(-8, 8, 321)
    rho = special.softmax(-(z**2) / 2) @ special.expit(2 * z - 1)
    found = fit.prob_all_zero(data[:rows].assign(site="new"))["mean"]
    assert_allclose(found, rho + (1 - rho) * np.exp(-2), rtol=0.002)


def test_new_and_fitted_sites_together_are_refused(plots):
    data, fit = plots
    with pytest.raises(zm.ModelError, match="new level of 'site'"):
        fit.prob_all_zero(data.replace({"site": {"c": "new"}}))
