"""The log probability of rows that the fit has not seen, each given the fitted rows alone."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from zeromass.comparison.plan import Plan
from zeromass.comparison.quadrature import UNTRUSTED_ERROR, Quadrature
from zeromass.comparison.refits import average_with_error, scores_alone
from zeromass.comparison.tempering import MOST_ERROR, Tempering
from zeromass.comparison.transport import Transport
from zeromass.comparison.units import Units
from zeromass.design.matrices import matrix_root
from zeromass.design.rows import WEIGHT, Rows, joined
from zeromass.errors import FitWarning, listing, refuse_rows
from zeromass.inference.laplace import log_evidence
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import PACKAGE
from zeromass.parallel import in_threads, shown
from zeromass.prediction.population import covariance_of
from zeromass.prediction.predictive import Predictive, row_blocks
from zeromass.prediction.quantities import split
from zeromass.specification.specification import Specification

# Evaluations of a row to spend, the fewest draws that may leave, and those in one integral.
_BUDGET, _FEWEST_DRAWS, _NODES = 200_000_000, 400, 30
_BLOCK_VALUES, _MOST_OUTLIERS = 300_000, 20
# An average with this error rests on about 16 draws, and may be too low by any amount.
_DOUBTFUL = 0.25
# Stands for log 0, so that differences stay defined.
_FLOOR = -1e250


def _unseen(spec: Specification, rows: Rows) -> np.ndarray:
    """Say which rows have effects that were not fitted."""
    found = np.zeros(len(rows), bool)
    for name, term in spec.group_effects.items():
        found |= rows.codes[name] >= term.size if name in rows.codes else True
    for process in spec.processes:
        found |= process.read(rows) < 0
    return found


def _of_block(source: Predictive, rows: Rows) -> np.ndarray:
    """Return the scores of rows whose positives come first, and their errors."""
    draws, (inputs, loadings) = source.draws, split(source.setting(rows, draw_new=False))

    def log_likelihood(moved: dict[str, np.ndarray]) -> np.ndarray:
        return np.fmax(draws.log_likelihood(inputs | moved, alone=True), _FLOOR)

    if not loadings:
        return average_with_error(log_likelihood({}))
    # However many effects a row has, they move only its few linear predictors.
    parts = [name for name in inputs if any(name in own for own in loadings)]
    root = matrix_root(covariance_of(parts, loadings, inputs["mean"].shape))

    def integrand(z: np.ndarray) -> np.ndarray:
        moves = np.einsum("drab,bdr->adr", root, z)
        return log_likelihood({k: inputs[k] + move for k, move in zip(parts, moves, strict=True)})

    quadrature = Quadrature(len(parts), np.arange(len(rows)))
    scores, errors = average_with_error(quadrature.log_integral(integrand, len(draws)))
    return np.array([scores, np.where(quadrature.error > UNTRUSTED_ERROR, np.inf, errors)])


def _beside_fitted(draws: Draws, rows: Rows, seed: int, label: str | None) -> np.ndarray:
    """Score outliers of known groups with the fitted rows. A score that fails is NaN.

    A small group's effects are integrated out. If that is not enough, the score is the log of the
    evidence with the row over that without it.
    """
    spec, count = draws.spec, len(draws.spec.rows)
    fillers = dict.fromkeys(spec.design.roles.observed, 1.0 * (rows.y > 0))
    fillers[WEIGHT] = np.ones(len(rows))
    every = joined(spec.rows, replace(rows, data={**rows.data, **fillers}))
    unit = np.arange(len(every))
    held, removed = unit[count:], 1.0 * (unit >= count)
    scores, errors = np.full(len(rows), np.nan), np.full(len(rows), np.inf)
    if (plan := Plan.make(spec, every, unit, removed, unseen=False)).dimensions:
        scores, errors = scores_alone(draws, plan, held, average_with_error)[0]
    worst = np.argsort(-errors, kind="stable")[: min(np.sum(errors > MOST_ERROR), _MOST_OUTLIERS)]
    scores[errors > _DOUBTFUL] = np.nan
    evidence = log_evidence(spec, seed) if len(worst) else None
    transport = Transport.of(draws, None) if len(worst) and evidence is None else None
    units, both = Units(pd.Index(unit), unit, removed, unit), replace(spec, rows=every)
    for at in shown(worst, label, len(worst)) if evidence is not None or transport else ():
        more = Tempering(both, units, held, held[at]).at(1.0)
        fall = transport.log_evidence_ratio(transport.posterior_of(more)) if transport else None
        if evidence is not None and (own := log_evidence(more, seed + 1)) is not None:
            fall = evidence - own
        scores[at] = scores[at] if fall is None else -fall
    return scores


def log_scores(draws: Draws, rows: Rows, labels: pd.Index, seed: int, progress: bool) -> np.ndarray:
    """Return each row's score, with the effects of new groups integrated out."""
    spec, label = draws.spec, "Scoring" * progress
    unseen = _unseen(spec, rows)
    cost = len(rows) + _NODES * unseen.sum()
    some = draws.thin(max(_FEWEST_DRAWS, _BUDGET // cost)).sized_for(cost)
    stream, order = Predictive(some, seed).streams(rows), np.argsort(-rows.y, kind="stable")
    kinds = order[~unseen[order]], order[unseen[order]]
    cuts = [
        own[block] for own in kinds for block in row_blocks(some, rows.take(own), _BLOCK_VALUES)
    ]
    found = in_threads(lambda block: _of_block(stream(0), rows.take(block)), cuts, label)
    scores, errors = np.empty((2, len(rows)))
    for block, own in zip(cuts, found, strict=True):
        scores[block], errors[block] = own
    problem = f"The model gives {spec.design.roles.response_name!r} no probability"
    remedy = "Its score would be minus infinity. For zeros, fit with zeros=zm.Hurdle()."
    refuse_rows(pd.Series(rows.y, labels), scores <= _FLOOR / 2, problem, remedy)
    outliers = np.flatnonzero((errors > MOST_ERROR) & ~unseen)
    outliers = outliers[np.lexsort([scores[outliers], -errors[outliers].round(1)])]
    can_join = spec.has_rows and rows.codes.keys() == spec.rows.codes.keys()
    if len(outliers) and can_join:
        better = _beside_fitted(draws, rows.take(outliers), seed, label)
        known = ~np.isnan(better)
        scores[outliers[known]], errors[outliers[known]] = better[known], 0
    if (doubtful := errors > _DOUBTFUL).any():
        remedy = "Fit with more draws" if spec.has_rows else "Use a fit saved with its data"
        warnings.warn(
            f"The scores of rows {listing(labels[doubtful], 5)} rest on a few draws, and may be "
            f"too low: the model gives them almost no probability. {remedy}, or a family with a "
            "longer tail.",
            FitWarning,
            skip_file_prefixes=(PACKAGE,),
        )
    return scores
