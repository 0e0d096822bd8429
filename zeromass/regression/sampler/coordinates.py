"""Coordinates in which the posterior is close to a standard normal, and the target in them."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numba
import numpy as np
from numba import types

from zeromass.distributions.kernel.pointers import address_of, call_for_value, pointer
from zeromass.regression.sampler.compilation import LogPosterior

_DOUBLES = types.CPointer(types.float64)
# nutpie takes a positive status as a divergence, from which it recovers.
_OK, _NOT_FINITE = 0, 4


def _evaluate(size: int, point: Any, gradient: Any, value: Any, addresses: Any) -> int:
    table, size = numba.carray(addresses, 4, np.int64), np.int64(size)
    centre = numba.carray(pointer(table[2]), size, np.float64)
    axes = numba.carray(pointer(table[3]), (size, size), np.float64)
    position, slopes = centre.copy(), np.empty(size)
    for axis in range(size):
        for i in range(size):
            position[i] += point[axis] * axes[axis, i]
    value[0] = call_for_value(table[0], (address_of(position), address_of(slopes), table[1]))
    check = value[0] + position[0]  # Also keeps ``position`` alive during the call.
    for axis in range(size):
        total = 0.0
        for i in range(size):
            total += axes[axis, i] * slopes[i]
        gradient[axis] = total
        check += total
    return _OK if np.isfinite(check) else _NOT_FINITE


@cache
def compiled_evaluation() -> Any:
    """Return the log posterior in any coordinates, as the C function that nutpie calls."""
    signature = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
    return numba.cfunc(signature, cache=True, fastmath={"reassoc", "contract"})(_evaluate)


@dataclass(frozen=True)
class Coordinates:
    """The map ``position = centre + point @ axes``."""

    log_posterior: LogPosterior
    centre: np.ndarray
    axes: np.ndarray

    @cached_property
    def table(self) -> np.ndarray:
        """The addresses that ``compiled_evaluation`` reads."""
        arrays = self.log_posterior.table, self.centre, self.axes
        return np.array([self.log_posterior.function.address, *(a.ctypes.data for a in arrays)])

    def positions(self, points: np.ndarray) -> np.ndarray:
        """Return the target's own coordinates."""
        return self.centre + points @ self.axes

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log posterior and its gradient, or minus infinity where they fail."""
        value, gradient = self.log_posterior(self.positions(point))
        if not np.isfinite(value + gradient.sum()):
            return -np.inf, np.zeros(len(point))
        return value, self.axes @ gradient
