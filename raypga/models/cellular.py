"""The fine-grained GA of Muhammad, Bargiela and King: one genome in each cell of a torus."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.cellular_ga import CellularState, ask, tell
from raypga.algorithms.mutation_schedule import Cooling, RateTable, check_mutation_rate, create_rate_table
from raypga.core.deme import BATCH_SIZE, EVALUATED_COUNT, OPERATOR_SEED, RECORDED_COUNT, DemeState, create_deme
from raypga.core.engine import NO_LIMIT, IslandAlgorithm, bind_algorithm
from raypga.core.population import Population
from raypga.errors import UsageError
from raypga.models.partitioned import MAX_PARTITIONS, PartitionedModel, select_best, split_evenly, synchronize_best
from raypga.spaces import Space
from raypga.validation import check_integer

_MAX_CELLS = 10**9
_SAMPLING_BLOCK_SIZE = 1024


@dataclass(frozen=True, repr=False)
class Cellular(PartitionedModel):
    """A torus of cells. In each generation, every cell is recombined with its best neighbour and replaced.

    It uses the GA's operators. The default crossover is uniform, except for permutations.

    Parameters
    ----------
    shape
        (rows, columns), or one number for a square.
    mutation_rate
        The probability per gene: a number, a `Cooling`, a list with one rate per generation, or a function
        of the generation, which is tabulated for 100,000 generations. A schedule's last rate applies afterwards.
    elitist
        A child replaces its cell only if it is no worse.
    parts
        The number of partitions, each a range of grid rows, to distribute to workers. It does not change the result.

    Examples
    --------
    >>> import raypga
    >>> model = Cellular((8, 8), mutation_rate=Cooling(0.2, 0.001, generations=40))
    >>> raypga.solve(raypga.problems.OneMax(30), model=model, max_generations=60, seed=1).fun
    30.0
    """

    shape: Any = None
    mutation_rate: Any = None
    elitist: bool | None = None
    parts: int | None = None

    can_cache_scores: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.shape is not None:
            sides = self.shape if isinstance(self.shape, tuple | list | np.ndarray) else (self.shape,) * 2
            if len(sides) != 2:
                raise UsageError(f"shape={self.shape!r} must be (rows, columns).")
            object.__setattr__(self, "shape", tuple(check_integer("shape", side) for side in sides))
            if not 2 <= math.prod(self.shape) <= _MAX_CELLS:
                raise UsageError(f"shape={self.shape!r} must have from 2 to {_MAX_CELLS:,} cells.")
        if self.mutation_rate is not None:
            object.__setattr__(self, "mutation_rate", check_mutation_rate(self.mutation_rate))
        if self.elitist not in (None, True, False):
            raise UsageError(f"elitist={self.elitist!r} must be True or False.")
        if self.parts is not None:
            max_parts = min(MAX_PARTITIONS, self.shape[0] if self.shape else MAX_PARTITIONS)
            object.__setattr__(self, "parts", check_integer("parts", self.parts, max_value=max_parts))

    @property
    def has_fixed_size(self) -> bool:
        return self.shape is not None

    def adapt_algorithm(self, algorithm: Any, problem_info: ProblemInfo) -> Any:
        if algorithm.tournament != 2:
            raise UsageError(
                f"tournament={algorithm.tournament} does not apply to Cellular, which mates neighbours. Omit it."
            )
        if algorithm.elite:
            raise UsageError(f"elite={algorithm.elite} does not apply to Cellular. Use Cellular(elitist=True).")
        algorithm = replace(algorithm, elite=0)
        if self.mutation_rate is not None:
            max_rate = float(create_rate_table(self.mutation_rate).rates.max())
            if algorithm.mutation_rate not in (None, max_rate):
                raise UsageError(
                    f"mutation_rate is set on both GA ({algorithm.mutation_rate!r}) and Cellular "
                    f"({self.mutation_rate!r}). Omit one of them."
                )
            if max_rate or not callable(algorithm.mutation):
                algorithm = replace(algorithm, mutation_rate=max_rate)
        if algorithm.crossover is None and problem_info.space.encoding != "permutation":
            algorithm = replace(algorithm, crossover="uniform")
        return algorithm

    def resolve_defaults(self, size: int, worker_count: int, algorithm: Any, problem_info: ProblemInfo) -> Self:
        row_count = max(math.isqrt(size), self.parts or 2)
        shape = self.shape or (row_count, -(-size // row_count))
        rate = algorithm.mutation_rate if self.mutation_rate is None else self.mutation_rate
        parts = self.parts or min(worker_count, shape[0], MAX_PARTITIONS)
        return replace(self, shape=shape, mutation_rate=rate, elitist=bool(self.elitist), parts=parts)

    @cached_property
    def deme_sizes(self) -> tuple[int, ...]:
        return tuple(row_count * self.shape[1] for row_count in split_evenly(self.shape[0], self.parts or 1))

    @property
    def exchanges_per_generation(self) -> float:
        return float(self.parts != 1)

    @property
    def exchanged_fraction(self) -> float:
        return 2 * len(self.deme_sizes) / self.shape[0]

    def get_epoch_length(self, epoch: int) -> int:
        """Epoch 0 has length 0: the partitions exchange edge rows as soon as the initial grid is evaluated."""
        return NO_LIMIT if self.parts == 1 else min(epoch, 1)

    def allocate_quotas(self, budget: int, deme_indices: Sequence[int]) -> list[int]:
        """Allocate in cell order, so that `budget` is exhausted at the same cell for any partition count."""
        if self.parts == 1:
            return [budget] * len(deme_indices)
        offsets = accumulate((self.deme_sizes[index] for index in deme_indices), initial=0)
        return [
            max(0, min(self.deme_sizes[index], budget - offset))
            for index, offset in zip(deme_indices, offsets, strict=False)
        ]

    def create_state(
        self,
        index: int,
        algorithm: Any,
        problem_info: ProblemInfo,
        seed: np.random.SeedSequence,
        initial_individuals: Population,
    ) -> tuple[DemeState, IslandAlgorithm]:
        (row_count, column_count), first_cell, cell_count = (
            self.shape,
            sum(self.deme_sizes[:index]),
            self.deme_sizes[index],
        )
        is_partitioned = self.parts != 1
        genomes = np.zeros((cell_count + 2 * column_count * is_partitioned, problem_info.space.word_count), np.uint64)
        _sample_cells(problem_info.space, seed, first_cell, genomes[:cell_count])
        assigned = initial_individuals.select_rows(slice(first_cell, first_cell + cell_count))
        initial_count = len(assigned.genomes)
        genomes[:initial_count] = assigned.genomes
        deme = create_deme(genomes, problem_info.objective_count, np.zeros(4, np.uint64))
        deme.candidate_scores[:initial_count] = assigned.scores
        operator_seed, base_seed = (seed.generate_state(2, np.uint64) >> np.uint64(3)).tolist()
        deme.counters[[BATCH_SIZE, EVALUATED_COUNT, RECORDED_COUNT]] = cell_count, initial_count, initial_count
        deme.counters[OPERATOR_SEED] = operator_seed + first_cell

        variation, schedule = algorithm.bind_variation(problem_info, deme), create_rate_table(self.mutation_rate)
        final_rate = schedule.rates[-1]
        always_mutates = final_rate > 0 or variation.has_custom_mutation
        has_custom_variation = variation.has_custom_mutation or variation.custom_crossover_rate > 0
        state = CellularState(
            variation=variation,
            schedule=schedule,
            cooled_generation=_find_cooled_generation(schedule, final_rate + 0.1 / problem_info.space.gene_count),
            mutation_end_generation=NO_LIMIT if always_mutates else _find_cooled_generation(schedule, 0),
            is_elitist=bool(self.elitist),
            can_reuse_scores=not (problem_info.is_noisy or problem_info.has_random_operators or has_custom_variation),
            base_seed=base_seed,
            first_row=first_cell // column_count,
            grid_row_count=row_count,
            above_offset=cell_count if is_partitioned else cell_count - column_count,
            below_offset=cell_count + column_count if is_partitioned else 0,
            parents=np.zeros(2 * column_count, np.int32),
            children=np.zeros((column_count, problem_info.space.word_count), np.uint64),
            candidate_indices=np.arange(cell_count, dtype=np.int32),
            duplicate_generation_count=np.zeros(1, np.int64),
        )
        # A genome spreads by at most one cell per generation, so the limit grows with the grid's diameter.
        stagnation_limit = (40 + 4 * math.isqrt(problem_info.space.gene_count)) * (1 if always_mutates else 4)
        stagnation_limit += (row_count + column_count) // 2
        return deme, bind_algorithm(
            ask,
            tell,
            deme,
            state,
            stagnation_limit=stagnation_limit,
            should_reevaluate=problem_info.is_noisy and state.is_elitist,
        )

    def select_emigrants(self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm) -> Population | None:
        """Return the partition's top row, its bottom row and its best individual."""
        if self.parts == 1:
            return None
        individuals, column_count, cell_count = (
            Population(deme.genomes, deme.scores),
            self.shape[1],
            self.deme_sizes[index],
        )
        edges = [
            individuals.select_rows(slice(column_count)),
            individuals.select_rows(slice(cell_count - column_count, cell_count)),
        ]
        return Population.concatenate([*edges, Population(deme.best_genome, deme.best_score)])

    def route_migrants(self, emigrants: Sequence[Any]) -> list[Population | None]:
        if self.parts == 1:
            return [None]
        top, bottom = slice(self.shape[1]), slice(self.shape[1], -1)
        best = select_best(Population.concatenate([message.select_rows(slice(-1, None)) for message in emigrants]))
        return [
            Population.concatenate(
                [
                    emigrants[index - 1].select_rows(bottom),
                    emigrants[(index + 1) % len(emigrants)].select_rows(top),
                    best,
                ]
            )
            for index in range(len(emigrants))
        ]

    def insert_immigrants(
        self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm, immigrants: Population | None
    ) -> None:
        if immigrants is not None:
            cell_count = self.deme_sizes[index]
            deme.genomes[cell_count:], deme.scores[cell_count:] = immigrants.select_rows(slice(-1))
            synchronize_best(deme, immigrants.select_rows(slice(-1, None)))

    def select_own_rows(self, index: int, genomes: np.ndarray) -> np.ndarray:
        return genomes[: self.deme_sizes[index]]

    def to_dict(self) -> dict[str, Any]:
        rate = self.mutation_rate
        json_rate = asdict(rate) if isinstance(rate, Cooling) else list(rate) if isinstance(rate, tuple) else rate
        return super().to_dict() | {"shape": self.shape and list(self.shape), "mutation_rate": json_rate}

    @classmethod
    def from_dict(cls, arguments: dict[str, Any]) -> Self:
        rate = arguments.get("mutation_rate")
        return cls(**arguments | {"mutation_rate": Cooling(**rate)} if isinstance(rate, dict) else arguments)


def _sample_cells(space: Space, seed: np.random.SeedSequence, first_cell: int, genomes: np.ndarray) -> None:
    """Sample `genomes` for the cells from `first_cell` on. The seed of a block is independent of the partitioning."""
    block_size = max(1, min(_SAMPLING_BLOCK_SIZE, 2**14 // space.word_count))
    for block in range(first_cell // block_size, -(-(first_cell + len(genomes)) // block_size)):
        block_seed = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, block))
        start = block * block_size - first_cell
        sampled = space.sample_genomes(block_size, np.random.Generator(np.random.SFC64(block_seed)))
        genomes[max(start, 0) : start + block_size] = sampled[max(-start, 0) : len(genomes) - start]


def _find_cooled_generation(schedule: RateTable, rate: float) -> int:
    """Return the first generation from which `schedule` never exceeds `rate`."""
    higher_indices = np.flatnonzero(schedule.rates > rate)
    if not len(higher_indices):
        return 0
    return -(-int(higher_indices[-1] + 1) * schedule.generation_count // (len(schedule.rates) - 1))
