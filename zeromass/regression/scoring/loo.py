"""Leave-one-out and k-fold cross-validation of a fit."""

import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from zeromass.comparison.loo import psis_loo, relative_efficiency
from zeromass.comparison.scores import KFold, LeaveOneOut, Observations, by_unit, good_k, totals
from zeromass.errors import FitWarning, ModelError, check_count, listing
from zeromass.regression.posterior import Draws
from zeromass.regression.sampling import SamplerSettings, sample
from zeromass.regression.scoring.plan import Plan
from zeromass.regression.specification import Specification

# Row evaluations to spend on integrals, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_THINNED = 600_000_000, 400
_FEWEST_DRAWS = 100
_MOST_LEVERAGE = 0.7


@dataclass(frozen=True)
class Units:
    """What is held out: single copies of rows, or whole groups.

    Attributes
    ----------
    of_row
        Each fitted row's unit.
    reported
        The unit behind each score in the result. Copies of a row share one.
    """

    labels: pd.Index
    of_row: np.ndarray
    removed: np.ndarray
    reported: np.ndarray

    @classmethod
    def of(cls, spec: Specification, leave_out: str | None) -> "Units":
        """Return the groups of a column, or else the rows."""
        if leave_out is None:
            count = len(spec.rows)
            labels = spec.index.to_flat_index().rename("row")
            return cls(labels, np.arange(count), np.ones(count), spec.copies())
        labels, codes = spec.grouping("leave_out", leave_out)
        if len(labels) < 2:
            raise ModelError(f"leave_out={leave_out!r} has one level, which would leave no data.")
        return cls(labels, codes, spec.rows.repeats, np.arange(len(labels)))

    def decisive(self, spec: Specification) -> np.ndarray:
        """Say which units hold most of what the data know of some coefficient, such as a level's.

        Their importance weights have a tail with k near their leverage, which the k that is
        estimated from the draws can miss.
        """
        found = np.zeros(len(self.labels), bool)
        for name, part in spec.design.parts.items():
            columns = spec.rows.parts[name].matrix @ part.scaling.working_to_raw
            root = np.linalg.cholesky(np.linalg.inv((columns.T * spec.rows.repeats) @ columns))
            whitened = columns @ root * np.sqrt(self.removed)[:, None]
            totals = np.bincount(self.of_row, np.einsum("ij,ij->i", whitened, whitened))
            for unit in np.flatnonzero(totals > _MOST_LEVERAGE):
                found[unit] |= (
                    np.linalg.norm(whitened[self.of_row == unit], 2) ** 2 > _MOST_LEVERAGE
                )
        return found

    def plan(self, draws: Draws, refitted: bool = False) -> Plan:
        """Return the plan that scores them."""
        return Plan.make(draws, draws.spec.rows, self.of_row, self.removed, refitted)


def observations(spec: Specification, leave_out: str | None) -> Observations:
    """Return what the model's scores are scores of."""
    copies = spec.copies()
    unit = np.arange(len(copies)) if leave_out is None else Units.of(spec, leave_out).of_row[copies]
    return Observations(spec.rows.y[copies], spec.measure, unit)


