"""The `Backend` interface, its options, and the metrics that it records."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from raypga.evaluation.executor import Executor
from raypga.planning.plan import ClusterProfile
from raypga.search.island import IslandState, IslandStatus, IslandTask, RoundSpec
from raypga.search.work import HaltedIslands


@dataclass(frozen=True)
class ExecutionOptions:
    """Where a run may execute. None of it changes the answer for a given plan."""

    backend: str = "auto"
    max_workers: int | None = None
    address: str | None = None
    resources: dict[str, float] | None = None
    should_record: bool | None = None


@dataclass
class RunMetrics:
    """One instance serves a whole run, across backends."""

    startup_seconds: float = 0.0  # Waiting for Ray and its workers to start and compile.
    compute_seconds: float = 0.0  # The mean busy time of the workers. The rest of the time counts as communication.
    replayed_count: int = 0  # Evaluations repeated after a fault or for a check.
    worker_count: int = 1  # Currently in use.
    predicted_seconds: float | None = None  # A stream's revision of the plan's prediction.
    faults: list[str] = field(default_factory=list)  # One sentence each: what was lost and what was repeated.


class Backend(Executor, Protocol):
    """An executor that also holds the islands of a round.

    Any method may raise `EvaluationError` or `KeyboardInterrupt`; `halt_islands` still works afterwards.
    """

    @property
    def is_idle(self) -> bool:
        """Whether no batch is queued or being evaluated, not even a cancelled one."""

    def measure_cluster(self) -> ClusterProfile | None:
        """Return the most workers that the cluster can offer and the measured message costs, or None inline."""

    def count_available_workers(self) -> int:
        """Return the most workers that the cluster can offer, without waiting for any."""

    def request_first_nodes(self, count_workers: Callable[[int], int]) -> None:
        """If no live node can hold a worker, request `count_workers(capacity)` of them at once."""

    def reserve_workers(self, count: int | None) -> int:
        """For a stream: request `count` workers, or those that fit on the live nodes. Return how many are ready."""

    def load_round(self, spec: RoundSpec, states: list[IslandState] | None) -> None:
        """Replace the islands with those of a round: new ones, or from their states."""

    def advance_islands(self, tasks: dict[int, IslandTask], timeout_seconds: float) -> dict[int, IslandStatus]:
        """Work on the tasks for about `timeout_seconds` at most, and return any new statuses, by island index.

        Pass a task again until its island's status `is_done`.
        """

    def get_island_states(self) -> list[IslandState] | None:
        """Return every island's state, at or after its last status."""

    def halt_islands(self) -> HaltedIslands:
        """Stop all work within a second. Batches can be submitted again afterwards."""

    def close(self) -> None: ...
