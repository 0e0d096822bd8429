"""The Tweedie's kernel against plain series, anywhere and on both sides of each of its switches.

A point is (y, mu, phi, p). Most switches are in m, the count at which the series peaks, or in
the rate, which is m with mu in the place of y.
"""

import mpmath as mp
import numba
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from scipy import special, stats

from tests.distributions.test_accuracy import error
from tests.strategies import BOTH_SIDES, SEEDS, logs
from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS
from zeromass.distributions.kernel.intervals import by_differences
from zeromass.stats import tweedie

POWERS = st.one_of(st.floats(1.01, 1.99), st.sampled_from([1.002, 1.01, 1.5, 1.99, 1.998]))
WITH_GAMMA = st.one_of(POWERS, st.just(2.0))
UNITS, SCORES = logs(-8, 8), st.floats(-6, 6)
DENSITY, MASS = ROW_FUNCTIONS["logpdf_with_gradient"], ROW_FUNCTIONS["log_mass_with_gradient"]
BY_DIFFERENCES = numba.njit(lambda *given: by_differences(*given))


def point(m, rate, p, mu):
    return mu * (m / rate) ** (1 / (2 - p)), mu, mu ** (2 - p) / (rate * (2 - p)), p


def away(count, p, score):
    """Return the rate for this m, or m for this rate, with y about ``score`` sds from mu."""
    return count * np.exp(score * (2 - p) / np.sqrt(max(1, count * (2 - p))))


def exact_log_density(y, mu, phi, p):
    """The textbook series. Where it is wide, every k-th term, with k a third of its sd."""
    rate, alpha = mu ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1)
    z, m = y / (phi * (p - 1) * mu ** (p - 1)), y ** (2 - p) / (phi * (2 - p))
    sd, tilt = float(mp.sqrt(m * (p - 1))), mp.log(rate) + alpha * mp.log(z)
    reach, stride = int(9 * sd + 12 * float(p - 1) + 4), max(1, int(sd / 2))
    counts = range(max(1, int(m) - reach), int(m) + reach, stride if m > reach else 1)
    terms = (mp.exp(n * tilt - mp.loggamma(n + 1) - mp.loggamma(n * alpha)) for n in counts)
    return mp.log(mp.fsum(terms) * counts.step / y) - rate - z


def assert_exact_density(y, mu, phi, p):
    """Compare the value, and the derivative along a direction that moves every parameter."""
    with mp.workdps(85):
        at, h = [mp.mpf(x) for x in (y, mu, phi, p)], mp.mpf(10) ** -40
        value = exact_log_density(*at)
        moved = exact_log_density(at[0], at[1] * (1 + h), at[2] * (1 + 2 * h), at[3] + 3 * h)
        slope = float((moved - value) / h)
    for copies in (1, 18):  # The second goes through the table.
        got = DENSITY(np.full(copies, y), mu, phi, p)[:, 0]
        assert error(got[0], float(value)) < 1e-11 + 1e-14 * abs(got[2])
        assert abs(got[1:] @ [1, 2, 3] - slope) < 1e-8 * (1 + abs(got[1:]).sum())


DENSITY_SWITCHES = {
    "first term": lambda p: 1.0,
    "memo": lambda p: 128.0,
    "wide": lambda p: 1.6**2 / (p - 1),
    "far from 0": lambda p: 50 * (p - 1),
    "saddlepoint": lambda p: np.exp(40) / (2 - p),
}


@settings(max_examples=20)
@given(st.one_of(logs(-6, 3), logs(3, 20)), POWERS, UNITS, SCORES)
def test_the_density_anywhere(m, p, mu, score):
    assert_exact_density(*point(m, away(m, p, score), p, mu))


@pytest.mark.parametrize("switch", DENSITY_SWITCHES)
@settings(max_examples=6)
@given(BOTH_SIDES, POWERS, UNITS, SCORES)
def test_the_density_beside_each_switch(switch, sides, p, mu, score):
    for m in np.multiply(DENSITY_SWITCHES[switch](p), sides):
        assert_exact_density(*point(m, away(m, p, score), p, mu))


