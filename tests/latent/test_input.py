"""How fields, series and areal effects read their columns and their neighbours."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import zeromass as zm
from tests.helpers import fit_at
from tests.latent.helpers import implied

RING = pd.DataFrame({"one": list("abcde"), "other": list("bcdea")})


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    e, n = rng.random((2, 40))
    return pd.DataFrame({"e": e, "n": n, "t": np.arange(40) // 2, "a": list("abcde") * 8, "y": 2})


def counts(formula, data, **arguments):
    return zm.Model(formula, data, family="poisson", **arguments)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("gp(e, n)", {"e": [1.0] * 39 + [None]}, "'e' is missing in row 39"),
        ("gp(e, n)", {"e": [1.0] * 39 + [np.inf]}, "'e' is infinite in row 39"),
        ("gp(e, n)", {"e": "12,5"}, "'e' should hold numbers"),
        ("gp(e, n)", {"e": 3.0, "n": 4.0}, "Every row has the same 'e' and 'n'"),
        ("gp(e, north)", {}, "needs a column 'north'"),
        ("gp(e)", {}, "two columns of coordinates"),
        ("gp(e, e)", {}, "two columns of coordinates"),
        ("gp(e, n, time='ar1')", {}, "by=t, time="),
        ("gp(e, n, by=t, time='ar2')", {}, "by=t, time="),
        ("gp(e, n, nearest=61)", {}, "from 1 to 60"),
        ("gp(e / 1000, n)", {}, "no computations"),
        ("gp(e, n, by=e2, time='rw')", {"e2": np.arange(40) * 0.3}, "whole steps"),
        ("ar1(e)", {}, "whole steps"),
        ("ar1(a)", {}, "should hold numbers"),
        ("ar1(t)", {"t": 3}, "has one value"),
        ("ar1(t, by=e)", {}, "has no series to follow"),
        ("car(a)", {}, "neighbors={'a': pairs}"),
    ],
)
def test_bad_columns_and_calls_are_refused(data, formula, change, message):
    with pytest.raises(zm.ZeromassError, match=re.escape(message)):
        counts(f"y ~ {formula}", data.assign(**change))


@pytest.mark.parametrize(
    ("neighbors", "message"),
    [
        (RING, "takes a dict"),
        ({"a": RING, "e": RING}, "no formula has car(e)"),
        ({"a": RING[:2]}, "an area with no row in neighbors['a'] in rows 3 ('d')"),
        ({"a": [*RING.to_numpy(), ("a", "z")]}, "is no area of 'a' in row 5 ('z')"),
        ({"a": [*RING.to_numpy(), ("A", "b")]}, "only by case"),
        ({"a": [*RING.to_numpy(), (None, "b")]}, "has no first area"),
        ({"a": np.ones((5, 5))}, "but has 5"),
        ({"a": [(k, k) for k in "abcde"]}, "No two areas adjoin"),
        ({"a": []}, "but has 0"),
    ],
)
def test_bad_neighbours_are_refused(data, neighbors, message):
    with pytest.raises(zm.ZeromassError, match=re.escape(message)):
        counts("y ~ car(a)", data, neighbors=neighbors)


class Weights:
    """As libpysal's are."""

    def to_adjlist(self, drop_islands=None):
        return RING.set_axis(["focal", "neighbor"], axis=1).assign(weight=0.5)


@pytest.mark.parametrize(
    "pairs",
    [
        pd.concat([RING, RING.rename(columns={"one": "other", "other": "one"})]),
        RING[::-1].astype("category"),
        list(map(tuple, RING.to_numpy())),
        RING.to_dict("list"),
        pd.concat([RING, pd.DataFrame({"one": ["a", None], "other": [None, None]})]),
        Weights(),
    ],
)
def test_neighbours_mean_the_same_however_they_are_listed(data, pairs):
    usual, other = (counts("y ~ car(a)", data, neighbors={"a": own}) for own in (RING, pairs))
    assert_allclose(implied(other, 0.7), implied(usual, 0.7))


def test_an_area_without_rows_is_predicted_and_an_unnamed_one_is_refused(data):
    codes = pd.DataFrame({"one": [1.0, 2, 3, 4, 5], "other": [2, 3, 4, 5, 1]})
    data = data.assign(a=["001", "002", "004", "005"] * 10)
    fit = fit_at(counts("y ~ car(a)", data, neighbors={"a": codes}))
    assert sorted(fit.idata["posterior"]["mean_car(a)_area"].values) == [
        "001",
        "002",
        "004",
        "005",
        "3",
    ]
    assert fit.predict({"a": ["3", "004"]})["mean"].tolist() == [1, 1]
    with pytest.raises(zm.DataError, match="neighbors= did not name in row 0"):
        fit.predict({"a": ["6"]})


