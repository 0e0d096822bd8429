"""Which rows share a zero state: those of one group at one time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zeromass.design.rows import number_distinct, whole_groups


@dataclass(frozen=True, eq=False)
class Periods:
    """The pairs of a group and a time that have rows. A group's are numbered in order of time.

    Attributes
    ----------
    of_row, first_row
        Each row's period, and each period's first row.
    group, time
        Those of each period. Without times, each group is one period.
    """

    of_row: np.ndarray
    first_row: np.ndarray
    group: np.ndarray
    time: np.ndarray | None

    @classmethod
    def of(cls, group: np.ndarray, time: np.ndarray | None) -> Periods:
        """Return the periods of rows with these groups and times."""
        keys = [group] if time is None else [time, group]
        codes, first = number_distinct(keys, len(group))
        first = first[order := np.lexsort([key[first] for key in keys])]
        time = None if time is None else time[first]
        return cls(np.argsort(order)[codes], first, group[first], time)

    def __len__(self) -> int:
        return len(self.group)

    def all_zero(self, y: np.ndarray) -> np.ndarray:
        """Say which periods have no positive."""
        return np.bincount(self.of_row, y > 0) == 0

    @cached_property
    def rank(self) -> np.ndarray:
        """How many of its group's periods come before each."""
        return np.arange(len(self)) - np.searchsorted(self.group, self.group)

    @cached_property
    def steps(self) -> list[np.ndarray]:
        """The groups' second periods, then their third ones, and so on."""
        return [] if self.time is None else whole_groups(self.rank, 1)[1:]

    @cached_property
    def data(self) -> dict[str, np.ndarray]:
        """Each period's ``time``, and how much has ``elapsed`` since the one before."""
        if self.time is None:
            return {}
        return {"time": self.time, "elapsed": np.where(self.rank, np.diff(self.time, prepend=0), 1)}
