"""A model's arguments, checked and resolved into data, a likelihood and priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from zeromass.design.design import Design, Roles
from zeromass.design.effects import EffectBlock, Member
from zeromass.design.formula import RightSide, parse_model, parse_part
from zeromass.design.groups import group_rows
from zeromass.design.recording import read_recording
from zeromass.design.rows import Rows
from zeromass.errors import ModelError, check_choice
from zeromass.families import Family, as_family
from zeromass.priors.defaults import (
    coefficient_priors,
    constant_dispersion_prior,
    correlation_prior,
    log_mean_sd_limit,
    sd_prior,
)
from zeromass.priors.resolution import PriorSlot, resolve
from zeromass.regression.identification import check_data, check_identified
from zeromass.regression.uninformed import AMOUNT_WIDTH, Uninformed
from zeromass.zeros import Mechanism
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


def specify(
    formula: str,
    frame: pd.DataFrame,
    *,
    family: str | Family,
    zeros: Mechanism | Sequence[Mechanism] | None,
    dispersion: str,
    exposure: str | None,
    repeats: str | None,
    detection_limit: float | str | None = None,
    resolution: float | str | None = None,
    priors: Mapping[str, Any] | None,
    missing: str,
    legacy: bool = False,
) -> Specification:
    """Check the arguments of ``zm.Model`` against each other and against the data."""
    check_choice("missing", missing, ("raise", "drop"))
    likelihood = Likelihood(as_family(family), _mechanisms(zeros))
    for mechanism in likelihood.mechanisms:
        mechanism.check(likelihood.family, exposure is not None)
    response, mean = parse_model(formula)
    formulas = _formulas(likelihood, mean, parse_part("dispersion", dispersion))
    observed, state = likelihood.family.observed_columns(), likelihood.state
    state_group = None if state is None else state.group
    recording = read_recording(detection_limit, resolution)
    drop = missing == "drop"
    roles = Roles(
        response, formulas, exposure, repeats, observed, state_group, drop, recording, legacy
    )
    # Building the expression lets a family refuse an exposure or a recording.
    data = [*recording, *([] if exposure is None else ["log_exposure"])]
    likelihood.reads("log_recorded_zero", (*formulas, *likelihood.extra_names, *data))
    design, rows = Design.learn(roles, frame)
    check_data(likelihood, design, rows, frame.index[rows.position])
    check_identified(likelihood, design, rows)
    arguments: dict[str, Any] = {
        "formula": formula,
        "dispersion": dispersion,
        "missing": missing,
        **recording,
    }
    arguments |= {"exposure": exposure, "repeats": repeats, "legacy": legacy}
    spec = Specification(frame, design, rows, likelihood, *_scales(likelihood, rows), {}, arguments)
    for _ in range(2):  # The user's priors decide how a block's defaults are scaled.
        spec = replace(spec, priors=resolve(_default_priors(spec), priors))
    return spec if legacy or spec.zeros_inform_mean else _narrow_uninformed(spec)


def _mechanisms(zeros: Any) -> tuple[Mechanism, ...]:
    listed = zeros if isinstance(zeros, list | tuple) else [] if zeros is None else [zeros]
    for mechanism in listed:
        if not isinstance(mechanism, Mechanism):
            raise ModelError(
                'zeros= takes a mechanism such as zm.Hurdle() or zm.Inflated("~ x"), not '
                f"{zeros!r}."
            )
    if len({mechanism.part for mechanism in listed}) < len(listed):
        raise ModelError(
            "zeros= takes at most one mechanism for rows and one group state: the data can't tell "
            "two of a kind apart."
        )
    return tuple(sorted(listed, key=lambda mechanism: mechanism.part == "state"))


def _formulas(
    likelihood: Likelihood, mean: RightSide, dispersion: RightSide
) -> dict[str, RightSide]:
    formulas = {"mean": mean}
    if likelihood.family.dispersion_name is not None:
        formulas["dispersion"] = dispersion
    elif dispersion != RightSide("1"):
        raise ModelError(f"The {likelihood.family.name} family has no dispersion to model.")
    for mechanism in likelihood.mechanisms:
        argument = f"{type(mechanism).__name__}'s formula"
        own = mechanism.formula is not None
        formulas[mechanism.part] = (
            parse_part(argument, str(mechanism.formula)) if own else mean.without_offsets()
        )
    return formulas


def _scales(likelihood: Likelihood, rows: Rows) -> tuple[dict[str, float], float, float]:
    """Return each part's centre, and the logs of the mean response and exposure."""
    family, weights = likelihood.family, rows.repeats
    log_exposure = 0.0
    if "log_exposure" in rows.data:
        log_exposure = float(logsumexp(rows.data["log_exposure"], b=weights / weights.sum()))
    centres = dict.fromkeys(rows.parts, 0.0)
    for mechanism in likelihood.mechanisms:
        centres[mechanism.part] = mechanism.typical_predictor(log_exposure)
    described = weights
    if any(mechanism.mean_is_of_positives(family) for mechanism in likelihood.mechanisms):
        described = weights * (rows.y > 0)
    log_y = float(np.log(np.average(rows.y, weights=described)))
    centres["mean"] = family.typical_location(log_y - log_exposure)
    for name, part in rows.parts.items():
        if part.offset is not None and name == "mean":
            centres[name] -= logsumexp(part.offset, b=described / described.sum())
        elif part.offset is not None:
            centres[name] -= np.average(part.offset, weights=weights)
    return centres, log_y, log_exposure


