"""The population size, workload and budget of a round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.profile import AlgorithmProfile
from raypga.planning import parameters
from raypga.planning.plan import Costs, Round, RoundSummary
from raypga.planning.progress import ProgressModel
from raypga.planning.time_model import Workload

MIN_CACHED_EVALUATION_SECONDS = 3e-4  # A faster fitness gets no evaluation cache.
_MIN_FIRST_ROUND_GENERATIONS = 15
_MIN_LATER_ROUND_GENERATIONS = 3  # A later round may only have to use the rest of the budget.


class RoundRequirements(NamedTuple):
    """The inputs from which the parallel configurations of a round are generated."""

    population_size: int  # Of the single population whose solution quality a configuration must match.
    workload: Workload
    min_deme_size: int
    is_divisible: bool
    evaluation_budget: float | None  # None if `population_size` must not change.
    max_population_size: float  # The largest size for which the budget allows enough generations.
    progress: ProgressModel | None = None  # None if `population_size` must not change.
    min_deme_length: float | None = None  # Evaluations of a cooperating deme. None if the round cannot have those.
    should_fill_calls: bool = False  # Whether the fixed cost of a vectorised call may change the population size.


def get_max_affordable_size(profile: AlgorithmProfile, evaluation_budget: float, is_first_round: bool) -> float:
    """Return the largest population size for which `evaluation_budget` allows the minimum number of generations."""
    min_generations = _MIN_FIRST_ROUND_GENERATIONS if is_first_round else _MIN_LATER_ROUND_GENERATIONS
    if profile.has_adjustable_length:  # It needs that many batches, however many form a generation.
        return evaluation_budget / min_generations
    return evaluation_budget / (profile.batches_per_generation * profile.evaluated_fraction) / min_generations


def estimate_workload(
    profile: AlgorithmProfile,
    problem_info: ProblemInfo,
    population_size: int,
    costs: Costs,
    *,
    known_generation_count: float | None,
    measured_candidate_seconds: float | None,
    history: Sequence[tuple[Round, RoundSummary]],
) -> Workload:
    """Estimate the workload from `profile`, corrected by the last of the algorithm's rounds in `history`.

    `measured_candidate_seconds` applies to the algorithm's initial population size.
    """
    estimated_generations = profile.estimate_generation_count(population_size)
    if history:
        last_round, summary = history[-1]
        last_estimate = profile.estimate_generation_count(last_round.population_size)
        generation_count = summary.generation_count * estimated_generations / last_estimate
        evaluations_per_generation = (
            max(summary.evaluation_count, 1) / (summary.generation_count + 1) / sum(last_round.model.deme_sizes)
        )
    else:
        generation_count = known_generation_count or estimated_generations
        evaluations_per_generation = profile.batches_per_generation * profile.evaluated_fraction
        if profile.evaluated_fraction < 1 and costs.t_f >= MIN_CACHED_EVALUATION_SECONDS:
            evaluations_per_generation *= (
                parameters.CACHE_MISS_FRACTION_TO_CONVERGENCE
                if profile.can_fully_converge
                else parameters.CACHE_MISS_FRACTION_TO_STAGNATION
            )
    batch_count = (generation_count + 1) * profile.batches_per_generation
    t_own = profile.estimate_candidate_seconds(population_size)
    if measured_candidate_seconds is not None:
        t_own *= measured_candidate_seconds / profile.estimate_candidate_seconds(profile.initial_population_size)
    return Workload(
        generation_count,
        batch_count,
        evaluation_count=min(batch_count, (generation_count + 1) * evaluations_per_generation),
        t_own=t_own,
        genome_bytes=8 * (problem_info.space.word_count + 1 + problem_info.objective_count),
        can_fully_converge=profile.can_fully_converge,
        batch_factor=(profile.mean_batch_size or population_size) / population_size,
    )
