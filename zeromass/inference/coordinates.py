"""Coordinates in which the posterior is close to a standard normal, and the target in them.

Two maps lead from the sampler's point to the model's position. The first is linear and
removes correlations. The second places each effect's standard normal relative to its
approximate distribution given the other parameters. That acts like a centred effect where a
group has much data and a non-centred one where it has little, at every value of the sd.
"""

import ctypes
import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numba
import numpy as np
from numba import types

from zeromass.compiler.compilation import LogPosterior
from zeromass.distributions.kernel.compiler import (
    DOUBLES,
    Floats,
    c_function,
    cached,
    inlined,
    internal,
    stamped,
)
from zeromass.distributions.kernel.elementary import accumulate, dot, exp, log
from zeromass.distributions.kernel.pointers import address_of, call_for_value, floats, record
from zeromass.inference import pairs

# nutpie takes a positive status as a divergence, from which it recovers.
_OK, _NOT_FINITE = 0, 4
_MAP = record(
    "code data n_global n_dense n_components n_pairs centre axes components information shifts "
    "pairs couplings stretches"
)


@internal
def _component(table: Any, number: int) -> tuple[int, int, int, float, float]:
    first, last, owner, power, origin = floats(table["components"] + 40 * number, 5)
    return int(first), int(last), int(owner), power, origin


@internal
def _softplus_sd(shift: float, origin: float) -> tuple[float, float, float]:
    """Return the change in an sd's log, its derivative, and that of the derivative's log.

    The sd is a softplus of the shift: linear while large, and exponential near 0. The
    log alone would have a long flat tail towards 0, which NUTS crosses slowly.
    """
    height = np.logaddexp(0.0, origin)
    rate = height * (1.0 + math.exp(-origin))
    value = np.logaddexp(0.0, origin + rate * shift)
    slope = rate * -math.expm1(-value) / value
    return math.log(value / height), slope, rate * math.exp(-value) - slope


@inlined
def _conditional_normal(
    mean: float, noise: float, information: float, scale: float
) -> tuple[float, float]:
    """Return a normal and its approximate variance, when its sd is ``scale`` times the centre's."""
    variance = 1.0 / (1.0 + information * scale * scale)
    return scale * (1.0 + information) * variance * mean + math.sqrt(variance) * noise, variance


@internal
def _pair(table: Any, number: int, work: Floats) -> tuple[Any, ...]:
    """Return a pair's first normal, its globals, its ``pairs.loading`` and its information."""
    row, size = floats(table["pairs"] + 32 * number, 4), work.shape[1]
    first, last, one = _component(table, int(row[0]))[:3]
    other, corr = _component(table, int(row[0]) + 1)[2], int(row[1])
    centre, position = floats(table["centre"], size), work[0]
    changes = row[2] * (position[one] - centre[one]), row[3] * (position[other] - centre[other])
    loading, at = pairs.loading(*changes, position[corr], centre[corr]), first - table["n_global"]
    information = floats(table["information"] + 8 * at, 2 * (last - first))
    couplings = floats(table["couplings"] + 8 * at, last - first)
    return first, (one, other, corr, row[2], row[3]), loading, information, couplings


@internal
def _forward(table: Any, point: Floats, work: Floats) -> float:
    """Write the position, the linear map's result and the normals' means; return log |Jacobian|."""
    size, n_global, n_dense = point.size, table["n_global"], table["n_dense"]
    position, shift, means = work[0], work[1], work[2, n_global:]
    centre = floats(table["centre"], size)
    for i in range(size):
        shift[i] = point[i] if i >= n_dense else 0.0
    for axis in range(n_dense):
        along, step = floats(table["axes"] + 8 * n_dense * axis, n_dense), point[axis]
        for i in range(n_dense):
            shift[i] += step * along[i]
    for i in range(size):
        work[2, i] = centre[i]
    for k in range(n_global):
        position[k] = centre[k] + shift[k]
        moves, step = floats(table["shifts"] + 8 * means.size * k, means.size), shift[k]
        for i in range(means.size):
            means[i] += step * moves[i]
    jacobian = 0.0
    if table["stretches"]:
        stretches, noise = floats(table["stretches"] + 8 * n_global, means.size), shift[n_global:]
        level, factors = dot(floats(table["stretches"], n_global), shift), work[4]
        for i in range(means.size):
            factors[i] = exp(level * stretches[i])
            noise[i] *= factors[i]
            jacobian = accumulate(jacobian, level * stretches[i])
    for number in range(table["n_components"]):
        first, last, owner, power, origin = _component(table, number)
        change, stretch, _ = _softplus_sd(shift[owner], origin)
        position[owner], scale = centre[owner] + change, math.exp(power * change)
        jacobian += math.log(stretch)
        information = floats(table["information"] + 8 * (first - n_global), last - first)
        normals, noise, mean = position[first:], shift[first:], work[2, first:]
        for i in range((last - first) * (power == 0)):
            normals[i] = mean[i] + noise[i]
        for i in range((last - first) * (power > 0)):
            normals[i], variance = _conditional_normal(mean[i], noise[i], information[i], scale)
            jacobian = accumulate(jacobian, 0.5 * log(variance))
    for number in range(table["n_pairs"]):
        first, _, loading, information, couplings = _pair(table, number, work)
        given = information, couplings, work[2, first:], shift[first:]
        jacobian += pairs.forward(loading[0], *given, position[first:])
    return jacobian


