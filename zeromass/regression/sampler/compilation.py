"""Compile a log posterior and its gradient to a C function, once for each model structure.

The data and every size are passed at run time, through a table of addresses. So the machine
code is found again, in memory or on disk, for other data and for other formulas of the same
kind, with no graph to rewrite and nothing for LLVM to do.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import batched
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba import types
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable, get_mode
from pytensor.graph import Constant, Variable, graph_inputs, graph_replace
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.tensor import TensorVariable

from zeromass.distributions.kernel.compiler import SOURCE_HASH
from zeromass.distributions.kernel.pointers import pointer
from zeromass.distributions.ops import KernelOp

# Takes the addresses of the position, the gradient and the table; returns the log posterior.
SIGNATURE = types.float64(types.int64, types.int64, types.int64)

_WRAPPER = """
def log_posterior(position, gradient, addresses):
    table = carray(pointer(addresses), {size}, np.int64)
    arguments = {arguments}
    try:
        value, slopes = graph(*arguments)
    except Exception:
        return np.nan
    out = carray(pointer(gradient), slopes.size, np.float64)
    for i in range(slopes.size):
        out[i] = slopes[i]
    return value.item()
"""
_KNOWN_PACKAGES = {"pytensor", "pymc", "zeromass"}
_compiled: dict[str, Any] = {}


@dataclass(frozen=True)
class LogPosterior:
    """Compiled code and the table of its data. ``owned`` keeps all that it reads alive."""

    function: Any
    table: np.ndarray
    owned: list[Any]

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log posterior and its gradient."""
        position, gradient = np.ascontiguousarray(position), np.zeros(len(position))
        addresses = position.ctypes.data, gradient.ctypes.data, self.table.ctypes.data
        return self.function.ctypes(*addresses), gradient


def compile_log_posterior(
    logp: TensorVariable,
    values: Sequence[TensorVariable],
    shapes: Sequence[tuple[int, ...]],
    on_compile: Callable[[], None],
) -> LogPosterior:
    """Return ``logp`` as a function of its value variables, laid end to end."""
    logp, data = _shared_as_inputs(logp)
    inputs = [*values, *data]
    offsets = np.cumsum([0, *map(math.prod, shapes)])
    places = [(8 * offset, *shape) for offset, shape in zip(offsets, shapes, strict=False)]
    places += [(array.ctypes.data, *array.shape) for array in data.values()]
    table = np.array([number for place in places for number in place], dtype=np.int64)

    arguments, at = [], 0
    for variable in inputs:
        address = f"position + table[{at}]" if variable in values else f"table[{at}]"
        shape = "".join(f"table[{at + 1 + axis}]," for axis in range(variable.ndim))
        arguments.append(f"carray(pointer({address}), ({shape}), np.{variable.dtype})")
        at += 1 + variable.ndim
    # Python builds a tuple of over 30 items through a list, which numba can't always follow.
    tuples = (f"({', '.join(batch)},)" for batch in batched(arguments, 20))
    source = _WRAPPER.format(size=at, arguments=" + ".join(tuples))
    key = _fingerprint(inputs, logp, source)
    if key not in _compiled:
        function = _compile(source, key, lambda: _with_gradient(logp, values, inputs), on_compile)
        if key is None:
            return LogPosterior(function, table, list(data.values()))
        _compiled[key] = function
    return LogPosterior(_compiled[key], table, list(data.values()))


def _shared_as_inputs(logp: TensorVariable) -> tuple[TensorVariable, dict[Any, np.ndarray]]:
    """Make inputs of the graph's shared variables."""
    shared = [root for root in graph_inputs([logp]) if isinstance(root, SharedVariable)]
    inputs = {variable: variable.type() for variable in shared}
    arrays = {inputs[variable]: variable.get_value(borrow=True) for variable in shared}
    return graph_replace(logp, inputs), arrays


def _fingerprint(inputs: Sequence[Variable], logp: Variable, source: str) -> str | None:
    """Return a hash of all that determines the machine code, or None if that can't be known."""
    facts: list[Any] = [source, SOURCE_HASH, pytensor.__version__, numba.__version__]
    packages = set()

    def describe(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        numbers = {variable: number for number, variable in enumerate(inputs)}
        facts.append([str(variable.type) for variable in inputs])

        def refer(variable: Variable) -> Any:
            if isinstance(variable, Constant):
                return str(variable.type), np.asarray(variable.data).tolist()
            return numbers[variable]

        for node in toposort(outputs):
            op = getattr(node.op, "scalar_op", node.op)
            packages.add(type(op).__module__.partition(".")[0])
            properties = [str(getattr(op, name)) for name in getattr(op, "__props__", ())]
            facts.append((type(op), str(op), properties, [refer(item) for item in node.inputs]))
            numbers |= {output: len(numbers) + k for k, output in enumerate(node.outputs)}
            if isinstance(op, HasInnerGraph):
                describe(op.inner_inputs, op.inner_outputs)
            if isinstance(op, KernelOp):
                op.entry.load()  # Code read from disk calls the kernel by name.
        facts.append([refer(output) for output in outputs])

    describe(inputs, [logp])
    return sha256(repr(facts).encode()).hexdigest() if packages <= _KNOWN_PACKAGES else None


def _with_gradient(
    logp: TensorVariable, values: Sequence[TensorVariable], inputs: Sequence[TensorVariable]
) -> Any:
    logp = rewrite_pregrad(logp)
    slopes = pt.concatenate([slope.ravel() for slope in pt.grad(logp, list(values))])
    # The priors' parameters were checked when the priors were made.
    mode = get_mode("NUMBA").including("local_remove_check_parameter")
    return pytensor.function(inputs, [logp, slopes], mode=mode, on_unused_input="ignore").vm.jit_fn


def _compile(
    source: str, key: str | None, build: Callable[[], Any], on_compile: Callable[[], None]
) -> Any:
    namespace = {"__name__": __name__, "np": np, "carray": numba.carray, "pointer": pointer}
    wrapper = compile_numba_function_src(source, "log_posterior", namespace, cache_key=key)
    jit = numba.cfunc(SIGNATURE, cache=key is not None and pytensor.config.numba__cache)
    try:
        return jit(wrapper)  # With no ``graph`` yet, this succeeds only from the disk cache.
    except numba.TypingError:
        on_compile()
        # With fastmath, fresh code rounds otherwise than its copy on disk, and so a seed's first
        # run would differ from its later ones.
        with pytensor.config.change_flags(numba__fastmath=False):
            namespace["graph"] = build()
            return jit(wrapper)
