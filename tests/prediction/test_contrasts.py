"""Effects on other quantities, as ratios, by level and over other rows, against predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import zeromass as zm
from tests.helpers import fit_at
from zeromass.io.inference_data import assemble
from zeromass.specification.pymc_model import draw_prior


@pytest.fixture
def fit(frame):
    """A model with every kind of part, at draws that are near its priors' centres."""
    zeros = [zm.Inflated("~ x"), zm.GroupState(group="g")]
    model = zm.Model("y ~ f * x + (1 + x | g)", frame, zeros=zeros, exposure="t")
    draws = 0.1 * draw_prior(model._spec, 40, 0)
    draws["p"] += 1.4
    return zm.Fit(model, assemble(model._spec, {"posterior": draws.assign_attrs(seed=3)}))


def averaged(fit, rows, by, what, at, **setting):
    """Return averages of predictions by (draw, level). New groups have their states' priors."""
    draws = fit.predict_draws(rows.assign(**setting), what, seed=3, at=at).to_numpy()[0]
    return pd.DataFrame(draws.T).groupby(rows[by].to_numpy()).mean().to_numpy().T


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize(
    ("what", "at", "groups"),
    [("mean", None, "new"), ("mean", None, "absent"), ("prob_exceed", "t", "new")],
)
def test_every_pair_in_every_level_is_that_of_predictions(fit, frame, scale, what, at, groups):
    new = frame.iloc[:30].assign(g=lambda rows: rows["g"] + 100, half=np.arange(30) % 2)
    new = new.drop(columns=["g"] * (groups == "absent"))
    asked = {"what": what, "at": at, "scale": scale, "by": "half", "new": new}
    found = fit.effect("x", [-1, 0, 2], pairwise=True, **asked).table
    means = {x: averaged(fit, new, "half", what, at, x=x) for x in (-1, 0, 2)}
    for a, b in ((-1, 0), (-1, 2), (0, 2)):
        exact = means[b] / means[a] if scale == "ratio" else means[b] - means[a]
        own = found.xs((f"{b} vs {a}", "total"), level=(1, 2))
        assert_allclose(own[["mean", "median"]].T, [exact.mean(0), np.median(exact, 0)], 1e-3)
        above = np.mean(exact > (scale == "ratio"), axis=0)
        assert_allclose(own["prob_sign"], np.maximum(above, 1 - above), atol=0.026)
    low, high = (averaged(fit, new, "half", what, at, x=new["x"] + h) for h in (-1e-4, 1e-4))
    slope = np.exp(np.log(high / low) / 2e-4) if scale == "ratio" else (high - low) / 2e-4
    slopes = fit.effect("x", **asked).table.xs("total", level="component")
    assert_allclose(slopes["mean"], slope.mean(axis=0), 3e-3)


def test_relativities_come_with_their_exposure_and_observed_rate(frame):
    model = zm.Model("y ~ f + x", frame.assign(n=2), exposure="t", repeats="n")
    fit = fit_at(model, mean_coef=[0.1, 0.4, -0.3, 0.2], p=1.5)
    effect = fit.effect("f", ["b", "a", "c"], scale="ratio")
    levels, sums = effect.levels, frame.groupby("f")[["y", "t"]].sum().loc[["b", "a", "c"]]
    assert_allclose(levels["mean"], np.exp([0, -0.4, -0.7]))
    assert_allclose(levels["exposure"], 2 * sums["t"])
    assert_allclose(levels["observed_rate"], sums["y"] / sums["t"])
    assert levels["rows"].sum() == 480
    split = effect.table["mean"].unstack()
    assert_allclose(split["occurrence"] * split["amount"], split["total"])
    assert "observed_rate" in repr(effect)
    assert "observed_rate" in effect._repr_html_()
    alone = fit.effect("f", scale="ratio", new={"x": [0.0], "t": [1]})
    assert_allclose(alone.levels["mean"], np.exp([0, 0.4, -0.3]))
    assert "observed_rate" not in alone.levels


def test_presence_and_detection_have_their_own_effects():
    visits = np.array([1, 6, 2, 3])
    site = np.repeat(np.arange(4), visits)
    data = {"y": site % 2, "site": site, "z": site * 1.0, "wind": np.arange(12) % 2}
    zeros = zm.GroupState("~ z", group="site")
    model = zm.Model("y ~ wind", data, family="bernoulli", zeros=zeros)
    fit = fit_at(model, mean_coef=[0.2, -1], state_coef=[1, -0.8])
    present = special.expit(0.8 * np.arange(4) - 1)
    presence = fit.effect("z", what="prob_occupied").table["mean"].item()
    assert presence == pytest.approx(np.mean(0.8 * present * (1 - present)), rel=1e-3)
    detection = fit.effect("wind", what="base_mean").table
    assert detection["mean"].item() == pytest.approx(special.expit(-0.8) - special.expit(0.2))
    assert fit.effect("wind", what="prob_occupied").table["prob_sign"].isna().all()


def test_a_hump_has_no_slope_and_prints_its_range():
    x = np.linspace(-2, 2, 201)
    model = zm.Model("y ~ I(x**2)", {"x": x, "y": np.arange(201) % 3}, family="poisson")
    fit = fit_at(model, mean_coef=[1, -0.5])
    difference, ratio = (fit.effect("x", scale=scale) for scale in ("difference", "ratio"))
    assert abs(difference.table["mean"].iloc[0]) < 1e-3
    assert difference.range["median"].item() == pytest.approx(np.e - 1 / np.e)
    assert ratio.range[["median", "highest_at"]].iloc[0].tolist() == pytest.approx([np.e**2, 0])
    assert "2.35" in repr(difference)


def test_a_hump_among_the_small_values_of_a_skewed_column_is_found():
    x = np.exp(np.linspace(-6, 6, 300))
    model = zm.Model("y ~ I(log(x)**2)", {"x": x, "y": np.arange(300) % 3}, family="poisson")
    peak = fit_at(model, mean_coef=[0, -0.1]).effect("x").curve.loc["mean", "mean"].max()
    assert peak > 0.97


def test_a_sampled_curve_holds_in_each_level():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"z": rng.normal(size=6000), "f": rng.integers(2, size=6000), "y": 1})
    data["h"] = np.digitize(data["z"], [-2, 0.5])
    fit = fit_at(zm.Model("y ~ z + f", data, family="poisson"), mean_coef=[0, 1.5, 0.3])
    found = fit.effect("f", by="h").curve.loc["mean", "mean"].unstack()
    assert_allclose(
        found, np.outer(np.exp(1.5 * data["z"]).groupby(data["h"]).mean(), [1, np.e**0.3]), 5e-3
    )


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"what": "y"}, "what='y' is not known"),
        ({"scale": "percent"}, "'difference', 'ratio'"),
        ({"pairwise": True}, "A slope has no pairs"),
        ({"by": "x"}, "240 levels of by=, and the limits"),
        ({"by": "zone"}, "needs a column 'zone'"),
        ({"new": {"f": ["a"], "t": [1]}}, "needs a column 'x'"),
        ({"what": "quantile", "at": 2}, "between 0 and 1"),
    ],
)
def test_bad_requests_are_refused(fit, asked, message):
    with pytest.raises(zm.ZeromassError, match=message):
        fit.effect("x", **asked)
