"""The negative binomial whose variance is in proportion to its mean."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_rising, softplus
from zeromass.families.base import SMALL_COUNT, Family, Parameters
from zeromass.families.negative_binomial import NegativeBinomial


def _with_shape(parameters: Parameters) -> Parameters:
    """Return those of the usual negative binomial, whose shape is mu / phi."""
    return replace(parameters, log_dispersion=parameters.log_dispersion - parameters.location)


@dataclass(frozen=True)
class NegativeBinomial1(Family):
    """Counts with mean mu and variance mu (1 + phi), as in a quasi-Poisson model."""

    name = "negative_binomial_1"
    has_zeros = True
    discrete = True
    divisible = True
    dispersion_name = "phi"
    _usual: ClassVar[Family] = NegativeBinomial()

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return self._usual.log_density(y, _with_shape(parameters))

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return self._usual.log_survival(y, _with_shape(parameters))

    def log_tail(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return self._usual.log_tail(y, _with_shape(parameters))

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return self._usual.mean_above(y, _with_shape(parameters))

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        log_phi = parameters.log_dispersion
        return -pt.exp(parameters.location - log_phi) * softplus(log_phi)

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        return self._usual.log_prob_positive(_with_shape(parameters))

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(parameters.location) * (1 + pt.exp(parameters.log_dispersion))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return self._usual.draw_positive(rng, _with_shape(parameters))

    def suited_to(self, y: np.ndarray) -> Family:
        small = type(self) is NegativeBinomial1 and y.max(initial=0) <= SMALL_COUNT
        return _Textbook() if small else self


@dataclass(frozen=True)
class _Textbook(NegativeBinomial1):
    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        log_phi = parameters.log_dispersion
        shape = pt.exp(parameters.location - log_phi)
        kernel = -y * softplus(-log_phi) - shape * softplus(log_phi)
        return log_rising(shape, y) + kernel - pt.gammaln(y + 1)
