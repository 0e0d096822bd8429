"""Refits: their scores, their settings, their cache and how they stop."""

import json
import signal
from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.comparison.exact import with_repeats
from zeromass import model as model_module
from zeromass.checks import checking
from zeromass.comparison import refits
from zeromass.comparison.units import Units
from zeromass.inference import settings

QUIET = {"seed": 1, "progress": False}
Y = np.random.default_rng(0).poisson(3, 120)


def counts(data=None, **arguments):
    """Return a model whose held-out scores are negative binomial probabilities."""
    flat = {"mean_coef": zm.priors.Normal(0, 1e3)}
    data = {"y": Y} if data is None else data
    return zm.Model("y ~ 1", data, family="poisson", priors=flat, **arguments)


@pytest.fixture(scope="module")
def fit():
    return counts().fit(500, **QUIET)


@pytest.fixture
def runs(monkeypatch):
    """The settings of each refit."""
    seen, sample = [], refits.sample
    monkeypatch.setattr(refits, "sample", lambda spec, own: seen.append(own) or sample(spec, own))
    return seen


@pytest.mark.parametrize(("threshold", "method"), [(120, "laplace"), (121, "auto")])
@pytest.mark.parametrize("repeats", [None, "n"])
def test_kfold_is_exact_by_either_method(monkeypatch, runs, threshold, method, repeats):
    monkeypatch.setattr(refits, "_LAPLACE_FROM", threshold)
    data = pd.DataFrame({"half": np.arange(120) // 60, "y": Y})
    model = counts(with_repeats(data) if repeats else data, repeats=repeats)
    sums = Y.reshape(2, 60).sum(axis=1)
    exact = [
        stats.nbinom(other, 0.5).logpmf(own) + stats.multinomial(own, [1 / 60] * 60).logpmf(y)
        for own, other, y in zip(sums, sums[::-1], Y.reshape(2, 60), strict=True)
    ]
    assert_allclose(model.fit(**QUIET).kfold(2, "half").elpd_i, exact, atol=0.15)
    assert [run.method for run in runs] == [method] * 2


@pytest.mark.parametrize(
    "arguments",
    [
        {"family": "tweedie"},
        {"family": "gamma", "zeros": zm.Hurdle("~ 1")},
        {"family": "poisson", "zeros": zm.GroupState(group="g")},
    ],
    ids=lambda arguments: arguments["family"],
)
def test_evidence_transport_and_bridge_agree_with_importance_sampling_where_it_holds(
    frame, arguments
):
    data = frame.assign(y=frame["y"].round() * (frame["g"] > 5), x=frame["x"] > 0)
    fit = zm.Model("y ~ x", with_repeats(data[["y", "x", "g"]]), repeats="n", **arguments).fit(
        **QUIET
    )
    spec, refitter = fit._spec, refits.Refitter(None, "nuts", False)
    units, held = Units.of(spec, None), np.array([0, np.argmax(spec.rows.y == 3)])
    expected = fit.loo(max_refits=0).elpd_i.to_numpy()[np.searchsorted(units.reported, held)]
    assert_allclose(refitter.by_evidence(spec, units, held, 1), expected, atol=0.15)
    assert_allclose(refitter.by_transport(fit._draws, units, held), expected, atol=0.03)
    assert_allclose(refitter.by_bridge(fit._draws, units, held[1:], 1)[0], expected[1:], atol=0.05)


def test_outliers_need_no_sampling_where_the_modes_give_no_evidence(monkeypatch, runs):
    monkeypatch.setattr(refits, "log_evidence", lambda spec, seed: None)  # As with many columns.
    y = np.array([*Y, 110, 400])
    found = counts({"y": y}).fit(**QUIET).loo()
    assert found.refitted == [120, 121]
    assert_allclose(found.elpd_i[-2:], stats.nbinom(y.sum() - y, 121 / 122).logpmf(y)[-2:], 0, 0.02)
    assert not runs


def test_draws_are_not_moved_onto_a_posterior_of_another_shape():
    # Without its one count, a level's rate has a long left tail under this prior.
    data = {"y": [*Y, 40, 0], "f": ["a"] * 120 + ["b"] * 2}
    priors = {"mean_coef": zm.priors.Normal(0, 30)}
    fit = zm.Model("y ~ f", data, family="poisson", priors=priors).fit(**QUIET)
    refitter, units = refits.Refitter(None, "nuts", False), Units.of(fit._spec, None)
    scores = refitter.by_transport(fit._draws, units, np.array([120, 121]))
    assert np.isnan(scores[0])
    assert scores[1] == pytest.approx(-40 * np.log(2), abs=0.05)


def test_refits_have_the_users_settings_also_after_saving(runs, tmp_path):
    options = {"target_accept": 0.99, "maxdepth": np.int64(12), "cores": 1, "tune": 300}
    nuts = {"max_energy_error": 500.0, "progress_callback": lambda chains: None}
    fit = counts().fit(1500, 2, **QUIET, **options, retry=False, nuts=nuts)
    fit.save(tmp_path / "fit.nc")
    scores = [own.kfold(2).elpd for own in (fit, zm.load(tmp_path / "fit.nc"))]
    assert scores[0] == scores[1]
    expected = settings.SamplerSettings(
        1500, 2, 0, False, "auto", options=options | {"max_energy_error": 500.0}, retry=False
    )
    assert [replace(run, seed=0) for run in runs] == [expected] * 4


def test_refits_of_a_short_run_have_enough_draws(runs):
    with pytest.warns(zm.FitWarning):
        fit = counts().fit(50, 2, **QUIET)
    assert not fit.kfold(2).warning
    assert (runs[0].draws, runs[0].chains) == (1000, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"options": {"nuts": {"zarr_store": "elsewhere"}}}, "can't set nuts=.'zarr_store'"),
        ({"options": {"nuts": {"initial_step": "0.1"}}}, "can't set nuts=.'initial_step'"),
        ({"options": {"nuts": {"mindepth": 60}}}, "mindepth=60 is past the limit"),
        ({"options": {"nuts": {}, "blocking": False}}, "'blocking' is not known"),
        ({"options": {"nuts": {}, "tune": 10**12}}, "tune=.* is past the limit"),
        ({"options": []}, "can't be used"),
        ({"chains": 100_000}, "chains=100,000 is past the limit"),
        ({"draws": 10**9}, "4,000,000,000 draws in all"),
        ({"nuts_sampler": "other"}, "nuts_sampler='other' is not known"),
    ],
    ids=str,
)
def test_stored_settings_are_checked(fit, change, cause):
    altered = zm.Fit(fit.model, fit.idata.copy())
    facts = altered.idata["sample_stats"].attrs
    facts["settings"] = json.dumps(json.loads(facts["settings"]) | change)
    with pytest.raises(zm.DataError, match=f"stored sampler settings.*{cause}"):
        altered.kfold(2)


