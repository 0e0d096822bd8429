"""Each family of counts, shares and heavy tails, from a fit to its answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import zeromass as zm
from tests.helpers import fit_at, sampler_log_likelihood

QUIET = {"seed": 1, "progress": False}


def simulated(family, size=600):
    """Return rows whose mean has a slope of 0.5 on its link's scale, and the model's arguments."""
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=size), rng.integers(2, 12, size)
    mu, share, on = np.exp(0.5 * x), special.expit(0.5 * x - 1), rng.random(size) < 0.7
    chance = rng.beta(4 * share, 4 - 4 * share)
    y, more = {
        "negative_binomial_1": (rng.negative_binomial(mu / 2, 1 / 3), {}),
        "com_poisson": (rng.binomial(np.ceil(2 * mu).astype(int), mu / np.ceil(2 * mu)), {}),
        "binomial": (on * rng.binomial(n, share), {"trials": "n", "zeros": zm.Inflated()}),
        "beta_binomial": (rng.binomial(n, chance), {"trials": "n"}),
        "beta": (on * chance, {"zeros": zm.Hurdle()}),
        "generalized_gamma": (on * mu / rng.gamma(4, size=size), {"zeros": zm.Hurdle()}),
    }[family]
    return pd.DataFrame({"y": y, "x": x, "n": n, "g": np.arange(size) // 6}), more


FAMILIES = "negative_binomial_1 com_poisson binomial beta_binomial beta generalized_gamma".split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "formula"),
    [*((name, "y ~ x") for name in FAMILIES), ("binomial", "y ~ x + (1 | g)")],
)
def test_every_verb(family, formula, tmp_path):
    data, more = simulated(family)
    model = zm.Model(formula, data, family=family, **more)
    fit = model.fit(**QUIET)
    slope = fit.summary().loc["mean_coef[x]"]
    assert abs(slope["mean"] - 0.5) < 3.5 * slope["sd"]
    total = fit.total(what="y", prob=0.99, seed=1).iloc[0]
    assert total["lower"] < data["y"].sum() < total["upper"]
    assert fit.effect("x").table["lower"].iloc[0] > 0
    assert "positive_mean" not in fit.check(seed=1).failed
    assert len(model.prior_check(seed=1, draws=100).table) > 3
    assert abs(fit.residuals(seed=1)["residual"].std() - 1) < 0.12
    loo = fit.loo()
    optimism = fit.evaluate(data, seed=1).elpd - loo.elpd
    assert optimism > 0 if "|" in formula else optimism == pytest.approx(loo.p, abs=0.5)
    few = data[:3].drop(columns="g")
    high = fit.predict(few, "quantile", at=0.9, seed=1)["median"].to_numpy()
    assert np.all(fit.predict(few.assign(high=high), "prob_exceed", at="high")["median"] < 0.12)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(zm.load(tmp_path / "fit.nc").predict(few), fit.predict(few))
    assert np.isfinite(list(model.to_pymc().point_logps().values())).all()
    if "|" not in formula:
        fit.report(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("truth", "fitted", "advice"),
    [("com_poisson", "poisson", "com_poisson"), ("beta_binomial", "binomial", "beta_binomial")],
)
def test_a_check_names_the_family_that_helps(truth, fitted, advice):
    data, more = simulated(truth)
    check = zm.Model("y ~ x", data, family=fitted, **more).fit(**QUIET).check(seed=1)
    assert f'family="{advice}"' in str(check).replace("'", '"')


def test_summed_visits_are_an_occupancy_model():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"site": np.repeat(np.arange(30), 4)})
    visits["y"] = 1 * (rng.random(120) < 0.4 * (visits["site"] % 3 > 0))
    sites, state = visits.groupby("site", as_index=False).sum(), zm.GroupState(group="site")
    summed = zm.Model("y ~ 1", sites, family="binomial", trials=4, zeros=state)
    got, at = sampler_log_likelihood(summed)
    apart = zm.Model("y ~ 1", visits, family="bernoulli", zeros=state)
    single = fit_at(apart, 100, **at).loo("site").elpd
    assert got == pytest.approx(single + np.log(special.comb(4, sites["y"])).sum())


@pytest.mark.parametrize("levels", [2, 32, 33])
def test_a_formula_for_p_on_both_sides_of_sharing_by_level(frame, levels):
    data = frame.assign(k=np.arange(len(frame)) % levels / levels)
    got, at = sampler_log_likelihood(zm.Model("y ~ x", data, family=zm.families.Tweedie(p="~ k")))
    k, x = (np.array([np.ones(len(data)), data[name]]) for name in "kx")
    p, phi = 1.01 + 0.98 * special.expit(at["p_coef"] @ k), np.exp(at["dispersion_coef"] @ k)
    expected = zm.stats.tweedie(np.exp(at["mean_coef"] @ x), phi, p).logpdf(data["y"]).sum()
    assert got == pytest.approx(expected, rel=1e-9)


def test_p_by_level_does_not_depend_on_the_units(rain):
    family = zm.families.Tweedie(p="~ location")
    tables = [
        zm.Model(f"I(precipitation * {unit}) ~ location", rain, family=family)
        .fit(**QUIET)
        .summary()
        .filter(like="p_coef", axis=0)
        for unit in (1, 1e-3)
    ]
    assert np.all(np.abs(tables[0]["mean"] - tables[1]["mean"]) < 0.15 * tables[0]["sd"])
