"""What the figures share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

MODEL, LINE, DATA, FAILED = "#8fb8d8", "#2b6a99", "#1a1a1a", "#c8372d"


def text(label: Any) -> str:
    """Return a label from the data so that a $ in it is not read as mathematics."""
    return str(label).replace("$", r"\$")


def panels(count: int = 1, width: float = 5.0, height: float = 3.6) -> tuple[Figure, Any]:
    """Return a figure and its row of axes."""
    size = width * count, height
    figure, axes = plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)
    for one in np.ravel(axes):
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes[0]
