"""Predictions, effects and latent quantities, against sums and simulations of our own."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.stats import tweedie


def test_summaries_are_those_of_the_draws_on_the_users_index(rain_hurdle, rain):
    new = rain.iloc[[900, 5, 5]].drop(columns="precipitation")
    draws, summary = (
        rain_hurdle.predict_draws(new, "y", seed=3),
        rain_hurdle.predict(new, "y", prob=0.5, seed=3),
    )
    assert draws.dims == ("chain", "draw", "row")
    assert list(summary.index) == list(draws["row"]) == [900, 5, 5]
    assert_allclose(summary["mean"], draws.mean(("chain", "draw")))
    assert_allclose(summary["sd"], draws.std(("chain", "draw"), ddof=1))
    assert_allclose(
        summary[["lower", "upper"]].T, draws.quantile([0.25, 0.75], ("chain", "draw")), atol=0.05
    )
    mean, zero, amount = (
        rain_hurdle.predict_draws(new, what) for what in ("mean", "prob_zero", "mean_if_positive")
    )
    assert_allclose(mean, (1 - zero) * amount)
    assert rain_hurdle.predict(new.iloc[:0]).shape == (0, 5)
    with pytest.raises(zm.ModelError, match="Did you mean 'prob_zero'"):
        rain_hurdle.predict(what="prob_zeros")


def test_too_many_draws_are_refused_under_a_memory_cap():
    script = """
