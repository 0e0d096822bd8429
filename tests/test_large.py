"""The routes that large data take, against those of small data."""

import cProfile
import pstats

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import zeromass as zm
from tests.distributions.test_tweedie import assert_same_posterior
from tests.helpers import fit_at, numerical_gradient, sampler_log_likelihood, sampler_target
from zeromass import parallel
from zeromass.comparison import loo
from zeromass.compiler import fusion
from zeromass.compiler.reduction import build_terms
from zeromass.design import encoding
from zeromass.prediction.predictive import Predictive


@pytest.fixture(scope="module")
def policies():
    rng, n = np.random.default_rng(0), 12_000
    data = pd.DataFrame(
        {
            "region": rng.choice(list("abcdefghijk"), n),
            "brand": rng.choice(list("ABCDEFG"), n),
            "age": rng.integers(1950, 1960, n),
            "x": rng.normal(size=n),
            "t": rng.uniform(0.1, 1, n),
            "g": rng.integers(3000, size=n),
        }
    )
    y = zm.stats.tweedie(data["t"] * np.exp(0.3 * data["x"]), 15 / data["t"] ** 0.5, 1.5)
    return data.assign(y=y.rvs(random_state=rng))


def both_ways(monkeypatch, *arguments, **keywords):
    dense = zm.Model(*arguments, **keywords)
    monkeypatch.setattr(encoding, "SPARSE_FROM", 0)
    compact = zm.Model(*arguments, **keywords)
    assert sparse.issparse(compact._spec.rows.parts["mean"].matrix)
    return dense, compact


@pytest.mark.parametrize(
    "terms", ["region + brand + age + x", "0 + region * brand + bs(x, df=4)", "region * age + s(x)"]
)
def test_a_sparse_design_is_the_same_model(policies, terms, monkeypatch):
    models = both_ways(monkeypatch, f"y ~ {terms}", policies, exposure="t")
    pd.testing.assert_frame_equal(*(model.priors.map(str) for model in models))
    targets = [sampler_target(model) for model in models]
    point = targets[0].start + np.random.default_rng(0).normal(0, 0.1, len(targets[0].start))
    (dense, slopes), (compact, other_slopes) = (target.log_posterior(point) for target in targets)
    assert compact == pytest.approx(dense, abs=1e-6)
    assert_allclose(other_slopes, slopes, atol=1e-6)


