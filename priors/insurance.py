"""Priors for private motor claims, with exposure in years and rating factors as categories.

An intercept describes a year of the reference class. Amounts are in a currency in which a repair
costs a few thousand: rescale the premium for another.
"""

from zeromass.priors import (
    HalfNormal,
    Normal,
    Prior,
    Uniform,
    coefficient_between,
    phi_for_zero_share,
    positive_between,
)

# One rating factor seldom moves a tariff by more than a factor of 2.5.
_RELATIVITY = coefficient_between(1 / 2.5, 2.5, link="log")


# A claim's coefficient of variation is sqrt((p - 1) / (2 - p)). This allows 0.5 to 4.4, from glass
# repairs to a book with bodily injury.
_POWER = Uniform(1.2, 1.95)
# From 3% of policies claiming 1,500 to 20% claiming 5,000.
_PREMIUM = coefficient_between(45, 1000, link="log")


def tweedie() -> dict[str, Prior]:
    """Return priors for a Tweedie with one dispersion."""
    return {
        "mean_coef[Intercept]": _PREMIUM,
        "mean_coef": _RELATIVITY,
        # The same 3% to 20%, at the middle of that range.
        "phi": phi_for_zero_share(0.8, 0.97, mean=200, p=1.6),
        "p": _POWER,
    }


def heavy_tail() -> dict[str, Prior]:
    """Return priors for a generalised Gamma under a hurdle with the Poisson link."""
    return {
        "mean_coef[Intercept]": _PREMIUM,
        "mean_coef": _RELATIVITY,
        "zero_coef[Intercept]": coefficient_between(0.8, 0.97, link="poisson"),
        "zero_coef": _RELATIVITY,
        # One claim in twenty is 2.5 to 20 times the median.
        "sigma": positive_between(0.55, 1.8),
        # From a Gamma's tail to a Pareto's of index 2, where the variance is infinite.
        "tail": Normal(0, 0.4),
    }


def triangle() -> dict[str, Prior]:
    """Return priors for yearly payments by year of origin. The rest depend on the book's size."""
    return {
        # A book may shrink or grow by a tenth in a year.
        "mean_coef[origin]": coefficient_between(0.9, 1.1, link="log"),
        # Good and bad years differ from that trend by some tens of percent.
        "mean_origin_sd": HalfNormal(0.2),
        "p": _POWER,
    }
