"""Salamander counts under four accounts of their zeros.

A population is one species at one site, visited four times. A zero may belong to the visit (row
inflation) or to the population (a state). Or populations may differ by degree, in their share of
empty visits (a propensity) or in their abundance alone (a random intercept).
"""

import pandas as pd

import zeromass as zm
from models.common import fit_each, show, size
from priors import ecology as priors

FORMULA = "count ~ spp + mined + (1 | site)"
GROUP = "site_spp"
# Each account's formula, zero mechanism and priors.
ACCOUNTS = {
    "rows": (FORMULA, zm.Inflated("~ mined"), priors.inflation),
    "state": (FORMULA, zm.GroupState("~ mined", group=GROUP), priors.state),
    "propensity": (FORMULA, zm.Inflated(f"~ mined + (1 | {GROUP})"), priors.propensity),
    "intercept": (f"{FORMULA} + (1 | {GROUP})", None, priors.intercept),
}


def load() -> pd.DataFrame:
    """Return the counts: of every species, or of two at the small size."""
    data = zm.datasets.salamanders()
    return size(data, data[data["spp"].isin(["DF", "GP"])])


def build(data: pd.DataFrame, account: str = "state") -> zm.Model:
    """Return the negative binomial under one of ``ACCOUNTS``."""
    formula, zeros, chosen = ACCOUNTS[account]
    return zm.Model(formula, data, family="negative_binomial", zeros=zeros, priors=chosen())


def candidates(data: pd.DataFrame) -> dict[str, zm.Model]:
    """Return the model under every account."""
    return {account: build(data, account) for account in ACCOUNTS}


def zero_table(checks: dict[str, zm.Check]) -> pd.DataFrame:
    """Set each model's zeros, and their grouping, beside the data's."""
    shown = ["zeros", "all_zero_groups", "zero_covariance"]
    tables = {name: check.table.loc[shown] for name, check in checks.items()}
    return pd.concat(tables).swaplevel().loc[shown]


def main() -> dict[str, zm.Fit]:
    """Fit all four, check their zeros by population, and compare them on new populations."""
    fits = fit_each(candidates(load()))
    checks = {name: fit.check(group=GROUP) for name, fit in fits.items()}
    for name, fit in fits.items():
        show(name, fit, checks[name].verdict)
    show("Zeros", zero_table(checks))
    show("Predicting a new population", zm.compare(fits, leave_out=GROUP))
    return fits


if __name__ == "__main__":
    main()
