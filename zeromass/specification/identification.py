"""Refuse data that a model can't produce, and models that no data of this shape can identify."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from zeromass.design.design import Design
from zeromass.design.groups import lies_within
from zeromass.design.recording import check_recorded
from zeromass.design.rows import Rows
from zeromass.errors import ModelError, refuse_rows
from zeromass.families import Family
from zeromass.specification.specification import Specification
from zeromass.zeros.likelihood import Likelihood

# A Poisson's variance is its mean. That of amounts, in units as small as dollars, is far larger.
_MOST_COUNT_DISPERSION, _MOST_COUNT_MEDIAN, _FEWEST_FOR_SPREAD = 10, 20, 10
_ROWS_FOR_WEIGHTS = 30


def look_like_counts(y: np.ndarray, repeats: np.ndarray | None = None) -> bool:
    """Say whether the values are whole, and a step of 1 is coarse beside their size or spread."""
    positives, weights = y[y > 0], (np.ones(len(y)) if repeats is None else repeats)[y > 0]
    if not len(positives) or np.any(positives % 1) or positives.max() >= 2**53:
        return False
    if weights @ (positives <= 2) > 0.1 * (total := weights.sum()):
        return True
    if np.gcd.reduce(positives.astype(np.int64)) > 1:  # Prices in tens, say.
        return False
    mean = weights @ positives / total
    narrow = weights @ (positives - mean) ** 2 / total <= _MOST_COUNT_DISPERSION * mean
    small = weights @ (positives <= _MOST_COUNT_MEDIAN) >= total / 2
    return bool(small or (narrow and total >= _FEWEST_FOR_SPREAD))


def check_amounts(name: str, rows: Rows) -> None:
    """Refuse a response that the default family, a density of amounts, would not describe."""
    if "resolution" in rows.data or not look_like_counts(rows.y, rows.repeats):
        return
    if rows.y.max() == 1:
        found, choices = "is only 0 or 1", 'family="bernoulli", or for rare counts "poisson"'
    else:
        found, choices = "looks like counts", 'family="negative_binomial" or "poisson"'
    raise ModelError(
        f"The response {name!r} {found}, and the default family, the Tweedie, is for amounts. "
        f"Pass {choices}. If the values are amounts, pass resolution=1 to say that they were "
        'rounded, or family="tweedie" to take them as exact.'
    )


def check_outcomes(
    family: Family, y: pd.Series, observed: Mapping[str, pd.Series], rows: Rows
) -> None:
    """Refuse values that the family and the recording could not have given."""
    family.check_data(y, observed)
    check_recorded(y, rows.data)
    problem = f"The {family.name} family never gives exactly {family.largest:g}, but {y.name!r} is"
    remedy = (
        "If values were rounded, pass resolution=, such as 0.01. If those from some value on were "
        "recorded as full, pass that value as upper_limit=, such as 0.99."
    )
    refuse_rows(y, (y == family.largest) & ("resolution" not in rows.data), problem, remedy)
    limits = pd.Series(rows.data.get("upper_limit", 1.0), y.index)
    problem = "The upper_limit= of a count is not a whole number"
    refuse_rows(
        limits, family.discrete & (limits % 1 != 0), problem, "Give the largest count kept."
    )


def check_weights(spec: Specification) -> None:
    """Refuse sampling weights that would bias a latent term or have no meaning for a state."""
    if (name := spec.design.roles.sampling_weights) is None:
        return
    rows, process = spec.rows, spec.likelihood.process
    for term in (*spec.group_effects.values(), *spec.sequential):
        if rows.repeats.sum() < _ROWS_FOR_WEIGHTS * term.size:
            raise ModelError(
                f"The effects of {term.name!r} have under {_ROWS_FOR_WEIGHTS} rows each, so "
                "sampling_weights= would be read as their precision and bias their sd. Drop that "
                "term, and pass its groups as fit(cluster=...)."
            )
    if process is not None:
        varies = ~lies_within(rows.codes[process.group], pd.factorize(rows.weights)[0])
        problem = f"A state's group is sampled whole, but {name!r} varies within {process.group!r}"
        weights = pd.Series(rows.weights * spec.design.mean_weight, spec.index)
        refuse_rows(weights, varies, problem, "Give each group its own weight in all its rows.")


def check_data(likelihood: Likelihood, design: Design, rows: Rows, index: pd.Index) -> None:
    """Refuse outcomes that have no probability."""
    family, name, state = likelihood.family, design.roles.response_name, likelihood.process
    y = pd.Series(rows.y, index, name=name)
    observed = {k: pd.Series(rows.data[k], index, name=v) for k, v in design.roles.observed.items()}
    check_outcomes(family, y, observed, rows)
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

    has_more = family.dispersion_name or likelihood.by_row.mechanisms
    if family.takes_trials and has_more and rows.data["trials"].max() == 1:
        raise ModelError(
            "Every row has one trial, which shows a probability and nothing else. Use "
            'family="bernoulli", or add up the trials that belong together.'
        )

    def all_single(group: str) -> bool:
        return bool(np.bincount(rows.codes[group], rows.repeats).max() == 1)

    if state and state.time and not state.periods(rows).steps:
        raise ModelError(
            f"No group of {state.group!r} has rows at two values of {state.time!r}, so no change "
            "of state can be seen. Use another grouping, or zm.GroupState(group=...)."
        )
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
