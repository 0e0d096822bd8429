"""Held-out units, the effects to integrate out for each, and the scores that follow."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from zeromass.comparison.levels import dimensions, nested_levels, takes_large_share, varying_groups
from zeromass.comparison.marginal import Level, Marginal
from zeromass.comparison.own_values import OWN_VALUES, Integrated, OwnValues
from zeromass.comparison.quadrature import UNTRUSTED_ERROR
from zeromass.design.groups import lies_within
from zeromass.design.rows import BLOCK_VALUES, WEIGHT, Rows, number_distinct, summing, whole_groups
from zeromass.inference.posterior import Draws
from zeromass.parallel import in_threads
from zeromass.specification.specification import Specification

_NODES_PER_DIMENSION = 20
_BLOCK_ROWS = 1500

type _Reduction[T] = Callable[[np.ndarray, np.ndarray, np.ndarray], T]


@dataclass(frozen=True)
class Plan:
    """Held-out units of some rows, and the nested groupings to take out of their scores.

    Attributes
    ----------
    unit, removed
        Each row's unit, and how many of its repeats the unit takes away.
    levels, partitions
        The groupings, finest first, and each row's group at each level.
    not_integrated
        The units that hold a whole level whose effects could not be integrated out.
    needs_integral
        The rows whose units need the integrals, by default all. Groups that no such unit
        touches keep their effects as drawn.
    own_values
        What the last level stands for, if it is that of fields, series and areal effects.
    """

    rows: Rows
    unit: np.ndarray
    removed: np.ndarray
    levels: list[Level]
    partitions: list[np.ndarray]
    dimensions: int
    not_integrated: np.ndarray
    needs_integral: np.ndarray | None = None
    own_values: Integrated | None = None

    @classmethod
    def make(
        cls, spec: Specification, rows: Rows, unit: np.ndarray, removed: np.ndarray, unseen: bool
    ) -> Plan:
        """Choose the levels. With ``unseen``, the draws have not seen the units."""
        if own := OwnValues.of(spec, rows, unit):
            rows = replace(rows, codes={**rows.codes, OWN_VALUES: own.group})
        groups = varying_groups(spec, rows)
        inside = {g: lies_within(rows.codes[g], unit) & (removed == rows.repeats) for g in groups}
        levels = nested_levels(spec, rows, [group for group in groups if inside[group].any()])
        needs_integral = None
        if not unseen:
            small = {group: takes_large_share(rows, group, unit, removed) for group in groups}
            for group in sorted(groups, key=lambda group: -rows.repeats @ small[group]):
                if small[group].any() and not dimensions(spec, levels):
                    levels = nested_levels(spec, rows, [group])
            needs_integral = np.any([small[g] for g in groups if Level(g) in levels], axis=0)
        not_integrated = np.zeros(unit.max() + 1, bool)
        for group in groups:
            if Level(group) not in levels and group != OWN_VALUES:
                not_integrated[unit[inside[group]]] = True
        partitions = [rows.codes[level.group] for level in levels]
        nested = levels, partitions, dimensions(spec, levels)
        own = own if Level(OWN_VALUES) in levels else None
        return cls(rows, unit, removed, *nested, not_integrated, needs_integral, own)

    @property
    def n_units(self) -> int:
        """The number of units."""
        return int(self.unit.max()) + 1

    @property
    def evaluations(self) -> int:
        """About how many row evaluations one draw costs."""
        return self.integral_evaluations + int(np.sum(~self._integrated))

    @property
    def integral_evaluations(self) -> int:
        """How many of those are spent on integrals."""
        return int(self._integrated.sum()) * _NODES_PER_DIMENSION**self.dimensions

    @cached_property
    def _linked(self) -> np.ndarray:
        """A number for each row, shared by rows that a unit or a group ties together."""
        if self.levels:
            shared = summing(self.unit).T @ summing(self.partitions[-1])
            graph = sparse.block_array([[None, shared], [shared.T, None]])
            return connected_components(graph, directed=False)[1][self.unit]
        if self.n_units == len(self.rows):  # In order of y, a block shares the Tweedie's table.
            return np.argsort(np.argsort(self.rows.y, kind="stable"))
        return self.unit

    @cached_property
    def _integrated(self) -> np.ndarray:
        """Which rows have their effects integrated out."""
        if not self.dimensions or self.needs_integral is None:
            return np.full(len(self.rows), self.dimensions > 0)
        return np.bincount(self._linked, self.needs_integral)[self._linked] > 0

    def _row_blocks(self, n_draws: int) -> list[np.ndarray]:
        """Cut the rows so that no unit and no group is split, and no block is partly integrated."""
        size = max(_BLOCK_ROWS if self.levels else 0, 4 * BLOCK_VALUES // n_draws)
        found = []
        for rows in (np.flatnonzero(self._integrated), np.flatnonzero(~self._integrated)):
            found += [rows[own] for own in whole_groups(self._linked[rows], size)]
        return found

    def over_blocks[T](
        self, function: Callable[[np.ndarray, Marginal], T], n_draws: int, label: str | None = None
    ) -> Iterable[T]:
        """Apply a function to each block of units and what scores it, in threads."""

        def apply(block: np.ndarray) -> T:
            units, local = np.unique(self.unit[block], return_inverse=True)
            codes = {
                level: partition[block]
                for level, partition in zip(self.levels, self.partitions, strict=True)
                if level.is_state or self._integrated[block[0]]
            }
            rows, removed = self.rows.take(block), self.removed[block]
            return function(units, Marginal(rows, local, removed, codes, self.own_values))

        return in_threads(apply, self._row_blocks(n_draws), label)

    def prepared(self, draws: Draws) -> Draws:
        """Return the draws as its marginals need them."""
        needed = self.own_values if self._integrated.any() else None
        return (needed.prepare(draws) if needed else draws).sized_for(self.evaluations)

    def scores[T](
        self, draws: Draws, reduce: _Reduction[T], label: str | None = None
    ) -> Iterable[tuple[np.ndarray, T, np.ndarray]]:
        """Return blocks of units, what ``reduce`` makes of them, and whether to distrust them.

        It gets the units, and their log probabilities by (draw, unit) twice: of y, and of all
        that was fitted, which may be more.
        """
        draws, weights = self.prepared(draws), np.ones(self.n_units)
        weights[self.unit] = self.rows.weights

        def score(units: np.ndarray, marginal: Marginal) -> tuple[np.ndarray, T, np.ndarray]:
            of_y = marginal.scores(draws)
            fitted = marginal.scores(draws, "joint") if draws.spec.design.roles.observed else of_y
            fitted = fitted * weights[units] if WEIGHT in self.rows.data else fitted
            distrusted = self.not_integrated[units] | (marginal.errors > UNTRUSTED_ERROR)
            return units, reduce(units, of_y, fitted), distrusted

        return self.over_blocks(score, len(draws), label)

    def replicates(self, draws: Draws, seed: int) -> np.ndarray:
        """Return a new y for each (draw, unit), from the distribution that scores the unit.

        Each unit must be one row, with no repeats.
        """
        draws, values = self.prepared(draws), np.empty((len(draws), self.n_units))

        def simulate(units: np.ndarray, marginal: Marginal) -> tuple[np.ndarray, np.ndarray]:
            return units, marginal.replicates(draws, np.random.default_rng([seed, 4, units[0]]))

        for units, found in self.over_blocks(simulate, len(draws)):
            values[:, units] = found
        return values

    def independent(self) -> Plan | None:
        """Return a plan whose scores add up to the log-likelihood, or None if this one's do."""
        if self.own_values:  # Their conditionals multiply to no likelihood.
            size = self.dimensions - len(self.own_values.parts)
            kept = self.rows.repeats, self.levels[:-1], self.partitions[:-1], size
            plain = Plan(self.rows, self.unit, *kept, self.not_integrated)
            return plain.independent() or plain
        if not self.levels:
            return None
        unit = pd.factorize(self._linked)[0]
        if unit.max() + 1 == self.n_units and np.array_equal(self.removed, self.rows.repeats):
            return None
        none = np.zeros(unit.max() + 1, bool)
        return replace(self, unit=unit, removed=self.rows.repeats, not_integrated=none)

    def alone(self, units: np.ndarray) -> Plan:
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
        rows, removed = (
            replace(self.rows.take(source), repeats=repeats),
            repeats * (unit < len(units)),
        )
        partitions = [number_distinct([p[source], copy], len(source))[0] for p in self.partitions]
        none = np.zeros(2 * len(units), bool)
        levels = self.levels, partitions, self.dimensions
        return Plan(rows, unit, removed, *levels, none, own_values=self.own_values)
