"""Leave-one-out and k-fold cross-validation of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.comparison import psis
from zeromass.comparison.folds import holds_several_values, pointwise_scores
from zeromass.comparison.leverage import high_leverage
from zeromass.comparison.plan import Plan
from zeromass.comparison.refits import Refitter, refit_scores
from zeromass.comparison.scores import KFold, LeaveOneOut, by_unit, totals
from zeromass.comparison.surroundings import with_surroundings
from zeromass.comparison.units import Units, observations, thin_to_budget, written_out
from zeromass.errors import ModelError, listing
from zeromass.inference.posterior import Draws
from zeromass.inference.settings import check_limited
from zeromass.inference.summary import good_k

_FEWEST_DRAWS = 100
_MOST_RATIOS, _MOST_REFITS, _MOST_FOLDS = 100, 25, 10_000
# Fitting a tail takes most of a millisecond, so past this many units it is done only where needed.
_MOST_SMOOTHED = 1000
_SURROUNDING_DRAWS = 1000


def _trusted_scores(plan: Plan, draws: Draws, efficiency: float, label: str | None) -> np.ndarray:
    """Return each unit's score, or NaN if it can't be trusted, and its Pareto k."""

    def estimate(block: np.ndarray, of_y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return psis.psis_loo(of_y, fitted, np.zeros(len(block)), efficiency, False)[0]

    scores = np.empty((2, plan.n_units))
    for block, (elpd, _, k), doubts in plan.scores(draws, estimate, label):
        scores[:, block] = np.where(doubts | (k > good_k(len(draws))), np.nan, elpd), k
    return scores


def leave_one_out(
    draws: Draws, idata: xr.DataTree, leave_out: str | None, limit: int | None, refitter: Refitter
) -> LeaveOneOut:
    """Score by importance sampling, and refit the units for which that can't be trusted."""
    most_ratios, most_refits = (_MOST_RATIOS, _MOST_REFITS) if limit is None else (limit, limit)
    if len(draws) < _FEWEST_DRAWS:
        raise ModelError(
            f"LOO needs {_FEWEST_DRAWS} or more draws, not {len(draws)}. Fit with more."
        )
    spec, units = draws.spec, Units.of(draws.spec, leave_out)
    if (weights := units.weights(spec.rows)) is None:
        raise ModelError(
            f"The sampling weights vary within {leave_out!r}, so a group has no one weight for its "
            f"score. Use fit.kfold(leave_out={leave_out!r}), which scores its rows one by one."
        )
    plan, same = units.merged_plan(draws)
    first = np.unique(same, return_index=True)[1]
    thinned = thin_to_budget(draws, plan)
    posterior = idata["posterior"].to_dataset()
    ess = psis.relative_efficiency(posterior) * len(draws)
    efficiency = ess / len(draws) if len(thinned) == len(draws) else min(1.0, ess / len(thinned))
    copies = np.bincount(same[units.reported], weights[units.reported])

    def estimate(block: np.ndarray, of_y: np.ndarray, fitted: np.ndarray) -> tuple[Any, Any]:
        return psis.psis_loo(of_y, fitted, copies[block], efficiency, len(first) > _MOST_SMOOTHED)

    scores, distrusted = np.empty((3, len(first))), np.zeros(len(first), bool)
    influence = np.zeros(len(thinned))
    label = "Scoring" * refitter.progress
    for block, (found, by_draw), doubts in plan.scores(thinned, estimate, label):
        scores[:, block], distrusted[block] = found, doubts
        influence += by_draw
    elpd, in_sample, pareto_k = scores
    heavy = np.flatnonzero((pareto_k > good_k(len(thinned))) & ~distrusted)
    for count in dict.fromkeys([min(_SURROUNDING_DRAWS, len(draws)), len(draws)]):
        if len(heavy) and (wider := with_surroundings(plan, draws, heavy)):
            some = thin_to_budget(draws.thin(count), wider)
            found = _trusted_scores(wider, some, min(1.0, ess / len(some)), label)[:, : len(heavy)]
            mended = ~np.isnan(found[0])
            elpd[heavy[mended]], pareto_k[heavy[mended]] = found[:, mended]
            heavy = heavy[~mended]
    # Leverage means nothing where tight priors leave the draws no room to learn from a unit.
    distrusted |= high_leverage(spec, plan) & (in_sample - elpd > 1e-6)
    doubted = np.flatnonzero(distrusted | (pareto_k > good_k(len(thinned))))
    seed, elpd[doubted] = posterior.attrs["seed"], np.nan
    if len(doubted) <= most_ratios:
        elpd[doubted] = refitter.by_transport(draws, units, first[doubted])
        left = doubted[np.isnan(elpd[doubted])]
        elpd[left] = refitter.by_evidence(spec, units, first[left], seed)
    left = doubted[np.isnan(elpd[doubted])]
    if len(left) > most_refits:
        raise ModelError(
            f"Importance sampling can't be trusted for {len(left):,} of {len(first):,} held-out "
            f"units ({listing(units.labels[first[left]], 5)}), and max_refits is {most_refits}. "
            f"Use fit.kfold(leave_out={leave_out!r}), or raise max_refits to refit each of them."
        )
    elpd[left], sound = refitter.by_bridge(draws, units, first[left], seed)
    pareto_k[doubted] = np.nan
    elpd, in_sample, pareto_k = scores[:, same[units.reported]]
    elpd, in_sample = (own * weights[units.reported] for own in (elpd, in_sample))
    labels = units.labels[units.reported]
    return LeaveOneOut(
        **totals(elpd, in_sample - elpd, labels, len(thinned)),
        warning=not sound,
        good_k=good_k(len(thinned)),
        pareto_k=by_unit(pareto_k, labels),
        p_loo_i=by_unit(in_sample - elpd, labels),
        observations=observations(spec, leave_out),
        refitted=units.labels[np.isin(same, doubted)].tolist(),
        mcse=psis.monte_carlo_error(influence),
        n_available=len(draws),
    )


