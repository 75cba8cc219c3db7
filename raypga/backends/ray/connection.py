"""Connect a run to Ray: reuse the user's connection, join the cluster at an address, or start a local instance."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import psutil

from raypga.backends.ray.local_instance import LocalInstance
from raypga.backends.ray.processes import WORKER_ID_VARIABLE
from raypga.cgroups import read_cpu_quota
from raypga.errors import ClusterError
from raypga.validation import check_integer

if TYPE_CHECKING:
    from ray.actor import ActorHandle

log = logging.getLogger("raypga")
_OUTPUT_DELAY_SECONDS = 0.4  # Ray may take this long to forward a worker's output to the driver.
_JOB_SUBMISSION_HINT = "Run the script on a node of the cluster, for example with `ray job submit`."
_lock = threading.Lock()


@dataclass(eq=False)
class ClusterConnection:
    """A connection to Ray, shared by the concurrent runs of this process."""

    exit_stack: contextlib.ExitStack
    instance: LocalInstance | None = None
    user_count: int = 0
    should_keep_workers: bool = False
    idle_workers: list[tuple[object, ActorHandle]] = field(default_factory=list)  # Each with its reuse key.

    @property
    def is_local(self) -> bool:
        """Whether raypga started the instance, which then has one node and no autoscaler."""
        return self.instance is not None

    @property
    def is_shared(self) -> bool:
        """Whether more than one run is using it."""
        return self.user_count - self.should_keep_workers > 1


_current_connection: ClusterConnection | None = None
_get_cpu_quota = functools.cache(read_cpu_quota)


def is_connected() -> bool:
    ray = sys.modules.get("ray")
    is_importing = getattr(getattr(ray, "__spec__", None), "_initializing", False)  # In another thread.
    return not is_importing and ray is not None and hasattr(ray, "is_initialized") and bool(ray.is_initialized())


def is_inside_worker() -> bool:
    """Return whether this is a Ray task or actor, or a descendant of a raypga worker. It does not import Ray."""
    if WORKER_ID_VARIABLE in os.environ:
        return True
    if not is_connected():
        return False
    from raypga.backends.ray import private_api

    return private_api.is_worker_process()


def resolve_address(address: str | None) -> str | None:
    """Return `address` or RAY_ADDRESS, which Ray sets for a job. Return None for a local instance."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else address


def count_usable_cores() -> int:
    process = psutil.Process()
    core_count = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return math.ceil(min(core_count, _get_cpu_quota()))


@contextlib.contextmanager
def connect_to_cluster(
    address: str | None, worker_count: int | None = None, resources: Mapping[str, float] | None = None
) -> Iterator[ClusterConnection]:
    """Hold a connection for the duration of the block. An existing connection is reused and stays open."""
    global _current_connection
    with _lock:
        if is_connected():
            _check_same_cluster(address)
        cluster = _current_connection = _current_connection or _open_connection(
            resolve_address(address), worker_count, resources or {}
        )
        cluster.user_count += 1
    try:
        yield cluster
    finally:
        with _lock:
            cluster.user_count -= 1
            if not cluster.user_count:
                _current_connection = None
                cluster.exit_stack.close()


def _check_same_cluster(address: str | None) -> None:
    import ray

    from raypga.backends.ray import private_api

    if address in (None, "auto") or not private_api.is_direct_connection():
        return
    connected_address = ray.get_runtime_context().gcs_address
    if address == "local":
        is_same = sum(node["Alive"] for node in ray.nodes()) == 1
    else:
        is_same = (
            _parse_endpoint(address)[1] == _parse_endpoint(connected_address)[1]
        )  # Compare only the ports, since a host has many names.
    if not is_same:
        raise ClusterError(
            f"address={address!r}, but Ray is already connected to {connected_address}. "
            "Omit address, or call ray.shutdown() first."
        )


def _open_connection(
    address: str | None, worker_count: int | None, resources: Mapping[str, float]
) -> ClusterConnection:
    if is_connected():
        return ClusterConnection(contextlib.ExitStack())
    with contextlib.ExitStack() as exit_stack:
        instance = None
        if address is None:
            instance = _start_local_instance(exit_stack, worker_count, resources.get("CPU", 1))
        else:
            _check_reachable(address)
            _join_cluster(exit_stack, address)
            exit_stack.callback(time.sleep, _OUTPUT_DELAY_SECONDS)
        return ClusterConnection(exit_stack.pop_all(), instance)


