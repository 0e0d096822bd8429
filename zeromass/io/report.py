"""One self-contained HTML page."""

import os
from base64 import b64encode
from importlib.metadata import version
from importlib.resources import files
from io import BytesIO
from typing import Any

import jinja2
import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from zeromass.checks.checking import check_draws
from zeromass.checks.figures import CAPTIONS, Figures
from zeromass.inference.posterior import Draws
from zeromass.io.files import target_path, write_atomically
from zeromass.priors.resolution import prior_table
from zeromass.specification.description import describe, title


def _embedded(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    plt.close(figure)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def write_report(
    path: str | os.PathLike[str], draws: Draws, seed: int, group: Any, by: Any, **tables: Any
) -> None:
    """Write the page, with a fit's ``diagnostics``, ``summary`` and ``robust``. All is escaped."""
    spec, target = draws.spec, target_path(path)
    check, source = check_draws(draws, seed, group, by), Figures(draws, seed)
    figures: dict[str, Any] = {"Each statistic of the data against its replicates.": check.plot()}
    figures |= {caption: source.draw(kind) for kind, caption in CAPTIONS.items()}
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(template).render(
        figures={caption: _embedded(figure) for caption, figure in figures.items()},
        title=f"{spec.design.roles.response_name}: {title(spec)}",
        description=describe(spec),
        check=check,
        priors=prior_table(spec.priors),
        version=version("zeromass"),
        **tables,
    )
    write_atomically(target, lambda draft: draft.write_text(page, encoding="utf-8"))
