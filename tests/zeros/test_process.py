"""The Markov state, against the enumeration of all its paths."""

from itertools import groupby, product

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.extensions import Switching
from tests.helpers import fit_at, sampler_log_likelihood
from tests.strategies import SEEDS
from zeromass.checks.spells import Spells
from zeromass.comparison.units import Units
from zeromass.inference.robust.sandwich import Sandwich
from zeromass.zeros.likelihood import Likelihood

ZEROS = zm.MarkovState("~ z", group="g", time="t", stay="~ z")
# The chain flips more often than chance in the groups with a low z.
VALUES = {
    "mean_coef": [0.2, 0.5],
    "state_coef": [-0.3, 0.6],
    "stay_coef": [-1.0, 2.4],
    "enter_coef": [-0.4],
}


def visits(seed):
    """Return shuffled rows with gaps, late starts, several rows a time and lone periods."""
    rng = np.random.default_rng(seed)
    rows = [
        (g, t)
        for g, count in enumerate([5, 1, 4, 3])
        for t in rng.choice(7, count, replace=False)
        for _ in range(rng.integers(1, 4))
    ]
    data = pd.DataFrame(rng.permutation(rows), columns=["g", "t"])
    y = rng.poisson(1.2, len(data)) * (rng.random((4, 7)) > 0.4)[data["g"], data["t"]]
    y[0] = 2
    x, block = rng.normal(size=len(y)), rng.permutation(len(y)) % 5
    return data.assign(t=2000 + data["t"], y=y, x=x, z=np.sin(data["g"]), block=block)


def paths(group, at, origin, effect=0.0):
    """Return a group's times, every path, and its joint probability with the rows that have y."""
    times, z = np.unique(group["t"]), group["z"].iloc[0]
    stay, enter = special.expit([np.dot(at["stay_coef"], [1, z]), at["enter_coef"][0]])
    one = np.array([[1 - enter, enter], [1 - stay, stay]])
    first = special.expit(np.dot(at["state_coef"], [1, z]))
    steps = [np.linalg.matrix_power(one, gap) for gap in np.diff(times, prepend=origin)]
    every, seen = np.array(list(product([0, 1], repeat=len(times)))), group.dropna()
    joint = ([1 - first, first] @ steps[0])[every[:, 0]]
    for k in range(1, len(times)):
        joint = joint * steps[k][every[:, k - 1], every[:, k]]
    mu = np.exp(at["mean_coef"][0] + at["mean_coef"][1] * seen["x"].to_numpy() + effect)
    incapable, y = every[:, np.searchsorted(times, seen["t"])], seen["y"].to_numpy()
    return times, every, joint * np.where(incapable, y == 0, stats.poisson.pmf(y, mu)).prod(axis=1)


def log_likelihood(data, at=VALUES, sd=0.0):
    nodes, weights = np.polynomial.hermite_e.hermegauss(30 if sd else 1)
    return sum(
        np.log(
            np.average(
                [paths(own, at, data["t"].min(), sd * u)[2].sum() for u in nodes], 0, weights
            )
        )
        for _, own in data.groupby("g")
    )


def model_of(data, formula="y ~ x"):
    return zm.Model(formula, data, family="poisson", zeros=ZEROS)


def held_out(fit, leave_out):
    plan = Units.of(fit._spec, leave_out).plan(fit._draws)
    scores = np.empty(plan.n_units)
    for units, values, _ in plan.scores(fit._draws, lambda _, of_y, fitted: of_y[0]):
        scores[units] = values
    return scores


def without(data, rows):
    return data.assign(y=data["y"].mask(rows))


@settings(max_examples=8)
@given(SEEDS)
@pytest.mark.slow
def test_the_sampler_sums_over_every_path(seed):
    got, at = sampler_log_likelihood(model_of(data := visits(seed)))
    assert got == pytest.approx(log_likelihood(data, at), abs=1e-9)


def test_a_process_of_ones_own_has_the_same_recursion_in_the_sampler():
    data, zeros = visits(1), Switching("~ z", group="g", time="t")
    data["t"] *= 0.7
    got, at = sampler_log_likelihood(
        model := zm.Model("y ~ x", data, family="poisson", zeros=zeros)
    )
    values = {name: at[name] for name in at if name.endswith("_coef")}
    assert got == pytest.approx(held_out(fit_at(model, **values), "g").sum(), abs=1e-9)


@pytest.mark.parametrize("leave_out", [None, "t", "block", "g"])
@settings(max_examples=4)
@given(SEEDS)
def test_rows_times_scattered_blocks_and_groups_are_left_out(leave_out, seed):
    data = visits(seed)
    unit = data.index if leave_out is None else data[leave_out]
    rests = [log_likelihood(without(data, unit == level)) for level in np.unique(unit)]
    got = held_out(fit_at(model_of(data), **VALUES), leave_out)
    assert_allclose(got, log_likelihood(data) - np.array(rests), atol=1e-9)


