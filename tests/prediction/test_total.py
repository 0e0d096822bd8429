"""Totals, against arithmetic on the draws and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.prediction import prediction


@pytest.mark.parametrize(("what", "at"), [("mean", None), ("prob_zero", None), ("limited_mean", 2)])
@pytest.mark.parametrize("groups", ["known", "new", "absent"])
def test_a_total_is_the_sum_of_the_rows_draws(
    state_fit, salamanders, monkeypatch, what, at, groups
):
    new = salamanders.iloc[::31].assign(area=lambda rows: np.arange(len(rows)) - 3.0)
    if groups == "new":
        new = new.assign(site="new " + new["mined"].astype(str), site_spp=new.index)
    new = new.drop(columns=["site", "site_spp"] * (groups == "absent"))
    rows = state_fit.predict_draws(new, what, seed=1, at=at).to_numpy().reshape(2000, -1)
    sums = (pd.DataFrame(rows.T, new.index).mul(new["area"], axis=0).groupby(new["mined"]).sum()).T
    monkeypatch.setattr(prediction, "BLOCK_VALUES", 9000)
    asked = {"by": "mined", "what": what, "times": "area", "at": at, "seed": 1}
    draws, table = state_fit.total_draws(new, **asked), state_fit.total(new, prob=0.5, **asked)
    assert draws.dims == ("chain", "draw", "mined")
    assert_allclose(
        draws.to_numpy().reshape(2000, -1), sums, atol=0.02 * (groups == "absent") + 1e-9
    )
    assert_allclose(table[["mean", "sd", "median"]].T, sums.agg(["mean", "std", "median"]), 1e-3)
    assert_allclose(table[["lower", "upper"]].T, sums.quantile([0.25, 0.75]), 0.02)


def test_rows_of_a_new_group_share_its_effect_and_state_across_blocks(monkeypatch):
    data = {"y": [0, 0, 1, 2], "g": list("aabb"), "n": [1, 2, 1, 1]}
    zeros = zm.GroupState(group="g")
    model = zm.Model("y ~ (1 | g)", data, family="poisson", zeros=zeros, repeats="n")
    fit = fit_at(model, 20_000, mean_coef=1.0, mean_g_sd=0.5)
    monkeypatch.setattr(prediction, "BLOCK_VALUES", 40_000)
    shared, apart = (
        fit.total_draws(new, what="y", seed=1).to_numpy().ravel()
        for new in ({"g": ["c"] * 3, "n": [2, 3, 5]}, {"n": [10]})
    )
    mean, square = np.exp(1.125) / 2, np.exp(2.5) / 2
    assert shared.mean() == pytest.approx(10 * mean, rel=0.04)
    assert shared.var() == pytest.approx(10 * mean + 100 * (square - mean**2), rel=0.1)
    assert apart.var() == pytest.approx(10 * (mean + square - mean**2), rel=0.06)
    assert np.mean(shared == 0) == pytest.approx(0.5, abs=0.015)
    assert fit.total(what="base_mean")["mean"].item() == pytest.approx(5 * np.e)


def test_occupied_sites_are_counted_once_given_their_visits():
    visits = [1, 2, 3, 4, 2, 3]
    site = np.repeat(np.arange(6), visits)
    data = pd.DataFrame({"y": site >= 4, "site": site, "area": 1.0 + site, "half": site % 2})
    model = zm.Model("y ~ 1", data, family="bernoulli", zeros=zm.GroupState(group="site"))
    fit = fit_at(model, 20_000)
    chance = np.append(special.expit(np.log(0.5) * np.array(visits[:4])), [1, 1])
    exact = fit.total(what="prob_occupied", by="half", times="area")["mean"]
    assert_allclose(exact, (chance * np.arange(1, 7)).reshape(3, 2).sum(axis=0))
    counts = fit.total_draws(what="occupied", seed=1).to_numpy().ravel().astype(int)
    found = np.bincount(counts, minlength=7) / 20_000
    assert_allclose(found, stats.poisson_binom(chance).pmf(range(7)), atol=0.012)
    assert fit.total({"site": [5, 9, 9]}, what="prob_occupied")["mean"].item() == pytest.approx(1.5)
    with pytest.raises(zm.DataError, match="times= varies within 'site'"):
        fit.total(data.assign(area=data.index), what="occupied", times="area")


@pytest.mark.parametrize("spare", [0, -1])
def test_a_total_of_fewer_draws_differs_by_its_stated_error(rain_tweedie, rain, monkeypatch, spare):
    whole = rain_tweedie.total(by="location")
    monkeypatch.setattr("zeromass.prediction.prediction._VALUES", len(rain) * (4000 + 3500 * spare))
    found = rain_tweedie.total(by="location")
    assert ("640 of the 4,000 draws" in found.note) == bool(spare) != found.equals(whole)
    assert np.all(np.abs(found["mean"] - whole["mean"]) < 3 * 0.032 * whole["sd"])
    assert np.all(np.abs(found["sd"] / whole["sd"] - 1) < 0.08)


def test_widening_keeps_a_totals_mean_and_says_so(rain_tweedie):
    own = zm.Fit(rain_tweedie.model, rain_tweedie.idata.drop_nodes("robust_posterior"))
    wide, plain = (fit.total(by=["location", "month"]) for fit in (rain_tweedie, own))
    assert wide.index.names == ["location", "month"]
    assert_allclose(wide[["mean", "median"]], plain[["mean", "median"]])
    assert (wide["sd"] >= plain["sd"]).all()
    assert wide["sd"].mean() > 1.03 * plain["sd"].mean()
    assert "widened" in repr(wide)
    assert "widened" in wide._repr_html_()
    assert "widened" in rain_tweedie.total_draws().attrs["robust"]
    (axes,) = wide.plot().axes
    assert_allclose(np.concatenate([line.get_ydata() for line in axes.lines]), wide["mean"])


@pytest.mark.parametrize(
    ("change", "asked", "message"),
    [
        ({}, {"by": "zone"}, "by= needs a column 'zone'"),
        ({"f": ["a", " ", "b"]}, {"by": "f"}, r"by='f' is missing in row 1 \(' '\)"),
        ({"f": pd.Categorical(list("aab"), list("abc"))}, {"by": "f"}, "any exposure at 'c'"),
        ({"t": [1, 1, 0]}, {"by": "f"}, "by='f' has no complete row with any exposure at 'b'"),
        ({}, {"by": np.arange(3)}, "a column's name, or a list"),
        ({"x": [1, None, 2]}, {}, "leave rows out, as 'x' is missing in row 1"),
        ({"w": ["1", "2 ha", "3"]}, {"times": "w"}, "'w' should hold numbers"),
        ({}, {"times": np.inf}, "'times' is infinite"),
        ({}, {"what": "variance"}, "don't add up"),
        ({}, {"what": "ocupied"}, "Did you mean 'occupied'"),
        ({}, {"what": "occupied"}, "GroupState"),
        ({"t": [0, 0, 0]}, {}, "no complete row"),
    ],
)
def test_bad_requests_are_refused(frame, change, asked, message):
    fit = fit_at(zm.Model("y ~ x", frame, exposure="t", missing="drop"), p=1.5)
    new = pd.DataFrame({"x": [1, 2, 3], "t": 1, "f": list("aab")} | change)
    with pytest.raises(zm.ZeromassError, match=message):
        fit.total(new, **asked)


def test_a_spreadsheets_empty_rows_add_nothing(frame):
    fit, new = fit_at(zm.Model("y ~ x", frame), p=1.5, mean_coef=0.3), frame.iloc[:9]
    assert fit.total(new.reindex(range(12)), by="f").equals(fit.total(new, by="f"))
