"""Coordinates for a design matrix that don't depend on the predictors' units or origins."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from zeromass.design.encoding import Encoding
from zeromass.design.matrices import Basis, Matrix, as_dense, dependent_columns
from zeromass.design.rows import blocks
from zeromass.design.standardising import ALIASED, Standardiser, ordered_terms

_FEWEST_CODED = 5


@dataclass(frozen=True)
class Scaling:
    """The map between raw coefficients and standardised ones.

    Attributes
    ----------
    standardising
        ``to_standard``, stored sparsely, so that a factor takes room in proportion to its levels.
    spreads
        The change in each centred column that its standardised coefficient is the effect of.
    intercepts
        Which columns stand for the level of the predictor. They add up to 1 in every row.
    max_abs
        Each raw column's largest size.
    coded
        The terms of several columns of which each row has at most one, such as a factor's.
        They are not centred for computing, so that one code a row can stand for them.
    """

    standardising: sparse.csc_array
    spreads: np.ndarray
    intercepts: np.ndarray
    max_abs: np.ndarray
    coded: tuple[slice, ...]

    @property
    def is_coded(self) -> np.ndarray:
        """Which columns belong to the terms in ``coded``."""
        mask = np.zeros(len(self.spreads), bool)
        for span in self.coded:
            mask[span] = True
        return mask

    @cached_property
    def to_standard(self) -> np.ndarray:
        """The matrix A with standardised coefficients ``A @ raw``."""
        return self.standardising.toarray(order="C")

    @cached_property
    def working_to_raw(self) -> np.ndarray:
        """The matrix T whose working columns, ``X @ T``, are standardised unless they are coded."""
        return self._working_to_raw.toarray(order="C")

    @cached_property
    def _working_to_raw(self) -> sparse.csc_array:
        coded = self.is_coded
        spread_out = sparse.eye_array(len(coded), format="csr")[np.flatnonzero(~coded)]
        uncoded = sparse.csc_array(_inverse_columns(self.standardising, ~coded)) @ spread_out
        return sparse.csc_array(uncoded + _diagonal(coded))

    @property
    def standard_to_working(self) -> np.ndarray:
        """The matrix that turns standardised coefficients into those of the working columns."""
        return self._to_working(np.ones(len(self.spreads), bool))

    def _to_working(self, chosen: np.ndarray) -> np.ndarray:
        coded = self.is_coded
        return _inverse_columns(self.standardising @ _diagonal(coded) + _diagonal(~coded), chosen)

    def working_bases(self, matrix: Matrix) -> Iterator[Basis]:
        """Yield the working columns of some rows: the dense ones, and then each coded term."""
        dense = np.flatnonzero(~self.is_coded)
        yield Basis(np.ascontiguousarray(self.working_to_raw[:, dense].T @ matrix.T).T, dense)
        for span in self.coded:
            block = matrix[:, span]
            codes = span.start + (block != 0) @ np.arange(block.shape[1])
            yield Basis(block.sum(axis=1)[:, None], codes[:, None])

    def working_gram(self, matrix: Matrix, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of products of the working columns."""
        return as_dense(self._working_gram(matrix, weights))

    def _working_gram(self, matrix: Matrix, weights: np.ndarray) -> Matrix:
        to_raw = self._working_to_raw.tocsr() if sparse.issparse(matrix) else self.working_to_raw
        gram = to_raw * 0.0
        for block in blocks(len(weights), matrix.size // len(weights)):
            working = matrix[block] @ to_raw
            gram += working.T @ (working * weights[block, None])
        return gram

    @classmethod
    def identity(cls, intercepts: np.ndarray) -> Scaling:
        """Return the scaling that changes nothing, for columns whose rows are not known."""
        ones = np.ones(len(intercepts))
        return cls(_diagonal(ones), ones, intercepts, ones, ())

    @classmethod
    def learn(
        cls, encoding: Encoding, matrix: Matrix, frame: pd.DataFrame, weights: np.ndarray
    ) -> Scaling:
        """Standardise the training matrix, and refuse one that is rank deficient."""
        size, share = matrix.shape[1], weights / weights.sum()
        terms, by_column = ordered_terms(encoding, frame), matrix
        if sparse.issparse(matrix):
            by_column = matrix.tocsc()
        intercepts = np.zeros(size, bool)
        for term in terms:
            if np.allclose(by_column[:, term.span].sum(axis=1), 1, 0, 1e-12):
                intercepts[term.span] = True
                break
        wide = (term for term in terms if len(term.columns) >= _FEWEST_CODED)
        coded = [term for term in wide if (by_column[:, term.span] != 0).sum(axis=1).max() == 1]
        standardiser = Standardiser(encoding.labels, terms, intercepts)
        lone = standardiser.add_all(by_column, share, coded)
        max_abs = as_dense(abs(by_column).max(axis=0)).ravel()
        spans = tuple(term.span for term in coded)
        scaling = cls(standardiser.matrix(), standardiser.spreads, intercepts, max_abs, spans)
        if not encoding.evaluator.legacy:  # It passed when it was fitted.
            widest = max((term.columns for term in lone), key=len, default=range(0))
            if aliased := scaling._first_aliased(matrix, share, widest):
                raise standardiser.aliased(*aliased)
        return scaling

    def _first_aliased(
        self, matrix: Matrix, share: np.ndarray, dummies: range
    ) -> tuple[int, np.ndarray] | None:
        """Return a column that is a combination of others, and those, if there is one.

        One factor's dummies don't overlap, so they are taken out of the other columns at once.
        """
        rest = np.ones(len(self.spreads), bool)
        rest[dummies] = False
        working, to_working = self._working_gram(matrix, share), self._to_working(rest)
        products, sizes = working @ to_working, working.diagonal()[~rest, None]
        whole, means = to_working.T @ products, products[~rest] / sizes
        gram = whole - products[~rest].T @ means
        column = next(dependent_columns(gram, ALIASED * np.diag(whole)), None)
        if column is None:
            return None
        slopes = np.linalg.lstsq(gram[:column, :column], gram[:column, column])[0]
        levels = (means[:, column] - means[:, :column] @ slopes) * np.sqrt(sizes[:, 0])
        loadings = np.append(slopes * np.sqrt(np.diag(whole)[:column]), levels)
        numbers = np.flatnonzero(rest)
        others = np.append(numbers[:column], dummies).astype(int)
        return numbers[column], np.sort(others[loadings**2 > 1e-12 * whole[column, column]])


def _diagonal(mask: np.ndarray) -> sparse.csc_array:
    at = np.flatnonzero(mask)
    return sparse.csc_array((np.ones(len(at)), (at, at)), (len(mask), len(mask)))


def _inverse_columns(matrix: sparse.csc_array, chosen: np.ndarray) -> np.ndarray:
    """Return some columns of the inverse of a matrix that is triangular in some order."""
    units = _diagonal(chosen)[:, np.flatnonzero(chosen)].toarray()
    if not chosen.any():
        return units
    # Inverted with a unit diagonal, so that the columns' units can't harm its accuracy.
    diagonal = matrix.diagonal()
    factors = splu(sparse.csc_array(matrix / diagonal), "NATURAL", diag_pivot_thresh=0)
    return factors.solve(units) / diagonal[:, None]