def test_a_sparse_fit_does_all_that_a_dense_one_does(policies, monkeypatch, tmp_path):
    models = both_ways(monkeypatch, "y ~ region + brand + x", policies[:1500], exposure="t")
    fit = models[1].fit(seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    fits = zm.Fit(models[0], fit.idata), zm.load(tmp_path / "fit.nc")
    for result in (
        lambda fit: fit.predict(policies[-5:]),
        lambda fit: fit.loo().elpd_i,
        lambda fit: fit.check().table,
        lambda fit: fit.effect("x").table,
    ):
        assert_allclose(*map(result, fits), rtol=1e-6)


def test_a_sparse_design_refuses_the_same_data(policies, monkeypatch):
    monkeypatch.setattr(encoding, "SPARSE_FROM", 0)
    with pytest.raises(
        zm.DataError, match=r"rank deficient.*'north' is a combination of.*'region\[T.g\]'"
    ):
        zm.Model("y ~ region + brand + north", policies.assign(north=policies["region"] > "f"))
    with pytest.raises(zm.DataError, match=r"log\(x\) is not finite"):
        zm.Model("y ~ region + brand + log(x)", policies)


@pytest.mark.parametrize("zeros", [None, zm.GroupState(group="g")], ids=["plain", "state"])
def test_tables_fusion_and_folded_exposure_give_the_plain_sum(policies, zeros, monkeypatch):
    monkeypatch.setattr(fusion, "_FEWEST_ROWS", 1000)
    model = zm.Model("y ~ region + brand + age + x", policies, exposure="t", zeros=zeros)
    target = sampler_target(model)
    assert build_terms(target.layout)[0].targets is not None  # A table comes first.
    got, at = sampler_log_likelihood(model)
    t, mu = policies["t"], np.exp(model._spec.rows.parts["mean"].matrix @ at["mean_coef"])
    law = zm.stats.tweedie(t * mu, at["phi"] * t ** (1 - at["p"]), at["p"])
    groups = policies.assign(score=law.logpdf(policies["y"])).groupby("g")[["score", "y"]].sum()
    rho = 1 / (1 + np.exp(-at["state_coef"][0])) if zeros else 0
    expected = np.log(rho * (groups["y"] == 0) + (1 - rho) * np.exp(groups["score"])).sum()
    assert got == pytest.approx(expected, abs=1e-6)
    slopes = numerical_gradient(lambda x: target.log_posterior(x)[0], target.start)
    assert_allclose(target.log_posterior(target.start)[1], slopes, rtol=1e-5, atol=1e-4)


def test_long_steps_on_large_data_give_the_same_posterior(policies):
    model = zm.Model("y ~ brand + x", policies, exposure="t")
    long, short = (
        model.fit(seed=1, progress=False, **more)
        for more in ({"method": "nuts"}, {"target_accept": 0.9})
    )
    assert long.idata["sample_stats"].attrs["target_accept"] == 0.65
    assert_same_posterior(long.idata, short.idata, None)


def test_leaving_calm_weights_unsmoothed_changes_no_score(rain_tweedie, monkeypatch):
    def score():
        return zm.Fit(rain_tweedie.model, rain_tweedie.idata).loo()

    quick = score()
    monkeypatch.setattr(loo, "_MOST_SMOOTHED", np.inf)
    smoothed = score()
    assert quick.pareto_k.isnull().mean() > 0.5 > smoothed.pareto_k.isnull().mean()
    assert_allclose(quick.elpd_i, smoothed.elpd_i, atol=1e-3)
    assert abs(quick.elpd - smoothed.elpd) < quick.mcse


def test_the_monte_carlo_error_of_loo_is_its_spread_over_runs(frame):
    model = zm.Model("y ~ x + f", frame)
    fit = model.fit(200, chains=40, seed=1, progress=False)
    runs = [zm.Fit(model, fit.idata.isel(chain=[k, k + 1])).loo() for k in range(0, 40, 2)]
    ratio = np.std([run.elpd for run in runs], ddof=1) / np.mean([run.mcse for run in runs])
    assert 0.5 < ratio < 2


def test_results_do_not_depend_on_the_threads(rain_tweedie, monkeypatch):
    def results():
        return rain_tweedie.predict(what="y", seed=1), rain_tweedie.check().table

    threaded = results()
    monkeypatch.setattr(parallel, "_MOST_THREADS", 1)
    for pair in zip(threaded, results(), strict=True):
        pd.testing.assert_frame_equal(*pair)


@pytest.mark.parametrize("method", ["predict", "check", "loo"])
def test_progress_bars(rain_tweedie, method, monkeypatch, capsys):
    monkeypatch.setattr(parallel, "_QUIET_SECONDS", 0)
    for progress in (True, False):
        getattr(zm.Fit(rain_tweedie.model, rain_tweedie.idata), method)(progress=progress)
        assert ("%|" in capsys.readouterr().err) == progress


def test_a_check_with_fewer_replicates_than_draws_says_so(rain_tweedie, monkeypatch):
    assert "Monte Carlo" not in rain_tweedie.check().heading
    monkeypatch.setattr("zeromass.checks.checking._BUDGET", 1)
    assert "100 of the 4,000 draws, a p-value of 0.05 has a Monte Carlo error of 0.031" in str(
        rain_tweedie.check()
    )


@pytest.mark.parametrize("family", ["tweedie", "gamma", "lognormal", "negative_binomial"])
def test_replicates_make_no_python_call_for_each_value(policies, family):
    data, profile = policies.assign(y=np.ceil(policies["y"])), cProfile.Profile()
    zeros = None if family == "tweedie" else zm.Inflated()
    model = zm.Model("y ~ x", data, family=family, zeros=zeros, exposure="t")
    draws = fit_at(model, 2, **({"p": 1.5} if family == "tweedie" else {}))._draws
    Predictive(draws, 0).simulate(model._spec.rows)  # Builds the graph.
    profile.runcall(Predictive(draws, 0).simulate, model._spec.rows)
    assert pstats.Stats(profile).total_calls < len(data) / 2


@pytest.mark.parametrize("fewest", [1, 10**9])
@pytest.mark.parametrize("zeros", [None, zm.Hurdle("~ brand"), zm.GroupState(group="g")])
def test_the_value_without_slopes_is_the_value_with_them(policies, monkeypatch, fewest, zeros):
    monkeypatch.setattr("zeromass.compiler.target._MANY_CELLS", fewest)
    monkeypatch.setattr(fusion, "_FEWEST_ROWS", 10_000)
    target = sampler_target(zm.Model("y ~ region + brand + x", policies, zeros=zeros))
    assert (target.value_only is target.log_posterior) == (fewest > 1)
    for point in target.start + np.random.default_rng(0).normal(0, 0.2, (3, len(target.start))):
        assert target.value_only(point)[0] == pytest.approx(target.log_posterior(point)[0], 1e-12)
