"""The arguments of ``Model.fit``, checked before anything compiles."""

import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np

from zeromass.errors import ModelError, check_choice, check_count, check_probability

_OPTIONS = ("tune", "cores", "target_accept", "maxdepth", "adaptation", "retry", "nuts")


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

    @classmethod
    def check(
        cls,
        draws: int,
        chains: int,
        seed: Any,
        progress: bool,
        method: str,
        nuts_sampler: str,
        options: dict[str, Any],
    ) -> "SamplerSettings":
        """Refuse bad arguments."""
        check_choice("method", method, ("nuts", "laplace"))
        check_choice("nuts_sampler", nuts_sampler, ("nutpie", "numpyro"))
        for name in options:
            check_choice("The sampler option", name, _OPTIONS)
        options = {key: v for key, v in options.items() if key != "nuts"} | options.get("nuts", {})
        counts = {key: options[key] for key in ("tune", "cores", "maxdepth") if key in options}
        for name, count in (counts | {"draws": draws, "chains": chains}).items():
            check_count(name, count)
        check_probability("target_accept", options.get("target_accept", 0.8))
        check_choice("adaptation", options.get("adaptation", "diag"), ("diag", "low_rank"))
        if nuts_sampler == "numpyro":
            _check_numpyro(options)
        retry = bool(options.pop("retry", True))
        return cls(draws, chains, as_seed(seed), progress, method, nuts_sampler, options, retry)

    def say(self, message: str) -> None:
        """Report a stage, if progress is shown."""
        if self.progress:
            print(message, file=sys.stderr, flush=True)


def _check_numpyro(options: dict[str, Any]) -> None:
    if not (find_spec("jax") and find_spec("numpyro")):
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
