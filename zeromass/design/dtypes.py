"""Bring the columns of every frame library to the few types that the rest of the package reads."""

from decimal import Decimal
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types


def beyond_exact(column: pd.Series) -> np.ndarray:
    """Say which values are floats so large that neighbouring whole numbers round to one."""
    if types.infer_dtype(column) != "floating":
        return np.zeros(len(column), bool)
    digits = 24 if column.dtype == np.float32 else 53
    size = np.abs(column.to_numpy(np.float64, na_value=np.nan))
    return (size >= 2.0**digits) & (size < np.inf)


def from_library(data: Any) -> pd.DataFrame:
    """Return a polars or Arrow table as a pandas frame, with its labels and their order intact."""
    table = narwhals.from_native(data, eager_only=True)
    frame = table.to_pandas()
    for name, dtype in table.schema.items():
        if name not in frame:  # Arrow has restored it as the index.
            continue
        if dtype.is_integer() and beyond_exact(frame[name]).any():
            frame[name] = np.array(table[name].to_list(), object)
        elif dtype == narwhals.Categorical and table.implementation.is_polars():
            # Unlike an Enum's, its categories are numbered as they come.
            levels = frame[name].cat.categories
            frame[name] = frame[name].cat.reorder_categories(levels.sort_values())
    return frame


def from_columns(columns: dict[Any, Any]) -> pd.DataFrame:
    """Return likewise a dict of lists, arrays or any library's columns."""
    frame = pd.DataFrame({name: _for_pandas(values) for name, values in columns.items()})
    for name, values in columns.items():
        listed = isinstance(values, list | tuple | np.ma.MaskedArray)
        if listed and beyond_exact(frame[name]).any():  # A gap turns integers into floats.
            exact = values.tolist() if isinstance(values, np.ndarray) else values
            frame[name] = np.array(exact, object)
    return frame


def _for_pandas(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_library(pa.table({"values": values}))["values"].array
    if narwhals.dependencies.is_polars_series(values):
        return from_library(values.to_frame("values"))["values"].array
    return values


def plain_column(column: pd.Series) -> pd.Series:
    """Return a column in which NaN is missing, decimals are numbers and levels have an order."""
    dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return plain_column(column.sparse.to_dense())
    arrow_type = dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else None
    if isinstance(arrow_type, pa.DictionaryType):
        values = _categorical(_chunks(column).combine_chunks())
    elif isinstance(arrow_type, pa.ExtensionType):  # Periods and intervals.
        values = _chunks(column).to_pandas().array
    elif isinstance(dtype, pd.CategoricalDtype) and _is_decimal(dtype.categories):
        values = _recoded(column.cat.codes.to_numpy(), pd.Series(dtype.categories), dtype.ordered)
    elif _is_decimal(column):
        values = pd.Series([_number(value) for value in column], dtype=object)
        floats = values.astype(float)
        values = (values if beyond_exact(floats).any() else floats).array
    elif dtype.kind == "f" and not isinstance(dtype, np.dtype):
        # Arrow and nullable floats can hold a NaN that pandas doesn't count as missing.
        values = column.to_numpy(f"f{max(dtype.itemsize, 4)}", na_value=np.nan)
    else:
        return column
    return pd.Series(values, column.index, name=column.name)


def _chunks(column: pd.Series) -> pa.ChunkedArray:
    return pa.table({"values": column.array})["values"]


def _is_decimal(values: pd.Series | pd.Index) -> bool:
    return types.infer_dtype(values) == "decimal"


def _number(value: Any) -> int | float:
    if not isinstance(value, Decimal) or value.is_nan():
        return np.nan
    return int(value) if value == value.to_integral_value() and abs(value) < 1e300 else float(value)


def _categorical(values: pa.DictionaryArray) -> pd.Categorical:
    codes = values.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    levels = values.dictionary.to_pandas(integer_object_nulls=True)
    return _recoded(codes, levels, values.type.ordered)


def _recoded(codes: np.ndarray, levels: pd.Series, ordered: bool) -> pd.Categorical:
    """Return a categorical from levels that may repeat or be missing."""
    merged, distinct = pd.factorize(plain_column(levels))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], distinct, ordered)
