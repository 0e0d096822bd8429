"""Times as whole steps, however they were saved."""

import numpy as np
import pandas as pd
import pytest

import zeromass as zm
from zeromass.design.clock import Clock

STEPS = np.array([3, 0, 1, 7, 7, 400])


def dates(frequency, start="2020-01-31", **more):
    return pd.date_range(start, periods=401, freq=frequency, **more)[STEPS]


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (1990 + STEPS, "1"),
        (2.0 * STEPS - 5, "2"),
        (pd.Categorical(STEPS), "1"),
        (dates("D"), "1 day"),
        (dates("D").date, "1 day"),
        (dates("D", tz="Europe/Paris"), "1 day"),
        (dates("D").strftime("%Y-%m-%d"), "1 day"),
        (dates("W"), "7 days"),
        (dates("ME"), "1 month"),
        (dates("QS"), "3 months"),
        (dates("YS", "1700-01-01"), "12 months"),
        (dates("ME").to_period("M"), "1 month"),
        (dates("6h"), "6 hours"),
        (dates("h", "2020-03-25", tz="Europe/Paris"), "1 hour"),
        (pd.to_timedelta(10 * STEPS, unit="min"), "10 minutes"),
    ],
)
def test_steps_are_counted_in_the_longest_unit_that_divides_the_gaps(times, step):
    clock = Clock.learn(column := pd.Series(times, name="t"), whole=True)
    assert clock.steps(column).tolist() == STEPS.tolist()
    assert str(clock) == step


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2.5], r"whole steps apart, but 't' is not in row 2 \(2.5\)"),
        ([4, 4], "has one value"),
        (pd.to_datetime(["2020-01-01 10:03", "2020-01-02 09:41", "2020-01-03 11:00"]), "dt.floor"),
        (["a", "b"], "holds text"),
        (["2020-01-01", "2020-02-30"], "is not a date in row 1"),
    ],
)
def test_other_times_are_refused(times, message):
    with pytest.raises(zm.DataError, match=message):
        Clock.learn(pd.Series(times, name="t"), whole=True)


def test_a_new_time_must_fall_on_a_step():
    clock = Clock.learn(pd.Series(dates("MS"), name="t"), whole=True)
    with pytest.raises(zm.DataError, match="steps of 1 month from the fitted times in row 0"):
        clock.steps(pd.Series(pd.to_datetime(["2021-03-15"]), name="t"))
