"""The kernel's row functions as PyTensor Ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, Variable, ancestors, node_rewriter
from pytensor.graph.replace import _vectorize_node
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.rewriting.basic import register_specialize

from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS
from zeromass.distributions.kernel.compiler import SOURCE_HASH, Entry


class KernelOp(Op):
    """An Op that calls one of the kernel's entries."""

    @property
    def entry(self) -> Entry:
        """The entry that it calls."""
        raise NotImplementedError


class TweedieRows(KernelOp):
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
            return pt.specify_shape(
                pt.broadcast_to(item, shape), [1 if one else None for one in pattern]
            )

        value = spread(value)
        parameters = [
            item.squeeze() if all(item.type.broadcastable) else spread(item) for item in parameters
        ]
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
        slopes_used = any(not isinstance(item.type, DisconnectedType) for item in cotangents[1:])
        if len(outputs) == 1 or slopes_used:
            return [grad_not_implemented(self, *item) for item in enumerate(inputs)]
        y, mu, phi, p = inputs
        for variable in ancestors([y]):
            if getattr(variable.tag, "unobserved_tweedie", False):
                raise ValueError(
                    f"The Tweedie variable {variable.name!r} is not observed, and MCMC can't visit "
                    "its point mass at 0, so the posterior would be wrong. Fit the observed rows "
                    "only, and draw the rest with pm.sample_posterior_predictive."
                )
        _, by_log_mu, by_log_phi, by_p = outputs
        # Scaling y and mu by c, and phi by c^(2 - p), only divides the density by c.
        by_log_y = pt.switch(y > 0, -1 - by_log_mu - (2 - p) * by_log_phi, 0)
        slopes = by_log_y / pt.switch(y > 0, y, 1), by_log_mu / mu, by_log_phi / phi, by_p
        return [
            (cotangents[0] * slope).sum() if item.ndim < y.ndim else cotangents[0] * slope
            for slope, item in zip(slopes, inputs, strict=True)
        ]


def tweedie_rows(function: str, value: Any, mu: Any, phi: Any, p: Any) -> TensorVariable:
    """Apply ``logpdf``, ``logcdf``, ``logsf``, ``ppf`` or ``isf`` to tensors that broadcast."""
    op = TweedieRows("logpdf_with_gradient" if function == "logpdf" else function)
    return op.make_node(value, mu, phi, p).outputs[0]


@_vectorize_node.register(TweedieRows)
def _vectorize(op: TweedieRows, node: Apply, *batched: TensorVariable) -> Apply:
    ndim = node.outputs[0].type.ndim
    pairs = zip(batched, node.inputs, strict=True)
    return op.make_node(*(pt.shape_padright(new, ndim - old.type.ndim) for new, old in pairs))


@register_specialize("zeromass")
@node_rewriter([TweedieRows])
def _drop_unused_gradient(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    if len(node.outputs) == 1 or any(fgraph.clients[out] for out in node.outputs[1:]):
        return None
    return {node.outputs[0]: TweedieRows("logpdf").make_node(*node.inputs).outputs[0]}


@register_funcify_and_cache_key(TweedieRows)
def _to_numba(op: TweedieRows, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    function = ROW_FUNCTIONS[op.function]
    op.entry.load()
    call, mode, n_outputs = function.entry.external, function.mode, function.n_outputs

    @numba_njit
    def tweedie(value: Any, mu: Any, phi: Any, p: Any) -> Any:
        x, a = np.asarray(value).ravel(), np.asarray(mu).ravel()
        b, c = np.asarray(phi).ravel(), np.asarray(p).ravel()
        for size in (a.size, b.size, c.size):
            if size != 1 and size != x.size:
                raise ValueError("The Tweedie's value and parameters have different shapes.")
        out = np.empty((n_outputs, x.size))
        if not call(
            mode, x.ctypes, x.size, a.ctypes, a.size, b.ctypes, b.size, c.ctypes, c.size, out.ctypes
        ):
            raise MemoryError
        shape = np.asarray(value).shape
        if n_outputs == 1:
            return out[0].reshape(shape)
        return (
            out[0].reshape(shape),
            out[1].reshape(shape),
            out[2].reshape(shape),
            out[3].reshape(shape),
        )

    return tweedie, f"zeromass_{op.function}_{SOURCE_HASH}"
