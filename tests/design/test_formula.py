import contextlib

import formulaic
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import zeromass as zm
from zeromass.design.formula import parse_model
from zeromass.design.terms import parse_terms


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y~x+offset(log(t))", "x + offset(log(t))"),
        ("y ~ offset(-log(t)) - 1 + x", "- 1 + x + offset(-log(t))"),
        ("y ~ (1|a/b)", "1 + (1 | a) + (1 | a:b)"),
        ("y ~ x + (1 + x || g) + (1 | id | h)", "x + (1 + x || g) + (1 | id | h)"),
        ("y ~ (1 | a + b) + s(log(x), k = 5)", "1 + s(log(x), k=5) + (1 | a) + (1 | b)"),
        ("`a ~ b` ~ `c + (1|d)` + I((x > 1) | (x < -1))", "`c + (1|d)` + I((x > 1) | (x < -1))"),
    ],
)
def test_splitting(formula, expected):
    assert str(parse_model(formula)[1]) == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x", "one response"),
        ("y + x ~ f", "one response"),
        ("y ~", "nothing after"),
        ("y ~ x - offset(t)", "term of its own"),
        ("y ~ f:offset(t)", "term of its own"),
        ("y ~ 1 | g", "in brackets"),
        ("y ~ (1 | log(g))", "must be columns"),
        ("y ~ (1 | g) + (x | g)", "varies by g twice"),
        ("y ~ s(x, period=0)", "a period above 0"),
        ("y ~ s(x, by=g)", r"Write by=C\(g\)"),
        ("y ~ s(x, by=C(g), k=99)", "1,000 is the most"),
        ("y ~ I(x - x.mean())", "don't allow"),
        ("y ~ I(x - np.mean(x))", "don't allow"),
        ("y ~ I(g^2)", r"Write \*\*"),
        ("y ~ lgo(t)", "Did you mean 'log'"),
        ("y ~ I(__import__('os').getpid())", "don't allow"),
        ("y ~ {x.values}", "more than arithmetic"),
        ("y ~ I(x + 9**9**9)", "write out"),
        ("y ~ poly(x, 1000000)", "up to 200"),
        ("y ~ (x + t + f)**999999999", "too many interactions"),
        ("y ~ x + x^2", r"write I\(x\*\*2\)"),
        ("y ~ log(t)**2", r"write I\(log\(t\)\*\*2\)"),
        ("y ~ .", "Name them"),
        ("y ~ factor(g)", r"write C\("),
        ("y ~ (x", "can't be read"),
        *(
            (f"y ~ s({arguments})", "A smooth takes one variable")
            for arguments in (
                "",
                "x, t, y",
                "x,",
                "x, k=2",
                "x, k=1000",
                "x, k=t",
                "x, k=5.5",
                "x, at=f",
                "x, k=4, k=5",
            )
        ),
        ("y ~ x t", "between `x` and `t`"),
        ("y ~ x + 2", "number can't be a term"),
        ("y ~ I(x > 0 and t > 1)", "Write &, . and ~"),
        ("y ~ s(x) + s( x , k=5)", "two terms for one thing"),
        ("y ~ maximum(x, 0, t)", "takes 2 arguments"),
        ("y ~ log(t, 10)", "takes 1 argument"),
        ("y ~ log(x, where=x > 0)", "takes 1 argument"),
        ("y ~ scale(x, center=t)", "Only the first argument"),
        ("y ~ I(f * 2)", "arithmetic on text"),
        ("y ~ ns(x)", "either df"),
        ("y ~ C(f, Treatment('z'))", "not among"),
    ],
)
def test_refusals(frame, formula, message):
    with pytest.raises(zm.FormulaError, match=message):
        zm.Model(formula, frame)


