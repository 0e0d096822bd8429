"""The distribution of a Gaussian process at each point, given its parents."""

import math
from functools import cache

import numpy as np
from scipy import special
from scipy.interpolate import CubicHermiteSpline

from zeromass.distributions.kernel.compiler import Floats, cached, inlined, internal
from zeromass.distributions.kernel.elementary import log

# The logs of κh between which the correlation is tabulated, and the nodes to a unit. It is within
# 1e-12 of 1 below them and 1e-22 of 0 above.
_LOW, _HIGH, _NODES = -16, 4, 32
# A share of each variance, which keeps places that all but coincide apart.
_NUGGET = 1e-10


@cache
def matern_pieces() -> Floats:
    """Return x K₁(x) as cubics in log x, by (piece, power)."""
    x = np.exp(np.linspace(_LOW, _HIGH, (_HIGH - _LOW) * _NODES + 1))
    spline = CubicHermiteSpline(range(len(x)), x * special.k1(x), -(x**2) * special.k0(x) / _NODES)
    return np.ascontiguousarray(spline.c.T)


@inlined
def _in_time(one: float, other: float, rho: float) -> float:
    """Return an AR(1)'s correlation, or at a rho of 1 a random walk's covariance."""
    return min(one, other) + 1 if rho == 1 else rho ** int(abs(one - other))


@internal
def _covariances(near: Floats, count: int, rho: float, pieces: Floats, out: Floats) -> None:
    """Write a lower triangle by rows, from (time, κx, κy) by point."""
    times, x, y, at = near[0], near[1], near[2], 0
    for i in range(count):
        for j in range(i + 1):
            out[at] = (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2
            at += 1
    for k in range(at):
        place = (log(out[k] + 1e-30) / 2 - _LOW) * _NODES
        out[k] = min(max(place, 0.0), (_HIGH - _LOW) * _NODES - 1e-6)
    at = 0
    for i in range(count):
        for j in range(i + 1):
            n = np.uint64(out[at])
            t = out[at] - n
            in_space = ((pieces[n, 0] * t + pieces[n, 1]) * t + pieces[n, 2]) * t + pieces[n, 3]
            out[at] = in_space * _in_time(times[i], times[j], rho)
            at += 1
        out[at - 1] *= 1 + _NUGGET


@cached
def krige(
    points: Floats,
    starts: np.ndarray,
    parents: np.ndarray,
    pieces: Floats,
    n_given: int,
    scale: float,
    rho: float,
) -> np.ndarray:
    """Return each point's conditional sd, and then its parents' weights.

    Points are by (point, time or x or y). The first ``n_given`` have an sd of 1 and no parents.
    The covariance is a Matérn's of smoothness 1 with range ``scale``, times ``_in_time``.
    """
    size, kappa, most = len(points), math.sqrt(8) / scale, np.max(starts[1:] - starts[:-1]) + 1
    slab = np.ones(size + parents.size, np.float32)
    near, triangle = np.empty((3, most)), np.empty(most * (most + 1) // 2)
    matrix = np.empty((most, most))
    for point in range(n_given, size):
        first, count = starts[point], starts[point + 1] - starts[point]
        for i in range(count + 1):
            other = parents[first + i] if i < count else point
            near[0, i] = points[other, 0]
            near[1, i], near[2, i] = kappa * points[other, 1], kappa * points[other, 2]
        _covariances(near, count + 1, rho, pieces, triangle)
        at = 0
        for i in range(count + 1):
            for j in range(i + 1):
                matrix[i, j] = triangle[at]
                at += 1
        # Gaussian elimination, which leaves the multipliers above the diagonal.
        for k in range(count):
            inverse = 1 / max(matrix[k, k], _NUGGET)
            for i in range(k + 1, count + 1):
                matrix[k, i] = matrix[i, k] * inverse
                factor = matrix[i, k]
                for j in range(np.uint64(k + 1), np.uint64(i + 1)):
                    matrix[i, j] -= factor * matrix[k, j]
        slab[point] = math.sqrt(max(matrix[count, count], _NUGGET))
        for k in range(count - 1, -1, -1):
            weight = matrix[k, count]
            for j in range(k + 1, count):
                weight -= matrix[k, j] * matrix[j, count]
            matrix[k, count] = slab[size + first + k] = weight
    return slab
