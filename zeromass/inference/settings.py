"""The arguments of ``Model.fit``, checked before anything compiles."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from zeromass.errors import DataError, ModelError, check_choice, check_count, check_probability
from zeromass.specification.specification import Specification

_OPTIONS = ("tune", "cores", "target_accept", "maxdepth", "adaptation", "retry", "nuts")
_MOST = {"chains": 1024, "tune": 1_000_000, "cores": 1024, "maxdepth": 30}
_MOST_DRAWS, _MOST_VALUES = 10_000_000, 500_000_000
# Those of ``nuts=`` that refits repeat, with their types. They only shape the sampler's steps.
# Others may be code, or name a store that a refit would overwrite.
_TUNING: dict[str, dict[type, str]] = {
    "nutpie": {
        int: "mindepth window_switch_freq early_window_switch_freq",
        float: "initial_step max_step_size step_size_jitter max_energy_error "
        "mass_matrix_eigval_cutoff mass_matrix_gamma",
    },
    "numpyro": {
        float: "step_size",
        bool: "adapt_step_size adapt_mass_matrix dense_mass find_heuristic_step_size "
        "regularize_mass_matrix",
    },
}


@dataclass(frozen=True)
class SamplerSettings:
    """How to sample. ``options`` go to the NUTS sampler."""

    draws: int
    chains: int
    seed: int
    progress: bool
    method: str = "nuts"
    nuts_sampler: str = "nutpie"
    options: dict[str, Any] = field(default_factory=dict)
    retry: bool = True

    def checked(self) -> SamplerSettings:
        """Refuse a user's bad arguments, and return the others with ``nuts=`` unpacked."""
        draws, chains, options = self.draws, self.chains, self.options
        check_choice("method", self.method, ("auto", "nuts", "laplace"))
        check_choice("nuts_sampler", self.nuts_sampler, ("nutpie", "numpyro"))
        for name in options:
            check_choice("The sampler option", name, _OPTIONS)
        if not isinstance(nuts := options.get("nuts", {}), Mapping):
            raise ModelError(f"nuts= takes a dict of settings, not a {type(nuts).__name__}.")
        options = {key: v for key, v in options.items() if key != "nuts"} | dict(nuts)
        check_count("draws", draws)
        for name, count in (options | {"chains": chains}).items():
            if name in _MOST:
                check_limited(name, count, _MOST[name])
        if (total := int(draws) * int(chains)) > _MOST_DRAWS:
            raise ModelError(
                f"{total:,} draws in all are past the limit of {_MOST_DRAWS:,}, whose statistics "
                "alone take about 1 GB. Use fewer draws."
            )
        check_limited("mindepth", options.get("mindepth", 0), options.get("maxdepth", 10), least=0)
        check_probability("target_accept", options.get("target_accept", 0.8))
        check_choice("adaptation", options.get("adaptation", "diag"), ("diag", "low_rank"))
        if self.nuts_sampler == "numpyro":
            _check_numpyro(options)
        retry = bool(options.pop("retry", True))
        return replace(self, seed=as_seed(self.seed), options=options, retry=retry)

    @property
    def sets_nuts(self) -> bool:
        """Whether the user gave a setting that only NUTS has."""
        return self.nuts_sampler != "nutpie" or bool(self.options.keys() - {"cores"})

    def to_json(self) -> str:
        """Return what refits repeat of these settings."""
        named = {name: value for name, value in self.options.items() if name in _OPTIONS}
        nuts = {k: v for k, v in self.options.items() if _is_tuning(self.nuts_sampler, k, v)}
        stored = {"draws": self.draws, "chains": self.chains, "nuts_sampler": self.nuts_sampler}
        stored["options"] = named | {"retry": self.retry, "nuts": nuts}
        return json.dumps(stored, default=lambda number: number.item())

    @classmethod
    def from_json(cls, text: str) -> SamplerSettings:
        """Return the settings that ``to_json`` wrote. They may come from anyone's file."""
        try:
            stored = json.loads(text)
            sampler, options = stored["nuts_sampler"], stored["options"]
            sizes = stored["draws"], stored["chains"]
            for name, value in options["nuts"].items():
                if not _is_tuning(sampler, name, value):
                    raise ModelError(f"A stored fit can't set nuts={{{name!r}: {value!r}}}.")
            if sampler == "numpyro" and not _has_numpyro():  # Both sample the same posterior.
                sampler, options["nuts"] = "nutpie", {}
            return cls(*sizes, 0, False, "nuts", sampler, options).checked()
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise DataError(
                f"The fit's stored sampler settings can't be used ({error}). To refit with the "
                'defaults, delete fit.idata["sample_stats"].attrs["settings"].'
            ) from None

    def say(self, message: str) -> None:
        """Report a stage, if progress is shown."""
        if self.progress:
            print(message, file=sys.stderr, flush=True)


DEFAULTS = SamplerSettings(1000, 4, 0, False)


def _is_tuning(sampler: str, name: str, value: Any) -> bool:
    kind = next((k for k, names in _TUNING[sampler].items() if name in names.split()), None)
    value = value.item() if isinstance(value, np.generic) else value
    if kind is None or kind is bool:
        return type(value) is kind
    return type(value) in (int, kind) and 0 <= value < 2**63


def check_limited(argument: str, given: Any, most: int, least: int = 1) -> None:
    """Refuse anything but a whole number within these bounds."""
    check_count(argument, given, least)
    if given > most:
        raise ModelError(f"{argument}={given:,} is past the limit of {most:,}. Use a smaller one.")


def check_room(spec: Specification, draws: int, chains: int = 1) -> None:
    """Refuse more draws of a model's parameters than can be held."""
    size = sum(len(part.labels) for part in spec.design.parts.values())
    for term in spec.latent:
        size += (term.hidden + term.size + 1) * len(term.components) + sum(
            len(b.pairs) for b in term.blocks
        )
    size += len(spec.likelihood.estimated)
    total = int(draws) * int(chains)
    if total * size > _MOST_VALUES:
        raise ModelError(
            f"{total:,} draws of {size:,} parameters would take {8e-9 * total * size:.1f} GB, and "
            f"the limit is {8e-9 * _MOST_VALUES:.0f} GB. Use fewer draws."
        )


def _has_numpyro() -> bool:
    # ArviZ imports these lazily, and find_spec would complete that, with its side effects.
    return all(name in sys.modules or find_spec(name) for name in ("jax", "numpyro"))


def _check_numpyro(options: dict[str, Any]) -> None:
    if not _has_numpyro():
        raise ModelError(
            'nuts_sampler="numpyro" needs JAX and NumPyro, which are not installed. Install '
            'zeromass with its extra, as in pip install ".[jax]".'
        )
    for name in options.keys() & {"cores", "adaptation"}:
        raise ModelError(f'{name}= is an option of nutpie. With nuts_sampler="numpyro", drop it.')


def as_seed(seed: Any) -> int:
    """Return a whole number that reproduces a run: the seed itself, if it is one."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    check_count("seed", seed, least=0)
    if seed >= 2**63:
        raise ModelError(f"seed must be below 2**63, not {seed}.")
    return int(seed)
