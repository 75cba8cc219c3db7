"""The planner: its regret against a sweep of models, and the accuracy of its time and quality predictions.

A sleeping fitness simulates more workers than this machine has cores.
"""

import functools
import itertools
import math
import subprocess
import sys
import time
from dataclasses import replace
from typing import NamedTuple

import numba
import numpy as np
from harness import measure_best_seconds, print_table, reset_cost_cache, run_benchmarks
from simulated_cluster import MESSAGE_COSTS

import raypga
from raypga import GA, Islands, MasterSlave
from raypga.api.keywords import create_run_config
from raypga.planning.plan import Costs
from raypga.planning.population_sizing import create_reference_ga
from raypga.planning.time_model import estimate_exchange_seconds
from raypga.problems import Trap
from raypga.runtime.driver import Driver
from raypga.runtime.session import RunSession

TRAP = Trap(20, 4)
QUALITY_KEYWORDS = {"quality": 0.8, "confidence": 0.9}
REFERENCE_GA = create_reference_ga(TRAP.blocks)


class ModelStatistics(NamedTuple):
    """Statistics of one model over many inline runs."""

    model: Islands
    success_rate: float
    epoch_evaluations: list[np.ndarray]  # For each run: the evaluations of each deme (columns) in each epoch (rows).
    generations: float


@functools.cache
def run_model_once(model: Islands, seed: int) -> tuple[bool, np.ndarray, int]:
    """A single deme runs with epochs of one generation, so that each batch is counted."""
    stepped = Islands(1, model.deme_size, epoch=1, epochs=10**6) if model.demes == 1 else model
    totals = [[0] * model.demes]

    def record_totals(_):
        if all(status.is_epoch_over for status in session.coordinator.state.statuses):
            totals.append([status.evaluation_count for status in session.coordinator.state.statuses])

    keywords = {"algorithm": REFERENCE_GA, "model": stepped, "seed": seed, "workers": 1, "backend": "inline"}
    session = RunSession(create_run_config(TRAP, keywords | {"callback": record_totals}))
    Driver(session, callback=record_totals).run_search()
    snapshot = session.coordinator.get_snapshot()
    has_quality = TRAP.quality(TRAP.space.decode(snapshot.best_individuals.genomes)[0]) >= QUALITY_KEYWORDS["quality"]
    return bool(has_quality), np.diff(totals, axis=0), snapshot.counters.generation_count


def collect_statistics(model: Islands, run_count: int, min_success_rate: float = 0.0) -> ModelStatistics | None:
    """Return statistics of `run_count` runs, or None as soon as `min_success_rate` is unreachable."""
    outcomes, failure_count = [], 0
    for seed in range(run_count):
        outcomes.append(run_model_once(model, seed))
        failure_count += not outcomes[-1][0]
        if failure_count > (1 - min_success_rate) * run_count + 1e-9:
            return None
    _, epoch_evaluations, generations = zip(*outcomes, strict=True)
    return ModelStatistics(model, 1 - failure_count / run_count, list(epoch_evaluations), float(np.mean(generations)))


def estimate_best_seconds(statistics: ModelStatistics, worker_count: int, costs) -> tuple[float, int]:
    """Return the estimated mean seconds on the best worker count, and that count."""
    model = statistics.model
    algorithm_seconds = statistics.generations * model.deme_size * costs.t_own
    epoch_evaluations = np.concatenate(statistics.epoch_evaluations)
    if model.demes > 1:
        critical_path_seconds = epoch_evaluations.max(axis=1).sum() * costs.t_f + len(
            epoch_evaluations
        ) * estimate_exchange_seconds(costs, model.demes)
        return algorithm_seconds + critical_path_seconds / len(statistics.epoch_evaluations), model.demes
    options = [(epoch_evaluations.sum() * costs.t_f, 1)]
    for count in range(2, worker_count + 1):
        wave_count = np.ceil(epoch_evaluations / count).sum()
        options.append(
            (wave_count * costs.t_f + (epoch_evaluations > 0).sum() * estimate_exchange_seconds(costs, count), count)
        )
    seconds, count = min(options)
    return algorithm_seconds + seconds / len(statistics.epoch_evaluations), count


