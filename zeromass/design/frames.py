"""Take in a user's frame, and read its columns the same way for training and for prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from zeromass.design.dtypes import from_columns, from_library, plain_column
from zeromass.design.labels import (
    refuse_near_duplicates,
    refuse_rounded_labels,
    refuse_unseen,
    spelled_as,
)
from zeromass.errors import DataError, choices, refuse_rows

# Marks a frame that holds only the columns that were saved.
FROM_FILE = "zeromass_from_file"
_NUMBER = r"[$€£]?\s*[-+−]?[.,]?\d[\d\s.,'’]*(?:[eE][-+]?\d+)?\s*[%$€£]?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    rf"|\d\d?[-/ ]?{_MONTH}[-/ ]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[ T].*)?"
)
_NO_VALUE = r"(?i)[<>≤≥]=?\s*[.,]?\d.*|n/?a|n\.?d\.?|nan|null|none|missing|[-.?]|#.*"
_KINDS = dict.fromkeys("floating integer mixed-integer-float decimal boolean".split(), "numbers")
_KINDS |= dict.fromkeys(["datetime64", "datetime", "date"], "dates")
_KINDS |= dict.fromkeys(["timedelta64", "timedelta"], "durations")


def as_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """Return a pandas frame that shares nothing changeable with the user's."""
    try:
        if isinstance(data, pd.DataFrame):
            frame = data.copy()
        else:
            frame = from_columns(dict(data)) if isinstance(data, Mapping) else from_library(data)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{argument} must be a pandas, polars or Arrow table, or a dict of columns of one "
            f"length. This {type(data).__name__} is not: {str(error).splitlines()[0]}"
        ) from None
    for position, (_, column) in enumerate(list(frame.items())):
        if (plain := plain_column(column)) is not column:
            frame.isetitem(position, plain.array)
    return frame


def require_columns(frame: pd.DataFrame, names: Iterable[Any], role: str = "The model") -> None:
    """Refuse a frame in which one of the columns is absent, or is there twice."""
    for name in names:
        count = sum(column == name for column in frame.columns) if isinstance(name, str) else 0
        if count == 0:
            saved = f"was not saved with this fit. Save it with fit.save(path, keep=[{name!r}])"
            why = saved if frame.attrs.get(FROM_FILE) else "the data lack"
            raise DataError(
                f"{role} needs a column {name!r}, which {why}. {choices(name, frame.columns)}"
            )
        if count > 1:
            raise DataError(f"The data have {count} columns named {name!r}. Keep or rename one.")


def is_missing(column: pd.Series) -> np.ndarray:
    """Say which values are missing. Blank text is."""
    missing = column.isna().to_numpy()
    if types.is_numeric_dtype(column) or types.is_datetime64_any_dtype(column):
        return missing
    distinct = column.dropna().unique() if column.dtype != object else column.dropna()
    blanks = [value for value in distinct if isinstance(value, str) and not value.strip()]
    return missing | column.isin(blanks).to_numpy() if blanks else missing


def complete_rows(
    frame: pd.DataFrame, names: list[str], drop_missing: bool, skip_empty: bool = True
) -> np.ndarray:
    """Return the positions of the rows to use, or refuse missing values.

    A wholly empty row is a spreadsheet's padding, and ``skip_empty`` passes over it.
    """
    require_columns(frame, names)
    missing = {name: is_missing(frame[name]) for name in names}
    incomplete = np.any([np.zeros(len(frame), bool), *missing.values()], axis=0)
    if incomplete.any() and not drop_missing:
        filled = incomplete.copy()
        if skip_empty:
            blank = [is_missing(values) for _, values in frame[incomplete].items()]
            filled[incomplete] = ~np.all(blank, axis=0)
        for name, where in missing.items():
            remedy = 'Fill or drop them, or pass missing="drop" to zm.Model.'
            refuse_rows(frame[name], where & filled, f"Column {name!r} is missing", remedy)
    return np.flatnonzero(~incomplete)


def kind_of(column: pd.Series) -> str | None:
    """Return "numbers", "dates" or "durations", or None for labels and for no values at all."""
    present = column[~is_missing(column)]
    return _KINDS.get(types.infer_dtype(present)) if len(present) else None


