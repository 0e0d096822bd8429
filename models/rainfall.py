"""Daily rainfall in Seattle and New York, as one process and as two.

A Tweedie ties the chance of a dry day to the mean. A hurdle Gamma gives it its own regression.
"""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

import zeromass as zm
from models.common import fit_each, show
from priors import rainfall as priors

FORMULA = "precipitation ~ location * (sin1 + cos1)"


def build(data: pd.DataFrame) -> zm.Model:
    """Return the seasonal Tweedie."""
    return zm.Model(FORMULA, data, priors=priors.tweedie())


def build_two_part(data: pd.DataFrame) -> zm.Model:
    """Return the hurdle Gamma, with the same terms for dry days and for amounts."""
    return zm.Model(FORMULA, data, family="gamma", zeros=zm.Hurdle(), priors=priors.hurdle_gamma())


def plot_seasons(fits: dict[str, zm.Fit], data: pd.DataFrame) -> Figure:
    """Draw each model's share of dry days and wet-day mean through the year, over the data."""
    figure, grid = plt.subplots(
        2, 2, figsize=(10, 6), sharex=True, sharey="row", layout="constrained"
    )
    for (dry, wet), (location, days) in zip(grid.T, data.groupby("location"), strict=True):
        year, rain = days[days["date"].dt.year == 2013], days["precipitation"]
        month = days["date"].dt.month
        dry.plot((rain == 0).groupby(month).mean(), "ko", label="Data, by month")
        wet.plot(rain[rain > 0].groupby(month).mean(), "ko")
        when = 0.5 + 12 * year["date"].dt.day_of_year / 365
        for name, fit in fits.items():
            for axes, what in ((dry, "prob_zero"), (wet, "mean_if_positive")):
                curve = fit.predict(year, what)
                axes.plot(when, curve["mean"], label=f"{name}, with 89% interval")
                axes.fill_between(when, curve["lower"], curve["upper"], alpha=0.25, linewidth=0)
        dry.set_title(location)
        wet.set_xticks(range(1, 13), "JFMAMJJASOND")
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    grid[0, 0].set_ylabel("Share of dry days")
    grid[1, 0].set_ylabel("Mean on wet days (mm)")
    legend = grid[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> dict[str, zm.Fit]:
    """Fit, check and compare both models."""
    data = zm.datasets.rainfall()
    fits = fit_each({"Tweedie": build(data), "Hurdle Gamma": build_two_part(data)})
    for name, fit in fits.items():
        show(name, fit, fit.check(by="location"))
    show("Leave-one-out comparison", zm.compare(fits))
    return fits


if __name__ == "__main__":
    main()
