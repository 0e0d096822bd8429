"""The shortcuts that evaluate a fit's draws, against the plain computation."""

from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import zeromass as zm
from tests.helpers import fit_at
from tests.strategies import SEEDS, logs
from zeromass.design.rows import PartRows, Rows
from zeromass.inference.posterior import Draws
from zeromass.prediction.population import population_average

KINDS = {
    "poisson": {"family": "poisson", "zeros": zm.Inflated()},
    "negative_binomial": {"family": "negative_binomial", "zeros": zm.Hurdle("~ 1")},
    "tweedie": {"family": "tweedie", "zeros": zm.Hurdle("~ 1")},
    "gamma": {"family": "gamma", "zeros": zm.Hurdle("~ 1", link="poisson")},
    "lognormal": {"family": "lognormal", "zeros": zm.Hurdle("~ 1")},
    "bernoulli": {"family": "bernoulli"},
}


@cache
def spec_of(kind):
    return zm.Model("y ~ x", {"y": [0, 1, 1, 0], "x": [1, 2, 3, 4]}, **KINDS[kind])._spec


def numbered(kind, count):
    return Draws(spec_of(kind), {"number": np.arange(count)})


@given(st.integers(1, 8), st.integers(1, 300), st.integers(1, 300), st.integers(-1, 1))
def test_thinning_is_even_over_all_chains(chains, length, any_count, beside):
    for count in (any_count, max(1, chains * length + beside)):
        kept = numbered("poisson", chains * length).thin(count).values["number"]
        gaps = np.diff(kept)
        assert len(kept) == min(count, chains * length)
        assert count == 1 or not gaps.size or 0 < gaps.min() >= gaps.max() - 1
        assert np.ptp(np.bincount(kept // length, minlength=chains)) <= 2


@pytest.mark.parametrize("kind", ["negative_binomial", "tweedie"])
@settings(max_examples=15)
@given(st.sampled_from([2, 5]), st.sampled_from([4, 523, 524, 525]), logs(0, 12), SEEDS)
def test_compiled_loops_give_what_numpy_does(kind, count, size, scale, seed):
    rng, draws = np.random.default_rng(seed), numbered(kind, count)
    plain, compiled = (draws.sized_for(20_000_000 / count - less) for less in (1, 0))
    assert (plain.compiled, compiled.compiled) == (False, True)
    y = np.append(np.ceil(scale * rng.random(size - 2)), [0, 0])
    inputs = {name: rng.normal(0, 2, (count, 1)) for name in ("dispersion", "zero")}
    inputs |= {"mean": np.log(scale) + rng.normal(0, 3, (count, size)), "y": y[None]}
    inputs["p"] = rng.uniform(1.05, 1.95, (count, 1))
    assert_allclose(compiled.log_likelihood(inputs), plain.log_likelihood(inputs), 1e-9, 1e-9)


@settings(max_examples=20)
@given(st.sampled_from([1, 64, 65]), st.integers(1, 30), st.floats(0, 1), SEEDS)
def test_sparse_blocks_give_the_dense_predictor(count, size, density, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(size, 2)) * (rng.random((size, 2)) < density)
    part = PartRows(sparse.csr_array(matrix), rng.normal(size=size), {}, {})
    coefficients = rng.normal(size=(count, 2))
    draws = Draws(spec_of("bernoulli"), {"mean_coef": coefficients})
    got = draws.inputs(Rows(np.arange(size), np.ones(size), {"mean": part}))["mean"]
    assert_allclose(got, coefficients @ matrix.T + part.offset, atol=1e-14)


def brute_force(likelihood, quantity, inputs, loadings):
    """Average over a fine, wide grid of two standard normals, on which each part loads."""
    z = np.array(np.meshgrid(*[np.linspace(-13, 13, 117)] * 2)).reshape(2, -1)
    weights = special.softmax(-0.5 * (z**2).sum(axis=0))
    moved = inputs | {name: inputs[name] + loading @ z for name, loading in loadings.items()}
    if quantity.startswith("prob_"):
        return weights @ likelihood.evaluate(quantity, moved)
    mean, variance = (likelihood.evaluate(name, moved) for name in ("mean", "variance"))
    share = weights @ likelihood.evaluate("prob_positive", moved) if "_if_" in quantity else 1
    first = weights @ mean / share
    return first if "mean" in quantity else weights @ (variance + mean**2) / share - first**2


QUANTITIES = ["mean", "variance", "mean_if_positive", "var_if_positive", "prob_zero"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(
    st.sampled_from([*QUANTITIES, "prob_positive", "prob_structural"]),
    st.sets(st.sampled_from(["mean", "dispersion", "zero"]), min_size=1, max_size=2),
    st.sampled_from([0, 4, -10, -25]),
    st.floats(0, 3),
    st.sampled_from([1, 2]),
    SEEDS,
)
@example("mean", {"mean"}, -25, 1.0, 2, 0)
@example("mean_if_positive", {"mean"}, -25, 3.0, 1, 0)
@example("variance", {"dispersion"}, 4, 3.0, 2, 0)
def test_population_averages_match_brute_force(kind, quantity, parts, level, sd, count, seed):
    # A lognormal's variance has no average over a normal effect on log sigma.
    parts = parts - {"dispersion"} or {"mean"} if kind == "lognormal" else parts
    rng, draws = np.random.default_rng(seed), numbered(kind, count)
    # As many rows as draws. The Tweedie's events are as frequent in any units.
    inputs = {name: rng.normal(size=(count, count)) for name in ("mean", "dispersion", "zero")}
    inputs["mean"] += level
    inputs["dispersion"] += level / 2 * (kind == "tweedie")
    inputs["zero"] += rng.choice([0, 12])
    inputs["p"] = np.array([[1.5]])
    # The second draw's sds are at the end of a class: just above or below 1 or exp(0.3).
    sds = np.array([sd, rng.choice([1, np.exp(0.3)]) + rng.choice([-1e-9, 1e-9])])[:count, None]
    angles = rng.choice([0, np.pi / 2, *rng.uniform(0, 7, 3)], (3, count, count))
    reach = {k: sds * [np.cos(a), np.sin(a)] for k, a in zip(sorted(parts), angles, strict=False)}
    # The two normals belong to separate groupings.
    reaches = [{name: value[[k]] for name, value in reach.items()} for k in range(2)]
    got = population_average(draws, quantity, inputs, reaches)
    for at in {(0, count - 1), (count - 1, 0)}:
        own = {name: np.broadcast_to(value, got.shape)[at] for name, value in inputs.items()}
        loadings = {name: value[:, *at] for name, value in reach.items()}
        expected = brute_force(draws.spec.likelihood, quantity, own, loadings)
        # Positive counts can be nearly all 1, and their variance is a difference of moments.
        degenerate = quantity == "var_if_positive" and draws.spec.is_discrete
        floor = 3e-4 * (degenerate or quantity in ("prob_zero", "prob_structural"))
        assert got[at] == pytest.approx(expected, rel=1e-3, abs=floor)


@settings(max_examples=10)
@given(logs(-2, 0.5), logs(-1, 1), st.floats(-3, 3))
@example(0.1, 1.0, 0.3)
def test_the_chance_of_a_recorded_zero_however_sharp_its_step(sigma, sd, score):
    scale = np.hypot(sigma, sd)
    inputs = {"mean": score * scale + sigma**2 / 2, "dispersion": np.log(sigma), "zero": -40.0}
    inputs = {name: np.array([[x]]) for name, x in (inputs | {"detection_limit": 1.0}).items()}
    reaches = [{"mean": np.full((1, 1, 1), sd)}]
    got = population_average(numbered("lognormal", 1), "prob_recorded_zero", inputs, reaches)
    assert got.item() == pytest.approx(stats.norm.sf(score), abs=3e-4)


def test_a_hurdles_population_mean_does_not_depend_on_the_units(frame):
    def mean(unit):
        data = frame.assign(y=frame["y"] * unit)
        model = zm.Model("y ~ (1 | g)", data, zeros=zm.Hurdle("~ 1"))
        phi = 4 * np.sqrt(unit)
        at = {"mean_coef": np.log(unit), "dispersion_coef": np.log(phi), "phi": phi, "p": 1.5}
        return fit_at(model, mean_g_sd=1, **at).predict({"x": [0]})["mean"].item() / unit

    assert mean(1e-7) == pytest.approx(mean(1), rel=1e-6)
