"""Public TSP, QAP, max-cut, SAT and knapsack instances, on defaults, with labels shuffled for every seed.

    python benchmarks/instances.py [--quick] [--family tsp ...] [--seeds 10] [--only pr1002] [--data DIRECTORY]

A run is given the value to reach as `target`, so that it ends there. Its time is the wall time of building
the problem from arrays and solving it, with kernels already compiled. Any start of Ray counts.
"""

import argparse
import contextlib
import csv
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from harness import print_table

import raypga
from raypga.problems import QAP, SAT, TSP, Knapsack, MaxCut, load
from raypga.problems.tsp.distances import compute_distance

ROOT = Path(__file__).resolve().parents[1]
QUICK_INSTANCES = ("kroA100", "ftv33", "pcb442", "nug20", "G14", "uf250-01", "knapPI_3_1000_1000_1")
SUMMARY_COLUMNS = ("target", "runs in time", "median", "longest")

# For instances above 200 cities: (maximum relative gap to the optimum, time limit in seconds).
LARGE_TSP_GOALS = {"pcb442": [(0, 10)], "pr1002": [(0.001, 10), (0, 60)], "pr2392": [(0.001, 60)]}
# The annealer's results vary, so its best recorded cuts are also goals, each in half of its recorded time.
CUT_GOALS = {"G1": (11_624, 1.6), "G14": (3_062, 1.0)}


def create_shuffled_factory(problem, rng):
    """Return a function that builds `problem` with randomly permuted labels."""
    size = problem.space.size
    order = rng.permutation(size)
    if isinstance(problem, TSP) and problem.metric == "EXPLICIT":
        return lambda: TSP.from_matrix(problem.args[0].matrix[np.ix_(order, order)])
    if isinstance(problem, TSP):
        points = problem.coordinates[:, ::-1] if problem.metric == "GEO" else problem.coordinates
        return lambda: TSP(points[order], problem.metric)
    if isinstance(problem, QAP):
        location_order = rng.permutation(size)
        return lambda: QAP(
            problem.flows[np.ix_(order, order)], problem.distances[np.ix_(location_order, location_order)]
        )
    if isinstance(problem, MaxCut):
        edges = rng.permutation(np.column_stack([order[problem.edges], problem.weights]))
        return lambda: MaxCut(edges, size)
    if isinstance(problem, SAT):
        names = (order + 1) * rng.choice([-1, 1], size)
        clauses = [[names[v - 1] if v > 0 else -names[-v - 1] for v in clause] for clause in problem.clauses]
        return lambda: SAT([clauses[index] for index in rng.permutation(len(clauses))], size)
    return lambda: Knapsack(problem.profits[order], problem.weights[order], problem.capacity)


def measure_seconds_to_goal(problem, seed, goal, seconds, options):
    """Return the seconds that a run takes to reach `goal`, or infinity if it does not."""
    build = create_shuffled_factory(problem, np.random.default_rng(seed))
    start_time = time.perf_counter()
    instance = build()
    target = {} if isinstance(instance, SAT) else {"target": goal}
    result = raypga.solve(instance, seed=seed, max_seconds=seconds, backend=options.backend, **target)
    elapsed = time.perf_counter() - start_time
    assert instance.evaluate(result.x) == result.fun
    reached = problem.sign * result.fun <= problem.sign * goal and result.stop == "target"
    return elapsed if reached else np.inf


def measure_instance(problem, goal, seconds, options):
    raypga.solve(problem, seed=0, max_generations=1)
    return summarize_times(
        [measure_seconds_to_goal(problem, seed, goal, seconds, options) for seed in options.seeds], seconds
    )


def summarize_times(times, max_seconds):
    success_count = np.sum(np.array(times) <= max_seconds)
    return f"{success_count}/{len(times)}", format_seconds(statistics.median(times)), format_seconds(max(times))


def format_seconds(seconds):
    return "not reached" if seconds == np.inf else f"{seconds:.3f} s"


def run_lkh(problem, optimum):
    """Run LKH once on shuffled labels, and return its time and gap as text."""
    import elkai

    instance = create_shuffled_factory(problem, np.random.default_rng(0))()
    if instance.metric == "EUC_2D":
        cities = elkai.Coordinates2D({str(i): tuple(xy) for i, xy in enumerate(instance.coordinates.tolist())})
    else:
        labels, (data,) = range(instance.space.size), instance.args
        matrix = data.matrix if data.matrix.size else [[compute_distance(data, i, j) for j in labels] for i in labels]
        cities = elkai.DistanceMatrix((np.array(matrix, int) * (1 - np.eye(len(labels), dtype=int))).tolist())
    start_time = time.perf_counter()
    tour = cities.solve_tsp(runs=1)
    elapsed = time.perf_counter() - start_time
    gap = instance.evaluate(list(map(int, tour[:-1]))) / optimum - 1
    return f"{format_seconds(elapsed)}, {f'+{gap:.3%}' if gap else 'optimal'}"


def benchmark_tsp(instances, options):
    def generate_rows():
        for name, problem, optimum in instances:
            goals = [(0, 2)] if problem.space.size <= 200 else LARGE_TSP_GOALS.get(name)
            peer = run_lkh(problem, optimum)
            for gap, seconds in goals or [(0, 60)]:
                cells = measure_instance(problem, optimum * (1 + gap), seconds, options)
                target = f"9/10 in {seconds} s" if goals else f"none; given {seconds} s"
                yield name, f"within {gap:.1%}" if gap else "optimum", target, *cells, peer

    print_table("TSP", ["instance", "goal", *SUMMARY_COLUMNS, "LKH, one run"], generate_rows())


