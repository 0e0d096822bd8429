"""Spells: runs of a group's consecutive times that are all zero, or that each have a positive."""

from dataclasses import dataclass

import numpy as np

from zeromass.design.periods import Periods
from zeromass.design.rows import summing

KINDS = "changes_of_state", "single_zero_spells", "longest_zero_spell", "longest_positive_spell"


@dataclass(frozen=True)
class Spells:
    """Counts them in whole data sets. A time without rows ends a spell."""

    periods: Periods

    def __call__(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Take values by (data set, row)."""
        periods, number = self.periods, np.arange(len(self.periods))
        zero = (y > 0).astype(float) @ summing(periods.of_row) == 0
        follows = (periods.rank > 0) & (periods.data["elapsed"] <= 1)
        changes = follows & (zero != np.roll(zero, 1, axis=1))
        length = 1 + number - np.maximum.accumulate(number * (changes | ~follows), axis=1)
        single = zero & changes & np.roll(changes, -1, axis=1)
        counts = changes.sum(axis=1), single.sum(axis=1)
        longest = ((length * kind).max(axis=1) for kind in (zero, ~zero))
        return dict(zip(KINDS, (*counts, *longest), strict=True))
