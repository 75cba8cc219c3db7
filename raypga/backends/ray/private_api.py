"""Every use of a private name of Ray. Each name is imported where it is used.

Joining a cluster and running on it need none of them: each function in the first half returns a fallback value if
the installed Ray lacks its name. The loopback-only start needs its patches, and raises ClusterError without them.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import ray

from raypga.backends.ray.health import Endpoint
from raypga.errors import ClusterError

log = logging.getLogger("raypga")
T = TypeVar("T")

_MISSING_NAME_ERRORS = (ImportError, AttributeError)
_CONSTANTS, _NODE, _SERVICES = "ray._private.ray_constants", "ray._private.node:Node", "ray._private.services"
_RAYLET_TIMEOUT_SECONDS = 30.0

LOCAL_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "enable_worker_prestart": False,  # By default, Ray starts one idle process per CPU.
    "prestart_worker_first_driver": False,
    "process_group_cleanup_enabled": True,  # A subprocess of the fitness function is killed with its worker.
    "task_events_report_interval_ms": 0,
}


class Patch(NamedTuple):
    owner_name: str  # A module or class, in the syntax of `pkgutil.resolve_name`.
    attribute: str
    value: object


@contextlib.contextmanager
def apply_patches(*patches: Patch, is_optional: bool = False) -> Iterator[None]:
    """Replace attributes for the duration of the block. If `is_optional`, skip those that do not exist."""
    with contextlib.ExitStack() as exit_stack:
        for owner_name, attribute, value in patches:
            with contextlib.suppress(*_MISSING_NAME_ERRORS if is_optional else ()):
                owner = pkgutil.resolve_name(owner_name)
                exit_stack.callback(setattr, owner, attribute, getattr(owner, attribute))
                setattr(owner, attribute, value)
        yield


def _fall_back_to(get_fallback: Callable[[], Any]) -> Callable[[Callable[[], T]], Callable[[], T]]:
    """Make a function return `get_fallback()` if a private name is missing or has a different signature."""

    def decorate(function: Callable[[], T]) -> Callable[[], T]:
        @functools.wraps(function)
        def call_with_fallback() -> T:
            try:
                return function()
            except (*_MISSING_NAME_ERRORS, TypeError) as error:
                log.debug("%s is unavailable in Ray %s: %s", function.__name__, ray.__version__, error)
                return get_fallback()

        return call_with_fallback

    return decorate


# Optional features.


def apply_driver_settings(relay_output: Callable[[object, list[str], bool], None]) -> AbstractContextManager[None]:
    """Configure a connection that raypga opens. Fallback: Ray's default for each setting.

    `relay_output(source, lines, is_error)` receives what Ray would print.
    """

    def forward_output(batch: Mapping[str, Any], *_: object, **__: object) -> None:
        relay_output(batch.get("pid"), batch.get("lines", []), batch.get("is_err", False))

    return apply_patches(
        Patch("ray._private.worker", "print_to_stdstream", forward_output),
        Patch(_CONSTANTS, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # Under `uv run`, each worker would build a venv.
        Patch(_CONSTANTS, "NUM_REDIS_GET_RETRIES", 2),  # The default of 20 takes minutes on a wrong port.
        Patch(_CONSTANTS, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),  # Ray has two SIGTERM handlers.
        Patch("ray._private.utils", "set_sigterm_handler", lambda handler: None),
        is_optional=True,
    )


@_fall_back_to(lambda: False)
def is_direct_connection() -> bool:
    """Return False behind a ray:// proxy, where the nodes are unreachable. Fallback: assume a proxy."""
    return not importlib.import_module("ray.util.client").ray.is_connected()


@_fall_back_to(lambda: False)
def is_worker_process() -> bool:
    """Return True in any Ray task or actor. Fallback: only raypga's workers are detected, by `WORKER_ID_VARIABLE`."""
    from ray._private.worker import global_worker

    return bool(global_worker.mode == ray.WORKER_MODE)


@_fall_back_to(set)
def get_draining_nodes() -> set[str]:
    """Return the ids of the draining nodes. Fallback: none, so their islands are replayed after they shut down."""
    from ray._private.state import state

    return set(state.get_draining_nodes()) if is_direct_connection() else set()


@_fall_back_to(tempfile.gettempdir)
def get_session_directory() -> str:
    """Return the directory of the Ray session on this node. Fallback: the system's temporary directory."""
    from ray._private.worker import global_worker

    return str(global_worker.node.get_session_dir_path())


@_fall_back_to(lambda: None)
def get_worker_endpoint() -> Endpoint | None:
    """Return the address of this worker's gRPC server. Fallback: None, so only Ray's health check covers it."""
    from ray._private.worker import global_worker
    from ray.core.generated.common_pb2 import Address

    address = Address.FromString(global_worker.core_worker.get_owner_address(ray.put(0)))
    return address.ip_address, address.port


