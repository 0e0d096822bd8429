"""Refuse data that a model can't produce, and models that no data of this shape can identify."""

import numpy as np
import pandas as pd

from zeromass.design.design import Design
from zeromass.design.recording import check_recorded
from zeromass.design.rows import Rows
from zeromass.errors import ModelError, refuse_rows
from zeromass.specification.specification import Specification
from zeromass.zeros.likelihood import Likelihood


def check_data(likelihood: Likelihood, design: Design, rows: Rows, index: pd.Index) -> None:
    """Refuse outcomes that have no probability."""
    family, name, state = likelihood.family, design.roles.response_name, likelihood.process
    y = pd.Series(rows.y, index, name=name)
    observed = {k: pd.Series(rows.data[k], index, name=v) for k, v in design.roles.observed.items()}
    family.check_data(y, observed)
    check_recorded(y, rows.data)
    if family.has_zeros or likelihood.by_row.mechanisms:
        return
    zero = (y == 0) & (rows.data.get("detection_limit", 0) + rows.data.get("resolution", 0) == 0)
    problem = f"The {family.name} family can't produce zeros, but the response {name!r} is 0"
    if state is None:
        remedy = 'Add zeros=zm.Hurdle(), or detection_limit=, or use family="tweedie".'
        refuse_rows(y, zero, problem, remedy)
        return
    periods = state.periods(rows)
    remedy = (
        "A state explains only all-zero groups, so use zeros=[zm.Hurdle(), zm.GroupState(...)]."
    )
    capable = ~periods.all_zero(rows.y)[periods.of_row]
    refuse_rows(y, zero & capable, f"{problem} within groups that have a positive,", remedy)


def check_identified(spec: Specification) -> None:
    """Refuse parameters that enter the likelihood only through others."""
    likelihood, design, rows = spec.likelihood, spec.design, spec.rows
    family, state = likelihood.family, likelihood.process
    coefficients = any(part.labels for part in design.parts.values())
    if not (coefficients or spec.latent or likelihood.estimated):
        raise ModelError(
            f"Nothing is free to estimate: '~ {design.roles.formulas['mean']}' has no coefficient, "
            f"and this {family.name} model has no other parameter. Keep the intercept, or add a "
            "term."
        )

    def all_single(group: str) -> bool:
        return bool(np.bincount(rows.codes[group], rows.repeats).max() == 1)

    rows_have_own = likelihood.by_row.mechanisms or not family.has_amounts
    if state and all_single(state.group) and rows_have_own:
        raise ModelError(
            f"Every group of {state.group!r} has one row, so its state can't be told from a row's "
            "own zeros. A state needs repeated rows in some groups: use another grouping, or drop "
            "it."
        )
    for name, part in design.parts.items():
        for group, labels in part.varying_labels.items():
            if len(design.groupings[group]) == 1:
                raise ModelError(
                    f"{group!r} has one level, so nothing can vary by it. Drop its group term."
                )
            if "Intercept" not in labels:
                continue
            if state and name in state.formulas():
                single, unit = len(design.groupings[group]) >= len(state.periods(rows)), "group"
            else:
                absorbs = name == "zero" or (name == "mean" and family.absorbs_row_effects)
                single, unit = absorbs and all_single(group), "row"
            if single:
                raise ModelError(
                    f"In the {name} formula, each level of {group!r} has one {unit}, so its effect "
                    f"can't be told from that {unit}'s own variation. Drop (1 | {group})."
                )
