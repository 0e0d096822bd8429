"""Draws from the mode and curvature, corrected by Pareto-smoothed importance sampling."""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats

from zeromass.comparison.scores import good_k
from zeromass.parallel import in_threads
from zeromass.regression.diagnostics import LEAST_ESS
from zeromass.regression.sampler.coordinates import Coordinates

_FEWEST_DRAWS = 100
_BATCH, _PILOT_BATCHES = 25, 4
# A pilot whose log weights spread this much shows that the rest would be wasted.
_HOPELESS_SD = 3.0
_LEAST_SHARE = 0.25


class UntrustedError(Exception):
    """Says why importance sampling can't stand in for NUTS."""


@dataclass(frozen=True)
class Resampled:
    """Equally weighted points, of which some are repeats, and how far to trust them."""

    points: np.ndarray
    log_posterior: np.ndarray
    pareto_k: float
    ess: float


def run_laplace(
    coordinates: Coordinates, count: int, seed: int, label: str | None, threads: int | None
) -> Resampled:
    """Return ``count`` points, or raise ``UntrustedError``."""
    if count < _FEWEST_DRAWS:
        raise UntrustedError(f"its weights can't be checked with under {_FEWEST_DRAWS} draws")
    rng, size = np.random.default_rng(seed), len(coordinates.centre)
    # A Student t bounds the weights of a nearly normal posterior, and costs 3% of the draws.
    freedom = 4 * size + 10

    def propose(count: int, label: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points = rng.standard_normal((count, size))
        points *= np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
        batches = np.array_split(points, max(1, count // _BATCH))
        values = in_threads(
            lambda batch: [coordinates(x)[0] for x in batch], batches, label, threads
        )
        target = np.concatenate(list(values))
        squares = np.einsum("ij,ij->i", points, points)
        return points, target, target + (freedom + size) / 2 * np.log1p(squares / freedom)

    pilot = propose(_BATCH * _PILOT_BATCHES, None)[2]
    if not np.subtract(*np.quantile(pilot, [0.84, 0.16], method="nearest")) < 2 * _HOPELESS_SD:
        raise UntrustedError("the posterior is far from normal")
    points, target, log_ratios = propose(count, label)
    smoothed, pareto_k = array_stats.psislw(-np.maximum(log_ratios - log_ratios.max(), -700))
    if not pareto_k <= good_k(count):
        raise UntrustedError(f"Pareto k is {pareto_k:.2f}, above {good_k(count):.2f}")
    # Systematic resampling repeats each point as nearly in proportion to its weight as can be.
    bounds = np.cumsum(np.exp(smoothed) * np.isfinite(target))
    chosen = np.searchsorted(bounds, (rng.random() + np.arange(count)) / count * bounds[-1])
    ess = count**2 / np.sum(np.bincount(chosen) ** 2.0)
    if ess < max(_LEAST_SHARE * count, min(LEAST_ESS, count / 2)):
        raise UntrustedError(f"its {count:,} draws are worth only {ess:.0f}")
    rng.shuffle(chosen)
    return Resampled(points[chosen], target[chosen], float(pareto_k), float(ess))
