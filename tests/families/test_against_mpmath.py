"""Densities, tails and moments of the families of counts, shares and heavy tails."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.families import exact
from tests.strategies import BOTH_SIDES, logs
from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS
from zeromass.families import BY_NAME, Parameters
from zeromass.zeros.likelihood import Likelihood

some = settings(max_examples=40)
SHARES = st.floats(0, 1)


@pytest.fixture(autouse=True, scope="module")
def _many_digits():
    with mp.workdps(70):
        yield


@cache
def likelihood_of(family):
    return Likelihood(BY_NAME[family]())


def evaluator(family, **inputs):
    return lambda quantity, **more: float(likelihood_of(family).evaluate(quantity, inputs | more))


def assert_log(got, expected, tolerance=1e-10):
    assert got == pytest.approx(float(mp.log(expected)), rel=tolerance, abs=tolerance)


def assert_masses(value, masses, y, tolerance=1e-10):
    """Hold a count family to a full list of its masses."""
    assert_log(value("log_density", y=y), masses[y], tolerance)
    assert_log(value("log_recorded_zero"), masses[0], tolerance)
    assert_log(value("log_recorded_positive"), mp.fsum(masses[1:]), tolerance)
    assert_log(value("log_at_limit", upper_limit=y), mp.fsum(masses[y:]), tolerance)
    mean = exact.moment(masses, 1)
    assert_log(np.log(value("mean")), mean, tolerance)
    assert_log(np.log(value("variance")), exact.moment(masses, 2) - mean**2, 1e-8)
    limited = mean - exact.moment(masses, 1, y) + y * mp.fsum(masses[y:])
    assert_log(np.log(value("limited_mean", at=y)), limited, 1e-6)


@some
@given(st.floats(-30, 5), st.floats(-20, 2), st.integers(1, 300))
def test_negative_binomial_1(location, dispersion, y):
    masses = [exact.negative_binomial_1(0, location, dispersion)]
    size, share = mp.exp(mp.mpf(location) - dispersion), exact.expit(dispersion)
    for k in range(1200):
        masses.append(masses[-1] * (size + k) / (k + 1) * share)
    value = evaluator("negative_binomial_1", mean=location, dispersion=dispersion)
    assert_masses(value, masses, y)


@some
@given(st.floats(-20, 11), st.floats(-25, 10), logs(0, 5).map(int))
@example(np.log(8) - 3 - 1e-9, -3.0, 5)
@example(np.log(8) - 3 + 1e-9, -3.0, 5)
def test_its_quick_form_for_small_counts(location, dispersion, y):
    quick = likelihood_of("negative_binomial_1").suited_to(np.array([y]))
    assert quick is not likelihood_of("negative_binomial_1")
    got = quick.evaluate("log_density", {"mean": location, "dispersion": dispersion, "y": y})
    assert_log(got, exact.negative_binomial_1(y, location, dispersion), 1e-8)


@some
@given(st.floats(-40, 40), st.integers(1, 400), SHARES)
def test_binomial(location, trials, share):
    masses = [exact.binomial(k, location, trials) for k in range(trials + 1)]
    value = evaluator("binomial", mean=location, trials=trials)
    assert_masses(value, masses, max(1, round(share * trials)))


@some
@given(st.floats(-30, 30), st.floats(-20, 10), st.integers(1, 200), SHARES)
@example(-10 + 1e-9, -5.0, 10, 0.5)
@example(-10 - 1e-9, 5.0, 10, 0.5)
@example(-10 + 1e-9, -12.0, 200, 0.5)
@example(-14 - 1e-9, -12.0, 200, 0.5)
def test_beta_binomial(location, dispersion, trials, share):
    masses = [exact.beta_binomial(k, location, dispersion, trials) for k in range(trials + 1)]
    value = evaluator("beta_binomial", mean=location, dispersion=dispersion, trials=trials)
    assert_masses(value, masses, max(1, round(share * trials)), 1e-8)


@some
@given(st.floats(-12, 12), st.floats(-7, 5), st.floats(-40, 25).map(special.expit))
def test_beta(location, dispersion, y):
    (a, b), x = exact.shapes(location, dispersion), mp.mpf(y)
    value = evaluator("beta", mean=location, dispersion=dispersion)
    assert_log(value("log_density", y=y), x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b))
    above = mp.betainc(b, a, 0, 1 - x, regularized=True)
    assert_log(value("log_survival", y=y), above)
    below = mp.betainc(a, b, 0, x, regularized=True)
    assert_log(value("log_recorded_zero", detection_limit=y), below)
    assert_log(np.log(value("variance")), a * b / (a + b) ** 2 / (a + b + 1))
    limited = x * above + a / (a + b) * mp.betainc(a + 1, b, 0, x, regularized=True)
    assert value("limited_mean", at=y) == pytest.approx(float(limited), rel=1e-7, abs=1e-14)


@some
@given(st.floats(-25, 6.5), logs(-1.7, 1.7), st.floats(-8, 30))
def test_com_poisson(log_rate, nu, score):
    assert_com_poisson(log_rate, nu, score)


def assert_com_poisson(log_rate, nu, score):
    rate = np.exp(log_rate)
    y = max(1, round(rate + score * np.sqrt((rate + 1) / nu)))
    masses = exact.com_poisson(log_rate, nu, y)
    location = float(mp.log(exact.moment(masses, 1)))
    if location > -600:
        assert_masses(evaluator("com_poisson", mean=location, dispersion=-np.log(nu)), masses, y)


@settings(max_examples=4)
@given(BOTH_SIDES)
def test_com_poisson_beside_each_change_of_method(sides):
    for side in sides:
        # Where its masses are six counts wide, ten widths from 0, and fall by a sixth a count.
        for rate, nu in ((35.5, 1), (200.5, 0.5025), (np.exp(-10 / 3), 0.05 / 3), (np.exp(-13), 1)):
            assert_com_poisson(np.log(rate), nu * side, 1)
        assert_com_poisson(-13 * side, 1, 0)
        assert_com_poisson(-300 * side, 1, 0)
        assert_com_poisson(-side / 6 / 0.02, 0.02, 0)


@pytest.mark.parametrize("location", [-3.0, 0.5, 9.0, 25.0])
def test_com_poisson_holds_the_poisson_and_the_geometric_at_any_mean(location):
    mu = mp.exp(location)
    y = int(mu + 3 * mp.sqrt(mu)) + 1
    value = evaluator("com_poisson", mean=location, y=y)
    assert_log(value("log_density", dispersion=0.0), mu**y / mp.exp(mu) / mp.factorial(y), 1e-9)
    if location < 10:
        assert_log(value("log_density", dispersion=40.0), (mu / (1 + mu)) ** y / (1 + mu), 1e-8)


@some
@given(st.floats(-8, 5), logs(-4, 0.6), st.floats(-3, 3), st.sampled_from([34, 35, 66, 300]))
def test_rows_that_share_a_series_get_their_own_values(centre, spread, dispersion, count):
    rng = np.random.default_rng(0)
    means = centre + spread * rng.uniform(-1, 1, count)
    y, function = rng.poisson(np.exp(means)), ROW_FUNCTIONS["com_poisson_mass_with_gradient"]
    alone = np.array([function(*own, dispersion) for own in zip(y, means, strict=True)]).T
    together = function(y, means, dispersion)
    assert_allclose(together[0], alone[0], 1e-10, 1e-10)
    assert_allclose(together[1:], alone[1:], 1e-6, 1e-6)


def assert_generalized_gamma(location, sigma, tail, score):
    scale, power, shape = exact.generalized_gamma(location, sigma, tail)
    y = np.exp(location + sigma * score)
    z = (y / scale) ** power
    value = evaluator("generalized_gamma", mean=location, dispersion=np.log(sigma), tail=tail)
    density = abs(power) * mp.exp(shape * mp.log(z) - z - mp.loggamma(shape)) / y
    assert_log(value("log_density", y=y), density)
    moments = [scale**k * mp.rf(shape, k / power) for k in (1, 2)]
    assert_log(np.log(value("mean")), moments[0])
    if tail > -0.5:
        assert_log(np.log(value("variance")), moments[1] - moments[0] ** 2, 1e-9)
    else:
        assert value("variance") == np.inf
    if not 1e-200 < z < 1e200 or shape > 5e6:
        return
    tails = lower_and_upper(shape, z)[:: int(np.sign(tail))]
    assert_log(value("log_recorded_zero", detection_limit=y), tails[0], 1e-9)
    assert_log(value("log_survival", y=y), tails[1], 1e-9)
    part = lower_and_upper(shape + 1 / power, z)[tail < 0] * moments[0]
    assert value("limited_mean", at=y) == pytest.approx(
        float(part + y * tails[1]), rel=1e-7, abs=1e-13 * np.exp(location)
    )


def lower_and_upper(shape, z):
    """Return a standard Gamma's two tails, the nearer by its series or its continued fraction."""
    factor = mp.exp(shape * mp.log(z) - z - mp.loggamma(shape))
    if z < shape + 5 * mp.sqrt(shape) + 30:
        lower = factor / shape * mp.hyp1f1(1, shape + 1, z, maxterms=10**6)
        return lower, 1 - lower
    fraction = 0
    for k in range(3000, 0, -1):
        fraction = k * (shape - k) / (z - shape + 2 * k + 1 + fraction)
    upper = factor / (z - shape + 1 + fraction)
    return 1 - upper, upper


