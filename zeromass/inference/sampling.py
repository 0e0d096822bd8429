"""Draw from a model's posterior."""

import time
from functools import partial

import numpy as np
import xarray as xr

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.diagnostics import Diagnostics, describe_missed_mode, diagnose
from zeromass.inference.jax_nuts import run_numpyro
from zeromass.inference.laplace import (
    Resampled,
    UntrustedError,
    departure_from_normal,
    run_laplace,
)
from zeromass.inference.modes import Mode, covers, find_modes
from zeromass.inference.nuts import run_nuts
from zeromass.inference.settings import SamplerSettings, check_room
from zeromass.parallel import one_blas_thread
from zeromass.specification.specification import Specification

# Chains start in the bulk with the right scales, so they need little warm-up.
_TUNE, _LONG_STEP_TUNE = 250, 120
# NumPyro samples the PyMC model as it is, and must learn the scales.
_NUMPYRO_TUNE = 500
_ACCEPT, _GROUP_ACCEPT, _RETRY_ACCEPTS = 0.8, 0.87, (0.87, 0.95, 0.99)
# A regular posterior does best with long steps, which halve the work. They are tried where that
# work is large. Group effects are regular if they are many enough to determine their sd.
_LONG_STEP_ACCEPT, _LONG_STEP_GROUP_ACCEPT = 0.65, 0.7
_MANY_ROWS, _MANY_LEVELS = 5000, 1000
_LONGER, _MOST_THINNING, _MOST_STORED = 3, 9, 100_000_000


type _Run = tuple[xr.Dataset, xr.Dataset]


def sample(
    spec: Specification, settings: SamplerSettings
) -> tuple[dict[str, xr.Dataset], Diagnostics]:
    """Return the ``posterior`` and ``sample_stats`` groups, and their diagnostics."""
    check_room(spec, settings.draws, settings.chains)
    began = time.perf_counter()
    target = Target.build(spec, settings.say)
    with one_blas_thread():
        modes = find_modes(target, settings.options.get("cores"))
        _check_estimates(spec, target.report(modes[0].coordinates.centre[None, None])[0])
        method = _laplace if settings.method == "laplace" else _nuts
        (posterior, statistics), diagnostics = method(spec, target, modes, settings)
    statistics.attrs["settings"] = settings.to_json()
    posterior.attrs["sampling_time"] = seconds = time.perf_counter() - began
    settings.say(f"Finished in {seconds:.1f} s." if posterior.attrs["complete"] else "Interrupted.")
    return {"posterior": posterior, "sample_stats": statistics}, diagnostics


def _laplace(
    spec: Specification, target: Target, modes: list[Mode], settings: SamplerSettings
) -> tuple[_Run, Diagnostics]:
    """Sample by importance, or with NUTS if that can't be trusted."""
    count, label = settings.chains * settings.draws, "Weighting draws" * settings.progress
    try:
        result = run_laplace(modes, count, settings.seed, label, settings.options.get("cores"))
    except UntrustedError as reason:
        note = f"Laplace's approximation can't be trusted here ({reason}), so NUTS was used."
    else:
        run = _resampled(target, modes[0].coordinates, result, settings)
        _check_estimates(spec, run[0])
        return run, diagnose(spec, *run)
    settings.say(note)
    return _nuts(spec, target, modes, settings, {"fallback": note})


def _resampled(
    target: Target, coordinates: Coordinates, result: Resampled, settings: SamplerSettings
) -> _Run:
    shape = settings.chains, settings.draws
    posterior, log_prior = target.report(coordinates.positions(result.points).reshape(*shape, -1))
    posterior.attrs |= {"seed": settings.seed, "complete": 1}
    values = {"logp": result.log_posterior.reshape(shape), "log_prior": log_prior}
    statistics = xr.Dataset(
        {name: (("chain", "draw"), array) for name, array in values.items()},
        {name: posterior[name] for name in ("chain", "draw")},
        {"method": "laplace", "pareto_k": result.pareto_k, "importance_ess": result.ess},
    )
    return posterior, statistics


