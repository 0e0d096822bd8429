"""Search for the posterior's modes, and test whether draws cover those that matter."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, ndtr

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.curvature import RunawayError, explore, fit_coordinates
from zeromass.inference.pilot import tune_coordinates
from zeromass.inference.starts import other_starts

# Points within this many standard deviations of a mode belong to it.
_SAME_MODE = 2.0
# A climb that ends this far below the best mode, in log density, is not followed up.
_HOPELESS = 20.0
# A second mode matters from this share of its mass and the best one's.
_COMPARABLE = 0.05
# The draws miss a mode if it has under this part of the share that is due to it.
_COVERED = 0.2


@dataclass(frozen=True)
class Mode:
    """A local maximum, with the normal approximation of the global parameters around it."""

    coordinates: Coordinates

    @cached_property
    def centre(self) -> np.ndarray:
        """The global parameters."""
        return self.coordinates.centre[: len(self.coordinates.shifts)]

    @cached_property
    def covariance(self) -> np.ndarray:
        """Their covariance."""
        axes = self.coordinates.axes[:, : len(self.centre)]
        return axes.T @ axes

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)

    @cached_property
    def height(self) -> float:
        """The log posterior there, with the group effects integrated out."""
        return self.coordinates(np.zeros(len(self.coordinates.centre)))[0]

    @cached_property
    def log_mass(self) -> float:
        """Laplace's estimate of the log of its posterior probability, up to a constant."""
        return self.height + np.linalg.slogdet(self.coordinates.axes)[1]

    def share_beside(self, other: Mode) -> float:
        """Return its part of the two modes' mass."""
        return float(expit(self.log_mass - other.log_mass))

    def holds(self, position: np.ndarray) -> bool:
        """Say whether a position is near enough to count as this mode."""
        gap = position[: len(self.centre)] - self.centre
        return bool(gap @ self._precision @ gap < _SAME_MODE**2)


def first_coordinates(target: Target, threads: int | None) -> Coordinates:
    """Return those that the default start leads to."""
    if not target.sequences:
        with suppress(RunawayError):
            return fit_coordinates(target, threads)
    return tune_coordinates(target, threads)


def find_modes(target: Target, threads: int | None = None) -> list[Mode]:
    """Return the mode of most mass, and then any others of comparable mass."""
    modes = [Mode(first_coordinates(target, threads))]
    if (first := modes[0].coordinates).stretches is not None:  # A pilot found them, and no mode.
        return modes

    def is_known(position: np.ndarray) -> bool:
        return any(mode.holds(position) for mode in modes)

    for start in other_starts(target, first.centre):
        found = explore(first, target, start, is_known)
        if found and Mode(found).height > max(mode.height for mode in modes) - _HOPELESS:
            with suppress(RunawayError):
                mode = Mode(fit_coordinates(target, threads, found.centre))
                modes += [] if is_known(mode.centre) else [mode]
    best, *others = sorted(modes, key=lambda mode: -mode.log_mass) if modes[1:] else modes
    return [best, *(m for m in others if m.share_beside(best) > _COMPARABLE)]


def covers(positions: np.ndarray, best: Mode, other: Mode) -> bool:
    """Say whether draws fall on each side of two modes' boundary about as often as they should."""
    gap = other.centre - best.centre
    direction = np.linalg.solve(best.covariance + other.covariance, gap)
    widths = [np.sqrt(direction @ mode.covariance @ direction) for mode in (best, other)]
    distance = direction @ gap / sum(widths)  # From each to the boundary, in its own widths.
    beyond = (positions[..., : len(gap)] - best.centre) @ direction > distance * widths[0]
    weight = other.share_beside(best)
    due = weight * ndtr(distance) + (1 - weight) * ndtr(-distance)
    return bool(_COVERED * due <= beyond.mean() <= 1 - _COVERED * (1 - due))
