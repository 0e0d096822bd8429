"""The Poisson and the negative binomial against mpmath, for counts from 1 to 1e15."""

from functools import cache

import mpmath as mp
import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

import zeromass as zm
from tests.strategies import BOTH_SIDES, SEEDS, logs
from zeromass.families import BY_NAME
from zeromass.zeros.likelihood import Likelihood

both_families = pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
COUNTS = logs(0, 15).map(np.floor)
SHAPES = st.one_of(logs(-8, 20), logs(-100, 100))
LOG_UNDERFLOW = -650


@cache
def likelihood_of(family):
    return Likelihood(BY_NAME[family]())


def with_slopes(likelihood, inputs):
    value = likelihood.express("log_density", inputs)
    free, ones = [inputs["mean"], inputs["dispersion"]], {value: pt.ones_like(value)}
    return [value, *pt.grad(None, free, known_grads=ones, disconnected_inputs="ignore")]


def as_inputs(y, location, shape):
    # Two draws by two rows, so that compiled code runs its loop.
    full = {"mean": location, "dispersion": -np.log(shape)}
    return {name: np.full((2, 2), x) for name, x in full.items()} | {"y": np.full((1, 2), y)}


def information(family, y, shape):
    return y if family == "poisson" else 1 / (1 / y + 1 / shape)


def exact_mass(family, y, location, log_dispersion):
    y, mu, k = mp.mpf(y), mp.exp(location), mp.exp(-log_dispersion)
    if family == "poisson":
        return y * location - mu - mp.loggamma(y + 1), y - mu, 0
    log_share, by_mu = -mp.log1p(mu / k), k * (y - mu) / (k + mu)
    ways = mp.loggamma(y + k) - mp.loggamma(k) - mp.loggamma(y + 1)
    by_k = k * (mp.digamma(y + k) - mp.digamma(k) + log_share) - by_mu
    return ways + y * mp.log(mu / (mu + k)) + k * log_share, by_mu, -by_k


def assert_exact_mass(likelihood, y, location, shape, tolerance):
    """Allow the tolerance, and what a change in the last digits of log mu would make."""
    family, inputs = likelihood.family.name, as_inputs(y, location, shape)
    with mp.workdps(40 + int(abs(np.log10(shape)))):
        at = family, y, mp.mpf(location), mp.mpf(inputs["dispersion"][0, 0])
        expected = np.array(exact_mass(*at), float)
    sensitivity = np.array([0, information(family, y, shape), 0]) + abs(expected[1])
    allowed = tolerance * np.maximum(1, abs(expected)) + 5e-14 * sensitivity
    for compiled in (False, True):
        got = np.array(likelihood.evaluate(with_slopes, inputs, compiled))[:, 0, 0]
        assert np.all(abs(got - expected) <= allowed), (got, expected)


def location_at(family, y, shape, score):
    """Return a log mean that is about this many sds from y."""
    return np.log(y) + score / np.sqrt(max(1, information(family, y, shape)))


@both_families
@settings(max_examples=50)
@given(COUNTS, SHAPES, st.floats(-8, 8), st.one_of(st.just(0), st.floats(-300, 300)))
@example(1e12, 5.0, 1.0, 0)
@example(1e15, 1e15, -3.0, 0)
def test_the_log_mass_and_its_gradient_at_any_size(family, y, shape, score, far):
    location = location_at(family, y, shape, score) + far
    assert_exact_mass(likelihood_of(family), y, location, shape, 1e-12)


@settings(max_examples=20)
@given(COUNTS, st.integers(1, 99), BOTH_SIDES, st.floats(-8, 8))
def test_the_negative_binomial_beside_each_switch(y, few, sides, score):
    family = "negative_binomial"
    for side in sides:
        for count, shape in ((y, 100), (few, 100 - few), (y, y), (y, np.exp(300))):
            location = location_at(family, count, shape, score)
            assert_exact_mass(likelihood_of(family), count, location, shape * side, 1e-12)
        for count, shape, sign in ((y, 2 * y, 1), (y, y / 2, -1)):
            location = np.log(y) + sign * 600 * side
            assert_exact_mass(likelihood_of(family), count, location, shape, 1e-12)


@both_families
@settings(max_examples=20)
@given(logs(0, 5).map(np.floor), logs(-8, 20), BOTH_SIDES, st.floats(-30, 30))
def test_the_textbook_forms_serve_only_where_they_hold(family, few, any_shape, sides, score):
    own = likelihood_of(family)
    for y in (few, 100_000, 100_001):
        likelihood = own.suited_to(np.array([0, y]))
        assert (likelihood is own) == (y > 100_000)
        for shape in (any_shape, *np.multiply(1e6, sides)):
            assert_exact_mass(likelihood, y, location_at(family, y, shape, score), shape, 2e-8)


def test_a_subclass_keeps_its_own_mass():
    class Flat(zm.families.Poisson):
        def log_density(self, y, parameters):
            return parameters.location

    likelihood = Likelihood(Flat()).suited_to(np.ones(1))
    assert likelihood.evaluate("log_density", {"mean": 7.0, "y": 1.0}) == 7


@both_families
@settings(max_examples=10)
@given(st.floats(-700, 30), logs(-8, 8), BOTH_SIDES)
def test_the_chance_of_a_positive_beside_each_switch(family, anywhere, shape, sides):
    switches = np.outer([-40, 10, np.log(shape), np.log(shape) - 40], sides)
    for location in [anywhere, *switches.ravel()]:
        with mp.workdps(30):
            mu = mp.exp(location)
            rate = mu if family == "poisson" else shape * mp.log1p(mu / shape)
            expected = [float(mp.exp(-rate)), float(-mp.expm1(-rate))]
        inputs = {"mean": location, "dispersion": -np.log(shape)}
        got = [likelihood_of(family).evaluate(q, inputs) for q in ("prob_zero", "prob_positive")]
        assert got == pytest.approx(expected, rel=1e-11, abs=1e-305)