@settings(max_examples=10)
@given(BOTH_SIDES, st.floats(1.87, 1.99), logs(-3, 2))
def test_the_deviance_beside_its_largest_exponent(sides, p, m):
    for side in sides:
        log_ratio = min(600 * side / (p - 1), 700)
        for q, sign in ((p, -1), (3 - p, 1)):
            assert_exact_density(1.0, np.exp(sign * log_ratio), 1 / (m * (2 - q)), q)


@settings(max_examples=40)
@given(st.sampled_from([17, 18, 19, 255, 256, 257, 600]), logs(-3, 8), logs(-3, 1), POWERS, SEEDS)
def test_a_table_gives_what_each_row_gives_alone(size, m, spread, p, seed):
    rng = np.random.default_rng(seed)
    y, mu, phi, _ = point(m, m, p, 1.0)
    y, mu = np.exp(spread * rng.standard_t(3, (2, size)).clip(-30, 30))
    y[size - rng.integers(3) :] = 0
    # Runs of one p end at random, and alternate with rows that stand alone.
    for powers in (np.full(size, p), np.where(rng.random(size) < 0.04, 1.5, p)):
        alone = np.transpose([DENSITY(a, b, phi, c) for a, b, c in zip(y, mu, powers, strict=True)])
        worst = error(DENSITY(y, mu, phi, powers), alone).max(axis=1)
        assert np.all(worst < [1e-11, 1e-11, 1e-9, 1e-7])


def series_log_mass(low, high, mu, phi, p):
    """log P(low < Y <= high), summed over every count with SciPy's Gamma."""
    shapes, log_weights = np.array([1 / phi]), 0.0
    if p < 2:
        rate = mu ** (2 - p) / (phi * (2 - p))
        peak = max(rate, (high if high < np.inf else low) ** (2 - p) / (phi * (2 - p)))
        counts = np.arange(1, peak + 12 * np.sqrt(peak) + 40)
        shapes, log_weights = counts * (2 - p) / (p - 1), stats.poisson.logpmf(counts, rate)
    a, b = np.array([low, high]) / (phi * (p - 1) * mu ** (p - 1))
    above = special.gammaincc(shapes, a)
    below = special.gammainc(shapes, b) - special.gammainc(shapes, a)
    with np.errstate(divide="ignore"):
        masses = np.log(np.where(above < 0.5, above - special.gammaincc(shapes, b), below))
    return special.logsumexp(log_weights + masses)


def assert_tails_and_quantiles(y, mu, phi, p):
    law = tweedie(mu, phi, p)
    assume(1e-290 < y < 1e290 and law.rate * law.shape < 3e5)  # SciPy's Gamma holds to there.
    above = series_log_mass(y, np.inf, mu, phi, p)
    inside = series_log_mass(0, y, mu, phi, p)
    below = np.logaddexp(-law.rate, inside)
    for got, expected in ((law.logsf(y), above), (law.logcdf(y), below)):
        assert error(max(got, -600), max(expected, -600)) < 1e-9
    # Where the distribution function is flat, only the probability of a quantile is determined.
    if -600 < above < -0.1 and inside > above - 15:
        found = law.isf(np.exp(above))
        assert error(series_log_mass(found, np.inf, mu, phi, p), above) < 1e-8
    if -600 < below < -0.1 and inside > below - 10:
        assert error(series_log_mass(0, law.ppf(np.exp(below)), mu, phi, p), inside) < 1e-6


@settings(max_examples=60)
@given(logs(-40, 3.5), POWERS, UNITS, st.floats(-30, 8))
def test_tails_and_quantiles_anywhere(rate, p, mu, score):
    assert_tails_and_quantiles(*point(away(max(rate, 0.1), p, score), rate, p, mu))


@pytest.mark.parametrize("rate", [1e-30, np.log(2), 12, 40, 60.5, 300])
@settings(max_examples=10)
@given(BOTH_SIDES, POWERS, UNITS, SCORES)
def test_tails_and_quantiles_beside_each_switch_in_the_rate(rate, sides, p, mu, score):
    for side in sides:
        assert_tails_and_quantiles(*point(away(max(rate, 0.1), p, score), rate * side, p, mu))


