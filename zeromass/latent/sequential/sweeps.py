"""Passes over values in order, with conditionals that are interpolated in their parameters.

At an sd of 1, a value is m + d z: m is a weighted sum of its parents and z a standard normal. The
sampler moves v in z's place, which would be standard normal given the data if their log-likelihood
were h u - w u² / 2, where u is the effect plus the level of the predictor's fixed part. With an
information w and a pull h of 0, v is z. The sweeps' last two parameters are the sd and that level.
"""

import math
from typing import Any

import numba
import numpy as np

from zeromass.distributions.kernel.compiler import Entry, Floats, cached, inlined, internal
from zeromass.distributions.kernel.elementary import accumulate, log
from zeromass.distributions.kernel.pointers import call_for_status, floats, pointer, record

LAYOUT = record("size starts parents information pulls n_axes axes slabs fill widest")
# Unsigned indices below spare numba its test for negative ones.
# Values whose weights are interpolated together, and then used while they are in the cache.
RUN = 64


@inlined
def _layouts(address: int) -> Any:
    return numba.carray(pointer(address), 1, LAYOUT)


@inlined
def _graph(layout: Any) -> tuple[np.ndarray, np.ndarray]:
    starts = numba.carray(pointer(layout["starts"]), layout["size"] + 1, np.uint64)
    return starts, numba.carray(pointer(layout["parents"]), starts[-1], np.uint32)


@internal
def _locate(layout: Any, parameters: Floats) -> tuple[np.ndarray, Floats]:
    """Return the slabs around some parameters, and their Catmull-Rom weights and its slopes."""
    n_axes = layout["n_axes"]
    slabs, mix = np.zeros(4**n_axes, np.int64), np.ones((1 + n_axes, 4**n_axes))
    for axis in range(n_axes):
        lower, upper, unit, spacing, half = floats(layout["axes"] + 40 * axis, 5)
        above, below = parameters[axis] - lower, upper - parameters[axis]
        x = math.log(above / unit / (below if upper < np.inf else 1.0)) / spacing
        slope = (1 / above + 1 / below) / spacing
        if not abs(x) < half:
            x, slope = (half if x > 0 else -half), (np.nan if math.isnan(x) else 0.0)
        t = x - math.floor(x)
        shares = (
            -t * (1 - t) ** 2,
            2 + t * t * (3 * t - 5),
            t + t * t * (4 - 3 * t),
            t * t * (t - 1),
        )
        slopes = t * (4 - 3 * t) - 1, t * (9 * t - 10), 1 + t * (8 - 9 * t), t * (3 * t - 2)
        for k in range(slabs.size):
            corner = k // 4**axis % 4
            slabs[k] = slabs[k] * int(2 * half + 4) + math.floor(x) + int(half) + corner
            for row in range(1 + n_axes):
                mix[row, k] *= (slope * slopes[corner] if row == 1 + axis else shares[corner]) / 2
    for k in range(slabs.size):
        address = numba.carray(pointer(layout["slabs"] + 8 * slabs[k]), 1, np.int64)[0]
        slabs[k] = address or call_for_status(layout["fill"], (slabs[k],))
        if slabs[k] == 0:
            raise MemoryError
    return slabs, mix


@inlined
def _stored(slab: int, first: int, count: int) -> np.ndarray:
    return numba.carray(pointer(slab + 4 * first), count, np.float32)


@internal
def _blend(slabs: np.ndarray, mix: Floats, first: Any, count: Any, out: Floats) -> None:
    """Interpolate some entries. A slab holds every d, and then the parents' weights."""
    for k in range(0, slabs.size, 4):
        a, b = _stored(slabs[k], first, count), _stored(slabs[k + 1], first, count)
        c, d = _stored(slabs[k + 2], first, count), _stored(slabs[k + 3], first, count)
        of_a, of_b, of_c, of_d = mix[k], mix[k + 1], mix[k + 2], mix[k + 3]
        if k == 0:
            for i in range(count):
                out[i] = of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]
        else:
            for i in range(count):
                out[i] += of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]


