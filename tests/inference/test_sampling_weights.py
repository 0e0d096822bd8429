"""Sampling weights, against rows that are written out and against a sandwich by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.helpers import fit_at, sampler_log_likelihood

QUIET = {"seed": 1, "progress": False}


@pytest.fixture(scope="module")
def survey():
    """Those with high counts are sampled four times as often."""
    rng = np.random.default_rng(0)
    x, village = rng.normal(size=6000), np.arange(6000) // 40
    y = rng.poisson(np.exp(0.2 + 0.4 * x + rng.normal(0, 0.3, 150)[village]))
    people = pd.DataFrame({"y": y, "x": x, "village": village, "w": np.where(y > 1, 2, 8)})
    return people[rng.random(6000) < 1 / people["w"]]


def weighted(data, **more):
    return zm.Model("y ~ x", data, **{"family": "poisson", "sampling_weights": "w"} | more)


@pytest.fixture(scope="module")
def fit(survey):
    return weighted(survey).fit(**QUIET)


@pytest.mark.parametrize("family", ["tweedie", "negative_binomial"])
def test_the_likelihood_is_that_of_repeated_rows_over_the_mean_weight(survey, family):
    model = weighted(survey, family=family)
    got, at = sampler_log_likelihood(model)
    scores = fit_at(zm.Model("y ~ x", survey, family=family), 100, **at).loo().elpd_i
    assert got == pytest.approx(np.average(scores, weights=survey["w"]) * len(survey))
    assert fit_at(model, 100, **at).loo().elpd == pytest.approx(got)


def test_a_states_group_has_one_weight(survey):
    data, state = survey.assign(pair=np.arange(len(survey)) // 2), zm.GroupState(group="pair")
    with pytest.raises(zm.DataError, match="'w' varies within 'pair'"):
        weighted(data, zeros=state)
    data["w"] = data["pair"] % 3 + 1
    got, at = sampler_log_likelihood(weighted(data, zeros=state))
    plain = fit_at(zm.Model("y ~ x", data, family="poisson", zeros=state), 100, **at)
    weights = data.groupby("pair")["w"].first() / data["w"].mean()
    assert got == pytest.approx(plain.loo("pair").elpd_i.to_numpy() @ weights)


@pytest.mark.parametrize("cluster", [None, "village"])
def test_intervals_are_design_based(survey, cluster):
    table = weighted(survey).fit(cluster=cluster, **QUIET).summary()
    x, w, beta = np.c_[np.ones(len(survey)), survey["x"]], survey["w"].to_numpy(), np.zeros(2)
    for _ in range(20):
        bread = np.linalg.inv(x.T * (w * np.exp(x @ beta)) @ x)
        scores = pd.DataFrame(x * (w * (survey["y"] - np.exp(x @ beta))).to_numpy()[:, None])
        beta += bread @ scores.sum()
    sums = scores.groupby(survey[cluster].to_numpy()).sum() if cluster else scores
    errors = np.sqrt(np.diag(bread @ sums.T.to_numpy() @ sums.to_numpy() @ bread))
    assert_allclose(table["sd"], errors, 0.06)
    assert np.all(np.abs(table["mean"] - beta) < 0.15 * errors)


def test_a_constant_factor_changes_nothing(survey, fit):
    other = weighted(survey.assign(w=survey["w"] * 1024)).fit(**QUIET)
    pd.testing.assert_frame_equal(other.summary(), fit.summary())
    assert_allclose(other.total(), fit.total())
    assert_allclose(other.loo().elpd, fit.loo().elpd)


def test_totals_effects_checks_and_scores_are_weighted(survey, fit):
    w, means = survey["w"] / survey["w"].mean(), fit.predict()["mean"]
    assert fit.total()["mean"].item() == pytest.approx(w @ means)
    slope = fit.summary().at["mean_coef[x]", "mean"]
    effect = fit.effect("x").table["mean"].iloc[0]
    assert effect == pytest.approx(slope * (w @ means) / len(w), rel=0.005)
    zeros = fit.check(seed=1).table.loc["zeros", "observed"]
    assert zeros == pytest.approx(w @ (survey["y"] == 0))
    chances = stats.poisson.pmf(survey["y"], fit.predict_draws().to_numpy()).mean(axis=(0, 1))
    assert fit.evaluate(survey, seed=1).elpd == pytest.approx(w @ np.log(chances), abs=1)
    assert fit.kfold(3, seed=1, progress=False).elpd == pytest.approx(fit.loo().elpd, abs=6)


def test_a_saved_fit_keeps_them(survey, fit, tmp_path):
    for data in (True, False):
        fit.save(path := tmp_path / f"{data}.nc", data=data)
        assert_allclose(zm.load(path).total(survey), fit.total())


def test_what_is_refused(survey, fit):
    with pytest.raises(zm.DataError, match=rf"'w' is negative in row {survey.index[0]} "):
        weighted(survey.assign(w=[-1, *survey["w"][1:]]))
    with pytest.raises(zm.ModelError, match="Drop robust=False"):
        weighted(survey).fit(robust=False)
    with pytest.raises(zm.ModelError, match=r"cluster="):
        zm.Model("y ~ (1 | village)", survey, family="poisson", sampling_weights="w")
    with pytest.raises(zm.ModelError, match="different sampling weights"):
        zm.compare({"a": fit, "b": zm.Model("y ~ x", survey, family="poisson").fit(**QUIET)})
