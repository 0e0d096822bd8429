"""Whether the scores vary more than the model allows, beyond doubt.

A false alarm on small data would widen a right model by much, so the tests are strict. Each
takes a sum of squares for lognormal, which has a longer tail than any of them.
"""

import numpy as np
from scipy.stats import norm

from zeromass.inference.robust.sandwich import Sandwich

_FALSE_ALARM_RATE = 0.001
# Up to this ratio of variances, a 95% interval still holds 93% of the time.
_LEAST_RATIO = 1.15


def _exceeds(observed: np.ndarray, expected: np.ndarray, squared_cv: np.ndarray) -> bool:
    spread = np.sqrt(np.log1p(squared_cv))
    limit = np.exp(norm.isf(_FALSE_ALARM_RATE / len(observed)) * spread - spread**2 / 2)
    return bool(np.any(observed > expected * np.maximum(limit, _LEAST_RATIO)))


def rows_vary_too_much(sandwich: Sandwich, rng: np.random.Generator) -> bool:
    """Say so if any coefficient's variance, summed over rows, is beyond the model's own range."""
    second, fourth = sandwich.simulated_moments(rng)
    expected = np.maximum(second, np.diag(sandwich.expected_of_rows))
    expected = np.maximum(expected, 1e-6 * np.diag(sandwich.claimed))
    squared_cv = fourth / np.maximum(second, 1e-150) ** 2
    return _exceeds(np.diag(sandwich.of_rows(jackknife=False)), expected, squared_cv)


def clusters_vary_too_much(sandwich: Sandwich, cluster: np.ndarray) -> bool:
    """Say so of the sum over clusters, beyond what their rows account for one by one."""
    influences, expected = sandwich.of_clusters(cluster, jackknife=False)
    squares, count = np.square(influences), influences.shape[1]
    observed = np.maximum(squares.sum(axis=1).mean(axis=0), 1e-150)
    by_row = np.diag(sandwich.of_rows(jackknife=False) - sandwich.expected_of_rows)
    expected = np.maximum(np.diag(expected), 1e-6 * np.diag(sandwich.claimed))
    # What unknown states take from the information is itself noisy, so it goes on both sides.
    missing = np.vecdot(sandwich.claimed @ sandwich.missing_information, sandwich.claimed)
    squared_cv = np.square(squares).sum(axis=1).mean(axis=0) / observed**2 - 1 / count
    expected += np.maximum(by_row, 0) + missing
    return _exceeds(observed + missing, expected, np.maximum(squared_cv, 2 / count))
