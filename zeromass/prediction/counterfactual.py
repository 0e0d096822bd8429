"""The fitted rows with one column set to other values, and averages over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from zeromass.design.cells import EmptyCellError
from zeromass.design.rows import Rows, blocks, number_distinct
from zeromass.errors import ModelError, listing
from zeromass.inference.posterior import Draws
from zeromass.parallel import in_threads
from zeromass.specification.specification import Specification
from zeromass.zeros.likelihood import Inputs, Likelihood

# Values of draws by rows that stay in the processor's cache, and design cells coded at a time.
_BLOCK_VALUES, _MOST_CELLS = 100_000, 20_000_000

type Parts = Sequence[np.ndarray]
"""P(Y > 0) and E[Y | Y > 0], each by (draw, row)."""

type _OfParts = Callable[[Parts, Parts], Sequence[np.ndarray]]


def _two_parts(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    outcome = likelihood.outcome(inputs)
    return [outcome.prob_positive(), outcome.mean_if_positive()]


@dataclass(frozen=True)
class Counterfactual:
    """Sets a predictor or the exposure. Groups stay as they were, even if it also names them."""

    spec: Specification
    column: str

    def rows(self, among: np.ndarray, values: Any) -> Rows:
        """Return some of the fitted rows, by number, with these values."""
        design, fitted = self.spec.design, self.spec.rows
        frame = self.spec.frame[list(design.used)].iloc[fitted.position[among]]
        plain = replace(design, groupings={})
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
        return replace(rows, codes={name: codes[among] for name, codes in fitted.codes.items()})

    def _partners(self) -> list[np.ndarray]:
        """Return what shares a term with the column, and so decides how it moves a row."""
        spec, available = self.spec, set(self.spec.frame.columns)
        names, codes = set[str](), []
        for name, part in spec.design.parts.items():
            calls = (call.expressions for call in spec.design.roles.formulas[name].calls)
            terms = [(term, None) for term in (*part.fixed.products, *calls)]
            terms += [((offset.vector.expression,), None) for offset in part.offsets]
            varying = [(t, v.term.group) for v in part.varying for t in v.encoding.products]
            for term, group in (*terms, *varying):
                used = {name for factor in term for name in factor.uses(available).columns}
                if self.column in used:
                    names |= used - {self.column}
                    codes += [spec.rows.codes[group]] if group else []
        columns = (spec.frame[name].iloc[spec.rows.position] for name in names)
        return [*codes, *(pd.factorize(column)[0] for column in columns)]

    def merged(self, reference: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return one of each set of rows that differ only in the column, and the sets' shares."""
        every, weights = np.arange(len(self.spec.rows)), self.spec.rows.repeats
        same = [self.rows(every, reference).distinct()[0], *self._partners()]
        cell, first = number_distinct(same, len(every))
        return first, np.bincount(cell, weights / weights.sum())

    def averages(
        self, draws: Draws, among: np.ndarray, shares: np.ndarray, values: Any, quantities: _OfParts
    ) -> np.ndarray:
        """Average quantities of the first value and each value, by (value, quantity, draw).

        A value moves all the rows of one kind alike, so only one row of each kind is coded again.
        """
        kind, typical = number_distinct((p[among] for p in self._partners()), len(among))
        start, draws = self.rows(among, values[0]), draws.sized_for(len(among) * len(values))
        origin = start.take(typical)
        width = sum(part.matrix.shape[1] for part in start.parts.values())

        def of_values(some: list[Any]) -> np.ndarray:
            repeated = pd.Series(some, dtype=object).infer_objects().repeat(len(typical)).array
            moved = self.rows(np.tile(among[typical], len(some)), repeated)

            def of_block(block: slice) -> np.ndarray:
                kinds, local = np.unique(kind[block], return_inverse=True)
                inputs, sums = draws.inputs(start.take(block)), []
                first, before = draws.evaluate(_two_parts, inputs), draws.inputs(origin.take(kinds))
                for number in range(len(some)):
                    after = draws.inputs(moved.take(number * len(typical) + kinds))
                    shifted = dict(inputs)
                    for name in inputs:
                        if (shift := after[name] - before[name]).any():
                            spread = shift[:, local] if len(kinds) > 1 else shift
                            shifted[name] = inputs[name] + spread
                    parts = draws.evaluate(_two_parts, shifted)
                    sums.append([one @ shares[block] for one in quantities(first, parts)])
                return np.array(sums)

            cuts = blocks(len(among), len(draws), _BLOCK_VALUES)
            return sum(in_threads(of_block, cuts), np.zeros(1))

        chunks = blocks(len(values), len(typical) * width, _MOST_CELLS)
        return np.concatenate([of_values(list(values[chunk])) for chunk in chunks])

    def average_between(self, draws: Draws, ends: np.ndarray, quantities: _OfParts) -> np.ndarray:
        """Average quantities per unit between each row's own two values, by (quantity, draw)."""
        every, weights = np.arange(len(self.spec.rows)), self.spec.rows.repeats
        sides, shares = [self.rows(every, end) for end in ends], weights / weights.sum()
        draws, shares = draws.sized_for(2 * len(every)), shares / (ends[1] - ends[0])

        def of_block(block: slice) -> np.ndarray:
            parts = (draws.evaluate(_two_parts, draws.inputs(rows.take(block))) for rows in sides)
            return np.array([one @ shares[block] for one in quantities(*parts)])

        return sum(in_threads(of_block, blocks(len(every), len(draws))), np.zeros(1))
