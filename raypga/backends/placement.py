"""Every run-time decision on where work executes. Each uses measured times, and none changes the answer."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from raypga.backends.base import ExecutionOptions
from raypga.backends.gpu import is_gpu_open
from raypga.evaluation.spec import EvaluationSpec
from raypga.planning.plan import ClusterProfile
from raypga.planning.time_model import estimate_local_startup_seconds, is_ray_beneficial
from raypga.search.island import RoundSpec
from raypga.search.state import RunState
from raypga.stopping import StoppingCriteria

_SPARE_WORKER_FACTOR = 1.5  # From this many workers for each island, a costly fitness is evaluated remotely.
_MIN_UTILIZATION = 0.85  # So it is if a slice keeps a smaller fraction of the workers busy.
_COSTLY_ROUND_TRIPS = 5
_MIN_STARTUP_MULTIPLE = 2
_MIN_EXPECTED_EVALUATIONS = 100  # Still to come in a stream of unknown length.
_MAX_DRIVER_LOAD = 0.3  # The fraction of its time that the driver may spend on variation, or on messages.


class HostInfo(NamedTuple):
    core_count: int
    has_cluster: bool  # Whether Ray is connected, or the environment names a cluster.
    is_worker: bool  # Whether this process is itself a worker or a Ray task.


class BackendPolicy:
    """Whether a run starts on Ray, and when one that started inline moves there."""

    def __init__(self, evaluation_spec: EvaluationSpec, options: ExecutionOptions, host: HostInfo) -> None:
        needs_ray = evaluation_spec.timeout is not None or options.resources is not None or bool(options.address)
        self.can_run_inline = options.backend != "ray" and not needs_ray
        # These keywords say that the fitness may hang, crash or need other hardware.
        self.can_evaluate_in_caller = (
            evaluation_spec.timeout is None and options.resources is None and evaluation_spec.on_error == "raise"
        )
        is_auto = options.backend == "auto" and not (self.can_run_inline and host.is_worker)
        self.starts_on_ray = options.backend == "ray" or (is_auto and (needs_ray or host.has_cluster))
        self._worker_count = options.max_workers or host.core_count
        self.can_move = is_auto and not self.starts_on_ray and self._worker_count > 1
        # A GPU that was open before the run is taken to be the fitness's only if that is vectorized.
        self._may_use_gpu = options.max_workers is None and (evaluation_spec.problem.vectorized or not is_gpu_open())
        self.startup_seconds = (
            0.0 if self.starts_on_ray else estimate_local_startup_seconds(self._worker_count, host.core_count)
        )

    @property
    def worker_count(self) -> int:
        """One for each core, unless the evaluations so far show that they would all share this process's GPU."""
        return 1 if self._may_use_gpu and not self.starts_on_ray and is_gpu_open() else self._worker_count

    def should_move_for_batch(self, evaluation_seconds: Sequence[float], remaining_count: int) -> bool:
        """The first call may include set-up, so it takes two durations to decide."""
        if not self.can_move or len(evaluation_seconds) < 2:
            return False
        saved_count = remaining_count - math.ceil(remaining_count / self.worker_count)
        return is_ray_beneficial(min(evaluation_seconds) * saved_count, self.startup_seconds, is_running=True)

    def should_move_for_stream(
        self, first_seconds: Sequence[float], evaluation_count: int, criteria: StoppingCriteria, elapsed_seconds: float
    ) -> bool:
        """The first call may include set-up, so it decides alone only if it took much longer than Ray's start."""
        if len(first_seconds) < 2 and sum(first_seconds) < _MIN_STARTUP_MULTIPLE * self.startup_seconds:
            return False
        seconds = statistics.fmean(first_seconds[1:] or first_seconds)
        remaining_count = (criteria.max_evaluations or math.inf) - evaluation_count
        if criteria.can_stop_early or not (criteria.max_evaluations or criteria.max_seconds):
            remaining_count = min(remaining_count, max(evaluation_count, _MIN_EXPECTED_EVALUATIONS))
        remaining_seconds = min(seconds * remaining_count, (criteria.max_seconds or math.inf) - elapsed_seconds)
        saved_seconds = remaining_seconds * (1 - 1 / max(1, min(self.worker_count, remaining_count)))
        return is_ray_beneficial(saved_seconds, self.startup_seconds, is_running=True)

    def should_move_for_round(
        self, state: RunState, criteria: StoppingCriteria, elapsed_seconds: float, compute_fraction: float
    ) -> bool:
        current = state.current_round
        if not (self.can_move and current.speedup > 1 and state.plan):
            return False
        evaluation_count = state.count_evaluations()
        seconds_per_evaluation = compute_fraction * elapsed_seconds / evaluation_count  # Workers speed up only this.
        max_seconds = min(
            seconds_per_evaluation * ((criteria.max_evaluations or math.inf) - evaluation_count),
            (criteria.max_seconds or math.inf) - elapsed_seconds,
        )
        round_count = evaluation_count - state.completed_counters.evaluation_count
        remaining_seconds = seconds_per_evaluation * (current.predicted_evaluation_count - round_count)
        if criteria.can_stop_early:  # A target may be met at any time, so discount the round's predicted length.
            remaining_seconds = min(remaining_seconds / 2, 20 * elapsed_seconds)
        if criteria.can_stop_early or not math.isfinite(max_seconds):
            remaining_seconds = max(remaining_seconds, elapsed_seconds / 2)
        elif state.plan.grows:
            remaining_seconds = max_seconds
        saved_seconds = min(remaining_seconds, max_seconds) * (1 - 1 / current.speedup)
        return is_ray_beneficial(saved_seconds, self.startup_seconds, is_running=True)