@pytest.mark.parametrize("z", [1e-290, 1e-30, 2, 60, 500])
@settings(max_examples=10)
@given(BOTH_SIDES, POWERS, logs(-1, 1))
def test_tails_and_quantiles_beside_each_switch_in_gamma_scales(z, sides, p, ratio):
    law = tweedie.from_compound(ratio * max(z * (p - 1) / (2 - p), 1), (2 - p) / (p - 1), 1e3)
    for side in sides:
        assert_tails_and_quantiles(1e3 * z * side, law.mu, law.phi, p)


@settings(max_examples=20)
@given(BOTH_SIDES, POWERS, logs(-3, 2), st.sampled_from([1, 2, 17, 40]))
def test_far_tails_beside_the_mean_of_a_count_of_events(sides, p, rate, count):
    alpha = (2 - p) / (p - 1)
    law = tweedie.from_compound(rate, alpha, 1e3)
    for side in sides:
        assert_tails_and_quantiles(1e3 * alpha * max(rate, count) * side, law.mu, law.phi, p)


@settings(max_examples=30)
@given(WITH_GAMMA, logs(-1.5, 1), st.integers(1, 60), logs(-2, 0.5))
def test_rows_that_share_an_interval_get_their_own_masses(p, phi, steps, spread):
    means = np.exp(spread * np.random.default_rng(0).normal(size=9))
    highs = np.repeat([steps + 0.5, steps + 1.5, steps + 0.5], 3) / 10
    found = MASS(highs, means, phi, p, highs - 0.1)
    for high, mu, own in zip(highs, means, found.T, strict=True):
        expected = np.zeros(4)
        BY_DIFFERENCES(high - 0.1, high, mu, phi, p, expected)
        assert error(own[0], expected[0]) < 1e-6
        assert np.all(error(own[1:], expected[1:]) < 1e-4 * max(1, abs(expected).max()))


@pytest.mark.parametrize("share", [1e-40, 0.01, 0.5, 0.99])
@settings(max_examples=10)
@given(BOTH_SIDES, logs(-2, 3), POWERS)
def test_tails_and_quantiles_beside_each_switch_in_their_size(share, sides, rate, p):
    _, mu, phi, _ = point(rate, rate, p, 1.0)
    law = tweedie(mu, phi, p)
    for side in sides:
        inside = share ** (1 / side) * law.sf(0)
        y = law.ppf(law.prob_zero() + inside) if share < 0.5 else law.isf(law.sf(0) - inside)
        assert_tails_and_quantiles(y, mu, phi, p)


