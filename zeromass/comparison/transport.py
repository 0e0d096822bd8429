"""Move a fit's draws onto the posterior without some rows, and weight them there.

With many columns no normal is close enough to a posterior to weight draws from it. But two
posteriors that differ by a few rows have nearly one shape, so an affine map matches them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from zeromass.compiler.target import Target
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.modes import find_modes
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import good_k
from zeromass.parallel import in_threads, one_blas_thread
from zeromass.specification.specification import Specification

_MOST_DRAWS, _FEWEST_EFFECTIVE = 1000, 300
# So many draws are tried first, and serve if the ratio's error is this small.
_FEW_DRAWS, _SMALL_ERROR = (100, 300), 0.03
# Weights with this effective share are so even that the shape of their tail means nothing.
_EVEN_SHARE = 0.9
_MOST_STEPS, _CLOSE_ENOUGH = 30, 1e-4
_STEP, _MOST_ROUNDS, _CLIMB = 1e-4, 5, {"maxiter": 40, "gtol": 1e-2, "ftol": 0}

type _LogDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True)
class Transport:
    """Posterior draws as points in the coordinates of the mode, with their log posterior."""

    spec: Specification
    coordinates: Coordinates
    points: np.ndarray
    log_posterior: np.ndarray

    @classmethod
    def of(cls, draws: Draws, threads: int | None) -> Transport | None:
        """Return None where the draws can't be placed, as with group effects or smooths."""
        if draws.spec.latent:
            return None
        with one_blas_thread():
            target = Target.build(draws.spec)
            coordinates = find_modes(target, threads)[0].coordinates
            if (points := _locate(draws.thin(_MOST_DRAWS), target, coordinates)) is None:
                return None
        points = np.random.default_rng(0).permutation(points)
        found = in_threads(coordinates.values, np.array_split(points, 8), None, threads)
        return cls(draws.spec, coordinates, points, np.concatenate([own for own, _ in found]))

    def posterior_of(self, other: Specification) -> _LogDensity:
        """Return that of the same model with other rows, in these coordinates."""
        return replace(self.coordinates, log_posterior=Target.build(other).log_posterior)

    def _posterior(self, repeats: np.ndarray, power: float = 1.0) -> _LogDensity:
        rows = replace(self.spec.rows.take(repeats > 0), repeats=repeats[repeats > 0])
        return self.posterior_of(replace(self.spec, rows=rows, power=power))

    def posterior_given(self, left: np.ndarray) -> _LogDensity:
        """Return that of the repeats that are left."""
        if self.spec.likelihood.process:
            return self._posterior(left)
        # Independent rows can be subtracted, which saves laying out all the others again.
        seen, prior = (self._posterior(self.spec.rows.repeats - left, power) for power in (1, 0))

        def rest(point: np.ndarray) -> tuple[float, np.ndarray]:
            whole, own, base = (function(point) for function in (self.coordinates, seen, prior))
            return max(-np.inf, whole[0] - own[0] + base[0]), whole[1] - own[1] + base[1]

        return rest

    def log_evidence_ratio(self, rest: _LogDensity) -> float | None:
        """Return log p(the fitted rows) - log p(another's), or None if it can't be trusted."""
        (mode, axes), ratios = _mode_and_axes(rest, self.points.shape[1]), np.empty(0)
        for count in (*_FEW_DRAWS, len(self.points)):
            more = slice(len(ratios), count)
            moved = [rest(point)[0] for point in mode + self.points[more] @ axes]
            ratios = np.append(ratios, moved - self.log_posterior[more])
            if not np.isfinite(ratios).all():
                return None
            effective = 1 / np.sum(softmax(ratios) ** 2)
            is_even = effective >= _EVEN_SHARE * len(ratios)
            if not (is_even or array_stats.psislw(-ratios)[1] <= good_k(len(ratios))):
                continue
            is_enough = count == len(self.points) and effective >= _FEWEST_EFFECTIVE
            if is_enough or 1 / effective - 1 / len(ratios) < _SMALL_ERROR**2:
                return -float(logsumexp(ratios, b=1 / len(ratios)) + np.linalg.slogdet(axes)[1])
        return None


def _mode_and_axes(function: _LogDensity, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Climb from 0, and return the mode and the symmetric map that gives it a curvature of 1."""
    mode, axes = np.zeros(size), np.eye(size)
    for _ in range(_MOST_ROUNDS):
        level = function(mode)[0]

        def loss(x: np.ndarray, at: Any = (mode, axes, level)) -> tuple[float, np.ndarray]:
            value, gradient = function(at[0] + x @ at[1])
            return min(at[2] - value, 1e10), -at[1] @ gradient

        best = minimize(loss, 0 * mode, jac=True, method="L-BFGS-B", options=_CLIMB)
        mode = mode + best.x @ axes
        slope = function(mode)[1]
        hessian = np.array([slope - function(mode + _STEP * own)[1] for own in axes]) / _STEP
        curvatures, directions = np.linalg.eigh((own := hessian @ axes.T) / 2 + own.T / 2)
        root = (directions / np.sqrt(np.maximum(curvatures, 0.01))).T @ axes
        _, widths, directions = np.linalg.svd(root)  # Of all such maps, this moves points least.
        axes = directions.T * widths @ directions
        if best.success and curvatures[0] > 0.01:
            break
    return mode, axes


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
