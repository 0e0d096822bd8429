"""Latent series over whole steps of time: an AR(1) and a random walk."""

import numpy as np
import pandas as pd

from zeromass.design.calls import Call
from zeromass.errors import DataError
from zeromass.latent.sequential.process import COPY, TIME, Process, keyword_column


class AR1(Process):
    """A stationary series, or with ``by`` independent ones that share their sd and correlation."""

    function = "ar1"
    usage = "It takes a column of times and, if you like, one of series: ar1(t) or ar1(t, by=g)."
    rho_spacing = 0.1

    @classmethod
    def accepts(cls, call: Call) -> bool:
        return list(call.arguments) in ([0], [0, "by"])

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        self.copies = keyword_column(call, frame)
        self.learn_time(call.column(0), frame, self.is_walk)
        self.learn_points(frame)
        if self.copies is not None and self.size == len(self.copies):
            raise DataError(
                f"No level of {self.copies.name!r} has rows at two values of {self.time!r}, so "
                f"{self.name} has no series to follow. Drop by=, or name a coarser column."
            )

    def choose_parents(self, given: np.ndarray, points: np.ndarray, joint: bool) -> np.ndarray:
        """Return the nearest time on each side, which is all that matters of the others."""
        both = np.vstack([given, points])
        order = np.lexsort([both[:, TIME], both[:, COPY]])
        number = pd.Series(order, dtype=float)
        known = number.where(order < len(given)).groupby(copies := both[order, COPY])
        before = number.groupby(copies).shift() if joint else known.ffill()
        found = np.nan_to_num(np.column_stack([before, known.bfill()]), nan=-1).astype(np.intp)
        return found[np.argsort(order)[len(given) :]]

    @property
    def labels(self) -> pd.Index:
        assert self.clock is not None
        times = self.clock.labels(self.points[:, TIME])
        if self.copies is not None:
            copies = self.copies.labels[self.points[:, COPY].astype(np.intp)]
            times = copies.astype(str) + ", " + times.astype(str)
        return times.rename("time")


class RandomWalk(AR1):
    """Independent steps, of which the first leads to the first fitted time."""

    function = "rw"
    usage = AR1.usage.replace("ar1(", "rw(")
    is_walk = True
