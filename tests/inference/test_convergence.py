"""R-hat and ESS of every parameter against ArviZ's, their limits, and hits of the tree's depth."""

import json

import arviz as az
import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import zeromass as zm
from zeromass.inference import diagnostics, sampling
from zeromass.inference.convergence import convergence
from zeromass.inference.diagnostics import diagnose
from zeromass.io.inference_data import with_current_statistics

QUIET = {"seed": 1, "progress": False}


def chains(shape, correlation, seed=0):
    """Return stationary autoregressions of variance 1, by (chain, draw, parameter)."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def diagnosed(fit, name, values):
    posterior = xr.Dataset(
        {name: (("chain", "draw", "g"), values)}, {"g": range(values.shape[2])}, {"complete": 1}
    )
    return diagnose(fit._spec, posterior, xr.Dataset())


@pytest.fixture(scope="module")
def fit():
    return zm.Model("y ~ 1", {"y": [0, 3, 1, 4]}, family="poisson").fit(**QUIET)


@settings(max_examples=40)
@given(
    st.tuples(st.integers(2, 5), st.integers(4, 300), st.just(3)),
    st.floats(-0.95, 0.999),
    st.sampled_from([12, 1, 0]),
    st.integers(0, 2**31),
)
@example((4, 1000, 33), 0.5, 12, 0)
def test_the_statistics_are_arvizs(shape, correlation, digits, seed):
    values = chains(shape, correlation, seed).round(digits)
    data = xr.Dataset({"x": (("chain", "draw", "k"), values)})
    with np.errstate(all="ignore"):
        expected = az.rhat(data), az.ess(data, method="bulk"), az.ess(data, method="tail")
    assert_allclose(convergence(values), [own["x"] for own in expected], rtol=1e-8)


def test_a_stuck_or_missing_parameter_is_named(fit):
    for value in (1.0, np.nan):
        values = chains((4, 1000, 5), 0)
        values[..., 3] = value
        assert "disagree about a_effect[3]" in diagnosed(fit, "a_effect", values).problems[0]


def test_a_lone_chain_is_judged_by_its_halves(fit):
    values = chains((1, 4000, 1), 0)
    assert diagnosed(fit, "a", values).ok
    values[0, :2000] += 0.5
    assert "disagree" in diagnosed(fit, "a", values).problems[0]


@pytest.mark.parametrize(
    ("draws", "shift", "scale"), [(1000, 0.6, 1), (500, 0.8, 1), (1000, 0, 2), (1000, 0, 0.4)]
)
def test_one_unmixed_effect_is_found_among_many_that_pass(fit, draws, shift, scale):
    values = chains((4, 1000, 500), 0.62)
    sound = diagnosed(fit, "a_effect", values)
    assert sound.r_hat > 1.01
    assert sound.ok
    assert not sound.longer_would_help
    assert "within what chance gives" in repr(sound)
    assert not diagnosed(fit, "a_coef", values).ok
    values[2, :draws, 321] = shift + scale * values[2, :draws, 321]
    found = diagnosed(fit, "a_effect", values)
    assert "disagree about a_effect[321]" in found.problems[0]
    assert found.longer_would_help


def test_hits_of_the_maximum_depth_are_counted_before_thinning(fit, monkeypatch, tmp_path):
    assert fit.diagnostics.maxdepth_hits == 0
    assert "tree depth" not in repr(fit.diagnostics)
    runs, run_nuts = [], sampling.run_nuts
    monkeypatch.setattr(
        sampling,
        "run_nuts",
        lambda *given, **more: runs.append(run_nuts(*given, **more)) or runs[-1],
    )
    monkeypatch.setattr(diagnostics, "MOST_RHAT", 0.9)  # So that it runs longer, and thins.
    with pytest.warns(zm.FitWarning, match="disagree"):
        cut = fit.model.fit(500, maxdepth=1, **QUIET)
    statistics, thin = runs[-1][1], cut.idata["sample_stats"].attrs["thinning"]
    hits = statistics["maxdepth_reached"].to_numpy().reshape(4, 500, thin)
    assert thin > 1
    assert np.all(statistics["depth"].to_numpy()[hits.reshape(4, -1)] == 1)
    assert cut.diagnostics.maxdepth_hits == hits.any(axis=2).sum() > hits[..., 0].sum()
    cut.save(tmp_path / "fit.nc")
    assert "of 2,000 draws hit the maximum tree depth" in repr(zm.load(tmp_path / "fit.nc"))


def test_hits_are_read_from_the_steps_of_an_earlier_numpyro_fit(fit):
    steps = np.resize([3, 4, 6, 7], (4, 1000))
    stored = {"settings": json.dumps({"options": {"maxdepth": 3}})}
    old = fit.idata.copy()
    old["sample_stats"] = xr.Dataset({"n_steps": (("chain", "draw"), steps)}, attrs=stored)
    assert zm.Fit(fit.model, with_current_statistics(old)).diagnostics.maxdepth_hits == 1000


@pytest.mark.extras
def test_numpyro_reports_hits_of_the_maximum_depth(fit):
    cut = fit.model.fit(nuts_sampler="numpyro", maxdepth=2, **QUIET)
    statistics = cut.idata["sample_stats"]
    assert statistics["tree_depth"].max() == 2
    assert 0 < (statistics["n_steps"] == 3).sum() <= cut.diagnostics.maxdepth_hits < 4000
