"""Centre each value of a field, a series or an areal term as far as its data call for."""

import numpy as np

from zeromass.compiler.target import Target

_STEP, _MOST_CURVATURES = 1e-3, 16


def _curvatures(target: Target, vector: np.ndarray, slots: slice) -> np.ndarray:
    """Return the likelihood's in some effects, of which a row reads only one."""
    moved = vector.copy()
    moved[slots] += _STEP
    change = target.likelihood_slopes(vector) - target.likelihood_slopes(moved)
    return np.nan_to_num(change[slots] / _STEP, posinf=0, neginf=0)


def recentre(target: Target, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Suit the target to some draws. Return those in it, and their centre."""
    positions, centre = positions.copy(), positions.mean(axis=0)
    if not target.is_centred:
        return positions, centre
    states, typical = [target.state(position) for position in positions], target.state(centre)
    middles = [(own[:-1], own[-1]) for own in typical.along_axes]

    def restate() -> None:
        for position, state in zip(positions, states, strict=True):
            for own, (*along, sd) in zip(target.sequences, state.along_axes, strict=True):
                effects = state.vector[own.slots]
                position[own.normals] = own.conditionals.normals(np.array(along), sd, effects)

    for own, middle in zip(target.sequences, middles, strict=True):
        found = [_curvatures(target, state.vector, own.slots) for state in states[:_MOST_CURVATURES]]
        own.conditionals.centre(*middle, np.maximum(np.mean(found, axis=0), 0))
        effects = np.mean([state.vector[own.slots] for state in states], axis=0)
        own.conditionals.pull(*middle, own.conditionals.normals(*middle, effects))
        centre[own.normals] = 0
    restate()
    if len(positions) > 1 and X["cv"]:
        # A slope has a mean of 0, and cancels the noise in a normal that is nearly standard.
        means = np.mean([own + target.log_posterior(own)[1] for own in positions], axis=0)
        for own, middle in zip(target.sequences, middles, strict=True):
            own.conditionals.pull(*middle, means[own.normals])
        restate()
    return positions, centre

X = {"cv": 1}
