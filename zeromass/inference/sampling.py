"""Draw from a model's posterior."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.diagnostics import STUCK_RHAT, Diagnostics, describe_missed_mode, diagnose
from zeromass.inference.intercepts import Integrated
from zeromass.inference.jax_nuts import run_numpyro
from zeromass.inference.laplace import check_promising, departure_from_normal, run_laplace
from zeromass.inference.modes import Mode, covers, find_modes
from zeromass.inference.nuts import run_nuts
from zeromass.inference.proposals import Joint, UntrustedError
from zeromass.inference.settings import SamplerSettings
from zeromass.inference.summary import SAMPLE_DIMS
from zeromass.parallel import one_blas_thread
from zeromass.specification.specification import Specification

# Chains start in the bulk with the right scales, so they need little warm-up. NumPyro must
# learn those of latent terms.
_TUNE, _LONG_STEP_TUNE, _NUMPYRO_TUNE = 250, 120, 500
_ACCEPT, _GROUP_ACCEPT, _RETRY_ACCEPTS = 0.8, 0.87, (0.87, 0.95, 0.99)
# A regular posterior does best with long steps, which halve the work. They are tried where that
# work is large. Group effects are regular if they are many enough to determine their sd.
_LONG_STEP_ACCEPT, _LONG_STEP_GROUP_ACCEPT, _MANY_ROWS, _MANY_LEVELS = 0.65, 0.7, 5000, 1000
# Many effects are nearly normal, so steps that are exact for a normal can be twice as long. Those
# mix more slowly where an sd is poorly determined.
_ENOUGH_LEVELS = 100
_LONGER, _MOST_THINNING, _MOST_STORED = 3, 9, 150_000_000

type _Run = tuple[xr.Dataset, xr.Dataset]


def sample(
    spec: Specification, settings: SamplerSettings
) -> tuple[dict[str, xr.Dataset], Diagnostics]:
    """Return the ``posterior`` and ``sample_stats`` groups, and their diagnostics."""
    began = time.perf_counter()
    target = Target.build(spec, settings.say)
    target = replace(target, is_centred=settings.nuts_sampler == "nutpie")
    with one_blas_thread():
        modes = find_modes(target, settings.options.get("cores"))
        _check_estimates(spec, target.report(modes[0].coordinates.centre[None, None])[0])
        settings.say(f"Sampling {settings.chains} chains of {settings.draws} draws.")
        sampler = _Sampler(spec, target, modes, settings)
        methods = {"auto": sampler.auto, "laplace": sampler.laplace}
        (posterior, statistics), diagnostics = methods.get(settings.method, sampler.nuts)()
    statistics.attrs |= {
        "settings": settings.to_json(),
        "automatic": int(settings.method == "auto"),
    }
    posterior.attrs["sampling_time"] = seconds = time.perf_counter() - began
    settings.say(f"Finished in {seconds:.1f} s." if posterior.attrs["complete"] else "Interrupted.")
    return {"posterior": posterior, "sample_stats": statistics}, diagnostics


@dataclass(frozen=True)
class _Sampler:
    spec: Specification
    target: Target
    modes: list[Mode]
    settings: SamplerSettings

    def auto(self) -> tuple[_Run, Diagnostics]:
        """Sample by proposals where they are as sound as NUTS, unless a setting asks for that."""
        if not (self.settings.sets_nuts or self.spec.sequential):
            with suppress(UntrustedError):
                return self._by_proposals(strict=True)
        return self.nuts()

    def laplace(self) -> tuple[_Run, Diagnostics]:
        """Sample by proposals from the mode, or with NUTS if they can't be trusted."""
        try:
            return self._by_proposals(strict=False)
        except UntrustedError as reason:
            note = f"Laplace's approximation can't be trusted here ({reason}), so NUTS was used."
        self.settings.say(note)
        return self.nuts(fallback=note)

    def _by_proposals(self, strict: bool) -> tuple[_Run, Diagnostics]:
        settings, cores = self.settings, self.settings.options.get("cores")
        if len(self.modes) > 1:
            raise UntrustedError("the posterior has more than one mode")
        surface = Integrated.of(self.target, self.modes[0]) or Joint(self.modes[0].coordinates)
        check_promising(surface, settings.chains * settings.draws, cores, strict)
        if isinstance(surface, Joint):
            surface = Joint(replace(surface.coordinates, log_posterior=self.target.value_only))
        shape, label = (settings.chains, settings.draws), "Proposing draws" * settings.progress
        result = run_laplace(surface, *shape, settings.seed, label, cores)
        posterior, log_prior = self.target.report(result.positions)
        values = {"logp": result.log_posterior, "log_prior": log_prior}
        facts = {"method": "laplace", "pareto_k": result.pareto_k}
        statistics = xr.Dataset(
            {name: (SAMPLE_DIMS, array) for name, array in values.items()},
            {name: posterior[name] for name in SAMPLE_DIMS},
            facts | {"acceptance": result.acceptance, "proposals_per_draw": result.thinning},
        )
        posterior.attrs |= {"seed": settings.seed, "complete": 1}
        run, diagnostics = self._diagnosed(posterior, statistics)
        is_slow = diagnostics.longer_would_help or diagnostics.r_hat >= STUCK_RHAT
        if is_slow or (strict and not diagnostics.ok):
            ess = min(diagnostics.ess_bulk, diagnostics.ess_tail)
            figures = f"R-hat {diagnostics.r_hat:.3f} and ESS {ess:.0f}"
            raise UntrustedError(f"its chains mixed slowly, with {figures}")
        return run, diagnostics

    def nuts(self, **notes: str) -> tuple[_Run, Diagnostics]:
        """Sample with NUTS, and again if a smaller step or longer chains would help."""
        accept = first = self._first_accept()
        settings, thin, attempt, statistics = self.settings, 1, 0, xr.Dataset()
        coordinates = self.modes[0].coordinates
        while True:
            run = self._run(coordinates, accept, thin, attempt)
            if run is None and not attempt:
                raise KeyboardInterrupt
            if run is None or (attempt and not run[0].attrs["complete"]):
                settings.say("Interrupted. Keeping the earlier run.")
                statistics.attrs["interrupted"] = 1
                break
            run[1].attrs |= {**notes, "smaller_step": int(accept > first)}
            (posterior, statistics), diagnostics = self._diagnosed(*run)
            smaller = [own for own in _RETRY_ACCEPTS if own > accept + 0.1 * (accept <= _ACCEPT)]
            room = _MOST_STORED // (settings.chains * settings.draws * len(self.target.start))
            longer, diverged = min(thin * _LONGER, _MOST_THINNING, room), diagnostics.divergences
            if not (posterior.attrs["complete"] and settings.retry):
                break
            if diverged and smaller and "target_accept" not in settings.options:
                # Stretches suit the bulk. Far out, as where an sd nears 0, they can make a funnel.
                coordinates = replace(coordinates, stretches=None)
                accept = smaller[0]
                settings.say(f"{diverged} draws diverged. Sampling again with a smaller step.")
            elif diagnostics.longer_would_help and longer >= 2 * thin:
                thin = longer
                settings.say(f"The chains mixed slowly. Running them {thin} times as long.")
            else:
                break
            attempt += 1
        return (posterior, statistics), diagnostics

    def _diagnosed(self, posterior: xr.Dataset, statistics: xr.Dataset) -> tuple[_Run, Diagnostics]:
        _check_estimates(self.spec, posterior)
        return (posterior, statistics), diagnose(self.spec, posterior, statistics)

    @property
    def _has_many_effects(self) -> bool:
        """Whether each latent term is a grouping whose levels are enough to determine its sds."""
        sizes = [own.size * (own.name in self.spec.group_effects) for own in self.spec.latent]
        return bool(sizes) and min(sizes) >= _ENOUGH_LEVELS and max(sizes) >= _MANY_LEVELS

    def _first_accept(self) -> float:
        settings, surface = self.settings, Joint(self.modes[0].coordinates)
        if "target_accept" in settings.options:
            return settings.options["target_accept"]
        large = (len(self.spec.rows) >= _MANY_ROWS or bool(self.spec.sequential)) and settings.retry
        if terms := self.spec.latent:
            large &= settings.nuts_sampler == "nutpie"
            many = self._has_many_effects or all(t.size >= _MANY_LEVELS for t in terms)
            many &= all(len(t.components) == len(t.blocks) for t in terms)
            return _LONG_STEP_GROUP_ACCEPT if large and many else _GROUP_ACCEPT
        regular = large and departure_from_normal(surface, settings.options.get("cores")) < 1
        return _LONG_STEP_ACCEPT if regular else _ACCEPT

    def _run(self, coordinates: Coordinates, accept: float, thin: int, attempt: int) -> _Run | None:
        """Sample once. Returns None if interrupted before the first draw."""
        settings, target, (best, *others) = self.settings, self.target, self.modes
        on_jax = settings.nuts_sampler == "numpyro"
        tune = _TUNE if accept >= _ACCEPT else _LONG_STEP_TUNE
        tune = _NUMPYRO_TUNE if on_jax and self.spec.latent else tune
        options = {"tune": tune * min(thin, 4)} | settings.options | {"target_accept": accept}
        if not (on_jax or attempt) and self._has_many_effects:
            options.setdefault("exact_normal_trajectory", True)
        points, statistics = (partial(run_numpyro, target) if on_jax else run_nuts)(
            coordinates,
            draws=settings.draws * thin,
            chains=settings.chains,
            seed=int(np.random.default_rng([settings.seed, attempt]).integers(2**63)),
            progress_bar=settings.progress,
            **options,
        )
        if not np.isfinite(points[..., 0]).any():
            return None
        points, statistics = _finished_draws(points, statistics)
        complete = points.shape[:2] == (settings.chains, settings.draws * thin)
        # These count even if thinning drops their draw.
        kept = range(0, points.shape[1], thin)
        flags = {
            name: (SAMPLE_DIMS, np.logical_or.reduceat(statistics[name].to_numpy(), kept, axis=1))
            for name in ("diverging", "maxdepth_reached")
        }
        positions = points[:, ::thin] if on_jax else coordinates.positions(points[:, ::thin])
        posterior, log_prior = target.report(positions)
        statistics = statistics.isel(draw=kept).assign_coords(draw=posterior["draw"])
        statistics = statistics.assign(flags | {"log_prior": (SAMPLE_DIMS, log_prior)})
        if missed := next((mode for mode in others if not covers(positions, best, mode)), None):
            centres = np.array([[best.coordinates.centre, missed.coordinates.centre]])
            both = target.report(centres)[0]
            share = missed.share_beside(best)
            statistics.attrs["missed_mode"] = describe_missed_mode(posterior, both, share)
        statistics.attrs |= {"target_accept": accept, "thinning": thin}
        return posterior.assign_attrs(seed=settings.seed, complete=int(complete)), statistics


def _check_estimates(spec: Specification, posterior: xr.Dataset) -> None:
    if not spec.is_discrete:  # One chain that has collapsed is enough.
        lowest = {k: float(posterior[k].mean("draw").min()) for k in spec.likelihood.estimated}
        spec.likelihood.family.check_estimates(spec.rows.y, lowest)


def _finished_draws(points: np.ndarray, statistics: xr.Dataset) -> tuple[np.ndarray, xr.Dataset]:
    """Keep the largest full block of chains and draws, which is everything unless interrupted."""
    lengths = np.isfinite(points[..., 0]).sum(axis=1)
    draws = max(lengths, key=lambda length: length * (lengths >= length).sum())
    chains = np.flatnonzero(lengths >= draws)
    statistics = statistics.isel(chain=chains, draw=slice(draws))
    kept = points if (len(chains), draws) == points.shape[:2] else points[chains, :draws]
    return kept, statistics.assign_coords(chain=np.arange(len(chains)))
