"""The Ray backend: its lifecycle, and the event loop that serves its islands and its executor."""

from __future__ import annotations

import contextlib
import math
import pickle
from collections.abc import Callable
from functools import partial
from time import perf_counter

from raypga.backends import placement
from raypga.backends.base import ExecutionOptions, RunMetrics
from raypga.backends.ray.actor_pool import ActorPool, WorkerHandle
from raypga.backends.ray.connection import connect_to_cluster
from raypga.backends.ray.driver_islands import DriverIslands
from raypga.backends.ray.executor import RayExecutor
from raypga.backends.ray.latency import measure_message_costs
from raypga.backends.ray.remote_islands import RemoteIslands
from raypga.backends.ray.replay_log import ReplayLog
from raypga.backends.ray.serialization import JobSerializer
from raypga.backends.ray.worker import WorkerService
from raypga.backends.ray.worker_group import POLL_INTERVAL_SECONDS, WorkerGroup
from raypga.core.batch import EvaluationBatch, EvaluationResult
from raypga.errors import ClusterError
from raypga.evaluation.interrupts import interrupt_state
from raypga.evaluation.recorder import EvaluationRecorder
from raypga.evaluation.spec import EvaluationSpec
from raypga.planning.plan import ClusterProfile
from raypga.search.island import Island, IslandState, IslandStatus, IslandTask, RoundSpec
from raypga.search.work import HaltedIslands

_HALT_SECONDS = 0.7  # For the calls in flight when the run stops.
_REVIEW_INTERVAL_SECONDS = 0.25
_MIN_STARTED_WORKERS = 2  # The pilot starts with these, so that a race between evaluations shows in it.
_SCALE_UP_SECONDS = 60.0  # A pilot that takes longer requests nodes from the autoscaler.


