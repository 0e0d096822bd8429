"""Rows with one column set to other values, and averages over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from zeromass.design.cells import EmptyCellError
from zeromass.design.rows import Rows, blocks, number_distinct
from zeromass.errors import ModelError, listing
from zeromass.inference.posterior import Draws
from zeromass.parallel import in_threads
from zeromass.prediction.joint import Joint, count_new, jointly
from zeromass.prediction.predictive import Predictive
from zeromass.prediction.quantities import Setting, value_of
from zeromass.prediction.selection import Selection
from zeromass.zeros.likelihood import Inputs, Likelihood

# Values of draws by rows that stay in the processor's cache, and design cells coded at a time.
_BLOCK_VALUES, _MOST_CELLS = 100_000, 20_000_000
ROWS_AT_A_TIME = 100_000

type Parts = Sequence[np.ndarray]
"""Factors of a quantity, each by (draw, row). The mean's are P(Y > 0) and E[Y | Y > 0]."""

type _OfParts = Callable[[Parts, Parts], Sequence[np.ndarray]]


def _two_parts(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    outcome = likelihood.outcome(inputs)
    return [outcome.prob_positive(), outcome.mean_if_positive()]


def _shifted(setting: Setting, before: Setting, after: Setting, kind: np.ndarray) -> Setting:
    """Move each row as the row of its kind moves."""
    shifts = {key: values - before[key] for key, values in after.items()}
    return setting | {
        key: setting[key] + (shift[..., kind] if shift.shape[-1] > 1 else shift)
        for key, shift in shifts.items()
        if shift.any()
    }


class Population(NamedTuple):
    """Rows by number, with each one's level of ``by`` and its share of that level."""

    among: np.ndarray
    level: np.ndarray
    shares: np.ndarray

    @classmethod
    def weighted(cls, among: np.ndarray, level: np.ndarray, weights: np.ndarray) -> Population:
        """Return rows whose shares are in proportion to their weights."""
        return cls(among, level, weights / np.bincount(level, weights)[level])

    def averaging(self, block: slice, count: int) -> np.ndarray:
        """Return the matrix that takes a block's values to its part of each level's average."""
        return (self.level[block, None] == np.arange(count)) * self.shares[block, None]


@dataclass(frozen=True)
class Counterfactual:
    """Sets a predictor or the exposure. Groups stay as they were, even if it also names them."""

    selection: Selection
    column: str
    what: str
    seed: int
    label: str | None

    def rows(self, among: np.ndarray, values: Any) -> Rows:
        """Return some of the rows, by number, with these values."""
        design, given = self.selection.spec.design, self.selection.rows
        frame = self.selection.frame[[k for k in design.kinds if k in self.selection.frame]]
        frame, plain = frame.iloc[given.position[among]], replace(design, groupings={})
        try:
            rows, unexposed = plain.encode(frame.assign(**{self.column: values}))
        except EmptyCellError as error:
            value = listing(np.broadcast_to(values, len(frame))[error.rows][:1])
            raise ModelError(
                f"An effect sets {self.column!r} to each value in every row, but {value} "
                "never occurs with some rows' other factors, so its interaction there is unknown. "
                "Leave it out of values=, or predict the combinations that do occur."
            ) from None
        if len(unexposed):
            raise ModelError("An exposure in values= must be above 0.")
        if len(rows) < len(frame):
            raise ModelError(f"values= has a missing value of {self.column!r}. Leave it out.")
        data = {**rows.data, **{k: v[among] for k, v in given.data.items() if k == "at"}}
        return replace(rows, codes={k: codes[among] for k, codes in given.codes.items()}, data=data)

    @cached_property
    def partners(self) -> list[np.ndarray]:
        """What shares a term with the column, and so decides how it moves a row."""
        design, rows = self.selection.spec.design, self.selection.rows
        names, codes = set[str](), []
        for name, part in design.parts.items():
            calls = (call.expressions for call in design.roles.formulas[name].calls)
            terms = [(term, None) for term in (*part.fixed.products, *calls)]
            terms += [((offset.vector.expression,), None) for offset in part.offsets]
            varying = [(t, v.term.group) for v in part.varying for t in v.encoding.products]
            for term, group in (*terms, *varying):
                used = {name for factor in term for name in factor.uses(design.used).columns}
                if self.column in used:
                    names |= used - {self.column}
                    codes += [rows.codes[group]] if group and group in rows.codes else []
        columns = (self.selection.frame[name].iloc[rows.position] for name in names)
        return [*codes, *(pd.factorize(column)[0] for column in columns)]

    def merged(self, everyone: Population, reference: Any) -> Population:
        """Return one of each set of rows that differ only in the column."""
        same = [self.rows(everyone.among, reference).distinct()[0], *self.partners]
        cell, first = number_distinct([*same, everyone.level], len(everyone.among))
        return Population(first, everyone.level[first], np.bincount(cell, everyone.shares))

    def _parts(self, draws: Draws, setting: Setting) -> Parts:
        if self.what != "mean":
            return [value_of(draws, self.what, setting)]
        if all(isinstance(key, str) for key in setting):
            return draws.evaluate(_two_parts, setting)
        share, mean = (value_of(draws, what, setting) for what in ("prob_positive", "mean"))
        return share, mean / np.maximum(share, np.finfo(float).tiny)

    def averages(
        self, draws: Draws, population: Population, values: Any, quantities: _OfParts
    ) -> np.ndarray:
        """Average quantities of the first value and each, by (value, quantity, draw, level).

        A value moves all the rows of one kind alike, so only one row of each kind is coded again.
        """
        among, count = population.among, population.level.max() + 1
        kind, typical = number_distinct((p[among] for p in self.partners), len(among))
        start, draws = self.rows(among, values[0]), draws.sized_for(len(among) * len(values))
        width = sum(part.matrix.shape[1] for part in start.parts.values())

        def of_values(some: list[Any]) -> np.ndarray:
            repeated = pd.Series(some, dtype=object).infer_objects().repeat(len(typical)).array
            moved = self.rows(np.tile(among[typical], len(some)), repeated)
            chunks = jointly([draws], self.seed, [start, moved])
            return np.concatenate(list(map(of_draws, chunks)), axis=2)

        def of_draws(joint: Joint) -> np.ndarray:
            (draws,), seed, (start, moved) = joint
            origin, source = start.take(typical), Predictive(draws, seed)

            def of_block(block: slice) -> np.ndarray:
                kinds, local = np.unique(kind[block], return_inverse=True)
                setting, sums = source.setting(start.take(block), given_data=False), []
                first, averaging = self._parts(draws, setting), population.averaging(block, count)
                before = source.setting(origin.take(kinds), given_data=False)
                for number in range(len(moved) // len(typical)):
                    after = source.setting(moved.take(number * len(typical) + kinds), False)
                    parts = self._parts(draws, _shifted(setting, before, after, local))
                    sums.append([one @ averaging for one in quantities(first, parts)])
                return np.array(sums)

            cuts = blocks(len(among), len(draws), _BLOCK_VALUES)
            return sum(in_threads(of_block, cuts, self.label), np.zeros(1))

        chunks = blocks(len(values), len(typical) * width, _MOST_CELLS)
        return np.concatenate([of_values(list(values[chunk])) for chunk in chunks])

    def average_between(
        self, draws: Draws, everyone: Population, ends: np.ndarray, quantities: Callable[..., Parts]
    ) -> np.ndarray:
        """Average quantities of each row's own two values and their distance apart."""
        draws, count = draws.sized_for(ends.size), everyone.level.max() + 1

        kind = number_distinct([*ends, *(p[everyone.among] for p in self.partners)], ends.shape[1])[
            0
        ]
        order = np.argsort(kind, kind="stable")

        def of_rows(chunk: slice) -> np.ndarray:
            some, own = Population(*(x[order[chunk]] for x in everyone)), ends[:, order[chunk]]
            _, first, local = np.unique(kind[order[chunk]], True, True)
            moved = (self.rows(some.among[first], x[first]) for x in own)
            chunks = jointly([draws], self.seed, [self.selection.rows.take(some.among), *moved])
            return np.hstack([of_draws(joint, some, own[1] - own[0], local) for joint in chunks])

        def of_draws(joint: Joint, some: Population, widths: Any, kind: np.ndarray) -> np.ndarray:
            (own,), (start, *moved), total = joint.sets, joint.rows, np.zeros(1)
            source = Predictive(own, joint.seed)
            for block in blocks(len(widths), len(own), 3 * _BLOCK_VALUES):
                kinds, local = np.unique(kind[block], return_inverse=True)
                rows = [start.take(block), start.take(np.searchsorted(kind, kinds))]
                rows += [end.take(kinds) for end in moved]
                at, before, *afters = (source.setting(x, given_data=False) for x in rows)
                settings = (_shifted(at, before, after, local) for after in afters)
                found = quantities(*(self._parts(own, s) for s in settings), widths[block])
                total = total + np.array([one @ some.averaging(block, count) for one in found])
            return total

        size = int(np.clip(ends.shape[1] // 8, 1000, ROWS_AT_A_TIME // 4))
        size = ends.shape[1] if count_new(draws.spec, self.selection.rows) else size
        return sum(in_threads(of_rows, blocks(ends.shape[1], 1, size), self.label), np.zeros(1))
