"""The total, the dispersion, and how residuals run along the fitted mean and each predictor."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pandas as pd
from scipy import sparse

from zeromass.checks.cells import Cells, cells_of
from zeromass.checks.discrepancies import Discrepancy, Fitted, Misfit, as_if_refitted, ratio
from zeromass.checks.statistics import Statistic
from zeromass.design.frames import kind_of, read_labels, read_numbers
from zeromass.specification.specification import Specification

_BINS, _DEGREE, _MOST_LEVELS = 10, 4, 30
# A cell this many standard errors out may stand for its statistic in the verdict.
_NOTABLE = 3
# The sums kept for each cell.
_NAMES = "count y score square spread spread_square positives mean information bernoulli".split()


@dataclass(frozen=True)
class Axis:
    """Cells along which residuals may run.

    Attributes
    ----------
    degree
        That of the polynomials in the cells' ranks that are tried. None tries every contrast.
    tests
        Each statistic, with the quantity whose residuals it sums.
    """

    cells: Cells
    degree: int | None
    tests: dict[Statistic, str]

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many rows each cell has."""
        return np.bincount(self.cells.codes)

    def contrasts(self, variance: np.ndarray) -> np.ndarray:
        """Return weights by (cell, contrast) for uncorrelated sums of variance 1, level aside."""
        live = variance > 1e-12 * variance.sum()
        shapes = np.eye(live.sum())
        if self.degree is not None:
            rank = (2 * self.sizes.cumsum() - self.sizes) / self.sizes.sum() - 1
            shapes = np.vander(rank[live], self.degree + 1, increasing=True)[:, 1:]
        root = np.sqrt(variance[live])[:, None]
        basis, triangle = np.linalg.qr(np.hstack([root, root * shapes]))
        weights = np.zeros((len(variance), max(basis.shape[1] - 1, 0)))
        weights[live] = (basis * np.sign(np.diag(triangle)) / root)[:, 1:]
        return weights


def _levels(column: pd.Series) -> Cells:
    """Return a factor's levels, with the rarest of very many pooled."""
    labels = read_labels(column).cat.rename_categories(str)
    if len(counts := labels.value_counts()) > _MOST_LEVELS:
        labels = labels.astype(str).where(labels.isin(counts.index[: _MOST_LEVELS - 1]), "(rarer)")
    return cells_of(labels)


def axes_of(spec: Specification, frame: pd.DataFrame, fitted: np.ndarray) -> list[Axis]:
    """Return the fitted mean, each predictor and the exposure, unless they are constant."""
    amounts, roles, copies = spec.likelihood.family.has_amounts, spec.design.roles, spec.copies()
    # An exposure has an axis of its own, and other remedies than the predictors have.
    fitted = (
        fitted / np.exp(spec.rows.data.get("log_exposure", 0)) / spec.rows.data.get("trials", 1)
    )
    label = "the fitted rate" if roles.exposure or roles.trials else "the fitted mean"
    # Rounded, so that equal means are one cell however they were summed.
    unit = 10 ** (np.floor(np.log10(fitted.clip(1e-300, 1e300))) - 3)
    rounded = pd.Series(np.round(fitted.clip(0, 1e300) / unit) * unit, name=label)
    tests = {Statistic("zeros_trend"): "zeros"}
    tests |= {Statistic("dispersion_trend"): "spread"} if amounts else {}
    axes = [Axis(cells_of(rounded, _BINS, "average").take(copies), 1, tests)]
    in_mean = roles.formulas["mean"].uses(set(frame.columns), roles.legacy).columns
    factors = {column.name: column.levels is not None for column in spec.design.columns}
    for name, is_factor in (factors | ({roles.exposure: False} if roles.exposure else {})).items():
        column = frame[name]
        if not is_factor and kind_of(column.iloc[:100]) != "dates":
            column = read_numbers(column)
        cells = _levels(column) if is_factor else cells_of(column, _BINS, "average")
        tests = {Statistic("zeros_curve", name): "zeros"}
        if amounts and not (name in in_mean and (is_factor or len(cells.labels) < 3)):
            tests[Statistic("mean_curve", name)] = "mean"
        axes.append(Axis(cells.take(copies), None if is_factor else _DEGREE, tests))
    return [axis for axis in axes if len(axis.cells.labels) > 1]


