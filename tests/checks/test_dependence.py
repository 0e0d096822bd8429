import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import zeromass as zm
from benchmarks.size_and_power import CASES, fitted, simulate_case
from tests.helpers import fit_at
from zeromass.checks.neighbours import in_sequence, in_space


def coin(formula, data, draws=2):
    return fit_at(zm.Model(formula, data, family="bernoulli"), draws)


def correlation(later, earlier):
    return later @ earlier / np.sqrt((later @ later) * (earlier @ earlier))


@pytest.fixture(scope="module")
def wet(rain):
    kept = rain.sample(frac=0.9, random_state=0)
    return kept.assign(y=kept["precipitation"] > 0)


@pytest.mark.parametrize("form", ["dates", "text", "periods", "days"])
def test_the_lag_correlation_by_hand_with_gaps_and_shuffled_rows(wet, form):
    days = wet.assign(r=wet["y"] - wet["y"].mean())
    before = days.assign(date=days["date"] + pd.Timedelta(days=1))
    pairs = days.merge(before, on=["location", "date"])
    dates = wet["date"]
    column = {"dates": dates, "text": dates.astype(str), "days": (dates - dates.min()).dt.days}
    column["periods"] = dates.dt.to_period("D")
    fit = coin("y ~ month + location", wet.assign(date=column[form]), 200)
    check = fit.check(time="date" if form == "days" else None)
    expected = correlation(pairs["r_x"], pairs["r_y"])
    assert check.table.at["zeros_in_time", "observed"] == pytest.approx(expected)
    assert "by date within location" in check.heading
    assert f"from one date to the next: a residual correlation of {expected:.2f}" in check.verdict


def test_tied_times_are_pooled_where_the_model_knows_of_no_series(wet):
    by_day = (wet["y"] - wet["y"].mean()).groupby(wet["date"]).agg(["sum", "size"])
    pooled = (by_day["sum"] / np.sqrt(by_day["size"])).asfreq("D")
    pairs = pd.concat([pooled, pooled.shift()], axis=1).dropna().to_numpy()
    observed = coin("y ~ 1", wet).check().table.at["zeros_in_time", "observed"]
    assert observed == pytest.approx(correlation(*pairs.T))


def test_time_is_found_only_where_it_is_plain(wet):
    def found(data):
        return "zeros_in_time" in coin("y ~ 1", data).check().table.index

    assert found(wet.assign(date=wet["date"].where(wet["wind"] > 2)))
    assert not found(wet.assign(other=wet["date"]))
    assert not found(wet.assign(date=wet["date"].min()))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=1, max_size=30))
def test_steps_join_successive_times_of_a_series_short_of_a_gap(rows):
    unit, later, earlier = in_sequence(*np.transpose(rows))
    named, ordered = dict(zip(unit, rows, strict=True)), sorted(set(rows))
    steps = [(a, b) for a, b in zip(ordered[1:], ordered, strict=False) if a[0] == b[0]]
    usual = np.median([a[1] - b[1] for a, b in steps] or 0)
    expected = {(a, b) for a, b in steps if a[1] - b[1] <= 1.5 * usual}
    assert {(named[a], named[b]) for a, b in zip(later, earlier, strict=True)} == expected


@pytest.mark.parametrize("names", [("lon", "lat"), ("Easting", "Northing"), ("a", "b")])
def test_neighbours_in_space_are_the_five_nearest(names):
    rng = np.random.default_rng(0)
    points = np.column_stack(
        [(rng.uniform(170, 190, 80) + 180) % 360 - 180, rng.uniform(60, 70, 80)]
    )
    distances = cdist(points, points)
    if names[0] == "lon":  # Haversines, which reach across the date line.
        lon, lat = np.radians(points).T
        along = np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
        distances = np.sin((lat[:, None] - lat) / 2) ** 2 + along
    nearest = np.argsort(distances)[:, 1:6]
    expected = {(max(a, b), min(a, b)) for a, own in enumerate(nearest) for b in own}
    frame = pd.DataFrame(points, columns=names).assign(y=rng.integers(2, size=80))
    space = list(names) if names[0] == "a" else None
    found = in_space(frame, space)
    assert set(zip(found.later, found.earlier, strict=True)) == expected
    assert (in_space(frame, None) is None) == (names[0] == "a")
    residuals = (frame["y"] - frame["y"].mean()).to_numpy()[np.transpose(list(expected))]
    observed = coin("y ~ 1", frame).check(space=space).table.at["zeros_in_space", "observed"]
    assert observed == pytest.approx(correlation(*residuals))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": "dat"}, "Did you mean 'date'"),
        ({"time": ["date"]}, "time= takes a column's name"),
        ({"time": "location"}, "'location' holds text. Convert it"),
        ({"time": "holes"}, "'holes' is missing.*Fill them in"),
        ({"time": "one"}, "'one' has one value"),
        ({"space": "wind"}, "space= takes the names of two columns"),
        ({"space": ["wind", "wind"]}, "space= takes the names of two columns"),
        ({"space": ["wind", "location"]}, "'location' holds text"),
        ({"space": ["one", "y"]}, "fewer than three places"),
    ],
)
def test_bad_times_and_places_are_refused(wet, arguments, message):
    fit = coin("y ~ 1", wet.assign(one=1, holes=wet["wind"].where(wet["wind"] > 2)))
    with pytest.raises(ValueError, match=message):
        fit.check(**arguments)


@pytest.mark.parametrize("form", [np.sign, np.log1p, lambda y: np.where(y > 1, "many", "few")])
@pytest.mark.parametrize("spoilt", [0.0, 0.03, 0.5])
def test_a_lagged_response_is_found_however_it_is_transformed(form, spoilt):
    data, rng = simulate_case("lag in groups", 0), np.random.default_rng(0)
    before = np.where(rng.random(800) < spoilt, rng.permutation(data["before"]), data["before"])
    model = zm.Model("y ~ x + lag", data.assign(lag=form(before)), family="poisson")
    check = fit_at(model).check("g")
    assert check.subject.lag == ("lag" if spoilt < 0.5 else None)
    assert ("zero_covariance" in check.table.index) == (spoilt == 0.5)


def test_a_predictor_that_settles_a_trend_is_no_lag():
    x = np.arange(400)
    y = np.random.default_rng(0).poisson(np.exp(x / 50))
    model = zm.Model("y ~ x", {"y": y, "x": x, "g": x // 4}, family="poisson")
    assert fit_at(model).check("g").subject.lag is None


def test_a_lagged_model_passes_if_it_is_right_and_fails_without_its_groups():
    data, arguments = simulate_case("lag in groups", 0), CASES["lag in groups"].right
    fit = fitted(data, arguments, 0)
    check = fit.check(time="visit")
    assert check.passed
    assert "before is an earlier response" in check.heading
    with pytest.raises(zm.ModelError, match="'before' is an earlier response"):
        fit.plot("group_zeros")
    rng, y = np.random.default_rng(0), [np.zeros(300)]
    effect = rng.normal(0, 1, 300)
    for _ in range(8):
        y.append(rng.poisson(np.exp(effect + 0.5 * (y[-1] > 0))))
    columns = {"y": np.ravel(y[1:]), "wet": np.ravel(y[:-1]) > 0, "g": np.arange(2400) % 300}
    pooled = zm.Model("y ~ wet", columns, family="negative_binomial")
    check = pooled.fit(500, 2, seed=0, progress=False).check("g")
    assert "zeros_in_group" in check.failed
    assert {"formula": "y ~ wet + (1 | g)"} in check.suggestions
