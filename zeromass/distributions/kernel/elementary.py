"""Branch-free exp and log that LLVM can vectorise, and cancellation-free relatives."""

import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy import special

from zeromass.distributions.kernel.compiler import Floats, inlined, internal

LOG_2PI = math.log(2 * math.pi)
TINY = float(np.finfo(np.float64).tiny)

_LOG2_E = 1 / math.log(2)
# log 2 in two parts; the first has trailing zeros, so its product with an exponent is exact.
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = 1.9082149292705877e-10
# Adding this rounds to a whole number, and leaves that number in the low bits.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH_SERIES = tuple(1 / k for k in range(25, 1, -2))
_ATANH_RADIUS = 0.1716
_STIRLING_SERIES = (
    -3617 / 122400,
    1 / 156,
    -691 / 360360,
    1 / 1188,
    -1 / 1680,
    1 / 1260,
    -1 / 360,
    1 / 12,
)
_STIRLING_SLOPES = tuple(-c * k for c, k in zip(_STIRLING_SERIES, range(15, 0, -2), strict=True))
_STIRLING_START = 10.0
_ERFCX_PIVOT = 3.75


def _scaled_erfcx(t: Any) -> Any:
    """Return (x + pivot) erfcx(x), which is smooth in t = (x - pivot) / (x + pivot)."""
    shifted = 2 * _ERFCX_PIVOT / (1 - t)
    return shifted * special.erfcx(shifted - _ERFCX_PIVOT)


_ERFCX_SERIES = tuple(
    chebyshev.cheb2poly(chebyshev.chebinterpolate(_scaled_erfcx, 23))[::-1].tolist()
)


def _reinterpret(source: Any, target: Any) -> Any:
    def typer(context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typer)


_bits = _reinterpret(types.float64, types.int64)
_from_bits = _reinterpret(types.int64, types.float64)


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate a multiple of four coefficients, highest power first.

    Estrin's scheme: a loop over rows is bound by the longest chain of operations.
    """
    square, total = x * x, 0.0
    for k in range(0, len(coefficients), 4):
        high = coefficients[k] * x + coefficients[k + 1]
        four = high * square + (coefficients[k + 2] * x + coefficients[k + 3])
        total = total * (square * square) + four if k else four
    return total


@inlined
def _power_of_two(k: float) -> float:
    return _from_bits((_bits(k + _ROUNDER) + 1023) << 52)


@inlined
def _reduce(x: float) -> tuple[float, float, float]:
    """Return k, r and e with exp(x) = 2^k (1 + r + e)."""
    k = np.rint(x * _LOG2_E)
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    return k, r, r * r * _polynomial(_EXP_SERIES, r)


@inlined
def _exp_factors(x: float) -> tuple[float, float, float]:
    """Return f, a and b with exp(x) = (1 + f) a b, where a and b are powers of two."""
    x = 710.0 if x > 710.0 else x
    x = -746.0 if x < -746.0 else x
    k, r, excess = _reduce(x)
    half = np.rint(0.5 * k)  # Two factors reach both the subnormals and infinity.
    return r + excess, _power_of_two(half), _power_of_two(k - half)


@inlined
def exp(x: float) -> float:
    """Return exp(x), to two units in the last place."""
    fraction, a, b = _exp_factors(x)
    return (1.0 + fraction) * a * b


@inlined
def expm1(x: float) -> float:
    """Return exp(x) - 1, which overflows from 709.4. Its derivative, ``exp``, shares the work."""
    fraction, a, b = _exp_factors(x)
    return fraction * min(a * b, 2.0**1023) + (a * b - 1.0)


@inlined
def exp_remainders(x: float) -> tuple[float, float]:
    """Return exp(x) - 1 and exp(x) - 1 - x without cancellation, for x below 700."""
    k, r, excess = _reduce(-700.0 if x < -700.0 else x)
    scale = _power_of_two(k)
    first = scale * (r + excess) + (scale - 1.0)
    return first, excess if k == 0.0 else first - x


@inlined
def _split(x: float) -> tuple[float, float]:
    """Return f in [1, 2) and e with x = f 2^e."""
    subnormal = x < TINY
    bits = _bits(x * 2.0**54 if subnormal else x)
    exponent = _from_bits(((bits >> 52) & 0x7FF) | 0x4330000000000000) - 2.0**52
    fraction = _from_bits((bits & 0x000FFFFFFFFFFFFF) | 0x3FF0000000000000)
    return fraction, exponent - (1077.0 if subnormal else 1023.0)


@inlined
def _atanh_remainder(v: float) -> float:
    """Return atanh(v) - v for |v| below ``_ATANH_RADIUS``."""
    return v * v * v * _polynomial(_ATANH_SERIES, v * v)


@inlined
def log_ratio(top: float, bottom: float) -> float:
    """Return log(top / bottom) for finite positive numbers, however close or far apart."""
    a, exponent_a = _split(top)
    b, exponent_b = _split(bottom)
    up, down = a > math.sqrt(2.0) * b, b > math.sqrt(2.0) * a
    a, b = (2.0 * a if down else a), (2.0 * b if up else b)
    k = exponent_a - exponent_b + (1.0 if up else 0.0) - (1.0 if down else 0.0)
    v = (a - b) / (a + b)
    return k * _LN2_HIGH + (2.0 * v + (2.0 * _atanh_remainder(v) + k * _LN2_LOW))


@inlined
def log(x: float) -> float:
    """Return log(x) for any x."""
    edge = -np.inf if x == 0.0 else np.inf if x == np.inf else np.nan
    return log_ratio(x, 1.0) if (x > 0.0) & (x < np.inf) else edge


@inlined
def log1p(x: float) -> float:
    """Return log(1 + x) for any x."""
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total
    return log(total) + (lost if (total > 0.0) & (total < np.inf) else 0.0)


@inlined
def erfcx(x: float) -> float:
    """Return exp(x^2) erfc(x)."""
    inverse = 1.0 / (abs(x) + _ERFCX_PIVOT)
    value = _polynomial(_ERFCX_SERIES, 1.0 - 2.0 * _ERFCX_PIVOT * inverse) * inverse
    return value if x >= 0.0 else 2.0 * exp(x * x) - value


@inlined
def _shift_up(x: float) -> tuple[float, float, float]:
    """Return a point where Stirling's series holds, the product up to it, and its slope."""
    product, slope = 1.0, 0.0
    for k in range(8):
        product, slope = product * (x + k), slope * (x + k) + product
    return (x + 8.0, product, slope) if x < 8.0 else (x, 1.0, 0.0)


