"""The hurdle: occurrence and amount as separate processes."""

from dataclasses import dataclass, replace
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_any_event, log_sigmoid
from zeromass.errors import ModelError, check_choice
from zeromass.families.base import Family
from zeromass.zeros.base import Mechanism
from zeromass.zeros.outcome import Outcome


@dataclass(frozen=True)
class Hurdle(Mechanism):
    """Every zero comes from its own process; the positives are the family's, given y > 0.

    Parameters
    ----------
    formula : str, optional
        The predictor eta of a zero, such as ``"~ season"``. By default, the mean's terms
        without its offsets.
    link : {"logit", "poisson"}
        With ``"logit"``, P(0) = expit(eta), and for Gamma and lognormal ``mean_coef``
        describes the positives. With ``"poisson"``, a zero is the absence of events:
        P(0) = exp(-t exp(-eta)) at exposure t, and for those families ``mean_coef``
        describes E[Y] / t, zeros included, as it does for a Tweedie.
    """

    formula: str | None = None
    link: str = "logit"

    def __post_init__(self) -> None:
        check_choice("link", self.link, ("logit", "poisson"))

    def _keeps_mean(self, family: Family) -> bool:
        return self.link == "poisson" and not family.has_zeros

    def wrap(
        self, outcome: Outcome, predictor: Any, log_exposure: TensorVariable | None
    ) -> Outcome:
        if self.link == "logit":
            log_zero, log_positive = log_sigmoid(predictor), log_sigmoid(-predictor)
        else:
            log_rate = -predictor if log_exposure is None else log_exposure - predictor
            log_zero, log_positive = -pt.exp(log_rate), log_any_event(log_rate)
        family, parameters = outcome.family, outcome.parameters
        if self._keeps_mean(family):
            parameters = replace(parameters, location=parameters.location - log_positive)
        log_weight = log_positive - family.log_prob_positive(parameters)
        return Outcome(family, parameters, log_zero, log_weight, log_positive)

    def check(self, family: Family, has_exposure: bool) -> None:
        super().check(family, has_exposure)
        if family.bounded and self._keeps_mean(family):
            raise ModelError(
                f'Hurdle(link="poisson") divides a mean among events, and the {family.name} family '
                "has none. Use the default link."
            )
        if has_exposure and not family.bounded and not self._keeps_mean(family):
            remedy = (
                "zm.Inflated() takes an exposure, as does the Poisson link for gamma and "
                "lognormal. "
                if family.has_zeros
                else 'Use zm.Hurdle(link="poisson"), which does. '
            )
            raise ModelError(
                f"exposure= multiplies the number of events, and a {self.link}-link hurdle on the "
                f"{family.name} family has no one number of events. {remedy}To say yourself where "
                "exposure enters, drop exposure= and write offset(log(...)) in the formulas."
            )

    def adapt(self, family: Family) -> Family:
        return family.as_amount() if self._keeps_mean(family) else family

    def mean_is_of_positives(self, family: Family) -> bool:
        return not self._keeps_mean(family)

    def typical_predictor(self, log_exposure: float) -> float:
        return log_exposure
