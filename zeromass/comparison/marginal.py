"""The likelihood of nested groups, with and without each held-out unit.

Rows lie in nested groupings, finest first. At each level a *piece* is the part of one
unit in one group. Two things pass upward: each group's log-likelihood, and by how much it
falls without each piece. A state is summed out of both, and effects are integrated out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from zeromass.comparison.own_values import OWN_VALUES, Integrated
from zeromass.comparison.quadrature import Integrand, Quadrature
from zeromass.design.periods import Periods
from zeromass.design.rows import Rows, blocks, number_distinct, summing
from zeromass.inference.posterior import Draws
from zeromass.zeros.likelihood import Inputs
from zeromass.zeros.paths import Omissions

# Stands for impossible, and leaves digits when it is subtracted again.
_FLOOR = -1e9
_CHUNK_VALUES = 150_000
_PILOT_DRAWS = 16


@dataclass(frozen=True)
class Level:
    """A grouping whose state is summed out, or whose effects are integrated out."""

    group: str
    is_state: bool = False


class _Sums:
    """The groups and pieces of a block of rows, and how to add up those of the level below."""

    def __init__(
        self, group: np.ndarray, group_row: np.ndarray, unit: np.ndarray, below: _Sums | None
    ) -> None:
        self.group, self.group_row = group, group_row
        self.piece, self.piece_row = number_distinct([group, unit], len(group))
        self.owner = self.group[self.piece_row]
        self.to_groups = summing(self.group if below is None else self.group[below.group_row])
        self.to_pieces = summing(self.piece if below is None else self.piece[below.piece_row])
        self.quadrature: Quadrature | None = None

    def rest(self, by_row: np.ndarray, removed: np.ndarray) -> np.ndarray:
        """Return the sum of a quantity over each piece's group, less what the piece removes."""
        return np.bincount(self.group, by_row)[self.owner] - np.bincount(self.piece, removed)


