"""The Ray actor of a worker. It creates the job's service and dispatches requests to it."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ray

from raypga.backends.ray import private_api
from raypga.backends.ray.health import Endpoint
from raypga.backends.ray.importer import Importer
from raypga.backends.ray.log_relay import apply_logging_config, drain_spool
from raypga.backends.ray.messages import RemoteError
from raypga.backends.ray.processes import WORKER_ID_VARIABLE, WorkerProcess
from raypga.backends.ray.serialization import JobPayload

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)


class WorkerLocation(NamedTuple):
    node_id: str
    ip_address: str
    endpoint: Endpoint | None
    process: WorkerProcess


class WorkerActor:
    """Requests and responses are bytes, which bypass Ray's serializer."""

    def __init__(self, thread_count: int) -> None:
        import threadpoolctl  # The import sets an environment variable, so the driver must not run it.

        worker_id = uuid.uuid4().hex
        # The variables apply to libraries that are loaded later, and to subprocesses of the fitness function.
        self._worker_variables = dict.fromkeys(_THREAD_VARIABLES, str(thread_count)) | {WORKER_ID_VARIABLE: worker_id}
        os.environ.update(self._worker_variables)
        threadpoolctl.threadpool_limits(thread_count)
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()
        copy_directory = Path(private_api.get_session_directory(), f"raypga-{worker_id}")
        self._process = WorkerProcess(os.getpid(), worker_id, f"{copy_directory}.log")
        self._importer = Importer(copy_directory)
        self._run_settings = contextlib.ExitStack()  # Closing it restores the environment and the loggers.
        self._service: object = None

    def get_location(self) -> bytes:
        def create_location() -> WorkerLocation:
            node_id, ip_address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
            return WorkerLocation(node_id, ip_address, private_api.get_worker_endpoint(), self._process)

        return self._create_response(create_location)

    def load_job(self, payload: JobPayload) -> bytes:
        def load_service() -> None:
            changes = {name: value for name, value in payload.environment.items() if name not in self._worker_variables}
            self._run_settings.callback(_update_environment, {name: os.environ.get(name) for name in changes})
            _update_environment(changes)
            create_service = self._importer.load_job(payload)
            # After the imports, which may add the handlers that the driver also has.
            apply_logging_config(payload.logging_config, self._process.spool_file, self._run_settings)
            self._service = create_service()

        return self._create_response(load_service)

    def unload_job(self) -> None:
        self._service = None
        self._importer.release_job()
        self._run_settings.close()

    def handle_request(self, request: bytes) -> bytes:
        def call_service() -> object:
            method_name, arguments = pickle.loads(request)
            return getattr(self._service, method_name)(*arguments)

        return self._create_response(call_service)

    def _create_response(self, function: Callable[[], object]) -> bytes:
        """Return a pickled pair: the result or RemoteError of `function`, and the log records since the last call."""
        try:
            result = function()
        except BaseException as error:
            result = RemoteError.from_exception(error)
        return pickle.dumps((result, drain_spool(self._process.spool_file)), pickle.HIGHEST_PROTOCOL)


def _update_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
