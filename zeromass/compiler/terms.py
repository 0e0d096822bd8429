"""A sum over rows of one expression: its compiled kernel and the data that it reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from zeromass.distributions.lowering import PREDICTORS, VALUES, WEIGHTS, RowLoop, separate_data
from zeromass.zeros.likelihood import Likelihood, Quantity


@dataclass(frozen=True)
class Column:
    """One summand of a linear predictor: ``parameters[slot + codes[row]] * values[row]``.

    Without ``codes`` every row has the same parameter, and without ``values`` the factor is 1.
    A factor or a group effect is one column, however many levels it has.
    """

    slot: int
    values: np.ndarray | None = None
    codes: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Column:
        """Return some of the rows."""
        return Column(self.slot, *(v if v is None else v[rows] for v in (self.values, self.codes)))


@dataclass(frozen=True, eq=False)
class Kernel:
    """What computes a term.

    Attributes
    ----------
    function, block
        The compiled loop, and the length of the vectors that it works on.
    expression
        The graph that was lowered: its inputs (predictors, scalars, data) and one row's value.
    lay_out
        Computes the data that it reads, from the rows' own.
    """

    function: Any
    block: int
    expression: tuple[list[Variable], Variable] | None = None
    lay_out: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = None


@dataclass(frozen=True)
class Term:
    """A weighted sum over rows.

    Attributes
    ----------
    predictors
        The columns of each input that varies by row.
    scalars
        The slots of the inputs that don't.
    targets
        If given, each row's value is added to this slot, for later terms to read, and not to
        the likelihood.
    """

    kernel: Kernel
    weights: np.ndarray
    data: np.ndarray
    predictors: list[list[Column]]
    scalars: list[int]
    targets: np.ndarray | None = None


def count_sums(terms: Sequence[Term], one: int) -> int:
    """Return how many slots the terms fill or read, after the slot ``one``."""
    columns = (column for term in terms for predictor in term.predictors for column in predictor)
    read = (c.slot + (0 if c.codes is None else c.codes.max()) for c in columns)
    return int(max([one, *read, *(t.targets.max() for t in terms if t.targets is not None)])) - one


@lru_cache(maxsize=256)
def lower(
    likelihood: Likelihood,
    quantity: Quantity,
    names: tuple[str, ...],
    predictors: tuple[str, ...],
    scalars: tuple[str, ...],
    data: tuple[str, ...],
) -> Kernel:
    """Compile a quantity of the likelihood."""
    inputs = {name: pt.dscalar(name) for name in names}
    value = likelihood.express(quantity, inputs)
    (value,), in_data, lay_out = separate_data([value], {name: inputs[name] for name in data})
    by_row, shared = ([inputs[name] for name in kind] for kind in (predictors, scalars))
    return replace(compile_expression(by_row, shared, list(in_data), value), lay_out=lay_out)


def compile_expression(
    predictors: list[Variable],
    scalars: list[Variable],
    data: list[Variable],
    value: Variable,
    with_slopes: bool = True,
) -> Kernel:
    """Compile one row's value, with its derivatives in the predictors and the scalars."""
    free, weight = [*predictors, *scalars], pt.dscalar("weight")
    weighted = weight * value
    slopes = pt.grad(weighted, free, disconnected_inputs="ignore") if free and with_slopes else []
    loop = RowLoop(
        in_work={weight: WEIGHTS} | {item: PREDICTORS + k for k, item in enumerate(predictors)},
        in_data={item: k for k, item in enumerate(data)},
        scalars={item: k for k, item in enumerate(scalars)},
        results=[value, weighted, *slopes],
    )
    stored = {0: VALUES} | {2 + k: PREDICTORS + k for k in range(len(predictors) * with_slopes)}
    kernel = loop.compile(stored, summed=[1, *range(2 + len(predictors), 2 + len(slopes))])
    return Kernel(kernel, loop.block, ([*free, *data], value))


@lru_cache(maxsize=256)
def _without_slopes(kernel: Kernel, n_predictors: int, n_scalars: int) -> Kernel:
    if kernel.expression is None:
        return kernel
    (inputs, value), end = kernel.expression, n_predictors + n_scalars
    return compile_expression(
        inputs[:n_predictors], inputs[n_predictors:end], inputs[end:], value, False
    )


def without_slopes(term: Term) -> Term:
    """Return a term with the same sum, in about half the time."""
    return replace(
        term, kernel=_without_slopes(term.kernel, len(term.predictors), len(term.scalars))
    )
