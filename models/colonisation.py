"""Where a bird holds a territory each year, when a visit can miss it.

The survey is simulated, unless you give a CSV file with a row for each visit that was made:
``site``, ``year``, ``detected``, and the standardised elevation and date, ``elev_z`` and ``day_z``.
The R package spOccupancy has such data, from Hubbard Brook, as ``hbefTrends``.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import zeromass as zm
from models.common import fit_each, show, size
from priors import ecology as priors

DETECTION, HABITAT = "detected ~ day_z", "~ elev_z"


def simulate(sites: int = 250, years: int = 8, seed: int = 0) -> pd.DataFrame:
    """Return three visits a year, with the true number of ``birds``.

    Birds survive and arrive one by one, and two are easier to find than one. The models know only
    whether there are any.
    """
    rng = np.random.default_rng(seed)
    elevation = rng.normal(size=sites)
    birds = [rng.poisson(0.6 * np.exp(0.5 * elevation))]
    while len(birds) < years:
        birds.append(rng.binomial(birds[-1], 0.7) + rng.poisson(0.1 * np.exp(0.5 * elevation)))
    year, site, _ = np.indices((years, sites, 3)).reshape(3, -1)
    day, present = rng.normal(size=len(site)), np.array(birds)[year, site]
    found = rng.random(len(site)) < (present > 0) * expit(0.2 * (present - 1) - 0.4 * day)
    columns = {"site": site, "year": 2017 + year, "elev_z": elevation[site], "day_z": day}
    return pd.DataFrame(columns | {"detected": found * 1, "birds": present})


def load(path: Path | None) -> pd.DataFrame:
    """Return the visits."""
    return pd.read_csv(path) if path else simulate(size(250, 120))


def build_lasting(data: pd.DataFrame) -> zm.Model:
    """Return the model in which a site is occupied in all years or in none."""
    zeros = zm.GroupState(HABITAT, group="site")
    return zm.Model(
        DETECTION, data, family="bernoulli", zeros=zeros, priors=priors.lasting_occupancy()
    )


def build(data: pd.DataFrame) -> zm.Model:
    """Return the dynamic occupancy model."""
    zeros = zm.MarkovState(HABITAT, group="site", time="year", stay=HABITAT, enter=HABITAT)
    return zm.Model(
        DETECTION, data, family="bernoulli", zeros=zeros, priors=priors.dynamic_occupancy()
    )


def occupied(fit: zm.Fit) -> pd.DataFrame:
    """Return the number of occupied sites in each year, whether or not they were visited."""
    data = fit.model.data
    sites, years = data[["site", "elev_z"]].drop_duplicates(), data[["year"]].drop_duplicates()
    rows = sites.merge(years, how="cross").assign(day_z=0.0)
    return fit.total(rows, by="year", what="occupied", seed=1)


def turnover(fit: zm.Fit, elevations: tuple[float, ...] = (-1, 0, 1)) -> pd.DataFrame:
    """Return the yearly chances of colonisation and of extinction, with 89% intervals."""
    posterior, rows = fit.idata["posterior"], {}
    for name, part, sign in (("colonisation", "stay", -1), ("extinction", "enter", 1)):
        coefficients = posterior[f"{part}_coef"].to_numpy()
        for elevation in elevations:
            chance = expit(sign * coefficients @ [1, elevation])
            rows[name, elevation] = chance.mean(), *np.quantile(chance, [0.055, 0.945])
    return pd.DataFrame(rows, ["mean", "lower", "upper"]).T.rename_axis([None, "elev_z"])


def main(path: Path | None = None) -> zm.Fit:
    """Fit and check the model, and count the occupied sites."""
    fit = fit_each({"dynamic": build(load(path))})["dynamic"]
    show("Dynamic occupancy", fit, fit.check(), turnover(fit), occupied(fit))
    return fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="visits of your own")
    main(parser.parse_args().file)
