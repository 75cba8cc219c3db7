"""Serialize a job for workers: its pickle, its arrays, and the user's modules that it imports."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import uuid
from collections.abc import Callable, Container
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from raypga.backends.ray.diagnosis import describe_unpicklable_member
from raypga.backends.ray.log_relay import LoggingConfig, get_logging_config
from raypga.backends.ray.module_state import ModuleState, describe_module, walk_state
from raypga.backends.ray.pickling import (
    BufferCallback,
    Fingerprinter,
    LruCacheWrapper,
    PickledObject,
    Pickler,
    pickle_by_value,
)
from raypga.backends.ray.random_state import find_rewound_generators
from raypga.backends.ray.user_modules import (
    ModuleLocation,
    UserModules,
    find_function_imports,
    find_module_imports,
    list_referenced_values,
)
from raypga.errors import UsageError

_IDENTITY_FREE_TYPES = (int, float, complex, str, bytes, tuple, frozenset, type(None), type, ModuleType)


class ModuleRecord(NamedTuple):
    location: ModuleLocation
    source: bytes
    state: ModuleState | None  # None unless the driver has imported it.


class Bundle(NamedTuple):
    modules: dict[str, ModuleRecord]
    objects: dict[int, PickledObject]  # The values of module attributes, by their id in the driver.


class JobPayload(NamedTuple):
    run_id: str
    working_directory: str  # The driver's working directory.
    import_roots: list[str]
    top_level_names: frozenset[str]  # The modules that a worker may request from the driver.
    bundle: Bundle
    job: PickledObject
    logging_config: LoggingConfig
    environment: dict[str, str | None]  # Variables to set, or to remove if None.


class JobSerializer:
    """Serializes one run's job, and later each module that a worker requests. No module is sent twice."""

    def __init__(self) -> None:
        self.user_modules = UserModules()
        self._fingerprinter = Fingerprinter(self.user_modules.loaded)
        self._bundle = Bundle({}, {})
        self._pending_modules: list[str] = []  # Their source is in the bundle, and their state is not yet.
        self._visited_names: set[str] = set()
        self._scanned_ids: set[int] = set()
        self._serialized_ids: set[int] = set()
        self._object_ids_in_progress: set[int] = set()
        self.rewound_generator_ids: set[int] = set()
        # A module global is pickled on its own, so that all references to it resolve to one object in a worker.
        self.shared_objects: dict[int, Any] = {}
        for module in self.user_modules.loaded.values():
            for name, value in list(vars(module).items()):
                if not (name.startswith("__") or issubclass(type(value), _IDENTITY_FREE_TYPES)):
                    cells = value.__closure__ or () if type(value) is FunctionType else ()
                    self.shared_objects.update((id(item), item) for item in (value, *cells))

    def serialize_job(self, job: Callable[[], object]) -> JobPayload:
        """Raise UsageError, naming the unpicklable member, if `job` cannot be pickled."""
        with pickle_by_value(self.user_modules.unimportable):
            try:
                pickled_job = self._pickle_object(job, bound_modules=())
            except Exception as error:
                raise UsageError(
                    f"{describe_unpicklable_member(job)} cannot be sent to a worker ({error}). "
                    "Create it inside the function, or use backend='inline'."
                ) from None
            bundle = self._finish_bundle()
        roots, names = self.user_modules.roots, self.user_modules.list_top_level_names()
        return JobPayload(uuid.uuid4().hex, os.getcwd(), roots, names, bundle, pickled_job, get_logging_config(), {})

    def serialize_module(self, name: str) -> Bundle:
        """Return a bundle of `name` and what it needs, without what earlier bundles hold."""
        with pickle_by_value(self.user_modules.unimportable):
            self.add_module(name)
            return self._finish_bundle()

    def add_module(self, name: str) -> None:
        if name in self._visited_names:
            return
        self._visited_names.add(name)
        if (location := self.user_modules.locate_module(name)) is None:
            return
        try:
            source = Path(location.file).read_bytes() if location.file else b""
        except OSError:  # Deleted since its import.
            return
        self._bundle.modules[name] = ModuleRecord(location, source, None)
        self._pending_modules.append(name)
        parent_name = name.rpartition(".")[0]
        package = parent_name if location.search_path is None else name
        for imported_name in filter(None, [parent_name, *find_module_imports(source, package)]):
            self.add_module(imported_name)

    def scan_code(self, value: Any) -> None:
        """Record the imports and the rewound generators of a function or class, and of the user code it names."""
        if id(value) in self._scanned_ids or not isinstance(value, FunctionType | type):
            return
        self._scanned_ids.add(id(value))
        if isinstance(value, type):
            candidates = [*vars(value).values(), *value.__bases__]
        else:
            for name in find_function_imports(value.__code__, value.__globals__.get("__package__")):
                self.add_module(name)
            for generator in find_rewound_generators(value):
                self.rewound_generator_ids.add(id(generator))
                self._fingerprinter.mark_unique(generator)  # A worker would reseed the one that it imported.
            candidates = list_referenced_values(value)
        for candidate in candidates:
            if issubclass(type(candidate), FunctionType | type) and candidate.__module__ in self.user_modules.loaded:
                self.scan_code(candidate)

    def add_object(self, value: Any, bound_modules: Container[str]) -> int | None:
        """Pickle `value` on its own and return its id, or None within a reference cycle through it."""
        object_id = id(value)
        if object_id in self._object_ids_in_progress:
            return None
        if object_id not in self._serialized_ids:
            self._object_ids_in_progress.add(object_id)
            try:
                self._bundle.objects[object_id] = self._pickle_object(value, bound_modules)
            finally:
                self._object_ids_in_progress.remove(object_id)
            self._serialized_ids.add(object_id)
        return object_id

    def _pickle_object(self, value: Any, bound_modules: Container[str]) -> PickledObject:
        file = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _DependencyTrackingPickler(self, file, buffers.append, bound_modules).dump(value)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        return PickledObject(file.getvalue(), arrays, [array.flags.writeable for array in arrays])

    def _finish_bundle(self) -> Bundle:
        loaded = self.user_modules.loaded
        while self._pending_modules:
            if (name := self._pending_modules.pop()) not in loaded:
                continue
            state = describe_module(loaded[name], self._fingerprinter)
            self._bundle.modules[name] = self._bundle.modules[name]._replace(state=state)
            for attribute in walk_state(state):
                if attribute.fingerprint is not None:
                    with contextlib.suppress(Exception):  # A worker then keeps its imported value.
                        self.add_object(self._fingerprinter.values[attribute.object_id], loaded)
        bundle, self._bundle = self._bundle, Bundle({}, {})
        return bundle


