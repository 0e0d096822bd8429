"""One linear predictor: its columns, its offsets and their scales."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zeromass.design.encoding import Encoding
from zeromass.design.formula import RightSide, as_term
from zeromass.design.frames import read_numbers
from zeromass.design.rows import PartRows
from zeromass.design.scaling import Scaling
from zeromass.errors import FormulaError


@dataclass(frozen=True)
class Part:
    """A right-hand side, frozen on the training data."""

    formula: RightSide
    fixed: Encoding
    offsets: tuple[Encoding, ...]
    scaling: Scaling

    @classmethod
    def learn(
        cls, formula: RightSide, frame: pd.DataFrame, weights: np.ndarray
    ) -> tuple["Part", PartRows]:
        """Return the part and its training rows."""
        fixed, matrix = Encoding.learn(formula.fixed, frame)
        offsets = [learn_vector(offset, frame) for offset in formula.offsets]
        scaling = Scaling.learn(fixed, matrix, frame, weights)
        part = cls(formula, fixed, tuple(encoding for encoding, _ in offsets), scaling)
        return part, PartRows(matrix, _total([values for _, values in offsets]))

    @property
    def labels(self) -> list[str]:
        """The names of its coefficients."""
        return self.fixed.labels

    @property
    def is_constant(self) -> bool:
        """Whether it is an intercept and nothing else."""
        return self.labels == ["Intercept"] and not self.offsets

    def encode(self, frame: pd.DataFrame) -> PartRows:
        """Return the columns for other rows."""
        offsets = [offset.encode(frame)[:, 0] for offset in self.offsets]
        return PartRows(self.fixed.encode(frame), _total(offsets))


def learn_vector(expression: str, frame: pd.DataFrame) -> tuple[Encoding, np.ndarray]:
    """Evaluate an expression that must give one number for each row."""
    if (name := expression.strip("`")) in frame:
        read_numbers(frame[name])
    encoding, matrix = Encoding.learn(as_term(expression), frame)
    if matrix.shape[1] != 1 or encoding.spec.factor_contrasts:
        raise FormulaError(f"{expression!r} must give one number for each row.")
    return encoding, matrix[:, 0]


def _total(vectors: list[np.ndarray]) -> np.ndarray | None:
    return np.sum(vectors, axis=0) if vectors else None
