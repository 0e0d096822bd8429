"""A model's default priors, on the scales of its data, so that units don't matter.

These objects are what the model prints, and what it samples.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from zeromass.design.rows import Rows
from zeromass.latent.components import Block, Component
from zeromass.priors import LKJ, HalfGeneralizedNormal, HalfNormal, LogNormal, Normal
from zeromass.priors.distributions import POSITIVE, WIDTH
from zeromass.priors.resolution import PriorSlot
from zeromass.specification.specification import Specification
from zeromass.specification.uninformed import AMOUNT_WIDTH, Uninformed
from zeromass.zeros.likelihood import Likelihood

# From this many groups on, the likelihood alone keeps the draws of their sd out of its far tail.
MANY_GROUPS = 50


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
    trials = np.average(rows.data.get("trials", np.ones(len(rows))), weights=described)
    centres["mean"] = family.typical_location(log_y - log_exposure - np.log(trials))
    for name, part in rows.parts.items():
        if part.offset is not None and name == "mean":
            centres[name] -= logsumexp(part.offset, b=described / described.sum())
        elif part.offset is not None:
            centres[name] -= np.average(part.offset, weights=weights)
    return centres, log_y, log_exposure


def default_priors(spec: Specification) -> list[PriorSlot]:
    """Return the default prior of every parameter."""
    slots = [slot for name in spec.design.parts for slot in _of_coefficients(spec, name)]
    for term in sorted(spec.latent, key=lambda term: term.size):
        slots += [slot for block in term.blocks for slot in _of_block(spec, block)]
        slots += term.parameter_priors()
    own = (spec.parameters[name] for name in spec.likelihood.estimated)
    return slots + [PriorSlot(p.name, None, p.prior, bounds=p.bounds) for p in own if p.prior]


def _of_coefficients(spec: Specification, name: str) -> Iterator[PriorSlot]:
    """Yield a Normal for each, in the data's units. A lone dispersion's is on its own scale."""
    part, centre = spec.design.parts[name], spec.centres[name]
    notes = ["at the mean of the predictors"] * (not part.scaling.intercepts.all())
    notes += [spec.parameters[name].note] if name in spec.parameters else []
    for k, (label, spread) in enumerate(zip(part.labels, part.scaling.spreads, strict=True)):
        prior, note = Normal(0, WIDTH / spread), f"{WIDTH} per {spread:.4g}"
        if part.scaling.intercepts[k]:
            prior, note = Normal(centre, WIDTH), "; ".join(filter(None, notes))
        slot = PriorSlot(f"{name}_coef", label, prior, note)
        if constant := spec.constant_name(name):
            slot = PriorSlot(constant, None, LogNormal(centre, WIDTH), note, POSITIVE, False, slot)
        yield slot


def _of_block(spec: Specification, block: Block) -> Iterator[PriorSlot]:
    """Yield the priors of its sds, for their columns' scales, and then of its correlations."""
    scaling = block.scaling(spec.priors)
    for k, component in enumerate(block.components):
        limit, scale = _sd_limit(spec, component), scaling[k, k]
        prior = HalfGeneralizedNormal(limit / scale) if limit else HalfNormal(WIDTH / scale)
        note = "at the mean of the predictors" if np.count_nonzero(scaling[k]) > 1 else ""
        sd = PriorSlot(component.variable("sd"), component.label, prior, note, POSITIVE)
        yield replace(sd, alternative=replace(sd, variable=component.variable("var")))
    if block.pairs:
        yield PriorSlot(block.correlation_name, None, LKJ(2))


def _sd_limit(spec: Specification, component: Component) -> float | None:
    """Return the scale of a light-tailed prior, for the sd of a few groups' log means.

    A new group's mean grows as exp(sd^2 / 2), so that prior's tail decides it unless the groups
    are many. The scale grows with their number, and with the spread of their own log means,
    so that it stays clear of an sd that the data determine.
    """
    on_log_mean = component.part == "mean" and not spec.likelihood.family.bounded
    term = spec.group_effects.get(component.term)
    if not (on_log_mean and term and term.size < MANY_GROUPS) or spec.design.roles.legacy:
        return None
    rows, part = spec.rows, spec.rows.parts["mean"]
    weights = rows.repeats * (spec.zeros_inform_mean | (rows.y > 0))
    log_size = rows.data.get("log_exposure", 0.0) + (0.0 if part.offset is None else part.offset)
    sizes = weights * np.exp(log_size - np.max(log_size))
    # A slope shows in the gap between a group's rows of low and of high values.
    column = term.column(rows, component)
    cell = 2 * rows.codes[term.name] + (column > np.average(column, weights=rows.repeats))
    observed, expected = np.bincount(cell, weights * rows.y), np.bincount(cell, sizes)
    expected *= observed.sum() / expected.sum()
    half_a_positive = observed.sum() / weights[rows.y > 0].sum() / 2
    ratios = ((observed + half_a_positive) / (expected + half_a_positive))[expected > 0]
    return max(term.size ** (1 / 3), 2 * np.log(ratios).std(ddof=min(1, len(ratios) - 1)))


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
