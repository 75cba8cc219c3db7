"""Measure the costs that the planner needs. The cost cache keeps them stable from call to call."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.core.deme import BATCH_SIZE, EVALUATED_COUNT, GENERATION, create_deme
from raypga.core.engine import NO_LIMIT, BoundAlgorithm, EngineLimits, advance_deme
from raypga.core.rng import create_rng
from raypga.evaluation.spec import EvaluationSpec
from raypga.jit.events import get_time_excluding_compilation
from raypga.planning.cost_cache import TIMER_NOISE_SECONDS, compute_cost_key, load_cached_costs, update_cached_costs
from raypga.planning.parameters import MIN_COSTLY_SECONDS
from raypga.planning.plan import ClusterProfile, Costs
from raypga.planning.planner import Planner

_BENCHMARK_GENERATIONS = 5
_BENCHMARK_SECONDS = 0.01
_MIN_EVALUATION_SECONDS = 5e-8
_MAX_DURATION_FACTOR = 30  # Of the median. A longer call is taken to include set-up.
_MAX_LOG_DEVIATION = 2.0
_MIN_VECTORIZED_PILOT_SIZE = 4
_CALL_TIME_RESOLUTION, _CALL_TIME_UNCERTAINTY = 1e-3, 0.1  # As fractions of the time of a vectorized call.


def calibrate_costs(
    evaluation_spec: EvaluationSpec,
    planner: Planner,
    evaluation_seconds: np.ndarray,
    worker_count: int,
    cluster_profile: ClusterProfile | None,
    startup_seconds: float,
) -> Costs:
    """`evaluation_seconds` are the pilot's, and `cluster_profile` is None unless Ray is running."""
    message_costs = dict(zip(ClusterProfile._fields[1:], (cluster_profile or ClusterProfile(1))[1:], strict=True))
    estimate_costs = estimate_vectorized_costs if evaluation_spec.problem.vectorized else estimate_evaluation_costs
    measured, interquartile_range = estimate_costs(evaluation_seconds)
    measured |= message_costs if cluster_profile else {}
    values = update_cached_costs(_compute_key(evaluation_spec), measured, message_costs, interquartile_range)
    costs = Costs(**values, startup=startup_seconds)
    if worker_count > 1 and planner.can_benefit_from_ray(costs):
        t_own = calibrate_algorithm_seconds(evaluation_spec, planner.portfolio[0], planner.problem_info)
        return replace(costs, t_own=t_own)
    return costs


def calibrate_stream_costs(
    evaluation_spec: EvaluationSpec, evaluation_seconds: np.ndarray, should_store: bool
) -> Costs:
    measured, interquartile_range = estimate_evaluation_costs(evaluation_seconds)
    return Costs(**update_cached_costs(_compute_key(evaluation_spec), measured, {}, interquartile_range, should_store))


def get_cached_evaluation_seconds(evaluation_spec: EvaluationSpec) -> float | None:
    return load_cached_costs(_compute_key(evaluation_spec)).get("t_f")


def calibrate_algorithm_seconds(
    evaluation_spec: EvaluationSpec, algorithm: Algorithm, problem_info: ProblemInfo
) -> float | None:
    """Return the algorithm's own time for each candidate, including the overhead of a Python fitness."""
    key = _compute_key(evaluation_spec, repr(algorithm))
    if (cached := load_cached_costs(key)) or (seconds := benchmark_algorithm(algorithm, problem_info)) is None:
        return cached.get("t_own")
    return update_cached_costs(key, {"t_own": seconds}, {})["t_own"]


