"""The Gamma family."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import exp
from zeromass.distributions.evaluation import AsData
from zeromass.distributions.kernel.elementary import TINY
from zeromass.families.base import Family, Parameters, Positives


@dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts with mean mu and variance mu^2 / shape. Zeros need a hurdle."""

    name = "gamma"
    dispersion_name = "shape"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        log_shape = -parameters.log_dispersion
        shape, log_ratio = exp(log_shape), pt.log(y) - parameters.location
        normaliser = shape * log_shape - pt.gammaln(shape)
        return normaliser + shape * (log_ratio - exp(log_ratio)) - pt.log(y)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shape = exp(-parameters.log_dispersion)
        return pt.log(pt.gammaincc(shape, shape * y * exp(-parameters.location)))

    def variance(self, parameters: Parameters) -> TensorVariable:
        return exp(2 * parameters.location + parameters.log_dispersion)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        shape = np.exp(-parameters.log_dispersion)
        # An amount that underflows must not pass for an exact zero.
        return np.maximum(rng.gamma(shape, np.exp(parameters.location) / shape), TINY)

    def total_log_density(
        self, positives: Positives, parameters: Parameters, data: AsData
    ) -> TensorVariable:
        # The log density is linear in y and log y, so a cell needs only their sums.
        counts = np.bincount(positives.cell, positives.weights)
        means = np.bincount(positives.cell, positives.weights * positives.y) / counts
        log_gaps = positives.weights * np.log(positives.y / means[positives.cell])
        excess_shape = exp(-parameters.log_dispersion) - 1
        at_means = data(counts) * self.log_density(data(means), parameters)
        return (at_means + excess_shape * data(np.bincount(positives.cell, log_gaps))).sum()
