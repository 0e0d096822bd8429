"""Rows of data as arrays: what the likelihood is evaluated on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class PartRows:
    """One linear predictor's design matrix and offset."""

    matrix: np.ndarray
    offset: np.ndarray | None = None

    def take(self, rows: Any) -> "PartRows":
        """Return some of the rows."""
        return PartRows(self.matrix[rows], None if self.offset is None else self.offset[rows])

    def columns(self) -> list[np.ndarray]:
        """Return every vector on which a row's predictor depends."""
        return [*self.matrix.T, *([] if self.offset is None else [self.offset])]


@dataclass(frozen=True)
class Rows:
    """Rows to fit or to predict.

    Attributes
    ----------
    position
        Where each row stands in the user's frame.
    parts
        Each linear predictor's columns, by name.
    log_exposure
        The log of each row's exposure, if the model has one.
    y, repeats
        The response, and how many identical rows each stands for. Absent for new data.
    """

    position: np.ndarray
    parts: Mapping[str, PartRows]
    log_exposure: np.ndarray | None = None
    y: np.ndarray = None  # type: ignore[assignment]
    repeats: np.ndarray = None  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(self.position)

    def take(self, rows: Any) -> "Rows":
        """Return some of the rows, by slice, mask or number."""
        arrays = {key: v[rows] for key, v in vars(self).items() if isinstance(v, np.ndarray)}
        parts = {name: part.take(rows) for name, part in self.parts.items()}
        return replace(self, parts=parts, **arrays)

    @property
    def data(self) -> dict[str, np.ndarray]:
        """The likelihood's inputs that are data."""
        vectors = {"y": self.y, "log_exposure": self.log_exposure}
        return {name: vector for name, vector in vectors.items() if vector is not None}

    def columns(self, name: str) -> list[np.ndarray]:
        """Return every vector on which one of the likelihood's inputs depends."""
        return self.parts[name].columns() if name in self.parts else [self.data[name]]


def number_distinct(columns: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a number for each row, equal where the rows are, and the first row with each."""
    codes = np.zeros(size, np.intp)
    for column in columns:
        values, levels = pd.factorize(column)
        if len(levels) > 1:
            codes = pd.factorize(codes * len(levels) + values)[0]
    first = np.empty(codes.max(initial=-1) + 1, np.intp)
    first[codes[::-1]] = np.arange(size)[::-1]
    return codes, first
