"""Fits with fields, series and areal effects, and all that is done with them."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import zeromass as zm
from tests.helpers import sampler_target
from tests.latent.helpers import in_time, matern
from zeromass.comparison import psis
from zeromass.comparison.surroundings import with_surroundings
from zeromass.comparison.units import Units
from zeromass.inference import sampling
from zeromass.inference.pilot import tune_coordinates

COUNT, NOISE, QUIET = 120, 0.3, {"progress": False}
PRIORS = {"mean_coef": zm.priors.Normal(0, 1), "sigma": zm.priors.LogNormal(np.log(NOISE), 1e-3)}
NEARLY_DENSE = "y ~ x + gp(e, n, nearest=30)"
SDS, RANGES = np.linspace(0.2, 4, 39), np.geomspace(5, 200, 40)


@pytest.fixture(scope="module")
def survey():
    """Lognormal amounts, so that the field can be integrated out in closed form."""
    rng = np.random.default_rng(0)
    places, x = rng.random((COUNT, 2)) * 100, rng.normal(size=COUNT)
    field = np.linalg.cholesky(matern(places, 40)) @ rng.normal(size=COUNT)
    y = np.exp(0.5 * x + field + rng.normal(0, NOISE, COUNT))
    block = (places // 50) @ [1, 2]
    return pd.DataFrame({"y": y, "x": x, "e": places[:, 0], "n": places[:, 1], "block": block})


@pytest.fixture(scope="module")
def fit(survey):
    priors = PRIORS | {"mean_gp(e, n)_range": zm.priors.LogNormal(np.log(35), 0.5)}
    return zm.Model(NEARLY_DENSE, survey, family="lognormal", priors=priors).fit(seed=1, **QUIET)


def exact(survey, kept=slice(None)):
    """Yield the log posterior given some rows, and every row's covariance, over a grid."""
    places, design = survey[["e", "n"]].to_numpy(), np.column_stack([np.ones(COUNT), survey["x"]])
    # The family's predictor is the log of the mean.
    z = np.log(survey["y"].to_numpy()) + NOISE**2 / 2
    for scale in RANGES[::2]:
        correlation = matern(places, scale)
        for sd in SDS[::2]:
            covariance = design @ design.T + sd**2 * correlation + NOISE**2 * np.eye(COUNT)
            own = covariance[kept][:, kept]
            fit = np.linalg.slogdet(own)[1] + z[kept] @ np.linalg.solve(own, z[kept])
            yield (
                -(fit + (sd / 2.5) ** 2 + (np.log(scale / 35) / 0.5) ** 2) / 2,
                sd,
                scale,
                covariance,
                z,
            )


def exact_scores(survey, held):
    """Return each held row's log density, given the rows that are not held."""
    weights, scores = [], []
    for weight, _, _, covariance, z in exact(survey, ~held):
        slopes = np.linalg.solve(covariance[~held][:, ~held], covariance[~held][:, held]).T
        variances = np.diag(covariance[held][:, held] - slopes @ covariance[~held][:, held])
        weights.append(weight)
        scores.append(stats.norm.logpdf(z[held], slopes @ z[~held], variances**0.5))
    logs = logsumexp(np.array(scores) + np.array(weights)[:, None], axis=0) - logsumexp(weights)
    return logs - np.log(survey["y"][held].to_numpy())


@pytest.fixture(scope="module")
def exact_loo(survey):
    weights, scores = [], []
    for weight, _, _, covariance, z in exact(survey):
        precision = np.linalg.inv(covariance)
        weights.append([weight])
        scores.append(
            stats.norm.logpdf(precision @ z / np.diag(precision), 0, np.diag(precision) ** -0.5)
        )
    return (
        logsumexp(weights)
        - logsumexp(np.array(weights) - scores, axis=0)
        - np.log(survey["y"].to_numpy())
    )


def assert_is_the_dense_fields(fit, survey):
    weights, *grid = np.transpose([own[:3] for own in exact(survey)])
    assert fit.diagnostics.ok
    assert fit.robust is None
    for name, values in zip(("sd", "range"), np.log(grid), strict=True):
        mean = np.average(values, weights=np.exp(weights))
        sd = np.average((values - mean) ** 2, weights=np.exp(weights)) ** 0.5
        draws = np.log(fit.idata["posterior"][f"mean_gp(e, n)_{name}"])
        assert float(draws.mean()) == pytest.approx(mean, abs=0.15 * sd)
        assert float(draws.std()) == pytest.approx(sd, rel=0.12)


