"""Yearly spending on psychotherapy in the RAND experiment, where most people never use any.

A plain Tweedie can match the share of zeros, but spreads the spending over too many people. A
group state lets a person be a never-user for all their years in the study. That accounts for who
spends at all. The check still finds too few people who spend every year, since users differ too.
"""

import argparse

import pandas as pd

import zeromass as zm
from models.common import fit_each, show, size
from models.health_spending import load
from priors import health as priors

FORMULA = "mentdol ~ logc + female + child"


def build(data: pd.DataFrame) -> zm.Model:
    """Return the Tweedie with never-users."""
    # A state's covariates must be constant within a person, and children grow up.
    data = data.assign(joined_as_child=data.groupby("zper")["child"].transform("max"))
    zeros = zm.GroupState("~ logc + female + joined_as_child", group="zper")
    return zm.Model(FORMULA, data, zeros=zeros, priors=priors.psychotherapy(never_users=True))


def build_plain(data: pd.DataFrame) -> zm.Model:
    """Return the Tweedie in which anyone can spend in any year."""
    return zm.Model(FORMULA, data, priors=priors.psychotherapy(never_users=False))


def never_users(fit: zm.Fit) -> pd.DataFrame:
    """Return, for persons who spent nothing, the chance of being a never-user by years seen."""
    persons = fit.model.data.groupby("zper")["mentdol"].agg(years="size", spent="sum")
    persons["never"] = fit.structural()["mean"]
    silent = persons[persons["spent"] == 0]
    return silent.groupby("years")["never"].agg(persons="size", prob_never_user="mean")


def main(persons: int | None = None) -> dict[str, zm.Fit]:
    """Fit both models, check their zeros by person, and compare them on new persons."""
    data = load(persons)
    fits = fit_each({"Plain": build_plain(data), "Never-users": build(data)})
    for name, fit in fits.items():
        show(name, fit, fit.check(group="zper"))
    show("Persons who spent nothing", never_users(fits["Never-users"]))
    show("Predicting a new person", zm.compare(fits, leave_out="zper"))
    return fits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=size(None, 1500), help="default: all 5,912")
    main(parser.parse_args().persons)
