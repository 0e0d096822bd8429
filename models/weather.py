"""A weather generator for Seattle, and the demo.

Independent days get the share of dry days right, and their runs wrong. A Markov state gives wet
and dry spells, which set the chance of a dry month.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import zeromass as zm
from models.common import show
from priors import rainfall as priors

SEASON = "~ sin1 + cos1 + sin2 + cos2"
DRY_MONTH = 5  # mm


def with_season(days: pd.DataFrame) -> pd.DataFrame:
    """Add the year's first two harmonics."""
    angle = 2 * np.pi * days["date"].dt.day_of_year / 365.25
    waves = {f"{wave.__name__}{k}": wave(k * angle) for k in (1, 2) for wave in (np.sin, np.cos)}
    return days.assign(**waves)


def load() -> pd.DataFrame:
    """Return Seattle's days from 2012 to 2015, in order."""
    days = zm.datasets.rainfall().query("location == 'Seattle'").sort_values("date")
    return with_season(days[["location", "date", "precipitation"]].reset_index(drop=True))


def build_independent(data: pd.DataFrame) -> zm.Model:
    """Return the hurdle Gamma, in which yesterday says nothing of today."""
    given = {"family": "gamma", "zeros": zm.Hurdle(), "priors": priors.hurdle_gamma()}
    return zm.Model(f"precipitation {SEASON}", data, **given)


def build(data: pd.DataFrame) -> zm.Model:
    """Return the same amounts, with dry days that follow a seasonal Markov chain."""
    spells = zm.MarkovState(group="location", time="date", stay=SEASON, enter=SEASON)
    given = {"family": "gamma", "zeros": spells, "priors": priors.generator()}
    return zm.Model(f"precipitation {SEASON}", data, **given)


def generate(fit: zm.Fit, year: int = 2016) -> pd.DataFrame:
    """Return a year of weather for each posterior draw, with a row for each day."""
    dates = pd.date_range(f"{year}-01-01", f"{year}-12-31")
    days = with_season(pd.DataFrame({"location": "Seattle", "date": dates}))
    draws = fit.predict_draws(days, "y", seed=1).to_numpy()
    return pd.DataFrame(draws.reshape(-1, len(dates)).T, dates)


def spells_a_year(rain: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return how many dry spells of at least each length a year has, from rain by (day, series)."""
    wet = np.pad(rain.T > 0, [(0, 0), (1, 1)], constant_values=True)
    spells = np.diff(np.flatnonzero(wet)) - 1
    return (spells[:, None] >= lengths).sum(axis=0) * 365.25 / rain.size


def dry_months(weather: pd.DataFrame) -> pd.Series:
    """Return each month's chance of having under ``DRY_MONTH`` of rain."""
    totals = weather.groupby(weather.index.month_name(), sort=False).sum()
    return (totals < DRY_MONTH).mean(axis=1)


def plot(years: dict[str, pd.DataFrame], data: pd.DataFrame) -> Figure:
    """Draw the dry spells and the dry months that each model generates."""
    figure, (spells, months) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    lengths = np.arange(1, 41)
    for k, (name, weather) in enumerate(years.items()):
        spells.plot(lengths, spells_a_year(weather.to_numpy(), lengths), label=name)
        months.bar(np.arange(12) + 0.4 * k - 0.2, 100 * dry_months(weather), 0.4)
    seen = spells_a_year(data[["precipitation"]].to_numpy(), lengths)
    spells.plot(lengths, seen, "k.", label="Seattle, 2012 to 2015")
    spells.set(yscale="log", ylim=(0.05, None), xlabel="Days", ylabel="A year")
    spells.set_title("Dry spells of at least this length")
    spells.yaxis.set_major_formatter("{x:g}")
    spells.legend(frameon=False)
    months.set(title=f"The chance of a month with under {DRY_MONTH} mm", ylabel="%")
    months.set_xticks(range(12), "JFMAMJJASOND")
    for axes in (spells, months):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main(output: Path) -> None:
    """Fit and check both models, and save the figure."""
    data, years = load(), {}
    for name, model in {"Independent days": build_independent, "Wet and dry spells": build}.items():
        fit = model(data).fit(seed=1)
        show(name, fit.check().verdict)
        years[name] = generate(fit)
    output.parent.mkdir(parents=True, exist_ok=True)
    plot(years, data).savefig(output, dpi=110)
    print(f"\nSaved {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/rainfall.png"))
    main(parser.parse_args().output)
