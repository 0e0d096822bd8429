"""The statistics of a check, for the data and for each replicate alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from zeromass.checks.cells import Cells
from zeromass.design.rows import summing
from zeromass.errors import ModelError

_MOST_BARS = 12
HISTOGRAM = "groups_with_zeros"


class Statistic(NamedTuple):
    """What was computed, and in which cell of which column."""

    kind: str
    column: str | None = None
    cell: str | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether it depends only on which rows are zero."""
        return self.kind in ("zeros", "zero_covariance", HISTOGRAM) or self.kind.endswith("_groups")

    def __str__(self) -> str:
        if self.cell is None:
            return self.kind
        column = "" if self.column is None else f"{self.column}="
        return f"{self.kind}[{column}{self.cell}]"


@dataclass(frozen=True)
class Statistics:
    """Computes every statistic of whole data sets.

    Attributes
    ----------
    amounts
        Whether the positives can vary.
    """

    by: list[Cells]
    groups: Cells | None = None
    own: Mapping[str, Callable[[np.ndarray], float]] = field(default_factory=dict)
    amounts: bool = True

    def __call__(self, y: np.ndarray) -> dict[Statistic, np.ndarray]:
        """Take values by (data set, row). A statistic is NaN where there are too few positives."""
        zero = (y == 0).astype(float)
        result = self._moments(y, zero, self.by[0], self._members[0])
        if self.amounts:
            result |= self._upper_tail(y, zero)
        if self.groups is not None:
            result |= self._of_groups(zero)
        for name, function in self.own.items():
            result[Statistic(name)] = np.array([_apply(name, function, one) for one in y])
        for cells, members in zip(self.by[1:], self._members[1:], strict=True):
            result |= self._moments(y, zero, cells, members)
        return result

    @property
    def group(self) -> str | None:
        """The name of the grouping whose zeros are checked."""
        return None if self.groups is None else self.groups.column

    @cached_property
    def _members(self) -> list[sparse.csr_array]:
        return [summing(cells.codes, len(cells.labels)) for cells in self.by]

    def _moments(
        self, y: np.ndarray, zero: np.ndarray, cells: Cells, members: sparse.csr_array
    ) -> dict[Statistic, np.ndarray]:
        def total(values: np.ndarray) -> np.ndarray:
            return values.sum(axis=1, keepdims=True) if cells.column is None else values @ members

        kinds = {"zeros": total(zero)}
        if self.amounts:
            count = np.bincount(cells.codes) - kinds["zeros"]
            mean = total(y) / np.maximum(count, 1)
            deviations = (y - (mean if cells.column is None else mean[:, cells.codes])) * (1 - zero)
            kinds["positive_mean"] = np.where(count > 0, mean, np.nan)
            freedom = np.where(count > 1, count - 1, np.nan)
            kinds["positive_variance"] = total(deviations**2) / freedom
        return {
            Statistic(kind, cells.column, None if cells.column is None else label): values[:, k]
            for kind, values in kinds.items()
            for k, label in enumerate(cells.labels)
        }

    def _upper_tail(self, y: np.ndarray, zero: np.ndarray) -> dict[Statistic, np.ndarray]:
        ordered, count = np.sort(y, axis=1), y.shape[1] - zero.sum(axis=1)
        result = {}
        for name, level in (("positive_q90", 0.9), ("positive_q99", 0.99), ("positive_max", 1.0)):
            place = -1 - count + np.ceil(level * count - 1e-9)
            values = ordered[np.arange(len(y)), place.astype(int)]
            result[Statistic(name)] = np.where(count > 0, values, np.nan)
        return result

    @cached_property
    def _group_members(self) -> sparse.csr_array:
        assert self.groups is not None
        return summing(self.groups.codes)

    def _of_groups(self, zero: np.ndarray) -> dict[Statistic, np.ndarray]:
        sizes = self._group_members.sum(axis=0)
        zeros, share = zero @ self._group_members, zero.mean(axis=1, keepdims=True)
        squares = (zero.shape[1] * share * (1 - share))[:, 0]
        products = ((zeros - sizes * share) ** 2).sum(axis=1) - squares
        result = {
            Statistic("all_zero_groups"): (zeros == sizes).sum(axis=1),
            Statistic("any_positive_groups"): (zeros < sizes).sum(axis=1),
            Statistic("one_positive_groups"): (zeros == sizes - 1).sum(axis=1),
            Statistic("zero_covariance"): products / ((sizes * (sizes - 1)).sum() or np.nan),
        }
        largest = int(sizes.max())
        width = -(-(largest + 1) // (_MOST_BARS + 1))
        for low in range(0, largest + 1, width):
            high = min(low + width - 1, largest)
            label = str(low) if low == high else f"{low} to {high}"
            within = (zeros >= low) & (zeros <= high)
            result[Statistic(HISTOGRAM, None, label)] = within.sum(axis=1)
        return result


def _apply(name: str, function: Callable[[np.ndarray], float], y: np.ndarray) -> float:
    value = function(y.copy())
    if np.size(value) != 1:
        raise ModelError(
            f"The statistic {name!r} must return one number, not shape {np.shape(value)}."
        )
    return float(np.asarray(value).item())
