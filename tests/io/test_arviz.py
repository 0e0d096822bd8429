"""What ArviZ's loo, loo_pit and psense make of ``to_arviz``, against exact answers."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.comparison.exact import EFFECTS, FAMILIES, INTERCEPTS, Case, Exact, with_repeats
from tests.extensions import Switching
from tests.helpers import fit_at

POISSON, STATE = Case("poisson"), Case("poisson", state=True)


def tree_of(fit, leave_out=None):
    posterior = fit.idata["posterior"]
    zeros = np.zeros((1, posterior.sizes["draw"]))
    fit.idata["sample_stats"] = xr.Dataset({"log_prior": (("chain", "draw"), zeros)})
    return fit.to_arviz(leave_out)


def assert_frequencies(found, chances, count):
    assert np.all(np.abs(found - chances) < 4.5 * np.sqrt(chances * (1 - chances) / count) + 1e-3)


@pytest.mark.parametrize("case", [POISSON, STATE], ids=str)
def test_loo_and_loo_pit_of_a_grouped_fit_are_the_exact_ones(case):
    exact = Exact(case, case.simulate([2, 4, 31, 1, 3, 2], 0))
    tree = tree_of(case.fit(with_repeats(exact.data), *exact.draw(2000, 0), repeats="n"))
    assert_allclose(az.loo(tree, var_name="y", pointwise=True).elpd_i, exact.loo(), atol=0.05)
    with pytest.raises(TypeError, match="y_remainder"):
        az.loo(tree)
    logs = FAMILIES["poisson"](exact.eta).logsf(exact.y)
    above = np.exp(
        [
            exact.log_evidence(g, exact.rest(i), logs[:, i]) - exact.log_evidence(g, exact.rest(i))
            for i, g in enumerate(exact.g)
        ]
    )
    # Half a count more leaves no tie to be broken at random.
    tree["observed_data"]["y"] = tree["observed_data"]["y"] + 0.5
    assert_frequencies(az.loo_pit(tree)["y"].to_numpy(), 1 - above, 1500)


@pytest.mark.parametrize("case", [POISSON, STATE], ids=str)
@pytest.mark.parametrize("leave_out", [None, "x", "g"])
def test_psense_is_given_the_whole_likelihood(case, leave_out):
    exact, rng = Exact(case, case.simulate([2, 4, 30, 1], 0)), np.random.default_rng(0)
    at = rng.integers(25, 55, 20)
    fit = case.fit(exact.data, INTERCEPTS[at], EFFECTS[rng.integers(50, 95, (20, 4))])
    group = tree_of(fit, leave_out)["log_likelihood"].to_dataset()
    assert len(group) == (1 if leave_out == "g" else 2)
    total = sum(values.to_numpy().reshape(20, -1).sum(axis=1) for values in group.values())
    assert_allclose(total, exact.groups[:, at].sum(axis=0), atol=0.005)


def test_psense_is_the_same_whatever_is_left_out():
    exact = Exact(STATE, STATE.simulate([2, 4, 3, 1, 3, 2], 0))
    fit = exact.fit(400)
    by_row, by_group = (
        az.psense(tree_of(fit, unit), var_names="mean_g_effect", group="likelihood")
        for unit in (None, "g")
    )
    xr.testing.assert_allclose(by_row, by_group, atol=1e-4)


def test_large_groups_keep_one_variable_and_their_effects():
    exact = Exact(POISSON, POISSON.simulate([31, 40], 0))
    fit = exact.fit(100)
    group = tree_of(fit)["log_likelihood"]
    assert list(group) == ["y"]
    assert_allclose(group["y"], stats.poisson.logpmf(exact.y, fit.predict_draws()))


@pytest.mark.slow
def test_replicates_under_nested_effects_are_given_the_rest_of_their_site():
    # Each row holds a whole plot, and one a whole site, so both groupings are integrated out.
    data = pd.DataFrame({"y": [0, 9, 300], "site": list("aab"), "plot": [1, 2, 3]})
    model = zm.Model("y ~ (1 | site) + (1 | plot)", data, family="poisson")
    fit = fit_at(model, 600, mean_coef=0.5, mean_site_sd=1.0, mean_plot_sd=0.7)
    drawn = tree_of(fit)["posterior_predictive"]["y"].to_numpy()[0]
    z, cuts = np.linspace(-7, 7, 141), np.array([0, 1, 3, 6])[:, None]
    rates, prior = np.exp(0.5 + z[:, None] + 0.7 * z), special.softmax(-(z**2) / 2)
    below = stats.poisson.cdf(cuts[..., None], rates) @ prior
    for row, other in enumerate([9, 0, None]):
        weights = prior if other is None else prior * (stats.poisson.pmf(other, rates) @ prior)
        chances = below @ weights / weights.sum()
        assert_frequencies((drawn[:, row] <= cuts).mean(axis=1), chances, 600)


def test_replicates_under_a_changing_state_are_given_the_other_times():
    data = pd.DataFrame({"y": [0, 4, 0, 0, 0, 2], "g": [0, 0, 0, 1, 1, 1], "t": [0, 1, 2] * 2})
    data = pd.concat([data, data.assign(y=0)], ignore_index=True)
    model = zm.Model("y ~ 1", data, family="poisson", zeros=Switching(group="g", time="t"))
    fit = fit_at(model, 4000, leave_coef=-1.0, enter_coef=-1.0)
    drawn = tree_of(fit)["posterior_predictive"]["y"].to_numpy()[0]
    capable, stay = np.indices((2, 2, 2)).reshape(3, -1).T, (1 + np.exp(-2 / np.e)) / 2
    prior = np.where(np.diff(capable) == 0, stay, 1 - stay).prod(axis=1)
    for row, (_, g, t) in data.iterrows():
        rest = data.drop(row).query(f"g == {g}")
        weights = prior * stats.poisson.pmf(rest["y"], capable[:, rest["t"]]).prod(axis=1)
        chance = weights @ capable[:, t] / weights.sum() * (1 - np.exp(-1))
        assert_frequencies((drawn[:, row] > 0).mean(), chance, 4000)


def test_observed_events_are_in_the_weights_and_not_in_the_score(frame):
    data = frame.assign(n=np.ceil(frame["y"]))[:60]
    family = zm.families.Tweedie(p=1.5, events="n")
    fit = zm.Model("y ~ 1", data, family=family).fit(seed=1, progress=False)
    tree, some = fit.to_arviz(), data.query("n > 0")
    assert_allclose(az.loo(tree, pointwise=True).elpd_i, fit.loo().elpd_i, atol=0.005)
    mu, phi = np.exp(tree["posterior"]["mean_coef"].data), tree["posterior"]["phi"].data[..., None]
    joint = stats.poisson.logpmf(data["n"], 2 * mu**0.5 / phi).sum(axis=-1)
    joint += stats.gamma.logpdf(some["y"], some["n"], scale=phi * mu**0.5 / 2).sum(axis=-1)
    assert np.ptp(tree["log_likelihood"]["y"].sum("row").data - joint) < 1e-8
