"""Proposals from the mode and curvature: Metropolis-Hastings chains, and the evidence."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from zeromass.compiler.target import Target
from zeromass.inference.modes import find_modes
from zeromass.inference.proposals import Joint, Surface, UntrustedError
from zeromass.inference.summary import good_k
from zeromass.parallel import in_threads, one_blas_thread
from zeromass.specification.specification import Specification

_FEWEST_DRAWS = 100
_BATCH, _PILOT = 50, 100
# A pilot whose log weights spread this much shows that the rest would be wasted, or slower than
# NUTS.
_HOPELESS_SD, _SLOW_SD = 2.0, 0.8
_LEAST_SHARE = 0.25
# A chain starts at its first proposal, and has forgotten it after this many more.
_WARM_UP = 50
# Chains are thinned until about this many draws are worth an independent one. With more steps to
# a draw than the most, NUTS is as quick.
_MOST_CORRELATION_TIME, _MOST_THINNING = 1.6, 5
# Proposals can't show mass where they never go. So at these many sds along each parameter, the log
# posterior must have fallen this far. A normal's falls by 8, 18 and 40.
_PROBES, _LEAST_FALLS = (4.0, 6.0, 9.0), (5.0, 8.0, 11.0)
# Proposals, and the draws that they must be worth. The first gives an error of about 0.03. Its
# Pareto k is noisy, so a failure gets a second try.
_EVIDENCE_DRAWS = (400, 200), (4000, 1000)


@dataclass(frozen=True)
class Chains:
    """Positions and their log posterior by (chain, draw), and how well the proposals served.

    Attributes
    ----------
    acceptance
        The share of proposals that were taken.
    thinning
        The number of proposals to a draw.
    """

    positions: np.ndarray
    log_posterior: np.ndarray
    pareto_k: float
    acceptance: float
    thinning: int


def _evaluated(
    surface: Surface, points: np.ndarray, rng: Any, threads: int | None, label: str | None = None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the log posterior at some points, and each one's position."""
    batches = np.array_split(points, max(1, len(points) // _BATCH))
    tasks = zip(batches, rng.integers(2**63, size=len(batches)).tolist(), strict=True)
    found = list(in_threads(lambda task: surface.evaluate(*task), tasks, label, threads))
    return np.concatenate([own for own, _ in found]), [row for _, own in found for row in own]


def _propose(
    surface: Surface, rng: Any, count: int, threads: int | None, label: str | None = None
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return positions, their log posterior and their log importance ratios."""
    size = len(surface.axes)
    # A Student t bounds the weights of a nearly normal posterior, and costs 3% of the draws.
    freedom = 4 * size + 10
    points = rng.standard_normal((count, size))
    points *= np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
    target, positions = _evaluated(surface, points, rng, threads, label)
    squares = np.einsum("ij,ij->i", points, points)
    return positions, target, target + (freedom + size) / 2 * np.log1p(squares / freedom)


def departure_from_normal(surface: Surface, threads: int | None) -> float:
    """Return a robust sd of the log importance ratios of a few points. NaN is far from normal."""
    ratios = _propose(surface, np.random.default_rng(0), _PILOT, threads)[2]
    low, high = np.quantile(ratios, [0.16, 0.84], method="nearest").tolist()
    return (high - low) / 2


def has_light_tails(surface: Surface, threads: int | None) -> bool:
    """Say whether the posterior falls away on both sides of every global parameter."""
    directions = (surface.axes / np.linalg.norm(surface.axes, axis=0)).T
    points = [0 * directions[:1], *(k * sign * directions for k in _PROBES for sign in (1, -1))]
    values = _evaluated(surface, np.vstack(points), np.random.default_rng(0), threads)[0]
    return bool(np.all(values[0] - values[1:].reshape(len(_PROBES), -1).T >= _LEAST_FALLS))


def check_promising(surface: Surface, count: int, threads: int | None, strict: bool) -> None:
    """Refuse ``count`` proposals that would be wasted, or with ``strict`` no match for NUTS."""
    if count < _FEWEST_DRAWS:
        raise UntrustedError(f"its weights can't be checked with under {_FEWEST_DRAWS} draws")
    most = _SLOW_SD if strict else _HOPELESS_SD
    if (strict or count > 10 * _PILOT) and not departure_from_normal(surface, threads) < most:
        raise UntrustedError("the posterior is far from normal")
    if strict and not has_light_tails(surface, threads):
        raise UntrustedError("the posterior has a long tail")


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


def correlation_time(weights: np.ndarray, thinning: int = 1) -> float:
    """Return how many draws of a chain are worth one, from proposals' normalised weights.

    A chain leaves a point with a chance that its weight sets, and then all but forgets it.
    """
    ordered = np.sort(weights)
    # The mean over all proposals of min(their weight, this one) is this weight times that chance.
    flow = (ordered.cumsum() + ordered * np.arange(len(ordered))[::-1]) / len(ordered)
    stays = (1 - flow / np.maximum(ordered, 1e-300)).clip(0, 1 - 1e-12) ** thinning
    return float(ordered @ ((1 + stays) / (1 - stays)))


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
    surface: Surface, chains: int, draws: int, seed: int, label: str | None, threads: int | None
) -> Chains:
    """Run independence Metropolis-Hastings chains, or raise ``UntrustedError``.

    No proposal depends on a chain's state, so all are evaluated at once, in threads.
    """
    rng = np.random.default_rng(seed)
    positions, target, ratios = _propose(surface, rng, chains * (_WARM_UP + draws), threads, label)
    weights, pareto_k = _checked_weights(ratios, _LEAST_SHARE * len(ratios))
    enough = (
        own
        for own in range(1, _MOST_THINNING)
        if correlation_time(weights, own) <= _MOST_CORRELATION_TIME
    )
    if (thin := next(enough, _MOST_THINNING)) > 1:
        more, *values = _propose(surface, rng, chains * draws * (thin - 1), threads, label)
        positions, (target, ratios) = positions + more, np.hstack([[target, ratios], values])
    states = metropolis(ratios.reshape(chains, -1), rng)
    acceptance = np.mean(states[:, _WARM_UP:] == np.arange(_WARM_UP, states.shape[1]))
    kept = states[:, _WARM_UP + thin - 1 :: thin] + states.shape[1] * np.arange(chains)[:, None]
    found = np.array([[positions[k] for k in chain] for chain in kept.tolist()])
    return Chains(found, target[kept], pareto_k, float(acceptance), thin)


def log_evidence(spec: Specification, seed: int) -> float | None:
    """Return the log marginal likelihood, or None if importance sampling can't be trusted.

    It lacks a constant that depends only on the number of parameters.
    """
    if spec.sequential:  # Such a posterior is never near enough to a normal.
        return None
    with one_blas_thread():
        best, *others = find_modes(Target.build(spec))
        surface = Joint(best.coordinates)
        for count, least in () if others else _EVIDENCE_DRAWS:
            with suppress(UntrustedError):
                check_promising(surface, count, None, strict=False)
                log_ratios = _propose(surface, np.random.default_rng(seed), count, None)[2]
                _checked_weights(log_ratios, least)
                volume = np.linalg.slogdet(best.coordinates.axes)[1]
                return logsumexp(log_ratios, b=1 / count) + volume
    return None
