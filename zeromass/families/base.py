"""What a base family must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy import special

from zeromass.distributions.kernel.compiler import Entry
from zeromass.errors import ModelError, refuse_rows
from zeromass.families.parameter import Parameter
from zeromass.priors.distributions import POSITIVE
from zeromass.priors.resolution import PriorSlot

# Up to this count the textbook log masses are good to 1e-8, and a quarter to a half quicker.
SMALL_COUNT = 100_000
# In sds of Y over its mean. A central difference is then good to about 1e-8.
_SLOPE_STEP = 1e-4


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
    trials
        The number that a count is out of, for a family that takes one.
    """

    location: Any
    log_dispersion: Any = 0.0
    extra: Mapping[str, Any] = field(default_factory=dict)
    trials: Any = 1.0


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
    has_amounts
        Whether its positives vary. If not, a mechanism for rows can't be told from its mean.
    absorbs_row_effects
        Whether a normal effect on each row's mean can't be told from its own variation.
    divisible
        Whether log P(0) is proportional to the exposure, which lets the sampler merge more rows.
    bounded, takes_trials
        Whether its mean has a logit link; and whether it is a count out of ``trials=``.
    largest
        The value that it comes near and never takes, if there is one.
    exponential
        Whether, at a given dispersion, it is a natural exponential family with a log link.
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
    has_amounts: ClassVar[bool] = True
    absorbs_row_effects: ClassVar[bool] = False
    divisible: ClassVar[bool] = False
    bounded: ClassVar[bool] = False
    takes_trials: ClassVar[bool] = False
    largest: ClassVar[float] = np.inf
    exponential: ClassVar[bool] = False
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

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        """Return log P(low < Y <= high) for 0 <= low < high < inf, with gradients.

        Only ``detection_limit=`` and ``resolution=`` need it.
        """
        raise ModelError(
            f"The {self.name} family takes no detection_limit= or resolution=. They are for "
            'amounts and proportions: use family="tweedie", "gamma", "lognormal" or "beta".'
        )

    def log_tail(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        """Return log P(Y >= y) at y > 0, with gradients. Only ``upper_limit=`` needs it."""
        return self.log_survival(y - 0.5 if self.discrete else y, parameters)

    def log_joint_tail(
        self, y: TensorVariable, parameters: Parameters, observed: Mapping[str, TensorVariable]
    ) -> TensorVariable:
        """Return the same together with the further outcomes."""
        return self.log_tail(y, parameters)

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        """Return the mean of Y with values up to y > 0 counted as 0.

        Only limited and recorded means need it. In an exponential family it is
        mu P(Y > y) + Var(Y) dP(Y > y) / d mu.
        """
        if not self.exponential:
            raise ModelError(
                f"The {self.name} family gives no limited or recorded mean. Give it mean_above, or "
                'take the mean of predict_draws(what="y").'
            )
        mu, variance = pt.exp(parameters.location), self.variance(parameters)
        step = _SLOPE_STEP * pt.minimum(pt.sqrt(variance) / mu, 1.0)
        moved = (replace(parameters, location=parameters.location + k * step) for k in (-1, 1))
        middle, low, high = (pt.exp(self.log_survival(y, own)) for own in (parameters, *moved))
        return mu * middle + variance / mu * (high - low) / (2 * step)

    def variance_power(self, extra: Mapping[str, Any]) -> Any:
        """Return p, if it is an exponential family whose variance is a multiple of mu^p, or NaN."""
        return np.nan

    def check_estimates(self, y: np.ndarray, extra: Mapping[str, float]) -> None:  # noqa: B027
        """Stop a fit of unrounded y whose extra parameters show that it has gone wrong."""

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
        if self.bounded:
            raise ModelError(
                f"exposure= multiplies a number of events, and the {self.name} family has none. "
                "Drop it, and write offset(log(...)) in the formula to shift the logit."
                + " For the number that a count is out of, use trials=."
                * self.takes_trials
            )
        return replace(parameters, location=parameters.location + log_exposure)

    def as_amount(self) -> Self:
        """Return the family to use under a mechanism that counts an exposure's events itself."""
        return self

    def observed_columns(self) -> dict[str, str]:
        """Return further outcomes that ``log_joint`` reads: each one's name and its column."""
        return {}

    def log_joint(
        self, y: TensorVariable, parameters: Parameters, observed: Mapping[str, TensorVariable]
    ) -> TensorVariable:
        """Return the log density of y > 0 together with the further outcomes."""
        return self.log_density(y, parameters)

    def check_data(self, y: pd.Series, observed: Mapping[str, pd.Series]) -> None:
        """Refuse outcomes that it can't produce. y is known to be finite and not negative."""
        problem = f"The {self.name} family needs counts, but the response {y.name!r} is not a"
        remedy = 'For a rate, use the count with exposure=. For amounts, use family="tweedie".'
        refuse_rows(y, self.discrete & (y % 1 != 0), f"{problem} whole number", remedy)

    def typical_location(self, log_mean: float) -> float:
        """Return the centre of the default prior, for data with this log mean in one trial."""
        if not self.bounded:
            return log_mean
        return float(special.logit(np.clip(np.exp(log_mean), 1e-12, 0.999)))

    def named_parameters(self, mean: str, dispersion: str) -> dict[str, Parameter]:
        """Return all its parameters, in a model with these two formulas."""
        found = [Parameter("mean", formula=mean)]
        if self.dispersion_name is not None:
            own = Parameter("dispersion", POSITIVE, formula=dispersion, sign=self.dispersion_sign)
            name, note = self.dispersion_name, self.dispersion_unit_note
            found.append(replace(own, constant_name=name, note=note))
        return {parameter.name: parameter for parameter in found + self.extra_parameters()}

    def extra_parameters(self) -> list[Parameter]:
        """Return those in ``Parameters.extra``. By default, the two methods below give them."""
        fixed = [Parameter(name, value=value) for name, value in self.fixed_parameters().items()]
        return fixed + [Parameter(s.name, s.bounds, s.prior) for s in self.extra_priors()]

    def extra_priors(self) -> list[PriorSlot]:
        """Return the default prior of each extra parameter that is one estimated number."""
        return []

    def fixed_parameters(self) -> dict[str, float]:
        """Return the value of each extra parameter that is fixed."""
        return {}

    def dispersion_unit(self, log_y: Any, log_exposure: Any, extra: Mapping[str, Any]) -> Any:
        """Return the log dispersion of 1 for a response and an exposure of these sizes."""
        return 0.0

    def suited_to(self, y: np.ndarray) -> Family:
        """Return the same family, in its quickest form that is accurate for these values."""
        return self

    def total(self, positives: Positives) -> tuple[Entry, np.ndarray] | None:
        """Return a kernel and its data that sum ``log_density`` faster than row by row.

        It is asked for when only the mean varies by row. Most families have none.
        """
        return None


class CompoundFamily(Family):
    """A family whose value is the sum of a latent number of events."""

    @abstractmethod
    def log_event_rate(self, parameters: Parameters) -> TensorVariable:
        """Return the log of the expected number of events."""

    @abstractmethod
    def draw_events(
        self, rng: np.random.Generator, y: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        """Draw the number of events behind each positive y."""