@pytest.mark.slow
def test_the_posterior_is_that_of_the_dense_field(fit, survey):
    assert_is_the_dense_fields(fit, survey)


@pytest.mark.slow
def test_a_run_after_divergences_drops_the_stretches_and_keeps_the_posterior(
    fit, survey, monkeypatch
):
    run_nuts, stretched = sampling.run_nuts, []

    def diverging_at_first(coordinates, **options):
        points, statistics = run_nuts(coordinates, **options)
        statistics["diverging"][0, 0] |= not stretched
        stretched.append(coordinates.stretches is not None)
        return points, statistics

    monkeypatch.setattr(sampling, "run_nuts", diverging_at_first)
    again = fit.model.fit(seed=1, **QUIET)
    assert stretched[:2] == [True, False]
    assert_is_the_dense_fields(again, survey)
    field = [own.idata["posterior"]["mean_gp(e, n)_effect"] for own in (fit, again)]
    assert_allclose(*(own.std(("chain", "draw")) for own in field), rtol=0.15)


def test_loo_is_that_of_exact_refits(fit, exact_loo):
    errors = np.abs(fit.loo(max_refits=0, **QUIET).elpd_i - exact_loo)
    assert errors.mean() < 0.03
    assert errors.max() < 0.2


def test_integrating_the_surroundings_gives_the_same_scores_with_more_even_weights(fit, exact_loo):
    draws, units = fit._draws.thin(500), np.argsort(exact_loo)[:12]
    plan = Units.of(draws.spec, None).plan(draws)
    near, wide = np.empty((2, len(draws), COUNT))
    for found, own in ((near, plan), (wide, with_surroundings(plan, draws, units))):
        for block, scores, _ in own.scores(draws, lambda _, of_y, fitted: of_y):
            found[:, block] = scores
    assert np.abs(-psis.log_mean_exp(-wide[:, :12].copy()) - exact_loo[units]).mean() < 0.04
    assert np.median(wide[:, :12].std(axis=0) / near[:, units].std(axis=0)) < 0.7


@pytest.mark.slow
def test_spatial_cross_validation_scores_rows_given_the_other_blocks(fit, survey):
    found = fit.kfold(leave_out="block", **QUIET)
    for block, score in enumerate(found.elpd_i):
        held = (survey["block"] == block).to_numpy()
        assert score == pytest.approx(exact_scores(survey, held).sum(), abs=0.05 * held.sum())
    assert "scored alone" in str(found)
    plain = zm.Model("y ~ x", survey, family="lognormal").fit(seed=1, **QUIET)
    with pytest.raises(zm.ModelError, match=r"kfold\(pointwise=True\) for both"):
        zm.compare({"field": found, "plain": plain.kfold(leave_out="block", **QUIET)})
    both = {"field": found, "plain": plain.kfold(leave_out="block", pointwise=True, **QUIET)}
    assert len(zm.compare(both)) == 2


def test_the_check_advises_a_field_and_then_passes(fit, survey):
    plain = zm.Model("y ~ x", survey, family="lognormal").fit(seed=1, **QUIET)
    check = plain.check(space=["e", "n"], **QUIET)
    assert {"formula": "y ~ x + gp(e, n)"} in check.suggestions
    assert "mean_in_space" in set(check.failed) & set((own := fit.check(**QUIET)).table.index)
    assert not own.failed