def k_fold(
    draws: Draws, k: int, leave_out: str | None, pointwise: bool, seed: int, refitter: Refitter
) -> KFold:
    """Refit without each of k random sets of units, and score each unit given the rest."""
    check_limited("k", k, _MOST_FOLDS, least=2)
    spec, leave_out = draws.spec, draws.spec.own_group if leave_out is None else leave_out
    if leave_out is None and spec.rows.repeats.max() > 1:  # Copies of a row go to separate folds.
        draws = written_out(draws)
        spec = draws.spec
    units = Units.of(spec, leave_out)
    shuffled = np.random.default_rng(seed).permutation(pd.unique(units.of_row))
    folds = [np.sort(fold) for fold in np.array_split(shuffled, min(k, len(shuffled)))]
    elpd = np.empty(len(shuffled))
    weights = units.weights(spec.rows)
    pointwise = pointwise or weights is None or holds_several_values(spec, units)
    pointwise &= units.are_groups
    score = pointwise_scores if pointwise else refit_scores
    elpd[np.concatenate(folds)], sound = refitter.by_fold(score, spec, units, folds, seed)
    plan, same = (Units.of(spec, None) if pointwise else units).merged_plan(draws, refitted=True)
    in_sample = np.empty(plan.n_units)
    averages = plan.scores(thin_to_budget(draws, plan), lambda _, y, fitted: psis.log_mean_exp(y))
    for block, average, _ in averages:
        in_sample[block] = average
    in_sample = in_sample[same]
    if pointwise:
        in_sample = np.bincount(units.of_row, in_sample * spec.rows.repeats * spec.rows.weights)
    elif weights is not None:
        elpd, in_sample = elpd * weights, in_sample * weights
    return KFold(
        **totals(elpd, in_sample - elpd, units.labels, len(draws)),
        warning=not sound,
        good_k=None,
        n_folds=len(folds),
        p_kfold_i=by_unit(in_sample - elpd, units.labels),
        observations=replace(observations(spec, leave_out), pointwise=pointwise),
    )


def sampler_facts(idata: xr.DataTree) -> dict[Any, Any]:
    """Return what the sampler recorded of its run."""
    return idata["sample_stats"].attrs if "sample_stats" in idata else {}
