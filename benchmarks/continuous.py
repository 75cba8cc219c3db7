"""Real and mixed variables: raypga on its defaults and one core, beside pygmo, SciPy, pycma and pymoo.

The BBOB part takes about 3 minutes on two cores, and the others under a minute each.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import contextlib
import math
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np
import pygmo
from harness import measure_best_seconds, print_table, run_benchmarks

import raypga
from raypga.problems.functions import rastrigin, rosenbrock

clock = time.process_time if os.environ.get("BENCHMARK_CLOCK") == "cpu" else time.perf_counter


class StopRun(Exception):
    """Raised by a fitness function to end another library's run."""


class PygmoProblem:
    def __init__(self, f, size):
        self.f, self.size = f, size

    def fitness(self, x):
        return (self.f(x),)

    def get_bounds(self):
        return [-5.0] * self.size, [5.0] * self.size

    def __deepcopy__(self, memo):
        return self


def create_pygmo_algorithm(name, generation_count, seed):
    options = {"force_bounds": True} if name in ("cmaes", "xnes") else {}
    return pygmo.algorithm(getattr(pygmo, name)(generation_count, ftol=1e-11, xtol=1e-11, seed=seed, **options))


def run_pygmo_with_restarts(name, population, f, size, seed):
    """Restart after each convergence, until the fitness raises `StopRun`."""
    problem = pygmo.problem(PygmoProblem(f, size))
    for restart in range(1000 * seed, 1000 * seed + 1000):
        create_pygmo_algorithm(name, 100_000, restart).evolve(pygmo.population(problem, population, seed=restart))


# Time to a target.

TARGET = 1e-6
PYGMO_SETTINGS = [("sade", 20), ("sade", 50), ("de1220", 20), ("de", 50), ("cmaes", 12), ("cmaes", 24)]


def create_shifted_functions(size=20):
    generator = np.random.default_rng(0)
    shift = generator.uniform(-2, 2, size)
    axes = np.linalg.qr(generator.normal(size=(size, size)))[0] * 1e3 ** np.linspace(0, 1, size)[:, None]

    @numba.njit
    def compute_ellipsoid(x):
        total = 0.0
        for row in range(size):
            projection = 0.0
            for gene in range(size):
                projection += axes[row, gene] * (x[gene] - shift[gene])
            total += projection * projection
        return total

    return {
        "Rastrigin": numba.njit(lambda x: rastrigin(x - shift)),
        "Rosenbrock": numba.njit(lambda x: rosenbrock(x - shift)),
        "rotated ellipsoid": compute_ellipsoid,
    }


def measure_pygmo_seconds(name, population, f, seed, max_evaluations=150_000):
    """Count the generations to the target, then time that many generations without the monitoring overhead."""
    problem = pygmo.problem(PygmoProblem(f, 20))
    seconds, restart = 0.0, 1000 * seed
    while max_evaluations > 0:
        restart += 1
        monitored = MonitoredFitness(f, 0.0, [max_evaluations], TARGET)
        with contextlib.suppress(StopRun):
            initial_population = pygmo.population(PygmoProblem(monitored, 20), population, seed=restart)
            create_pygmo_algorithm(name, 100_000, restart).evolve(initial_population)
        max_evaluations -= monitored.call_count
        if monitored.min_error > TARGET and max_evaluations <= 0:
            break
        algorithm = create_pygmo_algorithm(name, max(1, math.ceil(monitored.call_count / population) - 1), restart)
        start_time = clock()
        algorithm.evolve(pygmo.population(problem, population, seed=restart))
        seconds += clock() - start_time
        if monitored.min_error <= TARGET:
            return seconds
    return math.inf


def measure_raypga_seconds(f, seed):
    start_time = clock()
    result = raypga.minimize(f, raypga.Real(-5, 5, 20), target=TARGET, seed=seed, workers=1)
    return clock() - start_time if result.fun <= TARGET else math.inf


def benchmark_to_target(is_quick):
    seeds, settings = (range(3), PYGMO_SETTINGS[::4]) if is_quick else (range(7), PYGMO_SETTINGS)

    def measure_median_seconds(name, population, f):
        times = []
        for seed in seeds:
            times.append(measure_pygmo_seconds(name, population, f, seed))
            if times.count(math.inf) > len(seeds) // 2:
                break
        return statistics.median(times)

    def generate_rows():
        ratios = []
        for label, f in create_shifted_functions().items():
            raypga.minimize(f, raypga.Real(-5, 5, 20), max_evaluations=100_000, workers=1)  # Compiles.
            raypga_median = statistics.median(measure_raypga_seconds(f, seed) for seed in seeds)
            pygmo_median, name, population = min((measure_median_seconds(*item, f), *item) for item in settings)
            ratios.append(pygmo_median / raypga_median)
            yield label, raypga_median, f"{name}, population {population}", pygmo_median, ratios[-1], ""
        yield "geometric mean", "", "", "", math.prod(ratios) ** (1 / 3), "2"

    header = ["function", "raypga s", "best of pygmo", "its s", "times faster", "target"]
    print_table(f"Median time to {TARGET:g} in 20 dimensions, of {len(seeds)} seeds", header, generate_rows())


