"""The screen of a response against the Tweedie."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from zeromass.errors import DataError
from zeromass.plots.style import panels, text


def plot_screen(table: pd.DataFrame, implied: pd.DataFrame, measures: dict[str, str]) -> Figure:
    """Draw each measure's curve in p. One Tweedie fits if the dots lie at the same p."""
    if implied.empty:
        raise DataError("There is nothing to draw: no cell has both zeros and enough positives.")
    figure, row = panels(len(measures))
    cells = implied.index.unique("cell")
    for axes, (name, title) in zip(row, measures.items(), strict=True):
        for cell in cells:
            curve, observed = implied.loc[cell, name].loc[:1.95], table.at[cell, name]
            (line,) = axes.plot(curve, label=f" {text(cell)}")
            axes.axhline(observed, color=line.get_color(), linestyle=":", linewidth=1)
            axes.plot(table.at[cell, f"p_from_{name}"], observed, "o", color=line.get_color())
        axes.set(xlabel="p", title=title, yscale="log", xlim=(1, 2))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter("")
    if 1 < len(cells) <= 12:
        keys = row[0].get_legend_handles_labels()
        figure.legend(*keys, loc="outside right center", frameon=False)
    note = (
        "Curves: a Tweedie with the data's share of zeros. Dots: the data. One Tweedie "
        "has both dots at one p."
    )
    figure.supxlabel(note, fontsize="small")
    return figure
