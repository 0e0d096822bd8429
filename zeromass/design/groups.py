"""Grouping columns: their levels in training, and the codes of any rows."""

import re
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from zeromass.design.frames import is_missing, read_labels, require_columns
from zeromass.design.labels import (
    LOOKALIKE,
    fold,
    refuse_near_duplicates,
    refuse_rounded_labels,
    spelled_as,
)
from zeromass.design.rows import number_distinct
from zeromass.errors import DataError, ModelError, refuse_rows

_DECLARE = 'say so with .astype("category")'


@dataclass(frozen=True)
class Grouping:
    """The groups that one or more columns define.

    Attributes
    ----------
    keys
        Each level's labels as text, a column for each grouping column.
    labels
        The levels as results show them.
    beside
        The columns that it was learnt beside, which are not misspellings of its own.
    numeric
        Those of its columns whose labels are numbers.
    """

    columns: tuple[str, ...]
    keys: pd.MultiIndex
    labels: pd.Index
    beside: frozenset[str] = frozenset()
    numeric: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        """Its name in formulas and results."""
        return ":".join(self.columns)

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def learn(cls, columns: tuple[str, ...], frame: pd.DataFrame) -> tuple[Grouping, np.ndarray]:
        """Return the grouping of a frame, and each row's level."""
        read = [read_labels(frame[name]) for name in columns]
        for name, labels in zip(columns, read, strict=True):
            refuse_rounded_labels(frame[name])
            refuse_near_duplicates(frame[name], labels, _DECLARE)
        codes, first = _combinations(read)
        levels = [pd.Index(np.asarray(labels.iloc[first])) for labels in read]
        keys = pd.MultiIndex.from_arrays([level.astype(str) for level in levels])
        shown = levels[0] if len(columns) == 1 else pd.Index([":".join(key) for key in keys])
        numeric = frozenset(compress(columns, map(is_numeric_dtype, levels)))
        shown = shown.rename(":".join(columns))
        return cls(columns, keys, shown, frozenset(frame.columns), numeric), codes

    def is_in(self, frame: pd.DataFrame) -> bool:
        """Say whether a frame has its columns. Refuse one that is misplaced or misnamed."""
        absent = [name for name in self.columns if name not in frame.columns]
        for name in absent:
            remedies = {
                **{n: f"Rename the column {n!r}" for n in frame.columns if n not in self.beside},
                **dict.fromkeys(frame.index.names, "Move it out of the index with .reset_index()"),
            }
            for other, remedy in remedies.items():
                if isinstance(other, str) and _bare(other) == _bare(name):
                    raise DataError(
                        f"The new rows have {other!r}, but no column {name!r}. {remedy} to predict "
                        "for those groups, or drop it for the average over all groups."
                    )
        return not absent

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's level. New groups are numbered from ``len(self)`` on."""
        read = [read_labels(frame[name]) for name in self.columns]
        codes, first = _combinations(read)
        keys = []
        for name, labels, known in zip(self.columns, read, self.keys.levels, strict=True):
            text = _checked_text(frame[name], labels, known, name in self.numeric)
            keys.append(text[labels.cat.codes.to_numpy()[first]])
        position = self.keys.get_indexer(pd.MultiIndex.from_arrays(keys))
        new = position < 0
        position[new] = len(self) + np.arange(new.sum())
        return position[codes]


def _bare(name: str) -> str:
    return re.sub(r"[ _.]", "", fold(name))


def _combinations(read: list[pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's combination of labels, numbered in their order, and a row of each."""
    columns = [labels.cat.codes.to_numpy() for labels in read]
    codes, first = number_distinct(columns, len(columns[0]))
    order = np.lexsort([column[first] for column in reversed(columns)])
    return np.argsort(order)[codes], first[order]


def _checked_text(column: pd.Series, labels: pd.Series, known: pd.Index, numeric: bool) -> pd.Index:
    """Return the levels of new rows as text, unless one that is new looks like a slip."""
    text = spelled_as(labels, known, numeric)
    new = ~text.isin(known)
    if new.any() and not isinstance(column.dtype, pd.CategoricalDtype):
        codes = labels.cat.codes.to_numpy()
        alike = (new & text.map(fold).isin(known.map(fold)))[codes]
        problem = f"{column.name!r} differs from a known group {LOOKALIKE}"
        refuse_rows(labels, alike, problem, f"Correct it. If it is a new group, {_DECLARE}.")
        refuse_rounded_labels(column[new[codes]])
        refuse_near_duplicates(column, labels[new[codes]].cat.remove_unused_categories(), _DECLARE)
    return text


def lies_within(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Say, for each row, whether its whole inner group has one outer code."""
    one = np.zeros(inner.max() + 1, outer.dtype)
    one[inner] = outer
    return np.bincount(inner, one[inner] != outer)[inner] == 0


def group_columns(name: str, frame: pd.DataFrame) -> tuple[str, ...]:
    """Return the columns behind a grouping's name: itself, or those between its colons."""
    return (name,) if name in frame.columns else tuple(part.strip() for part in name.split(":"))


def group_rows(frame: pd.DataFrame, argument: str, name: Any) -> tuple[pd.Index, np.ndarray]:
    """Return the levels of the grouping that an argument names, and each row's."""
    if not isinstance(name, str):
        raise ModelError(f"{argument}= takes a column's name, not a {type(name).__name__}.")
    columns = group_columns(name, frame)
    require_columns(frame, columns, f"{argument}=")
    for column in columns:
        problem = f"{argument}={name!r} needs every row's group, but {column!r} is missing"
        values = frame[column]
        refuse_rows(values, is_missing(values), problem, "Fill them in, and fit again.")
    grouping, codes = Grouping.learn(columns, frame)
    return grouping.labels, codes
