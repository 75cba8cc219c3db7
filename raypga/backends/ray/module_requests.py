"""A worker's requests for user modules that no import statement named, such as `importlib.import_module(name)`.

A worker cannot call the driver, so requests and responses go through Ray's key-value store.
"""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import threading
import time

import ray

from raypga.backends.ray import private_api
from raypga.backends.ray.serialization import Bundle, JobSerializer

log = logging.getLogger("raypga")

_POLL_INTERVAL_SECONDS = 0.05
_RESPONSE_TIMEOUT_SECONDS = 120.0
_CLOSE_TIMEOUT_SECONDS = 1.0


class ModuleServer:
    """The driver's side. Its bundles are numbered, and each may depend on the earlier ones."""

    def __init__(self, serializer: JobSerializer, run_id: str) -> None:
        self._serializer, self._store = serializer, _open_store(run_id)
        self._bundle_count = 0
        self._has_responded = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll_requests, name="raypga-modules", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)  # Its last call to Ray must return before Ray shuts down.

    def _poll_requests(self) -> None:
        if (store := self._store) is None:
            return
        while not self._closed.wait(_POLL_INTERVAL_SECONDS) and ray.is_initialized():
            try:
                self._serve_requests(store)
            except Exception as error:  # The run itself reports a lost connection.
                log.debug("Polling for module requests failed: %s", error)
        if self._has_responded and ray.is_initialized():
            with contextlib.suppress(Exception):
                store.delete_all_keys()

    def _serve_requests(self, store: private_api.KeyValueStore) -> None:
        for key in store.list_keys("request/"):
            name, self._has_responded = key.rpartition("/")[2], True
            try:
                bundle = self._serializer.serialize_module(name)
                if bundle.modules:
                    store.put_value(f"bundle/{self._bundle_count}", pickle.dumps(bundle, 5))
                    self._bundle_count += 1
            except Exception as error:  # The worker can still import the module from its own file system.
                log.warning("The module %r cannot be sent to a worker: %s", name, error)
            store.put_value(f"response/{name}", b"%d" % self._bundle_count)
            store.delete_key(key)


class ModuleClient:
    def __init__(self, run_id: str) -> None:
        self._store, self._pid = _open_store(run_id), os.getpid()
        self._bundle_count = 0

    def request_module(self, name: str) -> list[Bundle]:
        """Return the bundles that this worker lacks. One of them holds `name` if it is a user module."""
        if (store := self._store) is None or os.getpid() != self._pid:  # Ray's connection does not survive a fork.
            return []
        response_key, deadline = f"response/{name}", time.monotonic() + _RESPONSE_TIMEOUT_SECONDS
        if store.get_value(response_key) is None:
            store.put_value(f"request/{name}", b"")
        while (response := store.get_value(response_key)) is None:
            if time.monotonic() > deadline:
                raise ImportError(f"The driver did not send {name!r} in {_RESPONSE_TIMEOUT_SECONDS:g} s.", name=name)
            time.sleep(_POLL_INTERVAL_SECONDS / 5)
        indices = range(self._bundle_count, int(response))
        self._bundle_count += len(indices)
        return [pickle.loads(store.get_value(f"bundle/{index}") or b"") for index in indices]


def _open_store(run_id: str) -> private_api.KeyValueStore | None:
    return private_api.open_key_value_store(f"raypga/{run_id}/")
