"""Random formulas over a table whose columns have awkward names."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

NUMBERS = ["x", "`CD4+`", "`CD4-`", "CD4_", "`body mass`", "lambda", "log", "C", "Intercept", "µg"]
FACTORS = ["f", "`class`", "I", "`a:b`"]
FLAGS = ["wet", "`in`"]


def awkward_table(rows=150):
    rng = np.random.default_rng(0)
    columns = {name.strip("`"): rng.normal(k % 3, 1, rows) for k, name in enumerate(NUMBERS)}
    columns |= {name.strip("`"): rng.random(rows) < 0.5 for name in FLAGS}
    f = rng.choice(["(0, 5]", "__rare", "b"], rows)
    return pd.DataFrame(
        columns
        | {
            "f": f,
            "class": np.where(f == "b", "u", rng.choice(["u", "v"], rows)),  # One cell is empty.
            "I": pd.Categorical.from_codes(rng.integers(3, size=rows), ["lo", "mid", "hi"], True),
            "a:b": rng.choice(list("pqrstuv"), rows),
            "year": rng.integers(2001, 2005, rows),
            "site": rng.integers(6, size=rows),
            "y": rng.gamma(2, size=rows) * (rng.random(rows) < 0.6),
        }
    )


def filled(patterns, *pieces):
    return st.builds(str.format, st.sampled_from(patterns), *pieces)


UNARY = ["center({})", "scale({})", "standardize({})", "tanh({})", "log1p(abs({}))", "(-{})"]
UNARY += ["(center({0}) * center({0}))", "where({0} > 0, log({0}), 0)", "np.clip({}, -1, 2)"]
numbers = st.recursive(
    st.sampled_from(NUMBERS),
    lambda inner: (
        filled(UNARY, inner)
        | filled(
            ["({} + {})", "({} * {})", "(scale({}) - scale({}))", "maximum({}, {})"], *[inner] * 2
        )
    ),
    max_leaves=3,
)
tests = st.one_of(
    filled(["({} > 0.5)", "(scale({}) < 0)"], numbers),
    st.sampled_from([*FLAGS, "(f == 'b')", "(I > 'lo')", "(year >= 2003)"]),
)
logic = filled(["{} & {}", "{} | ~{}", "{} + {}", "{} - {}", "{} * {}"], tests, tests)
CONTRASTS = ["", ", Sum", ", Helmert()", ", contr.poly", ", contr.SAS", ", Diff"]
factors = st.one_of(
    st.sampled_from([*FACTORS, "C(f, Treatment('(0, 5]'))", "C(year % 2)"]),
    filled(["C({}{})"], st.sampled_from([*FACTORS, "year"]), st.sampled_from(CONTRASTS)),
    filled(["C({})", "C(where({}, 'yes', 'no'))"], tests | logic),
)
BASES = ["poly({}, 2)", "poly({}, 2, raw=True)", "bs({}, df=4)", "ns({}, df=3)", "cr({}, df=3)"]
BASES += ["cc({}, df=3)", "cs({}, df=3, constraints='center')", "scale(poly({}, 2))"]
columns = st.one_of(
    st.sampled_from(NUMBERS + FLAGS),
    filled(["I({})"], numbers | logic),
    filled(BASES, numbers),
    factors,
)
terms = st.one_of(
    columns,
    filled(["{}:{}", "{} * {}", "{} / {}"], columns | factors, columns | factors),
    filled(["s({}, k=4)", "offset(tanh({}))"], numbers),
    filled(["(1 + {} | site)", "(0 + {} || year)", "(1 | site:year)"], columns),
)
right_sides = st.builds(
    lambda start, chosen: start + " + ".join(chosen),
    st.sampled_from(["", "", "0 + "]),
    st.lists(terms, min_size=1, max_size=3, unique=True),
)
