"""Lower a scalar expression of one row to a numba loop over a block of rows.

PyTensor's own loops call scalar library functions, which keeps them from using SIMD and
makes them about five times slower. Here the same graph becomes straight-line code on the
kernel's branch-free functions. An Op with no entry below keeps PyTensor's numba version.
"""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from zeromass.distributions.evaluation import numpy_function
from zeromass.distributions.kernel import elementary
from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS, WITH_GRADIENT
from zeromass.distributions.kernel.compiler import OPTIONS, SOURCE_HASH, c_function, entry_signature
from zeromass.distributions.ops import KernelRows
from zeromass.errors import ModelError

_OPERATORS = {
    **{"Add": "+", "Sub": "-", "Mul": "*", "TrueDiv": "/", "Pow": "**", "AND": "&", "OR": "|"},
    **{"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NEQ": "!="},
}
_TEMPLATES = {
    "Neg": "-{0}",
    "Sqr": "{0} * {0}",
    "Switch": "{1} if {0} else {2}",
    "Second": "{1}",
    "Identity": "{0}",
    "Abs": "abs({0})",
    "GammaLn": "elementary.lgamma({0})",
    "Psi": "elementary.digamma({0})",
    **{name: f"np.{name.lower()}({{0}}, {{1}})" for name in ("Maximum", "Minimum")},
    **{name: f"elementary.{name.lower()}({{0}})" for name in "Exp Expm1 Log Log1p Erfcx".split()},
}
# Rows in a block. They fit in the first-level cache, unless the Tweedie's table needs many
# rows to repay it. Not powers of two, which would map a block's vectors to the same cache lines.
_BLOCK, _LONG_BLOCK = 520, 16_392
# The vectors of a block's work space. Each predictor is replaced by its weighted derivative.
WEIGHTS, VALUES, PREDICTORS = 0, 1, 2