def test_it_is_saved_drawn_and_given_to_arviz(fit, survey, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    new, loaded = survey[:5].assign(e=lambda own: own["e"] + 3), zm.load(path)
    pd.testing.assert_frame_equal(loaded.predict(new, seed=0), fit.predict(new, seed=0))
    with pytest.raises(zm.ModelError, match="would show where every row lies"):
        fit.save(path, data=False)
    assert len(loaded.plot("field").axes) == 4
    assert loaded.to_arviz()["log_likelihood"]["y"].shape == (4, 1000, COUNT)
    assert abs(fit.residuals()["residual"].std() - 1) < 0.2
    assert len(fit.model.prior_check(draws=50, **QUIET).table)


def test_an_effect_at_new_places_keeps_their_correlation(fit):
    far = pd.DataFrame({"e": 900 + np.arange(30) / 100, "n": 0.0, "x": 0.0})
    one, many = (fit.effect("x", [0, 1], new=own, **QUIET).table for own in (far[:1], far))
    assert_allclose(many[["lower", "upper"]].iloc[-1], one[["lower", "upper"]].iloc[-1], rtol=0.25)


def test_a_mean_far_from_the_data_has_the_fields_noise_integrated_out(fit):
    posterior = fit.idata["posterior"]
    sd = posterior["mean_gp(e, n)_sd"]
    wide = posterior.to_dataset().assign({sd.name: 0 * sd + 3})
    other = zm.Fit(fit.model, fit.idata.copy())
    other.idata = other.idata.assign(posterior=xr.DataTree(wide))
    means = other.predict({"e": 1e4 + 1e4 * np.arange(20), "n": [0] * 20, "x": [0] * 20}, seed=0)[
        "mean"
    ]
    expected = float(np.exp(posterior["mean_coef"][..., 0] + 4.5).mean())
    assert np.isclose(means, expected, rtol=1e-3).sum() >= 10
    assert means.notna().all()


def test_the_samplers_coordinates_have_their_own_gradient(fit):
    coordinates = tune_coordinates(sampler_target(fit.model))
    point, *moves = np.random.default_rng(0).normal(size=(4, len(coordinates.centre)))
    for move in [*moves, *np.eye(len(coordinates.axes), len(point))]:
        ends = [coordinates(point + step * move)[0] for step in (1e-6, -1e-6)]
        assert coordinates(point)[1] @ move == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-4)
    assert_allclose(coordinates.points(coordinates.positions(np.array(moves))), moves, atol=1e-8)


@pytest.mark.slow
def test_the_pymc_model_has_the_same_density_after_pickling(fit):
    target, model = sampler_target(fit.model), pickle.loads(pickle.dumps(fit.model)).to_pymc()
    position = target.start + np.random.default_rng(0).normal(0, 0.1, len(target.start))
    model = cloudpickle.loads(cloudpickle.dumps(model))
    point = {v.name: own for v, own in zip(model.value_vars, target.split(position), strict=True)}
    value, gradient = target.log_posterior(position)
    assert model.compile_logp()(point) == pytest.approx(value)
    assert_allclose(model.compile_dlogp()(point), gradient, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_years_that_the_data_fix_converge_and_are_saved_without_rows(tmp_path):
    rng, year = np.random.default_rng(0), np.repeat(np.arange(2000, 2015), 100)
    path = 0.4 * np.linalg.cholesky(in_time(np.arange(15), 0.5)) @ rng.normal(size=15)
    data = {"year": year, "y": rng.poisson(np.exp(2 + path[year - 2000]))}
    fit = zm.Model("y ~ ar1(year)", data, family="poisson").fit(seed=1, **QUIET)
    assert fit.diagnostics.ok
    fit.save(tmp_path / "fit.nc", data=False)
    new = {"year": [2003, 2015, 2030]}
    table = zm.load(tmp_path / "fit.nc").predict(new, seed=0)
    pd.testing.assert_frame_equal(table, fit.predict(new, seed=0))
    assert table["median"][0] == pytest.approx(data["y"][year == 2003].mean(), rel=0.02)
    assert np.all(np.diff(table["upper"] / table["lower"]) > 0)
    # A year is one value, which is integrated out given its neighbours.
    years = fit.loo("year", **QUIET).elpd_i
    assert np.abs(years - fit.kfold(15, "year", **QUIET).elpd_i).mean() < 0.15


@pytest.mark.slow
def test_a_field_in_a_state_and_a_series_in_a_hurdle_fit_and_are_scored():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    places, visit = rng.random((60, 2)), np.tile(np.arange(5), 60)
    absent = 2 * np.linalg.cholesky(matern(places, 0.5)) @ rng.normal(size=60) > rng.logistic(
        size=60
    )
    y = rng.gamma(2, size=300) * (rng.random(300) < 0.6) * ~absent[site]
    data = {"y": y, "site": site, "visit": visit, "e": places[site, 0], "n": places[site, 1]}
    zeros = [zm.Hurdle("~ rw(visit)"), zm.GroupState("~ gp(e, n)", group="site")]
    # A fold's 48 states leave the sd anywhere from 0 to 6, and then its refit may diverge and warn.
    priors = {"state_gp(e, n)_sd": zm.priors.LogNormal(0.5, 0.25)}
    fit = zm.Model("y ~ 1", data, family="gamma", zeros=zeros, priors=priors).fit(seed=1, **QUIET)
    assert fit.diagnostics.ok
    sites, folds = fit.loo("site", **QUIET), fit.kfold(5, **QUIET)
    assert sites.elpd == pytest.approx(folds.elpd, abs=0.1 * 60)
    assert not fit.check(**QUIET).failed
