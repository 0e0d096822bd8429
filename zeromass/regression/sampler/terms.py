"""A sum over rows of one expression: its compiled kernel and the data that it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors, graph_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from zeromass.distributions.evaluation import numpy_function
from zeromass.distributions.lowering import PREDICTORS, VALUES, WEIGHTS, RowLoop
from zeromass.zeros.likelihood import Inputs, Likelihood

type Expression = Callable[[Likelihood, Inputs], TensorVariable]


@dataclass(frozen=True)
class Column:
    """One summand of a linear predictor: ``parameters[slot + codes[row]] * values[row]``.

    Without ``codes`` every row has the same parameter, and without ``values`` the factor is 1.
    A factor or a group effect is one column, however many levels it has.
    """

    slot: int
    values: np.ndarray | None = None
    codes: np.ndarray | None = None


@dataclass(frozen=True)
class Term:
    """A weighted sum over rows.

    Attributes
    ----------
    kernel, block
        The compiled loop, and the length of the vectors that it works on.
    predictors
        The columns of each input that varies by row.
    scalars
        The slots of the inputs that don't.
    targets
        If given, each row's value is added to this slot, for later terms to read, and not to
        the likelihood.
    """

    kernel: Any
    block: int
    weights: np.ndarray
    data: np.ndarray
    predictors: list[list[Column]]
    scalars: list[int]
    targets: np.ndarray | None = None


def symbolic_inputs(names: tuple[str, ...]) -> dict[str, TensorVariable]:
    """Return a scalar for each of a row's inputs."""
    return {name: pt.dscalar(name) for name in names}


@lru_cache(maxsize=256)
def inputs_read(likelihood: Likelihood, expression: Expression, names: tuple[str, ...]) -> set[str]:
    """Return the inputs on which an expression depends."""
    inputs = symbolic_inputs(names)
    reached = set(ancestors([expression(likelihood, inputs)]))
    return {name for name, variable in inputs.items() if variable in reached}


@lru_cache(maxsize=256)
def lower(
    likelihood: Likelihood,
    expression: Expression,
    names: tuple[str, ...],
    predictors: tuple[str, ...],
    scalars: tuple[str, ...],
    data: tuple[str, ...],
) -> tuple[Any, int, Callable[[Mapping[str, np.ndarray]], np.ndarray]]:
    """Compile an expression with its derivatives.

    Returns the kernel, its block length, and a function that lays out the data for it.
    """
    inputs, weight = symbolic_inputs(names), pt.dscalar("weight")
    value = expression(likelihood, inputs)
    fixed = _functions_of(value, [inputs[name] for name in data])
    read = {variable: variable.type() for variable in fixed}
    value = graph_replace(value, read, strict=False)
    free = [inputs[name] for name in (*predictors, *scalars)]
    slopes = pt.grad(value, free, disconnected_inputs="ignore")
    loop = RowLoop(
        in_work={weight: WEIGHTS} | {inputs[n]: PREDICTORS + k for k, n in enumerate(predictors)},
        in_data={variable: k for k, variable in enumerate(read.values())},
        scalars={inputs[name]: k for k, name in enumerate(scalars)},
        results=[value, *(weight * item for item in (value, *slopes))],
    )
    stored = {0: VALUES} | {2 + k: PREDICTORS + k for k in range(len(predictors))}
    kernel = loop.compile(stored, summed=[1, *range(2 + len(predictors), 2 + len(free))])
    vectors = {inputs[name]: pt.dvector() for name in data}
    prepare = numpy_function(
        list(vectors.values()), vectorize_graph(fixed, vectors) if fixed else []
    )

    def lay_out(columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.array(prepare(*(columns[name] for name in data)) if fixed else [[]], np.float64)

    return kernel, loop.block, lay_out


def _functions_of(value: TensorVariable, data: list[Variable]) -> list[Variable]:
    """Return the largest parts of a graph that depend on the data alone, such as log y."""
    from_data, constant, found = set(data), set(), {}
    for node in toposort([value]):
        settled = [x in from_data or x in constant or hasattr(x, "data") for x in node.inputs]
        if not all(settled) or node.outputs[0].dtype == "bool":
            found |= {item: None for item in node.inputs if item in from_data}
        elif from_data.intersection(node.inputs):
            from_data.update(node.outputs)
        else:
            constant.update(node.outputs)
    return [value] if value in from_data else list(found)
