import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from tests.strategies import logs
from zeromass.distributions.kernel.draws import draw_counts
from zeromass.stats import tweedie

POWERS = st.floats(1.01, 1.99)
EXTREME_POWERS = st.one_of(
    POWERS, logs(-15, -1).map(lambda x: 1 + x), logs(-15, -1).map(lambda x: 2 - x)
)


def test_the_atom_is_not_treated_as_continuous():
    law = tweedie(2, 2, 1.5)
    assert_allclose(law.cdf([-1, 0, 1, np.inf]), [0, 0.243116734, 0.460153299, 1], rtol=2e-9)
    assert_allclose(
        law.ppf([0, 0.2, 0.5, 0.9, 1]), [0, 0, 1.215287493, 5.237579185, np.inf], rtol=1e-9
    )
    assert law.ppf(law.cdf(0)) == 0


@pytest.mark.parametrize(
    ("mean", "share", "expected"),
    [
        (2, 0.6, (0.5108256, 5.5369719, 15.660922, 5, 24.152304)),
        (120, 0.4, (0.9162907, 23.910427, 31431.072, 200, 36385.120)),
    ],
)
def test_from_zero_fraction(mean, share, expected):
    law = tweedie.from_zero_fraction(mean, share, 1.5)
    assert_allclose(
        (law.rate, law.phi, law.var(), law.mean_if_positive(), law.var_if_positive()),
        expected,
        rtol=1e-7,
    )
    assert law.prob_zero() == pytest.approx(share)


def test_compound_parameters_in_both_directions():
    law = tweedie(10, 0.8, 1.5)
    assert_allclose([law.rate, law.prob_zero()], [7.9056942, 0.00036863847], rtol=1e-7)
    back = tweedie.from_compound(law.rate, law.shape, law.scale)
    assert_allclose([back.mu, back.phi, back.p], [10, 0.8, 1.5])


@pytest.mark.parametrize("p", [1.1, 1.5, 1.8])
def test_the_density_integrates_to_the_moments(p):
    law, t = tweedie(1.3, 1.7, p), np.linspace(-130, 5, 40_001)
    raw = [integrate.simpson(np.exp(law.logpdf(np.exp(t)) + (k + 1) * t), x=t) for k in range(3)]
    assert_allclose(
        [raw[0] + law.prob_zero(), raw[1], raw[2] - raw[1] ** 2],
        [1, law.mean(), law.var()],
        rtol=1e-8,
    )
    assert_allclose(raw[2] / raw[0] - (raw[1] / raw[0]) ** 2, law.var_if_positive(), rtol=1e-8)


