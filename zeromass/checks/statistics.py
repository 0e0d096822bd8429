"""The statistics of a check, accumulated over blocks of rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from zeromass.checks.cells import Cells


class Statistic(NamedTuple):
    """What was computed, and in which cell of which column."""

    kind: str
    column: str | None = None
    cell: str = ""

    def __str__(self) -> str:
        return self.kind if self.column is None else f"{self.kind}[{self.column}={self.cell}]"


@dataclass
class Tally:
    """Running sums for each cell, of the data or of each replicate."""

    groupings: list[Cells]
    y: np.ndarray
    n_replicates: int

    def __post_init__(self) -> None:
        self._sums = [np.zeros((4, len(c.labels), self.n_replicates)) for c in self.groupings]
        # Sums are taken about each cell's observed mean, so that the variance keeps its digits.
        self._centres = [
            np.bincount(c.codes, self.y, len(c.labels))
            / np.maximum(np.bincount(c.codes, self.y > 0, len(c.labels)), 1)
            for c in self.groupings
        ]

    def add(self, block: slice, y: np.ndarray) -> None:
        """Take in a block of values by (replicate, row)."""
        values = np.ascontiguousarray(y.T)
        positive = (values > 0).astype(float)
        for cells, sums, centres in zip(self.groupings, self._sums, self._centres, strict=True):
            codes = cells.codes[block]
            members = sparse.csr_array(
                (np.ones(len(codes)), (codes, np.arange(len(codes)))), (len(centres), len(codes))
            )
            deviations = values - positive * centres[codes, None]
            sums[0] += members.sum(axis=1)[:, None]
            for power, term in enumerate((positive, deviations, deviations * deviations), start=1):
                sums[power] += members @ term

    def statistics(self) -> dict[Statistic, np.ndarray]:
        """Return each statistic by replicate. It is NaN where there are too few positives."""
        result = {}
        for cells, sums, centres in zip(self.groupings, self._sums, self._centres, strict=True):
            rows, count, first, second = sums
            shift = first / np.where(count > 0, count, np.nan)
            variance = np.maximum(second - first * shift, 0) / np.where(
                count > 1, count - 1, np.nan
            )
            kinds = {
                "zeros": rows - count,
                "positive_mean": centres[:, None] + shift,
                "positive_variance": variance,
            }
            for kind, by_cell in kinds.items():
                for label, values in zip(cells.labels, by_cell, strict=True):
                    result[Statistic(kind, cells.column, label)] = values
        return result
