"""The panel of a ``zm.Check``."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from zeromass.plots.style import DATA, FAILED, MODEL, panels, text

_TITLES = {
    "zeros": "Number of zeros",
    "positive_mean": "Mean of the positives",
    "positive_variance": "Variance of the positives",
    "positive_q90": "90th percentile of the positives",
    "positive_q99": "99th percentile of the positives",
    "positive_max": "Maximum",
    "all_zero_groups": "All-zero groups",
    "any_positive_groups": "Groups with a positive",
    "one_positive_groups": "Groups with one positive",
    "zero_covariance": "Covariance of zeros in a group",
    "changes_of_state": "Changes of state",
    "single_zero_spells": "Zero spells of one step",
    "longest_zero_spell": "Longest spell of zeros",
    "longest_positive_spell": "Longest spell of positives",
    "total": "Total",
    "dispersion": "Variance ratio, given the fit",
    "zeros_trend": "Trend in the odds of a zero",
    "dispersion_trend": "Trend in the spread",
    "zeros_curve": "Factor by which the odds of a zero are off",
    "mean_curve": "Factor by which the mean is off",
    "zeros_in_time": "Correlation of zeros in time",
    "mean_in_time": "Correlation of amounts in time",
    "zeros_in_space": "Correlation of zeros in space",
    "mean_in_space": "Correlation of amounts in space",
    "zeros_in_group": "Correlation of zeros in a group",
    "mean_in_group": "Correlation of amounts in a group",
}
_MOST_PREDICTORS = 30


def _colours(check: Any, names: list[str]) -> list[str]:
    return [FAILED if name in check.failed else DATA for name in names]


def _histogram(axes: Axes, check: Any, statistic: Any) -> None:
    name = str(statistic)
    values, row = check.replicates[name].to_numpy(), check.table.loc[name]
    values = values[np.isfinite(values)]
    if len(values):
        low, high = np.quantile(values, [0.002, 0.995])
        if low > 0 and high > 200 * np.median(values):  # As under a wide prior.
            bins = np.geomspace(low, high, 31)
            axes.set_xscale("log")
        elif np.all(values % 1 == 0):  # Bins of whole numbers, or their heights would alternate.
            width = np.ceil((high - low + 1) / 30)
            bins = np.arange(np.floor(low) - 0.5, high + width, width)
        else:
            bins = np.histogram_bin_edges(values, 30, (low, high))
        axes.hist(values, list(bins), color=MODEL)
    axes.axvline(row["observed"], color=_colours(check, [name])[0], linewidth=2)
    p_value = "p < 0.001" if row["p_value"] < 0.001 else f"p = {row['p_value']:.2g}"
    axes.set_title(f"{_TITLES.get(name, text(name))} ({p_value})", fontsize="medium")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _intervals(axes: Axes, check: Any, statistics: list[Any], labelled: bool) -> None:
    rows = check.table.loc[[str(statistic) for statistic in statistics]]
    place = np.arange(len(rows))
    axes.hlines(place, rows["lower"], rows["upper"], color=MODEL, linewidth=6)
    axes.scatter(rows["observed"], place, c=_colours(check, list(rows.index)), s=22, zorder=3)
    labels = (
        statistic.column if statistic.is_curve else statistic.cell for statistic in statistics
    )
    axes.set_yticks(place, [text(label) if labelled else "" for label in labels])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(_TITLES[statistics[0].kind])
    if labelled and not statistics[0].is_curve:
        axes.set_ylabel(text(statistics[0].column))


def _curves(check: Any) -> dict[str, list[Any]]:
    """Return the predictors' statistics by kind. Of very many, those with the least p-values."""
    curves = [statistic for statistic in check.statistics if statistic.is_curve]
    ranked = sorted(curves, key=lambda statistic: check.table.at[str(statistic), "p_value"])
    shown = list(dict.fromkeys(statistic.column for statistic in ranked))[:_MOST_PREDICTORS]
    kinds: dict[str, list[Any]] = {}
    for statistic in (own for own in curves if own.column in shown):
        kinds.setdefault(statistic.kind, []).append(statistic)
    return kinds


def _bars(check: Any) -> list[Any]:
    return [s for s in check.statistics if s.column is None and s.cell is not None]


def _zeros_in_a_group(axes: Axes, check: Any) -> None:
    statistics = _bars(check)
    rows = check.table.loc[[str(statistic) for statistic in statistics]]
    place, labels = np.arange(len(rows)), [str(s.cell).replace(" to ", "–") for s in statistics]
    axes.bar(place, rows["upper"] - rows["lower"], 0.5, rows["lower"], color=MODEL)
    colours = _colours(check, list(rows.index))
    axes.scatter(place, rows["observed"], c=colours, s=22, zorder=3, clip_on=False)
    axes.set_xticks(place, labels, rotation=60 if len(labels[-1]) > 2 else 0, fontsize="small")
    axes.set(xlabel=f"Zeros in a group of {text(check.subject.group)}", ylabel="Groups")
    axes.use_sticky_edges = False
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _finish(figure: Figure | SubFigure, check: Any) -> None:
    keys = [
        Patch(color=MODEL, label=f"Replicates (any intervals are {check.prob:.0%})"),
        Line2D([], [], color=DATA, marker="o", label="Data"),
        Line2D([], [], color=FAILED, marker="o", label="Failed"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(text(check.subject.heading), wrap=True)


def plot_group_zeros(check: Any) -> Figure:
    """Draw how many groups have each number of zeros."""
    figure, (axes,) = panels()
    _zeros_in_a_group(axes, check)
    _finish(figure, check)
    return figure


def plot_check(check: Any, figure: Figure | SubFigure | None) -> Figure | SubFigure:
    """Draw a histogram for each pooled statistic, and intervals for predictors and for cells."""
    single = [s for s in check.statistics if s.cell is None and s.column is None]
    by: dict[str | None, dict[str, list[Any]]] = {None: own} if (own := _curves(check)) else {}
    for statistic in check.statistics:
        if statistic.column is not None and not statistic.is_curve:
            by.setdefault(statistic.column, {}).setdefault(statistic.kind, []).append(statistic)
    lines = -(-(len(single) + bool(_bars(check))) // 3)
    heights = [1.3] * lines + [0.4 + 0.19 * max(map(len, kinds.values())) for kinds in by.values()]
    if figure is None:
        height = 0.8 + 0.6 * len(heights) + sum(heights)
        figure = plt.figure(figsize=(11, height), layout="constrained")
    grid = figure.subplots(len(heights), 3, squeeze=False, height_ratios=heights)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    for axes, statistic in zip(grid.flat, single, strict=False):
        _histogram(axes, check, statistic)
    if _bars(check):
        _zeros_in_a_group(grid.flat[len(single)], check)
    for line, kinds in zip(grid[lines:], by.values(), strict=True):
        for axes, statistics in zip(line, kinds.values(), strict=False):
            _intervals(axes, check, statistics, labelled=axes is line[0] or statistics[0].is_curve)
    for axes in grid.flat:
        if not axes.has_data():
            axes.remove()
    _finish(figure, check)
    return figure
