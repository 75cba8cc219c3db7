"""Run raypga's real planner and search in one process, and compute the time that a cluster would have taken.

Evaluations take `t_f` each. The message costs are those that `planner.py regret` measured on Ray. An algorithm's own
time is the estimate in its profile, so a simulated run is a function of its seed.
"""

import collections
import contextlib
import math
import statistics
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

import raypga
from raypga.backends.inline import InlineBackend
from raypga.planning.plan import Costs
from raypga.planning.time_model import estimate_exchange_seconds
from raypga.runtime.backend_manager import BackendManager

MESSAGE_COSTS = {"t_c": 1.16e-3, "t_message": 0.82e-3}
PRECISION = 1e-8


class Trace(NamedTuple):
    """The time and the value of each improvement, the run's total time and its plan."""

    times: np.ndarray
    values: np.ndarray
    seconds: float
    plan: raypga.Plan

    def get_hit_seconds(self, value: float) -> float:
        return float(self.times[self.values <= value].min(initial=math.inf))

    def get_best_value(self, seconds: float = math.inf) -> float:
        return float(self.values[self.times <= seconds].min(initial=math.inf))


class GoalReached(BaseException):
    """Ends a simulation without the search having known the goal."""


def create_plan(problem, worker_count, t_f, **keywords) -> raypga.Plan:
    """Return the plan that a run on a cluster would begin with."""
    with mock.patch("raypga.runtime.forecast.Costs", lambda t_f: Costs(t_f, **MESSAGE_COSTS)):
        return raypga.plan(problem.f, problem.space, args=problem.args, t_f=t_f, workers=worker_count, **keywords)


def simulate_run(problem, worker_count, t_f, seed, goal=-math.inf, plan=None, **keywords) -> Trace:
    """Run until a stopping criterion among `keywords` is met, or until a value is at most `goal`."""
    plan = plan or replace(create_plan(problem, worker_count, t_f, seed=seed, **keywords), rounds=())
    simulate = simulate_stream if plan.is_streaming else simulate_generations
    improvements = [(0.0, math.inf)]

    def record_value(seconds, value):
        if value < improvements[-1][1] or (seconds < improvements[-1][0] and value <= goal):
            improvements.append((seconds, value))
        return value <= goal

    seconds, plan = simulate(problem, plan, record_value, seed=seed, noisy=False, **keywords)
    return Trace(*np.array(improvements).T, seconds, plan)


def estimate_candidate_seconds(spec, index=0):
    algorithm = spec.round.algorithms[index % len(spec.round.algorithms)]
    profile = algorithm.create_profile(spec.problem_info)
    return profile.estimate_candidate_seconds(spec.round.model.deme_sizes[index])


def simulate_stream(problem, plan, record_value, **keywords):
    """The driver handles one candidate at a time. Equal durations return the results in the order of issue."""
    optimizer = raypga.Optimizer(problem.space, plan=plan, record=False, **keywords)
    coordinator, costs, worker_count = optimizer._session.coordinator, plan.costs, plan.stream_worker_count
    message_seconds, latency = (costs.t_message, costs.t_c - costs.t_message) if worker_count > 1 else (0.0, 0.0)
    running, free_times = collections.deque(), collections.deque([0.0] * worker_count)
    driver_time, own_seconds, spec = 0.0, 0.0, None
    while True:
        while candidate := optimizer.ask():
            if coordinator.round_spec is not spec:
                own_seconds = estimate_candidate_seconds(spec := coordinator.round_spec)
            driver_time += own_seconds + message_seconds
            free_times.append(max(driver_time, free_times.popleft()) + latency + costs.t_f)
            running.append((free_times[-1], candidate))
        if not running:
            break
        end_time, candidate = running.popleft()
        driver_time, value = max(driver_time, end_time), float(problem.f(candidate.x, *problem.args))
        if record_value(end_time, value):
            break
        optimizer.tell(candidate, value)
    return driver_time, coordinator.state.plan


