"""Read a check's arguments, for our models and for hand-written ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.checks.cells import Cells, cells_of
from zeromass.checks.result import Check
from zeromass.checks.statistics import Statistics
from zeromass.checks.verdict import Subject
from zeromass.design.dtypes import plain_column
from zeromass.design.frames import require_columns
from zeromass.design.groups import group_columns, group_rows
from zeromass.design.rows import blocks
from zeromass.errors import DataError, ModelError, choices, refuse_rows


def _column(frame: pd.DataFrame, argument: str, given: Any) -> pd.Series:
    """Return a named column, the cells of several as in a:b, or values given directly."""
    if isinstance(given, str):
        require_columns(frame, names := group_columns(given, frame), f"{argument}=")
        if len(names) == 1:
            return frame[names[0]]
        labels = [np.array(c.labels)[c.codes] for c in (cells_of(frame[name]) for name in names)]
        return pd.Series(map(":".join, zip(*labels, strict=True)), frame.index, name=given)
    if np.ndim(given) != 1 or len(given) != len(frame):
        raise ModelError(
            f"{argument}= takes a column's name, or one value for each of the {len(frame):,} rows "
            f"that were fitted, not this {type(given).__name__}."
        )
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        unique = given.index.is_unique and frame.index.is_unique
        labelled = unique and given.index.isin(frame.index).all()
        given = given.loc[frame.index] if labelled else given
    values = plain_column(given).array if isinstance(given, pd.Series) else np.asarray(given)
    return pd.Series(values, frame.index, name=getattr(given, "name", None) or argument)


def read_request(
    frame: pd.DataFrame, group: Any, by: Any, own: Mapping[str, Callable] | None, amounts: bool
) -> Statistics:
    """Return the statistics that the arguments ask for, on the rows of a frame."""
    own = {} if own is None else own
    if not isinstance(own, Mapping) or not all(callable(function) for function in own.values()):
        raise ModelError('statistics= takes functions of y by name, such as {"total": np.sum}.')
    listed = isinstance(by, list | tuple)
    several = listed and (len(by) != len(frame) or set(by) <= set(frame.columns))
    items = [] if by is None else by if several else [by]
    columns = [_column(frame, "by", item) for item in items]
    cells = [Cells(None, [""], np.zeros(len(frame), np.intp)), *map(cells_of, columns)]
    groups = None
    if group is not None:
        if not isinstance(group, str):
            column = _column(frame, "group", group)
            frame, group = column.to_frame(str(column.name)), str(column.name)
        labels, codes = group_rows(frame, "group", group)
        groups = Cells(group, list(labels), codes)
    return Statistics(cells, groups, {str(name): one for name, one in own.items()}, amounts)


def check(
    idata: xr.DataTree,
    var_name: str,
    group: Any = None,
    by: Any = None,
    *,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
    prob: float = 0.89,
) -> Check:
    """Run the checks of ``Fit.check`` on a hand-written PyMC model.

    Parameters
    ----------
    idata : xarray.DataTree
        With ``observed_data``, and ``posterior_predictive`` from
        ``pm.sample_posterior_predictive``.
    var_name : str
        The observed variable.
    group, by : str or array_like, optional
        The name of a ``pm.Data`` variable or of a coordinate along the observed variable, or one
        value for each observation. ``by`` may be a list of names.
    statistics : dict, optional
        Further statistics by name, each a function from a vector like y to a number.
    prob : float
        The probability of the intervals.
    """
    makers = {
        "observed_data": "pm.sample",
        "posterior_predictive": "pm.sample_posterior_predictive",
    }
    for name, maker in makers.items():
        if not isinstance(idata, xr.DataTree) or name not in idata.children:
            raise DataError(
                f"idata must be a DataTree with the group {name!r}, which {maker} gives."
            )
        if var_name not in idata[name].data_vars:
            raise DataError(
                f"{name} has no {var_name!r}. {choices(var_name, idata[name].data_vars)}"
            )
    observed = idata["observed_data"].to_dataset()[var_name]
    y = pd.Series(observed.to_numpy().ravel().astype(float))
    refuse_rows(y, ~(y >= 0), f"{var_name!r} is negative or missing", "These checks need y >= 0.")
    constants = idata["constant_data"].data_vars if "constant_data" in idata.children else {}
    columns = {}
    for name, values in {**observed.coords, **constants}.items():
        if set(values.dims) <= set(observed.dims):
            values = values.broadcast_like(observed).transpose(*observed.dims)
        if values.shape == observed.shape:  # Variables declared without dims each have their own.
            columns[str(name)] = values.to_numpy().ravel()
    request = read_request(pd.DataFrame(columns, y.index), group, by, statistics, y.nunique() > 2)
    replicates = idata["posterior_predictive"][var_name].transpose("chain", "draw", *observed.dims)
    values = replicates.to_numpy().reshape(-1, len(y))
    chunks = (values[block].astype(float) for block in blocks(len(values), len(y)))
    subject = Subject(var_name, request.group, "as in posterior_predictive")
    return Check(y.to_numpy(), chunks, request, subject, prob)
