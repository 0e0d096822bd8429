"""An expression's value in each row, as numbers or as a factor's labels, and its columns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts as kinds
from scipy import sparse

from zeromass.design.labels import refuse_unseen
from zeromass.design.matrices import Matrix
from zeromass.errors import refuse_rows


def as_numbers(value: Any) -> np.ndarray:
    """Return a number, a column or a basis as floats."""
    numeric = not isinstance(value, list | dict) and not hasattr(value, "cat")
    if not numeric or (np.asarray(value).dtype.kind not in "biuf" and not isinstance(value, int)):
        raise ValueError("It does arithmetic on text, a factor, a list or a spline.")
    return np.asarray(value, np.float64)


def undefined(value: Any) -> np.ndarray:
    """Say which values are NaN or infinite."""
    is_float = isinstance(value, float) or getattr(value, "dtype", np.dtype(int)).kind == "f"
    return ~np.isfinite(np.asarray(value)) if is_float else np.asarray(pd.isna(value))


def refuse_undefined(label: str, value: Any, index: pd.Index) -> None:
    """Refuse a NaN or an infinity, and name its rows."""
    if not (bad := undefined(value)).any():
        return
    columns = np.broadcast_to(np.asarray(value).T, (*np.shape(value)[1:], len(index)))
    first = np.atleast_2d(columns)[np.atleast_2d(bad.T).any(axis=1).argmax()]
    remedy = "Correct or drop those rows, or use a function that is defined there, such as log1p."
    refuse_rows(pd.Series(first, index), undefined(first), f"{label} is not finite", remedy)


@dataclass(frozen=True)
class Numbers:
    """One numeric column, or the several of a basis.

    Attributes
    ----------
    spans_intercept
        Whether the columns add up to 1, so that the first can go when an intercept stands for it.
    """

    labels: list[str]
    values: np.ndarray
    spans_intercept: bool = False

    @classmethod
    def of(cls, label: str, value: Any, index: pd.Index) -> Numbers:
        """Name and check what a function returned."""
        metadata = getattr(value, "__formulaic_metadata__", None)
        if isinstance(value, dict):
            fields, values = list(value), np.column_stack([*map(as_numbers, value.values())])
        elif (values := as_numbers(value)).ndim == 2:
            fields = getattr(metadata, "column_names", None) or list(range(values.shape[1]))
        else:
            fields, values = [], np.broadcast_to(values, len(index))[:, None]
        refuse_undefined(label, values, index)
        labels = [f"{label}[{name}]" for name in fields] if fields else [label] * values.shape[1]
        return cls(labels, values, getattr(metadata, "spans_intercept", False))

    @property
    def width(self) -> int:
        """The number of its columns."""
        return self.values.shape[1]

    @property
    def filled(self) -> int:
        """How many of those a row fills."""
        return self.width

    def take(self, rows: np.ndarray) -> Numbers:
        """Return some of the rows."""
        return replace(self, values=self.values[rows])

    def names(self, reduced: bool) -> list[str]:
        """Return the names of its columns."""
        return self.labels[reduced:]

    def columns(self, reduced: bool, compact: bool) -> Matrix:
        """Return its columns, sparse if ``compact``."""
        values = self.values[:, int(reduced) :]
        return sparse.csr_array(values) if compact else values


@dataclass(frozen=True)
class Labels:
    """A factor: its levels and contrasts, and each row's level.

    Attributes
    ----------
    codings
        Each level's columns, if reduced and if not. Those of a saved fit stand for its contrasts.
    """

    label: str
    levels: pd.Index
    contrasts: kinds.Contrasts
    spans_intercept: bool
    codes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    codings: dict[bool, sparse.csr_array] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        label: str,
        value: Any,
        contrasts: Any = None,
        *,
        levels: list[Any] | None = None,
        spans_intercept: bool = True,
    ) -> Labels:
        """Return the factor that ``C()`` makes of the training rows, as yet without rows."""
        found = pd.Categorical(_unwrapped(value) if levels is None else [], levels).categories
        if not isinstance(contrasts, kinds.Contrasts):
            given = contrasts is not None
            contrasts = kinds.CustomContrasts(contrasts) if given else kinds.TreatmentContrasts()
        contrasts.get_coding_column_names(list(found))  # It refuses an unknown reference.
        rows = getattr(contrasts, "scores", None) or getattr(contrasts, "contrasts", found)
        if len(rows) != len(found):
            raise ValueError(f"Its contrasts must have a row for each of {len(found)} levels.")
        return cls(label, found, contrasts, spans_intercept)

    def of(self, value: Any, index: pd.Index) -> Labels:
        """Return the same factor in some rows, and refuse a level that it doesn't have."""
        column, levels = pd.Series(_unwrapped(value)).set_axis(index), self.levels
        places, found = pd.factorize(column, use_na_sentinel=False)
        if "b" in (both := {levels.dtype.kind, found.dtype.kind}) and both <= set("biuf"):
            levels, found = levels.astype(float), found.astype(float)
        codes = levels.get_indexer(np.asarray(found))[places]
        if np.any(codes < 0):
            refuse_unseen(self.label, column, (codes < 0) & column.notna(), self.levels)
        return replace(self, codes=codes)

    @property
    def width(self) -> int:
        """The most columns that it can have."""
        return len(self.levels)

    @property
    def filled(self) -> int:
        """About how many of those a row fills."""
        dummies = isinstance(self.contrasts, kinds.TreatmentContrasts | kinds.SumContrasts)
        return 1 if dummies else self.width

    def take(self, rows: np.ndarray) -> Labels:
        """Return some of the rows."""
        return replace(self, codes=self.codes[rows])

    def names(self, reduced: bool) -> list[str]:
        """Return the names of its columns."""
        levels = list(self.levels)
        if reduced and len(levels) == 1:
            return []
        pattern = self.contrasts.get_factor_format(levels, reduced)
        fields = self.contrasts.get_coding_column_names(levels, reduced)
        return [pattern.format(name=self.label, field=name) for name in fields]

    def columns(self, reduced: bool, compact: bool) -> Matrix:
        """Return its columns, sparse if ``compact``."""
        if reduced not in self.codings:
            coding: Matrix = np.zeros((1, 0))
            if not reduced or self.width > 1:
                levels = list(self.levels)
                coding = self.contrasts.get_coding_matrix(levels, reduced, self.filled == 1)
            coding = sparse.csr_array(coding, dtype=np.float64)
            coding.resize(self.width + 1, coding.shape[1])  # Format 1 coded a NaN as all 0.
            self.codings[reduced] = coding
        coding = self.codings[reduced]
        if compact or len(self.codes) < self.width:
            return coding[self.codes] if compact else coding[self.codes].toarray()
        return coding.toarray()[self.codes]


def _unwrapped(value: Any) -> Any:
    return getattr(value, "__wrapped__", value)
