"""Average a prediction over the group effects of a population, by quadrature.

Whatever their number, a row's effects move its few linear predictors by a normal vector. The
integral is over that vector, by the trapezoid rule, which converges geometrically here.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.matrices import matrix_root
from zeromass.design.recording import hides_small_values
from zeromass.inference.posterior import Draws
from zeromass.zeros.likelihood import Inputs, Likelihood, Quantity

_RADIUS = 5.5
# The step in standard normal units, and in those of a predictor. The error is about 1e-4.
_STEP, _PREDICTOR_STEP = 0.9, 1.1
# The radius covers an integrand whose peak has moved this far. Weights underflow past the second.
_SPARE_RADIUS, _LARGEST_TILT = 1.0, 30.0
_AGREEMENT, _NEGLIGIBLE, _MOST_HALVINGS = 3e-4, 1e-8, 10


def _square(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    outcome = likelihood.outcome(inputs)
    return outcome.variance() + pt.sqr(outcome.mean())


def population_average(
    draws: Draws, quantity: str, inputs: Inputs, loadings: list[Inputs]
) -> np.ndarray:
    """Return a quantity of the mixture over effects. ``loadings`` are by grouping."""

    def average(raw: Quantity, growth: int = 0) -> np.ndarray:
        return _expectation(draws, raw, growth, dict(inputs), loadings)

    if "prob_" in quantity:
        return np.minimum(average(quantity, int(quantity in ("prob_positive", "prob_exceed"))), 1)
    if quantity.endswith("_mean"):
        return average(quantity, 1)
    share = average("prob_positive", 1) if quantity.endswith("_if_positive") else 1
    mean = average("mean", 1) / share
    if quantity.startswith("mean"):
        return mean
    return np.maximum(average(_square, 2) / share - mean**2, 0)


def _squared_mean(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    return pt.sqr(likelihood.outcome(inputs).mean())


def moments_of_mean(draws: Draws, inputs: Inputs, loadings: list[Inputs]) -> list[np.ndarray]:
    """Return the mean and the variance of E[Y] over effects."""
    mean = population_average(draws, "mean", inputs, loadings)
    square = _expectation(draws, _squared_mean, 2, dict(inputs), loadings)
    return [mean, np.maximum(square - mean**2, 0)]


def covariance_of(parts: list[str], loadings: list[Inputs], shape: tuple[int, ...]) -> np.ndarray:
    """Return that of the parts' predictors over the effects, by (draw, row, part, part)."""
    covariance = np.zeros((*shape, len(parts), len(parts)))
    for own in loadings:
        for a, b in np.ndindex(len(parts), len(parts)):
            if parts[a] in own and parts[b] in own:
                covariance[..., a, b] += (own[parts[a]] * own[parts[b]]).sum(axis=0)
    return covariance


def _expectation(
    draws: Draws, quantity: Quantity, growth: int, inputs: dict, loadings: list[Inputs]
) -> np.ndarray:
    """Integrate a quantity that grows no faster than exp(growth * predictor), in any part.

    With a growth of 0 the error is absolute, and otherwise relative.
    """
    read = draws.spec.likelihood.reads(quantity, tuple(inputs))
    parts = [name for name in read if any(name in own for own in loadings)]
    if not parts:
        return draws.evaluate(quantity, inputs)
    covariance = covariance_of(parts, loadings, inputs["mean"].shape)
    factor: np.ndarray | float = 1.0
    if parts[0] == "mean" and quantity == "mean" and _is_proportional(draws, inputs):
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
        chosen = {name: value if len(value) == 1 else value[some] for name, value in inputs.items()}
        result[some] = _integrate(draws, quantity, growth, chosen, parts, root[some])
    return factor * result


def _is_proportional(draws: Draws, inputs: dict) -> bool:
    """Say whether the mean is proportional to the exponential of its predictor."""
    # A hurdle's factor can look constant at the two values below, and vary at the rows' own.
    if "mean" in draws.spec.likelihood.reads("log_weight", tuple(inputs)):
        return False
    first = {name: value[:1] for name, value in inputs.items()}
    low, high = (draws.evaluate("mean", first | {"mean": first["mean"] * 0 + x}) for x in (-5, 5))
    return bool(np.allclose(low * np.exp(10), high, rtol=1e-9, atol=0) and high.max() > 0)


def _integrate(
    draws: Draws, quantity: Quantity, growth: int, inputs: dict, parts: list[str], root: np.ndarray
) -> np.ndarray:
    """Sum over a grid of standard normals, which ``root`` turns into moves of the parts."""
    sizes = np.abs(root).max(axis=(0, 1, 2))
    steps = _PREDICTOR_STEP / np.maximum(sizes, _PREDICTOR_STEP / _STEP)
    peaks = _peaks(growth, parts, root)

    def on_grid(shift: float) -> np.ndarray:
        nodes, weights = _grid(steps, peaks, shift)
        total = np.zeros(root.shape[:2])
        worker = draws.sized_for(20 * len(nodes) * total.size / len(draws))
        for node, weight in zip(nodes, weights, strict=True):
            moved = {name: inputs[name] + root[..., k, :] @ node for k, name in enumerate(parts)}
            total += weight * worker.evaluate(quantity, inputs | moved)
        return total

    result = on_grid(0.0)
    # The chance of passing a limit is a step in the mean, as sharp as the family is narrow.
    recorded = "recorded" in str(quantity) and (
        hides_small_values(inputs) or "upper_limit" in inputs
    )
    if recorded or quantity in ("prob_exceed", "limited_mean"):
        for _ in range(_MOST_HALVINGS):
            change = (on_grid(0.5) - result) / 2
            result, steps[0] = result + change, steps[0] / 2
            if not np.any(np.abs(change) > _AGREEMENT * (result + _NEGLIGIBLE if growth else 1)):
                break
    return result


def _peaks(growth: int, parts: list[str], root: np.ndarray) -> np.ndarray:
    """Return the two corners of a box near which the integrand peaks.

    A factor of exp(slope * predictor) moves the peak by the slope times that predictor's root.
    """
    slopes = np.array([(0 if name == "mean" else -min(growth, 1), growth) for name in parts])
    moves = slopes.T[:, None, None, :, None] * root
    low, high = moves.min(axis=0).sum(axis=2), moves.max(axis=0).sum(axis=2)
    extent = np.array([-low, high]).max(axis=(1, 2)) - _SPARE_RADIUS
    return np.clip(extent, 0, _LARGEST_TILT) * [[-1], [1]]


def _grid(steps: np.ndarray, peaks: np.ndarray, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes around a box and their normal weights, ``shift`` steps along the first axis."""
    axes = [
        step * np.arange(np.floor((low - _RADIUS) / step), (high + _RADIUS) / step)
        for step, low, high in zip(steps, *peaks, strict=True)
    ]
    axes[0] += shift * steps[0]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    nodes = nodes[np.linalg.norm(nodes - np.clip(nodes, *peaks), axis=1) <= _RADIUS]
    weights = np.exp(-0.5 * (nodes**2).sum(axis=1))
    return nodes, weights / weights.sum()