@inlined
def lgamma(x: float) -> float:
    """Return log Gamma(x) for x above 0."""
    z, product, _ = _shift_up(x)
    series = _polynomial(_STIRLING_SERIES, 1.0 / (z * z)) / z
    return (z - 0.5) * log(z) - z + 0.5 * LOG_2PI + series - log(product)


@inlined
def digamma(x: float) -> float:
    """Return the derivative of ``lgamma``."""
    z, product, slope = _shift_up(x)
    inverse = 1.0 / z
    series = _polynomial(_STIRLING_SLOPES, inverse * inverse) * inverse
    return log(z) + (series - 0.5) * inverse - slope / product


@numba.njit(fastmath={"reassoc", "contract"}, forceinline=True)
def accumulate(total: float, term: float) -> float:
    """Add a term to a sum that may be reordered, which is what lets it be vectorised."""
    return total + term


@internal
def dot(a: Floats, b: Floats) -> float:
    """Return the sum of products over the length of ``a``."""
    total = 0.0
    for i in range(a.size):
        total = accumulate(total, a[i] * b[i])
    return total


@inlined
def log1mexp(x: float) -> float:
    """Return log(1 - exp(x)) for x at or below 0."""
    return math.log(-math.expm1(x)) if x > -math.log(2.0) else math.log1p(-math.exp(x))


@inlined
def poisson_deviance(n: float, mean: float, gap: float, log_quotient: float) -> float:
    """Return n log(n / mean) + mean - n, given gap = n - mean and log(n / mean)."""
    v = gap / (n + mean)
    near = gap * v + 2.0 * n * _atanh_remainder(v)
    return near if abs(v) < _ATANH_RADIUS else n * log_quotient - gap


@inlined
def stirling_error(x: float) -> tuple[float, float]:
    """Return s(x) = lgamma(x + 1) - (x + 1/2) log x + x - log(2 pi) / 2, and x s'(x)."""
    small = x < _STIRLING_START
    low = x if small else 1.0
    product, product_slope = 1.0, 0.0
    for k in range(1, 11):
        product, product_slope = product * (low + k), product_slope * (low + k) + product
    shifted = low + 10.0
    inverse = 1.0 / (shifted if small else x)
    value = inverse * _polynomial(_STIRLING_SERIES, inverse * inverse)
    slope = inverse * _polynomial(_STIRLING_SLOPES, inverse * inverse)
    log_growth, square = log_ratio(shifted, low), shifted * shifted
    tenth_power = (square * square) * (square * square) * square
    change = (low + 0.5) * log_growth + log_ratio(tenth_power, product) - 10.0
    low_slope = low * (inverse * (slope + 0.5) + log_growth - product_slope / product) - 0.5
    return (value + change if small else value), (low_slope if small else slope)
