"""Predictions for the training rows or for new ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.design.frames import require_columns
from zeromass.design.new_rows import as_new_rows
from zeromass.design.rows import BLOCK_VALUES, Rows, blocks, whole_groups
from zeromass.errors import ModelError, check_choice, check_probability, in_words
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import with_spread
from zeromass.inference.settings import as_seed
from zeromass.inference.summary import (
    COLUMNS,
    as_table,
    explain_withheld,
    mixture_moments,
    summarise_draws,
)
from zeromass.parallel import in_threads
from zeromass.prediction.predictive import Predictive
from zeromass.prediction.widened import Widened
from zeromass.specification.specification import Specification

MOST_VALUES = 250_000_000
# What can be predicted, with its value for a row of no exposure.
_WITHOUT_EXPOSURE = {
    "mean": 0.0,
    "variance": 0.0,
    "prob_zero": 1.0,
    "prob_recorded_zero": 1.0,
    "prob_structural": np.nan,
    "mean_if_positive": np.nan,
    "var_if_positive": np.nan,
    "y": 0.0,
}

type _Source = Predictive | Widened


def check_size(n_draws: int, n_rows: int, remedy: str) -> None:
    """Refuse an array of draws by rows that is past the limit."""
    if n_draws * n_rows > MOST_VALUES:
        raise ModelError(
            f"{n_draws:,} draws of {n_rows:,} rows would take {8e-9 * n_draws * n_rows:.1f} GB, "
            f"and the limit is {8e-9 * MOST_VALUES:.0f} GB. {remedy}"
        )


def heavy_tail_causes(spec: Specification, rows: Rows) -> str:
    """Return the likely causes of a heavy tail in these rows' predictions, with their remedies."""
    unseen = [
        f"the {term.size:,} groups of {name!r}"
        for name, term in spec.group_effects.items()
        if name not in rows.codes or np.any(rows.codes[name] >= term.size)
    ]
    beyond = "a predictor lies far from the rows that inform it, as where all of them are zero"
    if not unseen:
        return f"It happens where {beyond}. Transform that predictor, or set a tighter prior."
    return (
        f"A new group's mean grows as exp(sd² / 2), and {in_words(unseen)} leave room for a large "
        f"sd. Predict for known groups, or give the sd a tighter prior. It also happens where "
        f"{beyond}."
    )


def frame_to_predict(spec: Specification, new: Any) -> pd.DataFrame:
    """Return the user's rows, or else the model's own."""
    if new is None:
        return spec.frame.iloc[spec.design.complete]
    return as_new_rows(new, spec.frame, spec.design)


@dataclass(frozen=True)
class Prediction:
    """A checked request. Rows that can't be predicted stay in place, as missing."""

    draws: Draws
    wide: Draws | None
    index: pd.Index
    rows: Rows
    unexposed: np.ndarray
    what: str
    seed: int

    @classmethod
    def check(
        cls, draws: Draws, wide: Draws | None, new: Any, what: str, seed: Any
    ) -> "Prediction":
        """Read the rows, or refuse them. Any ``wide`` draws set the spread."""
        check_choice("what", what, _WITHOUT_EXPOSURE)
        spec = draws.spec
        frame = frame_to_predict(spec, new)
        if what in ("y", "prob_recorded_zero"):
            require_columns(frame, spec.design.roles.recording_columns, f"what={what!r}")
        return cls(draws, wide, frame.index, *spec.design.encode(frame), what, as_seed(seed))

    def _blocks(
        self, compute: Callable[[_Source, Rows], np.ndarray], label: str | None = None
    ) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Return positions in the frame, with what is computed of their rows."""
        sets = filter(None, [self.draws, self.wide])
        sources = [Predictive(draws.sized_for(len(self.rows)), self.seed) for draws in sets]
        stream = (Widened(*sources) if self.wide else sources[0]).streams(self.rows)

        def predict(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = self.rows.take(block)
            return rows.position, compute(stream(block[0]), rows)

        process, every = self.draws.spec.likelihood.process, np.arange(len(self.rows))
        cuts = [every[block] for block in blocks(len(every), len(self.draws))]
        if process and process.time and process.group in self.rows.codes:
            cuts = whole_groups(self.rows.codes[process.group], BLOCK_VALUES // len(self.draws))
        return in_threads(predict, cuts, label)

    def _values(self, source: _Source, rows: Rows) -> np.ndarray:
        return source.simulate(rows) if self.what == "y" else source.evaluate(self.what, rows)

    def _summary(self, source: _Source, rows: Rows, prob: float) -> np.ndarray:
        is_outcome, is_bounded = self.what == "y", self.what.startswith("prob_")
        if isinstance(source, Widened) and not is_outcome:
            both = (summarise_draws(v, prob, not is_bounded) for v in source.both(self.what, rows))
            return with_spread(*(pd.DataFrame(own, columns=COLUMNS) for own in both)).to_numpy()
        summary = summarise_draws(self._values(source, rows), prob, not is_bounded, is_outcome)
        noisy = np.flatnonzero(~(summary[:, 1] > 0))
        if is_outcome and len(noisy) and not self.draws.spec.design.roles.recording:
            # Rare or heavy-tailed outcomes have exact moments at each draw, which vary far less.
            moments = (source.evaluate(k, rows.take(noisy)) for k in ("mean", "variance"))
            summary[noisy, :2] = mixture_moments(*moments)
        return summary

    def summary(self, prob: float, progress: bool) -> pd.DataFrame:
        """Return each row's posterior mean, sd, equal-tailed interval and median."""
        check_probability("prob", prob)
        certain = summarise_draws(np.full((2, 1), _WITHOUT_EXPOSURE[self.what]), prob)
        pieces = self._blocks(partial(self._summary, prob=prob), "Predicting" * progress)
        table = as_table(chain([(self.unexposed, certain)], pieces), self.index)
        explain_withheld(table, heavy_tail_causes(self.draws.spec, self.rows))
        return table

    def array(self, chains: xr.DataArray, draws: xr.DataArray) -> xr.DataArray:
        """Return every draw, by (chain, draw, row)."""
        remedy = "Use predict(), which summarises as it goes, or pass fewer rows at a time."
        check_size(count := len(self.wide or self.draws), len(self.index), remedy)
        result = np.full((count, len(self.index)), np.nan)
        result[:, self.unexposed] = _WITHOUT_EXPOSURE[self.what]
        for position, values in self._blocks(self._values):
            result[:, position] = values
        coords = {"chain": chains, "draw": draws, "row": self.index.to_flat_index().to_numpy()}
        shaped = result.reshape(len(chains), len(draws), len(self.index))
        return xr.DataArray(shaped, coords, ("chain", "draw", "row"), name=self.what)