def _default_priors(spec: Specification) -> list[PriorSlot]:
    family, slots = spec.likelihood.family, []
    for name, part in spec.design.parts.items():
        note = family.dispersion_unit_note if name == "dispersion" else ""
        scaling = part.scaling
        coefficients = coefficient_priors(
            f"{name}_coef",
            part.labels,
            scaling.spreads,
            scaling.intercepts,
            spec.centres[name],
            note,
        )
        if name == "dispersion" and part.is_constant:
            coefficients = [constant_dispersion_prior(str(family.dispersion_name), coefficients[0])]
        slots += coefficients
    for block in spec.design.blocks:
        scales = spec.effect_scaling(block)
        for k, member in enumerate(block.members):
            note = "at the mean of the predictors" if np.count_nonzero(scales[k]) > 1 else ""
            limit = _sd_limit(spec, member, block.size)
            slots.append(sd_prior(member.stem, member.label, scales[k, k], note, limit))
        slots += [correlation_prior(block.correlation_name)] if block.pairs else []
    return slots + family.extra_priors()


def _sd_limit(spec: Specification, member: Member, n_groups: int) -> float | None:
    """Return the scale of a light-tailed prior, for the sd of group effects on a log mean."""
    on_log_mean = member.part == "mean" and spec.likelihood.family.has_amounts
    if not on_log_mean or member.label is None or spec.design.roles.legacy:
        return None
    rows, part = spec.rows, spec.rows.parts["mean"]
    weights = rows.repeats * (spec.zeros_inform_mean | (rows.y > 0))
    log_size = rows.data.get("log_exposure", 0.0) + (0.0 if part.offset is None else part.offset)
    sizes = weights * np.exp(log_size - np.max(log_size))
    # A slope shows in the gap between a group's rows of low and of high values.
    column = part.varying[member.group][:, member.column]
    cell = 2 * rows.codes[member.group] + (column > np.average(column, weights=rows.repeats))
    observed, expected = np.bincount(cell, weights * rows.y), np.bincount(cell, sizes)
    expected *= observed.sum() / expected.sum()
    half_a_positive = observed.sum() / weights[rows.y > 0].sum() / 2
    ratios = ((observed + half_a_positive) / (expected + half_a_positive))[expected > 0]
    return log_mean_sd_limit(n_groups, np.log(ratios).std(ddof=min(1, len(ratios) - 1)))


def _narrow_uninformed(spec: Specification) -> Specification:
    """Find the amounts that no positive informs, and say so beside their priors."""
    rows, slots = spec.rows, spec.coefficient_slots("mean")
    # Where the mean is E[Y], a rare positive's amount is that over the rate of positives.
    parts = ["mean", "zero"] if "zero" in spec.reads("mean_if_positive") else ["mean"]
    positive = np.log(np.average(rows.y, weights=rows.repeats * (rows.y > 0)))
    typical = sum(spec.centres[name] for name in parts) + positive - spec.log_y
    given = np.array([slot.given for slot in slots], bool)
    found = Uninformed.find(spec.design.parts["mean"], rows, given, parts, typical)
    if found is None:
        return spec
    moves = np.abs(found.raw).max(axis=1) * spec.design.parts["mean"].scaling.spreads
    note = f"where no row is positive, the log amount is the typical one ± {AMOUNT_WIDTH}"
    noted = {
        slot.name: replace(slot, meaning="; ".join(filter(None, [slot.meaning, note])))
        for slot, move in zip(slots, moves, strict=True)
        if move > 1e-6
    }
    return replace(spec, priors={**spec.priors, **noted}, uninformed=found)
