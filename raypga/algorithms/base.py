"""The base class of algorithms, and the problem properties that an algorithm may use."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from raypga.algorithms.profile import AlgorithmProfile
from raypga.core.deme import DemeState
from raypga.core.engine import IslandAlgorithm
from raypga.core.population import Population
from raypga.errors import UsageError
from raypga.spaces import Space

CUSTOM = "custom"  # Placeholder in a plan for a user-defined operator, which cannot be stored.

GenomePredicate = Callable[[np.ndarray], bool]


@dataclass(frozen=True)
class ProblemInfo:
    """The properties of the problem that are visible to an algorithm."""

    space: Space
    objective_count: int = 1
    is_noisy: bool = False
    is_constrained: bool = False
    incumbent_value: float = math.inf  # Best value of earlier rounds. A restart that cannot reach it may stagnate.
    has_custom_operators: bool = False  # Whether a user-defined crossover, mutation or `improve` is set.
    has_random_operators: bool = False  # Whether any user-defined operator takes `rng`.
    is_vectorized: bool = False  # Whether one call of the fitness evaluates a whole batch.
    deme_evaluation_count: int = 0  # The evaluations that the plan gives each deme of the round, or 0 if unknown.
    max_evaluations: int = 0  # Of the run, or 0 if it has no such limit.
    previous_evaluation_count: int = 0  # The evaluations of the earlier rounds.
    is_streaming: bool = False  # Whether candidates are issued and told one at a time, without a generation barrier.
    known_individuals: Population | None = field(default=None, compare=False)  # Evaluated before the first round.
    # The custom algorithms and migration functions, by the placeholder that stands for each in a plan.
    user_code: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, repr=False)
class Algorithm:
    """An algorithm's parameters. Fields hold JSON values, except for a callable `crossover` or `mutation`."""

    # Increment when the names, shapes or meaning of the state's arrays change. A stored round then restarts.
    state_version: ClassVar[int] = 1
    # Whether tell learns correctly from a candidate row that was replaced by another valid genome after ask.
    accepts_other_candidates: ClassVar[bool] = True
    # Whether in a stream it learns from each result, and `propose_genome` provides all candidates after the population.
    is_steady_state: ClassVar[bool] = False

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        """Return a copy with every default resolved and each user-defined operator replaced by `CUSTOM`.

        Raises `UsageError` if a parameter does not apply to the problem.
        """
        raise NotImplementedError

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> IslandAlgorithm:
        """Create the state for a deme whose population is not yet evaluated. Only its arrays may change later."""
        raise NotImplementedError

    def adopt_candidates(self, island_algorithm: IslandAlgorithm, deme: DemeState, rows: list[int]) -> None:
        """Prepare `tell` for rows of the open batch whose genomes come from another `ask`."""

    def propose_genome(self, island_algorithm: IslandAlgorithm, is_known: GenomePredicate) -> np.ndarray:
        """Return one more candidate, given the results so far and the candidates that are outstanding.

        The stream drops a genome that `is_known`, so its scores would never be told.
        """
        raise NotImplementedError

    def needs_residuals(self, problem_info: ProblemInfo) -> bool:
        """Whether it reads each constraint's own value, through `record_residuals`, and not only their violation."""
        return False

    def record_residuals(self, island_algorithm: IslandAlgorithm, genome: np.ndarray, residuals: np.ndarray) -> None:
        """Receive the residuals of an outstanding candidate before its scores. Each is satisfied at or below 0."""

    def get_max_batch_size(self, size: int) -> int:
        """Return the maximum number of candidates in one batch, for a deme of `size` individuals."""
        return size

    def get_custom_operators(self) -> dict[str, Callable[..., Any]]:
        """Return the user-defined crossover and mutation, by parameter name."""
        operators = {name: getattr(self, name, None) for name in ("crossover", "mutation")}
        return {name: operator for name, operator in operators.items() if callable(operator)}

    def require_one_objective(self, problem_info: ProblemInfo) -> None:
        if problem_info.objective_count > 1:
            raise UsageError(
                f"{type(self).__name__} supports one objective; got objectives={problem_info.objective_count}. "
                "Use NSGA2."
            )

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        """Return the planner's view of this algorithm, whose defaults must be resolved.

        This default suits an unknown algorithm that is written in Python.
        """
        space = problem_info.space
        return AlgorithmProfile(
            family=self.get_display_name(),
            estimate_generation_count=lambda size: 20.0 + 4.0 * math.sqrt(space.gene_count),
            estimate_candidate_seconds=lambda size: 2e-6 + 2e-8 * space.word_count,
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size),
        )

    def get_display_name(self) -> str:
        """Return the name that a printed plan and the progress display show."""
        return type(self).__name__

    def __repr__(self) -> str:
        return format_dataclass(self)


def estimate_population_bytes(problem_info: ProblemInfo, size: int) -> int:
    """Estimate the memory of a deme's population and candidates, without the algorithm's state."""
    return 3 * 8 * size * (problem_info.space.word_count + problem_info.objective_count + 3)


def estimate_variation_seconds(problem_info: ProblemInfo) -> float:
    """Estimate the seconds that compiled crossover and mutation take per candidate."""
    return (15 + 2 * problem_info.space.word_count) * 1e-9


def format_dataclass(instance: Any) -> str:
    """Format a dataclass as a constructor call, omitting the fields that are None."""
    values = ((item.name, getattr(instance, item.name)) for item in fields(instance))
    arguments = (
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in values
        if value is not None
    )
    return f"{type(instance).__name__}({', '.join(arguments)})"
