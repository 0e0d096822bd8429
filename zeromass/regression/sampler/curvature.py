"""Find the posterior's mode and curvature, from which sampling starts.

They only choose the sampler's coordinates. A poor approximation costs time, not accuracy.
"""

import numpy as np
from scipy.optimize import minimize

from zeromass.errors import ModelError
from zeromass.regression.sampler.coordinates import Coordinates
from zeromass.regression.sampler.target import Target

_ROUNDS = 12


def _hessian(coordinates: Coordinates, step: float = 1e-4) -> np.ndarray:
    """Return the negative Hessian at the origin, by central differences of the gradient."""
    moves = step * np.eye(len(coordinates.axes))
    rows = np.array([coordinates(-move)[1] - coordinates(move)[1] for move in moves]) / (2 * step)
    return (rows + rows.T) / 2


def _whiten(coordinates: Coordinates) -> Coordinates:
    curvatures, directions = np.linalg.eigh(_hessian(coordinates))
    # Away from the mode a curvature may be flat or negative; no axis grows much in one round.
    axes = (directions / np.sqrt(np.maximum(np.abs(curvatures), 0.1))) @ directions.T
    return Coordinates(coordinates.log_posterior, coordinates.centre, axes @ coordinates.axes)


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
    centre = coordinates.positions(best.x)
    return Coordinates(coordinates.log_posterior, centre, coordinates.axes), -best.fun


def fit_coordinates(target: Target) -> Coordinates:
    """Return coordinates centred on the mode, in which the curvature there is 1."""
    coordinates = Coordinates(target.log_posterior, target.start, np.diag(target.steps))
    if not np.isfinite(coordinates(np.zeros(len(target.start)))[0]):
        raise ModelError(
            "The data have no probability at the model's starting values. Check the offsets, which "
            "are on the log scale, and any priors that you set."
        )
    coordinates = _whiten(coordinates)
    for _ in range(_ROUNDS):
        coordinates, gain = _climb(coordinates)
        coordinates = _whiten(coordinates)
        if gain < 0.05:
            break
    return coordinates
