"""The distributed panmictic GA of Cantú-Paz and Goldberg: one population, shuffled among its partitions.

With tournament size s, a generation consists of s + 1 shuffles. After each of the first s, every partition runs one
pass of tournaments on the individuals that it received. The last shuffle distributes the winners, which each partition
then recombines and mutates locally.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.panmictic_ga import PanmicticState, ask, tell
from raypga.core.deme import EPOCH, DemeState
from raypga.core.engine import NO_LIMIT, BoundAlgorithm, IslandAlgorithm, bind_algorithm
from raypga.core.population import Population
from raypga.errors import UsageError
from raypga.models.partitioned import MAX_PARTITIONS, PartitionedModel, select_best, split_evenly, synchronize_best
from raypga.operators.selection import select_by_tournament
from raypga.validation import check_integer


@dataclass(frozen=True, repr=False)
class Panmictic(PartitionedModel):
    """One population in several partitions, each of which runs selection, variation and evaluation.

    The results have the same distribution as those of the serial GA. Use it if both the fitness and the operators cost
    more than a message. If only the fitness does, `MasterSlave` sends fewer messages.

    Parameters
    ----------
    population, parts
        The total population size, and the number of partitions.
    tournament, elite
        The GA's parameters of the same names. The planner copies them to the model.
    """

    population: int | None = None
    parts: int | None = None
    tournament: int | None = None
    elite: int | None = None

    def __post_init__(self) -> None:
        valid_ranges = {"population": (2, 2**31 - 2), "parts": (1, MAX_PARTITIONS), "tournament": (1,), "elite": (0,)}
        for name, bounds in valid_ranges.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_integer(name, getattr(self, name), *bounds))

    @property
    def has_fixed_size(self) -> bool:
        return self.population is not None

    def resolve_defaults(self, size: int, worker_count: int, algorithm: Any, problem_info: ProblemInfo) -> Self:
        for name in ("tournament", "elite"):
            if getattr(self, name) not in (None, getattr(algorithm, name)):
                argument = f"{name}={getattr(self, name)}"
                raise UsageError(f"Panmictic({argument}) differs from the algorithm's {name}. Use GA({argument}).")
        min_partition_size = _get_min_partition_size(algorithm.tournament)
        population = self.population or max(size, min_partition_size * (self.parts or 1))
        parts = self.parts or max(1, min(worker_count, population // min_partition_size, MAX_PARTITIONS))
        min_population = max(algorithm.create_profile(problem_info).min_population_size, min_partition_size * parts)
        if population < min_population:
            raise UsageError(
                f"population={population} is too small for parts={parts} with {algorithm!r}. "
                f"Use a population of at least {min_population}."
            )
        return replace(self, population=population, parts=parts, tournament=algorithm.tournament, elite=algorithm.elite)

    @cached_property
    def deme_sizes(self) -> tuple[int, ...]:
        """Multiples of the tournament size, and of 2 if possible. The last partition also gets the remainder."""
        population = self.population or 0
        parts = self.parts or 1
        min_partition_size = _get_min_partition_size(self.tournament or 2)
        even_unit = math.lcm(min_partition_size, 2)
        unit = even_unit if population >= parts * even_unit else min_partition_size
        sizes = [unit * unit_count for unit_count in split_evenly(population // unit, parts)]
        return (*sizes[:-1], sizes[-1] + population % unit)

    @cached_property
    def _elite_offsets(self) -> list[int]:
        """Cumulative elite counts of the partitions, which are proportional to the partition sizes."""
        return [end * (self.elite or 0) // sum(self.deme_sizes) for end in accumulate(self.deme_sizes, initial=0)]

    @property
    def _shuffles_per_generation(self) -> int:
        return (self.tournament or 2) + 1

    @property
    def exchanges_per_generation(self) -> float:
        return 0.0 if self.parts == 1 else self._shuffles_per_generation

    @property
    def exchanged_fraction(self) -> float:
        return 1.0

    def get_epoch_length(self, epoch: int) -> int:
        return NO_LIMIT if self.parts == 1 else int(epoch > 0 and epoch % self._shuffles_per_generation == 0)

    def create_state(
        self,
        index: int,
        algorithm: Any,
        problem_info: ProblemInfo,
        seed: np.random.SeedSequence,
        initial_individuals: Population,
    ) -> tuple[DemeState, IslandAlgorithm]:
        if self.parts == 1:
            return super().create_state(index, algorithm, problem_info, seed, initial_individuals)
        elite_count = self._elite_offsets[index + 1] - self._elite_offsets[index]
        deme, ga = super().create_state(
            index, replace(algorithm, tournament=1, elite=elite_count), problem_info, seed, initial_individuals
        )
        assert isinstance(ga, BoundAlgorithm)
        winners, elites = (
            Population(deme.genomes[rows].copy(), deme.scores[rows].copy())
            for rows in (slice(None), slice(elite_count))
        )
        state = PanmicticState(
            ga.ask_address, ga.tell_address, ga.state, np.arange(len(deme.genomes), dtype=np.int32), winners, elites
        )
        return deme, bind_algorithm(
            ask, tell, deme, state, stagnation_limit=ga.stagnation_limit, should_reevaluate=ga.should_reevaluate
        )

    def select_emigrants(self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm) -> Population | None:
        """Return a header row, the partition's best, and either its individuals or its winners and elite candidates."""
        if self.parts == 1:
            return None
        individuals, epoch = Population(deme.genomes, deme.scores), int(deme.counters[EPOCH])
        best = Population(deme.best_genome, deme.best_score)
        # The header holds a random word and the epoch, which together seed the shuffle.
        header = Population(np.full_like(deme.best_genome, deme.rng[0]), np.full_like(deme.best_score, epoch))
        if (epoch + 1) % self._shuffles_per_generation:
            return Population.concatenate([header, best, individuals])
        return Population.concatenate(
            [header, best, _get_partition_state(island_algorithm).winners, select_best(individuals, self.elite or 0)]
        )

    def route_migrants(self, emigrants: Sequence[Any]) -> list[Population | None]:
        """Shuffle uniformly. The paper's equal-sized swaps would require `parts**2` to divide `population`."""
        if self.parts == 1:
            return [None]
        offsets = list(accumulate(self.deme_sizes, initial=0))
        message_offsets = np.array(list(accumulate((len(message.genomes) for message in emigrants), initial=0)))
        combined = Population.concatenate(emigrants)
        rows = np.repeat(message_offsets[:-1] + 2 - offsets[:-1], self.deme_sizes) + np.arange(offsets[-1])
        seed = int(combined.genomes[0, 0]) + int(combined.scores[0, 0])
        shuffled = combined.select_rows(np.random.Generator(np.random.SFC64(seed)).permutation(rows))
        best = select_best(combined.select_rows(message_offsets[:-1] + 1))
        is_elite_candidate = np.ones(message_offsets[-1], bool)
        is_elite_candidate[rows] = False
        is_elite_candidate[message_offsets[:-1]] = is_elite_candidate[message_offsets[:-1] + 1] = False
        elites = select_best(combined.select_rows(is_elite_candidate), self.elite or 0)
        return [
            Population.concatenate(
                [best, shuffled.select_rows(slice(*row_range)), elites.select_rows(slice(*elite_range))]
            )
            for row_range, elite_range in zip(pairwise(offsets), pairwise(self._elite_offsets), strict=True)
        ]

    def insert_immigrants(
        self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm, immigrants: Population | None
    ) -> None:
        if immigrants is None:
            return
        state = _get_partition_state(island_algorithm)
        size, tournament_size = len(deme.genomes), self._shuffles_per_generation - 1
        synchronize_best(deme, immigrants.select_rows(slice(1)))
        deme.genomes[:], deme.scores[:] = immigrants.select_rows(slice(1, 1 + size))
        shuffle_index = int(deme.counters[EPOCH]) % self._shuffles_per_generation
        if shuffle_index == tournament_size:
            state.elites.genomes[:], state.elites.scores[:] = immigrants.select_rows(slice(1 + size, None))
            return
        winner_slice = slice(size * shuffle_index // tournament_size, size * (shuffle_index + 1) // tournament_size)
        rows = np.empty(winner_slice.stop - winner_slice.start, np.int32)
        select_by_tournament(deme.scores, tournament_size, state.entrants, rows, deme.rng)
        state.winners.genomes[winner_slice], state.winners.scores[winner_slice] = deme.genomes[rows], deme.scores[rows]


def _get_partition_state(island_algorithm: IslandAlgorithm) -> PanmicticState:
    assert isinstance(island_algorithm, BoundAlgorithm)
    return island_algorithm.state  # type: ignore[no-any-return]


def _get_min_partition_size(tournament_size: int) -> int:
    """Return the smallest size that holds one tournament and one pair of parents."""
    return max(2, tournament_size)
