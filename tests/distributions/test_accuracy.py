"""The kernel against the reference tables and against mpmath."""

from pathlib import Path

import mpmath as mp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import zeromass as zm
from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS
from zeromass.stats import tweedie

REFERENCE = Path(__file__).parents[1] / "reference"


def table(name):
    frame = pd.read_csv(REFERENCE / f"tweedie_{name}.csv.gz", dtype=str)
    return frame.pop("regime"), frame.map(float)  # Python's float() rounds exactly.


def error(got, expected):
    return np.abs(got - expected) / np.maximum(1, np.abs(expected))


def density_by_arrays(y, mu, phi, p):
    law = tweedie(mu, phi, p)
    return law.logpdf(y), *law.logpdf_gradient(y)


def density_by_pymc(*values):
    y, *parameters = inputs = [pt.dvector() for _ in values]
    logp = pm.logp(zm.Tweedie.dist(*parameters), y)
    return pytensor.function(inputs, [logp, *pt.grad(logp.sum(), parameters)])(*values)


def tails_by_arrays(y, *parameters):
    return tweedie(*parameters).logcdf(y), tweedie(*parameters).logsf(y)


def tails_by_pymc(*values):
    y, *parameters = inputs = [pt.dvector() for _ in values]
    law = zm.Tweedie.dist(*parameters)
    return pytensor.function(inputs, [pm.logcdf(law, y), pm.logccdf(law, y)])(*values)


def assert_reference_density(interface):
    regime, rows = table("logp")
    y, mu, phi, p, *expected = rows.to_numpy().T.copy()
    logp, by_mu, by_phi, by_p = interface(y, mu, phi, p)
    tolerance = np.where(regime.isin(["p_near_1", "many_events"]), 1e-11, 1e-12)
    assert np.all(error(logp, expected[0]) <= tolerance)
    for got, slope in zip((by_mu * mu, by_phi * phi, by_p), expected[1:], strict=True):
        assert np.all(error(got, slope) <= 100 * tolerance)


def assert_reference_tails(interface):
    *inputs, logcdf, logsf = table("logcdf")[1].to_numpy().T.copy()
    assert np.all(error(np.array(interface(*inputs)), np.array([logcdf, logsf])) <= 1e-10)


@pytest.mark.parametrize("interface", [density_by_arrays, density_by_pymc])
def test_density_and_gradients_on_every_reference_row(interface):
    assert_reference_density(interface)


@pytest.mark.parametrize("interface", [tails_by_arrays, tails_by_pymc])
def test_tails_on_every_reference_row(interface):
    assert_reference_tails(interface)


def test_reference_rows_through_the_interpolation_table():
    regime, rows = table("logp")
    for kind, (y, mu, phi, p, *expected) in zip(regime, rows.to_numpy(), strict=True):
        got = ROW_FUNCTIONS["logpdf_with_gradient"](np.full(40, y), mu, phi, p)[:, 0]
        tolerance = 1e-11 if kind in ("p_near_1", "many_events") else 1e-12
        assert np.all(error(got, np.array(expected)) <= tolerance * np.array([1, 100, 100, 100]))


def poisson_sum(y, mu, phi, p, term):
    """The textbook series in 60 digits, over all the counts that matter."""
    y, mu, phi, p = map(mp.mpf, (y, mu, phi, p))
    rate, alpha = mu ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1)
    scale, peak = phi * (p - 1) * mu ** (p - 1), y ** (2 - p) / (phi * (2 - p))
    reach = 12 * mp.sqrt(max(peak, rate)) + 40
    counts = range(max(1, int(min(peak, rate) - reach)), int(max(peak, rate) + reach))
    weights = (mp.exp(n * mp.log(rate) - rate - mp.loggamma(n + 1)) for n in counts)
    return mp.log(
        mp.fsum(w * term(n * alpha, y / scale, y) for n, w in zip(counts, weights, strict=True))
    )


