"""Sums of a prediction over rows, taken draw by draw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.design.frames import is_missing
from zeromass.design.groups import lies_within
from zeromass.design.rows import Rows, number_distinct, summing
from zeromass.errors import (
    DataError,
    ModelError,
    check_choice,
    check_probability,
    figure_text,
    refuse_rows,
)
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import NotedTable, Robust, with_spread
from zeromass.inference.summary import as_table, explain_withheld, summarise_draws
from zeromass.prediction.joint import count_new
from zeromass.prediction.prediction import Prediction, Source, check_size, heavy_tail_causes
from zeromass.prediction.quantities import QUANTITIES
from zeromass.prediction.selection import Selection
from zeromass.prediction.widened import Widened
from zeromass.zeros import GroupProcess

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Drawing a field at a new place costs about as much as so many rows.
_NEW_POINT = 3
_ADDING = [*(name for name, quantity in QUANTITIES.items() if quantity.adds), "occupied"]
_OF_GROUPS = "occupied", "prob_occupied"
_TITLES = {
    "mean": "Expected total {}",
    "y": "Total {}, with its own noise",
    "occupied": "Occupied groups",
    "prob_occupied": "Expected number of occupied groups",
}


class Total(NotedTable):
    """A table of totals: ``mean``, ``sd``, ``lower``, ``upper`` and ``median`` for each level."""

    _metadata: ClassVar[list[str]] = ["note", "title"]

    def __repr__(self) -> str:
        with pd.option_context("display.float_format", figure_text):
            return f"{self.title}\n\n{super().__repr__()}"

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.float_format", figure_text):
            table = super()._repr_html_()
        return table and f"<p>{escape(self.title)}</p>{table}"

    def plot(self) -> Figure:
        """Draw each total with its interval."""
        from zeromass.plots.intervals import plot_intervals  # Matplotlib is slow to import.

        return plot_intervals(self, self.title, self.note)


def _refuse_dropped(selection: Selection) -> None:
    """Refuse rows that ``missing="drop"`` would leave out of a total."""
    frame, design = selection.frame, selection.spec.design
    rest = frame.iloc[np.setdiff1d(np.arange(len(frame)), selection.rows.position)]
    missing = pd.DataFrame({name: is_missing(column) for name, column in rest.items()})
    for name in design.kinds.keys() & set(missing.columns):
        problem = f"A total would leave rows out, as {name!r} is missing"
        where = missing[name] & ~missing.all(axis=1)
        refuse_rows(rest[name], where, problem, "Fill them in, or drop them yourself.")


def _refuse_unvisited(process: GroupProcess, rows: Rows) -> None:
    """Refuse a count over the fitted rows that would fall wherever groups went unvisited."""
    periods = process.periods(rows)
    if len(periods) < len(np.unique(periods.group)) * len(np.unique(rows.data["time"])):
        raise DataError(
            f"Some groups of {process.group!r} have no row at some values of {process.time!r}, so "
            "they would go uncounted there. Pass a row for each group and time, or else the fitted "
            "rows to count only those visited."
        )


@dataclass(frozen=True)
class Summation:
    """A checked request. ``level`` and ``times`` are by position in the frame."""

    prediction: Prediction
    index: pd.Index
    level: np.ndarray
    times: np.ndarray

    @classmethod
    def check(
        cls,
        draws: Draws,
        wide: Draws | None,
        new: Any,
        by: Any,
        what: str,
        times: Any,
        at: Any,
        seed: int,
    ) -> Summation:
        """Read the rows and ``what``, ``at``, ``by`` and ``times``, or refuse them."""
        spec = draws.spec
        if isinstance(what, str) and what in QUANTITIES.keys() - _ADDING:
            raise ModelError(
                f"Rows' values of {what!r} don't add up. For a total's own spread and quantiles, "
                'use what="y".'
            )
        check_choice("what", what, _ADDING)
        selection = Selection.counted(spec, new)
        if new is not None:
            _refuse_dropped(selection)
        selection = selection.asking("prob_occupied" if what in _OF_GROUPS else what, at)
        index, codes = selection.levels(by)
        check_size(len(draws), len(index), "Use fewer levels in by=.")
        sizes = selection.numbers("times", 1 if times is None else times)
        level, factors = np.zeros(len(selection.frame), np.intp), np.zeros(len(selection.frame))
        level[selection.rows.position], factors[selection.rows.position] = codes, sizes
        if what in _OF_GROUPS and (process := spec.likelihood.process):
            rows = selection.rows
            if new is None and process.time:
                _refuse_unvisited(process, rows)
            if process.group in rows.codes:
                same, first = number_distinct([process.periods(rows).of_row, codes], len(rows))
                problem = f"Each group counts once, but times= varies within {process.group!r}"
                varies = ~lies_within(same, sizes.to_numpy())
                refuse_rows(sizes, varies, problem, "Give each group one value.")
                rows = replace(rows.take(first), repeats=np.ones(len(first)))
            selection = replace(selection, rows=rows)
        selection = selection.written_out() if what in ("y", "occupied") else selection
        return cls(Prediction(draws, wide, selection, what, seed), index, level, factors)

    def _sums(self, prediction: Prediction, progress: bool) -> np.ndarray:
        """Return totals by (set, draw, level): of the estimates' draws, and any widened ones."""
        label, found = "Summing" * progress, []
        for some in prediction.jointly(label):
            found.append(self._sums_of(some, label if some is prediction else None))
        return np.concatenate(found, axis=1)

    def _sums_of(self, prediction: Prediction, label: str | None) -> np.ndarray:
        def of_block(source: Source, rows: Any) -> tuple[np.ndarray, np.ndarray]:
            levels, local = np.unique(self.level[rows.position], return_inverse=True)
            members = (
                summing(local) * (self.times[rows.position] * rows.repeats * rows.weights)[:, None]
            )
            if isinstance(source, Widened) and not prediction.is_outcome:
                sets = source.both(prediction.what, rows)
            else:
                sets = (prediction.values(source, rows),)  # type: ignore[assignment]
            members = members.toarray() if len(levels) < 8 else members.tocsc()
            return levels, np.array([values @ members for values in sets])

        count = 2 if prediction.wide and not prediction.is_outcome else 1
        sums = np.zeros((count, len(prediction.draws), len(self.index)))
        for _, (levels, found) in prediction.blocks(of_block, label):
            sums[..., levels] += found
        return sums

    def table(self, prob: float, robust: Robust | None, progress: bool) -> Total:
        """Return each level's summary."""
        check_probability("prob", prob)
        rows = self.prediction.selection.rows
        cost = len(rows) + _NEW_POINT * count_new(self.prediction.draws.spec, rows)
        prediction, note = self.prediction.within_budget(cost)
        spec, what = prediction.draws.spec, prediction.what
        summaries = (
            summarise_draws(sums, prob, "prob_" not in what, prediction.is_outcome)
            for sums in self._sums(prediction, progress)
        )
        own, *wide = (as_table([(slice(None), summary)], self.index) for summary in summaries)
        table = Total(with_spread(own, *wide) if wide else own)
        explain_withheld(table, heavy_tail_causes(spec, prediction.selection.rows))
        title = _TITLES.get(what, f"Total {what} of {{}}").format(spec.design.roles.response_name)
        table.title, table.note = (
            f"{title} ({prob:.0%} intervals)",
            f"{note} {robust or ''}".strip(),
        )
        return table

    def array(self, chains: xr.DataArray, draws: xr.DataArray, progress: bool) -> xr.DataArray:
        """Return every draw, by (chain, draw, level)."""
        sums = self._sums(self.prediction, progress)[-1].reshape(len(chains), len(draws), -1)
        name = ":".join(map(str, self.index.names)) if self.index.names[0] else "level"
        name += "_" * (name in ("chain", "draw"))
        coords = {"chain": chains, "draw": draws, name: self.index.to_flat_index().to_numpy()}
        return xr.DataArray(sums, coords, ("chain", "draw", name), name=self.prediction.what)
