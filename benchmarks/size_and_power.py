"""How often checks raise a false alarm or catch a wrong model, and which model LOO picks."""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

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
    warnings.simplefilter("ignore")
    data, models = simulate(truth, seed), COUNT_MODELS if truth in COUNT_MODELS else AMOUNT_MODELS
    options = {"draws": 500, "chains": 2, "seed": seed, "progress": False, "cores": 1}
    fits = {
        name: zm.Model(data=data, **arguments).fit(**options) for name, arguments in models.items()
    }
    table = zm.compare(fits, leave_out="g")
    return (
        (table["failed_checks"] != "").to_dict(),
        table.index[0],
        "predicts best" in table.verdict,
    )


def study(executor: Executor, count: int) -> Iterator[str]:
    """Yield the lines of the table."""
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=50)
    add_worker_options(parser)
    options = parser.parse_args()
    with workers(options) as executor:
        for line in study(executor, options.replicates):
            print(line, flush=True)
