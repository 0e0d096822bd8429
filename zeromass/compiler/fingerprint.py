"""Describe a graph completely, or not at all, so that equal descriptions can share machine code."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from types import FunctionType
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp
from scipy import sparse

# A name stands for its code only where the package's version or hash is in the key too.
_KNOWN_PACKAGES = {"builtins", "numpy", "pytensor", "pymc", "zeromass"}


class _UnknownError(Exception):
    """A graph holds something that no rule below describes."""


def fingerprint(inputs: Sequence[Variable], output: Variable, context: Any) -> str | None:
    """Return a hash of a graph and of some further plain values, or None if it can't be known."""
    try:
        facts = _describe(context), _graph(inputs, [output])
    except _UnknownError:
        return None
    return sha256(repr(facts).encode()).hexdigest()


def _graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Any]:
    numbers = {variable: number for number, variable in enumerate(inputs)}

    def refer(variable: Variable) -> Any:
        if isinstance(variable, Constant):
            return _describe([variable.type, variable.data])
        return numbers[variable]

    facts = [_describe([variable.type for variable in inputs])]
    for node in toposort(outputs):
        kinds = [output.type for output in node.outputs]
        facts.append((_describe([node.op, kinds]), [refer(item) for item in node.inputs]))
        numbers |= {output: len(numbers) + k for k, output in enumerate(node.outputs)}
    return [*facts, [refer(output) for output in outputs]]


def _describe(value: Any) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject:
            raise _UnknownError
        return value.dtype.str, value.shape, sha256(value.tobytes()).digest()
    if sparse.issparse(value) and value.format in ("csr", "csc"):
        return value.format, _describe([value.shape, value.data, value.indices, value.indptr])
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, Mapping):
        return {"items": _describe(list(value.items()))}
    if isinstance(value, slice):
        return {"slice": _describe([value.start, value.stop, value.step])}
    if isinstance(value, type | FunctionType):
        if value.__module__.partition(".")[0] not in _KNOWN_PACKAGES or "<" in value.__qualname__:
            raise _UnknownError
        return value.__module__, value.__qualname__
    return _describe(type(value)), _state(value)


def _state(value: Any) -> Any:
    """Describe what sets an Op or a type apart from others of its class."""
    properties = {name: getattr(value, name) for name in getattr(value, "__props__", ())}
    if isinstance(value, OpFromGraph) and value.pullback_overrides is None:
        inner = _graph(value.inner_inputs, value.inner_outputs)
        return _describe([properties, value._connection_pattern]), inner
    if isinstance(value, HasInnerGraph):
        raise _UnknownError
    # ``__props__`` are what PyTensor itself compares when it merges nodes.
    if hasattr(value, "__props__") and not isinstance(value, ScalarOp):
        return _describe(properties)
    if type(value).__module__.startswith("pytensor.") and hasattr(value, "__dict__"):
        return _describe(vars(value))
    raise _UnknownError
