"""The Conway-Maxwell-Poisson family."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS
from zeromass.distributions.kernel.com_poisson import LOG_LEAST_NU, LOG_MOST_MEAN, LOG_MOST_NU
from zeromass.distributions.kernel.com_poisson_draws import draw_positive
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import Family, Parameters

# Below this mean, P(Y > 0) is nearer the mean than 1 - P(0) is exact.
_LOG_RARE = -13.0


def _rows(function: str, y: TensorVariable | float, parameters: Parameters) -> TensorVariable:
    return kernel_rows(f"com_poisson_{function}", y, parameters.location, parameters.log_dispersion)


@dataclass(frozen=True)
class COMPoisson(Family):
    """Counts with mean mu, and masses in proportion to lambda^y / y!^nu.

    They vary less than a Poisson's if nu is above 1, and more if it is below, up to a geometric's
    at 0. The variance is about mu / nu.
    """

    name = "com_poisson"
    has_zeros = True
    discrete = True
    exponential = True
    dispersion_name = "nu"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return _rows("mass", y, parameters)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return _rows("from", pt.floor(pt.minimum(y, 2.0**52)) + 1, parameters)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return _rows("mass", 0.0, parameters)

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        rare = parameters.location < _LOG_RARE
        log_zero = pt.switch(rare, -1.0, self.log_prob_zero(parameters))
        # The mean is P(1) + 2 P(2) + ..., and P(2) is about the mean's square over 2^nu.
        log_second = pt.minimum(parameters.location, 0) - np.log(2) * pt.exp(
            -parameters.log_dispersion
        )
        return pt.switch(
            rare, parameters.location - pt.exp(log_second), pt.log(-pt.expm1(log_zero))
        )

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(_rows("spread", 0.0, parameters))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        location, dispersion = (
            np.minimum(parameters.location, LOG_MOST_MEAN),
            parameters.log_dispersion,
        )
        (log_rate,) = ROW_FUNCTIONS["com_poisson_rate"](0 * location, location, dispersion)
        return draw_positive(rng, log_rate, np.exp(np.clip(-dispersion, LOG_LEAST_NU, LOG_MOST_NU)))
