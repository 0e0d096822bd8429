"""Coordinates for a design matrix that don't depend on the predictors' units or origins.

Each column is centred on the terms that it contains: ``x`` on the intercept, and ``a:x`` on the
intercept, ``a`` and ``x``. Centring on the mean alone would leave the prior of ``a`` dependent
on where x = 0 lies.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor

from zeromass.design.encoding import Encoding
from zeromass.design.formula import term_uses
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

    @classmethod
    def learn(
        cls, encoding: Encoding, matrix: np.ndarray, frame: pd.DataFrame, weights: np.ndarray
    ) -> "Scaling":
        """Standardise the training matrix, and refuse one that is rank deficient."""
        size, share = matrix.shape[1], weights / weights.sum()
        to_standard, spreads = np.zeros((size, size)), np.ones(size)
        standard = np.empty_like(matrix, order="F")
        terms = _terms(encoding, frame)
        intercepts = np.zeros(size, bool)
        for term in terms:
            if term.columns and np.allclose(matrix[:, term.columns].sum(axis=1), 1, 0, 1e-12):
                intercepts[term.columns] = True
                break
        for position, term in enumerate(terms):
            margins = [
                column
                for earlier in terms[:position]
                if earlier.variables <= term.variables
                for column in earlier.columns
            ]
            for column in term.columns:
                values = matrix[:, column]
                if intercepts[column]:
                    standard[:, column], to_standard[column, column] = values, 1.0
                    continue
                residual = values
                if intercepts.any():
                    to_standard[intercepts, column] = share @ values
                    residual = values - share @ values
                if margins:
                    weighted = standard[:, margins].T * share
                    slopes = np.linalg.lstsq(weighted @ standard[:, margins], weighted @ residual)[
                        0
                    ]
                    to_standard[margins, column] += slopes
                    residual = residual - standard[:, margins] @ slopes
                sd = np.sqrt(share @ residual**2)
                if not sd > _ALIASED * np.sqrt(share @ values**2):
                    raise _aliased(encoding.labels, column, margins or np.flatnonzero(intercepts))
                # A dummy keeps its step of 1, however rare it is.
                stepped = term.discrete or (term.single and _two_valued(values))
                spreads[column] = np.ptp(residual) if stepped and intercepts.any() else sd
                standard[:, column] = residual / spreads[column]
                to_standard[column, column] = spreads[column]
        _check_rank(encoding.labels, standard, share)
        coded = tuple(
            slice(term.columns[0], term.columns[-1] + 1)
            for term in terms
            if len(term.columns) >= _FEWEST_CODED
            and np.count_nonzero(matrix[:, term.columns], axis=1).max() == 1
        )
        return cls(to_standard, spreads, intercepts, np.abs(matrix).max(axis=0), coded)


@dataclass(frozen=True)
class _Term:
    columns: list[int]
    variables: frozenset[str]
    single: bool
    plain: bool
    discrete: bool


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


def _check_rank(labels: list[str], standard: np.ndarray, share: np.ndarray) -> None:
    gram = (standard.T * share) @ standard
    scale = np.sqrt(np.diag(gram))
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
