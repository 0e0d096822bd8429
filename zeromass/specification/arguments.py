"""Check the arguments of ``zm.Model``, and resolve them into a specification."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from zeromass.design.design import Design, Roles
from zeromass.design.formula import RightSide, parse_model, parse_part
from zeromass.design.recording import read_recording
from zeromass.errors import ModelError, check_choice, check_count
from zeromass.families import Family, as_family
from zeromass.priors.resolution import resolve
from zeromass.specification.default_priors import default_priors, narrow_uninformed, typical_scales
from zeromass.specification.identification import (
    check_amounts,
    check_data,
    check_identified,
    check_weights,
)
from zeromass.specification.specification import Specification
from zeromass.zeros import Mechanism
from zeromass.zeros.likelihood import Likelihood


def read_arguments(
    formula: str,
    *,
    family: str | Family | None,
    zeros: Mechanism | Sequence[Mechanism] | None,
    dispersion: str,
    exposure: str | None,
    repeats: str | None,
    detection_limit: float | str | None = None,
    resolution: float | str | None = None,
    upper_limit: float | str | None = None,
    trials: int | str | None = None,
    sampling_weights: str | None = None,
    missing: str,
    legacy: bool = False,
) -> tuple[Likelihood, Roles, dict[str, Any]]:
    """Check the arguments of ``zm.Model`` against each other. The last result has them as text."""
    check_choice("missing", missing, ("raise", "drop"))
    likelihood = Likelihood(as_family("tweedie" if family is None else family), _mechanisms(zeros))
    for mechanism in likelihood.mechanisms:
        mechanism.check(likelihood.family, exposure is not None)
    response, mean = parse_model(formula)
    formulas, process = _formulas(likelihood, mean, dispersion), likelihood.process
    formulas = {name: terms.without_repeats(legacy) for name, terms in formulas.items()}
    recording = read_recording(
        detection_limit=detection_limit, resolution=resolution, upper_limit=upper_limit
    )
    observed, drop = likelihood.family.observed_columns(), missing == "drop"
    roles = Roles(response, formulas, exposure, repeats, observed, drop, recording, legacy)
    roles = replace(roles, trials=_trials(likelihood.family, trials))
    roles = replace(roles, sampling_weights=sampling_weights, largest=likelihood.family.largest)
    if process is not None:
        roles = replace(roles, state_group=process.group, state_time=process.time)
        roles = replace(
            roles, state_parts=tuple(process.formulas()), whole_steps=process.whole_steps
        )
    # Building the expression lets a family refuse an exposure or a recording.
    data = [*recording, *([] if exposure is None else ["log_exposure"])]
    likelihood.by_row.reads("log_recorded_zero", (*formulas, *likelihood.constants, *data))
    arguments: dict[str, Any] = {"formula": formula, "dispersion": dispersion, "missing": missing}
    arguments |= {**recording, "exposure": exposure, "repeats": repeats, "legacy": legacy}
    given = {"trials": trials, "sampling_weights": sampling_weights}
    return likelihood, roles, arguments | {k: v for k, v in given.items() if v is not None}


def _trials(family: Family, given: Any) -> str | float | None:
    if family.takes_trials and given is None:
        raise ModelError(
            f"The {family.name} family needs the number that each count is out of. Pass a column "
            'or a number, as in trials="n". For single trials, use family="bernoulli".'
        )
    if given is not None and not family.takes_trials:
        raise ModelError(
            f'The {family.name} family takes no trials=. Pass family="binomial" or "beta_binomial".'
        )
    if isinstance(given, str | None):
        return given
    check_count("trials", given)
    return float(given)


def specify(
    formula: str,
    frame: pd.DataFrame,
    *,
    priors: Mapping[str, Any] | None,
    saved: Design | None = None,
    neighbors: Any = None,
    **given: Any,
) -> Specification:
    """Check those arguments against the data too. A ``saved`` design says how to code the rows."""
    likelihood, roles, arguments = read_arguments(formula, **given)
    design, rows = Design.learn(_with_neighbors(roles, neighbors), frame, saved)
    design = replace(design, roles=roles)
    check_data(likelihood, design, rows, frame.index[rows.position])
    if given["family"] is None:
        check_amounts(roles.response_name, rows)
    scales = typical_scales(likelihood, rows)
    spec = Specification(frame, design, rows, likelihood, *scales, {}, arguments)
    check_identified(spec)
    check_weights(spec)
    for _ in range(2):  # The user's priors decide how a block's defaults are scaled.
        spec = replace(spec, priors=resolve(default_priors(spec), priors))
    return spec if roles.legacy or spec.zeros_inform_mean else narrow_uninformed(spec)


def _with_neighbors(roles: Roles, neighbors: Any) -> Roles:
    """Return roles whose latent terms can read that argument, if one has a use for it."""
    if neighbors is None:
        return roles
    if not isinstance(neighbors, Mapping):
        raise ModelError('neighbors= takes a dict from a column to pairs, as in {"area": pairs}.')
    for name in neighbors.keys() - roles.plain_columns:
        raise ModelError(f"neighbors= has {name!r}, but no formula has car({name}). Add it to one.")
    formulas = {
        name: replace(terms, calls=tuple(replace(c, neighbors=neighbors) for c in terms.calls))
        for name, terms in roles.formulas.items()
    }
    return replace(roles, formulas=formulas)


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


def _formulas(likelihood: Likelihood, mean: RightSide, dispersion: str) -> dict[str, RightSide]:
    """Return each linear predictor's terms: the family's, and then the mechanisms'."""
    family, formulas = likelihood.family, {"mean": mean}
    if parse_part("dispersion", dispersion) != RightSide("1") and not family.dispersion_name:
        raise ModelError(f"The {family.name} family has no dispersion to model.")
    for name, parameter in family.named_parameters(str(mean), dispersion).items():
        if parameter.formula and name not in formulas:
            formulas[name] = parse_part(name, parameter.formula)
    for mechanism in likelihood.mechanisms:
        argument = f"{type(mechanism).__name__}'s formula"
        for name, text in mechanism.formulas().items():
            own = text is not None
            formulas[name] = parse_part(argument, str(text)) if own else mean.without_offsets()
    return formulas