@internal
def _add_parents(layout: Any, slabs: np.ndarray, mix: Floats, kept: Floats, out: Floats) -> None:
    """Add to each value the share of its parents' sum that is ``kept``, and put that sum there."""
    starts, parents = _graph(layout)
    size, weights = kept.size, np.empty(layout["widest"])
    for run in range(0, size, RUN):
        end, first = min(run + RUN, size), starts[run]
        _blend(slabs, mix, size + np.int64(first), np.int64(starts[end] - first), weights)
        own = parents[first:]
        for i in range(np.uint64(run), np.uint64(end)):
            mean = 0.0
            for j in range(starts[i] - first, starts[i + np.uint64(1)] - first):
                mean += weights[j] * out[own[j]]
            out[i] += kept[i] * mean
            kept[i] = mean


@internal
def _forward(address: int, parameters: Floats, v: Floats, out: Floats) -> None:
    """Write the values, their z, and the log density of v less that of a standard normal."""
    layout, size, sd, level = _layouts(address)[0], v.size, parameters[-2], parameters[-1]
    slabs, mix = _locate(layout, parameters)
    information, pulls = floats(layout["information"], size), floats(layout["pulls"], size)
    values, z = out[:size], out[size : 2 * size]
    spreads, means, left = np.empty(size), np.empty(size), np.empty(size)
    _blend(slabs, mix[0], 0, size, spreads)
    for i in range(size):
        left[i] = means[i] = 1 / (1 + information[i] * (sd * spreads[i]) ** 2)
    for i in range(size):
        pull = pulls[i] - information[i] * level
        z[i] = left[i] * sd * spreads[i] * pull + math.sqrt(left[i]) * v[i]
    for i in range(size):
        values[i] = spreads[i] * z[i]
    _add_parents(layout, slabs, mix[0], means, values)
    total = 0.0
    for i in range(size):
        z[i] -= left[i] * information[i] * sd * sd * spreads[i] * means[i]
        total = accumulate(total, log(left[i]) + (v[i] - z[i]) * (v[i] + z[i]))
    out[2 * size] = total / 2


@internal
def _backward(
    address: int, parameters: Floats, v: Floats, found: Floats, slopes: Floats, out: Floats
) -> None:
    """Turn the slopes in what ``_forward`` found into those in v and then in the parameters."""
    layout, size, sd, level = _layouts(address)[0], v.size, parameters[-2], parameters[-1]
    slabs, mix = _locate(layout, parameters)
    starts, parents = _graph(layout)
    information, pulls = floats(layout["information"], size), floats(layout["pulls"], size)
    values, z, by_density = found[:size], found[size : 2 * size], slopes[2 * size]
    by_value, by_parameter = slopes[:size].copy(), out[size:]
    spreads, left, other = np.empty(size), np.empty(size), np.empty(size)
    weights, by_weight = np.empty(layout["widest"]), np.empty(layout["widest"])
    _blend(slabs, mix[0], 0, size, spreads)
    for i in range(size):
        left[i] = 1 / (1 + information[i] * (sd * spreads[i]) ** 2)
        other[i] = by_density * z[i] * left[i] * information[i] * sd * sd * spreads[i]
    by_parameter[:] = 0.0
    for run in range((size - 1) // RUN * RUN, -1, -RUN):
        end, first = min(run + RUN, size), starts[run]
        at, count, own = size + np.int64(first), np.int64(starts[end] - first), parents[first:]
        _blend(slabs, mix[0], at, count, weights)
        for step in range(end - run):
            k = np.uint64(end - 1 - step)
            by_mean = left[k] * by_value[k] + other[k]
            for j in range(starts[k] - first, starts[k + np.uint64(1)] - first):
                parent = own[j]
                by_value[parent] += weights[j] * by_mean
                by_weight[j] = values[parent] * by_mean
        for axis in range(layout["n_axes"]):
            by_parameter[axis] += _along(slabs, mix[1 + axis], at, by_weight[:count])
    by_sd, by_level = 0.0, 0.0
    for i in range(size):
        d, q, root = spreads[i], left[i], math.sqrt(left[i])
        mean, by_z = values[i] - d * z[i], by_value[i] * d - by_density * z[i]
        rate, pull = information[i] * sd * d * q, pulls[i] - information[i] * (sd * mean + level)
        by_both = by_z * (pull * q * (2 * q - 1) - v[i] * root * rate) - by_density * rate
        by_sd = accumulate(by_sd, d * by_both - by_z * rate * mean)
        by_level = accumulate(by_level, -by_z * rate)
        other[i], left[i] = by_value[i] * z[i] + sd * by_both, by_z * root + by_density * v[i]
    for i in range(size):
        out[i] = left[i]
    by_parameter[-2], by_parameter[-1] = by_sd, by_level
    for axis in range(layout["n_axes"]):
        by_parameter[axis] += _along(slabs, mix[1 + axis], 0, other)


@internal
def _along(slabs: np.ndarray, mix: Floats, first: Any, slopes: Floats) -> float:
    """Return the sum of products of some slopes and what ``_blend`` would give."""
    total, count = 0.0, slopes.size
    for k in range(0, slabs.size, 4):
        a, b = _stored(slabs[k], first, count), _stored(slabs[k + 1], first, count)
        c, d = _stored(slabs[k + 2], first, count), _stored(slabs[k + 3], first, count)
        of_a, of_b, of_c, of_d = mix[k], mix[k + 1], mix[k + 2], mix[k + 3]
        for i in range(count):
            entry = of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]
            total = accumulate(total, entry * slopes[i])
    return total


