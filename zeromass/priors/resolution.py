"""Match the user's priors to a model's parameters, and tabulate the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from zeromass.errors import ModelError, choices
from zeromass.priors.distributions import LKJ, REAL, Bounds, Prior, middle_of


@dataclass(frozen=True)
class PriorSlot:
    """One scalar parameter and the prior that it has.

    Attributes
    ----------
    variable, label
        Its posterior variable, and its label there if that is a vector.
    prior
        The prior in force.
    meaning
        What a default prior is placed on, where that is not simply the parameter.
    bounds
        The values that the parameter can take.
    given
        Whether the user set the prior.
    alternative
        The same parameter on another scale, which the user may set a prior on instead.
    start
        A plausible value, if the middle of its range is none.
    """

    variable: str
    label: str | None
    prior: Prior
    meaning: str = ""
    bounds: Bounds = REAL
    given: bool = False
    alternative: PriorSlot | None = None
    start: float | None = None

    @property
    def name(self) -> str:
        """Its name as ``fit.summary()`` and ``priors=`` write it."""
        return self.variable if self.label is None else f"{self.variable}[{self.label}]"

    def start_near(self, start: float | None, step: float) -> float:
        """Return a start just inside the prior's support. By default, one near its middle."""
        lower, upper = self.prior.within(self.bounds)
        start = middle_of((lower, upper)) if start is None else start
        if lower < start < upper:
            return start
        margin = min(0.1 * step, (upper - lower) / 2)
        return lower + margin if start <= lower else upper - margin


def resolve(slots: Sequence[PriorSlot], priors: Mapping[str, Any] | None) -> dict[str, PriorSlot]:
    """Return the slots by name, with the user's priors in place of the defaults.

    A slot with an alternative becomes that alternative if the user names it.
    """
    priors = {} if priors is None else priors
    if not isinstance(priors, Mapping):
        raise ModelError('priors must be a dict, such as {"p": zm.priors.Uniform(1.2, 1.8)}.')
    every = [form for slot in slots for form in (slot, slot.alternative) if form is not None]
    names = dict.fromkeys(name for slot in every for name in (slot.variable, slot.name))
    for name, prior in priors.items():
        if name not in names:
            raise ModelError(
                f"The prior for {name!r} matches nothing in this model. {choices(name, names, 200)}"
            )
        if not isinstance(prior, Prior):
            raise ModelError(
                f"The prior for {name!r} is a {type(prior).__name__}. "
                "Use an object from zm.priors, such as zm.priors.Normal(0, 1)."
            )
    filled = [_fill(slot, priors) for slot in slots]
    return {slot.name: slot for slot in filled}


def _fill(slot: PriorSlot, priors: Mapping[str, Prior]) -> PriorSlot:
    other = slot.alternative and _fill(slot.alternative, priors)
    prior = priors.get(slot.name, priors.get(slot.variable))
    if other and other.given:
        if prior is not None:
            raise ModelError(f"{slot.name} and {other.name} are one parameter. Give it one prior.")
        return other
    if prior is None:
        return slot
    if isinstance(prior, LKJ) != isinstance(slot.prior, LKJ):
        raise ModelError(
            f"{slot.name} can't have the prior {prior}: correlations take zm.priors.LKJ, and "
            "nothing else does."
        )
    lower, upper = prior.within(slot.bounds)
    if not lower < upper:
        raise ModelError(
            f"{slot.name} lies between {slot.bounds[0]:g} and {slot.bounds[1]:g}, where {prior} "
            "has no mass. Choose a prior that covers that range."
        )
    cut = "" if (lower, upper) == prior.support else f"truncated to ({lower:g}, {upper:g})"
    return replace(slot, prior=prior, meaning=cut, given=True)


def prior_table(slots: Mapping[str, PriorSlot]) -> pd.DataFrame:
    """Return a row for each parameter: its prior, who set it, and what it is placed on."""
    rows = [(s.prior, "user" if s.given else "default", s.meaning) for s in slots.values()]
    return pd.DataFrame(rows, index=list(slots), columns=["prior", "source", "note"])
