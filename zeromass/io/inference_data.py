"""A fit as ArviZ's DataTree."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.checks.checking import replicates
from zeromass.comparison.psis import log_mean_exp
from zeromass.comparison.units import Units, written_out
from zeromass.design.dtypes import beyond_exact
from zeromass.design.labels import variable_name
from zeromass.inference.jax_nuts import fills_tree
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import SAMPLE_DIMS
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


def with_current_statistics(idata: xr.DataTree) -> xr.DataTree:
    """Return a loaded fit's groups as today's samplers would have left them."""
    groups = {key: node.to_dataset() for key, node in idata.children.items()}
    statistics = groups["sample_stats"] = groups["sample_stats"].copy()
    if statistics.attrs.pop("importance_ess", None):
        # A Laplace fit's repeats were shuffled, so that they looked independent.
        same, distinct = pd.factorize(statistics["logp"].to_numpy().ravel())
        order = np.random.default_rng(0).permutation(len(distinct))[same].argsort()
        for key in ("posterior", "sample_stats"):
            flat = {k: v.to_numpy().reshape(len(order), -1) for k, v in groups[key].items()}
            data = {k: v[order].reshape(groups[key][k].shape) for k, v in flat.items()}
            groups[key] = groups[key].copy(data=data)
    elif "n_steps" in statistics and "maxdepth_reached" not in statistics:  # NumPyro's.
        options = json.loads(statistics.attrs.get("settings", "{}")).get("options", {})
        depth = options.get("maxdepth", 10)
        statistics["maxdepth_reached"] = fills_tree(statistics["n_steps"], depth)
    return xr.DataTree.from_dict(groups)


def _log_likelihood(draws: Draws, units: Units) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the scores by (draw, unit), and what their sum lacks of the whole log-likelihood.

    ArviZ's loo reads one variable of the group, and its psense adds them all up.
    """

    def of_fitted(_: np.ndarray, of_y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        # Weights must undo all that the fit saw. This constant makes them score y alone.
        return fitted if fitted is of_y else fitted + log_mean_exp(of_y - fitted)

    plan = units.plan(draws)
    scores = np.empty((len(draws), plan.n_units))
    for block, found, _ in plan.scores(draws, of_fitted):
        scores[:, block] = found
    scores = scores[:, units.reported]
    if (whole := plan.independent()) is None:
        return scores, None
    sums = whole.scores(draws, lambda _, of_y, fitted: fitted.sum(axis=1))
    return scores, sum(found for _, found, _ in sums) - scores.sum(axis=1)


def with_large_groups(
    idata: xr.DataTree, draws: Draws, leave_out: str | None, seed: int
) -> xr.DataTree:
    """Return a copy with the groups that ArviZ's LOO, predictive plots and sensitivity need."""
    spec, units = draws.spec, Units.of(draws.spec, leave_out)
    copies, posterior = spec.copies(), idata["posterior"]
    remedy = "fit.loo() and fit.check() need no such array. For ArviZ, fit with fewer draws."
    check_size(2 * len(draws), len(copies), remedy)
    scores, remainder = _log_likelihood(draws, units)
    prior = draw_prior(spec, _PRIOR_DRAWS, seed)
    name = variable_name(spec.design.roles.response_name)
    labels = spec.rows.position if len(copies) == len(spec.rows) else np.arange(len(copies))

    def dataset(values: np.ndarray, like: Any, dim: str = "row", along: Any = labels) -> xr.Dataset:
        shaped = values.reshape(like.sizes["chain"], like.sizes["draw"], -1)
        coords = {"chain": like["chain"], "draw": like["draw"], dim: np.asarray(along)}
        return xr.Dataset({name: (("chain", "draw", dim), shaped)}, coords)

    def typed(values: np.ndarray) -> np.ndarray:
        return values.astype(np.int64) if counts and values.max() < 2**62 else values

    def simulated(source: Draws, conditional: bool) -> np.ndarray:
        return np.vstack(list(replicates(source, conditional, seed)))

    if leave_out is None and remainder is not None:
        # loo_pit weights these by the scores, so both must be given the same rows.
        single = written_out(draws)
        predicted = Units.of(single.spec, None).plan(single).replicates(single, seed)
    else:
        predicted = simulated(draws, conditional=True)
    from_prior = simulated(Draws.of(spec, prior), conditional=False)
    counts = spec.likelihood.family.discrete
    by_unit = () if leave_out is None else (variable_name(leave_out), units.labels)
    groups = {key: node.to_dataset() for key, node in idata.children.items()}
    for key in ("observed_data", "constant_data"):
        groups[key] = groups[key].isel(row=copies).assign_coords(row=labels)
    log_likelihood = dataset(scores, posterior, *by_unit)
    if remainder is not None:
        log_likelihood[f"{name}_remainder"] = (
            SAMPLE_DIMS,
            remainder.reshape(log_likelihood[name].shape[:2]),
        )
    groups |= {
        "log_likelihood": log_likelihood,
        "posterior_predictive": dataset(typed(predicted), posterior),
        "prior": prior,
        "prior_predictive": dataset(typed(from_prior), prior),
        "log_prior": groups["sample_stats"][["log_prior"]].rename(log_prior="priors"),
    }
    return xr.DataTree.from_dict(groups)
