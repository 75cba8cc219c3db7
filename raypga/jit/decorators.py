"""Decorators that compile a function to a kernel that is cached on disk."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from raypga.jit.disk_cache import KernelCache
from raypga.jit.libraries import KernelCompiler, LinkOnlyCompiler

IS_JIT_DISABLED = bool(numba.config.DISABLE_JIT)


class Kernel(CPUDispatcher):
    """Another kernel that calls it by name gets a link-only copy, which has no machine code and no Python wrapper."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], is_link_only: bool = False) -> None:
        self._is_link_only = is_link_only
        compiler = LinkOnlyCompiler if is_link_only else KernelCompiler
        super().__init__(function, targetoptions=options, pipeline_class=compiler)
        self._cache = KernelCache(function, is_link_only)

    @property
    def _numba_type_(self) -> types.Dispatcher:
        return types.Dispatcher(self if self._is_link_only else self._link_only_kernel)

    @functools.cached_property
    def _link_only_kernel(self) -> Kernel:
        return Kernel(self.py_func, self.targetoptions | {"no_cpython_wrapper": True}, is_link_only=True)

    def compile(self, signature: Any) -> Any:
        """The compiler allocates so many objects that garbage collection would take a tenth of its time."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if was_enabled:
                gc.enable()

    def __reduce__(self) -> str:
        # By name, so that a worker loads the cached code and does not compile a copy.
        return self.py_func.__qualname__


def compile_kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` for a module-level function: cached on disk, releases the GIL, no division checks."""
    if function is None:
        return lambda function: compile_kernel(function, **options)
    if IS_JIT_DISABLED:
        interpreted: Any = np.errstate(all="ignore")(function)  # Compiled arithmetic overflows without a warning.
        interpreted.py_func = function
        return interpreted
    defaults = {
        "nopython": True,
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        # Otherwise a callee inherits these from whichever caller compiles it first.
        "fastmath": False,
        "_nrt": True,
    }
    return Kernel(function, defaults | options)


def compile_noalloc_kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a kernel without reference counting. It must not allocate or return an array.

    Reference counting of rows and record fields costs more than a cheap evaluation.
    """
    return compile_kernel(function, _nrt=False, **options)


def compile_internal_kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a noalloc kernel that only kernels may call. Omitting the Python wrapper saves a third of the time."""
    return compile_noalloc_kernel(function, no_cpython_wrapper=True, **options)


def is_jitted(function: object) -> bool:
    return isinstance(function, CPUDispatcher)


def define_intrinsic(python_equivalent: Callable[..., Any]) -> Any:
    """Return numba's `intrinsic` decorator, or one that substitutes `python_equivalent` if the JIT is disabled."""
    return (lambda _: python_equivalent) if IS_JIT_DISABLED else intrinsic
