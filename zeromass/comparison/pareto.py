"""Pareto smoothing (Vehtari et al. 2024) of many units' importance ratios at once.

It gives what ArviZ's ``psislw`` does, which takes a millisecond a unit in a Python loop.
"""

import numpy as np
from scipy.special import exprel, softmax

# The prior of the shape: worth this many draws, at this value.
_PRIOR_DRAWS, _PRIOR_SHAPE = 10, 0.5


def smooth_tails(log_ratios: np.ndarray, efficiency: float) -> tuple[np.ndarray, ...]:
    """Return where each unit's largest log ratios are, their smoothed values, and its Pareto k.

    The ratios are by (unit, draw). A tail with too many ties stays as it is, and its k is NaN.
    """
    count = log_ratios.shape[1]
    size = int(3 * np.sqrt(count / efficiency) if count * efficiency > 225 else count / 5)
    draws = np.argpartition(log_ratios, count - size - 1, axis=1)[:, -size - 1 :]
    draws = np.take_along_axis(draws, np.take_along_axis(log_ratios, draws, 1).argsort(axis=1), 1)
    logs = np.take_along_axis(log_ratios, draws, 1)
    ratios = np.exp(logs - logs[:, -1:])
    with np.errstate(all="ignore"):
        shape, scale = _fit_generalised_pareto(ratios[:, 1:] - ratios[:, :1])
        exponential = -np.log1p(-np.arange(0.5, size) / size)
        quantiles = ratios[:, :1] + scale * exponential * exprel(shape * exponential)
        smoothed = np.log(np.minimum(quantiles, 1)) + logs[:, -1:]
    return draws[:, 1:], np.where(np.isfinite(smoothed), smoothed, logs[:, 1:]), shape[:, 0]


def _fit_generalised_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return columns of the shape and scale of sorted rows, as Zhang and Stephens (2009) do.

    Their estimate of -shape / scale is its mean over a grid, weighted by the profile likelihood.
    """
    size = excess.shape[1]
    nodes, quartile = 30 + int(np.sqrt(size)), excess[:, int(size / 4 - 0.5), None]
    quartile = np.where(quartile > excess[:, :1], quartile, np.nan)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(nodes / np.arange(0.5, nodes))) / (3 * quartile)

    def shape_at(rate: np.ndarray) -> np.ndarray:
        return np.log1p(-rate * excess).mean(axis=1, keepdims=True)

    shapes = np.hstack([shape_at(node[:, None]) for node in grid.T])
    weights = softmax(size * (np.log(-grid / shapes) - shapes), axis=1)
    rate = np.sum(weights * grid, axis=1, keepdims=True)
    shape = shape_at(rate)
    return (size * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (size + _PRIOR_DRAWS), -shape / rate
