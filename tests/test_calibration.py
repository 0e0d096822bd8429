"""The band that the calibration study judges ranks by."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import CASES, KEPT, Band, draw_parameters, draw_response, quantities

REPLICATES = 200


@pytest.mark.parametrize(("tests", "level"), [(1, 0.05), (1, 0.3), (5, 0.05)])
def test_uniform_ranks_leave_the_band_at_its_nominal_rate(tests, level):
    studies, rng = 4000, np.random.default_rng(0)
    band = Band.simultaneous(REPLICATES, tests, level)
    holds = [band.holds(rng.integers(KEPT + 1, size=(studies, REPLICATES))) for _ in range(tests)]
    alarms = 1 - np.all(holds, axis=0).mean()
    assert alarms == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / studies))


@pytest.mark.parametrize(
    ("bias", "spread", "passes"),
    [(0, 1, True), (0.5, 1, False), (-0.5, 1, False), (0, 2, False), (0, 0.5, False)],
)
def test_biased_wide_and_narrow_posteriors_are_rejected(bias, spread, passes):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(100, REPLICATES))
    ranks = rng.binomial(KEPT, stats.norm.cdf(truth, bias, spread))
    agrees = Band.simultaneous(REPLICATES, tests=35).holds(ranks) == passes
    assert agrees.mean() > 0.9


def test_only_the_score_exposes_a_posterior_that_ignores_the_data():
    case, rng = CASES["Tweedie"], np.random.default_rng(0)
    ranks = []
    for _ in range(40):
        truth = draw_parameters(case, rng)
        y = draw_response(case.family, truth, rng)
        draws = [list(quantities(draw_parameters(case, rng), y).values()) for _ in range(KEPT)]
        true = quantities(truth, y)
        ranks.append((np.array(draws) < list(true.values())).sum(axis=0))
    holds = Band.simultaneous(40, tests=35).holds(np.transpose(ranks))
    assert [name for name, inside in zip(true, holds, strict=True) if not inside] == ["score"]
