"""Create, monitor, replace and release the worker actors of one run.

Actors that the cluster cannot schedule yet stay in Ray's pending queue. The autoscaler reads that queue, so it is
the run's request for nodes. Unlike `request_resources`, which is a single cluster-wide setting, the queue is additive
across runs, and Ray clears it if the driver is killed.
"""

from __future__ import annotations

import enum
import functools
import logging
import math
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.actor import ActorClass, ActorHandle

from raypga.backends.ray import capacity, private_api
from raypga.backends.ray.actor import WorkerActor, WorkerLocation
from raypga.backends.ray.connection import ClusterConnection, is_inside_worker
from raypga.backends.ray.health import Endpoint, find_unresponsive_endpoints
from raypga.backends.ray.log_relay import emit_records
from raypga.backends.ray.messages import RemoteError
from raypga.backends.ray.module_requests import ModuleServer
from raypga.backends.ray.processes import WorkerProcess
from raypga.backends.ray.serialization import JobPayload, JobSerializer
from raypga.backends.ray.termination import NODE_ID_LABEL, Terminator
from raypga.errors import ClusterError, UsageError

log = logging.getLogger("raypga")

MONITOR_INTERVAL_SECONDS = 1.0  # Between polls of the nodes. A worker is probed once its call is older than this.
UNRESPONSIVE_TIMEOUT_SECONDS = 8.0  # A worker that does not answer the liveness probe in this time is replaced.
NODE_EXCLUSION_SECONDS = 90.0  # By then, Ray's own health check has marked an unresponsive node as dead.
CPU_WAIT_TIMEOUT_SECONDS = 5.0  # If other work holds every CPU for this long, an unreserved worker is started.
NODE_WAIT_TIMEOUT_SECONDS = 900.0  # The maximum wait for a run's first worker.
NESTED_WAIT_TIMEOUT_SECONDS = 30.0  # The same inside a worker, which may itself hold the requested resources.
_HEAD_TASK_TIMEOUT_SECONDS = 30.0
_HEAD_RESOURCE = "node:__internal_head__"


class WorkerFailure(enum.Enum):
    """Why a call has no response. The value is the predicate of a sentence in `Result.faults`."""

    CRASHED = "crashed"
    UNRESPONSIVE = "became unresponsive"
    TIMED_OUT = "exceeded the timeout"


# It receives the return value of the service's method, a RemoteError or a WorkerFailure.
ResponseCallback = Callable[[Any], None]


@dataclass(eq=False)
class WorkerHandle:
    """The driver's record of one actor. A worker has at most one call in progress."""

    actor: ActorHandle
    is_unreserved: bool = False  # It reserves no CPU.
    node_id: str = ""  # Empty until Ray has scheduled it.
    ip_address: str = ""
    endpoint: Endpoint | None = None  # For the liveness probe. None if it cannot be probed.
    process: WorkerProcess | None = None
    call_start_time: float | None = None  # None while it is idle.
    response_future: Future[bytes] = field(default_factory=Future)  # Of the most recent call.
    response_callback: ResponseCallback | None = None
    is_ready: bool = False  # It has loaded the job and has not been released.
    is_draining: bool = False  # Its work should be reassigned so that it can be released.


@functools.cache
def _get_actor_class() -> ActorClass:
    return ray.remote(WorkerActor)


def _count_autoscaled_slots(resources: capacity.Resources) -> float:
    """Only the head node has the autoscaler's configuration, so a driver elsewhere reads it with a task."""
    if private_api.is_direct_connection():
        node_id, slot_count = ray.get_runtime_context().get_node_id(), capacity.count_autoscaled_slots(resources)
        if slot_count or any(node["NodeID"] == node_id and _HEAD_RESOURCE in node["Resources"] for node in ray.nodes()):
            return slot_count
    task = ray.remote(num_cpus=0, resources={_HEAD_RESOURCE: 0.001})(capacity.count_autoscaled_slots)
    try:
        return float(ray.get(task.remote(dict(resources)), timeout=_HEAD_TASK_TIMEOUT_SECONDS))
    except ray.exceptions.RayError as error:
        log.warning("The plan covers only the live nodes, since the autoscaler's limit cannot be read: %s", error)
        return 0


