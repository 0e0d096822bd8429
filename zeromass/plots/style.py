"""What the figures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

MODEL, LINE, DATA, FAILED = "#8fb8d8", "#2b6a99", "#1a1a1a", "#c8372d"


def text(label: Any) -> str:
    """Return a label from the data so that a $ in it is not read as mathematics."""
    return str(label).replace("$", r"\$")


def panels(
    count: int = 1, width: float = 5.0, height: float = 3.6, most: int = 10
) -> tuple[Figure, Any]:
    """Return a figure and its axes, with at ``most`` so many to a row."""
    rows, columns = -(-count // most), min(count, most)
    figure = plt.figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes
