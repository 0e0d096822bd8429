"""Whether an average over draws is an estimate, or is set by a few of them."""

import numpy as np

# Fewer draws can't show a tail.
FEWEST_DRAWS = 100


def few_set_mean(mean: np.ndarray, sd: np.ndarray, width: np.ndarray, count: int) -> np.ndarray:
    """Say where the mean's Monte Carlo error is over a tenth of the bulk's size.

    That size is the mean's own, or for a quantity of either sign a normal's sd with this
    ``width`` of its 89% interval. An sd of up to 3 such sizes is ordinary for any ``count``.
    """
    limit = max(3.0, 0.1 * np.sqrt(count)) * np.maximum(np.abs(mean), width / 3.2)
    return ~((sd <= limit) & np.isfinite(mean)) & (count >= FEWEST_DRAWS)
