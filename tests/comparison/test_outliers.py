"""Scores that a refit's draws never reach, against closed forms and sums on a grid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import zeromass as zm
from tests.comparison.exact import few
from zeromass.comparison import refits, tempering
from zeromass.comparison.units import Units

Y = np.random.default_rng(0).poisson(3, 120)
FLAT = {"mean_coef": zm.priors.Normal(0, 1e3)}


@pytest.fixture
def runs(monkeypatch):
    """Each posterior that is sampled."""
    seen, sample = [], refits.sample
    monkeypatch.setattr(refits, "sample", lambda *given: seen.append(given) or sample(*given))
    return seen


@pytest.fixture(params=["evidence", "path"])
def route(request, monkeypatch):
    if request.param == "path":  # As with many columns or effects.
        monkeypatch.setattr(refits, "log_evidence", lambda spec, seed: None)
    return request.param


def held_out(model, fold, leave_out=None):
    return refits.refit_scores(model._spec, Units.of(model._spec, leave_out), np.array(fold), 1)


def error_of(runs):
    """Return three standard errors of a path, whose draws are worth half their number."""
    return 3 * tempering.MOST_ERROR * np.sqrt(2 * max(1, len(runs) - 1))


@few(20)
@given(st.floats(0, 3.5), st.sampled_from([1000, 4000]), st.integers(0, 2**31))
def test_a_bridge_is_within_its_stated_error(y, count, seed):
    # theta is N(0, 1), and y is N(theta, 1/4).
    rng = np.random.default_rng(seed)
    thetas = rng.normal(0, 1, 4000), rng.normal(0.8 * y, 0.2**0.5, count)
    ratio, error = tempering.bridge(*(stats.norm.logpdf(y, theta, 0.5) for theta in thetas))
    assert abs(ratio - stats.norm.logpdf(y, 0, 1.25**0.5)) < 4 * error < 0.6


@pytest.mark.parametrize(("value", "plain"), [(25, True), (60, False), (400, False)])
def test_kfold_scores_an_outlier_exactly(runs, route, value, plain):
    y = np.append(Y, value)
    fit = zm.Model("y ~ 1", {"y": y}, family="poisson", priors=FLAT).fit(seed=1, progress=False)
    found = fit.kfold(2, progress=False)
    rest = next(spec.rows.y for spec, _ in runs if spec.rows.y.max() < value)
    exact = stats.nbinom(rest.sum(), len(rest) / (len(rest) + 1)).logpmf(value)
    assert found.elpd_i[120] == pytest.approx(exact, abs=error_of(runs[1:]))
    assert (len(runs) == 2) == (plain or route == "evidence")


def test_a_bridge_to_the_fit_takes_further_steps_where_the_two_do_not_overlap(runs, route):
    model = zm.Model("y ~ 1", {"y": [*Y, 400]}, family="poisson", priors=FLAT)
    draws, refitter = model.fit(seed=1, progress=False)._draws, refits.Refitter(None, "nuts", False)
    scores, sound = refitter.by_bridge(draws, Units.of(model._spec, None), np.array([120]), 1)
    assert sound
    exact = stats.nbinom(Y.sum(), 120 / 121).logpmf(400)
    assert scores[0] == pytest.approx(exact, abs=error_of(runs))


def test_the_limits_on_outliers_and_on_steps_are_reported(monkeypatch):
    model = zm.Model("y ~ 1", {"y": [*Y, 60, 400]}, family="poisson", priors=FLAT)
    exact = stats.nbinom(Y.sum(), 120 / 121).logpmf([60, 400])
    monkeypatch.setattr(refits, "_MOST_OUTLIERS", 2)
    assert held_out(model, [120, 121]) == (pytest.approx(exact, abs=0.1), "")
    monkeypatch.setattr(refits, "_MOST_OUTLIERS", 1)
    scores, problem = held_out(model, [120, 121])
    assert scores[1] == pytest.approx(exact[1], abs=0.1)
    assert "2 units of one fold" in problem
    monkeypatch.setattr(refits, "log_evidence", lambda spec, seed: None)
    monkeypatch.setattr(tempering, "_MOST_POSTERIORS", 2)
    assert held_out(model, [121])[1] == "No path of posteriors reached 121."


def test_an_outlier_with_observed_events_is_scored_on_y_alone(runs, route):
    rng = np.random.default_rng(0)
    n = np.append(rng.poisson(1, 100), 1)
    y = np.append(rng.gamma(n[:-1]), 60)
    priors = dict.fromkeys(["mean_coef", "dispersion_coef"], zm.priors.Normal(0, 3))
    family = zm.families.Tweedie(p=1.5, events="n")
    scores, problem = held_out(
        zm.Model("y ~ 1", {"y": y, "n": n}, family=family, priors=priors), [100]
    )
    log_mu, log_phi = np.meshgrid(np.linspace(-1, 1.5, 101), np.linspace(0, 2, 101))
    mu, phi = np.exp([log_mu, log_phi])
    rate, size = (2 * mu**0.5 / phi)[..., None], (phi * mu**0.5 / 2)[..., None]
    some = np.flatnonzero(n[:-1])
    logs = stats.norm.logpdf([log_mu, log_phi], 0, 3).sum(axis=0)
    logs += stats.poisson.logpmf(n[:-1], rate).sum(axis=-1)
    logs += stats.gamma.logpdf(y[some], n[some], scale=size).sum(axis=-1)
    counts = np.arange(1, 60)
    by_count = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(60, counts, scale=size)
    exact = special.logsumexp(logs[..., None] + by_count) - special.logsumexp(logs)
    assert (scores[0], problem) == (pytest.approx(exact, abs=error_of(runs)), "")
    assert (len(runs) > 1) == (route == "path")


def grouped_evidence(data):
    """Return the log evidence of `y ~ (1 | g)` with a state, by sums on a grid."""
    intercept, sd = np.linspace(-1, 3.5, 46)[:, None], np.linspace(0.03, 1.8, 60)
    logit, eta = np.linspace(-5, 3, 33)[:, None, None], np.linspace(-5, 7, 601)
    logs = stats.norm.logpdf(intercept, 1, 1) + stats.norm.logpdf(sd, 0, 0.25)
    logs = logs + stats.norm.logpdf(logit, -1, 1)
    spread = special.log_softmax(-(((eta - intercept[..., None]) / sd[:, None]) ** 2) / 2, axis=-1)
    for _, y in data.groupby("g")["y"]:
        rows = stats.poisson.logpmf(y.to_numpy()[:, None], np.exp(eta)).sum(axis=0)
        capable = special.log_expit(-logit) + special.logsumexp(spread + rows, axis=-1)
        logs = logs + (capable if y.any() else np.logaddexp(special.log_expit(logit), capable))
    return special.logsumexp(logs)


@pytest.mark.parametrize(("leave_out", "last"), [("g", [150, 170, 160]), (None, [0, 0, 40])])
def test_an_outlier_among_group_effects_and_states_is_scored_exactly(runs, leave_out, last):
    y = np.r_[np.zeros(9, int), Y[:60], last]
    data = pd.DataFrame({"y": y, "g": np.arange(72) // 3})
    priors = {"mean_coef": zm.priors.Normal(1, 1), "mean_g_sd": zm.priors.HalfNormal(0.25)}
    priors["state_coef"] = zm.priors.Normal(-1, 1)
    zeros = zm.GroupState(group="g")
    model = zm.Model("y ~ (1 | g)", data, family="poisson", zeros=zeros, priors=priors)
    unit, fold = (data["g"], [5, 23]) if leave_out else (data.index, [20, 69, 71])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refits, "log_evidence", lambda spec, seed: None)
        scores, problem = held_out(model, fold, leave_out)
    exact = grouped_evidence(data[~unit.isin(fold[:-1])]) - grouped_evidence(data[~unit.isin(fold)])
    assert (scores[-1], problem) == (pytest.approx(exact, abs=error_of(runs)), "")
    assert len(runs) > 1


@pytest.mark.parametrize(("level", "plain"), [(1, True), (300, False)])
@pytest.mark.slow
def test_effects_too_many_to_integrate_are_simulated_or_tempered(runs, route, level, plain):
    data = {"y": np.full(8, level), "cell": np.arange(8) % 4, "g": np.arange(8) // 4}
    priors = {"mean_coef": zm.priors.Normal(np.log(level), 1e-3)}
    priors["mean_g_sd"] = zm.priors.LogNormal(0, 1e-3)
    model = zm.Model("y ~ (0 + C(cell) || g)", data, family="poisson", priors=priors)
    scores, problem = held_out(model, [0], "g")
    z = np.linspace(-8, 8, 4001)
    exact = 4 * np.log(stats.poisson.pmf(level, level * np.exp(z)) @ special.softmax(-(z**2) / 2))
    assert (scores[0], problem) == (pytest.approx(exact, abs=error_of(runs)), "")
    assert route == "evidence" or (len(runs) == 1) == plain
