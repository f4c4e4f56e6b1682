"""The numba decorators of the kernels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any

import numba


def _hash_kernel_sources() -> str:
    """Return a hash of all kernel sources. Numba's cache checks only a kernel's own file, not inlined functions."""
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for source in sorted(files(__package__).iterdir(), key=lambda source: source.name):
        if source.name.endswith(".py"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


SOURCE_HASH = _hash_kernel_sources()


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, and keep the machine code on disk where a directory can be written."""
    function.__qualname__ += f"_{SOURCE_HASH}"  # which names the cached files
    compiled = numba.njit(error_model="numpy", nogil=True, **options)(function)
    with suppress(RuntimeError):  # a read-only installation and no home directory: compile in each worker
        compiled.enable_caching()
    return _enable_pickling_by_name(compiled)


def compile_fastmath_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` with reassociation of floating-point sums, which allows vectorization."""
    return compile_kernel(function, fastmath={"reassoc", "contract"})


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` for inlining into its callers, which avoids reference counting of its arrays."""
    return _enable_pickling_by_name(numba.njit(error_model="numpy", inline="always")(function))


def _enable_pickling_by_name(compiled: Any) -> Any:
    """Pickle `compiled` by reference, so that a task imports it with its cached machine code.

    By default numba pickles the bytecode. Each worker then recompiles it, which fails if two threads do so at once.
    """
    compiled.__reduce_ex__ = lambda protocol: compiled.__name__
    return compiled
