"""Random models through the sampler's shortcuts, against a sum over their rows with SciPy."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import zeromass as zm
from tests.distributions.test_thresholds import DENSITY
from tests.strategies import BOTH_SIDES, SEEDS, logs
from tests.zeros.test_contract import independent_log_likelihood
from zeromass.compiler import fusion, reduction, tables
from zeromass.compiler.engine import _ENGINE, Program
from zeromass.compiler.layout import Layout
from zeromass.compiler.reduction import build_terms
from zeromass.compiler.terms import Column, Kernel, Term
from zeromass.design.matrices import as_dense
from zeromass.design.rows import blocks, number_distinct
from zeromass.distributions.kernel.total import TOTAL, pack
from zeromass.specification.parameters import ParameterGraph
from zeromass.stats import tweedie


def assert_numbers_the_distinct_rows(columns, size):
    seen = {}
    rows = [repr([float(column[i]) + 0 for column in columns]) for i in range(size)]
    expected = [seen.setdefault(row, len(seen)) for row in rows]
    codes, first = number_distinct(iter(columns), size)
    assert codes.tolist() == expected
    assert first.tolist() == [expected.index(k) for k in range(len(seen))]


@given(st.integers(0, 9), st.integers(0, 4), st.data())
def test_equal_rows_and_no_others_are_merged(size, width, data):
    values = st.sampled_from([0.0, -0.0, 1.0, 1 + 2e-16, -1.0, np.inf, np.nan])
    column = st.lists(values, min_size=size, max_size=size) | st.permutations(range(size))
    assert_numbers_the_distinct_rows([np.array(data.draw(column)) for _ in range(width)], size)


@settings(max_examples=30)
@given(st.sampled_from([60, 61, 62, 63, 64, 65, 130]), SEEDS)
def test_rows_stay_apart_where_their_numbers_would_overflow(width, seed):
    # Each row differs from the first in one column, which an overflow would shift out.
    rows = np.vstack([np.zeros(width), np.eye(width), np.eye(width)[:5]])
    assert_numbers_the_distinct_rows(np.random.default_rng(seed).permutation(rows).T, len(rows))


@given(st.integers(0, 40), st.integers(0, 12), st.integers(1, 30))
def test_blocks_hold_each_item_once(count, width, values):
    assert [i for block in blocks(count, width, values) for i in range(count)[block]] == [
        *range(count)
    ]


KINDS = {
    "poisson": {"family": "poisson"},
    "exposed": {"family": "poisson", "exposure": "t"},
    "inflated": {"family": "negative_binomial", "zeros": [zm.Inflated("~ b")], "exposure": "t"},
    "tweedie": {},
    "hurdle": {"zeros": [zm.Hurdle("~ f + (1 | g)")]},
    "dispersion": {"dispersion": "~ k + b", "exposure": "t"},
}
LETTERS = np.array(list("abcdef"))
TERMS = ["x0", "x1 + x2", "k", "b", "f", "h", "f:x1", "offset(t)", "(1 | g)", "(0 + k | j)"]


def random_rows(size, seed, discrete):
    rng = np.random.default_rng(seed)

    def levels(count):
        return rng.permutation(size) % count

    g, j = levels(rng.choice([4, size // 2])), levels(7)
    y = rng.poisson(1.5, size) * (rng.random(size) > rng.choice([0, 0.3, 1], size)[g])
    y[0] = 1
    return pd.DataFrame(
        {f"x{k}": rng.normal(size=size).round(rng.choice([0, 9])) for k in range(13)}
        | {"f": LETTERS[levels(6)], "h": LETTERS[levels(5)], "k": levels(4), "b": levels(2)}
        | {"g": g, "j": j, "z": np.sin(g)}
        | {"t": rng.uniform(0.5, 2, size).round(rng.choice([0, 9])) + 0.1, "w": 1 + levels(3)}
        | {"y": y if discrete else y * rng.gamma(3, 0.3, size).round(rng.choice([1, 9]))}
    )


def plain_sum(model, data, layout, vector):
    """Return the log-likelihood at the engine's parameters, a row at a time."""
    spec, predictors = model._spec, {"dispersion": 0.0, "zero": 0.0}
    for name, part in spec.rows.parts.items():
        working = vector[layout.starts[name] :][: part.matrix.shape[1]]
        raw = spec.design.parts[name].scaling.working_to_raw @ working
        predictors[name] = as_dense(part.matrix) @ raw + (0 if part.offset is None else part.offset)
    for group, term in spec.group_effects.items():
        for own in term.components:
            values = spec.rows.parts[own.part].varying[group][:, own.column]
            predictors[own.part] += vector[layout.starts[own] + data[group].to_numpy()] * values
    family, y = spec.likelihood.family.name, data["y"].to_numpy()
    p = vector[layout.scalars["p"]] if family == "tweedie" else 1
    log_t = np.log(data["t"].to_numpy()) * ("log_exposure" in spec.rows.data)
    row = {zm.Inflated: "inflated", zm.Hurdle: "logit"}.get(
        type(next(iter(spec.likelihood.by_row.mechanisms), None)), "none"
    )
    mean, dispersion = predictors["mean"] + log_t, predictors["dispersion"] + (1 - p) * log_t
    rows = independent_log_likelihood(family, row, y, mean, dispersion, predictors["zero"], p)
    rows *= data["w"].to_numpy()
    if "state" not in predictors:
        return rows.sum()
    logit = np.bincount(data["g"], predictors["state"]) / np.bincount(data["g"])
    off = np.where(np.bincount(data["g"], y) == 0, special.log_expit(logit), -np.inf)
    return np.logaddexp(off, special.log_expit(-logit) + np.bincount(data["g"], rows)).sum()


