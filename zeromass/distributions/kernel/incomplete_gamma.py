"""Tails of the Gamma distribution on the log scale, where SciPy's would underflow."""

import math

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from zeromass.distributions.kernel.compiler import internal
from zeromass.distributions.kernel.elementary import (
    LOG_2PI,
    log1mexp,
    poisson_deviance,
    stirling_error,
)


def _from_scipy(name: str) -> types.ExternalFunction:
    # Called by symbol, since numba can't cache code that holds an address.
    address = get_cython_function_address("scipy.special.cython_special", name)
    llvmlite.binding.add_symbol(f"zeromass_{name}", address)
    signature = types.float64(types.float64, types.float64, types.intc)
    return types.ExternalFunction(f"zeromass_{name}", signature)


_gammainc = _from_scipy("gammainc")
_gammaincc = _from_scipy("gammaincc")


@internal
def log_poisson(k: float, mean: float, log_mean: float) -> float:
    """Return log(mean^k exp(-mean) / k!) for any real k above 0."""
    log_k = math.log(k)
    deviance = poisson_deviance(k, mean, k - mean, log_k - log_mean)
    return -deviance - stirling_error(k)[0] - 0.5 * (LOG_2PI + log_k)


@internal
def _log_far_tail(shape: float, z: float, log_z: float) -> float:
    """Return the log of the tail beyond z, by a continued fraction that is short out there."""
    upper = z > shape
    denominator = abs(z - shape) + upper
    fraction, forward, backward = denominator, denominator, 0.0
    for k in range(1, 500):
        numerator = k * (shape - k if upper else z)
        denominator += 1.0 + upper
        backward = 1.0 / (denominator + numerator * backward)
        forward = denominator + numerator / forward
        fraction *= forward * backward
        if abs(forward * backward - 1.0) < 1e-15:
            break
    return log_poisson(shape, z, log_z) + math.log(shape) - math.log(fraction)


@internal
def log_gamma_tail(shape: float, z: float, log_z: float, upper: bool) -> float:
    """Return log P(G > z) or log P(G <= z) for G ~ Gamma(shape). z may have underflowed."""
    three_sds = 3.0 * math.sqrt(shape)
    if z == np.inf:
        far, far_is_upper = -np.inf, True
    elif z < 1e-290:
        log_factorial = math.lgamma(1.0 + shape) if shape > 1e-8 else -np.euler_gamma * shape
        far, far_is_upper = shape * log_z - log_factorial, False
    elif z > shape + three_sds + 6.0 or z < shape - three_sds:
        far, far_is_upper = _log_far_tail(shape, z, log_z), z > shape
    else:
        tail = _gammaincc(shape, z, np.intc(0)) if upper else _gammainc(shape, z, np.intc(0))
        return math.log(tail) if upper or tail > 1e-290 else _log_far_tail(shape, z, log_z)
    return far if upper == far_is_upper else log1mexp(far)
