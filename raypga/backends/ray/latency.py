"""Measure the cost of messages between the driver and the run's workers."""

from __future__ import annotations

from time import perf_counter

from raypga.backends.ray.actor_pool import ActorPool, WorkerHandle
from raypga.planning.plan import ClusterProfile

_REPETITION_COUNT = 7
_LARGE_MESSAGE_BYTES = 2**19
_MAX_NODE_COUNT = 4
_MAX_WORKER_COUNT = 16


def measure_message_costs(pool: ActorPool, capacity: int) -> ClusterProfile:
    """Return the measured profile of a cluster of `capacity` workers, or the default one if no worker is idle."""
    idle_workers = [worker for worker in pool.workers if worker.call_start_time is None]
    default = ClusterProfile(capacity)
    if not idle_workers:
        return default
    one_per_node = list({worker.node_id: worker for worker in idle_workers}.values())[-_MAX_NODE_COUNT:]
    round_trip_seconds = {worker: _measure_round_trip(pool, [worker], b"") for worker in one_per_node}
    slowest_worker = max(round_trip_seconds, key=round_trip_seconds.__getitem__)
    t_c = round_trip_seconds[slowest_worker]
    large_message_seconds = _measure_round_trip(pool, [slowest_worker], bytes(_LARGE_MESSAGE_BYTES))
    t_byte = (large_message_seconds - t_c) / (2 * _LARGE_MESSAGE_BYTES)
    t_message, workers = default.t_message, idle_workers[:_MAX_WORKER_COUNT]
    if len(workers) > 1:
        t_message = (_measure_round_trip(pool, workers, b"") - t_c) / (len(workers) - 1)
    # A difference of two timings can be zero or negative, but the driver's overhead is always positive.
    return ClusterProfile(capacity, t_c, max(t_message, default.t_message / 2), max(t_byte, default.t_byte / 2))


def _measure_round_trip(pool: ActorPool, workers: list[WorkerHandle], message: bytes) -> float:
    """Return the seconds until all `workers` have echoed `message`. The minimum over repetitions filters out load."""
    durations = []
    for _ in range(_REPETITION_COUNT):
        start_time, ready_workers = perf_counter(), [worker for worker in workers if worker.is_ready]
        for worker in ready_workers:
            pool.send_request(worker, lambda _: None, "echo_message", message)
        while any(worker.call_start_time is not None for worker in ready_workers):
            pool.process_event(0.1)
        durations.append(perf_counter() - start_time)
    return min(durations) if ready_workers else ClusterProfile(1).t_c
