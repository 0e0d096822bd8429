import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zeromass.checks.cells import Cells
from zeromass.checks.significance import failures, p_value
from zeromass.checks.statistics import Statistics

LAWS = [stats.norm(), stats.chi2(4), stats.lognorm(2), stats.pareto(1), stats.poisson(0.05)]


@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.dist.name)
def test_p_values_beyond_every_replicate_keep_their_size(law):
    # The chance of a p-value under 0.001, summed over where the data could fall in the tail.
    rng, chances = np.random.default_rng(0), np.geomspace(1e-7, 0.1, 61)
    values = law.isf(np.sqrt(chances[1:] * chances[:-1]))
    sets = law.rvs((100, 100), random_state=rng).astype(float)
    fails = np.mean([[p_value(v, own, False) < 0.001 for v in values] for own in sets], axis=0)
    assert 0 < fails @ np.diff(chances) < 0.0015


@pytest.mark.parametrize("count", [99, 100])
def test_only_a_hundred_replicates_give_a_tail(count):
    replicates = stats.norm.ppf((np.arange(count) + 0.5) / count)
    for far in (p_value(8.0, replicates), p_value(-8.0, replicates)):
        assert far == 2 / 100 if count == 99 else 2 * stats.norm.sf(8) < far < 1e-4
    assert p_value(replicates[-3], replicates) == 2 * 4 / (count + 1)


@given(st.lists(st.floats(0, 0.06), min_size=1, max_size=8))
def test_failures_are_those_of_the_closed_bonferroni_test(p_values):
    def rejected(k):
        others = np.sort(np.delete(p_values, k))[::-1]
        sets = ([p_values[k], *others[:size]] for size in range(len(p_values)))
        return all(min(own) <= 0.05 / len(own) for own in sets)

    failed = failures(pd.DataFrame({"p_value": p_values}))
    assert set(failed) == set(filter(rejected, range(len(p_values))))


@pytest.mark.parametrize(
    ("sizes", "shown"),
    [
        ([2] * 10 + [4] * 30, {2, 4}),
        ([2] * 9 + [4] * 30, {4}),
        ([2] * 10 + [4] * 91, {4}),
        ([4] * 10 + list(range(5, 15)), {4}),
        ([4] * 10 + list(range(5, 16)), set()),
    ],
)
def test_a_histogram_of_zeros_never_mixes_sizes(sizes, shown):
    g = np.repeat(np.arange(len(sizes)), sizes)
    y = np.random.default_rng(0).integers(2, size=len(g)).astype(float)
    statistics = Statistics([Cells(None, [""], 0 * g)], Cells("g", [], g))
    found = {str(key): own[0] for key, own in statistics(y[None]).items() if key.cell}
    zeros = np.bincount(g, y == 0)
    expected = {
        f"groups_with_zeros[{k} of {size}]": np.sum((zeros == k) & np.equal(sizes, size))
        for size in shown
        for k in range(size + 1)
    }
    shares = np.histogram(zeros / sizes + 1e-9, [0, 0.2, 0.4, 0.6, 0.8, 2])[0]
    assert found == expected if shown else list(found.values()) == list(shares)
