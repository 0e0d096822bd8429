"""What a fit keeps in place of its rows, when it is saved without them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.design.expressions import LEARNT
from zeromass.design.rows import Rows, RowsNotSaved
from zeromass.design.values import Numbers
from zeromass.errors import ModelError, ZeromassError
from zeromass.inference.diagnostics import Diagnostics, diagnose
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import SAMPLE_DIMS
from zeromass.io.saved_design import rebuild_design
from zeromass.io.saved_model import describe_slots, rebuild_slots
from zeromass.latent import Field
from zeromass.prediction.states import SAVED_LOGITS, States
from zeromass.specification.arguments import read_arguments
from zeromass.specification.specification import Specification, Tally
from zeromass.zeros.process import CERTAIN

STATES = "state_logits"


def groups_without_rows(
    spec: Specification, groups: dict[str, xr.Dataset], sets: Mapping[str, Draws]
) -> dict[str, xr.Dataset]:
    """Return a fit's groups less its rows, with the diagnostics and states that those give."""
    if not spec.has_rows:
        return groups
    for term in (term for term in spec.processes if isinstance(term, Field)):
        raise ModelError(
            f"{term.name} predicts from its value at each fitted place, so the file would show "
            "where every row lies. Save the fit with its data."
        )
    kept = {k: v for k, v in groups.items() if k not in ("observed_data", "constant_data")}
    # With no frame, no sentence names a row or a value.
    found = diagnose(replace(spec, frame=pd.DataFrame()), kept["posterior"], kept["sample_stats"])
    kept["sample_stats"] = kept["sample_stats"].assign_attrs(diagnostics=json.dumps(asdict(found)))
    if (process := spec.likelihood.process) is None:
        return kept
    if process.time is not None:
        raise ModelError("A state that changes over time needs its rows. Save it with its data.")
    uncertain = np.flatnonzero(process.periods(spec.rows).all_zero(spec.rows.y))
    shape = (*(kept["posterior"].sizes[dim] for dim in SAMPLE_DIMS), len(uncertain))
    logits = {
        k: States(own, process).logits[:, uncertain].reshape(shape) for k, own in sets.items()
    }
    variables = {name: ([*SAMPLE_DIMS, "group"], values) for name, values in logits.items()}
    return kept | {STATES: xr.Dataset(variables, {"group": uncertain})}


def with_saved_states(draws: Draws, idata: xr.DataTree, name: str) -> Draws:
    """Return one set of draws with its groups' states, if those stand for the rows."""
    if STATES not in idata or (process := draws.spec.likelihood.process) is None:
        return draws
    saved = idata[STATES][name]
    logits = np.full((len(draws), len(draws.spec.design.groupings[process.group])), -CERTAIN)
    logits[:, saved["group"]] = saved.to_numpy().reshape(len(draws), saved.sizes["group"])
    return replace(draws, values=draws.values | {SAVED_LOGITS: logits})


def saved_diagnostics(statistics: xr.Dataset) -> Diagnostics:
    """Return those that were found when the rows were at hand."""
    fields = json.loads(statistics.attrs["diagnostics"])
    lists = {name: tuple(own) for name, own in fields.items() if isinstance(own, list)}
    return Diagnostics(**fields | lists)


def made_up_rows(spec: Specification) -> pd.DataFrame:
    """Return two rows for the probe, of numbers near their means and of first levels."""
    if not spec.has_rows:
        return spec.frame
    columns = {}
    for column in spec.design.columns:
        values = column.read(spec.frame[column.name].iloc[spec.rows.position])
        if column.levels is None:
            columns[column.name] = values.mean() + values.std(ddof=0) * np.array([-0.01, 0.02])
        else:
            columns[column.name] = column.levels.categories[[0, 0]]
    return pd.DataFrame(columns, pd.RangeIndex(2))


def _learnt_values(spec: Specification) -> Iterator[np.ndarray]:
    frame = pd.DataFrame({c.name: c.read(spec.frame[c.name]) for c in spec.design.columns})
    for part in spec.design.parts.values():
        learnt = [(own.evaluator, e) for own in part.encodings for e in own.expressions]
        learnt += [(own.vector.evaluator, own.vector.expression) for own in part.offsets]
        for evaluator, expression in learnt:
            with suppress(ZeromassError):  # It may be undefined in a made-up row.
                if expression.calls(*LEARNT) and isinstance(
                    v := evaluator(expression, frame), Numbers
                ):
                    yield v.values.ravel()
        for term in (own for own in part.latent if not own.reads_columns):
            with suppress(ZeromassError):
                yield term.encode(frame).ravel()


def probe(draws: Draws) -> np.ndarray:
    """Return the likelihood at fixed predictors, and the learnt functions in the made-up rows."""
    none = Rows(np.arange(2), np.ones(2), data={"y": np.array([1.0, 0.0])})
    inputs = draws.inputs(none) | dict.fromkeys(draws.spec.design.parts, np.full((1, 2), 0.1))
    return np.hstack([draws.log_likelihood(inputs, alone=True)[0], *_learnt_values(draws.spec)])


def describe_rest(spec: Specification) -> dict[str, Any]:
    """Return what printing a model needs of its rows."""
    return {"tally": spec.tally, "priors": describe_slots(spec.priors)}


def specify_without_rows(
    frame: pd.DataFrame, arguments: dict[str, Any], learnt: dict[str, Any]
) -> Specification:
    """Return a model that predicts new rows, and refuses whatever needs the fitted ones."""
    given = {name: value for name, value in arguments.items() if name != "priors"}
    likelihood, roles, text = read_arguments(**given)
    design, rows = rebuild_design(learnt["design"], roles), cast(Rows, RowsNotSaved())
    priors, tally = rebuild_slots(learnt["priors"]), Tally(*learnt["tally"])
    return Specification(frame, design, rows, likelihood, {}, 0, 0, priors, text, saved_tally=tally)