# BBOB.

BBOB_TARGETS = 10.0 ** np.linspace(2, -8, 51)
BUDGETS = (1_000, 10_000)  # Evaluations per dimension.


class MonitoredFitness:
    """A fitness that records its minimum error at each budget, and raises `StopRun` at `target` or the last budget."""

    def __init__(self, f, optimum, budgets, target=1e-8):
        self.f, self.optimum, self.budgets, self.target = f, optimum, budgets, target
        self.call_count, self.min_error, self.recorded_errors = 0, math.inf, []

    def __call__(self, x):
        value = self.f(x)
        self.call_count += 1
        self.min_error = min(self.min_error, value - self.optimum)
        if self.call_count in self.budgets:
            self.recorded_errors.append(self.min_error)
        if self.min_error <= self.target or self.call_count >= self.budgets[-1]:
            raise StopRun
        return value

    def get_errors(self):
        return self.recorded_errors + [self.min_error] * (len(self.budgets) - len(self.recorded_errors))


def run_bipop(f, size, seed):
    import cma

    generator = np.random.default_rng(seed)
    options = {"verbose": -9, "seed": seed, "verb_log": 0}
    while True:
        cma.fmin2(f, lambda: generator.uniform(-4, 4, size), 2, options, restarts=9, bipop=True)
        options["seed"] += 1000


def run_scipy_de(f, size, seed):
    from scipy.optimize import differential_evolution

    generator = np.random.default_rng(seed)
    while True:  # The default tolerance is relative to the value, which BBOB shifts, and would end it early.
        differential_evolution(f, [(-5, 5)] * size, tol=0, atol=1e-10, rng=generator)


PEERS = {
    "pycma BIPOP": run_bipop,
    "SciPy DE": run_scipy_de,
    "pygmo sade": lambda f, size, seed: run_pygmo_with_restarts("sade", 30, f, size, seed),
    "pygmo cmaes": lambda f, size, seed: run_pygmo_with_restarts("cmaes", 20, f, size, seed),
}


def measure_bbob_errors(solver, function, size, instance, budgets=BUDGETS):
    """Return the minimum error within each budget. The other solvers ignore the budget, so one run covers all."""
    import ioh

    problem = ioh.get_problem(function, instance, size, ioh.ProblemClass.BBOB)
    optimum, budgets, seed = problem.optimum.y, [size * budget for budget in budgets], 100 * instance + function

    def f(x):
        return problem(x.tolist())

    if solver == "raypga":
        options = {"target": optimum + 0.99e-8, "seed": seed, "workers": 1}
        space = raypga.Real(-5, 5, size)
        return [
            raypga.minimize(f, space, max_evaluations=max_evaluations, **options).fun - optimum
            for max_evaluations in budgets
        ]
    monitored = MonitoredFitness(f, optimum, budgets)
    with contextlib.suppress(StopRun):
        PEERS[solver](monitored, size, seed)
    return monitored.get_errors()


def benchmark_bbob(is_quick):
    """Set BBOB_INSTANCE to try other shifts and rotations."""
    instance = int(os.environ.get("BBOB_INSTANCE", 1))
    sizes, budgets = ((5,), (100, 300)) if is_quick else ((20, 10, 5), BUDGETS)
    functions, solvers = range(1, 25, 4 if is_quick else 1), ["raypga", *PEERS]
    with ProcessPoolExecutor(1 if is_quick else None) as pool:
        runs = [
            [
                [pool.submit(measure_bbob_errors, solver, f, size, instance, budgets) for f in functions]
                for solver in solvers
            ]
            for size in sizes
        ]
        errors = np.array([[[run.result() for run in line] for line in block] for block in runs])
    reached = (errors[..., None] <= BBOB_TARGETS).sum(axis=(2, 4))  # By size, solver and budget.

    def create_row(size, budget, counts):
        return size, budget, *counts.tolist(), counts[0] / counts[1], counts[0] / counts[2:].max()

    rows = [
        create_row(size, budget, reached[index, :, budget_index])
        for index, size in reversed(list(enumerate(sizes)))
        for budget_index, budget in enumerate(budgets)
    ]
    ratios = ["raypga / BIPOP (target 0.9)", "raypga / best other (target above 1)"]
    print_table(
        f"BBOB targets reached, of {len(functions) * len(BBOB_TARGETS):,} per row, on instance {instance}",
        ["dimensions", "evaluations per dimension", *solvers, *ratios],
        [*rows, create_row("all", "both", reached.sum(axis=(0, 2)))],
    )


# Throughput of differential evolution.


