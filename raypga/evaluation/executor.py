"""The `Executor` interface, and the executor that evaluates in this process."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import time
from collections import deque
from collections.abc import Iterator
from time import perf_counter
from typing import Protocol

import numpy as np

from raypga.core.batch import EvaluationBatch, EvaluationDetails, EvaluationResult
from raypga.core.deme import EVALUATED_COUNT, REPLAYED_COUNT, DemeState
from raypga.evaluation.compiled_evaluator import create_evaluation_buffer
from raypga.evaluation.python_evaluator import Evaluator
from raypga.evaluation.recorder import Recorder, ResultBuffer
from raypga.evaluation.spec import EvaluationSpec
from raypga.evaluation.stopwatch import Stopwatch, estimate_row_seconds
from raypga.jit.events import get_time_excluding_compilation

_CHEAP_SECONDS = 1e-4
_MIN_SINGLY_TIMED_SECONDS = 1e-3  # Timing each row of a record costs about 30 microseconds.


class Executor(Protocol):
    """Evaluates batches, in this process or on workers."""

    def submit_batch(self, batch: EvaluationBatch) -> None:
        """Queue a batch and return at once."""

    def poll_results(self, timeout_seconds: float) -> list[EvaluationResult]:
        """Work for about `timeout_seconds` at most, and return any new results, in any order.

        Raises `EvaluationError` or `KeyboardInterrupt`, after the results that preceded the error were returned.
        """

    def cancel_pending(self) -> None:
        """Drop every queued batch. No result of theirs is returned afterwards."""


class InlineExecutor:
    def __init__(self, evaluation_spec: EvaluationSpec, recorder: Recorder | None = None) -> None:
        self.evaluator, self.recorder = Evaluator(evaluation_spec), recorder or ResultBuffer()
        self._spec = evaluation_spec
        self._queue: deque[EvaluationBatch] = deque()
        self._known_results: list[EvaluationResult] = []
        self._deferred_error: BaseException | None = None
        self._is_warm = False

    def submit_batch(self, batch: EvaluationBatch) -> None:
        known_results, batches = self.recorder.split_batch(batch)
        self._known_results += known_results
        self._queue += batches

    def poll_results(self, timeout_seconds: float) -> list[EvaluationResult]:
        return self._evaluate_next_batch(perf_counter() + timeout_seconds, is_interruptible=True)

    def _evaluate_next_batch(self, deadline: float, is_interruptible: bool) -> list[EvaluationResult]:
        results, self._known_results = self._known_results, []
        if self._queue and self._deferred_error is None and not results:
            batches = self._pop_batches()
            deadline = min(deadline, perf_counter() + self.recorder.max_unrecorded_seconds)
            result, self._deferred_error = self.evaluate_batch(
                _join_batches(batches), deadline, is_interruptible=is_interruptible
            )
            parts = _split_result(result, batches)
            for batch, part in zip(batches[::-1], parts[::-1], strict=True):
                if len(part.scores) < len(batch.genomes):
                    self._queue.appendleft(batch.slice_rows(len(part.scores), len(batch.genomes)))
            parts = [part for part in parts if len(part.scores)]
            results = self.recorder.record_results(parts) if parts else []
        if not results and (error := self._deferred_error) is not None:
            self.cancel_pending()
            raise error
        return results

    @property
    def can_join_batches(self) -> bool:
        """Whether one call of the fitness can evaluate the batches of several islands."""
        spec = self._spec
        return spec.problem.vectorized and not (spec.has_call_context or spec.operators)

    def _pop_batches(self) -> list[EvaluationBatch]:
        batches = [self._queue.popleft()]
        while self._queue and self.can_join_batches and not (batches[0].is_timed or self._queue[0].is_timed):
            batches.append(self._queue.popleft())
        return batches

    def cancel_pending(self) -> None:
        self._queue.clear()
        self.recorder.cancel_duplicates()
        self._known_results, self._deferred_error = [], None

    def close(self) -> None:
        self.evaluator.kernel_thread.close()

    def evaluate_batch(
        self, batch: EvaluationBatch, deadline: float = math.inf, *, is_interruptible: bool = True
    ) -> tuple[EvaluationResult, BaseException | None]:
        """Evaluate rows in order until the deadline or an error. Return their result, and that error.

        Pass `is_interruptible=False` from a task that already runs within `Evaluator.run_interruptibly`.
        """
        buffer = create_evaluation_buffer(batch.genomes, self._spec.problem.objectives, batch.operator_inputs)
        seconds, error = np.zeros(len(batch.genomes)), None
        has_timeout = self._spec.timeout is not None and not self._spec.problem.vectorized
        details = EvaluationDetails(time.time(), _get_worker_name(os.getpid()), {}, {}) if batch.is_recorded else None

        def evaluate_rows() -> None:
            if has_timeout:
                self._evaluate_with_timeout(batch, buffer, seconds, deadline)
            elif batch.is_timed:
                self._evaluate_and_time(batch, buffer, seconds, deadline)
            elif batch.is_recorded:
                self._evaluate_for_record(batch, buffer, seconds, deadline)
            else:
                self._evaluate_rows(batch, buffer, len(seconds), deadline)

        self.evaluator.details = details
        try:
            if is_interruptible:
                self.evaluator.run_interruptibly(evaluate_rows, math.inf if has_timeout else deadline)
            else:
                evaluate_rows()
        except (Exception, KeyboardInterrupt) as raised:
            error = raised
        self.evaluator.details = None
        rows, replayed_count = slice(buffer.counters[EVALUATED_COUNT]), int(buffer.counters[REPLAYED_COUNT])
        timings = seconds[rows] if batch.is_timed or batch.is_recorded else None
        genomes, scores = buffer.candidates[rows], buffer.candidate_scores[rows]
        details = details and details.select_rows(0, len(scores))
        return EvaluationResult(batch.first_id, genomes, scores, timings, replayed_count, details), error

    def _evaluate_rows(self, batch: EvaluationBatch, buffer: DemeState, stop_row: int, deadline: float) -> None:
        """Evaluate up to `stop_row`, or until the deadline. Each call of `f` gets its own `rng` and directory."""
        if not self._spec.has_call_context:
            self.evaluator.evaluate_candidates(buffer, stop_row, deadline)
            return
        while (row := int(buffer.counters[EVALUATED_COUNT])) < stop_row:
            end_row, replicate_index = row + 1, batch.get_replicate_index(row)
            while self._spec.problem.vectorized and end_row < stop_row:
                if batch.get_replicate_index(end_row) != replicate_index:
                    break
                end_row += 1
            self.evaluator.replicate_index = replicate_index
            with self._enter_directory(range(row, end_row)):
                self.evaluator.evaluate_candidates(buffer, end_row)
            if perf_counter() > deadline:
                return

    @contextlib.contextmanager
    def _enter_directory(self, rows: range) -> Iterator[None]:
        if (parent := self._spec.working_directory) is None:
            yield
            return
        import tempfile

        os.makedirs(parent, exist_ok=True)
        directory = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent)
        with contextlib.chdir(directory):
            yield
        for row in rows:
            self.evaluator.add_extras(row, {"directory": directory})

    def _time_rows(self, batch: EvaluationBatch, buffer: DemeState, stop_row: int, deadline: float) -> float:
        start_time = get_time_excluding_compilation()
        self._evaluate_rows(batch, buffer, stop_row, deadline)
        return get_time_excluding_compilation() - start_time

    def _evaluate_for_record(
        self, batch: EvaluationBatch, buffer: DemeState, seconds: np.ndarray, deadline: float
    ) -> None:
        """The rows of a vectorized or cheap function share their time equally."""
        is_grouped = self._spec.problem.vectorized
        while (first := buffer.counters[EVALUATED_COUNT]) < len(seconds):
            elapsed_seconds = self._time_rows(batch, buffer, len(seconds) if is_grouped else first + 1, deadline)
            row_count = buffer.counters[EVALUATED_COUNT] - first
            seconds[first : first + row_count] = elapsed_seconds / max(row_count, 1)
            is_grouped = is_grouped or (
                elapsed_seconds < _MIN_SINGLY_TIMED_SECONDS and np.isfinite(buffer.scores[first, 1])
            )
            if perf_counter() > deadline or not row_count:
                return

    def _evaluate_and_time(
        self, batch: EvaluationBatch, buffer: DemeState, seconds: np.ndarray, deadline: float
    ) -> None:
        """Time rows singly until they prove cheap, and the rest in two groups, so that one pause cannot affect all.

        For a vectorized function, the first two rows get the time of a call, and the others the time that a row adds.
        """
        if is_vectorized := self._spec.problem.vectorized:
            deadline = math.inf
        while (first := buffer.counters[EVALUATED_COUNT]) < len(seconds):
            if 2 <= first < len(seconds) - 1 and (is_vectorized or seconds[first - 1] < _CHEAP_SECONDS):
                break
            seconds[first] = self._time_calls(batch, buffer, first + 1, deadline)
            if perf_counter() > deadline or buffer.counters[EVALUATED_COUNT] == first:
                return
        else:
            return
        # A call of a cheap compiled or vectorized function is mostly overhead, which cancels in a difference.
        has_overhead = is_vectorized or self.evaluator.compiled is not None
        overhead_seconds, groups = seconds[:first].min() * has_overhead, []
        middle_row = (first + len(seconds) + 1) // 2
        for stop_row in (middle_row, len(seconds)) if len(seconds) - first >= 4 else (len(seconds),):
            start_row = buffer.counters[EVALUATED_COUNT]
            elapsed_seconds = self._time_calls(batch, buffer, stop_row, deadline)
            if (row_count := buffer.counters[EVALUATED_COUNT] - start_row - has_overhead) > 0:
                groups.append((max(elapsed_seconds - overhead_seconds, 0.0), row_count))
            seconds[first - 1 + is_vectorized :] = estimate_row_seconds(groups) if groups else seconds[first - 1]
            if perf_counter() > deadline:
                return

    def _time_calls(self, batch: EvaluationBatch, buffer: DemeState, stop_row: int, deadline: float) -> float:
        previous, self.evaluator.stopwatch = self.evaluator.stopwatch, (stopwatch := Stopwatch())
        try:
            self._evaluate_rows(batch, buffer, stop_row, deadline)
        finally:
            self.evaluator.stopwatch = previous
        return stopwatch.seconds

    def _evaluate_with_timeout(
        self, batch: EvaluationBatch, buffer: DemeState, seconds: np.ndarray, deadline: float
    ) -> None:
        """An evaluation that exceeds `timeout` fails, also if it returns before the driver kills its worker."""
        while (row := int(buffer.counters[EVALUATED_COUNT])) < len(seconds):
            genome = buffer.candidates[row].copy()
            seconds[row] = self._time_rows(batch, buffer, row + 1, math.inf)
            was_warm, self._is_warm = self._is_warm, True
            if seconds[row] > (self._spec.timeout or math.inf):
                buffer.candidates[row], buffer.candidate_scores[row] = genome, np.nan
                if was_warm:
                    self.evaluator.add_error(row, "exceeded the timeout")
                else:  # The first call in a process may include the user's imports, so repeat it.
                    if self.evaluator.details:
                        self.evaluator.details.discard_row(row)
                    buffer.counters[EVALUATED_COUNT] -= 1
                    buffer.counters[REPLAYED_COUNT] += 1
            if perf_counter() > deadline:
                return


def _join_batches(batches: list[EvaluationBatch]) -> EvaluationBatch:
    if len(batches) == 1:
        return batches[0]
    genomes = np.concatenate([batch.genomes for batch in batches])
    return EvaluationBatch(batches[0].first_id, genomes, is_recorded=any(batch.is_recorded for batch in batches))


def _split_result(result: EvaluationResult, batches: list[EvaluationBatch]) -> list[EvaluationResult]:
    """Return each batch's part of the result of their joined rows. The first part counts the replayed rows."""
    if len(batches) == 1:
        return [result]
    parts, start = list[EvaluationResult](), 0
    for batch in batches:
        rows = slice(start, start := start + len(batch.genomes))
        seconds = None if result.seconds is None else result.seconds[rows]
        details = result.details and result.details.select_rows(rows.start, rows.stop)
        replayed_count = 0 if parts else result.replayed_count
        parts.append(
            EvaluationResult(
                batch.first_id, result.genomes[rows], result.scores[rows], seconds, replayed_count, details
            )
        )
    return parts


@functools.cache
def _get_worker_name(process_id: int) -> str:
    import platform

    return f"{platform.node()}:{process_id}"