class Trends:
    """Sums residuals within the cells of each axis. The first cell holds every row."""

    def __init__(self, axes: list[Axis], spec: Specification) -> None:
        self._axes, self._amounts = axes, spec.likelihood.family.has_amounts
        self._of_positives = not spec.zeros_inform_mean
        self._starts = list(accumulate((len(axis.cells.labels) for axis in axes), initial=1))
        codes = (axis.cells.codes + at for axis, at in zip(axes, self._starts, strict=False))
        everything = np.zeros(int(spec.rows.repeats.sum()), np.int32)
        self._codes = np.stack([everything, *codes], axis=1, dtype=np.int32)
        self._weights = spec.rows.weights[spec.copies()]
        self._members = _membership(self._codes, self._starts[-1], self._weights)
        self.width = 2 * len(_NAMES) * self._starts[-1]

    def at(self, fitted: Fitted, y: np.ndarray, replicate: np.ndarray) -> np.ndarray:
        """Return the sums by (data or replicate, draw, cell, name)."""
        chance = 1 - fitted.prob_zero
        shared = chance, fitted.mean, fitted.information, chance * fitted.prob_zero
        expected = np.stack([(self._members @ values.T).T for values in shared], axis=-1)
        sums = np.stack([np.dstack([self._positives(fitted, v), expected]) for v in (y, replicate)])
        if not self._of_positives:  # Every row's score starts from that of a zero.
            sums[..., _NAMES.index("score")] -= sums[..., _NAMES.index("information")]
            for own, values in zip(sums, (y, replicate), strict=True):
                at_zero = fitted.information * (values == 0)
                own[:, 0, _NAMES.index("square")] += np.square(at_zero) @ self._weights
        return sums

    def _positives(self, fitted: Fitted, y: np.ndarray) -> np.ndarray:
        """Sum over the positive rows alone, which are often few."""
        at = np.flatnonzero(y > 0)
        arrays = y, fitted.weight, fitted.centre, fitted.positive_mean, fitted.positive_variance
        amount, weight, centre, mean, variance = (array.ravel()[at] for array in arrays)
        score = weight * (amount - centre)
        # Absolute deviations of square roots: unlike squares, they aren't set by a few amounts.
        spread = ratio(np.abs(np.sqrt(amount * mean) - mean), np.sqrt(variance))
        added = score if self._of_positives else weight * amount
        values = np.column_stack([np.ones(len(at)), amount, added, score**2, spread, spread**2])
        (draw, row), count = np.divmod(at, y.shape[1]), self._starts[-1]
        codes = self._codes[row] + (draw * count).astype(np.int32)[:, None]
        members = _membership(codes, len(y) * count, self._weights[row])
        return (members @ values).reshape(len(y), count, -1)

    def conclude(self, sums: np.ndarray) -> dict[Statistic, Discrepancy]:
        """Return the total, the dispersion, and the statistics of each axis."""
        named = dict(zip(_NAMES, np.moveaxis(sums, -1, 0), strict=True))
        pooled = {name: values[..., 0] for name, values in named.items()}
        total, fitted = pooled["y"], pooled["mean"][0]
        refitted = as_if_refitted(*(total - fitted))
        found = {Statistic("total"): Discrepancy(total[0, 0], (fitted.mean() + refitted).clip(0))}
        if self._amounts:
            logs = np.log(ratio(pooled["square"], pooled["information"]))
            if np.isfinite(logs).all():
                logs[1] = as_if_refitted(*logs)
            found[Statistic("dispersion")] = Discrepancy(np.exp(logs[0].mean()), np.exp(logs[1]))
        for axis, start in zip(self._axes, self._starts, strict=False):
            own = {k: v[..., start : start + len(axis.sizes)] for k, v in named.items()}
            for statistic, quantity in axis.tests.items():
                if one := self._along(axis, quantity, own, statistic.column is None):
                    found[statistic] = one
        return found

    def _along(
        self, axis: Axis, quantity: str, sums: dict[str, np.ndarray], signed: bool
    ) -> Discrepancy | None:
        """Return the factor by which a quantity is off along an axis: its slope, or its size."""
        scores, squares, information = _scores(quantity, sums)
        scores = scores - scores[1].mean(axis=0)  # Recording rules leave them a mean of their own.
        variance = scores[1].var(axis=0)
        if not np.isfinite(variance).all() or not (weights := axis.contrasts(variance)).size:
            return None
        # A cell's variance follows its own squares, so that heavy tails are no curve. A cell that
        # happens to lack a large amount is given the excess of all the cells.
        usual = squares[1].mean(axis=0)
        overall = ratio(squares.sum(axis=-1, keepdims=True), usual.sum())
        variances = variance * np.maximum(ratio(squares, usual), overall)
        errors = np.sqrt(variances @ weights**2)
        pivots = ratio(scores @ weights, errors)
        pivots = np.vstack([pivots[0].mean(axis=0), as_if_refitted(*pivots)])
        sizes = pivots[:, 0] if signed else np.linalg.norm(pivots, axis=1)
        unit = errors[0].mean() * np.sqrt(variance.sum()) / information[1].sum(axis=-1).mean()
        factors = np.exp((sizes * unit).clip(-100, 100))
        deviates = ratio(scores[0].mean(axis=0), np.sqrt(variances[0].mean(axis=0)))
        quantity = "positive_mean" if quantity == "mean" and self._of_positives else quantity
        misfit = _misfit(
            axis, np.bincount(axis.cells.codes, self._weights), quantity, sums, deviates
        )
        return Discrepancy(factors[0], factors[1:], misfit)


