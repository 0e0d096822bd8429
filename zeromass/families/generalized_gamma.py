"""The generalised Gamma family, in Prentice's (1974) form and by its mean."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_difference, near_zero
from zeromass.distributions.evaluation import building, numpy_function
from zeromass.distributions.kernel.elementary import LOG_2PI, TINY
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import Family, Parameters
from zeromass.families.parameter import Parameter
from zeromass.priors import Normal
from zeromass.priors.distributions import WIDTH

_TERMS = range(12)
_STIRLING = 0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680, 0, 1 / 1188


def _stirling_error(inverse: Any) -> TensorVariable:
    """Return what Stirling's formula lacks of the lgamma of 1 over a number."""

    def exact(x: Any) -> Any:
        return pt.gammaln(1 / x) + (1 / x - 0.5) * pt.log(x) + 1 / x - LOG_2PI / 2

    return near_zero(inverse, exact, _STIRLING)


def _log_scale(parameters: Parameters) -> TensorVariable:
    """Return the log of the mean over the scale."""
    variance, tail = pt.exp(2 * parameters.log_dispersion), parameters.extra["tail"]
    series = [(-1) ** k / ((k + 1) * (k + 2)) for k in _TERMS]
    bend = near_zero(tail, lambda x: ((1 + x) * pt.log1p(x) - x) / (x * x), series)
    square = tail * tail / variance
    errors = _stirling_error(square / (1 + tail)) - _stirling_error(square)
    return variance * bend - pt.log1p(tail) / 2 + errors


def _standardised(y: Any, parameters: Parameters) -> tuple[TensorVariable, TensorVariable]:
    """Return w and Q, where exp(Q w) is a Gamma of mean 1 and variance Q²."""
    inverse = pt.exp(-parameters.log_dispersion)
    gap = pt.log(y) - parameters.location + _log_scale(parameters)
    return gap * inverse, parameters.extra["tail"] * inverse


def _log_above(w: Any, q: Any) -> TensorVariable:
    return kernel_rows("log_generalized_gamma_above", w, q, 0.0, 0.0)


@cache
@building
def _log_scales() -> Callable[..., np.ndarray]:
    inputs = pt.dvector(), pt.dvector()
    return numpy_function(inputs, _log_scale(Parameters(0.0, inputs[0], {"tail": inputs[1]})))


@dataclass(frozen=True)
class GeneralizedGamma(Family):
    """Positive amounts with mean mu, whose log has scale sigma and a shape ``tail``.

    That is sigma times Prentice's Q. At sigma² it gives the Gamma, and at 0 the lognormal. Below 0,
    P(Y > y) falls as y to the power 1 / tail. It stays above -1, so the mean exists; the variance
    does above -0.5. Zeros need a hurdle.
    """

    name = "generalized_gamma"
    dispersion_name = "sigma"

    def extra_parameters(self) -> list[Parameter]:
        return [Parameter("tail", (-1.0, np.inf), Normal(0, WIDTH))]

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        w, q = _standardised(y, parameters)
        series = [1 / math.factorial(k + 2) for k in range(7)]
        bend = near_zero(q * w, lambda x: (pt.expm1(x) - x) / (x * x), series)
        normaliser = _stirling_error(q * q) + parameters.log_dispersion + LOG_2PI / 2
        return -w * w * bend - normaliser - pt.log(y)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return _log_above(*_standardised(y, parameters))

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        b, q = _standardised(high, parameters)
        if isinstance(low, float) and low == 0:
            return _log_above(-b, -q)
        a = _standardised(low, parameters)[0]
        # Taken from the nearer tail, where the two probabilities keep their digits.
        ends, q = (pt.switch(a > 0, x, -y) for x, y in ((a, b), (b, a))), pt.switch(a > 0, q, -q)
        return log_difference(*(_log_above(end, q) for end in ends))

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        # Weighting by y leaves a generalised Gamma.
        (w, q), tail = _standardised(y, parameters), parameters.extra["tail"]
        series = [(-1) ** k / (k + 1) for k in _TERMS]
        shift = pt.exp(parameters.log_dispersion) * near_zero(
            tail, lambda x: pt.log1p(x) / x, series
        )
        root = pt.sqrt(1 + tail)
        return pt.exp(parameters.location + _log_above(root * (w - shift), q / root))

    def variance(self, parameters: Parameters) -> TensorVariable:
        # The square has the same Q, and twice the sigma.
        exists = (tail := parameters.extra["tail"]) > -0.5
        twice = {"tail": pt.switch(exists, 2 * tail, 0.0)}
        square = Parameters(0.0, parameters.log_dispersion + np.log(2), twice)
        excess = pt.expm1(_log_scale(square) - 2 * _log_scale(parameters))
        return pt.switch(exists, pt.exp(2 * parameters.location) * excess, np.inf)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        sigma, tail = np.exp(parameters.log_dispersion), parameters.extra["tail"]
        q = np.copysign(np.maximum(np.abs(tail / sigma), 1e-8), tail)
        # A Gamma of small shape would underflow, and its log does not.
        log_gamma = np.log(rng.standard_gamma(q**-2 + 1) * q**2) - rng.exponential(q**2)
        log_scale = parameters.location - _log_scales()(parameters.log_dispersion, tail)
        return np.exp((log_scale + sigma * log_gamma / q).clip(np.log(TINY), 700))
