"""Evaluate tensor expressions on arrays, with nothing to compile."""

import threading
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph import Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.vm import VMLinker
from pytensor.tensor import TensorVariable

type AsData = Callable[[Any], TensorVariable]
"""Puts an array into a graph: as a constant, or as an input that compiled code can reuse."""

# One NumPy call for each operation, exactly as written. For arrays of thousands of values
# that is quicker than compiling, even from a cache.
_NUMPY = Mode(
    linker=VMLinker(use_cloop=False, c_thunks=False),
    optimizer=RewriteDatabaseQuery(include=["merge", "zeromass"]),
)


_BUILDING = threading.RLock()
# Whatever the user has set for their own graphs, ours are in double precision.
_SETTINGS = {"floatX": "float64", "cast_policy": "numpy+floatX", "warn_float64": "ignore"}


def building[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Build graphs under our own settings, one thread at a time, as PyTensor's are global."""

    @wraps(function)
    def alone(*arguments: P.args, **keywords: P.kwargs) -> T:
        with _BUILDING, pytensor.config.change_flags(**_SETTINGS):
            return function(*arguments, **keywords)

    return alone


@building
def numpy_function(inputs: Sequence[Variable], outputs: Any) -> Callable[..., Any]:
    """Return a function that evaluates ``outputs`` with NumPy, from any thread."""
    function = pytensor.function(list(inputs), outputs, mode=_NUMPY, on_unused_input="ignore")
    own_storage = threading.Lock()

    def evaluate(*arrays: Any) -> Any:
        with own_storage:
            return function(*arrays)

    return evaluate
