"""Prior distributions as plain values, named and parameterised as in PyMC."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from zeromass.distributions.evaluation import AsData
from zeromass.errors import ModelError
from zeromass.priors import generalized_normal

type Bounds = tuple[float, float]

REAL: Bounds = (-math.inf, math.inf)
POSITIVE: Bounds = (0.0, math.inf)
# Of the default priors, on the log or logit scale: 95% is within a factor of 134 either way.
WIDTH = 2.5


def middle_of(bounds: Bounds) -> float:
    """Return the value whose unconstrained transform is 0."""
    lower, upper = bounds
    if math.isfinite(lower):
        return (lower + upper) / 2 if math.isfinite(upper) else lower + 1
    return upper - 1 if math.isfinite(upper) else 0.0


class Prior:
    """A prior distribution. Where its support is wider than a parameter's, it is truncated."""

    support: Bounds = REAL
    _any_sign: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **parameters: Any) -> None:
        self._parameters = {name: self._number(name, value) for name, value in parameters.items()}

    def _number(self, name: str, value: Any, positive: bool = False) -> float:
        least = -math.inf if name in self._any_sign and not positive else 0
        if not isinstance(value, Real) or not least < float(value) < math.inf:
            kind = "a finite number" + (" above 0" if least == 0 else "")
            raise ModelError(f"{type(self).__name__}'s {name} must be {kind}, not {value!r}.")
        return float(value)

    def _moments(self, usual: tuple[Any, Any], mu: Any, sigma: Any) -> tuple[float, float] | None:
        """Return the mean and variance, if they were given in place of the usual parameters."""
        if mu is None and sigma is None:
            return None
        if usual != (None, None):
            raise ModelError(
                f"Give {type(self).__name__} alpha and beta, or mu and sigma, not both."
            )
        return self._number("mu", mu, positive=True), self._number("sigma", sigma) ** 2

    @property
    def parameters(self) -> dict[str, float]:
        """Its parameters by name."""
        return dict(self._parameters)

    @property
    def distribution(self) -> Any:
        """The PyMC distribution of the same name and parameters."""
        return getattr(pm, type(self).__name__)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value:.4g}" for name, value in self._parameters.items())
        return f"{type(self).__name__}({shown})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *self._parameters.values()))

    def within(self, bounds: Bounds) -> Bounds:
        """Return the part of its support that lies within ``bounds``."""
        return max(self.support[0], bounds[0]), min(self.support[1], bounds[1])

    def create(self, name: str, bounds: Bounds, data: AsData) -> TensorVariable:
        """Add a scalar variable with this prior to the current PyMC model."""
        distribution = self.distribution
        parameters = {key: data(np.float64(value)) for key, value in self._parameters.items()}
        if self.within(bounds) == self.support:
            return distribution(name, **parameters)
        lower, upper = (data(end) if math.isfinite(end) else None for end in self.within(bounds))
        return pm.Truncated(name, distribution.dist(**parameters), lower=lower, upper=upper)


def create_together(name: str, priors: Sequence[Prior], data: AsData) -> TensorVariable:
    """Add a vector with these priors, all of one class, to the current PyMC model."""
    columns = {k: data(np.array([p.parameters[k] for p in priors])) for k in priors[0].parameters}
    return priors[0].distribution(name, **columns)


class Normal(Prior):
    """Normal prior with mean ``mu`` and standard deviation ``sigma``."""

    _any_sign = ("mu",)

    def __init__(self, mu: float = 0.0, sigma: float = 1.0) -> None:
        super().__init__(mu=mu, sigma=sigma)


class StudentT(Prior):
    """Student t prior with ``nu`` degrees of freedom, location ``mu`` and scale ``sigma``."""

    _any_sign = ("mu",)

    def __init__(self, nu: float, mu: float = 0.0, sigma: float = 1.0) -> None:
        super().__init__(nu=nu, mu=mu, sigma=sigma)


class HalfNormal(Prior):
    """The absolute value of a Normal(0, ``sigma``)."""

    support = POSITIVE

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__(sigma=sigma)


class HalfGeneralizedNormal(Prior):
    """A prior on x > 0 in proportion to exp(-(x / ``scale``)^``power``).

    With a power of 4 it is nearly flat up to half its scale, and has 96% of its mass below 1.1
    times that. As the prior of a group sd on the log scale, it gives a new group a finite mean.
    """

    support = POSITIVE
    distribution = generalized_normal.HalfGeneralizedNormal

    def __init__(self, scale: float = 1.0, power: float = 4.0) -> None:
        super().__init__(scale=scale, power=power)


class Exponential(Prior):
    """Exponential prior with rate ``lam``, or with mean ``scale``."""

    support = POSITIVE

    def __init__(self, lam: float | None = None, *, scale: float | None = None) -> None:
        if lam is not None and scale is not None:
            raise ModelError("Give Exponential lam or scale, not both.")
        if lam is None:
            lam = 1.0 if scale is None else 1 / self._number("scale", scale)
        super().__init__(lam=lam)


class Gamma(Prior):
    """Gamma prior with shape ``alpha`` and rate ``beta``, or mean ``mu`` and sd ``sigma``."""

    support = POSITIVE

    def __init__(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        if moments := self._moments((alpha, beta), mu, sigma):
            alpha, beta = moments[0] ** 2 / moments[1], moments[0] / moments[1]
        super().__init__(alpha=alpha, beta=beta)


class InverseGamma(Prior):
    """Inverse Gamma prior with shape ``alpha`` and scale ``beta``, or ``mu`` and ``sigma``."""

    support = POSITIVE

    def __init__(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        if moments := self._moments((alpha, beta), mu, sigma):
            alpha = 2 + moments[0] ** 2 / moments[1]
            beta = moments[0] * (alpha - 1)
        super().__init__(alpha=alpha, beta=1.0 if beta is None else beta)


class LogNormal(Prior):
    """A prior whose log is Normal(``mu``, ``sigma``)."""

    support = POSITIVE
    _any_sign = ("mu",)

    def __init__(self, mu: float = 0.0, sigma: float = 1.0) -> None:
        super().__init__(mu=mu, sigma=sigma)


class Uniform(Prior):
    """Uniform prior from ``lower`` to ``upper``."""

    _any_sign = ("lower", "upper")

    def __init__(self, lower: float = 0.0, upper: float = 1.0) -> None:
        super().__init__(lower=lower, upper=upper)
        if not lower < upper:
            raise ModelError(f"Uniform's lower ({lower}) must be below its upper ({upper}).")
        self.support = (float(lower), float(upper))

    def create(self, name: str, bounds: Bounds, data: AsData) -> TensorVariable:
        """Add a scalar variable with this prior to the current PyMC model."""
        return pm.Uniform(name, *map(data, self.within(bounds)))


class Beta(Prior):
    """Beta prior on (0, 1) with shapes ``alpha`` and ``beta``, or ``mu`` and ``sigma``."""

    support = (0.0, 1.0)

    def __init__(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        if moments := self._moments((alpha, beta), mu, sigma):
            size = moments[0] * (1 - moments[0]) / moments[1] - 1
            alpha, beta = moments[0] * size, (1 - moments[0]) * size
        super().__init__(alpha=alpha, beta=beta)


class LKJ(Prior):
    """LKJ prior on a correlation matrix: uniform at ``eta=1``, and closer to 0 above that."""

    def __init__(self, eta: float = 1.0) -> None:
        super().__init__(eta=eta)
