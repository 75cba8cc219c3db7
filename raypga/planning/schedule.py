"""Select between generations and a stream, and predict a plan's speed-up to equal quality."""

from __future__ import annotations

from dataclasses import replace

from raypga.planning import parameters
from raypga.planning.plan import Plan
from raypga.planning.planner import Planner
from raypga.planning.streaming import create_stream_plan, get_stream_batch_size
from raypga.planning.time_model import generate_geometric_counts

_MIN_GENERATIONS_GAIN = 2  # The prediction omits what only a stream has: `Surrogate`, and no repeated genome.


def count_useful_stream_workers(planner: Planner, max_workers: int) -> int:
    """Return the workers beyond which `max_evaluations` leaves too few sequential steps. It needs no costs."""
    options, min_count = planner.options, parameters.MIN_USEFUL_STREAM_WORKERS
    if max_workers <= min_count or options.model or (budget := options.stopping_criteria.max_evaluations) is None:
        return max_workers
    progress = planner.create_progress_model(planner.portfolio[0])
    counts = generate_geometric_counts(max(min_count, min(max_workers, budget // parameters.MIN_STREAM_STEPS)))

    def estimate_cost(count: int) -> tuple[float, float]:
        return 1 / count, progress.estimate_batch_inflation(get_stream_batch_size(count))

    return progress.select_option(counts[min_count - 1 :], estimate_cost)


def select_schedule(planner: Planner, plan: Plan, is_asynchronous: bool, must_stream: bool) -> Plan:
    """Return `plan`, which has no rounds yet, unchanged or as a stream."""
    if not must_stream and plan.costs.t_f < parameters.MIN_COSTLY_SECONDS:
        return plan
    useful_count = count_useful_stream_workers(planner, plan.workers)
    count = useful_count if must_stream else min(useful_count, plan.max_stream_worker_count)
    stream = create_stream_plan(replace(plan, workers=count), planner.options, is_asynchronous)
    if count == useful_count:
        return stream
    stream_seconds, seconds = (estimate_useful_evaluation_seconds(planner, item) for item in (stream, plan))
    return plan if _MIN_GENERATIONS_GAIN * seconds < stream_seconds else stream


def estimate_useful_evaluation_seconds(planner: Planner, plan: Plan) -> float:
    """Predict the time for the progress of one serial evaluation or, with `quality`, for the whole run.

    `plan` has no rounds yet. The primary algorithm stands for the portfolio, and Ray's startup is excluded.
    """
    options = planner.options
    if options.model is None and options.quality is None:
        planner = Planner(planner.problem_info, replace(options, algorithms=(planner.portfolio[0],)))
    (first,) = planner.plan_next_round(replace(plan, costs=replace(plan.costs, startup=0.0)), [], 0).rounds
    if options.quality is not None:
        return first.predicted_seconds
    return first.predicted_seconds / first.predicted_evaluation_count * first.inflation
