"""Check a request for an effect, and compute its contrasts and its curve at each draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.frames import read_numbers
from zeromass.design.rows import Rows
from zeromass.errors import ModelError, check_choice, choices
from zeromass.inference.posterior import Draws
from zeromass.prediction.counterfactual import Counterfactual, Parts, Population
from zeromass.prediction.joint import count_new
from zeromass.prediction.quantities import QUANTITIES
from zeromass.prediction.scales import SCALES, Difference
from zeromass.prediction.selection import Selection
from zeromass.prediction.slopes import slope_ends
from zeromass.specification.specification import Specification

# Evaluations of a row to spend, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_DRAWS = 80_000_000, 400
# More draws than these are taken only within this smaller budget. A curve gets a quarter of each.
_ENOUGH_DRAWS, _SMALL_BUDGET, _CURVE_COST = 1000, 10_000_000, 4
# A tail probability, or an average over groups, costs about so many of those.
_DEARER = 20
_CURVE_POINTS, _CURVE_ROWS, _FEWEST_IN_LEVEL = 25, 2000, 200
# Past so many rows, how an effect varies with the draws is taken from a sample of them, if
# that is off by no more of its sd than the fewest draws are.
_SAMPLED_ROWS, _SAMPLED_IN_LEVEL, _GUIDING_DRAWS, _SAMPLE_ERROR = 20_000, 2000, 8, 0.05
_MOST_LEVELS, _MOST_CONTRASTS = 200, 10_000


def _curve_terms(_: Parts, parts: Parts) -> Parts:
    return [parts[0] * parts[1], parts[0]] if len(parts) > 1 else parts


def _weights(selection: Selection, what: str, level: np.ndarray) -> np.ndarray:
    """Return the rows' repeats. In a chance of being occupied, each group counts once."""
    rows, process = selection.rows, selection.spec.likelihood.process
    if what != "prob_occupied" or process is None or process.group not in rows.codes:
        return rows.repeats * rows.weights
    by_group = pd.Series(rows.repeats).groupby([process.periods(rows).of_row, level])
    return rows.repeats * rows.weights / by_group.transform("sum").to_numpy()


def _sample(draws: Draws, every: Population, rows: Rows, size: int) -> Population:
    """Take a level's rows evenly in order of their means, and more of those with high ones."""
    (among, level, shares), count = every, every.level.max() + 1
    typical = draws.evaluate("mean", draws.inputs(rows)).mean(axis=0).clip(1e-300, 1e300)
    order, means = np.lexsort([typical, level]), Population.weighted(among, level, shares * typical)
    chances, places = (shares + means.shares) / 2, (np.arange(size * count) + 0.5) / size
    chosen = order[np.searchsorted(np.cumsum(chances[order]), places)]
    return Population.weighted(among[chosen], level[chosen], shares[chosen] / chances[chosen])


def _selection(spec: Specification, column: str, filler: Any, new: Any) -> Selection:
    """Return the rows to average over. They need not have a column that is set in every one."""
    if new is not None and filler is not None:
        new = spec.design.new_rows(new)
        new = new if column in new else new.assign(**{column: filler})
    return Selection.counted(spec, new)


