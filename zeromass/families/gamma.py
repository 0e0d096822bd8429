"""The Gamma family."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.kernel.elementary import TINY
from zeromass.distributions.ops import tweedie_rows
from zeromass.families.base import Family, Parameters


@dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts with mean mu and variance mu^2 / shape. Zeros need a hurdle."""

    name = "gamma"
    dispersion_name = "shape"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        log_shape = -parameters.log_dispersion
        shape, log_ratio = pt.exp(log_shape), pt.log(y) - parameters.location
        normaliser = shape * log_shape - pt.gammaln(shape)
        return normaliser + shape * (log_ratio - pt.exp(log_ratio)) - pt.log(y)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return self.log_between(y, np.inf, parameters)

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        # The Gamma is the Tweedie's limit at p = 2.
        mu, phi = pt.exp(parameters.location), pt.exp(parameters.log_dispersion)
        return tweedie_rows("log_mass", high, mu, phi, 2.0, low)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(2 * parameters.location + parameters.log_dispersion)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        shape = np.exp(-parameters.log_dispersion)
        # An amount that underflows must not pass for an exact zero.
        return np.maximum(rng.gamma(shape, np.exp(parameters.location) / shape), TINY)
