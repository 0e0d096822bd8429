"""Time the package against itself at an earlier commit, in two processes that take turns."""

import argparse
import os
import subprocess
import sys
import timeit
import warnings
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed.features import every_call, survey
from benchmarks.speed.harness import HERE, RAIN, RANDHIE, SCRATCH, heading, row
from benchmarks.speed.insurance import PLAIN, TARIFF, with_bands
from models import health_spending

type Case = tuple[str, Callable[[], Any]]

# Seconds to spend on each side of a case, and the bounds on its number of turns.
_BUDGET, _FEWEST, _MOST = 6, 2, 15
_SMALL_FIT = """
import zeromass as zm
model = zm.Model("count ~ spp + mined + (1 | site)", zm.datasets.salamanders(),
                 family="negative_binomial", zeros=zm.Inflated("~ mined"))
model.fit(seed=2, progress=False)
"""


def _of_model(name: str, build: Callable[[], zm.Model], *methods: str) -> Iterator[Case]:
    """Fit with a new seed each turn, as retries vary. What follows has one set of draws."""
    seeds, path = count(), Path(os.environ["SHARED_FITS"], name)
    yield f"{name}: `fit`", lambda: build().fit(seed=next(seeds), progress=False)
    if methods and not path.exists():  # The earlier commit comes here first.
        build().fit(seed=1, progress=False).save(path)
    for method in methods:
        fit = zm.load(path)
        yield f"{name}: `{method}`", lambda m=method, f=fit: getattr(zm.Fit(f.model, f.idata), m)()


def _cases(folder: Path | None) -> Iterator[Case]:
    for rows in (500, 20_000):
        for name, call in every_call(survey(rows)).items():
            yield f"`{name}`, {rows:,} rows", call
    rain, health = zm.datasets.rainfall(), zm.datasets.health_spending()
    counts = partial(zm.Model, "count ~ spp + mined + (1 | site)", zm.datasets.salamanders())
    after = "predict", "check", "loo"
    yield from _of_model("Rainfall", partial(zm.Model, RAIN, rain))
    yield from _of_model("Rainfall, rounded", partial(zm.Model, RAIN, rain, resolution=0.1))
    smooth = partial(zm.Model, "precipitation ~ s(wind) + (1 | month)", rain, family="gamma")
    yield from _of_model("Rainfall, smooth", partial(smooth, zeros=zm.Hurdle()), *after)
    inflated = partial(counts, family="negative_binomial", zeros=zm.Inflated("~ mined"))
    yield from _of_model("Salamanders", inflated, *after)
    yield from _of_model("Health", partial(zm.Model, RANDHIE, health), *after)
    people = partial(zm.Model, f"{RANDHIE} + (1 | zper)", health)
    yield from _of_model("Health, by person", people, "predict", "check")
    y = np.linspace(0, 20, 50_000)
    for method in ("logpdf", "cdf"):
        yield f"Arrays: `{method}`", partial(getattr(zm.stats.tweedie(2, 1.5, 1.5), method), y)
    if folder is not None:
        policies = with_bands(pd.read_csv(folder / "fremtpl2.csv.gz"))
        for name, terms, methods in (("plain", PLAIN, after[:2]), ("tariff", TARIFF, ())):
            build = partial(zm.Model, f"ClaimAmount ~ {terms}", policies, exposure="Exposure")
            yield from _of_model(f"freMTPL2, {name}", build, *methods)


def _in_a_new_process(**environment: str) -> None:
    command = [sys.executable, "-P", "-W", "ignore", "-c", _SMALL_FIT]
    subprocess.run(command, check=True, env=os.environ | environment)


def _answers(
    name: str, build: Callable[[], zm.Model], *calls: tuple[str, ...]
) -> Generator[Case, None, list[zm.Fit]]:
    """Each side answers from its own default fit."""
    fits = []
    yield f"{name}: `fit`", lambda: fits.append(build().fit(seed=1, progress=False))
    for method, *given in calls:
        yield (
            f"{name}: `{method}({', '.join(given)})`",
            lambda m=method, g=given: repr(getattr(fits[0], m)(*g)),
        )
    return fits


