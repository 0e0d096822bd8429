"""The average effect of a column on E[Y], split into occurrence and amount."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from zeromass.design.frames import read_numbers
from zeromass.design.rows import Rows, blocks
from zeromass.errors import ModelError, choices
from zeromass.parallel import in_threads
from zeromass.regression.posterior import Draws
from zeromass.regression.prediction import summarise, warn_of_wild_means
from zeromass.zeros.likelihood import Inputs, Likelihood

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BUDGET = 40_000_000
_CURVE_POINTS, _CURVE_ROWS = 25, 2000
_COMPONENTS = ("total", "occurrence", "amount")


def _two_parts(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    outcome = likelihood.outcome(inputs)
    return [outcome.prob_positive(), outcome.mean_if_positive()]


class Effect:
    """How E[Y] changes with a column, averaged over the fitted rows.

    E[Y] is P(Y > 0) times E[Y | Y > 0]. The change in each, times the midpoint of the other,
    gives ``occurrence`` and ``amount``, which add up to ``total``. Group effects stay as fitted,
    and a group state has its probability before the group's data.

    Attributes
    ----------
    table : DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper``, for each contrast and component.
    """

    def __init__(
        self, draws: Draws, column: str, values: Sequence[Any] | None, prob: float
    ) -> None:
        spec = draws.spec
        known = {item.name: item.levels for item in spec.design.columns}
        known |= dict.fromkeys(filter(None, [spec.design.roles.exposure]))
        if not isinstance(column, str) or column not in known:
            hint = choices(column, known) if known else "It has none."
            raise ModelError(f"{column!r} is not one of the model's predictors. {hint}")
        if values is not None and (np.ndim(values) != 1 or len(values) < 2):
            raise ModelError("values= takes two or more values, the first being the reference.")
        self.column, self.prob, self.response = column, prob, spec.design.roles.response_name
        self._draws = draws.thin(max(400, _BUDGET // len(spec.rows))).sized_for(2 * len(spec.rows))
        self._frame, self._weights = spec.frame.iloc[spec.rows.position], spec.rows.repeats
        levels = known[column]
        self._x = None if levels is not None else read_numbers(self._frame[column]).to_numpy()
        self._levels = (
            list(levels.categories)
            if levels is not None
            else np.unique(np.asarray(self._x)).tolist()
        )
        self.is_discrete = levels is not None or len(self._levels) == 2
        if values is None and self._x is not None and not self.is_discrete:
            step = 1e-5 * self._x.std()  # One-sided at the ends, where a spline may stop.
            low, high = (np.clip(self._x + s, self._x.min(), self._x.max()) for s in (-step, step))
            contrasts = {f"per unit of {column}": self._change(low, high, high - low)}
        else:
            first, *others = self._levels if values is None else values
            contrasts = {f"{other} vs {first}": self._change(first, other, 1.0) for other in others}
        index = pd.MultiIndex.from_product(
            [list(contrasts), _COMPONENTS], names=["contrast", "component"]
        )
        self.table = summarise([(slice(None), np.hstack(list(contrasts.values())))], index, prob)
        warn_of_wild_means(self.table, len(draws))

    def __repr__(self) -> str:
        head = (
            f"Average effect of {self.column} on E[{self.response}], with {self.prob:.0%} intervals"
        )
        return f"{head}\n\n{self.table.to_string(float_format='{:.4g}'.format)}"

    def _rows(self, value: Any, among: np.ndarray | slice = slice(None)) -> Rows:
        design = self._draws.spec.design
        frame = self._frame.iloc[among][list(design.used)]
        # The groups stay as they were, even where the column is also a grouping.
        plain = replace(design, groupings={})
        rows, unexposed = plain.encode(frame.assign(**{self.column: value}))
        if len(unexposed):
            raise ModelError("An exposure in values= must be above 0.")
        return replace(rows, codes=self._draws.spec.rows.take(among).codes)

    def _parts(self, rows: Rows, block: slice) -> list[np.ndarray]:
        return self._draws.evaluate(_two_parts, self._draws.inputs(rows.take(block)))

    def _change(self, start: Any, end: Any, distance: Any) -> np.ndarray:
        """Return the three components by draw."""
        before, after = self._rows(start), self._rows(end)
        shares = self._weights / self._weights.sum() / distance

        def of_block(block: slice) -> np.ndarray:
            (p0, m0), (p1, m1) = self._parts(before, block), self._parts(after, block)
            changes = (p1 - p0) * (m1 + m0), (m1 - m0) * (p1 + p0)
            return np.array([change @ shares[block] / 2 for change in changes])

        sums = np.sum(list(in_threads(of_block, blocks(len(before), len(self._draws)))), axis=0)
        return np.column_stack([sums.sum(axis=0), *sums])

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The mean, the share of positives and their mean, with all rows set to each value."""
        grid = self._levels
        if not self.is_discrete:
            grid = np.linspace(grid[0], grid[-1], _CURVE_POINTS).tolist()
        among, shares = np.arange(len(self._frame)), self._weights / self._weights.sum()
        if len(among) > _CURVE_ROWS:  # A fixed sample of the rows is enough for a picture.
            among = np.random.default_rng(0).choice(among, _CURVE_ROWS, p=shares)
            shares = np.full(_CURVE_ROWS, 1 / _CURVE_ROWS)
        values = np.zeros((len(self._draws), 3, len(grid)))
        for k, value in enumerate(grid):
            rows = self._rows(value, among)
            for block in blocks(len(rows), len(self._draws)):
                positive, amount = self._parts(rows, block)
                values[:, 0, k] += (positive * amount) @ shares[block]
                values[:, 1, k] += positive @ shares[block]
        values[:, 2] = values[:, 0] / values[:, 1]
        quantities = ["mean", "prob_positive", "mean_if_positive"]
        index = pd.MultiIndex.from_product([quantities, grid], names=["what", self.column])
        return summarise([(slice(None), values.reshape(len(values), -1))], index, self.prob)

    def plot(self) -> "Figure":
        """Draw ``curve``."""
        from zeromass.checks.plots.effect import plot_curve  # Matplotlib is slow to import.

        return plot_curve(self.curve, self.response, self.is_discrete, self.prob)
