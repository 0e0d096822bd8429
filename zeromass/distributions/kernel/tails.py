"""The distribution and survival functions, each accurate far into its own tail."""

import math

import numpy as np

from zeromass.distributions.kernel.compiler import Floats, inlined, internal
from zeromass.distributions.kernel.density import deviance_terms
from zeromass.distributions.kernel.elementary import (
    accumulate,
    dot,
    exp,
    lgamma,
    log1mexp,
    log_ratio,
)
from zeromass.distributions.kernel.incomplete_gamma import log_gamma_tail, log_poisson
from zeromass.distributions.kernel.series import NEGLIGIBLE

# Beyond this u, the saddlepoint tail's error of exp(-1.5 u) is below 1e-12.
_SADDLEPOINT_FROM = math.log(1e8)
_MOST_TERMS = 200_000
# Within these the double series is short, and its exponents are small enough to keep their digits.
_SHORT_Z, _SHORT_RATE = 60.0, 300.0
# Between these the upper tail is summed itself: its fractions are short, and no term underflows.
_NEAREST_Z, _FARTHEST_Z = 2.0, 500.0


@inlined
def log_rate(mu: float, phi: float, p: float) -> float:
    """Return the log of the Poisson rate."""
    return (2.0 - p) * math.log(mu) - math.log(phi) - math.log(2.0 - p)


@internal
def _saddlepoint_tail(u: float, s: float, p: float, upper: bool) -> float:
    """Return a log tail by Barndorff-Nielsen's corrected signed root of the deviance."""
    deviance = deviance_terms(u, s, p, False)[0]
    if deviance > 1e300:
        return -deviance if upper == (s < 0.0) else 0.0
    root = math.copysign(math.sqrt(2.0 * deviance), -s)
    if abs(s) < 1e-7:  # The correction is 0/0 at the mean; its limit is a sixth of the skewness.
        root += p / 6.0 * math.exp(-0.5 * u)
    else:
        b = p - 1.0
        root += math.log(math.expm1(-b * s) / b * math.exp(0.5 * u) / root) / root
    z = 0.5 * root * root
    beyond = log_gamma_tail(0.5, z, math.log(z), True) - math.log(2.0)
    return beyond if upper == (root > 0.0) else log1mexp(beyond)


@internal
def _sum_tail(y: float, mu: float, phi: float, p: float, upper: bool) -> float:
    """Return log P(Y > y) or log P(0 < Y <= y), summed outward from the largest term."""
    a, b = 2.0 - p, p - 1.0
    s = log_ratio(mu, y)
    u = a * math.log(y) - math.log(phi)
    log_m = u - math.log(a)
    m = math.exp(log_m)
    if u > _SADDLEPOINT_FROM and m * b > 4.0:
        return _saddlepoint_tail(u, s, p, upper)
    log_lambda, alpha = log_rate(mu, phi, p), a / b
    rate = math.exp(log_lambda)
    if rate == np.inf:
        return 0.0 if upper else -np.inf
    # y over the Gamma scale. Taken from the rate, so that their rounding errors cancel.
    log_z = log_lambda + math.log(alpha) - s
    z = rate * alpha * (y / mu) if abs(s) + abs(log_lambda) < 600.0 else math.exp(log_z)

    start = max(1.0, np.rint(max(m, rate) if upper else min(m, rate)))
    stride = max(1.0, np.floor(0.5 * math.sqrt(start * b))) if start > 60.0 else 1.0
    if stride > 2.0**20:  # Such counts have gaps in float64, and the nodes must be even.
        stride = 2.0 ** np.floor(math.log2(stride))
    peak, total = -np.inf, 0.0
    for direction in (-1.0, 1.0):
        n = start if direction < 0 else start + stride
        for _ in range(_MOST_TERMS):
            if n < 1.0:
                break
            tail = log_gamma_tail(n * alpha, z, log_z, upper)
            # Once the Gamma tail has reached 1, all that is left is a Poisson tail.
            saturated = tail > -1e-17 and upper == (direction > 0) and stride == 1.0 and n > 40.0
            if saturated:
                term = log_gamma_tail(n if upper else n + 1.0, rate, log_lambda, not upper)
            else:
                term = tail + log_poisson(n, rate, log_lambda)
            if n == start and term < -1e14:  # The other terms are within its rounding error.
                return term
            if term < peak - NEGLIGIBLE:
                break
            if term > peak:
                total, peak = total * math.exp(peak - term), term
            total += math.exp(term - peak)
            if saturated:
                break
            n += direction * stride
    return min(peak + math.log(total * stride), 0.0)


@inlined
def _power_series(z: float, length: int, work: Floats) -> None:
    """Write each Gamma's lower tail over the series' first term, as tops over bottoms."""
    shapes, scales, tops, bottoms = work[0], work[1], work[2], work[3]
    for i in range(shapes.size):
        scales[i], tops[i], bottoms[i] = 1.0 / (shapes[i] + length), 1.0, 1.0
    for k in range(length, 0, -1):  # Horner's rule on a fraction, scaled to stay in range.
        for i in range(shapes.size):
            bottoms[i] *= (shapes[i] + k) * scales[i]
            tops[i] = bottoms[i] + z * scales[i] * tops[i]


