"""How the kernel is compiled, cached and called."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

# numba notices an edit only to a function's own file, and PyTensor to none, so every cache
# key carries a hash of the kernel and of the code that calls it.
SOURCE_HASH = sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()[:12]

# Stated, not inherited: a caller's full fastmath would reorder the cancellation-free forms.
OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_INTERNAL = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

DOUBLES = types.CPointer(types.float64)


def entry_signature(n_arrays: int) -> Any:
    """Return the type of ``(mode, pointer, length, pointer, length, ..., output pointer)``."""
    return types.int64(types.int64, *[DOUBLES, types.int64] * n_arrays, DOUBLES)


def internal[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other compiled code calls."""
    return numba.njit(**_INTERNAL)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into its callers, so that their loops can be vectorised."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


def stamped[F: Callable[..., Any]](function: F) -> F:
    """Put the kernel's hash in a function's name, and so in the name of its cache file."""
    function.__qualname__ += f"_{SOURCE_HASH}"
    return function


def cached[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, and keep it on disk."""
    return numba.njit(cache=True, nogil=True, **OPTIONS)(stamped(function))


class Entry:
    """A kernel that is compiled once, to a C function, and called by its address.

    A model's graph then holds only a call. Were the kernel linked in, LLVM would optimise
    it again for every model.

    The function has an ``entry_signature`` and returns 1. numba makes it return 0 if it fails
    to allocate.
    """

    def __init__(
        self, function: Callable[..., int], n_arrays: int, calls: tuple["Entry", ...] = ()
    ) -> None:
        self._function, self._calls = stamped(function), calls
        self._signature = entry_signature(n_arrays)
        self._symbol = f"zeromass_{function.__qualname__}"
        self.external = types.ExternalFunction(self._symbol, self._signature)

    @cached_property
    def _compiled(self) -> Any:
        for entry in self._calls:
            entry.load()
        return numba.cfunc(self._signature, cache=True, **OPTIONS)(self._function)

    @property
    def address(self) -> int:
        """Where its machine code is."""
        return self._compiled.address

    def load(self) -> None:
        """Compile it, or read it from disk. Code that calls ``external`` needs this first."""
        llvmlite.binding.add_symbol(self._symbol, self.address)

    @cached_property
    def _foreign(self) -> Any:
        arguments = [
            ctypes.c_void_p if kind == DOUBLES else ctypes.c_int64 for kind in self._signature.args
        ]
        return ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(self.address)

    def __call__(self, mode: int, arrays: list[Floats], out: Floats) -> None:
        """Fill ``out`` from Python."""
        arrays = [np.ascontiguousarray(array, dtype=np.float64) for array in arrays]
        spans = [item for array in arrays for item in (array.ctypes.data, array.size)]
        if not self._foreign(mode, *spans, out.ctypes.data):
            raise MemoryError("The Tweedie kernel could not allocate its working arrays.")
