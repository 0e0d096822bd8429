"""A fit as ArviZ's DataTree."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.checks.checking import replicates
from zeromass.comparison.units import Units
from zeromass.design.dtypes import beyond_exact
from zeromass.design.labels import variable_name
from zeromass.inference.posterior import Draws
from zeromass.prediction.prediction import check_size
from zeromass.specification.pymc_model import draw_prior
from zeromass.specification.specification import Specification

_PRIOR_DRAWS = 500


def assemble(spec: Specification, groups: dict[str, xr.Dataset]) -> xr.DataTree:
    """Add the fitted rows to the sampler's groups. ``row`` is the position in the user's frame."""
    coords = {"row": spec.rows.position}
    response = spec.design.roles.response_name
    fitted = spec.frame.iloc[spec.rows.position]
    others = (name for name in spec.design.used if name != response)
    columns = {variable_name(name): ("row", _plain_array(fitted[name])) for name in others}
    y = spec.rows.y.astype(np.int64 if spec.likelihood.family.discrete else float)
    observed = xr.Dataset({variable_name(response): ("row", y)}, coords)
    data = {"observed_data": observed, "constant_data": xr.Dataset(columns, coords)}
    return xr.DataTree.from_dict(groups | data)


def _plain_array(column: pd.Series) -> object:
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, copy=True)
        long_labels = column.dtype.kind in "iu" and beyond_exact(pd.Series(numbers)).any()
        if not long_labels:
            return numbers
    codes, labels = pd.factorize(column)
    if labels.dtype.kind == "O":  # astype would try to decode bytes.
        labels = pd.Index([str(label) for label in labels])
    return labels.astype(str).to_numpy(dtype=object)[codes]


def with_large_groups(
    idata: xr.DataTree, draws: Draws, leave_out: str | None, seed: int
) -> xr.DataTree:
    """Return a copy with the groups that ArviZ's LOO, predictive plots and sensitivity need."""
    spec, units = draws.spec, Units.of(draws.spec, leave_out)
    copies, posterior = spec.copies(), idata["posterior"]
    remedy = "fit.loo() and fit.check() need no such array. For ArviZ, fit with fewer draws."
    check_size(2 * len(draws), len(copies), remedy)
    plan = units.plan(draws)
    scores = np.empty((len(draws), plan.n_units))
    for block, of_y, _ in plan.scores(draws, lambda _, of_y, fitted: of_y):
        scores[:, block] = of_y
    prior = draw_prior(spec, _PRIOR_DRAWS, seed)
    name = variable_name(spec.design.roles.response_name)
    labels = spec.rows.position if len(copies) == len(spec.rows) else np.arange(len(copies))

    def dataset(values: np.ndarray, like: Any, dim: str = "row", along: Any = labels) -> xr.Dataset:
        shaped = values.reshape(like.sizes["chain"], like.sizes["draw"], -1)
        coords = {"chain": like["chain"], "draw": like["draw"], dim: np.asarray(along)}
        return xr.Dataset({name: (("chain", "draw", dim), shaped)}, coords)

    def simulated(source: Draws, conditional: bool) -> np.ndarray:
        values = np.vstack(list(replicates(source, conditional, seed)))
        return values.astype(np.int64) if counts and values.max() < 2**62 else values

    counts = spec.likelihood.family.discrete
    by_unit = () if leave_out is None else (variable_name(leave_out), units.labels)
    groups = {key: node.to_dataset() for key, node in idata.children.items()}
    for key in ("observed_data", "constant_data"):
        groups[key] = groups[key].isel(row=copies).assign_coords(row=labels)
    groups |= {
        "log_likelihood": dataset(scores[:, units.reported], posterior, *by_unit),
        "posterior_predictive": dataset(simulated(draws, conditional=True), posterior),
        "prior": prior,
        "prior_predictive": dataset(simulated(Draws.of(spec, prior), conditional=False), prior),
        "log_prior": groups["sample_stats"][["log_prior"]].rename(log_prior="priors"),
    }
    return xr.DataTree.from_dict(groups)
