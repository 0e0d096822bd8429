"""A fit in format 1 keeps the meaning that its formula had then.

The file was saved by release 0.2.0. Its formula has a sum of comparisons, two scale() calls with
one name, a comparison of a NaN, a level that begins with __, a column named 1, a_b beside `a b`,
and one offset twice.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import zeromass as zm
from zeromass.design.design import Design, Roles
from zeromass.design.formula import parse_model

SAVED = Path(__file__).parents[1] / "reference" / "fit_format_1_formulas.nc"
PREDICTED_BY_0_2_0 = [
    1.1943564657222852,
    1.8231470174249371,
    2.005382712412279,
    1.0199412793466356,
    3.332412335839403,
    1.0465818930375357,
    1.3456090150916657,
    2.236570270911323,
]


def test_it_predicts_as_it_did_even_when_saved_again(tmp_path):
    fit = zm.load(SAVED)
    fit.save(tmp_path / "again.nc")
    for each in (fit, zm.load(tmp_path / "again.nc")):
        assert_allclose(each.predict()["mean"][:8], PREDICTED_BY_0_2_0, rtol=1e-10)
        assert_allclose(each.predict(fit.model.data[:8])["mean"], PREDICTED_BY_0_2_0, rtol=1e-10)


def test_it_opens_whichever_of_its_two_calls_came_first(tmp_path):
    zm.load(SAVED.with_stem(f"{SAVED.stem}_other_order")).save(tmp_path / "again.nc")
    predicted = zm.load(tmp_path / "again.nc").predict()["mean"][:2]
    assert_allclose(predicted, [1.1943567015617205, 1.8231467862212885], rtol=1e-10)


@pytest.mark.parametrize(("reading", "first"), [(1, "a+"), (2, "a-")])
def test_either_of_two_calls_with_one_name_may_have_come_first(frame, reading, first):
    data = frame.rename(columns={"x": "a+", "t": "a-"})
    response, terms = parse_model("y ~ 0 + center(`a+`) + center(`a-`)")
    design, rows = Design.learn(Roles(response, {"mean": terms}, legacy=reading), data)
    assert design.readings == 2
    assert_allclose(rows.parts["mean"].matrix, data[["a+", "a-"]] - np.mean(data[first]))
