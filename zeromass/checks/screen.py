"""Before any fit: whether one Tweedie can have both the data's zeros and their positives.

The share of zeros fixes the Poisson rate and the mean fixes the scale. Only p is left, and it
must then account for two measures of the positives' spread at once.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special, stats

from zeromass.checks.cells import cells_of
from zeromass.design.dtypes import plain_column
from zeromass.design.frames import is_missing, read_numbers
from zeromass.errors import DataError, refuse_rows
from zeromass.specification.identification import look_like_counts
from zeromass.stats import tweedie

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POWERS = np.linspace(1.005, 1.995, 991)
_SIMULATED_POWERS = np.array([1.005, 1.1, 1.3, 1.5, 1.7, 1.85, 1.95])
_SIMULATIONS, _MOST_SIMULATED = 200, 400
_FEWEST_POSITIVES = 10
MEASURES = {"cv": "sd / mean of the positives", "log_gap": "log(mean) - mean(log) of the positives"}


def _observed(positives: np.ndarray) -> np.ndarray:
    mean = positives.mean()
    return np.array([positives.std(ddof=1) / mean, np.log(mean) - np.log(positives).mean()])


def _implied(zero_share: float, p: np.ndarray) -> np.ndarray:
    """Return the two measures for each p."""
    law = tweedie.from_zero_fraction(1.0, zero_share, p)
    rate = -np.log(zero_share)
    counts = np.arange(1, rate + 10 * np.sqrt(rate) + 10)
    weights = stats.poisson.pmf(counts, rate) / (1 - zero_share)
    mean_log = special.digamma(np.outer(law.shape, counts)) @ weights + np.log(law.scale)
    mean = law.mean_if_positive()
    return np.array([np.sqrt(law.var_if_positive()) / mean, np.log(mean) - mean_log])


def _noise(zero_share: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the sd of the log of observed over implied, for each measure and p, by simulation."""
    size = min(count, max(_MOST_SIMULATED, int(20 * (1 - zero_share) / zero_share)), 5000)
    sds = []
    for p in _SIMULATED_POWERS:
        law = tweedie.from_zero_fraction(1.0, zero_share, p)
        samples = law.rvs_if_positive((_SIMULATIONS, size), rng)
        spread = np.log(list(map(_observed, samples))).std(axis=0) * np.sqrt(size / count)
        # The share of zeros is an estimate too.
        error = np.sqrt(zero_share / count) * (1 - zero_share)
        shares = np.clip(
            [zero_share - error, zero_share + error], zero_share / 2, (1 + zero_share) / 2
        )
        low, high = (np.log(_implied(share, np.array([p]))[:, 0]) for share in shares)
        sds.append(np.hypot(spread, (high - low) / 2))
    return np.array([np.interp(_POWERS, _SIMULATED_POWERS, sd) for sd in np.transpose(sds)])