import resource, numpy as np, zeromass as zm
from tests.helpers import fit_at
fit = fit_at(zm.Model("y ~ x", {"y": [0, 1, 2.5], "x": [1, 2, 4]}), 4000, p=1.5)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
assert len(fit.predict({"x": np.linspace(0, 1, 300)})) == 300
fit.predict_draws({"x": np.arange(1e6)})
"""
    if sys.platform != "linux":
        pytest.skip("The cap is set through /proc.")
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert "ModelError: 4,000 draws of 1,000,000 rows would take 32.0 GB" in result.stderr
    assert "Use predict()" in result.stderr


@pytest.mark.parametrize("zeros", [zm.Hurdle, zm.Inflated])
def test_population_averages_over_correlated_effects(frame, zeros):
    model = zm.Model(
        "y ~ (1 | id | g) + (0 + x | f)",
        frame.assign(y=frame["y"].round()),
        family="poisson",
        zeros=zeros("~ (1 | id | g)"),
    )
    fit = fit_at(
        model,
        mean_coef=0.2,
        zero_coef=-0.4,
        mean_g_sd=0.5,
        zero_g_sd=2.5,
        id_g_corr=-0.6,
        mean_f_sd=0.3,
    )
    u = stats.qmc.MultivariateNormalQMC(
        [0.2, -0.4], [[0.25 + 0.36, -0.75], [-0.75, 6.25]], rng=0
    ).random(2**20)
    rate, pi = np.exp(u[:, 0]), special.expit(u[:, 1])
    weight = (1 - pi) / (-np.expm1(-rate) if zeros is zm.Hurdle else 1)
    positive, first, second = (
        (weight * moment).mean() for moment in (-np.expm1(-rate), rate, rate + rate**2)
    )
    expected = {
        "mean": first,
        "variance": second - first**2,
        "prob_zero": 1 - positive,
        "prob_structural": pi.mean(),
        "mean_if_positive": first / positive,
        "var_if_positive": second / positive - (first / positive) ** 2,
    }
    for what, value in expected.items():
        assert fit.predict({"x": [2.0]}, what)["mean"].item() == pytest.approx(value, rel=2e-3), (
            what
        )
    y = fit.predict_draws({"x": np.full(100_000, 2.0)}, "y", seed=0)
    assert float(y.mean()) == pytest.approx(first, rel=0.02)


def test_a_new_groups_rows_share_their_draws_however_many_they_are(state_fit):
    new = pd.DataFrame(
        {"spp": "DM", "mined": "yes", "site": "new", "site_spp": "new"}, index=range(1500)
    )
    means = state_fit.predict_draws(new, seed=0)
    assert_allclose(means[..., 0], means[..., -1])
    y = state_fit.predict_draws(new, "y", seed=0).to_numpy().reshape(-1, 2, 750).sum(axis=2)
    assert np.mean((y[:, 0] == 0) == (y[:, 1] == 0)) > 0.999
    rho = special.expit(state_fit.idata.posterior["state_coef"].sum("state_term")).mean()
    assert np.mean(y[:, 0] == 0) == pytest.approx(float(rho), abs=0.04)
    with pytest.raises(zm.DataError, match="only by case"):
        state_fit.predict(new.assign(site="vf-1"))


def test_group_closed_forms_match_replicates(state_fit, salamanders):
    one = salamanders[salamanders["site_spp"] == "VF-1_DM"].assign(site="new", site_spp="new")
    zero = (
        state_fit.predict_draws(
            pd.concat([one.assign(site=f"n{k}", site_spp=f"n{k}") for k in range(20)]), "y", seed=0
        )
        == 0
    )
    zero = zero.to_numpy().reshape(-1, 20, 4)
    assert state_fit.prob_all_zero(one)["mean"].item() == pytest.approx(
        zero.all(axis=2).mean(), abs=0.01
    )
    within = np.mean([np.cov(draw[:, 0], draw[:, 1])[0, 1] for draw in zero])
    assert state_fit.zero_covariance(one)["mean"].item() == pytest.approx(within, abs=0.005)


def test_effects_split_into_occurrence_and_amount(frame):
    model = zm.Model("y ~ x + f", frame, family="gamma", zeros=zm.Hurdle("~ x"))
    fit = fit_at(model, mean_coef=[0.1, 0.5, 0.4, -0.2], zero_coef=[-0.3, 0.8])
    pi = special.expit(-0.3 + 0.8 * frame["x"])
    amount = np.exp(0.1 + 0.5 * frame["x"] + frame["f"].map({"a": 0, "b": 0.4, "c": -0.2}))
    parts = [np.mean(-0.8 * pi * (1 - pi) * amount), np.mean(0.5 * (1 - pi) * amount)]
    assert_allclose(fit.effect("x").table["mean"], [sum(parts), *parts], rtol=1e-5)
    contrast = np.mean((1 - pi) * np.exp(0.1 + 0.5 * frame["x"])) * np.expm1(0.4)
    assert_allclose(
        fit.effect("f").table.loc["b vs a", "mean"], [contrast, 0, contrast], atol=1e-12
    )
    curve = fit.effect("x").curve.loc["prob_positive", "mean"]
    assert_allclose(curve, special.expit(0.3 - 0.8 * curve.index))
    change = np.diff([fit.predict(frame.assign(x=x))["mean"].mean() for x in (0, 2)])
    assert_allclose(fit.effect("x", [0, 2]).table.loc[("2 vs 0", "total"), "mean"], change)
    for name in ("x", "f"):
        lines = [axes.lines[0] for axes in fit.effect(name).plot().axes]
        place = lines[0].get_xdata()[:, None]
        x = place if name == "x" else frame["x"].to_numpy()
        level = place.astype(int) if name == "f" else pd.factorize(frame["f"], sort=True)[0]
        size = np.exp(0.1 + 0.5 * x + np.array([0, 0.4, -0.2])[level])
        occurs = np.broadcast_to(special.expit(0.3 - 0.8 * x), size.shape)
        mean, share = (occurs * size).mean(axis=1), occurs.mean(axis=1)
        assert_allclose([line.get_ydata() for line in lines], [mean, share, mean / share])
    with pytest.raises(zm.ModelError, match="not one of the model's predictors"):
        fit.effect("t")


@pytest.mark.parametrize(("phi", "p"), [(2.0, 1.5), (0.05, 1.1), (0.3, 1.9)])
def test_latent_event_counts(phi, p):
    y = np.array([0, 0.5, 3.0, 9.0])
    fit = fit_at(
        zm.Model("y ~ 1", {"y": y}), 20_000, mean_coef=np.log(2), dispersion_coef=np.log(phi), p=p
    )
    law, n = tweedie(2, phi, p), np.arange(1, 600)[:, None]
    weights = special.softmax(
        stats.poisson.logpmf(n, law.rate)
        + stats.gamma.logpdf(y[1:], n * law.shape, scale=law.scale),
        axis=0,
    )
    mean = (weights * n).sum(axis=0)
    sd, events = np.sqrt((weights * (n - mean) ** 2).sum(axis=0)), fit.events()
    assert np.all(np.abs(events["mean"] - [0, *mean]) <= np.append(0, 4 * sd / np.sqrt(20_000)))
    assert_allclose(events["sd"], [0, *sd], rtol=0.04)
    assert_allclose(events[["rate", "size"]], [[law.rate, law.shape * law.scale]] * 4)


def test_rows_under_both_mechanisms_are_structural_by_either():
    model = zm.Model(
        "y ~ 1",
        {"y": [0, 0, 0, 1], "g": list("aabb")},
        family="poisson",
        zeros=[zm.Inflated(), zm.GroupState(group="g")],
    )
    fit = fit_at(model)
    zero = 0.5 + 0.5 * np.exp(-1)
    state = 0.5 / (0.5 + 0.5 * zero**2)
    assert_allclose(
        fit.structural("row")["mean"], [*[state + (1 - state) * 0.5 / zero] * 2, 0.5 / zero, 0]
    )
