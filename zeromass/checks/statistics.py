"""The statistics of a check, for the data and for each replicate alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from zeromass.checks.cells import Cells
from zeromass.checks.spells import KINDS, Spells
from zeromass.design.rows import summing
from zeromass.errors import ModelError

_MOST_BARS = 12
_QUANTILES = {"positive_q90": 0.9, "positive_q99": 0.99, "positive_max": 1.0}
# Groups of a size get a histogram of their own if they are this many, and this share of all.
_COMMON_COUNT, _COMMON_SHARE = 10, 0.1
HISTOGRAM, BY_SHARE = "groups_with_zeros", "groups_with_zero_share"
_OF_GROUPS = {"all_zero_groups", "any_positive_groups", "one_positive_groups", "zero_covariance"}
_OF_GROUPS |= {HISTOGRAM, BY_SHARE}
_NEIGHBOURS = {f"{a}_in_{b}": b for a in ("zeros", "mean") for b in ("time", "space", "group")}
_ALONG = {
    "zeros_along": ("zeros", "zeros_curve", "zeros_trend"),
    "mean_along": ("positive_mean", "mean_curve"),
    "spread_along": ("positive_variance", "dispersion_trend"),
}


class Statistic(NamedTuple):
    """What was computed, and in which cell of which column."""

    kind: str
    column: str | None = None
    cell: str | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether it depends only on which rows are zero."""
        return self.kind == "zeros" or self.kind in (*_OF_GROUPS, *KINDS)

    @property
    def is_curve(self) -> bool:
        """Whether it is the size of a missed curve, which can only be too large."""
        return self.column is not None and self.cell is None

    @property
    def within(self) -> str | None:
        """Where its neighbours are, if it is their correlation."""
        return _NEIGHBOURS.get(self.kind)

    @property
    def topic(self) -> str:
        """What it tests. Statistics of one topic have one remedy."""
        if self.column is not None or self.kind in ("zeros_trend", "dispersion_trend"):
            return next(topic for topic, kinds in _ALONG.items() if self.kind in kinds)
        if self.kind in ("zeros", "total"):
            return self.kind
        if self.kind in KINDS:
            return "spells"
        if self.kind == "dispersion" or self.kind.startswith("positive_"):
            return "positives"
        return "group" if self.kind in _OF_GROUPS else self.within or "own"

    def __str__(self) -> str:
        if self.cell is None:
            return self.kind if self.column is None else f"{self.kind}[{self.column}]"
        column = "" if self.column is None else f"{self.column}="
        return f"{self.kind}[{column}{self.cell}]"


