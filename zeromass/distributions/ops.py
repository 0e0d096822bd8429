"""The kernel's row functions as PyTensor Ops."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.rewriting.basic import register_specialize

from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS, TWEEDIE_FUNCTIONS, WITH_GRADIENT
from zeromass.distributions.kernel.compiler import SOURCE_HASH, Entry

_WRAPPER = """
def tweedie({names}):
    shape = np.asarray(x0).shape
    {vectors} = {flattened}
    if not ({matching}):
        raise ValueError("A distribution's value and parameters have different shapes.")
    out = np.empty(({n_outputs}, v0.size))
    if not call({mode}, {spans}, out.ctypes):
        raise MemoryError
    return {results}
"""


class KernelOp(Op):
    """An Op that calls one of the kernel's entries, which it has as ``entry``."""


class Address(Op):
    """The ``address`` of an object, which it keeps alive. A constant would not survive pickling."""

    __props__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def make_node(self) -> Apply:
        return Apply(self, [], [pt.lscalar()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.array(self.owner.address)

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False


@register_funcify_and_cache_key(Address)
def _address_to_numba(op: Address, **kwargs: Any) -> tuple[Any, None]:
    address = op.owner.address
    return numba_njit(lambda: np.array(address)), None


class KernelRows(KernelOp):
    """One of ``ROW_FUNCTIONS``. Each parameter is a scalar or has the shape of the value."""

    __props__ = ("function",)

    def __init__(self, function: str) -> None:
        self.function = function

    @property
    def entry(self) -> Entry:
        return ROW_FUNCTIONS[self.function].entry

    def make_node(self, *inputs: Any) -> Apply:
        value, *parameters = (pt.as_tensor(item).astype("float64") for item in inputs)
        shape = pt.broadcast_shape(value, *parameters)
        pattern = pt.add(value, *parameters).type.broadcastable

        def spread(item: TensorVariable) -> TensorVariable:
            if item.type.broadcastable == pattern:
                return item
            known = [1 if one else None for one in pattern]
            return pt.specify_shape(pt.broadcast_to(item, shape), known)

        value = spread(value)
        parameters = [x.squeeze() if all(x.type.broadcastable) else spread(x) for x in parameters]
        outputs = [value.type() for _ in range(ROW_FUNCTIONS[self.function].n_outputs)]
        return Apply(self, [value, *parameters], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        results = ROW_FUNCTIONS[self.function](*inputs)
        for position, storage in enumerate(output_storage):
            storage[0] = results[position, ...]

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[0]] * len(node.outputs)

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Variable]:
        name = self.function.removesuffix(WITH_GRADIENT)
        second_order = any(not isinstance(c.type, DisconnectedType) for c in cotangents[1:])
        if second_order or name in ("ppf", "isf", "com_poisson_spread", "com_poisson_rate"):
            return [grad_not_implemented(self, *item) for item in enumerate(inputs)]
        if name not in TWEEDIE_FUNCTIONS:
            own = _passed_back(cotangents[0], _with_gradient(name, *inputs)[1:], inputs)
            return own + [x.zeros_like() for x in inputs[len(own) :]]
        y, mu, phi, p, *rest = inputs
        if name in ("logcdf", "logsf"):
            by_y, by_log_mu, by_log_phi, by_p = _tail_slopes(name, outputs[0], *inputs)
        else:
            _, by_log_mu, by_log_phi, by_p = _with_gradient(name, *inputs)
            # Scaling y and mu by c, and phi by c^(2 - p), only divides the density by c.
            by_log_y = pt.switch(y > 0, -1 - by_log_mu - (2 - p) * by_log_phi, 0)
            by_y = by_log_y / pt.switch(y > 0, y, 1)
        slopes = by_y, by_log_mu / mu, by_log_phi / phi, by_p
        gradients = _passed_back(cotangents[0], slopes, inputs)
        if rest:  # The ends of an interval are data.
            high, low = (grad_not_implemented(self, k, inputs[k]) for k in (0, 4))
            return [high, *gradients[1:], low]
        return gradients


def _passed_back(cotangent: Any, slopes: Sequence[Any], inputs: Sequence[Any]) -> list[Variable]:
    pairs = zip((cotangent * slope for slope in slopes), inputs, strict=False)
    return [slope.sum() if x.ndim < inputs[0].ndim else slope for slope, x in pairs]


def _with_gradient(function: str, *inputs: Any) -> list[TensorVariable]:
    return KernelRows(function + WITH_GRADIENT).make_node(*inputs).outputs


def _tail_slopes(
    name: str, value: TensorVariable, y: TensorVariable, *parameters: Any
) -> list[TensorVariable]:
    """Return the derivatives of logcdf or logsf in y, log mu, log phi and p."""
    inside = (y >= 0) & (value > -np.inf)
    density = pt.switch(y > 0, pt.exp(kernel_rows("logpdf", y, *parameters) - value), 0)
    if name == "logsf":
        slopes = [-density, *_with_gradient("log_mass", np.inf, *parameters, y)[1:]]
    else:
        zero = _with_gradient("logpdf", 0.0, *parameters)
        pieces = zero, _with_gradient("log_mass", y, *parameters, 0.0)
        mixed = (sum(pt.exp(piece[0] - value) * piece[k] for piece in pieces) for k in (1, 2, 3))
        slopes = [density, *mixed]
    return [pt.switch(inside, slope, 0) for slope in slopes]


def kernel_rows(function: str, *inputs: Any) -> TensorVariable:
    """Apply one of ``ROW_FUNCTIONS`` to tensors that broadcast."""
    if function + WITH_GRADIENT in ROW_FUNCTIONS:  # One pass gives both; see the rewrite below.
        function += WITH_GRADIENT
    return KernelRows(function).make_node(*inputs).outputs[0]


@_vectorize_node.register(KernelRows)
def _vectorize(op: KernelRows, node: Apply, *batched: TensorVariable) -> Apply:
    ndim = node.outputs[0].type.ndim
    pairs = zip(batched, node.inputs, strict=True)
    return op.make_node(*(pt.shape_padright(new, ndim - old.type.ndim) for new, old in pairs))


@register_specialize("zeromass")
@node_rewriter([KernelRows])
def _drop_unused_gradient(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    if len(node.outputs) == 1 or any(fgraph.clients[out] for out in node.outputs[1:]):
        return None
    plain = KernelRows(node.op.function.removesuffix(WITH_GRADIENT))
    return {node.outputs[0]: plain.make_node(*node.inputs).outputs[0]}


@node_rewriter([KernelRows])
def _load_jax(fgraph: FunctionGraph, node: Apply) -> None:
    """Register the JAX lowering when a graph is rewritten for JAX, which is slow to import."""
    import_module("zeromass.distributions.jax_backend.rows")


optdb.register("zeromass_load_jax", dfs_rewriter(_load_jax), "jax", position=100)


@register_funcify_and_cache_key(KernelRows)
def _to_numba(op: KernelRows, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    function, inputs = ROW_FUNCTIONS[op.function], range(len(node.inputs))
    op.entry.load()
    source = _WRAPPER.format(
        names=", ".join(f"x{k}" for k in inputs),
        vectors=", ".join(f"v{k}" for k in inputs),
        flattened=", ".join(f"np.asarray(x{k}).ravel()" for k in inputs),
        matching=" and ".join(f"(v{k}.size == 1 or v{k}.size == v0.size)" for k in inputs),
        spans=", ".join(f"v{k}.ctypes, v{k}.size" for k in inputs),
        results=", ".join(f"out[{k}].reshape(shape)" for k in range(function.n_outputs)),
        mode=function.mode,
        n_outputs=function.n_outputs,
    )
    wrapper = compile_numba_function_src(source, "tweedie", {"np": np, "call": op.entry.external})
    return numba_njit(wrapper), f"zeromass_{op.function}_{SOURCE_HASH}"
