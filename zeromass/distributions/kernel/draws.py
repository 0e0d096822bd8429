"""Random draws, as a Poisson count of Gamma amounts."""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, cached, inlined, internal
from zeromass.distributions.kernel.density import is_valid
from zeromass.distributions.kernel.elementary import TINY, exp, expm1, lgamma, log_ratio

# NumPy's Poisson sampler loses accuracy and then fails at large rates.
_NORMAL_FROM = 1e10
_INVERSION_BELOW = 12.0


@inlined
def _draw_count(rng: np.random.Generator, rate: float, odds: float, positive: bool) -> float:
    """Draw a Poisson count. ``odds`` is exp(rate) - 1, the odds against a count of 0."""
    if rate < _INVERSION_BELOW:
        left = rng.random() * odds if positive else rng.random() * (1.0 + odds) - 1.0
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


@inlined
def _compound(mu: float, phi: float, p: float) -> tuple[float, float, float]:
    """Return the Poisson rate, the odds against no event, and the mean amount of one."""
    log_mu = log_ratio(mu, 1.0)
    log_rate = (2.0 - p) * log_mu - log_ratio(phi, 1.0 / (2.0 - p))
    rate = exp(log_rate)
    return rate, expm1(rate), mu / rate if rate > 1e-200 else exp(log_mu - log_rate)


@inlined
def _draw(
    rng: np.random.Generator,
    given: tuple[float, float, float],
    compound: tuple[float, float, float],
    positive: bool,
) -> float:
    (mu, phi, p), (rate, odds, amount) = given, compound
    if not is_valid(mu, phi, p):
        raise ValueError("A Tweedie needs finite mu > 0, finite phi > 0 and 1 < p < 2.")
    if rate > 1e87:  # The standard deviation is below the spacing of floats at mu.
        return mu
    count = _draw_count(rng, rate, odds, positive)
    if count == 0.0:
        return 0.0
    alpha = (2.0 - p) / (p - 1.0)
    # An amount that underflows must not pass for an exact zero.
    return max(rng.standard_gamma(count * alpha) * (amount / alpha), TINY)


@internal
def draw(rng: np.random.Generator, mu: float, phi: float, p: float, positive: bool) -> float:
    """Draw one value, or with ``positive`` one value given that it is above 0."""
    return _draw(rng, (mu, phi, p), _compound(mu, phi, p), positive)


@cached
def draw_many(
    rng: np.random.Generator, mu: Floats, phi: Floats, p: Floats, positive: bool
) -> Floats:
    """Draw a value for each element of three vectors of the same length."""
    out, odds, amounts = np.empty(mu.size), np.empty(mu.size), np.empty(mu.size)
    for i in range(mu.size):  # Apart from the draws, so that it is vectorised.
        out[i], odds[i], amounts[i] = _compound(mu[i], phi[i], p[i])
    for i in range(mu.size):
        out[i] = _draw(rng, (mu[i], phi[i], p[i]), (out[i], odds[i], amounts[i]), positive)
    return out


@cached
def draw_counts(rng: np.random.Generator, rates: Floats, positive: bool) -> Floats:
    """Draw a Poisson count for each rate, or with ``positive`` a count given that it is above 0."""
    out = np.empty(rates.size)
    for i in range(rates.size):
        out[i] = _draw_count(rng, rates[i], expm1(rates[i]), positive)
    return out


@cached
def draw_events(rng: np.random.Generator, log_m: Floats, p: Floats) -> Floats:
    """Draw the Poisson count behind each positive y, from the normalised terms of the series."""
    out, weights = np.empty(log_m.size), np.empty(2048)
    for i in range(log_m.size):
        m, b = math.exp(log_m[i]), p[i] - 1.0
        sd, alpha = math.sqrt(m * b), (1.0 - b) / b
        if sd > 50.0 or m > 1e9:
            out[i] = np.rint(m + sd * rng.standard_normal())
            continue
        first = max(1.0, np.floor(m - 7.0 * sd - 1.0))
        count, tilt = (
            int(m + 7.0 * sd + 10.0 * b + 3.0 - first),
            log_m[i] / b + alpha * math.log(alpha),
        )
        padded = (count + 3) // 4 * 4  # Whole vectors.
        for k in range(padded):
            n = first + k
            weights[k] = n * tilt - lgamma(n + 1.0) - lgamma(n * alpha)
        peak, total = weights[:count].max(), 0.0
        for k in range(padded):
            weights[k] = exp(weights[k] - peak)
        for k in range(count):
            total += weights[k]
            weights[k] = total
        out[i] = first + np.searchsorted(weights[:count], total * rng.random())
    return out
