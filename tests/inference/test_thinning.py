"""Diagnostics of a few effects, and results from a few draws, against those of all of them."""

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zeromass as zm
from zeromass.checks import checking
from zeromass.prediction import events


@settings(max_examples=20)
@given(
    st.integers(0, 22),
    st.sampled_from([(0.0, 1.0), (0.7, 1.0), (0.0, 2.5), (0.0, 0.3)]),
    st.sampled_from([slice(None), slice(250)]),
)
def test_the_few_effects_that_are_diagnosed_include_any_that_fails(state_fit, level, fault, draws):
    idata = state_fit.idata.copy(deep=True)
    effects = idata.posterior["mean_site_effect"]
    effects.data[:] = np.random.default_rng(level).normal(size=effects.shape)
    effects.data[1, draws, level] = fault[0] + fault[1] * effects.data[1, draws, level]
    plain = max(float(values.max()) for values in az.rhat(idata).data_vars.values())
    got = zm.Fit(state_fit.model, idata).diagnostics.r_hat
    assert got == pytest.approx(plain, abs=1e-9 if plain > 1.015 else 0.005)


@pytest.mark.parametrize("budget", [1, 644 * 1999, 644 * 2000])
def test_a_check_of_fewer_draws_differs_by_its_monte_carlo_error(state_fit, budget, monkeypatch):
    whole = state_fit.check(seed=1)
    monkeypatch.setattr(checking, "_BUDGET", budget)
    thinned = state_fit.check(seed=2)
    count, bounded = len(thinned.replicates), [str(s) for s in whole.statistics if s.is_bounded]
    assert count == max(400, budget // 644)
    gaps = (thinned.table["expected"] - whole.table["expected"]) / whole.replicates.std()
    assert np.all(gaps[bounded].abs() < 4 * np.sqrt(1 / count + 1 / 2000))


def test_events_from_fewer_draws_differ_by_their_monte_carlo_error(frame, monkeypatch):
    fit = zm.Model("y ~ x", frame).fit(seed=1, progress=False)
    whole = fit.events()
    monkeypatch.setattr(events, "_EVENT_BUDGET", 1)
    gaps = (fit.events()["mean"] - whole["mean"]).abs()
    assert gaps.any()
    assert np.all(gaps <= 4.5 * np.maximum(whole["sd"], 0.1) * np.sqrt(1 / 1000 + 1 / 4000))


def test_other_draws_get_their_own_scores_and_diagnostics(frame):
    fit = zm.Model("y ~ x", frame).fit(seed=1, progress=False)
    assert fit.loo().n_samples == 4000
    fit.idata = fit.idata.isel(draw=slice(50), missing_dims="ignore")
    assert fit.loo().n_samples == 200
    assert not fit.diagnostics.ok
