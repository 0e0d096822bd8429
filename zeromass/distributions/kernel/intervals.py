"""The mass of any interval, from the tails, and its derivatives by differences."""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, internal
from zeromass.distributions.kernel.elementary import log1mexp
from zeromass.distributions.kernel.incomplete_gamma import log_gamma_tail, log_poisson
from zeromass.distributions.kernel.series import NEGLIGIBLE
from zeromass.distributions.kernel.tails import log_positive_tail, log_rate, log_tail

# Two tails whose logs are closer than this lose too many digits in their difference.
_CLOSEST_TAILS = 0.01
# The density has troughs only where a few counts at a time make up its series.
_SMOOTH_FROM, _MOST_COUNTS = 100.0, 1000.0


@internal
def _log_difference(whole: float, part: float) -> float:
    return whole + log1mexp(min(part - whole, 0.0)) if whole > -np.inf else whole


@internal
def _tail(y: float, mu: float, phi: float, p: float, upper: bool) -> float:
    if y == 0.0 or y == np.inf:
        return (
            -np.inf if upper == (y > 0.0) else 0.0 if p == 2.0 else log_tail(0.0, mu, phi, p, True)
        )
    if p == 2.0:
        return log_gamma_tail(1.0 / phi, y / mu / phi, math.log(y / mu) - math.log(phi), upper)
    return log_positive_tail(y, mu, phi, p, upper)


@internal
def _over_counts(
    low: float, high: float, first: float, last: float, log_lambda: float, alpha: float
) -> float:
    """Add each count's own mass, from ``first`` to ``last`` and on while it matters.

    The ends are in Gamma scales.
    """
    rate, total = math.exp(log_lambda), -np.inf
    for direction in (1.0, -1.0):
        n = first if direction > 0 else first - 1.0
        while n >= 1.0:
            upper = low > n * alpha
            near, far = (low, high) if upper else (high, low)
            term = log_poisson(n, rate, log_lambda) + _log_difference(
                log_gamma_tail(n * alpha, near, math.log(near), upper),
                log_gamma_tail(n * alpha, far, math.log(far), upper),
            )
            if not (first <= n <= last or term - total > -NEGLIGIBLE) or n > last + _MOST_COUNTS:
                break
            total, n = np.logaddexp(total, term), n + direction
    return total


@internal
def _log_mass(low: float, high: float, mu: float, phi: float, p: float) -> float:
    upper = high == np.inf or low > mu
    near, far = (low, high) if upper else (high, low)
    whole, part = _tail(near, mu, phi, p, upper), _tail(far, mu, phi, p, upper)
    if p < 2.0 and whole - part < _CLOSEST_TAILS:
        # The interval lies in a trough between two counts, or below the first.
        a, b = 2.0 - p, p - 1.0
        first, last = max(1.0, np.floor(low**a / (phi * a))), np.ceil(high**a / (phi * a))
        if last * b < _SMOOTH_FROM and last - first < _MOST_COUNTS and last < 2.0**50:
            scale = phi * b * mu**b
            return _over_counts(low / scale, high / scale, first, last, log_rate(mu, phi, p), a / b)
    return _log_difference(whole, part)


@internal
def by_differences(low: float, high: float, mu: float, phi: float, p: float, out: Floats) -> None:
    """Write log P(low < Y <= high) and, if there is room, its derivatives."""
    out[0] = _log_mass(low, high, mu, phi, p)
    if out.size == 1 or out[0] == -np.inf:
        return
    low, high, phi = low / mu, high / mu, phi * mu ** (p - 2.0)  # In units of the mean.
    # Each step is small beside the change in its parameter that moves the distribution.
    widths = min(1.0, math.sqrt(phi)), p - 1.0, min(p - 1.0, 2.0 - p)
    for part in range(1, 3 if p == 2.0 else 4):
        step, change = 2e-5 * widths[part - 1], 0.0
        for move in (step, -step):
            factor = math.exp(move)
            moved = factor if part == 1 else 1.0, phi * (factor if part == 2 else 1.0)
            change += _log_mass(low, high, moved[0], moved[1], p + move * (part == 3)) / move
        out[part] = 0.5 * change
    if p < 2.0:
        out[3] += out[2] * math.log(mu)
