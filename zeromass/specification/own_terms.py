"""A term that a user adds to the PyMC model."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph import ancestors, clone_replace
from pytensor.tensor import TensorVariable

from zeromass.errors import ModelError, choices
from zeromass.specification.specification import Specification


def own_term(spec: Specification, part: str, term: Any) -> TensorVariable:
    """Return what a user's function adds to a part in each fitted row, or refuse it."""
    if part not in spec.design.parts:
        raise ModelError(f"This model has no part {part!r}. {choices(part, spec.design.parts)}")
    if not callable(term):
        raise ModelError(
            f"{part}= takes a function of the fitted rows, which makes its PyMC variables when it "
            f"is called, and not a {type(term).__name__}."
        )
    added, count = term(spec.frame.iloc[spec.rows.position].copy()), len(spec.rows)
    if added is None:
        raise ModelError(f"The function for {part}= returned nothing. Return the term.")
    added = pt.as_tensor(added.to_numpy() if isinstance(added, pd.Series) else added)
    # At random values of its variables, so that what differs between rows shows.
    values, rng = dict[Any, Any](), np.random.default_rng(0)
    model = pm.modelcontext(None)
    for variable in set(ancestors([added])) & set(model.free_RVs):
        typical = support_point(variable).eval(mode="FAST_COMPILE")
        moved = typical + 1e-3 * rng.random(typical.shape) * (typical.dtype.kind == "f")
        values[variable] = pt.as_tensor(moved.astype(variable.dtype))
    trial = clone_replace(added, values).eval(mode="FAST_COMPILE")
    if trial.shape not in ((), (count,)):
        raise ModelError(
            f"The function for {part}= must return a value for each of the {count:,} rows that it "
            f"is given, but returned shape {trial.shape}."
        )
    if (process := spec.likelihood.process) and part in process.formulas():
        periods, trial = process.periods(spec.rows), np.broadcast_to(trial, count)
        if not np.allclose(trial, trial[periods.first_row][periods.of_row], 1e-12, 0):
            raise ModelError(
                f"A state belongs to a whole group, but the term for {part}= varies within "
                f"{process.group!r}. Use a summary for each group, or add it to another part."
            )
    return pt.broadcast_to(added, (count,))
