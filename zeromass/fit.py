"""``Fit``: a thin front to what can be done with a posterior."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from copy import deepcopy
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.checks import group_zeros
from zeromass.checks.checking import check_draws
from zeromass.checks.residuals import loo_residuals
from zeromass.checks.result import Check
from zeromass.comparison import loo
from zeromass.comparison.evaluation import Evaluation, observed_rows
from zeromass.comparison.refits import Refitter
from zeromass.comparison.scores import KFold, LeaveOneOut, Observations
from zeromass.comparison.units import observations
from zeromass.errors import check_count
from zeromass.inference.diagnostics import Diagnostics, diagnose
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import Robust, estimates, noted, robust_table, with_spread
from zeromass.inference.settings import as_seed
from zeromass.inference.summary import parameter_table
from zeromass.io import storage
from zeromass.io.inference_data import with_large_groups
from zeromass.io.without_rows import saved_diagnostics, with_saved_states
from zeromass.prediction.contrasts import Contrasts
from zeromass.prediction.effect import Effect
from zeromass.prediction.events import events
from zeromass.prediction.prediction import Prediction
from zeromass.prediction.selection import Selection
from zeromass.prediction.states import structural
from zeromass.prediction.terms import r_squared
from zeromass.prediction.total import Summation, Total
from zeromass.specification.description import describe
from zeromass.specification.specification import Specification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLES = {"ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format, "r_hat": "{:.3f}".format}
_FORMATS = {"float_format": "{:.4g}".format, "formatters": _STYLES}


class _Specified(Protocol):
    _spec: Specification


class Fit[M: _Specified]:
    """A fitted model, as ``Model.fit`` returns it.

    ``prob`` is always the probability of an equal-tailed interval. A ``seed`` left out is the
    fit's own, so that results repeat exactly, except in predictions and totals.

    Attributes
    ----------
    model : Model
        The specification.
    """

    def __init__(self, model: M, idata: xr.DataTree) -> None:
        self.model, self.idata = model, idata
        self._spec = model._spec

    @property
    def idata(self) -> xr.DataTree:
        """ArviZ's groups ``posterior``, ``sample_stats``, ``observed_data`` and ``constant_data``.

        The posterior is always the model's own. Any widened draws are ``robust_posterior``.
        To work with other draws, assign a new tree: that clears what was computed from the old.
        """
        return self._idata

    @idata.setter
    def idata(self, idata: xr.DataTree) -> None:
        self._idata = idata
        self._scores: dict[tuple[str | None, int | None], LeaveOneOut] = {}
        for cached in ("diagnostics", "robust"):
            vars(self).pop(cached, None)

    def __repr__(self) -> str:
        table = self._shown_summary().to_string(**_FORMATS)
        return f"{describe(self._spec)}\n\n{table}\n\n{self._verdict}"

    def _repr_html_(self) -> str:
        table = self._shown_summary().to_html(**_FORMATS)
        verdict = f'<p style="white-space: pre-line">{escape(self._verdict)}</p>'
        return f"<pre>{escape(describe(self._spec))}</pre>{table}{verdict}"

    @property
    def _verdict(self) -> str:
        return "\n".join(str(part) for part in (self.robust, self.diagnostics) if part)

    @property
    def _posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def _draws(self) -> Draws:
        return with_saved_states(Draws.of(self._spec, self._posterior), self.idata, "posterior")

    @property
    def _reported(self) -> tuple[Draws, Draws | None]:
        """The draws that give estimates, and any that give wider intervals."""
        if self.robust is None:
            return self._draws, None
        wide = Draws.of(self._spec, self.idata["robust_posterior"].to_dataset())
        own = estimates(self._draws, wide, self.robust.estimated_again)
        named = {"estimates": own, "robust_posterior": wide}
        own, wide = (with_saved_states(draws, self.idata, name) for name, draws in named.items())
        return own, wide

    def _widened(self, summarise: Callable[[Draws], pd.DataFrame]) -> pd.DataFrame:
        own, wide = self._reported
        table = summarise(own)
        return noted(with_spread(table, summarise(wide)), self.robust) if wide else table

    def _labelled(self, compute: Callable[..., xr.DataArray]) -> xr.DataArray:
        array = compute(self._posterior["chain"], self._posterior["draw"])
        return array.assign_attrs(robust=str(self.robust)) if self.robust else array

    def _prediction(self, new: Any, what: str, at: Any, seed: Any) -> Prediction:
        selection = Selection.each(self._spec, new).asking(what, at)
        return Prediction(*self._reported, selection, what, as_seed(seed))

    def _shown_summary(self) -> pd.DataFrame:
        return self.summary().drop(columns=["mcse_mean", "mcse_sd"])

    def _seed(self, seed: Any) -> int:
        return int(self._posterior.attrs["seed"]) if seed is None else as_seed(seed)

    def _refitter(self, executor: Executor | None, progress: bool) -> Refitter:
        return Refitter.of(loo.sampler_facts(self.idata), executor, progress)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat, effective sample sizes and divergences, and whether to trust the fit."""
        statistics = self.idata["sample_stats"].to_dataset()
        if not self._spec.has_rows:
            return saved_diagnostics(statistics)
        return diagnose(self._spec, self._posterior, statistics)

    @cached_property
    def robust(self) -> Robust | None:
        """By how much the intervals were widened and why, or None if they are the model's own."""
        return Robust.of(self.idata)

    @property
    def group(self) -> str | None:
        """The model's own grouping: that of its state, or else its finest with effects."""
        return self._spec.own_group

    def observations(self, leave_out: str | None = None) -> Observations:
        """Return what its scores are scores of. ``zm.compare`` checks that fits agree on it."""
        return observations(self._spec, leave_out)

    def summary(self, prob: float = 0.89) -> pd.DataFrame:
        """Return ArviZ's table of the parameters, unrounded, and then their medians.

        Individual group effects are left out; they are in ``idata``.
        """
        if self.robust is None:
            return parameter_table(self.idata, prob)
        return noted(robust_table(self.idata, self.robust, prob), self.robust)

    def predict(
        self,
        new: Any = None,
        what: str = "mean",
        prob: float = 0.89,
        seed: Any = None,
        *,
        at: float | str | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Summarise a quantity's posterior for each row.

        A known group has its fitted effects, and its state given its data. A new group gets
        fresh ones for each draw. Without the group's column, the result is the average over the
        population of groups.

        Parameters
        ----------
        new : DataFrame, optional
            Rows with the predictors and the exposure. By default, the model's own.
        what : str
            ``"mean"`` (always E[Y], zeros included), ``"variance"``, ``"prob_zero"``,
            ``"prob_recorded_zero"`` (which adds values hidden by a detection limit or by
            rounding), ``"prob_structural"``, ``"prob_occupied"``, ``"mean_if_positive"``,
            ``"var_if_positive"``, ``"recorded_mean"``, ``"base_mean"`` (the family's own, such as
            a probability of detection), or ``"y"`` for a new observation as it would be recorded.
            ``"quantile"``, ``"prob_exceed"`` and ``"limited_mean"`` (of min(Y, at)) need ``at``.
        at : float or str, optional
            A probability for a quantile, and otherwise an amount. It may be a column.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower``, ``upper`` and ``median``, on the index of ``new``. A mean
            or sd that a few draws would set is missing, and a ``zm.FitWarning`` says why.
        """
        return self._prediction(new, what, at, seed).summary(prob, self.robust, progress)

    def predict_draws(
        self,
        new: Any = None,
        what: str = "mean",
        seed: Any = None,
        *,
        at: float | str | None = None,
    ) -> xr.DataArray:
        """Return what ``predict`` summarises, with dimensions (chain, draw, row)."""
        return self._labelled(self._prediction(new, what, at, seed).array)

    def total(
        self,
        new: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        what: str = "mean",
        times: float | str | None = None,
        at: float | str | None = None,
        prob: float = 0.89,
        seed: Any = None,
        progress: bool = True,
    ) -> Total:
        """Summarise a sum over rows, taken draw by draw: a premium, an index or a reserve.

        Rows of one new group share its effects and its state. Rows count as often as their
        ``repeats=`` column says.

        Parameters
        ----------
        new : DataFrame, optional
            As in ``predict``. By default, the fitted rows.
        by : str or list of str, optional
            Columns whose levels each get a total.
        what, at
            As in ``predict``, if the quantity adds up. ``"y"`` adds the outcomes' own noise, and
            ``"occupied"`` counts the groups whose state allows a positive, given their data.
        times : float or str, optional
            A number or a column that multiplies each row, such as a cell's area.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.

        Returns
        -------
        Total
            A DataFrame with a row for each level, and ``.plot()``.
        """
        request = Summation.check(*self._reported, new, by, what, times, at, as_seed(seed))
        return request.table(prob, self.robust, progress)

    def total_draws(
        self,
        new: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        what: str = "mean",
        times: float | str | None = None,
        at: float | str | None = None,
        seed: Any = None,
        progress: bool = True,
    ) -> xr.DataArray:
        """Return what ``total`` summarises, by chain, draw and level."""
        request = Summation.check(*self._reported, new, by, what, times, at, as_seed(seed))
        return self._labelled(partial(request.array, progress=progress))

    def prob_all_zero(
        self, new: Any = None, group: str | None = None, prob: float = 0.89
    ) -> pd.DataFrame:
        """Summarise, for each group, the probability that a fresh one with its rows is all zero.

        Its state is summed out and its own effects are integrated out. ``group`` is a column,
        by default the model's own grouping.
        """
        return self._widened(lambda draws: group_zeros.prob_all_zero(draws, new, group, prob))

    def zero_covariance(
        self, new: Any = None, group: str | None = None, prob: float = 0.89
    ) -> pd.DataFrame:
        """Summarise, likewise, the covariance of two rows' zero indicators, averaged over pairs."""
        return self._widened(lambda draws: group_zeros.zero_covariance(draws, new, group, prob))

    def structural(self, level: str | None = None, prob: float = 0.89) -> pd.DataFrame:
        """Summarise the probability of being structurally zero, given the data.

        Parameters
        ----------
        level : {"group", "row"}, optional
            By default each group under a ``GroupState``, each group and time under a
            ``MarkovState``, and otherwise each row.
        """
        return self._widened(lambda draws: structural(draws, level, prob))

    def events(self, prob: float = 0.89, seed: Any = None) -> pd.DataFrame:
        """Summarise each row's Poisson count under a Tweedie, given its y.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper`` of the count. ``rate`` is the expected
            count over the row's exposure and ``size`` the mean amount of one event, each with
            its ``_lower`` and ``_upper``. The count's ``median`` comes last.
        """
        return self._widened(lambda draws: events(draws, prob, self._seed(seed)))

    def effect(
        self,
        column: str,
        values: Sequence[Any] | None = None,
        prob: float = 0.89,
        *,
        what: str = "mean",
        scale: str = "difference",
        by: str | Sequence[str] | None = None,
        new: Any = None,
        pairwise: bool = False,
        at: float | str | None = None,
        progress: bool = True,
    ) -> Effect:
        """Return a column's average effect. That on E[Y] is split into occurrence and amount.

        Parameters
        ----------
        column : str
            A predictor. A number gives the average slope, and a factor or a column of two
            values gives contrasts with its first level.
        values : list, optional
            Contrast these values with the first of them instead.
        what, at
            As in ``predict``, except for ``"y"``.
        scale : {"difference", "ratio"}
            A ratio is of two averages, as a tariff's relativities are. For a slope it is the
            factor for one unit.
        by : str or list of str, optional
            Columns within whose levels the rows are averaged.
        new : DataFrame, optional
            The rows to average over. By default, the fitted ones.
        pairwise : bool
            Contrast every pair of values.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.
        """
        asked = {"what": what, "at": at, "scale": scale, "by": by, "new": new, "pairwise": pairwise}
        more = {"seed": self._seed(None), "progress": progress}
        request = Contrasts.check(self._spec, column, values, **asked, **more)
        return Effect(*self._reported, self.robust, request, prob)

    def evaluate(
        self,
        new: Any,
        by: str | Sequence[str] | None = None,
        *,
        prob: float = 0.89,
        seed: Any = None,
        progress: bool = True,
    ) -> Evaluation:
        """Score the fit on rows that it has not seen.

        Each row is scored given the fitted ones alone. A known group has its fitted effects and
        state, and a new group's are integrated out.

        Parameters
        ----------
        new : DataFrame
            Rows with the response, the predictors and the exposure.
        by : str or list of str, optional
            Columns in whose levels the observed total and zeros are set against those expected.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.
        """
        request = Prediction(*self._reported, observed_rows(self._spec, new), "y", self._seed(seed))
        return Evaluation(self._draws, request, self.robust, by, prob, progress)

    def r_squared(self, prob: float = 0.89, *, progress: bool = True) -> pd.DataFrame:
        """Summarise the share of the variance of y that the rows' means explain.

        With groups it is given twice: with their fitted effects and states, and averaged over them.
        """
        return noted(r_squared(self._reported, prob, self._seed(None), progress), self.robust)

    def check(
        self,
        group: Any = None,
        by: Any = None,
        *,
        statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
        conditional: bool = False,
        time: str | None = None,
        space: Sequence[str] | None = None,
        prob: float = 0.89,
        seed: Any = None,
        progress: bool = True,
    ) -> Check:
        """Test the model against its data, and say what to change if it fails.

        With no arguments it tests the zeros, the positives, the total, the dispersion, each
        predictor, and any dependence within groups, in time and in space.

        Parameters
        ----------
        group : str, optional
            A column whose groups' zeros are checked, whether or not the model knows of it. By
            default, the model's own grouping.
        by : str or list of str, optional
            Columns within whose levels, or quantile bins, zeros and positives are checked.
            ``"fitted"`` is the fitted mean, and ``"exposure"`` the exposure.
        statistics : dict, optional
            Further statistics by name, each a function from a vector like y to a number.
        conditional : bool
            Keep the groups' fitted states and effects. By default they are redrawn, which tests
            their distribution too.
        time : str, optional
            A column of numbers or dates. By default the model's own, or the only one of dates.
        space : list of str, optional
            Two columns of coordinates. By default a field's, or those named as longitude and
            latitude, or as easting and northing.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.

        Returns
        -------
        Check
            It prints its table and verdict, and has ``.table``, ``.suggestions`` and ``.plot()``.
        """
        request = group, by, statistics, conditional, prob, progress
        return check_draws(self._draws, self._seed(seed), *request, time=time, space=space)

    def residuals(self, seed: Any = None) -> pd.DataFrame:
        """Return each row's ``pit`` and quantile ``residual``, given the other rows.

        Under the model they are uniform and standard normal. At a zero or a count they are
        drawn at random within its probability.
        """
        return loo_residuals(self._draws, self._seed(seed))

    def plot(self, kind: str = "distribution", group: Any = None, seed: Any = None) -> Figure:
        """Draw the fit against its data, or its terms.

        Parameters
        ----------
        kind : str
            ``"distribution"`` (a rootogram, or the positives), ``"calibration"`` (of the
            probability of a zero), ``"group_zeros"``, ``"residuals"`` or ``"loo_pit"``. Or,
            with no data, ``"group_effects"``, ``"smooths"``, ``"field"`` or ``"series"``.
        group : str, optional
            The grouping for ``"group_zeros"``.
        """
        from zeromass.checks.figures import Figures  # Matplotlib is slow to import.

        return Figures(self._draws, self._reported, self.robust, self._seed(seed)).draw(kind, group)

    def loo(
        self,
        leave_out: str | None = None,
        *,
        max_refits: int | None = None,
        executor: Executor | None = None,
        progress: bool = True,
    ) -> LeaveOneOut:
        """Estimate how well the model predicts each held-out unit from the rest.

        States are summed out and a unit's own effects are integrated out. A unit for which
        importance sampling or that integral can't be trusted is refitted, with the sampler
        settings of this fit.

        Parameters
        ----------
        leave_out : str, optional
            A column whose whole groups are left out. By default each row is, given the rest of
            its group, and with ``repeats=`` one copy at a time.
        max_refits : int, optional
            If more units than this need a refit, it raises ``ModelError``. By default 25, or 100
            where importance sampling from the mode makes them quick.
        executor : concurrent.futures.Executor, optional
            Where to run the refits. The results are the same everywhere.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.
        """
        refitter, key = self._refitter(executor, progress), (leave_out, max_refits)
        if max_refits is not None:
            check_count("max_refits", max_refits, least=0)
        if not isinstance(leave_out, str | None) or key not in self._scores:
            self._scores[key] = loo.leave_one_out(self._draws, self.idata, *key, refitter)
        return deepcopy(self._scores[key])

    def kfold(
        self,
        k: int = 10,
        leave_out: str | None = None,
        *,
        pointwise: bool = False,
        seed: Any = 0,
        executor: Executor | None = None,
        progress: bool = True,
    ) -> KFold:
        """Cross-validate by refitting without each of ``k`` random sets of units.

        The refits have the sampler settings of this fit, and at least 2,000 draws in all.

        Parameters
        ----------
        leave_out : str, optional
            A column whose groups are kept whole and scored whole. By default the model's own
            grouping, or single rows if it has none.
        pointwise : bool
            Score each row of a held-out group alone, and add the scores up. That is always so
            where a group has several values of a field, series or areal term to itself.
        seed : int
            The same seed gives every model of the same data the same folds.
        executor : concurrent.futures.Executor, optional
            Where to run the refits. The results are the same everywhere.
        progress : bool
            Whether to show a progress bar once it has taken two seconds.
        """
        refitter = self._refitter(executor, progress)
        return loo.k_fold(self._draws, k, leave_out, bool(pointwise), as_seed(seed), refitter)

    def to_arviz(self, leave_out: str | None = None, seed: Any = None) -> xr.DataTree:
        """Return ``idata`` with the large groups that ArviZ's own functions need.

        They are ``log_likelihood`` (of the units that ``loo`` would leave out),
        ``posterior_predictive`` (for the fitted groups), ``prior``, ``prior_predictive`` and
        ``log_prior``.
        """
        return with_large_groups(self.idata, self._draws, leave_out, self._seed(seed))

    def save(
        self, path: str | os.PathLike[str], keep: Sequence[str] = (), *, data: bool = True
    ) -> None:
        """Write the fit as one netCDF file, which ``zm.load`` and ArviZ open.

        It holds the draws, the frame's index and the columns in use. If writing fails, a file
        that was there stays whole.

        Parameters
        ----------
        keep : list of str
            Further columns to save, for later checks or for ``leave_out=``.
        data : bool
            With False, no fitted row is saved. The fit then predicts and scores new rows as
            before, and refuses what needs the fitted ones.
        """
        own, wide = self._reported
        sets = {"estimates": own, "robust_posterior": wide} if wide else {}
        storage.save({"posterior": self._draws, **sets}, self.idata, path, keep, data)

    def report(
        self,
        path: str | os.PathLike[str],
        group: Any = None,
        by: Any = None,
        *,
        progress: bool = True,
    ) -> None:
        """Write one self-contained HTML page. The other arguments are as in ``check``."""
        from zeromass.checks.figures import Figures  # Matplotlib is slow to import.
        from zeromass.io.report import write_report

        figures = Figures(self._draws, self._reported, self.robust, self._seed(None))
        tables = {"diagnostics": self.diagnostics, "summary": self._shown_summary()}
        write_report(path, figures, group, by, progress, **tables)
