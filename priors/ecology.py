"""Priors for repeated surveys of small animals, with factors and standardised covariates.

An intercept describes the reference species at an undisturbed site.
"""

from zeromass.priors import HalfNormal, Normal, Prior, coefficient_between, positive_between

# One species can be ten times as common as another, and damage to a habitat can do as much.
_CONTRAST = coefficient_between(1 / 10, 10, link="log")


def counts() -> dict[str, Prior]:
    """Return priors for a negative binomial with site effects."""
    return {
        # A search is sized to find a few animals: from one in five visits to ten in each.
        "mean_coef[Intercept]": coefficient_between(0.2, 10, link="log"),
        "mean_coef": _CONTRAST,
        # From strongly clumped animals to nearly Poisson counts, at such means.
        "shape": positive_between(0.3, 10),
        # At an sd of 1, good and poor sites (one sd either way) differ sevenfold.
        "mean_site_sd": HalfNormal(1),
    }


def _absence(part: str) -> dict[str, Prior]:
    return {
        # Surveys go where the species is expected, so absence is the less likely case.
        f"{part}_coef[Intercept]": coefficient_between(0.03, 0.6, link="logit"),
        # Disturbance may take absence from 15% to 80%, which is 3.1 on this scale, or two sd.
        f"{part}_coef": Normal(0, 1.5),
    }


def inflation() -> dict[str, Prior]:
    """Return priors for counts whose visits can each be structurally zero."""
    return counts() | _absence("zero")


def state() -> dict[str, Prior]:
    """Return priors for counts of species that are absent from some sites throughout."""
    return counts() | _absence("state")


def propensity() -> dict[str, Prior]:
    """Return priors for counts whose populations differ in their share of structural zeros."""
    # An sd near 0 is row inflation, and by 4 most populations are all or nothing, as under a state.
    return inflation() | {"zero_site_spp_sd": HalfNormal(2)}


def intercept() -> dict[str, Prior]:
    """Return priors for counts whose populations differ only in their abundance."""
    # A species may suit a site as much or as little as sites differ among themselves.
    return counts() | {"mean_site_spp_sd": HalfNormal(1)}


def trawl() -> dict[str, Prior]:
    """Return priors for the fields of a hurdle model of catches. The rest depend on the units."""
    return {
        # At an sd of 1, good and poor grounds (one sd either way) differ sevenfold.
        "mean_gp(X, Y)_sd": HalfNormal(1),
        "mean_gp(X, Y, by=year)_sd": HalfNormal(1),
        # At 2, the fish is found in 12% of hauls on poor ground, and in 88% on good.
        "zero_gp(X, Y)_sd": HalfNormal(2),
        "zero_gp(X, Y, by=year)_sd": HalfNormal(2),
    }


def lasting_occupancy() -> dict[str, Prior]:
    """Return priors for a bird's detections at sites that stay occupied or empty."""
    return {
        # A point count often misses a bird that is there, but not nearly always.
        "mean_coef[Intercept]": coefficient_between(0.15, 0.85, link="logit"),
        # One sd of the date may halve or double the odds.
        "mean_coef": coefficient_between(1 / 2, 2, link="log"),
        # A survey of a whole forest has species at a few of its sites, and others at most.
        "state_coef[Intercept]": coefficient_between(0.1, 0.9, link="logit"),
        # One sd of elevation can take a species from most sites to few.
        "state_coef": Normal(0, 1.5),
    }


def dynamic_occupancy() -> dict[str, Prior]:
    """Return the same for sites that are colonised and lost from year to year."""
    return lasting_occupancy() | {
        # Territories last, so most sites are next year as they are this year.
        "stay_coef[Intercept]": coefficient_between(0.5, 0.98, link="logit"),
        "enter_coef[Intercept]": coefficient_between(0.02, 0.5, link="logit"),
        "stay_coef": Normal(0, 1.5),
        "enter_coef": Normal(0, 1.5),
    }


def occupancy() -> dict[str, Prior]:
    """Return priors for detections at sites that may be unoccupied."""
    return _absence("state") | {
        # Visits are repeated because one often misses. Near 0, absence could not be told apart.
        "mean_coef[Intercept]": coefficient_between(0.15, 0.85, link="logit"),
        # Species and habitats may change the odds of a find fivefold.
        "mean_coef": coefficient_between(1 / 5, 5, link="log"),
        # One sd of the date or of the time since rain may halve or double them.
        "mean_coef[DOY]": coefficient_between(1 / 2, 2, link="log"),
        "mean_coef[DOP]": coefficient_between(1 / 2, 2, link="log"),
    }
