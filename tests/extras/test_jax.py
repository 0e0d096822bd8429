"""The JAX lowering against the reference tables, and against the numba one."""

import sys

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.sampling.jax import get_jaxified_graph, get_jaxified_logp

import zeromass as zm
from tests.distributions.test_accuracy import assert_reference_density, assert_reference_tails
from tests.distributions.test_tweedie import assert_same_posterior
from tests.extensions import Switching
from tests.helpers import sampler_target
from zeromass.distributions.jax_backend.density import log_density
from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS
from zeromass.inference import settings

pytestmark = pytest.mark.extras


def symbolic(function):
    y, *parameters = inputs = [pt.dvector() for _ in range(4)]
    return inputs, function(zm.Tweedie.dist(*parameters), y)


def density_with_jax_gradients(y, *parameters):
    inputs, logp = symbolic(pm.logp)
    function = get_jaxified_graph(inputs, [logp])
    value, pull = jax.vjp(lambda *free: function(y, *free)[0], *parameters)
    return [np.asarray(item) for item in (value, *pull(np.ones(len(y))))]


def density_with_pytensor_gradients(*values):
    inputs, logp = symbolic(pm.logp)
    outputs = [logp, *pt.grad(logp.sum(), inputs[1:])]
    return [np.asarray(item) for item in pytensor.function(inputs, outputs, mode="JAX")(*values)]


@pytest.mark.parametrize("interface", [density_with_jax_gradients, density_with_pytensor_gradients])
def test_density_and_gradients_on_every_reference_row(interface):
    assert_reference_density(interface)


@pytest.mark.parametrize("p", [1.003, 1.3, 1.98])
def test_rows_that_share_one_p(p):
    # These take the table of counts, up to its largest.
    y = (np.geomspace(0.02, 99, 200) * (2 - p)) ** (1 / (2 - p))
    got = log_density(y, 1.3 * y, np.ones(200), np.full(200, p))
    assert_allclose(got, ROW_FUNCTIONS["logpdf_with_gradient"](y, 1.3 * y, 1, p), 1e-10, 1e-11)


def test_tails_on_every_reference_row():
    inputs, tails = symbolic(lambda law, y: [pm.logcdf(law, y), pm.logccdf(law, y)])
    assert_reference_tails(pytensor.function(inputs, tails, mode="JAX"))


def test_impossible_values_and_invalid_parameters():
    rows = np.array(
        [[-1, 1, 1, 1.5], [np.inf, 1, 1, 1.5], [1, 0, 1, 1.5], [1, 1, 1, 2], [np.nan, 1, 1, 1.5]]
    )
    value, *slopes = log_density(*rows.T)
    np.testing.assert_array_equal(value, [-np.inf, -np.inf, np.nan, np.nan, np.nan])
    assert not np.any(np.array(slopes))


@pytest.mark.parametrize(
    "arguments",
    [
        {"exposure": "t", "dispersion": "~ x", "zeros": zm.GroupState(group="h")},
        {"family": "gamma", "zeros": zm.Hurdle(), "detection_limit": 1e-3},
        {"zeros": Switching(group="g", time="h")},
    ],
    ids=["state", "limit", "times"],
)
def test_the_target_is_the_same_on_both_backends(frame, arguments):
    data = frame.assign(h=frame.index // 2, y=frame["y"].where(frame["y"] > 1e-3, 0))
    model = zm.Model("y ~ x + f + (1 | g)", data, **arguments)
    target = sampler_target(model)
    point = target.start + np.random.default_rng(0).normal(0, 0.3, len(target.start))
    logp = get_jaxified_logp(model.to_pymc())
    value, gradient = jax.jit(jax.value_and_grad(lambda x: logp(target.split(x))))(point)
    assert value == pytest.approx(target.log_posterior(point)[0], abs=1e-6)
    assert_allclose(gradient, target.log_posterior(point)[1], atol=1e-6)


def test_a_model_fits_under_numpyro(frame, tmp_path):
    model = zm.Model("y ~ x + f", frame)
    fit = model.fit(500, seed=1, progress=False, nuts_sampler="numpyro")
    assert_same_posterior(fit.idata, model.fit(seed=1, progress=False).idata, None)
    logp, prior = (fit.idata["sample_stats"][name] for name in ("logp", "log_prior"))
    # The two differ by the likelihood and by the Jacobian of p, which hardly varies.
    likelihood = fit.to_arviz()["log_likelihood"]["y"].sum("row")
    assert np.std(logp - prior - likelihood) < 0.1 * np.std(logp)
    fit.save(tmp_path / "fit.nc")
    assert zm.load(tmp_path / "fit.nc").diagnostics.ok


def test_group_effects_and_priors_of_ones_own_under_numpyro(frame):
    data, priors = frame.assign(y=np.ceil(frame["y"])), {"mean_g_sd": zm.priors.HalfNormal(1)}
    model = zm.Model("y ~ x + (1 | g)", data, family="poisson", priors=priors)
    fit = model.fit(chains=2, seed=1, progress=False, nuts_sampler="numpyro")
    assert_same_posterior(
        fit.idata, model.fit(seed=1, progress=False).idata, ["mean_coef", "mean_g_sd"]
    )


def test_a_series_has_the_same_gradient_in_jax(frame):
    data = frame[:30].assign(y=np.ceil(frame["y"]), day=np.arange(30) * 3 // 2)
    model = zm.Model("y ~ ar1(day)", data, family="poisson").to_pymc()
    rng = np.random.default_rng(0)
    point = {k: v + rng.normal(0, 0.3, v.shape) for k, v in model.initial_point().items()}
    found, expected = (model.compile_dlogp(mode=mode)(point) for mode in ("JAX", "FAST_COMPILE"))
    np.testing.assert_allclose(found, expected, 1e-9)


def test_a_hand_written_model_samples_under_numpyro(frame):
    with pm.Model():
        mu, phi = pm.LogNormal("mu"), pm.LogNormal("phi")
        zm.Tweedie("y", mu, phi, pm.Uniform("p", 1.05, 1.95), observed=frame["y"])
        options = {"tune": 300, "chains": 2, "random_seed": 1, "progressbar": False}
        assert_same_posterior(
            pm.sample(nuts_sampler="numpyro", **options), pm.sample(**options), None
        )


def test_bad_requests_name_their_remedy(frame, monkeypatch):
    model = zm.Model("y ~ x", frame)
    with pytest.raises(zm.ModelError, match=r"'stan' is not known.*'nutpie', 'numpyro'"):
        model.fit(nuts_sampler="stan")
    with pytest.raises(zm.ModelError, match="cores= is an option of nutpie"):
        model.fit(nuts_sampler="numpyro", cores=2)
    monkeypatch.delitem(sys.modules, "numpyro", raising=False)
    monkeypatch.setattr(settings, "find_spec", lambda name: None)
    with pytest.raises(zm.ModelError, match=r"\[jax\]"):
        model.fit(nuts_sampler="numpyro")
