"""Several objectives on raypga's defaults and one core, beside pymoo's algorithms and pygmo's NSGA-II.

`cells` takes about 20 minutes the first time. pymoo's fronts are cached in the directory $BENCHMARK_CACHE.
"""

import math

import moocore
import numpy as np
import pygmo
from harness import measure_best_seconds, print_table, run_benchmarks
from objectives_indicators import Indicators
from objectives_peers import BUDGETS, FRONT_SIZE, create_problem, get_peer_front, list_peers, list_problems
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.optimize import minimize
from pymoo.problems import get_problem

import raypga
from raypga.problems.multiobjective import DTLZ, ZDT

POPULATION = 100
EVALUATIONS = 25_000
MIN_PEER_SEEDS, MAX_PEER_SEEDS = 2, 4
CLEAR_LEAD = 2.5  # In standard errors.
MAX_DISTANCE = 1000.0  # The IGD+ of a run without a feasible point.


def generate_problems():
    """Yield each problem for raypga, pymoo and pygmo, with a reference point 10% beyond its true front."""
    for number in (1, 2, 3, 4, 6):
        raypga_problem = ZDT(number)
        yield raypga_problem, get_problem(f"zdt{number}"), pygmo.zdt(number, raypga_problem.space.size), [1.1, 1.1]
    for number, worst in ((1, 0.5), (2, 1.0)):
        raypga_problem = DTLZ(number)
        size = raypga_problem.space.size
        yield raypga_problem, get_problem(f"dtlz{number}", size), pygmo.dtlz(number, size, 3), [1.1 * worst] * 3


def solve_with_raypga(problem, seed):
    return raypga.solve(problem, seed=seed, workers=1, max_evaluations=EVALUATIONS, front_size=FRONT_SIZE).fun


def solve_with_pymoo(problem, seed):
    return minimize(problem, NSGA2(POPULATION), ("n_eval", EVALUATIONS), seed=seed).F


