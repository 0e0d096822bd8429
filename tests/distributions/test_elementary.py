from functools import cache

import mpmath as mp
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy import special

from tests.strategies import BOTH_SIDES
from zeromass.distributions.kernel import elementary
from zeromass.distributions.kernel.compiler import inlined

EDGES = [0.0, np.inf, np.nan]
WIDE = np.exp(np.random.default_rng(0).uniform(-740, 709, 3000))
NEAR = np.random.default_rng(0).uniform(0, 30, 3000)


@cache
def looped(function):
    return numba.njit(error_model="numpy")(lambda values: [function(value) for value in values])


def apply(function, values):
    return np.array(looped(function)(np.asarray(values, float)))


@pytest.mark.parametrize(
    ("name", "reference", "values", "rtol", "atol"),
    [
        ("exp", np.exp, [*np.log(WIDE), *-NEAR, *EDGES, -np.inf, 800, -800], 5e-16, 5e-324),
        ("expm1", np.expm1, [*WIDE[WIDE < 700], *-WIDE, *NEAR, *EDGES], 1e-15, 0),
        ("log", np.log, [*WIDE, *NEAR, *EDGES, -1], 7e-16, 0),
        ("log1p", np.log1p, [*WIDE, *-NEAR / 30, *EDGES, -1], 1e-15, 0),
        ("lgamma", special.gammaln, [*WIDE[(WIDE < 1e300) & (WIDE > 1e-300)], *NEAR], 1e-14, 2e-14),
        ("digamma", special.digamma, [*WIDE[WIDE > 1e-300], *NEAR], 1e-14, 1e-14),
        ("erfcx", special.erfcx, [*WIDE, *NEAR, *-NEAR / 10], 1e-12, 0),
    ],
)
def test_vectorisable_functions_match_the_library(name, reference, values, rtol, atol):
    with np.errstate(all="ignore"):
        assert_allclose(apply(getattr(elementary, name), values), reference(values), rtol, atol)


def exact_stirling_error(x):
    value = mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    return value, x * (mp.digamma(x + 1) - mp.log(x)) - 0.5


@inlined
def deviance_from_one(n):
    return elementary.poisson_deviance(n, 1.0, n - 1.0, elementary.log(n))


HALF_LOG_2, ROOT_2 = np.log(2) / 2, np.sqrt(2)
# Each function's exact value, where it changes its branch, and its error: relative and absolute.
BRANCHES = {
    elementary.exp: (mp.exp, [HALF_LOG_2, -HALF_LOG_2, 709.78, 710, -708.4, -746], 5e-16, 5e-324),
    elementary.expm1: (mp.expm1, [HALF_LOG_2, -HALF_LOG_2, -37, -746], 1e-15, 0),
    elementary.log: (mp.log, [1, ROOT_2, 1 / ROOT_2, 2, elementary.TINY], 7e-16, 0),
    elementary.log1p: (mp.log1p, [1e-16, -1e-16, ROOT_2 - 1, -0.5, 2**53], 1e-15, 0),
    elementary.lgamma: (mp.loggamma, [1, 2, 8], 1e-14, 2e-14),
    elementary.digamma: (mp.digamma, [1, 8], 1e-14, 1e-14),
    elementary.erfcx: (lambda x: mp.exp(x * x) * mp.erfc(x), [1e-9, -1e-9, 3.75], 1e-12, 0),
    elementary.log1mexp: (lambda x: mp.log(-mp.expm1(x)), [-np.log(2)], 1e-15, 0),
    elementary.stirling_error: (exact_stirling_error, [1e-9, 0.3, 1, 10, 77.7, 1e7], 1e-14, 1e-14),
    elementary.exp_remainders: (
        lambda x: (mp.expm1(x), mp.expm1(x) - x),
        [1e-9, HALF_LOG_2, -HALF_LOG_2, -700],
        4e-15,
        0,
    ),
    deviance_from_one: (lambda n: n * mp.log(n) + 1 - n, [1, 1.41429, 0.70707], 4e-15, 0),
}


@pytest.mark.parametrize("function", BRANCHES, ids=lambda function: function.__name__)
@settings(max_examples=20)
@given(BOTH_SIDES)
def test_each_function_beside_its_branches(function, sides):
    exact, branches, rtol, atol = BRANCHES[function]
    values = np.outer(branches, sides).ravel()
    with mp.workdps(60):
        expected = np.array([exact(mp.mpf(x)) for x in values], float)
    assert_allclose(apply(function, values), expected, rtol, atol)