class RayBackend:
    """A round's islands are `RemoteIslands` in the workers, or `DriverIslands` that use the executor."""

    def __init__(
        self,
        evaluation_spec: EvaluationSpec,
        options: ExecutionOptions,
        metrics: RunMetrics,
        recorder: EvaluationRecorder,
    ) -> None:
        self._evaluation_spec, self._metrics, self._recorder = evaluation_spec, metrics, recorder
        self._max_workers = options.max_workers or math.inf
        resources = {"CPU": 1.0} | dict(options.resources or {})
        serializer = JobSerializer()
        payload = serializer.serialize_job(partial(WorkerService, evaluation_spec))
        with contextlib.ExitStack() as exit_stack:
            cluster = exit_stack.enter_context(connect_to_cluster(options.address, options.max_workers, resources))
            self._pool = ActorPool(cluster, serializer, payload, resources)
            exit_stack.callback(self._pool.close)
            self._exit_stack = exit_stack.pop_all()
        self._is_local = cluster.is_local
        self._workers = WorkerGroup(self._pool, metrics, cluster)
        self._executor = RayExecutor(self._workers, evaluation_spec, recorder)
        self._results: list[EvaluationResult] = []  # Of batches that belong to no island.
        self._replay_logs: list[ReplayLog] = []
        self._remote_islands: RemoteIslands | None = None
        self._driver_islands: DriverIslands | None = None
        self._is_halted = self._should_move_to_driver = self._is_reserved = False
        self._review_time = self._submit_time = self._capacity = 0.0
        self._capacity_time = -math.inf
        self._first_request_count = 0  # Kept until there is a plan.
        self._slice_seconds, self._busy_worker_count = 0.0, math.inf

    @property
    def is_idle(self) -> bool:
        return self._executor.is_idle

    def close(self) -> None:
        for island in self._driver_islands.islands if self._driver_islands else ():
            island.island_algorithm.close()
        self._exit_stack.close()

    def measure_cluster(self) -> ClusterProfile:
        initial_count = int(min(self._max_workers, self._pool.live_slot_count)) if self._is_local else 1
        self._workers.set_target_size(self._workers.target_size or initial_count)
        self._workers.wait_until_ready()
        self._executor.cluster_profile = measure_message_costs(self._pool, self.count_available_workers())
        return self._executor.cluster_profile

    def count_available_workers(self) -> int:
        if perf_counter() > self._capacity_time + _REVIEW_INTERVAL_SECONDS:  # The autoscaler's limit is in a file.
            self._capacity, self._capacity_time = self._pool.get_capacity(), perf_counter()
        capacity = min(self._capacity, self._max_workers)
        return max(1, int(capacity) if math.isfinite(capacity) else self._pool.live_slot_count)

    def request_first_nodes(self, count_workers: Callable[[int], int]) -> None:
        if not self._pool.live_slot_count:
            capacity = self._max_workers if math.isinf(self._pool.get_capacity()) else self.count_available_workers()
            self._first_request_count = count_workers(int(capacity)) if math.isfinite(capacity) else 1

    def reserve_workers(self, count: int | None) -> int:
        count = int(max(1, min(count or self._count_pilot_slots(), self._max_workers)))
        if count != self._workers.target_size or perf_counter() > self._review_time + _REVIEW_INTERVAL_SECONDS:
            self._review_time, is_first = perf_counter(), not self._workers.target_size
            self._workers.set_target_size(count)
            self._workers.release_draining_workers(set())
            if is_first:
                self._workers.wait_until_ready(_MIN_STARTED_WORKERS)
        self._is_reserved = True
        return len(self._workers.get_active_workers())

    def submit_batch(self, batch: EvaluationBatch) -> None:
        self._executor.submit_batch(batch)
        self._submit_time = self._submit_time or perf_counter()

    def poll_results(self, timeout_seconds: float) -> list[EvaluationResult]:
        if not (self._replay_logs or self._is_reserved):
            self._request_pilot_workers()
        if not self._results:
            self._run_until(lambda: bool(self._results), timeout_seconds)
        if self._executor.is_idle:
            self._workers.flush_timings()
        results, self._results = self._results, []
        return results

    def cancel_pending(self) -> None:
        self._executor.cancel_pending()
        self._results = []

    def _request_pilot_workers(self) -> None:
        """No plan says yet how many workers to use, so request one for each queued genome that fits."""
        previous_count = self._workers.target_size
        count = int(min(self._executor.count_unfinished(), self._max_workers, self._count_pilot_slots()))
        self._workers.set_target_size(max(1, previous_count, count, self._first_request_count))
        if not previous_count:
            self._workers.wait_until_ready(_MIN_STARTED_WORKERS)

    def _count_pilot_slots(self) -> int:
        is_long = self._submit_time and perf_counter() > self._submit_time + _SCALE_UP_SECONDS
        return self.count_available_workers() if is_long else max(self._pool.live_slot_count, self._first_request_count)

    def load_round(self, spec: RoundSpec, states: list[IslandState] | None) -> None:
        snapshots = (
            [pickle.dumps(state, 5) for state in states] if states else [None] * len(spec.round.model.deme_sizes)
        )
        self._spec, self._replay_logs = spec, [ReplayLog(snapshot) for snapshot in snapshots]
        self._remote_islands = self._driver_islands = None
        self._is_halted = self._should_move_to_driver = False
        self._slice_seconds, self._busy_worker_count = 0.0, math.inf
        capacity = min(self._max_workers, self._pool.get_capacity())
        needs_isolation = self._evaluation_spec.timeout is not None or bool(self._executor.poison_genomes)
        needs_driver = needs_isolation or self._recorder.needs_driver_islands
        if placement.should_start_in_driver(spec, self._get_load(), capacity, needs_driver):
            self._create_driver_islands()
        else:
            self._remote_islands = RemoteIslands(self._workers, spec, self._replay_logs, self._recorder)
        self._workers.set_target_size(self._count_useful_workers())
        self._workers.wait_until_ready(_MIN_STARTED_WORKERS if self._recorder.is_costly else None)
        if islands := self._remote_islands:
            self._run_until(lambda: islands is not self._remote_islands or not islands.is_busy)
            self._workers.flush_timings()

    def advance_islands(self, tasks: dict[int, IslandTask], timeout_seconds: float) -> dict[int, IslandStatus]:
        open_logs = [self._replay_logs[index] for index in tasks]
        for replay_log, task in zip(open_logs, tasks.values(), strict=True):
            replay_log.append_task(task)
        self._mark_all_pending()

        def are_tasks_complete() -> bool:
            while open_logs and not open_logs[-1].has_work:
                open_logs.pop()
            return not open_logs

        if self._run_until(are_tasks_complete, timeout_seconds):
            self._slice_seconds, longest_seconds = self._workers.flush_timings()
            is_measurable = longest_seconds > _REVIEW_INTERVAL_SECONDS
            self._busy_worker_count = self._slice_seconds / longest_seconds if is_measurable else math.inf
        return self._pop_statuses()

    def get_island_states(self) -> list[IslandState] | None:
        self._mark_all_pending()
        self._run_until(self._has_current_states, should_snapshot=True)
        return self._get_current_states()

    def halt_islands(self) -> HaltedIslands:
        self._is_halted, deadline = True, perf_counter() + _HALT_SECONDS
        with contextlib.suppress(ClusterError):
            while perf_counter() < deadline and self._get_busy_workers():
                self._pool.process_event(POLL_INTERVAL_SECONDS)
        self._workers.pending_error = None
        self._route_results(self._executor.pop_results())
        results = self._results + (self._driver_islands.get_out_of_order_results() if self._driver_islands else [])
        self.cancel_pending()
        statuses = self._pop_statuses()
        if self._remote_islands:
            self._fetch_snapshots(self._remote_islands)
        return HaltedIslands(statuses, self._get_current_states(), results)

    def _fetch_snapshots(self, islands: RemoteIslands) -> None:
        """Ask the idle workers only. The others are inside an evaluation of unknown length."""
        blocked_workers = self._get_busy_workers()
        islands.mark_all_pending()
        with contextlib.suppress(ClusterError):
            islands.dispatch_tasks(can_advance=False, should_snapshot=True)
            while self._get_busy_workers() - blocked_workers:
                self._pool.process_event(POLL_INTERVAL_SECONDS)

    def _get_busy_workers(self) -> set[WorkerHandle]:
        return {worker for worker in self._pool.workers if worker.call_start_time is not None}

    def _mark_all_pending(self) -> None:
        if islands := self._remote_islands or self._driver_islands:
            islands.mark_all_pending()

    def _has_current_states(self) -> bool:
        if self._driver_islands is None:
            return all(replay_log.is_saved for replay_log in self._replay_logs)
        self._driver_islands.record_statuses()
        return not any(replay_log.is_behind for replay_log in self._replay_logs)

    def _get_current_states(self) -> list[IslandState] | None:
        if not self._has_current_states():
            return None
        if self._driver_islands:
            return [island.get_state() for island in self._driver_islands.islands]
        return [
            pickle.loads(item.snapshot) if item.snapshot else Island(self._spec, index, math.nan).get_state()
            for index, item in enumerate(self._replay_logs)
        ]

    def _pop_statuses(self) -> dict[int, IslandStatus]:
        if self._driver_islands:
            self._driver_islands.record_statuses()
        return {index: status for index, item in enumerate(self._replay_logs) if (status := item.pop_status())}

    def _run_until(
        self, is_finished: Callable[[], bool], timeout_seconds: float = math.inf, should_snapshot: bool = False
    ) -> bool:
        """Send requests and process responses. Return True once `is_finished`, or False at the timeout."""
        deadline = perf_counter() + timeout_seconds
        while True:
            self._workers.raise_pending_error()
            self._dispatch_requests(should_snapshot)
            if is_finished():
                return True
            if interrupt_state.is_requested:
                raise KeyboardInterrupt
            now = perf_counter()
            if now >= deadline + POLL_INTERVAL_SECONDS * self._pool.has_events:
                return False
            self._route_results(self._executor.poll_results(min(deadline - now, POLL_INTERVAL_SECONDS)))

    def _route_results(self, results: list[EvaluationResult]) -> None:
        for result in results:
            if self._driver_islands and result.first_id.island_index >= 0:
                self._driver_islands.record_result(result)
            else:
                self._results.append(result)

    def _dispatch_requests(self, should_snapshot: bool) -> None:
        is_active = bool(self._replay_logs) and not self._is_halted
        if is_active and perf_counter() > self._review_time + _REVIEW_INTERVAL_SECONDS:
            self._review_placement()
        if is_active and (islands := self._remote_islands):
            self._executor.dispatch_chunks()  # Before the islands occupy every worker.
            if is_moving := islands.needs_crash_isolation or self._should_move_to_driver:
                islands.mark_all_pending()
            islands.dispatch_tasks(can_advance=not is_moving, should_snapshot=should_snapshot or is_moving)
            if is_moving and not islands.is_busy:
                self._metrics.replayed_count += sum(replay_log.roll_back() for replay_log in self._replay_logs)
                self._create_driver_islands()
        if is_active and self._driver_islands:
            self._driver_islands.dispatch_tasks()
        self._executor.dispatch_chunks()

    def _review_placement(self) -> None:
        """Follow the cluster as it grows and shrinks."""
        self._review_time, islands = perf_counter(), self._remote_islands
        self._should_move_to_driver = bool(islands) and placement.should_move_to_driver(self._spec, self._get_load())
        self._workers.set_target_size(max(self._workers.target_size, self._count_useful_workers()))
        self._workers.release_draining_workers(islands.assigned_workers if islands else set())

    def _create_driver_islands(self) -> None:
        target, self._remote_islands = self._evaluation_spec.target, None
        self._driver_islands = DriverIslands(self._executor, self._spec, target, self._replay_logs)

    def _count_useful_workers(self) -> int:
        count = placement.count_useful_workers(self._spec, self._get_load(), self._driver_islands is not None)
        return int(min(count, self._max_workers))

    def _get_load(self) -> placement.ClusterLoad:
        estimator = self._executor.duration_estimator
        return placement.ClusterLoad(
            profile=self._executor.cluster_profile,
            slot_count=min(self._max_workers, self._pool.live_slot_count),
            worker_count=self._workers.target_size,
            evaluation_seconds=estimator.mean_seconds if estimator.has_estimate else 0.0,
            slice_seconds=max(self._slice_seconds, self._workers.total_busy_seconds),
            busy_worker_count=self._busy_worker_count,
        )
