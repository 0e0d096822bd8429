"""Priors for ``zm.Model(priors=...)``, named and parameterised as in PyMC."""

from zeromass.priors.distributions import (
    LKJ,
    Beta,
    Exponential,
    Gamma,
    HalfGeneralizedNormal,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Normal,
    Prior,
    StudentT,
    Uniform,
)
from zeromass.priors.elicitation import coefficient_between, phi_for_zero_share, positive_between

__all__ = [
    "LKJ",
    "Beta",
    "Exponential",
    "Gamma",
    "HalfGeneralizedNormal",
    "HalfNormal",
    "InverseGamma",
    "LogNormal",
    "Normal",
    "Prior",
    "StudentT",
    "Uniform",
    "coefficient_between",
    "phi_for_zero_share",
    "positive_between",
]
