"""Scores on new rows, against brute force."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.comparison import evaluation, new_scores

Z = np.linspace(-8, 8, 3201)
WEIGHTS = stats.norm.pdf(Z) * (Z[1] - Z[0])


def test_known_groups_are_given_their_rows_and_new_ones_are_integrated_out():
    data = {"y": [0, 0, 3, 0], "g": list("aabb"), "h": list("uvuv")}
    zeros = [zm.Inflated(), zm.GroupState(group="g")]
    model = zm.Model("y ~ (1 | g) + (1 | h)", data, family="poisson", zeros=zeros)
    effects = {"mean_g_effect": [[-0.5], [0.4]], "mean_h_effect": [[0.1], [-0.2]]}
    fit = fit_at(
        model, mean_coef=0.3, zero_coef=-1, state_coef=0.2, mean_g_sd=0.8, mean_h_sd=0.6, **effects
    )
    new = pd.DataFrame({"g": list("aabccac"), "h": list("uuvuwww"), "y": [0, 2, 0, 0, 90, 1, 0]})
    pi, rho = special.expit([-1, 0.2])

    def chance(y, location, sd=0.0):
        return pi * (y == 0) + (1 - pi) * WEIGHTS @ stats.poisson.pmf(y, np.exp(location + sd * Z))

    in_a = rho / (rho + (1 - rho) * chance(0, -0.1) * chance(0, -0.4))
    states = np.array([in_a, in_a, 0, rho, rho, in_a, rho])
    capable = list(
        map(
            chance,
            new["y"],
            [-0.1, -0.1, 0.5, 0.4, 0.3, -0.2, 0.3],
            [0, 0, 0, 0.8, 1, 0.6, 1],
            strict=True,
        )
    )
    exact = np.log(states * (new["y"] == 0) + (1 - states) * capable)
    found = fit.evaluate(new)
    assert_allclose(found.pointwise, exact, atol=2e-3)
    sums = (exact - exact.mean()).groupby(new["g"]).sum()
    assert (found.elpd, found.se) == pytest.approx((exact.sum(), np.sqrt(1.5 * sums @ sums)), 1e-3)
    absent = fit.evaluate(new[["y"]].iloc[[4, 6]]).pointwise
    assert_allclose(absent, exact[[4, 6]], atol=2e-3)


def test_effects_on_two_parts_are_integrated_out_under_a_limit():
    data = {"y": [0, 1.5, 3, 0], "g": list("aabb")}
    zeros = zm.Hurdle("~ (1 | k | g)")
    model = zm.Model("y ~ (1 | k | g)", data, family="gamma", zeros=zeros, detection_limit=0.5)
    fit = fit_at(model, mean_g_sd=0.7, zero_g_sd=1.2, k_g_corr=-0.5, dispersion_coef=-2)
    a, b = np.meshgrid(Z[::8], Z[::8])
    weights, zero = (
        np.outer(WEIGHTS[::8], WEIGHTS[::8]) * 64,
        special.expit(1.2 * (-0.5 * a + 0.75**0.5 * b)),
    )
    law = stats.gamma(np.e**2, scale=np.exp(0.7 * a - 2))
    exact = [
        np.sum(weights * (zero + (1 - zero) * law.cdf(0.5))),
        np.sum(weights * (1 - zero) * law.pdf(6)),
    ]
    assert_allclose(
        fit.evaluate({"y": [0, 6], "g": ["c", "c"]}).pointwise, np.log(exact), atol=5e-3
    )


@pytest.fixture(scope="module")
def counts():
    """Poisson counts under a flat prior, whose predictive is a negative binomial."""
    flat = {"mean_coef": zm.priors.Normal(0, 1e3)}
    data = {"y": np.tile([3, 5], 20), "t": 1.0}
    model = zm.Model("y ~ 1", data, family="poisson", exposure="t", priors=flat)
    return model.fit(seed=1, progress=False, method="laplace")


def test_an_outlier_is_scored_exactly_and_without_the_rows_is_named(counts, tmp_path):
    new = {"y": [4, 9, 200], "t": [1, 1, 1]}
    exact = stats.nbinom(160, 40 / 41).logpmf(new["y"])
    assert_allclose(counts.evaluate(new).pointwise, exact, atol=0.1)
    counts.save(tmp_path / "fit.nc", data=False)
    with pytest.warns(zm.FitWarning, match="rows 2 rest on a few draws.*saved with its data"):
        plain = zm.load(tmp_path / "fit.nc").evaluate(new).pointwise
    assert plain[2] < exact[2] - 10


def test_an_outlier_in_a_small_known_group_has_its_effect_integrated_out():
    model = zm.Model("y ~ (1 | g)", {"y": [1, 2, 0, 4], "g": list("aabb")}, family="poisson")
    fit = fit_at(model, 1000, mean_g_sd=1.0)
    given = WEIGHTS * stats.poisson.pmf([[1], [2]], np.exp(Z)).prod(axis=0)
    effects = np.random.default_rng(0).choice(Z, (1, 1000, 2, 1), p=given / given.sum())
    fit.idata.posterior["mean_g_effect"] = fit.idata.posterior["mean_g_effect"] + effects
    exact = np.log(stats.poisson.pmf([[1], [60]], np.exp(Z)) @ given / given.sum())
    assert_allclose(fit.evaluate({"y": [1, 60], "g": ["a", "a"]}).pointwise, exact, atol=0.03)


def test_fewer_draws_change_a_score_by_their_monte_carlo_error(counts, monkeypatch):
    new = {"y": [0, 4, 8], "t": [1, 1, 1]}
    monkeypatch.setattr(new_scores, "_BUDGET", 1)
    monkeypatch.setattr(evaluation, "_BUDGET", 1)
    found = counts.evaluate(new)
    assert_allclose(found.pointwise, stats.nbinom(160, 40 / 41).logpmf(new["y"]), atol=0.06)
    assert found.table["expected"].iloc[0] == pytest.approx(12, abs=4 * 0.95 / 20)


def test_the_table_coverage_gini_and_bins_by_hand():
    rng = np.random.default_rng(0)
    new = pd.DataFrame({"x": rng.integers(12, size=600) / 6, "t": rng.uniform(0.5, 2, 600)})
    mu = (np.exp(new["x"]) * new["t"]).to_numpy()
    new = new.assign(y=rng.poisson(mu), f=np.where(new["x"] > 1, "hi", "lo"))
    model = zm.Model("y ~ x", new, family="poisson", exposure="t")
    found = fit_at(model, 4000, mean_coef=[0, 1]).evaluate(new, "f")
    for level, rows in {"all": new["x"] > -1, "hi": new["f"] == "hi"}.items():
        own, y = mu[rows], new["y"][rows]
        totals = [y.sum(), own.sum(), *stats.poisson(own.sum()).interval(0.89)]
        assert_allclose(found.table.loc["total", level], totals, atol=6)
        mass = reduce(np.convolve, ([1 - chance, chance] for chance in np.exp(-own)))
        zeros = [sum(y == 0), np.exp(-own).sum(), *mass.cumsum().searchsorted([0.055, 0.945])]
        assert_allclose(found.table.loc["zeros", level], zeros, atol=1)
    lower, upper = stats.poisson(mu).interval(0.89)
    assert found.coverage == pytest.approx(new["y"].between(lower, upper).mean(), abs=0.01)
    expected = np.mean(stats.poisson(mu).cdf(upper) - stats.poisson(mu).cdf(lower - 1))
    assert found.expected_coverage == pytest.approx(expected, abs=0.003)
    # The Gini index is the chance that a unit of y is ranked above a unit of exposure, less below.
    signs = np.sign(np.subtract.outer(*[new["x"].to_numpy()] * 2))
    assert found.gini == pytest.approx(
        new["y"] @ signs @ new["t"] / new["y"].sum() / new["t"].sum()
    )
    lowest = new[np.exp(new["x"]) <= found.lift["expected"].iloc[0] + 1e-9]
    assert found.lift["observed"].iloc[0] == pytest.approx(lowest["y"].sum() / lowest["t"].sum())
    left, right = found.plot().axes
    assert_allclose(left.lines[0].get_ydata(), found.lift["observed"])
    assert_allclose(right.lines[1].get_xydata(), found.calibration[["expected", "observed"]])
    assert "Gini" in repr(found)
    assert "Gini" in found._repr_html_()


def test_repeats_are_rows_written_out_and_the_response_may_be_an_expression():
    data = pd.DataFrame({"c": [0, 3, 1], "x": [0, 1, 2], "n": [2, 1, 3]})
    fit = fit_at(zm.Model("I(c > 0) ~ x", data, family="bernoulli", repeats="n"), mean_coef=0.5)
    exact = special.log_expit([-0.5, 1, 1.5]) @ [2, 1, 3]
    assert fit.evaluate(data).elpd == pytest.approx(exact)


def test_compare_ranks_by_the_new_rows(rain_tweedie, rain_hurdle, rain):
    new, fits = rain.iloc[::9], {"tweedie": rain_tweedie, "hurdle": rain_hurdle}
    table = zm.compare(fits, data=new)
    scores = {name: fit.evaluate(new) for name, fit in fits.items()}
    best, other = (scores[name] for name in table.index)
    gaps = other.pointwise - best.pointwise
    assert table["elpd"].tolist() == pytest.approx([best.elpd, other.elpd])
    assert gaps.sum() < 0
    assert table["dse"].iloc[1] == pytest.approx(gaps.std() * len(gaps) ** 0.5, rel=0.01)
    total = best.table.iloc[0]
    assert table["total_ratio"].iloc[0] == pytest.approx(total["expected"] / total["observed"])
    assert "widened" in repr(scores["tweedie"])
    assert table.plot().axes
    with pytest.raises(zm.ModelError, match="no leave_out="):
        zm.compare(fits, "location", data=new)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"t": [1]}, "A score needs a column 'y'"),
        ({"y": [1]}, "needs a column 't'"),
        ({"y": [1, None], "t": [1, 1]}, "'y' is missing in row 1"),
        ({"y": [1.5], "t": [1]}, "not a whole number in row 0"),
        ({"y": [-1], "t": [1]}, "negative in row 0"),
        ({"y": [1, 2], "t": [1, 0]}, "positive at an exposure .* of 0 in row 1"),
        (None, "use loo"),
    ],
)
def test_bad_rows_are_refused(counts, new, message):
    with pytest.raises(zm.ZeromassError, match=message):
        counts.evaluate(new)


def test_a_zero_that_the_model_cannot_give_is_refused():
    fit = fit_at(zm.Model("y ~ 1", {"y": [1.5, 2]}, family="gamma"))
    with pytest.raises(zm.DataError, match=r"no probability.*row 1"):
        fit.evaluate({"y": [1, 0]})
