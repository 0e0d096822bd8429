"""Raw addresses in numba code, which let one compiled function serve any data."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from zeromass.distributions.kernel.compiler import Floats, inlined


@intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    """Return an address as a pointer that ``numba.carray`` takes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@inlined
def floats(address: int, count: int) -> Floats:
    """Return the vector at an address."""
    return numba.carray(pointer(address), count, np.float64)


def _caller(result: Any) -> Any:
    """Return ``call(code, arguments)`` for C functions of whole numbers and addresses."""

    def typer(typing_context: Any, code: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            items = cgutils.unpack_tuple(builder, values[1])
            kind = ir.FunctionType(context.get_value_type(result), [item.type for item in items])
            return builder.call(builder.inttoptr(values[0], kind.as_pointer()), items)

        return result(types.int64, types.UniTuple(types.int64, len(arguments))), generate

    return intrinsic(typer)


call_for_status = _caller(types.int64)
call_for_value = _caller(types.float64)


@inlined
def address_of(array: np.ndarray) -> Any:
    """Return where an array's values lie. The caller must use the array again afterwards."""
    return np.int64(array.ctypes.data)


def record(fields: str) -> np.dtype:
    """Return the type of a row of integers and addresses that compiled code reads by name."""
    return np.dtype([(name, np.int64) for name in fields.split()])
