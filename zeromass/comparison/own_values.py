"""The value of a field, series or areal term that a held-out unit has to itself, or nearly so.

Given all the other values it is normal, and is integrated out as a group's effect is. That holds
for one value at a time, so no unit and no coarser integral may span several.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from zeromass.design.groups import lies_within
from zeromass.design.rows import Rows
from zeromass.inference.posterior import Draws
from zeromass.latent import Sequential
from zeromass.latent.base import Values
from zeromass.specification.specification import Specification

OWN_VALUES = "own (latent) values"
"""Their name among the groupings."""


def parts_moved(spec: Specification) -> list[str]:
    """Return the parts that have such terms. A part's values add up to one normal."""
    return list(dict.fromkeys(term.part for term in spec.sequential))


class Integrated(Protocol):
    """Latent values that move some ``parts`` by one normal each, within each group of rows."""

    @property
    def parts(self) -> list[str]:
        """Those parts."""

    def prepare(self, draws: Draws) -> Draws:
        """Return the draws with what the other methods read."""

    def gaps(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Return how far each part lies above its mean given the other values, by (draw, row)."""

    def loadings(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Return how each part moves with the group's standard normals, by (normal, draw, row)."""


@dataclass(frozen=True)
class OwnValues:
    """Groups of rows that share a value of the finest term.

    Attributes
    ----------
    coinciding
        For each term, which of its values have just the rows of one group.
    """

    group: np.ndarray
    coinciding: dict[Sequential, np.ndarray]
    parts: list[str]

    @classmethod
    def of(cls, spec: Specification, rows: Rows, unit: np.ndarray) -> OwnValues | None:
        """Return them, if each unit lies within one value of some term."""
        read = {term: term.read(rows) for term in spec.sequential}
        holding = (own for own in read.values() if lies_within(unit, own).all())
        if (group := max(holding, key=lambda own: len(np.unique(own)), default=None)) is None:
            return None
        coinciding = {}
        for term, own in read.items():
            same = lies_within(own, group) & lies_within(group, own)
            coinciding[term] = np.bincount(own, ~same, term.size) == 0
        return cls(np.unique(group, return_inverse=True)[1], coinciding, parts_moved(spec))

    def prepare(self, draws: Draws) -> Draws:
        """Add each value's distance from its mean given the rest, and its sd."""
        values = dict(draws.values)
        for term, among in self.coinciding.items():
            gaps, sds = term.given_the_rest(draws.values)
            values |= {term.variable("gap"): gaps * among, term.variable("spread"): sds * among}
        return replace(draws, values=values)

    def _sums(self, values: Values, rows: Rows, suffix: str, power: int) -> dict[str, np.ndarray]:
        sums = dict.fromkeys(self.parts, np.zeros(1))
        for term in self.coinciding:
            own = values[term.variable(suffix)][:, term.read(rows)]
            sums[term.part] = sums[term.part] + own**power
        return sums

    def gaps(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Add up those of each part's terms."""
        return self._sums(values, rows, "gap", 1)

    def loadings(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Give each part a normal, with the variance of all its terms."""
        variances, unit = self._sums(values, rows, "spread", 2), np.eye(len(self.parts))
        return {p: unit[k, :, None, None] * np.sqrt(variances[p]) for k, p in enumerate(self.parts)}
