"""The Markov state: a group enters and leaves the zeros over time."""

from dataclasses import dataclass, field
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_add, log_sigmoid
from zeromass.errors import ModelError
from zeromass.zeros.outcome import Inputs
from zeromass.zeros.process import GroupProcess

# Keeps the log of the chain's memory finite where it has none.
_LEAST = 1e-15


@dataclass(frozen=True)
class MarkovState(GroupProcess):
    """A zero state that a group enters and leaves over time. The path is summed out.

    Over a Bernoulli it is the dynamic occupancy model, with colonisation 1 - stay and extinction
    ``enter``. Over a Gamma with a row for each day, it is a rainfall generator.

    Parameters
    ----------
    formula : str
        The logit of being in the zero state at the data's first time.
    group : str
        The column that names each row's group, or several as in ``"site:species"``.
    time : str
        A column of whole numbers or dates. A step is the longest that divides every gap, and a
        time without rows still counts.
    stay, enter : str
        The logits of being in the zero state given that the group was in it a step before, and
        given that it was not. They read the rows of the later time, and hold across a gap.
    """

    whole_steps = True

    group: str = field(kw_only=True)
    time: str = field(kw_only=True)
    stay: str = field(default="~ 1", kw_only=True)
    enter: str = field(default="~ 1", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.time, str) or self.time == self.group:
            raise ModelError("MarkovState's time= takes the name of a column other than group=.")

    def formulas(self) -> dict[str, str | None]:
        return {"state": self.formula, "stay": self.stay, "enter": self.enter}

    def initial(self, inputs: Inputs) -> TensorVariable:
        first, steps = inputs["state"], inputs.get("time")
        if steps is None:
            return first
        if_in, if_out = _after(inputs, steps)
        zero = log_add(_both(first, if_in), _both(-first, if_out))
        other = log_add(_both(first, -if_in), _both(-first, -if_out))
        return pt.switch(steps > 0, zero - other, first)

    def transition(self, inputs: Inputs) -> tuple[TensorVariable, TensorVariable]:
        if "elapsed" not in inputs:
            return inputs["stay"], inputs["enter"]
        return _after(inputs, inputs["elapsed"])


def _both(a: Any, b: Any) -> TensorVariable:
    return log_sigmoid(a) + log_sigmoid(b)


def _after(inputs: Inputs, steps: Any) -> tuple[TensorVariable, TensorVariable]:
    """Return the two logits after so many steps, from the powers of the memory, stay - enter."""
    logits, k = (inputs["stay"], inputs["enter"]), pt.maximum(steps, 2)
    stay, leave, enter, stay_out = (log_sigmoid(sign * x) for x in logits for sign in (1, -1))
    log_change, flips = log_add(leave, enter), logits[1] > logits[0]
    # 1 less the memory's size, in the form that keeps its digits.
    forgetting = pt.exp(pt.switch(flips, log_add(stay, stay_out), log_change))
    log_size = k * pt.log1p(-pt.minimum(pt.maximum(forgetting, 1e-300), 1 - _LEAST))
    negative = flips * (k - 2 * pt.floor(k / 2))
    log_moved = pt.log(-pt.expm1(log_size) + 2 * negative * pt.exp(log_size)) - log_change
    results = []
    for away, back in ((leave, enter), (enter, leave)):
        kept = pt.exp(back - log_change) + (1 - 2 * negative) * pt.exp(away + log_size - log_change)
        results.append(pt.log(pt.maximum(kept, 1e-300)) - away - log_moved)
    return pt.switch(steps > 1, results[0], logits[0]), pt.switch(steps > 1, -results[1], logits[1])
