"""The average effect of a column, as tables, as text and as a plot."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import cached_property
from html import escape
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zeromass.errors import ModelError, check_probability, figure_text
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import Robust, keep_means, noted, with_spread
from zeromass.inference.summary import explain_withheld, summarise
from zeromass.prediction.contrasts import Contrasts
from zeromass.prediction.prediction import heavy_tail_causes
from zeromass.prediction.quantities import bounds_of
from zeromass.prediction.scales import COMPONENTS, SCALES
from zeromass.specification.specification import Specification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type _Pair = tuple[np.ndarray, np.ndarray | None]
"""Values with the draws on their first axis: those that give estimates, and any widened ones."""

_CURVES = "mean", "prob_positive", "mean_if_positive"


def _forced_split(spec: Specification, column: str) -> str:
    """Say so if the family, and not the data, divides the effect between its two components."""
    family, roles = spec.likelihood.family, spec.design.roles
    uses = {k: f.uses(set(spec.design.used), roles.legacy) for k, f in roles.formulas.items()}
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


def _crossed(*axes: pd.Index | None) -> pd.Index:
    """Return every combination of some indexes, with the last changing fastest."""
    given = [axis for axis in axes if axis is not None]
    listed = ([own if axis.nlevels > 1 else (own,) for own in axis] for axis in given)
    names = [name for axis in given for name in axis.names]
    names = [name + "_" * names[k + 1 :].count(name) for k, name in enumerate(names)]
    index = pd.MultiIndex.from_tuples([sum(own, ()) for own in product(*listed)], names=names)
    return index if len(names) > 1 else index.get_level_values(0)


def _centred(sets: list[np.ndarray], bounds: Any) -> _Pair:
    return sets[0], keep_means(sets[1], sets[0], bounds) if sets[1:] else None


class Effect:
    """How a prediction changes with a column, averaged over rows.

    E[Y] is P(Y > 0) times E[Y | Y > 0], so its effect is split into ``occurrence`` and
    ``amount``. As differences they add up to ``total``, and as ratios they multiply to it. Group
    effects stay as fitted, and a group state has its probability before the group's data.

    Attributes
    ----------
    table : DataFrame
        ``mean``, ``sd``, ``lower``, ``upper``, ``median`` and ``prob_sign``, for each contrast and
        component. The last is the probability that the effect goes the way that its median does.
    note : str
        If the family forces the split, a sentence that says so.
    """

    def __init__(
        self, draws: Draws, wide: Draws | None, robust: Robust | None, asked: Contrasts, prob: float
    ) -> None:
        check_probability("prob", prob)
        self._draws, self._wide, self._robust, self._asked = draws, wide, robust, asked
        self.column, self.what, self.prob = asked.setter.column, asked.setter.what, prob
        self.response, self.is_discrete = draws.spec.design.roles.response_name, asked.is_discrete
        self.note = _forced_split(draws.spec, self.column) if self.what == "mean" else ""
        own, wider = both = _centred(asked.by_draw(draws, wide), asked.scale.bounds)
        components = pd.Index(COMPONENTS[: own.shape[-1]], name="component")
        index = _crossed(asked.by, pd.Index(asked.labels, name="contrast"), components)
        self.table, self._n_used = self._explained(self._summary(both, index)), len(own)
        signs = np.sign((own if wider is None else wider).reshape(len(own), -1) - asked.scale.null)
        # Rounding leaves an effect that the model lacks within this of none.
        exists = np.abs(own - asked.scale.null).max(axis=0).ravel() > 1e-12 * asked.scale.null
        agrees = signs == np.sign(self.table["median"].to_numpy() - asked.scale.null)
        self.table["prob_sign"] = np.where(exists, agrees.mean(axis=0), np.nan)

    def _summary(self, both: _Pair, index: pd.Index) -> pd.DataFrame:
        own, *wide = (
            summarise([(slice(None), values.reshape(len(values), -1))], index, self.prob, True)
            for values in both
            if values is not None
        )
        return noted(with_spread(own, *wide) if wide else own, self._robust)

    def _explained(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = self._asked.setter.selection.rows
        explain_withheld(table, heavy_tail_causes(self._draws.spec, rows))
        return table

    @cached_property
    def levels(self) -> pd.DataFrame:
        """A factor's relativities: each level against the reference, which comes first.

        Beside them are its ``rows``, its ``exposure``, and the ``observed_rate`` of y.
        """
        asked = self._asked
        if not self.is_discrete or asked.pairwise:
            raise ModelError(
                "Only the effect of a factor, without pairwise=, has levels. See .table."
            )
        totals = self.table.xs("total", level="component")
        found = totals.to_numpy().reshape(-1, len(asked.labels), totals.shape[1])
        null = asked.scale.null
        every = np.insert(found, 0, [null, 0, null, null, null, np.nan], axis=1)
        index = _crossed(asked.by, pd.Index(asked.values, name=self.column))
        table = pd.DataFrame(every.reshape(len(index), -1), index, totals.columns)
        return noted(pd.concat([table, asked.observed().set_axis(index)], axis=1), self._robust)

    @cached_property
    def _curve(self) -> _Pair:
        population, (low, high) = self._asked.curve_rows(self._draws), bounds_of(self.what)
        upper = np.array([high, 1, high])[:, None, None] if self.what == "mean" else high
        sets = filter(None, [self._draws, self._wide])
        return _centred([self._asked.curve_by_draw(own, population) for own in sets], (low, upper))

    @cached_property
    def _curve_table(self) -> pd.DataFrame:
        names = pd.Index(_CURVES if self.what == "mean" else [self.what], name="what")
        grid = pd.Index(self._asked.grid, name=self.column)
        return self._summary(self._curve, _crossed(names, self._asked.by, grid))

    @property
    def curve(self) -> pd.DataFrame:
        """The average with all rows set to each value. The mean comes with its two factors."""
        return self._explained(self._curve_table)

    @cached_property
    def range(self) -> pd.DataFrame:
        """The curve's highest value against its lowest, and where its median has them."""
        asked, (own, wide) = self._asked, self._curve

        def spanned(curves: np.ndarray) -> np.ndarray:
            return asked.scale.between(curves[:, 0].min(axis=-1), curves[:, 0].max(axis=-1))

        both = spanned(own), None if wide is None else spanned(wide)
        table = self._summary(both, pd.Index(["all"]) if asked.by is None else asked.by)
        middle, grid = np.median(own[:, 0], axis=0), np.array(asked.grid)
        table = table[["median", "lower", "upper"]]  # Extremes are too skewed for a mean.
        return table.assign(lowest_at=grid[middle.argmin(1)], highest_at=grid[middle.argmax(1)])

    @property
    def _quantity(self) -> str:
        return f"E[{self.response}]" if self.what == "mean" else f"{self.what} of {self.response}"

    @property
    def sections(self) -> Sequence[str | pd.DataFrame]:
        """The paragraphs and tables that it prints."""
        asked, is_ratio = self._asked, self._asked.scale is SCALES["ratio"]
        head = f"Average effect of {self.column} on {self._quantity}{', as a ratio' * is_ratio}"
        head += f", with {self.prob:.0%} intervals"
        if self._n_used < len(self._draws):
            head += f", from {self._n_used:,} of the {len(self._draws):,} draws"
        if is_ratio and self.is_discrete and not asked.pairwise:
            shown = self.levels.drop(
                columns=["sd", "median"][: 1 + self.levels["mean"].notna().all()]
            )
            return [head, shown, str(self._robust or "")]
        sections = [head, self.table]
        if asked.values is None:
            kind = "over" if is_ratio else "less"
            sections += [
                f"An average slope can hide a hump. The curve's highest value {kind} its lowest:"
            ]
            sections += [self.range]
        return [*sections, self.note, str(self._robust or "")]

    def __repr__(self) -> str:
        texts = (
            textwrap.fill(own, 100)
            if isinstance(own, str)
            else own.to_string(float_format=figure_text, na_rep="")
            for own in self.sections
        )
        return "\n\n".join(filter(None, texts))

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{escape(own)}</p>"
            if isinstance(own, str)
            else own.to_html(float_format=figure_text, na_rep="")
            for own in self.sections
            if len(own)
        )

    def plot(self) -> Figure:
        """Draw ``curve``."""
        from zeromass.plots.effect import plot_curve  # Matplotlib is slow to import.

        curve = self._curve_table
        return plot_curve(curve, self.response, self.is_discrete, self.prob, self._robust)
