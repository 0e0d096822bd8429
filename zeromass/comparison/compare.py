"""Rank models by how well they predict held-out data."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import arviz_stats as azs
import numpy as np
import pandas as pd
from scipy.stats import norm

from zeromass.comparison.evaluation import Evaluation
from zeromass.comparison.scores import KFold, LeaveOneOut, Observations, standard_error
from zeromass.errors import ModelError, figure_text, in_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Below this, a difference in elpd is small, and its standard error unreliable (Sivula et al.).
_SMALL_DIFFERENCE = 4
# The verdict names a fitted total that is off by this share.
_MISSED_TOTAL = 0.05


@runtime_checkable
class Scorable(Protocol):
    """What ``compare`` needs of a fit."""

    def observations(self, leave_out: str | None) -> Observations:
        """Return what its scores would be scores of."""

    def loo(self, leave_out: str | None, *, progress: bool) -> LeaveOneOut:
        """Return its leave-one-out scores."""

    def evaluate(self, new: Any, *, progress: bool) -> Evaluation:
        """Return its scores on other rows."""

    def check(self, group: Any, *, progress: bool) -> Any:
        """Return its posterior predictive check."""


class Comparison(pd.DataFrame):
    """ArviZ's table of models, best first, with a ``verdict`` in words and a plot."""

    _metadata: ClassVar[list[str]] = ["verdict"]

    def __repr__(self) -> str:
        table = self.to_string(float_format="{:.2f}".format, na_rep="")
        return f"{table}\n\n{textwrap.fill(self.verdict, 100)}"

    def _repr_html_(self) -> str:
        table = self.to_html(float_format="{:.2f}".format, na_rep="")
        return f"{table}<p>{escape(self.verdict)}</p>"

    def plot(self) -> Figure:
        """Draw each model's distance from the best, with two standard errors."""
        from zeromass.plots.comparison import plot_comparison  # Matplotlib is slow to import.

        return plot_comparison(self)


