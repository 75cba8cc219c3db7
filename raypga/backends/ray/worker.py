"""The request handler of a worker process: it advances the islands that it holds, or evaluates a batch."""

from __future__ import annotations

import pickle
from time import perf_counter

import numpy as np

from raypga.backends.inline import InlineBackend
from raypga.backends.ray.messages import AdvanceRequest, AdvanceResponse, CallTiming, EvaluateResponse, RemoteError
from raypga.core.batch import EvaluationBatch
from raypga.evaluation.recorder import ResultBuffer
from raypga.evaluation.spec import EvaluationSpec
from raypga.jit.events import get_time_excluding_compilation
from raypga.search.island import IslandStatus, IslandTask

MAX_CALL_SECONDS = 0.25  # A worker responds this often, so that a stop is prompt and a slow worker is detected.
# Serializing, sending and storing a snapshot takes about three times as long as serializing it.
# This ratio of work to serialization therefore keeps snapshots near 1.5% of the time.
_WORK_PER_SERIALIZATION = 200
_SERIALIZATION_SECONDS_PER_BYTE = 1e-9
_MAX_SNAPSHOT_CREDITS = 4
_EMPTY_TASK = IslandTask(0, None, 0, 0, 0, 0, 0)


class _CallTimer:
    def __init__(self) -> None:
        self._wall_start, self._compute_start = perf_counter(), get_time_excluding_compilation()

    def get_timing(self) -> CallTiming:
        compute_seconds = get_time_excluding_compilation() - self._compute_start
        return CallTiming(compute_seconds, max(0.0, perf_counter() - self._wall_start - compute_seconds))


class WorkerService:
    def __init__(self, evaluation_spec: EvaluationSpec) -> None:
        self._result_buffer = ResultBuffer()
        self._backend = InlineBackend(evaluation_spec, recorder=self._result_buffer)
        self._serialization_seconds = self._credit_seconds = 0.0
        space = evaluation_spec.problem.space
        space.decode(space.sample_genomes(1, np.random.default_rng(0)))  # Loads its kernels as part of the start-up.

    def __del__(self) -> None:
        if hasattr(self, "_backend"):
            self._backend.close()

    def echo_message(self, message: bytes) -> bytes:
        return message

    def evaluate_batch(self, batch: EvaluationBatch, max_seconds: float) -> EvaluateResponse:
        timer = _CallTimer()
        result, error = self._backend.evaluate_batch(batch, perf_counter() + max_seconds)
        return EvaluateResponse(
            result.scores,
            result.genomes if batch.operator_inputs else None,
            result.seconds,
            result.replayed_count,
            result.details,
            timer.get_timing(),
            None if error is None else RemoteError.from_exception(error),
        )

    def advance_islands(self, request: AdvanceRequest) -> AdvanceResponse:
        timer, islands = _CallTimer(), self._backend.islands
        self._result_buffer.is_enabled, self._result_buffer.results = request.should_record, []
        self._update_islands(request)
        statuses: dict[int, tuple[int, IslandStatus]] = {}
        remote_error = None
        try:
            self._run_tasks(request.tasks, statuses)
        except Exception as error:
            remote_error = RemoteError.from_exception(error)
            statuses |= {i: (statuses[i][0] if i in statuses else 0, islands[i].get_status()) for i in request.tasks}
        timing = timer.get_timing()
        should_snapshot = self._is_snapshot_due(timing.compute_seconds) or request.should_snapshot
        snapshots = self._create_snapshots() if should_snapshot else {}
        return AdvanceResponse(statuses, snapshots, self._result_buffer.results, timing, remote_error)

    def _is_snapshot_due(self, seconds: float) -> bool:
        """Token bucket: each call adds `seconds` of credit. Return True when the credit covers one snapshot.

        Credit saved by long calls keeps the snapshots current in case a later evaluation hangs.
        """
        cost_seconds = max(0.8 * MAX_CALL_SECONDS, _WORK_PER_SERIALIZATION * self._serialization_seconds)
        self._credit_seconds = min(self._credit_seconds + seconds, _MAX_SNAPSHOT_CREDITS * cost_seconds)
        if self._credit_seconds < cost_seconds:
            return False
        self._credit_seconds -= cost_seconds
        return True

    def _update_islands(self, request: AdvanceRequest) -> None:
        islands = self._backend.islands
        if request.round_spec is not None:
            self._round_spec = pickle.loads(request.round_spec)
            islands.clear()
        for index in request.removed_islands:
            del islands[index]
        for index, snapshot in request.added_islands.items():
            self._backend.add_island(self._round_spec, index, pickle.loads(snapshot) if snapshot else None)
        if request.added_islands:  # An estimate, until the first snapshot is timed.
            byte_count = sum(array.nbytes for island in islands.values() for array in island.deme)
            self._serialization_seconds = byte_count * _SERIALIZATION_SECONDS_PER_BYTE
        if request.added_islands and not request.tasks:  # Compile the kernels now, as part of the start-up.
            self._backend.advance_islands(dict.fromkeys(request.added_islands, _EMPTY_TASK), MAX_CALL_SECONDS)

    def _run_tasks(self, queues: dict[int, list[IslandTask]], statuses: dict[int, tuple[int, IslandStatus]]) -> None:
        """Fill `statuses` with each island's count of completed tasks and its latest status."""
        deadline, position = perf_counter() + MAX_CALL_SECONDS, 0
        tasks = {index: queue[0] for index, queue in queues.items()}
        while tasks and (remaining_seconds := deadline - perf_counter()) > 0:
            latest = self._backend.advance_islands(tasks, remaining_seconds)
            statuses.update((index, (position + status.is_done, status)) for index, status in latest.items())
            position += 1
            tasks = {i: queues[i][position] for i, s in latest.items() if s.is_done and position < len(queues[i])}

    def _create_snapshots(self) -> dict[int, bytes]:
        start_time, islands = perf_counter(), self._backend.islands
        snapshots = {index: pickle.dumps(island.get_state(is_shared=True), 5) for index, island in islands.items()}
        self._serialization_seconds = perf_counter() - start_time
        return snapshots
