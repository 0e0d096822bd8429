"""The vector of parameters that the engine reads, and the columns that index it."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.rows import Rows
from zeromass.regression.parameters import ParameterGraph
from zeromass.regression.sampler.terms import Column


class Layout:
    """The parts' working coefficients, and then the family's extra parameters.

    Attributes
    ----------
    vector
        Those values as one tensor.
    scalars
        The slot of each input that is the same for all rows.
    """

    def __init__(self, graph: ParameterGraph) -> None:
        self.spec, self._starts = graph.spec, graph.first_coefficient
        parts = self.spec.design.parts
        at = sum(len(part.labels) for part in parts.values())
        self.scalars = {
            name: self._starts[name]
            for name, part in parts.items()
            if name != "mean" and part.is_constant
        }
        self.scalars |= {name: at + k for k, name in enumerate(graph.extra)}
        self.vector: TensorVariable = pt.concatenate(
            [graph.working, *(value[None] for value in graph.extra.values())]
        )
        self.one = at + len(graph.extra)

    def columns(self, name: str, rows: Rows) -> list[Column]:
        """Return the columns of one part's linear predictor for these rows."""
        scaling, part, start = (
            self.spec.design.parts[name].scaling,
            rows.parts[name],
            self._starts[name],
        )
        columns = [] if part.offset is None else [Column(self.one, part.offset)]
        for span in scaling.coded:
            block = part.matrix[:, span]
            codes = np.abs(block).argmax(axis=1)
            columns.append(Column(start + span.start, _unless_ones(block.sum(axis=1)), codes))
        dense = np.flatnonzero(~scaling.is_coded)
        values = scaling.working_to_raw[:, dense].T @ part.matrix.T
        return columns + [
            Column(start + k, _unless_ones(v)) for k, v in zip(dense, values, strict=True)
        ]


def _unless_ones(values: np.ndarray) -> np.ndarray | None:
    return None if np.all(values == 1) else values
