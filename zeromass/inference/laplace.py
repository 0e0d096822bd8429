"""Draws from the mode and curvature, corrected by Pareto-smoothed importance sampling."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.diagnostics import LEAST_ESS
from zeromass.inference.modes import Mode, find_modes
from zeromass.inference.summary import good_k
from zeromass.parallel import in_threads, one_blas_thread
from zeromass.specification.specification import Specification

_FEWEST_DRAWS = 100
_BATCH, _PILOT = 25, 100
# A pilot whose log weights spread this much shows that the rest would be wasted.
_HOPELESS_SD = 2.0
_LEAST_SHARE = 0.25
# The first gives an error of about 0.03. Its Pareto k is noisy, so a failure gets a second try.
_EVIDENCE_DRAWS = 400, 4000


class UntrustedError(Exception):
    """Says why importance sampling can't stand in for NUTS."""


@dataclass(frozen=True)
class Resampled:
    """Equally weighted points, of which some repeat the one before, and how far to trust them.

    ``log_evidence`` is the log of the data's marginal likelihood, up to a constant that depends
    only on the number of parameters.
    """

    points: np.ndarray
    log_posterior: np.ndarray
    pareto_k: float
    log_evidence: float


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


def run_laplace(
    modes: list[Mode], count: int, seed: int, label: str | None, threads: int | None
) -> Resampled:
    """Return ``count`` points, or raise ``UntrustedError``."""
    coordinates = modes[0].coordinates
    if len(modes) > 1:
        raise UntrustedError("the posterior has more than one mode")
    if count < _FEWEST_DRAWS:
        raise UntrustedError(f"its weights can't be checked with under {_FEWEST_DRAWS} draws")
    if count > 10 * _PILOT and not departure_from_normal(coordinates, threads) < _HOPELESS_SD:
        raise UntrustedError("the posterior is far from normal")
    rng = np.random.default_rng(seed)
    points, target, log_ratios = _propose(coordinates, rng, count, threads, label)
    smoothed, pareto_k = array_stats.psislw(-np.maximum(log_ratios - log_ratios.max(), -700))
    if not pareto_k <= good_k(count):
        raise UntrustedError(f"Pareto k is {pareto_k:.2f}, above {good_k(count):.2f}")
    # Systematic resampling repeats each point as nearly in proportion to its weight as can be.
    # Repeats stay together, like a chain's rejections, so that any diagnostic of chains sees them.
    bounds = np.cumsum(np.exp(smoothed) * np.isfinite(target))
    chosen = np.searchsorted(bounds, (rng.random() + np.arange(count)) / count * bounds[-1])
    ess = count**2 / np.sum(np.bincount(chosen) ** 2.0)
    if ess < max(_LEAST_SHARE * count, min(LEAST_ESS, count / 2)):
        raise UntrustedError(f"its {count:,} draws are worth only {ess:.0f}")
    log_evidence = logsumexp(log_ratios, b=1 / count) + np.linalg.slogdet(coordinates.axes)[1]
    return Resampled(points[chosen], target[chosen], float(pareto_k), log_evidence)


def log_evidence(spec: Specification, seed: int) -> float | None:
    """Return ``Resampled.log_evidence``, or None if importance sampling can't be trusted."""
    with one_blas_thread():
        modes = find_modes(Target.build(spec))
        for count in _EVIDENCE_DRAWS:
            with suppress(UntrustedError):
                return run_laplace(modes, count, seed, None, None).log_evidence
    return None
