"""Restate the files of earlier formats, so that today's code reads them as they were meant."""

import json
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from zeromass.design.dtypes import beyond_exact
from zeromass.design.frames import Column, is_missing, read_labels
from zeromass.errors import DataError
from zeromass.io.saved_frame import read_table


def from_format_1(model: dict[str, Any], table: bytes) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the arguments and the frame of a fit saved by 0.1.0 or 0.2.0."""
    model = model | {"legacy": True}
    counted = any(item.get("fields", {}).get("link") == "poisson" for item in model["zeros"])
    if model["family"].get("class") == "Gamma" and model["exposure"] is not None and not counted:
        model["family"] = {"class": "Gamma", "fields": {"shape_grows": False}}
    frame = _frame(table)
    for name, column in frame.items():
        frame[name] = _declared(column).array
    return model, frame


def _declared(column: pd.Series) -> pd.Series:
    """Say of labels that are now refused that they are meant."""
    if beyond_exact(column).any():
        exact = [int(x) if pd.notna(x) and float(x).is_integer() else x for x in column]
        return pd.Series(exact, dtype=object)
    if types.infer_dtype(column) == "string":
        missing = is_missing(column)
        try:
            Column.learn(column[~missing], declared_factor=False)
        except DataError:
            return read_labels(column.where(~missing))
    return column


def _frame(content: bytes) -> pd.DataFrame:
    """Return the frame, with the types that format 1 wrote but pandas can't restore."""
    try:
        table = read_table(content)
    except TypeError:  # Arrow can't read a dictionary of pandas' intervals unless it is told less.
        table = read_table(content.replace(b"ARROW:extension:name", b"ARROW:extension:none"))
    described = table.schema.pandas_metadata
    for entry in described["columns"]:
        at = table.schema.get_field_index(entry["field_name"])
        field, column = table.field(at), table.column(at)
        if pa.types.is_floating(field.type) and pc.any(pc.is_nan(column)).as_py():
            entry["numpy_type"] = f"{field.type}[pyarrow]"  # Only there is a NaN not missing.
        elif entry["numpy_type"].startswith("dictionary<"):  # Its order was ignored.
            entry["numpy_type"] = "object"
            table = table.set_column(at, field.name, column.cast(field.type.value_type))
        elif pa.types.is_dictionary(field.type) and pa.types.is_struct(field.type.value_type):
            intervals = _intervals(column, field.metadata[b"ARROW:extension:metadata"])
            entry["numpy_type"] = str(intervals.dtype)
            table = table.set_column(at, field.name, pa.array(intervals))
        elif entry["numpy_type"].startswith(("decimal", "list", "large_list", "struct")):
            entry["numpy_type"] = "object"
    return table.replace_schema_metadata({"pandas": json.dumps(described)}).to_pandas()


def _intervals(column: pa.ChunkedArray, metadata: bytes) -> pd.arrays.IntervalArray:
    encoded = column.combine_chunks()
    left, right = (end.to_pandas() for end in encoded.dictionary_decode().flatten())
    return pd.arrays.IntervalArray.from_arrays(left, right, json.loads(metadata)["closed"])