class KeyValueStore:
    """The cluster-wide key-value store, restricted to the keys that start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_list, _internal_kv_put

        self._prefix = prefix
        self._get, self._put = _internal_kv_get, _internal_kv_put
        self._list, self._delete = _internal_kv_list, _internal_kv_del

    def get_value(self, key: str) -> bytes | None:
        value: bytes | None = self._get(self._encode_key(key))
        return value

    def put_value(self, key: str, value: bytes) -> None:
        self._put(self._encode_key(key), value)

    def list_keys(self, key_prefix: str) -> list[str]:
        return [key.decode().removeprefix(self._prefix) for key in self._list(self._encode_key(key_prefix))]

    def delete_key(self, key: str) -> None:
        self._delete(self._encode_key(key))

    def delete_all_keys(self) -> None:
        self._delete(self._prefix.encode(), del_by_prefix=True)

    def _encode_key(self, key: str) -> bytes:
        return (self._prefix + key).encode()


def open_key_value_store(prefix: str) -> KeyValueStore | None:
    """Fallback: None, so a worker finds a module that no import statement names only on its own file system."""
    try:
        return KeyValueStore(prefix)
    except ImportError:
        return None


# The loopback-only start.

# Each patch, with the function of Ray that must read the patched name for the patch to have an effect.
LOOPBACK_PATCHES = {
    # Ray finds the machine's IP address by opening a socket toward a public DNS server.
    Patch(_CONSTANTS, "ENABLE_RAY_CLUSTER", False): f"{_SERVICES}:get_node_ip_address",
    # The API server queries the cloud metadata addresses, even with the dashboard and usage statistics disabled.
    Patch(_NODE, "start_api_server", lambda *_, **__: None): f"{_NODE}.start_head_processes",
    # Ray queries Google's metadata server on a machine with TPU or VFIO devices.
    Patch("ray._private.accelerators.tpu", "_get_tpu_metadata", lambda *_, **__: None): (
        "ray._private.accelerators.tpu:TPUAcceleratorManager.get_current_node_tpu_name"
    ),
}


@contextlib.contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Prevent Ray from contacting other hosts during the block. Raise ClusterError if a patch does not apply."""
    with contextlib.ExitStack() as exit_stack:
        try:
            for patch, reader_name in LOOPBACK_PATCHES.items():
                if patch.attribute not in pkgutil.resolve_name(reader_name).__code__.co_names:
                    raise AttributeError(f"{reader_name} does not use {patch.attribute}")
            exit_stack.enter_context(apply_patches(*LOOPBACK_PATCHES))
            # The second patch ensures that the check itself opens no socket.
            with apply_patches(Patch(_SERVICES, "node_ip_address_from_perspective", lambda *_: None)):
                if pkgutil.resolve_name(_SERVICES).get_node_ip_address() not in ("127.0.0.1", "::1"):
                    raise AttributeError("ENABLE_RAY_CLUSTER=False does not select the loopback address")
        except _MISSING_NAME_ERRORS as error:
            raise ClusterError(
                f"Ray {ray.__version__} cannot be restricted to the loopback address ({error}), so raypga does not "
                "start a local instance. Install a tested version of Ray, connect to your own cluster with address= "
                "or ray.init(), or use backend='inline'."
            ) from error
        yield


def start_head_node(cpu_count: int, directory: str) -> str:
    """Start a single-node cluster as child processes of this process, and return its address."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    def start_raylet_and_wait(node: Node, *arguments: object, **keywords: object) -> None:
        start_raylet(node, *arguments, **keywords)
        deadline = time.monotonic() + _RAYLET_TIMEOUT_SECONDS
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)  # Ray itself polls once per second.

    start_raylet = Node.start_raylet
    speed_patches = (
        Patch(_NODE, "start_raylet", start_raylet_and_wait),
        # If the dashboard appears not to be installed, the node's agent skips its imports and its ports.
        Patch("ray._private.utils", "get_dashboard_dependency_error", ImportError),
    )
    with restrict_to_loopback(), apply_patches(*speed_patches, is_optional=True):
        with contextlib.suppress(ImportError):  # Token authentication exists since Ray 2.52.
            from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

            ensure_token_if_auth_enabled(create_token_if_missing=True)
        parameters = RayParams(
            num_cpus=cpu_count,
            temp_dir=directory,
            include_dashboard=False,
            no_monitor=True,
            _system_config=dict(LOCAL_SYSTEM_CONFIG),
        )
        return str(Node(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True).address)
