"""A model as its data, its likelihood and its priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.design import Design
from zeromass.design.effects import EffectBlock, Member
from zeromass.design.groups import group_rows
from zeromass.design.rows import Rows
from zeromass.errors import ModelError
from zeromass.priors.resolution import PriorSlot
from zeromass.specification.uninformed import Uninformed
from zeromass.zeros.likelihood import Likelihood

_MOST_COPIES = 50_000_000


@dataclass(frozen=True)
class Specification:
    """All that fitting and prediction need. The scales are those of the training data.

    Attributes
    ----------
    centres
        The typical value of each linear predictor, less its offset.
    log_y, log_exposure
        The logs of the mean response and the mean exposure.
    arguments
        Those arguments of ``zm.Model`` that are text or numbers.
    uninformed
        The amounts that no positive row informs, if there are any.
    """

    frame: pd.DataFrame
    design: Design
    rows: Rows
    likelihood: Likelihood
    centres: Mapping[str, float]
    log_y: float
    log_exposure: float
    priors: Mapping[str, PriorSlot]
    arguments: dict[str, Any]
    uninformed: Uninformed | None = None

    @property
    def index(self) -> pd.Index:
        """The labels of the fitted rows."""
        return self.frame.index[self.rows.position]

    @property
    def own_group(self) -> str | None:
        """The grouping of the state, or else the finest one with effects and repeated rows."""
        sizes = {
            k: len(g) for k, g in self.design.groupings.items() if len(g) < self.rows.repeats.sum()
        }
        return self.design.roles.state_group or max(sizes, key=sizes.__getitem__, default=None)

    @property
    def is_discrete(self) -> bool:
        """Whether every recorded value has a probability, and not a density."""
        return self.likelihood.family.discrete or "resolution" in self.rows.data

    @property
    def zeros_inform_mean(self) -> bool:
        """Whether a zero says anything of the mean's predictor. Under a hurdle it does not."""
        return "mean" in self.reads("log_recorded_zero")

    def reads(self, quantity: str) -> list[str]:
        """Return the inputs on which a quantity of a row in a capable group depends."""
        names = (*self.rows.parts, *self.likelihood.extra_names, *self.rows.data)
        return self.likelihood.by_row.reads(quantity, names)

    @property
    def measure(self) -> str:
        """What the likelihood of a positive is, in words."""
        return (
            "a count or a rounded value by its probability mass"
            if self.is_discrete
            else "an amount by its density"
        )

    def grouping(self, argument: str, name: Any) -> tuple[pd.Index, np.ndarray]:
        """Return the levels of any grouping column, and each fitted row's."""
        return group_rows(self.frame.iloc[self.rows.position], argument, name)

    def copies(self) -> np.ndarray:
        """Return each row's number as often as ``repeats=`` says."""
        if (total := self.rows.repeats.sum()) > _MOST_COPIES:
            raise ModelError(
                f"The repeats add up to {total:,.0f} rows, and {_MOST_COPIES:,} at most can be "
                "taken one by one, as this needs. Fit a random subset of the rows for it."
            )
        return np.repeat(np.arange(len(self.rows)), self.rows.repeats.astype(int))

    def coefficient_slots(self, part: str) -> list[PriorSlot]:
        """Return the prior of each of a part's coefficients, in order."""
        natural = self.likelihood.family.dispersion_name if part == "dispersion" else None
        return [slot for slot in self.priors.values() if slot.variable in (f"{part}_coef", natural)]

    def sd_slot(self, member: Member) -> PriorSlot:
        """Return the prior of a member's sd, or of its variance if the user set that."""
        names = f"{member.stem}_sd", f"{member.stem}_var"
        return next(
            s for s in self.priors.values() if s.variable in names and s.label == member.label
        )

    def effect_scaling(self, block: EffectBlock) -> np.ndarray:
        """Return the map from a block's raw effects to those that its priors describe.

        Default priors describe centred columns, so that the origin of x doesn't matter. The
        user's describe raw ones, so a block with any of those is scaled but not centred.
        """
        if self.priors:
            slots = [self.sd_slot(member) for member in block.members]
            slots += [self.priors[block.correlation_name]] if block.pairs else []
            if any(slot.given for slot in slots):
                return np.diag(block.reaches)
        return block.to_standard
