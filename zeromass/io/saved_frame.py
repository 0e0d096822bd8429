"""A frame as the bytes of an Arrow IPC file, in types that come back as they went in."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from zeromass.design.frames import is_missing, kind_of, read_labels


def frame_bytes(frame: pd.DataFrame) -> bytes:
    """Return a frame with no Python objects in it, whose columns read the same as this one's."""
    columns = {name: _portable(column).array for name, column in frame.items()}
    return _written(pd.DataFrame(columns, _portable_index(frame.index)))


def read_table(content: bytes) -> pa.Table:
    """Return the table that some bytes hold."""
    table = pa.ipc.open_file(content).read_all()
    table.validate(full=True)
    return table


def _written(frame: pd.DataFrame) -> bytes:
    table, sink = pa.Table.from_pandas(frame), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _comes_back(values: pd.Series | pd.Index) -> bool:
    """Say whether Arrow keeps these values as they are. Its rules are too many to restate."""
    if values.dtype.kind in "biuf" and getattr(values.dtype, "itemsize", 0) in (4, 8):
        return True
    is_index = isinstance(values, pd.Index)
    frame = (
        pd.DataFrame(index=values.rename(None)) if is_index else pd.DataFrame({"v": values.array})
    )
    try:
        back = read_table(_written(frame.assign(filler=False))).to_pandas()
        return bool(back.index.equals(frame.index) if is_index else back["v"].equals(frame["v"]))
    except Exception:  # Arrow and pandas each have errors of their own.
        return False


def _portable(column: pd.Series) -> pd.Series:
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if categorical:
        column = column.cat.remove_unused_categories()
    stored = column.cat.categories if categorical else column
    if stored.dtype != object and _comes_back(column):
        return column
    if categorical:
        labels = read_labels(column.where(~is_missing(column)))
        return labels if _comes_back(labels) else labels.cat.rename_categories(str)
    column = column.astype(object)
    column = column.where(~is_missing(column))
    if kind_of(column) is None:
        return read_labels(column).astype(object).convert_dtypes()
    if types.infer_dtype(column) == "integer":
        try:
            return column.astype("Int64")
        except OverflowError, TypeError:  # Past 64 bits.
            return column.map(lambda value: Decimal(int(value)), na_action="ignore")
    return column.convert_dtypes()


def _portable_index(index: pd.Index) -> pd.Index:
    levels = [_portable_level(index.get_level_values(k)) for k in range(index.nlevels)]
    names = [None if name is None else str(name) for name in index.names]
    names = [name if names.count(name) == 1 else None for name in names]
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex.from_arrays(levels, names=names)
    return levels[0].rename(names[0])


def _portable_level(labels: pd.Index) -> pd.Index:
    """Return row labels as they are, or else without their container, or else as text."""
    if _comes_back(labels):
        return labels
    plain = pd.Index(list(labels), tupleize_cols=False)
    return plain if _comes_back(plain) else pd.Index(np.array([str(x) for x in labels], object))
