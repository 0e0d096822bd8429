"""An intrinsic CAR as exact conditionals, from a sparse factor of its precision."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from zeromass.distributions.kernel.compiler import Floats, cached

# The sd of a value that its parents fix.
_NONE = 1e-9


@cached
def _variances(starts: np.ndarray, parents: np.ndarray, weights: Floats, spreads: Floats) -> Floats:
    """Return each value's, by Takahashi's recursion: a value's parents are each other's too."""
    variances, covariances = spreads**2, np.zeros(weights.size)
    place = np.full(spreads.size, -1)
    for i in range(spreads.size):
        for at in range(starts[i], starts[i + 1]):
            place[parents[at]] = at
        for at in range(starts[i], starts[i + 1]):
            parent = parents[at]
            covariances[at] += weights[at] * variances[parent]
            for pair in range(starts[parent], starts[parent + 1]):
                other = place[parents[pair]]
                if other >= starts[i]:
                    covariances[at] += weights[other] * covariances[pair]
                    covariances[other] += weights[at] * covariances[pair]
        for at in range(starts[i], starts[i + 1]):
            variances[i] += weights[at] * covariances[at]
    return variances


class Intrinsic:
    """Values for the areas in ``order``, and then for each region's mean.

    Only differences within a region matter, so one of its areas is given a standard normal, which
    the mean takes out again. An island keeps it.
    """

    def __init__(self, adjacency: sparse.csr_array) -> None:
        self.region = csgraph.connected_components(adjacency, directed=False)[1]
        self._counts, size = np.bincount(self.region), len(self.region)
        anchors = np.bincount(np.unique(self.region, return_index=True)[1], minlength=size)
        precision = sparse.csc_array(
            csgraph.laplacian(adjacency) + sparse.diags_array(1.0 * anchors)
        )
        options = {"SymmetricMode": True}
        self._factor = splu(precision, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
        # What is eliminated last comes first.
        self.order = np.argsort(-self._factor.perm_c)
        lower = sparse.csr_array(sparse.tril(self._factor.L, -1).T)
        self._of_areas = -lower[::-1][:, ::-1]
        self._spreads = self._factor.U.diagonal()[::-1] ** -0.5

    @staticmethod
    def count_regions(adjacency: sparse.csr_array) -> int:
        """Return how many there are, islands among them."""
        return int(csgraph.connected_components(adjacency, directed=False)[0])

    @property
    def spreads(self) -> np.ndarray:
        """The conditional sds."""
        return np.append(self._spreads, np.full(len(self._counts), _NONE))

    @cached_property
    def weights(self) -> sparse.csr_array:
        """The parents' weights, by (value, parent)."""
        region, size = self.region[self.order], len(self.order)
        shares = (self._counts > 1)[region] / self._counts[region]
        means = sparse.csr_array((shares, (region, np.arange(size))))
        weights = sparse.vstack([self._of_areas, means], "csr")
        weights.resize(weights.shape[0], weights.shape[0])
        return weights

    @cached_property
    def scaling(self) -> np.ndarray:
        """For each area, the geometric mean of its region's variances about their mean."""
        own, counts = self._of_areas, self._counts[self.region]
        variances = _variances(own.indptr, own.indices, own.data, self._spreads)
        with_mean = self._factor.solve(1 / counts)
        of_mean = np.bincount(self.region, with_mean / counts)[self.region]
        left = np.where(counts > 1, variances[np.argsort(self.order)] - 2 * with_mean + of_mean, 1)
        return np.exp(np.bincount(self.region, np.log(left)) / self._counts)[self.region]

    @cached_property
    def scaled(self) -> sparse.csr_array:
        """The map from the values to each area's scaled distance from its region's mean."""
        size = len(self.order)
        parents = np.column_stack([np.argsort(self.order), size + self.region]).ravel()
        weights = np.outer(self.scaling**-0.5, [1, -1]).ravel()
        shape = size, size + len(self._counts)
        return sparse.csr_array((weights, parents, 2 * np.arange(size + 1)), shape)
