"""The distribution of one row: a family, reweighted between zero and the positives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.families.base import Family, Parameters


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
    log_prob_exposed
        The log probability that no mechanism forces the row to 0.
    """

    family: Family
    parameters: Parameters
    log_prob_zero: TensorVariable
    log_weight: TensorVariable
    log_prob_exposed: TensorVariable

    @classmethod
    def of(cls, family: Family, parameters: Parameters) -> "Outcome":
        """Return the family's own distribution."""
        certain = pt.constant(np.float64(0.0))
        return cls(family, parameters, family.log_prob_zero(parameters), certain, certain)

    def log_density(self, y: TensorVariable) -> TensorVariable:
        """Return the log density, or log mass, at y > 0."""
        return self.log_weight + self.family.log_density(y, self.parameters)

    def log_joint(self, y: TensorVariable, observed: Mapping[str, Any]) -> TensorVariable:
        """Return the same together with the family's further outcomes. This is what is fitted."""
        return self.log_weight + self.family.log_joint(y, self.parameters, observed)

    def log_survival(self, y: TensorVariable) -> TensorVariable:
        """Return log P(Y > y) at y > 0."""
        return self.log_weight + self.family.log_survival(y, self.parameters)

    def log_prob_positive(self) -> TensorVariable:
        """Return log P(Y > 0)."""
        return self.log_weight + self._log_base_positive()

    def _log_base_positive(self) -> TensorVariable:
        return self.family.log_prob_positive(self.parameters)

    def prob_zero(self) -> TensorVariable:
        """Return P(Y = 0)."""
        return pt.exp(self.log_prob_zero)

    def prob_positive(self) -> TensorVariable:
        """Return P(Y > 0), with its own digits where it is small."""
        return pt.exp(self.log_prob_positive())

    def prob_structural(self) -> TensorVariable:
        """Return the probability of a zero from a mechanism, not from the family."""
        return 0.0 - pt.expm1(self.log_prob_exposed)

    def mean(self) -> TensorVariable:
        """Return E[Y]."""
        return pt.exp(self.log_weight + self.family.log_mean(self.parameters))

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
