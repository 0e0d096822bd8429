"""Priors for a person's yearly health spending, in the dollars of ``zm.datasets.health_spending``.

Those are prices of around 1980: rescale the ranges in dollars for other data. An intercept
describes a man on free care with no illness, with age extrapolated to 0.
"""

from zeromass.priors import (
    LKJ,
    HalfNormal,
    Normal,
    Prior,
    Uniform,
    coefficient_between,
    phi_for_zero_share,
    positive_between,
)


def _slopes(part: str) -> dict[str, Prior]:
    """Return ranges for the ratio of means, or of odds, that one unit of a predictor makes."""
    return {
        # A yes-or-no trait may halve or double spending, and seldom does more.
        f"{part}_coef": coefficient_between(1 / 2, 2, link="log"),
        # Free care to 95% coinsurance is 4.6 units, and may change spending threefold. The prior
        # takes no side, since this effect is what the experiment is to measure.
        f"{part}_coef[logc]": coefficient_between(1 / 1.27, 1.27, link="log"),
        # Ten points of the disease index may double it.
        f"{part}_coef[disea]": coefficient_between(1 / 1.07, 1.07, link="log"),
        # So may 25 years of age.
        f"{part}_coef[xage]": coefficient_between(1 / 1.03, 1.03, link="log"),
    }


def tweedie() -> dict[str, Prior]:
    """Return priors for a Tweedie of medical spending with person effects."""
    return _slopes("mean") | {
        # From a visit or two a year to regular treatment.
        "mean_coef[Intercept]": coefficient_between(20, 400, link="log"),
        # Most insured people use some care in a year, but far from all.
        "phi": phi_for_zero_share(0.05, 0.5, mean=90, p=1.65),
        # Bills run from a prescription to a hospital stay, so one bill's shape, (2 - p) / (p - 1),
        # is not much above 1. This allows 0.1 to 1.5.
        "p": Uniform(1.4, 1.9),
        # At an sd of 1, the top tenth of people expect 13 times the spending of the bottom tenth.
        "mean_zper_sd": HalfNormal(1),
    }


def two_part() -> dict[str, Prior]:
    """Return priors for a hurdle lognormal with correlated person effects in both parts."""
    intercepts = {
        # A little above the Tweedie's range, since years without spending are left out.
        "mean_coef[Intercept]": coefficient_between(25, 500, link="log"),
        # The same share of years without care as for the Tweedie.
        "zero_coef[Intercept]": coefficient_between(0.05, 0.5, link="logit"),
    }
    spreads = {
        # One person's costly year (1 in 20) is 3 to 20 times their median year.
        "sigma": positive_between(0.7, 1.8),
        "mean_zper_sd": HalfNormal(1),  # As for the Tweedie.
        # Habits of seeking care differ widely. At an sd of 2 around 20%, one person in six goes
        # without in most years, and one in six almost never does.
        "zero_zper_sd": HalfNormal(2),
        # Frequent users probably spend more, but the data can say. This only avoids -1 and 1.
        "person_zper_corr": LKJ(2),
    }
    return _slopes("mean") | _slopes("zero") | intercepts | spreads


def by_plan(priors: dict[str, Prior]) -> dict[str, Prior]:
    """Return those of a set that a model has if plans are a factor, and persons have no effects."""
    return {name: own for name, own in priors.items() if "logc" not in name and "zper" not in name}


def heavy_tail() -> dict[str, Prior]:
    """Return priors for a hurdle generalised Gamma."""
    # From a Gamma's tail to a Pareto's of index 2, where the variance is infinite.
    return by_plan(two_part()) | {"tail": Normal(0, 0.4)}


def never_users() -> dict[str, Prior]:
    """Return the same with a state. Few insured adults go for years without any care."""
    return heavy_tail() | {"state_coef": coefficient_between(0.005, 0.15, link="logit")}


def persons() -> dict[str, Prior]:
    """Return the same with independent person effects in both parts."""
    return heavy_tail() | {name: own for name, own in two_part().items() if name.endswith("_sd")}


def psychotherapy(*, never_users: bool) -> dict[str, Prior]:
    """Return priors for a Tweedie of psychotherapy spending, with or without a group state."""
    shared = {
        # Demand for therapy is more a matter of choice than for medical care, so traits and
        # prices may matter more: up to threefold for a trait, and fivefold across the plans.
        "mean_coef": coefficient_between(1 / 3, 3, link="log"),
        "mean_coef[logc]": coefficient_between(1 / 1.4, 1.4, link="log"),
        # A course is one session or dozens, so its cost is skewed, but less so than a hospital's.
        "p": Uniform(1.2, 1.8),
    }
    if not never_users:
        return shared | {
            # A few people in a hundred, spending some hundreds each.
            "mean_coef[Intercept]": coefficient_between(1, 40, link="log"),
            "phi": phi_for_zero_share(0.85, 0.99, mean=6),
        }
    return shared | {
        # A possible user spends from one session's fee to that of a long course, in a mean year.
        "mean_coef[Intercept]": coefficient_between(15, 400, link="log"),
        # Therapy comes in episodes, so even they have many years without.
        "phi": phi_for_zero_share(0.3, 0.85, mean=80),
        # Most people would not see a therapist in the few years of a study.
        "state_coef[Intercept]": coefficient_between(0.6, 0.97, link="logit"),
        "state_coef": shared["mean_coef"],
        "state_coef[logc]": shared["mean_coef[logc]"],
    }
