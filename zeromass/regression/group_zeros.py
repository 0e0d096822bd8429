"""The zeros of a fresh group with given rows: its state summed out, its effects integrated out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.frames import require_columns
from zeromass.design.groups import group_rows
from zeromass.design.rows import Rows, number_distinct, summing
from zeromass.errors import DataError, ModelError
from zeromass.regression.posterior import Draws
from zeromass.regression.prediction import frame_to_predict, summarise
from zeromass.regression.scoring.plan import Plan

_MOST_PAIRS = 200_000
_BUDGET = 400_000_000


def _grouped_rows(draws: Draws, new: Any, group: str | None) -> tuple[Rows, pd.Index, np.ndarray]:
    spec = draws.spec
    group = group or spec.own_group
    if group is None:
        raise ModelError("This model has no grouping of its own. Name a column with group=.")
    frame = frame_to_predict(spec, new)
    require_columns(frame, spec.design.roles.recording_columns)
    rows = spec.rows if new is None else spec.design.encode(frame)[0]
    if len(rows) == 0:
        raise DataError("new has no complete row with any exposure, so it has no group.")
    labels, unit = group_rows(
        (spec.frame if new is None else frame).iloc[rows.position], "group", group
    )
    if absent := [name for name in spec.design.groupings if name not in rows.codes]:
        raise DataError(f"new needs the column {absent[0]!r}, to say which rows share a group.")
    silent = dict.fromkeys(("y", *spec.design.roles.observed), np.zeros(len(rows)))
    return replace(rows, data={**rows.data, **silent}), labels, unit


def _all_zero(
    draws: Draws, rows: Rows, unit: np.ndarray, plan: Plan
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield sets of rows with their probability of being all zero, each with groups of its own."""
    partitions = [number_distinct([rows.codes[v.group], unit], len(rows))[0] for v in plan.levels]
    own = replace(plan, rows=rows, unit=unit, removed=rows.repeats, partitions=partitions)
    own = replace(own, doubtful=np.zeros(own.n_units, bool))
    for units, values, distrusted in own.scores(draws, lambda _, of_y, fitted: of_y):
        if distrusted.any():
            raise ModelError("The integral over a group's effects did not converge. Check the fit.")
        yield units, np.exp(np.minimum(values, 0))


def _plan(draws: Draws, rows: Rows, unit: np.ndarray) -> Plan:
    plan = Plan.make(draws, rows, unit, rows.repeats, refitted=True)
    integrated = {level.group for level in plan.levels}
    groupings = draws.spec.design.groupings
    new = [
        g for g in rows.codes if g not in integrated and rows.codes[g].max() >= len(groupings[g])
    ]
    if plan.doubtful.any() or new:
        raise ModelError(
            "These groups have more or other new effects than can be integrated out. Simulate "
            'them with predict_draws(new, what="y") instead.'
        )
    return plan


def prob_all_zero(draws: Draws, new: Any, group: str | None, prob: float) -> pd.DataFrame:
    """Summarise the probability that each group has no positive."""
    rows, labels, unit = _grouped_rows(draws, new, group)
    plan = _plan(draws, rows, unit)
    draws = draws.thin(max(400, _BUDGET // plan.evaluations))
    return summarise(_all_zero(draws, rows, unit, plan), labels, prob)


def zero_covariance(draws: Draws, new: Any, group: str | None, prob: float) -> pd.DataFrame:
    """Summarise the mean covariance of the zero indicators of two rows of each group."""
    rows, labels, unit = _grouped_rows(draws, new, group)
    plan = _plan(draws, rows, unit)
    kind, first = number_distinct([rows.distinct()[0], unit], len(rows))
    counts, rows, unit = np.bincount(kind, rows.repeats), rows.take(first), unit[first]
    if (total := (np.bincount(unit) ** 2).sum() // 2) > _MOST_PAIRS:
        raise ModelError(
            f"The groups have {total:,} distinct pairs of rows, and the limit is {_MOST_PAIRS:,}. "
            "Pass fewer groups, or fewer rows of each, as new=."
        )
    members = pd.DataFrame({"unit": unit, "row": np.arange(len(rows))})
    pairs = members.merge(members, on="unit").query("row_x <= row_y")
    a, b, owner = (pairs[name].to_numpy() for name in ("row_x", "row_y", "unit"))
    weights = np.where(a == b, counts[a] * (counts[a] - 1) / 2, counts[a] * counts[b])
    draws = draws.thin(max(400, _BUDGET // (plan.evaluations * 2 * len(a) // len(rows))))

    def probabilities(
        source: np.ndarray, sets: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return _all_zero(
            draws, replace(rows.take(source), repeats=np.ones(len(source))), sets, plan
        )

    single, sums = np.empty((len(draws), len(rows))), np.zeros((len(draws), len(labels)))
    for units, values in probabilities(np.arange(len(rows)), np.arange(len(rows))):
        single[:, units] = values
    for units, both in probabilities(np.append(a, b), np.tile(np.arange(len(a)), 2)):
        covariances = both - single[:, a[units]] * single[:, b[units]]
        sums += (covariances * weights[units]) @ summing(owner[units], len(labels))
    totals = np.bincount(owner, weights)
    return summarise([(slice(None), sums / np.where(totals > 0, totals, np.nan))], labels, prob)
