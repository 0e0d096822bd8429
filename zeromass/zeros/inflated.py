"""Zero inflation: each row can be structurally zero on its own."""

from dataclasses import dataclass
from typing import Any

from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_add, log_sigmoid
from zeromass.zeros.base import Mechanism
from zeromass.zeros.outcome import Outcome


def mix_with_zero(logit: Any, log_prob_zero: Any) -> tuple[TensorVariable, TensorVariable]:
    """Mix in a certain 0 with this logit. Return the new log P(0), and the log of the rest."""
    log_rest = log_sigmoid(-logit)
    return log_add(log_sigmoid(logit), log_rest + log_prob_zero), log_rest


@dataclass(frozen=True)
class Inflated(Mechanism):
    """With probability pi a row is structurally 0; otherwise it comes from the family.

    Parameters
    ----------
    formula : str
        The logit of pi. With ``(1 | g)`` in it, groups differ in their propensity for
        structural zeros, and any of them can be positive.
    """

    formula: str | None = "~ 1"

    def wrap(
        self, outcome: Outcome, predictor: Any, log_exposure: TensorVariable | None
    ) -> Outcome:
        log_prob_zero, log_rest = mix_with_zero(predictor, outcome.log_prob_zero)
        log_weight, log_at_risk = log_rest + outcome.log_weight, log_rest + outcome.log_prob_at_risk
        return Outcome(outcome.family, outcome.parameters, log_prob_zero, log_weight, log_at_risk)