def _as_numbers(column: pd.Series) -> pd.Series | None:
    """Return float64 values, dates as days since 1970, or None for anything else."""
    kind = _KINDS.get(types.infer_dtype(column))
    if kind == "dates":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if kind in ("dates", "durations"):
        return pd.to_timedelta(column).dt.total_seconds().astype(np.float64) / 86_400
    if kind == "numbers":
        try:
            return column.astype(np.float64)
        except OverflowError:
            raise DataError(
                f"Column {column.name!r} has a number too large to hold. Rescale it."
            ) from None
    return None


def read_numbers(column: pd.Series) -> pd.Series:
    """Return a column that must hold finite numbers."""
    numbers = _as_numbers(column)
    if numbers is None:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return read_numbers(column.astype(column.cat.categories.dtype))
        unreadable = pd.to_numeric(column.astype(str), errors="coerce").isna()
        refuse_rows(
            column,
            unreadable if unreadable.any() else np.ones(len(column), bool),
            f"Column {column.name!r} should hold numbers, but holds text",
            "Convert it with pd.to_numeric (or pd.to_datetime), or read the file with the right "
            "decimal=, thousands= and na_values=. If these are labels, write C(...) around it in "
            "the formula.",
        )
        return column.astype(np.float64)
    problem = f"Column {column.name!r} is infinite"
    refuse_rows(numbers, np.isinf(numbers), problem, "Correct or drop them.")
    return numbers


def _plain(level: Any) -> Any:
    """Return a label that doesn't depend on how the column happened to be stored."""
    if isinstance(level, np.generic):
        level = level.item()
    if isinstance(level, float) and level.is_integer():
        return int(level)
    return level if isinstance(level, str | int | float) else str(level).removesuffix(" 00:00:00")


def read_labels(column: pd.Series) -> pd.Series:
    """Return a categorical of the labels in use: in a categorical's own order, or else sorted."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype == object:
        column = column.map(_plain)
    codes, found = pd.factorize(column, sort=declared)
    labels = [_plain(level) for level in found]
    if len({isinstance(label, str) for label in labels}) > 1:
        labels = [str(label) for label in labels]
    levels = list(dict.fromkeys(labels)) if declared else sorted(set(labels))
    recoded = np.append(pd.Index(levels).get_indexer(labels), -1)[codes]
    values = pd.Categorical.from_codes(recoded, levels, ordered=declared and column.cat.ordered)
    return pd.Series(values, index=column.index, name=column.name)


def _refuse_disguised_text(labels: pd.Series) -> None:
    """Refuse numbers or dates left as text, which would become a factor of many levels."""
    levels = labels.cat.categories.astype(str).str.strip()
    valued = levels[~levels.str.fullmatch(_NO_VALUE)]
    if 2 * valued.str.fullmatch(_DATE).sum() > len(valued):
        problem = f"Column {labels.name!r} holds dates as text"
        remedy = "Convert it with pd.to_datetime. If they are labels, write C(...) around it."
        refuse_rows(labels, np.ones(len(labels), bool), problem, remedy)
    if 2 * valued.str.fullmatch(_NUMBER).sum() > len(valued):
        read_numbers(labels.astype(str))


@dataclass(frozen=True)
class Column:
    """How a predictor column was read in training: as numbers, or as these levels."""

    name: str
    levels: pd.CategoricalDtype | None = None
    numeric: bool = True

    @classmethod
    def learn(cls, column: pd.Series, declared_factor: bool) -> Column:
        """Decide how to read a column that has no missing values."""
        name = str(column.name)
        numeric = _as_numbers(column) is not None
        if numeric and not declared_factor:
            return cls(name)
        refuse_rounded_labels(column)
        labels = read_labels(column)
        if not declared_factor and not isinstance(column.dtype, pd.CategoricalDtype):
            _refuse_disguised_text(labels)
            refuse_near_duplicates(column, labels, f"write C({name}) in the formula")
        return cls(name, labels.dtype, numeric and types.is_numeric_dtype(labels.cat.categories))

    def read(self, column: pd.Series) -> pd.Series:
        """Return the column as formulaic should see it."""
        if self.levels is None:
            return read_numbers(column)
        labels, known = read_labels(column), self.levels.categories
        position = known.astype(str).get_indexer(spelled_as(labels, known.astype(str)))
        codes = position[labels.cat.codes]
        refuse_unseen(f"Column {self.name!r}", labels, codes < 0, known)
        # C(year) must leave year usable as a number in other terms.
        labelled = pd.Categorical.from_codes(codes, dtype=self.levels)
        values = known[codes] if self.numeric else labelled
        return pd.Series(values, index=column.index, name=self.name)
