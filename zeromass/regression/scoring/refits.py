"""Score held-out units by fitting without them, here or on an executor."""

import warnings
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zeromass.comparison.loo import log_mean_exp
from zeromass.errors import FitWarning, ModelError
from zeromass.parallel import shown
from zeromass.regression.posterior import Draws
from zeromass.regression.sampler.laplace import log_evidence
from zeromass.regression.sampling import sample
from zeromass.regression.scoring.units import Units, affordable
from zeromass.regression.settings import SamplerSettings
from zeromass.regression.specification import Specification

# From this many rows on, importance sampling usually holds, and it checks whether it does.
_LAPLACE_FROM = 5000


@dataclass(frozen=True)
class Refitter:
    """Where and how to refit. ``method`` is that of the fit itself."""

    executor: Executor | None
    method: str
    progress: bool

    def __post_init__(self) -> None:
        if not isinstance(self.executor, Executor | None):
            raise ModelError(
                f"executor= takes a concurrent.futures.Executor, not a "
                f"{type(self.executor).__name__}. For Dask, pass client.get_executor()."
            )

    def _method(self, spec: Specification) -> str:
        return "laplace" if len(spec.rows) >= _LAPLACE_FROM else self.method

    def _map(
        self, task: Any, spec: Specification, units: Units, folds: list[Any], seed: int
    ) -> Any:
        run: Any = map if self.executor is None else self.executor.map
        seeds = np.random.default_rng([seed, 3]).integers(2**31, size=len(folds)).tolist()
        # Workers get the model's arrays, and none of the frame's other columns.
        task = partial(task, replace(spec, frame=pd.DataFrame()), units)
        return shown(run(task, folds, seeds), "Refitting" * self.progress, len(folds))

    def by_evidence(
        self, spec: Specification, units: Units, held: np.ndarray, seed: int
    ) -> np.ndarray:
        """Score single units as log p(all rows) - log p(the rest), or NaN where that can't be done.

        That is quicker than a refit. It also holds for an extreme outlier, whose probability comes
        from parameters that a refit's draws never reach.
        """
        # With further outcomes, the ratio would be the probability of those too.
        wanted = len(held) and self._method(spec) == "laplace" and not spec.design.roles.observed
        if not wanted or (whole := log_evidence(spec, seed)) is None:
            return np.full(len(held), np.nan)
        rests = self._map(_evidence_without, spec, units, list(held[:, None]), seed)
        return whole - np.array(list(rests), float)

    def scores(
        self, spec: Specification, units: Units, folds: list[np.ndarray], seed: int
    ) -> tuple[np.ndarray, bool]:
        """Return the scores of the folds' units in turn, and whether every refit can be trusted."""
        results = self._map(
            partial(refit_scores, method=self._method(spec)), spec, units, folds, seed
        )
        scores, problems = list(zip(*results, strict=True)) or ((), ())
        if trouble := [problem for problem in problems if problem]:
            message = f"The scores of {len(trouble)} of {len(folds)} refits are doubtful."
            warnings.warn(f"{message} {trouble[0]}", FitWarning, stacklevel=4)
        return np.concatenate([[], *scores]), not trouble


def _without(spec: Specification, units: Units, held: np.ndarray) -> Specification:
    repeats = spec.rows.repeats - units.removed * np.isin(units.of_row, held)
    return replace(spec, rows=replace(spec.rows, repeats=repeats).take(repeats > 0))


def _evidence_without(
    spec: Specification, units: Units, held: np.ndarray, seed: int
) -> float | None:
    return log_evidence(_without(spec, units, held), seed)


def refit_scores(
    spec: Specification,
    units: Units,
    held: np.ndarray,
    seed: int,
    draws: int = 1000,
    method: str = "nuts",
) -> tuple[np.ndarray, str]:
    """Fit without some units. Return their scores, and any reason to distrust those.

    The design and the priors stay as they were, so a level with no rows left has its prior.
    """
    training = _without(spec, units, held)
    groups, diagnostics = sample(training, SamplerSettings(draws, 4, seed, False, method))
    refit = Draws.of(spec, groups["posterior"])
    plan = units.plan(refit, refitted=True).alone(held)
    scores, problems = np.empty(plan.n_units), list(diagnostics.problems)
    averages = plan.scores(affordable(refit, plan), lambda _, of_y, fitted: log_mean_exp(of_y))
    for block, average, distrusted in averages:
        scores[block] = average
        if distrusted[block < len(held)].any():
            problems.append("An integral over a held-out group's effects did not converge.")
    return scores[: len(held)], " ".join(problems[:1])
