"""Predictions of a widened fit: the wide draws' spread, around the model's own means."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from zeromass.design.rows import Rows
from zeromass.inference.robust.result import keep_means
from zeromass.prediction.predictive import Predictive
from zeromass.prediction.quantities import bounds_of

_MOST_STEPS, _CLOSE_ENOUGH = 10, 1e-3


@dataclass(frozen=True)
class Widened:
    """Stands in for the ``Predictive`` of the wide draws. Both must have one seed."""

    own: Predictive
    wide: Predictive

    def streams(self, rows: Rows) -> Callable[[int], Widened]:
        """Return copies by number, as ``Predictive`` does."""
        own, wide = self.own.streams(rows), self.wide.streams(rows)
        return lambda number: Widened(own(number), wide(number))

    def both(self, quantity: str, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return a quantity by (draw, row) from the model's own draws, and from the wide ones."""
        own, wide = self.own.evaluate(quantity, rows), self.wide.evaluate(quantity, rows)
        stays_whole = quantity == "quantile" and self.own.draws.spec.likelihood.family.discrete
        return own, wide if stays_whole else keep_means(wide, own, bounds_of(quantity))

    def evaluate(self, quantity: str, rows: Rows) -> np.ndarray:
        """Return the second of those."""
        return self.both(quantity, rows)[1]

    def occupied(self, rows: Rows) -> np.ndarray:
        """Return drawn states, whose chances keep their means."""
        return self.wide.occupied(rows, self.evaluate("prob_occupied", rows))

    def simulate(self, rows: Rows) -> np.ndarray:
        """Return new outcomes, with each row's predictor offset so that its mean stays."""
        wanted, part = self.own.evaluate("mean", rows).mean(axis=0), rows.parts["mean"]
        for _ in range(_MOST_STEPS):  # One is enough where the mean is in proportion to exp(it).
            with np.errstate(all="ignore"):
                gap = np.log(wanted / self.wide.evaluate("mean", rows).mean(axis=0))
            gap[~np.isfinite(gap)] = 0
            part = replace(part, offset=gap if part.offset is None else part.offset + gap)
            rows = replace(rows, parts={**rows.parts, "mean": part})
            if np.abs(gap).max() < _CLOSE_ENOUGH:
                break
        return self.wide.simulate(rows)