@dataclass(frozen=True)
class Statistics:
    """Computes every statistic of whole data sets.

    Attributes
    ----------
    amounts
        Whether the positives can vary.
    weights
        The rows' sampling weights, if they have any.
    """

    by: list[Cells]
    groups: Cells | None = None
    own: Mapping[str, Callable[[np.ndarray], float]] = field(default_factory=dict)
    amounts: bool = True
    spells: Spells | None = None
    weights: np.ndarray | None = None

    def __call__(self, y: np.ndarray) -> dict[Statistic, np.ndarray]:
        """Take values by (data set, row). A statistic is NaN where there are too few positives."""
        zero = (y == 0).astype(float)
        result = self._moments(y, zero, self.by[0], self._members[0])
        if self.amounts:
            result |= self._upper_tail(y, zero)
        if self.groups is not None:
            result |= self._of_groups(zero)
        if self.spells is not None:
            result |= {Statistic(kind): values for kind, values in self.spells(y).items()}
        for name, function in self.own.items():
            result[Statistic(name)] = np.array([_apply(name, function, one) for one in y])
        for cells, members in zip(self.by[1:], self._members[1:], strict=True):
            result |= self._moments(y, zero, cells, members)
        return result

    @property
    def group(self) -> str | None:
        """The name of the grouping whose zeros are checked."""
        return None if self.groups is None else self.groups.column

    def counts(self, statistic: Statistic, y: np.ndarray) -> tuple[int, int]:
        """Return how many rows a statistic is of, and how many of those are 0."""
        for cells in self.by[1:]:
            if cells.column == statistic.column and statistic.cell in cells.labels:
                y = y[cells.codes == cells.labels.index(statistic.cell)]
                break
        return len(y), int(np.sum(y == 0))

    @cached_property
    def _members(self) -> list[sparse.csr_array]:
        return [summing(cells.codes, len(cells.labels)) for cells in self.by]

    def _moments(
        self, y: np.ndarray, zero: np.ndarray, cells: Cells, members: sparse.csr_array
    ) -> dict[Statistic, np.ndarray]:
        def total(values: np.ndarray) -> np.ndarray:
            values = values if self.weights is None else values * self.weights
            return values.sum(axis=1, keepdims=True) if cells.column is None else values @ members

        kinds = {"zeros": total(zero)}
        if self.amounts:
            count = (
                np.bincount(cells.codes) - kinds["zeros"]
                if self.weights is None
                else total(1 - zero)
            )
            mean = total(y) / np.where(count > 0, count, 1)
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
        if self.weights is not None:  # A sample's maximum estimates no population's.
            shares = np.where(zero.all(axis=1)[:, None], 1, self.weights * (1 - zero))
            found = np.quantile(y, [0.9, 0.99], axis=1, weights=shares, method="inverted_cdf")
            return dict(
                zip(map(Statistic, _QUANTILES), np.where(found > 0, found, np.nan), strict=False)
            )
        ordered, count = np.sort(y, axis=1), y.shape[1] - zero.sum(axis=1)
        result = {}
        for name, level in _QUANTILES.items():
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
        weights = (
            np.ones(len(sizes))
            if self.weights is None
            else self.weights @ self._group_members / sizes
        )
        zeros, rows = zero @ self._group_members, sizes @ weights
        share = zeros @ weights / rows
        products = (zeros - sizes * share[:, None]) ** 2 @ weights - rows * share * (1 - share)
        result = {
            Statistic("all_zero_groups"): (zeros == sizes) @ weights,
            Statistic("any_positive_groups"): (zeros < sizes) @ weights,
            Statistic("one_positive_groups"): (zeros == sizes - 1) @ weights,
            Statistic("zero_covariance"): products / (sizes * (sizes - 1) @ weights or np.nan),
        }
        return result | _histograms(zeros, sizes.astype(int), weights)


def _histograms(
    zeros: np.ndarray, sizes: np.ndarray, weights: np.ndarray
) -> dict[Statistic, np.ndarray]:
    """Count groups by their zeros: within each common size, or else by their share of zeros."""
    distinct, counts = np.unique(sizes, return_counts=True)
    common = counts >= min(max(_COMMON_COUNT, _COMMON_SHARE * len(sizes)), len(sizes))
    if counts[common].sum() < len(sizes) / 2:
        fifth = np.minimum(5 * zeros // sizes, 4)
        labels = (f"{20 * k}% to {20 * k + 20}%" for k in range(5))
        return {Statistic(BY_SHARE, None, v): (fifth == k) @ weights for k, v in enumerate(labels)}
    result, bars = {}, _MOST_BARS + 1 if common.sum() == 1 else _MOST_BARS // 2
    for size in distinct[common]:
        width, own = -(-(size + 1) // bars), zeros[:, sizes == size]
        for low in range(0, size + 1, width):
            high = min(low + width - 1, size)
            label = str(low) if low == high else f"{low} to {high}"
            label += f" of {size}" * (len(distinct) > 1)
            inside = (own >= low) & (own <= high)
            result[Statistic(HISTOGRAM, None, label)] = inside @ weights[sizes == size]
    return result


def _apply(name: str, function: Callable[[np.ndarray], float], y: np.ndarray) -> float:
    value = function(y.copy())
    if np.size(value) != 1:
        raise ModelError(
            f"The statistic {name!r} must return one number, not shape {np.shape(value)}."
        )
    return float(np.asarray(value).item())
