"""Random draws, as a Poisson count of Gamma amounts."""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, cached, inlined, internal
from zeromass.distributions.kernel.density import is_valid
from zeromass.distributions.kernel.elementary import (
    TINY,
    exp,
    expm1,
    lgamma,
    log,
    log_ratio,
    poisson_deviance,
    stirling_error,
)

# NumPy's Poisson sampler loses accuracy and then fails at large rates.
_NORMAL_FROM = 1e10
_INVERSION_BELOW = 12.0
# From this rate on, the standard deviation is below the spacing of floats at mu.
_CERTAIN_FROM = 1e87
# The series' textbook terms are quicker, but are of size m / (p - 1) and cancel.
_TEXTBOOK_BELOW = 1e7
_BLOCK = 512
_INVALID = "A Tweedie needs finite mu > 0, finite phi > 0 and 1 < p < 2."


@inlined
def _to_spend(uniform: float, odds: float, positive: bool) -> float:
    """Return what the terms rate^n / n! use up in an inversion. Below 0, the count is 0."""
    return uniform * odds if positive else uniform * (1.0 + odds) - 1.0


@inlined
def _draw_count(
    rng: np.random.Generator, left: float, rate: float, odds: float, positive: bool
) -> float:
    """Draw a Poisson count. ``odds`` is exp(rate) - 1, the odds against a count of 0."""
    if rate < _INVERSION_BELOW:
        if left < 0.0:
            return 0.0
        count, term = 1.0, rate
        while left > term > 1e-17 * odds:
            left, count = left - term, count + 1.0
            term *= rate / count
        return count
    if not rate < _NORMAL_FROM:
        return np.rint(rate + math.sqrt(min(rate, 1e300)) * rng.standard_normal())
    count = float(rng.poisson(rate))
    while positive and count == 0.0:
        count = float(rng.poisson(rate))
    return count


@cached
def draw_counts(rng: np.random.Generator, rates: Floats, positive: bool) -> Floats:
    """Draw a Poisson count for each rate, or with ``positive`` a count given that it is above 0."""
    out, lefts = np.empty(rates.size), np.empty(rates.size)
    for i in range(rates.size):
        lefts[i] = rng.random()
    # Most counts are small, and a fixed number of terms finds those with no branch to mispredict.
    for i in range(rates.size):
        left = lefts[i] = _to_spend(lefts[i], expm1(rates[i]), positive)
        count, term = 1.0 * (left >= 0.0), rates[i]
        for n in range(2, 12):
            left, term = left - term, term * rates[i] * (1.0 / n)
            count += left > 0.0
        out[i] = count if (left <= 0.0) & (rates[i] < _INVERSION_BELOW) else -1.0
    for i in range(rates.size):
        if out[i] < 0.0:
            out[i] = _draw_count(rng, lefts[i], rates[i], expm1(rates[i]), positive)
    return out


@inlined
def _compound(mu: float, phi: float, p: float) -> tuple[float, float]:
    """Return the Poisson rate, and the mean amount of one event."""
    log_mu = log_ratio(mu, 1.0)
    log_rate = (2.0 - p) * log_mu - log_ratio(phi, 1.0 / (2.0 - p))
    rate = min(exp(log_rate), _CERTAIN_FROM)
    return rate, mu / rate if rate > 1e-200 else exp(log_mu - log_rate)


@inlined
def _scaled(gamma: float, mu: float, p: float, rate: float, amount: float) -> float:
    # An amount that underflows must not pass for an exact zero.
    value = max(gamma * (amount * ((p - 1.0) / (2.0 - p))), TINY)
    return mu if rate >= _CERTAIN_FROM else value


@internal
def draw(rng: np.random.Generator, mu: float, phi: float, p: float) -> float:
    """Draw one value."""
    if not is_valid(mu, phi, p):
        raise ValueError(_INVALID)
    rate, amount = _compound(mu, phi, p)
    odds = expm1(rate)
    count = _draw_count(rng, _to_spend(rng.random(), odds, False), rate, odds, False)
    if count == 0.0:
        return 0.0
    return _scaled(rng.standard_gamma(count * ((2.0 - p) / (p - 1.0))), mu, p, rate, amount)


