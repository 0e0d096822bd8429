"""The negative binomial family."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import (
    beta_cdf,
    log_any_event,
    log_gamma_remainder,
    softplus,
)
from zeromass.distributions.kernel.draws import draw_counts
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import SMALL_COUNT, Family, Parameters

# The counts are Poisson long before this shape, and its square must not overflow.
_LOG_LARGEST_SHAPE = 300.0
# Beyond this, exp(x) is about to overflow and log(1 + c exp(x)) is linear in x.
_LINEAR_FROM = 600.0
# Beyond this shape a difference of lgamma loses more digits than its first-order form.
_LARGE_SHAPE = 1e6


def _shape(parameters: Parameters) -> TensorVariable:
    log_shape = -parameters.log_dispersion
    return pt.exp(pt.switch(log_shape > _LOG_LARGEST_SHAPE, _LOG_LARGEST_SHAPE, log_shape))


def _half_deviance(
    y: TensorVariable, shape: TensorVariable, log_ratio: TensorVariable
) -> TensorVariable:
    """Return (y + shape) log((mu + shape) / (y + shape)) - y log(mu / y), given log(mu / y).

    It is the same with y and the shape swapped and the ratio inverted. Its two terms are of the
    size of the first of those, so the smaller goes first.
    """
    total, few = y + shape, y < shape
    smaller, x = pt.switch(few, y, shape), pt.switch(few, log_ratio, -log_ratio)
    linear = x > _LINEAR_FROM
    growth = pt.log1p(smaller / total * pt.expm1(pt.switch(linear, _LINEAR_FROM, x)))
    return total * (growth + pt.switch(linear, x - _LINEAR_FROM, 0)) - smaller * x


def _log_odds(parameters: Parameters) -> TensorVariable:
    """Return log(mu / shape)."""
    return parameters.location + parameters.log_dispersion


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with mean mu and variance mu + mu^2 / shape."""

    name = "negative_binomial"
    has_zeros = True
    discrete = True
    exponential = True
    dispersion_name = "shape"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        # Stirling's formula takes the terms of size y log y out of the binomial coefficient,
        # and they join the mean's terms as half the deviance, which is small near the mean.
        shape, log_y = _shape(parameters), pt.log(y)
        coefficient = log_gamma_remainder(y + shape) - log_gamma_remainder(shape)
        deviance = _half_deviance(y, shape, parameters.location - log_y)
        return coefficient - deviance - (log_gamma_remainder(y) + log_y)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shape = pt.exp(-parameters.log_dispersion)
        return pt.log(beta_cdf(pt.floor(y) + 1, shape, _log_odds(parameters)))

    def log_tail(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        log_shapes = pt.log(y), -parameters.log_dispersion
        return kernel_rows("log_beta_below", _log_odds(parameters), *log_shapes, 0.0)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return -pt.exp(-parameters.log_dispersion) * softplus(_log_odds(parameters))

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        odds = _log_odds(parameters)
        small = odds < -40  # There softplus(x) is exp(x), which would underflow.
        log_softplus = pt.switch(small, odds, pt.log(softplus(pt.switch(small, 0, odds))))
        return log_any_event(log_softplus - parameters.log_dispersion)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(parameters.location) * (1 + pt.exp(_log_odds(parameters)))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        # A Poisson process on [0, 1] with a Gamma rate: draw its first event, given that there
        # is one, then the rate given that time, then the events that follow.
        shape = np.exp(-parameters.log_dispersion)
        odds = np.maximum(np.exp(parameters.location) / shape, 1e-300)
        occurs = -np.expm1(-shape * np.log1p(odds))
        first = np.expm1(-np.log1p(-occurs * rng.random(len(odds))) / shape) / odds
        rate = rng.standard_gamma(shape + 1) / (1 / odds + first)
        return 1 + draw_counts(rng, rate * np.maximum(1 - first, 0), False)

    def suited_to(self, y: np.ndarray) -> Family:
        # By exact type, since a subclass may have a mass of its own.
        small = type(self) is NegativeBinomial and y.max(initial=0) <= SMALL_COUNT
        return _Textbook() if small else self


@dataclass(frozen=True)
class _Textbook(NegativeBinomial):
    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shape = pt.exp(-parameters.log_dispersion)
        # The log of shape (shape + 1) ... (shape + y - 1) / shape^y.
        exact = pt.gammaln(y + shape) - pt.gammaln(shape) + y * parameters.log_dispersion
        rising = pt.switch(shape > _LARGE_SHAPE, (y + shape - 0.5) * pt.log1p(y / shape) - y, exact)
        kernel = y * parameters.location - (y + shape) * softplus(_log_odds(parameters))
        return rising + kernel - pt.gammaln(y + 1)
