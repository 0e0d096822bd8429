"""Quantiles, exceedances, limited and recorded means, against SciPy's sums and integrals."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import zeromass as zm
from tests.extensions import BetaPrime
from tests.helpers import fit_at
from tests.strategies import logs
from zeromass.prediction import prediction

NEW, COUNTS = {"x": [0.0]}, np.arange(20_000)


def survival_of(family, mu, phi):
    """Return P(Y > y) of a family, with a Tweedie of p = 1.5 summed over its counts."""
    if family == "tweedie":
        n, rate = np.arange(1, 4000), 2 * np.sqrt(mu) / phi
        weights = stats.poisson.pmf(n, rate)
        n, weights = n[weights > 1e-30], weights[weights > 1e-30]
        return lambda y: special.gammaincc(n, np.asarray(y)[..., None] * rate / mu) @ weights
    return {
        "gamma": stats.gamma(1 / phi, scale=mu * phi),
        "lognormal": stats.lognorm(phi, scale=mu * np.exp(-(phi**2) / 2)),
        "poisson": stats.poisson(mu),
        "negative_binomial": stats.nbinom(1 / phi, 1 / (1 + mu * phi)),
        "bernoulli": stats.bernoulli(mu / (1 + mu)),
    }[family].sf


def fitted(family, mu, phi, zeros=None, formula="y ~ 1", values=None, **arguments):
    data = {"y": [1.0] * 4, "g": [1, 1, 2, 2]}
    model = zm.Model(formula, data, family=family, zeros=zeros, **arguments)
    at = {"mean_coef": np.log(mu)} | (values or {})
    at |= {"dispersion_coef": np.log(phi)} if family not in ("poisson", "bernoulli") else {}
    return fit_at(model, **at, **{"p": 1.5} if family == "tweedie" else {})


def one(fit, what, at=None, new=NEW):
    return fit.predict(new, what, at=at)["mean"].item()


def limited(family, survival, at):
    if family in ("poisson", "negative_binomial", "bernoulli"):
        return survival(COUNTS) @ np.clip(at - COUNTS, 0, 1)
    edges = np.append(0, np.geomspace(1e-9 * at, at, 30))
    return sum(integrate.quad(survival, a, b)[0] for a, b in pairwise(edges))


@pytest.mark.parametrize(
    "family", ["tweedie", "gamma", "lognormal", "poisson", "negative_binomial", "bernoulli"]
)
@settings(max_examples=8)
@given(logs(-1, 2), logs(-1, 0.3), logs(-2, 1), st.floats(0.01, 0.9999), st.booleans())
def test_tails_are_those_of_the_distribution(family, mu, phi, ratio, level, inflated):
    inflated &= family != "bernoulli"
    share, base, at = 0.5 if inflated else 1, survival_of(family, mu, phi), mu * ratio
    fit = fitted(family, mu, phi, zm.Inflated() if inflated else None)
    assert one(fit, "prob_exceed", at) == pytest.approx(share * base(at), rel=1e-8, abs=1e-25)
    assert one(fit, "prob_exceed", 0) == pytest.approx(share * base(0))
    assert one(fit, "limited_mean", at) == pytest.approx(share * limited(family, base, at), 1e-6)
    assert one(fit, "limited_mean", np.inf) == pytest.approx(one(fit, "mean"))
    assert one(fit, "limited_mean", 0) == 0
    assert one(fit, "base_mean") == pytest.approx(mu / (1 + mu * (family == "bernoulli")))
    quantile = one(fit, "quantile", level)
    if fit.model.family.discrete:
        assert quantile == np.argmax(share * base(COUNTS) <= 1 - level)
    elif quantile:
        assert share * base(quantile) == pytest.approx(1 - level, rel=1e-6)
    else:
        assert share * base(0) <= 1 - level


@pytest.mark.parametrize("family", ["tweedie", "gamma", "lognormal"])
@settings(max_examples=10)
@given(logs(-0.5, 2), logs(-1.3, 0), st.sampled_from([None, 0.2, 0.9]))
@example(60.3, 0.016, None)
@example(60.3, 0.017, 0.9)
def test_a_recorded_mean_is_the_sum_over_what_is_recorded(family, mu, spread, limit):
    phi = {"tweedie": 10 * spread**2, "gamma": spread**2, "lognormal": spread}[family]
    survival, k = (
        survival_of(family, mu, max(phi, 0.01) if family == "tweedie" else phi),
        COUNTS[1:],
    )
    phi = max(phi, 0.01) if family == "tweedie" else phi
    fit = fitted(family, mu, phi, resolution=1.0, detection_limit=limit)
    exact = survival(np.maximum(k[: 2000 if family == "tweedie" else None] - 0.5, limit or 0)).sum()
    assert one(fit, "recorded_mean") == pytest.approx(exact, rel=2e-5)
    hidden = limited(family, survival, 0.9) - 0.9 * survival(0.9)
    fit = fitted(family, mu, phi, detection_limit=0.9)
    assert one(fit, "recorded_mean") == pytest.approx(mu - hidden, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(("family", "phi"), [("gamma", 0.01), ("tweedie", 2), ("poisson", 1)])
def test_without_its_groups_a_tail_is_that_of_their_mixture(family, phi):
    fit = fitted(family, 5, phi, formula="y ~ (1 | g)", values={"mean_g_sd": 0.8})
    z = np.linspace(-6, 6, 601)
    weights, laws = (
        stats.norm.pdf(z) * 0.02,
        [survival_of(family, m, phi) for m in 5 * np.exp(0.8 * z)],
    )

    def mixed(y):
        return weights @ [law(y) for law in laws]

    assert one(fit, "prob_exceed", 60) == pytest.approx(mixed(60), rel=2e-3)
    grid = np.arange(8.0) if family == "poisson" else np.arange(0.01, 8, 0.02)
    assert one(fit, "limited_mean", 8) == pytest.approx(8 * mixed(grid).mean(), rel=1e-3)
    quantile = one(fit, "quantile", 0.99)
    if family == "poisson":
        assert mixed(quantile) <= 0.01 < mixed(quantile - 1)
    else:
        assert mixed(quantile) == pytest.approx(0.01, rel=2e-3)
    assert one(fit, "base_mean") == pytest.approx(5 * np.exp(0.32), rel=1e-3)


def test_at_may_be_a_column_and_exposure_and_states_count(state_fit, salamanders):
    new = salamanders.iloc[::40].assign(cap=lambda rows: np.arange(len(rows)) % 4 + 0.5)
    y = state_fit.predict_draws(new, "y", seed=1).to_numpy().reshape(2000, -1)
    for what, values in (
        ("limited_mean", np.minimum(y, new["cap"].to_numpy())),
        ("prob_exceed", y > new["cap"].to_numpy()),
    ):
        gap = state_fit.predict(new, what, at="cap")["mean"] - values.mean(axis=0)
        assert np.all(gap.abs() < 4 * values.std(axis=0) / 2000**0.5 + 2e-3)
    exposed = zm.Model("y ~ 1", {"y": [0, 3], "t": [1, 2]}, family="poisson", exposure="t")
    found = fit_at(exposed).predict({"t": [0, 30]}, "quantile", at=0.9)["mean"]
    assert found.tolist() == [0, stats.poisson(30).ppf(0.9)]


@pytest.mark.parametrize(("budget", "count"), [(30_000, 2000), (29_999, 1999), (1, 200)])
def test_tails_of_fewer_draws_differ_by_their_stated_error(
    state_fit, salamanders, monkeypatch, budget, count
):
    new = salamanders.iloc[:5]
    whole = state_fit.predict(new, "limited_mean", at=2)
    monkeypatch.setattr(prediction, "_BUDGET", budget)
    thinned = state_fit.predict(new, "limited_mean", at=2)
    assert (f"uses {count:,} of the 2,000 draws" in repr(thinned)) == (count < 2000)
    assert_allclose(thinned["mean"], whole["mean"], atol=4 * whole["sd"].max() / count**0.5)


@pytest.mark.parametrize(
    ("what", "at", "message"),
    [
        ("quantile", None, "needs at=, a probability"),
        ("quantile", 95, "at= takes a probability between 0 and 1, not 95"),
        ("quantile", "cap", "at='cap' is not a probability between 0 and 1 in row 1"),
        ("limited_mean", -1, "an amount of 0 or more, not -1"),
        ("limited_mean", "gap", "at='gap' is missing in row 1"),
        ("prob_exceed", "cpa", "needs a column 'cpa'.*Did you mean 'cap'"),
        ("prob_exceed", [1, 2], "a number or a column's name, not a list"),
        ("prob_exceed", np.nan, "a number or a column's name, not nan"),
        ("mean", 3, "takes no at="),
        ("prob_occupied", None, "GroupState"),
    ],
)
def test_a_bad_at_is_refused(what, at, message):
    with pytest.raises(zm.ZeromassError, match=message):
        fitted("gamma", 1, 1).predict({"cap": [0.5, 2], "gap": [1, None]}, what, at=at)


def test_a_family_of_ones_own_has_quantiles_and_is_asked_for_its_limited_mean():
    fit = fit_at(zm.Model("y ~ 1", {"y": [1.5, 2]}, family=BetaPrime()), tail=3.0)
    assert one(fit, "quantile", 0.9) == pytest.approx(stats.betaprime(1, 3, scale=2).ppf(0.9))
    with pytest.raises(zm.ModelError, match="Give it mean_above"):
        one(fit, "limited_mean", 1)
