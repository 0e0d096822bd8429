"""How the kernel is compiled, cached and called."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numpy.typing import NDArray

from zeromass.distributions.kernel.disk import disk_cache, source_hash

type Floats = NDArray[np.float64]

# numba notices an edit only to a function's own file, and PyTensor to none, so every cache
# key carries a hash of all the code that is compiled.
SOURCE_HASH = source_hash(Path(__file__).parents[2])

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
    dispatcher = numba.njit(nogil=True, **OPTIONS)(stamped(function))
    dispatcher._cache = disk_cache(function)
    return dispatcher


def c_function(function: Callable[..., Any], signature: Any, **options: Any) -> CFunc:
    """Compile a C function as ``numba.cfunc`` does, and keep it on disk.

    The function is ``stamped``, or else generated, and then kept only if it has a ``cache_key``.
    """
    compiled = CFunc(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = disk_cache(function)
    compiled.compile()
    return compiled


class Entry:
    """A kernel that is compiled once, to a C function, and called by its address.

    A model's graph then holds only a call. Were the kernel linked in, LLVM would optimise
    it again for every model.

    The function has an ``entry_signature`` and returns 1. numba makes it return 0 if it fails
    to allocate.
    """

    def __init__(
        self, function: Callable[..., int], n_arrays: int, calls: tuple[Entry, ...] = ()
    ) -> None:
        self._function, self._calls = stamped(function), calls
        self._signature = entry_signature(n_arrays)
        self._symbol = f"zeromass_{function.__qualname__}"
        self.external = types.ExternalFunction(self._symbol, self._signature)

    @cached_property
    def _compiled(self) -> Any:
        for entry in self._calls:
            entry.load()
        return c_function(self._function, self._signature, **OPTIONS)

    @property
    def address(self) -> int:
        """Where its machine code is."""
        return self._compiled.address

    def load(self) -> None:
        """Compile it, or read it from disk. Code that calls ``external`` needs this first."""
        llvmlite.binding.add_symbol(self._symbol, self.address)

    @cached_property
    def _foreign(self) -> Any:
        kinds = self._signature.args
        arguments = [ctypes.c_void_p if kind == DOUBLES else ctypes.c_int64 for kind in kinds]
        return ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(self.address)

    def __call__(self, mode: int, arrays: list[Floats], out: Floats) -> None:
        """Fill ``out`` from Python."""
        arrays = [np.ascontiguousarray(array, dtype=np.float64) for array in arrays]
        spans = [item for array in arrays for item in (array.ctypes.data, array.size)]
        if not self._foreign(mode, *spans, out.ctypes.data):
            raise MemoryError("The Tweedie kernel could not allocate its working arrays.")