def benchmark_de_speed(is_quick):
    generation_count, model = 1000, raypga.Islands(demes=1, deme_size=200)

    def run_raypga():
        problem = raypga.problems.Rosenbrock(30)
        options = {"max_generations": generation_count, "seed": 1, "workers": 1}
        assert raypga.solve(problem, algorithm=raypga.DE(), model=model, **options).stop == "max_generations"

    def run_pygmo():
        initial_population = pygmo.population(pygmo.rosenbrock(30), 200, seed=1)
        pygmo.algorithm(pygmo.de(generation_count, ftol=0, xtol=0, seed=1)).evolve(initial_population)

    raypga_seconds, pygmo_seconds = measure_best_seconds(run_raypga, run_pygmo, repeat_count=3 if is_quick else 15)
    print_table(
        "DE on Rosenbrock-30 with a population of 200, in generations per second",
        ["raypga", "pygmo de, all in C++", "times faster", "target"],
        [(generation_count / raypga_seconds, generation_count / pygmo_seconds, pygmo_seconds / raypga_seconds, 3)],
    )


def benchmark_overhead(is_quick):
    count, space = 50_000 if is_quick else 300_000, raypga.Real(-5, 5, 20)
    points = list(np.random.default_rng(0).uniform(-5, 5, (100, 20))) * (count // 100)

    def f(x):
        return x.dot(x)

    def call_fitness_only():
        for x in points:
            f(x)

    def generate_rows():
        for algorithm in (raypga.DE(), raypga.GA(), raypga.CMAES(), None):

            def run_raypga(algorithm=algorithm):
                raypga.minimize(f, space, algorithm=algorithm, max_evaluations=count, seed=1, workers=1)

            total_seconds, fitness_seconds = measure_best_seconds(run_raypga, call_fitness_only)
            target = 1 if isinstance(algorithm, raypga.DE | raypga.GA) else ""
            yield (
                type(algorithm).__name__ if algorithm else "default",
                (total_seconds - fitness_seconds) / count * 1e6,
                target,
            )

    header = ["algorithm", "microseconds added", "target"]
    print_table("Overhead per evaluation with a plain Python fitness of 20 reals", header, generate_rows())


# The pressure vessel: two plate thicknesses in sixteenths of an inch, a radius and a length.

BEST_VESSEL_COST = 6059.714


def compute_vessel_cost(x):
    shell, head, radius, length = x["shell"] / 16, x["head"] / 16, x["radius"], x["length"]
    plates = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return plates + 3.1661 * shell**2 * length + 19.84 * shell**2 * radius


def compute_vessel_constraints(x):
    radius = x["radius"]
    volume = math.pi * radius**2 * (x["length"] + 4 / 3 * radius)
    return [0.0193 * radius - x["shell"] / 16, 0.00954 * radius - x["head"] / 16, 1_296_000 - volume]


def solve_vessel_with_raypga(seed, max_evaluations):
    plate, inches = raypga.Integer(1, 99), raypga.Real(10, 200)
    space = {"shell": plate, "head": plate, "radius": inches, "length": inches}
    options = {"max_evaluations": max_evaluations, "seed": seed, "workers": 1}
    result = raypga.minimize(compute_vessel_cost, space, constraints=compute_vessel_constraints, **options)
    return result.fun if result.feasible else math.inf


def solve_vessel_with_pymoo(seed, max_evaluations):
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    class Vessel(Problem):
        def _evaluate(self, x, out):
            named = {"shell": x[:, 0].round(), "head": x[:, 1].round(), "radius": x[:, 2], "length": x[:, 3]}
            out["F"], out["G"] = compute_vessel_cost(named), np.column_stack(compute_vessel_constraints(named))

    problem = Vessel(n_var=4, n_ieq_constr=3, xl=np.array([1, 1, 10, 10]), xu=np.array([99, 99, 200, 200]))
    result = minimize(problem, GA(100), ("n_eval", max_evaluations), seed=seed)
    return math.inf if result.F is None else result.F[0]


def benchmark_vessel(is_quick):
    seeds = range(2 if is_quick else 20)

    def generate_rows():
        for name, solver in (("raypga", solve_vessel_with_raypga), ("pymoo GA", solve_vessel_with_pymoo)):
            costs = [solver(seed, 30_000) for seed in seeds]
            success_count = sum(cost <= 1.001 * BEST_VESSEL_COST for cost in costs)
            target = "18 of 20" if name == "raypga" else ""
            yield name, f"{statistics.median(costs):.3f}", f"{success_count} of {len(seeds)}", target

    header = ["solver", "median cost", "feasible and within 0.1%", "target"]
    print_table(f"Pressure vessel (best known {BEST_VESSEL_COST}) at 30,000 evaluations", header, generate_rows())


if __name__ == "__main__":
    run_benchmarks(
        __doc__, benchmark_to_target, benchmark_bbob, benchmark_de_speed, benchmark_vessel, benchmark_overhead
    )
