"""Pointwise scores as ArviZ's result objects, and what makes two sets comparable."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from zeromass.errors import listing


@dataclass(frozen=True)
class Observations:
    """What was scored.

    Attributes
    ----------
    measure
        What a score is the log of, in words, such as a density or the probability of a count.
    unit
        Each row's held-out unit.
    clusters
        If the units are rows, each row's level of the model's own grouping, under its name.
    pointwise
        Whether a group's score is the sum of its rows' own, and not that of them all together.
    weights
        The rows' sampling weights.
    """

    y: np.ndarray
    measure: str
    unit: np.ndarray
    clusters: dict[str, np.ndarray] = field(default_factory=dict)
    pointwise: bool = False
    weights: np.ndarray | float = 1.0

    def difference(self, other: Observations) -> str | None:
        """Return why scores of these and of ``other`` can't be compared, if they can't."""
        if len(self.y) != len(other.y):
            return (
                f"they were fitted to {len(self.y):,} and {len(other.y):,} rows. Fit both to the "
                "same rows, dropping those with missing values from both"
            )
        if not _same(self.y, other.y):
            factor = other.y.sum() / self.y.sum()
            if _same(self.y * factor, other.y):
                return (
                    f"the second's response is {factor:.6g} times the first's, and a log density "
                    "depends on units. Fit both in the same units"
                )
            if _same(np.sort(self.y), np.sort(other.y)):
                return "their rows are in a different order. Fit both to the same frame"
            return "they were fitted to different responses or rows. Fit both to the same data"
        if not _same(self.weights, other.weights):
            return "their rows have different sampling weights. Give both the same"
        if self.measure != other.measure:
            return (
                f"one scores {self.measure} and the other {other.measure}, which are on different "
                "scales. Compare models of one kind, or give the continuous ones the resolution= "
                "to which y was rounded, and both any upper_limit="
            )
        if not np.array_equal(pd.factorize(self.unit)[0], pd.factorize(other.unit)[0]):
            return (
                f"they hold out different units ({self.unit.max() + 1:,} and "
                f"{other.unit.max() + 1:,} of them). Use the same leave_out= for both"
            )
        if self.pointwise != other.pointwise:
            return (
                "one scores a held-out group's rows one by one, as a field or series must, and the "
                "other all together. Use kfold(pointwise=True) for both"
            )
        return None


def _same(a: Any, b: Any) -> bool:
    return np.allclose(a, b, rtol=1e-6, atol=0)  # Wide enough for a copy stored as float32.


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(ELPDDataLOO):
    """ArviZ's LOO result, with what was scored and how.

    Attributes
    ----------
    pareto_k
        NaN for a unit that was refitted, or whose weights are too even to have a tail.
    refitted
        The units whose scores come from refits.
    mcse
        The Monte Carlo standard error of ``elpd`` under importance sampling.
    n_available
        The fit's number of draws, of which ``n_samples`` were used.
    """

    observations: Observations
    refitted: list[Any]
    mcse: float
    n_available: int

    def __str__(self) -> str:
        missing = int(self.pareto_k.isnull().sum())
        # ArviZ's table gives shares of the known values, so it needs some.
        shown: Any = copy(self)
        shown.pareto_k = self.pareto_k if missing < self.n_data_points else None
        text = ELPDDataLOO.__str__(shown).rstrip("\n") + "\n"
        if missing:
            text += (
                f"No Pareto k is given for {missing:,} of the {self.n_data_points:,} units, whose "
                "weights are too even to mislead or were not used.\n"
            )
        if self.refitted:
            text += f"Refitted without each of {listing(self.refitted)}.\n"
        if self.n_samples < self.n_available:
            text += (
                f"Used {self.n_samples:,} of the {self.n_available:,} draws, which gives elpd a "
                f"Monte Carlo error of {self.mcse:.2g}.\n"
            )
        return text


@dataclass(kw_only=True, repr=False)
class KFold(ELPDDataLOOKFold):
    """ArviZ's k-fold result, with what was scored."""

    observations: Observations

    def __str__(self) -> str:
        note = "Each row of a held-out group was scored alone, and the scores added up.\n"
        return (
            ELPDDataLOOKFold.__str__(self).rstrip("\n") + "\n" + note * self.observations.pointwise
        )


def by_unit(values: np.ndarray, labels: pd.Index) -> xr.DataArray:
    """Label pointwise values."""
    return xr.DataArray(values, {labels.name: labels.to_flat_index().to_numpy()}, labels.name)


def standard_error(scores: Any, cluster: np.ndarray | None) -> Any:
    """Return that of the sum of a Series, or of each column of a table, over any clusters."""
    sums = scores - scores.mean()
    sums = sums if cluster is None else sums.groupby(cluster).sum()
    return np.sqrt((sums**2).sum() * len(sums) / max(len(sums) - 1, 1))


def totals(
    elpd: np.ndarray, effective: np.ndarray, labels: pd.Index, n_draws: int
) -> dict[str, Any]:
    """Return the fields that all of ArviZ's results have."""
    return {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(len(elpd) * elpd.var(ddof=min(1, len(elpd) - 1)))),
        "p": float(effective.sum()),
        "n_samples": n_draws,
        "n_data_points": len(elpd),
        "scale": "log",
        "elpd_i": by_unit(elpd, labels),
    }
