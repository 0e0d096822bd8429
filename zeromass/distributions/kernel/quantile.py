"""Quantiles by safeguarded Newton steps, and the entry for them and the tails."""

import math
from typing import Any

import numba
import numpy as np

from zeromass.distributions.kernel.compiler import Entry, Floats, internal
from zeromass.distributions.kernel.density import at, deviance_terms, is_valid
from zeromass.distributions.kernel.elementary import log_ratio
from zeromass.distributions.kernel.series import count_sum, new_memo
from zeromass.distributions.kernel.tails import log_positive_tail, log_rate, log_tail

LOG_CDF, LOG_SF, PPF, ISF = 0, 1, 2, 3
_SMALLEST = float(np.finfo(np.float64).smallest_subnormal)
_LARGEST = float(np.finfo(np.float64).max)


@internal
def _quantile(below: float, above: float, mu: float, phi: float, p: float, memo: Floats) -> float:
    """Return the least y with P(Y <= y) >= below. ``above`` is 1 - below, with its own digits."""
    if not (below >= 0.0 and above >= 0.0):
        return np.nan
    rate = math.exp(log_rate(mu, phi, p))
    positive = -math.expm1(-rate)
    inside = below - math.exp(-rate) if below < 0.5 else positive - above
    if above == 0.0:
        return np.inf
    if inside <= 0.0 or below <= math.exp(-rate) < 1.0 - 1e-3:
        return 0.0
    # The log of the smaller tail of the positives is close to linear in log y or in y.
    upper = above < inside
    target = math.log(above if upper else inside)
    low, high = _SMALLEST, _LARGEST
    y = min(mu / positive, _LARGEST)
    last_step = np.inf
    for _ in range(200):
        tail = log_positive_tail(y, mu, phi, p, upper)
        shortfall = tail - target if upper else target - tail
        if shortfall == 0.0:
            return y
        low, high = (y, high) if shortfall > 0.0 else (low, y)
        u = (2.0 - p) * math.log(y) - math.log(phi)
        deviance = deviance_terms(u, log_ratio(mu, y), p, False)[0]
        step = shortfall * math.exp(tail + deviance - count_sum(u, p, memo)[0])
        proposal = y * (1.0 + step if upper and step > -0.5 else math.exp(step))
        if abs(shortfall) < 1e-8 and abs(step) < 1e-8:
            return proposal
        bracketed = low > _SMALLEST and high < _LARGEST
        if not low < proposal < high or (bracketed and abs(step) > 0.7 * last_step):
            proposal = math.sqrt(low) * math.sqrt(high)
            if not low < proposal < high:
                break
        last_step = abs(log_ratio(proposal, y))
        y = proposal
    return high


def _probability(
    mode: int, x: Any, n: int, mu: Any, n_mu: int, phi: Any, n_phi: int, p: Any, n_p: int, out: Any
) -> int:
    mus, phis, ps = numba.carray(mu, n_mu), numba.carray(phi, n_phi), numba.carray(p, n_p)
    memo = new_memo()
    for i in range(n):
        row = at(mus, i), at(phis, i), at(ps, i)
        if math.isnan(x[i]) or not is_valid(*row):
            out[i] = np.nan
        elif mode <= LOG_SF:
            out[i] = log_tail(x[i], row[0], row[1], row[2], mode == LOG_SF)
        else:
            below, above = (x[i], 1.0 - x[i]) if mode == PPF else (1.0 - x[i], x[i])
            out[i] = _quantile(below, above, row[0], row[1], row[2], memo)
    return 1


PROBABILITY = Entry(_probability, n_arrays=4)