@pytest.mark.slow
def test_a_groups_effect_is_integrated_out_around_its_path():
    data = visits(1)
    fit = fit_at(model_of(data, "y ~ x + (1 | g)"), **VALUES, mean_g_sd=0.6)
    rests = [log_likelihood(without(data, data["t"] == t), sd=0.6) for t in np.unique(data["t"])]
    assert_allclose(held_out(fit, "t"), log_likelihood(data, sd=0.6) - np.array(rests), atol=2e-3)


@settings(max_examples=4)
@given(SEEDS)
def test_states_are_smoothed_and_forecast(seed):
    data = visits(seed)
    fit, origin = fit_at(model_of(data), **VALUES), data["t"].min()
    new = pd.DataFrame(product([0, 3, 9], origin + np.array([0, 2, 9])), columns=["g", "t"])
    new = new.assign(x=0.0, z=np.sin(new["g"]))
    expected = {}
    for g, own in pd.concat([data[[*new, "y"]], new]).groupby("g"):
        times, every, joint = paths(own, VALUES, origin)
        expected |= {(g, t): p for t, p in zip(times, joint @ every / joint.sum(), strict=True)}
    smoothed = fit.structural()["mean"]
    assert smoothed.index.tolist() == sorted(set(zip(data["g"], data["t"], strict=True)))
    assert_allclose(smoothed, [expected[key] for key in smoothed.index], atol=1e-10)
    forecast = fit.predict(new, "prob_structural")["mean"]
    assert_allclose(forecast, [expected[g, t] for g, t in new[["g", "t"]].to_numpy()], atol=1e-10)


def test_paths_are_drawn_jointly_across_blocks_of_rows():
    data = visits(2)
    fit, origin = fit_at(model_of(data), 40_000, **VALUES), data["t"].min()
    # A capable row is then all but surely positive. The two times of a group lie far apart.
    new = pd.DataFrame({"g": np.tile(np.arange(30), 2), "t": np.repeat([2007, 2008], 30)})
    new = new.assign(x=8.0, z=np.sin(new["g"]))
    zero = fit.predict_draws(new, "y", seed=1).to_numpy()[0] == 0
    for g in (0, 2, 20):
        own = pd.concat([data[[*new, "y"]], new]).query("g == @g")
        _, every, joint = paths(own, VALUES, origin)
        both = joint @ every[:, -2:].all(axis=1) / joint.sum()
        assert zero[:, [g, g + 30]].all(axis=1).mean() == pytest.approx(both, abs=0.01)


@pytest.mark.slow
def test_all_zero_groups_of_predictions_and_of_pymc():
    data = visits(3)
    model = model_of(data)
    origin, empty = data["t"].min(), data.assign(y=0)
    expected = [paths(own, VALUES, origin)[2].sum() for _, own in empty.groupby("g")]
    assert_allclose(fit_at(model, **VALUES).prob_all_zero()["mean"], expected, atol=1e-10)
    built = model.to_pymc()
    free = {"standardised": np.linspace(-0.5, 0.5, 7)}
    fixed = pm.do(built, free)
    at = {name: fixed[name].eval(mode="FAST_COMPILE") for name in VALUES}
    y = pm.draw(fixed["y"], 2000, random_seed=1, mode="FAST_COMPILE")
    for g, own in empty.groupby("g"):
        share = (y[:, data["g"] == g] == 0).all(axis=1).mean()
        assert share == pytest.approx(paths(own, at, origin)[2].sum(), abs=0.04)


def test_what_is_refused():
    data = visits(0)
    with pytest.raises(zm.DataError, match="'x' varies within 'g' at one 't'"):
        zm.Model(
            "y ~ 1", data, family="poisson", zeros=zm.MarkovState(group="g", time="t", enter="~ x")
        )
    fit = fit_at(model_of(data), **VALUES)
    with pytest.raises(zm.DataError, match="before the state's first fitted time in row"):
        fit.predict(data.assign(t=1990))
    with pytest.raises(zm.DataError, match="needs a column 't'"):
        fit.predict(data.drop(columns="t"))
    with pytest.raises(zm.DataError, match="not a whole number of steps of 1 from the fitted"):
        fit.predict(data.assign(t=2003.5))
    with pytest.raises(zm.DataError, match="would go uncounted"):
        fit.total(by="t", what="occupied")
    with pytest.raises(zm.ModelError, match="no change of state can be seen"):
        model_of(data.assign(t=data["g"]))


LOGITS = st.one_of(st.floats(-25, 25), st.sampled_from([0.0, 1e-9]))


