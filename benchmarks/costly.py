"""Costly functions on a simulated clock: raypga on its defaults, beside nevergrad, pySOT and Optuna.

Durations are log-normal with mean 1 and sigma 1, so T is in mean durations. A worker that returns a result gets a new
point at once, and a solver's own time counts as zero. All solvers get the same durations. A peer that needs a budget
gets the number of asks up to its last T. On BBOB, the slow peers stop at MAX_EVALUATIONS (half of it in 20
variables), and later cells are blank. A run without the cache takes most of an hour on one core.

COSTLY_CACHE_DIR names a directory that keeps the peers' traces between runs. Empty it after upgrading a peer.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import heapq
import time
import warnings
from pathlib import Path

import numpy as np
from costly_problems import create_bbob_problem, create_calibration_problem, create_tuning_problem
from costly_solvers import SOLVERS
from harness import print_table, run_benchmarks
from sklearn.exceptions import ConvergenceWarning

BBOB_TARGETS = np.logspace(2, -8, 51)
DURATION_SIGMA = 1.0
MAX_EVALUATIONS = {"nevergrad NGOpt": 640, "pySOT DYCORS": 640, "Optuna CMA-ES": 640, "Optuna TPE": 320}
FIRST_INSTANCE = 11  # The search's constants were fitted on instances below 10, and from 100 on.


def simulate_run(create_solver, problem, worker_count, end_time):
    """Return two rows: the completion times up to `end_time`, and the best value at each."""
    generator = np.random.default_rng([problem.seed, worker_count])
    in_flight, completions = [], []
    clock, ask_count = 0.0, 0
    while clock <= end_time:
        duration = generator.lognormal(-(DURATION_SIGMA**2) / 2, DURATION_SIGMA)
        heapq.heappush(in_flight, (clock + duration, ask_count))
        ask_count += 1
        if len(in_flight) == worker_count:
            completions.append(heapq.heappop(in_flight))
            clock = completions[-1][0]
    completions.pop()

    ask = create_solver(problem.variables, worker_count, ask_count, problem.seed)
    asked = [ask() for _ in range(worker_count)]
    values = []
    for _, index in completions:
        x, tell = asked[index]
        values.append(float(problem.function(np.array(x, float))))
        tell(values[-1])
        asked.append(ask())
    return np.array([[end for end, _ in completions], np.minimum.accumulate(values)])


def get_trace(solver_name, problem, worker_count, end_time):
    """Return the result of `simulate_run`; for a peer, from the cache if there is one."""
    if solver_name == "raypga":
        return simulate_run(SOLVERS[solver_name], problem, worker_count, end_time)
    directory = os.environ.get("COSTLY_CACHE_DIR")
    path = directory and Path(directory, f"{solver_name}-{problem.name}-w{worker_count}-t{end_time}.npy")
    if path and path.exists():
        return np.load(path)
    with warnings.catch_warnings(action="ignore"):
        trace = simulate_run(SOLVERS[solver_name], problem, worker_count, end_time)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, trace)
    return trace


def get_best_values(trace, times):
    return np.append(np.inf, trace[1])[np.searchsorted(trace[0], times, "right")]


def measure_best_values(solver_name, problems, worker_count, times):
    """Return the best value of each problem (rows) at each of `times` (columns)."""
    return np.array([get_best_values(get_trace(solver_name, p, worker_count, times[-1]), times) for p in problems])


def print_bbob_table(size, worker_count, times, is_quick):
    function_ids = range(1, 25, 6) if is_quick else range(1, 25)
    times = times[:2] if is_quick else times
    problems = [create_bbob_problem(function_id, FIRST_INSTANCE, size) for function_id in function_ids]

    def compute_row(name):
        max_evaluations = MAX_EVALUATIONS.get(name, np.inf) * min(1, 10 / size)
        row_times = [end for end in times if end * worker_count <= max_evaluations]
        values = measure_best_values(name, problems, worker_count, row_times) if row_times else np.empty((0, 0))
        cells = [f"{100 * (column[:, None] <= BBOB_TARGETS).mean():.1f}" for column in values.T]
        return [name, *cells, *[""] * (len(times) - len(cells))]

    title = f"BBOB, {size} variables, workers={worker_count}: percent of targets reached on {len(problems)} functions"
    print_table(title, ["solver", *(f"T={end}" for end in times)], map(compute_row, SOLVERS))


def print_application_table(title, create_problem, is_quick):
    times = [5, 10] if is_quick else [5, 10, 20, 40]
    problems = [create_problem(FIRST_INSTANCE + index) for index in range(2 if is_quick else 8)]

    def compute_row(name):
        values = measure_best_values(name, problems, 16, times)
        return [name, *np.exp(np.log(np.maximum(values, BBOB_TARGETS[-1])).mean(axis=0)).tolist()]

    title = f"{title}, workers=16: geometric mean over {len(problems)} instances"
    print_table(title, ["solver", *(f"T={end}" for end in times)], map(compute_row, SOLVERS))


def benchmark_bbob(is_quick):
    print_bbob_table(10, 16, [10, 20, 40, 80], is_quick)


def benchmark_workers(is_quick):
    print_bbob_table(10, 4, [10, 20, 40, 80], is_quick)
    print_bbob_table(10, 64, [5, 10, 20, 40], is_quick)


def benchmark_variables(is_quick):
    for size in 5, 20:
        print_bbob_table(size, 16, [10, 20, 40], is_quick)


def benchmark_serial(is_quick):
    print_bbob_table(10, 1, [50, 100, 200, 500], is_quick)


def benchmark_calibration(is_quick):
    print_application_table("Rainfall-runoff calibration, 1 - NSE", create_calibration_problem, is_quick)


def benchmark_tuning(is_quick):
    print_application_table("SVR tuning, 1 - R² on held-out rows", create_tuning_problem, is_quick)


def benchmark_overhead(is_quick):
    """The mean duration is 1 s, so the share of worker time is the time of one ask and tell in seconds."""

    def compute_row(size, worker_count, end_time):
        problems = [create_bbob_problem(function_id, FIRST_INSTANCE, size) for function_id in (8, 15)]
        start_time = time.process_time()
        count = sum(get_trace("raypga", problem, worker_count, end_time).shape[1] for problem in problems)
        seconds = (time.process_time() - start_time) / count
        return size, worker_count, count // len(problems), 1000 * seconds, f"{seconds:.2%}"

    compute_row(10, 16, 2)  # Compiles the engine.
    cases = [(10, 1, 500), (10, 16, 40), (10, 64, 40), (10, 64, 160), (20, 1, 1000), (20, 64, 40)]
    header = ["variables", "workers", "evaluations", "CPU ms for an ask and a tell", "share of a 1 s evaluation"]
    print_table("Search overhead", header, (compute_row(*case) for case in cases[: 2 if is_quick else None]))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    run_benchmarks(
        __doc__,
        benchmark_bbob,
        benchmark_workers,
        benchmark_variables,
        benchmark_serial,
        benchmark_calibration,
        benchmark_tuning,
        benchmark_overhead,
    )