class RowLoop:
    """Writes and compiles ``def kernel(count, work, _, scalars, _, data, stride, sums)``.

    ``work`` holds vectors of length ``block`` and ``data`` vectors of length ``stride``.

    Parameters
    ----------
    in_work, in_data, scalars
        The graph's inputs, with the number of the vector or the scalar that holds each.
    results
        The graph's outputs.
    """

    def __init__(
        self,
        in_work: Mapping[Variable, int],
        in_data: Mapping[Variable, int],
        scalars: Mapping[Variable, int],
        results: Sequence[Variable],
    ) -> None:
        graph = FunctionGraph([*in_work, *in_data, *scalars], list(results), clone=False)
        MergeOptimizer().rewrite(graph)  # A gradient repeats the kernel call of its value.
        results, self._nodes = graph.outputs, graph.toposort()
        self._read = {item for node in self._nodes for item in node.inputs}
        self._calls = [node for node in self._nodes if isinstance(node.op, KernelRows)]
        self.block = _LONG_BLOCK if self._calls else _BLOCK
        self._namespace = {"__name__": __name__, "np": np, "elementary": elementary}
        self._keys: list[Any] = [SOURCE_HASH, pytensor.__version__]
        self._names = {item: f"work[{k * self.block} + i]" for item, k in in_work.items()}
        self._names |= {item: f"data[{k} * stride + i]" for item, k in in_data.items()}
        self._varying = set(self._names)
        self._names |= {item: f"s{k}" for item, k in scalars.items()}
        self._lines = [f"s{k} = scalars[{k}]" for k in scalars.values()]
        self._statements: dict[Apply, str] = {}
        for number, node in enumerate(self._nodes):
            self._add(number, node)
        self._results = results

    def _name(self, variable: Variable) -> str:
        if not isinstance(variable, Constant):
            return self._names[variable]
        value = variable.data.item()
        if isinstance(value, bool):
            return str(value)
        return f"({float(value)})".replace("inf", "np.inf").replace("nan", "np.nan")

    def _add(self, number: int, node: Apply) -> None:
        if node in self._calls:
            self._call_kernel(number, node)
            return
        statement = f"v{number} = {self._expression(number, node)}"
        self._names[node.out] = f"v{number}"
        if self._varying.intersection(node.inputs):
            self._varying.add(node.out)
            self._statements[node] = statement
        else:
            self._lines.append(statement)

    def _expression(self, number: int, node: Apply) -> str:
        if not isinstance(node.op, Elemwise):
            raise ModelError(f"A likelihood must be elementwise, but this one uses {node.op}.")
        op, arguments = node.op.scalar_op, [self._name(item) for item in node.inputs]
        kind = type(op).__name__ if type(op).__module__.startswith("pytensor.") else None
        if kind == "TrueDiv" and node.inputs[1] not in self._varying:
            return "{} * (1.0 / {})".format(*arguments)  # LLVM lifts this division out of the loop.
        if kind == "Add" and node.out.dtype == "bool":
            kind = "OR"  # As in NumPy. numba would count them.
        if kind in _OPERATORS:
            return f" {_OPERATORS[kind]} ".join(arguments)
        if kind in _TEMPLATES:
            return _TEMPLATES[kind].format(*arguments)
        if kind == "Cast" and node.out.dtype.startswith("float"):
            return f"np.float64({arguments[0]})"
        typed = op.make_node(*(ps.get_scalar_type(item.dtype)() for item in node.inputs))
        with pytensor.config.change_flags(numba__fastmath=False):  # Its key leaves that out.
            self._namespace[f"op{number}"], key = numba_funcify_and_cache_key(op, node=typed)
        # Nor does the key change when a user edits an Op of their own.
        self._keys.append(key if kind else None)
        return f"op{number}({', '.join(arguments)})"

    def _loop(self, needed: Sequence[Variable], ending: Sequence[str]) -> None:
        """Write a loop that computes some values. Loops recompute what they share."""
        blockers = [output for node in self._calls for output in node.outputs]
        nodes = set(toposort(needed, blockers=blockers))
        body = [text for node, text in self._statements.items() if node in nodes]
        self._lines += ["for i in range(count):", *(f"    {line}" for line in [*body, *ending])]

    def _call_kernel(self, number: int, node: Apply) -> None:
        name = node.op.function
        if not self._read.intersection(node.outputs[1:]):
            name = name.removesuffix(WITH_GRADIENT)
        function = ROW_FUNCTIONS[name]
        function.entry.load()
        self._namespace[f"op{number}"] = function.entry.external
        self._keys.append(name)
        sizes = ["count", *("count" if x in self._varying else "1" for x in node.inputs[1:])]
        self._lines += [f"in{number}_{k} = np.empty(count)" for k in range(len(sizes))]
        stores = [f"in{number}_{k}[i] = {self._name(item)}" for k, item in enumerate(node.inputs)]
        self._loop(node.inputs, stores)
        spans = ", ".join(f"in{number}_{k}.ctypes, {size}" for k, size in enumerate(sizes))
        self._lines += [
            f"out{number} = np.empty(({function.n_outputs}, count))",
            f"if not op{number}({function.mode}, {spans}, out{number}.ctypes): return 0",
        ]
        self._names |= {output: f"out{number}[{k}, i]" for k, output in enumerate(node.outputs)}
        self._varying.update(node.outputs)

    def compile(self, stored: Mapping[int, int], summed: Sequence[int]) -> Any:
        """Compile the loop.

        ``stored`` maps results to the vectors of ``work`` that receive them. The results in
        ``summed`` are added up over the rows into ``sums``, in that order.
        """
        ending = [f"r{k} = {self._name(result)}" for k, result in enumerate(self._results)]
        ending += [f"work[{row * self.block} + i] = r{k}" for k, row in stored.items()]
        ending += [f"t{k} = elementary.accumulate(t{k}, r{k})" for k in summed]
        self._lines += [f"t{k} = 0.0" for k in summed]
        self._loop(self._results, ending)
        self._lines += [f"sums[{place}] += t{k}" for place, k in enumerate(summed)]
        header = "def kernel(count, work, block, scalars, n_scalars, data, stride, sums):"
        source = "\n    ".join([header, *self._lines, "return 1"])
        facts = repr([source, self._keys]).encode()
        key = None if None in self._keys else sha256(facts).hexdigest()
        kernel = compile_numba_function_src(source, "kernel", self._namespace, cache_key=key)
        return c_function(kernel, entry_signature(3), **OPTIONS)


def separate_data(
    results: Sequence[Variable], data: Mapping[str, Variable]
) -> tuple[list[Variable], dict[Variable, int], Callable[[Mapping[str, np.ndarray]], np.ndarray]]:
    """Take out the largest parts of a graph that depend on the data alone, such as log y.

    Returns the results in terms of new inputs, those inputs with their numbers, and a function
    that computes their vectors from the data's.
    """
    from_data, constant = set(data.values()), set()
    found: dict[Variable, None] = {}
    for node in toposort(results):
        settled = [x in from_data or x in constant or isinstance(x, Constant) for x in node.inputs]
        if not all(settled) or node.outputs[0].dtype == "bool":
            found |= {item: None for item in node.inputs if item in from_data}
        elif from_data.intersection(node.inputs):
            from_data.update(node.outputs)
        else:
            constant.update(node.outputs)
    fixed = list(found | {result: None for result in results if result in from_data})
    if not fixed:
        return list(results), {}, lambda vectors: np.empty((0, 0))
    read = {variable: variable.type() for variable in fixed}
    by_row = {variable: pt.dvector() for variable in data.values()}
    prepare = numpy_function(list(by_row.values()), vectorize_graph(fixed, by_row))

    def lay_out(vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.array(prepare(*(vectors[name] for name in data)), np.float64)

    numbers = {variable: k for k, variable in enumerate(read.values())}
    return graph_replace(list(results), read, strict=False), numbers, lay_out
