"""The textbook log masses, for counts small enough that their terms don't cancel.

The families' own forms hold at any size, but take a quarter to a half longer.
"""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import softplus
from zeromass.families.base import Family, Parameters
from zeromass.families.negative_binomial import NegativeBinomial
from zeromass.families.poisson import Poisson
from zeromass.zeros.likelihood import Likelihood

# Up to this count a row's log mass is good to 1e-8.
_LARGEST_COUNT = 100_000
# Beyond this shape a difference of lgamma loses more digits than its first-order form.
_LARGE_SHAPE = 1e6


@dataclass(frozen=True)
class _Poisson(Poisson):
    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return y * parameters.location - pt.exp(parameters.location) - pt.gammaln(y + 1)


@dataclass(frozen=True)
class _NegativeBinomial(NegativeBinomial):
    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        shape = pt.exp(-parameters.log_dispersion)
        # The log of shape (shape + 1) ... (shape + y - 1) / shape^y.
        rising = pt.switch(
            shape > _LARGE_SHAPE,
            (y + shape - 0.5) * pt.log1p(y / shape) - y,
            pt.gammaln(y + shape) - pt.gammaln(shape) + y * parameters.log_dispersion,
        )
        log_odds = parameters.location + parameters.log_dispersion
        kernel = y * parameters.location - (y + shape) * softplus(log_odds)
        return rising + kernel - pt.gammaln(y + 1)


# By exact type, since a user's subclass may have a mass of its own.
_TEXTBOOK: dict[type, Family] = {Poisson: _Poisson(), NegativeBinomial: _NegativeBinomial()}


def suited_to(likelihood: Likelihood, y: np.ndarray) -> Likelihood:
    """Return the same likelihood, in its quickest form that is accurate for these values."""
    textbook = _TEXTBOOK.get(type(likelihood.family))
    if textbook is None or y.max(initial=0) > _LARGEST_COUNT:
        return likelihood
    return Likelihood(textbook, likelihood.mechanisms)
