"""Whether default intervals hold under a wrong family, and leave a right one as it is."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import zeromass as zm
from benchmarks.records import Record, build_model, plain_name
from benchmarks.workers import add_worker_options, workers
from zeromass.inference.robust.sandwich import Sandwich

POLICIES, CLAIM_RATE, FRENCH_ROWS = 16_000, 0.1, 100_000
QUIET: dict[str, Any] = {"progress": False, "cores": 1}
# Each file's formula, exposure, and a column whose groups are shuffled.
FILES = {
    "fremtpl2": ("ClaimAmount ~ DrivAge + BonusMalus", "Exposure", "Region"),
    "datacar": ("claimcst0 ~ agecat + veh_value", "exposure", "veh_body"),
    "randhie": ("meddol ~ logc + disea + xage", None, "plan"),
}
CLAIMS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "lognormal 1.5": lambda rng, count: rng.lognormal(7, 1.5, count),
    "lognormal 2": lambda rng, count: rng.lognormal(7, 2, count),
    "Pareto 2.5": lambda rng, count: 1000 * rng.pareto(2.5, count),
    "Pareto 1.5": lambda rng, count: 1000 * rng.pareto(1.5, count),
}
RIGHT_MODELS: dict[str, dict[str, Any]] = {
    "Tweedie": {},
    "Tweedie, rare events with exposure": {"exposure": "t"},
    "Tweedie, detection limit": {"detection_limit": 1.0},
    "Tweedie, smooth": {"formula": "y ~ s(x) + f"},
    "Hurdle Gamma": {"family": "gamma", "zeros": zm.Hurdle()},
    "Hurdle lognormal": {"family": "lognormal", "zeros": zm.Hurdle()},
    "Inflated negative binomial": {"family": "negative_binomial", "zeros": zm.Inflated()},
    "Poisson, state": {"family": "poisson", "zeros": zm.GroupState(group="small")},
    "Occupancy": {"family": "bernoulli", "zeros": zm.GroupState(group="small")},
    "Dynamic occupancy": {
        "family": "bernoulli",
        "zeros": zm.MarkovState(group="site", time="year"),
    },
    "Tweedie, groups of 4": {"formula": "y ~ x + f + (1 | small)"},
    "Poisson, 10 groups": {"formula": "y ~ x + f + (1 | large)", "family": "poisson"},
    "Tweedie, state and intercept": {
        "formula": "y ~ x + f + (1 | small)",
        "zeros": zm.GroupState(group="small"),
    },
}


@cache
def _read(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.csv.gz")


def claims(folder: Path, name: str, seed: int) -> tuple[pd.DataFrame, str, str | None]:
    """Return rows with a coin-flip ``placebo`` and shuffled groups ``g``, and their model."""
    rng = np.random.default_rng(seed)
    if name in FILES:
        (formula, exposure, group), data = FILES[name], _read(folder, name)
        data = data.sample(FRENCH_ROWS, random_state=rng) if len(data) > FRENCH_ROWS else data
    else:
        x, formula, exposure, group = rng.normal(size=POLICIES), "y ~ x", None, "region"
        policy = np.repeat(np.arange(POLICIES), rng.poisson(CLAIM_RATE * np.exp(0.2 * x)))
        y = np.bincount(policy, CLAIMS[name](rng, len(policy)), POLICIES)
        data = pd.DataFrame({"y": y, "x": x, "region": rng.integers(20, size=POLICIES)})
    drawn = {"placebo": rng.integers(2, size=len(data)), "g": rng.permutation(data[group])}
    return data.assign(**drawn), formula, exposure


def _excluding_zero(fit: zm.Fit, variable: str, **labels: str) -> list[float]:
    """Return the share of 95% intervals that exclude 0: the model's own, and those reported."""
    groups = "posterior", "robust_posterior" if fit.robust else "posterior"
    draws = (fit.idata[group][variable].sel(labels) for group in groups)
    ends = (values.quantile([0.025, 0.975], ["chain", "draw"]).to_numpy() for values in draws)
    return [float(np.mean(low * high > 0)) for low, high in ends]


def placebo(folder: Path, name: str, seed: int) -> list[float]:
    """Return whether each interval excludes 0, and whether the fit was widened."""
    warnings.simplefilter("ignore")
    data, formula, exposure = claims(folder, name, seed)
    model = zm.Model(f"{formula} + placebo", data, exposure=exposure)
    fit = model.fit(250, seed=seed, method="laplace", **QUIET)
    return [*_excluding_zero(fit, "mean_coef", mean_term="placebo"), fit.robust is not None]


def shuffled(folder: Path, name: str, seed: int) -> list[float]:
    """Return the share of groups that stand out, and the sd's median, before and after."""
    warnings.simplefilter("ignore")
    data, formula, exposure = claims(folder, name, seed)
    fit = zm.Model(f"{formula} + (1 | g)", data, exposure=exposure).fit(300, 2, seed, **QUIET)
    reported = fit.summary().loc["mean_g_sd[Intercept]", "median"]
    sds = fit.idata["posterior"]["mean_g_sd"].median(), reported
    return [*_excluding_zero(fit, "mean_g_effect"), *map(float, sds)]