def generate_model_families(max_demes: int):
    yield Islands(1)
    for demes in (count for count in (2, 4, 8, 12, 16) if count <= max_demes):
        for degree in sorted({1 if demes < 8 else 3, min(demes - 1, 7)}):
            yield from (Islands(demes, degree=degree, epoch=length) for length in (2, 5, 10))
            yield from (Islands(demes, degree=degree, epochs=epochs, epoch="converged") for epochs in (2, 4))


def find_smallest_successful_size(family: Islands, success_rate: float, run_count: int) -> ModelStatistics | None:
    """Increase the deme size geometrically, from one that is too small, until it reaches `success_rate`."""
    size = max(8, 140 / min(family.demes, math.sqrt(family.degree or 1) * (family.epochs or 99) * 1.5))
    while size < 400:
        if statistics := collect_statistics(replace(family, deme_size=2 * round(size / 2)), run_count, success_rate):
            return statistics
        size = max(size * 1.08, size + 2)
    return None


def convert_to_islands(model) -> Islands:
    """Return the planned `model` as an `Islands` that runs until convergence."""
    if model.demes == 1:
        return Islands(1, model.deme_size)
    epochs = model.epochs if model.epoch == "converged" else None
    return Islands(model.demes, model.deme_size, degree=model.degree, epochs=epochs, epoch=model.epoch)


def format_model(model: Islands, worker_count: int) -> str:
    if model.demes == 1:
        return f"n={model.deme_size}" + (f", {worker_count} slaves" if worker_count > 1 else ", serial")
    epochs = f"{model.epochs} epochs" if model.epoch == "converged" else f"every {model.epoch}"
    return f"{model.demes}x{model.deme_size}, degree {model.degree}, {epochs}"


def add_sleep(function, seconds):
    def fitness(x):
        time.sleep(seconds)
        return function(x)

    return fitness


def compute_trap(x):
    one_counts = x.reshape(-1, 4).sum(axis=1)
    return int(np.where(one_counts == 4, 4, 3 - one_counts).sum())


def create_sleeping_trap(seconds):
    return raypga.Problem(add_sleep(compute_trap, seconds), TRAP.space, "max", blocks=TRAP.blocks, noisy=False)


def get_run_seconds(result) -> float:
    return result.timings.total - result.timings.startup


def plan_trap(costs, worker_count: int, sizing: str = "search") -> raypga.Plan:
    session = RunSession(create_run_config(TRAP, QUALITY_KEYWORDS | {"backend": "inline", "sizing": sizing}))
    return session.coordinator.planner.plan_next_round(raypga.Plan((), costs, worker_count), [], 0)


def compare_plan_with_sweep(costs, worker_count: int, run_count: int):
    """Return (statistics, seconds, worker count) for the plan, and for the sweep's best at the same success rate."""
    plan = plan_trap(costs, worker_count)
    automatic = collect_statistics(convert_to_islands(plan.model), run_count)
    alternatives = [
        statistics
        for family in generate_model_families(worker_count)
        if (statistics := find_smallest_successful_size(family, automatic.success_rate, run_count))
    ]
    best = min(
        [automatic, *alternatives], key=lambda statistics: estimate_best_seconds(statistics, worker_count, costs)
    )
    automatic_seconds, automatic_workers = estimate_best_seconds(automatic, plan.rounds[0].workers, costs)
    return (automatic, automatic_seconds, automatic_workers), (best, *estimate_best_seconds(best, worker_count, costs))


def measure_costs(worker_count: int):
    reset_cost_cache()
    return raypga.solve(
        create_sleeping_trap(0), **QUALITY_KEYWORDS, workers=worker_count, max_evaluations=400, seed=0
    ).plan.costs


