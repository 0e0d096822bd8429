"""Climb to a mode of the posterior, and find its curvature.

Within one mode, they only choose the sampler's coordinates: a poor approximation costs time.
With group effects, the mode in those coordinates is that of Laplace's approximation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg

from zeromass.compiler.target import Target
from zeromass.errors import ModelError
from zeromass.inference.coordinates import Coordinates
from zeromass.parallel import in_threads

_ROUNDS, _QUICK_ROUNDS = 12, 4
_STEP = 1e-4
_THREADED_ROWS = 20_000
# Up to this many coordinates, the normals share the dense linear map with the globals.
_MOST_DENSE = 200
# A softplus's argument so low that an sd's coordinate is its log, on which it has a mode.
_PLAIN_LOG = -30.0
# Laplace's approximation may fall this far in a sound climb, and so much more for each normal.
_MOST_FALL, _FALL_FOR_NORMAL = 20.0, 0.1


class RunawayError(Exception):
    """The climb heads for a spike, where effects pass through their rows and no mass lies."""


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
    return replace(coordinates, axes=whitening(rows) @ coordinates.axes)


def whitening(hessian: np.ndarray) -> np.ndarray:
    """Return the axes along which a negative Hessian is 1."""
    curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    # Away from the mode a curvature may be flat or negative; no axis grows much in one round.
    return (directions / np.sqrt(np.maximum(np.abs(curvatures), 0.1))) @ directions.T


def _climb(
    coordinates: Coordinates, is_known: Callable[[np.ndarray], bool] | None = None
) -> tuple[Coordinates, float]:
    """Move the centre uphill, and return how much the log posterior rose."""
    origin = np.zeros(len(coordinates.centre))
    level = coordinates(origin)[0]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = coordinates(point)
        return min(level - value, 1e10), -gradient  # The line search can't back off infinity.

    def stop_if_known(point: np.ndarray) -> None:
        if is_known and is_known(coordinates.positions(point.copy())):
            raise StopIteration

    options = {"maxiter": 30, "gtol": 1e-2}
    best = minimize(loss, origin, (), "L-BFGS-B", True, callback=stop_if_known, options=options)
    return replace(coordinates, centre=coordinates.positions(best.x)), -best.fun


def with_information(coordinates: Coordinates, target: Target) -> Coordinates:
    """Return them with the likelihood's curvature in each normal and each pair, at the centre."""
    n_global, size = len(coordinates.shifts), len(coordinates.centre)
    curvatures, couplings = np.ones(size), np.zeros(size)
    paired = target.components[target.pairs[:, 0].astype(int), 0]
    for probe in target.independent_normals:  # Those of separate groups can be probed at once.
        own = n_global + probe
        move = np.bincount(own, minlength=size)
        found = _curvature_along(target.log_posterior, coordinates.centre, move)
        curvatures[own] = found[own]
        couplings[own] = found[own + len(own)] if own[0] in paired else 0
    information = np.maximum(curvatures - 1, 0)
    for first, last, *_ in target.components[target.pairs[:, 0].astype(int)].astype(int):
        most = np.sqrt(information[first:last] * information[last : 2 * last - first])
        couplings[first:last] = couplings[first:last].clip(-most, most)
    information, couplings = information[n_global:], couplings[n_global:]
    return replace(coordinates, information=information, pairs=target.pairs, couplings=couplings)


