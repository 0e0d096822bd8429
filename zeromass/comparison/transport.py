"""Move a fit's draws onto the posterior without some rows, and weight them there.

With many columns no normal is close enough to a posterior to weight draws from it. But two
posteriors that differ by a few rows have nearly one shape, so an affine map matches them.
"""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.modes import find_modes
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import good_k
from zeromass.parallel import one_blas_thread
from zeromass.specification.specification import Specification

_MOST_DRAWS, _FEWEST_EFFECTIVE = 1000, 300
# Weights with this effective share are so even that the shape of their tail means nothing.
_EVEN_SHARE = 0.9
_MOST_STEPS, _CLOSE_ENOUGH = 30, 1e-4


@dataclass(frozen=True)
class Transport:
    """Posterior draws as points in the coordinates of the mode, with their log posterior."""

    points: np.ndarray
    log_posterior: np.ndarray
    axes: np.ndarray
    threads: int | None

    @classmethod
    def of(cls, draws: Draws, threads: int | None) -> Transport | None:
        """Return None where the draws can't be placed, as with group effects or smooths."""
        if draws.spec.latent:
            return None
        with one_blas_thread():
            target, coordinates = _mode(draws.spec, threads)
            points = _locate(draws.thin(_MOST_DRAWS), target, coordinates)
            if points is None:
                return None
            return cls(points, _evaluate(coordinates, points), _axes(coordinates), threads)

    def log_evidence_ratio(self, rest: Specification) -> float | None:
        """Return log p(all rows) - log p(the rest), or None if the weights can't be trusted."""
        with one_blas_thread():
            coordinates = _mode(rest, self.threads)[1]
            # Axes are arbitrary up to a rotation. This one moves the draws least.
            left, stretch, right = np.linalg.svd(_axes(coordinates) @ np.linalg.inv(self.axes))
            moved = _evaluate(coordinates, self.points @ (left @ right).T)
        ratios = moved - self.log_posterior + np.log(stretch).sum()
        if not np.isfinite(ratios).all():
            return None
        pareto_k, effective = array_stats.psislw(-ratios)[1], 1 / np.sum(softmax(ratios) ** 2)
        usable = pareto_k <= good_k(len(ratios)) and effective >= _FEWEST_EFFECTIVE
        if not (usable or effective >= _EVEN_SHARE * len(ratios)):
            return None
        return -float(logsumexp(ratios, b=1 / len(ratios)))


def _mode(spec: Specification, threads: int | None) -> tuple[Target, Coordinates]:
    target = Target.build(spec)
    return target, find_modes(target, threads)[0].coordinates


def _axes(coordinates: Coordinates) -> np.ndarray:
    """Return, as rows, the move in the position that each coordinate makes."""
    return coordinates.positions(np.eye(len(coordinates.centre))) - coordinates.centre


def _evaluate(coordinates: Coordinates, points: np.ndarray) -> np.ndarray:
    return np.array([coordinates(point)[0] for point in points])


def _locate(draws: Draws, target: Target, coordinates: Coordinates) -> np.ndarray | None:
    """Return the points that give these draws, by Newton steps with the slopes at the mode."""
    # Users may add variables of their own to the posterior.
    names = [str(name) for name in target.report(coordinates.centre[None, None])[0]]

    def flat(some: Draws) -> np.ndarray:
        return np.hstack([some.values[name].reshape(len(some), -1) for name in names])

    def reported(points: np.ndarray) -> np.ndarray:
        posterior = target.report(coordinates.positions(points.copy())[None])[0]
        return flat(Draws.of(draws.spec, posterior)) / spreads

    spreads, unit = flat(draws).std(axis=0), np.eye(len(coordinates.centre))
    wanted, inverse = flat(draws) / spreads, np.linalg.pinv((reported(unit) - reported(-unit)) / 2)
    points = np.zeros((len(draws), len(unit)))
    for _ in range(_MOST_STEPS):
        step = (wanted - reported(points)) @ inverse
        points += step
        if not np.abs(step).max() < 1e3:
            break
        if np.abs(step).max() < _CLOSE_ENOUGH:
            return points
    return None
