"""Find a predictor that is an earlier response. Replicates hold it fixed, and the data did not."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from zeromass.checks.neighbours import UNTIED, Neighbours, in_sequence
from zeromass.design.rows import number_distinct
from zeromass.specification.specification import Specification

_MOST_ROWS, _FEWEST_PAIRS, _MOST_ORDERS = 3000, 30, 10
# The share of a predictor's variance, in ranks, that the previous response must account for.
_EXPLAINED = 0.8


class Lag(NamedTuple):
    """A predictor that is a function of the previous response, and the rows' order in time."""

    column: str
    order: np.ndarray


def _unexplained(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance that is left within bins of y."""
    edges = np.quantile(y[y > 0], np.arange(1, 10) / 10) if y.any() else []
    bins = np.unique(np.searchsorted(np.append(0, edges), y), return_inverse=True)[1]
    members = np.eye(bins.max() + 1)[bins]
    left = x - (members.T @ x / members.sum(axis=0)[:, None])[bins]
    return (left.var(axis=0, ddof=bins.max() + 1) + 1e-9) / (x.var(axis=0, ddof=1) + 1e-9)


def _orders(frame: pd.DataFrame, time: np.ndarray | None) -> Iterator[np.ndarray]:
    """Yield what might order the rows: their time, their place, and columns of whole numbers."""
    yield from [] if time is None else [time]
    yield np.arange(len(frame), dtype=float)
    whole = (column for _, column in frame.items() if column.dtype.kind in "iu")
    for _, column in zip(range(_MOST_ORDERS), whole, strict=False):
        yield column.to_numpy(float, na_value=np.nan)


def find_lag(
    spec: Specification,
    frame: pd.DataFrame,
    groups: np.ndarray,
    time: np.ndarray | None,
    steps: Neighbours | None,
) -> Lag | None:
    """Look for one within the steps of time, the checked groups, the model's own, or all rows."""
    names, y = [column.name for column in spec.design.columns], spec.rows.y
    if not names:
        return None
    series = [groups, *spec.rows.codes.values(), np.zeros(len(y), np.intp)]
    if steps is not None and steps.series:
        keys = (spec.grouping("time", name)[1] for name in steps.series)
        series.insert(0, number_distinct(keys, len(y))[0])
    for codes in series:
        rows = np.argsort(codes, kind="stable")[:_MOST_ROWS]
        some = frame.iloc[rows]
        coded = {name: pd.factorize(some[name], sort=True)[0] for name in names}
        x = pd.DataFrame(coded).rank(pct=True).to_numpy()
        for order in _orders(frame, time):
            unit, later, earlier = in_sequence(codes[rows], order[rows])
            row = np.unique(unit, return_index=True)[1]
            if len(later) < _FEWEST_PAIRS or len(row) < UNTIED * len(rows):
                continue
            before, now = (_unexplained(x[row[later]], y[rows[row[k]]]) for k in (earlier, later))
            # A predictor that all but settles its own row's response settles its neighbour's too.
            found = before < np.minimum(1 - _EXPLAINED, now / 2)
            if found.any():
                return Lag(names[found.argmax()], order)
    return None
