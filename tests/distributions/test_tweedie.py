"""zm.Tweedie inside PyMC."""

import pickle

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.logprob.utils import ParameterValueError
from pytensor.graph import vectorize_graph
from scipy import stats

import zeromass as zm
from tests.helpers import numerical_gradient
from zeromass.stats import tweedie

QUICK = {"mode": "FAST_COMPILE"}
X = np.linspace(-1, 1, 300)
Y = tweedie(np.exp(0.5 + X), 1.5, 1.4).rvs(random_state=0)


def regression():
    with pm.Model(coords={"day": range(len(X))}) as model:
        x, beta = pm.Data("x", X, dims="day"), pm.Normal("beta", shape=2)
        phi, p = pm.LogNormal("phi"), pm.Uniform("p", 1.05, 1.95)
        zm.Tweedie(
            "y", pt.exp(beta[0] + beta[1] * x), phi, p, observed=Y, shape=x.shape, dims="day"
        )
    return model


@pytest.fixture(scope="module")
def sampled():
    model = regression()
    return model, pm.sample(
        500, chains=2, model=model, nuts_sampler="nutpie", random_seed=1, progressbar=False
    )


def assert_same_posterior(one, other, names):
    a, b = (az.summary(idata, var_names=names, round_to="none") for idata in (one, other))
    for column in ("mean", "sd"):
        noise = np.hypot(a[f"mcse_{column}"], b[f"mcse_{column}"])
        assert np.all(np.abs(a[column] - b[column]) < 4 * noise)


@pytest.mark.slow
def test_both_samplers_agree_and_recover_the_truth(sampled):
    model, idata = sampled
    own = pm.sample(
        500,
        tune=400,
        chains=2,
        cores=2,
        model=model,
        nuts_sampler="pymc",
        random_seed=1,
        progressbar=False,
    )
    assert_same_posterior(idata, own, ["beta", "phi", "p"])
    summary = az.summary(idata, var_names=["beta", "phi", "p"], round_to="none")
    assert np.all(np.abs(summary["mean"] - [0.5, 1, 1.5, 1.4]) < 3.5 * summary["sd"])


def test_log_likelihood_predictive_draws_and_checks(sampled):
    model, idata = sampled
    idata = pm.compute_log_likelihood(idata.copy(), model=model, progressbar=False)
    one = idata.posterior.isel(chain=1, draw=7)
    law = tweedie(
        np.exp(one["beta"].values @ [np.ones(len(X)), X]), one["phi"].item(), one["p"].item()
    )
    assert_allclose(idata.log_likelihood["y"].isel(chain=1, draw=7), law.logpdf(Y), rtol=1e-10)
    pm.sample_posterior_predictive(
        idata, model, extend_inferencedata=True, random_seed=1, progressbar=False
    )
    check = zm.check(idata, "y", group=np.arange(len(X)) % 50, by="x")
    assert check.table.loc["zeros", "observed"] == np.sum(Y == 0)
    assert check.table.loc["zeros", "expected"] == pytest.approx(
        (idata.posterior_predictive["y"] == 0).sum("day").mean()
    )
    assert check.passed
    assert "all_zero_groups" in check.table.index
    with pytest.raises(zm.DataError, match="Did you mean 'y'"):
        zm.check(idata, "Y")


def test_new_data_and_prior_draws(sampled):
    with regression():
        prior = pm.sample_prior_predictive(5, random_seed=1)
        pm.set_data({"x": [-1.0, 1.0]}, coords={"day": [0, 1]})
        new = pm.sample_posterior_predictive(
            sampled[1], predictions=True, random_seed=1, progressbar=False
        )
    assert_allclose(new.predictions["y"].mean(("chain", "draw")), np.exp([-0.5, 1.5]), rtol=0.3)
    assert prior.prior_predictive["y"].shape == (1, 5, 300)
    for at, x, drawn in (
        (prior.prior, X, prior.prior_predictive),
        (sampled[1].posterior, [-1.0, 1.0], new.predictions),
    ):
        mu, y = np.exp(at["beta"].to_numpy() @ [np.ones(len(x)), x]), drawn["y"].to_numpy()
        below = tweedie(mu, *(at[name].to_numpy()[..., None] for name in ("phi", "p"))).cdf(y)
        below *= np.where(y == 0, np.random.default_rng(0).random(y.shape), 1)
        assert stats.kstest(below.ravel(), "uniform").pvalue > 1e-3


@pytest.mark.slow
def test_summing_out_the_counts_gives_the_augmented_models_posterior():
    y = tweedie(2.0, 2.0, 1.5).rvs(25, random_state=2)
    positive = y[y > 0]

    def parameters():
        return (
            pm.LogNormal("mu", 0.5, 0.5),
            pm.LogNormal("phi", 0.5, 0.5),
            pm.Uniform("p", 1.3, 1.7),
        )

    options = {"chains": 2, "random_seed": 1, "progressbar": False, "cores": 1}
    with pm.Model():
        zm.Tweedie("y", *parameters(), observed=y)
        summed = pm.sample(2000, **options)
    with pm.Model():
        mu, phi, p = parameters()
        rate = mu ** (2 - p) / (phi * (2 - p))
        pm.Poisson("no_events", rate, observed=np.zeros(np.sum(y == 0), int))
        counts = pm.Poisson("counts", rate, shape=len(positive), initval=np.full(len(positive), 2))
        pm.Gamma(
            "amounts",
            counts * (2 - p) / (p - 1),
            1 / (phi * (p - 1) * mu ** (p - 1)),
            observed=positive,
        )
        augmented = pm.sample(
            2500, nuts_sampler="pymc", compute_convergence_checks=False, **options
        )
    assert_same_posterior(summed, augmented, ["mu", "phi", "p"])


