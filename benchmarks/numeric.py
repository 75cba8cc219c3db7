"""Search quality over numbers: raypga on its defaults and one worker, beside the specialists.

The default instances and seeds are held out: numeric_fit.py uses others. BENCHMARK_CACHE_DIR names a directory that
keeps the peers' traces between runs; empty it after upgrading a peer. For another commit's figures, put its checkout
on PYTHONPATH. Without the cache, all benchmarks take about half an hour on one core.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import functools
import itertools
import math
import statistics
import time

import joblib
import numpy as np
from harness import print_table, run_benchmarks
from numeric_problems import create_problem
from numeric_solvers import SOLVERS, trace_run
from scipy.stats import rankdata

BBOB_TARGETS = 10.0 ** np.linspace(2, -8, 51)
HELD_OUT_INSTANCES, HELD_OUT_SEEDS = (11, 12, 13), range(100, 200)
CEC_SUITES = {
    "CEC2017, 10 variables": [("cec", 2017, function, 10) for function in range(1, 31) if function != 2],
    "CEC2022, 10 and 20 variables": [("cec", 2022, function, size) for function in range(1, 13) for size in (10, 20)],
    "CEC2011, 8 problems": [("cec", 2011, function, 0) for function in (1, 2, 5, 6, 7, 10, 21, 22)],
}
CEC2006_FUNCTIONS = [function for function in range(1, 25) if function != 20]

create_problem = functools.lru_cache(maxsize=4)(create_problem)


def compute_trace(solver_name, key, budget, target, seed):
    return trace_run(SOLVERS[solver_name], create_problem(*key), budget, target, seed)


load_peer_trace = joblib.Memory(os.environ.get("BENCHMARK_CACHE_DIR"), verbose=0).cache(compute_trace)


def get_trace(solver_name, key, budget, target=-math.inf, seed=0):
    return (compute_trace if solver_name == "raypga" else load_peer_trace)(solver_name, key, budget, target, seed)


def get_error(trace, evaluation_count=math.inf):
    return min((error for count, error in trace if count <= evaluation_count), default=math.inf)


def count_evaluations_to_target(trace, target):
    return next((count for count, error in trace if error <= target), math.inf)


def trace_bbob(solver_name, size, budget, instances):
    runs = itertools.product(instances, range(1, 25))
    return [get_trace(solver_name, ("bbob", f, size, i), budget * size, 1e-8, 100 * i + f) for i, f in runs]


def compute_target_percent(traces, evaluation_count=math.inf):
    return 100 * float(np.mean([get_error(trace, evaluation_count) <= BBOB_TARGETS for trace in traces]))


def benchmark_small(is_quick):
    """The peers ignore the budget, so one run serves all three. raypga runs once for each."""
    peers, instances = ["SLSQP", "BOBYQA", "lq-CMA-ES"], HELD_OUT_INSTANCES[: 1 if is_quick else None]

    def generate_rows():
        for size in (3,) if is_quick else (3, 5, 10):
            # Py-BOBYQA is slow, and far behind.
            peer_traces = [trace_bbob(name, size, 100, instances[: 1 if name == "BOBYQA" else None]) for name in peers]
            for budget in (20, 50, 100):
                percents = [compute_target_percent(traces, budget * size) for traces in peer_traces]
                traces, counts = trace_bbob("raypga", size, budget, instances), range(1, budget * size + 1)
                count = next((item for item in counts if compute_target_percent(traces, item) >= max(percents)), None)
                yield size, budget, compute_target_percent(traces), *percents, count / counts[-1] if count else "over 1"

    header = ["variables", "evaluations for each", "raypga", *peers, "budget fraction that matches the best"]
    print_table(f"Percent of BBOB targets, on instances {instances}", header, generate_rows())


def benchmark_long(is_quick):
    """continuous.py has the peers at these budgets."""
    cells = itertools.product((5,) if is_quick else (5, 10, 20), (1_000,) if is_quick else (1_000, 10_000))
    rows = ((*cell, compute_target_percent(trace_bbob("raypga", *cell, HELD_OUT_INSTANCES[:1]))) for cell in cells)
    print_table("Percent of BBOB targets", ["variables", "evaluations for each", "raypga"], rows)


def compute_mean_ranks(solver_names, keys, seeds):
    """Rank the solvers by their median error at 1,000 evaluations a variable. Errors below 1e-8 are equal."""
    ranks = []
    for key in keys:
        budget = 1000 * len(create_problem(*key).low)
        errors = [[get_error(get_trace(name, key, budget, seed=seed)) for seed in seeds] for name in solver_names]
        ranks.append(rankdata(np.round(np.median(errors, axis=1), 8)))
    return np.mean(ranks, axis=0).tolist()


def benchmark_cec(is_quick):
    names, seeds = ["raypga", "ARRDE", "L-SRTDE"], HELD_OUT_SEEDS[: 1 if is_quick else 5]
    rows = ((suite, *compute_mean_ranks(names, keys, seeds)) for suite, keys in CEC_SUITES.items())
    print_table(f"Mean rank at 1,000 evaluations a variable, median of {len(seeds)} seeds", ["suite", *names], rows)


def count_cec2006_evaluations(solver_name, seeds, is_smooth=True):
    """A run is solved at a feasible point within 1e-4 of the best known value, relative to that if it exceeds 1."""
    counts = []
    for function, seed in itertools.product(CEC2006_FUNCTIONS, seeds):
        key = ("cec2006", function, is_smooth)
        target = 1e-4 * max(1.0, abs(create_problem(*key).optimum))
        counts.append(count_evaluations_to_target(get_trace(solver_name, key, 50_000, target, seed), target))
    return np.array(counts, float)


def benchmark_constrained(is_quick):
    seeds = HELD_OUT_SEEDS[: 1 if is_quick else 3]
    counts, peer_counts = (count_cec2006_evaluations(name, seeds) for name in ("raypga", "SLSQP"))
    is_shared = np.isfinite(counts + peer_counts)
    kinked_counts = count_cec2006_evaluations("raypga", seeds, is_smooth=False)
    solved_counts = [int(np.isfinite(item).sum()) for item in (counts, peer_counts, kinked_counts)]
    print_table(
        f"CEC2006 without g20: runs of {len(counts)} solved within 50,000 evaluations",
        ["raypga", "restarted SLSQP", "raypga, non-smooth variants", "evaluations of raypga / SLSQP (geometric mean)"],
        [(*solved_counts, statistics.geometric_mean(counts[is_shared] / peer_counts[is_shared]))],
    )


def measure_cluster_cost(solver_name, atom_count, seeds):
    """Return the evaluations and the CPU seconds for each success. Both solvers call the same Python function."""
    evaluation_count = success_count = 0
    budget, start_time = 100_000 * atom_count, time.process_time()
    for seed in seeds:
        count = count_evaluations_to_target(
            compute_trace(solver_name, ("cluster", atom_count), budget, 1e-3, seed), 1e-3
        )
        evaluation_count, success_count = evaluation_count + min(count, budget), success_count + (count <= budget)
    seconds = time.process_time() - start_time
    return (evaluation_count // success_count, seconds / success_count) if success_count else (math.inf, math.inf)


def benchmark_clusters(is_quick):
    seeds, names = HELD_OUT_SEEDS[: 2 if is_quick else 5], ("raypga", "basinhopping")
    compute_trace("raypga", ("cluster", 13), 30_000, -math.inf, 0)  # Loads the kernels.
    rows = (
        (atom_count, *itertools.chain(*(measure_cluster_cost(name, atom_count, seeds) for name in names)))
        for atom_count in ((13,) if is_quick else (13, 19, 26))
    )
    header = ["atoms", *(f"{name} {unit}" for name in names for unit in ("evaluations", "s"))]
    print_table(f"Lennard-Jones clusters: cost of each success, over {len(seeds)} seeds", header, rows)


def benchmark_trajectory(is_quick):
    seeds = HELD_OUT_SEEDS[: 1 if is_quick else 11]
    values = sorted(get_error(get_trace("raypga", ("trajectory", "Messenger"), 100_000, seed=seed)) for seed in seeds)
    title = f"GTOP Messenger (reduced) at 100,000 evaluations, over {len(seeds)} seeds"
    print_table(title, ["median", "best", "worst"], [(statistics.median(values), values[0], values[-1])])


def benchmark_large(is_quick):
    peers, instance = ["L-BFGS-B", "CR-FM-NES", "MTS-LS1"], HELD_OUT_INSTANCES[0]

    def create_row(name, size):
        key = ("large", name, size, instance)
        peer_errors = (get_error(get_trace(peer, key, 150 * size)) for peer in peers)
        return name, size, get_error(get_trace("raypga", key, 300 * size)), *peer_errors

    cells = itertools.product(["ellipsoid", "cigar", "Rosenbrock", "Rastrigin"], (200,) if is_quick else (200, 1000))
    title = "Error of raypga at 300 evaluations a variable, and of the peers at 150"
    print_table(title, ["function", "variables", "raypga", *peers], itertools.starmap(create_row, cells))


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        benchmark_small,
        benchmark_long,
        benchmark_cec,
        benchmark_constrained,
        benchmark_clusters,
        benchmark_trajectory,
        benchmark_large,
    )
