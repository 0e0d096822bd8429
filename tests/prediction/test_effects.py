"""Effects against closed forms, and against predictions of every row at every value."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import zeromass as zm
from tests.helpers import fit_at
from zeromass.prediction import contrasts, counterfactual

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=200), RNG.poisson(2, 200)


def poisson_at(terms, x, *coefficients):
    model = zm.Model(f"y ~ {terms}", {"x": x, "y": Y}, family="poisson")
    return fit_at(model, mean_coef=[0.5, *coefficients])


@pytest.mark.parametrize(
    ("terms", "x", "value", "slope"),
    [
        ("log(x)", np.exp(4 * X), np.log, lambda x: 1 / x),
        ("log(x)", np.exp(12 * X), np.log, lambda x: 1 / x),
        ("log1p(x)", np.exp(3 * X + 8) * (Y > 0), np.log1p, lambda x: 1 / (1 + x)),
        ("sqrt(x)", np.exp(2 * X - 6), np.sqrt, lambda x: 0.5 / np.sqrt(x)),
        ("I(x / 1e9)", np.exp(8 * X), lambda x: x / 1e9, lambda x: 1e-9),
        ("I(x - 1e6)", 1e6 + X, lambda x: x - 1e6, lambda x: 1),
        ("abs(x)", X.round(1), np.abs, np.sign),
        ("I(x * (x > 0))", X, lambda x: x.clip(0), lambda x: x > 0),
        ("I(x + (x > 9))", X, lambda x: x, lambda x: 1),
    ],
)
def test_the_average_slope_is_that_of_the_closed_form(terms, x, value, slope):
    got = poisson_at(terms, x, 0.1).effect("x").table["mean"].iloc[0]
    assert got == pytest.approx(np.mean(0.1 * slope(x) * np.exp(0.5 + 0.1 * value(x))), rel=3e-4)


@pytest.mark.parametrize(
    ("terms", "x", "message"),
    [
        ("x + I(x > 0)", X.clip(0), "jumps at 0,"),
        ("x + I(x > 0.25)", X, "jumps at 0.25,"),
        ("x + floor(1000 * x)", X, "jumps at"),
        ("x + I(x % 7)", np.arange(200), "jumps at"),
        ("x + sqrt(x)", X.clip(0), "infinitely steep at 0,"),
    ],
)
def test_a_slope_that_does_not_exist_is_refused_and_values_work(terms, x, message):
    fit = poisson_at(terms, x, 1e-2, -1e-3)
    with pytest.raises(zm.ModelError, match=f"'x' the model.*{message}.*values="):
        fit.effect("x")
    ends = fit.predict({"x": [0, 1]})["mean"]
    assert fit.effect("x", [0, 1]).table["mean"].iloc[0] == pytest.approx(ends[1] - ends[0])


@settings(max_examples=25)
@given(st.floats(-2, 2), st.floats(-2, 0), st.sampled_from([-1, 1]))
def test_a_jump_is_found_wherever_it_lies(place, log_size, sign):
    fit = poisson_at(f"x + I(x**2) + I(x > {place:.6f})", X, 1.0, -0.3, sign * 10**log_size)
    with pytest.raises(zm.ModelError, match="jumps"):
        fit.effect("x")


TERMS = ["x", "f", "f:x", "C(k)", "f:C(k)", "s(x)", "offset(x * t)", "(0 + f | g)", "(x | g)"]


def plain_averages(fit, data, column, values):
    """Return P(Y > 0) and E[Y | Y > 0] by (value, draw, row), and the rows' shares."""
    parts = [
        [fit.predict_draws(data.assign(**{column: v}), what).to_numpy()[0] for v in values]
        for what in ("prob_zero", "mean_if_positive")
    ]
    return 1 - np.array(parts[0]), np.array(parts[1]), data["w"].to_numpy() / data["w"].sum()


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(TERMS), max_size=3, unique=True),
    st.sampled_from(["~ 1", "~ f", "~ x + f:t"]),
    st.sampled_from([("f", list("abc")), ("x", [0.0, -1, 2]), ("t", [1.0, 3])]),
    st.sampled_from([1, 10**9]),
)
def test_contrasts_are_those_of_predicting_every_row(terms, zero, asked, cells):
    rng, (column, values) = np.random.default_rng(0), asked
    data = pd.DataFrame({"y": Y, "x": X.round(), "f": rng.choice(list("abc"), 200)})
    data = data.assign(**{name: rng.integers(1, 4, 200) for name in "kgtw"})
    arguments = {"family": "poisson", "zeros": zm.Inflated(zero), "exposure": "t", "repeats": "w"}
    fit = fit_at(zm.Model(" + ".join(["y ~ x + f", *terms]), data, **arguments), 3)
    for variable in fit.idata.posterior.data_vars.values():
        variable.data[:] = rng.uniform(-0.3, 0.3, variable.shape)
    p, m, shares = plain_averages(fit, data, column, values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counterfactual, "_MOST_CELLS", cells)
        patch.setattr(counterfactual, "_BLOCK_VALUES", max(cells, 200))
        got = fit.effect(column, values).table["mean"].unstack(sort=False)
    expected = {
        "total": p * m - p[0] * m[0],
        "occurrence": (p - p[0]) * (m + m[0]) / 2,
        "amount": (m - m[0]) * (p + p[0]) / 2,
    }
    for name, change in expected.items():
        assert_allclose(got[name], (change[1:] @ shares).mean(axis=1), atol=1e-10)


