"""Each term gives the columns that it says, in the fitted rows and in new ones."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import zeromass as zm

rng, i = np.random.default_rng(0), np.arange(200)
x, y = rng.normal(size=200), rng.poisson(2, 200)


def model(terms, **columns):
    return zm.Model(f"y ~ {terms}", pd.DataFrame({"x": x, "y": y} | columns), family="poisson")


def labels(model):
    return model._spec.design.parts["mean"].labels


def matrix(model, new=None):
    rows = model._spec.rows if new is None else model._spec.design.encode(pd.DataFrame(new))[0]
    return rows.parts["mean"].matrix


def z(values):
    return (values - values.mean()) / values.std(ddof=1)


def assert_same_span(first, second):
    ranks = map(np.linalg.matrix_rank, (first, second, np.hstack([first, second])))
    assert set(ranks) == {first.shape[1]}


def test_a_call_that_stands_twice_keeps_what_it_learnt():
    square = matrix(model("I(center(x)*center(x))"), {"x": [3.0]})
    assert square[0, 1] == pytest.approx((3 - x.mean()) ** 2)


TWINS = {"CD4+": x, "CD4-": i, "CD4_": i**2}
FLAGS = {"a": x > 0, "b": i < 99}
A, B = (flag * 1.0 for flag in FLAGS.values())


@pytest.mark.parametrize(
    ("terms", "columns", "expected"),
    [
        ("scale(`CD4+`) + scale(`CD4-`)", TWINS, [z(x), z(i)]),
        ("I(scale(`CD4+`) - scale(`CD4-`))", TWINS, [z(x) - z(i)]),
        ("I(`CD4+` + CD4_)", TWINS, [x + i**2]),
        ("scale(exp(scale(x)) + scale(x))", {}, [z(np.exp(z(x)) + z(x))]),
        ("I((x > 0) + (x > 1))", {}, [A + (x > 1)]),
        ("I((x > 0) - (x > 1)) + I(-(x > 2))", {}, [A - (x > 1), -1.0 * (x > 2)]),
        ("exp(x > 0)", {}, [np.exp(A)]),
        ("I(a & b) + I(a | ~b)", FLAGS, [A * B, np.maximum(A, 1 - B)]),
        ("I(x > 0 & i < 99) + I(0 < x < 1)", {"i": i}, [A * B, A * (x < 1)]),
        ("where(x > 0, log(x), 0)", {}, [A * np.log(abs(x))]),
        ("where(x > 0, log(x) > 0, 0)", {}, [x > 1]),
        ("I((x > 0) & (log(x) < 0))", {}, [A * (x < 1)]),
        ("maximum(log(t), -1)", {"t": i}, [np.log(np.maximum(i, np.exp(-1)))]),
        ("C(k) + x:I(k**40)", {"k": 3 + i % 2}, [i % 2, x * (3.0 + i % 2) ** 40]),
        ("C(`class`)", {"class": i % 3}, [i % 3 == 1, i % 3 == 2]),
        ("s(lambda) + log1p(yield)", {"lambda": x, "yield": i}, [np.log1p(i), x]),
        ("C + C(k)", {"C": x, "k": i % 2}, [x, i % 2]),
        ("I(I**2) + log(log) + log", {"I": x, "log": 1 + i}, [x**2, np.log(1 + i), 1 + i]),
        ("exp(`x`) + I(`a` == 'a')", {"a": np.where(A, "a", "b")}, [np.exp(x), A]),
        ("abs(µ)", {"µ": x, "μ": i}, [abs(x)]),
        ("`abs(x)` + abs(x)", {"abs(x)": i}, [i, abs(x)]),
        ("`1` + x", {"1": i}, [i, x]),
        ("Intercept", {"Intercept": x}, [x]),
        ("f", {"f": np.where(A, "__rare", "A")}, [A]),
        ("C(f, Treatment('(5, 9]'))", {"f": np.where(A, "(0, 5]", "(5, 9]")}, [A]),
        ("I(f == g)", {"f": np.where(A, "a", "b"), "g": np.where(B, "a", "c")}, [A * B]),
    ],
)
def test_the_columns_are_what_the_terms_say(terms, columns, expected):
    built = model(terms, **columns)
    assert_allclose(matrix(built)[:, 1:].T, np.array(expected, float), atol=1e-12)
    assert_allclose(matrix(built, built.data.iloc[[5]]), matrix(built)[[5]])
    assert len(set(labels(built))) == len(labels(built))


@pytest.mark.parametrize(
    "terms",
    [
        "f * C(k, Sum) * poly(x, 2)",
        "np.exp(x) + exp(x):k + {x} + x:f",
        "0 + f:C(k, contr.poly) + np.abs( `a b` ):bs(x, df=4)",
        "C(x > 0):f + C((x > 1) * (k > 0)) + C((`a b` > 50) * 1) + C(np.sign(x - 1)):k",
        "0 + cr(x, df=4) + cr(x, df=4):{k*2} + C(f, Treatment('b')):`a b`",
    ],
)
def test_labels_and_columns_are_those_of_formulaic(terms):
    columns = {"f": np.where(i % 2, "a", "b"), "k": i % 3, "a b": i}
    built = model(terms, **columns)
    expected = formulaic.model_matrix(terms, built.data)
    assert labels(built) == list(expected)
    assert_allclose(matrix(built), expected, atol=1e-12)


def test_a_column_named_intercept_is_told_from_the_intercept():
    assert labels(model("Intercept", Intercept=x)) == ["Intercept", "`Intercept`"]
    data = {"y": y / 2, "Intercept": x}
    assert "phi" not in zm.Model("y ~ 1", data, dispersion="~ 0 + Intercept").priors.index


@pytest.mark.parametrize(
    "terms",
    [
        "C(log(x) > 0)",
        "I(log(x) > 0)",
        "I(1 / floor(abs(x)) > 0.6)",
        "C(floor(log(x)))",
        "where(sqrt(x), 1, 0)",
        "where(log(x) > 0, 'a', 'b')",
        "I(~(log(x) > 0))",
        "I((x < 1) & (log(x) < 0))",
        "bs(log(x), df=2, degree=0)",
        "offset(log(x) > 0)",
    ],
)
def test_nothing_hides_an_undefined_value(terms):
    with pytest.raises(zm.DataError, match=r"x.* is not finite in rows .*\b1 \("):
        model(terms)


def test_new_rows_can_not_hide_one_either():
    with pytest.raises(zm.DataError, match=r"not finite in row 1 "):
        matrix(model("C(log(x) > 0)", x=np.exp(x)), {"x": [2, -1]})


@pytest.mark.parametrize("terms", ["scale(t)", "poly(t, 2)", "ns(t, df=2)"])
def test_nothing_is_learnt_from_a_constant(terms):
    with pytest.raises(zm.DataError, match="t is the same in every row"):
        model(terms, t=0.1)


def test_logic_takes_only_true_and_false():
    with pytest.raises(zm.DataError, match="x is neither"):
        model("I(a & x)", **FLAGS)


def test_a_repeated_term_counts_once():
    assert_allclose(model("offset(x) + offset( `x` )")._spec.rows.parts["mean"].offset, x)
    assert len(model("(1 | a:b) + (1 | b:a)", **FLAGS)._spec.latent) == 1
    assert len(model("s(abs(x)) + s(np.abs( x ))")._spec.latent) == 1


@pytest.mark.parametrize("terms", ["a:b + `a:b`", "(1 | a:b) + (1 | `a:b`)", "s(x-a) + s(`x-a`)"])
def test_two_things_never_share_a_name(terms):
    with pytest.raises(zm.FormulaError, match="would be named"):
        model(terms, **FLAGS | {"a:b": i % 5, "x-a": i})


@pytest.mark.parametrize("basis", ["cr", "cc", "cs"])
def test_a_cubic_spline_shares_its_level_with_the_intercept(basis):
    term = f"{basis}(x, df=4)"
    assert_same_span(
        matrix(model(term)), formulaic.model_matrix(f"0 + {term}", pd.DataFrame({"x": x})).values
    )
    assert len(labels(model(f"{term} * C(k) + {basis}(i, df=4)", k=i % 2, i=i))) == 11


@pytest.mark.parametrize("values", [x, x.clip(0)], ids=["distinct", "half zeros"])
def test_ns_is_the_natural_spline_through_the_quantiles(values):
    knots = np.quantile(np.unique(values), np.linspace(0, 1, 5))
    built, grid = model("ns(x, df=4)", x=values), np.linspace(knots[0], knots[-1], 50)
    natural = CubicSpline(knots, np.eye(5), bc_type="natural")
    both = np.vstack([natural(grid), natural(grid[-1]) + 2 * natural(grid[-1], 1)])
    assert_same_span(matrix(built, {"x": [*grid, grid[-1] + 2]}), both)


def test_raw_powers_are_the_model_that_they_are_written_out():
    years = 1990 + i % 30
    raw = model("poly(x, 4, raw=True)", x=years)._spec.design.parts["mean"].scaling
    working = np.vander(years * 1.0, 5, increasing=True) @ raw.working_to_raw
    orthogonal = matrix(model("poly(x, 4)", x=years))
    assert_allclose(working[:, 1:], orthogonal[:, 1:] * np.sqrt(200), atol=1e-4)
    with pytest.raises(zm.DataError, match="centre that column"):
        model("poly(x, 6, raw=True)", x=years)


def test_a_model_needs_something_to_estimate():
    with pytest.raises(zm.ModelError, match="Nothing is free"):
        model("0 + offset(x)")
    assert list(zm.Model("y ~ 0 + offset(x)", {"x": x, "y": y / 2}).priors.index) == ["phi", "p"]


@pytest.mark.parametrize("t", [1 + i, 0.3 + i / 3, 1 + i % 12])
def test_an_offset_that_is_a_size_is_questioned(t):
    with pytest.warns(zm.FitWarning, match=r"Was log\(t\) meant\?"):
        model("offset(t) + offset(log(u))", t=t, u=np.exp(x))


@pytest.mark.parametrize(
    ("terms", "t", "counts"),
    [
        ("offset(log(t))", 1 + i, y),
        ("offset(log(t))", 10.0 ** (i % 20), y),
        ("offset(t)", np.log(1 + i), y),
        ("offset(t)", np.log(10.0 ** (i % 10)), y),
        ("offset(t)", i % 8, rng.poisson(np.exp(i % 8 - 3))),
        ("offset(t)", i / 7, rng.poisson(np.exp(i / 7 - 20))),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_offset_that_is_a_log_is_not(terms, t, counts):
    spec = model(terms, t=t, y=counts)._spec
    assert spec.design.cautions(spec.rows) == []
