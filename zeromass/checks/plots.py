"""The check panel."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from zeromass.checks.statistics import Statistic

if TYPE_CHECKING:
    from zeromass.checks.result import Check

MODEL, DATA, FAILED = "#8fb8d8", "#1a1a1a", "#c8372d"
_TITLES = {
    "zeros": "Number of zeros",
    "positive_mean": "Mean of the positives",
    "positive_variance": "Variance of the positives",
}


def _histogram(axes: Axes, check: "Check", statistic: Statistic) -> None:
    name = str(statistic)
    values, row = check.replicates[name].dropna().to_numpy(), check.table.loc[name]
    if len(values):
        low, high = np.quantile(values, [0.002, 0.998])
        bins = np.histogram_bin_edges(values, 30, (low, high))
        if np.all(values % 1 == 0):  # Bins of whole numbers, or their heights would alternate.
            width = np.ceil((high - low + 1) / 30)
            bins = np.arange(np.floor(low) - 0.5, high + width, width)
        axes.hist(values, list(bins), color=MODEL)
    axes.axvline(row["observed"], color=FAILED if name in check.failed else DATA, linewidth=2)
    p_value = "p < 0.001" if row["p_value"] < 0.001 else f"p = {row['p_value']:.2g}"
    axes.set_title(f"{_TITLES[statistic.kind]} ({p_value})", fontsize="medium")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _intervals(axes: Axes, check: "Check", statistics: list[Statistic], labelled: bool) -> None:
    rows = check.table.loc[[str(statistic) for statistic in statistics]]
    place = np.arange(len(rows))
    axes.hlines(place, rows["lower"], rows["upper"], color=MODEL, linewidth=6)
    colours = [FAILED if name in check.failed else DATA for name in rows.index]
    axes.scatter(rows["observed"], place, c=colours, s=22, zorder=3)
    # Labels come from the data, so a $ in them is not mathematics.
    labels = [statistic.cell if labelled else "" for statistic in statistics]
    axes.set_yticks(place, labels, parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(_TITLES[statistics[0].kind])
    if labelled:
        axes.set_ylabel(str(statistics[0].column), parse_math=False)


def plot_check(check: "Check", figure: Figure | SubFigure | None) -> Figure | SubFigure:
    """Draw a row of histograms for all the data, and a row of intervals for each column."""
    panels: dict[str | None, dict[str, list[Statistic]]] = {}
    for statistic in check.statistics:
        panels.setdefault(statistic.column, {}).setdefault(statistic.kind, []).append(statistic)
    heights = [
        1.7 if name is None else 0.5 + 0.2 * len(row["zeros"]) for name, row in panels.items()
    ]
    if figure is None:
        figure = plt.figure(
            figsize=(10, 0.9 + 0.5 * len(heights) + sum(heights)), layout="constrained"
        )
    grid = figure.subplots(len(heights), 3, squeeze=False, height_ratios=heights)
    for line, (column, row) in zip(grid, panels.items(), strict=True):
        for axes, statistics in zip(line, row.values(), strict=True):
            if column is None:
                _histogram(axes, check, statistics[0])
            else:
                _intervals(axes, check, statistics, labelled=axes is line[0])
            axes.spines[["top", "right"]].set_visible(False)
            axes.xaxis.set_major_locator(MaxNLocator(5))
    band = "Replicates" + (f" (bars: {check.prob:.0%} interval)" if len(panels) > 1 else "")
    keys = [
        Patch(color=MODEL, label=band),
        Line2D([], [], color=DATA, marker="o", label="Data"),
        Line2D([], [], color=FAILED, marker="o", label="Data, where the check fails"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"Check of {check.title}", parse_math=False)
    return figure
