"""Centre each value of a field, a series or an areal term as far as its data call for."""

import numpy as np

from zeromass.compiler.target import State, Target

_STEP, _MOST_CURVATURES = 1e-3, 16


def _curvatures(target: Target, vector: np.ndarray, slots: slice) -> np.ndarray:
    """Return the likelihood's in some effects, of which a row reads only one."""
    moved = vector.copy()
    moved[slots] += _STEP
    change = target.likelihood_slopes(vector) - target.likelihood_slopes(moved)
    return np.nan_to_num(change[slots] / _STEP, posinf=0, neginf=0)


def _restated(target: Target, positions: np.ndarray, states: list[State]) -> np.ndarray:
    """Return the positions that now give the effects that these once did."""
    positions = positions.copy()
    for position, state in zip(positions, states, strict=True):
        for own, parameters in zip(target.sequences, state.along_axes, strict=True):
            position[own.normals] = own.conditionals.normals(parameters, state.vector[own.slots])
    return positions


def recentre(target: Target, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Suit the target to some draws. Return those in it, and their centre."""
    centre = positions.mean(axis=0)
    if not (target.is_centred and target.sequences):
        return positions, centre
    states = [target.state(position) for position in positions]
    terms = list(zip(target.sequences, target.state(centre).along_axes, strict=True))
    for own, typical in terms:
        found = [
            _curvatures(target, state.vector, own.slots) for state in states[:_MOST_CURVATURES]
        ]
        own.conditionals.centre(typical, np.maximum(np.mean(found, axis=0), 0))
        effects = np.mean([state.vector[own.slots] for state in states], axis=0)
        own.conditionals.pull(typical, own.conditionals.normals(typical, effects))
        centre[own.normals] = 0
    if len(positions) > 1:
        # A slope has a mean of 0, and cancels the noise in a normal that is nearly standard.
        moved = _restated(target, positions, states)
        means = np.mean([own + target.log_posterior(own)[1] for own in moved], axis=0)
        for own, typical in terms:
            own.conditionals.pull(typical, means[own.normals])
    return _restated(target, positions, states), centre
