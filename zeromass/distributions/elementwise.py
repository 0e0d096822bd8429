"""Tensor functions for writing likelihoods, with values and gradients that hold in the tails."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.scalar import BetaInc, ScalarOp
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from zeromass.distributions.kernel.elementary import LOG_2PI

# From here two terms of Stirling's series lose fewer digits than a difference from lgamma.
_STIRLING_FROM = 100.0
# From here on, these terms of it are good to 2e-13.
_SHIFT, _STIRLING = 8, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_SERIES_RADIUS = 0.05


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


def log_gamma_remainder(x: Any) -> TensorVariable:
    """Return lgamma(x) - x log x + x, which stays small however large x is."""
    small, log_x = x < _STIRLING_FROM, pt.log(x)
    inverse = 1.0 / pt.switch(small, _STIRLING_FROM, x)
    series = inverse * (1 / 12 - pt.sqr(inverse) * (1 / 360)) + 0.5 * (LOG_2PI - log_x)
    return pt.switch(small, pt.gammaln(x) - x * (log_x - 1), series)


def log_poisson(count: Any, log_rate: Any) -> TensorVariable:
    """Return the Poisson's log mass at a count above 0, which may be any real number.

    The textbook form subtracts terms of size count log(count), whose rounding error stalls a
    sampler near 1e12. A Gamma variable of shape k and scale 1 has at z the density of the
    count k at the rate z, times k / z.
    """
    log_count = pt.log(count)
    log_ratio = log_rate - log_count
    # The count's own terms are kept together, so that they are computed once.
    return count * (log_ratio - pt.expm1(log_ratio)) - (log_gamma_remainder(count) + log_count)


class _BetaIncC(ScalarOp):
    """One minus ``betainc``, with its own digits. PyTensor has no such Op."""

    name, nin, nfunc_spec = "betaincc", 3, ("scipy.special.betaincc", 3, 1)
    resolve_dtypes = BetaInc.resolve_dtypes

    def impl(self, a: float, b: float, x: float) -> float:
        return special.betaincc(a, b, x)


def beta_cdf(a: Any, b: Any, logit: Any) -> TensorVariable:
    """Return the Beta's distribution function at the point with this logit. It has no gradient."""
    # A point near 1 has lost its digits. The unused function gets an end, where it is 0 at once.
    near_one = logit > 5
    lower = pt.betainc(a, b, pt.switch(near_one, 0, pt.sigmoid(logit)))
    return lower + Elemwise(_BetaIncC())(b, a, pt.switch(near_one, pt.sigmoid(-logit), 1))


def log_rising(a: Any, count: Any) -> TensorVariable:
    """Return the log of a (a + 1) ... (a + count - 1), by Stirling, with no cancellation."""
    small = a < _SHIFT
    low, high = (x + pt.switch(small, _SHIFT, 0.0) for x in (a, a + count))
    own = (pt.switch(small, x, 1.0) for x in (a, a + count))
    before, after = (reduce(mul, (x + k for k in range(_SHIFT))) for x in own)
    main = (low - 0.5) * pt.log1p(count / low) + count * (pt.log(high) - 1)
    errors = [x * _polynomial(x * x, _STIRLING) for x in (1 / high, 1 / low)]
    return main + errors[0] - errors[1] - pt.log(after / before)


def _polynomial(x: Any, coefficients: Sequence[float]) -> TensorVariable:
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def log_difference(larger: Any, smaller: Any) -> TensorVariable:
    """Return log(exp(larger) - exp(smaller))."""
    return larger + pt.log(-pt.expm1(smaller - larger))


def near_zero(x: Any, exact: Callable[[Any], Any], series: Sequence[float]) -> TensorVariable:
    """Return a function that cancels near 0, where it has a power series of a dozen terms."""
    small = pt.abs(x) < _SERIES_RADIUS
    total = _polynomial(pt.switch(small, x, 0.0), series)
    return pt.switch(small, total, exact(pt.switch(small, _SERIES_RADIUS, x)))
