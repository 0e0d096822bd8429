"""Pareto-smoothed importance sampling, by ArviZ, on a block of units."""

import arviz_stats as azs
import numpy as np
import xarray as xr
from arviz_stats.base import array_stats


def relative_efficiency(posterior: xr.Dataset) -> float:
    """Return the share of draws that are effectively independent, as ``arviz.loo`` takes it."""
    if posterior.sizes["chain"] == 1:
        return 1.0
    sizes = [ess.to_numpy().ravel() for ess in azs.ess(posterior, method="mean").values()]
    return float(np.concatenate(sizes).mean()) / (
        posterior.sizes["chain"] * posterior.sizes["draw"]
    )


def psis_loo(log_likelihood: np.ndarray, efficiency: float) -> np.ndarray:
    """Return each unit's elpd, effective parameters and Pareto k, from values by (draw, unit)."""
    values = np.ascontiguousarray(log_likelihood.T)
    highest = values.max(axis=1)
    relative = values - highest[:, None]
    log_weights, pareto_k = np.full_like(values, -np.log(values.shape[1])), np.zeros(len(values))
    # A unit that the posterior has no say in needs no weights, and has no tail to fit.
    varies = relative.min(axis=1) < -1e-9
    if varies.any():
        log_weights[varies], pareto_k[varies] = array_stats.psislw(values[varies], efficiency)
    log_weights += relative
    peak = log_weights.max(axis=1)
    elpd = peak + np.log(np.exp(log_weights - peak[:, None]).sum(axis=1))
    return np.array([highest + elpd, np.log(np.exp(relative).mean(axis=1)) - elpd, pareto_k])
