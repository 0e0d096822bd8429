"""Lift and calibration on rows that the fit has not seen."""

import pandas as pd
from matplotlib.figure import Figure

from zeromass.plots.intervals import add_note
from zeromass.plots.style import DATA, LINE, MODEL, panels, text


def plot_evaluation(
    lift: pd.DataFrame, calibration: pd.DataFrame, rate: str, prob: float, note: str
) -> Figure:
    """Draw the observed rate in bins of the predicted one, and likewise the share of zeros."""
    figure, (left, right) = panels(2, height=4.2)
    right.axline((calibration["expected"].mean(),) * 2, slope=1, color=LINE, linestyle=":")
    for axes, x, table in ((left, lift.index, lift), (right, calibration["expected"], calibration)):
        band = f"Predicted, with {prob:.0%} interval"
        axes.vlines(x, table["lower"], table["upper"], color=MODEL, linewidth=6, label=band)
        axes.plot(x, table["observed"], "o", color=DATA, label="Observed", zorder=3)
    left.plot(lift.index, lift["expected"], color=LINE, marker="_")
    left.set(title="Lift", xlabel="Bin of the predicted rate", ylabel=text(rate), xticks=lift.index)
    left.set_ylim(0)
    right.set(title="Calibration", xlabel="Predicted share of zeros", ylabel="Share of zeros")
    left.legend(loc="upper left", frameon=False)
    add_note(figure, note)
    return figure
