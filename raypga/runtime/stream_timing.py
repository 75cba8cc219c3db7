"""The durations of a stream's evaluations, from which it estimates its costs and predicts its time."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from raypga.evaluation.spec import EvaluationSpec
from raypga.planning.plan import Costs, Plan
from raypga.planning.streaming import estimate_stream_seconds
from raypga.runtime.calibration import calibrate_stream_costs, estimate_evaluation_costs

_WARM_SAMPLE_COUNT = 8
# The warm durations refute a plan if they are this many times shorter than its `t_f`, and cheap even if that much
# longer. Early results are the short ones, hence the margins.
_MIN_WARM_SPEEDUP, _WARM_BIAS_FACTOR = 10, 4
_PREDICTION_BUDGET_FRACTION = 0.25  # The predicted time is revised until this much of the budget is used.


class StreamTiming:
    """A worker's first call may be mostly imports, so costs stay provisional until later calls confirm them."""

    def __init__(self, evaluation_spec: EvaluationSpec) -> None:
        self.durations: dict[int, float] = {}  # By candidate id.
        self._spec = evaluation_spec
        self._used_workers: set[str] = set()
        self._warm_seconds: list[float] = []
        self._unstored_sample: np.ndarray | None = None
        self._is_provisional = False
        self._next_prediction_count = 0.0

    def record_duration(self, candidate_id: int, seconds: float, worker: str | None) -> None:
        self.durations[candidate_id] = seconds
        if worker in self._used_workers and len(self._warm_seconds) < _WARM_SAMPLE_COUNT:
            self._warm_seconds.append(seconds)
        elif worker:
            self._used_workers.add(worker)

    def estimate_costs(self, sample_ids: Collection[int], running_seconds: float) -> Costs:
        """`running_seconds` is the time so far of the evaluations that the sample omits because they are slower."""
        seconds = np.array([self.durations[candidate_id] for candidate_id in sample_ids])
        self._is_provisional = True
        if running_seconds:  # A later seeded call must not find such a rough estimate in the cache.
            costs = Costs(**estimate_evaluation_costs(seconds)[0])
            return replace(costs, t_f=costs.t_f + running_seconds / len(seconds))
        self._unstored_sample = seconds
        return calibrate_stream_costs(self._spec, seconds, should_store=False)

    def is_plan_refuted(self, plan: Plan) -> bool:
        if not self._is_provisional or len(self._warm_seconds) < _WARM_SAMPLE_COUNT:
            return False
        seconds = max(statistics.median(self._warm_seconds), 1e-9)
        is_costly = replace(plan, costs=Costs(_WARM_BIAS_FACTOR * seconds)).is_costly
        if not is_costly and _MIN_WARM_SPEEDUP * seconds < plan.costs.t_f:
            return True
        self.confirm_costs()
        return False

    def confirm_costs(self) -> None:
        if self._unstored_sample is not None:
            calibrate_stream_costs(self._spec, self._unstored_sample, should_store=True)
        self._unstored_sample, self._is_provisional = None, False

    def revise_prediction(
        self, plan: Plan, worker_count: int, told_count: int, budget: float, running_ids: Collection[int]
    ) -> float | None:
        """Return a new predicted time at each doubling of `told_count`. One wave gives only a rough mean duration."""
        last_count = _PREDICTION_BUDGET_FRACTION * budget
        if told_count < self._next_prediction_count or not (self.durations and math.isfinite(budget)):
            return None
        self._next_prediction_count = min(2 * told_count, last_count) if told_count < last_count else math.inf
        # Evaluations after the oldest running one would bias the sample toward short ones.
        end_id = min(running_ids, default=math.inf)
        seconds = [item for candidate_id, item in self.durations.items() if candidate_id < end_id]
        seconds = seconds if 2 * len(seconds) >= len(self.durations) else list(self.durations.values())
        costs = Costs(**estimate_evaluation_costs(np.array(seconds))[0])
        return estimate_stream_seconds(budget, worker_count, plan.lag, costs)