@pytest.mark.parametrize(
    "terms",
    [
        "np.log(t)",
        "I(x**2)",
        "C(g)",
        "scale(x)",
        "bs(x, df=4)",
        "cr(x, df=4, constraints='center')",
        "poly(x, 2)",
        "I(x > 0)",
        "I(f == 'a')",
        "C(f, Treatment('b'))",
        "C(f, contr.sum)",
        "sin(2 * pi * t)",
        "0 + f + f:x",
        "C(g) + g:x",
        "s(x)",
        "0 + offset(t) + x",
        "(f | g)",
    ],
)
def test_what_people_write_is_encoded_the_same_for_one_new_row(frame, terms):
    spec = zm.Model(f"y ~ {terms}", frame)._spec
    alone = spec.design.encode(frame.iloc[[17]])[0]
    assert_allclose([*alone.columns("mean")], [*spec.rows.take([17]).columns("mean")], atol=1e-12)


NAMES = [f"x{k}" for k in range(20_000)]
SUMS = [f"({' + '.join(NAMES[k : k + 5])})" for k in range(0, 60, 5)]
TOO_LARGE = {
    "25 crossed": " * ".join(NAMES[:25]),
    "20,000 terms": " + ".join(NAMES),
    "in brackets": f"({' + '.join(NAMES[:6000])})",
    "a power": f"({' + '.join(NAMES[:25])})**25",
    "sums crossed": ":".join(SUMS),
    "nested": " / ".join(NAMES[:4000]),
    "repeated": " + ".join([f"({' * '.join(NAMES[:12])})"] * 100),
    "varying": f"({' * '.join(NAMES[:25])} | g)",
    "correlated": f"({' * '.join(NAMES[:7])} | g)",
    "groupings": f"(1 | {' * '.join(NAMES[:12])})",
    "brackets": "(" * 5000 + "x" + ")" * 5000,
    "calls": "log(" * 5000 + "x" + ")" * 5000,
    "a long sum": f"I({' + '.join(NAMES[:1000])})",
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_large_a_formula_is_refused_before_the_data_are_read(frame, name):
    with pytest.raises(zm.FormulaError, match=r"too many|more than|is the most") as caught:
        zm.Model(f"y ~ {TOO_LARGE[name]}", frame)
    assert len(str(caught.value)) < 500


def test_the_limit_on_terms_is_the_stated_one():
    assert len(parse_terms(f"({' + '.join(NAMES[:99])})**2 + {' + '.join(NAMES[99:148])}")) == 5000
    with pytest.raises(zm.FormulaError, match="5,000 terms"):
        parse_terms(f"({' + '.join(NAMES[:99])})**2 + {' + '.join(NAMES[99:149])}")


def join(left, operator, right):
    return f"({left} {operator} {right})"


OPERATORS = st.sampled_from(["+", "+", "-", "*", ":", "/", "%in%"])
TERMS = st.recursive(
    st.sampled_from(["a", "b", "c", "d", "log(a)", "`e f`"]),
    lambda inner: st.builds(join, inner, OPERATORS, inner) | inner.map("({})**2".format),
    max_leaves=7,
)


@given(st.sampled_from(["", "0 + ", "-1 + "]), TERMS)
def test_terms_expand_as_formulaic_expands_them(start, text):
    try:
        expected = [[f.expr for f in term.factors] for term in formulaic.Formula(start + text)]
    except TypeError:  # It can't nest within nothing, as in (a - a) / b.
        reject()
    assert [[e.label for e in term] for term in parse_terms(start + text)] == expected


PIECES = st.sampled_from(
    "x f g t y 1 0 2 + + - * : / ** ^ | || ( ) ( ) ~ , ` ' { } [ ] . %".split()
    + "offset( s( C( log( I( bs( k=3 é".split()
)


@settings(max_examples=600)
@given(
    st.one_of(st.lists(PIECES, max_size=9).map(" ".join), st.text(max_size=8)),
    st.sampled_from(["y ~ ", "y ~ x + ", ""]),
)
def test_any_formula_gives_a_model_or_our_own_error(text, start):
    data = {
        "y": [0, 1.5, 2, 0, 3, 1],
        "x": [1, 5, 2, 4, 3, 8],
        "t": [1, 2, 2, 3, 1, 4],
        "f": list("ababab"),
        "g": [1, 1, 2, 2, 3, 3],
    }
    with contextlib.suppress(zm.ZeromassError):
        assert "mean" in repr(zm.Model(start + text, data))
