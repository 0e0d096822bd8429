"""Random draws, as a Poisson count of Gamma amounts."""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, cached, internal
from zeromass.distributions.kernel.density import is_valid
from zeromass.distributions.kernel.elementary import TINY
from zeromass.distributions.kernel.tails import log_rate

# NumPy's Poisson sampler loses accuracy and then fails at large rates.
_NORMAL_FROM = 1e10


@internal
def _draw_count(rng: np.random.Generator, rate: float, positive: bool) -> float:
    if not rate < _NORMAL_FROM:
        return np.rint(rate + math.sqrt(min(rate, 1e300)) * rng.standard_normal())
    if not positive:
        return float(rng.poisson(rate))
    # The first event's time is drawn given that it occurs, and the rest follow it.
    remaining = rate + math.log1p(rng.random() * math.expm1(-rate))
    return 1.0 + rng.poisson(max(remaining, 0.0))


@internal
def draw(rng: np.random.Generator, mu: float, phi: float, p: float, positive: bool) -> float:
    """Draw one value, or with ``positive`` one value given that it is above 0."""
    if not is_valid(mu, phi, p):
        raise ValueError("A Tweedie needs finite mu > 0, finite phi > 0 and 1 < p < 2.")
    log_lambda = log_rate(mu, phi, p)
    if log_lambda > 200.0:  # The standard deviation is below the spacing of floats at mu.
        return mu
    rate = math.exp(log_lambda)
    count = _draw_count(rng, rate, positive)
    if count == 0.0:
        return 0.0
    alpha = (2.0 - p) / (p - 1.0)
    scale = (mu / rate if rate > 1e-200 else math.exp(math.log(mu) - log_lambda)) / alpha
    # An amount that underflows must not pass for an exact zero.
    return max(rng.standard_gamma(count * alpha) * scale, TINY)


@cached
def draw_many(
    rng: np.random.Generator, mu: Floats, phi: Floats, p: Floats, positive: bool
) -> Floats:
    """Draw a value for each element of three vectors of the same length."""
    out = np.empty(mu.size)
    for i in range(mu.size):
        out[i] = draw(rng, mu[i], phi[i], p[i], positive)
    return out


@cached
def draw_counts(rng: np.random.Generator, rates: Floats, positive: bool) -> Floats:
    """Draw a Poisson count for each rate, or with ``positive`` a count given that it is above 0."""
    out = np.empty(rates.size)
    for i in range(rates.size):
        out[i] = _draw_count(rng, rates[i], positive)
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
        for k in range(count):
            n = first + k
            weights[k] = n * tilt - math.lgamma(n + 1.0) - math.lgamma(n * alpha)
        peak, total = weights[:count].max(), 0.0
        for k in range(count):
            total += math.exp(weights[k] - peak)
            weights[k] = total
        out[i] = first + np.searchsorted(weights[:count], total * rng.random())
    return out
