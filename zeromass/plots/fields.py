"""Maps of fields, and series along their times."""

from itertools import groupby
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from zeromass.plots.intervals import add_note
from zeromass.plots.style import LINE, MODEL, panels, text

_MOST_COLUMNS, _INCHES = 5, 2.5


def _draw_term(figure: Any, maps: list[tuple[str, pd.DataFrame]], rows: int, width: int) -> None:
    """Draw the means on one scale of colours, and then the sds on another."""
    every = pd.concat([table for _, table in maps])
    top = every["mean"].abs().max()
    scales = {"mean": ("RdBu_r", -top, top), "sd": ("viridis", 0, every["sd"].max())}
    figure.suptitle(text(maps[0][0].partition("\n")[0]))
    shape = (1, 2) if len(maps) == 1 else (2 * rows, width)
    cells = figure.subplots(*shape, sharex=True, sharey=True).reshape(2, -1)
    for own, (column, (colours, low, high)) in zip(cells, scales.items(), strict=True):
        for axes, (title, table) in zip(own, maps, strict=False):
            grid = table[column].unstack(0)
            mesh = axes.pcolormesh(
                grid.columns, grid.index, grid, cmap=colours, vmin=low, vmax=high
            )
            axes.set_title(text(title.partition("\n")[2]), fontsize="medium")
            axes.set(xlabel=text(grid.columns.name), ylabel=text(grid.index.name), aspect="equal")
            axes.tick_params(labelsize="small")
            axes.locator_params(nbins=3)
            axes.label_outer()
        for axes in own[len(maps) :]:
            axes.set_visible(False)
        figure.colorbar(mesh, ax=own, label=column, shrink=0.8)


def plot_fields(tables: dict[str, pd.DataFrame], note: str) -> Figure:
    """Map each field's mean and sd. A title is its term's name, and on a second line its copy's."""
    terms = [list(own) for _, own in groupby(tables.items(), lambda item: item[0].split("\n")[0])]
    width = min(max(map(len, terms)), _MOST_COLUMNS)
    rows = [-(-len(maps) // width) for maps in terms]
    heights = [1.7 if len(maps) == 1 else 2 * n for maps, n in zip(terms, rows, strict=True)]
    size = _INCHES * max(width + 0.4, 4), _INCHES * 0.9 * sum(heights) + 0.4
    figure = plt.figure(figsize=size, layout="constrained")
    pieces = figure.subfigures(len(terms), 1, squeeze=False, height_ratios=heights)
    for piece, maps, count in zip(pieces.flat, terms, rows, strict=True):
        _draw_term(piece, maps, count, width)
    add_note(figure, note)
    return figure


def plot_series(tables: dict[str, pd.DataFrame], note: str) -> Figure:
    """Draw each series with its band."""
    figure, every = panels(len(tables), 9, 2.8, most=1)
    for axes, (title, table) in zip(every, tables.items(), strict=True):
        times = table.index
        if isinstance(times, pd.TimedeltaIndex):
            times = pd.Index(times.total_seconds() / 3600, name=f"{times.name}, in hours")
        axes.fill_between(times, table["lower"], table["upper"], color=MODEL, lw=0)
        axes.plot(times, table["mean"], color=LINE, lw=1.5 if len(table) < 300 else 0.5)
        axes.axhline(0, color=LINE, linestyle=":")
        axes.set(title=text(title.replace("\n", ", ")), xlabel=text(times.name))
        if isinstance(times, pd.DatetimeIndex):
            axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        elif times.dtype.kind == "i":
            axes.locator_params(axis="x", integer=True)
    add_note(figure, note)
    return figure
