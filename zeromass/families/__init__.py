"""Base families for ``zm.Model(family=...)``."""

from zeromass.errors import check_choice
from zeromass.families.base import Family, Parameters
from zeromass.families.bernoulli import Bernoulli
from zeromass.families.beta import Beta
from zeromass.families.beta_binomial import BetaBinomial
from zeromass.families.binomial import Binomial
from zeromass.families.com_poisson import COMPoisson
from zeromass.families.gamma import Gamma
from zeromass.families.generalized_gamma import GeneralizedGamma
from zeromass.families.lognormal import LogNormal
from zeromass.families.negative_binomial import NegativeBinomial
from zeromass.families.negative_binomial_1 import NegativeBinomial1
from zeromass.families.parameter import Parameter
from zeromass.families.poisson import Poisson
from zeromass.families.tweedie import Tweedie

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "COMPoisson",
    "Family",
    "Gamma",
    "GeneralizedGamma",
    "LogNormal",
    "NegativeBinomial",
    "NegativeBinomial1",
    "Parameter",
    "Parameters",
    "Poisson",
    "Tweedie",
]

_KINDS = (
    *(Tweedie, Gamma, LogNormal, GeneralizedGamma, Beta),
    *(Poisson, NegativeBinomial, NegativeBinomial1, COMPoisson),
    *(Bernoulli, Binomial, BetaBinomial),
)
BY_NAME = {family.name: family for family in _KINDS}


def as_family(family: str | Family) -> Family:
    """Return the family that a name stands for, or the object itself."""
    if isinstance(family, Family):
        return family
    check_choice("family", family, BY_NAME)
    return BY_NAME[family]()
