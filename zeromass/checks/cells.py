"""Split rows by the levels or bins of a column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.dtypes import plain_column
from zeromass.design.frames import is_missing, read_labels
from zeromass.errors import ModelError

_MOST_NUMERIC_LEVELS = 12
_BINS = 5
_MOST_LEVELS = 200


@dataclass(frozen=True)
class Cells:
    """Each row's cell. The one cell of all rows has no column."""

    column: str | None
    labels: list[str]
    codes: np.ndarray

    def take(self, rows: Any) -> Cells:
        """Return the cells of some rows."""
        return replace(self, codes=self.codes[rows])


def cells_of(column: pd.Series, count: int = _BINS, ties: str = "max") -> Cells:
    """Return a column's levels, or ``count`` quantile bins if it has many ordered values.

    ``ties`` is the rank that equal values take, as in pandas.
    """
    column = plain_column(column)
    missing = is_missing(column)
    present = column[~missing]
    is_date = pd.api.types.is_datetime64_any_dtype(present)
    is_ordered = is_date or pd.api.types.is_numeric_dtype(present)
    if is_ordered and present.nunique() > _MOST_NUMERIC_LEVELS:
        bins = (present.rank(pct=True, method=ties) * count - 1e-9).astype(int)
        codes = pd.factorize(bins, sort=True)[0]
        ends = present.groupby(codes).agg(["min", "max"])
        labels = _ranges(ends, is_date)
    else:
        levels = read_labels(present)
        codes, labels = levels.cat.codes.to_numpy(), [_label(one) for one in levels.cat.categories]
    if len(labels) > _MOST_LEVELS:
        raise ModelError(
            f"by={column.name!r} has {len(labels):,} levels, and the limit is {_MOST_LEVELS}. "
            "Merge them into fewer, in a new column."
        )
    every = np.full(len(column), len(labels), np.intp)
    every[~missing] = codes
    return Cells(str(column.name), labels + ["(missing)"] * bool(missing.any()), every)


def _label(level: Any) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def _ranges(ends: pd.DataFrame, is_date: bool) -> list[str]:
    """Name the bins, with no more digits than tell them apart."""
    for style in ("%Y-%m-%d", "") if is_date else (".4g", ".8g", ""):
        labels = [
            " to ".join(dict.fromkeys(f"{end:{style}}" for end in pair))
            for pair in ends.itertuples(index=False)
        ]
        if len(set(labels)) == len(labels):
            break
    return labels
