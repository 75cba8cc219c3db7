"""The base class and helpers of the models that store one population in several partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from raypga.algorithms.base import Algorithm
from raypga.core.deme import ACTIVE, CONVERGENCE_STATUS, GENERATION, LAST_PROGRESS_GENERATION, DemeState
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.errors import UsageError
from raypga.models.base import Model

MAX_PARTITIONS = 10_000


@dataclass(frozen=True, repr=False)
class PartitionedModel(Model):
    """A model whose partitions form one population, so they stagnate and converge together."""

    requires_ga: ClassVar[bool] = True

    def check_algorithms(self, algorithms: Sequence[Algorithm]) -> None:
        from raypga.algorithms.ga import GA

        if [type(algorithm) for algorithm in algorithms] != [GA]:
            raise UsageError(f"{type(self).__name__} takes one GA only; got algorithm={list(algorithms)!r}.")

    def is_globally_converged(self, converged_genomes: Sequence[bytes]) -> bool:
        return len(set(converged_genomes)) == 1


def split_evenly(total: int, partition_count: int) -> list[int]:
    """Split `total` into `partition_count` sizes that differ by at most 1, in descending order."""
    size, remainder = divmod(total, partition_count)
    return [size + 1] * remainder + [size] * (partition_count - remainder)


def select_best(population: Population, count: int = 1) -> Population:
    return population.select_rows(rank_scores(population.scores)[:count])


def synchronize_best(deme: DemeState, best: Population) -> None:
    """Update a partition with the global `best`, so that it counts stagnation from the last global improvement."""
    counters = deme.counters
    if best.scores[0].tolist() < deme.best_score[0].tolist():
        deme.best_genome[:], deme.best_score[:] = best
        counters[LAST_PROGRESS_GENERATION] = counters[GENERATION]
    counters[CONVERGENCE_STATUS] = ACTIVE
