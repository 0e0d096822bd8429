"""Bands of a number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zeromass as zm
from tests.helpers import fit_at


def model(x, term):
    return zm.Model(f"y ~ 0 + {term}", {"x": x, "y": np.ones(len(x))}, family="poisson")


@settings(max_examples=30)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4, unique=True).map(sorted), st.booleans())
def test_bands_are_those_of_pandas_and_reach_beyond_the_breaks(breaks, right):
    x = np.arange(0, 10.5, 0.5)
    matrix = model(x, f"cut(x, {breaks}, right={right})")._spec.rows.parts["mean"].matrix
    assert list(matrix.argmax(axis=1)) == list(
        pd.cut(x, [-np.inf, *breaks, np.inf], right=right).codes
    )


@pytest.mark.parametrize(
    ("right", "labels"), [(True, ["[18, 25]", "(25, 99]"]), (False, ["[18, 25)", "[25, 99]"])]
)
def test_a_break_at_the_datas_end_is_inside_and_new_rows_beyond_it_are_refused(right, labels):
    own = model([18, 20, 25, 40, 99], f"cut(x, [18, 25, 99], right={right})")
    assert [
        name.partition(")[")[2][:-1] for name in own._spec.design.parts["mean"].labels
    ] == labels
    fit = fit_at(own, mean_coef=np.log([2, 3]))
    assert fit.predict({"x": [99, 18]})["mean"].round(9).tolist() == [3, 2]
    with pytest.raises(zm.DataError, match="has not seen in row 0"):
        fit.predict({"x": [17]})


@pytest.mark.parametrize("breaks", ["4", "[3, 2]", "[]"])
def test_breaks_must_be_a_rising_list(breaks):
    with pytest.raises(zm.FormulaError, match="rising list"):
        model([1, 2, 3], f"cut(x, {breaks})")
