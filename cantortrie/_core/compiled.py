"""The decorators that compile and cache every Numba kernel, and the common types of arrays."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

if numba.config.DISABLE_JIT:
    raise ImportError(
        "cantortrie cannot run with NUMBA_DISABLE_JIT set: its kernels use vector operations "
        "that exist only in compiled code. Unset that variable"
    )

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function on first use, to run without the GIL, and cache it on disk."""
    return _compiled(function)


def float_kernel(function: Function) -> Function:
    """Compile a kernel that may add its floats in any order, so that its sums use vectors."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def _compiled(function: Function, **options: Any) -> Function:
    # With NumPy's error model, a division needs no check for zero, so loops can be vectorised.
    options |= {"nogil": True, "error_model": "numpy"}
    # Numba recompiles a cached kernel only if the kernel's own file changes. It names the cache
    # after the function, so a checksum in that name makes it notice changes in other files too.
    function.__qualname__ += f"_{_dependencies_checksum(function.__globals__):08x}"
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Numba found no writable folder for its cache.
        compiled = numba.njit(function, **options)
    return cast(Function, compiled)


def _dependencies_checksum(names: dict[str, Any]) -> int:
    """Return a checksum of the constants and the imported kernels that a module compiles in."""
    constants = [value for value in names.values() if isinstance(value, Number)]
    modules = {
        value.__module__ for value in names.values() if type(value).__module__.startswith("numba.")
    }
    others = sorted(
        name for name in modules - {names["__name__"]} if name.startswith("cantortrie.")
    )
    return zlib.crc32(repr([constants, *map(_module_checksum, others)]).encode())


@cache
def _module_checksum(name: str) -> int:
    """Return a checksum of a module's source and, recursively, of its dependencies."""
    module = sys.modules[name]
    return zlib.crc32(Path(str(module.__file__)).read_bytes(), _dependencies_checksum(vars(module)))
