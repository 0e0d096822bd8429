"""Centre and scale a design's columns.

Each column is centred on the terms that it contains: ``x`` on the intercept, and ``a:x`` on the
intercept, ``a`` and ``x``. Centring on the mean alone would leave the prior of ``a`` dependent
on where x = 0 lies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from zeromass.design.cells import two_valued
from zeromass.design.encoding import Encoding
from zeromass.design.expressions import Expression, Uses
from zeromass.design.matrices import Matrix, vectors_of
from zeromass.design.rows import blocks, number_distinct
from zeromass.errors import DataError, listing

ALIASED = 1e-11


@dataclass(frozen=True)
class TermColumns:
    """The columns of one term, and what kind of term it is."""

    columns: range
    variables: frozenset[str]
    single: bool
    plain: bool
    discrete: bool

    @property
    def span(self) -> slice:
        """Its columns as a slice."""
        return slice(self.columns.start, self.columns.stop)


def ordered_terms(encoding: Encoding, frame: pd.DataFrame) -> list[TermColumns]:
    """Return the terms that have columns, each after those that it contains."""
    available, terms = set(frame.columns), []

    @cache
    def is_discrete(name: str) -> bool:
        return frame[name].dtype == "category" or two_valued(frame[name].to_numpy())

    for term, span in encoding.spans.items():
        uses = Uses()
        for expression in term:
            uses.update(expression.uses(available))
        discrete = all(name in uses.factors or is_discrete(name) for name in uses.columns)
        kind = frozenset(uses.columns), len(term) == 1, all(e.plain for e in term), discrete
        # Raw powers are centred on the lower ones, as they are when they are written out.
        pieces = [range(k, k + 1) for k in span] if any(map(_has_raw_powers, term)) else [span]
        terms += [TermColumns(piece, *kind) for piece in pieces if piece]
    return sorted(terms, key=lambda term: (len(term.variables), not term.plain))


def _has_raw_powers(expression: Expression) -> bool:
    return any(
        getattr(node, "value", False)
        for call in expression.calls("poly")
        for node in (*call.args[2:], *(item.value for item in call.keywords if item.arg == "raw"))
    )


class Standardiser:
    """Collects each column's spread, and its slopes on the standardised columns before it."""

    def __init__(self, labels: list[str], terms: list[TermColumns], intercepts: np.ndarray) -> None:
        self.labels, self.terms, self.intercepts = labels, terms, intercepts
        self.spreads, self._means = np.ones(len(labels)), np.zeros(len(labels))
        self._slopes: dict[TermColumns, tuple[list[int], np.ndarray]] = {}

    def add_all(
        self, matrix: Matrix, share: np.ndarray, coded: list[TermColumns]
    ) -> list[TermColumns]:
        """Standardise every column, and return the factors that have no part in another term."""
        lone = [term for term in coded if self._is_lone_factor(term, matrix[:, term.span])]
        for term in lone:
            self._add_dummies(term, matrix[:, term.span].T @ share)
        terms = [term for term in self.terms if term not in lone]
        if not sparse.issparse(matrix):
            self._add(terms, {term: matrix[:, term.span].T for term in terms}, share)
            return lone
        for family in _families(terms):  # Factors have few distinct rows, however many columns.
            own = matrix[:, [column for term in family for column in term.columns]].tocsr()
            cell, first = number_distinct(vectors_of(own), len(share))
            ends = np.cumsum([len(term.columns) for term in family])[:-1]
            raw = dict(zip(family, np.split(own[first].toarray().T, ends), strict=True))
            self._add(family, raw, np.bincount(cell, share))
        return lone

    def matrix(self) -> sparse.csc_array:
        """Return the matrix that turns raw coefficients into standardised ones."""
        size, levels = len(self.labels), np.flatnonzero(self.intercepts)
        others = np.flatnonzero(~self.intercepts)
        pieces = [(levels, others, np.tile(self._means[others], (len(levels), 1)))]
        pieces += [(np.array(m), np.array(t.columns), s) for t, (m, s) in self._slopes.items()]
        entries = [(self.spreads, np.arange(size), np.arange(size))]
        for rows, columns, block in pieces:
            entries.append((block.ravel(), rows.repeat(len(columns)), np.tile(columns, len(rows))))
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csc_array((values, tuple(places)), (size, size))

    def _is_lone_factor(self, term: TermColumns, columns: Matrix) -> bool:
        related = (
            other.variables <= term.variables or term.variables <= other.variables
            for other in self.terms
            if other is not term and (other.variables or not self.intercepts[other.span].all())
        )
        stored = columns.data if sparse.issparse(columns) else columns
        return term.discrete and not any(related) and bool(np.all((stored == 0) | (stored == 1)))

    def _add_dummies(self, term: TermColumns, shares: np.ndarray) -> None:
        """Do what ``_add`` would, from each level's share of the rows alone."""
        if not shares.all():
            raise self.aliased(term.columns[shares.argmin()], [])
        if not self.intercepts.any():
            self.spreads[term.span] = np.sqrt(shares)
        self._means[term.span] = shares

    def _add(
        self, terms: list[TermColumns], raw: dict[TermColumns, np.ndarray], share: np.ndarray
    ) -> None:
        """Standardise some terms, among which are all those that they contain."""
        standard, centred = dict[TermColumns, np.ndarray](), self.intercepts.any()
        for term in terms:
            if self.intercepts[term.span].all():
                standard[term] = raw[term]
                continue
            contained = [other for other in standard if other.variables <= term.variables]
            margins = [column for other in contained for column in other.columns]
            residuals = np.array(raw[term], order="C")
            sizes = [_root_mean_square(values, share) for values in residuals]
            stepped = [term.discrete or (term.single and two_valued(v)) for v in residuals]
            if centred:
                self._means[term.span] = residuals @ share
                residuals -= self._means[term.span, None]
            if margins:
                basis = np.concatenate([standard[other] for other in contained])
                self._slopes[term] = margins, _take_out(basis, residuals, share)
            for k, (column, residual) in enumerate(zip(term.columns, residuals, strict=True)):
                sd = _root_mean_square(residual, share)
                if not sd > ALIASED * sizes[k]:
                    others = margins or np.flatnonzero(self.intercepts).tolist()
                    raise self.aliased(column, others if sizes[k] else [])
                # A dummy keeps its step of 1, however rare it is.
                self.spreads[column] = np.ptp(residual) if stepped[k] and centred else sd
                residual /= self.spreads[column]
            standard[term] = residuals

    def aliased(self, column: int, others: Sequence[int] | np.ndarray) -> DataError:
        """Return the error for a column that is a combination of others."""
        term = next(term for term in self.terms if column in term.columns)
        cause = f"a combination of {listing(self.labels[k] for k in others)}"
        hint = (
            " If they are powers or products of a column far from 0, centre that column, as "
            "center(x) and poly(x, 2) do."
        )
        return DataError(
            f"The design is rank deficient: its column {self.labels[column]!r} is "
            f"{cause if len(others) else 'all zero'}, so the data can't tell their effects apart. "
            "Drop one of those terms, or merge levels that never occur together."
            + hint
            * (not term.discrete and not (term.plain and term.single))
        )


def _take_out(basis: np.ndarray, columns: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Subtract from each column its least-squares fit on the basis, and return the slopes."""
    weighted = basis * share
    slopes = np.linalg.lstsq(weighted @ basis.T, weighted @ columns.T)[0]
    for block in blocks(*columns.shape):
        columns[block] -= slopes[:, block].T @ basis
    return slopes


def _root_mean_square(values: np.ndarray, share: np.ndarray) -> float:
    return linalg.norm(values * np.sqrt(share), check_finite=False)  # It can't overflow.


def _families(terms: list[TermColumns]) -> list[list[TermColumns]]:
    """Return, for each largest set of variables, the terms that use no others."""
    sets = dict.fromkeys(term.variables for term in terms)
    largest = [own for own in sets if not any(own < other for other in sets)]
    return [[term for term in terms if term.variables <= own] for own in largest]