class SimulatedBackend(InlineBackend):
    """Islands in the workers each advance a worker's clock. Islands in the driver share the workers in each batch."""

    def __init__(self, costs, record_value, *arguments):
        super().__init__(*arguments)
        self.clock, self._costs, self._record_value = 0.0, costs, record_value
        self._round_spec = None

    def load_round(self, spec, states):
        super().load_round(spec, states)
        self._round_spec, self._worker_count = spec, spec.round.workers if spec.round.uses_ray else 1
        self._own_seconds = [estimate_candidate_seconds(spec, index) for index in self.islands]
        self.clock += self._estimate_exchange_seconds(self._worker_count)

    def _estimate_exchange_seconds(self, worker_count, row_count=0):
        byte_count = 16 * row_count * (self._spec.problem.space.word_count + 2)
        return estimate_exchange_seconds(self._costs, worker_count, byte_count) if self._worker_count > 1 else 0.0

    def advance_islands(self, tasks, timeout_seconds):
        batches, statuses = {index: [] for index in tasks}, {}
        for index, task in tasks.items():
            island = self.islands[index]
            while (batch := island.request_batch(task)) is not None:
                result, error = self.evaluate_batch(batch, is_interruptible=False)
                assert error is None, error
                island.record_result(result)
                batches[index].append((len(result.scores), result.scores[:, 1].min()))
            statuses[index] = island.get_status(task)
        is_remote = self._round_spec.round.uses_remote_evaluation and self._worker_count > 1
        migrant_count = sum(len(item.emigrants.genomes) for item in statuses.values() if item.emigrants)
        events = self._time_driver_islands(batches) if is_remote else self._time_remote_islands(batches, migrant_count)
        if any([self._record_value(*event) for event in sorted(events)]):  # noqa: C419 - every event is recorded.
            raise GoalReached
        return statuses

    def _time_remote_islands(self, batches, migrant_count):
        worker_seconds, events = [0.0] * self._worker_count, []
        for index, items in batches.items():
            for row_count, value in items:
                worker_seconds[index % self._worker_count] += row_count * (self._costs.t_f + self._own_seconds[index])
                events.append((self.clock + worker_seconds[index % self._worker_count], value))
        self.clock += max(worker_seconds) + self._estimate_exchange_seconds(self._worker_count, migrant_count)
        return events

    def _time_driver_islands(self, batches):
        """The islands' batches are taken in step, which is slower than the executor's queue for several islands."""
        events = []
        for step in range(max(map(len, batches.values()))):
            rows = {index: items[step] for index, items in batches.items() if step < len(items)}
            row_count = sum(count for count, _ in rows.values())
            self.clock += math.ceil(row_count / self._worker_count) * self._costs.t_f
            self.clock += sum(count * self._own_seconds[index] for index, (count, _) in rows.items())
            self.clock += self._estimate_exchange_seconds(min(self._worker_count, row_count), row_count)
            events.append((self.clock, min(value for _, value in rows.values())))
        return events


def simulate_generations(problem, plan, record_value, **keywords):
    backends = []

    def create_backend(manager):
        session = manager._session
        backends.append(
            SimulatedBackend(plan.costs, record_value, session.evaluation_spec, session.metrics, session.recorder)
        )
        backends[-1].clock = math.ceil(plan.pilot_size / plan.workers) * plan.costs.t_f
        return backends[-1]

    with mock.patch.object(BackendManager, "_create_inline_backend", create_backend), contextlib.suppress(GoalReached):
        keywords |= {"args": problem.args, "backend": "inline", "record": False}
        plan = raypga.minimize(problem.f, problem.space, plan=plan, **keywords).plan
    return backends[-1].clock, plan


def find_serial_goal(traces: list[Trace]) -> tuple[float, float]:
    """Return the median final value, to a relative precision of 1e-8, and the median time at which it was reached."""
    value = statistics.median_high(trace.get_best_value() for trace in traces)
    goal = value + PRECISION * max(1.0, abs(value))
    return goal, statistics.median_low(trace.get_hit_seconds(goal) for trace in traces)


def measure_goal_seconds(simulate, goal, budgets, seeds) -> float:
    """Return the median time to `goal` at the first of `budgets` at which most seeds reach it, or infinity.

    `simulate` takes a seed, a goal and `max_evaluations`. A search that fits its schedule to the budget, as annealing
    does, needs a run for each budget.
    """
    for budget in budgets:
        times = []
        for seed in seeds:
            times.append(simulate(seed, goal, max_evaluations=int(budget)).get_hit_seconds(goal))
            if 2 * times.count(math.inf) > len(seeds):
                break
        else:
            return statistics.median_low(times)
    return math.inf


def list_budgets(serial_budget, max_factor, is_anytime):
    """An anytime search needs only the largest budget, since the simulation ends at the goal."""
    factors = [max_factor] if is_anytime else 2 ** np.arange(0, math.log2(max_factor) + 0.1, 0.5)
    return [serial_budget * factor for factor in factors]