def benchmark_sizing(is_quick):
    """Compare the two sizing modes on the simulated clock. `regret` compares the search with a sweep."""

    def compute_row(ratio, worker_count):
        costs, cells, times = Costs(ratio * MESSAGE_COSTS["t_c"], t_own=2e-8, **MESSAGE_COSTS), [], []
        for sizing in ("search", "formulas"):
            plan = plan_trap(costs, worker_count, sizing)
            statistics = collect_statistics(convert_to_islands(plan.model), 10 if is_quick else 30)
            seconds, count = estimate_best_seconds(statistics, plan.rounds[0].workers, costs)
            cells += [format_model(statistics.model, count), statistics.success_rate]
            times.append(seconds)
        return ratio, worker_count, *cells, *(100 * (seconds / min(times) - 1) for seconds in times)

    header = ["T_f/T_c", "workers", "search", "success", "formulas", "success", "search regret %", "formulas regret %"]
    grid = itertools.product((0.001, 0.01, 0.1, 1, 100), [2] if is_quick else [2, 8, 16])
    print_table("Regret against the faster of the two modes", header, itertools.starmap(compute_row, grid))


def benchmark_regret(is_quick):
    run_count, grid = (20, [2]) if is_quick else (400, [2, 8, 16])
    with raypga.local_cluster(max(grid)):
        costs = measure_costs(max(grid))
    print(f"\nT_c = {costs.t_c * 1e3:.2f} ms, and {costs.t_message * 1e3:.2f} ms for each further worker.")
    comparisons = {
        (ratio, worker_count): compare_plan_with_sweep(replace(costs, t_f=ratio * costs.t_c), worker_count, run_count)
        for ratio in (0.001, 0.01, 0.1, 1, 10, 100)
        for worker_count in grid
    }
    header = ["T_f/T_c", "workers", "success", "automatic plan", "s", "sweep's best", "s", "regret %"]
    rows = [
        [
            *key,
            automatic[0].success_rate,
            format_model(automatic[0].model, automatic[2]),
            automatic[1],
            format_model(best[0].model, best[2]),
            best[1],
            100 * (automatic[1] / best[1] - 1),
        ]
        for key, (automatic, best) in comparisons.items()
    ]
    print_table(f"Regret, from {run_count} inline runs per configuration (target: at most 15%)", header, rows)

    def generate_measured_rows():
        for (ratio, worker_count), (_, (best, _, best_workers)) in comparisons.items():
            if ratio not in (0.1, 1, 10) or (ratio == 10 and worker_count == 2):
                continue
            reset_cost_cache()
            problem, seeds = create_sleeping_trap(ratio * costs.t_c), range(2 if is_quick or ratio == 10 else 5)
            model = MasterSlave(best.model.deme_size) if best.model.demes == 1 else best.model
            raypga.solve(problem, **QUALITY_KEYWORDS, workers=worker_count, max_evaluations=400, seed=0)
            automatic = [raypga.solve(problem, **QUALITY_KEYWORDS, workers=worker_count, seed=seed) for seed in seeds]
            sweep_results = [
                raypga.solve(problem, algorithm=REFERENCE_GA, model=model, workers=best_workers, seed=seed)
                for seed in seeds
            ]
            measured_seconds = np.mean(list(map(get_run_seconds, automatic)))
            sweep_seconds = np.mean(list(map(get_run_seconds, sweep_results)))
            predicted_seconds = automatic[0].plan.predicted_seconds
            yield (
                ratio,
                worker_count,
                format_model(convert_to_islands(automatic[0].plan.model), automatic[0].workers),
                predicted_seconds,
                measured_seconds,
                100 * (predicted_seconds / measured_seconds - 1),
                sweep_seconds,
                100 * (measured_seconds / sweep_seconds - 1),
            )

    with raypga.local_cluster(max(grid)):
        header = [
            "T_f/T_c",
            "workers",
            "automatic plan",
            "predicted s",
            "measured s",
            "error %",
            "sweep's best s",
            "regret %",
        ]
        print_table(
            "Real runs on Ray (targets: error within 25%, regret at most 15%)", header, generate_measured_rows()
        )


