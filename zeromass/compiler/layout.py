"""The vector of parameters that the engine reads, and the columns that index it."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.compiler.terms import Column
from zeromass.design.rows import Rows
from zeromass.specification.parameters import ParameterGraph
from zeromass.specification.predictor import Coefficients, summands


class Layout:
    """The parts' working coefficients, the family's constants, and then the effects.

    Attributes
    ----------
    vector, starts
        Those values as one tensor, and the slot at which each vector of ``summands`` begins.
    scalars
        The slot of each input that is the same for all rows.
    values
        Where such an input is a parameter's linear predictor, the slot of the parameter itself.
    one
        The slot after them, which holds 1. The slots for sums follow it.
    """

    def __init__(self, graph: ParameterGraph) -> None:
        self.spec = spec = graph.spec
        self.starts = dict[Coefficients, int](graph.first_coefficient.items())
        at = sum(len(part.labels) for part in spec.design.parts.values())
        self.scalars = {n: self.starts[n] for n in spec.design.parts if spec.is_constant(n)}
        self.scalars |= {name: at + k for k, name in enumerate(graph.constants)}
        self.values: dict[str, int] = {}
        pieces = [graph.working, *(value[None] for value in graph.constants.values())]
        self.one = at + len(graph.constants)
        if graph.latent is not None:
            pieces.append(graph.latent.values)
            self.starts |= {k: self.one + graph.latent.effects(k).start for k in graph.latent.spans}
            self.one += graph.latent.size
        self.starts[None] = self.one
        self.vector: TensorVariable = pt.concatenate(pieces)

    def columns(self, name: str, rows: Rows) -> list[Column]:
        """Return one part's linear predictor for these rows, as the engine reads it."""
        columns = []
        for key, basis in summands(self.spec, name, rows, working=True):
            every = np.arange(basis.values.shape[1])
            index = every if isinstance(basis.index, slice) else basis.index
            for at, values in zip(index.T, basis.values.T, strict=True):
                slot, codes = (0, at) if basis.is_sparse else (at, None)
                factor = None if np.all(values == 1) else values
                columns.append(Column(self.starts[key] + slot, factor, codes))
        return columns