def benchmark_algorithm(algorithm: Algorithm, problem_info: ProblemInfo) -> float | None:
    """Time a few generations on random scores. Return None if one generation would take too long."""
    profile = algorithm.create_profile(problem_info)
    size, generator = profile.initial_population_size, np.random.default_rng(0)
    estimated_seconds = profile.estimate_candidate_seconds(size)
    if estimated_seconds * size * profile.batches_per_generation > _BENCHMARK_SECONDS:
        return None
    deme = create_deme(
        problem_info.space.sample_genomes(size, generator),
        problem_info.objective_count,
        create_rng(0),
        algorithm.get_max_batch_size(size),
    )
    bound_algorithm, pause = algorithm.create_state(problem_info, deme), np.zeros(1, np.int64)
    if not isinstance(bound_algorithm, BoundAlgorithm):
        return None  # User code must not receive synthetic scores.
    limits = EngineLimits(_BENCHMARK_GENERATIONS, NO_LIMIT, NO_LIMIT, NO_LIMIT, math.nan, pause)
    call_seconds: list[float] = []
    candidate_count = 0
    while sum(call_seconds) < _BENCHMARK_SECONDS:
        candidate_count += deme.counters[BATCH_SIZE]
        deme.counters[EVALUATED_COUNT] = deme.counters[BATCH_SIZE]
        deme.candidate_scores[:, 0], deme.candidate_scores[:, 1:] = (
            0.0,
            generator.random(deme.candidate_scores[:, 1:].shape),
        )
        start_time = get_time_excluding_compilation()
        if not advance_deme(deme, bound_algorithm, limits, 0, (), None):
            break
        call_seconds.append(get_time_excluding_compilation() - start_time)
    if len(call_seconds) < 2 or not deme.counters[GENERATION]:
        return None
    # The first call warms the caches. The estimate bounds the effect of a busy machine on the others.
    return float(
        np.clip(
            np.mean(call_seconds[1:]) * len(call_seconds) / candidate_count,
            estimated_seconds / 4,
            estimated_seconds * 4,
        )
    )


def _compute_key(evaluation_spec: EvaluationSpec, *extra_parts: Any) -> str:
    problem = evaluation_spec.problem
    parts = (problem.space.get_signature(), problem.vectorized, list(_get_array_shapes(problem.args)), *extra_parts)
    return compute_cost_key([problem.f, *evaluation_spec.operators.values()], *parts)


def _get_array_shapes(arguments: tuple[Any, ...]) -> Iterator[tuple[int, ...]]:
    for item in arguments:
        if isinstance(item, np.ndarray):
            yield item.shape
        elif isinstance(item, tuple):
            yield from _get_array_shapes(item)


def estimate_vectorized_costs(times: np.ndarray) -> tuple[dict[str, float], tuple[float, float]]:
    """The first two `times` are of calls with one genome, and the others are the time that a further genome adds."""
    if len(times) < _MIN_VECTORIZED_PILOT_SIZE:
        return estimate_evaluation_costs(times)
    call_seconds = float(times[:2].min())
    resolution_seconds = max(_CALL_TIME_RESOLUTION * call_seconds, _MIN_EVALUATION_SECONDS)
    t_f = max(float(times[-1]), resolution_seconds)
    measured = {"t_f": t_f, "t_f_spread": 0.0, "t_call": max(call_seconds - t_f, _MIN_EVALUATION_SECONDS)}
    # A difference of two calls is uncertain by a fraction of a call, within which the cached value stays.
    uncertainty_seconds = _CALL_TIME_UNCERTAINTY * call_seconds
    return measured, (max(t_f - uncertainty_seconds, _MIN_EVALUATION_SECONDS), t_f + uncertainty_seconds)


def estimate_evaluation_costs(times: np.ndarray) -> tuple[dict[str, float], tuple[float, float]]:
    """Return T_f and its spread, and the interquartile range of the durations."""
    ordered = sorted(max(time, _MIN_EVALUATION_SECONDS) for time in times.tolist())
    median, quarter = ordered[(len(ordered) - 1) // 2], len(ordered) // 4
    interquartile_range = ordered[quarter], ordered[-1 - quarter]
    if median < TIMER_NOISE_SECONDS:
        return {"t_f": median, "t_f_spread": 0.0}, interquartile_range
    if median >= MIN_COSTLY_SECONDS:  # Such durations are often log-normal, with a tail that must not be clipped.
        inliers = [seconds for seconds in ordered if seconds <= _MAX_DURATION_FACTOR * median]
        sigma = min(float(np.log(inliers).std(ddof=len(inliers) > 1)), _MAX_LOG_DEVIATION)
        return {
            "t_f": float(np.mean(inliers)),
            "t_f_spread": round(math.expm1(sigma**2) ** 0.5, 1),
        }, interquartile_range
    # A first call's set-up, or a wait for the processor, must not count as a slow evaluation.
    clipped = np.minimum(ordered[:-1] or ordered, 2 * median)
    return {
        "t_f": float(clipped.mean()),
        "t_f_spread": round(float(clipped.std() / clipped.mean()), 1),
    }, interquartile_range
