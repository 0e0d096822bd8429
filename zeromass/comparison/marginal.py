"""The likelihood of nested groups, with and without each held-out unit.

Rows lie in a chain of groupings, finest first. At each level a *piece* is the part of one
unit in one group. Two things pass upward: each group's log-likelihood, and by how much it
falls without each piece. A state is summed out of both, and effects are integrated out.
"""

from dataclasses import dataclass

import numpy as np

from zeromass.comparison.quadrature import Quadrature
from zeromass.design.rows import Rows, blocks, number_distinct, summing
from zeromass.inference.posterior import Draws
from zeromass.zeros.likelihood import Inputs, group_log_likelihood

# Stands for impossible, and leaves digits when it is subtracted again.
_FLOOR = -1e9
_CHUNK_VALUES = 150_000
_SCOUTS = 16


@dataclass(frozen=True)
class Level:
    """A grouping whose state is summed out, or whose effects are integrated out."""

    group: str
    is_state: bool = False


class _Tier:
    """One level's groups and pieces in a block of rows."""

    def __init__(
        self, level: Level, codes: np.ndarray, unit: np.ndarray, below: "_Tier | None"
    ) -> None:
        self.level = level
        self.group, self.group_row = number_distinct([codes], len(codes))
        self.piece, self.piece_row = number_distinct([codes, unit], len(codes))
        self.owner = self.group[self.piece_row]
        self.to_groups = summing(self.group if below is None else self.group[below.group_row])
        self.to_pieces = summing(self.piece if below is None else self.piece[below.piece_row])
        self.quadrature: Quadrature | None = None

    def rest(self, by_row: np.ndarray, removed: np.ndarray) -> np.ndarray:
        """Return the sum of a quantity over each piece's group, less what the piece removes."""
        return np.bincount(self.group, by_row)[self.owner] - np.bincount(self.piece, removed)


class Nest:
    """Scores the units in a block of whole top-level groups.

    Parameters
    ----------
    unit
        Each row's unit, numbered from 0.
    removed
        How many of each row's repeats its unit takes away.
    codes
        Each row's group at each level, finest first.
    """

    def __init__(
        self, rows: Rows, unit: np.ndarray, removed: np.ndarray, codes: dict[Level, np.ndarray]
    ) -> None:
        order = np.argsort(-rows.y, kind="stable")
        self._rows, self._unit, self._removed = rows.take(order), unit[order], removed[order]
        self._tiers: list[_Tier] = []
        for level, own in codes.items():
            below = self._tiers[-1] if self._tiers else None
            self._tiers.append(_Tier(level, own[order], self._unit, below))
        # Units of one whole row each need no sums, only their own order.
        alone = not codes and unit.max() + 1 == len(unit) and np.all(removed == 1)
        self._row_of_unit = np.argsort(self._unit) if alone else None
        self._to_units = summing(self._unit[self._tiers[-1].piece_row] if codes else self._unit)

    def scores(self, draws: Draws, of: str = "y", instead: str | None = None) -> np.ndarray:
        """Return the log probability of each unit given the other rows, by (draw, unit).

        ``of`` is as in ``Draws.log_likelihood``. With ``instead="survival"``, the result is
        less the log probability that the unit's rows are above their values.
        """
        self._of, self._instead = of, instead
        integrated = [tier.level.group for tier in self._tiers if not tier.level.is_state]
        chunks = list(blocks(len(draws), len(self._rows), _CHUNK_VALUES))
        result = np.empty((len(draws), self._to_units.shape[1]))
        # A few draws go ahead to find the modes, from which all others then start.
        for chunk in [slice(_SCOUTS), *chunks] if integrated else chunks:
            self._draws = draws.take(chunk)
            self._reach = {group: self._draws.reach(self._rows, group) for group in integrated}
            inputs = self._draws.inputs(self._rows, without=integrated)
            if self._row_of_unit is None:
                result[chunk] = self._evaluate(len(self._tiers), inputs)[1] @ self._to_units
            else:
                np.take(self._of_rows(inputs)[1], self._row_of_unit, 1, result[chunk], "clip")
        return result

    @property
    def errors(self) -> np.ndarray:
        """The estimated error of each unit's integrals so far."""
        errors = np.zeros(self._to_units.shape[1])
        for tier in self._tiers:
            if tier.quadrature is not None:
                error, count = tier.quadrature.error, len(tier.group_row)
                by_piece = np.maximum(error[tier.owner], error[count:])
                np.maximum.at(errors, self._unit[tier.piece_row], by_piece)
        return errors

    def _of_rows(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood of one copy of each row, and its share of a score."""
        values = np.fmax(self._draws.log_likelihood(inputs, self._of), _FLOOR)
        if self._instead:
            return values, values - np.fmax(
                self._draws.log_likelihood(inputs, self._instead), _FLOOR
            )
        return values, values

    def _evaluate(self, depth: int, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's log-likelihood, and each piece's share of it."""
        if depth == 0:
            values, share = self._of_rows(inputs)
            return values * self._rows.repeats, share * self._removed
        tier = self._tiers[depth - 1]

        def both(inputs: Inputs) -> np.ndarray:
            whole, share = self._evaluate(depth - 1, inputs)
            whole = whole @ tier.to_groups
            return np.hstack([whole, np.take(whole, tier.owner, axis=1) - share @ tier.to_pieces])

        count = len(tier.group_row)
        owner = np.append(np.arange(count), tier.owner)
        if tier.level.is_state:
            positive, repeats = self._rows.y > 0, self._rows.repeats
            left = np.append(
                np.bincount(tier.group, positive),
                tier.rest(positive * repeats, positive * self._removed),
            )
            left[count:] += self._instead is not None  # A row above its value is positive.
            logit = inputs["state"]
            logit = logit if logit.shape[1] == 1 else logit[:, tier.group_row[owner]]
            given = {"state": logit, "if_capable": both(inputs), "all_zero": (left == 0)[None]}
            result = self._draws.evaluate(group_log_likelihood, given)
        else:
            reach = self._reach[tier.level.group]
            emptied = np.append(
                np.zeros(count, bool), tier.rest(self._rows.repeats, self._removed) == 0
            )

            emptied &= self._instead is None

            def moved(effects: np.ndarray) -> np.ndarray:
                by_row = np.take(effects, tier.group, axis=2)
                shifted = {
                    k: inputs[k] + np.einsum("abc,abc->bc", r, by_row) for k, r in reach.items()
                }
                values = both({**inputs, **shifted})
                # Nothing is left of these groups, so their integral is 1 and needs no wide grid.
                values[:, emptied] = values[:, owner[emptied]]
                return values

            tier.quadrature = tier.quadrature or Quadrature(len(next(iter(reach.values()))), owner)
            result = np.where(emptied, 0, tier.quadrature.log_integral(moved, len(self._draws)))
        return result[:, :count], result[:, tier.owner] - result[:, count:]
