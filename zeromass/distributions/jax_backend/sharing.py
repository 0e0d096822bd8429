"""Run the kernel's branch-free scalar functions on JAX arrays, from their own source."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from numba.extending import is_jitted

# JAX's own versions of what those functions name.
_NATIVE = {
    "np": jnp,
    "math": jnp,
    "exp": jnp.exp,
    "min": jnp.minimum,
    "max": jnp.maximum,
    "_bits": lambda x: jax.lax.bitcast_convert_type(jnp.float64(x), jnp.int64),
    "_from_bits": lambda x: jax.lax.bitcast_convert_type(x, jnp.float64),
}


class _Select(ast.NodeTransformer):
    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        where = ast.Name("_where", ast.Load())
        return ast.Call(where, [node.test, node.body, node.orelse], [])


def _where(test: Any, first: Any, second: Any) -> Any:
    if isinstance(test, int):
        return first if test else second
    if isinstance(first, tuple):
        return tuple(_where(test, *pair) for pair in zip(first, second, strict=True))
    return jnp.where(test, first, second)


@cache
def shared(kernel: Any) -> Callable[..., Any]:
    """Return an ``@inlined`` function, with each ``a if test else b`` as a selection."""
    function = kernel.py_func
    tree = _Select().visit(ast.parse(inspect.getsource(function)))
    tree.body[0].decorator_list = []
    namespace = function.__globals__ | _NATIVE | {"_where": _where}
    for name in function.__code__.co_names:
        if is_jitted(namespace.get(name)):
            namespace[name] = shared(namespace[name])
    exec(compile(ast.fix_missing_locations(tree), function.__name__, "exec"), namespace)
    return namespace[function.__name__]
