"""The search for modes, against many random starts and against mixtures of known weight."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import zeromass as zm
from models import coinsurance
from tests.helpers import sampler_target
from zeromass.inference import curvature, modes
from zeromass.inference.curvature import fit_coordinates
from zeromass.inference.modes import Mode, covers, find_modes
from zeromass.parallel import one_blas_thread

QUIET = {"seed": 1, "progress": False}


@pytest.fixture(autouse=True)
def _as_in_a_fit():
    with one_blas_thread():
        yield


def thinned_tweedie(p=1.05, phi=9.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=1000)
    y = zm.stats.tweedie(10 * np.exp(0.3 * x), phi, p).rvs(random_state=rng)
    return {"x": x, "y": y * (rng.random(1000) >= 0.3)}


@pytest.mark.parametrize("method", ["nuts", "laplace"])
@pytest.mark.parametrize("zeros", [zm.Inflated(), zm.Hurdle()], ids=["inflated", "hurdle"])
def test_p_near_1_is_found_under_a_mechanism(zeros, method):
    model = zm.Model("y ~ x", thinned_tweedie(), zeros=zeros)
    summary = model.fit(method=method, **QUIET).summary().loc[["p", "mean_coef[x]", "phi"]]
    assert np.all(np.abs(summary["mean"] - [1.05, 0.3, 9]) < 3.5 * summary["sd"])
    assert summary.loc["p", "sd"] < 0.01


def test_the_search_also_moves_parameters_with_the_users_priors():
    priors = {"phi": zm.priors.Gamma(1, 0.1), "mean_coef": zm.priors.Normal(0, 5)}
    priors |= {"zero_coef": zm.priors.StudentT(4, 0, 2)}
    target = sampler_target(zm.Model("y ~ x", thinned_tweedie(), zeros=zm.Hurdle(), priors=priors))
    centre = find_modes(target)[0].coordinates.centre
    assert target.report(centre[None, None])[0]["p"].item() == pytest.approx(1.05, abs=0.02)


def random_model(kind, seed):
    rng = np.random.default_rng(seed)
    if "tweedie" in kind:
        p = rng.choice([1.03, 1.06, 1.1, 1.3])
        family = zm.families.Tweedie(p=p if kind == "fixed tweedie" else None)
        data = thinned_tweedie(p, np.exp(rng.uniform(1, 3.4)), seed)
        return zm.Model("y ~ x", data, family=family, zeros=[zm.Inflated(), zm.Hurdle()][seed % 2])
    g = np.arange(400) // (4 if kind == "state" else 1)
    x, noise = rng.normal(size=(2, 400))[:, g]
    capable = rng.logistic(size=400)[g] > rng.uniform(-3, 1) + rng.uniform(-3, 3) * x
    y = capable * rng.poisson(np.exp(rng.uniform(-1, 2) + 0.6 * x + rng.uniform(0, 1.5) * noise))
    data = {"x": x, "y": y, "g": g}
    if kind == "state":
        zeros = zm.GroupState("~ x", group="g")
        return zm.Model("y ~ x + (1 | g)", data, family="poisson", zeros=zeros)
    return zm.Model("y ~ x", data, family="negative_binomial", zeros=zm.Inflated("~ x"))


@pytest.mark.parametrize("kind", ["tweedie", "fixed tweedie", "overdispersion", "state"])
@settings(max_examples=6)
@given(seed=st.integers(0, 10_000))
def test_no_random_start_leads_to_a_clearly_better_mode(kind, seed):
    target = sampler_target(random_model(kind, seed))
    best, rng = find_modes(target)[0], np.random.default_rng(seed)
    for _ in range(4 if kind == "state" else 15):
        start = target.start.copy()
        start[: len(best.centre)] += rng.normal(0, 1, len(best.centre))
        start[target.direction("p") != 0 if kind == "tweedie" else []] = rng.uniform(-4, 3)
        assert Mode(fit_coordinates(target, start=start)).log_mass < best.log_mass + 2


def with_share_near_2(share, monkeypatch):
    """Return a model whose prior on p gives that share to the wrong mode, far from the other."""
    data = thinned_tweedie()

    def model(sigma):
        priors = {"p": zm.priors.Normal(1.95, sigma)}
        return zm.Model("y ~ x", data, zeros=zm.Inflated(), priors=priors)

    def excess(sigma):
        target = sampler_target(model(sigma))
        (p,), found = np.flatnonzero(target.direction("p")), find_modes(target)
        low, high = (max(m.log_mass for m in found if s * m.centre[p] > 0) for s in (-1, 1))
        return high - low - special.logit(share)

    with monkeypatch.context() as patch:
        patch.setattr(modes, "_COMPARABLE", 0)
        patch.setattr(modes, "_HOPELESS", np.inf)
        return model(optimize.brentq(excess, 0.07, 0.1, xtol=1e-5))


@pytest.mark.parametrize("method", ["nuts", "laplace"])
@pytest.mark.slow
def test_two_distant_modes_of_comparable_mass_fail_the_diagnostics(method, monkeypatch):
    model = with_share_near_2(0.2, monkeypatch)
    with pytest.warns(zm.FitWarning, match=r"second mode, with about 20%.* p is 1\.9\d and not 1"):
        fit = model.fit(method=method, **QUIET)
    assert fit.diagnostics.r_hat < 1.01  # So nothing else would have shown it.
    assert not zm.Fit(model, fit.idata).diagnostics.ok


def test_a_mode_of_little_mass_raises_no_alarm(monkeypatch):
    fit = with_share_near_2(0.02, monkeypatch).fit(**QUIET)
    assert fit.diagnostics.ok
    assert fit.summary().loc["p", "mean"] < 1.1


@given(st.floats(0.05, 0.5), st.floats(2, 30), st.floats(0.3, 3), st.integers(0, 1000))
def test_draws_of_a_mixture_cover_it_and_those_of_one_component_do_not(share, gap, width, seed):
    rng = np.random.default_rng(seed)
    centre = np.array([gap, 0, 0]) * (1 + width)
    best = SimpleNamespace(centre=np.zeros(3), covariance=np.eye(3))
    other = SimpleNamespace(
        centre=centre, covariance=width**2 * np.eye(3), share_beside=lambda _: share
    )
    first, second = rng.normal(size=(4000, 3)), centre + width * rng.normal(size=(4000, 3))
    assert covers(np.where(rng.random((4000, 1)) < share, second, first), best, other)
    assert not covers(second, best, other)
    assert gap < 3 or not covers(first, best, other)


@pytest.mark.slow
def test_a_climb_that_runs_away_gives_way_to_short_runs():
    """A tail with a sharp edge lets each person's effect sit on their least amount."""
    data, formula = (
        coinsurance.load(),
        "meddol ~ logc + female + xage + disea + physlm + (1 | zper)",
    )
    models = [
        zm.Model(formula, data, family=name, zeros=zm.Hurdle())
        for name in ("generalized_gamma", "lognormal")
    ]
    with pytest.raises(curvature.RunawayError):
        curvature.fit_coordinates(sampler_target(models[0]))
    curvature.fit_coordinates(sampler_target(models[1]))
    tables = [model.fit(seed=1, progress=False, robust=False).summary() for model in models]
    sds = [table.loc["mean_zper_sd[Intercept]"] for table in tables]
    assert abs(sds[0]["mean"] - sds[1]["mean"]) < 2 * sds[1]["sd"]
