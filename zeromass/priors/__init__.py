"""Priors for ``zm.Model(priors=...)``, named and parameterised as in PyMC."""

from zeromass.priors.distributions import (
    LKJ,
    Beta,
    Exponential,
    Gamma,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Normal,
    Prior,
    StudentT,
    Uniform,
)

__all__ = [
    "LKJ",
    "Beta",
    "Exponential",
    "Gamma",
    "HalfNormal",
    "InverseGamma",
    "LogNormal",
    "Normal",
    "Prior",
    "StudentT",
    "Uniform",
]
