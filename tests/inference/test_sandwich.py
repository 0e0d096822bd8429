"""The sandwich's pieces against closed forms and dense computations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at, numerical_gradient
from zeromass.inference.robust.misfit import rows_vary_too_much
from zeromass.inference.robust.result import keep_means
from zeromass.inference.robust.sandwich import Sandwich
from zeromass.inference.robust.scores import RowScores


def raw(sandwich, matrix):
    return sandwich.coefficients.to_raw @ matrix @ sandwich.coefficients.to_raw.T


def prior_precision(sandwich):
    return np.linalg.inv(raw(sandwich, np.linalg.inv(sandwich.prior)))


@settings(max_examples=25)
@given(st.floats(-8, 8), st.floats(-3, 3), st.integers(0, 99))
def test_differences_are_the_gammas_derivatives(log_mean, log_dispersion, seed):
    shape, rng = np.exp(-log_dispersion), np.random.default_rng(seed)
    ratio = rng.lognormal(0, 1.5, 20)
    model = zm.Model("y ~ 1", {"y": ratio * np.exp(log_mean)}, family="gamma")
    fit = fit_at(model, mean_coef=log_mean, dispersion_coef=log_dispersion)
    _, scores, information = RowScores(fit._draws.mean()).derivatives()
    by_mean = shape * (ratio - 1)
    by_shape = shape * (np.log(shape * ratio) + 1 - ratio - special.digamma(shape))
    twice = shape**2 * special.polygamma(1, shape) - shape - by_shape
    assert_allclose(scores.T, [by_mean, -by_shape], 1e-6, 1e-6)
    assert_allclose(information.T, [[shape * ratio, by_mean], [by_mean, twice]], 1e-4, 1e-4)


@pytest.mark.parametrize("outlier", [3.0, 4.4, 4.7, 6.0])  # Its leverage passes 0.75.
def test_a_poisson_regression_has_the_textbook_sandwiches(outlier):
    rng = np.random.default_rng(0)
    x, y, g = np.append(rng.normal(size=59), outlier), rng.poisson(3, 60), np.arange(60) // 5
    model = zm.Model("y ~ x", {"y": y, "x": x}, family="poisson")
    sandwich = Sandwich(fit_at(model, mean_coef=[1.0, 0.45])._draws)
    design, mu = np.column_stack([np.ones(60), x]), np.exp(1 + 0.45 * x)
    bread = np.linalg.inv(design.T @ (mu[:, None] * design) + prior_precision(sandwich))
    influence = design @ bread * (y - mu)[:, None]
    leverage = mu * np.vecdot(design @ bread, design)
    assert (leverage.max() > 0.75) == (outlier > 4.5)
    corrected = influence / (1 - np.minimum(leverage, 0.75))[:, None]
    assert_allclose(raw(sandwich, sandwich.claimed), bread, 1e-4)
    assert_allclose(raw(sandwich, sandwich.of_rows(False)), influence.T @ influence, 1e-4)
    assert_allclose(raw(sandwich, sandwich.of_rows(True)), corrected.T @ corrected, 1e-4)
    summed = pd.DataFrame(influence).groupby(g).sum()
    found = sandwich.of_clusters(g, False)[0][0] @ sandwich.coefficients.to_raw.T
    assert_allclose(found, summed, 1e-4, 1e-7)


def test_repeats_are_rows_written_out(frame):
    frame, values = frame.assign(n=1 + frame["g"] % 3), {"mean_coef": [0.3, 0.5], "p": 1.5}
    models = (
        zm.Model("y ~ x", frame, repeats="n"),
        zm.Model("y ~ x", frame.loc[frame.index.repeat(frame["n"])]),
    )
    first, second = (Sandwich(fit_at(model, **values)._draws) for model in models)
    assert_allclose(first.of_rows(True), second.of_rows(True), 1e-4, 1e-12)


def test_a_state_is_summed_out_of_scores_and_information():
    rng, g = np.random.default_rng(0), np.arange(240) // 3
    x, z = rng.normal(size=240), rng.normal(size=80)
    y = rng.poisson(np.exp(0.4 * x - 0.5)) * (rng.random(80) > 0.3)[g]
    data, zeros = {"y": y, "x": x, "z": z[g], "g": g}, zm.GroupState("~ z", group="g")
    model, at = (
        zm.Model("y ~ x", data, family="poisson", zeros=zeros),
        np.array([-0.5, 0.4, -1, 0.1]),
    )
    sandwich = Sandwich(fit_at(model, mean_coef=at[:2], state_coef=at[2:])._draws)

    def by_group(b):
        capable = np.bincount(g, stats.poisson.logpmf(y, np.exp(b[0] + b[1] * x)))
        rho = special.expit(b[2] + b[3] * z)
        return np.log(rho * (np.bincount(g, y) == 0) + (1 - rho) * np.exp(capable))

    def gradient(b):
        return np.array([(by_group(b + h) - by_group(b - h)) / 2e-4 for h in 1e-4 * np.eye(4)]).T

    columns = [
        numerical_gradient(lambda b, k=k: gradient(b)[:, k].sum(), at, 1e-3) for k in range(4)
    ]
    bread = np.linalg.inv(prior_precision(sandwich) - columns)
    assert_allclose(raw(sandwich, sandwich.claimed), bread, 1e-3, 1e-6)
    found = sandwich.of_clusters(g, False)[0][0] @ sandwich.coefficients.to_raw.T
    assert_allclose(found, gradient(at) @ bread, 1e-3, 1e-6)


def test_crossed_effects_are_taken_out_as_the_dense_inverse_takes_them():
    rng = np.random.default_rng(0)
    x, a, b = rng.normal(size=300), rng.integers(12, size=300), rng.integers(7, size=300)
    u, v, y = rng.normal(0, 0.5, 12), rng.normal(0, 0.3, 7), rng.poisson(3, 300)
    model = zm.Model(
        "y ~ x + (1 | a) + (1 | b)", {"y": y, "x": x, "a": a, "b": b}, family="poisson"
    )
    effects = {"mean_a_effect": u[:, None], "mean_b_effect": v[:, None]}
    sandwich = Sandwich(
        fit_at(model, mean_coef=[1, 0.2], mean_a_sd=0.5, mean_b_sd=0.3, **effects)._draws
    )
    design = np.column_stack([np.ones(300), x, np.eye(12)[a], np.eye(7)[b]])
    mu = np.exp(design @ [1, 0.2, *u, *v])
    prior = np.diag([0, 0, *[0.5**-2] * 12, *[0.3**-2] * 7])
    prior[:2, :2] = prior_precision(sandwich)
    bread = np.linalg.inv(design.T @ (mu[:, None] * design) + prior)
    assert_allclose(raw(sandwich, sandwich.claimed), bread[:2, :2], 1e-4)
    scores = pd.DataFrame(design * (y - mu)[:, None]).groupby(a).sum().to_numpy().copy()
    scores[:, 2:14] -= np.diag(u / 0.5**2)
    found = sandwich.of_clusters(a, False)[0][0] @ sandwich.coefficients.to_raw.T
    assert_allclose(found, scores @ bread[:, :2], 1e-3, 1e-6)


@pytest.mark.parametrize(("ratio", "total", "fails"), [
    (1.12, 1e7, False), (1.18, 1e7, True), (1.5, 100, False), (2.0, 100, True), (0.5, 1e7, False),
])  # fmt: skip
def test_a_misfit_must_be_both_certain_and_large(ratio, total, fails):
    # Counts of 100 - 25, 100 and 100 + 25, whose variance is this multiple of their mean.
    side = round(total * ratio * 100 / 625 / 2)
    data = {"y": [75, 100, 125], "n": [side, total - 2 * side, side]}
    fit = fit_at(zm.Model("y ~ 1", data, family="poisson", repeats="n"), mean_coef=np.log(100))
    assert rows_vary_too_much(Sandwich(fit._draws), np.random.default_rng(0)) == fails


@given(
    st.integers(0, 999),
    st.floats(0.1, 3),
    st.sampled_from([(0, 1), (0, np.inf), (-np.inf, np.inf)]),
)
def test_wide_draws_take_other_means_and_stay_in_bounds(seed, factor, bounds):
    rng, link = np.random.default_rng(seed), {1: special.expit, np.inf: np.exp}[bounds[1]]
    centre, noise = rng.normal(0, 3, 5), rng.normal(size=(200, 5))
    own, wide = link(centre + noise), link(centre + factor * noise)
    kept = keep_means(wide, own, bounds)
    assert_allclose(kept.mean(axis=0), own.mean(axis=0), 1e-9)
    assert np.all((kept >= bounds[0]) & (kept <= bounds[1]))
    assert np.all(np.diff(np.take_along_axis(kept, wide.argsort(axis=0), 0), axis=0) >= 0)
