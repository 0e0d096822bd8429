"""Penalised smooths: a natural cubic spline, less its straight line, as random effects."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline, make_interp_spline

from zeromass.design.bases import continued_straight
from zeromass.design.calls import Call
from zeromass.design.evaluation import Vector
from zeromass.errors import DataError
from zeromass.latent.base import LatentTerm

_FEWEST_KNOTS = 3


class Smooth(LatentTerm):
    """A basis whose coefficients are independent with one sd.

    That prior penalises the integral of the squared second derivative. The basis is scaled so
    that the sd is the curve's typical distance from a straight line over the training data.
    """

    function = "s"
    settings: ClassVar[dict[str, Any]] = {"k": 10}
    usage = "A smooth takes one variable and, if you like, from 3 to 999 knots: s(x) or s(x, k=20)."

    @classmethod
    def accepts(cls, call: Call) -> bool:
        knots = call.settings["k"]
        return super().accepts(call) and type(knots) is int and _FEWEST_KNOTS <= knots <= 999

    @classmethod
    def fixed_terms(cls, call: Call) -> list[str]:
        return [call.arguments[0]]

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        self.argument, values = call.vector(frame)
        distinct = np.unique(values)
        if len(distinct) < _FEWEST_KNOTS:
            raise DataError(
                f"{call.name} needs {_FEWEST_KNOTS} or more distinct values, and has "
                f"{len(distinct)}. Use {call.arguments[0]} as a plain term."
            )
        origin, span = distinct[0], distinct[-1] - distinct[0]
        x, size = (values - origin) / span, min(call.settings["k"], len(distinct))
        knots = np.quantile((distinct - origin) / span, np.linspace(0, 1, size))
        # Second derivatives are linear between knots. Giving them an identity penalty and
        # integrating twice stays accurate however uneven the knots are.
        gaps = np.diff(knots)
        neighbours = np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)
        overlap = np.diag(gaps[:-1] + gaps[1:]) / 3 + neighbours / 6
        bends = np.pad(np.linalg.inv(np.linalg.cholesky(overlap)).T, ((1, 1), (0, 0)))
        integral = make_interp_spline(knots, bends, k=1).antiderivative(2)
        root = np.sqrt(weights / weights.sum())[:, None]
        line, basis = np.column_stack([np.ones(len(x)), x]), integral(x)
        trend = np.linalg.lstsq(root * line, root * basis)[0]
        _, sizes, turn = np.linalg.svd(root * (basis - line @ trend), full_matrices=False)
        heights = (integral(knots) - trend[0] - np.outer(knots, trend[1])) @ turn.T
        heights *= np.where(heights[0] < 0, -1, 1)  # The same signs on every machine.
        self.curves = CubicSpline(knots, heights / np.linalg.norm(sizes), bc_type="natural")
        self.origin, self.span, self.size = origin, span, heights.shape[1]

    def profile(self) -> tuple[Vector, np.ndarray, np.ndarray]:
        x = np.linspace(0, 1, max(100, 3 * self.size))
        return self.argument, self.origin + self.span * x, self.curves(x)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the basis. Beyond the training data it continues in a straight line."""
        x = (self.argument.encode(frame) - self.origin) / self.span
        return continued_straight(self.curves, x, 0, 1)
