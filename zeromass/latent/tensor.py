"""The interaction in a smooth of two variables: a tensor product of their splines."""

import numpy as np
import pandas as pd

from zeromass.design.calls import Call
from zeromass.design.matrices import row_products
from zeromass.latent.base import LatentTerm, Profile
from zeromass.latent.splines import Spline

_SHOWN = 0.1, 0.5, 0.9


class Tensor(LatentTerm):
    """Products of one variable's line and curves with the other's, less that of the two lines.

    Each variable's own smooth and the lines' product are terms of their own, so that a surface can
    be rough one way and straight the other, whatever the variables' units.
    """

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        (self.x, x), (self.z, z) = call.vector(frame, 0), call.vector(frame, 1)
        self.splines = [Spline.learn(call, k, v, weights) for k, v in enumerate((x, z))]
        self.means = np.average([x, z], axis=1, weights=weights)
        self.sds = np.sqrt(np.average(np.square([x, z] - self.means[:, None]), 1, weights))
        self.shown, self.scale = np.quantile(z, _SHOWN), 1.0
        squares = np.square(basis := self._basis(x, z)).sum(axis=1)
        self.size, self.scale = basis.shape[1], np.average(squares, weights=weights) ** -0.5

    def _basis(self, *values: np.ndarray) -> np.ndarray:
        margins = zip(self.splines, values, self.means, self.sds, strict=True)
        first, second = (np.column_stack([(v - m) / sd, at(v)]) for at, v, m, sd in margins)
        return self.scale * row_products(first, second)[:, 1:]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        return self._basis(self.x.encode(frame), self.z.encode(frame))

    def profiles(self) -> list[Profile]:
        grid, name = self.splines[0].grid, self.z.expression.label.replace("`", "")
        bases = (self._basis(grid, np.full(len(grid), z)) for z in self.shown)
        return [
            Profile(self.x, grid, basis, self.z, f"{name} = {z:.3g}", np.array([z]))
            for basis, z in zip(bases, self.shown, strict=True)
        ]
