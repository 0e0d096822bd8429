"""A fit as ArviZ's DataTree."""

import pandas as pd
import xarray as xr

from zeromass.regression.specification import Specification


def variable_name(column: str) -> str:
    """Return a name that a DataTree accepts for a column or an expression."""
    name = column.replace("/", "_over_")
    return f"{name}_" if name in ("row", "chain", "draw") else name


def assemble(spec: Specification, groups: dict[str, xr.Dataset]) -> xr.DataTree:
    """Add the fitted rows to the sampler's groups. ``row`` is the position in the user's frame."""
    coords = {"row": spec.rows.position}
    response = spec.design.roles.response_name
    fitted = spec.frame.iloc[spec.rows.position]
    columns = {
        variable_name(name): ("row", _plain_array(fitted[name]))
        for name in spec.design.used
        if name != response
    }
    observed = xr.Dataset({variable_name(response): ("row", spec.rows.y.copy())}, coords)
    data = {"observed_data": observed, "constant_data": xr.Dataset(columns, coords)}
    return xr.DataTree.from_dict(groups | data)


def _plain_array(column: pd.Series) -> object:
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, copy=True)
    codes, labels = pd.factorize(column)
    return labels.astype(str).to_numpy(dtype=object)[codes]
