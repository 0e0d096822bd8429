"""The comparison of models."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zeromass.plots.style import DATA, FAILED, LINE, MODEL, panels, text


def plot_comparison(table: pd.DataFrame) -> Figure:
    """Draw each model's distance from the best, and mark those that fail a check."""
    figure, (axes,) = panels(width=7, height=1.4 + 0.4 * len(table))
    place, gap = np.arange(len(table)), table["elpd_diff"]
    failed = table.get("failed_checks", pd.Series("", table.index)).fillna("").to_numpy() != ""
    axes.axvline(0, color=LINE, linestyle=":")
    ends = gap - 2 * table["dse"], gap + 2 * table["dse"]
    axes.hlines(place, *ends, color=MODEL, linewidth=6, label="Two standard errors")
    axes.plot(gap[~failed], place[~failed], "o", color=DATA)
    if failed.any():
        axes.plot(gap[failed], place[failed], "X", color=FAILED, ms=8, label="Fails a check")
    axes.set_yticks(place, [text(name) for name in table.index])
    axes.set_xlabel("Expected log predictive density, less the best model's")
    axes.set_ylim(len(table) - 0.5, -0.5)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
