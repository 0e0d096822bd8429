"""Intercepts that are integrated out, against plain quadrature of the likelihood and NUTS."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import zeromass as zm
from tests.helpers import numerical_gradient, sampler_target
from tests.strategies import SEEDS, logs
from zeromass.inference.intercept_integrals import draw_moves, gauss_hermite, log_integrals
from zeromass.inference.intercepts import Integrated
from zeromass.inference.modes import find_modes

GRID = np.linspace(-25, 25, 200_001)


def people(groups=300, sd=0.8):
    rng = np.random.default_rng(0)
    g, x = rng.integers(groups, size=4 * groups), rng.normal(size=4 * groups)
    mu, t = np.exp(0.3 + 0.4 * x + rng.normal(0, sd, groups)[g]), rng.uniform(0.5, 2, len(g))
    y = zm.stats.tweedie(mu * t, 2 / t**0.5, 1.5).rvs(random_state=rng)
    return pd.DataFrame({"y": y, "n": rng.poisson(mu * t), "x": x, "g": g, "t": t})


def integrated(model):
    target = sampler_target(model)
    return Integrated.of(target, find_modes(target)[0])


@settings(max_examples=25)
@given(
    st.one_of(st.just(0.0), logs(-2, 3)), logs(-2, 3), st.floats(1.01, 1.99), logs(-1, 0.3), SEEDS
)
def test_a_groups_integral_and_draws(gain, loss, p, sd, seed):
    a, b, effect = 1 - p, 2 - p, 0.3
    heights = gain * np.expm1(a * GRID) / a - loss * np.expm1(b * GRID) / b
    heights -= ((GRID + effect) ** 2 - effect**2) / (2 * sd**2)
    groups = np.outer([gain, loss, effect], np.ones(4000))
    total, modes = log_integrals(groups, a, sd**-2, gauss_hermite(60))
    expected = special.logsumexp(heights, b=GRID[1] - GRID[0])
    assert total / 4000 == pytest.approx(expected, abs=1e-6, rel=1e-9)
    moves = draw_moves(np.random.default_rng(seed), groups, a, sd**-2, modes)
    below = integrate.cumulative_trapezoid(np.exp(heights - expected), GRID, initial=0)
    assert stats.kstest(np.interp(moves, GRID, below), "uniform").pvalue > 1e-5


@pytest.mark.parametrize(("y", "family", "sd"), [("y", "tweedie", 0.8), ("n", "poisson", 2.0)])
def test_the_marginal_posterior_against_a_grid_for_each_group(y, family, sd):
    data = people(sd=sd)
    surface = integrated(zm.Model(f"{y} ~ x + (1 | g)", data, family=family, exposure="t"))
    values, positions = surface.evaluate(
        np.random.default_rng(0).normal(size=(4, len(surface.axes))), 1
    )
    codes, z, errors = pd.factorize(data["g"])[0], np.linspace(-7, 7, 701)[:, None], []
    for value, position in zip(values, positions, strict=True):
        position[len(surface.axes) :] = 0
        at = {k: v[0] for k, v in surface.target.parameters(position[None]).items()}
        mu = data["t"].to_numpy() * np.exp(
            at["mean_coef"] @ [data["x"] ** 0, data["x"]] + at["mean_g_sd"] * z
        )
        if family == "poisson":
            rows = stats.poisson.logpmf(data[y], mu)
        else:
            phi = at["phi"] * data["t"].to_numpy() ** (1 - at["p"])
            rows = zm.stats.tweedie(mu, phi, at["p"]).logpdf(data[y].to_numpy())
        gains = pd.DataFrame((rows - rows[350]).T).groupby(codes).sum().to_numpy()
        joint = surface.target.log_posterior(position)[0]
        errors.append(value - joint - special.logsumexp(gains - z.T**2 / 2, axis=1).sum())
    assert np.ptp(errors) < 0.04


@pytest.mark.parametrize(
    "arguments", [{}, {"family": "gamma", "zeros": zm.Hurdle("~ x")}], ids=["tweedie", "gamma"]
)
@pytest.mark.slow
def test_it_agrees_with_nuts_on_parameters_and_effects(arguments):
    model = zm.Model("y ~ x + (1 | g)", people(), **arguments)
    fits = [model.fit(seed=1, progress=False, robust=False, method=m) for m in ("auto", "nuts")]
    assert fits[0].diagnostics.method == "laplace"
    ours, theirs = (fit.idata["posterior"].to_dataset() for fit in fits)
    dims, error = ["chain", "draw"], np.hypot(*(f.diagnostics.ess_bulk**-0.5 for f in fits))
    for name, sds in theirs.std(dims).items():
        assert (abs(ours[name].mean(dims) - theirs[name].mean(dims)) / sds).max() < 4 * error
        assert abs(ours[name].std(dims) / sds - 1).max() < 4 * error


@dataclass(frozen=True)
class Squared(zm.families.Poisson):
    """It inherits a claim to the form, and does not have it."""

    def log_prob_zero(self, parameters):
        return super().log_prob_zero(parameters) * (1 + 1e-3 * parameters.location**2)


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("n ~ (1 | g)", {"family": "negative_binomial"}),
        ("n ~ (1 | g)", {"family": Squared()}),
        ("n ~ (1 | g)", {"family": "poisson", "zeros": zm.Inflated("~ 1")}),
        ("n ~ (1 + x | g)", {"family": "poisson"}),
        ("y ~ (1 | g)", {"family": zm.families.Tweedie(p="~ x")}),
    ],
)
def test_other_models_are_left_whole(formula, arguments):
    assert integrated(zm.Model(formula, people(60), **arguments)) is None


def test_the_map_of_correlated_pairs_has_the_gradient_and_the_jacobian_that_it_claims():
    target = sampler_target(zm.Model("n ~ x + (1 + x | g)", people(12), family="poisson"))
    coordinates = find_modes(target)[0].coordinates
    assert len(coordinates.pairs) == 1
    assert coordinates.couplings.any()
    unit, gaps = 1e-5 * np.eye(len(target.start)), []
    for point in np.random.default_rng(0).normal(size=(3, len(unit))):
        value, gradient = coordinates(point)
        expected = numerical_gradient(lambda x: coordinates(x)[0], point)
        np.testing.assert_allclose(gradient, expected, 1e-5, 1e-5)
        jacobian = coordinates.positions(point + unit) - coordinates.positions(point - unit)
        plain = target.log_posterior(coordinates.positions(point.copy()))[0]
        gaps.append(value - plain - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-5
