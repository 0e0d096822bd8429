"""A model's arguments, checked and resolved into data, a likelihood and priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from zeromass.design.design import Design, Roles
from zeromass.design.formula import RightSide, parse_model, parse_part
from zeromass.design.rows import Rows
from zeromass.errors import ModelError, check_choice, refuse_rows
from zeromass.families import Family, as_family
from zeromass.priors.defaults import coefficient_priors, constant_dispersion_prior
from zeromass.priors.resolution import PriorSlot, resolve
from zeromass.zeros import Mechanism
from zeromass.zeros.likelihood import Likelihood


@dataclass(frozen=True)
class Specification:
    """All that fitting and prediction need. The scales are those of the training data.

    Attributes
    ----------
    centres
        The typical value of each linear predictor, less its offset.
    log_y, log_exposure
        The logs of the mean response and the mean exposure.
    """

    frame: pd.DataFrame
    design: Design
    rows: Rows
    likelihood: Likelihood
    centres: Mapping[str, float]
    log_y: float
    log_exposure: float
    priors: Mapping[str, PriorSlot]

    def coefficient_slots(self, part: str) -> list[PriorSlot]:
        """Return the prior of each of a part's coefficients, in order."""
        natural = self.likelihood.family.dispersion_name if part == "dispersion" else None
        return [slot for slot in self.priors.values() if slot.variable in (f"{part}_coef", natural)]


def specify(
    formula: str,
    frame: pd.DataFrame,
    *,
    family: str | Family,
    zeros: Mechanism | Sequence[Mechanism] | None,
    dispersion: str,
    exposure: str | None,
    repeats: str | None,
    priors: Mapping[str, Any] | None,
    missing: str,
) -> Specification:
    """Check the arguments of ``zm.Model`` against each other and against the data."""
    check_choice("missing", missing, ("raise", "drop"))
    likelihood = Likelihood(as_family(family), _mechanisms(zeros))
    for mechanism in likelihood.mechanisms:
        mechanism.check(likelihood.family, exposure is not None)
    response, mean = parse_model(formula)
    formulas = _formulas(likelihood, mean, parse_part("dispersion", dispersion))
    roles = Roles(response, formulas, exposure, repeats, drop_missing=missing == "drop")
    design, rows = Design.learn(roles, frame)
    _check_response(likelihood, roles.response_name, pd.Series(rows.y, frame.index[rows.position]))
    spec = Specification(frame, design, rows, likelihood, *_scales(likelihood, rows), priors={})
    return replace(spec, priors=resolve(_default_priors(spec), priors))


def _mechanisms(zeros: Any) -> tuple[Mechanism, ...]:
    listed = zeros if isinstance(zeros, list | tuple) else [] if zeros is None else [zeros]
    for mechanism in listed:
        if not isinstance(mechanism, Mechanism):
            raise ModelError(
                f'zeros= takes a mechanism such as zm.Hurdle() or zm.Hurdle("~ x"), not {zeros!r}.'
            )
    if len({mechanism.part for mechanism in listed}) < len(listed):
        raise ModelError("zeros= takes one mechanism for rows: the data can't tell two apart.")
    return tuple(listed)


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


def _check_response(likelihood: Likelihood, name: str, y: pd.Series) -> None:
    family = likelihood.family
    if not family.has_zeros and not likelihood.mechanisms:
        refuse_rows(
            y,
            y == 0,
            f"The {family.name} family can't produce zeros, but the response {name!r} is 0",
            'Add zeros=zm.Hurdle(), or use family="tweedie".',
        )
    if family.discrete:
        refuse_rows(
            y,
            y % 1 != 0,
            f"The {family.name} family needs counts, but the response {name!r} is not a whole number",
            'For a rate, use the count with exposure=. For amounts, use family="tweedie".',
        )


def _scales(likelihood: Likelihood, rows: Rows) -> tuple[dict[str, float], float, float]:
    """Return each part's centre, and the logs of the mean response and exposure."""
    family, weights = likelihood.family, rows.repeats
    log_exposure = 0.0
    if rows.log_exposure is not None:
        log_exposure = float(logsumexp(rows.log_exposure, b=weights / weights.sum()))
    centres = dict.fromkeys(rows.parts, 0.0)
    for mechanism in likelihood.mechanisms:
        centres[mechanism.part] = mechanism.typical_predictor(log_exposure)
    described = weights
    if any(mechanism.mean_is_of_positives(family) for mechanism in likelihood.mechanisms):
        described = weights * (rows.y > 0)
    log_y = float(np.log(np.average(rows.y, weights=described)))
    centres["mean"] = log_y - log_exposure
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
    return slots + family.extra_priors()
