"""Tails of the Beta, the beta-binomial and the generalised Gamma, on the log scale.

Only censored and rounded rows need their derivatives, so those are central differences.
"""

import math
from typing import Any

import numba
import numpy as np

from zeromass.distributions.kernel.compiler import Entry, inlined, internal
from zeromass.distributions.kernel.density import GRADIENT, at
from zeromass.distributions.kernel.elementary import (
    LOG_2PI,
    erfcx,
    exp_remainders,
    log1mexp,
    poisson_deviance,
    stirling_error,
)
from zeromass.distributions.kernel.incomplete_gamma import log_gamma_tail

BETA, BETA_BINOMIAL, GENERALIZED_GAMMA = 0, 2, 4
_STEP, _MOST_TERMS, _TINY = 1e-5, 100_000, 1e-300
# Up to here the slower fraction takes some thousands of terms.
_FARTHEST_LOGIT = 12.0
# Below this Q, Temme's expansion is good to 1e-11, and a Gamma's argument would have lost as much.
_NEARLY_NORMAL = 1e-3


@inlined
def _log_sigmoid(x: float) -> float:
    return min(x, 0.0) - math.log1p(math.exp(-abs(x)))


@internal
def _log_binomial(a: float, b: float, log_x: float, log_rest: float) -> float:
    """Return the log of x^a (1 - x)^b / B(a, b), with no terms of size a log a."""
    total = a + b
    of_a, of_b = total * math.exp(log_x), total * math.exp(log_rest)
    gap = a - of_a if a < b else of_b - b
    deviance = poisson_deviance(a, of_a, gap, -math.log1p(b / a) - log_x)
    deviance += poisson_deviance(b, of_b, -gap, -math.log1p(a / b) - log_rest)
    errors = stirling_error(total)[0] - stirling_error(a)[0] - stirling_error(b)[0]
    return errors - deviance + (math.log(a / total * b) - LOG_2PI) / 2


@internal
def _beta_below(logit: float, log_a: float, log_b: float) -> float:
    """Return log P(X <= x) for a Beta, from the tail whose continued fraction is the quicker."""
    a, b = math.exp(log_a), math.exp(log_b)
    if math.isinf(logit):
        return 0.0 if logit > 0 else -np.inf
    if logit > math.log((a + 1) / (b + 1)):
        above = _continued_fraction(-logit, b, a)
        # With a tiny b that is nearly 1, and the rest has few digits.
        if above < -1e-4 or logit > _FARTHEST_LOGIT:
            return log1mexp(above)
    return _continued_fraction(logit, a, b)


@internal
def _continued_fraction(logit: float, a: float, b: float) -> float:
    log_x, log_rest = _log_sigmoid(logit), _log_sigmoid(-logit)
    x = math.exp(log_x)
    # The first denominator is 1 - (a + b) x / (a + 1), from whichever of x and 1 - x has digits.
    first = a + 1 - (a + b) * x if x < 0.5 else 1 - b + (a + b) * math.exp(log_rest)
    forward, backward = 1.0, (a + 1) / max(first, _TINY)
    fraction = backward
    for m in range(1, _MOST_TERMS):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            backward, forward = 1 / (1 + term * backward + _TINY), 1 + term / forward + _TINY
            fraction *= forward * backward
        if not abs(forward * backward - 1) > 1e-15:
            break
    return min(_log_binomial(a, b, log_x, log_rest) + math.log(fraction / a), 0.0)


@internal
def _beta_binomial_from(k: float, n: float, a: float, b: float) -> float:
    """Return log P(Y >= k), for 0 < k <= n, by adding up the masses."""
    first = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    first += _log_rising(a, k) + _log_rising(b, n - k) - _log_rising(a + b, n)
    total, term = 1.0, 1.0
    for y in range(int(k), int(n)):
        ratio = (n - y) * (y + a) / ((y + 1) * (n - y - 1 + b))
        term *= ratio
        total += term
        if total > 1e200:
            first, total, term = first + math.log(total), 1.0, term / total
        if term < 1e-18 * total and b >= 1:  # With b under 1 the masses rise again at the end.
            break
    return min(first + math.log(total), 0.0)


@inlined
def _log_rising(a: float, k: float) -> float:
    errors = stirling_error(a + k)[0] - stirling_error(a)[0]
    return errors + (a - 0.5) * math.log1p(k / a) + k * (math.log(a + k) - 1)


@internal
def _generalized_gamma_above(w: float, q: float) -> float:
    """Return log P(W > w), where exp(q W) is a Gamma of mean 1 and variance q²."""
    x = q * w
    if math.isinf(w):
        return 0.0 if w < 0 else -np.inf
    if abs(q) >= _NEARLY_NORMAL or abs(x) > 0.1:
        log_z = x - 2 * math.log(abs(q))
        return log_gamma_tail(q**-2, math.exp(x) * q**-2, log_z, q > 0)
    r = w * math.sqrt(2 * (exp_remainders(x)[1] / (x * x) if abs(x) > 1e-100 else 0.5))
    eta = q * r
    correction = q * (-1 / 3 + eta * (1 / 12 + eta * (-2 / 135 + eta * (1 / 864 + eta / 2835))))
    scaled = erfcx(abs(r) / math.sqrt(2)) / 2 + math.copysign(1, r) * correction / math.sqrt(
        2 * np.pi
    )
    near = math.log(scaled) - r * r / 2
    return near if math.copysign(1, r) > 0 else log1mexp(near)


@internal
def _tail(kind: int, given: np.ndarray) -> float:
    if kind == BETA:
        return _beta_below(given[0], given[1], given[2])
    if kind == GENERALIZED_GAMMA:
        return _generalized_gamma_above(given[0], given[1])
    k, n = given[0], given[3]
    if not 0 < k <= n:
        return 0.0 if k <= 0 else -np.inf
    return _beta_binomial_from(k, n, math.exp(given[1]), math.exp(given[2]))


def _tails(
    mode: int, a: Any, n: int, b: Any, n_b: int, c: Any, n_c: int, d: Any, n_d: int, results: Any
) -> int:
    kind, slopes = mode - mode % 2, 3 * (mode % 2 == GRADIENT)
    inputs = numba.carray(a, n), numba.carray(b, n_b), numba.carray(c, n_c), numba.carray(d, n_d)
    out, given = numba.carray(results, (1 + slopes, n)), np.empty(4)
    for i in range(n):
        for k in range(4):
            given[k] = at(inputs[k], i)
        is_valid = not math.isnan(given[0]) and math.isfinite(given[1] + given[2])
        out[0, i] = _tail(kind, given) if is_valid else np.nan
        for k in range(slopes):
            out[1 + k, i], own = 0.0, given[k]
            is_fixed = (kind, k) == (BETA_BINOMIAL, 0) or (kind, k) == (GENERALIZED_GAMMA, 2)
            if math.isfinite(out[0, i]) and not is_fixed:
                for sign in (1, -1):
                    given[k] = own + sign * _STEP
                    out[1 + k, i] += sign * _tail(kind, given) / (2 * _STEP)
                given[k] = own
    return 1


TAILS = Entry(_tails, n_arrays=4)
