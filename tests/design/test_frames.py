import contextlib
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import zeromass as zm

FORMULA = "y ~ x + f + (1 | g)"


def arrays(model):
    rows = model._spec.rows
    return np.array([*rows.columns("mean"), rows.y])


def with_empty_rows(frame):
    return frame.set_axis(frame.index * 2).reindex(range(2 * len(frame) + 3))


UNTIDY = {
    "polars": pl.from_pandas,
    "polars categories": lambda d: pl.from_pandas(d).cast({"f": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "dict": lambda d: d.to_dict("list"),
    "duplicate index": lambda d: d.set_axis([7] * len(d)),
    "multi-index": lambda d: d.set_index(["f", "g"], drop=False),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow dtypes": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(y=d["y"].map(Decimal)),
    "float32": lambda d: d.astype({"x": "float32", "y": "float32", "g": "float32"}),
    "unused levels": lambda d: d.assign(
        f=pd.Categorical(d["f"], ["_", "a", "b", "c", "z"], ordered=True)
    ),
    "text labels": lambda d: d.assign(g=d["g"].map("{:03}".format)),
    "empty rows": with_empty_rows,
}


@pytest.mark.parametrize("change", UNTIDY)
def test_untidy_frames_give_the_clean_result(frame, change):
    clean, untidy = zm.Model(FORMULA, frame), zm.Model(FORMULA, UNTIDY[change](frame))
    assert_allclose(arrays(untidy), arrays(clean), rtol=1e-6)
    assert list(untidy.priors.index) == list(clean.priors.index)
    encoded = clean._spec.design.encode(zm.design.frames.as_frame(UNTIDY[change](frame)))[0]
    if change != "text labels":  # Those are other labels, and so new groups.
        assert_allclose([*encoded.columns("mean")], arrays(clean)[:-1], rtol=1e-6)


def test_names_dates_and_booleans(frame):
    day = (frame["x"] * 100).round()
    data = pd.DataFrame(
        {
            "précip (mm)": frame["y"],
            "the day": pd.to_datetime(day, unit="D"),
            "wet/dry": frame["f"] == "a",
        }
    )
    clean = zm.Model("y ~ day + wet", frame.assign(day=day, wet=(frame["f"] == "a") * 1))
    for dates in (data["the day"], data["the day"].dt.date, data["the day"].dt.tz_localize("UTC")):
        model = zm.Model("`précip (mm)` ~ `the day` + `wet/dry`", data.assign(**{"the day": dates}))
        assert_allclose(arrays(model), arrays(clean))


def test_the_users_frame_and_the_model_are_independent(frame):
    original = frame.copy()
    model = zm.Model(FORMULA, frame)
    pd.testing.assert_frame_equal(frame, original)
    before = arrays(model)
    frame.loc[:, "y"] = 5.0
    assert_allclose(arrays(model), before)
    with pytest.raises(AttributeError):
        model.family = "gamma"


def set_cell(column, value):
    return lambda d: d.assign(**{column: d[column].astype(object).where(d.index != 3, value)})


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (set_cell("y", -1.0), {}, r"'y' is negative in row 3 \(-1.0\)"),
        (set_cell("y", np.inf), {}, r"'y' is infinite in row 3"),
        (set_cell("y", np.nan), {}, r"'y' is missing in row 3.*missing=\"drop\""),
        (set_cell("y", "n/a"), {}, r"'y' should hold numbers.*row 3 \('n/a'\)"),
        *[
            (set_cell("x", text), {}, r"'x' should hold numbers.*row 3")
            for text in ("1,5", "1 200", "<0.1", "n/a")
        ],
        (
            lambda d: d.assign(x=d["x"].map("{:.2f}".format).str.replace(".", ",")),
            {},
            "'x' should hold numbers.*decimal=",
        ),
        (lambda d: d.assign(x=pd.to_datetime(d.index, unit="D").astype(str)), {}, "dates as text"),
        (set_cell("f", "A "), {}, r"differ only by case or outer spaces.*row 3.*C\(f\)"),
        (lambda d: set_cell("f", "e\u0301")(d.replace({"a": "\xe9"})), {}, "accent is encoded"),
        (set_cell("f", " "), {}, "'f' is missing in row 3"),
        (lambda d: set_cell("g", "G1")(d.assign(g="g" + d["g"].astype(str))), {}, "'G1', 'g1'"),
        (lambda d: d.rename(columns={"x": "X"}), {}, "Did you mean 'X'"),
        (lambda d: pd.concat([d, d["x"]], axis=1), {}, "2 columns named 'x'"),
        (lambda d: d.assign(y=0), {}, "0 in every row"),
        (lambda d: d.iloc[:0], {}, "no complete rows"),
        (lambda d: d.assign(x=d["f"] == "b"), {}, r"rank deficient.*'f\[T.b\]'.*'x'"),
        (lambda d: d.assign(x=3.0), {}, "'x' is a combination of 'Intercept'"),
        (lambda d: d.to_numpy(), {}, "must be a pandas, polars or Arrow table"),
        (lambda d: d, {"family": "gamma"}, r"can't produce zeros.*zm.Hurdle\(\)"),
        (
            lambda d: d,
            {"family": "gamma", "zeros": zm.GroupState(group="g")},
            "groups that have a positive",
        ),
        (
            lambda d: set_cell("y", 0.6)(d.round()),
            {"family": "poisson"},
            r"not a whole number in row 3 \(0.6\)",
        ),
        (lambda d: d.assign(y=d["y"].round()), {"family": "bernoulli"}, "needs 0 or 1"),
        (set_cell("t", -1), {"exposure": "t"}, "'t' is negative in row 3"),
        (lambda d: d.assign(t=0), {"exposure": "t"}, "positive at an exposure"),
        (lambda d: d, {"repeats": "t"}, "use exposure="),
        (lambda d: d, {"dispersion": "~ log(x)"}, r"log\(x\) is not finite in rows"),
        (
            lambda d: d,
            {"zeros": zm.GroupState("~ x", group="g")},
            "covariate 'x' varies within 'g'",
        ),
        (
            lambda d: d.assign(n=1),
            {"family": zm.families.Tweedie(events="n")},
            "'n' is positive but 'y' is 0 in rows",
        ),
        (
            lambda d: d.assign(n=0),
            {"family": zm.families.Tweedie(events="n")},
            "'n' is 0 but 'y' is positive in rows",
        ),
        (lambda d: d, {"detection_limit": 1.0}, "positive and below it in rows"),
        (lambda d: d, {"resolution": 0.1}, "not a multiple"),
    ],
)
def test_bad_data_is_refused_by_name(frame, change, arguments, message):
    with pytest.raises(zm.DataError, match=message):
        zm.Model(FORMULA, change(frame), **arguments)


