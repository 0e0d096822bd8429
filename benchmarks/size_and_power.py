"""How often checks raise a false alarm or catch a wrong model, and which model LOO picks."""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, k1

import zeromass as zm
from benchmarks.workers import add_worker_options, workers

GROUPS, SIZE = 160, 4
COUNT_MODELS: dict[str, dict[str, Any]] = {
    "rows": {"formula": "y ~ 1", "family": "poisson", "zeros": zm.Inflated()},
    "state": {"formula": "y ~ 1", "family": "poisson", "zeros": zm.GroupState(group="g")},
    "propensity": {"formula": "y ~ 1", "family": "poisson", "zeros": zm.Inflated("~ (1 | g)")},
    "intercept": {"formula": "y ~ (1 | g)", "family": "poisson"},
}
AMOUNT_MODELS: dict[str, dict[str, Any]] = {
    "tweedie": {"formula": "y ~ x"},
    "two-part": {"formula": "y ~ x", "family": "gamma", "zeros": zm.Hurdle()},
}
ROWS = 800
GAMMA: dict[str, Any] = {"formula": "y ~ x", "family": "gamma", "zeros": zm.Hurdle()}
TWEEDIE: dict[str, Any] = {"formula": "y ~ x", "family": "tweedie"}
LAGGED = "y ~ x + I(before > 0) + log1p(before)"


class Case(NamedTuple):
    """The model that is right for a truth, what is changed in a wrong one, and what tests that."""

    right: dict[str, Any]
    wrong: dict[str, Any] | None = None
    statistic: str = ""


CASES = {
    "zero trend": Case(GAMMA, {"family": "tweedie", "zeros": None}, "zeros_trend"),
    "dispersion trend": Case(
        GAMMA | {"dispersion": "~ x"}, {"dispersion": "~ 1"}, "dispersion_trend"
    ),
    "curve": Case(TWEEDIE | {"formula": "y ~ s(x)"}, {"formula": "y ~ x"}, "mean_curve[x]"),
    "bump": Case(
        TWEEDIE | {"formula": "y ~ x + I(abs(x) < 0.25)"}, {"formula": "y ~ x"}, "mean_curve[x]"
    ),
    "zeros of a predictor": Case(
        GAMMA | {"formula": "y ~ x + z"}, {"zeros": zm.Hurdle("~ x")}, "zeros_curve[z]"
    ),
    "overdispersed groups": Case(
        {"formula": "y ~ x + (1 | g)", "family": "negative_binomial"},
        {"family": "poisson"},
        "dispersion",
    ),
    "total": Case(GAMMA, {"family": "lognormal"}, "total"),
    "time": Case(
        GAMMA | {"formula": f"{LAGGED} + city"}, {"formula": "y ~ x + city"}, "zeros_in_time"
    ),
    "space": Case(TWEEDIE | {"formula": "y ~ x + field"}, {"formula": "y ~ x"}, "mean_in_space"),
    "groups and exposure": Case(TWEEDIE | {"formula": "y ~ x + (1 | g)", "exposure": "t"}),
    "detection limit": Case(GAMMA | {"family": "lognormal", "detection_limit": 0.5}),
    "Markov state": Case(
        TWEEDIE | {"zeros": zm.MarkovState(group="g", time="visit")},
        {"zeros": zm.GroupState(group="g")},
        "zeros_in_time",
    ),
    "field": Case(TWEEDIE | {"formula": "y ~ x + gp(lon, lat)"}, TWEEDIE, "mean_in_space"),
    "series": Case(TWEEDIE | {"formula": "y ~ x + ar1(date)"}, TWEEDIE, "mean_in_time"),
    "lag in groups": Case({"formula": "y ~ x + log1p(before) + (1 | g)", "family": "poisson"}),
}


def _tweedie(rng: np.random.Generator, log_mean: np.ndarray, t: Any = 1) -> np.ndarray:
    """Draw totals over an exposure, with p = 1.5 and phi = 2."""
    return rng.gamma(rng.poisson(t * np.exp(log_mean / 2)), np.exp(log_mean / 2))


def _in_steps(x: np.ndarray, series: int, step: Callable[..., np.ndarray]) -> dict[str, np.ndarray]:
    """Draw equal series side by side, each value from its x and the one before."""
    y = [np.zeros(series)]
    for now in x.reshape(series, -1).T:
        y.append(step(now, y[-1]))
    return {"y": np.ravel(y[1:], order="F"), "before": np.ravel(y[:-1], order="F")}


