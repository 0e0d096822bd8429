"""The price of motor policies and of a layer, and a reserve from a triangle of payments.

The portfolio is simulated, unless you give a CSV file of your own with a row for each policy:

    python -m models.insurance --data policies.csv --formula "paid ~ region" --exposure years

The R packages CASdatasets and insuranceData have real ones, such as freMTPL2 and dataCar.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import zeromass as zm
from models.common import fit_each, show, size
from priors import insurance as priors

FORMULA = "amount ~ age + area + car"
FACTORS = ["age", "area", "car"]

# The simulation's truth. Each level has a share of policies, and multiplies the reference class's
# claims a year and their mean size.
FREQUENCY, SEVERITY = 0.08, 2000.0
LEVELS = {
    "age": {"middle": (0.55, 1.0, 1.0), "older": (0.25, 0.8, 1.0), "young": (0.2, 2.0, 1.2)},
    "area": {"country": (0.4, 1.0, 1.0), "town": (0.6, 1.6, 0.7)},
    "car": {"compact": (0.7, 1.0, 1.0), "luxury": (0.3, 0.9, 2.0)},
}


def truth(policies: pd.DataFrame) -> pd.DataFrame:
    """Return the simulation's claims a year, mean claim and pure premium for each policy."""
    _, frequency, severity = np.prod(
        [[LEVELS[factor][level] for level in policies[factor]] for factor in FACTORS], axis=0
    ).T
    table = pd.DataFrame(
        {"frequency": FREQUENCY * frequency, "severity": SEVERITY * severity}, policies.index
    )
    return table.assign(premium=table["frequency"] * table["severity"])


def _totals(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add up so many claims of mean 1, each a lognormal times a Pareto. No family here is that."""
    owner = np.repeat(np.arange(len(counts)), counts)
    sizes = rng.lognormal(-0.32, 0.8, len(owner)) * (1 + rng.pareto(2.5, len(owner))) * 0.6
    return np.bincount(owner, sizes, len(counts))


def simulate(policies: int = 50_000, seed: int = 0) -> pd.DataFrame:
    """Return a simulated portfolio: rating factors, ``years``, ``claims`` and their ``amount``."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            factor: rng.choice(list(levels), policies, p=[row[0] for row in levels.values()])
            for factor, levels in LEVELS.items()
        }
    )
    # Half of the policies run for the whole year.
    data["years"] = np.where(rng.random(policies) < 0.5, 1, rng.uniform(0.02, 1, policies))
    true = truth(data)
    data["claims"] = rng.poisson(true["frequency"] * data["years"])
    data["amount"] = true["severity"] * _totals(data["claims"].to_numpy(), rng)
    return data


def simulate_payments(years: int = 12, seed: int = 0) -> pd.DataFrame:
    """Return what is ``paid`` for each ``origin`` year and ``lag``, and if it is ``known`` yet."""
    rng, (origin, lag) = np.random.default_rng(seed), np.indices((years, years)).reshape(2, -1)
    counts = rng.poisson(60 * 1.03**origin * np.exp(-0.55 * lag) * (1 + lag) ** 0.3)
    columns = {"origin": 2013 + origin, "lag": 1 + lag, "known": origin + lag < years}
    return pd.DataFrame(columns | {"paid": SEVERITY * _totals(counts, rng)})


def load(path: Path | None, exposure: str = "years") -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return four fifths of the policies to fit, and the rest to test on."""
    data = pd.read_csv(path) if path else simulate(size(50_000, 10_000))
    data = data[data[exposure] > 0]
    return data.drop((later := data.sample(frac=0.2, random_state=0)).index), later


def build_tweedie(data: pd.DataFrame, formula: str = FORMULA, exposure: str = "years") -> zm.Model:
    """Return the usual Tweedie GLM."""
    return zm.Model(formula, data, exposure=exposure, priors=priors.tweedie())


def build(data: pd.DataFrame, formula: str = FORMULA, exposure: str = "years") -> zm.Model:
    """Return the model of Poisson claims with a heavy tail. ``mean_coef`` is the log premium."""
    given = {"family": "generalized_gamma", "zeros": zm.Hurdle(link="poisson")}
    return zm.Model(formula, data, exposure=exposure, priors=priors.heavy_tail(), **given)


def build_triangle(known: pd.DataFrame) -> zm.Model:
    """Return the Tweedie with an effect for each origin year, and Hoerl's curve in the lag."""
    return zm.Model(
        "paid ~ origin + (1 | origin) + lag + log(lag)", known, priors=priors.triangle()
    )


def layer(fit: zm.Fit, policy: pd.DataFrame, low: float, high: float) -> pd.Series:
    """Return the expected cost between two limits on a policy's total, with its 89% interval."""
    below, above = (fit.predict_draws(policy, "limited_mean", at=at) for at in (low, high))
    cost = (above - below).to_numpy()
    return pd.Series([cost.mean(), *np.quantile(cost, [0.055, 0.945])], ["mean", "lower", "upper"])


def main(path: Path | None = None, formula: str = FORMULA, exposure: str = "years") -> zm.Fit:
    """Fit and check the model, and score it on the policies that it has not seen."""
    policies, later = load(path, exposure)
    fit = fit_each({"heavy tail": build(policies, formula, exposure)})["heavy tail"]
    show(f"{len(policies):,} policies", fit, fit.check(), fit.evaluate(later))
    return fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a CSV file of your own")
    parser.add_argument("--formula", default=FORMULA, help="its amount and rating factors")
    parser.add_argument("--exposure", default="years", help="its column of time at risk")
    given = parser.parse_args()
    try:
        main(given.data, given.formula, given.exposure)
    except (OSError, zm.ZeromassError) as error:
        parser.exit(1, f"{error}\n")
