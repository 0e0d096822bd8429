"""Fields, series and Markov states against sdmTMB, GPBoost and PyMC, and how their cost grows."""

import json
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed import harness
from benchmarks.speed.harness import VERSUS, heading, our_fit, peak_memory, row, run, versus
from zeromass.compiler.target import Target

_COD = "density ~ 0 + fyear + depth_scaled + depth_scaled2 + gp(X, Y)"
_QUIET: dict[str, Any] = {"progress": False}
# Each term with two numbers of values: about that of the real data, and ten times it.
_GROWTH = {
    "gp(e, n)": (2000, 20_000),
    "gp(e, n, by=survey, time='ar1')": (2000, 20_000),
    "ar1(t)": (3000, 30_000),
    "car(t)": (100, 1000, 10_000),
    "MarkovState": (9000, 90_000),
}
_MANY_PLACES, _PYMC_DRAWS = 50_000, 400
# The cod then has an ESS of over 400.
_ENOUGH_DRAWS = 700


def cod(data: Path | None) -> Iterator[str]:
    """Time the fit and the index by year, and the fit of one field."""
    if data is None:
        yield "This needs --data."
        return
    survey, cells = data / "pcod.csv", data / "pcod_grid.csv.gz"
    frame, grid = pd.read_csv(survey), harness.SCRATCH / "grid.csv"
    years = frame[["year", "fyear"]].drop_duplicates()
    pd.read_csv(cells).merge(years, how="cross").to_csv(grid, index=False)
    index = {"grid": str(grid), "by": "year", "times": 4}
    fits = {}
    for draws in (1000, _ENOUGH_DRAWS):
        job = {"fit": _QUIET | {"draws": draws}, "index": index}
        own = our_fit(frame, 1, formula=f"{_COD} + gp(X, Y, by=year)", **job)
        total = own["seconds"] + own["index"]["seconds"]
        fits[draws] = own | {"seconds": total, "ess": own["reported_ess"]}
    yield VERSUS
    for cutoff in (5, 10):
        theirs = run(harness.rscript("r-sdmtmb"), "peers/sdmtmb.R", survey, cells, cutoff)
        for draws, ours in fits.items():
            work = f"Two fields and the index, `draws={draws}`, against `cutoff = {cutoff}`"
            yield versus(work, ours, "sdmTMB", theirs)
    ours = our_fit(frame, 1, formula=_COD, fit=_QUIET)
    theirs = run(harness.python("gpboost"), "peers/gpboost_fit.py", survey)
    yield versus("One field", ours | {"ess": ours["reported_ess"]}, "GPBoost", theirs)


def by_hand(data: Path | None) -> Iterator[str]:
    """Compare effective draws a second with PyMC and nutpie, after a run that fills its caches."""
    if data is None:
        yield "This needs --data."
        return
    yield VERSUS
    changes = {"group": "site", "time": "year", "stay": "~ elev_z", "enter": "~ elev_z"}
    occupancy = {"family": "bernoulli", "zeros": ["MarkovState", "~ elev_z", changes]}
    series = {"formula": f"{harness.RAIN} + ar1(date, by=location)"}
    cases = {
        "rain_seattle_nyc.csv": (series, {"terms": "60 terms", "kernel": "`zm.Tweedie`"}),
        "hubbard_warbler.csv.gz": (
            occupancy | {"formula": "detected ~ day_z + tod_z"},
            {"occupancy": "the forward recursion"},
        ),
    }
    for name, (job, models) in cases.items():
        ours = our_fit(pd.read_csv(data / name), 1, fit=_QUIET, **job)
        ours["ess"] = ours["reported_ess"]
        for model, words in models.items():
            for draws in (5, _PYMC_DRAWS):
                theirs = run(sys.executable, "peers/pymc_latent.py", data / name, model, draws)
            yield versus(f"{name.partition('_')[0]}, against {words}", ours, "PyMC", theirs)


def _model(term: str, size: int) -> zm.Model:
    rng, t, side = np.random.default_rng(0), np.arange(size), int(size**0.5)
    places = rng.random((size, 2)) * size**0.5
    # Random waves make a Matérn field whose range is ten times the places' spacing.
    waves = rng.normal(size=(200, 2)) / np.sqrt(rng.chisquare(2, (200, 1))) * 8**0.5 / 10
    field = sum(np.cos(places @ wave + rng.uniform(0, 2 * np.pi)) for wave in waves) / 10
    y = zm.stats.tweedie(np.exp(field), 2, 1.5).rvs(random_state=rng)
    data = pd.DataFrame({"y": y, "t": t, "e": places[:, 0], "n": places[:, 1], "survey": t // 250})
    if term == "MarkovState":
        state = zm.MarkovState(group="site", time="visit", stay="~ e")
        return zm.Model("y ~ n", data.assign(site=t // 9, visit=t % 9), zeros=state)
    pairs = [(k, k + step) for step in (1, side) for k in range(size - step)]
    return zm.Model(f"y ~ {term}", data, neighbors={"t": pairs} if "car" in term else None)


def _gradient(term: str, size: int) -> float:
    target = Target.build(_model(term, size)._spec)
    return min(timeit.repeat(lambda: target.log_posterior(target.start), number=1, repeat=30))


def latent_growth() -> Iterator[str]:
    """Measure a Tweedie with a row for each value, each in a process."""
    yield heading("Term", "Values", "Gradient", "A value", "Added memory")
    for term, sizes in _GROWTH.items():
        for size in sizes:
            found = run(sys.executable, "space_time.py", term, size)
            assert found is not None
            times = f"{1e3 * found['gradient']:.3g} ms", f"{1e9 * found['gradient'] / size:.0f} ns"
            yield row(f"`{term}`", f"{size:,}", *times, f"{1e3 * found['memory']:.0f} MB")


def many_places() -> Iterator[str]:
    """Fit a field with two short chains."""
    began = time.perf_counter()
    fit = _model("gp(e, n)", _MANY_PLACES).fit(500, 2, seed=1, retry=False, **_QUIET)
    seconds, memory = time.perf_counter() - began, peak_memory()
    yield f"{_MANY_PLACES:,} places take {seconds:.0f} s and {memory:.1f} GB. {fit.diagnostics}"


if __name__ == "__main__":
    _gradient(sys.argv[1], 500)  # Loads all the code.
    before = peak_memory()
    gradient = _gradient(sys.argv[1], int(sys.argv[2]))
    print(json.dumps({"gradient": gradient, "memory": peak_memory() - before}))
