"""Score held-out units by fitting without them, here or on an executor."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from zeromass.comparison.plan import Plan
from zeromass.comparison.psis import log_mean_exp
from zeromass.comparison.tempering import MOST_ERROR, Tempering, bridge
from zeromass.comparison.transport import Transport
from zeromass.comparison.units import Units, thin_to_budget
from zeromass.errors import FitWarning, ModelError, listing
from zeromass.inference.laplace import log_evidence
from zeromass.inference.posterior import Draws
from zeromass.inference.sampling import sample
from zeromass.inference.settings import DEFAULTS, SamplerSettings
from zeromass.parallel import in_threads, on_executor
from zeromass.specification.specification import Specification

# From this many rows on, importance sampling usually holds, and it checks whether it does.
_LAPLACE_FROM = 5000
# However few the fit kept: with under these, a refit that mixes slowly is not run longer.
_FEWEST_DRAWS = 2000
# The units of one fold that may get posteriors of their own.
_MOST_OUTLIERS = 20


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
    def of(cls, facts: Mapping[str, Any], executor: Executor | None, progress: bool) -> Refitter:
        """Return one that samples as the run with these attributes did."""
        settings = SamplerSettings.from_json(facts["settings"]) if "settings" in facts else DEFAULTS
        method = "auto" if facts.get("automatic") else facts.get("method", "nuts")
        return cls(executor, method, progress, settings)

    def _map(
        self, task: Any, spec: Specification, units: Units, folds: list[Any], seed: int, *more: Any
    ) -> list[Any]:
        seeds = np.random.default_rng([seed, 3]).integers(2**31, size=len(folds)).tolist()
        # Workers get the model's arrays, and none of the frame's other columns.
        task = partial(task, replace(spec, frame=pd.DataFrame()), units)
        tasks: list[Any] = [partial(task, *own) for own in zip(folds, seeds, *more, strict=True)]
        return on_executor(self.executor, tasks, "Refitting" * self.progress)

    def by_evidence(
        self, spec: Specification, units: Units, held: np.ndarray, seed: int
    ) -> np.ndarray:
        """Score single units as log p(all rows) - log p(the rest), or NaN where that can't be done.

        That is quicker than a refit, and holds however far the unit moves the posterior.
        """
        # With further outcomes, the ratio would be the probability of those too.
        wanted = len(held) and spec.fits_y_alone
        if not wanted or (whole := log_evidence(spec, seed)) is None:
            return np.full(len(held), np.nan)
        rests = self._map(_evidence_without, spec, units, list(held[:, None]), seed)
        return whole - np.array(rests, float)

    def by_transport(self, draws: Draws, units: Units, held: np.ndarray) -> np.ndarray:
        """Score single units by the same ratio, from the fit's own draws, or as NaN."""
        wanted = len(held) and draws.spec.fits_y_alone
        cores = self.settings.options.get("cores")
        if not wanted or (transport := Transport.of(draws, cores)) is None:
            return np.full(len(held), np.nan)

        def score(unit: int) -> float | None:
            left = units.remaining(draws.spec.rows, np.array([unit]))
            return transport.log_evidence_ratio(transport.posterior_given(left))

        return np.array(list(in_threads(score, held, "Rescoring" * self.progress, cores)), float)

    def by_bridge(
        self, draws: Draws, units: Units, held: np.ndarray, seed: int
    ) -> tuple[np.ndarray, bool]:
        """Return the scores of single units, and whether every refit can be trusted."""
        folds = list(held[:, None])
        # A fit that saw further outcomes of the unit is not the bridge's other end.
        usable = draws.spec.fits_y_alone
        plan = units.plan(draws, refitted=True)
        ends = [scores_alone(draws, plan, fold)[0] if usable else None for fold in folds]
        return self.by_fold(refit_scores, draws.spec, units, folds, seed, ends)

    def by_fold(
        self, score: Any, spec: Specification, units: Units, folds: list[Any], seed: int, *more: Any
    ) -> tuple[np.ndarray, bool]:
        """Return the scores of the folds' units in turn, and whether every refit can be trusted."""
        is_large = spec.rows.repeats.sum() >= _LAPLACE_FROM and not spec.sequential
        method = "laplace" if is_large else self.method
        draws = max(self.settings.draws, -(-_FEWEST_DRAWS // self.settings.chains))
        task = partial(score, settings=replace(self.settings, method=method, draws=draws))
        results = self._map(task, spec, units, folds, seed, *more)
        if trouble := [problem for _, problem in results if problem]:
            message = f"The scores of {len(trouble)} of {len(folds)} refits are doubtful."
            warnings.warn(f"{message} {trouble[0]}", FitWarning, stacklevel=4 + len(more))
        return np.concatenate([[], *(scores for scores, _ in results)]), not trouble


def _without(spec: Specification, units: Units, held: np.ndarray) -> Specification:
    repeats = units.remaining(spec.rows, held)
    return replace(spec, rows=replace(spec.rows, repeats=repeats).take(repeats > 0))


def _evidence_without(spec: Specification, units: Units, held: Any, seed: int) -> float | None:
    return log_evidence(_without(spec, units, held), seed)


def scores_alone(
    draws: Draws, plan: Plan, held: np.ndarray, reduce: Any = np.asarray
) -> tuple[np.ndarray, bool]:
    """Return some units' log probabilities by (draw, unit), and whether an integral failed.

    ``reduce`` is applied to each block of them, and must keep the units on the last axis.
    """
    plan = plan.alone(held)
    scored = plan.scores(thin_to_budget(draws, plan), lambda _, of_y, fitted: reduce(of_y))
    numbers, results, failed = (np.concatenate(own, -1) for own in zip(*scored, strict=True))
    own = np.argsort(numbers)[: len(held)]
    return results[..., own], bool(failed[own].any())


def average_with_error(of_y: np.ndarray) -> np.ndarray:
    """Return the log of each unit's mean probability, and its error for independent draws."""
    variance = np.square(softmax(of_y, axis=0) - 1 / len(of_y)).sum(axis=0)
    return np.array([log_mean_exp(of_y), np.sqrt(variance)])


def refit(spec: Specification, settings: SamplerSettings) -> tuple[Draws, tuple[str, ...]]:
    """Return a model's draws, and any reasons to distrust them."""
    groups, diagnostics = sample(spec, settings)
    posterior = groups["posterior"]
    if not posterior.attrs["complete"] or groups["sample_stats"].attrs.get("interrupted"):
        raise KeyboardInterrupt  # The sampler keeps what it has, which suits only a user's fit.
    return Draws.of(spec, posterior), diagnostics.problems


def refit_scores(
    spec: Specification,
    units: Units,
    held: np.ndarray,
    seed: int,
    including: np.ndarray | None = None,
    settings: SamplerSettings = DEFAULTS,
) -> tuple[np.ndarray, str]:
    """Fit without some units. Return their scores, and any reason to distrust those.

    The design and the priors stay as they were, so a level with no rows left has its prior.
    ``including`` is ``scores_alone`` of a single unit under the posterior that has seen it.
    """
    training, problems = _without(spec, units, held), list[str]()
    rng = np.random.default_rng(seed)

    def fit(model: Specification) -> Draws:
        draws, found = refit(model, replace(settings, seed=int(rng.integers(2**31))))
        problems.extend(found)
        return replace(draws, spec=spec)

    def bridged(of_y: np.ndarray) -> np.ndarray:
        assert including is not None
        return np.transpose([bridge(own, including[:, 0]) for own in of_y.T])

    draws = fit(training)
    reduce = average_with_error if including is None else bridged
    (scores, errors), failed = scores_alone(draws, units.plan(draws, True), held, reduce)
    problems += ["An integral over a held-out group's effects did not converge."] * failed
    # An estimate that rests on a few draws is usually too low, and may be so by any amount.
    outliers = np.argsort(-errors)[: np.sum(errors > MOST_ERROR)]
    evidence = log_evidence(training, seed) if len(outliers) else None
    for at in outliers[:_MOST_OUTLIERS]:
        path = Tempering(spec, units, held, held[at])
        if evidence is not None and (more := log_evidence(path.at(1.0), seed + 1)) is not None:
            scores[at] = more - evidence
        else:
            scores[at], sound = path.score(draws, fit)
            message = f"No path of posteriors reached {listing(units.labels[held[[at]]])}."
            problems += [message] * (not sound)
    if len(outliers) > _MOST_OUTLIERS:
        problems.append(
            f"The averages of {len(outliers):,} units of one fold rest on few draws, and only the "
            f"worst {_MOST_OUTLIERS} were scored another way. Use a larger k, or more draws."
        )
    return scores, (*problems, "")[0]