def benchmark_islands_win(is_quick):
    worker_count = 2 if is_quick else 8
    unknown = raypga.Problem(add_sleep(compute_trap, 2e-4), TRAP.space, "max", noisy=False)
    cases = {
        "known blocks": (create_sleeping_trap(2e-4), QUALITY_KEYWORDS, {"algorithm": REFERENCE_GA}),
        "unknown, 20,000 evaluations": (
            unknown,
            {"algorithm": GA(), "max_evaluations": 20_000},
            {"algorithm": GA(), "max_evaluations": 20_000},
        ),
    }

    def generate_rows():
        for name, (problem, automatic_keywords, fixed_keywords) in cases.items():
            reset_cost_cache()
            raypga.solve(problem, workers=worker_count, max_evaluations=400, seed=0)
            automatic = [
                raypga.solve(problem, **automatic_keywords, workers=worker_count, seed=seed) for seed in range(3)
            ]
            model = MasterSlave(automatic[0].plan.rounds[-1].population_size)
            master_slave = [
                raypga.solve(problem, **fixed_keywords, model=model, workers=worker_count, seed=seed)
                for seed in range(3)
            ]
            serial = [raypga.solve(problem, **fixed_keywords, model=model, backend="inline", seed=0)]
            times = [
                float(np.mean(list(map(get_run_seconds, results)))) for results in (automatic, master_slave, serial)
            ]
            values = [float(np.mean([result.fun for result in results])) for results in (automatic, master_slave)]
            yield name, automatic[0].plan.rounds[-1].description, automatic[0].plan.predicted_seconds, *times, *values

    with raypga.local_cluster(worker_count):
        header = [
            "case",
            "automatic plan",
            "predicted s",
            "measured s",
            "master-slave s",
            "serial s",
            "value",
            "master-slave's value",
        ]
        print_table(
            f"Islands against master-slave and serial: a 0.2 ms sleep, {worker_count} workers", header, generate_rows()
        )


def benchmark_confidence(is_quick):
    run_count = 30 if is_quick else 200
    traps = [(blocks, order) for order in (3, 4, 5) for blocks in (10, 20, 35, 50)] + [(50, 1), (200, 1)]

    def measure_success(problem, **keywords):
        results = [raypga.solve(problem, seed=seed, workers=1, **keywords) for seed in range(5000, 5000 + run_count)]
        success_rate = np.mean([problem.quality(result.x) >= QUALITY_KEYWORDS["quality"] - 1e-9 for result in results])
        return float(success_rate), np.mean([result.nfev for result in results]), results[0].plan.model.deme_size

    def generate_rows():
        for problem in (Trap(*shape) for shape in traps[:: 5 if is_quick else 1]):
            success_rate, evaluations, size = smallest = measure_success(problem, **QUALITY_KEYWORDS)
            while smallest[2] > 2:
                smaller = MasterSlave(min(smallest[2] - 2, 2 * round(0.46 * smallest[2])))
                if (outcome := measure_success(problem, algorithm=create_reference_ga(problem.blocks), model=smaller))[
                    0
                ] < 0.9:
                    break
                smallest = outcome
            yield problem.name, size, success_rate, smallest[2], evaluations / smallest[1]

    header = ["problem", "size", "success", "smallest size at 90%", "evaluations, as a multiple"]
    print_table(
        f"quality=0.8, confidence=0.9, {run_count} runs (targets: success 0.9, multiple at most 2)",
        header,
        generate_rows(),
    )


