"""Priors for daily precipitation in millimetres, in a temperate climate.

Parameters that are not named here keep their defaults.
"""

import math

import zeromass as zm
from zeromass.priors import Prior

# A first harmonic of 1 on the log scale makes the wettest season e^2 = 7 times the driest. That
# is a strongly seasonal climate, so it is one standard deviation.
_SEASON = zm.priors.Normal(0, 1)
_SEASONS = {"mean_coef[sin1]": _SEASON, "mean_coef[cos1]": _SEASON}


def tweedie() -> dict[str, Prior]:
    """Return priors for a Tweedie, whose mean includes the dry days."""
    return _SEASONS | {
        # 2.5 mm a day is about 900 mm a year. 95% of the prior lies from 130 to 6,500 mm.
        "mean_coef[Intercept]": zm.priors.Normal(math.log(2.5), 1),
        # The amount in one event has shape (2 - p) / (p - 1). This allows 0.1 to 9, from
        # extremely skewed showers to showers of nearly one size.
        "p": zm.priors.Uniform(1.1, 1.9),
    }


def hurdle_gamma() -> dict[str, Prior]:
    """Return priors for a hurdle Gamma, whose mean is that of the wet days."""
    return _SEASONS | {
        # 95% of the prior lies from 1 to 50 mm on a wet day.
        "mean_coef[Intercept]": zm.priors.Normal(math.log(7), 1),
        # Most wet days have little rain, which needs a shape near or below 1.
        "shape": zm.priors.LogNormal(0, 0.7),
        # From 18% to 92% of days are dry.
        "zero_coef[Intercept]": zm.priors.Normal(0.5, 1),
    }
