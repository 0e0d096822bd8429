"""Dense covariances, and fits whose latent terms have values of our choosing."""

import numpy as np
from scipy.special import k1


def matern(places, scale, others=None):
    others = places if others is None else others
    x = np.maximum(np.linalg.norm(places[:, None] - others, axis=-1) * 8**0.5 / scale, 1e-100)
    return x * k1(x)


def in_time(times, rho):
    """Return an AR(1)'s correlation, or for a rho of None a walk's covariance."""
    steps = np.asarray(times) - np.min(times)
    return np.minimum.outer(steps, steps) + 1 if rho is None else rho ** abs(steps[:, None] - steps)


def implied(model, *parameters):
    """Return the covariance that a model's first sequential term gives its rows, at an sd of 1."""
    term = model._spec.sequential[0]
    conditionals = term.conditionals()
    along = np.tile(parameters or [1.0], (conditionals.size, 1))
    root = conditionals.draw(along, np.eye(conditionals.size))[:, term.hidden :]
    root = root[:, term.read(model._spec.rows)]
    return root.T @ root


def divergence(exact, approximate):
    """Return the Kullback-Leibler divergence between two centred normals, for each dimension."""
    ratio = np.linalg.solve(approximate, exact)
    return (np.trace(ratio) - np.linalg.slogdet(ratio)[1]) / (2 * len(exact)) - 0.5


def as_effects(model, by_row):
    """Return the first sequential term's effects that give its rows these values."""
    term = model._spec.sequential[0]
    effects = np.zeros(term.size)
    effects[term.read(model._spec.rows)] = by_row
    return effects