def benchmark_sixteen_workers(is_quick):
    budget = 600 if is_quick else 4000
    cases = {"10 reals": (lambda x: float(x @ x), raypga.Real(-5, 5, size=10)), "80 bits": (compute_trap, TRAP.space)}
    cases["permutation of 30"] = (lambda x: float(np.abs(np.diff(x)).sum()), raypga.Permutation(30))

    def generate_rows():
        for name, (function, space) in cases.items():
            reset_cost_cache()
            f = add_sleep(function, 0.02)
            serial = raypga.minimize(f, space, workers=1, max_evaluations=100, seed=1)
            parallel = raypga.minimize(f, space, workers=16, max_evaluations=budget, seed=1)
            yield (
                name,
                parallel.plan.rounds[-1].description,
                get_run_seconds(parallel),
                get_run_seconds(serial) / serial.nfev * parallel.nfev / get_run_seconds(parallel),
            )

    header = ["space", "last round", "seconds", "speed-up"]
    print_table(
        f"A 20 ms fitness, {budget} evaluations, 16 workers; the serial time is extrapolated from 100 (target: 13)",
        header,
        generate_rows(),
    )


@numba.njit
def compute_sphere(x):
    total = 0.0
    for value in x:
        total += value * value
    return total


def create_busy_fitness(seconds):
    def fitness(x):
        end_time = time.thread_time() + seconds
        while time.thread_time() < end_time:
            pass
        return float(x @ x)

    return fitness


def benchmark_never_slower(is_quick):
    cases = [
        ("50 ns", compute_sphere, 20_000),
        ("50 ns", compute_sphere, 10**7),
        ("1 us", lambda x: float(x @ x), 20_000),
    ]
    cases += [
        ("50 us", create_busy_fitness(5e-5), 50_000),
        ("1 ms", create_busy_fitness(1e-3), 3000),
        ("1 ms", create_busy_fitness(1e-3), 12_000),
        ("50 ms", create_busy_fitness(0.05), 240),
    ]

    def generate_rows():
        for name, f, budget in cases[: 3 if is_quick else None]:
            reset_cost_cache()
            call = functools.partial(raypga.minimize, f, raypga.Real(-5, 5, size=10), seed=1)
            call(max_evaluations=20_000 if f is compute_sphere else 10)
            calls = [functools.partial(call, max_evaluations=budget, backend=backend) for backend in ("auto", "inline")]
            times = (
                measure_best_seconds(*calls, repeat_count=9)
                if budget == 20_000
                else [function().timings.total for function in calls]
            )
            yield name, budget, *times, times[0] / times[1]

    print_table(
        "The default against inline, start-up included (target: at most 1.1)",
        ["T_f", "evaluations", "default s", "inline s", "ratio"],
        generate_rows(),
    )


SEEDED_PROGRAM = """
import sys, time, raypga
def f(x):
    until = time.thread_time() + 3e-4
    while time.thread_time() < until: pass
    return abs(x - 0.3).sum() + (x[0] * x[1]) ** 2
plan = raypga.Plan.from_json(sys.argv[1]) if sys.argv[1:] else None
result = raypga.minimize(f, raypga.Real(-5, 5, size=12), seed=7, max_evaluations=3000, plan=plan)
print(result.fun, result.x.tolist(), result.nfev, result.plan.to_json(), sep="\\n")
"""


def benchmark_repeats(is_quick):
    def run_program(*arguments):
        *result_lines, plan = subprocess.check_output(
            [sys.executable, "-c", SEEDED_PROGRAM, *arguments], text=True
        ).splitlines()
        return tuple(result_lines), plan

    reset_cost_cache()
    half_count = 2 if is_quick else 10
    outputs = [run_program() for _ in range(half_count)]
    load_process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        outputs += [run_program() for _ in range(half_count)]
    finally:
        load_process.kill()
    reset_cost_cache()
    row = [
        len(outputs),
        len({result_lines for result_lines, _ in outputs}),
        run_program(outputs[0][1])[0] == outputs[0][0],
    ]
    print_table(
        "One seeded call in separate processes, half with a core busy",
        ["calls", "distinct results", "plan repeats it with no cache"],
        [row],
    )


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        benchmark_sizing,
        benchmark_regret,
        benchmark_islands_win,
        benchmark_confidence,
        benchmark_sixteen_workers,
        benchmark_never_slower,
        benchmark_repeats,
    )
