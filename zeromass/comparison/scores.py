"""Pointwise scores as ArviZ's result objects, and what makes two sets comparable."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from zeromass.errors import FitWarning, rows_of


@dataclass(frozen=True)
class Observations:
    """The response that was scored, and whether by a mass or a density."""

    y: np.ndarray
    discrete: bool

    def difference(self, other: "Observations") -> str | None:
        """Return why scores of these and of ``other`` can't be compared, if they can't."""
        if self.discrete != other.discrete:
            return (
                "one scores counts by their probability and the other amounts by their density, "
                "which are on different scales. Compare models of one kind"
            )
        if len(self.y) != len(other.y):
            return (
                f"they were fitted to {len(self.y):,} and {len(other.y):,} rows. Fit both to the "
                "same rows, dropping those with missing values from both"
            )
        if np.allclose(self.y, other.y, rtol=1e-6, atol=0):
            return None
        factor = other.y.sum() / self.y.sum()
        if np.allclose(self.y * factor, other.y, rtol=1e-6, atol=0):
            return (
                f"the second's response is {factor:.6g} times the first's, and a log density "
                "depends on units. Fit both in the same units"
            )
        if np.allclose(np.sort(self.y), np.sort(other.y), rtol=1e-6, atol=0):
            return "their rows are in a different order. Fit both to the same frame"
        return "they were fitted to different responses or rows. Fit both to the same data"


def good_k(n_draws: int) -> float:
    """Return the Pareto k up to which this many draws are enough (Vehtari et al. 2024)."""
    return min(1 - 1 / np.log10(n_draws), 0.7)


def as_elpd(scores: np.ndarray, labels: pd.Index, n_draws: int) -> ELPDDataLOO:
    """Total the pointwise scores, and warn of those that can't be trusted."""
    elpd, effective, pareto_k = scores
    unreliable = ~(pareto_k <= good_k(n_draws))
    if unreliable.any():
        warnings.warn(
            f"LOO can't be trusted for {rows_of(pd.Series(pareto_k.round(2), labels), unreliable)}: "
            f"Pareto k is above {good_k(n_draws):.2f}, so the fit leans on those rows too much to "
            "estimate their absence, and elpd is likely too high. Look at them, or try a model "
            "with a heavier tail.",
            FitWarning,
            stacklevel=6,
        )
    coords = {"row": labels.to_flat_index().to_numpy()}
    return ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=float(np.sqrt(len(elpd) * elpd.var())),
        p=float(effective.sum()),
        n_samples=n_draws,
        n_data_points=len(elpd),
        scale="log",
        warning=bool(unreliable.any()),
        good_k=good_k(n_draws),
        elpd_i=xr.DataArray(elpd, coords, "row", name="elpd_i"),
        pareto_k=xr.DataArray(pareto_k, coords, "row", name="pareto_k"),
        p_loo_i=xr.DataArray(effective, coords, "row", name="p_loo_i"),
    )