def exact_log_survival(family, y, location, shape):
    """Integrate the density of the log of the time of event y + 1, over the smaller tail."""
    a, k, end = mp.mpf(y) + 1, mp.mpf(shape), mp.mpf(location)
    if family == "poisson":
        constant, rate, bend = -mp.loggamma(a), mp.exp, mp.exp(end)
        slope = a - bend
    else:
        constant = mp.loggamma(a + k) - mp.loggamma(a) - mp.loggamma(k) - a * mp.log(k)
        share = 1 / (1 + k * mp.exp(-end))
        slope, bend = a - (a + k) * share, (a + k) * share * (1 - share)

        def rate(t):
            return (a + k) * mp.log1p(mp.exp(t) / k)

    width = (-1 if slope > 0 else 1) / (abs(slope) + mp.sqrt(bend))
    nodes, weights = np.polynomial.legendre.leggauss(12)
    ends, total = np.append(0, 0.5 * 2.0 ** np.arange(9)), 0
    for start, length in zip(ends, np.diff(ends), strict=False):
        times = [end + width * (start + length * (node + 1) / 2) for node in nodes]
        total += length / 2 * mp.fdot(weights, [mp.exp(constant + a * t - rate(t)) for t in times])
    return float(mp.log(total * abs(width) if slope > 0 else 1 - total * abs(width)))


def assert_exact_survival(family, y, location, shape):
    with mp.workdps(50):
        expected = max(exact_log_survival(family, y, location, shape), LOG_UNDERFLOW)
    rounding = 1e-13 * np.sqrt(information(family, y, shape) * (1 - expected))
    for compiled in (False, True):
        got = likelihood_of(family).evaluate(
            "log_survival", as_inputs(y, location, shape), compiled
        )
        assert abs(max(got[0, 0], LOG_UNDERFLOW) - expected) < 1e-9 * (1 - expected) + rounding


@both_families
@settings(max_examples=20)
@given(COUNTS, logs(0, 20), st.floats(-20, 4))
@example(1e12, 1e20, -5.0)
@example(1e15, 1.0, -1.0)
def test_the_survival_function_at_any_size(family, y, shape, score):
    assert_exact_survival(family, y, location_at(family, y, shape, score), shape)


@settings(max_examples=15)
@given(logs(3, 15).map(np.floor), BOTH_SIDES, st.floats(-6, 3))
def test_the_survival_function_beside_each_switch(y, sides, score):
    for side in sides:
        assert_exact_survival("poisson", y, np.log(y + 1 - 4 * side * np.sqrt(y + 1)), 1.0)
        location = location_at("negative_binomial", y, y / np.exp(5), score / 3)
        shape = np.exp(location - 5 * side)
        if shape >= 1:
            assert_exact_survival("negative_binomial", y, location, shape)


@settings(max_examples=20)
@given(logs(11, 15).map(np.floor), logs(-8, 0), logs(11, 15))
def test_huge_counts_of_a_tiny_shape_have_the_tail_of_a_gamma(y, shape, mu):
    inputs = {"y": y, "mean": np.log(mu), "dispersion": -np.log(shape)}
    got = likelihood_of("negative_binomial").evaluate("log_survival", inputs)
    expected = stats.gamma.sf(y, shape, scale=mu / shape)
    assert np.exp(got) == pytest.approx(expected, rel=1e-7, abs=1e-290)


@both_families
@settings(max_examples=20)
@given(logs(-3, 15), logs(-4, 20), SEEDS)
def test_draws_of_any_size_follow_the_survival_function(family, mu, shape, seed):
    likelihood, rng = likelihood_of(family), np.random.default_rng(seed)
    inputs = {"mean": np.full(2000, np.log(mu)), "dispersion": -np.log(shape)}
    y = likelihood.draw(rng, inputs)
    if information(family, mu, shape) > 1e8:  # The skewness is below 2e-4.
        above = stats.norm.sf(y, mu, np.sqrt(likelihood.evaluate("variance", inputs)))
    else:
        inputs["y"] = np.maximum(y, 1)
        beyond, at = (
            np.exp(likelihood.evaluate(f"log_{q}", inputs)) for q in ("survival", "density")
        )
        zero, share = likelihood.evaluate("prob_zero", inputs), rng.random(len(y))
        above = np.where(y > 0, beyond + share * at, 1 - share * zero)
    assert stats.kstest(above, "uniform").pvalue > 1e-6


@pytest.mark.parametrize(
    ("family", "size"),
    [("negative_binomial", 1e12), ("negative_binomial", 1e15), ("poisson", 1e15)],
)
def test_huge_counts_fit_as_easily_as_small_ones(family, size):
    rng = np.random.default_rng(0)
    mu = np.full(500, size) if family == "poisson" else rng.gamma(5, size / 5, 500)
    y = np.rint(rng.normal(mu, np.sqrt(mu)))
    fit = zm.Model("y ~ 1", {"y": y}, family=family).fit(seed=1, progress=False, method="nuts")
    intercept, error = fit.idata["posterior"]["mean_coef"], y.std() / y.mean() / np.sqrt(500)
    assert fit.summary()["r_hat"].max() < 1.01
    assert fit.idata["sample_stats"]["n_steps"].mean() < 8
    assert intercept.mean() == pytest.approx(np.log(y.mean()), abs=0.2 * error)
    assert intercept.std() == pytest.approx(error, rel=0.15)
