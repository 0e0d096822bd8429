"""Priors from ranges: each must put its quantiles at the ends that were asked for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from zeromass import priors


def ends(prior, prob):
    return stats.norm(prior.parameters["mu"], prior.parameters["sigma"]).interval(prob)


@pytest.mark.parametrize("prob", [0.5, 0.89, 0.999])
@pytest.mark.parametrize(
    ("link", "inverse"),
    [
        ("identity", np.asarray),
        ("log", np.exp),
        ("logit", special.expit),
        ("poisson", lambda eta: np.exp(-np.exp(np.negative(eta)))),
    ],
)
def test_a_coefficients_interval_maps_to_the_range(link, inverse, prob):
    prior = priors.coefficient_between(0.02, 0.7, link=link, prob=prob)
    assert type(prior) is priors.Normal
    assert_allclose(inverse(ends(prior, prob)), [0.02, 0.7], rtol=1e-10)


def test_a_positive_parameters_interval_is_the_range():
    prior = priors.positive_between(0.3, 12, prob=0.8)
    assert type(prior) is priors.LogNormal
    assert_allclose(np.exp(ends(prior, 0.8)), [0.3, 12], rtol=1e-10)


@pytest.mark.parametrize(("mean", "p"), [(2.5, 1.5), (1e-4, 1.1), (3e6, 1.9)])
def test_phis_interval_gives_the_range_of_zeros(mean, p):
    prior = priors.phi_for_zero_share(0.1, 0.95, mean=mean, p=p, prob=0.7)
    assert type(prior) is priors.LogNormal
    law = zm.stats.tweedie(mean, np.exp(ends(prior, 0.7)), p)
    assert_allclose(law.prob_zero(), [0.1, 0.95], rtol=1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: priors.coefficient_between(20, 60, link="logit"), "between 0 and 1, not 20"),
        (lambda: priors.coefficient_between(0.2, 1, link="poisson"), "upper must be"),
        (lambda: priors.coefficient_between(2, 2, link="log"), "must be below"),
        (lambda: priors.coefficient_between(1, np.inf, link="identity"), "finite"),
        (lambda: priors.coefficient_between(np.nan, 1, link="identity"), "finite"),
        (lambda: priors.coefficient_between("1", 2, link="log"), "finite"),
        (lambda: priors.coefficient_between(1, 2, link="probit"), "logit"),
        (lambda: priors.positive_between(0, 2), "above 0"),
        (lambda: priors.positive_between(1, 2, prob=89), "prob"),
        (lambda: priors.phi_for_zero_share(0.2, 0.6, mean=0), "mean must be"),
        (lambda: priors.phi_for_zero_share(0.2, 0.6, mean=1, p=2), "between 1 and 2"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(zm.ModelError, match=message):
        make()
