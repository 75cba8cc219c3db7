"""The evaluations and the time that the stopping criteria leave for the next round."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from raypga.planning.options import PlanningOptions
from raypga.planning.parameters import MIN_RECORDED_SECONDS
from raypga.planning.plan import Costs, Plan, RoundSummary
from raypga.planning.priorities import CostModel
from raypga.planning.requirements import RoundRequirements
from raypga.stopping import StoppingCriteria

_TYPICAL_JITTED_SECONDS, _TYPICAL_PYTHON_SECONDS = 5e-7, 5e-6


class Budget(NamedTuple):
    """Times are predicted ones, so that the speed of a run does not change its plan."""

    spent_seconds: float
    seconds_left: float
    evaluations_left: float
    affordable_evaluations: float  # Within both limits, at the last round's rate.
    max_generations: int | None

    def get_max_evaluations(self, requirements: RoundRequirements) -> float:
        """Return the evaluations that `max_evaluations` and `max_generations` allow in a round."""
        if self.max_generations is None:
            return self.evaluations_left
        workload = requirements.workload
        per_generation = requirements.population_size * workload.evaluation_count / (workload.generation_count + 1)
        return min(self.evaluations_left, (self.max_generations + 1) * per_generation)


def compute_budget(
    options: PlanningOptions,
    plan: Plan,
    round_summaries: Sequence[RoundSummary],
    evaluation_count: int,
    elapsed_seconds: float,
) -> Budget:
    criteria = options.stopping_criteria
    seconds_per_evaluation, spent_seconds = plan.costs.t_f, 0.0
    for finished_round, summary in zip(plan.rounds, round_summaries, strict=True):
        seconds_per_evaluation = finished_round.predicted_seconds / finished_round.predicted_evaluation_count
        spent_seconds += seconds_per_evaluation * summary.evaluation_count
    seconds_left = _estimate_seconds_left(options, spent_seconds, elapsed_seconds)
    evaluations_left = (criteria.max_evaluations or math.inf) - evaluation_count
    affordable_evaluations = min(evaluations_left, seconds_left / seconds_per_evaluation)
    return Budget(spent_seconds, seconds_left, evaluations_left, affordable_evaluations, criteria.max_generations)


def create_cost_model(options: PlanningOptions, costs: Costs) -> CostModel:
    """An algorithm's own time counts, unless `max_evaluations` limits the run and the clock does not.

    A `t_f` that is too short to measure reliably is replaced by a typical one, so that it cannot change a seeded run.
    """
    criteria = options.stopping_criteria
    is_time_counted = criteria.max_evaluations is None or criteria.max_seconds is not None
    typical_seconds = _TYPICAL_JITTED_SECONDS if options.is_jitted and is_time_counted else _TYPICAL_PYTHON_SECONDS
    return CostModel(costs.t_f if costs.t_f >= MIN_RECORDED_SECONDS else typical_seconds, is_time_counted)


def _estimate_seconds_left(options: PlanningOptions, predicted_seconds: float, measured_seconds: float) -> float:
    max_seconds = options.stopping_criteria.max_seconds
    if max_seconds is None:
        return math.inf
    # Use the measured time only if `max_seconds` alone ends the run, which is then not reproducible anyway.
    is_only_limit = options.stopping_criteria == StoppingCriteria(max_seconds=max_seconds) and not options.has_callback
    if predicted_seconds and measured_seconds and is_only_limit:
        return max(max_seconds - measured_seconds, 1e-3) * predicted_seconds / measured_seconds
    # The costs are approximate, so the predicted time may run out before the real time. Then double it.
    return max_seconds - predicted_seconds if predicted_seconds < 0.9 * max_seconds else predicted_seconds
