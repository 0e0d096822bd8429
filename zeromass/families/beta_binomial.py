"""The beta-binomial family."""

from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from zeromass.distributions.elementwise import (
    log_any_event,
    log_gamma_remainder,
    log_rising,
    log_sigmoid,
    softplus,
)
from zeromass.distributions.ops import kernel_rows
from zeromass.families.base import Parameters
from zeromass.families.beta import log_shapes
from zeromass.families.binomial import Binomial, log_choose

# Below this logit, log P(0) is scaled from its value there, which is good to 1e-9.
_LOG_RARE = -10.0


def _rate(a: TensorVariable, b: TensorVariable, n: TensorVariable) -> TensorVariable:
    """Return -log P(0), with Stirling's large terms cancelled by hand."""
    phi = a + b
    main = n * pt.log1p(a / (b + n)) + a * pt.log1p(n / phi) - b * pt.log1p(a / b * n / (phi + n))
    gains, losses = (sum(map(log_gamma_remainder, own)) for own in ((b, phi + n), (phi, b + n)))
    return main + gains - losses


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    """Successes in ``trials=`` that share a chance, which is Beta with mean mu and precision phi.

    ``mean_coef`` is the logit of mu. Two trials of a row have a correlation of 1 / (1 + phi).
    """

    name = "beta_binomial"
    dispersion_name = "phi"
    dispersion_sign = -1

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        (a, b), n = map(pt.exp, log_shapes(parameters)), parameters.trials
        total = log_rising(pt.exp(-parameters.log_dispersion), n)
        return log_choose(n, y) + log_rising(a, y) + log_rising(b, n - y) - total

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        given = *log_shapes(parameters), parameters.trials
        return kernel_rows("log_beta_binomial_from", pt.floor(y) + 1, *given)

    def _given_a_success(self, parameters: Parameters) -> Parameters:
        log_a, log_b = log_shapes(parameters)
        more = {"location": softplus(log_a) - log_b}
        more["log_dispersion"] = -softplus(-parameters.log_dispersion)
        return replace(super()._given_a_success(parameters), **more)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        a, b = map(pt.exp, log_shapes(parameters))
        return -_rate(a, b, parameters.trials)

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        # The rate is an integral from b to b + a. A tiny a is widened about the same middle.
        (a, b), logit = map(pt.exp, log_shapes(parameters)), parameters.location
        growth = pt.switch(logit < _LOG_RARE, _LOG_RARE - logit, 0.0)
        wider = pt.switch(logit < _LOG_RARE, b * np.exp(_LOG_RARE), a)
        return log_any_event(pt.log(_rate(wider, b + (a - wider) / 2, parameters.trials)) - growth)

    def variance(self, parameters: Parameters) -> TensorVariable:
        correlation = pt.exp(log_sigmoid(parameters.log_dispersion))
        return super().variance(parameters) * (1 + (parameters.trials - 1) * correlation)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        # The place of the first success, by bisection, and then the chance given that place.
        phi, n = np.exp(-parameters.log_dispersion).clip(1e-12, 1e12), parameters.trials
        a, b = (phi * special.expit(k * parameters.location.clip(-20, 20)) for k in (1, -1))

        def any_within(count: np.ndarray) -> np.ndarray:
            return -np.expm1(special.betaln(a + b, count) - special.betaln(b, count))

        wanted, low, high = any_within(n) * rng.random(len(a)), np.zeros(len(a)), 1.0 * n
        while np.any(high - low > 1):
            middle = np.ceil((low + high) / 2)
            is_enough = any_within(middle) >= wanted
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return 1.0 + rng.binomial((n - high).astype(np.int64), rng.beta(a + 1, b + high - 1))
