"""A column means the same however it is stored, in training and in new rows."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import zeromass as zm
from tests.helpers import fit_at
from zeromass.checks.cells import cells_of
from zeromass.design.frames import as_frame

ROW = np.arange(24)
Y = ROW % 5
GRADE = pd.Categorical.from_codes((ROW + 1) % 3, ["low", "mid", "high"], ordered=True)
DAYS = pd.date_range("1970", periods=24, freq="QS")


def arrow(values):
    return pd.arrays.ArrowExtensionArray(pa.array(values))


def nullable(values):
    return pd.arrays.FloatingArray(values, np.zeros(len(values), bool))


def model(formula, options=None, **columns):
    data = pd.DataFrame({"y": Y} | columns)
    return zm.Model(formula, data, family="poisson", **options or {})


def groups(fitted, new):
    return fitted._spec.design.encode(as_frame(new))[0].codes["g"].tolist()


@pytest.mark.parametrize(
    "hold", [arrow, nullable, lambda v: arrow(pa.array(v).dictionary_encode())]
)
@pytest.mark.parametrize("name", ["y", "x", "k", "g", "t"])
def test_a_nan_is_missing_in_any_kind_of_float(hold, name):
    columns = {"y": Y, "x": ROW // 8, "k": ROW % 2, "g": ROW % 3, "t": ROW + 1}
    columns[name] = hold(np.where(ROW, columns[name], np.nan))
    formula = "y ~ x + C(k) + (1 | g)"
    with pytest.raises(zm.DataError, match=f"'{name}' is missing in row 0"):
        model(formula, {"exposure": "t"}, **columns)
    dropped = model(formula, {"exposure": "t", "missing": "drop"}, **columns)
    assert list(dropped.data.index) == list(ROW[1:])


def test_a_nan_exposure_predicts_nothing():
    fit = fit_at(model("y ~ 1", {"exposure": "t"}, t=ROW + 1))
    assert_allclose(fit.predict({"t": arrow(np.array([np.nan, 2]))})["mean"], [np.nan, 2])
    assert cells_of(pd.Series(arrow(np.array([np.nan, 2])))).labels == ["2", "(missing)"]


LIBRARIES = {
    "arrow": lambda g: pa.table({"y": Y, "g": g}),
    "polars": lambda g: pl.DataFrame({"y": Y, "g": g}),
    "list": lambda g: {"y": Y, "g": g},
    "list with nan": lambda g: {"y": Y, "g": [np.nan, *g[1:]]},
    "masked": lambda g: {"y": Y, "g": np.ma.array([0, *g[1:]], mask=ROW == 0)},
    "arrow array": lambda g: {"y": Y, "g": pa.array(g)},
    "polars series": lambda g: {"y": Y, "g": pl.Series(g)},
    "decimals": lambda g: {"y": Y, "g": [None, *map(Decimal, g[1:])]},
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("first", [0, 2**53 - 8, 2**53 - 3, 10**16, -(10**18)])
def test_whole_labels_beside_a_gap_keep_their_digits(library, first):
    labels = [None, *(first + int(k) % 8 for k in ROW[1:])]
    fitted = zm.Model("y ~ (1 | g)", LIBRARIES[library](labels), family="poisson", missing="drop")
    assert list(fitted._spec.design.groupings["g"].labels) == sorted(set(labels[1:]))


@pytest.mark.parametrize("term", ["(1 | g)", "C(g)"])
@pytest.mark.parametrize(("dtype", "digits"), [(np.float64, 53), (np.float32, 24)])
def test_labels_that_floats_have_rounded_are_refused(term, dtype, digits):
    exact = model(f"y ~ {term}", g=(2**digits - 8 + ROW % 8).astype(dtype))
    values = {"mean_g_effect": np.arange(8)[:, None]} if "|" in term else {"mean_coef": range(8)}
    assert_allclose(fit_at(exact, **values).predict()["mean"], np.exp(ROW % 8))
    with pytest.raises(zm.DataError, match="'g' holds labels as floats too large"):
        model(f"y ~ {term}", g=(2**digits + ROW % 8).astype(dtype))


ENUM = pl.Series(list(GRADE), dtype=pl.Enum(["low", "mid", "high"]))
CHUNKS = pa.chunked_array([pa.array(GRADE[:7]), pa.array(GRADE[7:])])


@pytest.mark.parametrize(
    ("data", "levels"),
    [
        (pd.DataFrame({"y": Y, "k": arrow(GRADE)}), ["low", "mid", "high"]),
        (
            pd.DataFrame({"y": Y, "k": pd.arrays.ArrowExtensionArray(CHUNKS)}),
            ["low", "mid", "high"],
        ),
        (pa.table({"y": Y, "k": GRADE.as_unordered()}), ["low", "mid", "high"]),
        ({"y": Y, "k": pa.array(GRADE)}, ["low", "mid", "high"]),
        (pl.DataFrame({"y": Y, "k": ENUM}), ["low", "mid", "high"]),
        ({"y": Y, "k": ENUM}, ["low", "mid", "high"]),
        (pl.DataFrame({"y": Y, "k": ENUM.cast(str).cast(pl.Categorical)}), ["high", "low", "mid"]),
    ],
)
def test_levels_keep_the_order_that_was_declared(data, levels):
    spec = zm.Model("y ~ k", data, family="poisson")._spec
    assert spec.design.parts["mean"].labels[1:] == [f"k[T.{level}]" for level in levels[1:]]
    assert_array_equal(spec.rows.parts["mean"].matrix[:, 1], np.asarray(GRADE) == levels[1])


@pytest.mark.parametrize(
    "new",
    [
        *({name: [0]} for name in ("Site_id", "site_id ", "site id", "\ufeffsite_id")),
        pd.DataFrame(index=pd.Index([0], name="site_id")),
    ],
)
def test_a_misnamed_group_column_is_not_the_population(new):
    design = model("y ~ (1 | site_id)", site_id=ROW % 8)._spec.design
    with pytest.raises(zm.DataError, match=r"no column 'site_id'.*average over all groups"):
        design.encode(as_frame(new))


def test_a_predictor_named_like_the_group_is_no_slip():
    fit = fit_at(model("y ~ Site + (1 | site)", site=ROW % 8, Site=np.sin(ROW)), mean_coef=[0, 1])
    assert_allclose(fit.predict({"Site": [2], "other": [1]})["mean"], np.exp(2))


@pytest.mark.parametrize(
    "twin",
    [
        *("Old\xa0Mill", "Old  Mill", "Old\tMill", "Old Mill.", "\uff2fld Mill"),
        *("Old Mill\u200b", "\ufeffOld Mill", "Old Mi\xadll"),
    ],
)
def test_labels_that_print_alike_are_refused(twin):
    mixed = np.where(ROW % 3, "Old Mill", twin)
    for formula in ("y ~ g", "y ~ (1 | g)"):
        with pytest.raises(zm.DataError, match=r"'g' has the labels.*invisible"):
            model(formula, g=mixed)
    clean = model("y ~ (1 | g)", g=np.where(ROW % 3, "Old Mill", "Quay"))
    with pytest.raises(zm.DataError, match="'g' differs from a known group"):
        groups(clean, {"g": [twin]})
    meant = model("y ~ (1 | g)", g=pd.Categorical(mixed, ["Old Mill", twin]))
    assert groups(meant, {"g": [twin, "Old Mill"]}) == [1, 0]


@pytest.mark.parametrize("style", ["%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y"])
def test_dates_with_named_months_are_not_a_factor(style):
    with pytest.raises(zm.DataError, match="'day' holds dates as text"):
        model("y ~ day", day=DAYS.strftime(style))
    assert len(model("y ~ month", month=DAYS.strftime("%B")).priors) == 4


def test_new_groups_that_print_alike_are_refused():
    with pytest.raises(zm.DataError, match="'g' has the labels 'Z', 'z'"):
        groups(model("y ~ (1 | g)", g=np.where(ROW % 2, "a", "b")), {"g": ["a", "z", "Z"]})


@pytest.mark.parametrize(
    ("levels", "new"),
    [
        ([0.5, 1.0, 2.5], 1.0),
        (["003", "007", "A12"], 7),
        ([Decimal("0.25"), Decimal("0.5"), Decimal("10")], Decimal("0.50")),
        ([Decimal("1"), Decimal("2"), Decimal("10")], 2),
        ([False, True], 1),
        ([0, 1], True),
    ],
)
def test_a_number_finds_its_level_however_that_is_spelled(levels, new):
    fitted = model("y ~ C(k) + (1 | g)", g=np.resize(levels, 24), k=np.resize(levels, 24))
    rows = fitted._spec.design.encode(as_frame({"g": [new], "k": [new]}))[0]
    assert rows.codes["g"].tolist() == [1]
    assert rows.parts["mean"].matrix[0, 1] == 1


def test_text_finds_a_group_that_was_fitted_as_a_number():
    fitted = model("y ~ (1 | g)", g=np.resize([7, 8], 24))
    assert list(groups(fitted, {"g": ["008", "007", "009"]})) == [1, 0, 2]


def test_a_number_with_two_spellings_is_refused():
    fitted = model("y ~ (1 | g)", g=np.resize(["1.1", "1.10", "x"], 24))
    assert groups(fitted, {"g": ["1.10", "1.100"]}) == [1, 3]
    with pytest.raises(zm.DataError, match=r"could be any of the labels '07', '7\.0'"):
        groups(model("y ~ (1 | g)", g=np.resize(["07", "7.0"], 24)), {"g": [7]})


KINDS = {"numbers": np.arange(1.0, 25), "dates": DAYS, "durations": pd.to_timedelta(ROW + 1, "D")}


@pytest.mark.parametrize("term", ["v", "C(v)", "(1 | v)"])
@pytest.mark.parametrize("before", KINDS)
def test_numbers_dates_and_durations_are_not_taken_for_each_other(term, before):
    spec = model(f"y ~ {term}", v=KINDS[before][ROW % 4])._spec
    for now, values in KINDS.items():
        for new in ({"v": values[:2]}, {"v": arrow(values[:2])}, {"v": [values[0], None]}):
            if now == before:
                assert spec.design.new_rows(new)["v"][0] == values[0]
                continue
            with pytest.raises(zm.DataError, match=f"'v' held {before}.*holds {now}"):
                spec.design.new_rows(new)


def test_a_year_is_not_a_day_in_1975():
    with pytest.raises(zm.DataError, match=r"'day' held dates.*pd\.to_datetime"):
        fit_at(model("y ~ day", day=DAYS)).predict({"day": [2020]})


def test_screen_takes_a_nan_in_arrow_as_missing():
    with pytest.raises(zm.DataError, match="y is missing in row 0"):
        zm.screen(pd.Series(arrow(np.where(ROW, Y, np.nan))))


def test_local_times_are_not_taken_for_utc():
    local = DAYS.tz_localize("Asia/Tokyo")
    for before, now in ((local, DAYS), (DAYS, local)):
        fit = fit_at(model("y ~ v", v=before), mean_coef=[0, 1e-3])
        spec, days = fit._spec, (DAYS - DAYS[0]).days - 9 / 24  # Tokyo is nine hours ahead.
        for new in (local.tz_convert("UTC"), *[local] * (before is local)):
            assert_allclose(fit.predict({"v": new})["mean"], np.exp(1e-3 * days))
        with pytest.raises(zm.DataError, match="'v' has a time zone in only one"):
            spec.design.new_rows({"v": now})


def test_an_exposure_of_1_is_a_day_but_a_day_is_not_a_unit():
    spec = model("y ~ 1", {"exposure": "t"}, t=KINDS["durations"])._spec
    assert spec.design.new_rows({"t": [1]})["t"][0] == 1
    spec = model("y ~ 1", {"exposure": "t"}, t=KINDS["numbers"])._spec
    with pytest.raises(zm.DataError, match="'t' held numbers"):
        spec.design.new_rows({"t": KINDS["durations"]})


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(10, 15))
def test_cells_are_levels_or_else_ordered_bins(values, distinct):
    column = pd.Series([*range(distinct), *np.mod(values, distinct)], name="v")
    cells = cells_of(column)
    if distinct <= 12:
        assert [cells.labels[code] for code in cells.codes] == list(column.astype(str))
        return
    share_at_or_below = (column.to_numpy()[:, None] >= column.to_numpy()).sum(axis=1)
    fifth = (5 * share_at_or_below - 1) // len(column)
    assert_array_equal(cells.codes, np.unique(fifth, return_inverse=True)[1])