@internal
def _backward(table: Any, work: Floats, gradient: Floats) -> None:
    """Turn the gradient in the position, ``work[3]``, into that in the point."""
    size, n_global, n_dense = gradient.size, table["n_global"], table["n_dense"]
    shift, slopes = work[1], work[3]
    for number in range(table["n_pairs"]):
        first, owners, loading, information, couplings = _pair(table, number, work)
        given = information, couplings, work[2, first:], shift[first:]
        by_one, by_other, by_corr = pairs.backward(loading[0], loading[1], *given, slopes[first:])
        slopes[owners[0]] += owners[3] * by_one
        slopes[owners[1]] += owners[4] * by_other
        slopes[owners[2]] += by_corr
    for number in range(table["n_components"]):
        first, last, owner, power, origin = _component(table, number)
        change, stretch, bend = _softplus_sd(shift[owner], origin)
        scale = math.exp(power * change)
        information = floats(table["information"] + 8 * (first - n_global), last - first)
        noise, mean, slope, by_scale = shift[first:], work[2, first:], slopes[first:], 0.0
        for i in range((last - first) * (power == 0)):
            mean[i] = slope[i]
        for i in range((last - first) * (power > 0)):
            variance = 1.0 / (1.0 + information[i] * scale * scale)
            by_mean = slope[i] * scale * (1.0 + information[i]) * variance
            slope[i] *= math.sqrt(variance)
            through_noise = (1.0 - variance) * (slope[i] * noise[i] + 1.0)
            through_mean = by_mean * mean[i] * (2.0 * variance - 1.0)
            by_scale = accumulate(by_scale, through_mean - through_noise)
            mean[i] = by_mean
        slopes[owner] = (slopes[owner] + power * by_scale) * stretch + bend
    by_means = work[2, n_global:]
    if table["stretches"]:
        stretches, by_level = floats(table["stretches"] + 8 * n_global, by_means.size), 0.0
        noise, slope, factors = shift[n_global:], slopes[n_global:], work[4]
        for i in range(by_means.size):
            by_level = accumulate(by_level, stretches[i] * (slope[i] * noise[i] + 1.0))
            slope[i] *= factors[i]
        for k in range(n_global):
            slopes[k] += by_level * floats(table["stretches"], n_global)[k]
    for k in range(n_global):
        slopes[k] += dot(by_means, floats(table["shifts"] + 8 * by_means.size * k, by_means.size))
    for i in range(size):
        gradient[i] = slopes[i]
    for axis in range(n_dense):
        gradient[axis] = dot(floats(table["axes"] + 8 * n_dense * axis, n_dense), slopes)


def _evaluate(dimension: Any, point: Any, gradient: Any, value: Any, address: Any) -> int:
    table, size = numba.carray(address, 1, _MAP)[0], np.int64(dimension)
    work, slopes = np.empty((5, size)), numba.carray(gradient, size)
    value[0] = _forward(table, numba.carray(point, size), work)
    addresses = address_of(work), address_of(work[3]), table["data"]
    value[0] += call_for_value(table["code"], addresses)
    _backward(table, work, slopes)
    return _OK if np.isfinite(value[0] + dot(slopes, slopes)) else _NOT_FINITE


