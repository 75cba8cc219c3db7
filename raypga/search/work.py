"""What the coordinator asks of its driver, beside evaluation batches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.core.batch import EvaluationBatch, EvaluationResult
from raypga.core.population import Population
from raypga.search.island import IslandState, IslandStatus, IslandTask, RoundSpec


class CreatePlan(NamedTuple):
    """The pilot is evaluated. Respond with a `Plan` that has the costs, or with the user's."""

    evaluation_seconds: np.ndarray
    pilot_size: int


class LoadRound(NamedTuple):
    """Replace the islands with those of a round: new ones, or from their states."""

    spec: RoundSpec
    states: list[IslandState] | None


class AdvanceIslands(NamedTuple):
    """Run the tasks, by island index. `Coordinator.record_status` removes each task that is done."""

    tasks: dict[int, IslandTask]


class CollectStates(NamedTuple):
    """Respond with every island's state."""


class EndSlice(NamedTuple):
    """A point that the plan fixes, for the user's callback. Respond with true to stop the run."""


class ReportNoise(NamedTuple):
    """New scores contradict those of the best genome. The driver may know another cause than noise."""

    best: Population
    new_scores: np.ndarray


class HaltIslands(NamedTuple):
    """The run has stopped. Respond with `HaltedIslands`."""


class HaltedIslands(NamedTuple):
    statuses: dict[int, IslandStatus]
    states: list[IslandState] | None  # None if a worker could not provide them.
    unrecorded_results: list[EvaluationResult]  # Completed, but in no status.


Work = EvaluationBatch | CreatePlan | LoadRound | AdvanceIslands | CollectStates | EndSlice | ReportNoise | HaltIslands