def right_data(name: str, seed: int) -> pd.DataFrame:
    """Return 100, 400 or 1,600 rows from one of the models, drawn with NumPy alone."""
    rng, size = np.random.default_rng(seed), 100 * 4 ** (seed % 3)
    x, f, t = rng.normal(size=size), rng.integers(3, size=size), rng.uniform(0.1, 1, size)
    small, large, chance = np.arange(size) // 4, np.arange(size) % 10, rng.random(size)
    mu, effect = np.exp(0.5 + 0.4 * x + 0.3 * (f == 1)), rng.normal(0, 0.7, size)
    capable, positive = (rng.random(size) > 0.3)[small], chance > expit(0.5 * x)

    def tweedie(mu: np.ndarray, rate: Any = 1.0) -> np.ndarray:
        return rng.gamma(rng.poisson(rate * np.sqrt(mu)), np.sqrt(mu))

    site, year = np.arange(size) // 10, np.arange(size) % 5

    def occupied() -> np.ndarray:
        path = [rng.random(size // 10) < 0.6]
        for _ in range(4):
            path.append(rng.random(size // 10) < np.where(path[-1], 0.8, 0.3))
        return np.transpose(path)

    y = {
        "Tweedie": lambda: tweedie(mu),
        "Tweedie, rare events with exposure": lambda: tweedie(mu, 0.2 * t),
        "Tweedie, detection limit": lambda: (true := tweedie(mu)) * (true >= 1),
        "Tweedie, smooth": lambda: tweedie(mu * np.exp(np.sin(2 * x))),
        "Hurdle Gamma": lambda: rng.gamma(0.5, mu) * positive,
        "Hurdle lognormal": lambda: rng.lognormal(np.log(mu), 1.5) * positive,
        "Inflated negative binomial": lambda: rng.poisson(rng.gamma(1, 2 * mu)) * (chance > 0.3),
        "Poisson, state": lambda: rng.poisson(mu) * capable,
        "Occupancy": lambda: (chance < expit(np.log(mu) - 1)) * capable,
        "Dynamic occupancy": lambda: (chance < expit(np.log(mu))) * occupied()[site, year],
        "Tweedie, groups of 4": lambda: tweedie(mu * np.exp(effect[small])),
        "Tweedie, state and intercept": lambda: tweedie(mu * np.exp(effect[small])) * capable,
        "Poisson, 10 groups": lambda: rng.poisson(mu * np.exp(effect[large])),
    }[name]()
    labels = {"f": np.array(list("abc"))[f], "small": small, "large": large}
    return pd.DataFrame({"y": y, "x": x, "t": t, "site": site, "year": year, **labels})


def right(name: str, seed: int) -> float:
    """Return the largest factor on an sd, or 0 if the fit was left as it is."""
    warnings.simplefilter("ignore")
    model = zm.Model(data=right_data(name, seed), **{"formula": "y ~ x + f"} | RIGHT_MODELS[name])
    robust = model.fit(200, 2, seed, retry=False, **QUIET).robust
    return 0.0 if robust is None else float(robust.factors.max())


def against_r(folder: Path, record: Record) -> str:
    """Return the ranges of three sds over a record's sandwich error under observed information."""
    model = build_model(record, pd.read_csv(folder / record["data_file"]))
    fit = model.fit(seed=1, method="laplace", progress=False)
    sandwich, table = Sandwich(fit._draws), fit.summary().rename(index=plain_name)
    to_raw, reported = sandwich.coefficients.to_raw, table["sd"].filter(like="mean_coef")
    errors = {
        f"mean_coef[{k}]": v["se_hc0_observed"] for k, v in record["estimates"]["mean"].items()
    }
    plain = np.sqrt(np.vecdot(to_raw @ sandwich.of_rows(jackknife=False), to_raw))
    own = fit.idata["posterior"]["mean_coef"].std(["chain", "draw"]).to_numpy()
    theirs = pd.Series(errors)[reported.index]
    ratios = (sds / theirs for sds in (own, plain[: len(own)], reported))
    return " | ".join(f"{ratio.min():.2f} to {ratio.max():.2f}" for ratio in ratios)


def study(executor: Executor, options: argparse.Namespace) -> Iterator[str]:
    """Yield the lines of the tables."""

    def run(trial: Callable[[int], Any], count: int) -> np.ndarray:
        return np.array(list(executor.map(trial, range(count))), float)

    if options.reference:
        yield "| Record | Model's own | Our HC0 | Default |\n|---|---|---|---|"
        for name, record in json.loads(options.reference.read_text()).items():
            if name.endswith("_sandwich"):
                yield f"| {name} | {against_r(options.data, record)} |"
    names = [name for name in (*FILES, *CLAIMS) if options.data or name in CLAIMS]
    names = [name for name in names if options.only in name]
    if count := options.placebos:
        yield f"\n| Data | Model's own, of {count} | Default | Widened |\n|---|---|---|---|"
        for name in names:
            shares = run(partial(placebo, options.data, name), count).mean(axis=0)
            yield f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |"
    if count := options.shuffles:
        yield f"\n| Data | Model's own, in {count} fits | Default | Own sd | Default sd |"
        yield "|---|---|---|---|---|"
        for name in names:
            own, wide, *sds = run(partial(shuffled, options.data, name), count).mean(axis=0)
            yield f"| {name} | {own:.1%} | {wide:.1%} | {sds[0]:.2f} | {sds[1]:.2f} |"
    if count := options.right:
        yield f"\n| Right model | Widened, of {count} | Largest factor |\n|---|---|---|"
        for name in (name for name in RIGHT_MODELS if options.only in name):
            factors = run(partial(right, name), count)
            yield f"| {name} | {np.count_nonzero(factors)} | {max(factors.max(), 1):.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the three real data sets")
    parser.add_argument("--reference", type=Path, help="records of sandwich errors, as JSON")
    parser.add_argument("--placebos", type=int, default=400)
    parser.add_argument("--shuffles", type=int, default=20)
    parser.add_argument("--right", type=int, default=60)
    parser.add_argument("--only", default="", help="a part of the names to run")
    add_worker_options(parser)
    arguments = parser.parse_args()
    with workers(arguments) as pool:
        for line in study(pool, arguments):
            print(line, flush=True)
