"""An interaction with empty cells fits those seen, and predicts no others."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import zeromass as zm
from tests.helpers import fit_at
from zeromass.design.cells import EmptyCellError

i = np.arange(200)
DATA = pd.DataFrame({"a": i % 3, "b": (i % 2) * (i % 3 > 0), "x": np.sin(i), "y": i % 5})


def test_the_empty_cell_is_refused_by_column_and_row():
    model = zm.Model("y ~ C(a)*C(b)", DATA, family="poisson")
    fit = fit_at(model, mean_coef=[0.1, 0.2, 0.3, 0.4, 0.5])
    seen = fit.predict({"a": [0, 1, 2, 1, 2], "b": [0, 0, 0, 1, 1]})["mean"]
    assert_allclose(np.log(seen), [0.1, 0.3, 0.4, 1.2, 0.8])
    with pytest.raises(zm.DataError, match=r"C\(a\) and C\(b\) in row 'v' \(\(0, 1\)\)"):
        fit.predict(pd.DataFrame({"a": [1, 0], "b": [1, 1]}, ["u", "v"]))


def test_the_error_marks_the_rows_of_every_formula():
    data = DATA.assign(y=i % 5 / 2, c=(i % 2) * (i % 3 < 2), t=1.0)
    zeros = zm.Inflated("~ C(a) * C(c)")
    model = zm.Model("y ~ C(a) * C(b)", data, zeros=zeros, exposure="t", missing="drop")
    new = {
        "a": [None, 0, 0, 1, 2],
        "b": [0, 1, 1, 1, 0],
        "c": [0, 0, 0, 1, 1],
        "t": [1, 0, 1, 1, 1],
    }
    with pytest.raises(EmptyCellError) as caught:
        model._spec.design.encode(pd.DataFrame(new))
    assert_array_equal(caught.value.rows, [False, False, True, False, True])


@pytest.mark.parametrize(
    "terms", ["C(a) * C(b) + x + I(2 * x)", "C(a):C(b):(x + I(2 * x))", "C(a) * C(a + 1)"]
)
def test_aliased_predictors_are_still_refused(terms):
    with pytest.raises(zm.DataError, match="rank deficient"):
        zm.Model(f"y ~ {terms}", DATA, family="poisson")


GRID = pd.DataFrame(itertools.product("pqr", "stuv", [False, True]), columns=["a", "b", "c"])
SLOPES = {"a * b": 0, "0 + a:b": 0, "a / b": 0, "a * b * c": 0, "C(a, Sum) * C(b, Diff)": 0}
SLOPES |= {"a * c": 0, "a * b * x": 1, "a * b * cr(x, df=3)": 2}


@settings(max_examples=25)
@given(st.sampled_from(list(SLOPES)), st.lists(st.booleans(), min_size=24, max_size=24))
def test_each_cell_seen_has_its_own_coefficients_and_no_other_is_predicted(terms, present):
    # The first levels meet every other, so that the main effects can be told apart.
    margins = GRID.ne(GRID.iloc[0]).sum(axis=1) <= 1
    data = pd.concat([GRID[margins | np.array(present)]] * 5, ignore_index=True)
    data = data.assign(x=np.random.default_rng(0).normal(size=len(data)), y=1.5)
    spec = zm.Model(f"y ~ {terms}", data)._spec
    crossed = [column.name for column in spec.design.columns if column.name != "x"]
    seen = pd.MultiIndex.from_frame(data[crossed]).unique()
    matrix = spec.rows.parts["mean"].matrix
    assert np.linalg.matrix_rank(matrix) == matrix.shape[1] == len(seen) * (1 + SLOPES[terms])
    try:
        spec.design.encode(GRID.assign(x=0.0))
        refused = np.zeros(len(GRID), bool)
    except EmptyCellError as error:
        refused = error.rows
    assert_array_equal(refused, ~pd.MultiIndex.from_frame(GRID[crossed]).isin(seen))