def benchmark_qap(instances, options):
    rows = (
        (name, int(best), "9/10 in 10 s", *measure_instance(problem, best, 10, options))
        for name, problem, best in instances
        if problem.space.size <= 30 or options.only
    )
    print_table("QAP", ["instance", "best known", *SUMMARY_COLUMNS], rows)


def run_annealer(problem, seed):
    """Return the best cut of ten reads of 10,000 sweeps by dwave-samplers, and their total seconds."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    instance = create_shuffled_factory(problem, np.random.default_rng(seed))()
    couplings = dict(zip(map(tuple, instance.edges.tolist()), instance.weights, strict=True))
    model = dimod.BQM.from_ising({}, couplings)
    start_time = time.perf_counter()
    samples = SimulatedAnnealingSampler().sample(model, num_reads=10, num_sweeps=10_000, seed=seed)
    return (instance.weights.sum() - samples.first.energy) / 2, time.perf_counter() - start_time


def benchmark_maxcut(instances, options):
    def measure_row(name, problem, _):
        raypga.solve(problem, seed=0, max_generations=1)
        cuts, annealer_seconds = zip(*(run_annealer(problem, seed) for seed in options.seeds), strict=True)
        raypga_seconds = [
            measure_seconds_to_goal(problem, *run, options)
            for run in zip(options.seeds, cuts, annealer_seconds, strict=True)
        ]
        peer = f"{min(cuts):,.0f} to {max(cuts):,.0f}", format_seconds(statistics.median(annealer_seconds))
        return name, *peer, "half its time", *summarize_times(raypga_seconds, np.array(annealer_seconds) / 2)

    instances = list(instances)
    goals = [(name, problem, *CUT_GOALS[name]) for name, problem, _ in instances if name in CUT_GOALS]
    rows = (
        (name, cut, f"{max_seconds} s", *measure_instance(graph, cut, max_seconds, options))
        for name, graph, cut, max_seconds in goals
    )
    print_table("Max-cut, to a fixed cut", ["instance", "cut", *SUMMARY_COLUMNS], rows)
    title = "Max-cut, to the cut that dwave-samplers' annealer reaches with the same seed"
    print_table(
        title, ["instance", "its cuts", "its median", *SUMMARY_COLUMNS], (measure_row(*item) for item in instances)
    )


def benchmark_cnf(instances, options):
    rows = (
        (name, int(clauses), "all in 5 s", *measure_instance(problem, clauses, 5, options))
        for name, problem, clauses in instances
    )
    print_table("SAT, stopping by itself", ["instance", "clauses", *SUMMARY_COLUMNS], rows)


def benchmark_knapsack(instances, options):
    rows = (  # The index rounds to four decimals.
        (name, f"{optimum:,.10g}", "all in 5 s", *measure_instance(problem, optimum - 5e-5, 5, options))
        for name, problem, optimum in instances
    )
    print_table("Knapsack", ["instance", "optimum", *SUMMARY_COLUMNS], rows)


def benchmark_published(_, options):
    """Run the test that checks the published solutions, because it handles the format of each solution file."""
    command = [sys.executable, "-m", "pytest", "-q", ROOT / "tests" / "problems" / "test_published.py"]
    outcome = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[-1]
    print(f"\nPublished tours and solutions score their listed values: {outcome}")


def benchmark_memory(_, options):
    city_count, seconds = 20_000, 3 if options.quick else 60
    peak, done = 0, threading.Event()

    def sample_memory():
        nonlocal peak
        current_process = psutil.Process()
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):  # A process may end between the two calls.
                peak = max(
                    peak,
                    sum(
                        process.memory_info().rss
                        for process in [current_process, *current_process.children(recursive=True)]
                    ),
                )

    sampler = threading.Thread(target=sample_memory, daemon=True)
    sampler.start()
    problem = TSP(np.random.default_rng(0).random((city_count, 2)))
    result = raypga.solve(problem, seed=0, max_seconds=seconds, backend=options.backend)
    done.set()
    sampler.join()
    row = city_count, f"{seconds} s", f"{result.fun:.2f}", "under 2 GB", f"{peak / 1e9:.2f} GB"
    print_table("Memory", ["cities", "run", "tour in the unit square", "target", "peak of all processes"], [row])


FAMILIES = {
    family.__name__.removeprefix("benchmark_"): family
    for family in (
        benchmark_published,
        benchmark_memory,
        benchmark_tsp,
        benchmark_qap,
        benchmark_maxcut,
        benchmark_cnf,
        benchmark_knapsack,
    )
}


def load_instances(family, options):
    with (options.data / "index.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        path = options.data / row["file"]
        requested_names = options.only or (QUICK_INSTANCES if options.quick else [path.stem])
        if row["kind"].replace("atsp", "tsp") == family and row["best_known"] and path.stem in requested_names:
            yield path.stem, load(path), float(row["best_known"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a few small instances and two seeds")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", type=int, help="how many; 10 by default")
    parser.add_argument("--only", nargs="+", metavar="INSTANCE", help="names without suffix")
    parser.add_argument("--backend", default="auto", choices=["auto", "inline", "ray"])
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="holds index.csv")
    options = parser.parse_args()
    options.seeds = range(1, 1 + (options.seeds or (2 if options.quick else 10)))
    for family in options.family:
        FAMILIES[family](load_instances(family, options), options)


if __name__ == "__main__":
    main()
