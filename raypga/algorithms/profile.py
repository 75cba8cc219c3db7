"""The properties and cost estimates that an algorithm declares to the planner."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class AlgorithmProfile(NamedTuple):
    """All that the planner knows of one algorithm on one problem.

    The estimates take a population size. Measurements replace the generation count and `evaluated_fraction` after the
    algorithm's first round. The defaults assume nothing about how the algorithm searches.
    """

    family: str  # Algorithms of one family differ only in their parameters.
    estimate_generation_count: Callable[[int], float]  # g, the number of generations until convergence.
    estimate_candidate_seconds: Callable[[int], float]  # The algorithm's time per candidate, without the evaluation.
    estimate_memory_bytes: Callable[[int], int]  # For one deme.

    min_population_size: int = 2
    initial_population_size: int = 32  # Of the algorithm's first round.
    max_population_size: int = 2**20  # Doubling stops here. The planner applies a memory limit separately.

    batches_per_generation: float = 1.0  # At about one candidate per individual in each batch.
    mean_batch_size: float | None = None  # If several of those batches are in fact one, whatever the population size.
    evaluated_fraction: float = 1.0  # The fraction of candidates that need an evaluation.

    # Whether demes that exchange migrants are equivalent to one population of their total size.
    is_divisible: bool = False
    # Whether a deme converges to identical individuals, with fewer evaluations in each generation.
    can_fully_converge: bool = False
    # Whether it searches near its starting point. It then starts from the incumbent, unless it is alone.
    is_local: bool = False
    # Whether it fits its search to `ProblemInfo.deme_evaluation_count`. Its rounds then grow in length, not in size.
    has_adjustable_length: bool = False
    # Whether a larger population averages out noise, so that one round of a noisy run should use the whole budget.
    averages_noise: bool = False
    min_evaluation_count: float = 0.0  # A round with fewer evaluations gains nothing.

    budget_weight: float = 1.0  # Its allocation of the budget before any round has improved, relative to another's.
    # For a method that either wins by far or is useless: the factor on its weight while it has made the latest
    # improvement, or fewer than `trial_evaluation_count` evaluations.
    leader_weight_factor: float = 1.0
    trial_evaluation_count: float = 0.0
    max_unimproved_rounds: int = 2  # In a run without a stopping criterion.
    # These two apply when it is the first algorithm of a portfolio that is not local.
    primary_weight_factor: float = 1.0
    primary_max_unimproved_rounds: int = 2

    @property
    def is_independent_restart(self) -> bool:
        """Whether another deme's solution would only end its own search early, instead of informing it."""
        return not (self.is_divisible or self.is_local or self.has_adjustable_length)

    def estimate_evaluation_count(self, size: int) -> float:
        """Estimate the candidates of a round with a population of `size`."""
        return size * self.estimate_generation_count(size) * self.batches_per_generation
