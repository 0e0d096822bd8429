"""Tables of means, sds, intervals and medians. A number that a few draws set is withheld."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from zeromass.errors import FitWarning, check_probability, listing

COLUMNS = ["mean", "sd", "lower", "upper", "median"]
# Stated, since ArviZ takes its default from the user's settings.
SAMPLE_DIMS = ["chain", "draw"]
# Fewer draws can't show a tail.
FEWEST_DRAWS = 100
PACKAGE = str(Path(__file__).parents[1])


def good_k(n_draws: int) -> float:
    """Return the Pareto k up to which this many draws are enough (Vehtari et al. 2024)."""
    return min(1 - 1 / np.log10(n_draws), 0.7)


def mean_is_unstable(mean: np.ndarray, sd: np.ndarray, width: np.ndarray, count: int) -> np.ndarray:
    """Say where the mean's Monte Carlo error is over a tenth of the bulk's size.

    That size is the mean's own, or for a quantity of either sign a normal's sd with this
    ``width`` of its 89% interval. An sd of up to 3 such sizes is ordinary for any ``count``.
    """
    limit = max(3.0, 0.1 * np.sqrt(count)) * np.maximum(np.abs(mean), width / 3.2)
    return ~((sd <= limit) & np.isfinite(mean)) & (count >= FEWEST_DRAWS)


def _ends(ordered: np.ndarray, prob: float) -> np.ndarray:
    """Return order statistics, so that an interval for y ends on values that y can take."""
    tail = int((1 - prob) / 2 * ordered.shape[1])
    return ordered.T[[tail, -1 - tail]]


def _dominates(largest: np.ndarray, total: np.ndarray, count: int) -> np.ndarray:
    """Say where one draw makes up over half of a sum. Among few draws, that can be chance."""
    return (largest > total * max(0.5, 200 / count)) | np.isinf(total)


def summarise_draws(
    values: np.ndarray, prob: float, withhold: bool = False, is_outcome: bool = False
) -> np.ndarray:
    """Return ``COLUMNS`` for each item, from values by (draw, item).

    With ``withhold``, a mean or sd that a few draws set is NaN. The mean of an outcome with
    rare positives rightly lies outside its interval; that of any other quantity must not.
    """
    ordered, count = np.array(values.T, np.float64, order="C"), len(values)
    ordered.sort(axis=1)
    ends, (low, high) = _ends(ordered, prob), _ends(ordered, 0.89)
    middle = ordered.T[[(count - 1) // 2, count // 2]]
    with np.errstate(over="ignore", invalid="ignore"):
        median, mean = middle[0] if is_outcome else middle.mean(axis=0), ordered.mean(axis=1)
        ordered -= mean[:, None]
        squares = np.vecdot(ordered, ordered)
        sd = np.sqrt(squares / (count - 1))
        if withhold and count >= FEWEST_DRAWS:
            unstable, rounding = mean_is_unstable(mean, sd, high - low, count), 1e-9 * np.abs(mean)
            unstable |= ((mean < low - rounding) | (mean > high + rounding)) & (not is_outcome)
            largest = np.square(ordered.T[[0, -1]]).max(axis=0)
            one_sets_sd = _dominates(largest, squares, count) & (sd > rounding)
            mean[unstable], sd[unstable | one_sets_sd] = np.nan, np.nan
    return np.transpose([mean, sd, *ends, median])


def mixture_moments(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return an outcome's mean and sd from its moments by (draw, item), withheld likewise."""
    mean = summarise_draws(means, 0.89, withhold=True)[:, 0]
    with np.errstate(over="ignore", invalid="ignore"):
        squares = variances + np.square(means - mean)
        one_sets_sd = _dominates(squares.max(axis=0), squares.sum(axis=0), len(squares))
        return np.transpose([mean, np.where(one_sets_sd, np.nan, np.sqrt(squares.mean(axis=0)))])


def as_table(pieces: Iterable[tuple[Any, np.ndarray]], index: pd.Index) -> pd.DataFrame:
    """Put summaries in their positions. The other rows are missing."""
    table = np.full((len(index), len(COLUMNS)), np.nan)
    for position, summary in pieces:
        table[position] = summary
    return pd.DataFrame(table, index=index, columns=COLUMNS)


def summarise(
    pieces: Iterable[tuple[Any, np.ndarray]], index: pd.Index, prob: float, withhold: bool = False
) -> pd.DataFrame:
    """Return the table, from positions and their values by (draw, position)."""
    check_probability("prob", prob)
    summaries = ((at, summarise_draws(values, prob, withhold)) for at, values in pieces)
    return as_table(summaries, index)


def explain_withheld(table: pd.DataFrame, cause: str) -> None:
    """Warn of the means and sds that a table withholds, and say what causes that."""
    known, no_mean = table["median"].notna().to_numpy(), table["mean"].isna().to_numpy()
    kinds = {"the mean and sd": no_mean, "the sd": ~no_mean & table["sd"].isna().to_numpy()}
    shown = {kind: table.index[where & known] for kind, where in kinds.items()}
    found = [f"{kind} of {listing(rows, 5)}" for kind, rows in shown.items() if len(rows)]
    if found:
        warnings.warn(
            f"A few enormous draws would set {', and '.join(found)}. Such numbers change from run "
            f"to run, so they are withheld: use the median and the interval. {cause}",
            FitWarning,
            skip_file_prefixes=(PACKAGE,),
        )


def parameter_table(idata: xr.DataTree, prob: float) -> pd.DataFrame:
    """Return ArviZ's summary of all but the individual group effects, with their medians."""
    check_probability("prob", prob)
    posterior = idata["posterior"].to_dataset()
    shown = posterior[[name for name in posterior if not str(name).endswith("_effect")]]
    table = pd.DataFrame(
        azs.summary(shown, sample_dims=SAMPLE_DIMS, ci_prob=prob, ci_kind="eti", round_to="none")
    )
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    values = np.hstack([variable.to_numpy().reshape(count, -1) for variable in shown.values()])
    own = summarise([(slice(None), values)], table.index, prob, withhold=True)
    for name in ("mean", "sd"):
        table.loc[own[name].isna().to_numpy(), [name, f"mcse_{name}"]] = np.nan
    explain_withheld(own, "The data give only a lower limit there, so the prior sets the tail.")
    return table.assign(median=own["median"])
