"""What independence chains propose from: a standard normal's points, and the posterior at each."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from zeromass.inference.coordinates import Coordinates


class UntrustedError(Exception):
    """Says why the proposals can't stand in for NUTS."""


class Surface(Protocol):
    """A log posterior that is near a standard normal's."""

    @property
    def axes(self) -> np.ndarray:
        """How the global parameters move with each coordinate, by (coordinate, parameter)."""

    def evaluate(self, points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log posterior at some points, and the model's position for each."""


@dataclass(frozen=True)
class Joint:
    """The posterior of all the parameters and effects."""

    coordinates: Coordinates

    @property
    def axes(self) -> np.ndarray:
        """Those of the coordinates. Effects that are off them move no global."""
        own = self.coordinates
        return np.pad(
            own.axes[:, : len(own.shifts)], [(0, len(own.centre) - len(own.axes)), (0, 0)]
        )

    def evaluate(self, points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log posterior at some points, and their positions."""
        return self.coordinates.values(points)