def _nuts(
    spec: Specification,
    target: Target,
    modes: list[Mode],
    settings: SamplerSettings,
    notes: dict[str, str] | None = None,
) -> tuple[_Run, Diagnostics]:
    """Sample with NUTS, and again if a smaller step or longer chains would help."""
    accept = first = _first_accept(spec, modes[0].coordinates, settings)
    thin, attempt, statistics = 1, 0, xr.Dataset()
    settings.say(f"Sampling {settings.chains} chains of {settings.draws} draws.")
    while True:
        run = _run(target, modes, settings, accept, thin, attempt)
        if run is None and not attempt:
            raise KeyboardInterrupt
        if run is None or (attempt and not run[0].attrs["complete"]):
            settings.say("Interrupted. Keeping the earlier run.")
            statistics.attrs["interrupted"] = 1
            break
        posterior, statistics = run
        statistics.attrs |= notes or {}
        statistics.attrs["smaller_step"] = int(accept > first)
        _check_estimates(spec, posterior)
        diagnostics = diagnose(spec, posterior, statistics)
        smaller = [value for value in _RETRY_ACCEPTS if value > accept + 0.1 * (accept <= _ACCEPT)]
        room = _MOST_STORED // (settings.chains * settings.draws * len(target.start))
        longer = min(thin * _LONGER, _MOST_THINNING, room)
        if not (posterior.attrs["complete"] and settings.retry):
            break
        if diagnostics.divergences and smaller and "target_accept" not in settings.options:
            accept = smaller[0]
            settings.say(
                f"{diagnostics.divergences} draws diverged. Sampling again with a smaller step."
            )
        elif diagnostics.longer_would_help and longer >= 2 * thin:
            thin = longer
            settings.say(f"The chains mixed slowly. Running them {thin} times as long.")
        else:
            break
        attempt += 1
    return (posterior, statistics), diagnostics


def _first_accept(
    spec: Specification, coordinates: Coordinates, settings: SamplerSettings
) -> float:
    if "target_accept" in settings.options:
        return settings.options["target_accept"]
    large = len(spec.rows) >= _MANY_ROWS and settings.retry and settings.nuts_sampler == "nutpie"
    if terms := spec.latent:
        many = all(t.size >= _MANY_LEVELS and len(t.components) == len(t.blocks) for t in terms)
        return _LONG_STEP_GROUP_ACCEPT if large and many else _GROUP_ACCEPT
    regular = large and departure_from_normal(coordinates, settings.options.get("cores")) < 1
    return _LONG_STEP_ACCEPT if regular else _ACCEPT


def _check_estimates(spec: Specification, posterior: xr.Dataset) -> None:
    if not spec.is_discrete:
        # One chain that has collapsed is enough.
        lowest = {k: float(posterior[k].mean("draw").min()) for k in spec.likelihood.estimated}
        spec.likelihood.family.check_estimates(spec.rows.y, lowest)


def _run(
    target: Target,
    modes: list[Mode],
    settings: SamplerSettings,
    accept: float,
    thin: int,
    attempt: int,
) -> _Run | None:
    """Sample once. Returns None if interrupted before the first draw."""
    coordinates, tune = modes[0].coordinates, _TUNE if accept >= _ACCEPT else _LONG_STEP_TUNE
    on_jax = settings.nuts_sampler == "numpyro"
    tune = _NUMPYRO_TUNE if on_jax else tune
    points, statistics = (partial(run_numpyro, target) if on_jax else run_nuts)(
        coordinates,
        draws=settings.draws * thin,
        chains=settings.chains,
        seed=int(np.random.default_rng([settings.seed, attempt]).integers(2**63)),
        progress_bar=settings.progress,
        **({"tune": tune * min(thin, 4)} | settings.options | {"target_accept": accept}),
    )
    if not np.isfinite(points[..., 0]).any():
        return None
    points, statistics = _finished_draws(points, statistics)
    complete = points.shape[:2] == (settings.chains, settings.draws * thin)
    # A divergence counts even if thinning drops its draw.
    diverging = np.logical_or.reduceat(
        statistics["diverging"].to_numpy(), range(0, points.shape[1], thin), axis=1
    )
    positions = points[:, ::thin] if on_jax else coordinates.positions(points[:, ::thin])
    posterior, log_prior = target.report(positions)
    statistics = statistics.isel(draw=slice(None, None, thin)).assign_coords(draw=posterior["draw"])
    statistics = statistics.assign(
        diverging=(("chain", "draw"), diverging), log_prior=(("chain", "draw"), log_prior)
    )
    if missed := [mode for mode in modes[1:] if not covers(positions, modes[0], mode)]:
        centres = np.array([[mode.coordinates.centre for mode in (modes[0], missed[0])]])
        statistics.attrs["missed_mode"] = describe_missed_mode(
            posterior, target.report(centres)[0], missed[0].share_beside(modes[0])
        )
    return (
        posterior.assign_attrs(seed=settings.seed, complete=int(complete)),
        statistics.assign_attrs(target_accept=accept, thinning=thin),
    )


def _finished_draws(points: np.ndarray, statistics: xr.Dataset) -> tuple[np.ndarray, xr.Dataset]:
    """Keep the largest full block of chains and draws, which is everything unless interrupted."""
    lengths = np.isfinite(points[..., 0]).sum(axis=1)
    draws = max(lengths, key=lambda length: length * (lengths >= length).sum())
    chains = np.flatnonzero(lengths >= draws)
    statistics = statistics.isel(chain=chains, draw=slice(draws))
    kept = (
        points if draws * len(chains) == lengths.size * points.shape[1] else points[chains, :draws]
    )
    return kept, statistics.assign_coords(chain=np.arange(len(chains)))
