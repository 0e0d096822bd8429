"""The Beta family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from zeromass.distributions.elementwise import log_add, log_difference, log_sigmoid
from zeromass.distributions.kernel.elementary import TINY
from zeromass.distributions.ops import kernel_rows
from zeromass.errors import refuse_rows
from zeromass.families.base import Family, Parameters

_BELOW_ONE = float(np.nextafter(1, 0))


def log_shapes(parameters: Parameters) -> tuple[TensorVariable, TensorVariable]:
    """Return the logs of mu phi and (1 - mu) phi."""
    logit, log_phi = parameters.location, -parameters.log_dispersion
    log_a = log_sigmoid(logit) + log_phi
    return log_a, log_a - logit


def _logit(y: Any) -> TensorVariable:
    inside = pt.log(y) - pt.log1p(-pt.minimum(y, _BELOW_ONE))
    return pt.switch(pt.lt(y, 1), inside, np.inf)


def _log_below(logit: Any, log_a: Any, log_b: Any) -> TensorVariable:
    return kernel_rows("log_beta_below", logit, log_a, log_b, 0.0)


@dataclass(frozen=True)
class Beta(Family):
    """Proportions with mean mu and variance mu (1 - mu) / (1 + phi). Zeros need a hurdle.

    ``mean_coef`` is the logit of mu. Values of 1 need ``upper_limit=`` or ``resolution=``.
    """

    name = "beta"
    bounded = True
    largest = 1.0
    dispersion_name = "phi"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        phi, (a, b) = pt.exp(-parameters.log_dispersion), map(pt.exp, log_shapes(parameters))
        kernel = (a - 1) * pt.log(y) + (b - 1) * pt.log1p(-y)
        return kernel + pt.gammaln(phi) - pt.gammaln(a) - pt.gammaln(b)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return _log_below(-_logit(y), *log_shapes(parameters)[::-1])

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        log_a, log_b = log_shapes(parameters)
        if isinstance(low, float) and low == 0:
            return _log_below(_logit(high), log_a, log_b)
        # Taken from the nearer tail, where the two probabilities keep their digits.
        ends, is_upper = (_logit(low), _logit(high)), pt.ge(high, 1)
        is_upper |= ends[0] > parameters.location
        shapes = pt.switch(is_upper, log_b, log_a), pt.switch(is_upper, log_a, log_b)
        logits = (pt.switch(is_upper, -x, y) for x, y in (ends, ends[::-1]))
        return log_difference(*(_log_below(logit, *shapes) for logit in logits))

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        log_a, log_b = log_shapes(parameters)
        return pt.exp(self.log_mean(parameters) + _log_below(-_logit(y), log_b, log_add(log_a, 0)))

    def log_mean(self, parameters: Parameters) -> TensorVariable:
        return log_sigmoid(parameters.location)

    def variance(self, parameters: Parameters) -> TensorVariable:
        logits = parameters.location, -parameters.location, parameters.log_dispersion
        return pt.exp(sum(map(log_sigmoid, logits)))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        phi, logit = np.exp(-parameters.log_dispersion), parameters.location
        shapes = (np.maximum(phi * special.expit(x), TINY) for x in (logit, -logit))
        return rng.beta(*shapes).clip(TINY, _BELOW_ONE)

    def check_data(self, y: pd.Series, observed: Mapping[str, pd.Series]) -> None:
        problem = f"The beta family needs proportions, but the response {y.name!r} is above 1"
        remedy = 'Divide percentages by 100. For a count out of n, use family="beta_binomial".'
        refuse_rows(y, y > 1, problem, remedy)
