"""Predictions for the training rows or for new ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.design.rows import BLOCK_VALUES, Rows
from zeromass.errors import ModelError, check_probability, in_words
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import Robust, noted, with_spread
from zeromass.inference.summary import (
    COLUMNS,
    as_table,
    explain_withheld,
    mixture_moments,
    summarise_draws,
)
from zeromass.parallel import in_threads
from zeromass.prediction.joint import count_new, jointly
from zeromass.prediction.population import moments_of_mean
from zeromass.prediction.predictive import Predictive, row_blocks
from zeromass.prediction.quantities import QUANTITIES, split
from zeromass.prediction.selection import Selection
from zeromass.prediction.widened import Widened
from zeromass.specification.specification import Specification

MOST_VALUES = 250_000_000
# Tail probabilities to spend on a table, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_DRAWS = 5_000_000, 200
# The same for plain values. Draws that can't be made representative must be more.
_VALUES, _FEWEST_MATCHED, _FEWEST_PLAIN = 400_000_000, 640, 1000

type Source = Predictive | Widened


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
    if count_new(spec, rows):
        beyond = f"a row lies far from the fitted places or times, and where {beyond}"
    if not unseen:
        return f"It happens where {beyond}. Transform that predictor, or set a tighter prior."
    return (
        f"A new group's mean grows as exp(sd² / 2), and {in_words(unseen)} leave room for a large "
        f"sd. Predict for known groups, or give the sd a tighter prior. It also happens where "
        f"{beyond}."
    )


@dataclass(frozen=True)
class Prediction:
    """A checked request. Any ``wide`` draws set the spread."""

    draws: Draws
    wide: Draws | None
    selection: Selection
    what: str
    seed: int

    @property
    def is_outcome(self) -> bool:
        """Whether it is simulated at each draw, and not computed."""
        return self.what in ("y", "occupied")

    def thin(self, count: int) -> Prediction:
        """Return the same with at most so many draws."""
        wide = self.wide and self.wide.representative(count)
        return replace(self, draws=self.draws.representative(count), wide=wide)

    def within_budget(self, cost: int) -> tuple[Prediction, str]:
        """Return it with the draws that so many values each allow, and a sentence if not all."""
        tails = 0 if self.is_outcome else QUANTITIES[self.what].tails * len(self.selection.rows)
        fewest = _FEWEST_PLAIN if self.is_outcome or self.draws.spec.latent else _FEWEST_MATCHED
        count = min(max(fewest, _VALUES // max(cost, 1)), len(self.draws))
        if tails:
            count = min(count, max(_FEWEST_DRAWS, _BUDGET // tails))
        if count == len(self.draws):
            return self, ""
        return self.thin(count), (
            f"It uses {count:,} of the {len(self.draws):,} draws, which adds a Monte Carlo "
            f"error of up to {count**-0.5:.2f} sd to a mean."
        )

    def blocks[T](
        self, compute: Callable[[Source, Rows], T], label: str | None = None
    ) -> Iterable[tuple[np.ndarray, T]]:
        """Return blocks of the rows by number, with what is computed of them."""
        rows, sets = self.selection.rows, filter(None, [self.draws, self.wide])
        sources = [Predictive(d if d.compiled else d.sized_for(len(rows)), self.seed) for d in sets]
        stream = (Widened(*sources) if self.wide else sources[0]).streams(rows)

        def predict(block: np.ndarray) -> tuple[np.ndarray, T]:
            return block, compute(stream(block[0]), rows.take(block))

        # They then stay in the processor's cache. A quantile's search holds far more.
        size = BLOCK_VALUES // (10 if self.what == "quantile" else 3)
        return in_threads(predict, row_blocks(self.draws, rows, size), label)

    def jointly(self, label: str | None = None) -> Iterator[Prediction]:
        """Yield its draws in turn, with the rows' correlations. That may be just itself."""
        rows, both = self.selection.rows, filter(None, [self.draws, self.wide])
        if not count_new(self.draws.spec, rows):
            yield self
            return
        sets = [draws.sized_for(len(rows)) for draws in both]
        for (own, *wide), seed, (coded,) in jointly(sets, self.seed, [rows], label):
            selection = replace(self.selection, rows=coded)
            yield Prediction(own, next(iter(wide), None), selection, self.what, seed)

    def values(self, source: Source, rows: Rows) -> np.ndarray:
        """Return the quantity by (draw, row)."""
        if self.what == "occupied":
            return source.occupied(rows)
        return source.simulate(rows) if self.what == "y" else source.evaluate(self.what, rows)

    def _steadied(self, rows: Rows, source: Predictive, summary: np.ndarray) -> np.ndarray:
        """Replace a withheld mean at a new place or time by one with its noise integrated out."""
        spec, noisy = self.draws.spec, np.flatnonzero(np.isnan(summary[:, 1]))
        has_groups = spec.group_effects.keys() <= rows.codes.keys()
        if self.what == "mean" and has_groups and count_new(spec, some := rows.take(noisy)):
            setting = split(source.setting(some, draw_new=False))
            summary[noisy, :2] = mixture_moments(*moments_of_mean(source.draws, *setting))
        return summary

    def _summary(self, source: Source, rows: Rows, prob: float) -> np.ndarray:
        withhold = not self.what.startswith("prob_")
        # A quantile too is a value of y, and may be 0 in most draws.
        summarise = partial(summarise_draws, prob=prob, withhold=withhold)
        summarise = partial(summarise, is_outcome=self.what in ("y", "quantile"))
        if isinstance(source, Widened) and not self.is_outcome:
            both = map(summarise, source.both(self.what, rows))
            both = map(partial(self._steadied, rows), (source.own, source.wide), both, strict=True)
            return with_spread(*(pd.DataFrame(own, columns=COLUMNS) for own in both)).to_numpy()
        summary = summarise(self.values(source, rows))
        summary = summary if isinstance(source, Widened) else self._steadied(rows, source, summary)
        noisy = np.flatnonzero(~(summary[:, 1] > 0))
        if self.is_outcome and len(noisy) and not self.draws.spec.design.roles.recording:
            # Rare or heavy-tailed outcomes have exact moments at each draw, which vary far less.
            moments = (source.evaluate(k, rows.take(noisy)) for k in ("mean", "variance"))
            summary[noisy, :2] = mixture_moments(*moments)
        return summary

    def summary(self, prob: float, robust: Robust | None, progress: bool) -> pd.DataFrame:
        """Return each row's summary. Rows that can't be predicted stay in place, as missing."""
        check_probability("prob", prob)
        (some, note), selection = self.within_budget(len(self.selection.rows)), self.selection
        certain = summarise_draws(np.full((2, 1), QUANTITIES[self.what].unexposed), prob)
        found = some.blocks(partial(self._summary, prob=prob), "Predicting" * progress)
        pieces = ((selection.rows.position[block], summary) for block, summary in found)
        table = as_table(chain([(selection.unexposed, certain)], pieces), selection.frame.index)
        explain_withheld(table, heavy_tail_causes(self.draws.spec, selection.rows))
        return noted(table, f"{note} {robust or ''}".strip())

    def array(self, chains: xr.DataArray, draws: xr.DataArray) -> xr.DataArray:
        """Return every draw, by (chain, draw, row)."""
        selection, index = self.selection, self.selection.frame.index
        remedy = "Use predict(), which summarises as it goes, or pass fewer rows at a time."
        check_size(len(self.draws), len(index), remedy)
        result = np.full((len(self.draws), len(index)), np.nan)
        result[:, selection.unexposed] = QUANTITIES[self.what].unexposed
        at = 0
        for some in self.jointly():
            for block, values in some.blocks(some.values):
                result[at : at + len(values), selection.rows.position[block]] = values
            at += len(some.draws)
        coords = {"chain": chains, "draw": draws, "row": index.to_flat_index().to_numpy()}
        shaped = result.reshape(len(chains), len(draws), len(index))
        return xr.DataArray(shaped, coords, ("chain", "draw", "row"), name=self.what)
