"""Predictions of a widened fit: the wide draws' spread, around the model's own means."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from zeromass.design.rows import Rows
from zeromass.inference.robust.result import keep_means
from zeromass.prediction.predictive import Predictive
from zeromass.priors.distributions import POSITIVE

_MOST_STEPS, _CLOSE_ENOUGH = 10, 1e-3


@dataclass(frozen=True)
class Widened:
    """Stands in for the ``Predictive`` of the wide draws. Both must have one seed."""

    own: Predictive
    wide: Predictive

    def streams(self, rows: Rows) -> Callable[[int], "Widened"]:
        """Return copies by number, as ``Predictive`` does."""
        own, wide = self.own.streams(rows), self.wide.streams(rows)
        return lambda number: Widened(own(number), wide(number))

    def both(self, quantity: str, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return a quantity by (draw, row) from the model's own draws, and from the wide ones."""
        own, bounds = self.own.evaluate(quantity, rows), POSITIVE
        bounds = (0.0, 1.0) if quantity.startswith("prob_") else bounds
        return own, keep_means(self.wide.evaluate(quantity, rows), own, bounds)

    def evaluate(self, quantity: str, rows: Rows) -> np.ndarray:
        """Return the second of those."""
        return self.both(quantity, rows)[1]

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