class ActorPool:
    """Each worker calls `payload.job` once to create its service, and then dispatches requests to that service."""

    def __init__(
        self, cluster: ClusterConnection, serializer: JobSerializer, payload: JobPayload, resources: capacity.Resources
    ) -> None:
        self.check_connected()
        self.workers: list[WorkerHandle] = []  # Only the ready workers.
        self._cluster = cluster
        self._resources = resources
        self._autoscaled_slot_count = 0 if cluster.is_local else _count_autoscaled_slots(resources)
        self._can_autoscale = self._autoscaled_slot_count > 0
        self._update_live_slot_count()
        if not (self._can_autoscale or self.live_slot_count):
            raise self._create_infeasible_resources_error()
        if cluster.instance is not None:  # The environment may hold secrets, so it is never sent to another machine.
            changes = cluster.instance.get_environment_changes()
            if resources.get("GPU"):
                changes.pop("CUDA_VISIBLE_DEVICES", None)  # Ray assigns it for each worker.
            payload = payload._replace(environment=changes)
        self._payload_reference = ray.put(payload)
        self._reuse_key = (payload.working_directory, payload.import_roots, sorted(resources.items()))
        self._can_probe = private_api.is_direct_connection()
        self._terminator = Terminator(cluster.is_local)
        self._starting_workers: list[WorkerHandle] = []
        self._requested_count = 0
        self.last_start_time = 0.0  # When a worker was last requested, scheduled or became ready.
        self._failed_start_count = 0
        self._dead_nodes: set[str] = set()
        self._wait_start_time: float | None = None  # Since when the pool has had no ready or scheduled worker.
        self._has_logged_wait = False
        self._excluded_nodes: dict[str, float] = {}  # When each exclusion expires, by node id.
        self._events: queue.SimpleQueue[tuple[WorkerHandle, Future[bytes] | WorkerFailure]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._monitor_lock = threading.Lock()  # Held while the monitor thread calls Ray.
        threading.Thread(target=self._monitor_workers, name="raypga-monitor", daemon=True).start()
        self._module_server = ModuleServer(serializer, payload.run_id)

    def _update_live_slot_count(self) -> None:
        self.live_slot_count = capacity.count_live_slots(ray.nodes(), self._resources)

    def get_capacity(self) -> float:
        """Return the cluster's maximum worker count, which is infinite if the autoscaler's limit is unknown."""
        return max(self.live_slot_count, self._autoscaled_slot_count)

    def request_workers(self, count: int) -> None:
        """Start or cancel actors to reach `count`. Ready workers in excess of it are marked as draining."""
        self.check_connected()
        self._requested_count = count
        active = [worker for worker in self.workers if not (worker.is_draining or worker.is_unreserved)]
        starting = [worker for worker in self._starting_workers if not worker.is_unreserved]
        for worker in (active + sorted(starting, key=lambda worker: not worker.node_id))[count:]:
            if worker in starting:
                self._terminate_worker(worker)
            worker.is_draining = True
        for _ in range(count - len(active) - len(starting)):
            self._start_worker()

    @property
    def is_starting(self) -> bool:
        """Whether a worker has been scheduled on a node and is loading the job."""
        return any(worker.node_id for worker in self._starting_workers)

    @property
    def has_events(self) -> bool:
        return not self._events.empty()

    def send_request(
        self, worker: WorkerHandle, callback: ResponseCallback, method_name: str, *arguments: object
    ) -> None:
        """Call a method of an idle worker's service. `process_event` passes the response to `callback`."""
        self.check_connected()
        worker.response_callback = callback
        request = pickle.dumps((method_name, arguments), pickle.HIGHEST_PROTOCOL)
        self._track_call(worker, worker.actor.handle_request.remote(request))

    def process_event(self, timeout_seconds: float) -> bool:
        """Handle one response or worker failure. Return False if none arrives within `timeout_seconds`."""
        self.check_connected()
        if not self.workers:
            self._check_wait_timeouts()
        try:
            worker, event = self._events.get(timeout=max(timeout_seconds, 0.0))
        except queue.Empty:
            return False
        was_ready, callback = worker.is_ready, worker.response_callback
        if not (was_ready or worker in self._starting_workers):  # It has already been released.
            return True
        worker.call_start_time = worker.response_callback = None
        if isinstance(event, WorkerFailure) or event.exception() is not None:
            response = event if isinstance(event, WorkerFailure) else WorkerFailure.CRASHED
            if not was_ready:
                self._record_failed_start(event.value if isinstance(event, WorkerFailure) else event.exception())
            self.replace_failed_worker(worker, response)
        else:
            response, log_records = pickle.loads(event.result())
            emit_records(log_records)
            if not was_ready:
                self._advance_startup(worker, response)
        if callback is not None:
            callback(response)
        return True

    @staticmethod
    def check_connected() -> None:
        if not ray.is_initialized():  # Any further call would start a new Ray instance with default settings.
            raise ClusterError("Ray was shut down during the run.")

    def is_responsive(self, worker: WorkerHandle) -> bool:
        """Probe a worker. One that cannot be probed counts as responsive."""
        endpoint = worker.endpoint
        return endpoint is None or not find_unresponsive_endpoints([endpoint], UNRESPONSIVE_TIMEOUT_SECONDS)

    def release_worker(self, worker: WorkerHandle, failure: WorkerFailure | None = None) -> None:
        """Terminate a worker, even if it is busy. Start a replacement if fewer than the requested count remain."""
        self._terminate_worker(worker, failure)
        self.request_workers(self._requested_count)

    def replace_failed_worker(self, worker: WorkerHandle, failure: WorkerFailure) -> None:
        if failure is WorkerFailure.UNRESPONSIVE and worker.node_id != ray.get_runtime_context().get_node_id():
            self._excluded_nodes[worker.node_id] = time.monotonic() + NODE_EXCLUSION_SECONDS
            for pending_worker in [other for other in self._starting_workers if not other.node_id]:
                self._terminate_worker(pending_worker)  # Ray may have queued it on the unresponsive node.
        self.release_worker(worker, failure)

    def close(self) -> None:
        self._closed.set()
        self._module_server.close()
        # The monitor thread's last call to Ray must return before Ray shuts down.
        if self._monitor_lock.acquire(timeout=MONITOR_INTERVAL_SECONDS):
            self._monitor_lock.release()
        if not ray.is_initialized():
            return
        # Idle actors reserve CPUs, so none is kept while another run may be waiting for them.
        should_keep = self._cluster.should_keep_workers and not self._cluster.is_shared
        busy_actors = {}
        for worker in self.workers + self._starting_workers:
            if should_keep and worker.node_id and worker.call_start_time is None and not worker.is_unreserved:
                worker.actor.unload_job.remote()
                self._cluster.idle_workers.append((self._reuse_key, worker.actor))
            elif worker.is_ready and worker.process and worker.call_start_time is not None and self._cluster.is_local:
                busy_actors[worker.process], node_id = worker.actor, worker.node_id
            else:
                ray.kill(worker.actor)
        self.workers, self._starting_workers, self._payload_reference = [], [], None
        if busy_actors:
            self._terminator.terminate_workers(busy_actors, node_id)
        self._terminator.wait_until_finished()

    def _start_worker(self, is_unreserved: bool = False) -> None:
        actor = None if is_unreserved else self._pop_reusable_actor()
        worker = WorkerHandle(actor or self._create_actor(is_unreserved), is_unreserved)
        self._starting_workers.append(worker)
        self.last_start_time = time.monotonic()
        self._track_call(worker, worker.actor.get_location.remote())

    def _pop_reusable_actor(self) -> ActorHandle | None:
        """Return an idle actor of an earlier run. Kill the incompatible ones that precede it."""
        while True:
            try:
                reuse_key, actor = self._cluster.idle_workers.pop()
            except IndexError:
                return None
            if reuse_key == self._reuse_key:
                return actor
            ray.kill(actor)

    def _create_actor(self, is_unreserved: bool) -> ActorHandle:
        custom_resources = dict(self._resources)
        cpu_count = custom_resources.pop("CPU")
        excluded = [node_id for node_id, expiry_time in self._excluded_nodes.items() if expiry_time > time.monotonic()]
        actor_class = _get_actor_class().options(
            num_cpus=0 if is_unreserved else cpu_count,
            num_gpus=custom_resources.pop("GPU", None),
            memory=custom_resources.pop("memory", None),
            resources=custom_resources,
            label_selector={NODE_ID_LABEL: f"!in({','.join(excluded)})"} if excluded else None,
            enable_task_events=False,
        )
        return actor_class.remote(max(1, math.floor(cpu_count)))

    def _track_call(self, worker: WorkerHandle, reference: ray.ObjectRef) -> None:
        worker.call_start_time = time.monotonic()
        events, worker.response_future = self._events, reference.future()
        worker.response_future.add_done_callback(lambda future: events.put((worker, future)))

    def _advance_startup(self, worker: WorkerHandle, response: WorkerLocation | RemoteError | None) -> None:
        """Handle the response to one of the two start-up calls: `get_location`, then `load_job`."""
        if isinstance(response, RemoteError):
            if isinstance(error := response.to_exception(), UsageError):
                raise error
            raise ClusterError(
                f"A worker cannot load the problem ({type(error).__name__}: {error}). "
                "Every node needs the packages and files that the function uses."
            ) from error
        self.last_start_time = time.monotonic()
        if response is not None:
            worker.node_id, worker.ip_address, worker.process = response.node_id, response.ip_address, response.process
            worker.endpoint = response.endpoint if self._can_probe else None
            self._track_call(worker, worker.actor.load_job.remote(self._payload_reference))
            return
        self._starting_workers.remove(worker)
        self.workers.append(worker)
        worker.is_ready = True
        self._failed_start_count, self._wait_start_time = 0, None
        if not all(other.is_unreserved for other in self.workers):
            for other in self.workers:
                other.is_draining |= other.is_unreserved

    def _record_failed_start(self, reason: object) -> None:
        self._failed_start_count += 1
        if self._failed_start_count <= 2 * self._requested_count + 5:
            return
        # The actors that are queued on a node fail with it, so the count restarts if a node has failed meanwhile.
        dead_nodes = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
        if dead_nodes <= self._dead_nodes:
            raise ClusterError(f"{self._failed_start_count} consecutive workers failed to start. Last error: {reason}")
        self._dead_nodes, self._failed_start_count = dead_nodes, 0

    def _terminate_worker(self, worker: WorkerHandle, failure: WorkerFailure | None = None) -> None:
        (self.workers if worker.is_ready else self._starting_workers).remove(worker)
        worker.is_ready = False
        # The node of a crashed or unresponsive remote worker may be unreachable, so its descendants are left to Ray.
        if worker.process and (failure is WorkerFailure.TIMED_OUT or (failure and self._cluster.is_local)):
            is_alive = failure is not WorkerFailure.CRASHED
            self._terminator.terminate_workers({worker.process: worker.actor}, worker.node_id, is_alive)
        else:
            ray.kill(worker.actor)

    def _check_wait_timeouts(self) -> None:
        """Bound the wait of a pool that has no ready worker: start an unreserved worker, warn or raise."""
        now = time.monotonic()
        if self._wait_start_time is None or self.is_starting:
            self._wait_start_time = now
        wait_seconds = now - self._wait_start_time
        timeout_seconds = NESTED_WAIT_TIMEOUT_SECONDS if is_inside_worker() else NODE_WAIT_TIMEOUT_SECONDS
        if self.live_slot_count and wait_seconds > timeout_seconds:
            raise ClusterError(
                f"No worker with resources={dict(self._resources)} started in {wait_seconds:.0f} s, because other "
                "work holds them. Release them, request fewer resources, or use backend='inline'."
            )
        if wait_seconds < CPU_WAIT_TIMEOUT_SECONDS or any(worker.is_unreserved for worker in self._starting_workers):
            return
        if not self.live_slot_count:
            if wait_seconds > (NODE_WAIT_TIMEOUT_SECONDS if self._can_autoscale else NODE_EXCLUSION_SECONDS):
                raise self._create_infeasible_resources_error()
            self._log_wait_once("Waiting for a node that has resources=%s.")
        elif set(self._resources) == {"CPU"}:
            self._start_worker(is_unreserved=True)  # Avoid a deadlock if the CPUs' holder is waiting for this run.
        else:
            self._log_wait_once("Waiting for other work on the cluster to release resources=%s.")

    def _log_wait_once(self, message: str) -> None:
        if not self._has_logged_wait:
            log.warning(message, str(dict(self._resources)))
        self._has_logged_wait = True

    def _create_infeasible_resources_error(self) -> ClusterError:
        return ClusterError(
            f"No node can provide resources={dict(self._resources)} to a worker; the maximum per node is "
            f"{capacity.get_max_node_resources(ray.nodes(), self._resources)}. "
            "Request fewer resources, or add a larger node."
        )

    def _monitor_workers(self) -> None:
        """In a background thread, poll the nodes and probe each worker that has a long-running call."""
        while not self._closed.wait(MONITOR_INTERVAL_SECONDS):
            with self._monitor_lock:
                if self._closed.is_set() or not ray.is_initialized():
                    return
                draining_nodes: set[str] = set()
                if not self._cluster.is_local:
                    draining_nodes = private_api.get_draining_nodes()
                    self._update_live_slot_count()
            probed_workers, cutoff_time = {}, time.monotonic() - MONITOR_INTERVAL_SECONDS
            for worker in self.workers + self._starting_workers:
                worker.is_draining |= worker.node_id in draining_nodes
                if worker.endpoint and (worker.call_start_time or math.inf) < cutoff_time:
                    probed_workers[worker.endpoint] = worker
            if probed_workers:
                for endpoint in find_unresponsive_endpoints(list(probed_workers), UNRESPONSIVE_TIMEOUT_SECONDS):
                    self._events.put((probed_workers[endpoint], WorkerFailure.UNRESPONSIVE))
