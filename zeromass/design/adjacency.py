"""Read ``neighbors=``: which areas adjoin which."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from zeromass.design.frames import as_frame, is_missing, read_labels
from zeromass.design.groups import Grouping
from zeromass.errors import DataError, ModelError, listing, refuse_rows

_MOST_AREAS = 100_000


def _pairs(given: Any, argument: str) -> pd.DataFrame:
    """Return a table of two columns, however it came."""
    if hasattr(given, "to_adjlist"):
        try:
            given = given.to_adjlist(drop_islands=False)
        except TypeError:  # libpysal's weights need to be told, and nothing else has the keyword.
            given = given.to_adjlist()
    if isinstance(given, list | tuple | set | np.ndarray):
        given = pd.DataFrame(list(given))
    table = as_frame(given, argument)
    if {"focal", "neighbor"} <= set(table.columns):
        table = table[["focal", "neighbor"]]
    if table.shape[1] != 2:
        raise DataError(
            f"{argument} takes two columns of adjoining areas, but has {table.shape[1]:,} "
            f"({listing(table.columns, 5)}). Select the two, or stack a matrix's nonzero cells."
        )
    return table


def read_adjacency(neighbors: Any, column: pd.Series) -> tuple[Grouping, sparse.csr_array]:
    """Return every area, and a symmetric matrix of ones for those that adjoin.

    An area is one that has rows, or that the table's first column names.
    """
    name, argument = str(column.name), f"neighbors[{column.name!r}]"
    if not isinstance(neighbors, Mapping) or name not in neighbors:
        raise ModelError(
            f"car({name}) needs the pairs of areas that adjoin. Pass a table of them with two "
            f"columns, as in zm.Model(..., neighbors={{{name!r}: pairs}})."
        )
    table = _pairs(neighbors[name], argument)
    first, second = table.iloc[:, 0], table.iloc[:, 1]
    table = table[~(is_missing(first) & is_missing(second))]
    first, second = table.iloc[:, 0], table.iloc[:, 1]
    refuse_rows(second, is_missing(first), f"{argument} has no first area", "Fill it in.")
    second = second.astype(object).mask(is_missing(second), first.astype(object))  # An island.
    seen = Grouping.learn((name,), column.to_frame())[0]
    ends = pd.concat([first.astype(object), second]).to_frame(name).infer_objects()
    codes = seen.encode(ends) if len(ends) else np.zeros(0, np.intp)
    problem = f"{name!r} has an area with no row in {argument}"
    remedy = "Add its neighbours. For an island, add a row that pairs it with itself."
    refuse_rows(column, ~np.isin(seen.encode(column.to_frame()), codes), problem, remedy)
    one, other = codes.reshape(2, -1)
    problem = f"{argument} has a neighbour that is no area of {name!r}"
    remedy = "Correct it. If it is an area without data, name it in the first column too."
    refuse_rows(second, (other >= len(seen)) & ~np.isin(other, one), problem, remedy)
    if codes.max() >= _MOST_AREAS:
        raise DataError(
            f"{argument} has {codes.max() + 1:,} areas, and {_MOST_AREAS:,} is the most. Merge "
            "some, or put a field over their centres with gp(x, y)."
        )
    if not (apart := one != other).any():
        raise DataError(f"No two areas adjoin in {argument}. Use (1 | {name}) instead.")
    # Those with rows keep the spelling that they have there.
    first_seen = np.unique(codes, return_index=True)[1][len(seen) :]
    labels = pd.Series([*seen.labels, *ends[name].iloc[first_seen]], name=name)
    areas, number = Grouping.learn((name,), read_labels(labels).to_frame())
    pairs = number[one[apart]], number[other[apart]]
    adjacency = sparse.csr_array((np.ones(apart.sum()), pairs), (len(areas), len(areas)))
    return areas, sparse.csr_array(1.0 * (adjacency + adjacency.T > 0))
