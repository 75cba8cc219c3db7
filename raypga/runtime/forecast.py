"""`raypga.plan`: the first round of a run, and the predicted speed-up for each worker count."""

from __future__ import annotations

from dataclasses import replace

from raypga.backends.ray.connection import count_usable_cores
from raypga.planning.plan import Costs, Plan
from raypga.planning.planner import Planner
from raypga.planning.schedule import estimate_useful_evaluation_seconds, select_schedule
from raypga.runtime.config import RunConfig
from raypga.runtime.driver import Driver
from raypga.runtime.session import RunSession
from raypga.search.pilot import get_pilot_size
from raypga.validation import check_number


def forecast_plan(config: RunConfig, t_f: float | None, t_c: float | None, generations: float | None) -> Plan:
    arguments = {"t_f": t_f, "t_c": t_c, "generations": generations}
    stated = {
        key: check_number(key, value, 0, inclusive=False) for key, value in arguments.items() if value is not None
    }
    options = replace(config.search.planning_options, generation_count=stated.get("generations"))
    if t_f is None or (options.blocks is not None and options.blocks.variance is None):
        search = replace(config.search, planning_options=options, plan=None)
        session = RunSession(replace(config, search=search, checkpoint=None))
        Driver(session).run_search(stop_at_plan=True)
        coordinator = session.coordinator
        if coordinator.state.plan is None:
            raise KeyboardInterrupt
        base_plan, planner = replace(coordinator.state.plan, rounds=()), coordinator.planner
        evaluation_count = coordinator.get_counters().evaluation_count
    else:
        max_workers = config.execution_options.max_workers or count_usable_cores()
        base_plan = Plan((), Costs(t_f), max_workers, pilot_size=get_pilot_size(options))
        max_evaluations = options.stopping_criteria.max_evaluations or 0
        problem_info = replace(config.search.evaluation_spec.create_problem_info(), max_evaluations=max_evaluations)
        planner, evaluation_count = Planner(problem_info, options), 0
    costs = replace(base_plan.costs, **stated)
    if t_c is not None:  # As in the papers, a stated T_c is paid for each worker that the driver calls.
        costs = replace(costs, t_message=t_c)
    if stated or base_plan.workers > count_usable_cores():
        costs = replace(costs, startup=0.0)  # Another machine, whose cluster is assumed to be running.

    can_stream = config.must_stream or (config.can_stream and not config.search.evaluation_spec.operators)

    def create_plan(worker_count: int, costs: Costs) -> Plan:
        plan = Plan((), costs, worker_count, pilot_size=base_plan.pilot_size)
        return select_schedule(planner, plan, config.must_stream, config.must_stream) if can_stream else plan

    worker_counts = sorted({2**power for power in range(base_plan.workers.bit_length())} | {base_plan.workers})
    plans = (create_plan(count, replace(costs, startup=0.0)) for count in worker_counts)
    times = [estimate_useful_evaluation_seconds(planner, plan) for plan in plans]
    speedups = tuple((count, times[0] / time) for count, time in zip(worker_counts, times, strict=True))
    return replace(
        planner.plan_next_round(create_plan(base_plan.workers, costs), [], evaluation_count), speedups=speedups
    )
