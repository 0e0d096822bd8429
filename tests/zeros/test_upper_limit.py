"""Values that are recorded as a limit, against SciPy's tails."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at, numerical_gradient, sampler_log_likelihood, sampler_target

X = np.linspace(-1, 1, 12)
AMOUNTS = np.array([0, 0.4, 3, 1.2, 0, 3, 0.8, 2.6, 3, 0, 1.8, 3])


def law(family, at):
    location = at["mean_coef"] @ [X**0, X]
    mu, spread = np.exp(location), np.exp(at.get("dispersion_coef", [0])[0])
    shapes = special.expit([location, -location]) / spread
    if family == "generalized_gamma":
        shapes = (spread / at["tail"]) ** 2, at["tail"] / spread**2
    return {
        "tweedie": lambda: zm.stats.tweedie(mu, spread, at["p"]),
        "gamma": lambda: stats.gamma(1 / spread, scale=mu * spread),
        "lognormal": lambda: stats.lognorm(spread, scale=mu * np.exp(-(spread**2) / 2)),
        "generalized_gamma": lambda: stats.gengamma(*shapes, 0, mu / stats.gengamma.mean(*shapes)),
        "beta": lambda: stats.beta(*shapes),
        "poisson": lambda: stats.poisson(mu),
        "negative_binomial": lambda: stats.nbinom(1 / spread, 1 / (1 + mu * spread)),
        "beta_binomial": lambda: stats.betabinom(7, *shapes),
    }[family]()


def assert_likelihood(model, by_row):
    got, at = sampler_log_likelihood(model)
    assert got == pytest.approx(np.log(by_row(at)).sum(), rel=1e-7)
    target = sampler_target(model)
    expected = numerical_gradient(lambda x: target.log_posterior(x)[0], target.start + 0.1)
    assert_allclose(target.log_posterior(target.start + 0.1)[1], expected, 1e-4, 1e-5)
    return at


@pytest.mark.parametrize("family", ["tweedie", "gamma", "lognormal", "generalized_gamma", "beta"])
@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.slow
def test_amounts_alone_and_with_the_other_rules(family, rounded):
    unit = 0.3 if family == "beta" else 1
    y, rules = AMOUNTS * unit, {"detection_limit": 0.35 * unit, "resolution": 0.2 * unit}
    given = {"family": family, "upper_limit": 3 * unit} | (rules if rounded else {})
    zeros = None if family == "tweedie" else zm.Hurdle("~ 1")
    model = zm.Model("y ~ x", {"y": y, "x": X}, zeros=zeros, **given)

    def by_row(at):
        own, half = law(family, at), 0.1 * unit * rounded
        kept = 1 - special.expit(at["zero_coef"][0]) if zeros else 1
        low = np.maximum(y - half, 0.35 * unit * rounded)
        inside = own.cdf(y + half) - own.cdf(low) if rounded else own.pdf(y + 1e-300)
        positive = np.where(y == y.max(), own.sf(low), inside)
        return np.where(y == 0, 1 - kept * own.sf(low), kept * positive)

    at = assert_likelihood(model, by_row)
    fit = fit_at(model, 4000, **at)
    assert_allclose(fit.loo().elpd_i, np.log(by_row(at)), 1e-6)
    draws = fit.predict_draws(what="y", seed=1).to_numpy()[0]
    assert draws.max() == y.max()
    errors = draws.mean(axis=0) - fit.predict(what="recorded_mean")["median"]
    assert np.all(np.abs(errors) < 4.5 * draws.std(axis=0) / np.sqrt(len(draws)))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "beta_binomial"])
def test_counts_with_a_limit_for_each_row(family):
    y, limits = np.ceil(AMOUNTS), np.tile([np.inf, 3, 3, 5], 3)
    trials = 7 if family == "beta_binomial" else None
    data = {"y": y, "x": X, "most": limits}
    model = zm.Model("y ~ x", data, family=family, upper_limit="most", trials=trials)
    at = assert_likelihood(
        model, lambda at: np.where(y == limits, law(family, at).sf(y - 1), law(family, at).pmf(y))
    )
    counts = np.arange(600)[:, None]
    expected = (np.minimum(counts, limits) * law(family, at).pmf(counts)).sum(axis=0)
    assert_allclose(fit_at(model, **at).predict(what="recorded_mean")["median"], expected, 1e-6)


def test_events_go_with_a_limit():
    claims = np.ceil(AMOUNTS / 2)
    family, data = zm.families.Tweedie(events="claims"), {"y": AMOUNTS, "x": X, "claims": claims}

    def by_row(at):
        mu, phi, p = np.exp(at["mean_coef"] @ [X**0, X]), at["phi"], at["p"]
        amount = stats.gamma(claims * (2 - p) / (p - 1), scale=phi * (p - 1) * mu ** (p - 1))
        given = np.select([AMOUNTS == 0, AMOUNTS == 3], [1, amount.sf(3)], amount.pdf(AMOUNTS))
        return stats.poisson.pmf(claims, mu ** (2 - p) / (phi * (2 - p))) * given

    assert_likelihood(zm.Model("y ~ x", data, family=family, upper_limit=3), by_row)


def test_full_cover_is_taken_through_either_rule():
    data, cover = {"y": [0.2, 1, 0.5, 0.7, 1]}, {"family": "beta"}
    with pytest.raises(zm.DataError, match=r"rows 1 .* 4 .*resolution=.*upper_limit="):
        zm.Model("y ~ 1", data, **cover)
    for rule, edge in (({"upper_limit": 0.99}, 0.99), ({"resolution": 0.1}, 0.95)):
        fit = fit_at(zm.Model("y ~ 1", data, **cover, **rule), 100, dispersion_coef=-np.log(4))
        assert fit.loo().elpd_i[1] == pytest.approx(stats.beta.logsf(edge, 2, 2))


@pytest.mark.parametrize(
    ("y", "arguments", "words"),
    [
        ([0, 1.5, 4], {"upper_limit": 3}, r"above it in row 2 .*Raise the limit"),
        ([0, 1.5, 2], {"upper_limit": -1}, "upper_limit= takes a number above 0"),
        ([0, 2, 2], {"upper_limit": 2, "detection_limit": 2}, "not above detection_limit="),
        ([0, 1, 2], {"upper_limit": 2.5, "family": "poisson"}, "not a whole number"),
        ([0, 1, 5], {"family": "binomial", "trials": 4}, r"more than its trials .* row 2 "),
        ([0, 1, 2], {"family": "binomial", "trials": "x"}, r"trials='x' is not a whole .* row 0"),
        ([0, 1, 2], {"family": "binomial"}, 'trials="n"'),
        ([0, 1, 2], {"family": "poisson", "trials": 4}, "takes no trials="),
        ([0, 1, 1], {"family": "beta_binomial", "trials": 1}, "one trial"),
        ([0.1, 35, 0.2], {"family": "beta"}, r"above 1 in row 1 .*percentages"),
        ([0.1, -0.1, 0.2], {"family": "beta"}, r"negative in row 1 "),
        ([0, 1, 2], {"family": "binomial", "trials": 3, "exposure": "x"}, "use trials="),
    ],
)
def test_impossible_values_are_named(y, arguments, words):
    with pytest.raises(zm.ZeromassError, match=words):
        zm.Model("y ~ 1", pd.DataFrame({"y": y, "x": [2.5, 3, 3]}), **arguments)
