"""What paying for care does to adults' medical spending, at one site of the RAND experiment.

Plans were assigned at random, so the ratio of mean spending between two is a causal effect. The
mean rests on a few large bills, and a person's years are alike.
"""

import pandas as pd

import zeromass as zm
from models.common import fit_each, show, size
from priors import health as priors

FORMULA = "meddol ~ plan + female + xage + disea + physlm"
PLANS = {0: "free", 3: "25%", 5: "95%"}  # By the rounded log of one plus the percentage paid.


def load(site: str = "s2") -> pd.DataFrame:
    """Return the years of those who joined as adults, with their ``plan``."""
    data = zm.datasets.health_spending()
    data = data[(data["site"] == site) & (data.groupby("zper")["child"].transform("max") == 0)]
    plan = pd.Categorical(data["logc"].round().map(PLANS), PLANS.values())
    return data.assign(plan=plan).dropna().head(size(len(data), 1200))


def build_tweedie(data: pd.DataFrame) -> zm.Model:
    """Return the Tweedie GLM, in which years are independent."""
    return zm.Model(FORMULA, data, priors=priors.by_plan(priors.tweedie()))


def build_never_users(data: pd.DataFrame) -> zm.Model:
    """Return the two-part model with a heavy tail, in which some people never use care."""
    zeros, chosen = [zm.Hurdle(), zm.GroupState(group="zper")], priors.never_users()
    return zm.Model(FORMULA, data, family="generalized_gamma", zeros=zeros, priors=chosen)


def build(data: pd.DataFrame) -> zm.Model:
    """Return the same with people who differ by degree, in both parts, and no never-users."""
    formula, chosen = f"{FORMULA} + (1 | zper)", priors.persons()
    return zm.Model(formula, data, family="generalized_gamma", zeros=zm.Hurdle(), priors=chosen)


def main() -> zm.Fit:
    """Fit and check the last model, and give each plan's spending as a share of free care's."""
    fit = fit_each({"persons": build(load())})["persons"]
    show("Spending by plan", fit, fit.check(), fit.effect("plan", scale="ratio"))
    return fit


if __name__ == "__main__":
    main()
