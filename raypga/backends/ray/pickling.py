"""Pickle the user's objects for workers, and compare them between processes."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import io
import marshal
import operator
import os
import pickle
import random
import sys
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from raypga.backends.ray import random_state

BufferCallback = Callable[[pickle.PickleBuffer], object]
LruCacheWrapper = type(functools.cache(len))
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
# These can be pickled, but the copy is not connected to the file or library.
_PROCESS_LOCAL_TYPES = (ctypes.CDLL, io.TextIOWrapper, np.memmap, weakref.finalize)


class PickledObject(NamedTuple):
    pickled: bytes
    arrays: list[np.ndarray]  # The bytes of its arrays, which Ray copies to each node once.
    writable: list[bool]

    def load_object(self, load_shared_object: Callable[[int], Any]) -> Any:
        # Ray's copy is read-only and shared by a node's workers, so only a read-only array can stay in it.
        arrays = zip(self.arrays, self.writable, strict=True)
        buffers = [array.copy() if is_writable else array for array, is_writable in arrays]
        unpickler = _Unpickler(io.BytesIO(self.pickled), buffers=buffers)
        unpickler.load_shared_object = load_shared_object
        return unpickler.load()


class _Unpickler(pickle.Unpickler):
    load_shared_object: Callable[[int], Any]

    def persistent_load(self, object_id: int) -> Any:
        return self.load_shared_object(object_id)


class Pickler(cloudpickle.Pickler):
    """Extends cloudpickle to caching decorators and random generators.

    The functions of `bound_modules` are pickled by code rather than by name, since a name may have
    been reassigned, and they use the globals of their module in the worker.
    """

    def __init__(self, file: Any, buffer_callback: BufferCallback | None, bound_modules: Container[str] = ()) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        self._bound_modules = bound_modules

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which the user's traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        if value is os.environ:
            return getattr, (os, "environ")
        if isinstance(value, random_state.GENERATOR_TYPES):
            return self._reduce_generator(value)
        if isinstance(value, functools.cached_property):  # It holds a lock before Python 3.12.
            return _create_cached_property, (value.func, value.attrname)
        if isinstance(value, LruCacheWrapper) and (value.__module__ in self._bound_modules or not _has_name(value)):
            return _create_lru_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType) and value.__module__ in self._bound_modules:
            return self._reduce_function(value)
        if isinstance(value, CellType) and self._bound_modules:
            with contextlib.suppress(ValueError):  # An empty cell.
                return _create_cell, (), {"cell_contents": value.cell_contents}, None, None, _set_attributes
        return super().reducer_override(value)

    def _reduce_generator(self, generator: Any) -> Any:
        if isinstance(generator, random.SystemRandom):
            return type(generator), ()
        for index, global_generator in enumerate(random_state.get_global_generators()):
            if generator is global_generator:
                return random_state.get_global_generator, (index,)
        return random_state.load_reseeded_generator, (cloudpickle.dumps(generator),)

    def _reduce_function(self, function: FunctionType) -> Any:
        module_name = function.__globals__.get("__name__", "")
        if not (_is_imported_by_name(module_name) and vars(sys.modules[module_name]) is function.__globals__):
            return self._dynamic_function_reduce(function)  # Such as the script's wrapper of a module's function.
        arguments = (sys.modules[module_name], function.__code__, function.__closure__)
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        return _create_function, arguments, attributes, None, None, _set_attributes


class Fingerprinter:
    """Computes digests that are equal in two processes only if the objects are equivalent."""

    def __init__(self, module_names: Container[str]) -> None:
        self.module_names = module_names
        self.values: dict[int, Any] = {}  # Everything that was fingerprinted, by id.
        self.generators: list[Any] = []  # The random generators and the LRU caches found in those values.
        self.caches: list[Any] = []
        self._fingerprints: dict[int, bytes | None] = {}

    def compute_fingerprint(self, value: Any) -> bytes | None:
        """Return None if `value` cannot be sent to another process."""
        if id(value) not in self.values:
            self.values[id(value)] = value
            digest = hashlib.sha256()
            try:
                _FingerprintPickler(self, digest.update).dump(value)
                self._fingerprints[id(value)] = digest.digest()
            except Exception:
                self._fingerprints[id(value)] = None
        return self._fingerprints[id(value)]

    def mark_unique(self, value: Any) -> None:
        """Give `value` a fingerprint that nothing in another process has."""
        self.values[id(value)], self._fingerprints[id(value)] = value, b""


class _FingerprintPickler(Pickler):
    """Omits what differs between two imports of the same source. Its output is never unpickled."""

    def __init__(self, owner: Fingerprinter, write: Callable[[Any], None]) -> None:
        super().__init__(SimpleNamespace(write=write), lambda buffer: write(buffer.raw()), owner.module_names)
        self._owner = owner

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _PROCESS_LOCAL_TYPES):
            raise pickle.PicklingError(f"{type(value).__name__} is local to a process")
        if isinstance(value, CodeType):
            return str, (_describe_constant(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, LruCacheWrapper) and value.__module__ in self._bound_modules:
            self._owner.caches.append(value)
        elif isinstance(value, random_state.GENERATOR_TYPES) and reduced[0] is random_state.load_reseeded_generator:
            self._owner.generators.append(value)
        elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):  # Its pickle has a UUID.
            return tuple, ((type(value), value.__wrapped__, getattr(value, "targetoptions", None)),)
        return reduced


def _describe_constant(constant: Any) -> str:
    """Return a text that depends on neither the file's location nor the hash seed."""
    if isinstance(constant, CodeType):
        names = (constant.co_names, constant.co_varnames, constant.co_freevars)
        return repr((constant.co_code, names, list(map(_describe_constant, constant.co_consts))))
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


@contextlib.contextmanager
def pickle_by_value(modules: Iterable[ModuleType]) -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as exit_stack:
        for module in modules:
            if module.__name__ not in registered and module.__name__ in sys.modules:
                cloudpickle.register_pickle_by_value(module)
                exit_stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _is_imported_by_name(module_name: str) -> bool:
    return module_name in sys.modules and module_name not in {"__main__", *cloudpickle.list_registry_pickle_by_value()}


def _has_name(value: Any) -> bool:
    """Return whether a worker finds `value` by its module and qualified name."""
    try:
        found = operator.attrgetter(value.__qualname__)(sys.modules.get(value.__module__))
    except AttributeError:
        return False
    return found is value and _is_imported_by_name(value.__module__)


def _create_function(module: ModuleType, code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), closure=closure)


def _create_cell() -> CellType:
    return CellType()


def _create_lru_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _create_cached_property(function: Any, name: str | None) -> Any:
    descriptor = functools.cached_property(function)
    descriptor.attrname = name
    return descriptor


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)
