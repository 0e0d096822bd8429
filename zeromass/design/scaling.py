"""Coordinates for a design matrix that don't depend on the predictors' units or origins.

Each column is centred on the terms that it contains: ``x`` on the intercept, and ``a:x`` on the
intercept, ``a`` and ``x``. Centring on the mean alone would leave the prior of ``a`` dependent
on where x = 0 lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from scipy import linalg, sparse

from zeromass.design.encoding import Encoding
from zeromass.design.formula import term_uses
from zeromass.design.matrices import Matrix, as_dense, vectors_of
from zeromass.design.rows import blocks, number_distinct
from zeromass.errors import DataError, listing

_ALIASED = 1e-11
_FEWEST_CODED = 5


@dataclass(frozen=True)
class Scaling:
    """The map between raw coefficients and standardised ones.

    Attributes
    ----------
    to_standard
        The matrix A with standardised coefficients ``A @ raw``.
    spreads
        The change in each centred column that its standardised coefficient is the effect of.
    intercepts
        Which columns stand for the level of the predictor. They add up to 1 in every row.
    reaches
        Each raw column's largest size.
    coded
        The terms of several columns of which each row has at most one, such as a factor's.
        They are not centred for computing, so that one code a row can stand for them.
    """

    to_standard: np.ndarray
    spreads: np.ndarray
    intercepts: np.ndarray
    reaches: np.ndarray
    coded: tuple[slice, ...]

    @property
    def is_coded(self) -> np.ndarray:
        """Which columns belong to the terms in ``coded``."""
        mask = np.zeros(len(self.spreads), bool)
        for span in self.coded:
            mask[span] = True
        return mask

    @cached_property
    def working_to_raw(self) -> np.ndarray:
        """The matrix T whose working columns, ``X @ T``, are standardised unless they are coded."""
        # Inverted with a unit diagonal, so that the columns' units can't harm its accuracy.
        to_raw = np.linalg.inv(self.to_standard / self.spreads) / self.spreads[:, None]
        return np.where(self.is_coded, np.eye(len(to_raw)), to_raw)

    @property
    def standard_to_working(self) -> np.ndarray:
        """The matrix that turns standardised coefficients into those of the working columns."""
        return np.linalg.inv(np.where(self.is_coded, self.to_standard, np.eye(len(self.spreads))))

    def working_gram(self, matrix: Matrix, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of products of the working columns."""
        to_raw, gram = self.working_to_raw, np.zeros_like(self.to_standard)
        to_raw = sparse.csr_array(to_raw) if sparse.issparse(matrix) else to_raw
        for block in blocks(len(weights), matrix.size // len(weights)):
            working = matrix[block] @ to_raw
            gram += as_dense(working.T @ (working * weights[block, None]))
        return gram

    @classmethod
    def learn(
        cls, encoding: Encoding, matrix: Matrix, frame: pd.DataFrame, weights: np.ndarray
    ) -> "Scaling":
        """Standardise the training matrix, and refuse one that is rank deficient."""
        size, share = matrix.shape[1], weights / weights.sum()
        terms, by_column = _terms(encoding, frame), matrix
        if sparse.issparse(matrix):
            by_column = matrix.tocsc()
        intercepts = np.zeros(size, bool)
        for term in terms:
            if term.columns and np.allclose(by_column[:, term.span].sum(axis=1), 1, 0, 1e-12):
                intercepts[term.columns] = True
                break
        coded = tuple(
            term.span
            for term in terms
            if len(term.columns) >= _FEWEST_CODED
            and (by_column[:, term.span] != 0).sum(axis=1).max() == 1
        )
        reaches = as_dense(abs(by_column).max(axis=0)).ravel()
        scaling = cls(np.zeros((size, size)), np.ones(size), intercepts, reaches, coded)
        for family, raw, shares in _dense_pieces(terms, by_column, share):
            scaling._standardise(family, raw, shares, encoding.labels)
        to_working = scaling.standard_to_working
        _check_rank(
            encoding.labels, to_working.T @ scaling.working_gram(matrix, share) @ to_working
        )
        return scaling

    def _standardise(
        self, terms: list["_Term"], raw: dict[int, np.ndarray], share: np.ndarray, labels: list[str]
    ) -> None:
        """Fill in the columns of some terms, among which are all those that they contain."""
        standard, intercepts = dict[int, np.ndarray](), self.intercepts
        for position, term in enumerate(terms):
            contained = (t for t in terms[:position] if t.variables <= term.variables)
            margins = [column for earlier in contained for column in earlier.columns]
            if margins:
                basis = np.array([standard[column] for column in margins])
                weighted = basis * share
                gram = weighted @ basis.T
            for column in term.columns:
                values, entries = np.ascontiguousarray(raw[column]), self.to_standard[:, column]
                entries[:] = 0.0
                if intercepts[column]:
                    standard[column], entries[column] = values, 1.0
                    continue
                residual = values
                if intercepts.any():
                    entries[intercepts] = share @ values
                    residual = values - share @ values
                if margins:
                    slopes = np.linalg.lstsq(gram, weighted @ residual)[0]
                    entries[margins] += slopes
                    residual = residual - slopes @ basis
                sd = _root_mean_square(residual, share)
                if not sd > _ALIASED * _root_mean_square(values, share):
                    raise _aliased(labels, column, margins or np.flatnonzero(intercepts))
                # A dummy keeps its step of 1, however rare it is.
                stepped = term.discrete or (term.single and _two_valued(values))
                self.spreads[column] = np.ptp(residual) if stepped and intercepts.any() else sd
                standard[column] = residual / self.spreads[column]
                entries[column] = self.spreads[column]


def _root_mean_square(values: np.ndarray, share: np.ndarray) -> float:
    return linalg.norm(values * np.sqrt(share), check_finite=False)  # It can't overflow.


@dataclass(frozen=True)
class _Term:
    columns: list[int]
    variables: frozenset[str]
    single: bool
    plain: bool
    discrete: bool

    @property
    def span(self) -> slice:
        return slice(self.columns[0], self.columns[-1] + 1)


def _families(terms: list[_Term]) -> list[list[_Term]]:
    """Return, for each largest set of variables, the terms that use no others."""
    sets = dict.fromkeys(term.variables for term in terms)
    largest = [own for own in sets if not any(own < other for other in sets)]
    return [[term for term in terms if term.variables <= own] for own in largest]


def _dense_pieces(
    terms: list[_Term], matrix: Matrix, share: np.ndarray
) -> Iterator[tuple[list[_Term], dict[int, np.ndarray], np.ndarray]]:
    """Yield terms that can be standardised on their own, with their columns and rows' shares."""
    if not sparse.issparse(matrix):
        yield terms, dict(enumerate(matrix.T)), share
        return
    for family in _families(terms):  # Factors have few distinct rows, however many columns.
        columns = [column for term in family for column in term.columns]
        own = matrix[:, columns].tocsr()
        cell, first = number_distinct(vectors_of(own), len(share))
        raw = dict(zip(columns, own[first].toarray().T, strict=True))
        yield family, raw, np.bincount(cell, share)


def _two_valued(values: np.ndarray) -> bool:
    return bool(np.all((values == values.min()) | (values == values.max())))


def _terms(encoding: Encoding, frame: pd.DataFrame) -> list[_Term]:
    """Return the terms, each after those that it contains."""
    terms = []
    for term, columns in encoding.spec.term_indices.items():
        uses = term_uses(term, set(frame.columns))
        discrete = all(
            name in uses.factors or frame[name].dtype == "category" or _two_valued(frame[name])
            for name in uses.columns
        )
        plain = all(factor.eval_method is not Factor.EvalMethod.PYTHON for factor in term.factors)
        terms.append(
            _Term(columns, frozenset(uses.columns), len(term.factors) == 1, plain, discrete)
        )
    return sorted(terms, key=lambda term: (len(term.variables), not term.plain))


def _check_rank(labels: list[str], gram: np.ndarray) -> None:
    scale = np.sqrt(np.abs(np.diag(gram)))
    gram /= np.maximum(np.outer(scale, scale), np.finfo(float).tiny)
    residual = gram.copy()
    for column in range(len(gram)):  # Gaussian elimination finds the first dependent column.
        pivot = residual[column, column]
        if pivot < _ALIASED:
            loadings = np.linalg.solve(gram[:column, :column], gram[:column, column])
            raise _aliased(labels, column, np.flatnonzero(np.abs(loadings) > 1e-6))
        below = residual[column + 1 :, column]
        residual[column + 1 :, column + 1 :] -= np.outer(below, below / pivot)


def _aliased(labels: list[str], column: int, others: list[int] | np.ndarray) -> DataError:
    cause = f"a combination of {listing(labels[i] for i in others)}" if len(others) else "all zero"
    return DataError(
        f"The design is rank deficient: its column {labels[column]!r} is {cause}, so the data "
        "can't tell their effects apart. Drop one of those terms, or merge levels that never "
        "occur together."
    )
