"""Fields, series and areal effects against dense covariances."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.sparse.csgraph import connected_components

import zeromass as zm
from tests.helpers import fit_at, sampler_target
from tests.latent.helpers import as_effects, divergence, implied, in_time, matern
from zeromass.inference.centring import recentre
from zeromass.inference.posterior import Draws
from zeromass.latent.sequential.intrinsic import Intrinsic
from zeromass.latent.sequential.ordering import coarse_to_fine, nearest_earlier

seeds = st.integers(0, 10_000)


def survey(count, seed=0, times=4, stations=None):
    rng = np.random.default_rng(seed)
    places = rng.random((stations or count, 2)) * [100, 60] + [400, 5000]
    places = np.resize(places, (count, 2))
    t = np.arange(count) // stations if stations else rng.integers(times, size=count)
    frame = pd.DataFrame({"e": places[:, 0], "n": places[:, 1], "t": t + (t > 1)})
    return frame.assign(y=rng.poisson(2, count) + 1), places


def counts(formula, frame, **arguments):
    return zm.Model(formula, frame, family="poisson", **arguments)


@settings(max_examples=25)
@given(seeds, st.floats(-9, 5.3))
def test_a_field_with_every_earlier_place_is_exact_at_any_range(seed, log_range):
    frame, places = survey(30, seed)
    model, scale = counts("y ~ gp(e, n, nearest=30)", frame), np.exp(log_range)
    assert_allclose(implied(model, scale), matern(places, scale), atol=2e-3)


@pytest.mark.parametrize("scale", [3, 15, 60, 200])
def test_twelve_neighbours_are_near_the_dense_field_and_more_are_nearer(scale):
    frame, places = survey(400)
    formulas = "y ~ gp(e, n)", "y ~ gp(e, n, nearest=24)"
    usual, more = (
        divergence(matern(places, scale), implied(counts(f, frame), scale)) for f in formulas
    )
    assert usual < 0.01
    assert more < usual / 3 + 1e-6


@pytest.mark.parametrize("stations", [None, 60])
@pytest.mark.parametrize(
    ("time", "rho"), [(None, 0), ("ar1", -0.4), ("ar1", 0.5), ("ar1", 0.95), ("rw", None)]
)
def test_copies_of_a_field_are_near_their_dense_covariance(stations, time, rho):
    frame, places = survey(360, times=6, stations=stations)
    model = counts(f"y ~ gp(e, n, by=t, time={time!r})", frame)
    found = implied(model, 25.0, *[rho] * (time == "ar1"))
    assert divergence(matern(places, 25) * in_time(frame["t"], rho), found) < (
        0.005 if stations else 0.025
    )


@settings(max_examples=40)
@given(seeds, st.none() | st.floats(-0.9999, 0.9999))
def test_a_series_is_exact_with_gaps_repeats_and_shuffled_rows(seed, rho):
    rng = np.random.default_rng(seed)
    t, g = np.append([0, 1], rng.integers(40, size=30)), np.append([0, 0], rng.integers(3, size=30))
    frame = pd.DataFrame({"t": 1990 + t, "g": g, "y": 1}).sample(frac=1, random_state=seed)
    model = counts(f"y ~ {'rw' if rho is None else 'ar1'}(t, by=g)", frame)
    dense = in_time(frame["t"], rho) * np.equal.outer(*[frame["g"].to_numpy()] * 2)
    assert_allclose(implied(model, *[rho] * (rho is not None)), dense, atol=2e-4, rtol=1e-5)


def random_map(seed, count=25):
    """Return pairs that leave islands and separate regions, and the scaled CAR's covariance."""
    rng = np.random.default_rng(seed)
    pairs = np.vstack([[0, 1], rng.integers(count, size=(rng.integers(5, 3 * count), 2))])
    adjacency = np.zeros((count, count))
    adjacency[*pairs.T] = adjacency[*pairs.T[::-1]] = 1
    np.fill_diagonal(adjacency, 0)
    region, covariance = connected_components(adjacency)[1], np.eye(count)
    for own in (np.ix_(*[region == k] * 2) for k in np.flatnonzero(np.bincount(region) > 1)):
        inverse = np.linalg.pinv(np.diag(adjacency[own].sum(axis=0)) - adjacency[own], 1e-10)
        covariance[own] = inverse / stats.gmean(np.diag(inverse))
    return np.vstack([pairs, np.repeat(np.arange(count), 2).reshape(-1, 2)]), covariance


