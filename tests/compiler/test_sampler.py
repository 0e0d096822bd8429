"""The sampler's shortcuts against the plain sums that they stand for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from docs.examples.inverse_gaussian import InverseGaussian
from tests.distributions.test_tweedie import assert_same_posterior
from tests.helpers import fit_at, numerical_gradient, sampler_log_likelihood, sampler_target
from zeromass.compiler.engine import Program
from zeromass.compiler.reduction import build_terms
from zeromass.inference.curvature import fit_coordinates
from zeromass.stats import tweedie


def near_start(target, seed=1):
    return target.start + np.random.default_rng(seed).normal(0, 0.3, len(target.start))


@pytest.mark.parametrize("p", [1.002, 1.02, 1.05, 1.2, 1.5, 1.98])
@pytest.mark.parametrize("phi", [1e-9, 0.02, 3.0])
def test_the_collapsed_tweedie_sum_is_within_its_error(p, phi):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = tweedie(np.exp(0.5 * x), phi, p).rvs(random_state=rng)
    flat = {
        "mean_coef": zm.priors.Normal(0, 1e6),
        "dispersion_coef": zm.priors.Normal(0, 1e6),
        "p": zm.priors.Uniform(1, 2),
    }
    model = zm.Model("y ~ x", {"y": y, "x": x}, priors=flat)
    position = np.array([np.log((p - 1) / (2 - p)), 0, 0.5, np.log(phi)])
    got, at = sampler_log_likelihood(model, position)
    law = tweedie(np.exp(0.5 * x), at["phi"], at["p"])
    assert abs(got - law.logpdf(y).sum()) < 1e-6
    by_mu, by_phi, by_p = law.logpdf_gradient(y)
    expected = [
        by_p.sum() * (p - 1) * (2 - p) + 3 - 2 * p,
        by_mu @ law.mu,
        by_mu @ (law.mu * x),
        by_phi.sum() * phi,
    ]
    assert_allclose(
        sampler_target(model).log_posterior(position)[1], expected, rtol=1e-6, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"dispersion": "~ x * f", "exposure": "t"},
        {"family": "gamma", "zeros": zm.Hurdle(link="poisson"), "exposure": "t"},
    ],
    ids=["tweedie", "dispersion", "hurdle"],
)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_and_origins_change_nothing(frame, arguments, unit):
    formula = "y ~ x * f + I(x**2) + b * x + (1 + x | g)"
    frame = frame.assign(b=frame["t"] > 1)
    other = frame.assign(
        y=frame["y"] * unit, x=2000 + 12 * frame["x"], t=365 * frame["t"], b=3 + 7 * frame["b"]
    )
    fits = [zm.Model(formula, data, **arguments) for data in (frame, other)]
    targets = [sampler_target(model) for model in fits]
    (first, slopes), (second, scaled_slopes) = (t.log_posterior(near_start(t)) for t in targets)
    assert second + np.log(unit) * np.sum(frame["y"] > 0) == pytest.approx(first, abs=1e-6)
    assert_allclose(scaled_slopes, slopes, rtol=1e-6, atol=1e-6)


def test_a_fit_in_other_units_predicts_the_same(frame):
    other = frame.assign(y=frame["y"] * 1e6, x=1e9 + 1e4 * frame["x"])
    a, b = (zm.Model("y ~ x * f", data).fit(seed=1, progress=False) for data in (frame, other))
    assert_allclose(b.predict()["mean"] / 1e6, a.predict()["mean"], rtol=0.03)
    assert_allclose(
        b.predict(what="prob_zero")["mean"], a.predict(what="prob_zero")["mean"], atol=0.01
    )
    assert b.summary().loc["p", "mean"] == pytest.approx(a.summary().loc["p", "mean"], abs=0.004)


def test_repeats_equal_copies(frame):
    frame = frame.assign(w=frame["g"] % 3)
    copies = frame.loc[frame.index.repeat(frame["w"])]
    a, b = (
        sampler_target(zm.Model("y ~ x * f", frame, repeats="w")),
        sampler_target(zm.Model("y ~ x * f", copies)),
    )
    assert a.log_posterior(near_start(a))[0] == pytest.approx(
        b.log_posterior(near_start(b))[0], abs=1e-8
    )


@pytest.mark.slow
def test_coded_factors_group_effects_and_offsets(frame):
    data = frame.assign(h=frame.index % 7)
    model = zm.Model(
        "y ~ C(h) * x + offset(log(t)) + (1 + x | g) + (t || f)", data, dispersion="~ 0 + f"
    )
    got, at = sampler_log_likelihood(model)
    spec, f = model._spec, pd.factorize(data["f"], sort=True)[0]
    mean = spec.rows.parts["mean"].matrix @ at["mean_coef"] + np.log(data["t"])
    for effects, x in (
        (at["mean_g_effect"][data["g"]], data["x"]),
        (at["mean_f_effect"][f], data["t"]),
    ):
        mean += effects[:, 0] + effects[:, 1] * x
    assert got == pytest.approx(
        tweedie(np.exp(mean), np.exp(at["dispersion_coef"][f]), at["p"]).logpdf(data["y"]).sum()
    )


def test_observed_events_give_the_joint_likelihood(frame):
    data = frame.assign(n=np.ceil(frame["y"]))
    got, at = sampler_log_likelihood(
        zm.Model("y ~ 1", data, family=zm.families.Tweedie(events="n"), exposure="t")
    )
    law, some = tweedie(np.exp(at["mean_coef"][0]), at["phi"], at["p"]), data[data["n"] > 0]
    amounts = stats.gamma.logpdf(some["y"], some["n"] * law.shape, scale=law.scale)
    assert got == pytest.approx(
        stats.poisson.logpmf(data["n"], law.rate * data["t"]).sum() + amounts.sum()
    )


@pytest.mark.parametrize("family", ["tweedie", "gamma", "lognormal"])
@pytest.mark.parametrize(
    "zeros",
    [None, zm.Hurdle("~ 1"), zm.Inflated(), zm.GroupState(group="g")],
    ids=["none", "hurdle", "inflated", "state"],
)
def test_recorded_values_have_the_mass_of_their_interval(frame, family, zeros):
    limit = np.where(frame["f"] == "a", 0.6, 0.0)
    y = np.where((frame["y"] < limit) | (frame["g"] < 3), 0, np.round(frame["y"] * 2) / 2)
    model = zm.Model(
        "y ~ x",
        frame.assign(y=y, limit=limit),
        family=family,
        zeros=zeros,
        detection_limit="limit",
        resolution=0.5,
    )
    got, at = sampler_log_likelihood(model)
    mu, spread = (
        np.exp(at["mean_coef"][0] + at["mean_coef"][1] * frame["x"]),
        np.exp(at["dispersion_coef"][0]),
    )
    law = {
        "tweedie": tweedie(mu, spread, at.get("p", 1.5)),
        "gamma": stats.gamma(1 / spread, scale=mu * spread),
        "lognormal": stats.lognorm(spread, scale=mu * np.exp(-(spread**2) / 2)),
    }[family]
    weight = stats.logistic.sf(at.get("zero_coef", [-np.inf])[0]) / (
        law.sf(0) if isinstance(zeros, zm.Hurdle) else 1
    )
    above = weight * law.sf(np.maximum(np.maximum(y - 0.25, 0.25), limit))
    rows = np.where(y == 0, 1 - above, above - weight * law.sf(y + 0.25))
    rho = stats.logistic.cdf(at.get("state_coef", [-np.inf])[0])
    groups = rho * (np.bincount(frame["g"], y) == 0) + (1 - rho) * np.exp(
        np.bincount(frame["g"], np.log(rows))
    )
    assert got == pytest.approx(np.log(groups).sum(), abs=1e-5)
    target = sampler_target(model)
    expected = numerical_gradient(lambda x: target.log_posterior(x)[0], near_start(target), 1e-4)
    assert_allclose(target.log_posterior(near_start(target))[1], expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dense", [True, False])
def test_the_change_of_coordinates_keeps_the_posterior(frame, dense):
    target = sampler_target(zm.Model("y ~ s(x, k=5) + (1 + x | g)", frame))
    coordinates = fit_coordinates(target)
    if not dense:
        n = len(coordinates.shifts)
        coordinates = replace(coordinates, axes=coordinates.axes[:n, :n].copy())
    gaps = []
    for point in np.random.default_rng(0).normal(size=(3, len(target.start))):
        assert_allclose(
            coordinates(point)[1],
            numerical_gradient(lambda x: coordinates(x)[0], point),
            rtol=1e-4,
            atol=1e-5,
        )
        jacobian = numerical_gradient(lambda x: coordinates.positions(x.copy()), point)
        plain = target.log_posterior(coordinates.positions(point.copy()))[0]
        gaps.append(coordinates(point)[0] - plain - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-6


@pytest.mark.slow
def test_pymc_samples_and_simulates_the_same_model(state_fit, salamanders):
    with state_fit.model.to_pymc():
        idata = pm.sample(700, chains=2, target_accept=0.9, random_seed=1, progressbar=False)
        pm.sample_posterior_predictive(
            idata, extend_inferencedata=True, random_seed=1, progressbar=False
        )
        prior = pm.sample_prior_predictive(
            20, random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    # Under each draw of the prior, a group with a positive must be capable.
    positive = (
        prior.prior_predictive["count"][0].to_pandas().T.groupby(salamanders["site_spp"]).max() > 0
    )
    mined = salamanders.groupby("site_spp")["mined"].first() == "yes"
    logits = prior.prior["state_coef"][0].to_numpy() @ [np.ones(len(mined)), mined]
    assert np.all(positive.mean() < special.expit(-logits).mean(axis=1) + 0.12)
    assert positive.mean().max() > 0.3
    assert_same_posterior(
        idata, state_fit.idata, ["mean_coef", "state_coef", "shape", "mean_site_sd"]
    )
    theirs = zm.check(idata, "count", group=salamanders["site_spp"]).table["expected"]
    assert theirs["all_zero_groups"] == pytest.approx(
        state_fit.check().table.loc["all_zero_groups", "expected"], abs=3
    )


@pytest.mark.slow
def test_pymc_gives_the_pointwise_log_likelihood(frame):
    model = zm.Model("y ~ x", frame, exposure="t").to_pymc()
    prior = pm.sample_prior_predictive(
        3, model=model, random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    prior["posterior"] = prior["prior"]
    values = pm.compute_log_likelihood(prior, model=model, progressbar=False).log_likelihood["y"][
        0, 0
    ]
    at = prior.prior.isel(chain=0, draw=0)
    mu, p = np.exp(at["mean_coef"].values @ [np.ones(240), frame["x"]]), at["p"].item()
    assert_allclose(
        values,
        tweedie(mu * frame["t"], at["phi"].item() * frame["t"] ** (1 - p), p).logpdf(frame["y"]),
        rtol=1e-9,
    )


def test_the_documented_family_of_ones_own(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    y = rng.wald(np.exp(1 + 0.3 * x), 4.0) * (rng.random(800) > 0.3)
    fit = zm.Model("y ~ x", {"y": y, "x": x}, family=InverseGaussian(), zeros=zm.Hurdle()).fit(
        seed=1, progress=False
    )
    summary = fit.summary().loc[["mean_coef[Intercept]", "mean_coef[x]", "phi"]]
    assert np.all(np.abs(summary["mean"] - [1, 0.3, 0.25]) < 3.5 * summary["sd"])
    assert fit.check().passed
    assert stats.kstest(fit.residuals()["pit"], "uniform").pvalue > 0.01
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(zm.ModelError, match=r"InverseGaussian.*family="):
        zm.load(tmp_path / "fit.nc")
    assert zm.load(tmp_path / "fit.nc", family=InverseGaussian()).loo().elpd == fit.loo().elpd


def test_two_settings_of_a_family_do_not_share_their_code():
    class Scaled(InverseGaussian):
        def __init__(self, factor):
            self.factor = factor

        def variance(self, parameters):
            return self.factor * super().variance(parameters)

    fits = [fit_at(zm.Model("y ~ 1", {"y": [1.0, 2.0]}, family=Scaled(k))) for k in (1, 3)]
    assert [fit.predict(what="variance")["mean"][0] for fit in fits] == [1, 3]


@settings(max_examples=30)
@given(st.lists(st.booleans(), min_size=2, max_size=12).filter(any))
@example([True] * 5)
@example([False, False, True, True])
def test_a_state_holds_whichever_groups_are_all_zero(capable):
    g = np.repeat(np.arange(len(capable)), 3)
    y = np.tile([2, 0, 1], len(capable)) * np.array(capable)[g]
    model = zm.Model("y ~ 1", {"y": y, "g": g}, family="poisson", zeros=zm.GroupState(group="g"))
    layout = sampler_target(model).layout
    terms = build_terms(layout)
    # Reading past the engine's vector often finds a harmless 0, so the sum alone can't show it.
    read = [
        c.slot + np.max(0 if c.codes is None else c.codes)
        for t in terms
        for p in t.predictors
        for c in p
    ]
    assert max(read) <= layout.one + Program(terms, layout.one).table[2]
    got, at = sampler_log_likelihood(model)
    rho, rows = special.expit(at["state_coef"][0]), stats.poisson.pmf(y, np.exp(at["mean_coef"][0]))
    groups = rho * ~np.array(capable) + (1 - rho) * rows.reshape(-1, 3).prod(axis=1)
    assert got == pytest.approx(np.log(groups).sum())
