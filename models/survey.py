"""An index of biomass from a trawl survey whose hauls fall in other places each year.

The survey is simulated, unless you give the CSV files of hauls and of a grid of cells. Hauls have
``year``, ``X``, ``Y``, ``depth`` and ``density``, and cells ``X``, ``Y`` and ``depth``, as the R
package sdmTMB's ``pcod`` and ``qcs_grid`` do.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import zeromass as zm
from models.common import fit_each, show, size
from priors import ecology as priors

FIXED = "density ~ 0 + C(year) + poly(log(depth), 2)"
CELL_AREA = 4
# The simulation's years, each with a factor on the stock and the place of a moving shoal.
YEARS = {2021: (1.0, 8, 30), 2022: (0.8, 14, 12), 2023: (0.5, 28, 16), 2024: (0.7, 32, 30)}


def _depth(places: pd.DataFrame) -> pd.Series:
    return 60 + 5 * places["X"] + 30 * np.sin(places["Y"] / 5)


def true_density(rows: pd.DataFrame) -> pd.Series:
    """Return the simulation's mean density: a preferred depth, two long banks, and the shoal."""
    stock, east, north = np.transpose([YEARS[year] for year in rows["year"]])
    x, y = rows["X"], rows["Y"]
    banks = sum(np.exp(-(((y - 0.4 * x - at) / 4) ** 2)) for at in (2, 24))
    shoal = np.exp(-((x - east) ** 2 + (y - north) ** 2) / 60)
    return 6 * stock * np.exp(2.2 * banks + 2 * shoal - 2 * np.log(rows["depth"] / 150) ** 2)


def simulate(hauls: int = 150, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return hauls and cells. Catches add up lognormal schools, which no model here assumes."""
    rng, years = np.random.default_rng(seed), np.repeat(list(YEARS), hauls)
    data = pd.DataFrame(rng.uniform(0, 40, (len(years), 2)), columns=["X", "Y"]).assign(year=years)
    mean = true_density(data := data.assign(depth=_depth))
    schools = rng.poisson(rate := (mean / 20) ** 0.6)
    sums = [rng.lognormal(-0.32, 0.8, count).sum() for count in schools]
    cells = pd.DataFrame(np.mgrid[1:40:2, 1:40:2].reshape(2, -1).T, columns=["X", "Y"])
    return data.assign(density=sums * mean / rate), cells.assign(depth=_depth)


def load(hauls: Path | None, cells: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the hauls, and the grid with a row for each cell in each year."""
    data, grid = map(pd.read_csv, (hauls, cells)) if hauls else simulate(size(150, 60))
    return data, grid[["X", "Y", "depth"]].merge(data[["year"]].drop_duplicates(), how="cross")


def build_plain(data: pd.DataFrame) -> zm.Model:
    """Return the Tweedie of year and depth, in which hauls are independent."""
    return zm.Model(FIXED, data)


def build(data: pd.DataFrame) -> zm.Model:
    """Return the hurdle Gamma whose parts each have a lasting field and one for each year."""
    formula = f"{FIXED} + gp(X, Y) + gp(X, Y, by=year)"
    return zm.Model(formula, data, family="gamma", zeros=zm.Hurdle(), priors=priors.trawl())


def main(hauls: Path | None = None, cells: Path | None = None) -> pd.DataFrame:
    """Fit and check the model, and return the index."""
    data, grid = load(hauls, cells)
    fit = fit_each({"fields": build(data)})["fields"]
    index = fit.total(grid, by="year", times=CELL_AREA)
    show("Fields in space and time", fit, fit.check(), index)
    return index


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="the hauls and the cells")
    main(*parser.parse_args().files)
