"""Priors for private motor claims, with exposure in years and rating factors as categories.

An intercept describes a year of the reference class. Amounts are in a currency in which a repair
costs a few thousand.
"""

from zeromass.priors import Normal, Prior, Uniform, coefficient_between, phi_for_zero_share

# One rating factor seldom moves a tariff by more than a factor of 2.5.
_RELATIVITY = coefficient_between(1 / 2.5, 2.5, link="log")


def any_currency() -> dict[str, Prior]:
    """Return the priors that hold in any units, for a portfolio that we know nothing else of."""
    # A claim's coefficient of variation is sqrt((p - 1) / (2 - p)). This allows 0.5 to 4.4, from
    # glass repairs to a book with bodily injury.
    return {"p": Uniform(1.2, 1.95)}


def tweedie() -> dict[str, Prior]:
    """Return priors for a Tweedie with one dispersion."""
    return any_currency() | {
        # From 3% of policies claiming 1,500 to 20% claiming 5,000.
        "mean_coef[Intercept]": coefficient_between(45, 1000, link="log"),
        "mean_coef": _RELATIVITY,
        # The same 3% to 20%, at the middle of that range.
        "phi": phi_for_zero_share(0.8, 0.97, mean=200, p=1.6),
    }


def varying_dispersion() -> dict[str, Prior]:
    """Return priors for a Tweedie whose factors move claims' frequency and size separately."""
    priors = tweedie()
    return {
        "dispersion_coef[Intercept]": Normal(**priors.pop("phi").parameters),
        # At a given premium, phi is inverse to the claim frequency, which factors move as far.
        "dispersion_coef": _RELATIVITY,
    } | priors
