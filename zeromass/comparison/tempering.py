"""Score a unit whose probability comes from parameters that a refit's draws never reach.

Its rows are put back with a fraction of their repeats, in steps so small that neighbouring
posteriors overlap. Bridge sampling gives each step's ratio of evidences, and their logs add up.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logsumexp

from zeromass.comparison.plan import Plan
from zeromass.comparison.units import Units, thin_to_budget
from zeromass.design.rows import WEIGHT
from zeromass.families import Family
from zeromass.inference.posterior import Draws
from zeromass.specification.specification import Specification

# The Monte Carlo error allowed in an average or a bridge, were the draws independent.
MOST_ERROR = 0.07
_MOST_POSTERIORS = 40


def bridge(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """Return the log ratio of two evidences and its standard error (Meng and Wong 1996).

    It takes the log of what the second posterior's likelihood adds, at each posterior's draws.
    """

    def imbalance(level: float) -> float:
        return logsumexp(log_expit(before - level)) - logsumexp(log_expit(level - after))

    pooled = np.append(before, after)
    level = brentq(imbalance, pooled.min() - 50, pooled.max() + 50, maxiter=500)
    overlap = max(expit(pooled - level) @ expit(level - pooled), 1e-300)
    variance = 1 / overlap - 1 / len(before) - 1 / len(after)
    return level + np.log(len(after) / len(before)), np.sqrt(max(variance, 0))


@dataclass(frozen=True)
class Tempering:
    """The posteriors that lead from the rows without a fold to those with one of its units."""

    spec: Specification
    units: Units
    fold: np.ndarray
    unit: int

    @cached_property
    def _rows(self) -> tuple[Any, np.ndarray]:
        """The rows outside the fold followed by the unit's, and which are the unit's."""
        rows, units = self.spec.rows, self.units
        left = units.remaining(rows, self.fold)
        kept, own = np.flatnonzero(left > 0), np.flatnonzero(units.of_row == self.unit)
        repeats = np.append(left[kept], units.removed[own])
        joined = replace(rows.take(np.append(kept, own)), repeats=repeats)
        is_own = np.arange(len(joined)) >= len(kept)
        if WEIGHT in rows.data:  # The score is the probability of the unit itself.
            joined = replace(
                joined, data={**joined.data, WEIGHT: np.where(is_own, 1, joined.weights)}
            )
        return joined, is_own

    def at(self, share: float) -> Specification:
        """Return the model that has seen this share of the unit, and of that only y."""
        spec, (rows, own) = self.spec, self._rows
        rows = replace(rows, repeats=rows.repeats * np.where(own, share, 1))
        if not spec.design.roles.observed:
            return replace(spec, rows=rows)
        likelihood = replace(spec.likelihood, family=_allowing_y_alone(spec.likelihood.family))
        rows = replace(rows, data={**rows.data, "y_alone": own * 1.0})
        return replace(spec, rows=rows, likelihood=likelihood)

    @cached_property
    def _plan(self) -> Plan:
        rows, own = self._rows
        whole = Plan.make(self.spec, rows, 1 * ~own, rows.repeats * own, unseen=True)
        return whole.alone(np.array([0]))

    def _gain(self, draws: Draws, low: float, high: float) -> tuple[np.ndarray, bool]:
        """Return the rise in log-likelihood between two shares, and whether an integral failed."""
        plan = self._plan
        rows = replace(plan.rows, repeats=plan.rows.repeats * np.where(plan.unit == 0, high, 1))
        step = replace(plan, rows=rows, removed=plan.removed * (high - low))
        scored = step.scores(thin_to_budget(draws, step), lambda _, of_y, fitted: of_y[:, 0])
        return next((gain, bool(failed[0])) for units, gain, failed in scored if units[0] == 0)

    def score(self, without: Draws, fit: Callable[[Specification], Draws]) -> tuple[float, bool]:
        """Return the unit's score, and whether every step can be trusted."""
        total, sound, room = 0.0, True, _MOST_POSTERIORS - 1
        low, below, ahead = 0.0, without, [(1.0, fit(self.at(1.0)))]
        while ahead:
            high, above = ahead[-1]
            gains, failed = zip(*(self._gain(d, low, high) for d in (below, above)), strict=True)
            ratio, error = bridge(*gains)
            if error > MOST_ERROR and room:
                # This halves the distance if the gain's sd falls as 1 / (share + a constant), as
                # it does for an amount's scale. A large outlier then needs tiny first steps.
                first, second = np.sqrt([gain.std() for gain in gains])
                middle = low + (high - low) * np.clip(second / (first + second), 1e-4, 0.9)
                ahead.append((middle, fit(self.at(middle))))
                room -= 1
            else:
                total, sound = total + ratio, sound and error <= MOST_ERROR and not any(failed)
                low, below = ahead.pop()
        return total, sound


def _allowing_y_alone(family: Family) -> Family:
    """Return a copy that ignores the further outcomes of the rows marked ``y_alone``."""
    copy = object.__new__(_subclass(type(family)))
    vars(copy).update(vars(family))
    return copy


@cache
def _subclass(kind: Any) -> type[Family]:
    def log_joint(self: Family, y: Any, parameters: Any, observed: Any) -> Any:
        joint = kind.log_joint(self, y, parameters, observed)
        return pt.switch(observed["y_alone"] > 0, self.log_density(y, parameters), joint)

    def log_joint_tail(self: Family, y: Any, parameters: Any, observed: Any) -> Any:
        joint = kind.log_joint_tail(self, y, parameters, observed)
        return pt.switch(observed["y_alone"] > 0, self.log_tail(y, parameters), joint)

    return type(kind.__name__, (kind,), {"log_joint": log_joint, "log_joint_tail": log_joint_tail})
