"""Design matrices, dense or sparse."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

type Matrix = Any
"""A design matrix: an array, or a ``csr_array`` if it is large and mostly dummy columns."""


@dataclass(frozen=True)
class Basis:
    """How rows read a vector of coefficients u: row i is ``values[i] @ u[index[i]]``.

    ``index`` has the shape of ``values``, which makes the basis sparse. By default each row reads
    every coefficient.
    """

    values: Matrix
    index: Any = field(default_factory=lambda: slice(None))

    @property
    def is_sparse(self) -> bool:
        """Whether each row has coefficients of its own."""
        return np.ndim(self.index) == 2

    def times(self, u: Any) -> Any:
        """Return the rows' values, for a tensor or for an array by (draw, coefficient)."""
        if not self.is_sparse:
            return u[..., self.index] @ self.values.T
        pairs = zip(self.index.T, self.values.T, strict=True)
        return reduce(iadd, (u[..., index] * values for index, values in pairs))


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
        for stored in (matrix.indices, matrix.data):
            yield np.where(k < counts, stored[at], -1)


def block_diag(*matrices: np.ndarray) -> np.ndarray:
    """Return a block-diagonal array. SciPy's dense version spends a second importing any JAX."""
    return sparse.block_diag([sparse.coo_array(matrix) for matrix in matrices]).toarray()


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """Return lower-triangular factors of a stack of covariances, which may be singular."""
    sds = np.sqrt(np.einsum("...ii->...i", covariance))
    if covariance.shape[-1] == 1:
        return sds[..., None]
    scale = np.maximum(sds[..., None] * sds[..., None, :], np.finfo(float).tiny)
    return sds[..., None] * np.linalg.cholesky(covariance / scale + 1e-12 * np.eye(sds.shape[-1]))


def row_products(first: Matrix, second: Matrix) -> Matrix:
    """Return each column of one times each of the other, with the first's changing fastest."""
    shape = first.shape[0], first.shape[1] * second.shape[1]
    if not sparse.issparse(first):
        return (second[:, :, None] * first[:, None, :]).reshape(shape)
    own = np.diff(first.indptr).astype(np.intp)
    counts = own * np.diff(second.indptr)
    starts, rows = np.append(0, np.cumsum(counts)), np.repeat(np.arange(shape[0]), counts)
    slow, fast = np.divmod(np.arange(len(rows)) - starts[rows], own[rows])
    i, j = first.indptr[rows] + fast, second.indptr[rows] + slow
    columns = first.indices[i] + first.shape[1] * second.indices[j]
    return sparse.csr_array((first.data[i] * second.data[j], columns, starts), shape)


def dependent_columns(gram: np.ndarray, least: np.ndarray) -> Iterator[int]:
    """Yield, in order, the columns that are combinations of earlier ones.

    That is where the sum of squares that the earlier ones leave is not above ``least``.
    """
    factor, kept = np.zeros_like(gram), 0
    for column in range(len(gram)):  # Cholesky's steps, passing over those columns.
        own = factor[column, :kept]
        pivot = gram[column, column] - own @ own
        if not pivot > least[column]:
            yield column
            continue
        left = gram[column, column:] - factor[column:, :kept] @ own
        factor[column:, kept] = left / np.sqrt(pivot)
        kept += 1
