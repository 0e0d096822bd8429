"""``zm.Model``: an immutable specification."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from zeromass.checks.checking import check_prior
from zeromass.checks.result import Check
from zeromass.design.frames import as_frame
from zeromass.errors import FitWarning
from zeromass.families import Family
from zeromass.fit import Fit
from zeromass.inference.diagnostics import warn_of
from zeromass.inference.robust.widening import Widening
from zeromass.inference.sampling import sample
from zeromass.inference.settings import SamplerSettings, check_room
from zeromass.io import storage
from zeromass.io.inference_data import assemble
from zeromass.priors import Prior
from zeromass.priors.resolution import prior_table
from zeromass.specification.arguments import specify
from zeromass.specification.description import describe
from zeromass.specification.pymc_model import to_pymc
from zeromass.zeros import Mechanism


class Model:
    """A Bayesian regression for a response with exact zeros.

    Making one checks the formulas, the data and the priors, and compiles nothing. Print it to
    see its structure and priors.

    Parameters
    ----------
    formula : str
        The response and the terms of its log mean, as in ``"y ~ x + s(z) + (1 | site)"``.
    data : DataFrame
        A pandas, polars or Arrow table, or a dict of columns. It is copied.
    family : str or Family, optional
        For amounts, ``"tweedie"``, ``"gamma"``, ``"lognormal"`` or ``"generalized_gamma"``. For
        counts, ``"poisson"``, ``"negative_binomial"``, ``"negative_binomial_1"`` or
        ``"com_poisson"``. For shares, ``"bernoulli"``, ``"binomial"``, ``"beta_binomial"`` or
        ``"beta"``. Or an object such as ``zm.families.Tweedie(p=1.5)``. By default it is the
        Tweedie, and a response that looks like counts is refused.
    zeros : Mechanism or list, optional
        Where zeros come from, beyond the family's own: ``zm.Hurdle()``, ``zm.Inflated()``,
        ``zm.GroupState(group=...)``, ``zm.MarkovState(group=..., time=...)``, or a list of one of
        the first two and a state.
    dispersion : str
        The terms of the log dispersion. Larger always means more spread.
    exposure : str, optional
        A column of time at risk, area or the like, which multiplies the number of events. The
        response is the total, and ``mean_coef`` describes the rate.
    trials : int or str, optional
        The number, or the column, that a binomial or beta-binomial count is out of.
    repeats : str, optional
        A column that says how many identical rows each row stands for.
    detection_limit : float or str, optional
        Values below this number, or this column, were recorded as 0.
    resolution : float or str, optional
        Values were rounded to the nearest multiple of this.
    upper_limit : float or str, optional
        Values above this were recorded as this. A column may be infinite where there is none.
    sampling_weights : str, optional
        A column of a survey's inverse inclusion probabilities, on any scale. They weight the
        likelihood, checks, totals, effects and scores, and intervals become design-based.
    neighbors : dict, optional
        For the column in each ``car(area)``, its pairs of adjoining areas: a table with two
        columns, or anything with ``to_adjlist()``. An island is paired with itself.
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
        family: str | Family | None = None,
        zeros: Mechanism | Sequence[Mechanism] | None = None,
        dispersion: str = "~ 1",
        exposure: str | None = None,
        trials: int | str | None = None,
        repeats: str | None = None,
        detection_limit: float | str | None = None,
        resolution: float | str | None = None,
        upper_limit: float | str | None = None,
        sampling_weights: str | None = None,
        neighbors: Mapping[str, Any] | None = None,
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
            detection_limit=detection_limit,
            resolution=resolution,
            upper_limit=upper_limit,
            trials=trials,
            sampling_weights=sampling_weights,
            neighbors=neighbors,
            priors=priors,
            missing=missing,
        )
        for message in self._spec.design.cautions(self._spec.rows):
            warnings.warn(message, FitWarning, stacklevel=2)

    def __repr__(self) -> str:
        return f"{describe(self._spec)}\n\n{self.priors.to_string(justify='left')}"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(describe(self._spec))}</pre>{self.priors.to_html(justify='left')}"

    @property
    def family(self) -> Family:
        """The base family."""
        return self._spec.likelihood.given_family

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the rows that are fitted."""
        return self._spec.frame.iloc[self._spec.rows.position].copy()

    @property
    def priors(self) -> pd.DataFrame:
        """A table of every parameter's prior, under the names that ``priors=`` takes."""
        return prior_table(self._spec.priors)

    def to_pymc(self, **terms: Callable[[pd.DataFrame], Any]) -> pm.Model:
        """Return the same model for PyMC's own functions, with the same posterior variables.

        Rows with ``repeats=`` are written out. Under a ``GroupState`` the rows have only a joint
        log-likelihood, so use ``Fit.loo`` and not ``pm.compute_log_likelihood``.

        Parameters
        ----------
        **terms
            Terms of your own for ``mean``, ``dispersion``, ``zero`` or ``state``. Each is a
            function of the fitted rows, which is called inside the PyMC model. It may make
            variables, and returns what to add to that part's linear predictor in each row.
        """
        return to_pymc(self._spec, **terms)

    def prior_check(
        self,
        group: Any = None,
        by: Any = None,
        *,
        statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
        draws: int = 1000,
        prob: float = 0.89,
        seed: Any = None,
        progress: bool = True,
    ) -> Check:
        """Set the data against replicates from the priors, as ``Fit.check`` does."""
        request = {"group": group, "by": by, "statistics": statistics, "prob": prob}
        return check_prior(self._spec, draws, seed, progress=progress, **request)

    def fit(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: Any = None,
        progress: bool = True,
        *,
        method: str = "auto",
        nuts_sampler: str = "nutpie",
        robust: bool | str = "auto",
        cluster: str | None = None,
        **sampler_options: Any,
    ) -> Fit[Model]:
        """Sample the posterior.

        If draws diverge, NUTS samples again with a smaller step, and if the chains mix slowly it
        runs them longer and thins them. A ``zm.FitWarning`` says what is wrong
        if the result should not be trusted.

        Parameters
        ----------
        draws, chains : int
            The draws kept from each chain, and the number of chains.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws on the same machine.
        progress : bool
            Whether to report stages and show a progress bar.
        method : {"auto", "nuts", "laplace"}
            ``"laplace"`` runs chains on proposals from the mode and curvature, which is quickest.
            If those can't be trusted, it says so and uses NUTS. ``"auto"`` holds them to stricter
            tests, and uses NUTS if they fail or if any of its settings is given.
            ``Fit.diagnostics.method`` says which ran.
        nuts_sampler : {"nutpie", "numpyro"}
            ``"numpyro"`` runs on JAX, and so on a GPU if JAX has one. It needs the extra ``jax``.
        robust : {"auto", True, False}
            Whether to widen the intervals to a sandwich estimate, which holds even if the
            family's variance is wrong. ``"auto"`` does where the data show that it is.
            ``Fit.robust`` then says by how much and why.
        cluster : str, optional
            A column whose groups of rows may be alike in ways that the model lacks. Intervals
            are then always widened, with scores summed within those groups.
        **sampler_options
            ``tune``, ``cores``, ``target_accept`` (which fixes the step),
            ``maxdepth`` (10), ``adaptation`` (``"diag"`` or ``"low_rank"``), ``retry`` (False
            samples only once), and ``nuts``, a dict of any other settings of the sampler's.
            The refits of ``Fit.loo`` and ``Fit.kfold`` use them too.
        """
        given = draws, chains, seed, progress, method, nuts_sampler, sampler_options
        settings = SamplerSettings(*given).checked()
        check_room(self._spec, draws, chains)
        widening = Widening.check(self._spec, robust, cluster)
        groups, diagnostics = sample(self._spec, settings)
        if (wide := widening.apply(self._spec, groups["posterior"], settings)) is not None:
            groups["robust_posterior"] = wide
        fit = Fit(self, assemble(self._spec, groups))
        fit.diagnostics = diagnostics
        warn_of(diagnostics)
        if fit.robust is not None:
            settings.say(str(fit.robust))
            if fit.robust.doubt and diagnostics.ok:
                warnings.warn(str(fit.robust), FitWarning, stacklevel=2)
        return fit


def load(
    path: str | os.PathLike[str],
    *,
    family: Family | None = None,
    zeros: Mechanism | Sequence[Mechanism] | None = None,
) -> Fit[Model]:
    """Open a fit that ``Fit.save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
        The file.
    family, zeros : optional
        Needed only if the fit used a family or a mechanism of your own.
    """
    model = Model.__new__(Model)
    model._spec, idata = storage.load(path, family, zeros)
    return Fit(model, idata)
