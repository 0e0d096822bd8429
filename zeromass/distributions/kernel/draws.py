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
def draw(rng: np.random.Generator, mu: float, phi: float, p: float, positive: bool) -> float:
    """Draw one value, or with ``positive`` one value given that it is above 0."""
    if not is_valid(mu, phi, p):
        raise ValueError("A Tweedie needs finite mu > 0, finite phi > 0 and 1 < p < 2.")
    log_lambda = log_rate(mu, phi, p)
    if log_lambda > 200.0:  # The standard deviation is below the spacing of floats at mu.
        return mu
    rate = math.exp(log_lambda)
    if rate > _NORMAL_FROM:
        count = np.rint(rate + math.sqrt(rate) * rng.standard_normal())
    elif positive:  # The first event's time is drawn given that it occurs; the rest follow it.
        remaining = rate + math.log1p(rng.random() * math.expm1(-rate))
        count = 1.0 + rng.poisson(max(remaining, 0.0))
    else:
        count = float(rng.poisson(rate))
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
