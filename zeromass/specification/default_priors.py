"""A model's default priors, on the scales of its data."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from zeromass.design.effects import Member
from zeromass.design.rows import Rows
from zeromass.priors.defaults import (
    MANY_GROUPS,
    coefficient_priors,
    constant_dispersion_prior,
    correlation_prior,
    log_mean_sd_limit,
    sd_prior,
)
from zeromass.priors.resolution import PriorSlot
from zeromass.specification.specification import Specification
from zeromass.specification.uninformed import AMOUNT_WIDTH, Uninformed
from zeromass.zeros.likelihood import Likelihood


def typical_scales(likelihood: Likelihood, rows: Rows) -> tuple[dict[str, float], float, float]:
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


def default_priors(spec: Specification) -> list[PriorSlot]:
    """Return the default prior of every parameter."""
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
    """Return the scale of a light-tailed prior, for the sd of a few groups' log means."""
    on_log_mean = member.part == "mean" and spec.likelihood.family.has_amounts
    few = member.label is not None and n_groups < MANY_GROUPS
    if not (on_log_mean and few) or spec.design.roles.legacy:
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


def narrow_uninformed(spec: Specification) -> Specification:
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
