"""Design matrices, dense or sparse."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

type Matrix = Any
"""A design matrix: an array, or a ``csr_array`` if it is large and mostly dummy columns."""


def as_dense(matrix: Matrix) -> np.ndarray:
    """Return a matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def vectors_of(matrix: Matrix) -> Iterator[np.ndarray]:
    """Yield vectors that are all equal in two rows only if those rows of the matrix are."""
    if not sparse.issparse(matrix):
        yield from matrix.T
        return
    counts = np.diff(matrix.indptr)
    for k in range(counts.max(initial=0)):  # The column and the value of each row's k-th entry.
        at = np.minimum(matrix.indptr[:-1] + k, matrix.nnz - 1)
        yield from (
            np.where(k < counts, stored[at], -1) for stored in (matrix.indices, matrix.data)
        )


def block_diag(*matrices: np.ndarray) -> np.ndarray:
    """Return a block-diagonal array. SciPy's dense version spends a second importing any JAX."""
    return sparse.block_diag([sparse.coo_array(matrix) for matrix in matrices]).toarray()
