"""Lower a sweep for JAX. It runs on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from pytensor.link.jax.dispatch import jax_funcify

from zeromass.distributions.jax_backend.rows import on_host
from zeromass.distributions.ops import Address
from zeromass.latent.sequential.ops import Sweep, SweepBack


def _call(op: Sweep, address: int, *arrays: jax.Array) -> jax.Array:
    shape = (op.length(arrays[0].size, arrays[1].size),)
    return on_host(lambda *given: [op.evaluate(address, *given)], arrays, [shape])[0]


@jax_funcify.register(Address)
def _address(op: Address, **kwargs: Any) -> Callable[[], int]:
    return lambda: op.owner.address


@jax_funcify.register(Sweep)
def _to_jax(op: Sweep, **kwargs: Any) -> Callable[..., Any]:
    def forward(address: int, *inputs: jax.Array) -> Any:
        return (result := _call(op, address, *inputs)), (*inputs, result)

    def backward(address: int, kept: Any, cotangent: jax.Array) -> Any:
        slopes = _call(SweepBack(), address, *kept, cotangent)
        return slopes[kept[1].size :], slopes[: kept[1].size]

    def sweep(address: int, *inputs: Any) -> jax.Array:
        function = jax.custom_vjp(partial(_call, op, address))
        function.defvjp(partial(forward, address), partial(backward, address))
        return function(*map(jax.numpy.asarray, inputs))

    return sweep
