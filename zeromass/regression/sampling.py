"""Draw from a model's posterior."""

import sys
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from zeromass.errors import ModelError, check_choice, check_count, check_probability
from zeromass.regression.sampler.curvature import fit_coordinates
from zeromass.regression.sampler.nuts import run_nuts
from zeromass.regression.sampler.target import Target
from zeromass.regression.specification import Specification

_OPTIONS = ("tune", "cores", "target_accept", "maxdepth", "adaptation", "nuts")
# Chains start in the bulk with the right scales, so they need little warm-up.
_TUNE = 250
_TARGET_ACCEPTS = (0.8, 0.95, 0.99)


@dataclass(frozen=True)
class SamplerSettings:
    """The checked arguments of ``Model.fit``."""

    draws: int
    chains: int
    seed: int
    progress: bool
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def check(
        cls, draws: int, chains: int, seed: Any, progress: bool, options: dict[str, Any]
    ) -> "SamplerSettings":
        """Refuse bad arguments before anything compiles."""
        for name in options:
            check_choice("The sampler option", name, _OPTIONS)
        options = {key: v for key, v in options.items() if key != "nuts"} | options.get("nuts", {})
        counts = {key: options[key] for key in ("tune", "cores", "maxdepth") if key in options}
        for name, count in (counts | {"draws": draws, "chains": chains}).items():
            check_count(name, count)
        check_probability("target_accept", options.get("target_accept", 0.8))
        check_choice("adaptation", options.get("adaptation", "diag"), ("diag", "low_rank"))
        return cls(draws, chains, as_seed(seed), progress, options)

    def say(self, message: str) -> None:
        """Report a stage, if progress is shown."""
        if self.progress:
            print(message, file=sys.stderr, flush=True)


def as_seed(seed: Any) -> int:
    """Return a whole number that reproduces a run: the seed itself, if it is one."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    check_count("seed", seed, least=0)
    if seed >= 2**63:
        raise ModelError(f"seed must be below 2**63, not {seed}.")
    return int(seed)


def sample(spec: Specification, settings: SamplerSettings) -> dict[str, xr.Dataset]:
    """Return the ``posterior`` and ``sample_stats`` groups."""
    began = time.perf_counter()
    target = Target.build(
        spec, lambda: settings.say("Compiling this kind of model. That happens once on a machine.")
    )
    fixed = settings.options.get("target_accept")
    # The chains are the parallel work; BLAS threads under them would only contend.
    with threadpool_limits(1, "blas"):
        coordinates = fit_coordinates(target)
        for attempt, accept in enumerate([fixed] if fixed else _TARGET_ACCEPTS):
            settings.say(f"Sampling {settings.chains} chains of {settings.draws} draws.")
            points, statistics = run_nuts(
                coordinates,
                draws=settings.draws,
                chains=settings.chains,
                seed=int(np.random.default_rng([settings.seed, attempt]).integers(2**63)),
                progress_bar=settings.progress,
                **({"tune": _TUNE} | settings.options | {"target_accept": accept}),
            )
            points, statistics = _finished_draws(points, statistics)
            complete = points.shape[:2] == (settings.chains, settings.draws)
            divergences = int(statistics["diverging"].sum())
            if not divergences or not complete or fixed or accept == _TARGET_ACCEPTS[-1]:
                break
            settings.say(f"{divergences} draws diverged, so sampling again with a smaller step.")
        posterior = target.report(coordinates.positions(points))
    seconds = time.perf_counter() - began
    settings.say(f"Finished in {seconds:.1f} s." if complete else "Interrupted.")
    facts = {"seed": settings.seed, "complete": int(complete), "sampling_time": seconds}
    statistics = statistics.assign_attrs(target_accept=accept, retries=attempt)
    return {"posterior": posterior.assign_attrs(facts), "sample_stats": statistics}


def _finished_draws(points: np.ndarray, statistics: xr.Dataset) -> tuple[np.ndarray, xr.Dataset]:
    """Keep the largest full block of chains and draws, which is everything unless interrupted."""
    lengths = np.isfinite(points[..., 0]).sum(axis=1)
    if not lengths.any():
        raise KeyboardInterrupt
    draws = max(lengths, key=lambda length: length * (lengths >= length).sum())
    chains = np.flatnonzero(lengths >= draws)
    statistics = statistics.isel(chain=chains, draw=slice(draws))
    kept = (
        points if draws * len(chains) == lengths.size * points.shape[1] else points[chains, :draws]
    )
    return kept, statistics.assign_coords(chain=np.arange(len(chains)))
