"""What a base family must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from zeromass.distributions.kernel.compiler import Entry
from zeromass.priors.resolution import PriorSlot


@dataclass(frozen=True)
class Parameters:
    """A family's parameters: tensors that broadcast, or arrays when drawing.

    Attributes
    ----------
    location
        The mean's linear predictor, which is the log of the mean unless the family says otherwise.
    log_dispersion
        The dispersion's linear predictor. Larger means more spread.
    extra
        The family's other parameters by name, such as the Tweedie's ``p``.
    """

    location: Any
    log_dispersion: Any = 0.0
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Positives:
    """The positive rows of the data, each with its weight and its cell of equal predictors."""

    y: NDArray[np.float64]
    weights: NDArray[np.float64]
    cell: NDArray[np.intp]


@dataclass(frozen=True)
class Family(ABC):
    """A distribution on y >= 0, before any zero mechanism.

    Methods take and return PyTensor expressions, except ``draw_positive``, which is NumPy.
    Fitting, prediction, checks and LOO all evaluate these same methods.

    Attributes
    ----------
    name
        What ``family=`` and printed models call it.
    has_zeros
        Whether it gives 0 a probability. If so, it overrides ``log_prob_zero``.
    discrete
        Whether its values are whole numbers and ``log_density`` is a log mass.
    dispersion_name
        What a constant dispersion is called in the posterior, or None if there is none.
    dispersion_sign
        That variable is ``exp(dispersion_sign * log_dispersion)``.
    dispersion_unit_note
        How the prior table explains ``dispersion_unit``, if the dispersion has units.
    """

    name: ClassVar[str]
    has_zeros: ClassVar[bool] = False
    discrete: ClassVar[bool] = False
    dispersion_name: ClassVar[str | None] = None
    dispersion_sign: ClassVar[int] = 1
    dispersion_unit_note: ClassVar[str] = ""

    @abstractmethod
    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        """Return the log density, or log mass, at y > 0."""

    @abstractmethod
    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        """Return log P(Y > y) at y > 0."""

    @abstractmethod
    def variance(self, parameters: Parameters) -> TensorVariable:
        """Return Var(Y)."""

    @abstractmethod
    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        """Draw Y given Y > 0, for parameters that are vectors of one length."""

    def log_mean(self, parameters: Parameters) -> TensorVariable:
        """Return log E[Y]."""
        return parameters.location

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        """Return log P(Y = 0)."""
        return pt.constant(np.float64(-np.inf))

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        """Return log P(Y > 0)."""
        if self.has_zeros:
            return pt.log(-pt.expm1(self.log_prob_zero(parameters)))
        return pt.constant(np.float64(0.0))

    def expose(self, parameters: Parameters, log_exposure: TensorVariable) -> Parameters:
        """Return the parameters of a total over an exposure, from those of its rate."""
        return replace(parameters, location=parameters.location + log_exposure)

    def extra_priors(self) -> list[PriorSlot]:
        """Return the default prior of each estimated parameter in ``Parameters.extra``."""
        return []

    def fixed_parameters(self) -> dict[str, float]:
        """Return the parameters in ``Parameters.extra`` that are not estimated."""
        return {}

    def dispersion_unit(self, log_y: Any, log_exposure: Any, extra: Mapping[str, Any]) -> Any:
        """Return the log dispersion of 1 for a response and an exposure of these sizes."""
        return 0.0

    def total(self, positives: Positives) -> tuple[Entry, np.ndarray] | None:
        """Return a kernel and its data that sum ``log_density`` faster than row by row.

        It is asked for when only the mean varies by row. Most families have none.
        """
        return None
