"""Default priors. They are stated on standardised quantities, so that units don't matter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zeromass.priors.distributions import (
    LKJ,
    POSITIVE,
    HalfGeneralizedNormal,
    HalfNormal,
    LogNormal,
    Normal,
    Prior,
)
from zeromass.priors.resolution import PriorSlot

# On the log or logit scale: 95% of the mass is within a factor of 134 either way.
WIDTH = 2.5
# From this many groups on, the likelihood alone keeps the draws of their sd out of its far tail.
MANY_GROUPS = 50
CORRELATION = LKJ(2)


def coefficient_priors(
    variable: str,
    labels: Sequence[str],
    spreads: np.ndarray,
    intercepts: np.ndarray,
    centre: float,
    unit_note: str = "",
) -> list[PriorSlot]:
    """Return a Normal for each coefficient, in the data's units."""
    where = ["at the mean of the predictors"] if not all(intercepts) else []
    level_note = "; ".join([*where, *filter(None, [unit_note])])
    return [
        PriorSlot(variable, label, Normal(centre, WIDTH), level_note)
        if intercept
        else PriorSlot(variable, label, Normal(0, WIDTH / spread), f"{WIDTH} per {spread:.4g}")
        for label, spread, intercept in zip(labels, spreads, intercepts, strict=True)
    ]


def constant_dispersion_prior(name: str, coefficient: PriorSlot) -> PriorSlot:
    """Restate the prior of a dispersion's lone intercept on phi, shape or sigma."""
    lognormal = LogNormal(**coefficient.prior.parameters)
    natural = replace(coefficient, variable=name, label=None, prior=lognormal)
    return replace(natural, bounds=POSITIVE, alternative=coefficient)


def log_mean_sd_limit(n_groups: int, spread: float) -> float:
    """Return the scale of the prior for the sd of effects on a log mean.

    A new group's mean grows as exp(sd^2 / 2), so that prior's tail decides it unless the groups
    are many. The scale grows with their number, and with the ``spread`` of their own log means,
    so that it stays clear of an sd that the data determine.
    """
    return max(n_groups ** (1 / 3), 2 * spread)


def sd_prior(scale: float, limit: float | None) -> Prior:
    """Return the prior of an sd, for a column of this scale. ``limit`` gives it a light tail."""
    return HalfGeneralizedNormal(limit / scale) if limit else HalfNormal(WIDTH / scale)
