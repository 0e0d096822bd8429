"""One self-contained HTML page."""

import os
from base64 import b64encode
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from io import BytesIO
from typing import Any

import jinja2
import matplotlib.pyplot as plt

from zeromass.checks.checking import check_draws
from zeromass.checks.figures import CAPTIONS, TERMS, Figures
from zeromass.errors import ModelError, ZeromassError
from zeromass.io.files import target_path, write_atomically
from zeromass.parallel import shown
from zeromass.prediction.contrasts import Contrasts
from zeromass.prediction.effect import Effect
from zeromass.prediction.scales import SCALES
from zeromass.prediction.terms import r_squared
from zeromass.priors.resolution import prior_table
from zeromass.specification.description import describe, title

_MOST_EFFECTS, _MOST_LEVELS, _EFFECT_DRAWS = 12, 50, 1000


def _embedded(figure: Any) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    plt.close(figure)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def _effect(source: Figures, column: str) -> dict[str, Any]:
    """Return a predictor's effect with its figure, or why it has none. A factor's is a ratio."""
    draws, wide = (own and own.thin(_EFFECT_DRAWS) for own in source.reported)
    asked = {"what": "mean", "scale": "ratio", "pairwise": False, "progress": False}
    asked |= {"at": None, "by": None, "new": None, "seed": source.seed}
    try:
        request = Contrasts.check(source.draws.spec, column, None, **asked)
        if len(request.labels) >= _MOST_LEVELS:
            raise ModelError(f"It has {len(request.levels):,} levels. See fit.effect({column!r}).")
        if not request.is_discrete:  # A ratio to a curve's lowest point can be any size.
            request = replace(request, scale=SCALES["difference"])
        effect = Effect(draws, wide, None, request, 0.89)  # type: ignore[arg-type]
        return {"sections": effect.sections, "figure": _embedded(effect.plot())}
    except ZeromassError as error:
        return {"sections": [f"{column}: {error}"], "figure": None}


def write_report(
    path: str | os.PathLike[str],
    source: Figures,
    group: Any,
    by: Any,
    progress: bool,
    **tables: Any,
) -> None:
    """Write the page, with a fit's ``diagnostics`` and ``summary``. All is escaped."""
    spec, target = source.draws.spec, target_path(path)
    check = check_draws(source.draws, source.seed, group, by, progress=progress)
    columns = [column.name for column in spec.design.columns]
    some = columns[:_MOST_EFFECTS]
    effects = [_effect(source, name) for name in shown(some, "Effects" * progress, len(some))]
    figures = {"Each statistic of the data against its replicates.": _embedded(check.plot())}
    for kind in shown(CAPTIONS, "Drawing" * progress, len(CAPTIONS)):
        figures[CAPTIONS[kind]] = _embedded(source.draw(kind))
    terms = {kind.replace("_", " ").capitalize(): source.of_terms(kind) for kind in TERMS}
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(template).render(
        figures=figures,
        effects=effects,
        other_effects=columns[_MOST_EFFECTS:],
        terms={name: _embedded(figure) for name, figure in terms.items() if figure},
        r_squared=r_squared(source.reported, 0.89, source.seed, progress),
        robust=source.robust,
        title=f"{spec.design.roles.response_name}: {title(spec)}",
        description=describe(spec),
        check=check,
        priors=prior_table(spec.priors),
        version=version("zeromass"),
        **tables,
    )
    write_atomically(target, lambda draft: draft.write_text(page, encoding="utf-8"))
