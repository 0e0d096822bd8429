"""The Poisson family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_any_event, log_poisson
from zeromass.distributions.kernel.draws import draw_counts
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import SMALL_COUNT, Family, Parameters

_VAST_SHAPE = 1e100


@dataclass(frozen=True)
class Poisson(Family):
    """Counts with mean and variance mu."""

    name = "poisson"
    has_zeros = True
    divisible = True
    exponential = True
    discrete = True

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return log_poisson(y, parameters.location)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        # SciPy's gammainc cuts its series short beyond 4.5 sds above a large mean. Its betainc
        # holds there, and is the same at a vast shape. The unused one gets 0, and returns it.
        count, mu = pt.floor(y) + 1, pt.exp(parameters.location)
        far = count - mu > 4 * pt.sqrt(count)
        beyond = pt.betainc(count, _VAST_SHAPE, pt.switch(far, mu / _VAST_SHAPE, 0))
        return pt.log(pt.gammainc(count, pt.switch(far, 0, mu)) + beyond)

    def log_tail(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        # The y-th event comes in time if a Gamma variable of that shape is below the mean.
        return kernel_rows("log_mass", 1.0, y * pt.exp(-parameters.location), 1 / y, 2.0, 0.0)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return -pt.exp(parameters.location)

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        return log_any_event(parameters.location)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(parameters.location)

    def variance_power(self, extra: Mapping[str, Any]) -> Any:
        return 1.0

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return draw_counts(rng, np.exp(parameters.location), True)

    def suited_to(self, y: np.ndarray) -> Family:
        # By exact type, since a subclass may have a mass of its own.
        small = type(self) is Poisson and y.max(initial=0) <= SMALL_COUNT
        return _Textbook() if small else self


@dataclass(frozen=True)
class _Textbook(Poisson):
    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return y * parameters.location - pt.exp(parameters.location) - pt.gammaln(y + 1)