class _DependencyTrackingPickler(Pickler):
    """Reports to the serializer each module and each module global that the pickle refers to."""

    def __init__(
        self,
        serializer: JobSerializer,
        file: io.BytesIO,
        buffer_callback: BufferCallback,
        bound_modules: Container[str],
    ) -> None:
        super().__init__(file, buffer_callback, bound_modules)
        self._serializer, self._shared_objects = serializer, serializer.shared_objects

    def persistent_id(self, value: Any) -> int | None:
        if id(value) not in self._shared_objects:
            return None
        if not self._bound_modules and isinstance(value, FunctionType | LruCacheWrapper):
            return None  # The job refers to it by name, which also works if its closure is unpicklable.
        return self._serializer.add_object(value, self._bound_modules)

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._serializer.rewound_generator_ids:
            return pickle.loads, (cloudpickle.dumps(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self._serializer.add_module(value.__name__)
        elif isinstance(value, FunctionType | type | LruCacheWrapper):
            is_user_code = value.__module__ in self._serializer.user_modules.loaded
            if is_user_code and reduced is NotImplemented:  # It is pickled by name.
                self._serializer.add_module(value.__module__)
            if not self._bound_modules and (is_user_code or reduced is not NotImplemented):
                self._serializer.scan_code(value)
        return reduced
