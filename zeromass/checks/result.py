"""The result of a check: its table, verdict and plot."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from zeromass.checks.statistics import Statistic
from zeromass.checks.verdict import failures, word_verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure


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


class Check:
    """Statistics of the data, set against their distribution over replicates of the data.

    Attributes
    ----------
    table : DataFrame
        A row for each statistic: ``observed``, ``expected``, the interval from ``lower`` to
        ``upper``, and a two-sided ``p_value``.
    failed : list of str
        The statistics that the model does not reproduce, allowing for how many there are.
    verdict : str
        The same in words.
    replicates : DataFrame
        A row for each replicate, and a column for each statistic.
    """

    def __init__(
        self,
        observed: dict[Statistic, np.ndarray],
        replicated: dict[Statistic, np.ndarray],
        prob: float,
        title: str,
    ) -> None:
        self.statistics, self.prob, self.title = list(observed), prob, title
        names = [str(statistic) for statistic in observed]
        self.replicates = pd.DataFrame(dict(zip(names, replicated.values(), strict=True)))
        self.table = pd.DataFrame(
            [_row(observed[key].item(), replicated[key], prob) for key in observed],
            index=pd.Index(names, name="statistic"),
            columns=["observed", "expected", "lower", "upper", "p_value"],
        )
        self.failed = failures(self.table, self.replicates)
        self.verdict = word_verdict(self.statistics, self.table, self.failed)

    @property
    def passed(self) -> bool:
        """Whether no statistic failed."""
        return not self.failed

    def __repr__(self) -> str:
        head = (
            f"Check of {self.title}: {len(self.replicates):,} replicates, {self.prob:.0%} intervals"
        )
        table = self.table.rename_axis(None).to_string(
            float_format="{:.5g}".format, formatters={"p_value": "{:.4f}".format}
        )
        return f"{head}\n\n{table}\n\n{self.verdict}"

    def plot(self, figure: "Figure | SubFigure | None" = None) -> "Figure | SubFigure":
        """Draw each statistic against its replicates.

        Parameters
        ----------
        figure : matplotlib Figure or SubFigure, optional
            Where to draw. By default, a new figure.
        """
        from zeromass.checks.plots import plot_check  # Matplotlib is slow to import.

        return plot_check(self, figure)
