"""The disk cache of compiled kernels.

numba's cache index has two defects that matter here. It checks only the kernel's file, so an
edit to a callee leaves stale code. Also, actors that compile concurrently can overwrite each other's
numbered entries. Here each entry is one file, named by a hash of all its inputs.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

log = logging.getLogger("raypga")


def _is_raypga_module(module: str) -> bool:
    return module.startswith("raypga.")


def _find_compiled_imports(module: str) -> set[str]:
    """Return the modules that define the kernels, intrinsics, overloads and record types that `module` uses."""
    return {
        value.__module__
        for value in vars(sys.modules[module]).values()
        if isinstance(value, Dispatcher | _Intrinsic)
        or (isinstance(value, type) and issubclass(value, tuple))
        or (inspect.isfunction(value) and value.__module__ == "raypga.jit.overloads")
        if _is_raypga_module(value.__module__)
    }


@functools.cache
def _compute_source_digest(module: str) -> str:
    visited, frontier = {module}, [module]
    while frontier:
        found = _find_compiled_imports(frontier.pop()) - visited
        visited |= found
        frontier += found
    sources = (Path(str(sys.modules[name].__file__)).read_bytes() for name in sorted(visited))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _flatten_types(numba_types: Iterable[types.Type]) -> Iterator[types.Type]:
    for numba_type in numba_types:
        yield numba_type
        if isinstance(numba_type, types.BaseTuple):
            yield from _flatten_types(numba_type.types)


@functools.cache
def _log_compilation() -> None:
    log.info("Compiling kernels. This happens once; later runs load them from disk.")


class _ReadOnlyLocator(InTreeCacheLocator):
    """The package's `__pycache__`, for when no directory is writable. Existing entries load; new ones are not saved."""

    def ensure_cache_path(self) -> None:
        """Skip numba's test for write access."""


class _KernelCacheImpl(CompileResultCacheImpl):
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class KernelCache(FunctionCache):
    _impl_class = _KernelCacheImpl

    def __init__(self, function: Any, is_link_only: bool) -> None:
        self._py_func, self._is_link_only = function, is_link_only
        self._enabled = True

    @functools.cached_property
    def _impl(self) -> Any:
        # Finding a writable directory needs disk I/O, so kernels that are never used skip it.
        return self._impl_class(self._py_func)

    @property
    def cache_path(self) -> str:
        return str(self._impl.locator.get_cache_path())

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path | None:
        """Return None if `signature` has a user-defined type, which another process may define differently."""
        modules = [self._py_func.__module__]
        for numba_type in _flatten_types(signature):
            if isinstance(numba_type, types.BaseNamedTuple):
                modules.append(numba_type.instance_class.__module__)
            elif not isinstance(numba_type, _PORTABLE_TYPES):
                return None
        if not all(map(_is_raypga_module, modules)):
            return None
        environment = (
            signature,
            self._is_link_only,
            codegen.magic_tuple(),
            numba.__version__,
            numba.config.BOUNDSCHECK,
        )
        key = hashlib.sha256(repr((environment, [_compute_source_digest(name) for name in modules])).encode())
        return Path(self.cache_path, f"{self._impl.filename_base}.{key.hexdigest()[:24]}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        entry_path = self._get_entry_path(signature, context.codegen())
        if entry_path is None:
            return None
        try:
            stored = pickle.loads(entry_path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            _log_compilation()
            return None
        # Loading needs numba's runtime but not its compiler, whose imports take a third of a second.
        rtsys.initialize(context)
        return self._impl.rebuild(context, stored)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        entry_path = self._get_entry_path(signature, compiled.codegen)
        if entry_path is None or not self._impl.check_cachable(compiled):
            return
        temporary_path = entry_path.with_suffix(f".{os.getpid()}.tmp")
        with contextlib.suppress(OSError):  # On a full or read-only disk, the next run compiles again.
            temporary_path.write_bytes(serialize.dumps(self._impl.reduce(compiled)))
            temporary_path.replace(entry_path)


_PORTABLE_TYPES = (
    types.Array,
    types.BaseTuple,
    types.Boolean,
    types.NoneType,
    types.Number,
    types.NumPyRandomGeneratorType,
    types.Omitted,
)
