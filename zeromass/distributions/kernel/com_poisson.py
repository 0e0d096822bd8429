"""The Conway-Maxwell-Poisson by its mean. Its masses are a Poisson's, raised to the power nu.

That Poisson's rate is solved from the mean. Each sum over the counts takes some hundreds of terms
at most. Many rows with one nu share a Chebyshev series in the log mean.
"""

import math
from typing import Any

import numba
import numpy as np
from scipy.special import gammaln

from zeromass.distributions.kernel.compiler import Entry, Floats, inlined, internal
from zeromass.distributions.kernel.density import GRADIENT, at
from zeromass.distributions.kernel.elementary import lgamma
from zeromass.distributions.kernel.incomplete_gamma import log_poisson

MASS, LOG_VARIANCE, LOG_FROM, LOG_RATE = 0, 2, 4, 6
_NEGLIGIBLE, _MOST_STEPS = 38.0, 60
# Masses narrower than this are all added. Wider ones, if they are this many widths from the first
# count, take strides. The rest are split by a smooth window into a short sum and an integral.
_NARROW, _CLEAR = 6.0, 10.0
_WINDOW_AT, _WINDOW_WIDTH, _LOG_STEP = 16.0, 1.8, 0.05
_ROWS_PER_NODE, _MOST_NODES, _TOLERANCE, _RUN = 2, 129, 2e-12, 256
_COSINES = np.cos(np.linspace(0, 2 * np.pi, 2 * _MOST_NODES - 1))
# The textbook form is several times as quick, and good to 1e-12 while nu times the count is small.
_LOG_FACTORIALS, _MOST_TABULATED = gammaln(np.arange(1.0, 513)), 1000.0
# The counts are geometric or certain long before these.
LOG_LEAST_NU, LOG_MOST_NU, LOG_MOST_MEAN = -30.0, 7.0, 35.0


@inlined
def log_term(x: float, log_rate: float, nu: float) -> float:
    """Return the log of a Poisson's mass at any x of 0 or more, raised to nu."""
    rate = math.exp(log_rate)
    if x < _LOG_FACTORIALS.size and x == int(x) and nu * x < _MOST_TABULATED:
        return nu * (x * log_rate - _LOG_FACTORIALS[int(x)] - rate)
    return nu * log_poisson(x, rate, log_rate)


@internal
def _add(x: float, weight: float, log_rate: float, nu: float, peak: Floats, sums: Floats) -> float:
    """Add a count's share of the moments about the peak. Return its log term over the peak's."""
    height = log_term(x, log_rate, nu) - peak[1]
    term, gap = weight * math.exp(height), x - peak[0]
    for k, factor in enumerate((1.0, gap, gap * gap, height, gap * height)):
        sums[k] += term * factor
    return height


@internal
def _moments(log_rate: float, nu: float, first: float, sums: Floats) -> tuple[float, ...]:
    """Return the log sum of the terms from a count on, and their mean and variance.

    Then come the mean of the log term, and its covariance with the count.
    """
    top = max(first, math.floor(math.exp(log_rate)))
    peak, width = np.array([top, log_term(top, log_rate, nu)]), math.sqrt((top + 1) / nu)
    decay, sums[:] = nu * (math.log(top + 1) - log_rate), 0.0
    is_narrow = width < _NARROW or decay * _NARROW > 1
    if is_narrow or top - first > _CLEAR * width:
        stride = 1.0 if is_narrow else math.floor(width / 2)
        for direction in (stride, -stride):
            x = top + min(direction, 0.0)
            while x >= first and _add(x, stride, log_rate, nu, peak, sums) > -_NEGLIGIBLE:
                x += direction
            if top == 0 and direction > 0:  # There the sum must hold relative to the count of 1.
                floor = log_term(1.0, log_rate, nu) - peak[1] - _NEGLIGIBLE
                while _add(x + 1, 1.0, log_rate, nu, peak, sums) > floor:
                    x += 1
    else:
        for k in range(int(2 * _WINDOW_AT)):
            inside = math.erfc((k - _WINDOW_AT) / _WINDOW_WIDTH / math.sqrt(2)) / 2
            _add(first + k, inside, log_rate, nu, peak, sums)
        offset, height = 1.0, 0.0
        while first + offset <= top or height > -_NEGLIGIBLE:
            outside = math.erfc((_WINDOW_AT - offset) / _WINDOW_WIDTH / math.sqrt(2)) / 2
            height = _add(first + offset, outside * offset * _LOG_STEP, log_rate, nu, peak, sums)
            offset *= math.exp(_LOG_STEP)
    gap, level = sums[1] / sums[0], sums[3] / sums[0]
    spread, covariance = sums[2] / sums[0] - gap * gap, sums[4] / sums[0] - gap * level
    return peak[1] + math.log(sums[0]), top + gap, spread, peak[1] + level, covariance


