"""Bayesian models for data with many exact zeros."""

from zeromass import _compile_directory  # noqa: F401  It must precede the numba backend.

# isort: split
from zeromass import datasets, families, priors, stats
from zeromass.checks.request import check
from zeromass.checks.result import Check
from zeromass.checks.screen import screen
from zeromass.comparison.compare import compare
from zeromass.distributions import Tweedie
from zeromass.errors import (
    DataError,
    FitWarning,
    FormulaError,
    ModelError,
    PriorWarning,
    ZeromassError,
)
from zeromass.fit import Fit
from zeromass.model import Model, load
from zeromass.zeros import GroupState, Hurdle, Inflated, MarkovState

__version__ = "0.3.0"

__all__ = [
    "Check",
    "DataError",
    "Fit",
    "FitWarning",
    "FormulaError",
    "GroupState",
    "Hurdle",
    "Inflated",
    "MarkovState",
    "Model",
    "ModelError",
    "PriorWarning",
    "Tweedie",
    "ZeromassError",
    "check",
    "compare",
    "datasets",
    "families",
    "load",
    "priors",
    "screen",
    "stats",
]
