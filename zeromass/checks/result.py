"""The result of a check: its table, verdict and plot."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zeromass.checks.advice import advise
from zeromass.checks.discrepancies import Discrepancy
from zeromass.checks.significance import failures, p_value, tested
from zeromass.checks.statistics import Statistic, Statistics
from zeromass.checks.verdict import Subject, find, word_verdict
from zeromass.errors import check_probability, listing
from zeromass.inference.summary import FEWEST_DRAWS, mean_is_unstable

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

_FORMATS = {"float_format": "{:.5g}".format, "formatters": {"p_value": "{:.4f}".format}}


def _row(statistic: Statistic, observed: float, replicates: np.ndarray, prob: float) -> list[float]:
    defined = replicates[~np.isnan(replicates)]
    if len(defined) == 0:
        return [observed, *[np.nan] * 4]
    lower, upper = np.quantile(defined, [(1 - prob) / 2, (1 + prob) / 2], method="inverted_cdf")
    return [
        observed,
        defined.mean(),
        lower,
        upper,
        p_value(observed, defined, not statistic.is_curve),
    ]


def _has_no_mean(replicates: pd.Series) -> bool:
    """Say whether a few replicates would set a statistic's mean."""
    values = replicates.dropna().to_numpy()
    if len(values) < FEWEST_DRAWS:
        return False
    low, high = np.quantile(values, [0.055, 0.945], method="inverted_cdf")
    with np.errstate(over="ignore", invalid="ignore"):
        mean, sd, width = values.mean(), values.std(), high - low
    outside = width > 0 and not low <= mean <= high
    return bool(outside or mean_is_unstable(mean, sd, width, len(values)))


class Check:
    """Statistics of the data, set against their distribution over replicates of the data.

    Attributes
    ----------
    table : DataFrame
        A row for each statistic: ``observed``, ``expected``, the interval from ``lower`` to
        ``upper``, and a ``p_value``. ``expected`` is the replicates' mean, or their median where a
        few would set the mean.
    failed : list of str
        The statistics that the model does not reproduce, allowing for how many there are. The
        largest misfit comes first.
    replicates : DataFrame
        A row for each replicate, and a column for each statistic. Statistics of residuals may have
        fewer replicates than the others, and are missing from there on.
    """

    def __init__(
        self,
        y: np.ndarray,
        replicates: Iterable[np.ndarray],
        statistics: Statistics,
        subject: Subject,
        prob: float,
        residuals: Mapping[Statistic, Discrepancy] | None = None,
    ) -> None:
        check_probability("prob", prob)
        with np.errstate(over="ignore", invalid="ignore"):  # A wide prior gives huge values.
            observed, chunks = statistics(y[None]), [statistics(chunk) for chunk in replicates]
            found = {
                key: Discrepancy(float(own[0]), np.concatenate([one[key] for one in chunks]))
                for key, own in observed.items()
            }
            residuals = {k: own for k, own in (residuals or {}).items() if k not in found}
            found |= residuals
            drawn = {str(k): pd.Series(own.replicates, dtype=float) for k, own in found.items()}
            self.replicates = pd.DataFrame(drawn)
            rows = [_row(k, own.observed, own.replicates, prob) for k, own in found.items()]
        self.statistics, self.subject, self.prob = list(found), subject, prob
        self._fewest = min(len(own.replicates) for own in found.values())
        columns = ["observed", "expected", "lower", "upper", "p_value"]
        self.table = pd.DataFrame(rows, self.replicates.columns.rename("statistic"), columns, float)
        unbounded = (str(key) for key in observed if not key.is_bounded)
        self._medians = [name for name in unbounded if _has_no_mean(self.replicates[name])]
        self.table.loc[self._medians, "expected"] = self.replicates[self._medians].median()
        failed = set(failures(self.table))
        findings = (
            find(key, self.table.loc[str(key)], own.misfit, subject, *statistics.counts(key, y))
            for key, own in found.items()
            if str(key) in failed
        )
        self._findings = sorted(findings, key=lambda finding: -finding.size)
        self.failed = [str(finding.statistic) for finding in self._findings]

    @cached_property
    def _advice(self) -> tuple[list[str], list[dict[str, Any]]]:
        # Left until it is read, since each change is tried on the data.
        return advise(self._findings, self.subject)

    @property
    def verdict(self) -> str:
        """The misfits in words and in the data's units, largest first, with what to try."""
        return word_verdict(self._findings, len(tested(self.table)), self.subject, self._advice[0])

    @property
    def suggestions(self) -> list[dict[str, Any]]:
        """The changes that the verdict names, each a dict of arguments for ``zm.Model``."""
        return [dict(changes) for changes in self._advice[1]]

    @property
    def passed(self) -> bool:
        """Whether no statistic failed."""
        return not self.failed

    @property
    def heading(self) -> str:
        """What was checked, and how the replicates were drawn."""
        subject = self.subject
        grouped = f", by groups of {subject.group}" if subject.group else ""
        count = len(self.replicates)
        heading = (
            f"{subject.heading}{grouped}: {count:,} replicates"
            f"{subject.replicates and ', ' + subject.replicates}, {self.prob:.0%} intervals"
        )
        if count < subject.n_draws:
            heading += (
                f". With {count:,} of the {subject.n_draws:,} draws, a p-value of 0.05 has a "
                f"Monte Carlo error of {2 * np.sqrt(0.025 * 0.975 / count):.3f}"
            )
        if self._fewest < count:
            heading += f". Statistics of residuals have {self._fewest:,} replicates"
        for near in subject.neighbours.values():
            series = f" within {' and '.join(near.series)}" * bool(near.series)
            if near.within != "group":
                heading += (
                    f". Neighbours in {near.within} are by {' and '.join(near.columns)}{series}"
                )
        if subject.lag:
            heading += (
                f". {subject.lag} is an earlier response, so each row is checked given the past"
            )
        if self._medians:
            heading += (
                f". A few enormous replicates would set the mean of {listing(self._medians, 4)}, "
                "so the median is shown as expected"
            )
        return heading

    def __repr__(self) -> str:
        table = self.table.rename_axis(None).to_string(**_FORMATS)
        return f"{self.heading}\n\n{table}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        verdict = f'<p style="white-space: pre-line">{escape(self.verdict)}</p>'
        table = self.table.rename_axis(None).to_html(**_FORMATS)
        return f"<p>{escape(self.heading)}</p>{table}{verdict}"

    def plot(self, figure: Figure | SubFigure | None = None) -> Figure | SubFigure:
        """Draw each statistic against its replicates.

        Parameters
        ----------
        figure : matplotlib Figure or SubFigure, optional
            Where to draw. By default, a new figure.
        """
        from zeromass.plots.panel import plot_check  # Matplotlib is slow to import.

        return plot_check(self, figure)