def test_pickling():
    law = pickle.loads(pickle.dumps(zm.Tweedie.dist(2, 2, 1.5)))
    assert pm.logp(law, 0).eval(**QUICK) == pytest.approx(-np.sqrt(2))
    model, copy = regression(), cloudpickle.loads(cloudpickle.dumps(regression()))
    assert copy.compile_logp(**QUICK)(model.initial_point()) == model.compile_logp(**QUICK)(
        model.initial_point()
    )


def test_broadcasting_and_its_gradient():
    y, mu, phi = np.array([0.0, 0.4, 3.0]), pt.dcol(), pt.dscalar()
    p, means = np.array([1.2, 1.5, 1.8]), np.array([[0.5], [2.0]])
    logp = pm.logp(zm.Tweedie.dist(mu, phi, p), y)
    law, at = tweedie(means, 1.3, p), {mu: means, phi: 1.3}
    assert_allclose(logp.eval(at), law.logpdf(y))
    assert_allclose(
        pt.grad(logp.sum(), mu).eval(at, **QUICK)[:, 0], law.logpdf_gradient(y)[0].sum(axis=1)
    )
    assert_allclose(pt.grad(logp.sum(), phi).eval(at, **QUICK), law.logpdf_gradient(y)[1].sum())
    batched = vectorize_graph(logp, {phi: pt.as_tensor(np.array([1.3, 2.0]))})
    assert_allclose(batched.eval({mu: means}, **QUICK)[1], tweedie(means, 2.0, p).logpdf(y))


@pytest.mark.parametrize("name", ["logp", "logcdf", "logccdf"])
def test_gradients_in_the_value_and_all_parameters(name):
    point = pt.dvector()
    value = getattr(pm, name)(
        zm.Tweedie.dist(point[1], point[2], point[3]), point[0] * np.array([0.1, 1, 8])
    ).sum()
    at = np.array([0.8, 1.7, 1.2, 1.45])
    expected = numerical_gradient(lambda x: value.eval({point: x}, **QUICK), at)
    assert_allclose(pt.grad(value, point).eval({point: at}, **QUICK), expected, rtol=1e-5)


def test_censoring():
    recorded = np.maximum(Y, 0.5)
    with pm.Model() as model:
        mu, phi, p = pm.LogNormal("mu"), pm.LogNormal("phi"), pm.Uniform("p", 1.05, 1.95)
        pm.Censored("y", zm.Tweedie.dist(mu, phi, p), lower=0.5, upper=None, observed=recorded)
    law, point = tweedie(1.0, 1.0, 1.5), {"mu_log__": 0.0, "phi_log__": 0.0, "p_interval__": 0.0}
    expected = np.where(Y <= 0.5, law.logcdf(0.5), law.logpdf(Y)).sum()
    assert model.compile_logp(model.observed_RVs, **QUICK)(point) == pytest.approx(expected)
    logp = model.compile_logp(**QUICK)
    slopes = numerical_gradient(lambda x: logp(dict(zip(point, x, strict=True))), np.zeros(3))
    assert_allclose(model.compile_dlogp()(point), slopes, rtol=1e-6)


def test_draws_and_quantiles():
    law = tweedie(2, 2, 1.5)
    draws = pm.draw(zm.Tweedie.dist(2, 2, 1.5, shape=20_000), random_seed=1)
    assert stats.binomtest(int(np.sum(draws == 0)), 20_000, law.prob_zero()).pvalue > 1e-3
    assert stats.kstest(1 - law.sf(draws[draws > 0]) / law.sf(0), "uniform").pvalue > 1e-3
    quantiles = pm.icdf(zm.Tweedie.dist(2, 2, 1.5), [0.2, 0.5, 0.9, 1.5]).eval(**QUICK)
    assert_allclose(quantiles, [0, 1.215287493, 5.237579185, np.nan])


@pytest.mark.parametrize(
    "parameters", [(0, 1, 1.5), (-1, 1, 1.5), (1, 0, 1.5), (1, 1, 1), (1, 1, 2), (np.inf, 1, 1.5)]
)
def test_invalid_parameters(parameters):
    for function in (pm.logp, pm.logcdf, pm.icdf):
        with pytest.raises(ParameterValueError):
            function(zm.Tweedie.dist(*parameters), 0.5).eval(**QUICK)
    with pm.Model() as model:
        zm.Tweedie("y", *parameters, observed=[0.0, 1.0])
    assert model.compile_logp(**QUICK)({}) == -np.inf
