"""Faults that users of similar software have reported, each with its right value."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import zeromass as zm
from tests.helpers import fit_at, numerical_gradient, row_scores, sampler_target

LOG2 = np.log(2)


def at(data, formula="y ~ 1", values=None, draws=100, **arguments):
    return fit_at(zm.Model(formula, data, **arguments), draws, **values)


def predicted(fit, what, new=None):
    return fit.predict(new, what)["mean"].to_numpy()


TWEEDIE = {"mean_coef": LOG2, "dispersion_coef": LOG2, "p": 1.5}


def test_exposure_is_not_a_plain_offset():
    fit = at({"y": [12.0], "t": [4]}, values=TWEEDIE, exposure="t")
    assert_allclose(
        [predicted(fit, "mean"), predicted(fit, "prob_zero")], [[8], [0.00349349]], rtol=1e-6
    )
    assert_allclose(row_scores(fit), -3.096455808)


def test_new_exposure_is_used_and_needed():
    fit = at({"y": [12.0], "t": [4]}, values=TWEEDIE, exposure="t")
    assert_allclose(predicted(fit, "mean", {"t": [0.5, 4, 0]}), [1, 8, 0])
    with pytest.raises(zm.DataError, match="needs a column 't'"):
        fit.predict({"x": [1]})


def test_repeats_are_copies():
    assert at({"y": [3.0], "w": [4]}, values=TWEEDIE, repeats="w").loo().elpd == pytest.approx(
        -9.167074186
    )


def test_hurdle_gamma():
    values = {"mean_coef": np.log(4 / 3), "dispersion_coef": -LOG2, "zero_coef": logit(0.7)}
    fit = at({"y": [0.0, 2.0]}, values=values, family="gamma", zeros=zm.Hurdle())
    assert fit.loo().elpd == pytest.approx(-3.056570352)
    model = fit.model.to_pymc()
    logp, point = model.compile_logp(mode="FAST_COMPILE"), np.array([0.3, -0.4, 0.5])
    slopes = numerical_gradient(lambda x: logp({"standardised": x}), point)
    gradient = model.compile_dlogp(mode="FAST_COMPILE")({"standardised": point})
    assert_allclose(gradient, slopes, 1e-6, equal_nan=False)
    oracle = pm.logp(pm.HurdleGamma.dist(psi=0.3, alpha=2, beta=1.5), [0.0, 2.0]).eval(
        mode="FAST_COMPILE"
    )
    assert_allclose(row_scores(fit), oracle, rtol=1e-6)


def test_the_poisson_link_keeps_the_mean():
    values = {"mean_coef": LOG2, "zero_coef": 0.7}
    fit = at(
        {"y": [0, 2.0], "t": [3, 0.2]},
        values=values,
        family="gamma",
        zeros=zm.Hurdle(link="poisson"),
        exposure="t",
    )
    assert_allclose(predicted(fit, "prob_zero"), np.exp(-np.array([3, 0.2]) * np.exp(-0.7)))
    assert_allclose(predicted(fit, "mean"), [6, 0.4])


def test_hurdle_poisson_moments():
    fit = at(
        {"y": [1]},
        values={"mean_coef": -LOG2, "zero_coef": logit(0.4)},
        family="poisson",
        zeros=zm.Hurdle(),
    )
    got = predicted(fit, "mean"), predicted(fit, "mean_if_positive"), row_scores(fit)
    assert_allclose(np.ravel(got), [0.762448225, 1.270747041, -0.771220675])


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_tails_of_a_count_hurdle(family):
    arguments = {"family": family, "zeros": zm.Hurdle()}
    assert_allclose(
        row_scores(at({"y": [1]}, values={"mean_coef": np.log(1e-20)}, **arguments)), -LOG2
    )
    draws = at({"y": [1]}, values={"mean_coef": np.log(1e-6)}, **arguments).predict_draws(
        what="y", seed=0
    )
    assert set(np.unique(draws)) == {0, 1}
    target = sampler_target(zm.Model("y ~ 1", {"y": [0, 1000]}, **arguments))
    point = np.append(7, target.start[1:])
    slopes = numerical_gradient(lambda x: target.log_posterior(x)[0], point)
    assert_allclose(target.log_posterior(point)[1], slopes, 1e-6, 1e-6, equal_nan=False)


def test_the_zero_part_points_to_the_zeros():
    fit = at(
        {"y": [0, 1]},
        values={"mean_coef": LOG2, "zero_coef": logit(0.3)},
        family="poisson",
        zeros=zm.Inflated(),
    )
    assert_allclose(predicted(fit, "prob_zero"), 0.394734698)
    assert_allclose(predicted(fit, "prob_structural"), 0.3)
    assert_allclose(fit.structural()["mean"], [0.760004128, 0])


def test_censoring_adds_to_true_zeros():
    values = {"mean_coef": 0.5, "zero_coef": logit(0.2)}
    fit = at(
        {"y": [0, 1.0]}, values=values, family="lognormal", zeros=zm.Hurdle(), detection_limit=0.5
    )
    assert_allclose(predicted(fit, "prob_recorded_zero"), 0.395286877)
    assert_allclose(predicted(fit, "prob_zero"), 0.2)
    assert_allclose(row_scores(fit)[0], np.log(0.395286877))


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [4, 0, 5, 2, 3, 1]])
def test_a_group_state(order):
    data = pd.DataFrame({"y": [0, 0, 0, 0, 2, 0], "g": list("aaabbb")}).iloc[order]
    fit = at(
        data, values={"state_coef": logit(0.3)}, family="poisson", zeros=zm.GroupState(group="g")
    )
    assert_allclose(fit.loo("g").elpd_i.sel(g=["a", "b"]), [-1.094069778, -4.049822125])
    assert_allclose(fit.loo().elpd_i.sortby("row"), [*[-0.164528388] * 3, -1, -3.120280735, -1])
    assert fit.structural()["mean"].to_dict() == {"a": pytest.approx(0.895921012), "b": 0}
    new = {"g": ["a", "b", "c"]}
    assert_allclose(predicted(fit, "mean", new), [1 - 0.895921012, 1, 0.7], rtol=1e-7)
    assert_allclose(fit.prob_all_zero()["mean"], np.exp(-1.094069778))
    assert_allclose(fit.zero_covariance()["mean"], 0.3 * 0.7 * (1 - np.exp(-1)) ** 2)
    model = fit.model.to_pymc()
    point = {"standardised": np.array([0, logit(0.3)])}
    assert model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")(point) == pytest.approx(
        -1.094069778 - 4.049822125
    )


def test_new_groups_get_fresh_effects():
    data = {"y": [0, 1, 2, 0], "g": list("aabb")}
    fit = at(data, "y ~ (1 | g)", {"mean_g_sd": 1.0}, draws=40_000, family="poisson")
    population = pd.DataFrame(index=[0])
    assert_allclose(
        [predicted(fit, "mean", population), predicted(fit, "prob_zero", population)],
        [[1.648721271], [0.381756465]],
        rtol=1e-4,
    )
    new = {"g": list("xxxyyy")}
    assert_allclose(predicted(fit, "prob_zero", new), 0.381756465, atol=0.006)
    assert_allclose(fit.prob_all_zero(new)["mean"], 0.140252499, rtol=1e-3)
    silent = fit.predict_draws(new, "y", seed=1).to_numpy().reshape(-1, 2, 3).sum(axis=2) == 0
    assert_allclose(silent.mean(axis=0), 0.140252499, atol=0.007)
    assert abs(np.corrcoef(silent.T)[0, 1]) < 0.02


def test_rows_do_not_slip_after_a_missing_value():
    fit = at({"y": [0, 1.5, 2], "x": [0, 1, 2]}, "y ~ x", TWEEDIE | {"mean_coef": [0, 1]})
    assert_allclose(predicted(fit, "mean", {"x": [0, np.nan, 1, 2]}), np.exp([0, np.nan, 1, 2]))
    with pytest.raises(zm.DataError, match=r"'x' is missing in row 1"):
        fit.predict({"x": [0, np.nan, 1, 2], "other": [1, 2, 3, 4]})


def test_transforms_are_frozen_in_every_formula():
    values = {"mean_coef": [0, 1], "dispersion_coef": [0, 1], "zero_coef": [0, 1]}
    data, formula = {"y": [0, 1.0, 2], "x": [0, 1, 2]}, "y ~ center(x) + offset(center(x))"
    fit = at(data, formula, values, family="gamma", zeros=zm.Hurdle(), dispersion="~ center(x)")
    got = [
        predicted(fit, what, {"x": [2]})[0]
        for what in ("mean_if_positive", "var_if_positive", "prob_zero")
    ]
    assert_allclose(got, [np.exp(2), np.exp(5), 1 / (1 + np.exp(-1))])