def compare(
    fits: Mapping[str, Scorable | LeaveOneOut | KFold],
    leave_out: str | None = None,
    *,
    data: Any = None,
    progress: bool = True,
) -> Comparison:
    """Compare fits by cross-validation on their common data, or on rows that none has seen.

    Parameters
    ----------
    fits : dict
        Two or more fits by name, or results of their ``loo`` or ``kfold``.
    leave_out : str, optional
        A column whose whole groups are left out. By default, single rows are.
    data : DataFrame, optional
        Such rows, which each fit then scores as ``Fit.evaluate`` does.
    progress : bool
        Whether to show a progress bar once a step has taken two seconds.

    Returns
    -------
    Comparison
        ArviZ's table, unrounded. ``elpd_diff`` is the distance from the best model and ``dse``
        its standard error; ``weight`` is the stacking weight; ``total_ratio`` is the fitted total
        over the observed one; ``failed_checks`` lists what ``fit.check()`` rejects. With ``data``
        the total is of those rows, and there is no check. If rows are
        left out and a model has groups, the standard errors are clustered by the coarsest such
        grouping.

    Raises
    ------
    ModelError
        If the fits differ in their rows, their response or its units, or their held-out
        units, or if one scores a probability mass and another a density.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ModelError(
            'compare takes a dict of two or more fits, as in {"a": fit_a, "b": fit_b}.'
        )
    for name, item in fits.items():
        if not isinstance(item, Scorable | LeaveOneOut | KFold):
            raise ModelError(f"{name!r} is a {type(item).__name__}, not the result of model.fit().")
    models: dict[str, Scorable] = {k: v for k, v in fits.items() if isinstance(v, Scorable)}
    scored: dict[str, Any] = {name: item for name, item in fits.items() if name not in models}
    totals: dict[str, pd.Series] = {}
    if data is not None:
        if scored or leave_out is not None:
            raise ModelError(
                "With data=, compare scores each row of it. Pass fits, and no leave_out=."
            )
        for name, fit in models.items():
            found = fit.evaluate(data, progress=progress)
            scored[name], totals[name] = found.as_scores(), found.table.iloc[0]
        models = {}
    seen = {name: fit.observations(leave_out) for name, fit in models.items()}
    seen |= {name: score.observations for name, score in scored.items()}
    first, *others = fits
    for other in others:
        if cause := seen[first].difference(seen[other]):
            raise ModelError(f"{first!r} and {other!r} can't be compared: {cause}.")
    scored |= {name: fit.loo(leave_out, progress=progress) for name, fit in models.items()}
    scores = {name: scored[name] for name in fits}
    # Results follow their own order of levels. Taking each unit's best score out changes neither
    # weights nor differences, and keeps stacking's exponentials from underflowing.
    aligned = {name: s.elpd_i.to_numpy()[pd.unique(seen[name].unit)] for name, s in scores.items()}
    pointwise = pd.DataFrame(aligned)
    relative = pointwise.sub(pointwise.max(axis=1), axis=0)
    shifted = {k: replace(s, elpd_i=s.elpd_i.copy(data=relative[k])) for k, s in scores.items()}
    table = Comparison(azs.compare(shifted, round_to="none"))

    clusters = {name: codes for s in seen.values() for name, codes in s.clusters.items()}
    cluster = min(clusters, key=lambda name: clusters[name].max(), default=None)
    if cluster:
        _cluster_errors(table, pointwise, clusters[cluster])
    # All face the same grouping, whether or not they model it.
    common = clusters[cluster] if cluster else leave_out
    checks = {name: fit.check(common, progress=progress) for name, fit in models.items()}
    totals |= {name: own.table.loc["total"] for name, own in checks.items()}
    if totals:
        sums = pd.DataFrame(totals).T
        table["total_ratio"] = sums["expected"] / sums["observed"]
    if data is not None:
        del table["p"]
    if checks:
        kinds = {k: [name.partition("[")[0] for name in own.failed] for k, own in checks.items()}
        table["failed_checks"] = pd.Series(
            {k: ", ".join(dict.fromkeys(v)) for k, v in kinds.items()}
        )
    table.verdict = _verdict(table, cluster, totals)
    return table


def _cluster_errors(table: pd.DataFrame, pointwise: pd.DataFrame, cluster: np.ndarray) -> None:
    table["se"] = standard_error(pointwise, cluster)
    table["dse"] = standard_error(pointwise.sub(pointwise[table.index[0]], axis=0), cluster)
    table["p_worse"] = norm.cdf(-table["elpd_diff"] / table["dse"].where(table["dse"] > 0))


def _missed_total(table: pd.DataFrame, total: pd.Series) -> list[str]:
    """Say so if the best model misses the total, which its log score hardly feels."""
    best, misses = table.index[0], table["total_ratio"] - 1
    if not abs(misses[best]) >= _MISSED_TOTAL:
        return []
    expected, observed = map(figure_text, total[["expected", "observed"]])
    side, nearest = "above" if misses[best] > 0 else "below", misses.abs().idxmin()
    chance = ", which chance could explain" * bool(
        total["lower"] <= total["observed"] <= total["upper"]
    )
    sentence = (
        f"The expected total of {best!r} is {abs(misses[best]):.0%} {side} the observed one "
        f"({expected} against {observed}){chance}."
    )
    closer = f"That of {nearest!r} is the nearest, at {misses[nearest]:+.1%}."
    return [sentence] if nearest == best else [sentence, closer]


def _verdict(table: pd.DataFrame, cluster: str | None, totals: Mapping[str, pd.Series]) -> str:
    best, rest = table.index[0], table.iloc[1:]
    close = rest.index[-rest["elpd_diff"] < np.maximum(2 * rest["dse"], _SMALL_DIFFERENCE)]
    if len(close):
        names = in_words([repr(name) for name in [best, *close]])
        sentences = [
            f"The data don't decide between {names}: they differ by less than "
            f"{_SMALL_DIFFERENCE} or by less than two standard errors."
        ]
    else:
        sentences = [f"{best!r} predicts best, by more than two standard errors."]
    if best in totals:
        sentences += _missed_total(table, totals[best])
        if failed := table.get("failed_checks", {}).get(best):
            sentences.append(f"{best!r} still fails its check of {failed}.")
    if cluster:
        sentences.append(f"Standard errors are clustered by {cluster}.")
    return " ".join(sentences)
