"""How well a fit predicts rows that it has not seen."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zeromass.comparison.new_scores import log_scores
from zeromass.comparison.scores import KFold, Observations, by_unit, standard_error, totals
from zeromass.comparison.units import clusters_of
from zeromass.design.frames import complete_rows, require_columns
from zeromass.design.recording import with_largest_at_limit
from zeromass.design.rows import Rows, summing
from zeromass.errors import ModelError, check_probability, figure_text
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import Robust
from zeromass.inference.summary import summarise_draws
from zeromass.prediction.joint import count_new
from zeromass.prediction.prediction import Prediction, Source, check_size
from zeromass.prediction.selection import Selection
from zeromass.specification.identification import check_outcomes
from zeromass.specification.specification import Specification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Outcomes to simulate, and the fewest draws to which that may thin the posterior.
_BUDGET, _FEWEST_DRAWS, _BINS = 40_000_000, 400, 10
_COLUMNS = ["observed", "expected", "lower", "upper"]


def observed_rows(spec: Specification, new: Any) -> Selection:
    """Return new rows with their outcomes, each as often as it is repeated."""
    if new is None:
        raise ModelError("evaluate needs rows that the fit has not seen. For its own, use loo().")
    design, frame = spec.design, spec.design.new_rows(new)
    require_columns(frame, design.response_columns, "A score")
    needed = [name for name in design.used if name in frame]
    needed = [name for name in needed if name not in design.roles.observed.values()]
    frame = frame.iloc[complete_rows(frame, needed, design.roles.drop_missing)]
    selection = Selection.counted(spec, frame).asking("y", None).written_out()
    rows, y = selection.rows, design.outcomes(frame).iloc[selection.rows.position]
    data = with_largest_at_limit({**rows.data, "y": y.to_numpy()}, design.roles.largest)
    check_outcomes(spec.likelihood.family, pd.Series(data["y"], y.index, name=y.name), {}, rows)
    return replace(selection, rows=replace(rows, data=data))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return the values' dense ranks. Those that differ only by rounding are one."""
    distinct, kind = np.unique(values, return_inverse=True)
    return np.append(0, np.cumsum(np.diff(distinct) > 1e-10 * distinct[1:]))[kind]


