"""Fixtures and settings that all the tests share."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import zeromass as zm
from models import rainfall

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def rain():
    return zm.datasets.rainfall()


@pytest.fixture(scope="session")
def salamanders():
    return zm.datasets.salamanders()


@pytest.fixture(scope="session")
def rain_tweedie(rain):
    return rainfall.build(rain).fit(seed=1, progress=False)


@pytest.fixture(scope="session")
def rain_hurdle(rain):
    return rainfall.build_two_part(rain).fit(seed=1, progress=False)


@pytest.fixture(scope="session")
def state_fit(salamanders):
    zeros = zm.GroupState("~ mined", group="site_spp")
    model = zm.Model(
        "count ~ spp + mined + (1 | site)", salamanders, family="negative_binomial", zeros=zeros
    )
    return model.fit(draws=500, seed=1, progress=False)


@pytest.fixture
def frame():
    """A small Tweedie data set with a number, a factor, a grouping and an exposure."""
    rng = np.random.default_rng(0)
    x, f = rng.normal(size=240), rng.choice(list("abc"), 240)
    y = zm.stats.tweedie(np.exp(0.3 + 0.5 * x + 0.4 * (f == "b")), 2.0, 1.5).rvs(random_state=rng)
    return pd.DataFrame(
        {"y": y, "x": x, "f": f, "g": rng.integers(20, size=240), "t": rng.uniform(0.5, 2, 240)}
    )
