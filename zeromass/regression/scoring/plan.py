"""Which effects to integrate out for a set of held-out units, and the scores that follow."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from zeromass.comparison.quadrature import UNTRUSTED_ERROR
from zeromass.design.groups import lies_within
from zeromass.design.rows import BLOCK_VALUES, Rows, number_distinct, summing
from zeromass.parallel import in_threads
from zeromass.regression.posterior import Draws
from zeromass.regression.scoring.nest import Level, Nest

_MOST_DIMENSIONS = 3
# A unit that holds this share of a group moves its effects too much for importance sampling.
_SMALL_GROUP = 1 / 30
_NODES_PER_DIMENSION = 20
_BLOCK_ROWS = 1500


@dataclass(frozen=True)
class Plan:
    """Held-out units of some rows, and the chain of groupings to take out of their scores.

    Attributes
    ----------
    unit, removed
        Each row's unit, and how many of its repeats the unit takes away.
    levels, partitions
        The chain, finest first, and each row's group at each level.
    doubtful
        The units that hold a whole level whose effects could not be integrated out.
    """

    rows: Rows
    unit: np.ndarray
    removed: np.ndarray
    levels: list[Level]
    partitions: list[np.ndarray]
    dimensions: int
    doubtful: np.ndarray

    @classmethod
    def make(
        cls, draws: Draws, rows: Rows, unit: np.ndarray, removed: np.ndarray, refitted: bool = False
    ) -> "Plan":
        """Choose the levels. With ``refitted``, the draws have not seen the units."""
        state = draws.spec.likelihood.state
        levels = [] if state is None else [Level(state.group, is_state=True)]
        finest_first = sorted(rows.codes, key=lambda group: -len(np.unique(rows.codes[group])))
        groups = [group for group in finest_first if draws.members(group)]
        inside = {g: lies_within(rows.codes[g], unit) & (removed == rows.repeats) for g in groups}
        dimensions, doubtful = 0, np.zeros(unit.max() + 1, bool)
        for group in sorted(groups, key=lambda group: not inside[group].any()):
            if not inside[group].any() and (
                dimensions or refitted or not _small(rows, group, unit, removed)
            ):
                continue
            codes, width = rows.codes[group], len(draws.members(group))
            finer = [lies_within(codes, rows.codes[level.group]).all() for level in levels]
            coarser = [lies_within(rows.codes[level.group], codes).all() for level in levels]
            if dimensions + width <= _MOST_DIMENSIONS and np.all(np.logical_or(finer, coarser)):
                levels.insert(len(levels) - sum(finer), Level(group))
                dimensions += width
            else:
                doubtful[unit[inside[group]]] = True
        partitions = [rows.codes[level.group] for level in levels]
        return cls(rows, unit, removed, levels, partitions, dimensions, doubtful)

    @property
    def n_units(self) -> int:
        """The number of units."""
        return int(self.unit.max()) + 1

    @property
    def evaluations(self) -> int:
        """About how many row evaluations one draw costs."""
        return len(self.rows) * _NODES_PER_DIMENSION**self.dimensions

    def _row_blocks(self, n_draws: int) -> list[np.ndarray]:
        """Cut the rows so that no unit and no group is split."""
        linked = self.unit
        if self.levels:
            top = summing(self.partitions[-1])
            shared = summing(self.unit).T @ top
            graph = sparse.block_array([[None, shared], [shared.T, None]])
            linked = connected_components(graph, directed=False)[1][self.unit]
        elif self.n_units == len(self.rows):  # In order of y, a block shares the Tweedie's table.
            linked = np.argsort(np.argsort(self.rows.y, kind="stable"))
        size = max(_BLOCK_ROWS if self.levels else 0, 4 * BLOCK_VALUES // n_draws)
        block = (np.cumsum(np.bincount(linked)) // size)[linked]
        return list(pd.Series(block).groupby(block).indices.values())

    def over_nests[T](
        self, function: Callable[[np.ndarray, Nest], T], n_draws: int, label: str | None = None
    ) -> Iterable[T]:
        """Apply a function to each block of units and what scores it, in threads."""

        def apply(block: np.ndarray) -> T:
            units, local = np.unique(self.unit[block], return_inverse=True)
            codes = [partition[block] for partition in self.partitions]
            rows = self.rows.take(block)
            return function(units, Nest(rows, local, self.removed[block], self.levels, codes))

        return in_threads(apply, self._row_blocks(n_draws), label)

    def scores[T](
        self,
        draws: Draws,
        reduce: Callable[[np.ndarray, np.ndarray, np.ndarray], T],
        label: str | None = None,
    ) -> Iterable[tuple[np.ndarray, T, np.ndarray]]:
        """Return blocks of units, what ``reduce`` makes of them, and whether to distrust them.

        It gets the units, and their log probabilities by (draw, unit) twice: of y, and of all
        that was fitted, which may be more.
        """
        draws = draws.sized_for(self.evaluations)

        def score(units: np.ndarray, nest: Nest) -> tuple[np.ndarray, T, np.ndarray]:
            of_y = nest.scores(draws)
            fitted = nest.scores(draws, "joint") if draws.spec.design.roles.observed else of_y
            distrusted = self.doubtful[units] | (nest.errors > UNTRUSTED_ERROR)
            return units, reduce(units, of_y, fitted), distrusted

        return self.over_nests(score, len(draws), label)

    def alone(self, units: np.ndarray) -> "Plan":
        """Return a plan that scores each of these units given none of the others.

        Each gets its own copy of the remaining rows of its groups. Those are numbered after the
        units, and their scores mean nothing.
        """
        held = np.flatnonzero(np.isin(self.unit, units))
        number = np.searchsorted(units, self.unit[held])
        remaining = self.rows.repeats.copy()
        remaining[held] -= self.removed[held]
        context = pd.DataFrame({"row": [], "copy": []}, dtype=int)
        if self.levels:
            top = self.partitions[-1]
            touched = pd.DataFrame({"top": top[held], "copy": number}).drop_duplicates()
            kept = np.flatnonzero(remaining > 0)
            context = touched.merge(pd.DataFrame({"top": top[kept], "row": kept}))
        source, copy = np.append(held, context["row"]), np.append(number, context["copy"])
        repeats = np.append(self.removed[held], remaining[context["row"]])
        unit = np.append(number, len(units) + context["copy"])
        return replace(
            self,
            rows=replace(self.rows.take(source), repeats=repeats),
            unit=unit,
            removed=repeats * (unit < len(units)),
            partitions=[
                number_distinct([p[source], copy], len(source))[0] for p in self.partitions
            ],
            doubtful=np.zeros(2 * len(units), bool),
        )


def _small(rows: Rows, group: str, unit: np.ndarray, removed: np.ndarray) -> bool:
    """Say whether a tenth or more of the rows are in a piece that is a fair share of its group."""
    codes = rows.codes[group]
    piece = number_distinct([codes, unit], len(rows))[0]
    share = np.bincount(piece, removed)[piece] / np.bincount(codes, rows.repeats)[codes]
    return bool(np.mean(share >= _SMALL_GROUP) >= 0.1)
