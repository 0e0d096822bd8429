"""The zeros of a fresh group with given rows: its state summed out, its effects integrated out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zeromass.comparison.levels import dimensions, nested_levels, varying_groups
from zeromass.comparison.marginal import Level
from zeromass.comparison.plan import Plan
from zeromass.comparison.units import merge_equal
from zeromass.design.frames import require_columns
from zeromass.design.groups import group_rows, lies_within
from zeromass.design.rows import WEIGHT, Rows, number_distinct, summing
from zeromass.errors import DataError, ModelError
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import summarise
from zeromass.prediction.joint import with_new_points
from zeromass.prediction.selection import Selection

_MOST_PAIRS = 200_000
_BUDGET, _FEWEST_DRAWS = 400_000_000, 400


def _fresh_groups(draws: Draws, new: Any, group: str | None) -> tuple[Draws, Plan, pd.Index]:
    """Return draws, and a plan whose units are the groups, with their distinct rows at 0."""
    spec = draws.spec
    group = group or spec.own_group
    if group is None:
        raise ModelError("This model has no grouping of its own. Name a column with group=.")
    selection = Selection.counted(spec, new)
    frame, (draws, rows) = selection.frame, with_new_points(draws, selection.rows)
    require_columns(frame, spec.design.roles.recording_columns)
    labels, unit = group_rows(frame.iloc[rows.position], "group", group)
    if absent := [name for name in spec.design.groupings if name not in rows.codes]:
        raise DataError(f"new needs the column {absent[0]!r}, to say which rows share a group.")
    zeros = dict.fromkeys(("y", *spec.design.roles.observed), np.zeros(len(rows)))
    data = {name: own for name, own in rows.data.items() if name != WEIGHT} | zeros
    rows, _, first = merge_equal(replace(rows, data=data), unit)
    unit = unit[first]
    own = [name for name in varying_groups(spec, rows) if _is_own(draws, rows, unit, name, group)]
    apart = {name: _apart(codes, unit) for name, codes in rows.codes.items()}
    levels = nested_levels(spec, replace(rows, codes=apart), own)
    if any(Level(name) not in levels for name in own):
        raise ModelError(
            "These groups have more or other new effects than can be integrated out. Simulate "
            'them with predict_draws(new, what="y") instead.'
        )
    return draws, _plan(draws, rows, unit, levels), labels


def _is_own(draws: Draws, rows: Rows, unit: np.ndarray, name: str, group: str) -> bool:
    """Say whether a grouping's effects are fresh in a fresh group, or else are those fitted.

    The fitted rows decide what lies within a group, or its result would depend on which other
    groups were asked for.
    """
    spec, new = draws.spec, rows.codes[name] >= len(draws.spec.design.groupings[name])
    try:
        within = lies_within(spec.rows.codes[name], spec.grouping("group", group)[1]).all()
    except DataError:  # The fitted rows don't all have a group.
        within = lies_within(rows.codes[name], unit).all()
    if not within and new.any() and not new.all():
        raise ModelError(
            f"Some rows have a new level of {name!r} and others a fitted one. Pass the two kinds "
            'apart, or simulate them with predict_draws(new, what="y").'
        )
    return bool(within or new.all())


def _apart(codes: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return number_distinct([codes, unit], len(unit))[0]


def _plan(draws: Draws, rows: Rows, unit: np.ndarray, levels: list[Level]) -> Plan:
    """Return the plan for sets of rows, each with groups of its own."""
    partitions = [_apart(rows.codes[level.group], unit) for level in levels]
    not_integrated = np.zeros(unit.max() + 1, bool)
    size = dimensions(draws.spec, levels)
    return Plan(rows, unit, rows.repeats, levels, partitions, size, not_integrated)


def _all_zero(draws: Draws, plan: Plan) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield sets of rows with their probability of being all zero."""
    for units, values, distrusted in plan.scores(draws, lambda _, of_y, fitted: of_y):
        if distrusted.any():
            raise ModelError("The integral over a group's effects did not converge. Check the fit.")
        yield units, np.exp(np.minimum(values, 0))


def prob_all_zero(draws: Draws, new: Any, group: str | None, prob: float) -> pd.DataFrame:
    """Summarise the probability that each group has no positive."""
    draws, plan, labels = _fresh_groups(draws, new, group)
    draws = draws.thin(max(_FEWEST_DRAWS, _BUDGET // plan.evaluations))
    return summarise(_all_zero(draws, plan), labels, prob)


def zero_covariance(draws: Draws, new: Any, group: str | None, prob: float) -> pd.DataFrame:
    """Summarise the mean covariance of the zero indicators of two rows of each group."""
    draws, plan, labels = _fresh_groups(draws, new, group)
    rows, unit, counts = plan.rows, plan.unit, plan.rows.repeats
    if (total := (np.bincount(unit) ** 2).sum() // 2) > _MOST_PAIRS:
        raise ModelError(
            f"The groups have {total:,} distinct pairs of rows, and the limit is {_MOST_PAIRS:,}. "
            "Pass fewer groups, or fewer rows of each, as new=."
        )
    numbered = pd.DataFrame({"unit": unit, "row": np.arange(len(rows))})
    pairs = numbered.merge(numbered, on="unit").query("row_x <= row_y")
    a, b, owner = (pairs[name].to_numpy() for name in ("row_x", "row_y", "unit"))
    weights = np.where(a == b, counts[a] * (counts[a] - 1) / 2, counts[a] * counts[b])
    draws = draws.thin(max(_FEWEST_DRAWS, _BUDGET // (plan.evaluations * 2 * len(a) // len(rows))))

    def probabilities(
        source: np.ndarray, sets: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        copies = replace(rows.take(source), repeats=np.ones(len(source)))
        return _all_zero(draws, _plan(draws, copies, sets, plan.levels))

    single, sums = np.empty((len(draws), len(rows))), np.zeros((len(draws), len(labels)))
    for units, values in probabilities(np.arange(len(rows)), np.arange(len(rows))):
        single[:, units] = values
    for units, both in probabilities(np.append(a, b), np.tile(np.arange(len(a)), 2)):
        covariances = both - single[:, a[units]] * single[:, b[units]]
        sums += (covariances * weights[units]) @ summing(owner[units], len(labels))
    totals = np.bincount(owner, weights)
    return summarise([(slice(None), sums / np.where(totals > 0, totals, np.nan))], labels, prob)