def affordable(draws: Draws, plan: Plan) -> Draws:
    """Return as many of the draws as the integrals' budget allows."""
    return (
        draws.thin(max(_FEWEST_THINNED, _BUDGET // plan.evaluations)) if plan.dimensions else draws
    )


def leave_one_out(
    draws: Draws,
    posterior: xr.Dataset,
    leave_out: str | None,
    max_refits: int,
    executor: Executor | None,
) -> LeaveOneOut:
    """Score by importance sampling, and refit the units for which that can't be trusted."""
    check_count("max_refits", max_refits, least=0)
    if len(draws) < _FEWEST_DRAWS:
        raise ModelError(
            f"LOO needs {_FEWEST_DRAWS} or more draws, not {len(draws)}. Fit with more."
        )
    spec, units = draws.spec, Units.of(draws.spec, leave_out)
    plan = units.plan(draws)
    same = first = np.arange(plan.n_units)
    if leave_out is None and not plan.levels:  # Equal rows have equal scores.
        same, first = spec.rows.distinct()
        plan = Plan.make(draws, spec.rows.take(first), np.arange(len(first)), np.ones(len(first)))
    thinned = affordable(draws, plan)
    efficiency = relative_efficiency(posterior)
    if len(thinned) < len(draws):
        efficiency = min(1.0, efficiency * len(draws) / len(thinned))
    scores, distrusted = np.empty((3, len(first))), np.zeros(len(first), bool)
    for block, of_y, fitted, distrusted[block] in plan.scores(thinned):
        scores[:, block] = psis_loo(of_y, fitted, efficiency)
    elpd, in_sample, pareto_k = scores
    # Leverage means nothing where tight priors leave the draws no room to learn from a unit.
    distrusted |= units.decisive(spec)[first] & (in_sample - elpd > 1e-6)
    doubted = np.flatnonzero(distrusted | ~(pareto_k <= good_k(len(thinned))))
    if len(doubted) > max_refits:
        raise ModelError(
            f"Importance sampling can't be trusted for {len(doubted):,} of {len(first):,} held-out "
            f"units ({listing(units.labels[first[doubted]], 5)}), and max_refits is {max_refits}. "
            f"Use fit.kfold(leave_out={leave_out!r}), or raise max_refits to refit each of them."
        )
    folds = [first[[unit]] for unit in doubted]
    elpd[doubted], sound = _cross_validate(spec, units, folds, posterior.attrs["seed"], executor)
    pareto_k[doubted] = 0
    elpd, in_sample, pareto_k = scores[:, same[units.reported]]
    labels = units.labels[units.reported]
    return LeaveOneOut(
        **totals(elpd, in_sample - elpd, labels, len(thinned)),
        warning=not sound,
        good_k=good_k(len(thinned)),
        pareto_k=by_unit(pareto_k, labels),
        p_loo_i=by_unit(in_sample - elpd, labels),
        observations=observations(spec, leave_out),
        refitted=units.labels[first[doubted]].tolist(),
    )


def k_fold(
    draws: Draws, k: int, leave_out: str | None, seed: int, executor: Executor | None
) -> KFold:
    """Refit without each of k random sets of units, and score each unit given the rest."""
    check_count("k", k, least=2)
    spec = draws.spec
    if leave_out is None and spec.rows.repeats.max() > 1:  # Copies of a row go to separate folds.
        spec = replace(
            spec, rows=replace(spec.rows.take(spec.copies()), repeats=np.ones(len(spec.copies())))
        )
        draws = replace(draws, spec=spec)
    units = Units.of(spec, leave_out)
    shuffled = np.random.default_rng(seed).permutation(pd.unique(units.of_row))
    folds = [np.sort(fold) for fold in np.array_split(shuffled, min(k, len(shuffled)))]
    elpd, in_sample = np.empty((2, len(shuffled)))
    elpd[np.concatenate(folds)], sound = _cross_validate(spec, units, folds, seed, executor)
    plan = units.plan(draws, refitted=True)
    for block, of_y, _, _ in plan.scores(affordable(draws, plan)):
        in_sample[block] = logsumexp(of_y, axis=0, b=1 / len(of_y))
    return KFold(
        **totals(elpd, in_sample - elpd, units.labels, len(draws)),
        warning=not sound,
        good_k=None,
        n_folds=len(folds),
        p_kfold_i=by_unit(in_sample - elpd, units.labels),
        observations=observations(spec, leave_out),
    )


def _cross_validate(
    spec: Specification, units: Units, folds: list[np.ndarray], seed: int, executor: Executor | None
) -> tuple[np.ndarray, bool]:
    """Return the scores of the folds' units in turn, and whether every refit can be trusted."""
    run: Any = map if executor is None else executor.map
    seeds = np.random.default_rng([seed, 3]).integers(2**31, size=len(folds)).tolist()
    results: Iterable[tuple[np.ndarray, str]] = run(
        partial(refit_scores, spec, units), folds, seeds
    )
    scores, problems = list(zip(*results, strict=True)) or ((), ())
    if trouble := [problem for problem in problems if problem]:
        message = f"The scores of {len(trouble)} of {len(folds)} refits are doubtful. {trouble[0]}"
        warnings.warn(message, FitWarning, stacklevel=5)
    return np.concatenate([[], *scores]), not trouble


def refit_scores(
    spec: Specification, units: Units, held: np.ndarray, seed: int, draws: int = 1000
) -> tuple[np.ndarray, str]:
    """Fit without some units. Return their scores, and any reason to distrust those.

    The design and the priors stay as they were, so a level with no rows left has its prior.
    """
    repeats = spec.rows.repeats - units.removed * np.isin(units.of_row, held)
    training = replace(spec, rows=replace(spec.rows, repeats=repeats).take(repeats > 0))
    groups, diagnostics = sample(training, SamplerSettings(draws, 4, seed, progress=False))
    refit = Draws.of(spec, groups["posterior"])
    plan = units.plan(refit, refitted=True).alone(held)
    scores, problems = np.empty(plan.n_units), list(diagnostics.problems)
    for block, of_y, _, distrusted in plan.scores(affordable(refit, plan)):
        scores[block] = logsumexp(of_y, axis=0, b=1 / len(of_y))
        if distrusted[block < len(held)].any():
            problems.append("An integral over a held-out group's effects did not converge.")
    return scores[: len(held)], " ".join(problems[:1])
