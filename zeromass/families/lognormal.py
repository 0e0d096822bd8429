"""The lognormal family."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_difference, log_normal_cdf
from zeromass.distributions.kernel.elementary import LOG_2PI, TINY
from zeromass.families.base import Family, Parameters


def _standardised(y: TensorVariable, parameters: Parameters) -> TensorVariable:
    sigma = pt.exp(parameters.log_dispersion)
    return (pt.log(y) - parameters.location) / sigma + sigma / 2


@dataclass(frozen=True)
class LogNormal(Family):
    """Positive amounts whose log has sd sigma. ``mean_coef`` is the log mean, not the median."""

    name = "lognormal"
    dispersion_name = "sigma"
    absorbs_row_effects = True

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        normaliser = parameters.log_dispersion + LOG_2PI / 2
        return -pt.sqr(_standardised(y, parameters)) / 2 - normaliser - pt.log(y)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return log_normal_cdf(-_standardised(y, parameters))

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shifted = pt.exp(parameters.log_dispersion) - _standardised(y, parameters)
        return pt.exp(parameters.location + log_normal_cdf(shifted))

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        if isinstance(low, float) and low == 0:
            return log_normal_cdf(_standardised(high, parameters))
        a, b = _standardised(low, parameters), _standardised(high, parameters)
        # Taken from the nearer tail, where the two probabilities keep their digits.
        near, far = (log_normal_cdf(pt.switch(a > 0, -x, y)) for x, y in ((a, b), (b, a)))
        return log_difference(near, far)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(2 * parameters.location) * pt.expm1(pt.exp(2 * parameters.log_dispersion))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        sigma = np.exp(parameters.log_dispersion)
        return np.maximum(rng.lognormal(parameters.location - sigma**2 / 2, sigma), TINY)
