"""Priors for ``zm.Model(priors=...)``, named and parameterised as in PyMC."""

from zeromass.priors.distributions import (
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
