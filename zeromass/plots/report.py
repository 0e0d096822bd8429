"""One self-contained HTML page."""

from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO
from typing import Any

import jinja2
import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def _embedded(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    plt.close(figure)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def render(figures: Mapping[str, Figure], **content: Any) -> str:
    """Return the page. Everything in it is escaped."""
    source = (files(__package__) / "report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        source
    )
    return template.render(
        figures={caption: _embedded(f) for caption, f in figures.items()}, **content
    )
