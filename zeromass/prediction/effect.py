"""The average effect of a column on E[Y], split into occurrence and amount."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zeromass.design.frames import read_numbers
from zeromass.design.new_rows import as_new_rows
from zeromass.errors import ModelError, check_probability, choices
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import explain_withheld, summarise
from zeromass.prediction.counterfactual import Counterfactual, Parts
from zeromass.prediction.prediction import heavy_tail_causes
from zeromass.prediction.slopes import slope_ends

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Evaluations of a row to spend, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_DRAWS = 80_000_000, 400
_CURVE_POINTS, _CURVE_ROWS = 25, 2000
_COMPONENTS = ("total", "occurrence", "amount")


def _changes(before: Parts, after: Parts) -> list[np.ndarray]:
    """Return twice the changes by occurrence and by amount."""
    (p0, m0), (p1, m1) = before, after
    return [(p1 - p0) * (m1 + m0), (m1 - m0) * (p1 + p0)]


def _mean_and_share(_: Parts, parts: Parts) -> list[np.ndarray]:
    return [parts[0] * parts[1], parts[0]]


class Effect:
    """How E[Y] changes with a column, averaged over the fitted rows.

    E[Y] is P(Y > 0) times E[Y | Y > 0]. The change in each, times the midpoint of the other,
    gives ``occurrence`` and ``amount``, which add up to ``total``. Group effects stay as fitted,
    and a group state has its probability before the group's data.

    Attributes
    ----------
    table : DataFrame
        ``mean``, ``sd``, ``lower``, ``upper`` and ``median``, for each contrast and component.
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
        if values is not None:
            as_new_rows({column: list(values)}, spec.frame, spec.design)  # Dates must stay dates.
        check_probability("prob", prob)
        self.column, self.prob, self.response = column, prob, spec.design.roles.response_name
        self._draws, self._setter = draws, Counterfactual(spec, column)
        if (levels := known[column]) is None:
            x = read_numbers(spec.frame[column].iloc[spec.rows.position]).to_numpy()
        self._levels = np.unique(x).tolist() if levels is None else list(levels.categories)
        self.is_discrete = levels is not None or len(self._levels) == 2
        if values is None and len(self._levels) == 1:
            raise ModelError(
                f"{column!r} has one value in the data. Give those to contrast as values=."
            )
        if values is None and not self.is_discrete:
            labels, ends = [f"per unit of {column}"], slope_ends(draws, self._setter, x)
            doubled = self._setter.average_between(self._thinned(2 * len(x)), ends, _changes)[None]
        else:
            first, *others = values = list(self._levels if values is None else values)
            labels = [f"{value} vs {first}" for value in others]
            among, shares = self._setter.merged(first)
            thinned = self._thinned(len(among) * len(values))
            doubled = self._setter.averages(thinned, among, shares, values, _changes)[1:]
        by_draw = np.concatenate([doubled.sum(axis=1, keepdims=True), doubled], axis=1) / 2
        index = pd.MultiIndex.from_product([labels, _COMPONENTS], names=["contrast", "component"])
        self.table, self._n_used = self._summarise(by_draw, index), by_draw.shape[-1]

    def __repr__(self) -> str:
        head = f"Average effect of {self.column} on E[{self.response}]"
        head += f", with {self.prob:.0%} intervals"
        if self._n_used < len(self._draws):
            head += f", from {self._n_used:,} of the {len(self._draws):,} draws"
        return f"{head}\n\n{self.table.to_string(float_format='{:.4g}'.format)}"

    def _thinned(self, evaluations: int) -> Draws:
        return self._draws.thin(max(_FEWEST_DRAWS, _BUDGET // evaluations))

    def _summarise(self, by_draw: np.ndarray, index: pd.Index) -> pd.DataFrame:
        values, spec = by_draw.reshape(len(index), -1).T, self._draws.spec
        table = summarise([(slice(None), values)], index, self.prob, withhold=True)
        explain_withheld(table, heavy_tail_causes(spec, spec.rows))
        return table

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The mean, the share of positives and their mean, with all rows set to each value."""
        grid = self._levels
        if not self.is_discrete:
            grid = np.linspace(grid[0], grid[-1], _CURVE_POINTS).tolist()
        among, shares = self._setter.merged(grid[0])
        if len(among) > _CURVE_ROWS:
            among, shares = self._sample(among, shares, grid[len(grid) // 2])
        thinned = self._thinned(len(among) * len(grid))
        averages = self._setter.averages(thinned, among, shares, grid, _mean_and_share)
        mean, share = averages.swapaxes(0, 1)
        quantities = ["mean", "prob_positive", "mean_if_positive"]
        index = pd.MultiIndex.from_product([quantities, grid], names=["what", self.column])
        return self._summarise(np.array([mean, share, mean / share]), index)

    def _sample(
        self, among: np.ndarray, shares: np.ndarray, value: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take rows evenly in order of their means, and more of those that make up the average."""
        typical = self._draws.mean()
        means = typical.evaluate("mean", typical.inputs(self._setter.rows(among, value)))[0]
        order, chances = np.argsort(means), shares * (1 + means / (means @ shares)) / 2
        places = (np.arange(_CURVE_ROWS) + 0.5) / _CURVE_ROWS
        chosen = order[np.searchsorted(np.cumsum(chances[order]), places)]
        weights = shares[chosen] / chances[chosen]
        return among[chosen], weights / weights.sum()

    def plot(self) -> "Figure":
        """Draw ``curve``."""
        from zeromass.plots.effect import plot_curve  # Matplotlib is slow to import.

        return plot_curve(self.curve, self.response, self.is_discrete, self.prob)
