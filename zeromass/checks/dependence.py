"""The correlation of neighbours' residuals."""

import numpy as np
from scipy import sparse

from zeromass.checks.discrepancies import Discrepancy, Fitted, as_if_refitted, ratio
from zeromass.checks.neighbours import Neighbours
from zeromass.checks.statistics import Statistic
from zeromass.design.rows import summing


class Dependence:
    """Correlates each unit's residual with those of the earlier units next to it.

    The earlier residuals are the data's, in a replicate too. So the sum is a martingale, and holds
    for a model that has an earlier response among its predictors.
    """

    def __init__(self, neighbours: Neighbours, amounts: bool) -> None:
        unit, later, earlier = neighbours.unit, neighbours.later, neighbours.earlier
        sizes, kinds = np.bincount(unit), ["zeros", "mean"] if amounts else ["zeros"]
        self._statistics = [Statistic(f"{kind}_in_{neighbours.within}") for kind in kinds]
        self._pooling = sparse.csr_array((summing(unit) / np.sqrt(sizes)).T)
        self._pairs = sparse.csr_array((np.ones(len(later)), (later, earlier)), [len(sizes)] * 2)
        self._as_later, self._as_earlier = self._pairs.sum(axis=1), self._pairs.sum(axis=0)

    def _residuals(self, kind: int, fitted: Fitted, y: np.ndarray) -> np.ndarray:
        """Return them by (unit, draw). The mean's are bounded, or two large ones would decide."""
        values = np.tanh(fitted.pearson(y) / 2) if kind else (y == 0) - fitted.prob_zero
        return self._pooling @ (values - values.mean(axis=1, keepdims=True)).T

    def at(self, fitted: Fitted, y: np.ndarray, replicate: np.ndarray) -> np.ndarray:
        """Return the correlations by (data or replicate, draw, statistic)."""
        found = np.empty((2, len(y), len(self._statistics)))
        for kind in range(len(self._statistics)):
            both = [self._residuals(kind, fitted, values) for values in (y, replicate)]
            past, squares = self._pairs @ both[0], self._as_earlier @ both[0] ** 2
            for source, own in enumerate(both):
                scale = np.sqrt(squares * (self._as_later @ own**2))
                found[source, :, kind] = ratio(np.einsum("ij,ij->j", own, past), scale)
        return found

    def conclude(self, sums: np.ndarray) -> dict[Statistic, Discrepancy]:
        """Return the correlation of the zeros, and that of the amounts."""
        return {
            statistic: Discrepancy(own[0].mean(), as_if_refitted(*own))
            for statistic, own in zip(self._statistics, np.moveaxis(sums, -1, 0), strict=True)
        }
