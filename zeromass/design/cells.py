"""Interactions with empty cells: which columns those leave nothing to estimate, and which rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from zeromass.design.expressions import Expression
from zeromass.design.matrices import Matrix, as_dense, dependent_columns
from zeromass.design.rows import number_distinct
from zeromass.design.terms import Term
from zeromass.design.values import Labels, Numbers
from zeromass.errors import DataError, in_words, rows_of

type Values = Mapping[Expression, Numbers | Labels]

# Contrasts are exactly dependent or clearly not, so this only has to clear rounding.
_DEPENDENT = 1e-9


class EmptyCellError(DataError):
    """Rows to predict have a combination of levels that no fitted row has.

    Attributes
    ----------
    rows : ndarray of bool
        Which rows of the frame are in an empty cell of any interaction, in any formula.
    """

    rows: np.ndarray


@dataclass(frozen=True)
class SeenCells:
    """The combinations of some factors' levels that the training rows have."""

    factors: tuple[Expression, ...]
    seen: pd.MultiIndex

    def unseen(self, values: Values) -> np.ndarray:
        """Say which rows have another combination."""
        cells = pd.MultiIndex.from_arrays([_keys(values[factor]) for factor in self.factors])
        return self.seen.get_indexer(cells) < 0

    def refuse_unseen(self, values: Values, index: pd.Index) -> None:
        """Refuse rows with another combination."""
        if not (unseen := self.unseen(values)).any():
            return
        shown = [_shown(values[factor])[unseen] for factor in self.factors]
        cells = pd.Series(list(zip(*shown, strict=True)), index[unseen])
        error = EmptyCellError(
            f"No fitted row has the combination of {in_words([f.label for f in self.factors])} in "
            f"{rows_of(cells, np.ones(len(cells), bool))}, so their interaction there is unknown. "
            "Leave such rows out, or fit without that interaction."
        )
        error.rows = unseen
        raise error


def _keys(value: Numbers | Labels) -> np.ndarray:
    return value.codes if isinstance(value, Labels) else value.values[:, 0]


def _shown(value: Numbers | Labels) -> np.ndarray:
    levels = value.levels[value.codes] if isinstance(value, Labels) else _keys(value)
    return np.asarray(levels).astype(object)


def two_valued(values: np.ndarray) -> bool:
    """Say whether there are at most two distinct values."""
    return bool(np.all((values == values.min()) | (values == values.max())))


def _is_discrete(value: Numbers | Labels) -> bool:
    if isinstance(value, Labels):
        return True
    return value.width == 1 and two_valued(value.values) and np.ptp(value.values) > 0


def empty_cells(
    spans: Mapping[Term, range], values: Values, build: Callable[[list[Term], Values], Matrix]
) -> tuple[list[int], list[SeenCells]]:
    """Return the columns of interactions that empty cells make redundant, and the cells seen.

    ``spans`` has each term's columns, and ``build`` returns those of some terms.
    """
    members = {term: frozenset(e for e in term if not e.is_number) for term in spans}
    crossed = {e for own in members.values() if len(own) > 1 for e in own}
    discrete = {e for e in crossed if _is_discrete(values[e])}
    redundant: set[int] = set()
    found: list[SeenCells] = []
    done: set[Term] = set()
    for term in reversed(list(spans)):  # An interaction settles all those that it contains.
        factors = tuple(e for e in term if e in discrete)
        if len(factors) < 2 or term in done:
            continue
        keys = [_keys(values[factor]) for factor in factors]
        first = number_distinct(keys, len(keys[0]))[1]
        counts = (values[e].width if isinstance(values[e], Labels) else 2 for e in factors)
        if len(first) == math.prod(counts):
            continue
        family = [other for other in spans if members[other] <= members[term]]
        done.update(family)
        optional = {c for t in family if len(members[t] & discrete) > 1 for c in spans[t]}
        columns = np.array([column for other in family for column in spans[other]], int)
        own_values = {e: values[e] for e in members[term]}
        generic = _generic_rows(own_values, discrete, first, len(columns))
        if own := optional & set(columns[_dependent(build(family, generic))].tolist()):
            redundant |= own
            found.append(SeenCells(factors, pd.MultiIndex.from_arrays([k[first] for k in keys])))
    return sorted(redundant), found


def _generic_rows(
    values: Values, discrete: set[Expression], first: np.ndarray, width: int
) -> Values:
    """Return rows for each cell in which other numbers are unrelated, so only cells can alias."""
    others = [e for e in values if e not in discrete]
    copies = min(math.prod(values[e].width + 1 for e in others), width) + 2 * len(others)
    generic = {e: value.take(np.repeat(first, copies)) for e, value in values.items()}
    rng = np.random.default_rng(0)
    for expression in sorted(generic, key=lambda e: e.label):
        if not isinstance(value := generic[expression], Numbers):
            continue
        if expression in discrete:  # Two years, so far from 0, would look dependent.
            low, high = rng.uniform(1, 2, 2)
            drawn = np.where(value.values == value.values.min(), -low, high) * (value.values != 0)
        else:
            drawn = rng.normal(size=value.values.shape)
            drawn += (1 / value.width - drawn.mean(axis=1, keepdims=True)) * value.spans_intercept
        generic[expression] = replace(value, values=drawn)
    return generic


def _dependent(matrix: Matrix) -> list[int]:
    gram = as_dense(matrix.T @ matrix)
    return list(dependent_columns(gram, _DEPENDENT * np.diag(gram)))