@dataclass(frozen=True)
class Contrasts:
    """A checked request.

    Attributes
    ----------
    by
        The levels within which rows are averaged, if there are several.
    levels
        The column's distinct values, in order.
    values
        Those to contrast, or None for a slope.
    """

    setter: Counterfactual
    everyone: Population
    by: pd.Index | None
    scale: Difference
    levels: list[Any]
    is_discrete: bool
    values: list[Any] | None
    pairwise: bool

    @classmethod
    def check(
        cls, spec: Specification, column: str, values: Sequence[Any] | None, **asked: Any
    ) -> Contrasts:
        """Read the arguments of ``Fit.effect``, or refuse them."""
        known, what = {item.name: item.levels for item in spec.design.columns}, asked["what"]
        known |= dict.fromkeys(filter(None, [spec.design.roles.exposure]))
        if not isinstance(column, str) or column not in known:
            hint = choices(column, known) if known else "It has none."
            raise ModelError(f"{column!r} is not one of the model's predictors. {hint}")
        check_choice("what", what, [name for name in QUANTITIES if name != "y"])
        check_choice("scale", asked["scale"], SCALES)
        if values is not None and (np.ndim(values) != 1 or len(values) < 2):
            raise ModelError("values= takes two or more values, the first being the reference.")
        if values is not None:
            spec.design.new_rows({column: (values := list(values))})  # Dates must stay dates.
        factor = known[column]
        levels = [] if factor is None else list(factor.categories)
        selection = _selection(spec, column, next(iter(values or levels), None), asked["new"])
        selection = selection.asking(what, asked["at"])
        if factor is None:
            fitted = Selection.counted(spec, None) if spec.has_rows else selection
            levels = np.unique(read_numbers(fitted.column("effect", column))).tolist()
        is_discrete = factor is not None or len(levels) == 2
        if values is None and len(levels) == 1:
            raise ModelError(
                f"{column!r} has one value in the data. Give those to contrast as values=."
            )
        values = levels if values is None and is_discrete else values
        is_step = what == "quantile" and spec.likelihood.family.discrete
        is_rough = column in spec.design.roles.plain_columns
        if values is None and (asked["pairwise"] or is_step or is_rough):
            reason = "A count's quantile has no slope" if is_step else "A slope has no pairs"
            reason = f"A field or series in {column!r} has no slope" if is_rough else reason
            raise ModelError(f"{reason}. Give values of {column!r} to contrast as values=.")
        by, level = selection.levels(asked["by"])
        count = len(values or "ab")
        count = (count * (count - 1) // 2 if asked["pairwise"] else count - 1) * len(by)
        if len(by) > _MOST_LEVELS or count > _MOST_CONTRASTS:
            raise ModelError(
                f"That asks for {count:,} contrasts in {len(by):,} levels of by=, and the limits "
                f"are {_MOST_CONTRASTS:,} and {_MOST_LEVELS}. Merge levels, or name fewer values=."
            )
        label = "Averaging" * asked["progress"]
        setter = Counterfactual(selection, column, what, asked["seed"], label)
        weights = _weights(selection, what, level)
        everyone = Population.weighted(np.arange(len(level)), level, weights)
        shown, scale = None if asked["by"] is None else by, SCALES[asked["scale"]]
        return cls(setter, everyone, shown, scale, levels, is_discrete, values, asked["pairwise"])

    def _affordable(self, draws: Draws, evaluations: int) -> Draws:
        selection = self.setter.selection
        absent = selection.spec.group_effects.keys() - selection.rows.codes.keys()
        dearer = _DEARER * (QUANTITIES[self.setter.what].tails + bool(absent)) or 1
        cost = evaluations * dearer
        most = max(_ENOUGH_DRAWS, _SMALL_BUDGET // cost)
        return draws.representative(min(max(_FEWEST_DRAWS, _BUDGET // cost), most))

    @property
    def _runs(self) -> list[list[Any]]:
        """Lists of values, each to be set against its first."""
        values = self.values or []
        return [values[k:] for k in range(len(values) - 1 if self.pairwise else 1)]

    @property
    def labels(self) -> list[str]:
        """The contrasts' names."""
        if self.values is None:
            return [f"per unit of {self.setter.column}"]
        return [f"{value} vs {run[0]}" for run in self._runs for value in run[1:]]

    @cached_property
    def _merged(self) -> Population:
        return self.setter.merged(self.everyone, (self.values or self.levels)[0])

    def _ends(self, draws: Draws) -> np.ndarray | None:
        """Return the values between which each row's slope is taken, if that is wanted."""
        if self.values is not None:
            return None
        x = read_numbers(self.setter.selection.column("effect", self.setter.column)).to_numpy()
        return slope_ends(draws, self.setter, x, np.array(self.levels))

    def _averages(self, draws: Draws, among: Population, ends: np.ndarray | None) -> np.ndarray:
        setter, terms = self.setter, self.scale.terms
        if ends is not None:
            return setter.average_between(draws, among, ends[:, among.among], terms)[None]
        return np.concatenate([setter.averages(draws, among, run, terms)[1:] for run in self._runs])

    def by_draw(self, own: Draws, wide: Draws | None) -> list[np.ndarray]:
        """Return the effects by (draw, level, contrast, component), for each set of draws."""
        ends, rows = self._ends(own), self.setter.selection.rows
        every = self._merged if ends is None else self.everyone

        def components(averages: np.ndarray) -> np.ndarray:
            found = self.scale.components(averages.swapaxes(0, 1), ends is not None)
            return found.transpose(2, 3, 1, 0)

        def effects(among: Population, correction: Any = 0.0) -> list[np.ndarray]:
            cost = len(among.among) * (2 if ends is not None else sum(map(len, self._runs)))
            sets = (self._affordable(draws, cost) for draws in filter(None, [own, wide]))
            return [components(self._averages(draws, among, ends) + correction) for draws in sets]

        size = max(_SAMPLED_ROWS // (count := every.level.max() + 1), _SAMPLED_IN_LEVEL)
        if len(every.among) <= 2 * size * count or count_new(own.spec, rows):
            return effects(every)
        # At a few draws, all the rows set the sample's level and test how it follows them.
        few = own.thin(_GUIDING_DRAWS)
        exact, coded = self._averages(few, every, ends), rows.take(every.among)
        wanted = components(exact)
        while len(every.among) > 2 * size * count:
            sample, size = _sample(few, every, coded, size), 3 * size
            rough = self._averages(few, sample, ends)
            correction = (exact - rough).mean(axis=2, keepdims=True)
            errors = (components(rough + correction) - wanted).std(axis=0)
            if np.all(errors <= _SAMPLE_ERROR * wanted.std(axis=0) + 1e-12 * self.scale.null):
                return effects(sample, correction)
        return effects(every)

    @cached_property
    def grid(self) -> list[Any]:
        """The curve's values. A number's are spread both over its range and over its values."""
        if self.is_discrete:
            return self.levels
        x = np.unique([*self.levels, *read_numbers(pd.Series(self.values or self.levels[:1]))])
        place = ((x - x[0]) / np.ptp(x) + np.linspace(0, 1, len(x))) / 2
        if self.setter.column in self.setter.selection.spec.design.roles.plain_columns:
            return x[np.unique(np.searchsorted(place, np.linspace(0, 1, _CURVE_POINTS)))].tolist()
        return np.interp(np.linspace(0, 1, _CURVE_POINTS), place, x).tolist()

    def curve_rows(self, draws: Draws) -> Population:
        """Return those over which the curve is averaged."""
        if len(self._merged.among) <= _CURVE_ROWS:
            return self._merged
        size = max(_CURVE_ROWS // (self._merged.level.max() + 1), _FEWEST_IN_LEVEL)
        middle = self.setter.rows(self._merged.among, self.grid[len(self.grid) // 2])
        return _sample(draws.mean(), self._merged, middle, size)

    def curve_by_draw(self, draws: Draws, population: Population) -> np.ndarray:
        """Return the averages by (draw, quantity, level, value)."""
        some = self._affordable(draws, _CURVE_COST * len(population.among) * len(self.grid))
        found = self.setter.averages(some, population, self.grid, _curve_terms).transpose(
            2, 1, 3, 0
        )
        if self.setter.what != "mean":
            return found
        return np.concatenate([found, found[:, :1] / found[:, 1:]], axis=1)

    def observed(self) -> pd.DataFrame:
        """Return the rows, exposure and observed rate at each level of ``by`` and each value."""
        selection, name = self.setter.selection, self.setter.column
        design, rows = selection.spec.design, selection.rows
        reader = next((own.read for own in design.columns if own.name == name), read_numbers)
        values = np.asarray(reader(pd.Series(self.values, name=name)))
        given = np.asarray(reader(selection.column("effect", name)))
        exposure = rows.repeats * rows.weights * rows.data.get("trials", 1)
        exposure = exposure * np.exp(rows.data.get("log_exposure", 0))
        columns = {"rows": rows.repeats, "exposure": exposure, "y": np.full(len(rows), np.nan)}
        if "y" in rows.data:
            columns["y"] = rows.y * rows.repeats * rows.weights
        sums = pd.DataFrame(columns).groupby([self.everyone.level, given]).sum(min_count=1)
        cells = pd.MultiIndex.from_product([range(self.everyone.level.max() + 1), values])
        sums = sums.reindex(cells).fillna({"rows": 0, "exposure": 0})
        sums = sums.assign(observed_rate=sums.pop("y") / sums["exposure"])
        sums = sums if design.roles.exposure else sums.drop(columns="exposure")
        return sums.astype({"rows": int}).dropna(axis=1, how="all")
