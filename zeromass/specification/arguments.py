"""Check the arguments of ``zm.Model``, and resolve them into a specification."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from zeromass.design.design import Design, Roles
from zeromass.design.formula import RightSide, parse_model, parse_part
from zeromass.design.recording import read_recording
from zeromass.errors import ModelError, check_choice
from zeromass.families import Family, as_family
from zeromass.priors.resolution import resolve
from zeromass.specification.default_priors import default_priors, narrow_uninformed, typical_scales
from zeromass.specification.identification import check_data, check_identified
from zeromass.specification.specification import Specification
from zeromass.zeros import Mechanism
from zeromass.zeros.likelihood import Likelihood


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
    spec = Specification(
        frame, design, rows, likelihood, *typical_scales(likelihood, rows), {}, arguments
    )
    for _ in range(2):  # The user's priors decide how a block's defaults are scaled.
        spec = replace(spec, priors=resolve(default_priors(spec), priors))
    return spec if legacy or spec.zeros_inform_mean else narrow_uninformed(spec)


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
