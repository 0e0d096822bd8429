"""Move a long term's plain columns into its own loop, so that memory is read in one pass.

That compiles a loop for each number of columns, which only many rows repay. Without it, a
Poisson fit of freMTPL2's 678,013 claim counts takes a quarter longer.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from zeromass.compiler.terms import Column, Kernel, Term, compile_expression

_FEWEST_ROWS, _MOST_COLUMNS = 50_000, 12


@lru_cache(maxsize=64)
def _fused(
    kernel: Kernel, n_scalars: int, shapes: tuple[tuple[bool, tuple[bool, ...]], ...]
) -> Kernel:
    """``shapes`` says, by predictor, whether columns remain, and which fused ones have values."""
    assert kernel.expression is not None
    inputs, value = kernel.expression
    predictors, sums = [], {}
    scalars, data = inputs[len(shapes) :][:n_scalars], inputs[len(shapes) + n_scalars :]
    for predictor, (remains, valued) in zip(inputs, shapes, strict=False):
        summands = [pt.dscalar()] if remains else []
        predictors += summands
        for has_values in valued:
            scalars.append(pt.dscalar())
            data += [pt.dscalar()] if has_values else []
            summands.append(scalars[-1] * data[-1] if has_values else scalars[-1])
        sums[predictor] = pt.add(0.0, *summands)
    return compile_expression(predictors, scalars, data, graph_replace(value, sums))


def fuse(term: Term) -> Term:
    """Return a term with the same sum."""
    if len(term.weights) < _FEWEST_ROWS or term.kernel.expression is None or not term.predictors:
        return term
    fused, rests, shapes = list[Column](), [], []
    for columns in term.predictors:
        plain = [k for k, column in enumerate(columns) if column.codes is None]
        plain = plain[: _MOST_COLUMNS - len(fused)]
        fused += [columns[k] for k in plain]
        rests.append([column for k, column in enumerate(columns) if k not in plain])
        shapes.append((bool(rests[-1]), tuple(columns[k].values is not None for k in plain)))
    return replace(
        term,
        kernel=_fused(term.kernel, len(term.scalars), tuple(shapes)),
        data=np.array([*term.data, *(c.values for c in fused if c.values is not None)]),
        predictors=[rest for rest in rests if rest],
        scalars=term.scalars + [column.slot for column in fused],
    )
