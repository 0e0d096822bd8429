"""Columns of a design matrix, learnt from the training data and frozen for new data."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser import types
from scipy import sparse

from zeromass.design.cells import SeenCells, Values, empty_cells
from zeromass.design.evaluation import Evaluator
from zeromass.design.expressions import Expression
from zeromass.design.format_1 import lost_columns, shared_learning
from zeromass.design.matrices import Matrix, as_dense, row_products
from zeromass.design.terms import Term, parse_terms
from zeromass.design.values import refuse_undefined
from zeromass.errors import DataError, FormulaError

MOST_CELLS, MOST_COLUMNS, _MOST_CROSSED = 250_000_000, 5000, 8
# A matrix of this many cells is stored sparsely, if few of them can be other than 0.
SPARSE_FROM, _MOST_FILLED = 2_000_000, 1 / 3


@dataclass(frozen=True)
class Product:
    """Some columns of a term. A factor that is reduced leaves its level to an earlier term."""

    reduced: Mapping[Expression, bool]
    scale: float

    def names(self, values: Values) -> list[str]:
        """Return their labels."""
        each = [values[e].names(reduced) for e, reduced in self.reduced.items()]
        return [":".join(names[::-1]) or "Intercept" for names in product(*each[::-1])]

    def columns(self, values: Values, count: int, compact: bool) -> Matrix:
        """Return their values in ``count`` rows, sparse if ``compact``."""
        each = [values[e].columns(reduced, compact) for e, reduced in self.reduced.items()]
        if not each:
            each = [sparse.csr_array(np.ones((count, 1))) if compact else np.ones((count, 1))]
        with np.errstate(all="ignore"):
            columns = reduce(row_products, each)
            return columns if self.scale == 1 else self.scale * columns


@dataclass(frozen=True)
class Encoding:
    """A formula's columns, with the levels, knots and centres of the training data.

    Attributes
    ----------
    labels
        The columns' names.
    spans
        Each term's columns.
    kept
        Which of the products' columns there are, if empty cells leave some out.
    cells
        The cells seen, for each interaction that has empty ones.
    compact
        Whether its matrices are sparse.
    """

    evaluator: Evaluator
    products: Mapping[Term, list[Product]]
    compact: bool
    labels: list[str]
    spans: Mapping[Term, range]
    kept: np.ndarray | None = None
    cells: tuple[SeenCells, ...] = ()

    @classmethod
    def learn(
        cls, text: str, frame: pd.DataFrame, may_be_sparse: bool = False, legacy: int = False
    ) -> tuple[Encoding, Matrix]:
        """Return the encoding and the training matrix."""
        terms, evaluator = parse_terms(text, bool(legacy)), Evaluator(bool(legacy))
        expressions = _expressions(terms)
        if legacy:
            expressions = shared_learning(evaluator, expressions, frame, legacy)
        values = {expression: evaluator(expression, frame) for expression in expressions}
        compact = _is_sparse(terms, values, len(frame), may_be_sparse, bool(legacy))
        products = _products(terms, values)
        names = {t: [name for p in products[t] for name in p.names(values)] for t in terms}
        labels = [name for term in terms for name in names[term]]
        spans = spans_of(terms, map(len, names.values()))
        encoding = cls(evaluator, products, compact, labels, spans)
        if legacy:
            encoding = encoding._without(lost_columns(labels, values))
        else:
            redundant, cells = empty_cells(encoding.spans, values, encoding._cell_columns)
            encoding = replace(encoding._without(redundant), cells=tuple(cells))
            if twice := [label for label, count in Counter(labels).items() if count > 1]:
                raise FormulaError(
                    f"Two coefficients would be named {twice[0]!r}. Rename a column."
                )
        return encoding, encoding._matrix(values, frame.index)

    @property
    def expressions(self) -> list[Expression]:
        """What its terms multiply."""
        return _expressions(self.products)

    def encode(self, frame: pd.DataFrame) -> Matrix:
        """Return the matrix for other rows."""
        values = {e: self.evaluator(e, frame) for e in self.expressions}
        for cells in self.cells:
            cells.refuse_unseen(values, frame.index)
        return self._matrix(values, frame.index)

    def in_empty_cells(self, frame: pd.DataFrame) -> np.ndarray:
        """Say which rows have a combination of levels that can't be predicted."""
        found = np.zeros(len(frame), bool)
        for cells in self.cells:
            found |= cells.unseen({e: self.evaluator(e, frame) for e in cells.factors})
        return found

    def _without(self, columns: list[int]) -> Encoding:
        if not columns:
            return self
        kept = np.delete(np.arange(len(self.labels)), columns)
        sizes = (int(np.ptp(kept.searchsorted([s.start, s.stop]))) for s in self.spans.values())
        labels = [self.labels[column] for column in kept]
        return replace(self, labels=labels, spans=spans_of(self.spans, sizes), kept=kept)

    def _columns(self, terms: Iterable[Term], values: Values, count: int, compact: bool) -> Matrix:
        pieces = [p.columns(values, count, compact) for term in terms for p in self.products[term]]
        if not compact:
            matrix = np.empty((count, sum(piece.shape[1] for piece in pieces)))
            return np.concatenate(pieces, axis=1, out=matrix) if pieces else matrix
        matrix = sparse.hstack(pieces, format="csr")
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix

    def _cell_columns(self, terms: list[Term], values: Values) -> Matrix:
        count = next(iter(values.values())).columns(False, True).shape[0]
        return self._columns(terms, values, count, True)

    def _matrix(self, values: Values, index: pd.Index) -> Matrix:
        matrix = self._columns(self.products, values, len(index), self.compact)
        if self.kept is not None:
            matrix = matrix[:, self.kept] if self.compact else matrix.take(self.kept, axis=1)
        if not np.isfinite(matrix.data if self.compact else matrix).all():  # A product overflowed.
            column = int(np.argmax(~np.isfinite(abs(matrix).sum(axis=0))))
            refuse_undefined(self.labels[column], as_dense(matrix[:, [column]]), index)
        return matrix


