"""The curve of an average effect."""

import pandas as pd
from matplotlib.figure import Figure

from zeromass.plots.intervals import add_legend, add_note, centre_of, draw_series
from zeromass.plots.style import panels, text


def plot_curve(
    curve: pd.DataFrame, response: str, discrete: bool, prob: float, widened: object
) -> Figure:
    """Draw a quantity, or else the mean, its occurrence and its amount."""
    titles = {
        "mean": f"Mean {response}",
        "prob_positive": "Share above 0",
        "mean_if_positive": "Mean if above 0",
    }
    quantities, centre = curve.index.unique("what"), centre_of(curve)
    figure, row = panels(len(quantities), width=3.7 if len(quantities) > 1 else 6, height=3.6)
    for axes, what in zip(row, quantities, strict=True):
        draw_series(axes, curve.xs(what, level=0), centre, not discrete)
        axes.set_title(text(titles.get(what, f"{what} of {response}")))
    add_legend(figure, row[0], curve.index.names[1:-1])
    note = f"Averaged over the rows: posterior {centre}s, with {prob:.0%} intervals"
    add_note(figure, f"{note}. {widened}" if widened else note)
    return figure
