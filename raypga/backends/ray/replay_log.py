"""The driver's record of an island, from which any process can rebuild it exactly."""

from __future__ import annotations

from typing import NamedTuple

from raypga.search.island import IslandStatus, IslandTask


class Position(NamedTuple):
    """An island's progress in the round. Later positions compare greater."""

    completed_task_count: int
    evaluation_count: int
    generation: int


INITIAL_POSITION = Position(0, -1, -1)


class ReplayLog:
    """An island's last snapshot and the tasks since. Islands are deterministic, so a replay gives the same state."""

    def __init__(self, snapshot: bytes | None) -> None:
        self.snapshot = snapshot  # None if the island is created from the round's seed.
        self.unread_status: IslandStatus | None = None  # Not yet returned by `pop_status`.
        self.position = self._snapshot_position = INITIAL_POSITION
        self.furthest_position = INITIAL_POSITION  # Greater than `position` during a replay.
        self._tasks: list[IslandTask] = []  # Since the snapshot.
        self._epoch = -1  # The last epoch that the island is known to have entered.
        self._has_open_task = False  # Whether the caller is still waiting for the last task's final status.

    def append_task(self, task: IslandTask) -> None:
        """Ignore repetitions: the caller resubmits a task until it has received a status with `is_done`."""
        if not self._has_open_task:
            self._tasks.append(task)
            self._has_open_task = True

    @property
    def _next_task_index(self) -> int:
        return self.position.completed_task_count - self._snapshot_position.completed_task_count

    @property
    def has_work(self) -> bool:
        return self._next_task_index < len(self._tasks)

    @property
    def is_behind(self) -> bool:
        return self.position < self.furthest_position

    @property
    def is_saved(self) -> bool:
        return self._snapshot_position >= self.furthest_position

    def get_pending_tasks(self) -> list[IslandTask]:
        """Return the incomplete tasks, without the immigrants that the island has already received."""
        tasks, epoch = self._tasks[self._next_task_index :], self._epoch
        for index, task in enumerate(tasks):
            if task.epoch <= epoch and task.immigrants is not None:
                tasks[index] = task._replace(immigrants=None)
            epoch = task.epoch
        return tasks

    def record_status(self, completed_task_count: int, status: IslandStatus) -> None:
        """Record that the island has completed `completed_task_count` more tasks and now has `status`."""
        total_count = self.position.completed_task_count + completed_task_count
        self.position = Position(total_count, status.evaluation_count, status.generation)
        if status.is_done:
            self._epoch = self._tasks[self._next_task_index - 1].epoch
        if self.position > self.furthest_position:
            self.furthest_position, self.unread_status = self.position, status

    def pop_status(self) -> IslandStatus | None:
        status, self.unread_status = self.unread_status, None
        if status is not None and status.is_done:
            self._has_open_task = False
        return status

    def save_snapshot(self, snapshot: bytes | None) -> None:
        """Store a snapshot of the current position, and discard the tasks that precede it."""
        del self._tasks[: self._next_task_index]
        self.snapshot, self._snapshot_position = snapshot, self.position

    def roll_back(self) -> int:
        """Return to the snapshot's position. Return the number of evaluations that must be replayed."""
        replayed_count = max(0, self.position.evaluation_count) - max(0, self._snapshot_position.evaluation_count)
        self.position, self._epoch = self._snapshot_position, -1
        return replayed_count