def simulate_case(name: str, seed: int) -> pd.DataFrame:
    """Return a case's rows in random order, drawn with NumPy alone."""
    rng = np.random.default_rng(seed)
    (x, z), g = rng.normal(size=(2, ROWS)), np.repeat(np.arange(ROWS // 5), 5)
    t, effect = rng.uniform(0.1, 2, ROWS), rng.normal(0, 0.7, ROWS // 5)[g]

    def hurdle(logit: Any, log_mean: np.ndarray, shape: Any) -> np.ndarray:
        amounts = rng.gamma(shape, np.exp(log_mean) / shape)
        return amounts * (rng.random(len(amounts)) > expit(logit))

    def rain() -> dict[str, Any]:
        days = pd.date_range("2020-01-01", periods=ROWS // 2)
        steps = _in_steps(x, 2, lambda x, y: hurdle(0.9 - 0.3 * x - 1.0 * (y > 0), 1 + 0.3 * x, 1))
        return steps | {"date": np.tile(days, 2), "city": np.repeat(["a", "b"], ROWS // 2)}

    def survey() -> dict[str, Any]:
        places = rng.random((ROWS, 2))
        distances = np.linalg.norm(places[:, None] - places, axis=-1)
        field = 0.7 * np.linalg.cholesky(np.exp(-distances / 0.15)) @ z
        y = _tweedie(rng, 0.5 * x + field)
        return {"y": y, "field": field, "lon": places[:, 0], "lat": places[:, 1]}

    def matern() -> dict[str, Any]:
        places = rng.random((ROWS, 2))
        scaled = np.linalg.norm(places[:, None] - places, axis=-1) * np.sqrt(8) / 0.1 + 1e-12
        y = _tweedie(rng, 0.5 * x + 1.5 * np.linalg.cholesky(scaled * k1(scaled)) @ z)
        return {"y": y, "lon": places[:, 0], "lat": places[:, 1]}

    def latent_series() -> dict[str, Any]:
        path = _in_steps(z, 1, lambda z, before: 0.6 * before + 0.8 * z)["y"]
        days = pd.date_range("2020-01-01", periods=ROWS)
        return {"y": _tweedie(rng, 0.5 * x + 1.5 * path), "date": days}

    def panel() -> dict[str, Any]:
        own = rng.normal(-0.5, 0.5, ROWS // 8)
        steps = _in_steps(
            x, len(own), lambda x, y: rng.poisson(np.exp(own + 0.3 * x) * (1 + y) ** 0.6)
        )
        return steps | {"g": np.arange(ROWS) // 8, "visit": np.arange(ROWS) % 8}

    def spells() -> dict[str, Any]:
        on = _in_steps(x, ROWS // 20, lambda x, on: rng.random(len(x)) < 0.25 + 0.55 * on)["y"]
        days, y = np.arange(ROWS) % 20, _tweedie(rng, 1 + 0.5 * x) * on
        return {"y": y, "g": np.arange(ROWS) // 20, "visit": pd.to_datetime(days, unit="D")}

    def traces() -> np.ndarray:
        y = rng.lognormal(0.5 * x, 1) * (rng.random(ROWS) > expit(-1 - 0.5 * x))
        return y * (y >= 0.5)

    drawn = {
        "zero trend": lambda: hurdle(-0.5 - 0.1 * x, 1.5 + 0.5 * x, 1.5),
        "dispersion trend": lambda: hurdle(-0.5 - 0.5 * x, 0.5 * x, 2 * np.exp(-0.4 * x)),
        "curve": lambda: _tweedie(rng, 0.5 * x + 0.25 * (1 - x**2)),
        "bump": lambda: _tweedie(rng, 0.5 * x + np.log(2.5) * (np.abs(x) < 0.25)),
        "zeros of a predictor": lambda: hurdle(-0.5 * x + 0.5 * z, 0.5 * x + 0.3 * z, 1.5),
        "overdispersed groups": lambda: rng.poisson(rng.gamma(3, np.exp(0.3 * x + effect) / 3)),
        "total": lambda: hurdle(-0.5 - 0.5 * x, 0.5 * x, 1),
        "time": rain,
        "space": survey,
        "groups and exposure": lambda: _tweedie(rng, 0.5 * x + effect, t),
        "detection limit": traces,
        "Markov state": spells,
        "field": matern,
        "series": latent_series,
        "lag in groups": panel,
    }[name]()
    columns = {"x": x, "z": z, "g": g, "t": t} | (
        drawn if isinstance(drawn, dict) else {"y": drawn}
    )
    return pd.DataFrame(columns).iloc[rng.permutation(ROWS)]


def fitted(data: pd.DataFrame, arguments: dict[str, Any], seed: int) -> zm.Fit:
    """Fit a model briefly, on one core."""
    warnings.simplefilter("ignore")
    return zm.Model(data=data, **arguments).fit(500, 2, seed, progress=False, cores=1)


def simulate(truth: str, seed: int) -> pd.DataFrame:
    """Return 160 groups of 4 rows, drawn with NumPy alone."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(GROUPS), SIZE)
    x, counts, effect, chance = (
        rng.normal(size=len(g)),
        rng.poisson(3, len(g)),
        rng.normal(size=GROUPS)[g],
        rng.random(len(g)),
    )
    y = {
        "rows": lambda: counts * (chance > 0.35),
        "state": lambda: counts * (rng.random(GROUPS) > 0.35)[g],
        "propensity": lambda: counts * (chance > expit(-1 + 2 * effect)),
        "intercept": lambda: rng.poisson(np.exp(0.2 + effect)),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(0.3 * x)), 3 * np.exp(0.3 * x)),
        "two-part": lambda: rng.gamma(1.5, 3 * np.exp(0.5 * x)) * (chance > expit(-0.5 - 0.1 * x)),
    }[truth]()
    return pd.DataFrame({"y": y, "x": x, "g": g})


def trial(truth: str, seed: int) -> tuple[dict[str, bool], str, bool]:
    """Return which models fail their check, which one LOO ranks first, and whether clearly."""
    data, models = simulate(truth, seed), COUNT_MODELS if truth in COUNT_MODELS else AMOUNT_MODELS
    fits = {name: fitted(data, arguments, seed) for name, arguments in models.items()}
    table = zm.compare(fits, leave_out="g", progress=False)
    return (
        (table["failed_checks"] != "").to_dict(),
        table.index[0],
        "predicts best" in table.verdict,
    )


def mechanisms(executor: Executor, count: int) -> Iterator[str]:
    """Yield the table of rival sources of zeros."""
    yield f"| Truth | Fails its check, of {count} | Ranked first | Ranked first clearly |"
    yield "|---|---|---|---|"
    for truth in (*COUNT_MODELS, *AMOUNT_MODELS):
        results = list(executor.map(partial(trial, truth), range(count)))
        tallies = (
            {name: sum(failed[name] for failed, _, _ in results) for name in sorted(results[0][0])},
            Counter(best for _, best, _ in results),
            Counter(best for _, best, clear in results if clear),
        )
        cells = (
            ", ".join(f"**{k} {v}**" if k == truth else f"{k} {v}" for k, v in tally.items())
            for tally in tallies
        )
        yield (f"| {truth} | {' | '.join(cells)} |")


def misfit_trial(name: str, seed: int) -> tuple[list[str], list[str]]:
    """Return what the default check fails in the right model, and in the wrong one if any."""
    data, (right, wrong, _) = simulate_case(name, seed), CASES[name]

    def failed(arguments: dict[str, Any]) -> list[str]:
        return fitted(data, arguments, seed).check(progress=False).failed

    return failed(right), failed(right | wrong) if wrong else []


def misfits(executor: Executor, count: int, names: Iterable[str] = CASES) -> Iterator[str]:
    """Yield the table of the default check on each kind of misfit."""
    yield f"| Truth | False alarms, of {count} | Wrong model caught | By its own statistic |"
    yield "|---|---|---|---|"
    for name in names:
        case = CASES[name]
        right, wrong = zip(*executor.map(partial(misfit_trial, name), range(count)), strict=True)
        own = sum(case.statistic in failed for failed in wrong)
        caught = f"{sum(map(bool, wrong))} | `{case.statistic}` {own}" if case.wrong else " | "
        yield f"| {name} | {sum(map(bool, right))} | {caught} |"


if __name__ == "__main__":
    studies = {"misfits": misfits, "mechanisms": mechanisms}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--only", choices=studies, help="one of the two tables")
    parser.add_argument("--truths", nargs="+", choices=CASES, default=CASES, help="of the misfits")
    add_worker_options(parser)
    options = parser.parse_args()
    studies["misfits"] = partial(misfits, names=options.truths)
    with workers(options) as executor:
        for name in [options.only] if options.only else studies:
            for line in studies[name](executor, options.replicates):
                print(line, flush=True)
            print()
