"""The Tweedie family."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_any_event
from zeromass.distributions.kernel.arrays import draw_array
from zeromass.distributions.kernel.compiler import Entry
from zeromass.distributions.kernel.total import TOTAL, pack
from zeromass.distributions.ops import tweedie_rows
from zeromass.errors import ModelError
from zeromass.families.base import Family, Parameters, Positives
from zeromass.priors import Uniform
from zeromass.priors.resolution import PriorSlot


def _natural(parameters: Parameters) -> tuple[Any, Any, Any]:
    return pt.exp(parameters.location), pt.exp(parameters.log_dispersion), parameters.extra["p"]


def _log_rate(parameters: Parameters) -> TensorVariable:
    power = 2 - parameters.extra["p"]
    return power * parameters.location - (parameters.log_dispersion + pt.log(power))


@dataclass(frozen=True)
class Tweedie(Family):
    """A Poisson number of Gamma amounts: mean mu, variance phi mu^p, and zeros of its own.

    Parameters
    ----------
    p : float, optional
        Fix the power at this value between 1 and 2. By default it is estimated.
    """

    name = "tweedie"
    has_zeros = True
    dispersion_name = "phi"
    dispersion_unit_note = "for y over its mean"

    p: float | None = None

    def __post_init__(self) -> None:
        if self.p is not None and not (isinstance(self.p, Real) and 1 < self.p < 2):
            raise ModelError(
                f"The Tweedie's p must lie strictly between 1 and 2, not {self.p!r}. "
                "Leave it out to estimate it."
            )

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return tweedie_rows("logpdf", y, *_natural(parameters))

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return tweedie_rows("logsf", y, *_natural(parameters))

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return -pt.exp(_log_rate(parameters))

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        return log_any_event(_log_rate(parameters))

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(parameters.log_dispersion + parameters.extra["p"] * parameters.location)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        mu, phi = np.exp(parameters.location), np.exp(parameters.log_dispersion)
        return draw_array(rng, mu, phi, parameters.extra["p"], None, positive=True)

    def expose(self, parameters: Parameters, log_exposure: TensorVariable) -> Parameters:
        # Exposure multiplies the number of events and leaves their size alone.
        log_dispersion = parameters.log_dispersion + (1 - parameters.extra["p"]) * log_exposure
        return replace(super().expose(parameters, log_exposure), log_dispersion=log_dispersion)

    def extra_priors(self) -> list[PriorSlot]:
        if self.p is not None:
            return []
        # Short of 1, where the likelihood of data on a grid is unbounded.
        return [PriorSlot("p", None, Uniform(1.01, 1.99), bounds=(1.0, 2.0))]

    def fixed_parameters(self) -> dict[str, float]:
        return {} if self.p is None else {"p": float(self.p)}

    def dispersion_unit(self, log_y: Any, log_exposure: Any, extra: Mapping[str, Any]) -> Any:
        return (2 - extra["p"]) * log_y + (extra["p"] - 1) * log_exposure

    def total(self, positives: Positives) -> tuple[Entry, np.ndarray]:
        return TOTAL, pack(positives.y, positives.weights, positives.cell)