def _membership(codes: np.ndarray, count: int, weights: np.ndarray) -> sparse.csc_array:
    """Return the matrix that sums rows into cells, from each row's cell on each axis."""
    starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=codes.dtype)
    return sparse.csc_array(
        (weights.repeat(codes.shape[1]), codes.ravel(), starts), (count, len(codes))
    )


def _scores(quantity: str, sums: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return the cells' scores for the log of a quantity, their squares, and their slopes."""
    count = sums["count"]
    if quantity == "zeros":
        return sums["positives"] - count, np.ones(count.shape), sums["bernoulli"]
    if quantity == "mean":
        return sums["score"], sums["square"], sums["information"]
    typical = ratio(sums["spread"].sum(axis=-1), count.sum(axis=-1))[..., None]
    relative = ratio(sums["spread"], typical)
    return relative - count, ratio(sums["spread_square"], typical**2) - 2 * relative + count, count


def _misfit(
    axis: Axis, sizes: np.ndarray, quantity: str, sums: dict[str, np.ndarray], deviates: np.ndarray
) -> Misfit:
    """Return the cell that is furthest off, among those that are clearly so."""
    count, amount, spread = (sums[name].mean(axis=1) for name in ("count", "y", "spread"))
    values = {
        "zeros": 1 - count / sizes,
        "mean": amount / sizes,
        "positive_mean": ratio(amount, count),
        "spread": ratio(ratio(spread, count), (spread.sum(axis=1) / count.sum(axis=1))[:, None]),
    }[quantity]
    logs = np.log(values / (1 - values) if quantity == "zeros" else values)
    clear = np.abs(deviates) >= min(_NOTABLE, np.abs(deviates).max())
    cell = int(np.argmax(np.where(clear, np.nan_to_num(np.abs(logs[0] - logs[1])), -1)))
    return Misfit(quantity, str(axis.cells.column), axis.cells.labels[cell], *values[:, cell])
