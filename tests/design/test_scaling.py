"""The shortcuts of large designs, against plain computation on each side of their thresholds."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import zeromass as zm
from zeromass.compiler.layout import Layout
from zeromass.design import encoding, scaling
from zeromass.design.matrices import as_dense
from zeromass.design.standardising import Standardiser
from zeromass.specification.pymc_model import _parameters


def table(levels, seed=0, rows=300):
    rng = np.random.default_rng(seed)
    f, h = rng.permutation(rows) % levels, rng.integers(6, size=rows)
    numbers = {
        "x": rng.normal(50, 2, rows),
        "w": rng.integers(1, 4, rows),
        "y": rng.poisson(2, rows),
    }
    holed = np.where(f == 1, 0, rng.integers(2, size=rows))
    return pd.DataFrame(numbers | {"f": f, "h": h, "b": holed}).astype(
        dict.fromkeys("fhb", "category")
    )


def mean_part(terms, data):
    spec = zm.Model(f"y ~ {terms}", data, family="poisson", repeats="w")._spec
    return spec.design.parts["mean"], spec.rows.parts["mean"].matrix, spec


TERMS = ["f", "x + f", "0 + x + f", "f + h + x", "0 + h + f", "f * x + h", "f * b + h", "0 + f:x"]
TERMS += ["C(f, Sum) + h", "C(f, Helmert) + h", "f + h:x + bs(x, df=4) - h:x"]


@settings(max_examples=25)
@given(st.sampled_from(TERMS), st.integers(2, 12), st.integers(0, 9), st.booleans())
def test_sparse_and_coded_designs_are_the_plain_ones(terms, levels, seed, large):
    data = table(levels, seed)
    with patch.object(scaling, "_FEWEST_CODED", np.inf):
        plain, expected, _ = mean_part(terms, data)
    with patch.object(encoding, "SPARSE_FROM", 0 if large else np.inf):
        part, matrix, _ = mean_part(terms, data)
    assert part.labels == plain.labels
    assert_allclose(as_dense(matrix), expected)
    own = part.scaling
    assert_allclose(own.to_standard, plain.scaling.to_standard, atol=1e-8)
    assert_allclose(own.spreads, plain.scaling.spreads)
    working = expected @ own.working_to_raw
    standard = expected @ np.linalg.inv(plain.scaling.to_standard)
    assert_allclose(working @ own.standard_to_working, standard, atol=1e-8)
    gram = working.T @ (working * data[["w"]].to_numpy())
    assert_allclose(own.working_gram(matrix, data["w"].to_numpy() * 1.0), gram, atol=1e-6)


@pytest.mark.parametrize(
    ("levels", "spare", "is_sparse"), [(7, 0, True), (7, 1, False), (6, 0, False)]
)
def test_where_a_design_turns_sparse(levels, spare, is_sparse, monkeypatch):
    monkeypatch.setattr(encoding, "SPARSE_FROM", 300 * (levels + 2) + spare)
    data = table(levels)
    matrix = mean_part("x + f", data)[1]  # A row fills 3 cells, of 2 more than the levels.
    assert sparse.issparse(matrix) == is_sparse
    assert_allclose(as_dense(matrix)[:, 2:], pd.get_dummies(data["f"], drop_first=True))


@pytest.mark.parametrize(("levels", "coded"), [(5, 0), (6, 1)])
def test_one_code_stands_for_five_dummies_or_more(levels, coded):
    part, matrix, spec = mean_part("x + f", table(levels))
    assert len(part.scaling.coded) == coded
    working = np.random.default_rng(0).normal(size=len(part.labels))
    total = sum(
        working[c.slot + (0 if c.codes is None else c.codes)]
        * (1 if c.values is None else c.values)
        for c in Layout(_parameters(spec)[1]).columns("mean", spec.rows)
    )
    assert_allclose(total, matrix @ part.scaling.working_to_raw @ working)


@settings(max_examples=25)
@given(st.integers(2, 12), st.sampled_from([0, 1e-13, 3e-12, 3e-11, 1e-9]), st.booleans())
def test_a_column_is_aliased_if_others_leave_under_1e_11_of_its_variance(levels, left, large):
    data = table(levels).assign(w=1)
    others = mean_part("x + f + h", data)[1]
    rng = np.random.default_rng(levels)
    combination, noise = others @ rng.normal(size=others.shape[1]), rng.normal(size=len(data))
    noise -= others @ np.linalg.lstsq(others, noise)[0]
    data["z"] = combination + noise * np.sqrt(left) * combination.std() / noise.std()
    with patch.object(encoding, "SPARSE_FROM", 0 if large else np.inf):
        if left > 1e-11:
            assert mean_part("x + f + h + z", data)[0].labels[-1] == "z"
            return
        with pytest.raises(zm.DataError, match=r"'z' is a combination of .*'x', 'f\[T.1\]'"):
            mean_part("x + f + h + z", data)


def test_a_wide_factor_takes_work_in_proportion_to_its_levels():
    data = table(4900, rows=20_000)
    tracemalloc.start()
    with patch.object(Standardiser, "_add", autospec=True, side_effect=Standardiser._add) as add:
        text = repr(zm.Model("y ~ x + f", data, family="poisson"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "mean_coef[f[T.4899]]" in text
    assert sum(len(term.columns) for call in add.call_args_list for term in call.args[1]) == 2
    assert peak < 8 * 4900**2 / 10  # A tenth of one square matrix.