TAILS = st.one_of(logs(-12, 0.7), logs(-12, -0.01).map(lambda x: -x), st.floats(-0.95, -0.05))


@some
@given(st.floats(-20, 20), logs(-1, 0.5), TAILS, st.floats(-12, 12))
def test_generalized_gamma(location, sigma, tail, score):
    assert_generalized_gamma(location, sigma, tail, score)


@settings(max_examples=4)
@given(BOTH_SIDES, st.floats(-6, 6), st.sampled_from([-1, 1]))
def test_generalized_gamma_beside_each_change_of_method(sides, score, sign):
    for side in sides:
        for tail in (1e-3, 0.05, 0.05**0.5, 0.05 / max(abs(score), 1)):
            assert_generalized_gamma(0.3, 1.0, sign * tail * side, score)


@some
@given(logs(-1, 0.4), st.floats(-15, 15), st.sampled_from([0.0, 1e-14, -1e-14, 1e-300]))
def test_it_holds_the_lognormal_and_the_gamma(sigma, score, tail):
    value = evaluator("generalized_gamma", mean=0.0, dispersion=np.log(sigma))
    y = np.exp(sigma * score)
    lognormal = stats.lognorm(sigma, scale=np.exp(-(sigma**2) / 2))
    found = [value(name, y=y, tail=tail) for name in ("log_density", "log_survival")]
    assert_allclose(found, [lognormal.logpdf(y), lognormal.logsf(y)], 1e-10, 1e-10)
    expected = stats.gamma(sigma**-2, scale=sigma**2).logpdf(y)
    assert value("log_density", y=y, tail=sigma**2) == pytest.approx(expected, 1e-10, 1e-10)


