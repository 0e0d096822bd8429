"""How calls grow with levels and columns, and what the search for modes adds to a fit."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed.harness import RAIN, RANDHIE, heading, row
from zeromass.compiler.target import Target
from zeromass.inference.curvature import fit_coordinates
from zeromass.inference.modes import find_modes
from zeromass.parallel import one_blas_thread

_QUIET: dict[str, Any] = {"seed": 1, "progress": False}


def _seconds(call: Callable[[], Any]) -> float:
    """Return the best of three, as the first may compile."""
    return min(timeit.repeat(call, number=1, repeat=3))


def _table(rows: int, levels: int = 1, columns: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(levels + columns)
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    y = zm.stats.tweedie(np.exp(0.3 * data["x0"]), 2, 1.5).rvs(random_state=rng)
    return data.assign(y=y, f=[f"level{k % levels}" for k in rng.permutation(rows)])


def width() -> Iterator[str]:
    """Time calls on a narrow model and on one about ten times as wide."""
    yield heading("Call", "Width", "Time", "The fit")
    for levels in (500, 4900):
        build = partial(zm.Model, "y ~ f + x0", _table(20_000, levels))
        yield row("`Model`, 20,000 rows", f"{levels:,} levels", f"{_seconds(build):.2f} s", "")
    for levels in (10, 100):
        sample = partial(zm.Model("y ~ f + x0", _table(4000, levels)).fit, **_QUIET)
        times = _seconds(partial(sample().effect, "f")), _seconds(sample)
        yield row("`effect`, 4,000 rows", f"{levels} levels", *(f"{t:.2f} s" for t in times))
    for columns in (20, 200):
        terms = " + ".join(f"x{k}" for k in range(columns))
        sample = partial(zm.Model(f"y ~ {terms}", _table(4000, columns=columns)).fit, **_QUIET)
        fit = sample()
        times = (
            _seconds(lambda fit=fit: zm.Fit(fit.model, fit.idata).loo(progress=False)),
            _seconds(sample),
        )
        yield row("`loo`, 4,000 rows", f"{columns} columns", *(f"{t:.2f} s" for t in times))


def search() -> Iterator[str]:
    """Time the climbs from further starts, against the whole fit that includes them."""
    rain, health = zm.datasets.rainfall(), zm.datasets.health_spending()
    counts = partial(zm.Model, "count ~ spp + mined + (1 | site)", zm.datasets.salamanders())
    models = {
        "Tweedie of `rainfall`": zm.Model(RAIN, rain),
        "The same under a hurdle": zm.Model(RAIN, rain, zeros=zm.Hurdle()),
        "Tweedie of `health_spending`": zm.Model(RANDHIE, health),
        r"The same with `(1 \| zper)`": zm.Model(f"{RANDHIE} + (1 | zper)", health),
        "The same with a state for `zper` instead": zm.Model(
            RANDHIE, health, zeros=zm.GroupState(group="zper")
        ),
        "Inflated negative binomial of `salamanders`, with site effects": counts(
            family="negative_binomial", zeros=zm.Inflated("~ mined")
        ),
        "The same with a state instead": counts(
            family="negative_binomial", zeros=zm.GroupState("~ mined", group="site_spp")
        ),
    }
    yield heading("Model", "The search", "The fit", "It adds")
    for name, model in models.items():
        target = Target.build(model._spec)
        with one_blas_thread():
            every, one = (_seconds(partial(way, target)) for way in (find_modes, fit_coordinates))
        extra, whole = every - one, _seconds(partial(model.fit, **_QUIET))
        yield row(name, f"{1e3 * extra:.0f} ms", f"{whole:.2f} s", f"{extra / (whole - extra):.1%}")