@given(LOGITS, LOGITS, LOGITS, st.one_of(st.integers(0, 4), st.integers(0, 100_000)))
def test_a_gap_is_a_power_of_the_transitions(first, stay, enter, steps):
    with mpmath.workdps(80):
        rows = [[1 / (1 + mpmath.exp(-s * x)) for s in (1, -1)] for x in (stay, enter, first)]
        after = mpmath.matrix([rows[2]]) * mpmath.matrix(rows[:2]) ** steps
        expected = float(mpmath.log(after[0] / after[1]))
    given = {"state": first, "stay": stay, "enter": enter, "time": steps}
    inputs = {name: np.full((1, 1), value) for name, value in given.items()}
    found = Likelihood(zm.families.Poisson(), (ZEROS,)).evaluate("process.initial", inputs)
    assert found.item() == pytest.approx(expected, abs=1e-5)


def test_long_series_of_amounts_have_the_likelihood_of_their_transitions(rain):
    data = rain.query("date < '2012-11-01'").sample(frac=1, random_state=0)
    zeros = zm.MarkovState(group="location", time="date")
    model = zm.Model("precipitation ~ 1", data, family="gamma", zeros=zeros)
    got, at = sampler_log_likelihood(model)
    data = data.sort_values("date").assign(dry=lambda rows: rows["precipitation"] == 0)
    before = data.groupby("location")["dry"].shift().map({True: "stay", False: "enter"})
    chance = special.expit([at[f"{name}_coef"][0] for name in before.fillna("state")])
    shape, wet = np.exp(-at["dispersion_coef"][0]), data["precipitation"][~data["dry"]]
    amounts = stats.gamma.logpdf(wet, shape, scale=np.exp(at["mean_coef"][0]) / shape)
    assert got == pytest.approx(stats.bernoulli.logpmf(data["dry"], chance).sum() + amounts.sum())


def test_the_sandwich_sums_the_path_out_of_scores_and_information():
    data = visits(4)
    data["t"] = data.groupby("g")["t"].rank(method="dense").astype(int)
    sandwich, sizes = Sandwich(fit_at(model_of(data), **VALUES)._draws), [2, 4, 6]

    def by_group(b):
        at = dict(zip(VALUES, np.split(b, sizes), strict=True))
        return np.log([paths(own, at, 1)[2].sum() for _, own in data.groupby("g")])

    def gradient(f, b):
        return np.array([(f(b + h) - f(b - h)) / 2e-3 for h in 1e-3 * np.eye(7)])

    at, to_raw = np.hstack(list(VALUES.values())), sandwich.coefficients.to_raw
    curvature = -gradient(lambda b: gradient(by_group, b).sum(axis=1), at)
    found = sandwich._of_rows - sandwich.missing_information
    assert_allclose(found, to_raw.T @ curvature @ to_raw, atol=1e-4)
    influences = sandwich.of_clusters(data["g"].to_numpy(), False)[0][0]
    assert_allclose(influences, gradient(by_group, at).T @ to_raw @ sandwich.claimed, atol=1e-4)


def test_new_rows_are_scored_given_their_groups_fitted_path():
    data = visits(5)
    new = data.iloc[:6].assign(t=lambda rows: rows["t"] + 3, y=[0, 1, 0, 3, 0, 2])
    expected = [log_likelihood(pd.concat([data, new.iloc[[k]]])) for k in range(6)]
    found = fit_at(model_of(data), 400, **VALUES).evaluate(new).pointwise
    assert_allclose(found, np.array(expected) - log_likelihood(data), atol=1e-9)


@given(SEEDS)
@settings(max_examples=10)
def test_spells_are_counted_between_gaps(seed):
    data, runs = visits(seed), []
    zero = data.groupby(["g", "t"])["y"].max().eq(0).reset_index()
    for _, own in zero.groupby(["g", zero["t"] - zero.index]):
        runs.append([(kind, len(list(run))) for kind, run in groupby(own["y"])])
    every = [run for own in runs for run in own]
    expected = [
        len(every) - len(runs),
        sum(run == (True, 1) for own in runs for run in own[1:-1]),
        *(max((n for kind, n in every if kind == wanted), default=0) for wanted in (True, False)),
    ]
    found = Spells(ZEROS.periods(model_of(data)._spec.rows))(data["y"].to_numpy()[None])
    assert np.ravel(list(found.values())).tolist() == expected


@pytest.mark.slow
def test_rains_serial_check_passes_with_the_state_that_it_advises(rain_hurdle, rain, tmp_path):
    check = rain_hurdle.check()
    (change,) = (own for own in check.suggestions if "MarkovState" in repr(own))
    formula = "precipitation ~ location * (sin1 + cos1)"
    fit = zm.Model(formula, rain, family="gamma", **change).fit(seed=1, progress=False)
    assert "zeros_in_time" in check.failed
    assert set(fit.check().failed) <= {"dispersion"}
    fit.save(tmp_path / "fit.nc")
    later = rain.tail(30).assign(date=lambda rows: rows["date"] + pd.Timedelta(days=30))
    assert zm.load(tmp_path / "fit.nc").total(later, seed=1).equals(fit.total(later, seed=1))
