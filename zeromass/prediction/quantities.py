"""What can be predicted of a row, and its value at given inputs."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import elementwise

from zeromass.distributions.kernel.elementary import TINY
from zeromass.inference.posterior import Draws
from zeromass.prediction.population import population_average
from zeromass.priors.distributions import POSITIVE, Bounds

type Setting = dict[Any, np.ndarray]
"""The likelihood's inputs by name. Under (grouping, part) are the loadings of effects to average
over. The last two axes of each are (draw, row)."""

_LOG_RANGE = float(np.log(TINY)), 690.0


class Quantity(NamedTuple):
    """How a quantity behaves.

    Attributes
    ----------
    unexposed
        Its value for a row of no exposure.
    adds
        Whether its sum over rows means anything.
    takes_at
        Whether it is at a value or a probability.
    tails
        About how many tail probabilities it costs.
    """

    unexposed: float
    adds: bool = True
    takes_at: bool = False
    tails: int = 0


QUANTITIES = {
    "mean": Quantity(0.0),
    "variance": Quantity(0.0, adds=False),
    "prob_zero": Quantity(1.0),
    "prob_recorded_zero": Quantity(1.0),
    "prob_structural": Quantity(np.nan),
    "prob_occupied": Quantity(np.nan),
    "mean_if_positive": Quantity(np.nan, adds=False),
    "var_if_positive": Quantity(np.nan, adds=False),
    "base_mean": Quantity(0.0),
    "recorded_mean": Quantity(0.0, tails=10),
    "prob_exceed": Quantity(0.0, takes_at=True, tails=1),
    "limited_mean": Quantity(0.0, takes_at=True, tails=3),
    "quantile": Quantity(0.0, adds=False, takes_at=True, tails=12),
    "y": Quantity(0.0),
}
AS_RECORDED = "y", "prob_recorded_zero", "recorded_mean"


def bounds_of(what: str) -> Bounds:
    """Return the range of a quantity."""
    return (0.0, 1.0) if what.startswith("prob_") else POSITIVE


def split(setting: Setting) -> tuple[dict[str, np.ndarray], list[Any]]:
    """Return the inputs, and each grouping's loadings by part."""
    loadings: dict[str, dict[str, np.ndarray]] = {}
    for key, values in setting.items():
        if not isinstance(key, str):
            loadings.setdefault(key[0], {})[key[1]] = values
    return {k: v for k, v in setting.items() if isinstance(k, str)}, list(loadings.values())


def value_of(draws: Draws, what: str, setting: Setting) -> np.ndarray:
    """Return a quantity by (draw, row), for the mixture over any effects that are not known."""
    if what == "quantile":
        return _quantile(draws, setting)
    (inputs, loadings), member = split(setting), "process." * (what == "prob_occupied") + what
    if loadings:
        return population_average(draws, member, inputs, loadings)
    return draws.evaluate(member, inputs)


def _quantile(draws: Draws, setting: Setting) -> np.ndarray:
    """Return the least y that is exceeded with probability at most 1 - ``at``."""
    share = value_of(draws, "prob_positive", setting)
    beyond, result = np.broadcast_to(1 - setting["at"], share.shape), np.zeros(share.shape)
    if not (positive := share > beyond).any():
        return result
    flat = {
        key: np.broadcast_to(v, (*v.shape[:-2], *share.shape))[..., None, positive]
        for key, v in setting.items()
    }
    beyond, every = beyond[positive], np.arange(positive.sum())
    mean = value_of(draws, "mean", flat)[0]

    def excess(y: np.ndarray, which: np.ndarray) -> np.ndarray:
        some = {key: values[..., which.ravel().astype(int)] for key, values in flat.items()}
        above = value_of(draws, "prob_exceed", some | {"at": y.reshape(1, -1)}).reshape(y.shape)
        return np.log(np.maximum(above, TINY) / beyond[which.astype(int)])

    if draws.spec.likelihood.family.discrete:
        # Markov's inequality gives the upper end.
        low, high = np.zeros(len(every)), np.ceil(np.minimum(mean / beyond, 2.0**52))
        while len(wide := np.flatnonzero(high - low > 1)):
            middle = np.floor((low[wide] + high[wide]) / 2)
            below = excess(middle, wide) > 0
            low[wide[below]], high[wide[~below]] = middle[below], middle[~below]
        result[positive] = high
        return result

    def of_log(log_y: np.ndarray, which: np.ndarray) -> np.ndarray:
        return excess(np.exp(log_y.clip(*_LOG_RANGE)), which)

    start = np.log(mean / share[positive]).clip(*_LOG_RANGE)
    bracket = elementwise.bracket_root(of_log, start - 1, start + 1, args=(every,), maxiter=12)
    tolerances = {"xatol": 1e-9, "fatol": 1e-11}
    root = elementwise.find_root(of_log, bracket.bracket, args=(every,), tolerances=tolerances)
    beyond_floats = np.where(bracket.f_bracket[1] > 0, np.inf, 0)
    result[positive] = np.where(bracket.success, np.exp(root.x), beyond_floats)
    return result
