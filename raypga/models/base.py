"""The base class of parallel models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo, format_dataclass
from raypga.core.deme import COUNTER_COUNT, EVALUATED_COUNT, RECORDED_COUNT, DemeState, create_deme
from raypga.core.engine import NO_LIMIT, IslandAlgorithm
from raypga.core.population import Population

ACCEPTED_MIGRANT_COUNT = COUNTER_COUNT - 1  # The index of the deme's counter that belongs to the model.


@dataclass(frozen=True, repr=False)
class Model:
    """A division of the population into demes. The default methods describe isolated demes.

    A round is a sequence of epochs. At the end of an epoch, each deme selects its emigrants, the driver routes them,
    and each deme inserts its immigrants before it continues.
    """

    requires_ga: ClassVar[bool] = False
    state_version: ClassVar[int] = 1  # As `Algorithm.state_version`, for the arrays that `create_state` adds.
    can_cache_scores: ClassVar[bool] = True  # A cache per deme makes `nfev` depend on the division.

    def check_algorithms(self, algorithms: Sequence[Algorithm]) -> None:
        """Raise `UsageError` if this model cannot run `algorithms`."""

    def adapt_algorithm(self, algorithm: Algorithm, problem_info: ProblemInfo) -> Algorithm:
        """Return the unresolved `algorithm` with this model's defaults. Raises `UsageError` on a conflict."""
        return algorithm

    @property
    def has_fixed_size(self) -> bool:
        """Whether the user fixed the population size, in which case the run has one round."""
        raise NotImplementedError

    def resolve_defaults(self, size: int, worker_count: int, algorithm: Algorithm, problem_info: ProblemInfo) -> Self:
        """Return a copy with every default resolved for the planner's population `size` and `worker_count`."""
        raise NotImplementedError

    def get_custom_functions(self) -> dict[str, Callable[..., Any]]:
        """Return the user-defined functions among the arguments, by parameter name."""
        return {}

    def bind_functions(self, problem_info: ProblemInfo) -> Self:
        """Return a model that calls the functions of `problem_info.user_code` for the arguments that are `CUSTOM`."""
        return self

    # The remaining members require a model whose defaults are resolved.

    @property
    def deme_sizes(self) -> tuple[int, ...]:
        """The number of individuals in each deme."""
        raise NotImplementedError

    @property
    def max_epochs(self) -> int:
        return NO_LIMIT

    @property
    def exchanges_per_generation(self) -> float:
        """The number of exchanges between demes per generation, for the time model."""
        return 0.0

    @property
    def exchanged_fraction(self) -> float:
        """The fraction of the population that is transferred in one exchange, for the time model."""
        return 0.0

    def allocate_quotas(self, budget: int, deme_indices: Sequence[int]) -> list[int]:
        """Allocate `budget` evaluations to the demes in `deme_indices`."""
        quota, remainder = divmod(budget, len(deme_indices) or 1)
        return [quota + (index < remainder) for index in range(len(deme_indices))]

    def get_epoch_length(self, epoch: int) -> int | None:
        """Return the length of `epoch` in generations, or None if it lasts until the deme stagnates."""
        return NO_LIMIT

    def create_state(
        self,
        index: int,
        algorithm: Algorithm,
        problem_info: ProblemInfo,
        seed: np.random.SeedSequence,
        initial_individuals: Population,
    ) -> tuple[DemeState, IslandAlgorithm]:
        """Create deme `index` for a new round. The evaluated `initial_individuals` are assigned to the demes."""
        size = self.deme_sizes[index]
        bit_generator = np.random.SFC64(np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, index)))
        genomes = problem_info.space.sample_genomes(size, np.random.Generator(bit_generator))
        assigned = self.assign_individuals(index, initial_individuals, algorithm, problem_info).select_rows(slice(size))
        initial_count = len(assigned.genomes)
        genomes[:initial_count] = assigned.genomes
        deme = create_deme(
            genomes,
            problem_info.objective_count,
            bit_generator.state["state"]["state"],
            algorithm.get_max_batch_size(size),
        )
        deme.candidate_scores[:initial_count] = assigned.scores
        deme.counters[EVALUATED_COUNT] = deme.counters[RECORDED_COUNT] = initial_count
        return deme, algorithm.create_state(problem_info, deme)

    def assign_individuals(
        self, index: int, individuals: Population, algorithm: Algorithm, problem_info: ProblemInfo
    ) -> Population:
        return individuals.select_rows(slice(index, None, len(self.deme_sizes)))

    def accepts_immigrants(self, algorithm: Algorithm, problem_info: ProblemInfo) -> bool:
        return True

    def select_emigrants(self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm) -> Population | None:
        """Return the emigrants of deme `index`. Must not modify the deme: the call is repeated after a fault."""
        return None

    def route_migrants(self, emigrants: Sequence[Population | None]) -> list[Population | None]:
        return [None] * len(emigrants)

    def insert_immigrants(
        self, index: int, deme: DemeState, island_algorithm: IslandAlgorithm, immigrants: Population | None
    ) -> None:
        """Insert `immigrants` into deme `index`. Called between two epochs, before EPOCH is incremented."""

    def is_globally_converged(self, converged_genomes: Sequence[bytes]) -> bool:
        """Return whether migration cannot change the demes, given the genome that each has converged to."""
        return True

    def select_own_rows(self, index: int, genomes: np.ndarray) -> np.ndarray:
        """Return the rows of `genomes` that belong to deme `index`, without copies of other demes' rows."""
        return genomes

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor arguments as JSON values."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_dict(cls, arguments: dict[str, Any]) -> Self:
        return cls(**arguments)

    def __repr__(self) -> str:
        return format_dataclass(self)
