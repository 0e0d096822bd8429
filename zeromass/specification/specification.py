"""A model as its data, its likelihood and its priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zeromass.design.design import Design
from zeromass.design.groups import group_rows
from zeromass.design.recording import is_at_limit
from zeromass.design.rows import Rows, RowsNotSaved
from zeromass.errors import ModelError
from zeromass.families import Parameter
from zeromass.latent import GroupEffects, LatentTerm, Process, Sequential
from zeromass.priors.resolution import PriorSlot
from zeromass.specification.uninformed import Uninformed
from zeromass.zeros.likelihood import Likelihood

MOST_COPIES = 50_000_000
# A sum of squares over fewer clusters than this is noisy.
MANY_CLUSTERS = 30


class Tally(NamedTuple):
    """How many rows were fitted and were 0, with their repeats, and how many were left out."""

    rows: float
    zeros: float
    incomplete: int
    idle: int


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
    power
        To which the sampler raises the likelihood.
    saved_tally
        That of a fit without its rows, whose ``frame`` then has only made-up ones.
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
    power: float = 1.0
    saved_tally: Tally | None = None

    @property
    def has_rows(self) -> bool:
        """Whether the fitted rows are at hand. A fit may be saved without them."""
        return isinstance(self.rows, Rows)

    def require_rows(self) -> None:
        """Refuse a call that needs the fitted rows, if they are not."""
        if not self.has_rows:
            raise RowsNotSaved.refusal()

    @cached_property
    def tally(self) -> Tally:
        """The numbers of rows."""
        if self.saved_tally is not None:
            return self.saved_tally
        rows, complete = self.rows, len(self.design.complete)
        total, zeros = float(rows.repeats.sum()), float(rows.repeats[rows.y == 0].sum())
        return Tally(total, zeros, len(self.frame) - complete, complete - len(rows))

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The family's parameters, by name."""
        formulas = str(self.design.roles.formulas["mean"]), self.arguments["dispersion"]
        return self.likelihood.family.named_parameters(*formulas)

    @cached_property
    def group_effects(self) -> dict[str, GroupEffects]:
        """The latent terms whose levels are groups, by grouping."""
        terms = (GroupEffects(self.design, group) for group in self.design.groupings)
        return {term.name: term for term in terms if term.blocks}

    @cached_property
    def latent(self) -> list[LatentTerm]:
        """All the latent terms."""
        called = (term for part in self.design.parts.values() for term in part.latent)
        return [*called, *self.group_effects.values()]

    @property
    def sequential(self) -> list[Sequential]:
        """The fields, series and areal effects."""
        return [term for term in self.latent if isinstance(term, Sequential)]

    @property
    def processes(self) -> list[Process]:
        """Those of them that reach beyond the fitted rows: the fields and series."""
        return [term for term in self.latent if isinstance(term, Process)]

    def is_constant(self, name: str) -> bool:
        """Say whether a part is one number. The mean spans the rows, so that every result does."""
        return name != "mean" and self.design.parts[name].is_constant

    def constant_name(self, part: str) -> str | None:
        """Return the variable, if any, that reports a part on its own scale, as phi does."""
        is_one_number = part == "dispersion" and self.is_constant(part)
        return self.parameters[part].constant_name if is_one_number else None

    @property
    def index(self) -> pd.Index:
        """The labels of the fitted rows."""
        return self.frame.index[self.rows.position]

    @property
    def own_group(self) -> str | None:
        """The grouping of the state, or else the finest one with effects and repeated rows."""
        groupings, total = self.design.groupings, self.tally.rows
        sizes = {name: len(own) for name, own in groupings.items() if len(own) < total}
        return self.design.roles.state_group or max(sizes, key=sizes.__getitem__, default=None)

    @property
    def is_discrete(self) -> bool:
        """Whether every recorded value has a probability, and not a density."""
        return self.likelihood.family.discrete or "resolution" in self.design.roles.recording

    @property
    def zeros_inform_mean(self) -> bool:
        """Whether a zero says anything of the mean's predictor. Under a hurdle it does not."""
        return "mean" in self.reads("log_recorded_zero")

    @property
    def fits_y_alone(self) -> bool:
        """Whether a row's share of the log-likelihood is its log score, and no more."""
        return not (self.design.roles.observed or self.design.roles.sampling_weights)

    def reads(self, quantity: str) -> list[str]:
        """Return the inputs on which a quantity of a row in a capable group depends."""
        names = (*self.design.parts, *self.likelihood.constants, *self.design.data_names)
        return self.likelihood.by_row.reads(quantity, names)

    def measure(self, rows: Rows) -> str:
        """Return what the likelihood of these rows' positives is, in words."""
        mass = "a count or a rounded value by its probability mass"
        censored = ", or at an upper limit by its tail" * bool(is_at_limit(rows.data).any())
        return (mass if self.is_discrete else "an amount by its density") + censored

    def grouping(self, argument: str, name: Any) -> tuple[pd.Index, np.ndarray]:
        """Return the levels of any grouping column, and each fitted row's."""
        return group_rows(self.frame.iloc[self.rows.position], argument, name)

    def copies(self) -> np.ndarray:
        """Return each row's number as often as ``repeats=`` says."""
        if (total := self.rows.repeats.sum()) > MOST_COPIES:
            raise ModelError(
                f"The repeats add up to {total:,.0f} rows, and {MOST_COPIES:,} at most can be "
                "taken one by one, as this needs. Fit a random subset of the rows for it."
            )
        return np.repeat(np.arange(len(self.rows)), self.rows.repeats.astype(int))

    def coefficient_slots(self, part: str) -> list[PriorSlot]:
        """Return the prior of each of a part's coefficients, in order."""
        variables = f"{part}_coef", self.constant_name(part)
        return [slot for slot in self.priors.values() if slot.variable in variables]
