"""Rank models by how well they predict held-out data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol, runtime_checkable

import arviz_stats as azs
import numpy as np
import pandas as pd

from zeromass.comparison.scores import Observations
from zeromass.errors import ModelError


@runtime_checkable
class Scorable(Protocol):
    """What ``compare`` needs of a fit."""

    @property
    def observations(self) -> Observations:
        """What its scores are scores of."""

    def loo(self) -> azs.ELPDData:
        """Return its leave-one-out scores."""


def compare(fits: Mapping[str, Scorable]) -> pd.DataFrame:
    """Compare fits of the same data by leave-one-out cross-validation.

    Parameters
    ----------
    fits : dict
        Two or more fits, by name.

    Returns
    -------
    DataFrame
        ArviZ's table, unrounded and best first. ``elpd_diff`` is the distance from the best
        model and ``dse`` its standard error; ``weight`` is the stacking weight.

    Raises
    ------
    ModelError
        If the fits differ in their rows, their response or its units, or if one scores a
        probability mass and another a density.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ModelError(
            'compare takes a dict of two or more fits, as in {"a": fit_a, "b": fit_b}.'
        )
    for name, fit in fits.items():
        if not isinstance(fit, Scorable):
            raise ModelError(f"{name!r} is a {type(fit).__name__}, not the result of model.fit().")
    first, *others = fits
    for other in others:
        if cause := fits[first].observations.difference(fits[other].observations):
            raise ModelError(f"{first!r} and {other!r} can't be compared: {cause}.")
    scores = {name: fit.loo() for name, fit in fits.items()}
    # Stacking exponentiates the scores, which underflow for an outlier or in extreme units.
    # Taking each row's best score out changes neither the weights nor the differences.
    best = np.max([score.elpd_i for score in scores.values()], axis=0)
    shifted = {name: replace(score, elpd_i=score.elpd_i - best) for name, score in scores.items()}
    return azs.compare(shifted, round_to="none")
