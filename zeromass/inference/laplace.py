"""Proposals from the mode and curvature: Metropolis-Hastings chains, and the evidence."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.modes import Mode, find_modes
from zeromass.inference.summary import good_k
from zeromass.parallel import in_threads, one_blas_thread
from zeromass.specification.specification import Specification

_FEWEST_DRAWS = 100
_BATCH, _PILOT = 25, 100
# A pilot whose log weights spread this much shows that the rest would be wasted.
_HOPELESS_SD = 2.0
_LEAST_SHARE = 0.25
# A chain starts at its first proposal, and has forgotten it after this many more.
_WARM_UP = 50
# Chains are thinned until about this many draws are worth an independent one. With more steps to
# a draw than the most, NUTS is as quick.
_MOST_CORRELATION_TIME, _MOST_THINNING = 2.5, 5
# Proposals, and the draws that they must be worth. The first gives an error of about 0.03. Its
# Pareto k is noisy, so a failure gets a second try.
_EVIDENCE_DRAWS = (400, 200), (4000, 1000)


class UntrustedError(Exception):
    """Says why the proposals can't stand in for NUTS."""


@dataclass(frozen=True)
class Chains:
    """Points and their log posterior by (chain, draw), and how well the proposals served.

    Attributes
    ----------
    acceptance
        The share of proposals that were taken.
    thinning
        The number of proposals to a draw.
    """

    points: np.ndarray
    log_posterior: np.ndarray
    pareto_k: float
    acceptance: float
    thinning: int


def _propose(
    coordinates: Coordinates, rng: Any, count: int, threads: int | None, label: str | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points, their log posterior and their log importance ratios."""
    size = len(coordinates.centre)
    # A Student t bounds the weights of a nearly normal posterior, and costs 3% of the draws.
    freedom = 4 * size + 10
    points = rng.standard_normal((count, size))
    points *= np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
    batches = np.array_split(points, max(1, count // _BATCH))
    values = in_threads(lambda batch: [coordinates(x)[0] for x in batch], batches, label, threads)
    target, squares = np.concatenate(list(values)), np.einsum("ij,ij->i", points, points)
    return points, target, target + (freedom + size) / 2 * np.log1p(squares / freedom)


def departure_from_normal(coordinates: Coordinates, threads: int | None) -> float:
    """Return a robust sd of the log importance ratios of a few points. NaN is far from normal."""
    ratios = _propose(coordinates, np.random.default_rng(0), _PILOT, threads)[2]
    low, high = np.quantile(ratios, [0.16, 0.84], method="nearest").tolist()
    return (high - low) / 2


def _sole_mode(modes: list[Mode], count: int, threads: int | None) -> Coordinates:
    """Return the mode's coordinates, unless ``count`` proposals from it would be wasted."""
    coordinates = modes[0].coordinates
    if len(modes) > 1:
        raise UntrustedError("the posterior has more than one mode")
    if count < _FEWEST_DRAWS:
        raise UntrustedError(f"its weights can't be checked with under {_FEWEST_DRAWS} draws")
    if count > 10 * _PILOT and not departure_from_normal(coordinates, threads) < _HOPELESS_SD:
        raise UntrustedError("the posterior is far from normal")
    return coordinates


def _checked_weights(log_ratios: np.ndarray, least: float) -> tuple[np.ndarray, float]:
    """Return the smoothed weights and their Pareto k, if they are worth ``least`` draws."""
    count = len(log_ratios)
    smoothed, pareto_k = array_stats.psislw(-np.maximum(log_ratios - log_ratios.max(), -700))
    if not pareto_k <= good_k(count):
        raise UntrustedError(f"Pareto k is {pareto_k:.2f}, above {good_k(count):.2f}")
    weights = softmax(smoothed)
    if (ess := 1 / (weights @ weights)) < least:
        raise UntrustedError(f"its {count:,} proposals are worth only {ess:.0f} draws")
    return weights, float(pareto_k)


def correlation_time(weights: np.ndarray) -> float:
    """Return how many steps of a chain are worth one draw, from proposals' normalised weights.

    A chain leaves a point with a chance that its weight sets, and then all but forgets it.
    """
    ordered = np.sort(weights)
    # The mean over all proposals of min(their weight, this one) is this weight times that chance.
    flow = (ordered.cumsum() + ordered * np.arange(len(ordered))[::-1]) / len(ordered)
    return float(2 * np.sum(ordered**2 / np.maximum(flow, 1e-300)) - 1)


def metropolis(log_ratios: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the proposal that each chain is at, by (chain, step), from their log ratios."""
    # A proposal is taken with probability min(1, its ratio over the present one).
    offers = log_ratios + rng.standard_exponential(log_ratios.shape)
    states = np.empty(log_ratios.shape, int)
    for chain, ratios in enumerate(log_ratios.tolist()):
        at, path = 0, []
        for step, offer in enumerate(offers[chain].tolist()):
            at = step if offer > ratios[at] else at
            path.append(at)
        states[chain] = path
    return states


def run_laplace(
    modes: list[Mode], chains: int, draws: int, seed: int, label: str | None, threads: int | None
) -> Chains:
    """Run independence Metropolis-Hastings chains, or raise ``UntrustedError``.

    No proposal depends on a chain's state, so all are evaluated at once, in threads.
    """
    coordinates, rng = _sole_mode(modes, chains * draws, threads), np.random.default_rng(seed)

    def propose(steps: int) -> list[np.ndarray]:
        found = _propose(coordinates, rng, chains * steps, threads, label)
        return [values.reshape(chains, steps, *values.shape[1:]) for values in found]

    rounds = [propose(_WARM_UP + draws)]
    first = rounds[0][2].ravel()
    weights, pareto_k = _checked_weights(first, _LEAST_SHARE * len(first))
    thin = min(int(np.ceil(correlation_time(weights) / _MOST_CORRELATION_TIME)), _MOST_THINNING)
    rounds += [propose(draws * (thin - 1))] if thin > 1 else []
    points, target, log_ratios = (np.hstack(own) for own in zip(*rounds, strict=True))
    states = metropolis(log_ratios, rng)
    acceptance = np.mean(states[:, _WARM_UP:] == np.arange(_WARM_UP, states.shape[1]))
    kept = np.arange(chains)[:, None], states[:, _WARM_UP + thin - 1 :: thin]
    return Chains(points[kept], target[kept], pareto_k, float(acceptance), thin)


def log_evidence(spec: Specification, seed: int) -> float | None:
    """Return the log marginal likelihood, or None if importance sampling can't be trusted.

    It lacks a constant that depends only on the number of parameters.
    """
    if spec.sequential:  # Such a posterior is never near enough to a normal.
        return None
    with one_blas_thread():
        modes = find_modes(Target.build(spec))
        for count, least in _EVIDENCE_DRAWS:
            with suppress(UntrustedError):
                coordinates = _sole_mode(modes, count, None)
                log_ratios = _propose(coordinates, np.random.default_rng(seed), count, None)[2]
                _checked_weights(log_ratios, least)
                return logsumexp(log_ratios, b=1 / count) + np.linalg.slogdet(coordinates.axes)[1]
    return None
