"""The arguments of ``zm.Model`` as plain values, and back without running anything from them."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pymc as pm

from zeromass import families, priors, zeros
from zeromass.errors import ModelError
from zeromass.priors.distributions import REAL, Prior
from zeromass.priors.resolution import PriorSlot
from zeromass.specification.specification import Specification


def describe_model(spec: Specification) -> dict[str, Any]:
    """Return all the arguments but the data."""
    given = {name: slot.prior for name, slot in spec.priors.items() if slot.given}
    return spec.arguments | {
        "family": _described(spec.likelihood.given_family, families),
        "zeros": [_described(mechanism, zeros) for mechanism in spec.likelihood.mechanisms],
        "priors": {name: _described_prior(name, prior) for name, prior in given.items()},
    }


def rebuild_arguments(model: dict[str, Any], family: Any, mechanisms: Any) -> dict[str, Any]:
    """Return the arguments as objects. A family or mechanisms that are given are used instead."""
    saved = {"family": ([model["family"]], family), "zeros": (model["zeros"], mechanisms)}
    for argument, (described, given) in saved.items():
        own = [item["own"] for item in described if "own" in item]
        if own and given is None:
            raise ModelError(
                f"It was fitted with your own {own[0]}, and files hold no code. Pass it: "
                f"zm.load(path, {argument}=...)."
            )
    return model | {
        "family": family or _rebuilt(model["family"], families),
        "zeros": mechanisms or [_rebuilt(item, zeros) for item in model["zeros"]],
        "priors": {name: _rebuilt_prior(item) for name, item in model["priors"].items()},
    }


def describe_slots(slots: Mapping[str, PriorSlot]) -> list[Any]:
    """Return every prior in force, for a model that won't have its rows to derive them from."""
    described = (_described_prior(name, slot.prior) for name, slot in slots.items())
    pairs = zip(slots.values(), described, strict=True)
    return [[slot.variable, slot.label, prior, slot.meaning, slot.given] for slot, prior in pairs]


def rebuild_slots(described: list[Any]) -> dict[str, PriorSlot]:
    """Return those priors by name."""
    slots = (
        PriorSlot(variable, label, _rebuilt_prior(prior), meaning, given=given)
        for variable, label, prior, meaning, given in described
    )
    return {slot.name: slot for slot in slots}


def is_own(item: Any, package: Any) -> bool:
    """Say whether an object's class is the user's, and not one of a package's."""
    return getattr(package, type(item).__name__, None) is not type(item)


def _described(item: Any, package: Any) -> dict[str, Any]:
    kind = type(item).__name__
    return {"own": kind} if is_own(item, package) else {"class": kind, "fields": asdict(item)}


def _rebuilt(description: dict[str, Any], package: Any) -> Any:
    if description["class"] not in package.__all__:
        raise KeyError(description["class"])
    return getattr(package, description["class"])(**description["fields"])


def _described_prior(name: str, prior: Prior) -> dict[str, Any]:
    kind = type(prior)
    described = {"class": kind.__name__, "fields": prior.parameters}
    if not is_own(prior, priors):
        return described
    if kind.create is not Prior.create or not _is_in_pymc(kind.__name__):
        raise ModelError(
            f"The prior for {name!r} is your own {kind.__name__}, and files hold no code. Fit with "
            "one from zm.priors, or keep only the draws with fit.idata.to_netcdf(path)."
        )
    return described | {"support": prior.support}


def _rebuilt_prior(description: dict[str, Any]) -> Prior:
    """Return a prior of ours, or one that only names a distribution of PyMC's."""
    name, fields = description["class"], description["fields"]
    if ("support" not in description and name in priors.__all__) or not _is_in_pymc(name):
        return _rebuilt(description, priors)
    members = {"support": tuple(description.get("support", REAL)), "_any_sign": tuple(fields)}
    return type(name, (Prior,), members)(**fields)


def _is_in_pymc(name: str) -> bool:
    found = getattr(pm, name, None)
    return isinstance(found, type) and issubclass(found, pm.Continuous)
