"""Deserialize a job in a worker, with the user's modules as they are in the driver's memory."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from raypga.backends.ray import random_state
from raypga.backends.ray.module_requests import ModuleClient
from raypga.backends.ray.module_state import StateUpdate, describe_module
from raypga.backends.ray.pickling import Fingerprinter, PickledObject
from raypga.backends.ray.serialization import Bundle, JobPayload, ModuleRecord


class Importer:
    """An import finder for the user's modules. It lasts as long as the worker, which may serve many runs."""

    def __init__(self, copy_directory: Path) -> None:
        self._copy_directory = copy_directory  # For the source files that this node lacks.
        self._start_time = time.time()
        self._imported: dict[str, tuple[ModuleRecord, CodeType]] = {}
        self._pending_names: list[str] = []  # Imported, with the driver's state not yet applied.
        self._generators: list[Any] = []  # Found in imported modules, and not yet reseeded.
        self._import_depth = self._deferral_depth = 0
        self._top_level_names: frozenset[str] = frozenset()
        self._client: ModuleClient | None = None
        self._records: dict[str, ModuleRecord] = {}
        self._pickled_objects: dict[int, PickledObject] = {}
        self._objects: dict[int, Any] = {}
        sys.meta_path.insert(0, self)

    def load_job(self, payload: JobPayload) -> Any:
        with contextlib.suppress(OSError):  # Another machine may have no such directory.
            os.chdir(payload.working_directory)
        sys.path[:] = dict.fromkeys(payload.import_roots + sys.path)
        importlib.invalidate_caches()
        self._client, self._top_level_names = ModuleClient(payload.run_id), payload.top_level_names
        self._records, self._pickled_objects, self._objects = {}, {}, {}
        self._add_bundle(payload.bundle)
        if not all(map(self._is_reusable, self._imported)):
            for name in self._imported:
                sys.modules.pop(name, None)
                parent_name, _, base_name = name.rpartition(".")
                getattr(sys.modules.get(parent_name), "__dict__", {}).pop(base_name, None)  # A namespace package stays.
            self._imported.clear()
        random_state.reseed_global_generators()
        with self._defer_state_updates():
            self._pending_names = list(self._imported)
            for name in [name for name, record in self._records.items() if record.state is not None]:
                with contextlib.suppress(Exception, SystemExit):  # It is raised again if the job needs the module.
                    importlib.import_module(name)
        return payload.job.load_object(self._load_object)

    def release_job(self) -> None:
        self._client, self._pickled_objects, self._objects = None, {}, {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent_name = name.rpartition(".")[0]
        is_candidate = parent_name in self._records or name in self._top_level_names
        if is_candidate and name not in self._records and self._client is not None:
            for bundle in self._client.request_module(name):
                self._add_bundle(bundle)
        if name not in self._records:
            return None
        file, search_path = self._records[name].location
        if file is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = search_path
            return spec
        file = self._ensure_source_file(name, Path(file))
        if search_path is not None:
            search_path = list(dict.fromkeys([os.path.dirname(file), *search_path]))
        loader = _Loader(name, file, self)
        return importlib.util.spec_from_file_location(name, file, loader=loader, submodule_search_locations=search_path)

    def execute_module(self, module: ModuleType, name: str, file: str) -> None:
        record = self._records[name]
        code = compile(record.source, file, "exec", dont_inherit=True)
        with contextlib.ExitStack() as stack:
            if not self._import_depth:
                stack.enter_context(random_state.preserve_global_generators())
                stack.callback(self._reseed_module_generators)
            if record.state is not None:
                stack.enter_context(self._defer_state_updates())
            self._import_depth += 1
            try:
                exec(code, vars(module))
            finally:
                self._import_depth -= 1
            self._imported[name] = (record, code)
            if record.state is None:
                describe_module(module, fingerprinter := Fingerprinter(self._records))
                self._generators += fingerprinter.generators
            else:
                self._pending_names.append(name)

    def _is_reusable(self, name: str) -> bool:
        """Return whether applying the driver's state brings an earlier run's module up to date."""
        record, (previous, _) = self._records.get(name), self._imported[name]
        return record is not None and record.state is not None and record[:2] == previous[:2] and name in sys.modules

    def _add_bundle(self, bundle: Bundle) -> None:
        self._records.update(bundle.modules)
        self._pickled_objects.update(bundle.objects)

    def _load_object(self, object_id: int) -> Any:
        if object_id not in self._objects:
            self._objects.setdefault(object_id, self._pickled_objects[object_id].load_object(self._load_object))
        return self._objects[object_id]

    def _ensure_source_file(self, name: str, file: Path) -> str:
        source = self._records[name].source
        with contextlib.suppress(OSError):
            if file.read_bytes() == source:
                return str(file)
        copy = self._copy_directory.joinpath(*file.parts[-name.count(".") - 1 - (file.stem == "__init__") :])
        self._copy_directory.mkdir(mode=0o700, exist_ok=True)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source)
        if str(self._copy_directory) not in sys.path:  # For the processes that multiprocessing spawns.
            sys.path.insert(0, str(self._copy_directory))
        return str(copy)

    @contextlib.contextmanager
    def _defer_state_updates(self) -> Iterator[None]:
        """Apply the driver's state when the outermost block ends, since one import may modify another module."""
        self._deferral_depth += 1
        try:
            yield
        finally:
            self._deferral_depth -= 1
            if not self._deferral_depth:
                self._update_pending_modules()

    def _update_pending_modules(self) -> None:
        names, self._pending_names = self._pending_names, []
        fingerprinter = Fingerprinter(self._records)
        update = StateUpdate(fingerprinter, self._objects, self._start_time)
        for name in names:
            update.compare_members(sys.modules[name], self._records[name].state or {}, self._imported[name][1])
        update.apply_assignments(self._load_object)
        for cache in fingerprinter.caches:  # Their entries were computed from other globals.
            cache.cache_clear()
        self._generators += fingerprinter.generators
        self._reseed_module_generators()

    def _reseed_module_generators(self) -> None:
        """Wait for the outermost import to end, since a module may draw constants from another's generator."""
        while self._generators and not self._import_depth:
            random_state.reseed_generator(self._generators.pop())


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, importer: Importer) -> None:
        super().__init__(name, file)
        self._importer = importer

    def exec_module(self, module: ModuleType) -> None:
        self._importer.execute_module(module, self.name, self.path)
