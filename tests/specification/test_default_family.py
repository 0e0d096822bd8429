"""Counts are refused where no family is named, and amounts in whole units are not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zeromass as zm
from zeromass.specification.identification import look_like_counts

SEEDS = st.integers(0, 2**31)


def test_counts_and_detections_are_refused_with_the_choices(salamanders):
    with pytest.raises(zm.ModelError, match=r"'count' looks like.*negative_binomial.*resolution=1"):
        zm.Model("count ~ mined", salamanders, zeros=zm.Inflated())
    with pytest.raises(zm.ModelError, match=r"'seen' is only 0 or 1.*bernoulli"):
        zm.Model("seen ~ mined", salamanders.assign(seen=salamanders["count"] > 0))


@pytest.mark.parametrize("said", [{"family": "tweedie"}, {"resolution": 1}])
def test_whole_values_that_are_said_to_be_amounts_are_taken(salamanders, said):
    assert zm.Model("count ~ mined", salamanders, **said).family == zm.families.Tweedie()


@given(st.floats(-3, 12), st.floats(0, 0.8), SEEDS)
def test_poisson_counts_of_any_size_are_counts(log_mean, zeros, seed):
    rng = np.random.default_rng(seed)
    assert look_like_counts(rng.poisson(np.exp(log_mean), 2000) * (rng.random(2000) > zeros))


@given(st.floats(0.2, 15), st.floats(0.1, 20), SEEDS)
def test_small_overdispersed_counts_are_counts(mean, shape, seed):
    y = np.random.default_rng(seed).negative_binomial(shape, shape / (shape + mean), 500)
    assert look_like_counts(y)


@given(st.floats(200, 1e7), st.floats(0.2, 0.9), st.floats(1.1, 1.55), SEEDS)
def test_whole_dollars_are_amounts(mean, zeros, p, seed):
    y = zm.stats.tweedie.from_zero_fraction(mean, zeros, p).rvs(500, random_state=seed)
    assert not look_like_counts(y.round())


@pytest.mark.parametrize(
    ("y", "repeats", "counts"),
    [
        ([0, 2, 501], [5, 11, 89], True),
        ([0, 2, 501], [5, 10, 90], False),
        ([0, 20, 501], [5, 50, 50], True),
        ([0, 21, 502], [5, 50, 50], False),
        ([0, 901, 1099], [5, 5, 5], True),
        ([0, 899, 1101], [5, 5, 5], False),
        ([0, 901, 1099], [5, 5, 4], False),
        ([0, 10, 20], [5, 50, 50], False),
        ([0, 1, 2.5], [5, 50, 1], False),
        ([0, 1e300], [5, 50], False),
    ],
)
def test_the_rule_for_counts_beside_each_threshold(y, repeats, counts):
    assert look_like_counts(np.array(y, float), np.array(repeats)) == counts
    assert look_like_counts(np.repeat(y, repeats)) == counts
