"""Predictions for the training rows or for new ones."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.design.frames import as_frame, require_columns
from zeromass.design.rows import Rows, blocks
from zeromass.errors import FitWarning, ModelError, check_choice, check_probability, listing
from zeromass.parallel import in_threads
from zeromass.regression.posterior import Draws
from zeromass.regression.predictive import Predictive
from zeromass.regression.settings import as_seed
from zeromass.regression.specification import Specification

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


def check_size(n_draws: int, n_rows: int, remedy: str) -> None:
    """Refuse an array of draws by rows that is past the limit."""
    if n_draws * n_rows > MOST_VALUES:
        raise ModelError(
            f"{n_draws:,} draws of {n_rows:,} rows would take {8e-9 * n_draws * n_rows:.1f} GB, "
            f"and the limit is {8e-9 * MOST_VALUES:.0f} GB. {remedy}"
        )


def _summary(values: np.ndarray, prob: float) -> np.ndarray:
    ordered = np.array(values.T, order="C")
    ordered.sort(axis=1)
    # Order statistics, so that an interval for y ends on values that y can take.
    tail, mean = int((1 - prob) / 2 * len(values)), ordered.mean(axis=1)
    lower, upper = ordered[:, tail].copy(), ordered[:, -1 - tail].copy()
    ordered -= mean[:, None]
    sd = np.sqrt(np.vecdot(ordered, ordered) / (len(values) - 1))
    return np.transpose([mean, sd, lower, upper])


def _table(pieces: Iterable[tuple[Any, np.ndarray]], index: pd.Index) -> pd.DataFrame:
    table = np.full((len(index), 4), np.nan)
    for position, summary in pieces:
        table[position] = summary
    return pd.DataFrame(table, index=index, columns=["mean", "sd", "lower", "upper"])


def summarise(
    pieces: Iterable[tuple[Any, np.ndarray]], index: pd.Index, prob: float
) -> pd.DataFrame:
    """Return the mean, sd and interval, from positions and their values by (draw, position)."""
    check_probability("prob", prob)
    return _table(((position, _summary(values, prob)) for position, values in pieces), index)


def warn_of_wild_means(table: pd.DataFrame, n_draws: int) -> None:
    """Warn of posterior means that a few enormous draws have set."""
    outside = (table["mean"] > table["upper"]) | (table["mean"] < table["lower"])
    wild = outside & (table["sd"] > 0.25 * np.sqrt(n_draws) * table["mean"].abs())
    if wild.any() and n_draws >= 100:
        warnings.warn(
            f"A few enormous draws set the mean and sd of {listing(table.index[wild], 5)}, so use "
            "lower and upper there. The model is extrapolating, as when an amount's smooth runs "
            "over rows that are all zero. Transform that predictor, or set a tighter prior.",
            FitWarning,
            stacklevel=4,
        )


def frame_to_predict(spec: Specification, new: Any) -> pd.DataFrame:
    """Return the user's rows, or else the model's own."""
    return spec.frame.iloc[spec.design.complete] if new is None else as_frame(new, "new")


@dataclass(frozen=True)
class Prediction:
    """A checked request. Rows that can't be predicted stay in place, as missing."""

    draws: Draws
    index: pd.Index
    rows: Rows
    unexposed: np.ndarray
    what: str
    seed: int

    @classmethod
    def check(cls, draws: Draws, new: Any, what: str, seed: Any) -> "Prediction":
        """Read the rows, or refuse them."""
        check_choice("what", what, _WITHOUT_EXPOSURE)
        spec = draws.spec
        frame = frame_to_predict(spec, new)
        if what in ("y", "prob_recorded_zero"):
            require_columns(frame, spec.design.roles.recording_columns, f"what={what!r}")
        return cls(draws, frame.index, *spec.design.encode(frame), what, as_seed(seed))

    def _blocks(
        self, reduce: Callable[[np.ndarray], np.ndarray], label: str | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield positions in the frame, and what ``reduce`` makes of values by (draw, row)."""
        stream = Predictive(self.draws.sized_for(len(self.rows)), self.seed).streams(self.rows)

        def predict(block: slice) -> tuple[np.ndarray, np.ndarray]:
            rows, own = self.rows.take(block), stream(block.start)
            values = own.simulate(rows) if self.what == "y" else own.evaluate(self.what, rows)
            return rows.position, reduce(values)

        yield self.unexposed, reduce(np.full((2, 1), _WITHOUT_EXPOSURE[self.what]))
        yield from in_threads(predict, blocks(len(self.rows), len(self.draws)), label)

    def summary(self, prob: float, progress: bool) -> pd.DataFrame:
        """Return each row's posterior mean, sd and equal-tailed interval."""
        check_probability("prob", prob)
        pieces = self._blocks(partial(_summary, prob=prob), "Predicting" * progress)
        table = _table(pieces, self.index)
        if self.what != "y" and not self.what.startswith("prob_"):
            warn_of_wild_means(table, len(self.draws))
        return table

    def array(self, chain: xr.DataArray, draw: xr.DataArray) -> xr.DataArray:
        """Return every draw, by (chain, draw, row)."""
        remedy = "Use predict(), which summarises as it goes, or pass fewer rows at a time."
        check_size(len(self.draws), len(self.index), remedy)
        result = np.full((len(self.draws), len(self.index)), np.nan)
        for position, values in self._blocks(np.asarray):
            result[:, position] = values if len(values) == len(result) else values[0]
        coords = {"chain": chain, "draw": draw, "row": self.index.to_flat_index().to_numpy()}
        shaped = result.reshape(len(chain), len(draw), len(self.index))
        return xr.DataArray(shaped, coords, ("chain", "draw", "row"), name=self.what)