@pytest.mark.parametrize(
    ("names", "lon", "lat", "message"),
    [
        (("lon", "lat"), -130, 51, "EPSG:32609"),
        (("decimalLongitude", "decimalLatitude"), 151, -34, "EPSG:32756"),
        (("start_long", "LAT_DD"), 20, 23.8, "by up to 10%"),
        (("lon", "lat"), 179.5, 0, "wraps around"),
        (("lon", "lat"), 20, 23.5, None),
        (("lon", "lat"), 20, 5000, None),
        (("length", "latency"), 20, 60, None),
    ],
)
def test_degrees_are_refused_where_they_distort_distances(data, names, lon, lat, message):
    data[names[0]], data[names[1]] = (data["e"] + lon + 180) % 360 - 180, data["n"] + lat
    for formula in (f"y ~ gp({', '.join(own)})" for own in (names, names[::-1])):
        if message is None:
            assert counts(formula, data)._spec.sequential[0].size == 40
            continue
        with pytest.raises(zm.DataError, match=message):
            counts(formula, data)


def test_a_field_is_the_same_in_any_units_and_order_of_rows(data):
    grid = data.assign(e=np.arange(40) % 8 * 0.1, n=np.arange(40) // 8 * 0.1)
    metres = grid.assign(e=1000 * grid["e"] + 5e5, n=1000 * grid["n"])[::-1]
    one, other = (counts("y ~ gp(e, n, nearest=4)", own) for own in (grid, metres))
    assert_allclose(implied(other, 300.0)[::-1, ::-1], implied(one, 0.3), atol=1e-9)
    scales = (
        own._spec.priors["mean_gp(e, n)_range"].prior.parameters["beta"] for own in (other, one)
    )
    assert np.divide(*scales) == pytest.approx(1000)


def test_fields_over_the_same_coordinates_share_a_range_unless_told(data):
    def ranges(formula):
        return [name for name in counts(formula, data).priors.index if name.endswith("_range")]

    assert ranges("y ~ gp(e, n) + gp(n, e, by=a)") == ["mean_gp(e, n)_range"]
    assert len(ranges("y ~ gp(e, n) + gp(e, n, by=a, own_range=True)")) == 2
    assert len(ranges("y ~ gp(e, n) + gp(e, t)")) == 2


@pytest.mark.parametrize(
    ("times", "label"),
    [
        (pd.date_range("2020-02-28", periods=20, freq="D", tz="Europe/Oslo"), "2020-02-29"),
        (pd.date_range("2020-02-28", periods=20, freq="D").astype(str), "2020-02-29"),
        (pd.date_range("2020-01-31", periods=20, freq="ME"), "2020-02-29"),
        (pd.period_range("2020-01", periods=20, freq="M"), "2020-02-01"),
        (pd.date_range("2020-01-01", periods=20, freq="6h"), "2020-01-01 06:00:00"),
        (pd.to_timedelta(np.arange(20), "h"), "0 days 01:00:00"),
        (pd.Index(np.arange(20) * 10.0 + 1900), 1910),
    ],
)
def test_times_of_any_kind_give_the_same_series_under_their_own_labels(data, times, label):
    model = counts("y ~ ar1(t)", data.assign(t=times[data["t"]]))
    assert_allclose(implied(model, 0.6), implied(counts("y ~ ar1(t)", data), 0.6))
    fit = fit_at(model)
    assert fit.idata["posterior"]["mean_ar1(t)_time"][1] == label
    assert fit.plot("series").axes[0].get_title() == "mean: ar1(t)"


def test_a_walk_is_not_followed_back_and_a_series_has_no_slope(data):
    fit = fit_at(counts("y ~ t + rw(t)", data))
    with pytest.raises(zm.DataError, match="starts at the first fitted time"):
        fit.predict({"t": [-1]})
    with pytest.raises(zm.ModelError, match="A field or series in 't' has no slope"):
        fit.effect("t")


def test_a_states_latent_term_must_be_constant_within_its_groups(data):
    with pytest.raises(zm.DataError, match="'e' varies within 'a'"):
        counts("y ~ 1", data, zeros=zm.GroupState("~ gp(e, n)", group="a"))
