"""A smooth's basis, and the distribution of group effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import zeromass as zm
from tests.helpers import fit_at, sampler_target
from zeromass.inference.posterior import Draws
from zeromass.prediction.terms import smooths
from zeromass.specification.pymc_model import draw_prior


def test_a_smooth_has_no_line_in_it_and_continues_straight(frame):
    spec = zm.Model("y ~ s(x)", frame)._spec
    basis = spec.rows.parts["mean"].latent["s(x)"]
    assert_allclose(spec.rows.parts["mean"].matrix.T @ basis, 0, atol=1e-9)
    assert np.mean(np.sum(basis**2, axis=1)) == pytest.approx(1)
    smooth = spec.design.parts["mean"].latent[0]
    assert_allclose(
        np.diff(smooth.encode(pd.DataFrame({"x": [5.0, 6, 7]})), 2, axis=0), 0, atol=1e-9
    )
    bends = smooth.curves(np.linspace(0, 1, 20_001), 2)
    penalty = bends.T @ bends
    assert_allclose(penalty / penalty[0, 0], np.eye(len(penalty)), atol=1e-4)


@pytest.mark.parametrize("knots", [3, 10, 13])
def test_a_cyclic_smooth_repeats_and_penalises_its_curvature(frame, knots):
    spec = zm.Model(f"y ~ s(x, period=2.5, k={knots})", frame)._spec
    part, basis = spec.design.parts["mean"], spec.rows.parts["mean"].latent["s(x)"]
    assert part.labels == ["Intercept"]
    assert_allclose([*basis.mean(axis=0), basis.var(axis=0).sum() - 1], 0, atol=1e-9)
    assert_allclose(part.latent[0].encode(frame.assign(x=frame["x"] - 7.5)), basis, atol=1e-9)
    bends = part.latent[0].curves(np.arange(20_000) / 20_000, 2)
    penalty = bends.T @ bends
    assert_allclose(penalty / penalty[0, 0], np.eye(knots - 1), atol=1e-4)


def test_the_effects_are_drawn_as_they_are_sampled(frame):
    zeros = zm.Inflated("~ (1 | i | g)")
    model = zm.Model("y ~ (1 + t | i | g) + (0 + x || g)", frame, family="gamma", zeros=zeros)
    target, term = sampler_target(model), model._spec.group_effects["g"]
    point = target.start + np.random.default_rng(0).normal(0, 0.5, len(target.start))
    # Level k gets the k-th unit vector for its normals, so its effects are a column of the root.
    point[-4 * term.size :] = np.eye(4, term.size).ravel()
    values = Draws.of(model._spec, target.report(point[None, None])[0]).values
    sampled = np.array([own.draws(values, "effect")[0] for own in term.components])
    (root,) = term.covariance_root(values)
    assert_allclose(root @ root.T, sampled @ sampled.T, atol=1e-9)


def test_a_smooth_of_two_variables_is_its_margins_and_their_products(frame):
    model = zm.Model("y ~ s(x, t, k=5) + s(t, k=7)", frame)
    terms, rows = {term.name: term for term in model._spec.latent}, model._spec.rows.parts["mean"]
    assert {name: term.size for name, term in terms.items()} == {
        "s(x, t)": 15,
        "s(t)": 5,
        "s(x)": 3,
    }
    assert model._spec.design.parts["mean"].labels == ["Intercept", "x", "t", "x:t"]
    other = zm.Model("y ~ s(x, t, k=5)", frame.assign(t=1000 * frame["t"] - 7))._spec.rows.parts[
        "mean"
    ]
    assert_allclose(other.latent["s(x, t)"], rows.latent["s(x, t)"], atol=1e-8)
    # Together they span every product of two natural splines with those knots.
    every = np.hstack([other.matrix, *other.latent.values()])
    knots = {k: np.quantile(frame[k], np.linspace(0, 1, 5)) for k in "xt"}
    x, t = (CubicSpline(knots[k], np.eye(5), bc_type="natural")(frame[k]) for k in "xt")
    products = (x[:, :, None] * t[:, None]).reshape(len(frame), -1)
    assert every.shape == products.shape
    assert_allclose(every @ np.linalg.lstsq(every, products)[0], products, atol=1e-6)


@pytest.mark.parametrize("term", ["s(x, t)", "s(x, by=f)", "s(x, by=f, shared_sd=True)"])
def test_the_curves_that_are_drawn_are_those_that_predict(frame, term):
    model = zm.Model(f"y ~ {term}", frame)
    fit = fit_at(model, **{k: v[0, 0] for k, v in draw_prior(model._spec, 1, 0).items()})
    drawn = next(t for t in model._spec.latent if t.name != "s(x)" and t.name != "s(t)").profiles()[
        -1
    ]
    curve = smooths(fit._reported, 0.89)[
        f"mean: {term.replace(', shared_sd=True', '')}, {drawn.level}"
    ]
    new = pd.DataFrame({"x": curve.index, "t": drawn.contrasts[0], "f": "c"})
    expected = np.log(fit.predict(new)["mean"])
    assert_allclose(curve["mean"], expected - expected.mean(), atol=1e-9)