@settings(max_examples=30)
@given(seeds, st.floats(1e-8, 1 - 1e-8))
def test_areal_effects_are_bym2_over_any_map(seed, share):
    pairs, car = random_map(seed)
    model = counts("y ~ car(a)", {"a": range(25), "y": [1] * 25}, neighbors={"a": pairs})
    assert_allclose(implied(model, share), share * car + (1 - share) * np.eye(25), atol=5e-4)


def test_the_scaling_of_a_lattice_is_that_of_its_dense_inverse():
    path = np.eye(20, k=1) + np.eye(20, k=-1)
    adjacency = np.kron(path, np.eye(20)) + np.kron(np.eye(20), path)
    pairs = np.argwhere(adjacency)
    model = counts("y ~ car(a)", {"a": range(400), "y": [1] * 400}, neighbors={"a": pairs})
    dense = np.diag(np.linalg.pinv(np.diag(adjacency.sum(axis=0)) - adjacency, 1e-10))
    assert_allclose(Intrinsic(model._spec.sequential[0].adjacency).scaling, stats.gmean(dense))


@given(seeds, st.integers(1, 60), st.integers(1, 15))
def test_the_nearest_earlier_places_are_those_of_a_full_search(seed, count, nearest):
    rng = np.random.default_rng(seed)
    places, given = rng.random((count, 2)) ** 4, rng.integers(count)
    order = coarse_to_fine(np.zeros(count), places, given)
    assert sorted(order) == list(range(given, count))
    for k, found in enumerate(nearest_earlier(places, given, nearest), given):
        expected = np.argsort(np.linalg.norm(places[:k] - places[k], axis=1))[:nearest]
        assert list(found[found >= 0]) == list(expected)


MIXED = "y ~ gp(e, n, by=t, time='ar1') + gp(e, n) + car(a) + rw(t) + (1 | g)"


@pytest.fixture(scope="module")
def mixed():
    frame = survey(50)[0].assign(a=np.arange(50) % 25, g=np.arange(50) % 7)
    return counts(MIXED, frame, neighbors={"a": random_map(3)[0]})


@pytest.mark.slow
def test_centring_changes_neither_the_posterior_nor_its_effects(mixed):
    target, rng = sampler_target(mixed), np.random.default_rng(0)
    positions = target.start + rng.normal(0, 0.4, (5, len(target.start)))
    before = [target.log_posterior(own)[0] for own in positions], target.report(positions[None])[0]
    centred = recentre(target, positions)[0]
    assert np.abs(centred - positions).max() > 0.5
    for name, values in target.report(centred[None])[0].items():
        assert_allclose(values, before[1][name], atol=1e-6)
    for plain, position in zip(before[0], centred, strict=True):
        state, volume = target.state(position), 0.0
        for own, parameters in zip(target.sequences, state.along_axes, strict=True):
            # A value depends only on earlier ones, so the Jacobian is triangular.
            size = own.conditionals.size
            moves = np.array(
                [own.conditionals.normals(parameters, e) for e in np.eye(size + 1, size)]
            )
            whitening = own.conditionals.whitening(parameters).diagonal() / parameters[-2]
            volume += np.log(whitening / np.diag(moves[:-1] - moves[-1])).sum()
        assert target.log_posterior(position)[0] == pytest.approx(plain + volume, abs=1e-4)

    gradient = target.log_posterior(centred[0])[1]
    n_global = int(target.components[0, 0])
    for move in [*np.eye(n_global, len(gradient)), *rng.normal(size=(3, len(gradient)))]:
        ends = [target.log_posterior(centred[0] + step * move)[0] for step in (1e-6, -1e-6)]
        assert gradient @ move == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5, abs=1e-5)


def test_a_value_given_the_rest_is_that_of_the_dense_precision():
    frame, _ = survey(80)
    model, effects = counts("y ~ gp(e, n)", frame), np.random.default_rng(1).normal(size=80)
    values = {"mean_gp(e, n)_sd": 0.7, "mean_gp(e, n)_range": 30}
    fit = fit_at(model, **values, **{"mean_gp(e, n)_effect": as_effects(model, effects)})
    term, precision = model._spec.sequential[0], np.linalg.inv(0.49 * implied(model, 30.0))
    found = np.array(term.given_the_rest(fit._draws.values))[:, 0, term.read(model._spec.rows)]
    diagonal = np.diag(precision)
    assert_allclose(found, [precision @ effects / diagonal, diagonal**-0.5], rtol=1e-6)


