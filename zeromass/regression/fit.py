"""``Fit``: a thin front to what can be done with a posterior."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import arviz_stats as azs
import pandas as pd
import xarray as xr

from zeromass.checks.result import Check
from zeromass.comparison.scores import Observations
from zeromass.errors import check_probability
from zeromass.regression.checking import check_fit
from zeromass.regression.description import describe
from zeromass.regression.diagnostics import Diagnostics, diagnose
from zeromass.regression.posterior import Draws
from zeromass.regression.prediction import Prediction
from zeromass.regression.scoring import leave_one_out, observations

if TYPE_CHECKING:
    from zeromass.regression.model import Model


class Fit:
    """A fitted model, as ``Model.fit`` returns it.

    Attributes
    ----------
    model : Model
        The specification.
    idata : xarray.DataTree
        ArviZ's groups ``posterior``, ``sample_stats``, ``observed_data`` and ``constant_data``.
    """

    def __init__(self, model: "Model", idata: xr.DataTree) -> None:
        self.model, self.idata = model, idata
        self._spec = model._spec

    def __repr__(self) -> str:
        table = self.summary().drop(columns=["mcse_mean", "mcse_sd"])
        counts = dict.fromkeys(("ess_bulk", "ess_tail"), "{:.0f}".format)
        text = table.to_string(
            float_format="{:.4g}".format, formatters=counts | {"r_hat": "{:.3f}".format}
        )
        return f"{describe(self._spec)}\n\n{text}\n\n{self.diagnostics}"

    @property
    def _posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def _draws(self) -> Draws:
        return Draws.of(self._spec, self._posterior)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat, effective sample sizes and divergences, and whether to trust the fit."""
        extra = self._spec.likelihood.family.extra_priors()
        bounded = {slot.name: self._spec.priors[slot.name] for slot in extra}
        return diagnose(self._posterior, self.idata["sample_stats"].to_dataset(), bounded)

    @property
    def observations(self) -> Observations:
        """What its scores are scores of. ``zm.compare`` checks that models agree on it."""
        return observations(self._spec)

    def summary(self, prob: float = 0.89) -> pd.DataFrame:
        """Return ArviZ's table of the parameters, unrounded and in the data's units.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.
        """
        check_probability("prob", prob)
        table = azs.summary(self._posterior, ci_prob=prob, ci_kind="eti", round_to="none")
        return pd.DataFrame(table)

    def predict(
        self, new: Any = None, what: str = "mean", prob: float = 0.89, seed: Any = None
    ) -> pd.DataFrame:
        """Summarise a quantity's posterior for each row.

        Parameters
        ----------
        new : DataFrame, optional
            Rows with the predictors and the exposure. By default, the model's own.
        what : str
            ``"mean"`` (always E[Y], zeros included), ``"variance"``, ``"prob_zero"``,
            ``"prob_structural"``, ``"mean_if_positive"``, ``"var_if_positive"``, or ``"y"``
            for a new observation.
        prob : float
            The probability of the equal-tailed interval.
        seed : int, optional
            Makes random draws reproducible.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, on the index of ``new``.
        """
        return Prediction.check(self._draws, new, what, seed).summary(prob)

    def predict_draws(self, new: Any = None, what: str = "mean", seed: Any = None) -> xr.DataArray:
        """Return what ``predict`` summarises, with dimensions (chain, draw, row)."""
        request = Prediction.check(self._draws, new, what, seed)
        return request.array(self._posterior["chain"], self._posterior["draw"])

    def check(
        self, *, by: str | list[str] | None = None, prob: float = 0.89, seed: Any = None
    ) -> Check:
        """Set the data's zeros and positives against replicates from the posterior.

        Parameters
        ----------
        by : str or list of str, optional
            Columns within whose levels, or quantile bins, the statistics are repeated.
        prob : float
            The probability of the intervals.
        seed : int, optional
            By default the fit's own, so that a check repeats exactly.

        Returns
        -------
        Check
            It prints its table and verdict, and has ``.table`` and ``.plot()``.
        """
        seed = int(self._posterior.attrs["seed"]) if seed is None else seed
        return check_fit(self._draws, by, prob, seed)

    def loo(self) -> azs.ELPDData:
        """Estimate how well the model predicts each row from the others, by PSIS-LOO.

        With ``repeats=``, one copy of a row is left out at a time. A ``zm.FitWarning`` names
        the rows for which importance sampling can't be trusted.
        """
        return self._loo

    @cached_property
    def _loo(self) -> azs.ELPDData:
        return leave_one_out(self._draws, self._posterior)
