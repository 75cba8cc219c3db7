"""The workers allocated to a run, with their compute time and their faults."""

from __future__ import annotations

import logging
import math
import time
from collections import defaultdict

from raypga.backends.base import RunMetrics
from raypga.backends.ray.actor_pool import ActorPool, WorkerHandle
from raypga.backends.ray.connection import ClusterConnection
from raypga.backends.ray.messages import CallTiming
from raypga.evaluation.interrupts import interrupt_state

log = logging.getLogger("raypga")

POLL_INTERVAL_SECONDS = 0.02  # The maximum time between checks for interrupts and timeouts.
# If no worker is scheduled for this long, other work holds the CPUs. An unshared local instance can only be slow.
_SCHEDULING_TIMEOUT_SECONDS = 3.0
_LOCAL_SCHEDULING_TIMEOUT_SECONDS = 30.0
_MAX_FAULT_COUNT = 1000


class WorkerTimeTracker:
    """Add the time of concurrent calls to `metrics`: the mean over workers, or for compiling the maximum."""

    def __init__(self, metrics: RunMetrics) -> None:
        self._metrics = metrics
        self._compute_seconds: dict[WorkerHandle, float] = defaultdict(float)
        self._compile_seconds: dict[WorkerHandle, float] = defaultdict(float)
        self._max_compute_seconds = self._max_compile_seconds = 0.0

    @property
    def total_busy_seconds(self) -> float:
        return sum(self._compute_seconds.values())

    def record_timing(self, worker: WorkerHandle, timing: CallTiming, worker_count: int) -> None:
        self._compute_seconds[worker] += timing.compute_seconds
        self._compile_seconds[worker] += timing.compile_seconds
        compile_increase = max(0.0, self._compile_seconds[worker] - self._max_compile_seconds)
        self._max_compute_seconds = max(self._max_compute_seconds, self._compute_seconds[worker])
        self._max_compile_seconds += compile_increase
        self._metrics.compute_seconds += timing.compute_seconds / worker_count
        self._metrics.startup_seconds += compile_increase

    def flush_timings(self) -> tuple[float, float]:
        """At a barrier, return the sum and the maximum of the workers' compute seconds, and reset them."""
        totals = self.total_busy_seconds, self._max_compute_seconds
        self._compute_seconds.clear()
        self._compile_seconds.clear()
        self._max_compute_seconds = self._max_compile_seconds = 0.0
        return totals


class WorkerGroup:
    def __init__(self, pool: ActorPool, metrics: RunMetrics, cluster: ClusterConnection) -> None:
        self.actor_pool, self.metrics = pool, metrics
        self.target_size = 0
        self.pending_error: BaseException | None = None  # The first error from a worker.
        self._cluster = cluster
        self._requested_count = 0
        self._time_tracker = WorkerTimeTracker(metrics)

    def set_target_size(self, size: int) -> None:
        self.target_size = size
        # Spare workers on a local instance cost nothing, so the request never decreases there.
        self._requested_count = max(size, self._requested_count if self._cluster.is_local else 0)
        self.actor_pool.request_workers(self._requested_count)

    def get_active_workers(self) -> list[WorkerHandle]:
        """Return the workers that may receive work. Draining workers are used only if there are no others."""
        active_workers = [worker for worker in self.actor_pool.workers if not worker.is_draining]
        return (active_workers or self.actor_pool.workers)[: self.target_size]

    def wait_until_ready(self, max_count: int | None = None) -> None:
        """Wait for the workers that the cluster can schedule, and for at least one. The time counts as start-up."""
        pool, start_time = self.actor_pool, time.monotonic()
        is_exclusive = self._cluster.is_local and not self._cluster.is_shared
        timeout_seconds = _LOCAL_SCHEDULING_TIMEOUT_SECONDS if is_exclusive else _SCHEDULING_TIMEOUT_SECONDS
        try:
            while len(pool.workers) < max(1, min(self.target_size, pool.live_slot_count, max_count or math.inf)):
                has_timed_out = not pool.is_starting and time.monotonic() > pool.last_start_time + timeout_seconds
                if pool.workers and has_timed_out:
                    return
                if interrupt_state.is_requested:
                    raise KeyboardInterrupt
                pool.process_event(POLL_INTERVAL_SECONDS)
        finally:
            self.metrics.startup_seconds += time.monotonic() - start_time

    def release_draining_workers(self, assigned_workers: set[WorkerHandle]) -> None:
        """Release each draining worker that is idle, inactive and not among `assigned_workers`."""
        active_workers = self.get_active_workers()
        for worker in [worker for worker in self.actor_pool.workers if worker.is_draining]:
            if worker.call_start_time is None and worker not in assigned_workers and worker not in active_workers:
                self.actor_pool.release_worker(worker)
        self.actor_pool.request_workers(self._requested_count)

    def record_timing(self, worker: WorkerHandle, timing: CallTiming) -> None:
        self._time_tracker.record_timing(worker, timing, max(1, min(self.target_size, len(self.actor_pool.workers))))

    @property
    def total_busy_seconds(self) -> float:
        return self._time_tracker.total_busy_seconds

    def flush_timings(self) -> tuple[float, float]:
        return self._time_tracker.flush_timings()

    def defer_error(self, error: BaseException) -> None:
        """Store an error for `raise_pending_error`, so that the rest of its response is processed first."""
        self.pending_error = self.pending_error or error

    def raise_pending_error(self) -> None:
        error, self.pending_error = self.pending_error, None
        if error is not None:
            raise error

    def record_fault(self, worker: WorkerHandle, description: str, replayed_count: int = 0) -> None:
        """Add a sentence to `Result.faults`. `description` is its predicate."""
        message = f"A worker on {worker.ip_address} {description}."
        log.info("%s", message)
        self.metrics.replayed_count += replayed_count
        if len(self.metrics.faults) < _MAX_FAULT_COUNT:
            self.metrics.faults.append(message)
