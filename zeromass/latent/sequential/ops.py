"""The sweeps as PyTensor Ops."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from zeromass.distributions.kernel.compiler import SOURCE_HASH
from zeromass.distributions.ops import KernelOp
from zeromass.latent.sequential.sweeps import BACKWARD, FORWARD


class Sweep(KernelOp):
    """From an address, parameters and normals to the values, their z and a log density, end to end.

    It takes leading axes, except in compiled code.
    """

    __props__ = ()
    entry = FORWARD

    def make_node(self, *inputs: Any) -> Apply:
        """Return a vector as long as ``length`` says."""
        return Apply(self, list(inputs), [pt.tensor(shape=[None] * inputs[2].ndim)])

    @staticmethod
    def length(n_parameters: int, size: int) -> int:
        """Return that of its result."""
        return 2 * size + 1

    def evaluate(self, address: Any, *arrays: np.ndarray) -> np.ndarray:
        """Return its result."""
        *batch, size = arrays[1].shape
        out = np.empty((*batch, self.length(arrays[0].shape[-1], size)))
        spread = [np.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays]
        for at in np.ndindex(*batch):
            self.entry(int(address), [array[at] for array in spread], out[at])
        return out

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate it from Python."""
        output_storage[0][0] = self.evaluate(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Return the gradient, for which no z may have been used."""
        slopes, size = SweepBack()(*inputs, *outputs, *cotangents), inputs[2].shape[0]
        return [grad_undefined(self, 0, inputs[0]), slopes[size:], slopes[:size]]


class SweepBack(Sweep):
    """From a ``Sweep``'s inputs, result and slopes to the slopes in its normals and parameters."""

    entry = BACKWARD

    @staticmethod
    def length(n_parameters: int, size: int) -> int:
        """Return that of its result."""
        return size + n_parameters

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Refuse a second derivative."""
        raise NotImplementedError("Fields, series and areal effects have no second derivatives.")


@_vectorize_node.register(Sweep)
def _vectorize(op: Sweep, node: Apply, *batched: Any) -> Apply:
    return op.make_node(*batched)


@node_rewriter([Sweep])
def _load_jax(fgraph: FunctionGraph, node: Apply) -> None:
    import_module("zeromass.latent.sequential.jax_ops")


optdb.register("zeromass_load_jax_sweeps", dfs_rewriter(_load_jax), "jax", position=100)


@register_funcify_and_cache_key(Sweep)
def _to_numba(op: Sweep, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    op.entry.load()
    call = op.entry.external

    @numba_njit
    def forward(address: Any, parameters: Any, normals: Any) -> Any:
        theta, v = parameters.ravel(), normals.ravel()
        out = np.empty(2 * v.size + 1)
        if not call(address.item(), theta.ctypes, theta.size, v.ctypes, v.size, out.ctypes):
            raise MemoryError
        return out

    @numba_njit
    def backward(address: Any, parameters: Any, normals: Any, result: Any, cotangent: Any) -> Any:
        theta, v, found, slopes = (
            parameters.ravel(),
            normals.ravel(),
            result.ravel(),
            cotangent.ravel(),
        )
        out, size = np.empty(v.size + theta.size), found.size
        given = address.item(), theta.ctypes, theta.size, v.ctypes, v.size
        if not call(*given, found.ctypes, size, slopes.ctypes, size, out.ctypes):
            raise MemoryError
        return out

    function = backward if isinstance(op, SweepBack) else forward
    return function, f"zeromass_{type(op).__name__}_{SOURCE_HASH}"
