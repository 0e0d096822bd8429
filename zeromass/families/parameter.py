"""A family's named parameter: its range and link, its default prior, and its formula if any."""

import math
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_sigmoid
from zeromass.errors import ModelError
from zeromass.priors.distributions import REAL, Bounds, Prior


@dataclass(frozen=True)
class Parameter:
    """One of a family's parameters. It is fixed, or one estimated number, or has a formula.

    Attributes
    ----------
    name
        What the family's expressions and the posterior call it.
    bounds, sign
        Its range, and whether it rises with its linear predictor. They set the link: the identity,
        the log of the distance from one bound, or the logit between two.
    prior
        Its default prior as one number.
    value
        Its value, if it is fixed.
    formula
        The terms of its linear predictor, whose coefficients are ``{name}_coef``.
    constant_name, note
        For the dispersion: its name in the posterior under ``"~ 1"``, and a note on its prior.
    """

    name: str
    bounds: Bounds = REAL
    prior: Prior | None = None
    value: float | None = None
    formula: str | None = None
    sign: int = 1
    constant_name: str | None = None
    note: str = ""

    def __post_init__(self) -> None:
        if self.prior is self.value is self.formula is None:
            raise ModelError(f"The parameter {self.name!r} needs a prior, a value or a formula.")

    def inverse_link(self, predictor: Any) -> TensorVariable:
        """Return its value at a value of its linear predictor."""
        (lower, upper), x = self.bounds, self.sign * predictor
        if math.isinf(upper):
            return x if math.isinf(lower) else lower + pt.exp(x)
        if math.isinf(lower):
            return upper - pt.exp(-x)
        return lower + (upper - lower) * pt.exp(log_sigmoid(x))
