"""What each set of priors expects before it sees data."""

import numpy as np
import pymc as pm
import pytest

import zeromass as zm
from models import (
    coinsurance,
    colonisation,
    health_spending,
    insurance,
    mental_health,
    occupancy,
    rain_spells,
    rainfall,
    rainfall_dispersion,
    salamanders,
    weather,
)

# For each field, the shares of zeros and the means of the positives that would surprise no one.
# The middle half of the prior must lie within them.
RAIN = (0.25, 0.9), (1, 30)  # mm on a wet day
MEDICAL = (0.03, 0.6), (30, 3000)  # dollars a year
THERAPY = (0.75, 0.995), (20, 2000)
COUNTS = (0.2, 0.9), (1, 50)  # animals in a visit
DETECTIONS = (0.3, 0.9), None
MOTOR = (0.8, 0.99), (500, 20_000)  # the cost of a policy that claims


def persons():
    return health_spending.load(600)


def policies():
    return insurance.simulate(3000)


def account(name):
    return lambda data: salamanders.build(data, name)


CASES = {
    "rainfall.tweedie": (rainfall.build, zm.datasets.rainfall, RAIN),
    "rainfall.varying_dispersion": (rainfall_dispersion.build, zm.datasets.rainfall, RAIN),
    "rainfall.hurdle_gamma": (rainfall.build_two_part, zm.datasets.rainfall, RAIN),
    "rainfall.generator": (weather.build, weather.load, RAIN),
    "ecology.dynamic_occupancy": (
        colonisation.build,
        lambda: colonisation.simulate(60),
        DETECTIONS,
    ),
    "health.persons": (coinsurance.build, coinsurance.load, MEDICAL),
    "health.tweedie": (health_spending.build, persons, MEDICAL),
    "health.two_part": (health_spending.build_two_part, persons, MEDICAL),
    "health.psychotherapy": (mental_health.build_plain, persons, THERAPY),
    "health.psychotherapy_with_never_users": (mental_health.build, persons, THERAPY),
    "ecology.inflation": (account("rows"), zm.datasets.salamanders, COUNTS),
    "ecology.state": (account("state"), zm.datasets.salamanders, COUNTS),
    "ecology.propensity": (account("propensity"), zm.datasets.salamanders, COUNTS),
    "ecology.intercept": (account("intercept"), zm.datasets.salamanders, COUNTS),
    "ecology.occupancy": (occupancy.build, zm.datasets.salamanders, DETECTIONS),
    "insurance.tweedie": (insurance.build_tweedie, policies, MOTOR),
    "insurance.heavy_tail": (insurance.build, policies, MOTOR),
}


def middle_half_within(values, bounds):
    lower, upper = np.nanquantile(values, [0.25, 0.75])
    return bounds[0] < lower < upper < bounds[1]


@pytest.mark.parametrize(("build", "load", "plausible"), CASES.values(), ids=CASES)
def test_zeros_and_amounts_are_plausible(build, load, plausible):
    data, (shares, amounts) = load(), plausible
    check = build(data).prior_check(draws=400, seed=0)
    assert middle_half_within(check.replicates["zeros"] / len(data), shares)
    assert amounts is None or middle_half_within(check.replicates["positive_mean"], amounts)
    assert check.passed


@pytest.mark.slow
def test_those_of_the_spells_are_too():
    model = rain_spells.build_pymc(rain_spells.load(52))
    rain = pm.draw(model["rain"], 400, random_seed=0)
    assert middle_half_within((rain == 0).mean(axis=1), RAIN[0])
    assert middle_half_within([year[year > 0].mean() for year in rain], RAIN[1])


def test_the_defaults_are_too_wide_to_meet_that_standard(rain):
    check = zm.Model(rainfall.FORMULA, rain).prior_check(draws=400, seed=0)
    assert not middle_half_within(check.replicates["positive_mean"], RAIN[1])