def integrated_density(low, high, mu, phi, p):
    """Return the log of the mass of a smooth interval, and its derivatives."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    y = low + (high - low) * (nodes + 1) / 2
    if p < 2:
        terms = DENSITY(y, mu, phi, p)
    else:
        with mp.workdps(50):
            k, ratios = 1 / mp.mpf(phi), [mp.mpf(x) / mu for x in y]
            exponents = [mp.log(k * r) - r for r in ratios]
            normaliser, psi = mp.loggamma(k), mp.digamma(k)
            rows = [
                (k * e - normaliser - mp.log(r * mu), k * (r - 1), k * (psi - e - 1), 0)
                for r, e in zip(ratios, exponents, strict=True)
            ]
        terms = np.array(rows, float).T
    parts = terms[0] + np.log(weights * (high - low) / 2)
    return np.append(special.logsumexp(parts), terms[1:] @ special.softmax(parts))


@settings(max_examples=40)
@given(st.one_of(logs(4, 13), st.just(1e8)), BOTH_SIDES, POWERS, UNITS, st.floats(-12, 12))
def test_tails_and_quantiles_of_many_events_and_beside_the_saddlepoint(size, sides, p, mu, score):
    for side in sides:
        y = mu * (1 + score / np.sqrt(size))
        law = tweedie(mu, y ** (2 - p) / (size * side), p)
        ends = sorted([y, y + np.copysign(law.std(), score) * 80 / (8 + abs(score))])
        expected = integrated_density(*ends, mu, law.phi, p)[0]
        tail, quantile = (law.logsf, law.isf) if ends[0] == y else (law.logcdf, law.ppf)
        assert error(tail(y), expected) < 1e-10 + 2e-15 * np.sqrt(size)
        assert abs(quantile(np.exp(expected)) - y) < 1e-7 * law.std()


@settings(max_examples=10)
@given(logs(8.1, 13), BOTH_SIDES, POWERS, st.sampled_from([-1e-7, 1e-7]))
def test_the_saddlepoint_tail_beside_the_mean(size, sides, p, gap):
    law = tweedie(1.0, 1 / size, p)
    for y in 1 + np.multiply(gap, sides):
        expected = integrated_density(y, y + 12 * law.std(), 1.0, law.phi, p)[0]
        assert error(law.logsf(y), expected) < 1e-10 + 2e-15 * np.sqrt(size)


@settings(max_examples=10)
@given(logs(8.1, 10), BOTH_SIDES, st.floats(-5, 5))
def test_the_saddlepoint_tail_where_p_is_all_but_1(m, sides, score):
    """Each count's Gamma is so narrow that it is normal, and the series is a smoothed Poisson."""
    for side in sides:
        p = 1 + 4 * side / m
        law = tweedie(1.0, 1 / (m * (2 - p)), p)
        y = 1 + score * law.std()
        n = np.floor(m * y) + np.arange(-40, 41)
        above = special.ndtr((n - m * y) / np.sqrt(n * (p - 1)))
        with mp.workdps(40):
            chances = [float(mp.exp(k * mp.log(m) - m - mp.loggamma(k + 1))) for k in n]
            first, ratio = chances[-1], m / (n[-1] + np.arange(1, 14 * np.sqrt(m)))
        assert error(law.logsf(y), np.log(above @ chances + first * ratio.cumprod().sum())) < 1e-9


@settings(max_examples=10)
@given(BOTH_SIDES, st.floats(1.01, 1.9), logs(-3, 1))
def test_the_tails_beside_the_least_rate(sides, p, ratio):
    alpha = (2 - p) / (p - 1)
    for log_rate in -700 + np.log(sides):
        law = tweedie(np.exp(log_rate), np.exp((1 - p) * log_rate) / (2 - p), p)
        expected = log_rate + stats.gamma.logsf([0, ratio * alpha], alpha)
        assert np.all(error(law.logsf([0, ratio]), expected) < 1e-12)


@settings(max_examples=20)
@given(st.one_of(logs(-12, 3), st.just(1e-8)), BOTH_SIDES)
def test_the_gammas_tails_beside_each_switch(any_shape, sides):
    for side in sides:
        shape, reach = any_shape * side, 3 * np.sqrt(any_shape * side)
        for z in np.multiply([1e-290, abs(shape - reach), shape + reach + 6], side):
            with mp.workdps(40):
                below = mp.gammainc(shape, 0, z, regularized=True)
                above = 1 - below if below < 1 - 1e-20 else mp.gammainc(shape, z) / mp.gamma(shape)
            got = MASS([z, np.inf], shape, 1 / shape, 2.0, [0, z])[0]
            assert np.all(error(got, np.array([mp.log(below), mp.log(above)], float)) < 1e-9)


def assert_series_mass(low, high, mu, phi, p):
    assume(1e-100 < high < 1e100 and mu ** (2 - p) / (phi * (p - 1)) < 3e5)
    expected, got = series_log_mass(low, high, mu, phi, p), MASS(high, mu, phi, p, low)
    assume(expected > -600)
    assert error(got[0], expected) < (3e-7 if low else 1e-9)
    h = 1e-4 * (p - 1) * min(1, 2 - p if p < 2 else 1, 10 / abs(got[1:]).max())
    for slope, move in zip(got[1:], h * np.eye(3)[: 2 if p == 2 else 3], strict=False):
        up, down = (
            series_log_mass(low, high, mu * np.exp(m[0]), phi * np.exp(m[1]), p + m[2])
            for m in (move, -move)
        )
        assert abs(slope - (up - down) / (2 * h)) < 1e-4 * (1 + abs(got[1:]).max()) + 1e-11 / h