def _bins(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return bins of about equal weight, in order, which keep equal values together."""
    kind = _ranks(values)
    sizes = np.bincount(kind, weights)
    middle = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return np.unique((middle * _BINS).astype(int), return_inverse=True)[1][kind]


def gini(rate: np.ndarray, exposure: np.ndarray, y: np.ndarray) -> float:
    """Return twice the area between the diagonal and y's Lorenz curve in order of the rate."""
    kind = _ranks(rate)
    with np.errstate(invalid="ignore"):
        width, height = (np.bincount(kind, values) / values.sum() for values in (exposure, y))
    return float(1 - 2 * width @ (height.cumsum() - height / 2))


def _replicated(
    prediction: Prediction, codings: list[np.ndarray], prob: float, progress: bool
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each coding's sums by (total or zeros, draw, level).

    With them comes how many rows lie within their intervals, and how many would under the model.
    """
    count = len(prediction.draws)
    sums, inside = [np.zeros((2, count, codes.max() + 1)) for codes in codings], np.zeros(2)

    def simulate(source: Source, some: Rows) -> tuple[np.ndarray, list[float]]:
        y = source.simulate(some)
        lower, upper = summarise_draws(y, prob)[:, 2:4].T
        within = (np.sum(((lower <= v) & (v <= upper)) @ some.weights) for v in (some.y, y))
        return y, [next(within), next(within) / count]

    for block, (y, covered) in prediction.blocks(simulate, "Simulating" * progress):
        inside += covered
        for codes, total in zip(codings, sums, strict=True):
            present, local = np.unique(codes[block], return_inverse=True)
            members = (summing(local) * prediction.selection.rows.weights[block, None]).tocsr()
            members = members.toarray() if len(present) <= _BINS else members
            total[..., present] += [y @ members, (y == 0).astype(float) @ members]
    return sums, inside


class Evaluation:
    """Scores on rows that the fit has not seen.

    Attributes
    ----------
    elpd, se : float
        The sum of the rows' log scores, and its standard error. Higher is better.
    pointwise : Series
        Each row's log score.
    table : DataFrame
        The ``observed`` and ``expected`` total and number of zeros, overall and in each level. The
        interval from ``lower`` to ``upper`` includes the outcomes' own noise.
    coverage, expected_coverage : float
        The share of rows within their intervals, and that share if the model holds. The second is
        above ``prob`` where intervals end at 0 or at a count.
    gini : float
        How well the predicted rate ranks the rows: 0 for chance, and at most 1.
    lift, calibration : DataFrame
        The same columns for the rate, and for the share of zeros, in bins of their predictions.
    """

    def __init__(
        self,
        own: Draws,
        prediction: Prediction,
        robust: Robust | None,
        by: Any,
        prob: float,
        progress: bool,
    ) -> None:
        check_probability("prob", prob)
        selection, spec = prediction.selection, own.spec
        rows, (levels, level) = selection.rows, selection.levels(by)
        prediction = prediction.thin(max(_FEWEST_DRAWS, _BUDGET // len(rows)))
        check_size(len(prediction.draws), 2 * len(levels), "Use fewer levels in by=.")
        self.prob, self._robust, self._n_draws = prob, robust, len(own)
        self._roles, labels = spec.design.roles, selection.frame.index[rows.position]
        scores = log_scores(own, rows, labels, prediction.seed, progress)
        self.pointwise = pd.Series(scores * rows.weights, labels)
        clusters = clusters_of(spec, rows)
        self.observations = Observations(
            rows.y, spec.measure(rows), np.arange(len(rows)), clusters, weights=rows.weights
        )
        self.elpd = float(self.pointwise.sum())
        self.se = float(standard_error(self.pointwise, next(iter(clusters.values()), None)))
        self._against_replicates(prediction, None if by is None else levels, level, progress)

    def _against_replicates(
        self, prediction: Prediction, levels: pd.Index | None, level: np.ndarray, progress: bool
    ) -> None:
        rows = prediction.selection.rows
        mean, zero = self._expected(prediction, progress)
        sizes, weights = np.exp(rows.data.get("log_exposure", 0)), rows.weights
        rate = mean / (sizes := sizes * rows.data.get("trials", 1))
        exposure = sizes * weights
        codings = [0 * level, level, _bins(rate, exposure), _bins(zero, weights)]
        replicated, inside = _replicated(prediction, codings, self.prob, progress)
        self.coverage, self.expected_coverage = (inside / weights.sum()).tolist()
        if count_new(prediction.draws.spec, rows):  # Sums need the rows' correlations too.
            parts = prediction.jointly("Simulating" * progress)
            found = (_replicated(some, codings, self.prob, False)[0] for some in parts)
            replicated = [np.hstack(own) for own in zip(*found, strict=True)]
        tables = []
        for codes, sums in zip(codings, replicated, strict=True):
            observed = [np.bincount(codes, weights * values) for values in (rows.y, rows.y == 0)]
            expected = [np.bincount(codes, weights * values) for values in (mean, zero)]
            if self._roles.recording:  # The mean of what is recorded differs from that of Y.
                expected[0] = sums[0].mean(axis=0)
            ends = [summarise_draws(own, self.prob)[:, 2:4] for own in sums]
            tables.append(np.dstack([observed, expected, ends]))
        names = ["all", *([] if levels is None else levels.to_flat_index())]
        name = None if levels is None else ":".join(map(str, levels.names))
        names = [":".join(map(str, own)) if isinstance(own, tuple) else own for own in names]
        index = pd.MultiIndex.from_product([["total", "zeros"], names], names=["statistic", name])
        stacked = np.hstack(tables[: 1 if levels is None else 2]).reshape(len(index), -1)
        self.table = pd.DataFrame(stacked, index, _COLUMNS)
        self.lift, self.calibration = (
            pd.DataFrame(
                sums / np.bincount(codes, sizes)[:, None],
                pd.RangeIndex(1, len(sums) + 1, name="bin"),
                _COLUMNS,
            )
            for sums, codes, sizes in (
                (tables[2][0], codings[2], exposure),
                (tables[3][1], codings[3], weights),
            )
        )
        self.gini = gini(rate, exposure, rows.y * weights)

    def _expected(self, prediction: Prediction, progress: bool) -> np.ndarray:
        """Return each row's mean, and its chance of a recorded zero."""

        def means(source: Source, rows: Rows) -> list[np.ndarray]:
            return [source.evaluate(k, rows).mean(axis=0) for k in ("mean", "prob_recorded_zero")]

        found, own = np.empty((2, len(prediction.selection.rows))), replace(prediction, wide=None)
        for block, values in own.blocks(means, "Predicting" * progress):
            found[:, block] = values
        return found

    def as_scores(self) -> KFold:
        """Return the log scores as ArviZ's result of one fold, which ``compare`` ranks."""
        scores, labels = self.pointwise.to_numpy(), pd.RangeIndex(len(self.pointwise), name="row")
        return KFold(
            **totals(scores, 0 * scores, labels, self._n_draws),
            warning=False,
            good_k=None,
            n_folds=1,
            p_kfold_i=by_unit(0 * scores, labels),
            observations=self.observations,
        )

    @property
    def _texts(self) -> list[str]:
        clustered = "".join(f", clustered by {name}" for name in self.observations.clusters)
        return [
            f"On {len(self.pointwise):,} new rows, the log score is {self.elpd:,.1f}, with a "
            f"standard error of {self.se:,.1f}{clustered}.",
            f"{self.coverage:.1%} of rows lie within their {self.prob:.0%} intervals, where the "
            f"model expects {self.expected_coverage:.1%}. The Gini index is {self.gini:.3f}.",
            str(self._robust or ""),
        ]

    @property
    def _shown(self) -> pd.DataFrame:
        table = self.table.map(figure_text)
        observed = self.table["observed"]
        ratio = (observed / self.table["expected"]).map("{:.2f}".format)
        outside = (observed < self.table["lower"]) | (observed > self.table["upper"])
        return table.assign(ratio=ratio, outside=np.where(outside, "yes", ""))

    def __repr__(self) -> str:
        head, *rest = (textwrap.fill(text, 100) for text in self._texts if text)
        return "\n\n".join([head, self._shown.to_string(), *rest])

    def _repr_html_(self) -> str:
        head, *rest = (f"<p>{escape(text)}</p>" for text in self._texts if text)
        return "".join([head, self._shown.to_html(), *rest])

    def plot(self) -> Figure:
        """Draw ``lift`` and ``calibration``."""
        from zeromass.plots.evaluation import plot_evaluation  # Matplotlib is slow to import.

        rate = " per unit of ".join(filter(None, [self._roles.response_name, self._roles.exposure]))
        return plot_evaluation(self.lift, self.calibration, rate, self.prob, self._texts[-1])
