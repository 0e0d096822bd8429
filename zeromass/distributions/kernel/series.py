"""The sum over the latent Poisson count: h(u, p) and its two derivatives.

log f(y) = -log y - deviance / (2 phi) + h(u, p), and h does not involve the mean.
"""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, inlined, internal
from zeromass.distributions.kernel.elementary import (
    LOG_2PI,
    accumulate,
    exp,
    log_ratio,
    poisson_deviance,
    stirling_error,
)

# Terms this far below the largest, on the log scale, don't change a float64 sum.
NEGLIGIBLE = 39.0
# With this many nodes to a standard deviation, the trapezoid rule is exact in float64.
NODES_PER_SD = 1.6
# Beyond this u the saddlepoint's relative error, about exp(-u), is below float64's.
SADDLEPOINT_FROM = 40.0
# The memo is filled a run of counts at a time, which vectorises.
_MEMO_SLOTS, _RUN = 128, 8
_COUNT, _P, _LOG_COUNT, _COUNT_ERROR, _SHAPE_ERROR, _SHAPE_SLOPE = range(6)


@inlined
def saddlepoint(u: float) -> tuple[float, float, float]:
    """Return the limit of h and its derivatives."""
    return 0.5 * (u - LOG_2PI), 0.5, 0.0


@inlined
def is_wide(m: float, p: float) -> bool:
    """Say whether the terms are wide enough, and far enough from 0, to sum as an integral."""
    return (m * (p - 1.0) > NODES_PER_SD**2) & (m > 50.0 * (p - 1.0))


@inlined
def node_spacing(m: float, p: float) -> float:
    """Return the step of that integral."""
    return math.sqrt(m * (p - 1.0)) / NODES_PER_SD


@inlined
def h_of_sum(
    peak: float, total: float, gap: float, deviance: float, shape_slope: float, p: float
) -> tuple[float, float, float]:
    """Return h and its derivatives, from the terms' total and three means over them."""
    a, sharpness = 2.0 - p, 1.0 / (p - 1.0)
    by_u = gap * sharpness
    by_p = (deviance * sharpness + (shape_slope - 0.5) / a) * sharpness + by_u / a
    return peak + math.log(total * math.sqrt(a * sharpness)) - LOG_2PI, by_u, by_p


@inlined
def h_of_integral(
    area: float, spread: float, count_slope: float, shape_slope: float, p: float
) -> tuple[float, float, float]:
    """Return the same from an integral. ``spread`` is the mean exponent, less a half."""
    a, b = 2.0 - p, p - 1.0
    # Differentiated after substituting n = m v, as the mean of n - m would lose digits.
    by_u = 0.5 - spread - count_slope - shape_slope
    by_p = (spread + shape_slope) / b - (spread + count_slope) / a
    return math.log(area * math.sqrt(a / b)) - LOG_2PI, by_u, by_p


@inlined
def new_memo() -> Floats:
    """Return a store for the parts of a term that depend only on the count and p."""
    return np.zeros((6, _MEMO_SLOTS))


@internal
def _fill_memo(first: float, slot: int, count: int, p: float, memo: Floats) -> None:
    counts, alpha = memo[_COUNT, slot:], (2.0 - p) / (p - 1.0)
    if counts[0] != first:
        logs, errors = memo[_LOG_COUNT, slot:], memo[_COUNT_ERROR, slot:]
        for i in range(count):
            counts[i] = first + i
        for i in range(count):
            logs[i], errors[i] = log_ratio(counts[i], 1.0), stirling_error(counts[i])[0]
    errors, slopes = memo[_SHAPE_ERROR, slot:], memo[_SHAPE_SLOPE, slot:]
    for i in range(count):
        errors[i], slopes[i] = stirling_error(counts[i] * alpha)
    for i in range(count):
        memo[_P, slot + i] = p


@internal
def _sum_counts(log_m: float, p: float, memo: Floats) -> tuple[float, float, float]:
    """Add the terms one whole count at a time, outward from the peak."""
    m, sharpness = math.exp(log_m), 1.0 / (p - 1.0)
    # The largest term is next to m, and it is needed first so that nothing overflows.
    start = max(1.0, np.floor(m))
    peak, total, gaps, deviances, slopes = -np.inf, 0.0, 0.0, 0.0, 0.0
    for direction in (-1.0, 1.0):
        offset = 0.0 if direction < 0 else 1.0
        while start + offset >= 1.0:
            n = start + offset
            slot = (int(n) - 1) & (_MEMO_SLOTS - 1)
            if memo[_COUNT, slot] != n or memo[_P, slot] != p:
                within = slot % _RUN
                _fill_memo(n - within, slot - within, memo.shape[1] * _RUN // _MEMO_SLOTS, p, memo)
            gap = (start - m) + offset
            deviance = poisson_deviance(n, m, gap, memo[_LOG_COUNT, slot] - log_m)
            term = -deviance * sharpness - (memo[_COUNT_ERROR, slot] + memo[_SHAPE_ERROR, slot])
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
            slopes += weight * memo[_SHAPE_SLOPE, slot]
            offset += direction
    return h_of_sum(peak, total, gaps / total, deviances / total, slopes / total, p)


@inlined
def integrand(gap: float, m: float, p: float) -> tuple[float, float, float, float]:
    """Return the term at the count m + gap, its exponent, and its two Stirling slopes."""
    n = m + gap
    exponent = poisson_deviance(n, m, gap, log_ratio(n, m)) / (p - 1.0)
    count_error, count_slope = stirling_error(n)
    shape_error, shape_slope = stirling_error(n * (2.0 - p) / (p - 1.0))
    return exp(-exponent - count_error - shape_error), exponent, count_slope, shape_slope


@inlined
def integral_nodes(m: float, p: float) -> tuple[float, float]:
    """Return how many steps below and above m the terms stay above negligible."""
    # D(n, m) is at least gap^2 / 2m below m, and gap^2 / (2m + 2 gap / 3) above it.
    step, third = node_spacing(m, p), NEGLIGIBLE * (p - 1.0) / 3.0
    nodes = math.sqrt(2.0 * NEGLIGIBLE) * NODES_PER_SD
    below = min(np.floor(nodes), np.ceil(m / step - 1e-6) - 1.0)
    return below, np.floor(third / step + math.sqrt((third / step) ** 2 + nodes * nodes))


@internal
def _integrate_counts(m: float, p: float) -> tuple[float, float, float]:
    """Replace a wide, smooth sum by its integral, on a fixed number of nodes."""
    step, (below, above) = node_spacing(m, p), integral_nodes(m, p)
    total, spread, count_slopes, shape_slopes = 0.0, 0.0, 0.0, 0.0
    for node in range((int(below + above) + 4) // 4 * 4):  # Whole vectors.
        weight, exponent, count_slope, shape_slope = integrand((node - below) * step, m, p)
        total, spread = accumulate(total, weight), accumulate(spread, weight * (exponent - 0.5))
        count_slopes = accumulate(count_slopes, weight * count_slope)
        shape_slopes = accumulate(shape_slopes, weight * shape_slope)
    of_counts, of_shapes = count_slopes / total, shape_slopes / total
    return h_of_integral(total * step, spread / total, of_counts, of_shapes, p)


@internal
def count_sum(u: float, p: float, memo: Floats) -> tuple[float, float, float]:
    """Return h and its derivatives in u and in p, from about 100 terms at most."""
    if u > SADDLEPOINT_FROM:
        return saddlepoint(u)
    log_m = u - math.log(2.0 - p)
    m = math.exp(log_m)
    return _integrate_counts(m, p) if is_wide(m, p) else _sum_counts(log_m, p, memo)
