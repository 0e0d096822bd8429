"""Results from a few draws, against those of all of them."""

import numpy as np
import pytest

import zeromass as zm
from zeromass.checks import checking
from zeromass.prediction import events


@pytest.mark.parametrize("budget", [1, 644 * 1999, 644 * 2000])
def test_a_check_of_fewer_draws_differs_by_its_monte_carlo_error(state_fit, budget, monkeypatch):
    whole = state_fit.check(seed=1)
    monkeypatch.setattr(checking, "_BUDGET", budget)
    thinned = state_fit.check(seed=2)
    count, bounded = len(thinned.replicates), [str(s) for s in whole.statistics if s.is_bounded]
    assert count == max(checking._FEWEST_REPLICATES, budget // 644)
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
