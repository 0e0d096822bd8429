"""The negative binomial family."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_any_event, softplus
from zeromass.distributions.kernel.draws import draw_counts
from zeromass.families.base import Family, Parameters

# Beyond this shape a difference of lgamma loses more digits than its first-order form.
_LARGE_SHAPE = 1e8


def _log_odds(parameters: Parameters) -> TensorVariable:
    """Return log(mu / shape)."""
    return parameters.location + parameters.log_dispersion


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with mean mu and variance mu + mu^2 / shape."""

    name = "negative_binomial"
    has_zeros = True
    discrete = True
    dispersion_name = "shape"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shape = pt.exp(-parameters.log_dispersion)
        # The log of shape (shape + 1) ... (shape + y - 1) / shape^y.
        rising = pt.switch(
            shape > _LARGE_SHAPE,
            (y + shape - 0.5) * pt.log1p(y / shape) - y,
            pt.gammaln(y + shape) - pt.gammaln(shape) + y * parameters.log_dispersion,
        )
        kernel = y * parameters.location - (y + shape) * softplus(_log_odds(parameters))
        return rising + kernel - pt.gammaln(y + 1)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shape = pt.exp(-parameters.log_dispersion)
        return pt.log(pt.betainc(pt.floor(y) + 1, shape, pt.sigmoid(_log_odds(parameters))))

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
