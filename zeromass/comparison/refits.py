"""Score held-out units by fitting without them, here or on an executor."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from zeromass.comparison.psis import bridged_score, log_mean_exp
from zeromass.comparison.transport import Transport
from zeromass.comparison.units import Units, thin_to_budget
from zeromass.errors import FitWarning, ModelError
from zeromass.inference.laplace import log_evidence
from zeromass.inference.posterior import Draws
from zeromass.inference.sampling import sample
from zeromass.inference.settings import DEFAULTS, SamplerSettings
from zeromass.parallel import on_executor
from zeromass.specification.specification import Specification

# From this many rows on, importance sampling usually holds, and it checks whether it does.
_LAPLACE_FROM = 5000
# However few the fit kept: with under these, a refit that mixes slowly is not run longer.
_FEWEST_DRAWS = 2000
# An average over simulated effects that fewer draws than this make up can be far too low.
_FEWEST_EFFECTIVE = 10

# Takes units' log probabilities by (draw, unit), of y and of all that was fitted.
type _Reduction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Refitter:
    """Where and how to refit. ``method`` and ``settings`` are those of the fit itself."""

    executor: Executor | None
    method: str
    progress: bool
    settings: SamplerSettings = DEFAULTS

    def __post_init__(self) -> None:
        if not isinstance(self.executor, Executor | None):
            raise ModelError(
                f"executor= takes a concurrent.futures.Executor, not a "
                f"{type(self.executor).__name__}. For Dask, pass client.get_executor()."
            )

    @classmethod
    def of(cls, facts: Mapping[str, Any], executor: Executor | None, progress: bool) -> "Refitter":
        """Return one that samples as the run with these attributes did."""
        settings = SamplerSettings.from_json(facts["settings"]) if "settings" in facts else DEFAULTS
        return cls(executor, facts.get("method", "nuts"), progress, settings)

    def _map(
        self, task: Any, spec: Specification, units: Units, folds: list[Any], seed: int
    ) -> list[Any]:
        seeds = np.random.default_rng([seed, 3]).integers(2**31, size=len(folds)).tolist()
        # Workers get the model's arrays, and none of the frame's other columns.
        task = partial(task, replace(spec, frame=pd.DataFrame()), units)
        tasks: list[Any] = [partial(task, *own) for own in zip(folds, seeds, strict=True)]
        return on_executor(self.executor, tasks, "Refitting" * self.progress)

    def by_evidence(
        self, spec: Specification, units: Units, held: np.ndarray, seed: int
    ) -> np.ndarray:
        """Score single units as log p(all rows) - log p(the rest), or NaN where that can't be done.

        That is quicker than a refit, and holds however far the unit moves the posterior.
        """
        # With further outcomes, the ratio would be the probability of those too.
        wanted = len(held) and not spec.design.roles.observed
        if not wanted or (whole := log_evidence(spec, seed)) is None:
            return np.full(len(held), np.nan)
        rests = self._map(_evidence_without, spec, units, list(held[:, None]), seed)
        return whole - np.array(rests, float)

    def by_transport(self, draws: Draws, units: Units, held: np.ndarray) -> np.ndarray:
        """Score single units by the same ratio, from the fit's own draws, or as NaN."""
        wanted = len(held) and not draws.spec.design.roles.observed
        cores = self.settings.options.get("cores")
        if not wanted or (transport := Transport.of(draws, cores)) is None:
            return np.full(len(held), np.nan)
        task = partial(_transported, transport)
        return np.array(self._map(task, draws.spec, units, list(held[:, None]), 0), float)

    def by_bridge(
        self, draws: Draws, units: Units, held: np.ndarray, seed: int
    ) -> tuple[list[float], bool]:
        """Return the scores of single units, and whether every refit can be trusted."""
        folds = list(held[:, None])
        without, sound = self._refits(draws.spec, units, folds, seed, _by_draw)
        including = (_score(draws, units, fold, _by_draw)[0] for fold in folds)
        pairs = zip(without, including, strict=True)
        return [bridged_score(a[..., 0], b[..., 0]) for a, b in pairs], sound

    def by_fold(
        self, spec: Specification, units: Units, folds: list[np.ndarray], seed: int
    ) -> tuple[np.ndarray, bool]:
        """Return the scores of the folds' units in turn, and whether every refit can be trusted."""
        scores, sound = self._refits(spec, units, folds, seed, _average)
        return np.concatenate(scores), sound

    def _refits(
        self, spec: Specification, units: Units, folds: list[Any], seed: int, reduce: _Reduction
    ) -> tuple[list[np.ndarray], bool]:
        method = "laplace" if spec.rows.repeats.sum() >= _LAPLACE_FROM else self.method
        draws = max(self.settings.draws, -(-_FEWEST_DRAWS // self.settings.chains))
        settings = replace(self.settings, method=method, draws=draws)
        task = partial(refit_scores, settings=settings, reduce=reduce)
        results = self._map(task, spec, units, folds, seed)
        if trouble := [problem for _, problem in results if problem]:
            message = f"The scores of {len(trouble)} of {len(folds)} refits are doubtful."
            warnings.warn(f"{message} {trouble[0]}", FitWarning, stacklevel=5)
        return [scores for scores, _ in results], not trouble


def _average(of_y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return log_mean_exp(of_y)


def _by_draw(of_y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.stack([of_y, fitted])


def _without(spec: Specification, units: Units, held: np.ndarray) -> Specification:
    repeats = spec.rows.repeats - units.removed * np.isin(units.of_row, held)
    return replace(spec, rows=replace(spec.rows, repeats=repeats).take(repeats > 0))


def _evidence_without(spec: Specification, units: Units, held: Any, seed: int) -> float | None:
    return log_evidence(_without(spec, units, held), seed)


def _transported(
    transport: Transport, spec: Specification, units: Units, held: np.ndarray, seed: int
) -> float | None:
    return transport.log_evidence_ratio(_without(spec, units, held))


def _score(
    draws: Draws, units: Units, held: np.ndarray, reduce: _Reduction
) -> tuple[np.ndarray, bool]:
    """Return each unit's result, on the last axis, and whether an integral failed."""
    whole = units.plan(draws, refitted=True)
    plan = whole.alone(held)
    draws = thin_to_budget(draws, plan)
    scored = plan.scores(draws, lambda _, of_y, fitted: (reduce(of_y, fitted), _effective(of_y)))
    pieces = [(numbers, *found, failed) for numbers, found, failed in scored]
    columns = (np.concatenate(column, axis=-1) for column in zip(*pieces, strict=True))
    numbers, results, effective, failed = columns
    own = np.argsort(numbers)[: len(held)]
    simulated = whole.not_integrated[held] & (effective[own] < _FEWEST_EFFECTIVE)
    return results[..., own], bool(np.any(failed[own] | simulated))


def _effective(of_y: np.ndarray) -> np.ndarray:
    """Return the effective number of draws in each unit's mean probability."""
    return 1 / np.square(softmax(of_y, axis=0)).sum(axis=0)


def refit_scores(
    spec: Specification,
    units: Units,
    held: np.ndarray,
    seed: int,
    settings: SamplerSettings = DEFAULTS,
    reduce: _Reduction = _average,
) -> tuple[np.ndarray, str]:
    """Fit without some units. Return their scores, and any reason to distrust those.

    The design and the priors stay as they were, so a level with no rows left has its prior.
    """
    training = _without(spec, units, held)
    groups, diagnostics = sample(training, replace(settings, seed=seed))
    if not groups["posterior"].attrs["complete"] or groups["sample_stats"].attrs.get("interrupted"):
        raise KeyboardInterrupt  # The sampler keeps what it has, which suits only a user's own fit.
    scores, failed = _score(Draws.of(spec, groups["posterior"]), units, held, reduce)
    integral = "An integral over a held-out group's effects did not converge." * failed
    return scores, (*diagnostics.problems, integral)[0]
