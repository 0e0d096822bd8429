"""What is held out: rows or whole groups."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from zeromass.comparison.plan import Plan
from zeromass.comparison.scores import Observations
from zeromass.design.rows import Rows, number_distinct
from zeromass.errors import ModelError
from zeromass.inference.posterior import Draws
from zeromass.specification.specification import MANY_CLUSTERS, Specification

# Row evaluations to spend on integrals, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_THINNED = 60_000_000, 400
# The same where rows are merely many. Their weights are less even than those of integrals.
_PLAIN_BUDGET, _FEWEST_PLAIN = 600_000_000, 1000


@dataclass(frozen=True)
class Units:
    """What is held out: single copies of rows, or whole groups.

    Attributes
    ----------
    of_row
        Each fitted row's unit.
    reported
        The unit behind each score in the result. Copies of a row share one.
    """

    labels: pd.Index
    of_row: np.ndarray
    removed: np.ndarray
    reported: np.ndarray
    are_groups: bool = False

    @classmethod
    def of(cls, spec: Specification, leave_out: str | None) -> Units:
        """Return the groups of a column, or else the rows."""
        if leave_out is None:
            count = len(spec.rows)
            labels = spec.index.to_flat_index().rename("row")
            return cls(labels, np.arange(count), np.ones(count), spec.copies())
        labels, codes = spec.grouping("leave_out", leave_out)
        if len(labels) < 2:
            raise ModelError(f"leave_out={leave_out!r} has one level, which would leave no data.")
        return cls(labels, codes, spec.rows.repeats, np.arange(len(labels)), are_groups=True)

    def remaining(self, rows: Rows, held: np.ndarray) -> np.ndarray:
        """Return the repeats that the rows have left without some units."""
        return rows.repeats - self.removed * np.isin(self.of_row, held)

    def weights(self, rows: Rows) -> np.ndarray | None:
        """Return each unit's sampling weight, unless some unit's rows have several."""
        own = rows.weights[np.unique(self.of_row, return_index=True)[1]]
        return own if np.array_equal(own[self.of_row], rows.weights) else None

    def plan(self, draws: Draws, refitted: bool = False) -> Plan:
        """Return the plan that scores them."""
        return Plan.make(draws.spec, draws.spec.rows, self.of_row, self.removed, refitted)

    def merged_plan(self, draws: Draws, refitted: bool = False) -> tuple[Plan, np.ndarray]:
        """Return a plan in which equal rows are one with repeats, and each unit's number in it.

        So rows that are written out are scored exactly as those given by ``repeats=``.
        """
        if self.are_groups:
            rows, _, first = merge_equal(draws.spec.rows, self.of_row)
            plan = Plan.make(draws.spec, rows, self.of_row[first], rows.repeats, refitted)
            return plan, np.arange(len(self.labels))
        rows, same, _ = merge_equal(draws.spec.rows)
        return Plan.make(draws.spec, rows, np.arange(len(rows)), np.ones(len(rows)), refitted), same


def written_out(draws: Draws) -> Draws:
    """Return the draws with a model in which each copy of a row is a row of its own."""
    copies = draws.spec.rows.take(draws.spec.copies())
    rows = replace(copies, repeats=np.ones(len(copies)))
    return replace(draws, spec=replace(draws.spec, rows=rows))


def merge_equal(
    rows: Rows, within: np.ndarray | None = None
) -> tuple[Rows, np.ndarray, np.ndarray]:
    """Return the distinct rows with all their repeats, and ``number_distinct`` of the rows."""
    same, first = rows.distinct()
    if len(first) == len(rows):
        return rows, same, first
    if within is not None:
        same, first = number_distinct([same, within], len(rows))
    return replace(rows.take(first), repeats=np.bincount(same, rows.repeats)), same, first


def observations(spec: Specification, leave_out: str | None) -> Observations:
    """Return what the model's scores are scores of."""
    copies = spec.copies()
    y, measure, weights = spec.rows.y[copies], spec.measure(spec.rows), spec.rows.weights[copies]
    if leave_out is not None:
        return Observations(y, measure, Units.of(spec, leave_out).of_row[copies], weights=weights)
    clusters = {name: codes[copies] for name, codes in clusters_of(spec, spec.rows).items()}
    return Observations(y, measure, np.arange(len(copies)), clusters, weights=weights)


def clusters_of(spec: Specification, rows: Rows) -> dict[str, np.ndarray]:
    """Return the rows' groups by name, unless there is one. A few long series are cut in blocks."""
    if (name := spec.own_group) is None or name not in rows.codes:
        return {}
    codes, time = np.unique(rows.codes[name], return_inverse=True)[1], rows.data.get("time")
    if time is not None and (cuts := -(-MANY_CLUSTERS // (codes.max() + 1))) > 1:
        block = (cuts * (time - time.min()) // (np.ptp(time) + 1)).astype(int)
        name = f"{name} and blocks of {spec.design.roles.state_time}"
        codes = np.unique(codes * cuts + block, return_inverse=True)[1]
    return {name: codes} if codes.any() else {}


def thin_to_budget(draws: Draws, plan: Plan) -> Draws:
    """Return as many of the draws as the budget allows."""
    if cost := plan.integral_evaluations:
        # A unit's error grows quickly below the plain floor, so reaching that is worth more work.
        floor = max(_FEWEST_THINNED, min(_FEWEST_PLAIN, 10 * _BUDGET // cost))
        return draws.thin(max(floor, _BUDGET // cost))
    return draws.thin(max(_FEWEST_PLAIN, _PLAIN_BUDGET // len(plan.rows)))
