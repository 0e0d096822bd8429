"""The point mass inside PyMC's wrappers: each gives the right value, or is refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.distributions.mixture import _Hurdle
from scipy import stats

import zeromass as zm
from tests.helpers import numerical_gradient
from zeromass.stats import tweedie

QUICK = {"mode": "FAST_COMPILE"}
LAW, OTHER, ZERO = tweedie(2, 2, 1.5), tweedie(1, 3, 1.2), np.exp(-np.sqrt(2))
F, PDF, HALVES = LAW.cdf, LAW.pdf, [0.5, 0.5]

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def law(mu=2.0, **keywords):
    return zm.Tweedie.dist(mu, 2, 1.5, **keywords)


def custom(function):
    return pm.CustomDist.dist(dist=lambda size: function(law(size=size)))


def mixture(*components):
    return pm.Mixture.dist(HALVES, components)


# Each wrapper's probability at 0, and its density or probability at 1.
RIGHT = {
    "truncated at 0": (lambda: pm.Truncated.dist(law(), 0, 5), 0, PDF(1) / (F(5) - ZERO)),
    "truncated above 0": (lambda: pm.Truncated.dist(law(), 0.5), 0, PDF(1) / (1 - F(0.5))),
    "truncated above": (lambda: pm.Truncated.dist(law(), upper=5), ZERO / F(5), PDF(1) / F(5)),
    "truncated below 0": (lambda: pm.Truncated.dist(law(), -1, 5), ZERO / F(5), PDF(1) / F(5)),
    "censored at 0": (lambda: pm.Censored.dist(law(), 0, 1), ZERO, 1 - F(1)),
    "censored to 0": (lambda: pm.Censored.dist(law(), None, 0), 1, 0),
    "scaled": (lambda: 10 * law(), ZERO, PDF(0.1) / 10),
    "divided": (lambda: law() / 4, ZERO, PDF(4) * 4),
    "shifted": (lambda: law() + 1, 0, ZERO),
    "scaled and shifted": (lambda: 10 * law() + 1, 0, ZERO),
    "custom": (lambda: custom(lambda y: 10 * y), ZERO, PDF(0.1) / 10),
    "custom, truncated": (
        lambda: pm.Truncated.dist(custom(lambda y: 10 * y), 0),
        0,
        PDF(0.1) / 10 / (1 - ZERO),
    ),
    "rounded": (lambda: pt.round(law()), F(0.5), F(1.5) - F(0.5)),
    "rounded up": (lambda: pt.ceil(law()), ZERO, F(1) - ZERO),
    "above 0": (lambda: law() > 0, ZERO, 1 - ZERO),
    "at least 1": (lambda: law() >= 1, F(1), 1 - F(1)),
    "mixed with a density": (
        lambda: mixture(law(), pm.Exponential.dist(1)),
        ZERO / 2,
        (PDF(1) + np.exp(-1)) / 2,
    ),
    "mixed with its positives": (
        lambda: mixture(pm.Truncated.dist(law(), 0), law()),
        ZERO / 2,
        PDF(1) * (1 + 1 / (1 - ZERO)) / 2,
    ),
    "two Tweedies": (
        lambda: mixture(law(), zm.Tweedie.dist(1, 3, 1.2)),
        (ZERO + OTHER.prob_zero()) / 2,
        (PDF(1) + OTHER.pdf(1)) / 2,
    ),
    "Tweedies on an axis": (
        lambda: pm.Mixture.dist(HALVES, zm.Tweedie.dist([2, 1], [2, 3], [1.5, 1.2])),
        (ZERO + OTHER.prob_zero()) / 2,
        (PDF(1) + OTHER.pdf(1)) / 2,
    ),
    "inflated": (lambda: mixture(pm.DiracDelta.dist(0.0), law()), (1 + ZERO) / 2, PDF(1) / 2),
    "a hurdle": (
        lambda: mixture(pm.DiracDelta.dist(0.0), pm.Truncated.dist(law(), 0)),
        0.5,
        PDF(1) / (1 - ZERO) / 2,
    ),
    "mixed with a hurdle": (
        lambda: mixture(law(), pm.HurdleGamma.dist(0.7, 1, 1)),
        (ZERO + 0.3) / 2,
        (PDF(1) + 0.7 * np.exp(-1)) / 2,
    ),
    "nested": (
        lambda: mixture(mixture(custom(lambda y: 10 * y), pm.HalfNormal.dist()), pm.Normal.dist()),
        ZERO / 4,
        PDF(0.1) / 40 + stats.norm.pdf(1),
    ),
    "censored, then mixed": (
        lambda: mixture(pm.Censored.dist(law(), None, 5), pm.Exponential.dist(1)),
        ZERO / 2,
        (PDF(1) + np.exp(-1)) / 2,
    ),
    "no Tweedie": (
        lambda: mixture(pm.Truncated.dist(pm.Exponential.dist(1), 0), pm.Exponential.dist(2)),
        1.5,
        np.exp(-1) / 2 + np.exp(-2),
    ),
}
REFUSED = {
    "negated": lambda: -law(),
    "root": lambda: pt.sqrt(law()),
    "log": lambda: pt.log(law() + 0.1),
    "maximum": lambda: law(shape=3).max(),
    "minimum": lambda: law(shape=3).min(),
    "rounded down": lambda: pt.floor(law()),
    "at least 0": lambda: law() >= 0,
    "custom": lambda: custom(pt.sqr),
    "scaled mixture": lambda: 10 * mixture(law(), law()),
    "shifted, then mixed": lambda: mixture(custom(lambda y: y + 1), law()),
    "shifted, then truncated": lambda: pm.Truncated.dist(custom(lambda y: y + 1), 1),
    "mixed with an unknown": lambda: mixture(law(), pm.Censored.dist(pm.Normal.dist(), 0, None)),
    "in a hurdle": lambda: _Hurdle._create(name=None, nonzero_p=0.5, nonzero_dist=law()),
}


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.slow
def test_a_wrapper_gives_the_right_probability(name):
    make, *expected = RIGHT[name]
    variable = make()
    value = variable.type()
    logp = pm.logp(variable, value)
    got = [logp.eval({value: np.array(y, value.dtype)}, **QUICK) for y in (0, 1)]
    assert_allclose(np.exp(got), expected, rtol=1e-7)


@pytest.mark.parametrize("name", REFUSED)
def test_a_wrapper_that_would_be_wrong_is_refused(name):
    with pytest.raises(zm.ModelError, match="point mass"):
        pm.logp(REFUSED[name](), 0)


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: pm.Truncated.dist(law(), 0, 5, shape=2000), 0),
        (lambda: pm.Truncated.dist(law(), upper=5, shape=2000), ZERO / F(5)),
        (lambda: pt.sqrt(law(shape=2000)), ZERO),
    ],
)
def test_forward_draws_have_that_share_of_zeros(make, share):
    draws = pm.draw(make(), random_seed=1, **QUICK)
    assert stats.binomtest(int(np.sum(draws == 0)), 2000, share).pvalue > 1e-3


@pytest.mark.slow
def test_wrappers_in_a_model_have_the_right_gradient():
    y = np.array([0, 0, 0.4, 3])
    with pm.Model() as model:
        mu, scale = pm.LogNormal("mu"), pm.LogNormal("scale")
        pm.CustomDist("a", mu, scale, dist=lambda m, c, size: c * law(m, size=size), observed=y)
        pm.Mixture("b", [0.3, 0.7], [law(mu), pm.Gamma.dist(0.5, 1 / scale)], observed=y)
        pm.Truncated("c", law(mu), lower=0, upper=5, observed=y[2:])
        zm.Tweedie("d", mu, 2, 1.5, observed=pm.Data("y", y))

    def likelihood(point):
        (mu, scale), positive = np.exp(point), y[2:]
        base = tweedie(mu, 2, 1.5)
        mixed = 0.3 * base.pdf(positive) + 0.7 * stats.gamma.pdf(positive, 0.5, scale=scale)
        truncated = base.pdf(positive) / (base.cdf(5) - base.cdf(0))
        positives = base.pdf(positive / scale) / scale * mixed * truncated * base.pdf(positive)
        return np.log(positives).sum() + 2 * np.log(0.3 * base.prob_zero() ** 3)

    point, total = np.array([0.3, 0.8]), model.logp(model.observed_RVs)
    outputs = pt.stack([total, *pt.grad(total, model.value_vars)])
    got = outputs.eval(dict(zip(model.value_vars, point, strict=True)), **QUICK)
    assert_allclose(got, [likelihood(point), *numerical_gradient(likelihood, point)], rtol=1e-6)


def choice(other, flag):
    def dist(flag, size):
        return pt.switch(flag, law(size=size), other(size=size))

    return pm.CustomDist("y", flag, dist=dist, observed=[0.0, 0.0])


def test_a_choice_by_a_random_variable_needs_point_masses_on_both_sides():
    with pm.Model() as model:
        choice(pm.HalfNormal.dist, np.array([True, False]))
    assert model.compile_logp(**QUICK)({}) == pytest.approx(np.log(ZERO * 2 * stats.norm.pdf(0)))
    with pm.Model() as model:
        choice(law, pm.Bernoulli("z", 0.5, shape=2))
    assert model.compile_logp(**QUICK)({"z": [0, 1]}) == pytest.approx(2 * np.log(ZERO / 2))
    with pm.Model() as model:
        choice(pm.HalfNormal.dist, pm.Bernoulli("z", 0.5, shape=2))
    with pytest.raises(zm.ModelError, match=r"Use pm\.Mixture"):
        model.logp()


def test_a_shift_that_is_estimated_is_refused():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("c"), dist=lambda c, size: c + law(size=size), observed=[1.0])
    with pytest.raises(zm.ModelError, match="point mass"):
        model.logp()


VARIABLES = {
    "plain": lambda **k: zm.Tweedie("y", 2, 2, 1.5, **k),
    "censored": lambda **k: pm.Censored("y", law(), None, 5, **k),
    "truncated": lambda **k: pm.Truncated("y", law(), upper=5, **k),
    "mixed": lambda **k: pm.Mixture("y", HALVES, [law(), law(1)], **k),
    "custom": lambda **k: pm.CustomDist("y", dist=lambda size: 10 * law(size=size), **k),
}


@pytest.mark.filterwarnings("ignore:`find_MAP`:FutureWarning")
@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.parametrize("observed", [None, np.array([0.0, np.nan, 1.0])], ids=["free", "missing"])
def test_no_method_moves_a_variable_that_holds_the_mass(name, observed):
    with pm.Model():
        VARIABLES[name](observed=observed)
        for method in (pm.sample, pm.Metropolis, pm.find_MAP):
            with pytest.raises(zm.ModelError, match=r"'y(_unobserved)?' holds a Tweedie"):
                method()


def test_a_free_variable_without_the_mass_is_allowed():
    with pm.Model() as model:
        pm.Truncated("y", law(), lower=0.5, default_transform=None)
    assert model.compile_logp(**QUICK)({"y": 1}) == pytest.approx(np.log(PDF(1) / (1 - F(0.5))))


def test_a_generative_model_is_drawn_forward_and_then_observed():
    with pm.Model() as model:
        zm.Tweedie("y", 2, 2, 1.5, shape=2)
    prior = pm.sample_prior_predictive(500, model, compile_kwargs=QUICK, random_seed=1).prior
    assert stats.binomtest(int((prior["y"] == 0).sum()), 1000, ZERO).pvalue > 1e-3
    observed = pm.observe(model, {"y": [0.0, 1.0]})
    assert observed.compile_logp(**QUICK)({}) == pytest.approx(np.log(ZERO * PDF(1)))
