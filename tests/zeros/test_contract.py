"""Every family under every mechanism, against SciPy and against its own draws."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import zeromass as zm
from tests.helpers import numerical_gradient, sampler_log_likelihood, sampler_target
from zeromass.families import BY_NAME
from zeromass.zeros.likelihood import Likelihood

ROW = {
    "none": [],
    "logit": [zm.Hurdle("~ x")],
    "poisson": [zm.Hurdle("~ x", link="poisson")],
    "inflated": [zm.Inflated("~ x")],
}
# A mechanism knows no family by name, so these five take every pairing, and the others a few.
IN_FULL = "tweedie", "gamma", "lognormal", "poisson", "negative_binomial"
COMBINATIONS = [
    (family, row, state)
    for family in BY_NAME
    for row in ROW
    for state in (False, True)
    if (family in IN_FULL or (family == "bernoulli" and row == "none"))
    or (family != "bernoulli" and (row, state) in {("none", True), ("logit", False)})
    or (BY_NAME[family].discrete and family != "bernoulli" and (row, state) == ("inflated", True))
]
TRIALS = 12
every_combination = pytest.mark.parametrize(("family", "row", "state"), COMBINATIONS)


def mechanisms(row, state):
    return ROW[row] + [zm.GroupState("~ z", group="g")] * state


def com_poisson_pmf(y, mu, nu):
    counts = np.arange(2000)

    def masses(theta):
        return special.softmax(theta * counts - nu * special.gammaln(counts + 1))

    thetas = (
        optimize.brentq(lambda t, m=m: masses(t) @ counts - m, -50, 50, xtol=1e-14) for m in mu
    )
    return np.array([masses(t)[int(k)] for t, k in zip(thetas, y + 0 * mu, strict=True)])


def generalized_gamma(mu, sigma, tail):
    law = partial(stats.gengamma, (sigma / tail) ** 2, tail / sigma**2)
    return law(scale=mu / law().mean())


def independent_log_likelihood(family, row, y, mean, dispersion, zero, p, tail=None):
    """The likelihood of rows without a state, written with SciPy's distributions."""
    mu, spread, shares = np.exp(mean), np.exp(dispersion), special.expit([mean, -mean])
    pi = {"none": 0, "poisson": np.exp(-np.exp(-zero))}.get(row, special.expit(zero))
    if row == "poisson" and family in ("gamma", "lognormal"):
        mu = mu / (1 - pi)
    base = {
        "tweedie": lambda: zm.stats.tweedie(mu, spread, p).pdf,
        "gamma": lambda: stats.gamma(1 / spread, scale=mu * spread).pdf,
        "lognormal": lambda: stats.lognorm(spread, scale=mu * np.exp(-(spread**2) / 2)).pdf,
        "poisson": lambda: stats.poisson(mu).pmf,
        "negative_binomial": lambda: stats.nbinom(1 / spread, 1 / (1 + mu * spread)).pmf,
        "bernoulli": lambda: stats.bernoulli(special.expit(mean)).pmf,
        "negative_binomial_1": lambda: stats.nbinom(mu / spread, 1 / (1 + spread)).pmf,
        "com_poisson": lambda: partial(com_poisson_pmf, mu=mu, nu=1 / spread),
        "binomial": lambda: stats.binom(TRIALS, shares[0]).pmf,
        "beta_binomial": lambda: stats.betabinom(TRIALS, *shares / spread).pmf,
        "beta": lambda: stats.beta(*shares / spread).pdf,
        "generalized_gamma": lambda: generalized_gamma(mu, spread, tail).pdf,
    }[family]()
    f0 = base(0) if BY_NAME[family].has_zeros else 0
    hurdle = row in ("logit", "poisson")
    at_zero, factor = (pi, (1 - pi) / (1 - f0)) if hurdle else (pi + (1 - pi) * f0, 1 - pi)
    with np.errstate(divide="ignore"):
        return np.log(np.where(y == 0, at_zero, factor * base(np.where(y == 0, 1, y))))


