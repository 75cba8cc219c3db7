"""The backend that runs the islands in this process: the driver's, or a worker's."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter

from raypga.backends.base import RunMetrics
from raypga.core.batch import EvaluationResult
from raypga.core.deme import BATCH_SIZE, EVALUATED_COUNT
from raypga.core.engine import DONE
from raypga.evaluation.executor import InlineExecutor
from raypga.evaluation.interrupts import allow_interrupt
from raypga.evaluation.recorder import Recorder
from raypga.evaluation.spec import EvaluationSpec
from raypga.jit.events import get_time_excluding_compilation
from raypga.search.island import Island, IslandState, IslandStatus, IslandTask, RoundSpec
from raypga.search.work import HaltedIslands


class InlineBackend(InlineExecutor):
    def __init__(
        self, evaluation_spec: EvaluationSpec, metrics: RunMetrics | None = None, recorder: Recorder | None = None
    ) -> None:
        with allow_interrupt():
            super().__init__(evaluation_spec, recorder)
        self._target, self._metrics = evaluation_spec.target, metrics or RunMetrics()
        self.islands: dict[int, Island] = {}

    @property
    def is_idle(self) -> bool:
        return not self._queue

    def poll_results(self, timeout_seconds: float) -> list[EvaluationResult]:
        start_time = get_time_excluding_compilation()
        try:
            return super().poll_results(timeout_seconds)
        finally:
            self._metrics.compute_seconds += get_time_excluding_compilation() - start_time

    def measure_cluster(self) -> None:
        return None

    def count_available_workers(self) -> int:
        return 1

    def request_first_nodes(self, count_workers: Callable[[int], int]) -> None:
        pass

    def reserve_workers(self, count: int | None) -> int:
        return 1

    def load_round(self, spec: RoundSpec, states: list[IslandState] | None) -> None:
        self.islands = {}
        for index in range(len(spec.round.model.deme_sizes)):
            self.add_island(spec, index, states[index] if states else None)

    def add_island(self, spec: RoundSpec, index: int, state: IslandState | None) -> None:
        self.islands[index] = Island(spec, index, self._target, state)

    def advance_islands(self, tasks: dict[int, IslandTask], timeout_seconds: float) -> dict[int, IslandStatus]:
        def run_tasks() -> dict[int, IslandStatus]:
            if self.can_join_batches and len(tasks) > 1:
                return self._run_together(tasks, deadline)
            statuses = {}
            for index, task in tasks.items():
                island = self.islands[index]
                uses_batches = (
                    island.cache or island.needs_residuals or self.recorder.is_enabled or self._spec.has_call_context
                )
                is_done = (self._run_in_batches if uses_batches else self._run_in_place)(island, task, deadline)
                statuses[index] = island.get_status(task if is_done else None)
                if perf_counter() > deadline:
                    break
            return statuses

        start_time, deadline = get_time_excluding_compilation(), perf_counter() + timeout_seconds
        try:
            return self.evaluator.run_interruptibly(run_tasks, deadline)
        finally:
            self._metrics.compute_seconds += get_time_excluding_compilation() - start_time

    def _run_together(self, tasks: dict[int, IslandTask], deadline: float) -> dict[int, IslandStatus]:
        """Advance the islands in step, so that one vectorized call evaluates a batch of each."""
        statuses, open_tasks = {}, dict(tasks)
        while open_tasks:
            for index, task in list(open_tasks.items()):
                if batch := self.islands[index].request_batch(task):
                    self.submit_batch(batch)
                else:
                    statuses[index] = self.islands[index].get_status(open_tasks.pop(index))
            pending_count = len(open_tasks)
            while pending_count:
                for result in self._evaluate_next_batch(math.inf, is_interruptible=False):
                    pending_count -= self.islands[result.first_id.island_index].record_result(result)
            if perf_counter() > deadline:
                break
        return statuses | {index: self.islands[index].get_status() for index in open_tasks}

    def _run_in_batches(self, island: Island, task: IslandTask, deadline: float) -> bool:
        """Return whether the task is complete."""
        while (batch := island.request_batch(task)) is not None:
            self.submit_batch(batch)
            is_complete = False
            while not is_complete:
                for result in self._evaluate_next_batch(deadline, is_interruptible=False):
                    is_complete = island.record_result(result)
                is_halted = self.evaluator.kernel_thread.pause_flag[0]  # Compiled code then evaluates no further row.
                has_advanced = island.pending_batch and island.pending_batch.evaluated_count  # Later rows are lost.
                if (is_halted or (perf_counter() > deadline and has_advanced)) and self._deferred_error is None:
                    self.cancel_pending()
                    return False
        return True

    def _run_in_place(self, island: Island, task: IslandTask, deadline: float) -> bool:
        """Return whether the task is complete. A compiled evaluator is called from within the engine."""
        deme, evaluator = island.deme, self.evaluator
        limits = island.start_task(task, evaluator.kernel_thread.pause_flag)
        while evaluator.compiled:
            try:
                return island.advance_engine(limits, evaluator.compiled.address, evaluator.compiled.arguments) == DONE
            except Exception as error:
                if deme.counters[EVALUATED_COUNT] == deme.counters[BATCH_SIZE]:
                    raise  # No candidate was being evaluated.
                evaluator.handle_error(deme, error)
        while (stop_row := island.advance_engine(limits)) > DONE:
            evaluator.evaluate_candidates(deme, stop_row, deadline)
            if perf_counter() > deadline:
                return False
        return stop_row == DONE

    def get_island_states(self) -> list[IslandState]:
        return [island.get_state() for island in self.islands.values()]

    def halt_islands(self) -> HaltedIslands:
        self.cancel_pending()
        statuses = {index: island.get_status() for index, island in self.islands.items()}
        return HaltedIslands(statuses, [island.get_state(is_shared=True) for island in self.islands.values()], [])

    def close(self) -> None:
        super().close()
        for island in self.islands.values():
            island.island_algorithm.close()