@inlined
def _continued_fraction(z: float, work: Floats) -> None:
    """Write each upper tail over the same term, by Legendre's fraction. Shapes above z get junk."""
    shapes, tops, bottoms = work[0], work[5], work[6]
    depth = int(90.0 / z + 3.0 * math.sqrt(min(shapes[-1], z)) + 12.0)
    scale = 1.0 / (z + depth)
    for i in range(shapes.size):
        tops[i], bottoms[i] = 0.0, 1.0
    for k in range(depth, 0, -1):
        for i in range(shapes.size):
            below = (z + 2.0 * k + 1.0 - shapes[i]) * bottoms[i] + tops[i]
            tops[i], bottoms[i] = k * scale * (shapes[i] - k) * bottoms[i], scale * below
    for i in range(shapes.size):
        tops[i] = shapes[i] * bottoms[i] / ((z + 1.0 - shapes[i]) * bottoms[i] + tops[i])


@internal
def _short_sum(z: float, rate: float, alpha: float, upper: bool) -> tuple[float, float, float]:
    """Return a tail of the positives, and the first two derivatives of the lower one in log y.

    z is y over the Gamma scale. The Gammas of a run of counts are taken side by side, which
    vectorises.
    """
    width = 8 if alpha > 2.0 else 16 if rate < 12.0 else 32
    work = np.zeros((7, width))
    shapes, tops, bottoms, chances, beyond = work[0], work[2], work[3], work[4], work[5]
    length, log_z = int(8.0 * math.sqrt(z) + (15.0 if upper else z + 9.0)), math.log(z)
    total, slope, bend, chance, n = 0.0, 0.0, 0.0, math.exp(-rate), 0.0
    while True:
        for i in range(width):
            chance *= rate / (n + i + 1.0)
            chances[i], shapes[i] = chance, (n + i + 1.0) * alpha
        if not upper or shapes[-1] > z:
            _power_series(z, length, work)
        if upper and shapes[0] <= z:
            _continued_fraction(z, work)
        for i in range(width):
            first = exp(shapes[i] * log_z - z - lgamma(shapes[i] + 1.0))
            lower = tops[i] * (first / bottoms[i])
            tops[i] = (1.0 - lower if shapes[i] > z else first * beyond[i]) if upper else lower
            term = chances[i] * first * shapes[i]
            slope, bend = accumulate(slope, term), accumulate(bend, term * (shapes[i] - z))
        total, n = total + dot(chances, tops), n + width
        # The Gamma's lower tail falls with n, and the Poisson's tail is below a geometric one.
        left = chance * rate / (n + 1.0 - rate) if n > rate else 1.0
        if not (1.0 if upper else tops[-1]) * left > 1e-17 * total:
            return total, slope, bend


@internal
def short_tail(
    y: float, mu: float, rate: float, p: float, upper: bool
) -> tuple[float, float, float]:
    """Return ``log_positive_tail``, y f(y) over that tail, and the slope of log(y f) in log y.

    They are NaN where the series would be long or would lose digits.
    """
    alpha = (2.0 - p) / (p - 1.0)
    z = rate * alpha * (y / mu)
    far = upper and max(_NEAREST_Z, alpha * max(rate, 1.0)) < z < _FARTHEST_Z
    if (far or 1e-30 < z < _SHORT_Z) and 1e-30 < rate < _SHORT_RATE:
        (side, slope, bend), positive = _short_sum(z, rate, alpha, far), -math.expm1(-rate)
        if far or 1e-40 < side < 0.99 * positive:
            tail = positive - side if upper and not far else side
            return math.log(tail), slope / tail, bend / slope
    return np.nan, np.nan, np.nan


@internal
def log_positive_tail(y: float, mu: float, phi: float, p: float, upper: bool) -> float:
    """Return log P(Y > y) or log P(0 < Y <= y), for finite y above 0."""
    short = short_tail(y, mu, math.exp(log_rate(mu, phi, p)), p, upper)[0]
    return long_tail(y, mu, phi, p, upper) if math.isnan(short) else short


@internal
def long_tail(y: float, mu: float, phi: float, p: float, upper: bool) -> float:
    """Return the same for any y, from the sum for the smaller side."""
    outer = _sum_tail(y, mu, phi, p, y > mu)
    if upper == (y > mu):
        return outer
    log_lambda = log_rate(mu, phi, p)
    log_positive = log1mexp(-math.exp(log_lambda)) if log_lambda > -700.0 else log_lambda
    if outer - log_positive < math.log(0.99):
        return log_positive + log1mexp(outer - log_positive)
    return _sum_tail(y, mu, phi, p, upper)


@internal
def log_tail(y: float, mu: float, phi: float, p: float, upper: bool) -> float:
    """Return log P(Y > y) or log P(Y <= y)."""
    if y < 0.0 or y == np.inf:
        return 0.0 if upper == (y < 0.0) else -np.inf
    log_lambda = log_rate(mu, phi, p)
    log_zero = -math.exp(log_lambda)
    if y == 0.0:
        if upper:
            return log1mexp(log_zero) if log_lambda > -700.0 else log_lambda
        return log_zero
    # The smaller side is summed, so that its complement keeps the digits near 0 as well.
    summed_upper = y > mu or log_zero > math.log(0.5)
    side = log_positive_tail(y, mu, phi, p, summed_upper)
    if not summed_upper:
        side = min(np.logaddexp(log_zero, side), 0.0)
        if upper and side > math.log(0.99):
            return log_positive_tail(y, mu, phi, p, True)
    return side if upper == summed_upper else log1mexp(side)
