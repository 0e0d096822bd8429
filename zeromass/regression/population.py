"""Average a prediction over the group effects of a population, by quadrature.

Whatever their number, a row's effects move its few linear predictors by a normal vector. The
integral is over that vector, by the trapezoid rule, which converges geometrically here.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.regression.posterior import Draws, matrix_root
from zeromass.zeros.likelihood import Inputs, Likelihood, Quantity

_RADIUS = 5.5
# The step in standard normal units, and in those of a predictor. The error is about 1e-4.
_STEP, _PREDICTOR_STEP = 0.9, 1.1


def _square(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    outcome = likelihood.outcome(inputs)
    return outcome.variance() + pt.sqr(outcome.mean())


def population_average(
    draws: Draws, quantity: str, inputs: Inputs, reaches: list[dict[str, np.ndarray]]
) -> np.ndarray:
    """Return a quantity of the mixture over effects. ``reaches`` are from ``Draws.reach``."""

    def average(raw: Quantity, growth: int = 0) -> np.ndarray:
        return _expectation(draws, raw, growth, dict(inputs), reaches)

    if quantity.startswith("prob_"):
        return np.minimum(average(quantity), 1)
    share = average("prob_positive") if quantity.endswith("_if_positive") else 1
    mean = average("mean", 1) / share
    return (
        mean
        if quantity.startswith("mean")
        else np.maximum(average(_square, 2) / share - mean**2, 0)
    )


def _expectation(
    draws: Draws,
    quantity: Quantity,
    growth: int,
    inputs: dict,
    reaches: list[dict[str, np.ndarray]],
) -> np.ndarray:
    """Integrate a quantity that grows no faster than exp(growth * mean predictor)."""
    read = draws.spec.likelihood.reads(quantity, tuple(inputs))
    parts = [name for name in read if any(name in reach for reach in reaches)]
    if not parts:
        return draws.evaluate(quantity, inputs)
    covariance = np.zeros((*inputs["mean"].shape, len(parts), len(parts)))
    for reach in reaches:
        for a, b in np.ndindex(len(parts), len(parts)):
            if parts[a] in reach and parts[b] in reach:
                covariance[..., a, b] += (reach[parts[a]] * reach[parts[b]]).sum(axis=0)
    factor: np.ndarray | float = 1.0
    if parts[0] == "mean" and growth == 1 and _is_proportional(draws, quantity, inputs):
        # E[exp(u) g(v)] = exp(var(u) / 2) E[g(v + cov(u, v))], which saves a dimension.
        factor = np.exp(covariance[..., 0, 0] / 2)
        inputs |= {name: inputs[name] + covariance[..., 0, k] for k, name in enumerate(parts) if k}
        parts, covariance = parts[1:], covariance[..., 1:, 1:]
        if not parts:
            return factor * draws.evaluate(quantity, inputs)
    root = matrix_root(covariance)
    # Only the draws with large sds pay for the fine grid that they need.
    classes = np.ceil(np.log(np.maximum(np.abs(root).max(axis=(1, 2, 3)), 1)) / 0.3)
    result = np.zeros(inputs["mean"].shape)
    for kind in np.unique(classes):
        some = classes == kind
        own, roots = (
            {k: v[some] if len(v) == len(some) else v for k, v in inputs.items()},
            root[some],
        )
        tilt = growth * roots[..., 0, 0].max() if parts[0] == "mean" else 0.0
        nodes, weights = _grid(np.abs(roots).max(axis=(0, 1, 2)), tilt)
        worker, total = draws.take(some).sized_for(20 * len(nodes) * result.shape[1]), 0
        for node, weight in zip(nodes, weights, strict=True):
            moved = {name: own[name] + roots[..., k, :] @ node for k, name in enumerate(parts)}
            total = total + weight * worker.evaluate(quantity, own | moved)
        result[some] = total
    return factor * result


def _is_proportional(draws: Draws, quantity: Quantity, inputs: dict) -> bool:
    """Say whether the quantity is proportional to the exponential of the mean's predictor."""
    first = {name: value[:1] for name, value in inputs.items()}
    low, high = (draws.evaluate(quantity, first | {"mean": first["mean"] * 0 + x}) for x in (-5, 5))
    return bool(np.allclose(low * np.exp(10), high, rtol=1e-9, atol=0) and high.max() > 0)


def _grid(sizes: np.ndarray, tilt: float) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and normal weights that reach from 0 to ``tilt`` on the first axis."""
    steps = _PREDICTOR_STEP / np.maximum(sizes, _PREDICTOR_STEP / _STEP)
    axes = [
        step * np.arange(-int(_RADIUS / step), (_RADIUS + (k == 0) * tilt) / step)
        for k, step in enumerate(steps)
    ]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    beyond = nodes - np.eye(len(axes))[0] * np.clip(nodes[:, :1], 0, tilt)
    nodes = nodes[np.linalg.norm(beyond, axis=1) <= _RADIUS]
    weights = np.exp(-0.5 * (nodes**2).sum(axis=1))
    return nodes, weights / weights.sum()
