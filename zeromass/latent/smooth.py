"""Penalised smooths: a cubic spline, less what the penalty leaves free, as random effects."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline, make_interp_spline

from zeromass.design.bases import continued_straight
from zeromass.design.calls import Call
from zeromass.design.evaluation import Evaluator, Vector
from zeromass.design.matrices import as_dense
from zeromass.design.values import Labels
from zeromass.errors import DataError, FormulaError
from zeromass.latent.base import LatentTerm, Profile

_FEWEST_KNOTS, _MOST_EFFECTS = 3, 1000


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


class Smooth(LatentTerm):
    """A basis whose coefficients are independent with one sd.

    That prior penalises the integral of the squared second derivative. The basis is scaled so
    that the sd is the curve's typical distance from a straight line over the training data, or
    from a constant if it is cyclic. With ``by``, each level has a curve, and they share the sd.
    """

    function = "s"
    settings: ClassVar[dict[str, Any]] = {"k": 10, "period": None}
    usage = (
        "A smooth takes one variable and, if you like, from 3 to 999 knots, a factor and a period "
        "above 0: s(x), s(x, k=20), s(x, by=f) or s(x, period=365.25)."
    )
    is_cyclic = False
    by: Vector | None = None

    @classmethod
    def accepts(cls, call: Call) -> bool:
        knots, period = call.settings["k"], call.settings["period"]
        has_period = period is None or (type(period) in (int, float) and 0 < period < np.inf)
        has_knots = type(knots) is int and _FEWEST_KNOTS <= knots <= 999
        return list(call.arguments) in ([0], [0, "by"]) and has_knots and has_period

    @classmethod
    def fixed_terms(cls, call: Call) -> list[tuple[str, ...]]:
        lines = [] if call.settings["period"] else [(call.arguments[0],)]
        if (by := call.arguments.get("by")) is None:
            return [*lines]
        return [*lines, (by,), *((*line, by) for line in lines)]

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        (self.argument, values), period = call.vector(frame), call.settings["period"]
        self.origin = 0.0 if period else float(values.min())
        self.span = float(period or np.ptp(values) or 1)
        x = (values - self.origin) / self.span
        distinct = np.unique(x.round(9) % 1 if period else values)
        if len(distinct) < _FEWEST_KNOTS:
            raise DataError(
                f"{call.name} needs {_FEWEST_KNOTS} or more distinct values"
                f"{' within its period' * bool(period)}, and has {len(distinct)}. Use "
                f"{call.arguments[0]} as a plain term."
            )
        self.is_cyclic, size = bool(period), min(call.settings["k"], len(distinct))
        if period:
            self.curves = _cyclic(x, size, weights / weights.sum())
        else:
            knots = np.quantile((distinct - self.origin) / self.span, np.linspace(0, 1, size))
            self.curves = _natural(x, knots, weights / weights.sum())
        self.size = self.curves.c.shape[-1]
        if "by" in call.arguments:
            self._learn_levels(call, frame)

    def _learn_levels(self, call: Call, frame: pd.DataFrame) -> None:
        self.by = Vector(code := call.arguments["by"], Evaluator(call.legacy))
        if not isinstance(factor := self.by.evaluator(self.by.expression, frame), Labels):
            raise FormulaError(f"In {call.name}, by= needs a factor. Write by=C({code}).")
        if (size := self.size * factor.width) > _MOST_EFFECTS:
            raise FormulaError(
                f"{call.name} would have {size:,} effects, and {_MOST_EFFECTS:,} is the most. "
                "Merge levels, lower k=, or give the levels a group term."
            )
        self.levels, self.size = factor.levels, size
        self.coding = as_dense(replace(factor, codes=np.arange(factor.width)).columns(True, False))

    def _in_levels(self, basis: np.ndarray, codes: np.ndarray | int) -> np.ndarray:
        wide = np.zeros((len(basis), len(self.levels), basis.shape[1]))
        wide[np.arange(len(basis)), codes] = basis
        return wide.reshape(len(basis), self.size)

    def profiles(self) -> list[Profile]:
        x = np.linspace(0, 1, max(100, 3 * self.curves.c.shape[-1]))
        whole = Profile(self.argument, self.origin + self.span * x, self.curves(x))
        if self.by is None:
            return [whole]
        return [
            Profile(*whole[:2], self._in_levels(whole.basis, k), self.by, level, self.coding[k])
            for k, level in enumerate(self.levels)
        ]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the basis. Beyond the training data it repeats, or continues straight."""
        x = (self.argument.encode(frame) - self.origin) / self.span
        basis = self.curves(x) if self.is_cyclic else continued_straight(self.curves, x, 0, 1)
        if self.by is None:
            return basis
        factor = self.by.evaluator(self.by.expression, frame)
        assert isinstance(factor, Labels)
        return self._in_levels(basis, factor.codes)
