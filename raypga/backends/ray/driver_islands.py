"""Islands that run in the driver and send their candidates to the executor."""

from __future__ import annotations

import pickle

from raypga.backends.ray.executor import RayExecutor
from raypga.backends.ray.replay_log import ReplayLog
from raypga.core.batch import EvaluationResult
from raypga.search.island import Island, RoundSpec


class DriverIslands:
    """They start from the replay logs, so they can take over from `RemoteIslands` in the middle of a round."""

    def __init__(self, executor: RayExecutor, spec: RoundSpec, target: float, replay_logs: list[ReplayLog]) -> None:
        self._executor, self._replay_logs = executor, replay_logs
        self.islands = [
            Island(spec, index, target, pickle.loads(replay_log.snapshot) if replay_log.snapshot else None)
            for index, replay_log in enumerate(replay_logs)
        ]
        self._busy_indices: set[int] = set()  # With a batch at the executor.
        self._changed_indices: set[int] = set()  # Since their last status.
        self._pending_indices = list(range(len(replay_logs)))  # Those that may have a batch to submit.

    def mark_all_pending(self) -> None:
        self._pending_indices = [index for index in range(len(self.islands)) if index not in self._busy_indices]

    def dispatch_tasks(self) -> None:
        while self._pending_indices:
            self._submit_next_batch(self._pending_indices.pop())

    def _submit_next_batch(self, index: int) -> None:
        replay_log, island = self._replay_logs[index], self.islands[index]
        for task in replay_log.get_pending_tasks():
            if (batch := island.request_batch(task)) is not None:
                self._busy_indices.add(index)
                self._executor.submit_batch(batch)
                return
            replay_log.record_status(1, island.get_status(task))
            replay_log.save_snapshot(None)
            self._changed_indices.discard(index)

    def record_result(self, result: EvaluationResult) -> None:
        index = result.first_id.island_index
        self._changed_indices.add(index)
        if self.islands[index].record_result(result):
            self._busy_indices.remove(index)
            self._pending_indices.append(index)

    def record_statuses(self) -> None:
        """Record the progress of the islands that are in the middle of a task."""
        for index in self._changed_indices:
            self._replay_logs[index].record_status(0, self.islands[index].get_status())
        self._changed_indices.clear()

    def get_out_of_order_results(self) -> list[EvaluationResult]:
        return [result for island in self.islands for result in island.get_out_of_order_results()]
