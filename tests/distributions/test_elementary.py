import mpmath as mp
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from zeromass.distributions.kernel import elementary

EDGES = [0.0, np.inf, np.nan]
WIDE = np.exp(np.random.default_rng(0).uniform(-740, 709, 3000))
NEAR = np.random.default_rng(0).uniform(0, 30, 3000)


def apply(function, values):
    @numba.njit(error_model="numpy")
    def loop(values):
        return [function(value) for value in values]

    return np.array(loop(np.asarray(values, float)))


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


def test_stirling_error_and_its_slope():
    def exact(x):
        return mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2

    values = [1e-9, 0.3, 1.0, 9.99, 10.0, 77.7, 1e7]
    with mp.workdps(50):
        expected = [[float(exact(mp.mpf(x))), float(x * mp.diff(exact, mp.mpf(x)))] for x in values]
    assert_allclose(apply(elementary.stirling_error, values), expected, rtol=1e-14, atol=1e-14)