class Screen:
    """What one Tweedie would imply for each cell of the data.

    Attributes
    ----------
    table : DataFrame
        By cell: ``rows``, ``zero_share``, ``positive_mean``, ``positive_variance``; the p that
        each measure points to; the range of p that fits both; and ``reconcilable``, which is
        missing where there are too few zeros or positives to say.
    implied : DataFrame
        By cell and p: ``phi``, the ``positive_variance`` and the two measures.
    verdict : str
        The conclusion in words.
    """

    def __init__(self, cells: dict[str, np.ndarray], seed: int) -> None:
        rng, rows, curves = np.random.default_rng(seed), {}, {}
        # Two measures in each cell share a false-alarm rate of 1%.
        limit = stats.norm.isf(0.01 / 4 / len(cells))
        for label, y in cells.items():
            positives, share = y[y > 0], float(np.mean(y == 0))
            row: dict[str, Any] = {"rows": len(y), "zero_share": share}
            if len(positives) > 1:
                row.update(positive_mean=positives.mean(), positive_variance=positives.var(ddof=1))
            if share > 0 and len(positives) >= _FEWEST_POSITIVES:
                observed, implied = _observed(positives), _implied(share, _POWERS)
                gaps = np.abs(np.log(implied / np.maximum(observed, 1e-300)[:, None]))
                fitting = _POWERS[(gaps < limit * _noise(share, len(positives), rng)).all(axis=0)]
                row |= dict(zip(MEASURES, observed, strict=True))
                row["p_from_cv"], row["p_from_log_gap"] = _POWERS[gaps.argmin(axis=1)]
                row |= {"reconcilable": len(fitting) > 0}
                row |= {"p_lower": fitting[0], "p_upper": fitting[-1]} if len(fitting) else {}
                law = tweedie.from_zero_fraction(y.mean(), share, _POWERS)
                columns = {"phi": law.phi, "positive_variance": law.var_if_positive()}
                columns |= dict(zip(MEASURES, implied, strict=True))
                curves[label] = pd.DataFrame(columns, _POWERS)
            rows[label] = row
        names = (
            "rows zero_share positive_mean positive_variance cv log_gap p_from_cv p_from_log_gap "
            "p_lower p_upper reconcilable"
        )
        table = pd.DataFrame(rows.values(), list(rows), names.split())
        self.table = table.astype({"reconcilable": "boolean"})
        self.implied = pd.concat(curves, names=["cell", "p"]) if curves else pd.DataFrame()
        pooled = np.concatenate(list(cells.values()))
        if np.count_nonzero(pooled) >= _FEWEST_POSITIVES and look_like_counts(pooled):
            self.verdict = (
                "These look like counts, and the table is for amounts. For counts, fit "
                'family="negative_binomial" and check its zeros. For rounded amounts, fit with '
                "resolution=1."
            )
        else:
            self.verdict = self._word()

    @property
    def reconcilable(self) -> bool:
        """Whether no cell rules a Tweedie out."""
        return bool(self.table["reconcilable"].all())

    def _word(self) -> str:
        judged = self.table["reconcilable"].dropna()
        if judged.empty:
            return f"Nothing can be said without some zeros and {_FEWEST_POSITIVES} positives."
        count = len(self.table)
        where = "" if count == 1 else f" in {(~judged).sum() or len(judged)} of {count} cells"
        if self.reconcilable:
            row = self.table.iloc[0]
            powers = where or f", with p from {row['p_lower']:.2f} to {row['p_upper']:.2f}"
            finding = f"The zeros and the positives can be reconciled by a Tweedie{powers}."
        else:
            finding = (
                "The zeros and the positives cannot be reconciled by one Tweedie at any "
                f"p{where}.\n"
                'That calls for a two-part model, such as family="gamma" with zeros=zm.Hurdle().'
            )
        return (
            f"{finding}\nCovariates can change this answer, as they add spread of their own: "
            "screen within cells with by=, and check the fit."
        )

    def __repr__(self) -> str:
        shown = self.table.drop(columns=list(MEASURES))
        table = shown.to_string(float_format="{:.4g}".format, na_rep="")
        return f"{table}\n\n{self.verdict}"

    def plot(self) -> Figure:
        """Draw each measure as p implies it, against the data's own."""
        from zeromass.plots.screen import plot_screen  # Matplotlib is slow to import.

        return plot_screen(self.table, self.implied, MEASURES)


def screen(y: Any, by: Any = None, seed: int = 0) -> Screen:
    """Say whether a Tweedie can have both the data's share of zeros and their positives.

    Parameters
    ----------
    y : array_like
        The response.
    by : array_like, optional
        A label or a number for each value. Each level, or quantile bin, is screened alone.
    seed : int
        For the simulations that set the tolerance.
    """
    if np.ndim(y) != 1 or len(y) == 0 or (by is not None and np.shape(by) != np.shape(y)):
        raise DataError("screen takes a column of values as y and, if given, one as long as by=.")
    values = plain_column(y) if isinstance(y, pd.Series) else pd.Series(np.asarray(y), name="y")
    refuse_rows(values, is_missing(values), "y is missing", "Drop them first.")
    values = read_numbers(values)
    refuse_rows(values, values < 0, "y is negative", "A Tweedie needs y >= 0.")
    if by is None:
        return Screen({"all": values.to_numpy()}, seed)
    cells = cells_of(by if isinstance(by, pd.Series) else pd.Series(np.asarray(by), name="by"))
    split = {label: values.to_numpy()[cells.codes == k] for k, label in enumerate(cells.labels)}
    return Screen(split, seed)
