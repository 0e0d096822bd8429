"""The distribution of one row: a family, reweighted between zero and the positives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.recording import NO_LIMIT
from zeromass.distributions.elementwise import log_add
from zeromass.distributions.kernel.elementary import TINY
from zeromass.families.base import Family, Parameters

type Inputs = Mapping[str, Any]
"""By name: each part's linear predictor, the family's extra parameters, and the rows' data."""

_SUMMED_STEPS = 16


@dataclass(frozen=True)
class Outcome:
    """A family under any zero mechanisms.

    No mechanism changes the shape of the positives. So each is fully described by the
    probability of 0 and the factor on the family's density above 0, and all else follows here.

    Attributes
    ----------
    log_prob_zero
        log P(Y = 0).
    log_weight
        The log of the factor on the family's density at y > 0.
    log_prob_at_risk
        The log probability that no mechanism forces the row to 0.
    detection_limit, resolution, upper_limit
        If set, Y is recorded as 0 below the first, rounded to the second, and capped at the third.
        Methods whose names start with ``log_`` are of what is recorded, below that cap unless
        they say otherwise. Moments are of Y itself.
    """

    family: Family
    parameters: Parameters
    log_prob_zero: TensorVariable
    log_weight: TensorVariable
    log_prob_at_risk: TensorVariable
    detection_limit: TensorVariable | None = None
    resolution: TensorVariable | None = None
    upper_limit: Any = None

    @classmethod
    def of(cls, family: Family, parameters: Parameters) -> Outcome:
        """Return the family's own distribution."""
        certain = pt.constant(np.float64(0.0))
        return cls(family, parameters, family.log_prob_zero(parameters), certain, certain)

    @property
    def _threshold(self) -> TensorVariable | None:
        """The value below which Y is recorded as 0."""
        if self.resolution is None:
            return self.detection_limit
        return self._from_limit(self.resolution / 2)

    def _from_limit(self, value: TensorVariable) -> TensorVariable:
        return value if self.detection_limit is None else pt.maximum(value, self.detection_limit)

    def log_recorded_zero(self) -> TensorVariable:
        """Return the log probability of a recorded 0."""
        if self._threshold is None:
            return self.log_prob_zero
        hidden = self.family.log_between(0.0, pt.maximum(self._threshold, TINY), self.parameters)
        return log_add(self.log_prob_zero, self.log_weight + hidden)

    def log_recorded_positive(self) -> TensorVariable:
        """Return the log probability of a recorded positive."""
        if self._threshold is None:
            return self.log_weight + self._log_base_positive()
        edge = pt.maximum(self._threshold, TINY)
        return self.log_weight + self.family.log_survival(edge, self.parameters)

    def log_of_family(
        self, y: TensorVariable, observed: Mapping[str, Any] | None
    ) -> TensorVariable:
        """Return the family's share of ``log_density``, or with ``observed`` of ``log_joint``."""
        if self.resolution is not None:
            low, high = self._from_limit(y - self.resolution / 2), y + self.resolution / 2
            return self.family.log_between(low, high, self.parameters)
        if observed is None:
            return self.family.log_density(y, self.parameters)
        return self.family.log_joint(y, self.parameters, observed)

    def log_density(self, y: TensorVariable) -> TensorVariable:
        """Return the log density, or log mass, at y > 0."""
        return self.log_weight + self.log_of_family(y, None)

    def log_joint(self, y: TensorVariable, observed: Mapping[str, Any]) -> TensorVariable:
        """Return the same together with the family's further outcomes. This is what is fitted."""
        return self.log_weight + self.log_of_family(y, observed)

    @property
    def _capped_from(self) -> TensorVariable:
        """The least Y that is recorded as the upper limit."""
        if self.resolution is None:
            return self.upper_limit
        steps = pt.ceil(pt.minimum(self.upper_limit / self.resolution, NO_LIMIT) * (1 - 1e-6))
        return self._from_limit((steps - 0.5) * self.resolution)

    def log_of_tail(self, observed: Mapping[str, Any]) -> TensorVariable:
        """Return the family's share of ``log_joint_at_limit``."""
        return self.family.log_joint_tail(self._capped_from, self.parameters, observed)

    def log_at_limit(self) -> TensorVariable:
        """Return the log probability of a value that is recorded as the upper limit."""
        return self.log_weight + self.family.log_tail(self._capped_from, self.parameters)

    def log_joint_at_limit(self, observed: Mapping[str, Any]) -> TensorVariable:
        """Return the same together with the family's further outcomes."""
        return self.log_weight + self.log_of_tail(observed)

    def log_survival(self, y: TensorVariable) -> TensorVariable:
        """Return the log probability of a value above y > 0."""
        edge = y if self.resolution is None else y + self.resolution / 2
        return self.log_weight + self.family.log_survival(edge, self.parameters)

    def prob_recorded_zero(self) -> TensorVariable:
        """Return the probability of a recorded 0."""
        return pt.exp(self.log_recorded_zero())

    def _log_base_positive(self) -> TensorVariable:
        return self.family.log_prob_positive(self.parameters)

    def prob_zero(self) -> TensorVariable:
        """Return P(Y = 0)."""
        return pt.exp(self.log_prob_zero)

    def prob_positive(self) -> TensorVariable:
        """Return P(Y > 0), with its own digits where it is small."""
        return pt.exp(self.log_weight + self._log_base_positive())

    def prob_structural(self) -> TensorVariable:
        """Return the probability of a zero from a mechanism, not from the family."""
        return 0.0 - pt.expm1(self.log_prob_at_risk)

    def mean(self) -> TensorVariable:
        """Return E[Y]."""
        return pt.exp(self.log_weight + self.family.log_mean(self.parameters))

    def base_mean(self) -> TensorVariable:
        """Return the family's own mean."""
        return pt.exp(self.family.log_mean(self.parameters))

    def prob_exceed(self, at: TensorVariable) -> TensorVariable:
        """Return P(Y > at)."""
        above = self.family.log_survival(pt.maximum(at, TINY), self.parameters)
        return pt.switch(at > 0, pt.exp(self.log_weight + above), self.prob_positive())

    def _mean_above(self, at: TensorVariable) -> TensorVariable:
        """Return the mean of Y with values up to ``at`` counted as 0."""
        above = self.family.mean_above(pt.maximum(at, TINY), self.parameters)
        return pt.switch(at > 0, pt.exp(self.log_weight) * above, self.mean())

    def limited_mean(self, at: TensorVariable) -> TensorVariable:
        """Return E[min(Y, at)]."""
        capped = at * self.prob_exceed(at)
        # The mean below lies between these, which keeps rounding out of it where ``at`` is small.
        most = at * self.prob_positive() - capped
        return capped + pt.maximum(pt.minimum(self.mean() - self._mean_above(at), most), 0)

    def recorded_mean(self) -> TensorVariable:
        """Return the mean of Y as it is recorded."""
        step, limit = self.resolution, self.detection_limit
        if (cap := self.upper_limit) is not None:
            # What would be recorded above the cap is replaced. A vast cap is none.
            is_idle, uncapped = cap >= NO_LIMIT, replace(self, upper_limit=None)
            edge = pt.switch(is_idle, 1.0, self._capped_from) - 0.5 * self.family.discrete
            above = replace(uncapped, detection_limit=edge).recorded_mean()
            change = pt.switch(is_idle, 0.0, cap * self.prob_exceed(edge) - above)
            return uncapped.recorded_mean() + change
        if step is None:
            return self.mean() if limit is None else self._mean_above(limit)
        # It is the step times the sum of the chances of passing each half step. The first terms
        # are summed, or for narrow positives those around their mean.
        first = pt.maximum(0.0 if limit is None else pt.floor(limit / step + 0.5), 1.0)
        around = pt.floor(self.mean_if_positive() / step) - _SUMMED_STEPS // 2
        narrow = self.var_if_positive() < pt.sqr(step)
        first = pt.switch(narrow, pt.maximum(first, around), first)
        lowest = first * self.prob_exceed(self._from_limit((first - 0.5) * step))
        *terms, after = (self.prob_exceed((first + k + 0.5) * step) for k in range(_SUMMED_STEPS))
        # The others make an integral, with Euler and Maclaurin's correction to the midpoint rule.
        end = (first + _SUMMED_STEPS - 1) * step
        rest = self._mean_above(end) - end * self.prob_exceed(end)
        return step * (lowest + sum(terms) + (after - terms[-1]) / 24) + rest

    def variance(self) -> TensorVariable:
        """Return Var(Y)."""
        return self._reweighted_variance(self.log_weight)

    def mean_if_positive(self) -> TensorVariable:
        """Return E[Y | Y > 0]."""
        return pt.exp(self.family.log_mean(self.parameters) - self._log_base_positive())

    def var_if_positive(self) -> TensorVariable:
        """Return Var(Y | Y > 0)."""
        return self._reweighted_variance(-self._log_base_positive())

    def _reweighted_variance(self, log_weight: TensorVariable) -> TensorVariable:
        square = pt.exp(2 * self.family.log_mean(self.parameters))
        spread = self.family.variance(self.parameters) - square * pt.expm1(log_weight)
        return pt.exp(log_weight) * pt.maximum(spread, 0)