@pytest.mark.parametrize("p", [1.0002, 1.004, 1.3, 1.7, 1.995])
@pytest.mark.parametrize("unit", [1e-40, 1.0, 3e25])
@pytest.mark.parametrize(("rate", "ratio"), [(1e-6, 2e6), (0.7, 1e-9), (4.3, 9.0), (250.0, 0.83)])
def test_difficulties_in_combination(p, unit, rate, ratio):
    mu = 1.7 * unit
    y, phi = mu * ratio, mu ** (2 - p) / (rate * (2 - p))
    law = tweedie(mu, phi, p)
    with mp.workdps(60):
        density = poisson_sum(
            y, mu, phi, p, lambda a, z, y: mp.exp(a * mp.log(z) - z - mp.loggamma(a)) / y
        )
        assert error(law.logpdf(y), float(density)) < 1e-11
        if p > 1.1:  # mpmath's incomplete gamma doesn't converge at the larger shapes.
            above = poisson_sum(
                y, mu, phi, p, lambda a, z, y: mp.gammainc(a, z, mp.inf, regularized=True)
            )
            assert error(law.logsf(y), float(above)) < 1e-10


@pytest.mark.parametrize("p", [1.001, 1.4, 1.999])
@pytest.mark.parametrize("phi", [3e-8, 3e-9, 1e-14])
def test_tails_with_very_many_events_integrate_the_density(p, phi):
    law, sd = tweedie(1.0, phi, p), np.sqrt(phi)
    low, high = 1 - 1.5 * sd, 1 + 0.7 * sd
    grid = np.linspace(low, high, 2001)
    assert_allclose(
        law.cdf(high) - law.cdf(low), integrate.simpson(law.pdf(grid), x=grid), rtol=1e-9
    )
    assert_allclose(law.cdf(1.0), 0.5 + p * sd / (6 * np.sqrt(2 * np.pi)), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((1000, 1000, 0.1, 1.5), -4.948759027),
        ((1000, 1000, 0.1, 1.01), -3.256071376),
        ((6, 6, 1, 1.999), -2.790803803),
        ((2.5, 2, 1, 1.01), -4.816004276),
        ((0, 2, 2, 1.5), -1.414213562),
        ((100, 100, 0.5, 1.5), -4.030959705),
        ((1, 1, 1e-6, 1.5), 5.98881665),
        ((1, 1, 1e-300, 1.5), -0.5 * np.log(2 * np.pi * 1e-300)),
        ((0.1, 1, 10, 1.5), -3.436876491),
        ((3e-12, 2e-12, 2e-6, 1.5), 25.339253),
    ],
)
def test_cases_that_other_packages_get_wrong(arguments, expected):
    y, *parameters = arguments
    assert_allclose(tweedie(*parameters).logpdf(y), expected, rtol=2e-8)
    (mu, phi, p), h = parameters, 1e-7
    by_mu, by_phi, by_p = tweedie(mu, phi, p).logpdf_gradient(y)
    assert by_mu == pytest.approx((y - mu) / (phi * mu**p), rel=1e-10)
    for slope, (a, b) in ((by_phi * phi, (h, 0)), (by_p, (0, h))):
        up, down = (tweedie(mu, phi * np.exp(s * a), p + s * b).logpdf(y) for s in (1, -1))
        assert error(slope, (up - down) / (2 * h)) < 1e-5


@pytest.mark.parametrize("p", [1.05, 1.3, 1.6, 1.95, 2.0])
@pytest.mark.parametrize("shared", [True, False])
def test_interval_mass_and_its_gradient(p, shared):
    rng = np.random.default_rng(3)
    mu, phi, high = np.exp(rng.normal(0, [[1.2], [1.0], [1.0]], (3, 300)))
    low = high * rng.choice([0, 0.05, 0.34, 0.9], 300)
    if shared:  # As under one detection limit.
        phi, high, low = phi[:1], np.full(300, phi[0]), np.zeros(300)

    def reference(mu, phi, p):
        law = stats.gamma(1 / phi, scale=mu * phi) if p == 2 else tweedie(mu, phi, p)
        return np.log(
            np.maximum(
                np.where(low > mu, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)), 1e-300
            )
        )

    got, h = ROW_FUNCTIONS["log_mass_with_gradient"](high, mu, phi, p, low), 1e-5
    usable = reference(mu, phi, p) > -10  # Further out, the reference's own difference cancels.
    assert usable.sum() > 150
    assert_allclose(got[0][usable], reference(mu, phi, p)[usable], rtol=0, atol=1e-7)
    for slope, move in zip(got[1:], np.eye(3)[: 2 if p == 2 else 3] * h, strict=False):
        up, down = (
            reference(mu * np.exp(m[0]), phi * np.exp(m[1]), p + m[2]) for m in (move, -move)
        )
        assert error(slope, (up - down) / (2 * h))[usable].max() < 1e-4