def _start_local_instance(
    exit_stack: contextlib.ExitStack, worker_count: int | None, cpus_per_worker: float
) -> LocalInstance:
    cpu_count = count_usable_cores()
    if worker_count and 0 < cpus_per_worker <= cpu_count:
        cpu_count = math.ceil(worker_count * cpus_per_worker)
    instance = LocalInstance(cpu_count)
    exit_stack.callback(instance.close)
    from raypga.backends.ray import private_api  # Imports Ray while the supervisor is starting.

    with private_api.restrict_to_loopback():
        _join_cluster(exit_stack, instance.wait_for_address())
    exit_stack.callback(
        lambda: time.sleep(max(0.0, instance.get_last_output_time() + _OUTPUT_DELAY_SECONDS - time.time()))
    )
    return instance


def _parse_endpoint(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("http", "https"):
            raise ClusterError(f"The Ray address {address!r} is a dashboard URL. {_JOB_SUBMISSION_HINT}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise ClusterError(f"The Ray address {address!r} must be 'local', 'auto', HOST:PORT or ray://HOST:PORT.")


def _check_reachable(address: str) -> None:
    """Fail fast on a closed port, which Ray would retry for minutes."""
    if address == "auto":
        return
    try:
        socket.create_connection(_parse_endpoint(address), timeout=5).close()
    except OSError as error:
        raise ClusterError(
            f"No Ray cluster is reachable at {address} ({error.strerror or error}). "
            "Check the address, or use address='local' for this machine."
        ) from None


def _join_cluster(exit_stack: contextlib.ExitStack, address: str) -> None:
    import ray

    from raypga.backends.ray import private_api

    def disconnect() -> None:
        with _preserve_sigterm_handler():
            ray.shutdown()

    exit_stack.enter_context(_preserve_debug_hooks())
    exit_stack.enter_context(private_api.apply_driver_settings(_relay_output))
    exit_stack.callback(disconnect)
    # On a loopback-only cluster, the driver must also identify itself by the loopback address.
    patches = private_api.LOOPBACK_PATCHES if address.startswith(("127.", "localhost:", "[::1]:")) else {}
    try:
        with (
            private_api.apply_patches(*patches, is_optional=True),
            _preserve_sigterm_handler(),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", category=FutureWarning, module=r"ray\.")  # Tips for Ray's caller.
            ray.init(address=address, logging_level=logging.ERROR)
    except Exception as error:
        raise ClusterError(f"Cannot join the Ray cluster at {address}. {_describe_join_error(error)}") from error


def _describe_join_error(error: BaseException) -> str:
    reason = " ".join(str(error.__cause__ or error).split())
    if "Version mismatch" in reason:
        return f"{reason}. Install the cluster's versions of Ray and Python here."
    if "No node info found" in reason:
        return f"This machine is not one of its nodes. {_JOB_SUBMISSION_HINT}"
    if "Failed to connect to GCS" in reason:
        return "The server at that address is not a Ray head node. Use the port of `ray start --head`, usually 6379."
    return reason


@contextlib.contextmanager
def _preserve_debug_hooks() -> Iterator[None]:
    breakpoint_hook, had_faulthandler = os.environ.get("PYTHONBREAKPOINT"), faulthandler.is_enabled()
    try:
        yield
    finally:
        os.environ.pop("PYTHONBREAKPOINT", None)
        if breakpoint_hook is not None:
            os.environ["PYTHONBREAKPOINT"] = breakpoint_hook
        if not had_faulthandler:
            faulthandler.disable()


@contextlib.contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Reinstall the current handler after the block. Ray's native code can replace it without Python's knowledge."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _relay_output(source: object, lines: list[str], is_error: bool) -> None:
    """Print the workers' output without a prefix, as in an inline run. Log Ray's own messages at debug level."""
    for line in lines:
        if source in ("raylet", "autoscaler"):
            log.debug("Ray: %s", line)
        else:
            print(line, file=sys.stderr if is_error else sys.stdout)


@contextlib.contextmanager
def local_cluster(workers: int | None = None) -> Iterator[None]:
    """Run a Ray instance on this machine, so that several runs share its start-up time.

    The instance listens on the loopback address only. Runs inside the block use it, and reuse
    the worker processes of earlier runs. It shuts down when the block or this process exits.

    Parameters
    ----------
    workers : int, optional
        The instance's CPU count, which may exceed the machine's.
        Default: the cores that this process may use.
    """

    if workers is not None:
        workers = check_integer("workers", workers)
    if is_connected():
        raise ClusterError("Ray is already connected, and runs will use it. Omit local_cluster().")
    with connect_to_cluster("local", workers) as cluster:
        cluster.should_keep_workers = True
        yield
