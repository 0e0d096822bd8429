"""The curve of an average effect."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zeromass.plots.style import LINE, MODEL, panels, text


def plot_curve(
    curve: pd.DataFrame, response: str, discrete: bool, prob: float, widened: object
) -> Figure:
    """Draw the mean, its occurrence and its amount."""
    figure, row = panels(3, width=3.7, height=3.4)
    titles = {
        "mean": f"Mean {response}",
        "prob_positive": "Share above 0",
        "mean_if_positive": "Mean if above 0",
    }
    centre = "median" if curve["mean"].isna().any() else "mean"
    for axes, (what, title) in zip(row, titles.items(), strict=True):
        values = curve.loc[what]
        if discrete:
            place = np.arange(len(values))
            axes.vlines(place, values["lower"], values["upper"], color=MODEL, linewidth=6)
            axes.plot(place, values[centre], "o", color=LINE)
            axes.set_xticks(place, list(map(text, values.index)), rotation=60 * (len(place) > 5))
            axes.set_xlim(-0.5, len(place) - 0.5)
        else:
            axes.fill_between(values.index, values["lower"], values["upper"], color=MODEL, lw=0)
            axes.plot(values.index, values[centre], color=LINE)
        axes.set(xlabel=text(values.index.name), title=text(title))
    note = f"Averaged over the fitted rows: posterior {centre}s, with {prob:.0%} intervals"
    figure.supxlabel(text(f"{note}. {widened}" if widened else note), fontsize="small", wrap=True)
    return figure
