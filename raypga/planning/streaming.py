"""Plan a stream: a search without a generation barrier, whose candidates are evaluated one at a time."""

from __future__ import annotations

import functools
import heapq
import math
from dataclasses import replace

import numpy as np

from raypga.models.master_slave import MasterSlave
from raypga.planning import parameters
from raypga.planning.config_selection import ConfigSelection
from raypga.planning.configurations import ParallelConfig
from raypga.planning.options import PlanningOptions
from raypga.planning.plan import Costs, Plan
from raypga.planning.requirements import RoundRequirements
from raypga.planning.time_model import get_log_deviation, is_ray_beneficial

_SIMULATED_EVALUATION_COUNT = 20_000
_MAX_SIMULATED_WORKERS = 64
_DEFAULT_EVALUATION_COUNT = 10_000  # The assumed length of a run without a limit.


def create_stream_plan(plan: Plan, options: PlanningOptions, is_asynchronous: bool) -> Plan:
    """Return `plan`, which has no rounds yet, as a stream in completion order or with a fixed lag."""
    if is_asynchronous:
        return replace(plan, asynchronous=True)
    costs, criteria = plan.costs, options.stopping_criteria
    seconds = min((criteria.max_evaluations or _DEFAULT_EVALUATION_COUNT) * costs.t_f, criteria.max_seconds or math.inf)
    if plan.workers == 1 or not is_ray_beneficial(seconds * (1 - 1 / plan.workers), costs.startup):
        return replace(plan, lag=1, first_wave_size=1)
    lag = math.ceil(plan.workers * (1 + parameters.LAG_PER_LOG_DEVIATION * get_log_deviation(costs.t_f_spread)))
    first_wave_size = get_first_wave_size(plan.workers, options)
    return replace(plan, lag=min(lag, _get_max_lag(plan.workers, options)), first_wave_size=first_wave_size)


def get_first_wave_size(worker_count: int, options: PlanningOptions) -> int:
    """Return how many candidates a stream with a fixed lag issues before its first result."""
    return min(parameters.FIRST_WAVE_PER_WORKER * worker_count, _get_max_lag(worker_count, options))


def _get_max_lag(worker_count: int, options: PlanningOptions) -> int:
    """The budget must leave the search several sequential steps."""
    budget = options.stopping_criteria.max_evaluations or math.inf
    return int(max(worker_count, min(parameters.MAX_LAG_PER_WORKER * worker_count, budget / parameters.MIN_LAG_STEPS)))


def select_stream_config(requirements: RoundRequirements, plan: Plan, is_steady_state: bool) -> ConfigSelection:
    """Select one deme. A generational algorithm gets a population that covers the outstanding candidates."""
    size, workload, worker_count = requirements.population_size, requirements.workload, plan.stream_worker_count
    if not is_steady_state:
        size = max(size, int(min(plan.lag or worker_count, requirements.max_population_size)))
    inline_seconds = size * workload.estimate_seconds(plan.costs)
    seconds = inline_seconds / worker_count / estimate_utilization(worker_count, plan.lag, plan.costs.t_f_spread)
    if worker_count > 1:  # The driver proposes and sends one candidate at a time.
        driver_seconds = (
            workload.batch_count * workload.t_own + workload.evaluation_count * parameters.DRIVER_SECONDS_PER_CANDIDATE
        )
        seconds = max(seconds, size * driver_seconds)
    assert requirements.progress is not None
    inflation = requirements.progress.estimate_batch_inflation(
        max(size, get_stream_batch_size(plan.lag or worker_count))
    )
    config = ParallelConfig(
        seconds, 1, worker_count, size, workload, uses_remote_evaluation=worker_count > 1, inflation=inflation
    )
    return ConfigSelection(requirements._replace(population_size=size), MasterSlave(size), config, inline_seconds)


def get_stream_batch_size(outstanding_count: int) -> float:
    """Return the size of a generation that is as informed as the stream, whose candidates miss the latest results."""
    return parameters.STREAM_STALENESS * (outstanding_count - 1)


def estimate_stream_seconds(evaluation_count: float, worker_count: int, lag: int | None, costs: Costs) -> float:
    """Estimate the time until the last of `evaluation_count` evaluations starts, and then until all have ended."""
    worker_count = int(max(1, min(worker_count, evaluation_count)))
    utilization, drain_factor = simulate_stream(worker_count, lag, costs.t_f_spread)
    return ((evaluation_count / worker_count - 1) / utilization + drain_factor) * costs.t_f


def estimate_utilization(worker_count: int, lag: int | None, spread: float) -> float:
    return 1.0 if lag is None else simulate_stream(worker_count, lag, spread)[0]


@functools.lru_cache(maxsize=16)
def simulate_stream(worker_count: int, lag: int | None, spread: float) -> tuple[float, float]:
    """Return the busy fraction, and the mean time from a start until no earlier evaluation runs, in mean durations.

    Durations are log-normal with the coefficient of variation `spread`. Candidate k starts once a worker is free and
    every result up to k - `lag` has arrived.
    """
    if worker_count == 1:
        return 1.0, 1.0
    scale, sigma = min(1.0, _MAX_SIMULATED_WORKERS / worker_count), get_log_deviation(spread)
    worker_count, lag = round(scale * worker_count), max(1, round(scale * lag)) if lag else _SIMULATED_EVALUATION_COUNT
    durations = np.random.default_rng(0).lognormal(-(sigma**2) / 2, sigma, _SIMULATED_EVALUATION_COUNT).tolist()
    free_times, commit_times, drain_seconds = [0.0] * worker_count, [0.0] * lag, 0.0
    for index, duration in enumerate(durations):
        start_time = max(free_times[0], commit_times[index])
        heapq.heapreplace(free_times, start_time + duration)
        commit_times.append(max(commit_times[-1], start_time + duration))
        drain_seconds += commit_times[-1] - start_time
    return min(1.0, sum(durations) / sum(free_times)), drain_seconds / len(durations)
