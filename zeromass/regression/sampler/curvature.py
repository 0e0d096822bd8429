"""Find the posterior's mode and curvature, from which sampling starts.

They only choose the sampler's coordinates. A poor approximation costs time, not accuracy.
With group effects, the mode in those coordinates is that of Laplace's approximation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg

from zeromass.errors import ModelError
from zeromass.parallel import in_threads
from zeromass.regression.sampler.coordinates import Coordinates
from zeromass.regression.sampler.target import Target

_ROUNDS = 12
_STEP = 1e-4
_THREADED_ROWS = 20_000
# Up to this many coordinates, the scores share the dense linear map with the globals.
_MOST_DENSE = 200
# A knee so far down that an sd's coordinate is its log, on which it has a mode.
_PLAIN_LOG = -30.0


def _curvature_along(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]], at: np.ndarray, move: np.ndarray
) -> np.ndarray:
    """Return the negative Hessian times ``move``, by central differences of the gradient."""
    slopes = function(at - _STEP * move)[1] - function(at + _STEP * move)[1]
    return np.nan_to_num(slopes / (2 * _STEP), nan=0, posinf=0, neginf=0)


def _whiten(coordinates: Coordinates, threads: int | None) -> Coordinates:
    size, dense = len(coordinates.centre), len(coordinates.axes)
    along = partial(_curvature_along, coordinates, np.zeros(size))
    rows = np.array([row[:dense] for row in in_threads(along, np.eye(dense, size), None, threads)])
    curvatures, directions = np.linalg.eigh((rows + rows.T) / 2)
    # Away from the mode a curvature may be flat or negative; no axis grows much in one round.
    axes = (directions / np.sqrt(np.maximum(np.abs(curvatures), 0.1))) @ directions.T
    return replace(coordinates, axes=axes @ coordinates.axes)


def _climb(coordinates: Coordinates) -> tuple[Coordinates, float]:
    """Move the centre uphill, and return how much the log posterior rose."""
    origin = np.zeros(len(coordinates.centre))
    level = coordinates(origin)[0]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = coordinates(point)
        return min(level - value, 1e10), -gradient  # The line search can't back off infinity.

    best = minimize(
        loss, origin, jac=True, method="L-BFGS-B", options={"maxiter": 30, "gtol": 1e-2}
    )
    return replace(coordinates, centre=coordinates.positions(best.x)), -best.fun


def _condition_scores(coordinates: Coordinates, target: Target) -> Coordinates:
    """Approximate the scores' distribution given the globals, at the centre."""
    n_global, n_scores = coordinates.shifts.shape
    if n_scores == 0:
        return coordinates

    def curvature(globals_move: np.ndarray | float, scores_move: np.ndarray | float) -> np.ndarray:
        move = np.empty(n_global + n_scores)
        move[:n_global], move[n_global:] = globals_move, scores_move
        return _curvature_along(target.log_posterior, coordinates.centre, move)[n_global:]

    precision = np.empty(n_scores)
    for probe in target.independent_scores:  # Scores of separate groups can be probed at once.
        precision[probe] = curvature(0, np.bincount(probe, minlength=n_scores))[probe]
    precision = np.maximum(precision, 1)

    def times_hessian(vector: np.ndarray) -> np.ndarray:
        length = max(np.abs(vector).max(), 1e-300)
        return curvature(0, vector / length) * length

    shape = (n_scores, n_scores)
    hessian = LinearOperator(shape, times_hessian, dtype=float)
    jacobi = LinearOperator(shape, lambda vector: vector / precision, dtype=float)
    shifts = np.empty((n_global, n_scores))
    for k, step in enumerate(target.steps[:n_global]):
        pull = curvature(step * np.eye(1, n_global, k)[0], 0)
        shifts[k] = -cg(hessian, pull, rtol=1e-4, maxiter=30, M=jacobi)[0] / step
    for (
        first,
        last,
        owner,
        power,
        _,
    ) in coordinates.segments:  # The map itself follows their own sd.
        own = slice(int(first) - n_global, int(last) - n_global)
        scores = coordinates.centre[n_global:][own]
        shifts[int(owner), own] -= power * scores * (2 / precision[own] - 1)
    return replace(coordinates, information=precision - 1, shifts=np.nan_to_num(shifts))


def fit_coordinates(target: Target, threads: int | None = None) -> Coordinates:
    """Return coordinates centred on the mode, in which the curvature there is 1."""
    size, segments = len(target.start), target.segments
    threads = threads if len(target.layout.spec.rows) >= _THREADED_ROWS else 1
    n_global = int(segments[0, 0]) if len(segments) else size
    dense = int(max([n_global, *(last for last in segments[:, 1] if last <= _MOST_DENSE)]))
    coordinates = Coordinates(
        target.log_posterior,
        target.start,
        np.diag(target.steps[:dense]),
        np.column_stack([segments, np.full(len(segments), _PLAIN_LOG)]),
        information=np.zeros(size - n_global),
        shifts=np.zeros((n_global, size - n_global)),
    )
    if not np.isfinite(coordinates(np.zeros(size))[0]):
        raise ModelError(
            "The data have no probability at the model's starting values. Check the offsets, which "
            "are on the log scale, and any priors that you set."
        )
    coordinates = _whiten(_condition_scores(coordinates, target), threads)
    for _ in range(_ROUNDS):
        coordinates, gain = _climb(coordinates)
        coordinates = _whiten(_condition_scores(coordinates, target), threads)
        if gain < 0.05:
            break
    return _soften_sds(coordinates)


def _soften_sds(coordinates: Coordinates) -> Coordinates:
    """Make each sd's coordinate linear, down to half its posterior's width from 0."""
    segments = coordinates.segments.copy()
    widths = np.linalg.norm(coordinates.axes, axis=0)[segments[:, 2].astype(int)]
    height = 2 / widths
    segments[:, 4] = np.where(segments[:, 3] == 1, height + np.log(-np.expm1(-height)), _PLAIN_LOG)
    return replace(coordinates, segments=segments)
