"""Cubic splines whose coefficients have an identity penalty."""

from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline

from zeromass.design.bases import continued_straight
from zeromass.design.calls import Call
from zeromass.errors import DataError

FEWEST_KNOTS = 3


def _natural(x: np.ndarray, knots: np.ndarray, weights: np.ndarray) -> CubicSpline:
    """Return curves on (0, 1) of equal roughness, with no straight line in them over the rows."""
    # Second derivatives are linear between knots. Giving them an identity penalty and
    # integrating twice stays accurate however uneven the knots are.
    gaps = np.diff(knots)
    neighbours = np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)
    overlap = np.diag(gaps[:-1] + gaps[1:]) / 3 + neighbours / 6
    bends = np.pad(np.linalg.inv(np.linalg.cholesky(overlap)).T, ((1, 1), (0, 0)))
    integral = make_interp_spline(knots, bends, k=1).antiderivative(2)
    root = np.sqrt(weights)[:, None]
    line, basis = np.column_stack([np.ones(len(x)), x]), integral(x)
    trend = np.linalg.lstsq(root * line, root * basis)[0]
    _, sizes, turn = np.linalg.svd(root * (basis - line @ trend), full_matrices=False)
    heights = (integral(knots) - trend[0] - np.outer(knots, trend[1])) @ turn.T
    heights *= np.where(heights[0] < 0, -1, 1)  # The same signs on every machine.
    return CubicSpline(knots, heights / np.linalg.norm(sizes), bc_type="natural")


def _cyclic(x: np.ndarray, size: int, weights: np.ndarray) -> CubicSpline:
    """Return the same with a period of 1 and no constant. On even knots they are waves."""
    number, knots = np.arange(1, size), np.linspace(0, 1, size + 1)
    angle = 2 * np.pi * number / size
    roughness = (1 - np.cos(angle)) ** 2 / (2 + np.cos(angle))
    turns = np.outer(np.arange(size + 1) % size, angle)
    waves = (np.cos(turns) + np.sin(turns)) / np.sqrt(roughness)
    basis = CubicSpline(knots, waves, bc_type="periodic")(x)
    centre = weights @ basis
    scale = np.sqrt(weights @ np.square(basis - centre).sum(axis=1))
    return CubicSpline(knots, (waves - centre) / scale, bc_type="periodic")


class Spline(NamedTuple):
    """Curves of one variable, less what the penalty leaves free, with a mean square sum of 1."""

    curves: Any
    origin: float
    span: float
    is_cyclic: bool

    @classmethod
    def learn(cls, call: Call, argument: int, values: np.ndarray, weights: np.ndarray) -> Spline:
        """Return those for an argument's values, with the call's knots and period."""
        period = call.settings["period"]
        origin, span = 0.0 if period else float(values.min()), float(period or np.ptp(values) or 1)
        x = (values - origin) / span
        distinct = np.unique(x.round(9) % 1 if period else values)
        if len(distinct) < FEWEST_KNOTS:
            raise DataError(
                f"{call.name} needs {FEWEST_KNOTS} or more distinct values"
                f"{' within its period' * bool(period)}, and has {len(distinct)}. Use "
                f"{call.arguments[argument]} as a plain term."
            )
        size, shares = min(call.settings["k"], len(distinct)), weights / weights.sum()
        if period:
            return cls(_cyclic(x, size, shares), origin, span, True)
        knots = np.quantile((distinct - origin) / span, np.linspace(0, 1, size))
        return cls(_natural(x, knots, shares), origin, span, False)

    @property
    def grid(self) -> np.ndarray:
        """Enough values to draw it by."""
        return self.origin + self.span * np.linspace(0, 1, max(100, 3 * self.curves.c.shape[-1]))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the basis. Beyond the training data it repeats, or continues straight."""
        x = (values - self.origin) / self.span
        return self.curves(x) if self.is_cyclic else continued_straight(self.curves, x, 0, 1)
