"""Lower ``KernelRows``. The density runs on JAX's device, and the rest calls the CPU kernel."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.lax import bitcast_convert_type
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.link.jax.dispatch import jax_funcify

from zeromass.distributions.jax_backend.density import log_density
from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS, WITH_GRADIENT
from zeromass.distributions.ops import KernelRows, kernel_rows


def _evaluate(name: str, inputs: Sequence[Array]) -> Sequence[Array]:
    function = ROW_FUNCTIONS[name]
    if name.startswith("logpdf"):
        return tuple(log_density(*inputs)[: function.n_outputs])
    return on_host(function, inputs, [inputs[0].shape] * function.n_outputs)


def on_host(function: Any, inputs: Sequence[Array], shapes: Sequence[Any]) -> Sequence[Array]:
    """Return the results, of these shapes, of a NumPy function that takes any leading axes."""

    # A double crosses as two words: the callback's thread may have JAX in single precision.
    def call(*words: Any) -> tuple[Any, ...]:
        doubles = (np.ascontiguousarray(pair).view(np.float64)[..., 0] for pair in words)
        return tuple(result[..., None].view(np.uint32) for result in function(*doubles))

    kinds = tuple(jax.ShapeDtypeStruct((*shape, 2), jnp.uint32) for shape in shapes)
    words = (bitcast_convert_type(item, jnp.uint32) for item in inputs)
    results = jax.pure_callback(call, kinds, *words, vmap_method="broadcast_all")
    return tuple(bitcast_convert_type(pair, jnp.float64) for pair in results)


@cache
def _with_slopes(name: str, varying: tuple[bool, ...]) -> Callable[..., Any]:
    """Return the value and the Op's own derivatives, so that JAX differentiates no loop."""
    inputs = [pt.dvector() for _ in varying]
    value = kernel_rows(name, *inputs)
    free = [item for item, varies in zip(inputs, varying, strict=True) if varies]
    slopes = pt.grad(None, free, known_grads={value: pt.ones_like(value)})
    graph = FunctionGraph(inputs, [value, *slopes])
    MergeOptimizer().rewrite(graph)  # A gradient repeats the kernel call of its value.
    return jax_funcify(graph)


@jax_funcify.register(KernelRows)
def _to_jax(op: KernelRows, **kwargs: Any) -> Callable[..., Any]:
    name = op.function

    @jax.custom_jvp
    def rows(*inputs: Array) -> Sequence[Array]:
        return _evaluate(name, inputs)

    def push_forward(inputs: Sequence[Array], tangents: Sequence[Any]) -> Any:
        varying = tuple(not isinstance(tangent, SymbolicZero) for tangent in tangents)
        value, *slopes = _with_slopes(name.removesuffix(WITH_GRADIENT), varying)(*inputs)
        moves = [tangent for tangent, varies in zip(tangents, varying, strict=True) if varies]
        change = sum(slope * move for slope, move in zip(slopes, moves, strict=True))
        others = _evaluate(name, inputs)[1:]  # There are no second derivatives.
        return (value, *others), (change, *(jnp.full_like(item, jnp.nan) for item in others))

    rows.defjvp(push_forward, symbolic_zeros=True)

    def tweedie(*inputs: Any) -> Any:
        arrays = jnp.broadcast_arrays(*(jnp.asarray(item, jnp.float64) for item in inputs))
        results = [item.reshape(arrays[0].shape) for item in rows(*map(jnp.ravel, arrays))]
        return results if len(results) > 1 else results[0]

    return tweedie
