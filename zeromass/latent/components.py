"""Variance components, and the blocks of them that are correlated, with their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from zeromass.design.labels import variable_name
from zeromass.priors.resolution import PriorSlot


@dataclass(frozen=True)
class Component:
    """A vector of effects with one sd, such as a grouping's intercepts in one part.

    If several share their variables, ``label`` and ``column`` place it on their last axis.
    """

    part: str
    term: str
    label: str | None = None
    column: int = 0

    def variable(self, suffix: str) -> str:
        """Return the name of its ``"sd"``, its ``"effect"`` or another of its variables."""
        return variable_name(f"{self.part}_{self.term}_{suffix}")

    def draws(self, values: Mapping[str, np.ndarray], suffix: str) -> np.ndarray:
        """Return its own draws of such a variable."""
        draws = values[self.variable(suffix)]
        return draws if self.label is None else draws[..., self.column]

    def sd_slot(self, priors: Mapping[str, PriorSlot]) -> PriorSlot:
        """Return the prior of its sd, or of its variance if the user set that."""
        names = self.variable("sd"), self.variable("var")
        return next(s for s in priors.values() if s.variable in names and s.label == self.label)


@dataclass(frozen=True)
class Block:
    """Components whose effects are jointly normal within a level.

    Attributes
    ----------
    to_standard
        Maps raw effects to those of centred and scaled columns.
    max_abs
        Each column's largest size, which is its scale where it can't be centred.
    owner
        The id that ties it across parts, or else its part.
    """

    components: tuple[Component, ...]
    to_standard: np.ndarray
    max_abs: np.ndarray
    owner: str

    @classmethod
    def single(cls, component: Component, scale: float = 1.0) -> Block:
        """Return the block of a component that is correlated with no other."""
        return cls((component,), np.array([[scale]]), np.array([scale]), component.part)

    @property
    def correlation_name(self) -> str:
        """The variable that holds its correlations, if it has several components."""
        return variable_name(f"{self.owner}_{self.components[0].term}_corr")

    @property
    def pairs(self) -> dict[str, tuple[int, int]]:
        """The components behind each correlation, by its label."""
        tied = any(component.part != self.owner for component in self.components)
        names = [f"{c.part}:{c.label}" if tied else c.label for c in self.components]
        return {f"{names[a]}, {names[b]}": (a, b) for a, b in combinations(range(len(names)), 2)}

    def scaling(self, priors: Mapping[str, PriorSlot]) -> np.ndarray:
        """Return the map from its raw effects to those that these priors describe.

        Default priors describe centred columns, so that the origin of x doesn't matter. The
        user's describe raw ones, so a block with any of those is scaled but not centred.
        """
        slots = [component.sd_slot(priors) for component in self.components] if priors else []
        slots += [priors[self.correlation_name]] if priors and self.pairs else []
        return np.diag(self.max_abs) if any(slot.given for slot in slots) else self.to_standard