def test_labels_that_are_meant(frame):
    data = set_cell("f", "A")(frame)
    assert "mean_coef[C(f)[T.a]]" in zm.Model("y ~ C(f)", data).priors.index
    assert "mean_coef[f[T.a]]" in zm.Model("y ~ f", data.astype({"f": "category"})).priors.index


def test_dropping_takes_the_same_rows_from_every_part(frame):
    holes = frame.assign(x=frame["x"].where(frame.index > 4), t=frame["t"].where(frame.index != 9))
    model = zm.Model("y ~ x", holes, dispersion="~ t", missing="drop")
    assert "6 dropped for missing values" in repr(model)
    assert_allclose(arrays(model), arrays(zm.Model("y ~ x", holes.dropna(), dispersion="~ t")))


def test_rows_without_exposure_add_nothing(frame):
    padded = pd.concat([frame, frame.assign(y=0.0, t=0.0, x=99.0)], ignore_index=True)
    models = [zm.Model(FORMULA, data, exposure="t") for data in (frame, padded)]
    assert_allclose(*map(arrays, models))
    pd.testing.assert_frame_equal(*(model.priors for model in models))


@pytest.mark.parametrize("term", ["f", "C(g)", "C(floor(t))"])
def test_an_unseen_level_is_never_the_reference(frame, term):
    design = zm.Model(f"y ~ {term}", frame)._spec.design
    with pytest.raises(zm.DataError, match="not seen"):
        design.encode(frame.assign(f="new", g=99, t=50.0))


def test_too_large_a_design_is_refused_at_once():
    data = pd.DataFrame({"y": np.arange(30_000.0), "id": [f"p{i}" for i in range(30_000)]})
    with pytest.raises(
        zm.DataError, match=r"30,001 columns and 30,000 rows \(7.2 GB in full\).*'id'"
    ):
        zm.Model("y ~ id", data)


CELLS = st.one_of(
    st.floats(),
    st.integers(),
    st.booleans(),
    st.none(),
    st.text(max_size=3),
    st.sampled_from(["1,5", "n/a", b"x", (1,), 1j, date(2020, 1, 1), pd.NaT, pd.NA]),
)
COLUMNS = st.one_of(
    *(
        st.lists(cell, min_size=6, max_size=6)
        for cell in (CELLS, st.floats(), st.integers(0, 2), st.dates())
    )
)


@settings(max_examples=400)
@given(
    COLUMNS,
    st.sampled_from("yxgt"),
    st.sampled_from(["raise", "drop"]),
    st.sampled_from([None, object, "category"]),
)
def test_any_column_gives_a_model_or_our_own_error(values, name, missing, dtype):
    data = pd.DataFrame(
        {"y": [0, 1.5, 2, 0, 3, 1], "x": [1, 5, 2, 4, 3, 8], "t": 1.0, "g": [1, 1, 2, 2, 3, 3]}
    )
    column = pd.Series(values, dtype=object)
    data[name] = column.infer_objects() if dtype is None else column.astype(dtype)
    with contextlib.suppress(zm.ZeromassError):
        assert "mean" in repr(zm.Model("y ~ x + (1 | g)", data, exposure="t", missing=missing))