@pytest.mark.parametrize(
    "parameters", [(2, 2, 1.5), (0.1, 30, 1.05), (5, 0.5, 1.95), (1, 1e-12, 1.3)]
)
def test_draws_follow_the_distribution(parameters):
    law = tweedie(*parameters)
    draws = law.rvs(4000, random_state=1)
    randomised = np.where(draws == 0, np.random.default_rng(2).random(4000), 1) * law.cdf(draws)
    assert stats.kstest(randomised, "uniform").pvalue > 1e-3
    assert stats.kstest(law.sf(law.rvs_if_positive(4000, 1)) / law.sf(0), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("rate", [1e-300, 0.02, 1.5, 9.0, 11.9, 40.0])
@pytest.mark.parametrize("positive", [False, True])
def test_counts_are_poisson_on_each_route(rate, positive):
    rng, law = np.random.default_rng(0), stats.poisson(rate)
    counts = draw_counts(rng, np.full(100_000, rate), positive)
    above = law.sf(counts) + rng.random(len(counts)) * law.pmf(counts)
    assert stats.kstest(above / (-np.expm1(-rate) if positive else 1), "uniform").pvalue > 1e-3


def test_tiny_amounts_are_not_drawn_as_zeros():
    law = tweedie(1, 1000, 1.999)
    assert np.mean(law.rvs(20_000, random_state=0) == 0) == pytest.approx(
        law.prob_zero(), abs=0.015
    )


def test_scipy_conventions():
    law = tweedie([-1, 1, 1, 1, np.nan], [1, 0, 1, 1, 1], [1.5, 1.5, 2, 1.5, 1.5])
    for values in (
        law.logpdf(1),
        law.cdf(1),
        law.sf(0),
        law.ppf(0.5),
        law.mean(),
        law.var(),
        law.prob_zero(),
        law.var_if_positive(),
    ):
        assert np.isnan(values).tolist() == [True, True, True, False, True]
    with pytest.raises(ValueError, match="1 < p < 2"):
        law.rvs()
    law = tweedie(1, 1, 1.5)
    assert_allclose(law.logpdf([-1, np.inf, np.nan]), [-np.inf, -np.inf, np.nan])
    assert np.isnan(law.ppf([-0.1, 1.1, np.nan])).all()
    assert isinstance(law.cdf(1), float)
    assert law.logpdf([]).shape == (0,)
    mu, p = np.array([[1], [2]]), np.array([1.2, 1.4, 1.6])
    draws = tweedie(mu, 1, p).rvs((4000, 2, 3), random_state=0)
    assert draws.shape == (4000, 2, 3)
    assert np.all(np.abs(draws.mean(axis=0) - mu) < 4.5 * np.sqrt(mu**p / 4000))
    zero = np.exp(-(mu ** (2 - p)) / (2 - p))
    assert np.all(np.abs(np.mean(draws == 0, axis=0) - zero) < 4.5 * np.sqrt(zero / 4000))


@given(logs(-3, 3), logs(-2, 2), logs(-2, 2), POWERS, logs(-30, 30))
def test_a_change_of_units(y, mu, phi, p, unit):
    law, scaled = tweedie(mu, phi, p), tweedie(mu * unit, phi * unit ** (2 - p), p)
    assert_allclose(scaled.logpdf(y * unit) + np.log(unit), law.logpdf(y), rtol=1e-9, atol=1e-9)
    assert_allclose(scaled.logsf(y * unit), law.logsf(y), rtol=1e-9, atol=1e-9)


@given(logs(-100, -0.01), logs(-3, 3), logs(-6, 3), POWERS)
def test_quantiles_invert_the_tails(tail, mu, phi, p):
    law = tweedie(mu, phi, p)
    if tail < law.sf(1e-300):
        assert_allclose(law.logsf(law.isf(tail)), np.log(tail), rtol=1e-8, atol=1e-9)
    if tail > law.cdf(1e-300):
        assert_allclose(law.logcdf(law.ppf(tail)), np.log(tail), rtol=1e-8, atol=1e-9)


@given(
    logs(-300, 300),
    logs(-300, 300),
    logs(-300, 300),
    EXTREME_POWERS,
    st.floats(0, 1),
    st.booleans(),
)
def test_any_valid_input_gives_an_answer(y, mu, phi, p, q, at_mean):
    law, y = tweedie(mu, phi, p), mu if at_mean else y
    assert law.logpdf(y) < np.inf
    assert law.cdf(y) + law.sf(y) == pytest.approx(1, abs=1e-9)
    assert law.ppf(q) >= 0
    assert law.rvs(random_state=0) >= 0


@pytest.mark.parametrize("p", [1.01, 1.05, 1.2, 1.5, 1.8, 1.99])
def test_many_rows_give_what_each_gives_alone(p):
    rng = np.random.default_rng(0)
    mu, phi = np.exp(rng.normal(size=(2, 20_000)))
    y = tweedie(mu, phi, p).rvs(random_state=rng)
    y[:2] = 1e-300, 1e30
    together = tweedie(mu, phi, p)
    alone = [tweedie(mu[i], phi[i], p) for i in range(300)]
    assert_allclose(
        together.logpdf(y)[:300],
        [law.logpdf(v) for law, v in zip(alone, y, strict=False)],
        1e-12,
        1e-12,
    )
    slopes = [law.logpdf_gradient(v) for law, v in zip(alone, y, strict=False)]
    assert_allclose(np.transpose(together.logpdf_gradient(y))[:300], slopes, 1e-10, 1e-9)
