"""Tensor functions for writing likelihoods, with values and gradients that hold in the tails."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable


def log_add(a: Any, b: Any) -> TensorVariable:
    """Return log(exp(a) + exp(b)), where at most one is minus infinity."""
    # One test for both parts: abs and maximum would give a wrong gradient at a tie.
    first = pt.gt(a, b)
    return pt.switch(first, a, b) + pt.log1p(pt.exp(pt.switch(first, b - a, a - b)))


def softplus(x: Any) -> TensorVariable:
    """Return log(1 + exp(x))."""
    return log_add(x, 0)


def log_sigmoid(x: Any) -> TensorVariable:
    """Return the log of the probability whose logit is x."""
    return -softplus(-x)


def log_any_event(log_rate: Any) -> TensorVariable:
    """Return log(1 - exp(-rate)), the log probability that a Poisson count is above 0."""
    floor = np.float64(-40.0)  # Below this, 1 - exp(-rate) is the rate.
    rare = log_rate < floor
    inside = pt.switch(rare, floor, pt.switch(log_rate > 10, 10, log_rate))
    return pt.log(-pt.expm1(-pt.exp(inside))) + pt.switch(rare, log_rate - floor, 0)


def log_normal_cdf(x: Any) -> TensorVariable:
    """Return the log of the standard normal's distribution function."""
    low = x < 0
    size = pt.switch(low, -x, x) / np.sqrt(2)
    log_beyond = pt.log(pt.erfcx(size) / 2) - size * size
    return pt.switch(low, log_beyond, pt.log1p(-pt.exp(log_beyond)))
