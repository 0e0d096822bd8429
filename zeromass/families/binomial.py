"""The binomial family."""

from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from zeromass.distributions.elementwise import log_sigmoid, softplus
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import Family, Parameters


def log_choose(n: TensorVariable, y: TensorVariable) -> TensorVariable:
    """Return the log of the binomial coefficient."""
    return pt.gammaln(n + 1) - pt.gammaln(y + 1) - pt.gammaln(n - y + 1)


@dataclass(frozen=True)
class Binomial(Family):
    """Successes in ``trials=`` independent ones. ``mean_coef`` is the logit of a success."""

    name = "binomial"
    has_zeros = True
    discrete = True
    bounded = True
    takes_trials = True

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        logit, n = parameters.location, parameters.trials
        return log_choose(n, y) + y * logit - n * softplus(logit)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        count, n = pt.floor(y) + 1, parameters.trials
        log_shapes = pt.log(pt.maximum(count, 1)), pt.log(pt.maximum(n - count + 1, 1))
        inside = kernel_rows("log_beta_below", parameters.location, *log_shapes, 0.0)
        return pt.switch(count < 1, 0.0, pt.switch(count > n, -np.inf, inside))

    def _given_a_success(self, parameters: Parameters) -> Parameters:
        """Return the parameters of the other trials, given that one was a success."""
        return replace(parameters, trials=parameters.trials - 1)

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        others = self.log_survival(y - 1, self._given_a_success(parameters))
        return pt.exp(self.log_mean(parameters) + others)

    def log_mean(self, parameters: Parameters) -> TensorVariable:
        return pt.log(parameters.trials) + log_sigmoid(parameters.location)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return -parameters.trials * softplus(parameters.location)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(self.log_mean(parameters) + log_sigmoid(-parameters.location))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        # The place of the first success, given that there is one, and then those after it.
        rate, n = np.logaddexp(0, parameters.location), parameters.trials
        first = np.ceil(-np.log1p(np.expm1(-n * rate) * rng.random(len(rate))) / rate).clip(1, n)
        return 1.0 + rng.binomial((n - first).astype(np.int64), special.expit(parameters.location))