def _forward_entry(address: int, theta: Any, n_axes: int, v: Any, size: int, out: Any) -> int:
    parameters = numba.carray(theta, n_axes)
    _forward(address, parameters, numba.carray(v, size), numba.carray(out, 2 * size + 1))
    return 1


def _backward_entry(
    address: int,
    theta: Any,
    n_axes: int,
    v: Any,
    size: int,
    found: Any,
    n_found: int,
    slopes: Any,
    n_slopes: int,
    out: Any,
) -> int:
    given = numba.carray(theta, n_axes), numba.carray(v, size), numba.carray(found, n_found)
    _backward(address, *given, numba.carray(slopes, n_slopes), numba.carray(out, size + n_axes))
    return 1


BACKWARD = Entry(_backward_entry, n_arrays=4)
# Code for a gradient that is read from disk calls both, and its graph names only this one.
FORWARD = Entry(_forward_entry, n_arrays=2, calls=(BACKWARD,))


@cached
def draw(address: int, parameters: Floats, normals: Floats) -> None:
    """Turn z by (draw, value) into values, in place."""
    layout, kept = _layouts(address)[0], np.empty(normals.shape[1])
    for k in range(len(normals)):
        slabs, mix = _locate(layout, parameters[k])
        own = normals[k]
        _blend(slabs, mix[0], 0, own.size, kept)
        for i in range(own.size):
            own[i], kept[i] = own[i] * kept[i], 1.0
        _add_parents(layout, slabs, mix[0], kept, own)


@cached
def interpolate(address: int, parameters: Floats, out: Floats) -> None:
    """Write the first entries of a slab, by (draw, entry)."""
    for k in range(len(out)):
        slabs, mix = _locate(_layouts(address)[0], parameters[k])
        _blend(slabs, mix[0], 0, out.shape[1], out[k])


@cached
def given_the_rest(address: int, parameters: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return how far each value lies above its mean given all the others, and its precision."""
    layout = _layouts(address)[0]
    starts, parents = _graph(layout)
    size, slab = layout["size"], np.empty(layout["size"] + parents.size)
    gaps, precisions, weights = np.zeros(values.shape), np.zeros(values.shape), slab[size:]
    for k in range(len(values)):
        slabs, mix = _locate(layout, parameters[k])
        _blend(slabs, mix[0], 0, slab.size, slab)
        own, gap, precision = values[k], gaps[k], precisions[k]
        for i in range(size):
            residual, inverse = own[i], 1 / slab[i] ** 2
            for j in range(starts[i], starts[i + 1]):
                residual -= weights[j] * own[parents[j]]
            gap[i], precision[i] = residual * inverse, inverse
            for j in range(starts[i], starts[i + 1]):
                gap[parents[j]] -= weights[j] * residual * inverse
                precision[parents[j]] += weights[j] ** 2 * inverse
        for i in range(size):
            gap[i] /= precision[i]
    return gaps, precisions


@cached
def pass_back(address: int, slab: Floats, information: Floats) -> None:
    """Add to each value's information what the data of later ones say of it, in place."""
    layout = _layouts(address)[0]
    starts, parents = _graph(layout)
    weights = slab[layout["size"] :]
    for i in range(layout["size"] - 1, -1, -1):
        passed = information[i] / (1 + information[i] * slab[i] ** 2)
        for j in range(starts[i], starts[i + 1]):
            information[parents[j]] += weights[j] ** 2 * passed