def layout_of(model):
    with pm.Model():
        return Layout(ParameterGraph(model._spec, pt.as_tensor))


def run(terms, one, vector):
    program, out = Program(terms, one), np.empty(one + 1)
    _ENGINE(program.table.ctypes.data, [vector], out)
    return out


def assert_plain_sum(model, data, seed, *variants):
    """Check the value and a random derivative, under each of some settings of the thresholds."""
    rng, layout, built = np.random.default_rng(seed), layout_of(model), []
    vector, direction = rng.normal(0, 0.1, (2, layout.one))
    if "p" in layout.scalars:
        vector[layout.scalars["p"]] = rng.uniform(1.2, 1.9)
    value, up, down = (
        plain_sum(model, data, layout, vector + h * direction) for h in (0, 1e-5, -1e-5)
    )
    assert np.isfinite(value)
    for thresholds in variants or [{}]:
        with ExitStack() as stack:
            for (module, name), setting in thresholds.items():
                stack.enter_context(patch.object(module, name, setting))
            built.append(build_terms(layout))
        got = run(built[-1], layout.one, vector)
        assert got[0] == pytest.approx(value, rel=1e-11, abs=2e-7)
        assert got[1:] @ direction == pytest.approx((up - down) / 2e-5, abs=1e-7 * abs(value))
    return built


def random_model(kind, terms, state, size, seed):
    options = dict(KINDS[kind], repeats="w")
    data = random_rows(size, seed, "family" in options)
    if state:
        options["zeros"] = [*options.get("zeros", []), zm.GroupState(state, group="g")]
    return zm.Model(f"y ~ {' + '.join(terms) or 1}", data, **options), data


