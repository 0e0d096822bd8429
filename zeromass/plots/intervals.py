"""Estimates with their intervals: along a number as a band, or else level by level."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zeromass.plots.style import LINE, MODEL, panels, text

_MOST_TICKS, _MOST_SERIES = 40, 10


def centre_of(table: pd.DataFrame) -> str:
    """Return the column that has an estimate for every row."""
    return "median" if table["mean"].isna().any() else "mean"


def _named(label: Any) -> str:
    return text(", ".join(map(str, label)) if isinstance(label, tuple) else label)


def draw_series(axes: Axes, table: pd.DataFrame, centre: str, continuous: bool) -> None:
    """Draw a table along the last level of its index, with a series for each of the others."""
    x, outer = table.index.get_level_values(-1), list(range(table.index.nlevels - 1))
    levels = pd.unique(x)
    series = list(table.groupby(table.index.droplevel(-1), sort=False)) if outer else [("", table)]
    for number, (label, own) in enumerate(series):
        line = colormaps["tab10"](number % 10) if outer else LINE
        band = {"color": line, "alpha": 0.3} if outer else {"color": MODEL}
        place = own.index.get_level_values(-1)
        if continuous:
            axes.fill_between(place, own["lower"], own["upper"], lw=0, **band)
        else:
            place = pd.Index(levels).get_indexer(place) + 0.7 * ((number + 0.5) / len(series) - 0.5)
            width = float(np.clip(150 / len(table), 1, 6))
            axes.vlines(place, own["lower"], own["upper"], linewidth=width, **band)
        style = "-" if continuous else "o"
        axes.plot(
            place, own[centre], style, color=line, ms=6 - 3 * (len(table) > 15), label=_named(label)
        )
    if not continuous:
        ticks = np.arange(len(levels))[:: -(-len(levels) // _MOST_TICKS)]
        labels = list(map(text, levels[ticks]))
        axes.set_xticks(ticks, labels, rotation=90 * (len("  ".join(labels)) > 36))
        axes.set_xlim(-0.5, len(levels) - 0.5)
    axes.set_xlabel(text(x.name or ""))


def add_legend(figure: Figure, axes: Axes, names: list[Any]) -> None:
    """Name the series, if there are several and their colours tell them apart."""
    handles = axes.get_lines()
    if names and len(handles) <= _MOST_SERIES:
        labels, title = [str(line.get_label()) for line in handles], _named(tuple(names))
        figure.legend(handles, labels, loc="outside right upper", title=title, frameon=False)


def add_note(figure: Figure, note: str) -> None:
    """Write a note beneath the figure."""
    if note:
        figure.supxlabel(text(note), fontsize="small", wrap=True)


def plot_intervals(table: pd.DataFrame, title: str, note: str) -> Figure:
    """Draw a table of totals, along the level of its index that has most values."""
    if (index := table.index).nlevels > 1:
        order = np.argsort(index.levshape, kind="stable").tolist()
        table = table.reorder_levels(order).sort_index()
    x = table.index.get_level_values(-1)
    figure, (axes,) = panels(width=7, height=4.2)
    continuous = x.dtype.kind in "iuf" and x.nunique() > 5
    draw_series(axes, table, centre_of(table), continuous)
    if continuous and x.nunique() <= _MOST_TICKS:
        for line in axes.get_lines():
            line.set(marker="o", markersize=4)
    if continuous and x.dtype.kind != "f":
        axes.locator_params(axis="x", integer=True)
    axes.set(title=text(title), ylim=(0 if table["lower"].min() >= 0 else None, None))
    add_legend(figure, axes, table.index.names[:-1])
    add_note(figure, note)
    return figure


def plot_caterpillars(tables: dict[str, pd.DataFrame], note: str) -> Figure:
    """Draw each set of group effects, in order of size."""
    longest = max(map(len, tables.values()))
    figure, every = panels(len(tables), 4.5, 1.8 + 0.13 * min(longest, _MOST_TICKS), most=3)
    for axes, (name, table) in zip(every, tables.items(), strict=True):
        table, place = table.sort_values("median"), np.arange(len(table))
        axes.axvline(0, color=LINE, linestyle=":")
        few = len(table) <= _MOST_TICKS
        axes.hlines(place, table["lower"], table["upper"], color=MODEL, linewidth=4 if few else 1)
        axes.plot(table["median"], place, "o", color=LINE, ms=4 if few else 1.5)
        if few:
            axes.set_yticks(place, list(map(text, table.index)), fontsize="small")
        axes.set(title=text(name), ylabel="" if few else text(f"{table.index.name}, by rank"))
    add_note(figure, note)
    return figure


def plot_smooths(tables: dict[str, pd.DataFrame], note: str) -> Figure:
    """Draw each smooth with its band."""
    figure, every = panels(len(tables), 4.5, most=3)
    for axes, (name, table) in zip(every, tables.items(), strict=True):
        draw_series(axes, table, "mean", continuous=True)
        axes.axhline(0, color=LINE, linestyle=":")
        axes.set_title(text(name))
    add_note(figure, note)
    return figure