class ClusterLoad(NamedTuple):
    """What the Ray backend has measured."""

    profile: ClusterProfile
    slot_count: float  # The workers that fit on the live nodes, up to the keyword `workers`.
    worker_count: int  # The workers that the run has requested.
    evaluation_seconds: float  # The mean on the executor, or 0 if unknown.
    slice_seconds: float  # The work of the latest slice, summed over the workers.
    busy_worker_count: float  # How many workers that slice kept busy on average.


def should_start_in_driver(spec: RoundSpec, load: ClusterLoad, capacity: float, needs_driver: bool) -> bool:
    """Whether a round's islands start in the driver, as the record, a timeout or a crashing genome may require."""
    return needs_driver or (spec.round.uses_remote_evaluation and capacity > 1) or should_move_to_driver(spec, load)


def should_move_to_driver(spec: RoundSpec, load: ClusterLoad) -> bool:
    """Whether remote islands leave spare or fast workers idle that the executor could use."""
    sizes, t_c, t_f = spec.round.model.deme_sizes, load.profile.t_c, load.evaluation_seconds
    if not t_f or t_f < _COSTLY_ROUND_TRIPS * t_c:
        return False
    profiles = (algorithm.create_profile(spec.problem_info) for algorithm in spec.round.algorithms)
    if load.slot_count * max(item.estimate_candidate_seconds(sizes[0]) for item in profiles) > _MAX_DRIVER_LOAD * t_f:
        return False
    has_few_messages = load.slot_count * t_c < _MAX_DRIVER_LOAD * sizes[0] * t_f
    is_imbalanced = load.busy_worker_count < _MIN_UTILIZATION * min(load.slot_count, load.worker_count)
    return load.slot_count >= _SPARE_WORKER_FACTOR * len(sizes) or (is_imbalanced and has_few_messages)


def count_useful_workers(spec: RoundSpec, load: ClusterLoad, has_driver_islands: bool) -> int:
    """Return the plan's worker count, or more if they are available and the measured work can use them."""
    sizes = spec.round.model.deme_sizes
    max_count = sum(sizes) if has_driver_islands else len(sizes)
    work_seconds = sum(sizes) * load.evaluation_seconds if has_driver_islands else load.slice_seconds
    useful_count = min(math.sqrt(work_seconds / load.profile.t_message), load.slot_count)  # Eq 2.
    return max(1, int(min(max(spec.round.workers, useful_count), max_count)))
