"""``zm.Model``: an immutable specification."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from zeromass.design.frames import as_frame
from zeromass.errors import FitWarning
from zeromass.families import Family
from zeromass.priors import Prior
from zeromass.priors.resolution import prior_table
from zeromass.regression.description import describe
from zeromass.regression.fit import Fit
from zeromass.regression.inference_data import assemble
from zeromass.regression.sampling import SamplerSettings, sample
from zeromass.regression.specification import specify
from zeromass.zeros import Mechanism


class Model:
    """A Bayesian regression for a response with exact zeros.

    Making one checks the formulas, the data and the priors, and compiles nothing. Print it to
    see its structure and priors.

    Parameters
    ----------
    formula : str
        The response and the terms of its log mean, as in ``"y ~ x + offset(log(area))"``.
    data : DataFrame
        A pandas, polars or Arrow table, or a dict of columns. It is copied.
    family : str or Family
        ``"tweedie"`` or ``"gamma"``, or an object such as ``zm.families.Tweedie(p=1.5)``.
    zeros : Mechanism, optional
        Where zeros come from, beyond the family's own: ``zm.Hurdle()``.
    dispersion : str
        The terms of the log dispersion. Larger always means more spread.
    exposure : str, optional
        A column of time at risk, area or the like, which multiplies the number of events. The
        response is the total, and ``mean_coef`` describes the rate.
    repeats : str, optional
        A column that says how many identical rows each row stands for.
    priors : dict, optional
        From a variable's name or one label, such as ``"mean_coef[x]"``, to a ``zm.priors``
        object, in the data's own units.
    missing : {"raise", "drop"}
        What to do with rows that lack a value in a column in use.

    Examples
    --------
    >>> import zeromass as zm
    >>> rain = zm.datasets.rainfall()
    >>> model = zm.Model("precipitation ~ location", rain, family="gamma", zeros=zm.Hurdle())
    >>> list(model.priors.index)[:3]
    ['mean_coef[Intercept]', 'mean_coef[location[T.Seattle]]', 'shape']
    """

    __slots__ = ("_spec",)

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        family: str | Family = "tweedie",
        zeros: Mechanism | Sequence[Mechanism] | None = None,
        dispersion: str = "~ 1",
        exposure: str | None = None,
        repeats: str | None = None,
        priors: Mapping[str, Prior] | None = None,
        missing: str = "raise",
    ) -> None:
        self._spec = specify(
            formula,
            as_frame(data),
            family=family,
            zeros=zeros,
            dispersion=dispersion,
            exposure=exposure,
            repeats=repeats,
            priors=priors,
            missing=missing,
        )

    def __repr__(self) -> str:
        return f"{describe(self._spec)}\n\n{self.priors.to_string(justify='left')}"

    @property
    def family(self) -> Family:
        """The base family."""
        return self._spec.likelihood.family

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the rows that are fitted."""
        return self._spec.frame.iloc[self._spec.rows.position].copy()

    @property
    def priors(self) -> pd.DataFrame:
        """A table of every parameter's prior, under the names that ``priors=`` takes."""
        return prior_table(self._spec.priors)

    def fit(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: Any = None,
        progress: bool = True,
        **sampler_options: Any,
    ) -> Fit:
        """Sample the posterior with NUTS.

        If draws diverge, it samples again with a smaller step. A ``zm.FitWarning`` says what
        is wrong if the result should not be trusted.

        Parameters
        ----------
        draws, chains : int
            The draws kept from each chain, and the number of chains.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws on the same machine.
        progress : bool
            Whether to report stages and show a progress bar.
        **sampler_options
            ``tune`` (250), ``cores``, ``target_accept`` (which turns the retries off),
            ``maxdepth`` (10), ``adaptation`` (``"diag"`` or ``"low_rank"``), and ``nuts``, a
            dict of any other settings of nutpie's.
        """
        settings = SamplerSettings.check(draws, chains, seed, progress, sampler_options)
        fit = Fit(self, assemble(self._spec, sample(self._spec, settings)))
        if not fit.diagnostics.ok:
            warnings.warn(str(fit.diagnostics), FitWarning, stacklevel=2)
        return fit
