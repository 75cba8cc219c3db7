"""Dispatch chunks of candidates to idle workers, enforce `timeout`, and isolate genomes that crash a worker."""

from __future__ import annotations

import math
import time
from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from raypga.backends.ray.actor_pool import WorkerFailure, WorkerHandle
from raypga.backends.ray.load_balancing import DurationEstimator, compute_wave_size
from raypga.backends.ray.messages import EvaluateResponse, RemoteError
from raypga.backends.ray.worker import MAX_CALL_SECONDS
from raypga.backends.ray.worker_group import WorkerGroup
from raypga.core.batch import EvaluationBatch, EvaluationDetails, EvaluationResult
from raypga.errors import EvaluationError
from raypga.evaluation.recorder import Recorder
from raypga.evaluation.spec import EvaluationSpec
from raypga.formatting import format_value
from raypga.planning.plan import ClusterProfile

_MIN_TIMED_SECONDS = 0.01  # A cheap function can be timed only over many calls together.
_FIRST_RESPONSE_SECONDS = 0.05  # How long the other workers wait for a first estimate of the duration.
_RESPONSE_SECONDS = 0.2  # Added to the timeout, for the response to arrive.
_FIRST_CALL_SECONDS = 2.0  # Added to the timeout, for what the function imports or compiles in its first call.
_MAX_CRASHES_PER_GENOME = 3
_RETRY_CHUNK_COUNT = 32  # A chunk whose worker crashed or hung is split into this many.
_SINGLE_DISPATCH_COUNT = 1000  # Genomes sent singly after a kill, since a restart costs as much as that many messages.


class _Chunk(NamedTuple):
    """A range of rows of a batch."""

    batch: EvaluationBatch
    start: int
    stop: int
    crash_count: int = 0

    @property
    def row_count(self) -> int:
        return self.stop - self.start


