"""Held-out scores from draws, by ArviZ's Pareto smoothing."""

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from zeromass.distributions.kernel.compiler import Floats, cached
from zeromass.distributions.kernel.elementary import accumulate, exp
from zeromass.inference.summary import good_k

# Weights that all lie within a factor of 2 can't mislead, whatever shape their tail has.
_EVEN_WEIGHTS = float(np.log(2))
# Each takes a millisecond, and their mean only sets the length of the smoothed tail.
_MOST_SAMPLE_SIZES = 200


def relative_efficiency(posterior: xr.Dataset) -> float:
    """Return the share of draws that are effectively independent, as ``arviz.loo`` takes it."""
    if posterior.sizes["chain"] == 1:
        return 1.0
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    variables = [variable.to_numpy().reshape(*shape, -1) for variable in posterior.values()]
    stride = -(-sum(values.shape[2] for values in variables) // _MOST_SAMPLE_SIZES)
    chosen = np.concatenate([values[..., ::stride] for values in variables], axis=2)
    sizes = array_stats.ess(chosen, chain_axis=0, draw_axis=1, method="mean")
    return float(sizes.mean() / np.prod(shape))


def monte_carlo_error(influence: Floats) -> float:
    """Return the standard error of a total, from each draw's influence, in the chains' order."""
    if not influence.any():
        return 0.0
    ess = array_stats.ess(influence[None], method="mean")
    return float(np.sqrt(influence @ influence * len(influence) / ess))


@cached
def _ranges(values: Floats) -> tuple[Floats, Floats]:
    low, high = values[0].copy(), values[0].copy()
    for row in values:
        for i in range(row.size):
            low[i] = row[i] if row[i] < low[i] else low[i]
            high[i] = row[i] if row[i] > high[i] else high[i]
    return low, high


@cached
def _weigh(
    scored: Floats, peak: Floats, fitted: Floats, floor: Floats, copies: Floats
) -> tuple[Floats, Floats]:
    """Weight by 1 / exp(fitted). Return the means of w, w p and p, and each draw's influence."""
    n_draws, n_units = scored.shape
    means, by_draw = np.zeros((3, n_units)), np.empty(n_draws)
    weights, weighted, plain = means[0], means[1], means[2]
    for draw in range(n_draws):
        score, seen = scored[draw], fitted[draw]
        for i in range(n_units):
            weight, chance = exp(floor[i] - seen[i]), exp(score[i] - peak[i])
            weights[i] += weight
            weighted[i] += weight * chance
            plain[i] += chance
    by_weighted, by_weight = copies / np.maximum(weighted, 1e-300), copies / weights
    for draw in range(n_draws):
        score, seen, influence = scored[draw], fitted[draw], 0.0
        for i in range(n_units):
            change = exp(score[i] - peak[i]) * by_weighted[i] - by_weight[i]
            influence = accumulate(influence, exp(floor[i] - seen[i]) * change)
        by_draw[draw] = influence
    return means / n_draws, by_draw


def log_mean_exp(scored: Floats) -> Floats:
    """Return the log of each unit's mean probability, from its logs by (draw, unit)."""
    peak = _ranges(scored)[1]
    return peak + np.log(np.exp(scored - peak).mean(axis=0))


def psis_loo(
    scored: Floats, fitted: Floats, copies: Floats, efficiency: float, skip_even: bool
) -> tuple[Floats, Floats]:
    """Return each unit's elpd, in-sample score and Pareto k, and each draw's influence on the sum.

    It takes log probabilities by (draw, unit): of what is scored, and of all that the fit saw.
    With ``skip_even``, weights that can't mislead are left as they are. A k that was not
    estimated, or that means nothing for such weights, is NaN.
    """
    low, high = _ranges(fitted)
    peak = high if fitted is scored else _ranges(scored)[1]
    # A unit that the posterior has no say in has no tail to fit.
    uneven = high - low > (_EVEN_WEIGHTS if skip_even else 1e-9)
    pareto_k = np.full(len(low), np.nan)
    if uneven.any():
        log_weights, pareto_k[uneven] = array_stats.psislw(fitted[:, uneven].T.copy(), efficiency)
        fitted = fitted.copy()
        fitted[:, uneven] = -log_weights.T
        pareto_k[uneven & np.isnan(pareto_k)] = np.inf
        pareto_k[(high - low < _EVEN_WEIGHTS) & (pareto_k > 0.5)] = np.nan
        low[uneven] = -log_weights.max(axis=1)
    copies = copies * ~(pareto_k > good_k(len(scored)))  # The others are not estimated this way.
    (weights, weighted, plain), by_draw = _weigh(scored, peak, fitted, low, copies)
    elpd = peak + np.log(np.maximum(weighted, 1e-300) / weights)
    return np.array([elpd, peak + np.log(plain), pareto_k]), by_draw
