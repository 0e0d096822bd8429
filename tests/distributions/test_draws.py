"""Random draws against their distributions, anywhere and on both sides of each switch."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from tests.distributions.test_thresholds import POWERS, UNITS, point
from tests.strategies import BOTH_SIDES, SEEDS, logs
from zeromass.distributions.kernel.draws import draw_counts, draw_events
from zeromass.stats import tweedie


def assert_uniform(values):
    assert stats.kstest(values, "uniform").pvalue > 1e-6


@settings(max_examples=20)
@given(st.one_of(st.sampled_from([12, 1e10]), logs(-3, 15)), BOTH_SIDES, st.booleans(), SEEDS)
def test_counts_anywhere_and_beside_each_switch(threshold, sides, positive, seed):
    rng = np.random.default_rng(seed)
    for rate in np.multiply(threshold, sides):
        counts = draw_counts(rng, np.full(20_000, rate), positive)
        above, from_here = stats.poisson.sf([counts, counts - 1], rate)
        share = -np.expm1(-rate) if positive else 1
        assert_uniform((above + rng.random(len(counts)) * (from_here - above)) / share)


@settings(max_examples=20)
@given(st.one_of(logs(-250, 14), st.sampled_from([1e-200, 12, 1e10, None])), BOTH_SIDES, SEEDS)
def test_amounts_anywhere_and_beside_each_switch(rate, sides, seed):
    rng = np.random.default_rng(seed)
    p = rng.uniform(1.01, 1.95)
    for side in sides:  # None stands for a total shape of 1e6.
        law = tweedie(1.0, 1 / (side * (rate or 1e6 * (p - 1) / (2 - p)) * (2 - p)), p)
        draws = law.rvs_if_positive(rng.choice([511, 512, 513]), rng)
        assert_uniform(np.exp(law.logsf(draws) - law.logsf(0)))


@settings(max_examples=10)
@given(BOTH_SIDES, POWERS, UNITS)
def test_a_vast_number_of_events_gives_the_mean(sides, p, mu):
    for side in sides:
        draws = tweedie(*point(1e87, 1e87 * side, p, mu)[1:]).rvs(5, random_state=0)
        assert draws == pytest.approx(mu, rel=1e-14)


@settings(max_examples=20)
@given(st.one_of(logs(-2, 4), st.just(2500)), BOTH_SIDES, POWERS, SEEDS)
def test_latent_counts_anywhere_and_beside_the_normal(variance, sides, p, seed):
    rng, alpha = np.random.default_rng(seed), (2 - p) / (p - 1)
    for m in np.multiply(variance / (p - 1), sides):
        reach = 12 * np.sqrt(variance) + 40
        n = np.arange(max(1, int(m - reach)), m + reach)
        tilt = np.log(m) / (p - 1) + alpha * np.log(alpha)
        chances = special.softmax(n * tilt - special.gammaln(n + 1) - special.gammaln(n * alpha))
        drawn = draw_events(rng, np.full(4000, np.log(m)), np.full(4000, p))
        at = (drawn - n[0]).astype(int)
        assert_uniform(np.cumsum(chances)[at] - rng.random(len(at)) * chances[at])


@settings(max_examples=15)
@given(st.one_of(st.just(1e7), logs(7, 28)), BOTH_SIDES, logs(-1.5, 0.5), SEEDS)
def test_latent_counts_where_p_is_all_but_1(term_size, sides, variance, seed):
    rng = np.random.default_rng(seed)
    for side in sides:
        log_m = 0.5 * np.log(term_size * side * variance)
        m = math.exp(log_m)
        n, p = np.arange(int(m) - 20, int(m) + 20), 1 + variance / m
        with mp.workdps(60):
            b = mp.mpf(p) - 1
            alpha = (1 - b) / b
            tilt = mp.log(m) / b + alpha * mp.log(alpha)
            terms = [k * tilt - mp.loggamma(k + 1) - mp.loggamma(k * alpha) for k in n.tolist()]
            chances = special.softmax([float(term - max(terms)) for term in terms])
        at = (draw_events(rng, np.full(4000, log_m), np.full(4000, p)) - n[0]).astype(int)
        assert_uniform(np.cumsum(chances)[at] - rng.random(len(at)) * chances[at])
