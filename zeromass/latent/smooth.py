"""Penalised smooths: a cubic spline, less what the penalty leaves free, as random effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from zeromass.design.calls import Call
from zeromass.design.evaluation import Evaluator, Vector
from zeromass.design.matrices import Basis, as_dense
from zeromass.design.rows import Rows
from zeromass.design.values import Labels
from zeromass.errors import FormulaError
from zeromass.latent.base import LatentTerm, Profile
from zeromass.latent.components import Block, Component
from zeromass.latent.splines import FEWEST_KNOTS, Spline
from zeromass.latent.tensor import Tensor
from zeromass.priors.variables import Variables

_MOST_EFFECTS, _MOST_TENSOR_KNOTS = 1000, 30


class Smooth(LatentTerm):
    """A basis whose coefficients are independent with one sd.

    That prior penalises the integral of the squared second derivative. The basis is scaled so
    that the sd is the curve's typical distance from a straight line over the training data, or
    from a constant if it is cyclic. With ``by``, each level has a curve and, unless they share
    one, an sd.
    """

    function = "s"
    settings: ClassVar[dict[str, Any]] = {"k": 10, "period": None, "shared_sd": False}
    usage = (
        "A smooth takes one variable and, if you like, from 3 to 999 knots, a factor and a period "
        "above 0: s(x), s(x, k=20), s(x, by=f), s(x, by=f, shared_sd=True) or s(x, period=365.25). "
        f"Or it takes two variables and up to {_MOST_TENSOR_KNOTS} knots: s(x, z)."
    )
    is_cyclic, has_own_sds = False, False
    by: Vector | None = None

    @classmethod
    def accepts(cls, call: Call) -> bool:
        knots, period, shared = (call.settings[name] for name in cls.settings)
        if type(knots) is not int or shared not in (False, "by" in call.arguments):
            return False
        if list(call.arguments) == [0, 1]:
            differ = call.arguments[0] != call.arguments[1]
            return differ and period is None and FEWEST_KNOTS <= knots <= _MOST_TENSOR_KNOTS
        has_period = period is None or (type(period) in (int, float) and 0 < period < np.inf)
        return (
            list(call.arguments) in ([0], [0, "by"]) and has_period and FEWEST_KNOTS <= knots <= 999
        )

    @classmethod
    def kind_for(cls, call: Call) -> type[LatentTerm]:
        return Tensor if 1 in call.arguments else cls

    @classmethod
    def other_calls(cls, call: Call) -> list[Call]:
        margins = call.arguments.values() if 1 in call.arguments else ()
        return [replace(call, arguments={0: code}) for code in margins]

    @classmethod
    def fixed_terms(cls, call: Call) -> list[tuple[str, ...]]:
        lines = [] if call.settings["period"] else [(call.arguments[0],)]
        if (by := call.arguments.get("by", call.arguments.get(1))) is None:
            return [*lines]
        return [*lines, (by,), *((*line, by) for line in lines)]

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        self.argument, values = call.vector(frame)
        self.curves, self.origin, self.span, self.is_cyclic = Spline.learn(call, 0, values, weights)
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
        self.levels, self.has_own_sds = factor.levels, not call.settings["shared_sd"]
        self.size = self.size if self.has_own_sds else size
        self.coding = as_dense(replace(factor, codes=np.arange(factor.width)).columns(True, False))

    @property
    def spline(self) -> Spline:
        """Its curves."""
        return Spline(self.curves, self.origin, self.span, self.is_cyclic)

    @property
    def blocks(self) -> list[Block]:
        if not self.has_own_sds:
            return super().blocks
        labels = enumerate(map(str, self.levels))
        return [Block.single(Component(self.part, self.name, label, k)) for k, label in labels]

    def _in_levels(self, basis: np.ndarray, codes: np.ndarray | int) -> np.ndarray:
        """Return a column for each effect, in the order that the posterior has them."""
        wide = np.zeros((len(basis), len(self.levels), basis.shape[1]))
        wide[np.arange(len(basis)), codes] = basis
        return (wide.mT if self.has_own_sds else wide).reshape(len(basis), wide[0].size)

    def profiles(self) -> list[Profile]:
        whole = Profile(self.argument, grid := self.spline.grid, self.spline(grid))
        if self.by is None:
            return [whole]
        return [
            Profile(*whole[:2], self._in_levels(whole.basis, k), self.by, level, self.coding[k])
            for k, level in enumerate(self.levels)
        ]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        basis = self.spline(self.argument.encode(frame))
        if self.by is None:
            return basis
        factor = self.by.evaluator(self.by.expression, frame)
        assert isinstance(factor, Labels)
        return self._in_levels(basis, factor.codes)

    def basis(self, rows: Rows, component: Component) -> Basis | None:
        return Basis(self.columns(rows)[:, component.column :: len(self.blocks)])

    def report(
        self, variables: Variables, sds: Mapping, effects: Mapping, parameters: Mapping[str, Any]
    ) -> None:
        if not self.has_own_sds:
            super().report(variables, sds, effects, parameters)
            return
        own, name = self.components, self.variable
        levels = {name("level"): [component.label for component in own]}
        variables.report(name("sd"), pt.stack([sds[c] for c in own]), **levels)
        stacked = pt.stack([effects[c] for c in own], axis=1)
        variables.report(name("effect"), stacked, **{name("basis"): range(self.size)}, **levels)