def _expressions(terms: Iterable[Term]) -> list[Expression]:
    return list(dict.fromkeys(e for term in terms for e in term if not e.is_number))


def spans_of(terms: Iterable[Term], sizes: Iterable[int]) -> dict[Term, range]:
    """Return the columns of terms that have so many each."""
    ends = np.cumsum([0, *sizes])
    return {term: range(ends[k], ends[k + 1]) for k, term in enumerate(terms)}


def _products(terms: tuple[Term, ...], values: Values) -> dict[Term, list[Product]]:
    """Ask formulaic which factors each term must reduce, on one row of stand-ins."""
    by_alias = {f"v{k}": expression for k, expression in enumerate(values)}
    factors = {e: types.Factor(alias) for alias, e in by_alias.items()}
    formula = [
        types.Term(factors.get(e) or types.Factor(e.label, eval_method="literal") for e in term)
        for term in terms
    ]
    stand_ins = {
        alias: FactorValues(np.ones(1), kind="numerical", spans_intercept=values[e].spans_intercept)
        for alias, e in by_alias.items()
    }
    simple = formulaic.SimpleFormula(formula)
    spec = formulaic.ModelSpec(formula=simple, output="numpy", na_action="ignore")
    structure = spec.get_model_matrix(pd.DataFrame(index=[0]), stand_ins).model_spec.structure
    return {
        term: [
            Product({by_alias[f.factor.expr]: f.reduced for f in scoped.factors}, scoped.scale)
            for scoped in found.scoped_terms
        ]
        for term, found in zip(terms, structure, strict=True)
    }


def _is_sparse(
    terms: tuple[Term, ...], values: Values, count: int, allowed: bool, legacy: bool
) -> bool:
    """Say whether to store the matrix sparsely, and refuse one that is too large."""
    each = {":".join(e.label for e in t): [values[e] for e in t if e in values] for t in terms}
    widths = {name: math.prod(float(v.width) for v in own) for name, own in each.items()}
    columns = sum(widths.values())
    filled = sum(math.prod(float(v.filled) for v in own) for own in each.values())
    chosen = allowed and columns * count >= SPARSE_FROM and 0 < filled <= _MOST_FILLED * columns
    if legacy:
        return chosen
    if (filled if chosen else columns) * count > MOST_CELLS or columns > MOST_COLUMNS:
        raise DataError(
            f"The design would have about {columns:,.0f} columns and {count:,} rows "
            f"({8e-9 * columns * count:.1f} GB in full), most of them from "
            f"'{max(widths, key=widths.__getitem__)}'. The limits are {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} stored cells. Merge levels, or make that factor a group "
            "effect."
        )
    for name, own in each.items():  # Reducing them takes time that quadruples with each.
        if sum(value.spans_intercept for value in own) > _MOST_CROSSED:
            raise FormulaError(
                f"'{name}' crosses more than {_MOST_CROSSED} factors. Join them into one column, "
                "or make their combination a group effect."
            )
    return chosen