def test_a_fit_by_numpyro_is_refitted_by_nutpie_only_where_numpyro_is_absent(monkeypatch):
    options = {"maxdepth": 8, "dense_mass": True}
    stored = settings.SamplerSettings(10, 2, 0, False, "nuts", "numpyro", options)
    monkeypatch.setattr(settings, "_has_numpyro", lambda: True)
    assert settings.SamplerSettings.from_json(stored.to_json()) == stored
    monkeypatch.setattr(settings, "_has_numpyro", lambda: False)
    expected = replace(stored, nuts_sampler="nutpie", options={"maxdepth": 8})
    assert settings.SamplerSettings.from_json(stored.to_json()) == expected


def test_loo_gives_what_it_would_if_called_first():
    fit = counts({"y": [*Y, 200, 200]}).fit(**QUIET)
    first = fit.loo()
    assert first.refitted == [120, 121]
    with pytest.raises(zm.ModelError, match="max_refits is 0"):
        fit.loo(max_refits=0)
    assert_allclose(fit.loo(max_refits=1).elpd_i, first.elpd_i)
    for bad in ({"max_refits": True}, {"max_refits": 1.0}, {"max_refits": []}, {"executor": 2}):
        with pytest.raises(zm.ModelError, match=next(iter(bad))):
            fit.loo(**bad)
    elpd = first.elpd
    first.elpd, first.elpd_i[:], first.observations.y[:], first.refitted[:] = 0, 0, 0, []
    again = fit.loo()
    assert again.elpd == elpd == pytest.approx(again.elpd_i.sum().item())
    assert (again.refitted, again.observations.y[-1]) == ([120, 121], 200)


@pytest.mark.parametrize("how", ["incomplete", "retry", "caught", "caught, and then an error"])
def test_ctrl_c_stops_the_refits(fit, monkeypatch, request, how):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    calls = []

    def interrupted(spec, own):
        calls.append(own)
        groups = {name: fit.idata[name].to_dataset().copy() for name in fit.idata.children}
        groups["posterior"].attrs["complete"] = int(how != "incomplete")
        groups["sample_stats"].attrs["interrupted"] = int(how == "retry")
        if how.startswith("caught"):
            with pytest.raises(KeyboardInterrupt):  # Caught, as nutpie catches it.
                signal.raise_signal(signal.SIGINT)
        if how.endswith("error"):
            raise ValueError("Sampler has no results to take")
        return groups, fit.diagnostics

    monkeypatch.setattr(refits, "sample", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.kfold(20)
    assert len(calls) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_cancels_what_an_executor_has_not_begun(fit):
    futures = []

    class Interrupted(Future):
        def result(self, timeout=None):
            raise KeyboardInterrupt

    class Idle(Executor):
        def submit(self, *task):
            futures.append(Interrupted())
            return futures[-1]

    with pytest.raises(KeyboardInterrupt):
        fit.kfold(5, executor=Idle())
    assert [future.cancelled() for future in futures] == [True] * 5


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("prior_check", {"draws": 10**9}, "draws=1,000,000,000 is past the limit"),
        ("fit", {"chains": 100_000}, "chains=100,000 is past the limit"),
        ("fit", {"tune": 10**9}, "tune="),
        ("fit", {"cores": 10**6}, "cores="),
        ("fit", {"maxdepth": 100}, "maxdepth="),
        ("fit", {"nuts": {"maxdepth": 100}}, "maxdepth="),
        ("fit", {"nuts": 3}, "nuts= takes a dict"),
        ("fit", {"draws": 10**7}, "40,000,000 draws in all"),
        ("fit", {"draws": np.int64(2**62)}, "draws in all"),
    ],
)
def test_absurd_sizes_are_refused_before_anything_is_built(monkeypatch, method, arguments, message):
    monkeypatch.delattr(model_module, "sample")
    monkeypatch.delattr(checking, "draw_prior")
    with pytest.raises(zm.ModelError, match=message):
        getattr(counts(), method)(**arguments)


def test_too_many_prior_values_or_folds_are_refused(fit):
    data = {"y": np.tile(Y, 100), "g": np.arange(12_000) // 2}
    with pytest.raises(zm.ModelError, match="100,000 draws of 6,002 parameters would take"):
        zm.Model("y ~ (1 | g)", data, family="poisson").prior_check(draws=100_000)
    with pytest.raises(zm.ModelError, match="k=1,000,000,000 is past the limit"):
        fit.kfold(10**9)