@cached
def _place(tables: np.ndarray, points: Floats, values: Floats) -> None:
    """Turn points into positions, and write their log posterior if there is room for it."""
    work = np.empty((5, points.shape[1]))
    for k, point in enumerate(points):
        value = _forward(tables[0], point, work)
        for i in range(point.size):
            point[i] = work[0, i]
        if values.size:
            addresses = address_of(work), address_of(work[3]), tables[0]["data"]
            value += call_for_value(tables[0]["code"], addresses)
            values[k] = value if np.isfinite(value + dot(work[3], work[3])) else -np.inf


@cache
def compiled_evaluation() -> Any:
    """Return the log posterior in any coordinates, as the C function that nutpie calls."""
    signature = types.int64(types.uint64, DOUBLES, DOUBLES, DOUBLES, types.voidptr)
    return c_function(stamped(_evaluate), signature, error_model="numpy")


@dataclass(frozen=True)
class Coordinates:
    """The two maps. The position is the global parameters and then the effects' normals.

    Attributes
    ----------
    centre
        The position at the origin.
    axes
        The linear map of the first coordinates: the globals, and the normals while they are few.
    components
        For each variance component: its normals' ends, the sd's coordinate, its power, and the
        softplus's argument at the centre.
    information
        The likelihood's curvature in each normal at the centre.
    shifts
        How each normal's conditional mean moves with each global.
    stretches
        If given, a direction of the globals, and then how each normal's log sd moves along it.
    pairs, couplings
        ``Target.pairs``, and the likelihood's mixed curvature in the two normals of each group.
    """

    log_posterior: LogPosterior
    centre: np.ndarray
    axes: np.ndarray
    components: np.ndarray
    information: np.ndarray
    shifts: np.ndarray
    stretches: np.ndarray | None = None
    pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    couplings: np.ndarray = field(default_factory=lambda: np.empty(0))

    @cached_property
    def _components(self) -> np.ndarray:
        """Those of pairs have a power of -1, which leaves their normals to the pair."""
        own = self.components.copy()
        own[np.add.outer(self.pairs[:, 0].astype(int), [0, 1]), 3] = -1
        return own

    @cached_property
    def table(self) -> np.ndarray:
        """The addresses that ``compiled_evaluation`` reads."""
        arrays: tuple[np.ndarray, ...]
        arrays = self.centre, self.axes, self._components, self.information, self.shifts
        arrays += self.pairs, self.couplings
        assert all(array.flags.c_contiguous and array.dtype == np.float64 for array in arrays)
        code = self.log_posterior.function.address, self.log_posterior.table.ctypes.data
        sizes = len(self.shifts), len(self.axes), len(self.components), len(self.pairs)
        stretches = 0 if self.stretches is None else self.stretches.ctypes.data
        return np.array([(*code, *sizes, *(own.ctypes.data for own in arrays), stretches)], _MAP)

    def positions(self, points: np.ndarray) -> np.ndarray:
        """Return the model's positions, in the place of the points if those are contiguous."""
        flat = np.require(points, np.float64, ("C", "W")).reshape(-1, len(self.centre))
        _place(self.table, flat, np.empty(0))
        return flat.reshape(points.shape)

    def values(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log posterior at many points, and their positions."""
        values, positions = np.empty(len(points)), np.array(points, np.float64, order="C")
        _place(self.table, positions, values)
        return values, positions

    def points(self, positions: np.ndarray) -> np.ndarray:
        """Return the points of some positions, if only globals share the axes and sds are logs."""
        n_global, points = len(self.axes), np.zeros(positions.shape)
        points[:, :n_global] = np.linalg.solve(
            self.axes.T, (positions - self.centre).T[:n_global]
        ).T
        low = self.positions(points.copy())[:, n_global:]
        high = self.positions(points + (np.arange(len(self.centre)) >= n_global))[:, n_global:]
        points[:, n_global:] = (positions[:, n_global:] - low) / (high - low)
        return points

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log posterior and its gradient, or minus infinity where they fail."""
        arrays = np.array(point, np.float64), np.zeros(len(point)), np.zeros(1)
        pointers = (array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays)
        if compiled_evaluation().ctypes(len(point), *pointers, self.table.ctypes.data) != _OK:
            return -np.inf, np.zeros(len(point))
        return arrays[2].item(), arrays[1]
