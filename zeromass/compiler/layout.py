"""The vector of parameters that the engine reads, and the columns that index it."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.compiler.terms import Column
from zeromass.design.rows import Rows
from zeromass.specification.parameters import ParameterGraph


class Layout:
    """The parts' working coefficients, the family's extra parameters, and then the effects.

    Attributes
    ----------
    vector
        Those values as one tensor.
    scalars
        The slot of each input that is the same for all rows.
    one
        The slot after them, which holds 1. The slots for sums follow it.
    """

    def __init__(self, graph: ParameterGraph) -> None:
        self.spec, self._starts = graph.spec, graph.first_coefficient
        parts, effects = self.spec.design.parts, graph.effects
        at = sum(len(part.labels) for part in parts.values())
        self.scalars = {n: self._starts[n] for n in parts if n != "mean" and parts[n].is_constant}
        self.scalars |= {name: at + k for k, name in enumerate(graph.extra)}
        pieces = [graph.working, *(value[None] for value in graph.extra.values())]
        self.one, self._effects = at + len(graph.extra), {}
        if effects is not None:
            pieces.append(effects.values)
            self._effects = {member: self.one + first for member, first in effects.first.items()}
            self.one += effects.size
        self.vector: TensorVariable = pt.concatenate(pieces)

    def columns(self, name: str, rows: Rows) -> list[Column]:
        """Return the columns of one part's linear predictor for these rows."""
        scaling, part = self.spec.design.parts[name].scaling, rows.parts[name]
        start, dense = self._starts[name], np.flatnonzero(~scaling.is_coded)
        working = np.ascontiguousarray(scaling.working_to_raw[:, dense].T @ part.matrix.T)
        columns = [_column(start + k, values) for k, values in zip(dense, working, strict=True)]
        for span in scaling.coded:
            block = part.matrix[:, span]
            codes = (block != 0) @ np.arange(block.shape[1])
            columns.append(_column(start + span.start, block.sum(axis=1), codes))
        for member, slot in self._effects.items():
            if member.part == name and member.label is None:
                basis = part.smooths[member.group].T
                columns += [_column(slot + k, values) for k, values in enumerate(basis)]
            elif member.part == name:
                values = part.varying[member.group][:, member.column]
                columns.append(_column(slot, values, rows.codes[member.group]))
        return columns + ([] if part.offset is None else [Column(self.one, part.offset)])


def _column(slot: int, values: np.ndarray, codes: np.ndarray | None = None) -> Column:
    return Column(slot, None if np.all(values == 1) else values, codes)