def _long_cases(folder: Path | None) -> Iterator[Case]:
    """Those that are timed once. The same calls on a few rows first fill the caches."""
    two_part = partial(zm.Model, family="gamma", zeros=zm.Hurdle())
    rain, people = zm.datasets.rainfall(), health_spending.load(1500)
    health_spending.build_two_part(health_spending.load(50)).fit(20, retry=False, progress=False)
    _in_a_new_process()
    yield "A new process to a small fit, caches warm", _in_a_new_process
    empty = {"NUMBA_CACHE_DIR": f"{SCRATCH}/numba", "PYTENSOR_FLAGS": f"base_compiledir={SCRATCH}"}
    yield "The same, caches empty", partial(_in_a_new_process, **empty)
    yield from _answers(
        "Correlated person effects", partial(health_spending.build_two_part, people)
    )
    models = [
        partial(own, "precipitation ~ location + s(wind) + (1 | month)", rain)
        for own in (zm.Model, two_part)
    ]
    brief = {str(k): own().fit(250, retry=False, progress=False) for k, own in enumerate(models)}
    repr((zm.compare(brief), *(own.effect("wind") for own in brief.values())))
    fits = {}
    for name, build in zip(("Smooth Tweedie", "Smooth hurdle"), models, strict=True):
        (fits[name],) = yield from _answers(name, build, ("effect", "wind"))
    yield "`compare` of those two", lambda: zm.compare(fits)
    if folder is not None:
        policies = with_bands(pd.read_csv(folder / "fremtpl2.csv.gz"))
        build = partial(zm.Model, f"ClaimAmount ~ {TARIFF}", exposure="Exposure")
        build(policies[::8]).fit(25, 2, tune=10, retry=False, progress=False)
        calls = ("predict",), ("effect", "Area"), ("effect", "BonusMalus"), ("loo",)
        yield from _answers("The tariff", partial(build, policies), *calls)


def _serve(folder: Path | None, long: bool) -> None:
    """Name each case, and time it whenever told to, until told to go on."""
    warnings.simplefilter("ignore")
    for name, call in (_long_cases if long else _cases)(folder):
        print(name, flush=True)
        while input() == "time":
            print(timeit.timeit(call, number=1), flush=True)
    print(flush=True)


def compare(commit: str, arguments: list[str], only: str) -> Iterator[str]:
    """Yield a table of median times. A first call, which may compile, is not counted."""
    root = HERE.parents[1]
    archive = subprocess.run(["git", "archive", commit, "zeromass"], capture_output=True, cwd=root)
    subprocess.run(["tar", "x", "-C", SCRATCH], input=archive.stdout, check=True)
    command, pipe = [sys.executable, "-P", __file__, commit, "--serve", *arguments], subprocess.PIPE
    shared = os.environ | {"SHARED_FITS": str(SCRATCH)}
    sides: list[Any] = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, env=environment)
        for environment in (shared | {"PYTHONPATH": f"{p}:{root}"} for p in (SCRATCH, root))
    ]

    def ask(side: Any, order: str) -> str:
        print(order, file=side.stdin)
        return side.stdout.readline().strip()

    yield heading("Work", commit, "Now", "Ratio")
    name, _ = (side.stdout.readline().strip() for side in sides)
    while name:
        if any(word in name for word in only.split("|")):
            times = [[float(ask(side, "time")) for side in sides]]
            if "--long" not in arguments:
                turns = range(int(np.clip(_BUDGET // min(times[0]), _FEWEST, _MOST)))
                times = [[float(ask(side, "time")) for side in sides] for _ in turns]
            before, now = map(median, zip(*times, strict=True))
            yield row(name, f"{before:.3g} s", f"{now:.3g} s", f"{now / before:.2f}")
        name, _ = (ask(side, "go on") for side in sides)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--data", type=Path, help="a folder that holds fremtpl2.csv.gz")
    parser.add_argument("--only", default="", help="parts of the cases' names, between bars")
    parser.add_argument("--long", action="store_true", help="time the longest calls, once each")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        _serve(options.data, options.long)
    else:
        passed = ["--data", str(options.data)] if options.data else []
        passed += ["--long"] * options.long
        for line in compare(options.commit, passed, options.only):
            print(line, flush=True)