class Marginal:
    """Scores the units in a block of whole top-level groups.

    Parameters
    ----------
    unit
        Each row's unit, numbered from 0.
    removed
        How many of each row's repeats its unit takes away.
    codes
        Each row's group at each level, finest first.
    own_values
        What the level ``OWN_VALUES`` stands for, if that is among them.
    """

    def __init__(
        self,
        rows: Rows,
        unit: np.ndarray,
        removed: np.ndarray,
        codes: dict[Level, np.ndarray],
        own_values: Integrated | None = None,
    ) -> None:
        self._own_values = own_values if Level(OWN_VALUES) in codes else None
        order = np.argsort(-rows.y, kind="stable")
        self._rows, self._unit, self._removed = rows.take(order), unit[order], removed[order]
        self._levels, self._sums, top = list(codes), list[_Sums](), None
        self._rng: np.random.Generator | None = None
        self._over_time: tuple[_Sums, Omissions] | None = None
        for level, own in codes.items():
            # A state's sums are by period. Those by group follow, if any group has several.
            time = self._rows.data.get("time") if level.is_state else None
            periods = Periods.of(own[order], time)
            self._sums.append(top := _Sums(periods.of_row, periods.first_row, self._unit, top))
            if periods.steps:
                inner, top = top, _Sums(*number_distinct([own[order]], len(own)), self._unit, top)
                self._over_time = top, Omissions(periods, inner.owner, top.piece[inner.piece_row])
        # Units of one whole row each need no sums, only their own order.
        alone = not codes and unit.max() + 1 == len(unit) and np.all(removed == 1)
        self._row_of_unit = np.argsort(self._unit) if alone else None
        self._to_units = summing(self._unit[top.piece_row] if top else self._unit)

    def scores(self, draws: Draws, of: str = "y", instead: str | None = None) -> np.ndarray:
        """Return the log probability of each unit given the other rows, by (draw, unit).

        ``of`` is as in ``Draws.log_likelihood``. With ``instead="survival"``, the result is
        less the log probability that the unit's rows are above their values, and with
        ``"capable"`` less that of their group's being capable.
        """
        result = np.empty((len(draws), self._to_units.shape[1]))
        for chunk, inputs in self._chunks(draws, of, instead):
            if self._row_of_unit is None:
                result[chunk] = self._evaluate(len(self._sums), inputs)[1] @ self._to_units
            else:
                np.take(self._of_rows(inputs)[1], self._row_of_unit, 1, result[chunk], "clip")
        return result

    def replicates(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """Return a new y for each (draw, unit), given the other rows. Each unit must be one row."""
        has_state = any(level.is_state for level in self._levels)
        values, order = np.empty((len(draws), len(self._rows))), np.argsort(self._unit)
        shares, self._rng = np.empty(values.shape), rng
        for chunk, inputs in self._chunks(draws, "joint", "capable"):
            shares[chunk] = self._evaluate(len(self._sums), inputs)[1] @ self._to_units
            y = draws.spec.likelihood.by_row.draw(rng, dict(self._chosen), draws.compiled)
            values[chunk] = y[:, order]
        self._rng = None
        if has_state:
            values *= rng.random(values.shape) < np.exp(self.scores(draws, "joint") - shares)
        return values

    def _chunks(self, draws: Draws, of: str, instead: str | None) -> Iterator[tuple[slice, Inputs]]:
        """Set up each chunk of draws in turn, and yield its inputs less the integrated effects."""
        self._of, self._instead = of, instead
        integrated = [level.group for level in self._levels if not level.is_state]
        terms: dict[str, Any] = {**draws.spec.group_effects, OWN_VALUES: self._own_values}
        chunks = list(blocks(len(draws), len(self._rows), _CHUNK_VALUES))
        # A few draws go ahead to find the modes, from which all others then start.
        for chunk in [slice(_PILOT_DRAWS), *chunks] if integrated else chunks:
            self._draws = draws.take(chunk)
            values = self._draws.values
            self._loadings = {k: terms[k].loadings(values, self._rows) for k in integrated}
            inputs = self._draws.inputs(self._rows, without=integrated)
            gaps = self._own_values.gaps(values, self._rows) if self._own_values else {}
            yield chunk, inputs | {part: inputs[part] - gap for part, gap in gaps.items()}

    @property
    def errors(self) -> np.ndarray:
        """The estimated error of each unit's integrals so far."""
        errors = np.zeros(self._to_units.shape[1])
        for sums in self._sums:
            if sums.quadrature is not None:
                error, count = sums.quadrature.error, len(sums.group_row)
                by_piece = np.maximum(error[sums.owner], error[count:])
                np.maximum.at(errors, self._unit[sums.piece_row], by_piece)
        return errors

    def _of_rows(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood of one copy of each row, and its share of a score."""
        values = np.fmax(self._draws.log_likelihood(inputs, self._of), _FLOOR)
        if self._instead in (None, "capable"):
            return values, values
        return values, values - np.fmax(self._draws.log_likelihood(inputs, self._instead), _FLOOR)

    def _evaluate(self, depth: int, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's log-likelihood, and each piece's share of it."""
        if depth == 0:
            self._chosen = inputs
            values, share = self._of_rows(inputs)
            return values * self._rows.repeats, share * self._removed
        level, sums = self._levels[depth - 1], self._sums[depth - 1]

        def both(inputs: Inputs) -> np.ndarray:
            whole, share = self._evaluate(depth - 1, inputs)
            whole = whole @ sums.to_groups
            return np.hstack([whole, np.take(whole, sums.owner, axis=1) - share @ sums.to_pieces])

        count = len(sums.group_row)
        owner = np.append(np.arange(count), sums.owner)
        if level.is_state:
            positive, spec = self._rows.y > 0, self._draws.spec
            # A row above its value is positive, and so shows that its group is capable.
            left = sums.rest(positive * self._rows.repeats, positive * self._removed)
            left = np.append(np.bincount(sums.group, positive), left + (self._instead is not None))
            rows = {"if_capable": both(inputs), "all_zero": (left == 0)[None]}
            at = sums.group_row if self._over_time else sums.group_row[owner]
            names = [name for name in inputs if name in (*spec.design.roles.state_parts, "time")]
            own = {k: inputs[k] if inputs[k].shape[1] == 1 else inputs[k][:, at] for k in names}
            if self._over_time:
                by_period, by_piece = self._over_time[1].log_likelihoods(spec.likelihood, own, rows)
                return by_period @ self._over_time[0].to_groups, by_piece
            result = self._draws.evaluate("process.log_likelihood", own | rows)
        else:
            loadings = self._loadings[level.group]
            emptied = (sums.rest(self._rows.repeats, self._removed) == 0) & (self._instead is None)
            emptied = np.append(np.zeros(count, bool), emptied)

            def moved(effects: np.ndarray) -> np.ndarray:
                z = np.take(effects, sums.group, axis=2)
                moves = {k: np.einsum("abc,abc->bc", own, z) for k, own in loadings.items()}
                shifted = {name: inputs[name] + move for name, move in moves.items()}
                values = both({**inputs, **shifted})
                # Nothing is left of these groups, so their integral is 1 and needs no wide grid.
                values[:, emptied] = values[:, owner[emptied]]
                return values

            size = len(next(iter(loadings.values())))
            sums.quadrature = sums.quadrature or Quadrature(size, owner)
            if self._rng is None:
                result = sums.quadrature.log_integral(moved, len(self._draws))
            else:
                result = self._draw_effects(sums, moved, size, inputs)
            result = np.where(emptied, 0, result)
        return result[:, :count], result[:, sums.owner] - result[:, count:]

    def _draw_effects(self, sums: _Sums, moved: Integrand, size: int, inputs: Inputs) -> np.ndarray:
        """Integrate, and leave in ``_chosen`` each row's inputs at effects drawn given the rest."""
        rng, kept, count = self._rng, dict(inputs), len(self._draws)
        assert rng is not None
        assert sums.quadrature is not None
        parts = {name for loadings in self._loadings.values() for name in loadings}

        def choose(chance: np.ndarray) -> None:
            own = np.take(chance, len(sums.group_row) + sums.piece, axis=1)
            taken = rng.random(own.shape) < own
            kept.update({name: np.where(taken, self._chosen[name], kept[name]) for name in parts})

        shift = rng.uniform(-0.5, 0.5, (size, count, 1))
        result = sums.quadrature.log_integral(moved, count, shift, choose)
        self._chosen = kept
        return result
