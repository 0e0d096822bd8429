"""Graphical checks: gather a fit's replicates and residuals, and hand them to the plots."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zeromass.checks.checking import check_draws, fitted_means, replicates
from zeromass.checks.residuals import loo_residuals
from zeromass.errors import ModelError, check_choice
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import Robust
from zeromass.plots import fit as plots
from zeromass.plots import intervals
from zeromass.plots.fields import plot_fields, plot_series
from zeromass.plots.panel import plot_group_zeros
from zeromass.prediction import fields, terms
from zeromass.prediction.predictive import Predictive

_BUDGET, _FEWEST, _MOST = 20_000_000, 100, 400
CAPTIONS = {
    "distribution": "The response against replicates.",
    "calibration": "Zeros against their predicted probability. The data should stay in the band.",
    "residuals": "Quantile residuals, each given the other rows. They should be standard normal.",
    "loo_pit": "Rows' places in their LOO predictions. The curve should stay in the band.",
}
_SCALE = "on the scale of the linear predictor, with 89% intervals."
TERMS = {
    "group_effects": (terms.group_effects, intervals.plot_caterpillars, f"Medians {_SCALE}"),
    "smooths": (terms.smooths, intervals.plot_smooths, f"Curves about their averages {_SCALE}"),
    "field": (fields.fields, plot_fields, "On the scale of the linear predictor."),
    "series": (fields.series, plot_series, f"Series about their averages {_SCALE}"),
}
_EXAMPLES = {"group_effects": "(1 | g)", "smooths": "s(x)", "field": "gp(x, y)", "series": "ar1(t)"}


@dataclass
class Figures:
    """Draws ``Fit.plot``'s figures, which share their residuals and replicates."""

    draws: Draws
    reported: tuple[Draws, Draws | None]
    robust: Robust | None
    seed: int

    def of_terms(self, kind: str) -> Figure | None:
        """Return the figure of one kind of latent term, if the model has any."""
        summarise, draw, note = TERMS[kind]
        tables = summarise(self.reported, 0.89)
        return draw(tables, f"{note} {self.robust or ''}".strip()) if tables else None

    @cached_property
    def _residuals(self) -> pd.DataFrame:
        return loo_residuals(self.draws, self.seed)

    @cached_property
    def _simulated(self) -> np.ndarray:
        count = int(np.clip(_BUDGET // len(self.draws.spec.copies()), _FEWEST, _MOST))
        return np.vstack(list(replicates(self.draws.thin(count), False, self.seed)))

    def draw(self, kind: str, group: Any = None) -> Figure:
        """Return one figure."""
        check_choice("kind", kind, [*CAPTIONS, "group_zeros", *TERMS])
        if kind in TERMS:
            if (figure := self.of_terms(kind)) is None:
                example = _EXAMPLES[kind]
                raise ModelError(f"This model has no {kind} to draw. Add a term such as {example}.")
            return figure
        draws, seed = self.draws, self.seed
        spec, copies = draws.spec, draws.spec.copies()
        if kind == "group_zeros":
            if group is None and spec.own_group is None:
                raise ModelError(
                    "This model has no grouping of its own. Name a column with group=."
                )
            check = check_draws(draws, seed, group)
            if lag := check.subject.lag:
                raise ModelError(
                    f"The predictor {lag!r} is an earlier response, which replicates hold fixed, "
                    "so their groups' zeros are not like the data's. See zeros_in_group in check()."
                )
            return plot_group_zeros(check)
        if kind == "loo_pit":
            return plots.plot_loo_pit(self._residuals["pit"].to_numpy())
        if kind == "residuals":
            residuals = self._residuals["residual"].to_numpy()
            return plots.plot_residuals(residuals, fitted_means(draws)[copies])
        y, simulated = spec.rows.y[copies], self._simulated
        if kind == "calibration":
            source, population = Predictive(draws.thin(20), seed), replace(spec.rows, codes={})
            predicted = source.evaluate("prob_recorded_zero", population).mean(axis=0)
            return plots.plot_calibration(predicted[copies], y, simulated)
        draw = plots.plot_rootogram if spec.likelihood.family.discrete else plots.plot_positives
        return draw(y, simulated, spec.design.roles.response_name)
