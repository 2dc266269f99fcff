"""The one way in which kernels are compiled."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

if numba.config.DISABLE_JIT:
    raise ImportError(
        "cantortrie cannot run with NUMBA_DISABLE_JIT set: its kernels use vector operations "
        "that exist only in compiled code. Unset that variable"
    )

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function on first use, to run without the GIL, and cache it on disk."""
    return _compiled(function)


def float_kernel(function: Function) -> Function:
    """Compile a kernel that may add its floats in any order, so that its sums use vectors."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def _compiled(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    # Numba names a cache file after the function, and notices edits only in its own module.
    function.__qualname__ += f"_{_borrowed(function.__globals__):08x}"
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Numba found no writable folder for its cache.
        compiled = numba.njit(function, **options)
    return cast(Function, compiled)


def _borrowed(names: dict[str, Any]) -> int:
    """Checksum what a module's kernels may have built in: constants, and others' compiled code."""
    constants = [value for value in names.values() if isinstance(value, Number)]
    modules = {
        value.__module__ for value in names.values() if type(value).__module__.startswith("numba.")
    }
    others = sorted(
        name for name in modules - {names["__name__"]} if name.startswith("cantortrie.")
    )
    return zlib.crc32(repr([constants, *map(_checksum, others)]).encode())


@cache
def _checksum(name: str) -> int:
    module = sys.modules[name]
    return zlib.crc32(Path(str(module.__file__)).read_bytes(), _borrowed(vars(module)))
