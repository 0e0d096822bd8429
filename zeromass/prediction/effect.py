"""The average effect of a column on E[Y], split into occurrence and amount."""

import textwrap
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zeromass.design.frames import read_numbers
from zeromass.design.new_rows import as_new_rows
from zeromass.errors import ModelError, check_probability, choices
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import Robust, keep_means, noted, with_spread
from zeromass.inference.summary import explain_withheld, summarise
from zeromass.prediction.counterfactual import Counterfactual, Parts
from zeromass.prediction.prediction import heavy_tail_causes
from zeromass.prediction.slopes import slope_ends
from zeromass.priors.distributions import REAL
from zeromass.specification.specification import Specification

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


def _forced_split(spec: Specification, column: str) -> str:
    """Say so if the family, and not the data, divides the effect between its two components."""
    family, roles = spec.likelihood.family, spec.design.roles
    uses = {k: f.uses(set(spec.frame.columns), roles.legacy) for k, f in roles.formulas.items()}
    only_in_mean = [name for name, own in uses.items() if column in own.columns] == ["mean"]
    in_both = all("mean" in spec.reads(name) for name in ("prob_positive", "mean_if_positive"))
    if not (only_in_mean and in_both and family.has_amounts):
        return ""
    free = "the dispersion's formula" if family.dispersion_name else "a formula in zeros="
    return (
        f"The split into occurrence and amount is not estimated from the data: {column} enters "
        f"only the mean, and the {family.name} family then fixes how much of a change goes to "
        f"each. To estimate it, put {column} in {free} too."
    )


class Effect:
    """How E[Y] changes with a column, averaged over the fitted rows.

    E[Y] is P(Y > 0) times E[Y | Y > 0]. The change in each, times the midpoint of the other,
    gives ``occurrence`` and ``amount``, which add up to ``total``. Group effects stay as fitted,
    and a group state has its probability before the group's data.

    Attributes
    ----------
    table : DataFrame
        ``mean``, ``sd``, ``lower``, ``upper`` and ``median``, for each contrast and component.
    note : str
        If the family forces the split, a sentence that says so.
    """

    def __init__(
        self,
        draws: Draws,
        wide: Draws | None,
        robust: Robust | None,
        column: str,
        values: Sequence[Any] | None,
        prob: float,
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
        self._wide, self._robust, self.note = wide, robust, _forced_split(spec, column)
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
            self._n_used = self._affordable(2 * len(x))

            def doubled(some: Draws) -> np.ndarray:
                return self._setter.average_between(some, ends, _changes)[None]

        else:
            first, *others = values = list(self._levels if values is None else values)
            labels = [f"{value} vs {first}" for value in others]
            among, shares = self._setter.merged(first)
            self._n_used = self._affordable(len(among) * len(values))

            def doubled(some: Draws) -> np.ndarray:
                return self._setter.averages(some, among, shares, values, _changes)[1:]

        def components(some: Draws) -> np.ndarray:
            parts = doubled(some) / 2
            return np.concatenate([parts.sum(axis=1, keepdims=True), parts], axis=1)

        index = pd.MultiIndex.from_product([labels, _COMPONENTS], names=["contrast", "component"])
        self.table = self._summarise(components, self._n_used, index, REAL)

    def __repr__(self) -> str:
        head = f"Average effect of {self.column} on E[{self.response}]"
        head += f", with {self.prob:.0%} intervals"
        if self._n_used < len(self._draws):
            head += f", from {self._n_used:,} of the {len(self._draws):,} draws"
        notes = (textwrap.fill(str(text), 100) for text in (self.note, self._robust) if text)
        return "\n\n".join([head, self.table.to_string(float_format="{:.4g}".format), *notes])

    def _affordable(self, evaluations: int) -> int:
        return min(len(self._draws), max(_FEWEST_DRAWS, _BUDGET // evaluations))

    def _summarise(
        self, compute: Callable[[Draws], np.ndarray], count: int, index: pd.Index, bounds: Any
    ) -> pd.DataFrame:
        """Summarise what has ``count`` draws on its last axis."""

        def by_draw(draws: Draws) -> np.ndarray:
            return compute(draws.thin(count)).reshape(len(index), -1).T

        def summary(values: np.ndarray) -> pd.DataFrame:
            return summarise([(slice(None), values)], index, self.prob, withhold=True)

        table, spec = summary(own := by_draw(self._draws)), self._draws.spec
        if self._wide:
            table = with_spread(table, summary(keep_means(by_draw(self._wide), own, bounds)))
        explain_withheld(table, heavy_tail_causes(spec, spec.rows))
        return noted(table, self._robust)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The mean, the share of positives and their mean, with all rows set to each value."""
        grid = self._levels
        if not self.is_discrete:
            grid = np.linspace(grid[0], grid[-1], _CURVE_POINTS).tolist()
        among, shares = self._setter.merged(grid[0])
        if len(among) > _CURVE_ROWS:
            among, shares = self._sample(among, shares, grid[len(grid) // 2])

        def averages(some: Draws) -> np.ndarray:
            found = self._setter.averages(some, among, shares, grid, _mean_and_share)
            mean, share = found.swapaxes(0, 1)
            return np.array([mean, share, mean / share])

        quantities = ["mean", "prob_positive", "mean_if_positive"]
        index = pd.MultiIndex.from_product([quantities, grid], names=["what", self.column])
        upper = np.repeat([np.inf, 1, np.inf], len(grid))
        return self._summarise(
            averages, self._affordable(len(among) * len(grid)), index, (0, upper)
        )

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

        return plot_curve(self.curve, self.response, self.is_discrete, self.prob, self._robust)
