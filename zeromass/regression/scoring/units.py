"""What is held out: rows or whole groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zeromass.comparison.scores import Observations
from zeromass.design.rows import blocks
from zeromass.errors import ModelError
from zeromass.regression.posterior import Draws
from zeromass.regression.scoring.plan import Plan
from zeromass.regression.specification import Specification

# Row evaluations to spend on integrals, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_THINNED = 600_000_000, 400
_MOST_LEVERAGE = 0.7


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

    @classmethod
    def of(cls, spec: Specification, leave_out: str | None) -> "Units":
        """Return the groups of a column, or else the rows."""
        if leave_out is None:
            count = len(spec.rows)
            labels = spec.index.to_flat_index().rename("row")
            return cls(labels, np.arange(count), np.ones(count), spec.copies())
        labels, codes = spec.grouping("leave_out", leave_out)
        if len(labels) < 2:
            raise ModelError(f"leave_out={leave_out!r} has one level, which would leave no data.")
        return cls(labels, codes, spec.rows.repeats, np.arange(len(labels)))

    def decisive(self, spec: Specification) -> np.ndarray:
        """Say which units hold most of what the data know of some coefficient, such as a level's.

        Their importance weights have a tail with k near their leverage, which the k that is
        estimated from the draws can miss.
        """
        found = np.zeros(len(self.labels), bool)
        for name, part in spec.design.parts.items():
            matrix, share = spec.rows.parts[name].matrix, np.sqrt(self.removed)[:, None]
            information = part.scaling.working_gram(matrix, spec.rows.repeats)
            root = part.scaling.working_to_raw @ np.linalg.cholesky(np.linalg.inv(information))
            leverages = [
                np.square(matrix[block] @ root * share[block]).sum(axis=1)
                for block in blocks(*matrix.shape)
            ]
            totals = np.bincount(self.of_row, np.concatenate(leverages))
            for unit in np.flatnonzero(totals > _MOST_LEVERAGE):
                own = self.of_row == unit
                found[unit] |= (
                    np.linalg.norm(matrix[own] @ root * share[own], 2) ** 2 > _MOST_LEVERAGE
                )
        return found

    def plan(self, draws: Draws, refitted: bool = False) -> Plan:
        """Return the plan that scores them."""
        return Plan.make(draws, draws.spec.rows, self.of_row, self.removed, refitted)


def observations(spec: Specification, leave_out: str | None) -> Observations:
    """Return what the model's scores are scores of."""
    copies = spec.copies()
    unit = np.arange(len(copies)) if leave_out is None else Units.of(spec, leave_out).of_row[copies]
    return Observations(spec.rows.y[copies], spec.measure, unit)


def affordable(draws: Draws, plan: Plan) -> Draws:
    """Return as many of the draws as the integrals' budget allows."""
    return (
        draws.thin(max(_FEWEST_THINNED, _BUDGET // plan.evaluations)) if plan.dimensions else draws
    )
