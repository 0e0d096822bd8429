"""Find the sampler's coordinates from short runs, in models whose mode is of no use.

A field, a series or the effects of small groups can pass through their rows, so at the joint mode
no dispersion is left. Here each curvature is instead averaged over draws. Poor coordinates only
cost time.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from zeromass.compiler.target import Target
from zeromass.inference.centring import recentre
from zeromass.inference.coordinates import Coordinates
from zeromass.inference.curvature import at_start, soften_sds, whitening, with_information
from zeromass.inference.nuts import run_nuts
from zeromass.parallel import in_threads, interruptible

_RUN = {"chains": 2, "tune": 40, "maxdepth": 5, "target_accept": 0.7, "progress_bar": False}
# The draws that each chain gives, and those that serve where rough is enough.
_DRAWS, _SOME, _FEW = 24, 16, 4
# Runs end once the globals' mean is within so many of their sds of where it was expected.
_MOST_RUNS, _SETTLED = 6, 3
_STEP, _MOST_STRETCH = 1e-5, 0.2


class _Curvature:
    """The negative Hessian at some positions, in some coordinates."""

    def __init__(self, coordinates: Coordinates, positions: np.ndarray) -> None:
        self._coordinates, self.points = coordinates, coordinates.points(positions)
        self._slopes = np.array([coordinates(point)[1] for point in self.points])

    def along(self, move: np.ndarray, count: int | None = None) -> np.ndarray:
        """Return it times a move, at each of the first points."""
        step = _STEP / max(np.abs(move).max(), 1e-300)
        moved = [self._coordinates(point + step * move)[1] for point in self.points[:count]]
        return (self._slopes[:count] - moved) / step

    def of_global(self, number: int) -> np.ndarray:
        """Return its mean row for a global, and then the mean of that row times the points."""
        rows = self.along(np.eye(1, self.points.shape[1], number)[0])
        spread = self.points - self.points.mean(axis=0)
        return np.array([rows.mean(axis=0), (rows * spread).mean(axis=0)])


def _decoupled(
    coordinates: Coordinates, positions: np.ndarray, threads: int | None
) -> tuple[Coordinates, np.ndarray]:
    """Let the normals' means follow the globals more closely, and say how their sds should."""
    curvature, (n_global, size) = _Curvature(coordinates, positions), coordinates.shifts.shape

    def times_hessian(move: np.ndarray) -> np.ndarray:
        return curvature.along(np.pad(move, (n_global, 0)), _FEW).mean(axis=0)[n_global:]

    def corrections(number: int) -> np.ndarray:
        mixed, with_spread = curvature.of_global(number)[:, n_global:]
        hessian = LinearOperator((size, size), times_hessian, dtype=float)
        moves = cg(hessian, -mixed, rtol=0.05, atol=0.1, maxiter=30)[0]
        return np.array([moves / np.sqrt(1 + coordinates.information), -with_spread / 2])

    found = np.nan_to_num(list(in_threads(corrections, range(n_global), None, threads)))
    shifts = coordinates.shifts + np.linalg.solve(coordinates.axes, found[:, 0])
    return replace(coordinates, shifts=shifts), found[:, 1]


def _stretched(coordinates: Coordinates, slopes: np.ndarray) -> Coordinates:
    """Let the normals' sds follow the one direction of the globals that moves them most."""
    direction = np.linalg.eigh(slopes @ slopes.T)[1][:, -1]
    stretches = np.clip(direction @ slopes, -_MOST_STRETCH, _MOST_STRETCH)
    along = np.linalg.solve(coordinates.axes, direction)
    return replace(coordinates, stretches=np.concatenate([along, stretches]))


def _whitened(coordinates: Coordinates, positions: np.ndarray, threads: int | None) -> Coordinates:
    """Give the globals a curvature of 1, and axes along which their draws are uncorrelated."""
    curvature, n_global = _Curvature(coordinates, positions), len(coordinates.axes)
    rows = in_threads(curvature.of_global, range(n_global), None, threads)
    axes = whitening(np.array([row[0, :n_global] for row in rows]))
    if len(positions) > 1:
        spread = np.linalg.solve(axes.T, curvature.points[:, :n_global].T)
        axes = np.linalg.eigh(spread @ spread.T)[1].T @ axes
    return replace(coordinates, axes=np.ascontiguousarray(axes @ coordinates.axes))


def _suited_to(
    positions: np.ndarray, last: Coordinates, target: Target, threads: int | None, final: bool
) -> Coordinates:
    positions, centre = recentre(target, positions)
    n_global = len(last.axes)
    coordinates = replace(at_start(target, centre, n_global), axes=last.axes)
    # Unlike the other maps, that of pairs has no inverse written.
    coordinates = replace(with_information(coordinates, target), pairs=np.empty((0, 4)))
    coordinates = _decoupled(coordinates, positions[:_FEW], threads)[0]
    if final:
        coordinates = _stretched(*_decoupled(coordinates, positions, threads))
    return soften_sds(_whitened(coordinates, positions[: None if final else _SOME], threads))


@interruptible()
def tune_coordinates(target: Target, threads: int | None = None) -> Coordinates:
    """Centre the target, and return coordinates in which it is near a standard normal."""
    n_global, rng = int(target.components[0, 0]), np.random.default_rng(0)
    coordinates = at_start(target, target.start, n_global)
    coordinates = _suited_to(target.start[None], coordinates, target, threads, final=False)
    for run in range(_MOST_RUNS):
        thin = 2 if run else 1
        points = run_nuts(coordinates, draws=_DRAWS * thin, seed=run, cores=threads, **_RUN)[0]
        if not np.isfinite(points).all():
            raise KeyboardInterrupt
        points = rng.permutation(points[:, ::thin].reshape(-1, len(target.start)))
        own = points[:, :n_global]
        distance = np.abs(own.mean(axis=0) / np.maximum(own.std(axis=0), 1)).max()
        final = run == _MOST_RUNS - 1 or (run > 0 and distance < _SETTLED)
        coordinates = _suited_to(coordinates.positions(points), coordinates, target, threads, final)
        if final:
            break
    return coordinates