@internal
def _solve(log_mean: float, nu: float, out: Floats) -> None:
    """Write the log rate, the log sum, the log of mean over variance, and two terms of a slope."""
    if log_mean < -300:  # Only 0 and 1 matter, and their odds are the mean.
        out[0], out[2], out[4] = log_mean / nu, 0.0, log_mean
        out[1] = out[3] = -nu * math.exp(log_mean / nu)
        return
    mean, sums = math.exp(log_mean), np.empty(5)
    low, high = -math.log1p(1 / mean) / nu, math.log1p(mean)
    log_rate = low + high
    for _ in range(_MOST_STEPS):
        total, found, variance, level, covariance = _moments(log_rate, nu, 0.0, sums)
        step = (log_mean - math.log(found)) * found / (nu * variance)
        if abs(step) * nu * math.sqrt(max(variance, 1.0)) < 1e-13 * max(1.0, math.sqrt(mean * nu)):
            break
        low, high = (log_rate, high) if found < mean else (low, log_rate)
        last, log_rate = log_rate, log_rate + step
        log_rate = log_rate if low <= log_rate <= high else (low + high) / 2
        if log_rate == last:
            break
    out[0], out[1], out[2] = log_rate, total, math.log(found / variance)
    out[3], out[4] = level, covariance / variance


@internal
def _canonical(log_mean: float, nu: float, out: Floats) -> None:
    """Write t and z, where a log mass is t y - nu log y! - z, and what its slopes need.

    The slope in the log mean is (y - mean) out[2]. That in log nu is out[3] + out[4] y - nu log y!.
    """
    _solve(log_mean, nu, out)
    theta, shift = nu * out[0], nu * math.exp(out[0])
    out[0], out[1], out[2] = theta, out[1] + shift, math.exp(out[2])
    out[3], out[4] = out[4] * math.exp(log_mean) - out[3] - shift, theta - out[4]


@internal
def _series(nu: float, middle: float, half: float, most: int) -> Floats:
    """Return Chebyshev coefficients of those by (quantity, degree), or none if they need more."""
    values, count, known = np.empty((_MOST_NODES, 5)), 17, 0
    while count <= min(most, _MOST_NODES):
        stride = (_MOST_NODES - 1) // (count - 1)
        for k in range(stride * known, _MOST_NODES, stride * (1 + known)):
            _canonical(middle + half * _COSINES[k], nu, values[k])
        series = np.zeros((5, count))
        for degree in range(count):
            for k in range(0, _MOST_NODES, stride):
                ends = (1 + (0 < k < _MOST_NODES - 1)) * (1 + (0 < degree < count - 1)) / 2
                weight = ends * _COSINES[k * degree % (2 * _MOST_NODES - 2)]
                for part in range(5):
                    series[part, degree] += weight * values[k, part]
        series /= count - 1
        sizes = np.abs(series[0]) * (1 + math.exp(middle + half)) + np.abs(series[1])
        needed = np.flatnonzero(sizes > _TOLERANCE)
        if needed.size and needed[-1] < count - 3:
            return series[:, : needed[-1] + 1].copy()
        count, known = 2 * count - 1, 1
    return np.empty((5, 0))


@internal
def _sum_series(series: Floats, t: Floats, count: int, sums: Floats, work: Floats) -> None:
    """Clenshaw's recurrence, for the first rows of ``sums``, with the rows' loops innermost."""
    for part in range(len(sums)):
        now, before, degree = sums[part], work, series.shape[1] - 1
        for i in range(count):
            now[i], before[i] = 0.0, 0.0
        for k in range(degree + degree % 2, 0, -2):
            upper, lower = series[part, k] if k <= degree else 0.0, series[part, k - 1]
            for i in range(count):
                before[i] = upper + 2 * t[i] * now[i] - before[i]
                now[i] = lower + 2 * t[i] * before[i] - now[i]
        for i in range(count):
            now[i] = series[part, 0] + t[i] * now[i] - before[i]


