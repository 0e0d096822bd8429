"""Sum a predictor's columns once for each combination of their values, not once for each row.

Factors, ages and scores take few values. A row then reads one entry of a table for several of
them, so its cost follows neither the number of dummy columns nor, in full, the number of terms.
That halves the time of a whole fit of the freMTPL2 tariff in ``benchmarks/speed/insurance.py``.
"""

from dataclasses import dataclass, replace

import numpy as np
from pytensor.tensor import TensorVariable

from zeromass.compiler.terms import Column, Term, lower
from zeromass.design.rows import number_distinct
from zeromass.zeros.likelihood import Inputs, Likelihood, Quantity

_FEWEST_ROWS, _ROWS_PER_ENTRY = 4000, 16
# What reading by a code costs, in plain columns, and the least that a table must replace.
_CODED_COST, _WORTHWHILE = 5, 10


@dataclass
class _Table:
    columns: list[Column]
    entry: np.ndarray
    first: np.ndarray

    @classmethod
    def of(cls, column: Column, size: int) -> _Table:
        vectors = [vector for vector in (column.values, column.codes) if vector is not None]
        return cls([column], *number_distinct(vectors, size))

    @property
    def saves(self) -> int:
        return sum(1 if column.codes is None else _CODED_COST for column in self.columns)

    def join(self, other: _Table) -> _Table:
        both = number_distinct([self.entry * len(other.first) + other.entry], len(self.entry))
        return _Table(self.columns + other.columns, *both)


def _predictor(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    return inputs["predictor"] + 0.0


def filling(
    likelihood: Likelihood, columns: list[Column], slots: np.ndarray, value: Quantity = _predictor
) -> Term:
    """Return the term that puts each row's ``"predictor"``, or a function of it, in a slot."""
    kernel = lower(likelihood, value, ("predictor",), ("predictor",), (), ())
    return Term(kernel, np.ones(len(slots)), np.empty(0), [columns], [], slots)


def _pack(columns: list[Column], size: int) -> tuple[list[_Table], list[Column]]:
    """Return the tables that repay their cost, and the columns left over."""
    most, tables, rest = size // _ROWS_PER_ENTRY, list[_Table](), []
    singles = [_Table.of(column, size) for column in columns]
    # Those that save the most for the entries that they add go first.
    for single in sorted(singles, key=lambda table: np.log(len(table.first)) / table.saves):
        if len(single.first) > most:
            rest += single.columns
            continue
        for k, table in enumerate(tables):
            if len((joined := table.join(single)).first) <= most:
                tables[k] = joined
                break
        else:
            tables.append(single)
    kept = []
    for table in tables:
        if table.saves >= _WORTHWHILE:
            kept.append(table)
        else:
            rest += table.columns
    return kept, rest


def tabulate(terms: list[Term], likelihood: Likelihood, free: int) -> list[Term]:
    """Return terms with the same sum. Those that fill tables, from slot ``free``, come first."""
    fillers, shortened = [], []
    for term in terms:
        if len(term.weights) < _FEWEST_ROWS:
            shortened.append(term)
            continue
        predictors = []
        for columns in term.predictors:
            tables, rest = _pack(columns, len(term.weights))
            for table in tables:
                size, own = len(table.first), [c.take(table.first) for c in table.columns]
                fillers.append(filling(likelihood, own, free + np.arange(size)))
                rest.append(Column(free, None, table.entry))
                free += size
            predictors.append(rest)
        shortened.append(replace(term, predictors=predictors))
    return fillers + shortened