@every_combination
def test_mass_moments_tails_and_draws(family, row, state):
    likelihood = Likelihood(BY_NAME[family](), tuple(mechanisms(row, state)))
    inputs = {"mean": 0.4, "dispersion": -0.3, "zero": -0.6, "state": -1.1, "p": 1.4}
    inputs |= {"tail": 0.2, "trials": TRIALS} | ({"dispersion": -1.5} if family == "beta" else {})
    edge, top = (0.7, 0) if family == "beta" else (2.0, 8)

    def value(quantity, **more):
        return likelihood.evaluate(quantity, inputs | more)

    if likelihood.family.discrete:
        y = np.arange(1.0, TRIALS + 1 if likelihood.family.takes_trials else 300)
        raw = [np.sum(np.exp(value("log_density", y=y)) * y**k) for k in range(3)]
        above = np.exp(value("log_density", y=y))[2:].sum()
    else:

        def moment(k, start):
            def integrand(t):
                return np.exp(value("log_density", y=np.exp(t)) + (k + 1) * t)

            return integrate.tanhsinh(integrand, start, top - 1e-15, minlevel=7).integral

        raw, above = [moment(k, -40) for k in range(3)], moment(0, np.log(edge))
    zero = value("prob_zero")
    assert_allclose(
        [raw[0] + zero, np.exp(value("log_recorded_zero")), value("prob_positive")],
        [1, zero, raw[0]],
        1e-8,
    )
    assert_allclose([value("mean"), value("variance")], [raw[1], raw[2] - raw[1] ** 2], 1e-8)
    assert_allclose(value("mean_if_positive"), raw[1] / raw[0], 1e-8)
    assert_allclose(value("var_if_positive"), raw[2] / raw[0] - (raw[1] / raw[0]) ** 2, 1e-8, 1e-12)
    assert_allclose(np.exp(value("log_survival", y=edge)), above, 1e-8)

    n = 40_000
    draws = likelihood.draw(np.random.default_rng(0), inputs | {"mean": np.full(n, 0.4)})
    for sample, expected in (
        (draws == 0, zero),
        (draws > edge, above),
        (draws, raw[1]),
        (draws**2, raw[2]),
    ):
        assert abs(sample.mean() - expected) <= 4.5 * sample.std() / np.sqrt(n)


def example(family, row, state):
    """Ragged, unsorted groups, with single rows and repeated rows among them."""
    rng = np.random.default_rng(5)
    g = rng.integers(14, size=40)
    y = {"bernoulli": np.ones(40)}.get(family, rng.poisson(2, 40) + 1.0)
    y = y if BY_NAME[family].discrete else y * rng.uniform(0.3, 1, 40)
    y = y / (1 + y) if family == "beta" else y
    if BY_NAME[family].has_zeros or row != "none":
        y *= rng.random(40) > 0.3
    y *= (g % 3 > 0) | (not state)
    data = pd.DataFrame(
        {
            "y": y,
            "x": rng.normal(size=40).round(),
            "g": g,
            "z": np.sin(g),
            "w": rng.integers(1, 4, 40),
        }
    )
    given = {"repeats": "w", "trials": TRIALS if BY_NAME[family].takes_trials else None}
    return data, zm.Model("y ~ x", data, family=family, zeros=mechanisms(row, state), **given)


@every_combination
def test_the_sampled_likelihood_matches_enumeration(family, row, state):
    data, model = example(family, row, state)
    got, at = sampler_log_likelihood(model)
    x = np.array([np.ones(len(data)), data["x"]])
    zero = at["zero_coef"] @ x if row != "none" else 0.0
    dispersion = at.get("dispersion_coef", [0])[0]
    extra = at.get("p"), at.get("tail")
    rows = data["w"] * independent_log_likelihood(
        family, row, data["y"].to_numpy(), at["mean_coef"] @ x, dispersion, zero, *extra
    )
    expected = 0
    for _, group in data.groupby("g"):
        rho = special.expit(at["state_coef"] @ [1, group["z"].iloc[0]]) if state else 0
        by_state = {True: float((group["y"] == 0).all()), False: np.exp(rows[group.index].sum())}
        expected += np.log(
            sum((rho if off else 1 - rho) * chance for off, chance in by_state.items())
        )
    assert got == pytest.approx(expected, rel=1e-10)


@every_combination
def test_gradients_are_right_and_finite_in_the_far_tails(family, row, state):
    target = sampler_target(example(family, row, state)[1])
    rng = np.random.default_rng(0)
    for point in (target.start, target.start + rng.normal(0, 0.4, len(target.start))):
        expected = numerical_gradient(lambda x: target.log_posterior(x)[0], point)
        assert_allclose(target.log_posterior(point)[1], expected, rtol=1e-5, atol=1e-5)
    # Farther out, the first's log density is itself past 1e308, and the second's mean its limit.
    far = {"generalized_gamma": 1.2, "com_poisson": 8}.get(family, 20)
    for _ in range(30):
        value, gradient = target.log_posterior(
            target.start + rng.choice([-far, 0, far], len(target.start))
        )
        assert np.isfinite([value, *gradient]).all()


@pytest.mark.parametrize("family", BY_NAME)
def test_compiled_and_numpy_evaluation_agree(family):
    likelihood = Likelihood(BY_NAME[family](), (zm.Inflated(),))
    rng = np.random.default_rng(0)
    inputs = {
        "mean": rng.normal(0, 3, (3, 700)),
        "dispersion": rng.normal(size=(3, 1)),
        "zero": rng.normal(0, 9, (3, 700)),
    }
    inputs |= {"p": np.array([[1.5]]), "y": rng.integers(1, 9, (1, 700)) * 1.0}
    inputs |= {"tail": np.array([[-0.3], [0], [1]]), "trials": np.full((1, 700), TRIALS)}
    inputs["y"] /= 10 if family == "beta" else 1
    assert_allclose(
        likelihood.evaluate("log_density", inputs, True),
        likelihood.evaluate("log_density", inputs),
        1e-11,
        1e-12,
    )
