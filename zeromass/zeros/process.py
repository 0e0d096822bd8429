"""What a group process must say about itself, and the likelihood that follows.

In each period a group is incapable of a positive, or else its rows are independent. Every logit
here is of being incapable.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.periods import Periods
from zeromass.design.rows import Rows
from zeromass.distributions.elementwise import log_add, log_sigmoid
from zeromass.errors import ModelError
from zeromass.families.base import Family
from zeromass.zeros.inflated import Inflated, mix_with_zero
from zeromass.zeros.outcome import Inputs

# A logit that gives probabilities of exactly 0 and 1, without the NaN that infinity would.
CERTAIN = 800.0


class GroupProcess(Inflated):
    """A zero state that a group's rows share, and that may change from one time to the next.

    A subclass is a frozen dataclass with the field ``group``. If it has the field ``time`` too,
    it gives ``transition``. Its expressions must be elementwise. A row on its own is inflated.
    Times count from the first: as they are, or in steps if it sets ``whole_steps``. Then ``time``
    and ``elapsed`` may be left out where they are 0 and 1, which is quicker.
    """

    part = "state"
    whole_steps: ClassVar[bool] = False
    group: str
    time: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.group, str):
            name = type(self).__name__
            raise ModelError(f"{name}'s group= takes a column's name, not {self.group!r}.")

    def initial(self, inputs: Inputs) -> TensorVariable:
        """Return the logit when nothing is known of earlier states.

        ``inputs`` has its linear predictors, and the ``time`` since the data's first.
        """
        return inputs["state"]

    def transition(self, inputs: Inputs) -> tuple[TensorVariable, TensorVariable]:
        """Return the logits given that the state was incapable, and capable, ``elapsed`` before."""
        raise NotImplementedError

    def predictor(self, inputs: Inputs) -> TensorVariable:
        # What the group's data say of its state, if a prediction is given those.
        logit = inputs["logit"] if "logit" in inputs else self.initial(inputs)
        return logit + inputs["evidence"] if "evidence" in inputs else logit

    def given(self, inputs: Inputs, logit: np.ndarray) -> dict[str, Any]:
        """Return rows' inputs with the logit of their state in place of its own predictors."""
        own = {*self.formulas(), "time"}
        return {name: value for name, value in inputs.items() if name not in own} | {"logit": logit}

    def prob_occupied(self, inputs: Inputs) -> TensorVariable:
        """Return the probability that a row's group is capable of a positive."""
        return pt.exp(log_sigmoid(-self.predictor(inputs)))

    def check(self, family: Family, has_exposure: bool) -> None:
        """Accept every family: repeated rows tell the state from the family's own zeros."""

    def periods(self, rows: Rows) -> Periods:
        """Return which rows share a state."""
        return Periods.of(rows.codes[self.group], rows.data.get("time"))

    def after_gaps(self, periods: Periods) -> np.ndarray:
        """Say which periods need ``time``, if they are a group's first, or else ``elapsed``."""
        if not self.whole_steps:
            return np.ones(len(periods), bool)
        return np.where(periods.rank > 0, periods.data["elapsed"] != 1, periods.time != 0)

    def log_transitions(self, inputs: Inputs) -> list[TensorVariable]:
        """Return the log probabilities of staying incapable, leaving, entering and staying out."""
        return [log_sigmoid(sign * logit) for logit in self.transition(inputs) for sign in (1, -1)]

    def logit_before(self, inputs: Inputs) -> TensorVariable:
        """Return a period's logit given earlier rows, from the ``previous`` period's if any."""
        if "previous" not in inputs:
            return self.initial(inputs)
        return carry(inputs["previous"], self.log_transitions(inputs), log_add)

    def logit_after(self, inputs: Inputs) -> TensorVariable:
        """Return it given the period's own rows too."""
        return self.logit_before(inputs) + self.evidence(inputs)

    def evidence(self, inputs: Inputs) -> TensorVariable:
        """Return the log Bayes factor of a period's rows, from ``all_zero`` and ``if_capable``.

        The second is the sum of the rows' log-likelihoods were the group capable.
        """
        if_all_zero = pt.minimum(-inputs["if_capable"], CERTAIN)
        return pt.switch(inputs["all_zero"] > 0, if_all_zero, -CERTAIN)

    def log_likelihood(self, inputs: Inputs) -> TensorVariable:
        """Return that of a period's rows given earlier ones. ``before`` may give their logit."""
        logit = inputs["before"] if "before" in inputs else self.logit_before(inputs)
        if_all_zero, log_capable = mix_with_zero(logit, inputs["if_capable"])
        return pt.switch(inputs["all_zero"] > 0, if_all_zero, log_capable + inputs["if_capable"])


def certainly(incapable: np.ndarray) -> np.ndarray:
    """Return the logits of states that are known."""
    return np.where(incapable, CERTAIN, -CERTAIN)


def carry(logit: Any, log_transitions: Any, add: Callable[[Any, Any], Any]) -> Any:
    """Return a logit one transition later. ``add`` is ``logaddexp``, for tensors or arrays."""
    stay, leave, enter, stay_out = log_transitions
    return add(logit + stay, enter) - add(logit + leave, stay_out)
