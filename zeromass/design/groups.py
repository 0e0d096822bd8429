"""Grouping columns: their levels in training, and the codes of any rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.frames import (
    fold,
    is_missing,
    read_labels,
    refuse_near_duplicates,
    require_columns,
)
from zeromass.design.rows import number_distinct
from zeromass.errors import ModelError, refuse_rows


@dataclass(frozen=True)
class Grouping:
    """The groups that one or more columns define.

    Attributes
    ----------
    keys
        Each level's labels as text, a column for each grouping column.
    labels
        The levels as results show them.
    """

    columns: tuple[str, ...]
    keys: pd.MultiIndex
    labels: pd.Index

    @property
    def name(self) -> str:
        """Its name in formulas and results."""
        return ":".join(self.columns)

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def learn(cls, columns: tuple[str, ...], frame: pd.DataFrame) -> tuple["Grouping", np.ndarray]:
        """Return the grouping of a frame, and each row's level."""
        read = [read_labels(frame[name]) for name in columns]
        for name, labels in zip(columns, read, strict=True):
            refuse_near_duplicates(frame[name], labels, 'say so with .astype("category")')
        codes, first = number_distinct((labels.cat.codes.to_numpy() for labels in read), len(frame))
        order = np.lexsort([labels.cat.codes.to_numpy()[first] for labels in reversed(read)])
        levels = [pd.Index(np.asarray(labels.iloc[first[order]])) for labels in read]
        keys = pd.MultiIndex.from_arrays([level.astype(str) for level in levels])
        shown = levels[0] if len(columns) == 1 else pd.Index([":".join(key) for key in keys])
        return cls(columns, keys, shown.rename(":".join(columns))), np.argsort(order)[codes]

    def is_in(self, frame: pd.DataFrame) -> bool:
        """Say whether a frame has its columns."""
        return set(self.columns) <= set(frame.columns)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's level. New groups are numbered from ``len(self)`` on."""
        found, codes = self.learn(self.columns, frame)
        position = self.keys.get_indexer(found.keys)
        new = position < 0
        if new.any() and not any(frame[name].dtype == "category" for name in self.columns):
            known = {fold(":".join(key)) for key in self.keys}
            refuse_rows(
                pd.Series(found.labels[codes], frame.index),
                (new & [fold(":".join(key)) in known for key in found.keys])[codes],
                f"{self.name!r} differs from a known group only by case or outer spaces",
                'Correct it. If it is a new group, say so with .astype("category").',
            )
        position[new] = len(self) + np.arange(new.sum())
        return position[codes]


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
        refuse_rows(
            frame[column], is_missing(frame[column]), problem, "Fill them in, and fit again."
        )
    grouping, codes = Grouping.learn(columns, frame)
    return grouping.labels, codes
