"""The sum over the latent Poisson count: h(u, p) and its two derivatives.

log f(y) = -log y - deviance / (2 phi) + h(u, p), and h does not involve the mean.
"""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, inlined, internal
from zeromass.distributions.kernel.elementary import (
    LOG_2PI,
    exp,
    log_ratio,
    poisson_deviance,
    stirling_error,
)

# Terms this far below the largest, on the log scale, don't change a float64 sum.
NEGLIGIBLE = 39.0
# With this many nodes to a standard deviation, the trapezoid rule is exact in float64.
NODES_PER_SD = 1.6
_MEMO_SLOTS = 64


@inlined
def new_memo() -> Floats:
    """Return a store for the parts of a term that depend only on the count and p."""
    return np.zeros((_MEMO_SLOTS, 5))


@internal
def _sum_counts(log_m: float, p: float, memo: Floats) -> tuple[float, float, float]:
    """Add the terms one whole count at a time, outward from the peak."""
    a, b = 2.0 - p, p - 1.0
    m, sharpness = math.exp(log_m), 1.0 / b
    # The largest term is next to m, and it is needed first so that nothing overflows.
    start = max(1.0, np.floor(m))
    peak, total, gaps, deviances, slopes = -np.inf, 0.0, 0.0, 0.0, 0.0
    for direction in (-1.0, 1.0):
        offset = 0.0 if direction < 0 else 1.0
        while start + offset >= 1.0:
            n = start + offset
            slot = int(n) & (_MEMO_SLOTS - 1)
            if memo[slot, 0] != n or memo[slot, 1] != p:
                error, memo[slot, 4] = stirling_error(n * a * sharpness)
                memo[slot, 0], memo[slot, 1] = n, p
                memo[slot, 2], memo[slot, 3] = math.log(n), error + stirling_error(n)[0]
            gap = (start - m) + offset
            deviance = poisson_deviance(n, m, gap, memo[slot, 2] - log_m)
            term = -deviance * sharpness - memo[slot, 3]
            if term < peak - NEGLIGIBLE:
                break
            weight = exp(-abs(term - peak))
            if term > peak:
                total, gaps = total * weight, gaps * weight
                deviances, slopes = deviances * weight, slopes * weight
                peak, weight = term, 1.0
            total += weight
            gaps += weight * gap
            deviances += weight * deviance
            slopes += weight * memo[slot, 4]
            offset += direction
    by_u = gaps / total * sharpness
    by_p = (deviances / total * sharpness + (slopes / total - 0.5) / a) * sharpness + by_u / a
    return peak + math.log(total * math.sqrt(a * sharpness)) - LOG_2PI, by_u, by_p


@internal
def _integrate_counts(m: float, p: float) -> tuple[float, float, float]:
    """Replace a wide, smooth sum by its integral, on a fixed number of nodes."""
    a, b = 2.0 - p, p - 1.0
    step = math.sqrt(m * b) / NODES_PER_SD
    total, spread, count_slopes, shape_slopes = 0.0, 0.0, 0.0, 0.0
    for direction in (-1.0, 1.0):
        offset = 0.0 if direction < 0 else 1.0
        while m + offset * step > 0.0:
            gap = offset * step
            n = m + gap
            exponent = poisson_deviance(n, m, gap, log_ratio(n, m)) / b
            if exponent > NEGLIGIBLE:
                break
            count_error, count_slope = stirling_error(n)
            shape_error, shape_slope = stirling_error(n * a / b)
            weight = exp(-exponent - count_error - shape_error)
            total += weight
            spread += weight * (exponent - 0.5)
            count_slopes += weight * count_slope
            shape_slopes += weight * shape_slope
            offset += direction
    # Differentiated after substituting n = m v, as the mean of n - m would lose digits.
    spread, count_slopes, shape_slopes = spread / total, count_slopes / total, shape_slopes / total
    by_u = 0.5 - spread - count_slopes - shape_slopes
    by_p = (spread + shape_slopes) / b - (spread + count_slopes) / a
    return math.log(total * step * math.sqrt(a / b)) - LOG_2PI, by_u, by_p


@internal
def count_sum(u: float, p: float, memo: Floats) -> tuple[float, float, float]:
    """Return h and its derivatives in u and in p, from about 100 terms at most."""
    if u > 40.0:  # The saddlepoint's relative error, about exp(-u), is below float64's.
        return 0.5 * (u - LOG_2PI), 0.5, 0.0
    log_m = u - math.log(2.0 - p)
    m, b = math.exp(log_m), p - 1.0
    if m * b > NODES_PER_SD**2 and m > 50.0 * b:
        return _integrate_counts(m, p)
    return _sum_counts(log_m, p, memo)
