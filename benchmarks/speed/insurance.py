"""The French motor portfolio of CASdatasets, freMTPL2, with its 678,013 policies."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed.fits import glmmtmb_fit
from benchmarks.speed.harness import SCRATCH, VERSUS, heading, our_fit, row, versus

PLAIN = "VehPower + VehAge + DrivAge + BonusMalus + VehGas + log(Density)"
TARIFF = (
    "Area + VehBrand + Region + driver + vehicle + power + VehGas + log(BonusMalus) + log(Density)"
)
_SKIPPED = "Skipped: name the folder of fremtpl2.csv.gz with --data."


def with_bands(data: pd.DataFrame) -> pd.DataFrame:
    """Band the ages and the power, as a tariff does."""
    edges = {
        "driver": ("DrivAge", [21, 26, 31, 36, 41, 46, 51, 56, 61, 66, 71]),
        "vehicle": ("VehAge", [1, 3, 6, 11, 16]),
        "power": ("VehPower", [5, 6, 7, 8, 9, 10, 11, 12]),
    }
    bands = {name: np.digitize(data[column], at) for name, (column, at) in edges.items()}
    return data.assign(
        **{name: np.char.add("band", codes.astype(str)) for name, codes in bands.items()}
    )


def fremtpl2(folder: Path | None) -> Iterator[str]:
    """Time the plain model's fit against glmmTMB's."""
    if folder is None:
        yield _SKIPPED
        return
    data = with_bands(pd.read_csv(folder / "fremtpl2.csv.gz"))
    peer = glmmtmb_fit(
        data, f"I(ClaimAmount / Exposure) ~ {PLAIN}", 1, "~ 1 + offset(-log(Exposure))"
    )
    yield VERSUS
    ours = our_fit(data, 1, formula=f"ClaimAmount ~ {PLAIN}", exposure="Exposure")
    yield versus("Tweedie fit of freMTPL2's plain model", ours, "glmmTMB", peer)


def answers(folder: Path | None) -> Iterator[str]:
    """Time what a user takes away from the tariff, and trace the memory that each call adds."""
    if folder is None:
        yield _SKIPPED
        return
    data = with_bands(pd.read_csv(folder / "fremtpl2.csv.gz"))
    fitted, later = data[data.index % 5 > 0], data[data.index % 5 == 0]
    model = zm.Model(f"ClaimAmount ~ {TARIFF}", fitted, exposure="Exposure")
    fit = model.fit(seed=1, progress=False)
    few = later.head(1000)
    calls = {
        'total(by="Region")': partial(fit.total, data, by="Region"),
        'total(what="y")': partial(fit.total, data, what="y"),
        'total(what="limited_mean")': partial(fit.total, few, what="limited_mean", at=50_000),
        'predict(what="prob_exceed")': partial(fit.predict, few, "prob_exceed", at=10_000),
        'effect("Area", scale="ratio")': partial(fit.effect, "Area", scale="ratio"),
        'effect("BonusMalus")': partial(fit.effect, "BonusMalus"),
        'evaluate(by="Area")': partial(fit.evaluate, later, "Area"),
        "r_squared": fit.r_squared,
        "save(data=False)": lambda progress: fit.save(SCRATCH / "tariff.nc", data=False),
    }
    yield heading("Call", "Time", "Added memory")
    for name, call in calls.items():
        tracemalloc.start()  # It slows the call, so this run is not the one timed.
        repr(call(progress=False))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        took = timeit(lambda call=call: repr(call(progress=False)), number=1)
        yield row(f"`{name}`", f"{took:.1f} s", f"{peak / 1e6:.0f} MB")
