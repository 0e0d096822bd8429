"""The worked models' own logic, and the demo. ``test_runs.py`` has the slower fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import zeromass as zm
from models import (
    augmentation,
    common,
    health_spending,
    insurance,
    rain_spells,
    rainfall_detection,
    weather,
)


@pytest.mark.slow
def test_the_demo(tmp_path, capsys):
    weather.main(tmp_path / "figures" / "rainfall.png")
    printed = capsys.readouterr().out
    before, after = printed.split("Wet and dry spells")
    assert "more alike from one date to the next" in before
    assert "conflicts with the model" in after
    assert (tmp_path / "figures" / "rainfall.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("setting", "expected"), [("1", "small"), ("0", "full"), ("", "full")])
def test_the_size_follows_the_environment(setting, expected, monkeypatch):
    monkeypatch.setenv("ZEROMASS_SMALL", setting)
    assert common.size("full", "small") == expected


def test_a_sample_of_persons_keeps_all_their_years():
    years = health_spending.load(50)["zper"].value_counts()
    assert len(years) == 50
    assert (years == health_spending.load()["zper"].value_counts()[years.index]).all()


def test_a_coarse_gauge_blanks_only_the_light_days(rain):
    recorded = rain["precipitation"]
    coarse = rainfall_detection.coarsen(rain, rainfall_detection.COARSE_LIMIT)["precipitation"]
    assert set(recorded[coarse != recorded]) == {0.3, 0.5, 0.8}
    assert coarse[coarse > 0].min() == 1


def test_the_simulated_portfolio_follows_its_stated_truth():
    data = insurance.simulate(200_000)
    true = insurance.truth(data)
    assert ((data["claims"] == 0) == (data["amount"] == 0)).all()
    expected = pd.DataFrame({"claims": true["frequency"], "amount": true["premium"]}).mul(
        data["years"], axis=0
    )
    square = np.exp(0.8**2) * 5 * 0.6**2  # Of a lognormal times a Pareto, with a mean of 1.
    variance = expected.assign(amount=expected["amount"] * true["severity"] * square)
    classes = [data[factor] for factor in insurance.FACTORS]
    gap = (data[["claims", "amount"]] - expected).groupby(classes).sum()
    assert (gap.abs() < 4 * np.sqrt(variance.groupby(classes).sum())).all(axis=None)


def test_dry_spells_are_counted_within_each_series():
    rain = np.array([[0, 0, 1, 0, 0], [0, 3, 0, 0, 0]]).T
    counts = weather.spells_a_year(rain, np.arange(1, 5)) * rain.size / 365.25
    assert_allclose(counts, [4, 3, 1, 0])


def test_wet_after_wet():
    assert rain_spells.wet_after_wet(np.array([0, 2, 1, 0, 3, 0, 0, 5])) == pytest.approx(1 / 3)


def test_the_augmented_model_sums_to_the_tweedie_and_its_gibbs_step_is_exact():
    rain = np.array([0, 14.0, 0])
    model = augmentation.build_augmented(rain)
    point = model.initial_point() | {"phi_log__": np.array(0.7), "p_interval__": np.array(0.4)}
    joint = model.compile_logp([model[name] for name in ("dry", "showers", "wet")])
    terms = np.array([joint(point | {"showers": np.array([n])}) for n in augmentation.COUNTS])
    law = zm.stats.tweedie(np.exp(point["level"]), np.exp(0.7), 1.1 + 0.8 * special.expit(0.4))
    assert_allclose(special.logsumexp(terms), law.logpdf(rain).sum(), rtol=1e-10)

    with model:
        step = augmentation.DrawShowers([model["showers"]], np.full(20_000, 14.0))
    step.rng = np.random.default_rng(0)
    drawn = np.bincount(step.step(point)[0]["showers"], minlength=len(terms) + 1)[1:]
    # By the Dvoretzky-Kiefer-Wolfowitz bound, a right step is this far off with probability 3e-4.
    assert_allclose(drawn.cumsum() / 20_000, special.softmax(terms).cumsum(), atol=0.015)
