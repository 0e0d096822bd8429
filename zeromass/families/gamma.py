"""The Gamma family."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.kernel.elementary import TINY
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import Family, Parameters


@dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts with mean mu and variance mu^2 / shape. Zeros need a hurdle.

    Parameters
    ----------
    shape_grows : bool
        Whether the total over an exposure of t is a sum of t independent units, and so has t times
        the shape. Under ``Hurdle(link="poisson")`` it never is.
    """

    name = "gamma"
    exponential = True
    dispersion_name = "shape"
    dispersion_sign = -1

    shape_grows: bool = field(default=True, kw_only=True)

    @property
    def dispersion_unit_note(self) -> str:  # type: ignore[override]
        return "at the mean exposure, if any" if self.shape_grows else ""

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        log_shape = -parameters.log_dispersion
        shape, log_ratio = pt.exp(log_shape), pt.log(y) - parameters.location
        normaliser = shape * log_shape - pt.gammaln(shape)
        return normaliser + shape * (log_ratio - pt.exp(log_ratio)) - pt.log(y)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        # Fits and checks ask for this, and its kernel compiles in a sixth of log_between's time.
        sd = pt.exp(parameters.log_dispersion / 2)
        standardised = (pt.log(pt.maximum(y, 0.0)) - parameters.location) / sd
        return kernel_rows("log_generalized_gamma_above", standardised, sd, 0.0, 0.0)

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        # The Gamma is the Tweedie's limit at p = 2.
        mu, phi = pt.exp(parameters.location), pt.exp(parameters.log_dispersion)
        return kernel_rows("log_mass", high, mu, phi, 2.0, low)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(2 * parameters.location + parameters.log_dispersion)

    def variance_power(self, extra: Mapping[str, Any]) -> Any:
        return 2.0

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        shape = np.exp(-parameters.log_dispersion)
        # An amount that underflows must not pass for an exact zero.
        return np.maximum(rng.gamma(shape, np.exp(parameters.location) / shape), TINY)

    def expose(self, parameters: Parameters, log_exposure: TensorVariable) -> Parameters:
        total = super().expose(parameters, log_exposure)
        if not self.shape_grows:
            return total
        return replace(total, log_dispersion=total.log_dispersion - log_exposure)

    def dispersion_unit(self, log_y: Any, log_exposure: Any, extra: Mapping[str, Any]) -> Any:
        return log_exposure if self.shape_grows else 0.0

    def as_amount(self) -> Self:
        amount = copy(self)  # A subclass may have an __init__ that replace() can't call.
        object.__setattr__(amount, "shape_grows", False)
        return amount
