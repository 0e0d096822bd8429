"""Priors for daily precipitation in millimetres, in a temperate climate."""

from zeromass.priors import (
    Beta,
    HalfNormal,
    Normal,
    Prior,
    Uniform,
    coefficient_between,
    phi_for_zero_share,
    positive_between,
)

# For seasons and places alike. A first harmonic of 0.7 makes the wettest season e^1.4 = 4 times
# the driest, as in a climate with a dry summer. It is one standard deviation.
_CONTRAST = Normal(0, 0.7)
# From rain on three days in four to rain once a week.
_DRY_DAYS = (0.25, 0.85)


def tweedie() -> dict[str, Prior]:
    """Return priors for a Tweedie, whose mean includes the dry days."""
    return {
        # About 300 to 2,900 mm a year, from a steppe to a wet coast.
        "mean_coef[Intercept]": coefficient_between(0.8, 8, link="log"),
        "mean_coef": _CONTRAST,
        # 2.5 mm is the middle of the range above.
        "phi": phi_for_zero_share(*_DRY_DAYS, mean=2.5),
        # The amount in one event has shape (2 - p) / (p - 1). This allows 0.1 to 9, from
        # extremely skewed showers to showers of nearly one size.
        "p": Uniform(1.1, 1.9),
    }


def varying_dispersion() -> dict[str, Prior]:
    """Return priors for a Tweedie with a formula for log phi."""
    priors = tweedie()
    return {
        "dispersion_coef[Intercept]": Normal(**priors.pop("phi").parameters),
        # At a given mean, phi is inverse to the number of showers, which varies as the mean may.
        "dispersion_coef": _CONTRAST,
    } | priors


def hurdle_gamma() -> dict[str, Prior]:
    """Return priors for a hurdle Gamma, whose mean is that of the wet days."""
    return {
        # From a climate of drizzle to one of thunderstorms.
        "mean_coef[Intercept]": coefficient_between(2, 20, link="log"),
        "mean_coef": _CONTRAST,
        # Most wet days have little rain, which needs a shape near or below 1.
        "shape": positive_between(0.35, 2),
        "zero_coef[Intercept]": coefficient_between(*_DRY_DAYS, link="logit"),
        # A first harmonic of 1 takes the dry days from 27% in one season to 73% in the other.
        "zero_coef": Normal(0, 1),
    }


def generator() -> dict[str, Prior]:
    """Return priors for Gamma amounts on the wet days of a Markov chain."""
    amounts = {name: prior for name, prior in hurdle_gamma().items() if "zero" not in name}
    return amounts | {
        "state_coef": coefficient_between(*_DRY_DAYS, link="logit"),
        # Dry spells last from two days to ten on average, and wet ones from one and a half to five.
        "stay_coef[Intercept]": coefficient_between(0.5, 0.9, link="logit"),
        "enter_coef[Intercept]": coefficient_between(0.2, 0.67, link="logit"),
        # Each may follow the seasons as far as the share of dry days does.
        "stay_coef": Normal(0, 1),
        "enter_coef": Normal(0, 1),
    }


def spells() -> dict[str, Prior]:
    """Return priors for a Tweedie whose showers fall in a latent, unsettled share of each week."""
    return {
        # A wholly unsettled day brings as much as a wet day does, or somewhat more.
        "storm_mean": positive_between(3, 25),
        # Such a day seldom stays dry.
        "phi": phi_for_zero_share(0.01, 0.3, mean=9),
        "p": tweedie()["p"],
        # The median week is from mostly settled to mostly unsettled.
        "level": coefficient_between(0.05, 0.7, link="logit"),
        # A first harmonic of 1 takes the median week from 27% unsettled to 73%, if 50% on average.
        "season": Normal(0, 1),
        # An sd near 0 is no spells. At 4, most weeks are wholly one thing or the other.
        "spell_sd": HalfNormal(2),
        # Weather systems pass within days, so little carries over to the next week. The mean is
        # 1/4, and a correlation above 0.6 has a probability of 6%.
        "persistence": Beta(1, 3),
    }