def _condition_normals(coordinates: Coordinates, target: Target) -> Coordinates:
    """Approximate the normals' distribution given the globals, at the centre."""
    n_global, n_normals = coordinates.shifts.shape
    if n_normals == 0:
        return coordinates

    def curvature(globals_move: np.ndarray | float, normals_move: np.ndarray | float) -> np.ndarray:
        move = np.empty(n_global + n_normals)
        move[:n_global], move[n_global:] = globals_move, normals_move
        return _curvature_along(target.log_posterior, coordinates.centre, move)[n_global:]

    coordinates = with_information(coordinates, target)
    precision = coordinates.information + 1

    def times_hessian(vector: np.ndarray) -> np.ndarray:
        length = max(np.abs(vector).max(), 1e-300)
        return curvature(0, vector / length) * length

    shape = (n_normals, n_normals)
    hessian = LinearOperator(shape, times_hessian, dtype=float)
    jacobi = LinearOperator(shape, lambda vector: vector / precision, dtype=float)
    shifts = np.empty((n_global, n_normals))
    for k, step in enumerate(target.steps[:n_global]):
        mixed = curvature(step * np.eye(1, n_global, k)[0], 0)
        shifts[k] = -cg(hessian, mixed, rtol=1e-4, maxiter=30, M=jacobi)[0] / step
    # The map itself follows their own sds and correlation.
    plain = replace(coordinates, axes=np.eye(n_global), shifts=np.zeros(shifts.shape))
    for k in np.append(coordinates.components[:, 2], coordinates.pairs[:, 1]).astype(int):
        up, down = plain.positions(np.outer([_STEP, -_STEP], np.eye(1, n_global + n_normals, k)))
        shifts[k] -= (up - down)[n_global:] / (2 * _STEP)
    return replace(coordinates, shifts=np.nan_to_num(shifts))


def _on_log_sds(target: Target) -> np.ndarray:
    return np.column_stack([target.components, np.full(len(target.components), _PLAIN_LOG)])


def explore(
    like: Coordinates, target: Target, start: np.ndarray, is_known: Callable[[np.ndarray], bool]
) -> Coordinates | None:
    """Climb cheaply, with another mode's curvature. Return None if that leads nowhere new."""
    coordinates, gain = replace(like, centre=start, components=_on_log_sds(target)), np.inf
    for remaining in reversed(range(_QUICK_ROUNDS)):
        coordinates = with_information(coordinates, target)
        if gain < 0.5 or not remaining:
            break
        if not np.isfinite(coordinates(np.zeros(len(start)))[0]):
            return None
        coordinates, gain = _climb(coordinates, is_known)
        if is_known(coordinates.centre):
            return None
    return coordinates


def at_start(target: Target, centre: np.ndarray, dense: int) -> Coordinates:
    """Return coordinates that know nothing of the posterior, with so many on their axes."""
    size, components = len(centre), _on_log_sds(target)
    n_global, axes = (
        int(components[0, 0]) if len(components) else size,
        np.diag(target.steps[:dense]),
    )
    unmoved = np.zeros(size - n_global), np.zeros((n_global, size - n_global))
    coordinates = Coordinates(target.log_posterior, centre, axes, components, *unmoved)
    if not np.isfinite(coordinates(np.zeros(size))[0]):
        raise ModelError(
            "The data have no probability at the model's starting values. Check the offsets, which "
            "are on the log scale, and any priors that you set."
        )
    return coordinates


def fit_coordinates(
    target: Target, threads: int | None = None, start: np.ndarray | None = None
) -> Coordinates:
    """Return coordinates centred on the mode above a start, in which the curvature there is 1."""
    size, components = len(target.start), target.components
    threads = threads if len(target.layout.spec.rows) >= _THREADED_ROWS else 1
    n_global = int(components[0, 0]) if len(components) else size
    dense = int(max([n_global, *(last for last in components[:, 1] if last <= _MOST_DENSE)]))
    coordinates = at_start(target, target.start if start is None else start, dense)
    coordinates = _whiten(_condition_normals(coordinates, target), threads)
    best = -np.inf
    for _ in range(_ROUNDS):
        coordinates, gain = _climb(coordinates)
        coordinates = _whiten(_condition_normals(coordinates, target), threads)
        best = max(best, height := coordinates(np.zeros(size))[0])
        if height < best - _MOST_FALL - _FALL_FOR_NORMAL * (size - n_global):
            raise RunawayError
        if gain < 0.05:
            break
    return soften_sds(coordinates)


def soften_sds(coordinates: Coordinates) -> Coordinates:
    """Make each sd's coordinate linear, down to half its posterior's width from 0."""
    components = coordinates.components.copy()
    widths = np.linalg.norm(coordinates.axes, axis=0)[components[:, 2].astype(int)]
    height = 2 / widths
    origins = height + np.log(-np.expm1(-height))
    components[:, 4] = np.where(components[:, 3] == 1, origins, _PLAIN_LOG)
    return replace(coordinates, components=components)
