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


def _log_mean_exp(values: np.ndarray) -> np.ndarray:
    peak = values.max(axis=1)
    return peak + np.log(np.exp(values - peak[:, None]).mean(axis=1))


def psis_loo(scored: np.ndarray, fitted: np.ndarray, efficiency: float) -> np.ndarray:
    """Return each unit's elpd, its in-sample counterpart and its Pareto k.

    Both arguments are log probabilities by (draw, unit): of what is scored, and of all that the
    fit saw of the unit, which sets the weights.
    """
    values = np.ascontiguousarray(scored.T)
    seen = values if fitted is scored else np.ascontiguousarray(fitted.T)
    log_weights, pareto_k = np.full_like(values, -np.log(values.shape[1])), np.zeros(len(values))
    # A unit that the posterior has no say in needs no weights, and has no tail to fit.
    varies = np.ptp(seen, axis=1) > 1e-9
    if varies.any():
        log_weights[varies], pareto_k[varies] = array_stats.psislw(seen[varies], efficiency)
    # Nor can weights that all lie within a factor of 2 mislead, whatever shape their tail has.
    pareto_k = np.where((np.ptp(seen, axis=1) < np.log(2)) & ~(pareto_k <= 0.5), 0.0, pareto_k)
    elpd = _log_mean_exp(log_weights + values) + np.log(values.shape[1])
    return np.array([elpd, _log_mean_exp(values), pareto_k])