@pytest.mark.parametrize("size", [2000, 2001, 20_000])
def test_the_curve_is_that_of_all_rows_however_skewed_they_are(size):
    rng = np.random.default_rng(size)
    data = {"y": rng.poisson(1, size), "f": rng.integers(2, size=size), "z": rng.normal(size=size)}
    fit = fit_at(zm.Model("y ~ f + z", data, family="poisson"), mean_coef=[0.2, 0.5, 2.5])
    means = np.exp(0.2 + 0.5 * np.array([[0], [1]]) + 2.5 * data["z"])
    expected = [*means.mean(axis=1), *(-np.expm1(-means)).mean(axis=1)]
    assert_allclose(
        fit.effect("f").curve["mean"][:4], expected, rtol=1e-9 if size <= 2000 else 2e-3
    )


def test_fewer_draws_change_an_effect_by_their_monte_carlo_error(rain_tweedie, monkeypatch):
    whole = rain_tweedie.effect("location")
    monkeypatch.setattr(contrasts, "_BUDGET", 1)
    thinned = rain_tweedie.effect("location")
    assert "draws" not in repr(whole)
    assert "from 400 of the 4,000 draws" in repr(thinned)
    errors = (thinned.table["mean"] - whole.table["mean"]) / whole.table["sd"]
    assert np.all(errors.abs() < 3.5 / np.sqrt(400))


def test_the_effect_of_a_date_is_by_the_day_and_takes_dates_as_values():
    days = pd.date_range("2020", periods=200)
    fit = poisson_at("x", days, 1e-5)
    mean = fit.predict()["mean"]
    assert fit.effect("x").table["mean"].iloc[0] == pytest.approx(1e-5 * mean.mean(), rel=1e-4)
    assert fit.effect("x", days[[0, 99]]).table["mean"].iloc[0] == pytest.approx(mean[99] - mean[0])
    with pytest.raises(zm.DataError, match="held dates"):
        fit.effect("x", [2020, 2021])


def test_a_contrast_that_needs_an_empty_cell_is_refused():
    row = np.arange(200)
    data = {"y": Y, "a": row % 3, "b": (row % 2) * (row % 3 > 0)}
    fit = fit_at(zm.Model("y ~ C(a) * C(b)", data, family="poisson"), mean_coef=0.1)
    with pytest.raises(zm.ModelError, match="'a' to each value in every row, but 0 never occurs"):
        fit.effect("a")
    means = [fit.predict(data | {"a": [a] * 200})["mean"].mean() for a in (1, 2)]
    assert fit.effect("a", [1, 2]).table["mean"].iloc[0] == pytest.approx(means[1] - means[0])


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_rounding_in_raw_powers_is_taken_for_no_jump(degree):
    years = 1990.0 + np.arange(200) % 30
    curve = np.polynomial.Polynomial([0, 0.3, -0.2, 0.1, 0.1][: degree + 1], domain=[1990, 2020])
    raw = curve.convert().coef
    model = zm.Model(f"y ~ poly(x, {degree}, raw=True)", {"x": years, "y": Y}, family="poisson")
    got = fit_at(model, mean_coef=raw).effect("x").table["mean"].iloc[0]
    assert got == pytest.approx(np.mean(curve.deriv()(years) * np.exp(curve(years))), rel=2e-3)