@pytest.mark.parametrize(
    ("family", "location", "dispersion", "tail"),
    [
        *((name, -6, 0, 0) for name in ("negative_binomial_1", "binomial", "beta_binomial")),
        *((name, 3, 2, 0) for name in ("negative_binomial_1", "beta_binomial", "com_poisson")),
        ("com_poisson", -5, -1, 0),
        ("com_poisson", 6, -2, 0),
        ("beta", -2, -1, 0),
        *(("generalized_gamma", 1, 0, tail) for tail in (-0.9, 0, 4)),
    ],
)
def test_positive_draws_follow_the_tails(family, location, dispersion, tail):
    size, likelihood = 20_000, likelihood_of(family)
    location, dispersion, tail, trials = np.outer([location, dispersion, tail, 25], np.ones(size))
    given = Parameters(location, dispersion, {"tail": tail}, trials)
    draws = likelihood.family.draw_positive(np.random.default_rng(0), given)
    inputs = {"mean": location[0], "dispersion": dispersion[0], "tail": tail[0], "trials": 25}
    edges = np.quantile(draws, [0.01, 0.1, 0.5, 0.9, 0.99], method="lower")
    above = np.exp(likelihood.evaluate("log_survival", inputs | {"y": edges}))
    expected = above / likelihood.evaluate("prob_positive", inputs)
    assert draws.min() > 0
    errors = np.abs((draws[:, None] > edges).mean(axis=0) - expected)
    assert np.all(errors <= 4.5 * np.sqrt(expected * (1 - expected) / size) + 1e-12)
