"""Evaluate tensor expressions on arrays, with nothing to compile."""

from collections.abc import Callable, Sequence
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


def numpy_function(inputs: Sequence[Variable], outputs: Any) -> Callable[..., Any]:
    """Return a function that evaluates ``outputs`` with NumPy."""
    return pytensor.function(list(inputs), outputs, mode=_NUMPY, on_unused_input="ignore")
