"""Quantiles by safeguarded Halley steps, and the entry for them and the tails."""

import math
from typing import Any

import numba
import numpy as np

from zeromass.distributions.kernel.compiler import Entry, Floats, internal
from zeromass.distributions.kernel.density import at, deviance_terms, is_valid
from zeromass.distributions.kernel.elementary import log_ratio
from zeromass.distributions.kernel.series import count_sum, new_memo
from zeromass.distributions.kernel.tails import log_rate, log_tail, long_tail, short_tail

LOG_CDF, LOG_SF, PPF, ISF = 0, 1, 2, 3
_SMALLEST = float(np.finfo(np.float64).smallest_subnormal)
_LARGEST = float(np.finfo(np.float64).max)


@internal
def _start(log_share: float, upper: bool, rate: float, positive: float, p: float) -> float:
    """Return a quantile of the Gamma with the positives' moments, roughly, over their mean."""
    spread = positive * (1.0 + 1.0 / ((2.0 - p) * rate)) - 1.0
    if not 1e-12 < spread < 1e4:
        return 1.0
    # Abramowitz and Stegun 26.2.22, then Wilson and Hilferty's cube.
    t = math.sqrt(-2.0 * log_share)
    z = t - (2.30753 + 0.27061 * t) / (1.0 + t * (0.99229 + 0.04481 * t))
    root = 1.0 - spread / 9.0 + (z if upper else -z) * math.sqrt(spread) / 3.0
    if root > 0.3:
        return root * root * root
    log_below = math.log(-math.expm1(log_share)) if upper else log_share
    return spread * math.exp(max(spread * (log_below + math.lgamma(1.0 + 1.0 / spread)), -200.0))


@internal
def _tail_and_slopes(
    y: float, mu: float, phi: float, p: float, rate: float, upper: bool, memo: Floats
) -> tuple[float, float, float]:
    short = short_tail(y, mu, rate, p, upper)
    if not math.isnan(short[0]):
        return short
    tail, u = long_tail(y, mu, phi, p, upper), (2.0 - p) * math.log(y) - math.log(phi)
    deviance, by_mu, _ = deviance_terms(u, log_ratio(mu, y), p, False)
    h, by_u, _ = count_sum(u, p, memo)
    return tail, math.exp(h - deviance - tail), (2.0 - p) * (by_u - deviance) - by_mu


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
    guess = _start(target - math.log(positive), upper, rate, positive, p)
    y = min(max(mu / positive * guess, _SMALLEST), _LARGEST)
    last_step = np.inf
    for _ in range(200):
        tail, hazard, bend = _tail_and_slopes(y, mu, phi, p, rate, upper, memo)
        shortfall = tail - target if upper else target - tail
        if shortfall == 0.0:
            return y
        low, high = (y, high) if shortfall > 0.0 else (low, y)
        step, linear = shortfall / hazard, upper and shortfall > -0.5 * hazard
        correction = 0.5 * step * (bend + (hazard if upper else -hazard) - linear)
        cubic = abs(correction) < 0.5
        step /= 1.0 + correction if cubic else 1.0
        proposal = y * (1.0 + step if linear else math.exp(step))
        close = max(2e-5 * (p - 1.0), 1e-8) if cubic else 1e-8  # Ripples are about p - 1 wide.
        if abs(step) < close and abs(shortfall) < (2e-5 if cubic else 1e-8):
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