SOME_TERMS = st.lists(st.sampled_from(TERMS), unique=True).filter(
    lambda terms: not {"f:x1", "x1 + x2"} <= set(terms)
)
STATES = st.sampled_from([None, "~ 1", "~ z"])
EAGER = {
    (reduction, "_SHUFFLED_FROM"): 1,
    (reduction, "_CACHED_LEVELS"): 3,
    (tables, "_FEWEST_ROWS"): 1,
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(SOME_TERMS, STATES, st.integers(100, 1500), st.sampled_from([1, 4, 16]), SEEDS)
def test_merging_folding_shuffling_and_tables_keep_the_sum(kind, terms, state, size, rows, seed):
    eager = EAGER | {(tables, "_ROWS_PER_ENTRY"): rows}
    assert_plain_sum(*random_model(kind, terms, state, size, seed), seed, {}, eager)


@settings(max_examples=5)
@given(SEEDS)
def test_a_state_with_tables_of_its_own(seed):
    data = random_rows(1200, seed, True).assign(g=np.arange(1200) // 2)
    data = data.assign(e=LETTERS[data["g"] % 6], c=LETTERS[data["g"] % 5])
    zeros = zm.GroupState("~ e + c", group="g")
    model = zm.Model("y ~ f + h + x0", data, family="poisson", zeros=zeros, repeats="w")
    (terms,) = assert_plain_sum(model, data, seed, EAGER | {(tables, "_ROWS_PER_ENTRY"): 2})
    assert sum(term.targets is not None for term in terms) >= 4  # Three tables and the groups.


def all_distinct(size, seed, formula, **options):
    """Return a model whose one term has exactly this many rows."""
    data = random_rows(size, seed, True)
    data = data.assign(y=data["y"] + 1, x0=np.linspace(-2, 2, size))
    return zm.Model(formula, data, **{"family": "poisson", "repeats": "w"} | options), data


@pytest.mark.parametrize("threshold", [520, 1040, 2000, 4000, 50_000])
@settings(max_examples=1)
@given(SEEDS)
def test_the_sum_beside_each_number_of_rows(threshold, seed):
    for size in (threshold - 1, threshold, threshold + 1):
        model, data = all_distinct(size, seed, "y ~ x0 + f + h + (1 | j)")
        ((*filling, term),) = assert_plain_sum(model, data, seed)
        assert len(term.weights) == size
        assert np.array_equal(term.weights, data["w"]) == (size < 2000)
        assert bool(filling) == (size >= 4000)
        assert bool(term.scalars) == (size >= 50_000)


@pytest.mark.parametrize("size", [16_391, 16_392, 16_393])
def test_the_sum_beside_the_end_of_a_tweedies_block(size):
    model, data = all_distinct(size, 0, "y ~ x0", family="tweedie", exposure="t")
    assert assert_plain_sum(model, data, 0)[0][0].kernel.block == 16_392


@pytest.mark.parametrize("columns", range(2, 15))
@settings(max_examples=2)
@given(SEEDS)
def test_any_number_of_columns_fills_its_bundles(columns, seed):
    formula = "y ~ " + " + ".join(f"x{k}" for k in range(columns - 1))
    model, data = all_distinct(100, seed, formula)
    assert_plain_sum(model, data, seed)
    if columns in (11, 12, 13):
        ((term,),) = assert_plain_sum(model, data, seed, {(fusion, "_FEWEST_ROWS"): 1})
        assert (len(term.scalars), len(term.predictors)) == (min(columns, 12), columns > 12)


@pytest.mark.parametrize(
    ("kind", "terms", "state"),
    [("exposed", ["x0", "offset(t)", "(1 | g)"], "~ z"), ("inflated", ["x0"], None)],
)
@settings(max_examples=4)
@given(st.integers(100, 1500), SEEDS)
def test_fusion_keeps_the_sum(kind, terms, state, size, seed):
    fused = {(fusion, "_FEWEST_ROWS"): 1}
    assert_plain_sum(*random_model(kind, terms, state, size, seed), seed, fused)


@settings(max_examples=40)
@given(
    st.sampled_from([1, 11, 12, 13, 255, 256, 257, 3000]),
    st.one_of(st.floats(1.001, 1.999), st.integers(0, 7)),
    BOTH_SIDES,
    logs(-10, 2),
    logs(-5, 1),
    st.sampled_from([0, 1e-3, 1, 8]),
    SEEDS,
)
@example(255, 1.1, (1, 1), 1e-10, 1.0, 0, 60296)
def test_the_collapsed_sum_at_each_level_of_nodes(size, p, sides, phi, spread, miss, seed):
    """A whole number for p stands for the power from which that level of nodes is skipped."""
    rng = np.random.default_rng(seed)
    cell = rng.permutation(size) % rng.choice([1, 5, size])
    log_mu, weights = spread * rng.normal(size=cell.max() + 1), rng.integers(1, 50, size) * 1.0
    for power in [p] if isinstance(p, float) else 1 + np.array(sides) / (1 + 1.6 * 2**p):
        y = tweedie(np.exp(log_mu[cell]), phi, power).rvs_if_positive(random_state=rng)
        packed, at = pack(y, weights, cell), log_mu + miss * rng.normal(size=len(log_mu))
        column = Column(2, None, np.arange(len(at)))
        term = Term(Kernel(TOTAL, len(at)), np.ones(len(at)), packed, [[column]], [0, 1])
        got = run([term], 2 + len(at), np.array([np.log(phi), power, *at]))
        rows = weights * DENSITY(y, np.exp(at[cell]), phi, power)
        expected = [*rows[[0, 2, 3]].sum(axis=1), *np.bincount(cell, rows[1])]
        assert got[0] == pytest.approx(expected[0], rel=1e-12, abs=1e-6)
        assert_allclose(got[1:3], expected[1:3], rtol=1e-6, atol=1e-4 / (power - 1))
        assert_allclose(got[3:], expected[3:], rtol=1e-7, atol=1e-5 * abs(rows[1]).max())
