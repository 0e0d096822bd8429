"""The Poisson family."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_any_event
from zeromass.distributions.kernel.draws import draw_counts
from zeromass.families.base import Family, Parameters


@dataclass(frozen=True)
class Poisson(Family):
    """Counts with mean and variance mu."""

    name = "poisson"
    has_zeros = True
    divisible = True
    discrete = True

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return y * parameters.location - pt.exp(parameters.location) - pt.gammaln(y + 1)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return pt.log(pt.gammainc(pt.floor(y) + 1, pt.exp(parameters.location)))

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return -pt.exp(parameters.location)

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        return log_any_event(parameters.location)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(parameters.location)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return draw_counts(rng, np.exp(parameters.location), True)
