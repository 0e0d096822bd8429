"""The result of a check: its table, verdict and plot."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from zeromass.checks.statistics import Statistics
from zeromass.checks.verdict import Subject, failures, word_verdict
from zeromass.errors import check_probability, listing
from zeromass.inference.summary import FEWEST_DRAWS, mean_is_unstable

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

_FORMATS = {"float_format": "{:.5g}".format, "formatters": {"p_value": "{:.4f}".format}}


def _row(observed: float, replicates: np.ndarray, prob: float) -> list[float]:
    defined = replicates[~np.isnan(replicates)]
    if len(defined) == 0:
        return [observed, *[np.nan] * 4]
    tied = np.isclose(defined, observed, rtol=1e-9, atol=0)
    # Ties count on both sides, and the data count as one more replicate, so p is never 0.
    beyond = min(np.sum((defined < observed) | tied), np.sum((defined > observed) | tied))
    p_value = np.nan if np.isnan(observed) else min(1.0, 2 * (beyond + 1) / (len(defined) + 1))
    lower, upper = np.quantile(defined, [(1 - prob) / 2, (1 + prob) / 2], method="inverted_cdf")
    return [observed, defined.mean(), lower, upper, p_value]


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
        ``upper``, and a two-sided ``p_value``. ``expected`` is the replicates' mean, or their
        median where a few would set the mean.
    failed : list of str
        The statistics that the model does not reproduce, allowing for how many there are.
    verdict : str
        The same in words, with what to try.
    replicates : DataFrame
        A row for each replicate, and a column for each statistic.
    """

    def __init__(
        self,
        y: np.ndarray,
        replicates: Iterable[np.ndarray],
        statistics: Statistics,
        subject: Subject,
        prob: float,
    ) -> None:
        check_probability("prob", prob)
        with np.errstate(over="ignore", invalid="ignore"):  # A wide prior gives huge values.
            observed, chunks = statistics(y[None]), [statistics(chunk) for chunk in replicates]
            joined = {str(key): np.concatenate([one[key] for one in chunks]) for key in observed}
            self.replicates = drawn = pd.DataFrame(joined, dtype=float)
            rows = [_row(float(v[0]), drawn[str(k)].to_numpy(), prob) for k, v in observed.items()]
        self.statistics, self.subject, self.prob = list(observed), subject, prob
        columns = ["observed", "expected", "lower", "upper", "p_value"]
        self.table = pd.DataFrame(rows, drawn.columns.rename("statistic"), columns)
        unbounded = (str(key) for key in observed if not key.is_bounded)
        self._medians = [name for name in unbounded if _has_no_mean(self.replicates[name])]
        self.table.loc[self._medians, "expected"] = self.replicates[self._medians].median()
        self.failed = failures(self.table, self.replicates)
        self.verdict = word_verdict(self.statistics, self.table, self.failed, subject)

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

    def plot(self, figure: "Figure | SubFigure | None" = None) -> "Figure | SubFigure":
        """Draw each statistic against its replicates.

        Parameters
        ----------
        figure : matplotlib Figure or SubFigure, optional
            Where to draw. By default, a new figure.
        """
        from zeromass.plots.panel import plot_check  # Matplotlib is slow to import.

        return plot_check(self, figure)
