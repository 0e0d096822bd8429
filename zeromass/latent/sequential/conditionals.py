"""Each value's parents, with their weights tabulated over the parameters as they are needed."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from zeromass.latent.sequential import sweeps

_FILL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
# On an axis's own scale. Beyond it the conditionals stay as they are there.
_EXTENT = 16


class Axis(NamedTuple):
    """A parameter's grid: even in the log of its odds, or without an upper end in its own log."""

    lower: float
    upper: float
    unit: float
    spacing: float

    @property
    def half(self) -> int:
        """The steps on each side of its middle. Interpolation reads three more nodes."""
        return math.ceil(_EXTENT / self.spacing)

    def value(self, node: int) -> float:
        """Return the parameter at a node."""
        ratio = self.unit * math.exp((node - self.half - 1) * self.spacing)
        if self.upper == math.inf:
            return self.lower + ratio
        return (self.lower + self.upper * ratio) / (1 + ratio)


class Conditionals:
    """Values in order, each normal given its parents, at an sd of 1.

    Parameters
    ----------
    starts, parents
        The parents of each value, as a CSR matrix has them.
    weigh
        From the parameters to each value's conditional sd, followed by its parents' weights.
        It is called once for each node of the grid that is reached, from any thread.
    """

    def __init__(
        self,
        starts: np.ndarray,
        parents: np.ndarray,
        axes: Sequence[Axis],
        weigh: Callable[..., np.ndarray],
    ) -> None:
        self._arguments = starts, parents, axes, weigh
        self.size, self._axes, self._weigh = len(starts) - 1, axes, weigh
        self._starts, self._parents = starts.astype(np.uint64), parents.astype(np.uint32)
        self._slabs: dict[int, np.ndarray] = {}
        self._addresses = np.zeros([2 * axis.half + 4 for axis in axes], np.int64)
        self._information, self._pulls = np.zeros((2, self.size))
        self._grid = np.array([(*axis, axis.half) for axis in axes], float)
        self._callback = _FILL(self._fill)
        arrays = self._starts, self._parents, self._information, self._pulls
        tables = len(axes), self._grid.ctypes.data, self._addresses.ctypes.data
        widest = np.diff(np.append(starts[:: sweeps.RUN], starts[-1])).max()
        fill = ctypes.cast(self._callback, ctypes.c_void_p).value
        fields = self.size, *(array.ctypes.data for array in arrays), *tables, fill, widest
        self._layout = np.array([fields], sweeps.LAYOUT)
        self.address = self._layout.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return Conditionals, self._arguments  # Addresses mean nothing in another process.

    def _fill(self, number: int) -> int:
        """Return a slab's address, or 0 for a failure: an exception can't cross compiled code."""
        try:
            nodes = map(int, np.unravel_index(number, self._addresses.shape))
            slab = self._weigh(*map(Axis.value, self._axes, nodes, strict=True))
            slab = self._slabs.setdefault(number, np.ascontiguousarray(slab, np.float32))
        except BaseException:
            return 0
        self._addresses.flat[number] = slab.ctypes.data
        return slab.ctypes.data

    def draw(self, parameters: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Return values by (draw, value), in the place of the normals."""
        sweeps.draw(self.address, parameters, normals)
        return normals

    def spreads(self, parameters: np.ndarray) -> np.ndarray:
        """Return the conditional sds, by (draw, value)."""
        found = np.empty((len(parameters), self.size))
        sweeps.interpolate(self.address, parameters, found)
        return found

    def _slab(self, parameters: np.ndarray) -> np.ndarray:
        found = np.empty((1, self.size + len(self._parents)))
        sweeps.interpolate(self.address, parameters[None], found)
        return found[0]

    def whitening(self, parameters: np.ndarray) -> sparse.csr_array:
        """Return the map from the values to their standard normals."""
        spreads, weights = np.split(self._slab(parameters), [self.size])
        means = sparse.csr_array((weights, self._parents, self._starts), (self.size, self.size))
        return sparse.csr_array(
            sparse.diags_array(1 / spreads) @ (sparse.eye_array(self.size) - means)
        )

    def given_the_rest(
        self, parameters: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each value's excess over its mean given all the others, and its sd given them."""
        gaps, precisions = sweeps.given_the_rest(self.address, parameters, values)
        return gaps, precisions**-0.5

    def centre(self, parameters: np.ndarray, information: np.ndarray) -> None:
        """Take the likelihood's curvature in each effect. Its parameters are a sweep's."""
        self._information[:], self._pulls[:] = information * parameters[-2] ** 2, 0
        sweeps.pass_back(self.address, self._slab(parameters), self._information)
        self._information /= parameters[-2] ** 2

    def _variances(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each effect's sd given its parents, and the share of its variance that is left."""
        spreads = parameters[-2] * self.spreads(parameters[None])[0]
        return spreads, 1 / (1 + self._information * spreads**2)

    def pull(self, parameters: np.ndarray, normals: np.ndarray) -> None:
        """Change the pulls, so that what were these normals become 0."""
        spreads, left = self._variances(parameters)
        self._pulls += normals / (spreads * np.sqrt(left))

    def normals(self, parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return the sampler's normals that give these effects."""
        (spreads, left), (sd, level) = self._variances(parameters), parameters[-2:]
        z = self.whitening(parameters) @ effects / sd
        pulls = self._pulls - self._information * (effects - spreads * z + level)
        return (z - left * spreads * pulls) / np.sqrt(left)
