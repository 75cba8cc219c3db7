"""Islands that run in the workers. Only tasks, statuses and periodic snapshots cross the network."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass, field
from functools import partial

import cloudpickle

from raypga.backends.ray.actor_pool import WorkerFailure, WorkerHandle
from raypga.backends.ray.load_balancing import balance_island_counts
from raypga.backends.ray.messages import AdvanceRequest, AdvanceResponse, RemoteError
from raypga.backends.ray.replay_log import INITIAL_POSITION, ReplayLog
from raypga.backends.ray.worker_group import WorkerGroup
from raypga.evaluation.recorder import EvaluationRecorder
from raypga.search.island import RoundSpec

_REBALANCE_INTERVAL_SECONDS = 0.2
_MIN_SAMPLE_SECONDS = 0.2  # The compute time over which a worker's speed is measured.
_SLOW_WORKER_RETRY_SECONDS = 30.0  # A worker that was too slow for any island is measured again after this time.
_MAX_CRASHES_PER_POSITION = 3  # This many consecutive crashes without progress indicate a poison genome.


@dataclass(eq=False)
class WorkerAssignment:
    """The islands of one worker in the current round, and its measured speed."""

    island_indices: dict[int, None] = field(default_factory=dict)  # An ordered set.
    loaded_indices: set[int] | None = None  # The islands sent to the worker. None until it has the RoundSpec.
    target_island_count: int = 0
    seconds_per_evaluation: float | None = None
    measurement_time: float = 0.0  # When `seconds_per_evaluation` was last updated.
    sample_seconds: float = 0.0  # The compute time and the evaluations since then.
    sample_evaluation_count: int = 0

    @property
    def excess_island_count(self) -> int:
        return len(self.island_indices) - self.target_island_count


class RemoteIslands:
    """Assign islands to workers, rebalance them by speed, and replay those of a failed worker."""

    def __init__(
        self, worker_group: WorkerGroup, spec: RoundSpec, replay_logs: list[ReplayLog], recorder: EvaluationRecorder
    ) -> None:
        self.needs_crash_isolation = False  # Only RayExecutor can identify the genome that crashes a worker.
        self._worker_group, self._replay_logs, self._recorder = worker_group, replay_logs, recorder
        self._pickled_spec = cloudpickle.dumps(spec)
        self._is_homogeneous = len(spec.round.algorithms) == 1
        self._assignments: dict[WorkerHandle, WorkerAssignment] = {}
        self._pending_workers: dict[WorkerHandle, None] = {}  # An ordered set of those that may need a request.
        self._unassigned_islands = list(range(len(replay_logs)))
        self._rebalance_time = 0.0
        # For each island: the position of its last crash, and the number of crashes at that position.
        self._crashes = [(INITIAL_POSITION, 0)] * len(replay_logs)

    @property
    def assigned_workers(self) -> set[WorkerHandle]:
        return {worker for worker, assignment in self._assignments.items() if assignment.island_indices}

    @property
    def is_busy(self) -> bool:
        return any(worker.call_start_time is not None for worker in self._assignments)

    def mark_all_pending(self) -> None:
        """Make the next `dispatch_tasks` check every worker. Call this after appending tasks."""
        self._pending_workers = dict.fromkeys(self._assignments)

    def dispatch_tasks(self, can_advance: bool = True, should_snapshot: bool = False) -> None:
        """Send each idle, pending worker one request with all its tasks."""
        if can_advance and (
            self._unassigned_islands or time.monotonic() > self._rebalance_time + _REBALANCE_INTERVAL_SECONDS
        ):
            self._rebalance_islands()
        while self._pending_workers:
            worker, _ = self._pending_workers.popitem()
            assignment = self._assignments.get(worker)
            if assignment is None or worker.call_start_time is not None or not worker.is_ready:
                continue
            if assignment.excess_island_count > 0:
                self._reassign_excess_islands(assignment)
            if assignment.island_indices:
                self._send_request(worker, assignment, can_advance, should_snapshot)

    def _rebalance_islands(self) -> None:
        self._rebalance_time = now = time.monotonic()
        for worker in [worker for worker in self._assignments if not worker.is_ready]:
            self._handle_failure(worker, WorkerFailure.UNRESPONSIVE)  # The pool replaced it between two calls.
        workers = self._worker_group.get_active_workers()
        if not workers:
            return
        assignments = [self._assignments.setdefault(worker, WorkerAssignment()) for worker in workers]
        for assignment in self._assignments.values():
            assignment.target_island_count = 0
            if not assignment.island_indices and now > assignment.measurement_time + _SLOW_WORKER_RETRY_SECONDS:
                assignment.seconds_per_evaluation = None
        measured_seconds = [assignment.seconds_per_evaluation for assignment in assignments]
        median_seconds = statistics.median([seconds for seconds in measured_seconds if seconds] or [1.0])
        target_counts = balance_island_counts(
            len(self._replay_logs),
            [len(assignment.island_indices) for assignment in assignments],
            [seconds or median_seconds for seconds in measured_seconds],
        )
        for assignment, target_count in zip(assignments, target_counts, strict=True):
            assignment.target_island_count = target_count
        self._assign_islands()
        self.mark_all_pending()
        self._worker_group.metrics.worker_count = sum(map(bool, target_counts))

    def _reassign_excess_islands(self, assignment: WorkerAssignment) -> None:
        """Move the islands above the target count. A loaded island can move only if its snapshot is current."""
        replay_logs, loaded_indices = self._replay_logs, assignment.loaded_indices or ()
        movable_indices = [
            index for index in assignment.island_indices if index not in loaded_indices or replay_logs[index].is_saved
        ]
        movable_indices.sort(key=lambda index: replay_logs[index].has_work)
        for index in movable_indices[::-1][: assignment.excess_island_count]:
            del assignment.island_indices[index]
            replay_logs[index].roll_back()
            self._unassigned_islands.append(index)
        self._assign_islands()

    def _assign_islands(self) -> None:
        for worker, assignment in self._assignments.items():
            while self._unassigned_islands and assignment.excess_island_count < 0:
                self._pending_workers[worker] = None
                index = self._unassigned_islands.pop()
                assignment.island_indices[index] = None
                if assignment.loaded_indices:
                    assignment.loaded_indices.discard(index)  # The worker may have a stale copy of it.

    def _send_request(
        self, worker: WorkerHandle, assignment: WorkerAssignment, can_advance: bool, should_snapshot: bool
    ) -> None:
        replay_logs = {index: self._replay_logs[index] for index in assignment.island_indices}
        loaded_indices = assignment.loaded_indices or set()
        tasks = {index: log.get_pending_tasks() for index, log in replay_logs.items() if can_advance and log.has_work}
        added_islands = {index: log.snapshot for index, log in replay_logs.items() if index not in loaded_indices}
        should_snapshot |= assignment.excess_island_count > 0
        should_snapshot = should_snapshot and not all(log.is_saved for log in replay_logs.values())
        if should_snapshot and not any(log.is_behind for log in replay_logs.values()):
            tasks = {}  # The worker then returns its snapshots immediately.
        elif not (tasks or (added_islands and can_advance)):
            return
        removed_islands = [index for index in loaded_indices if index not in replay_logs]
        round_spec = self._pickled_spec if assignment.loaded_indices is None else None
        request = AdvanceRequest(
            round_spec, removed_islands, added_islands, tasks, should_snapshot, self._recorder.is_enabled
        )
        assignment.loaded_indices = set(replay_logs)
        callback = partial(self._handle_response, worker)
        self._worker_group.actor_pool.send_request(worker, callback, "advance_islands", request)

    def _handle_response(self, worker: WorkerHandle, response: AdvanceResponse | RemoteError | WorkerFailure) -> None:
        if isinstance(response, WorkerFailure):
            self._handle_failure(worker, response)
        elif isinstance(response, RemoteError):
            self._worker_group.defer_error(response.to_exception())
            self._unassign_worker(worker)
        else:
            self._pending_workers[worker] = None
            self._record_response(worker, self._assignments[worker], response)

    def _record_response(self, worker: WorkerHandle, assignment: WorkerAssignment, response: AdvanceResponse) -> None:
        self._recorder.record_remote_results(response.recorded_results)
        for index, (completed_task_count, status) in response.statuses.items():
            replay_log = self._replay_logs[index]
            assignment.sample_evaluation_count += status.evaluation_count - max(0, replay_log.position.evaluation_count)
            replay_log.record_status(completed_task_count, status)
        for index in response.snapshots.keys() & assignment.island_indices.keys():
            self._replay_logs[index].save_snapshot(response.snapshots[index])
        self._worker_group.record_timing(worker, response.timing)
        assignment.sample_seconds += response.timing.compute_seconds if response.statuses else 0.0
        has_sample = assignment.sample_seconds >= _MIN_SAMPLE_SECONDS and assignment.sample_evaluation_count > 0
        if has_sample and self._is_homogeneous:  # The times of different algorithms are not comparable.
            seconds = assignment.sample_seconds / assignment.sample_evaluation_count
            assignment.seconds_per_evaluation = (seconds + (assignment.seconds_per_evaluation or seconds)) / 2
            assignment.measurement_time = time.monotonic()
            assignment.sample_seconds, assignment.sample_evaluation_count = 0.0, 0
        if response.error is not None:
            self._worker_group.defer_error(response.error.to_exception())

    def _unassign_worker(self, worker: WorkerHandle) -> tuple[list[int], int]:
        """Roll back the worker's islands. Return their indices and the number of evaluations to replay."""
        indices = list(self._assignments.pop(worker, WorkerAssignment()).island_indices)
        self._unassigned_islands += indices
        return indices, sum(self._replay_logs[index].roll_back() for index in indices)

    def _handle_failure(self, worker: WorkerHandle, failure: WorkerFailure) -> None:
        indices, replayed_count = self._unassign_worker(worker)
        if not indices:
            return
        subject = f"Island {indices[0]} was" if len(indices) == 1 else f"Its {len(indices)} islands were"
        description = f"{failure.value}. {subject} reassigned, replaying {replayed_count:,} evaluations"
        self._worker_group.record_fault(worker, description, replayed_count)
        if failure is not WorkerFailure.CRASHED:
            return
        for index in indices:
            replay_log, (last_position, crash_count) = self._replay_logs[index], self._crashes[index]
            crash_count = crash_count + 1 if last_position == replay_log.furthest_position else 1
            self._crashes[index] = (replay_log.furthest_position, crash_count)
            self.needs_crash_isolation |= replay_log.has_work and crash_count >= _MAX_CRASHES_PER_POSITION