@settings(max_examples=30)
@given(st.one_of(st.just(0), st.floats(0.01, 0.99)), logs(-2, 2), logs(-2, 2), WITH_GAMMA, SCORES)
@example(0.6, 0.3, 4.0, 1.01, 0.6)  # Below the size of one event.
@example(0.98, 1.0, 1.0, 1.002, 0.37)  # Between one event and two.
def test_the_mass_of_any_interval(share, mu, spread, p, score):
    high = mu * np.exp(score * np.sqrt(min(spread, 1)))
    assert_series_mass(share * high, high, mu, spread * mu ** (2 - p), p)


# Each gives the low end and phi, for a high end of 1.
MASS_SWITCHES = {
    "Gamma scales": lambda side, mu, p, phi: (0, side / (40 * (p - 1) * mu ** (p - 1))),
    "terms": lambda side, mu, p, phi: (0, side / (50 * max(2 - p, 0.01))),
    "width": lambda side, mu, p, phi: (1 / (1 + 2.01 * side), phi),
    "ripples": lambda side, mu, p, phi: (1 / (1 + 2.4 * side * (p - 1) / max(2 - p, 0.1)), phi),
    "peak": lambda side, mu, p, phi: (1 / (1 + side * np.sqrt(0.4 * phi)), phi / 100),
}


@pytest.mark.parametrize("switch", MASS_SWITCHES)
@settings(max_examples=6)
@given(BOTH_SIDES, logs(-0.5, 0.5), WITH_GAMMA, logs(-2, 1))
def test_the_mass_beside_each_switch(switch, sides, mu, p, any_phi):
    for side in sides:
        low, phi = MASS_SWITCHES[switch](side, mu, p, any_phi)
        assert_series_mass(low, 1.0, mu, phi, p)


@settings(max_examples=10)
@given(BOTH_SIDES, st.floats(1.01, 1.9), logs(-4, -2.5), st.floats(-2, 2))
def test_a_short_interval_beside_the_count_from_which_there_are_no_troughs(sides, p, width, score):
    for side in sides:
        m = 100 * side / (p - 1)
        high, mu, phi, _ = point(m, away(m, p, score), p, 1.0)
        low, found = high - width * np.sqrt(phi), np.empty(1)
        BY_DIFFERENCES(low, high, mu, phi, p, found)
        assert error(found[0], integrated_density(low, high, mu, phi, p)[0]) < 3e-7


@settings(max_examples=30)
@given(logs(-14, -3), WITH_GAMMA, SCORES, logs(-2, 1.2))
@example(1e-12, 2.0, 0.1, 0.03)
@example(1e-12, 1.5, 0.1, 10.0)
def test_the_mass_of_a_narrow_distribution(phi, p, score, width):
    sd = np.sqrt(phi)
    low, high = 1 + score * sd, 1 + (score + width) * sd
    expected, got = integrated_density(low, high, 1.0, phi, p), MASS(high, 1.0, phi, p, low)
    assert error(got[0], expected[0]) < 3e-7 + 1e-14 / sd
    assert np.all(error(got[1:] * [sd, 1, 1], expected[1:] * [sd, 1, 1]) < 1e-3)


@settings(max_examples=20)
@given(st.sampled_from([263, 264, 265, 600]), logs(-2, 1), WITH_GAMMA, st.floats(0, 0.05), SEEDS)
def test_rows_under_one_limit_give_what_each_gives_alone(size, phi, p, others, seed):
    rng = np.random.default_rng(seed)
    mu = np.exp(rng.normal(0, 3, size))
    mu[rng.random(size) < others] = np.nan
    rows = [
        np.where(rng.random(size) < others, other, usual)
        for usual, other in ((1.0, 2.0), (mu, 1.0), (phi, 1.0), (p, 2.0), (0.0, 0.5))
    ]
    alone = np.transpose([MASS(*row) for row in zip(*rows, strict=True)])
    np.testing.assert_allclose(MASS(*rows), alone, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(MASS(*rows)[0], alone[0], rtol=1e-7, atol=1e-7)