@internal
def _draw_gammas(rng: np.random.Generator, shapes: Floats) -> Floats:
    """Draw by one vectorised round of Marsaglia and Tsang's method, and the rejected ones anew."""
    work = np.empty((4, shapes.size))
    out, normal, test, boost = work[0], work[1], work[2], work[3]
    for i in range(shapes.size):
        normal[i], test[i], boost[i] = rng.standard_normal(), rng.random(), 1.0 - rng.random()
    for i in range(shapes.size):
        # Gamma(k) is Gamma(k + 1) times U^(1 / k), so that a small shape needs no branch.
        d = shapes[i] + 2.0 / 3.0
        v = max((1.0 + normal[i] / math.sqrt(9.0 * d)) ** 3, TINY)
        accepted = log(1.0 - test[i]) < 0.5 * normal[i] ** 2 + d * (1.0 - v + log(v))
        out[i] = d * v * exp(log(boost[i]) / shapes[i]) if accepted else -1.0
    for i in range(shapes.size):
        if out[i] < 0.0 or shapes[i] > 1e6:  # The test above loses its digits at large shapes.
            out[i] = rng.standard_gamma(shapes[i])
    return out


@cached
def draw_many(
    rng: np.random.Generator, mu: Floats, phi: Floats, p: Floats, positive: bool
) -> Floats:
    """Draw a value for each element of three vectors of the same length."""
    out, work, rows = np.zeros(mu.size), np.empty((3, _BLOCK)), np.empty(_BLOCK, np.int64)
    rates, amounts, shapes = work[0], work[1], work[2]
    for start in range(0, mu.size, _BLOCK):
        mus, phis, ps = mu[start : start + _BLOCK], phi[start:], p[start:]
        valid, found = True, 0
        for i in range(mus.size):
            rates[i], amounts[i] = _compound(mus[i], phis[i], ps[i])
            valid &= is_valid(mus[i], phis[i], ps[i])
        if not valid:
            raise ValueError(_INVALID)
        for i, count in enumerate(draw_counts(rng, rates[: mus.size], positive)):
            shapes[found], rows[found] = count * ((2.0 - ps[i]) / (ps[i] - 1.0)), i
            found += count > 0.0
        for k, gamma in enumerate(_draw_gammas(rng, shapes[:found])):
            i = rows[k]
            out[start + i] = _scaled(gamma, mus[i], ps[i], rates[i], amounts[i])
    return out


@cached
def draw_events(rng: np.random.Generator, log_m: Floats, p: Floats) -> Floats:
    """Draw the Poisson count behind each positive y, from the normalised terms of the series."""
    out, weights = np.empty(log_m.size), np.empty(2048)
    for i in range(log_m.size):
        m, b = math.exp(log_m[i]), p[i] - 1.0
        sd, alpha = math.sqrt(m * b), (1.0 - b) / b
        if sd > 50.0 or m > 2.0**52:  # Beyond that, floats have gaps between whole numbers.
            out[i] = np.rint(m + sd * rng.standard_normal())
            continue
        first = max(1.0, np.floor(m - 7.0 * sd - 1.0))
        count = int(m + 7.0 * sd + 10.0 * b + 3.0 - first)
        padded = (count + 3) // 4 * 4  # Whole vectors.
        if m < _TEXTBOOK_BELOW * b:
            tilt = log_m[i] / b + alpha * math.log(alpha)
            for k in range(padded):
                n = first + k
                weights[k] = n * tilt - lgamma(n + 1.0) - lgamma(n * alpha)
        else:
            for k in range(padded):
                n = first + k
                deviance = poisson_deviance(n, m, n - m, log_ratio(n, m))
                weights[k] = -deviance / b - stirling_error(n)[0] - stirling_error(n * alpha)[0]
        peak, total = weights[:count].max(), 0.0
        for k in range(padded):
            weights[k] = exp(weights[k] - peak)
        for k in range(count):
            total += weights[k]
            weights[k] = total
        out[i] = first + np.searchsorted(weights[:count], total * rng.random())
    return out