@pytest.mark.parametrize("side", [5, 6])
def test_an_area_given_the_rest_frees_its_car_only_in_a_large_region(side):
    path = np.eye(side, k=1) + np.eye(side, k=-1)
    adjacency, count = np.kron(path, np.eye(side)) + np.kron(np.eye(side), path), side**2
    model = counts(
        "y ~ car(a)", {"a": range(count), "y": [1] * count}, neighbors={"a": np.argwhere(adjacency)}
    )
    values = Draws.of(
        model._spec, zm.specification.pymc_model.draw_prior(model._spec, 4000, 0)
    ).values
    gaps, sds = model._spec.sequential[0].given_the_rest(values)
    # Under the prior, what a value has beyond its conditional mean has its conditional sd.
    assert_allclose((gaps / sds).std(axis=0), 1, atol=0.05)
    independent = values["mean_car(a)_effect"] - values["mean_car(a)_spatial_effect"]
    assert np.allclose(gaps, independent) == (side == 5)


CASES = {
    "gp(e, n)": {"range": 30},
    "gp(e, n, by=t, time='ar1')": {"range": 30, "rho": 0.8},
    "gp(e, n, by=t, time='rw')": {"range": 30},
    "ar1(t)": {"rho": -0.7},
    "rw(t)": {},
}


@pytest.mark.parametrize("term", CASES)
def test_new_places_and_times_have_the_dense_conditional_distribution(term):
    rng, (frame, _), parameters = np.random.default_rng(2), survey(200), CASES[term]
    new = survey(40, seed=1, times=7)[0].assign(t=lambda own: np.arange(40) % 8)
    new[["e", "n"]] = new[["e", "n"]] / 2 + [240, 2530]  # Half of them lie beyond the survey.
    both, model = pd.concat([frame, new]), counts(f"y ~ {term}", frame)
    dense = matern(both[["e", "n"]].to_numpy(), 30) if "gp" in term else 1
    dense = 0.25 * dense * (in_time(both["t"], parameters.get("rho")) if "t" in term else 1)
    effects = rng.multivariate_normal(np.zeros(200), dense[:200, :200], method="eigh")
    weights = dense[200:, :200] @ np.linalg.pinv(dense[:200, :200], 1e-10)
    mean, covariance = weights @ effects, dense[200:, 200:] - weights @ dense[:200, 200:]
    named = parameters | {"sd": 0.5, "effect": as_effects(model, effects)}
    fit = fit_at(model, 6000, **{model._spec.latent[0].variable(k): v for k, v in named.items()})
    draws, largest = np.log(fit.predict_draws(new, "mean", seed=0)[0]), covariance.max()
    assert_allclose(draws.mean("draw"), mean, atol=0.25 * largest**0.5)
    assert_allclose(np.cov(draws.T), covariance, atol=0.09 * largest)
    rows = fit.predict(new, seed=0, prob=0.6827, progress=False)
    sds = np.sqrt(np.abs(np.diag(covariance)))
    assert_allclose(np.log(rows["upper"] / rows["lower"]) / 2, sds, atol=0.07 * largest**0.5)
    means = np.exp(mean + sds**2 / 2)
    total = fit.total(new, seed=0, progress=False)["sd"].item()
    assert total == pytest.approx(np.sqrt(means @ np.expm1(covariance) @ means), rel=0.12)
    scores = fit.evaluate(new, progress=False).pointwise
    z = stats.norm.ppf((np.arange(2000)[:, None] + 0.5) / 2000)
    expected = np.log(stats.poisson.pmf(new["y"], np.exp(mean + sds * z)).mean(axis=0))
    assert np.abs(scores - expected).mean() < 0.04


def test_a_groups_chance_of_no_positive_allows_for_the_series_at_new_times():
    model = counts("y ~ ar1(t)", survey(20)[0])
    fit = fit_at(model, 4000, **{"mean_ar1(t)_sd": 1.5, "mean_ar1(t)_rho": 0.8})
    found = fit.prob_all_zero({"t": [200, 201], "g": ["a", "a"]}, group="g")["mean"].item()
    effects = stats.multivariate_normal(cov=2.25 * in_time([0, 1], 0.8), seed=0).rvs(200_000)
    assert found == pytest.approx(np.exp(-np.exp(effects).sum(axis=1)).mean(), abs=0.015)
