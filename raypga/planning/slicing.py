"""The length of a slice: the number of evaluations that a deme makes between two checks of the stopping criteria."""

from __future__ import annotations

import math

from raypga.algorithms.base import ProblemInfo
from raypga.planning.configurations import ParallelConfig
from raypga.planning.options import PlanningOptions
from raypga.planning.plan import Costs
from raypga.planning.time_model import estimate_exchange_seconds

_MAX_SLICE_SECONDS = 1.0
_MIN_EXCHANGES_PER_SLICE = 30  # In units of one exchange's time, so that the checks take about 3% of a parallel run.
_MIN_MULTIOBJECTIVE_EVALUATIONS = 1000
_MAX_FAST_EVALUATION_SECONDS = 3e-5
_MIN_FAST_SLICE_WORDS = 500_000  # Genome words per slice, for a compiled fitness below the limit above.


def compute_slice_range(
    config: ParallelConfig,
    problem_info: ProblemInfo,
    options: PlanningOptions,
    costs: Costs,
    seconds_per_evaluation: float,
    uses_ray: bool,
) -> tuple[int, int]:
    """Return the minimum and maximum slice length."""
    max_length = math.ceil(_MAX_SLICE_SECONDS / seconds_per_evaluation)
    is_multiobjective = problem_info.objective_count > 1
    # Slice boundaries determine where several demes stop early, and which points a Pareto archive keeps.
    needs_frequent_checks = options.has_callback or (options.stopping_criteria.can_stop_early and config.deme_count > 1)
    affects_result = needs_frequent_checks or is_multiobjective
    # A model that the user specified must give the same result on every backend.
    if not uses_ray or (affects_result and options.model is not None):
        min_length = 1 if needs_frequent_checks else _get_min_inline_length(problem_info, options, costs)
        return min(min_length, max_length), max_length
    if config.uses_remote_evaluation:
        max_length *= max(1, config.worker_count // config.deme_count)
        return 1 if affects_result or config.deme_count == 1 else max_length // 2 + 1, max_length
    exchange_seconds = estimate_exchange_seconds(costs, config.worker_count)
    min_length = math.ceil(_MIN_EXCHANGES_PER_SLICE * exchange_seconds / seconds_per_evaluation)
    if not affects_result:
        min_length = max(min_length, max_length // 2)  # Each check is a barrier for all demes.
    return min_length, max(min_length, max_length)


def _get_min_inline_length(problem_info: ProblemInfo, options: PlanningOptions, costs: Costs) -> int:
    """Amortize the driver's overhead. The rule uses only a threshold on `t_f`, so timing noise rarely changes it."""
    if problem_info.objective_count > 1:
        return _MIN_MULTIOBJECTIVE_EVALUATIONS
    if options.is_jitted and costs.t_f < _MAX_FAST_EVALUATION_SECONDS:
        return max(1, _MIN_FAST_SLICE_WORDS // (problem_info.space.word_count + 20))
    return 1