class RayExecutor:
    """An `Executor` on the workers of a `WorkerGroup`."""

    def __init__(self, workers: WorkerGroup, evaluation_spec: EvaluationSpec, recorder: Recorder) -> None:
        self.duration_estimator, self.cluster_profile = DurationEstimator(), ClusterProfile(1)
        self.poison_genomes: set[bytes] = set()
        self._workers, self._spec, self._recorder = workers, evaluation_spec, recorder
        self._queue: deque[_Chunk] = deque()
        self._queued_count = 0
        self._in_flight: dict[WorkerHandle, tuple[_Chunk | None, float]] = {}  # With deadlines. None: cancelled.
        self._results: list[EvaluationResult] = []  # Not yet recorded.
        self._known_results: list[EvaluationResult] = []
        self._warm_workers: set[WorkerHandle] = set()
        self._wave = (0, 0)  # How many more chunks get one size, and that size.
        self._single_dispatch_count = 0

    @property
    def is_idle(self) -> bool:
        return not (self._in_flight or self._queue)

    def count_unfinished(self) -> int:
        return self._queued_count + sum(chunk.row_count for chunk, _ in self._in_flight.values() if chunk)

    def submit_batch(self, batch: EvaluationBatch) -> None:
        known_results, batches = self._recorder.split_batch(batch)
        self._known_results += known_results
        self._queue += [_Chunk(item, 0, len(item.genomes)) for item in batches]
        self._queued_count += sum(len(item.genomes) for item in batches)
        self._wave = (0, 0)

    def poll_results(self, timeout_seconds: float) -> list[EvaluationResult]:
        """Wait for one event at most. An error from a worker is left in the `WorkerGroup`."""
        self.dispatch_chunks()
        pool = self._workers.actor_pool
        if not (self._results or self._known_results):
            pool.process_event(timeout_seconds)
        while self._results and pool.has_events and math.isfinite(self._recorder.max_unrecorded_seconds):
            pool.process_event(0.0)  # One write to the journal then covers them all.
        return self.pop_results()

    def pop_results(self) -> list[EvaluationResult]:
        results = self._known_results + (self._recorder.record_results(self._results) if self._results else [])
        self._known_results, self._results = [], []
        return results

    def cancel_pending(self) -> None:
        self._in_flight = {worker: (None, deadline) for worker, (_, deadline) in self._in_flight.items()}
        self._queue.clear()
        self._recorder.cancel_duplicates()
        self._queued_count, self._results, self._known_results = 0, [], []

    def dispatch_chunks(self) -> None:
        if self._spec.timeout is not None:
            self._terminate_overdue_calls()
        if not self._queue:
            return
        workers = self._workers.get_active_workers()
        self._workers.metrics.worker_count = max(1, len(workers))
        for worker in workers:
            if worker.call_start_time is None and not (self._queue and self._send_chunk(worker, len(workers))):
                return

    def _compute_chunk_size(self, worker_count: int, batch: EvaluationBatch) -> int:
        estimator, is_vectorized = self.duration_estimator, self._spec.problem.vectorized
        if is_vectorized and batch.is_timed:  # One worker compares calls of different sizes.
            return len(batch.genomes)
        if not estimator.has_estimate:
            first_call_time = min((worker.call_start_time or math.inf for worker in self._in_flight), default=-math.inf)
            return int(time.monotonic() > first_call_time + _FIRST_RESPONSE_SECONDS)
        if estimator.mean_seconds >= self._recorder.max_unrecorded_seconds and not is_vectorized:
            return 1
        if self._single_dispatch_count > 0:
            self._single_dispatch_count -= 1
            return 1
        _, t_c, t_message, _ = self.cluster_profile
        remaining_count, size = self._wave
        if is_vectorized:  # Each further chunk would pay the fixed cost of a call.
            return math.ceil(self._queued_count / max(1, worker_count - len(self._in_flight)))
        if not remaining_count:
            wave_seconds = max(t_c + (worker_count - 1) * t_message, estimator.overhead_seconds)
            remaining_count, size = (
                worker_count,
                compute_wave_size(
                    self._queued_count, worker_count, estimator.mean_seconds, estimator.relative_error, wave_seconds
                ),
            )
        self._wave = (remaining_count - 1, size)
        # A chunk must outweigh its message.
        min_seconds = _MIN_TIMED_SECONDS if batch.is_timed else t_message * (worker_count - 1) ** 0.5
        min_size, max_size = min_seconds / estimator.mean_seconds, MAX_CALL_SECONDS / estimator.mean_seconds
        return max(1, int(1e-9 + (max_size if worker_count == 1 else min(max(size, min_size), max_size))))

    def _send_chunk(self, worker: WorkerHandle, worker_count: int) -> bool:
        """Return False if dispatching has to wait."""
        chunk = self._queue[0]
        row_count = min(self._compute_chunk_size(worker_count, chunk.batch), chunk.row_count)
        if not row_count:
            return False
        self._queue.popleft()
        self._queued_count -= row_count
        if row_count < chunk.row_count:
            self._queue.appendleft(chunk._replace(start=chunk.start + row_count))
            chunk = chunk._replace(stop=chunk.start + row_count)
        if row_count == 1 and chunk.batch.genomes[chunk.start].tobytes() in self.poison_genomes:
            self._record_failure(chunk, worker, WorkerFailure.CRASHED)
            return True
        # A slow worker returns the rows that it has not started once that is worth another round trip.
        estimator = self.duration_estimator
        expected_seconds = 0.005 + 2 * estimator.overhead_seconds + 1.2 * row_count * estimator.mean_seconds
        max_seconds = min(MAX_CALL_SECONDS, expected_seconds) if row_count > 1 else 0.0
        deadline = time.monotonic() + max_seconds + (self._spec.timeout or math.inf) + _RESPONSE_SECONDS
        self._in_flight[worker] = (chunk, deadline + _FIRST_CALL_SECONDS * (worker not in self._warm_workers))
        batch = chunk.batch.slice_rows(chunk.start, chunk.stop)
        on_response = partial(self._handle_response, worker, send_time=time.monotonic())
        self._workers.actor_pool.send_request(worker, on_response, "evaluate_batch", batch, max_seconds)
        return True

    def _requeue_chunk(self, chunk: _Chunk, part_count: int = 1) -> None:
        step = math.ceil(chunk.row_count / part_count)
        for start in reversed(range(chunk.start, chunk.stop, step)):
            self._queue.appendleft(chunk._replace(start=start, stop=min(start + step, chunk.stop)))
        self._queued_count += chunk.row_count

    def _handle_response(
        self, worker: WorkerHandle, response: EvaluateResponse | RemoteError | WorkerFailure, send_time: float = 0.0
    ) -> None:
        chunk, _ = self._in_flight.pop(worker)
        if isinstance(response, WorkerFailure):
            self._warm_workers.discard(worker)
        if chunk is None:
            return
        if isinstance(response, WorkerFailure):
            self._handle_worker_failure(worker, chunk, response)
        elif isinstance(response, RemoteError):
            self._workers.defer_error(response.to_exception())
        else:
            self._warm_workers.add(worker)
            self.duration_estimator.record_overhead(time.monotonic() - send_time - sum(response.timing))
            self._workers.record_timing(worker, response.timing)
            self._record_response(chunk, response)

    def _record_response(self, chunk: _Chunk, response: EvaluateResponse) -> None:
        row_count = len(response.scores)
        if response.error is not None:
            self._workers.defer_error(response.error.to_exception())
        elif row_count < chunk.row_count:
            self._requeue_chunk(chunk._replace(start=chunk.start + row_count))
        if not row_count:
            self._workers.metrics.replayed_count += response.replayed_count
            return
        self.duration_estimator.record_duration(response.timing.compute_seconds, row_count)
        genomes = chunk.batch.genomes[chunk.start :][:row_count] if response.genomes is None else response.genomes
        first_id = chunk.batch.first_id.add_offset(chunk.start)
        self._results.append(
            EvaluationResult(
                first_id,
                genomes,
                response.scores,
                response.evaluation_seconds,
                response.replayed_count,
                response.details,
            )
        )

    def _handle_worker_failure(self, worker: WorkerHandle, chunk: _Chunk, failure: WorkerFailure) -> None:
        row_count, crash_count = chunk.row_count, chunk.crash_count + (failure is WorkerFailure.CRASHED)
        # Workers also die for other reasons. Once one genome is known to crash them, fewer crashes suffice.
        if row_count > 1 or crash_count < _MAX_CRASHES_PER_GENOME - bool(self.poison_genomes):
            subject = f"{row_count:,} evaluations were" if row_count > 1 else "One evaluation was"
            self._workers.record_fault(worker, f"{failure.value}. {subject} repeated elsewhere", row_count)
            crash_count = crash_count if row_count == 1 else min(crash_count, 1)
            self._requeue_chunk(chunk._replace(crash_count=crash_count), _RETRY_CHUNK_COUNT)
            return
        x = self._decode_genome(chunk)
        if self._spec.on_error == "raise":
            message = (
                f"{self._spec.problem.name} ended its process {crash_count} times at x = {format_value(x)}. "
                'With on_error="worst", such a genome ranks last and the run continues.'
            )
            self._workers.defer_error(EvaluationError(message, x))
            return
        self._workers.record_fault(worker, f"died again at x = {format_value(x)}, which ranks last")
        # With operators, the genome that was sent is not the one that crashed.
        self.poison_genomes.add(b"" if self._spec.operators else chunk.batch.genomes[chunk.start].tobytes())
        self._single_dispatch_count = _SINGLE_DISPATCH_COUNT
        self._record_failure(chunk, worker, failure)

    def _terminate_overdue_calls(self) -> None:
        pool, now = self._workers.actor_pool, time.monotonic()
        for worker, (chunk, deadline) in list(self._in_flight.items()):
            if now < deadline or worker.response_future.done():
                continue
            is_responsive = pool.is_responsive(worker)
            failure = WorkerFailure.TIMED_OUT if is_responsive else WorkerFailure.UNRESPONSIVE
            pool.replace_failed_worker(worker, failure)
            if not is_responsive or chunk is None or chunk.row_count > 1:
                self._handle_response(worker, failure)
            else:
                del self._in_flight[worker]
                self._warm_workers.discard(worker)
                self.duration_estimator.record_duration(self._spec.timeout or 0.0, 1)
                x = format_value(self._decode_genome(chunk))
                self._workers.record_fault(worker, f"{failure.value} at x = {x}, which ranks last")
                self._record_failure(chunk, worker, failure)
            self._single_dispatch_count = _SINGLE_DISPATCH_COUNT if is_responsive else 0

    def _record_failure(self, chunk: _Chunk, worker: WorkerHandle, failure: WorkerFailure) -> None:
        batch, estimator = chunk.batch.slice_rows(chunk.start, chunk.stop), self.duration_estimator
        seconds = estimator.mean_seconds if estimator.has_estimate else self._spec.timeout or 1e-3
        scores = np.full((1, 1 + self._spec.problem.objectives), np.nan)
        seconds = self._spec.timeout or seconds if failure is WorkerFailure.TIMED_OUT else seconds
        details = EvaluationDetails(time.time() - seconds, worker.ip_address, {0: failure.value}, {})
        self._results.append(EvaluationResult(batch.first_id, batch.genomes, scores, np.array([seconds]), 0, details))

    def _decode_genome(self, chunk: _Chunk) -> object:
        return self._spec.problem.space.decode(chunk.batch.genomes[chunk.start : chunk.start + 1])[0]
