"""Compile a log posterior and its gradient to a C function, once for each model structure.

The data and every size are passed at run time, through a table of addresses. So the machine
code is found again, in memory or on disk, for other data and for other formulas of the same
kind, with no graph to rewrite and nothing for LLVM to do.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numba
import numpy as np
import pymc
import pytensor
import pytensor.tensor as pt
from numba import types
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable, get_mode
from pytensor.graph import Variable, graph_inputs, graph_replace
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.tensor import TensorVariable

from zeromass.compiler.fingerprint import fingerprint
from zeromass.distributions.evaluation import building
from zeromass.distributions.kernel.compiler import SOURCE_HASH, c_function
from zeromass.distributions.kernel.pointers import pointer
from zeromass.distributions.ops import Address, KernelOp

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

    def reading(self, new: np.ndarray, instead_of: np.ndarray, *owned: Any) -> LogPosterior:
        """Return the same code with another array of the same shape among its data."""
        table = np.where(self.table == instead_of.ctypes.data, new.ctypes.data, self.table)
        return LogPosterior(self.function, table, [self, new, *owned])


@building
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
    tuples = (f"({', '.join(batch)},)" for batch in batched(arguments, 20, strict=False))
    source = _WRAPPER.format(size=at, arguments=" + ".join(tuples))
    key = _fingerprint(inputs, logp, source)
    if key not in _compiled:
        _load_kernels([logp])
        function = _compile(source, key, lambda: _with_gradient(logp, values, inputs), on_compile)
        if key is None:
            return LogPosterior(function, table, list(data.values()))
        _compiled[key] = function
    return LogPosterior(_compiled[key], table, list(data.values()))


def _shared_as_inputs(logp: TensorVariable) -> tuple[TensorVariable, dict[Any, np.ndarray]]:
    """Make inputs of the graph's shared variables and addresses."""
    shared = (root for root in graph_inputs([logp]) if isinstance(root, SharedVariable))
    values = {variable: variable.get_value(borrow=True) for variable in shared}
    for node in (node for node in toposort([logp]) if isinstance(node.op, Address)):
        values[node.out] = np.array(node.op.owner.address)
    inputs = {variable: variable.type() for variable in values}
    return graph_replace(logp, inputs), {inputs[key]: array for key, array in values.items()}


def _fingerprint(inputs: Sequence[Variable], logp: Variable, source: str) -> str | None:
    """Return a hash of all that determines the machine code, or None if that can't be known."""
    versions = [package.__version__ for package in (np, numba, pymc, pytensor)]
    return fingerprint(inputs, logp, [source, SOURCE_HASH, *versions])


def _load_kernels(outputs: Sequence[Variable]) -> None:
    """Load the kernels that a graph calls, since code read from disk calls them by name."""
    for node in toposort(outputs):
        if isinstance(node.op, KernelOp):
            node.op.entry.load()
        if isinstance(node.op, HasInnerGraph):
            _load_kernels(node.op.inner_outputs)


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
    with suppress(numba.TypingError):
        # With no ``graph`` yet, this succeeds only from the disk cache.
        return c_function(wrapper, SIGNATURE)
    on_compile()
    # With fastmath, fresh code rounds otherwise than its copy on disk, and so a seed's first
    # run would differ from its later ones.
    with pytensor.config.change_flags(numba__fastmath=False):
        try:
            namespace["graph"] = build()
            return c_function(wrapper, SIGNATURE)
        except Exception:
            # PyTensor keeps each Op in a file of its own, and a damaged one can raise anything.
            with pytensor.config.change_flags(numba__cache=False):
                namespace["graph"] = build()
            return c_function(wrapper, SIGNATURE)