@internal
def _from_series(
    kind: int, series: Floats, ends: tuple[float, float], nu: float, given: Any, out: Floats
) -> None:
    y, log_mean, rows = given
    sums = np.empty((5 if len(out) > 1 else 3 if kind == LOG_VARIANCE else 2, _RUN))
    work, known = np.empty((2, _RUN)), _LOG_FACTORIALS.size
    for start in range(0, rows.size, _RUN):
        own = rows[start : start + _RUN]
        for i in range(own.size):
            work[0, i] = (at(log_mean, own[i]) - ends[0]) / ends[1]
        _sum_series(series, work[0], own.size, sums, work[1])
        for i in range(own.size):
            row, count = own[i], y[own[i]]
            if kind != MASS:
                is_rate = kind == LOG_RATE
                out[0, row] = (
                    sums[0, i] / nu if is_rate else at(log_mean, row) - math.log(sums[2, i])
                )
                continue
            power = nu * (_LOG_FACTORIALS[int(count)] if count < known else lgamma(count + 1))
            out[0, row] = count * sums[0, i] - power - sums[1, i]
            if len(out) > 1:
                out[2, row] = (count - math.exp(at(log_mean, row))) * sums[2, i]
                out[3, row] = power - sums[3, i] - sums[4, i] * count


@internal
def _alone(kind: int, y: float, log_mean: float, nu: float, solved: Floats, out: Floats) -> None:
    """Write one row's value, and its slopes in the log mean and in minus log nu."""
    log_rate, total, log_share, level, slope = solved
    if kind in (LOG_VARIANCE, LOG_RATE):
        out[0] = log_rate if kind == LOG_RATE else log_mean - log_share
        return
    term = own_level = log_term(y, log_rate, nu)
    if kind == LOG_FROM:  # A tail's slopes are the mean of its masses'.
        term, y, _, own_level, _ = _moments(log_rate, nu, y, np.empty(5))
    gap = y - math.exp(log_mean)
    out[0], out[1] = min(term - total, 0.0), gap * math.exp(log_share)
    out[2] = level - own_level + slope * gap


def _rows(
    mode: int, x: Any, n: int, mean: Any, n_mean: int, spread: Any, n_spread: int, results: Any
) -> int:
    kind, width = mode - mode % 2, 4 if mode % 2 == GRADIENT else 1
    y, log_means = numba.carray(x, n), numba.carray(mean, n_mean)
    dispersions, out = numba.carray(spread, n_spread), numba.carray(results, (width, n))
    order = np.argsort(dispersions, kind="mergesort") if n_spread > 1 else np.arange(n)
    out[:], start, one, solved = 0.0, 0, np.empty(3), np.empty(5)
    while start < n:
        dispersion, end, low, high = at(dispersions, order[start]), start, np.inf, -np.inf
        while end == start or (end < n and at(dispersions, order[end]) == dispersion):
            own, end = at(log_means, order[end]), end + 1
            low, high = min(low, own), max(high, own if abs(own) < LOG_MOST_MEAN else np.inf)
        rows, start = order[start:end], end
        nu = math.exp(min(max(-dispersion, LOG_LEAST_NU), LOG_MOST_NU))
        ends, series = ((low + high) / 2, max((high - low) / 2, 1e-3)), np.empty((5, 0))
        count = rows.size
        if 1 < count <= _RUN and n_mean > 1:  # Rows with one mean need one solution.
            rows = rows[np.argsort(log_means[rows], kind="mergesort")]
            count = 1 + int(np.sum(log_means[rows[1:]] != log_means[rows[:-1]]))
        if kind != LOG_FROM and math.isfinite(high + dispersion) and count > 17 * _ROWS_PER_NODE:
            series = _series(nu, ends[0], ends[1], count // _ROWS_PER_NODE)
        if series.size:
            _from_series(kind, series, ends, nu, (y, log_means, rows), out)
            continue
        last = np.nan
        for row in rows:
            one[:], own = np.nan, at(log_means, row)
            if own <= LOG_MOST_MEAN and math.isfinite(own + dispersion + y[row]):
                if own != last:
                    _solve(own, nu, solved)
                _alone(kind, y[row], own, nu, solved, one)
                last = own
            out[0, row] = one[0]
            if width > 1:
                out[2, row], out[3, row] = one[1], one[2]
    return 1


COM_POISSON = Entry(_rows, n_arrays=3)
