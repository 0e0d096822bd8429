"""R², and the figures of group effects and smooths, against predictions and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import zeromass as zm
from tests.helpers import fit_at


def test_r_squared_with_and_without_group_effects(frame):
    model = zm.Model("y ~ x + (1 | g)", frame.round({"y": 0}), family="poisson")
    effects = np.linspace(-1, 1, 20)
    fit = fit_at(model, mean_coef=[0.2, 0.5], mean_g_sd=0.6, mean_g_effect=effects[:, None])
    given, mean = (np.exp(0.2 + 0.5 * frame["x"] + u) for u in (effects[frame["g"]], 0.18))
    left = given.mean(), np.mean(mean + mean**2 * np.expm1(0.36))
    exact = [np.var(m) / (np.var(m) + v) for m, v in zip((given, mean), left, strict=True)]
    assert_allclose(fit.r_squared()["mean"], exact, 1e-3)


@pytest.mark.parametrize(
    ("variable", "inverse"), [("t", lambda x: x), ("t + 1", lambda x: x - 1), ("log(t)", np.exp)]
)
def test_a_smooth_is_drawn_as_it_is_predicted(frame, variable, inverse):
    values = {"mean_coef": [0.3, 0.1, 0.7], f"mean_s({variable})_effect": np.cos(np.arange(8))}
    fit = fit_at(zm.Model(f"y ~ x + s({variable})", frame), p=1.5, **values)
    (axes,) = fit.plot("smooths").axes
    x, y = axes.lines[0].get_data()
    predicted = np.log(fit.predict({"t": inverse(x), "x": 0 * x})["mean"])
    assert_allclose(y, predicted - predicted.mean(), atol=1e-9)
    assert inverse(x[[0, -1]]) == pytest.approx(frame["t"].agg(["min", "max"]).tolist())
    with pytest.raises(zm.ModelError, match=r"no group_effects to draw.*\(1 \| g\)"):
        fit.plot("group_effects")


@pytest.mark.parametrize("term", ["s(t, by=f)", "s(t, by=C(f, Sum))", "s(t, by=f, period=3)"])
def test_each_level_has_a_curve_of_its_own(frame, term):
    model, rng = zm.Model(f"y ~ {term}", frame), np.random.default_rng(0)
    part = model._spec.design.parts["mean"]
    sizes = {
        "mean_coef": len(part.labels),
        part.latent[0].variable("effect"): (part.latent[0].size, 3),
    }
    fit = fit_at(model, p=1.5, **{name: rng.normal(size=n) for name, n in sizes.items()})
    curves = []
    for axes, level in zip(fit.plot("smooths").axes, "abc", strict=True):
        x, y = axes.lines[0].get_data()
        predicted = np.log(fit.predict({"t": x, "f": [level] * len(x)})["mean"])
        assert_allclose(y, predicted - predicted.mean(), atol=1e-9)
        curves.append(y - np.polyval(np.polyfit(x, y, 1), x))
    assert np.linalg.matrix_rank(curves, 1e-6) == 3


def test_a_surfaces_margin_is_its_average_over_the_other_variable(frame):
    model, rng = zm.Model("y ~ s(x, t)", frame), np.random.default_rng(0)
    part = model._spec.design.parts["mean"]
    sizes = {own.variable("effect"): own.size for own in part.latent}
    sizes["mean_coef"] = len(part.labels)
    fit = fit_at(model, p=1.5, **{name: rng.normal(0, 0.3, n) for name, n in sizes.items()})
    axes = next(own for own in fit.plot("smooths").axes if own.get_title() == "mean: s(x)")
    x, y = axes.lines[0].get_data()
    grid = pd.DataFrame({"x": x}).merge(frame[["t"]], how="cross")
    averages = np.log(fit.predict(grid)["mean"]).groupby(grid["x"]).mean()
    assert_allclose(y, averages - averages.mean(), atol=1e-6)


def test_group_effects_are_drawn_in_order_with_their_intervals(state_fit):
    (axes,) = state_fit.plot("group_effects").axes
    draws = state_fit.idata["robust_posterior" if state_fit.robust else "posterior"]
    sites = [label.get_text() for label in axes.get_yticklabels()]
    own = draws["mean_site_effect"].sel(site=sites).to_numpy().reshape(2000, -1)
    ends = np.array(axes.collections[0].get_segments())[..., 0]
    assert_allclose(ends.T, np.quantile(own, [0.055, 0.945], axis=0), atol=0.03)
    assert_allclose(axes.lines[1].get_xdata(), np.sort(np.median(own, axis=0)), atol=0.02)
