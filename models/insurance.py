"""The pure premium of motor policies, from their exposure, claim counts and claim amounts.

The portfolio is simulated, unless you give a CSV file of your own with a row for each policy:

    python -m models.insurance --data policies.csv --formula "paid ~ region" --exposure years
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
FREQUENCY, SEVERITY, SHAPE = 0.08, 2000.0, 0.7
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
    data["amount"] = rng.gamma(data["claims"] * SHAPE, true["severity"] / SHAPE)
    return data


def build(
    data: pd.DataFrame,
    formula: str = FORMULA,
    exposure: str = "years",
    claims: str | None = "claims",
    chosen: dict[str, zm.priors.Prior] | None = None,
) -> zm.Model:
    """Return the Tweedie in which each rating factor moves frequency and size separately.

    Parameters
    ----------
    data : DataFrame
        A row for each policy.
    formula : str
        The total amount and the rating factors, which the dispersion takes too.
    exposure, claims : str
        The columns of time at risk and of claim counts. With ``claims=None`` they are summed out.
    chosen : dict, optional
        Priors in place of those for the simulated portfolio's currency.
    """
    return zm.Model(
        formula,
        data,
        family=zm.families.Tweedie(events=claims),
        dispersion="~" + formula.partition("~")[2],
        exposure=exposure,
        priors=priors.varying_dispersion() if chosen is None else chosen,
    )


def build_one_phi(data: pd.DataFrame) -> zm.Model:
    """Return the usual Tweedie GLM, with one dispersion and no counts."""
    return zm.Model(FORMULA, data, exposure="years", priors=priors.tweedie())


def build_offset(data: pd.DataFrame) -> zm.Model:
    """Return the GLM with exposure as an offset, which gives short policies smaller claims."""
    return zm.Model(f"{FORMULA} + offset(log(years))", data, priors=priors.tweedie())


def tariff(fit: zm.Fit, factors: list[str] = FACTORS, exposure: str = "years") -> pd.DataFrame:
    """Return the pure premium of one unit of exposure, for each class in the portfolio."""
    classes = fit.model.data[factors].drop_duplicates().sort_values(factors)
    premium = fit.predict(classes.assign(**{exposure: 1.0}))
    return classes.join(premium).reset_index(drop=True)


def main(policies: int = 50_000) -> pd.DataFrame:
    """Price the simulated portfolio, and set the tariff beside the truth."""
    fit = fit_each({"counts": build(simulate(policies))})["counts"]
    show(f"A simulated portfolio of {policies:,} policies", fit, fit.check(by="exposure"))
    table = tariff(fit)
    table["true"] = truth(table)["premium"]
    show("Pure premium for a year", table)
    return table


def main_on_file(path: Path, formula: str, exposure: str, claims: str | None) -> zm.Fit:
    """Fit and check a portfolio of your own, with priors that don't depend on its currency."""
    model = build(pd.read_csv(path), formula, exposure, claims, priors.any_currency())
    fit = fit_each({"own": model})["own"]
    show(path.name, fit, fit.check(by="exposure"))
    premiums = fit.predict(model.data.assign(**{exposure: 1.0}))["mean"]
    show("Pure premium for one unit of exposure, over the policies", premiums.describe().to_frame())
    return fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--policies", type=int, default=size(50_000, 10_000), help="to simulate")
    parser.add_argument("--data", type=Path, help="a CSV file of your own")
    parser.add_argument("--formula", default=FORMULA, help="its amount and rating factors")
    parser.add_argument("--exposure", default="years", help="its column of time at risk")
    parser.add_argument("--claims", help="its column of claim counts, if it has one")
    given = parser.parse_args()
    if given.data is None:
        main(given.policies)
    else:
        try:
            main_on_file(given.data, given.formula, given.exposure, given.claims)
        except (OSError, zm.ZeromassError) as error:
            parser.exit(1, f"{error}\n")
