"""Decorators that compile kernels. This is the only module that uses numba's private API.

Kernels are serial and release the GIL; `parallel.parallel_map` distributes them over the cores.
numba's ``parallel=True`` can abort the process when napari runs a parallel kernel concurrently.
numba's cache does not detect changes in other files, so kernels that call each other share a file.
"""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

# No kernel is called from C, and omitting that wrapper shortens compilation.
_NUMBA_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_CACHE_ERRORS = (OSError, EOFError, UnpicklingError)


def jit_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` on first use, and cache it on disk if a directory is writable.

    `options` are passed to numba. Without fast-math, a pixel's result cannot depend on its chunk.
    """
    dispatcher: Any = numba.njit(nogil=True, **_NUMBA_OPTIONS, **options)(function)
    with suppress(RuntimeError, OSError):  # numba found no writable cache directory.
        dispatcher._cache = _FaultTolerantCache(function)  # ``cache=True`` sets a `FunctionCache`.
    return cast(Function, dispatcher)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a helper that only kernels call. It is inlined, which also shortens compilation."""
    return register_jitable(forceinline=True, **_NUMBA_OPTIONS)(function)


def jit_inline_no_refcount[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_inline`, without reference counting; `function` must not allocate arrays.

    numba otherwise counts references to array arguments at every call, which can cost more than the
    function itself.
    """
    return register_jitable(forceinline=True, _nrt=False, **_NUMBA_OPTIONS)(function)


class _FaultTolerantCache(FunctionCache):
    """numba's cache, but a full disk or a corrupt entry causes a recompilation, not an error."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method also imports all of the compiler and SciPy, which takes 0.2 s. Compiled
        # code needs only the runtime, unless it hashes a value.
        rtsys.initialize(target_context)
        with suppress(*_CACHE_ERRORS):
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_ERRORS:
            # numba writes its index first, which may now refer to stale machine code.
            with suppress(OSError):
                self.flush()
