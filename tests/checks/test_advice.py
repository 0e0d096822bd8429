import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import zeromass as zm
from tests.helpers import fit_at
from zeromass.checks import advice
from zeromass.checks.statistics import Statistic
from zeromass.checks.verdict import Finding, Subject
from zeromass.stats import tweedie

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.poisson(1.5, 120),
        "x": RNG.uniform(1, 2, 120),
        "a b": RNG.normal(size=120),
        "f": RNG.choice(list("abc"), 120),
        "g": np.arange(120) // 4,
        "t": RNG.uniform(0.5, 2, 120),
        "holes": np.append(np.nan, RNG.normal(size=119)),
    }
)
POOLED = "zeros total dispersion zeros_trend dispersion_trend zero_covariance".split()
STATISTICS = [Statistic(kind) for kind in POOLED] + [
    Statistic(kind, column, cell)
    for kind, cell in [("zeros_curve", None), ("mean_curve", None), ("positive_variance", "1")]
    for column in ("x", "a b", "f", "t", "y", "holes", "fitted")
]
TERMS = "1", "x + f", "s(x) + (1 | g)", "0 + f + log(x) + `a b`", "poly(x, 2) + offset(log(t))"
ZEROS = None, zm.Hurdle(), zm.Hurdle("~ x", "poisson"), zm.Inflated(), zm.GroupState(group="g")


def advise(model, statistic, above=True):
    subject = Subject("", "g", spec=model._spec)
    return advice.advise([Finding(statistic, "", 1.0, above)], subject)


@settings(max_examples=80)
@given(
    st.fixed_dictionaries(
        {
            "formula": st.sampled_from([f"y ~ {terms}" for terms in TERMS]),
            "family": st.sampled_from(["tweedie", "gamma", "poisson", "negative_binomial"]),
            "zeros": st.sampled_from(ZEROS),
            "exposure": st.sampled_from([None, "t"]),
        }
    ),
    st.sampled_from(STATISTICS),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore::zeromass.FitWarning")
def test_advice_as_typed_is_another_model_of_the_same_rows(arguments, statistic, above):
    try:
        model = zm.Model(data=DATA, missing="drop", **arguments)
    except ValueError:
        assume(False)
    (sentence,), suggestions = advise(model, statistic, above)
    typed = re.findall(r"(?:try|; or) (\w+=.*?)(?=; or |\.$)", sentence)
    assert [eval(f"dict({code})") for code in typed] == suggestions
    for changes in suggestions:
        other = zm.Model(data=DATA, missing="drop", **(arguments | changes))
        assert len(other.data) == len(model.data)
        assert (set(other.priors.index), other.family) != (
            set(model.priors.index),
            model.family,
        ) or (other._spec.likelihood != model._spec.likelihood)
        sized = arguments["exposure"] or "offset" in arguments["formula"]
        words = set(re.findall(r"\w+", " ".join(other.priors.index)))
        assert not words & ({"y", "t"} if sized else {"y"})


def test_events_out_of_proportion_to_exposure_are_named_and_get_no_term():
    rng = np.random.default_rng(0)
    data = {"y": tweedie(1, 3, 1.5).rvs(2000, rng), "years": rng.uniform(0.1, 3, 2000)}
    check = zm.Model("y ~ 1", data, exposure="years").fit(seed=1, progress=False).check()
    assert "mean_curve[years]" in check.failed
    assert "not in proportion to years" in check.verdict
    assert "years" not in str(check.suggestions)


def test_a_hurdle_that_is_offered_keeps_the_mean_in_proportion_to_an_offset():
    model = zm.Model("y ~ x + offset(log(t))", DATA, family="tweedie")
    changes = advise(model, Statistic("zeros_trend"))[1][0]
    fit = fit_at(zm.Model("y ~ x + offset(log(t))", DATA, **changes))
    new = {"x": [1, 1], "t": [1, 3]}
    assert list(fit.predict(new)["mean"]) == pytest.approx([1, 3])
    assert list(fit.predict(new, "prob_zero")["mean"]) == pytest.approx(np.exp([-1, -3]))


def test_a_prior_that_the_change_would_refuse_is_named():
    model = zm.Model("y ~ x", DATA, family="tweedie", priors={"p": zm.priors.Uniform(1.2, 1.8)})
    (sentence,), _ = advise(model, Statistic("zeros_trend"))
    assert sentence.endswith('zm.Hurdle() without your prior on p; or dispersion="~ x".')


@pytest.mark.parametrize("sample", [4, 119, 120])
def test_advice_tried_on_a_sample_is_that_for_all_the_rows(sample, monkeypatch):
    model = zm.Model("y ~ x + f", DATA.iloc[::-1], family="tweedie", missing="drop")
    columns = ("x", "f", "holes")
    statistics = [Statistic(k, column) for k in ("zeros_curve", "mean_curve") for column in columns]
    plain = [advise(model, statistic) for statistic in statistics]
    monkeypatch.setattr(advice, "_SAMPLE", sample)
    assert [advise(model, statistic) for statistic in statistics] == plain