def solve_with_pygmo(problem, seed):
    search = pygmo.algorithm(pygmo.nsga2(EVALUATIONS // POPULATION - 1, seed=seed))
    return search.evolve(pygmo.population(problem, POPULATION, seed=seed)).get_f()


def measure_mean_hypervolume(solve, problem, reference, seeds):
    return np.mean([moocore.hypervolume(solve(problem, seed), ref=reference) for seed in seeds])


def benchmark_hypervolumes(is_quick):
    seeds, gains = range(1, 2 if is_quick else 11), []

    def generate_rows():
        for raypga_problem, peer_problem, _, reference in generate_problems():
            raypga_volume = measure_mean_hypervolume(solve_with_raypga, raypga_problem, reference, seeds)
            pymoo_volume = measure_mean_hypervolume(solve_with_pymoo, peer_problem, reference, seeds)
            gains.append(raypga_volume / pymoo_volume - 1)
            yield (
                raypga_problem.name,
                f"{raypga_volume:.4f}",
                f"{pymoo_volume:.4f}",
                f"{gains[-1]:+.2%}",
                "-0.5% or more",
            )
        yield "mean", "", "", f"{np.mean(gains):+.2%}", "above 0"

    title = f"Hypervolume of {FRONT_SIZE} points after {EVALUATIONS:,} evaluations, mean of {len(seeds)} seeds"
    print_table(title, ["problem", "raypga", "pymoo", "gain", "target"], generate_rows())


def benchmark_times(is_quick):
    def measure_row(raypga_problem, peer_problem):
        raypga_seconds, pygmo_seconds = measure_best_seconds(
            lambda: solve_with_raypga(raypga_problem, 1),
            lambda: solve_with_pygmo(peer_problem, 1),
            repeat_count=3 if is_quick else 9,
        )
        return (
            raypga_problem.name,
            1e3 * raypga_seconds,
            1e3 * pygmo_seconds,
            pygmo_seconds / raypga_seconds,
            "5 or more",
        )

    rows = (measure_row(raypga_problem, peer_problem) for raypga_problem, _, peer_problem, _ in generate_problems())
    print_table(f"Time for {EVALUATIONS:,} evaluations", ["problem", "raypga ms", "pygmo ms", "ratio", "target"], rows)


def measure_lead(values, peer_values) -> float:
    """Return by how many standard errors of the difference the mean of maximised `values` is ahead."""
    difference = np.mean(values) - np.mean(peer_values)
    error = math.sqrt(sum(np.var(item, ddof=1) / len(item) for item in (values, peer_values)))
    return difference / error if error else math.copysign(math.inf, difference) if difference else 0.0


def measure_cell(name, objective_count, budget, fronts, indicators):
    """Return the measures of raypga's `fronts`, and of each peer, as rows of hypervolume and negative IGD+.

    A peer gets no further seed once it is clearly apart from raypga, or behind another peer.
    """

    def measure_front(front):
        volume, distance = indicators.measure_front(front)
        return volume, -min(distance, MAX_DISTANCE)

    measures, peer_measures = np.array([measure_front(front) for front in fronts]), {}
    for peer in list_peers(create_problem(name, objective_count)):
        rows = []
        for seed in range(min(len(fronts), MAX_PEER_SEEDS)):
            if seed >= MIN_PEER_SEEDS:
                column = 0 if measures[:, 0].any() else 1
                values = np.array(rows)[:, column]
                is_outclassed = any(
                    measure_lead(item[:, column], values) > CLEAR_LEAD for item in peer_measures.values()
                )
                if is_outclassed or abs(measure_lead(measures[:, column], values)) > CLEAR_LEAD:
                    break
            rows.append(measure_front(get_peer_front(peer, name, objective_count, budget, seed)))
        peer_measures[peer] = np.array(rows)
    return measures, peer_measures


def generate_cell_rows(problems, seed_count):
    for name, objective_count in problems:
        problem, fronts = create_problem(name, objective_count), {}
        for budget in BUDGETS:
            keywords = {"workers": 1, "backend": "inline", "max_evaluations": budget, "front_size": FRONT_SIZE}
            results = [raypga.solve(problem, seed=seed, **keywords) for seed in range(seed_count)]
            fronts[budget] = [result.fun if result.feasible else result.fun[:0] for result in results]
        best_fronts = fronts[BUDGETS[-1]][:MIN_PEER_SEEDS] + [
            get_peer_front(peer, name, objective_count, BUDGETS[-1], seed)
            for peer in list_peers(problem)
            for seed in range(MIN_PEER_SEEDS)
        ]
        indicators = Indicators(name, objective_count, best_fronts)
        for budget in BUDGETS:
            measures, peer_measures = measure_cell(name, objective_count, budget, fronts[budget], indicators)
            row = [name, objective_count, budget]
            for column in (0, 1):
                peer, best = max(peer_measures.items(), key=lambda item, column=column: item[1][:, column].mean())
                row += [f"{abs(item[:, column].mean()):.4f}" for item in (measures, best)]
                row += [f"{peer}, {len(best)} seeds", measure_lead(measures[:, column], best[:, column])]
            yield row


def benchmark_cells(is_quick):
    """A cell is level if raypga is behind the best peer by at most one standard error."""
    rows = []

    def generate_rows():
        for row in generate_cell_rows(list_problems()[:: 11 if is_quick else 1], 2 if is_quick else 10):
            rows.append(row)
            yield row

    header = ["Problem", "Objectives", "Evaluations"]
    header += [text for name in ("Hypervolume", "IGD+") for text in (name, "Best peer's", "Peer", "Lead in errors")]
    print_table(f"Fronts of {FRONT_SIZE} points", header, generate_rows())
    leads = np.array([(row[6], row[10]) for row in rows])
    leads = np.column_stack([np.where(leads[:, 0] == 0, leads[:, 1], leads[:, 0]), leads[:, 1]])
    counts = zip(("Hypervolume, or IGD+ where all are 0", "IGD+"), (leads >= -1).sum(axis=0).tolist(), strict=True)
    print_table(f"Level or ahead, of {len(rows)} cells", ["Indicator", "Cells"], counts)


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_hypervolumes, benchmark_times, benchmark_cells)
