"""Use JAX in double precision, and leave the process's settings as they were."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import numpy as np
from pytensor import config
from pytensor.compile import optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter

from zeromass.distributions.evaluation import building

_DISPATCH = "pytensor.link.jax.dispatch"


class _DeferredPrecision(GraphRewriter):
    """Set JAX's precision when the user first rewrites a graph of their own for JAX.

    PyTensor sets it only on the import that we undid, so ``pm.sample`` would be left in float32.
    """

    pending = True

    def apply(self, fgraph: FunctionGraph) -> None:
        jax = import_module("jax")
        if self.pending and not jax.config.jax_enable_x64:  # It is on within our own fits.
            jax.config.update("jax_enable_x64", config.floatX == "float64")
            self.pending = False


@building
def _import_quietly(module: str) -> None:
    # Importing JAX sets variables, adds warning filters and draws from NumPy's global generator.
    environment, generator = dict(os.environ), np.random.get_state()  # noqa: NPY002
    with warnings.catch_warnings():
        jax = import_module("jax")
        if _DISPATCH not in sys.modules:
            precision = jax.config.jax_enable_x64
            import_module(_DISPATCH)
            jax.config.update("jax_enable_x64", precision)
            optdb.register("zeromass_deferred_precision", _DeferredPrecision(), "jax", position=0)
        import_module(module)
    np.random.set_state(generator)  # noqa: NPY002
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


@contextmanager
def double_precision(*modules: str) -> Iterator[None]:
    """Import modules that need JAX, and compute in float64 in this thread alone."""
    for module in modules:
        if module not in sys.modules or _DISPATCH not in sys.modules:
            _import_quietly(module)
    with import_module("jax").enable_x64(True):
        yield
