"""Priors from a range that is stated in the user's own terms."""

import math
from collections.abc import Callable
from numbers import Real
from statistics import NormalDist

from zeromass.errors import ModelError, check_choice, check_probability
from zeromass.priors.distributions import POSITIVE, REAL, Bounds, LogNormal, Normal

_SHARE: Bounds = (0.0, 1.0)
# Each link's domain, and its increasing map to the scale of a coefficient.
_LINKS: dict[str, tuple[Bounds, Callable[[float], float]]] = {
    "identity": (REAL, float),
    "log": (POSITIVE, math.log),
    "logit": (_SHARE, lambda share: math.log(share) - math.log1p(-share)),
    "poisson": (_SHARE, lambda share: -math.log(-math.log(share))),
}


def _check_within(name: str, value: float, bounds: Bounds) -> None:
    if not isinstance(value, Real) or not bounds[0] < value < bounds[1]:
        between = f" strictly between {bounds[0]:g} and {bounds[1]:g}"
        ends = {REAL: "", POSITIVE: " above 0"}.get(bounds, between)
        raise ModelError(f"{name} must be a finite number{ends}, not {value!r}.")


def coefficient_between(lower: float, upper: float, *, link: str, prob: float = 0.89) -> Normal:
    """Return the prior of a coefficient, from a range for the quantity that it stands for.

    Parameters
    ----------
    lower, upper : float
        The ends of an equal-tailed interval.
    link : {"log", "logit", "poisson", "identity"}
        ``"log"`` for a mean, or for the ratio of means or of odds that one unit of a predictor
        makes. ``"logit"`` for a probability, such as the share of zeros under a hurdle.
        ``"poisson"`` for that share, at exposure 1, under ``Hurdle(link="poisson")``.
    prob : float
        The probability of the interval.

    Examples
    --------
    >>> import zeromass as zm
    >>> zm.priors.coefficient_between(0.5, 2, link="log", prob=0.95)
    Normal(mu=0, sigma=0.3537)
    """
    check_choice("link", link, tuple(_LINKS))
    check_probability("prob", prob)
    domain, forward = _LINKS[link]
    _check_within("lower", lower, domain)
    _check_within("upper", upper, domain)
    if not lower < upper:
        raise ModelError(f"lower ({lower}) must be below upper ({upper}).")
    low, high = forward(lower), forward(upper)
    return Normal((low + high) / 2, (low - high) / (2 * NormalDist().inv_cdf((1 - prob) / 2)))


def positive_between(lower: float, upper: float, *, prob: float = 0.89) -> LogNormal:
    """Return the prior of a positive parameter, such as ``shape`` or an sd, from its range.

    Parameters
    ----------
    lower, upper : float
        The ends of an equal-tailed interval.
    prob : float
        The probability of the interval.
    """
    return LogNormal(**coefficient_between(lower, upper, link="log", prob=prob).parameters)


def phi_for_zero_share(
    lower: float, upper: float, *, mean: float, p: float = 1.5, prob: float = 0.89
) -> LogNormal:
    """Return the prior of a Tweedie's ``phi``, from a range for its share of zeros.

    The range is exact at the given mean and p. Their own priors widen it, which
    ``Model.prior_check`` shows. With a dispersion formula, give the intercept
    ``Normal(**prior.parameters)``.

    Parameters
    ----------
    lower, upper : float
        The ends of an equal-tailed interval for P(Y = 0), at exposure 1.
    mean : float
        A typical E[Y] at exposure 1, zeros included.
    p : float
        A typical variance power.
    prob : float
        The probability of the interval.

    Examples
    --------
    >>> import zeromass as zm
    >>> zm.priors.phi_for_zero_share(0.4, 0.8, mean=2.5)
    LogNormal(mu=1.945, sigma=0.4419)
    """
    _check_within("mean", mean, POSITIVE)
    _check_within("p", p, (1.0, 2.0))
    # P(0) = exp(-rate) and phi = mean^(2 - p) / ((2 - p) rate), so log phi is a shifted -log rate.
    rarity = coefficient_between(lower, upper, link="poisson", prob=prob).parameters
    return LogNormal(rarity["mu"] + (2 - p) * math.log(mean) - math.log(2 - p), rarity["sigma"])
