"""Yearly medical spending in the RAND experiment, with an effect for each person.

Under the Tweedie, one effect makes a person spend both more often and more. The two-part model
gives each person an effect for either, and estimates their correlation. It gets the zeros right,
where the Tweedie does not, but its check shows that the lognormal's tail is still too light.
"""

import argparse

import numpy as np
import pandas as pd

import zeromass as zm
from models.common import fit_each, show, size
from priors import health as priors

TERMS = "logc + idp + physlm + disea + xage + female + child"
# The free plan, and the plan with 95% coinsurance.
PLANS = [0.0, 4.564]


def load(persons: int | None = None) -> pd.DataFrame:
    """Return all the years of a fixed random sample of persons, or of everyone."""
    data = zm.datasets.health_spending()
    chosen = np.random.default_rng(0).permutation(data["zper"].unique())[:persons]
    return data[data["zper"].isin(chosen)]


def build(data: pd.DataFrame) -> zm.Model:
    """Return the Tweedie with a random intercept."""
    return zm.Model(f"meddol ~ {TERMS} + (1 | zper)", data, priors=priors.tweedie())


def build_two_part(data: pd.DataFrame) -> zm.Model:
    """Return the hurdle lognormal. The shared id, ``person``, correlates the parts' effects."""
    terms = f"{TERMS} + (1 | person | zper)"
    return zm.Model(
        f"meddol ~ {terms}",
        data,
        family="lognormal",
        zeros=zm.Hurdle(f"~ {terms}"),
        priors=priors.two_part(),
    )


def main(persons: int | None = None) -> dict[str, zm.Fit]:
    """Fit and check both models, give the effect of paying for care, and compare them."""
    data = load(persons)
    fits = fit_each({"Tweedie": build(data)})
    # The correlation mixes slowly, since a person has at most five years.
    fits |= fit_each({"Two-part": build_two_part(data)}, draws=3000)
    for name, fit in fits.items():
        show(name, fit, fit.check())
        show(f"{name}: 95% coinsurance against free care", fit.effect("logc", values=PLANS))
    show("Predicting a new person", zm.compare(fits, leave_out="zper"))
    return fits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, default=size(None, 300), help="default: all 5,912")
    main(parser.parse_args().persons)
