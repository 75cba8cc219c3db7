"""Noise and choices: raypga on its defaults and one worker, beside pycma and CatCMA."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import itertools
import statistics

import numpy as np
from harness import print_table, run_benchmarks
from numeric_problems import create_bbob

import raypga

NOISY_FUNCTIONS, NOISY_SIZE, NOISY_BUDGET = (1, 2, 6, 8, 14, 17), 10, 10_000
CHOICE_COUNT, VALUE_COUNT, REAL_COUNT, MIXED_BUDGET = 10, 5, 10, 5_000


def solve_noisy_with_raypga(f, seed):
    return raypga.minimize(f, raypga.Real(-5, 5, NOISY_SIZE), max_evaluations=NOISY_BUDGET, seed=seed, workers=1).x


def create_noisy_pycma(population_size):
    def solve_noisy_with_pycma(f, seed):
        import cma

        strategy = cma.CMAEvolutionStrategy(
            np.zeros(NOISY_SIZE), 2, {"popsize": population_size, "seed": seed, "verbose": -9}
        )
        for _ in range(NOISY_BUDGET // population_size):
            xs = strategy.ask()
            strategy.tell(xs, list(map(f, xs)))
        return strategy.result.xfavorite

    return solve_noisy_with_pycma


def measure_true_error(solver, instances):
    """Return the geometric mean of the errors, without noise, at the returned points."""
    errors = []
    for function, instance in itertools.product(NOISY_FUNCTIONS, instances):
        problem, generator = create_bbob(function, NOISY_SIZE, instance), np.random.default_rng(instance)
        x = solver(lambda x, f=problem.f, generator=generator: f(x) + generator.normal(), instance)
        errors.append(problem.f(x) - problem.optimum)
    return statistics.geometric_mean(errors)


def benchmark_noise(is_quick):
    instances = range(11, 12 if is_quick else 16)
    solvers = {"raypga": solve_noisy_with_raypga} | {
        f"pycma, {n} members": create_noisy_pycma(n) for n in (25, 50, 100, 200)
    }
    print_table(
        f"True error on BBOB {NOISY_FUNCTIONS} plus N(0, 1), at {NOISY_BUDGET:,} evaluations",
        ["solver", "geometric mean"],
        ((name, measure_true_error(solver, instances)) for name, solver in solvers.items()),
    )


def create_mixed_function(coupling, instance):
    """Each choice has a cost, and moves the optimum of the rotated, ill-conditioned reals by `coupling`."""
    generator = np.random.default_rng(instance)
    costs = generator.permuted(np.tile(np.arange(VALUE_COUNT, dtype=float), (CHOICE_COUNT, 1)), axis=1)
    shifts = coupling * generator.normal(size=(CHOICE_COUNT, VALUE_COUNT, REAL_COUNT)) / CHOICE_COUNT**0.5
    centre, rows = generator.uniform(-2, 2, REAL_COUNT), np.arange(CHOICE_COUNT)
    axes = np.linalg.qr(generator.normal(size=(REAL_COUNT,) * 2))[0] * 10 ** np.linspace(0, 1, REAL_COUNT)[:, None]

    def f(choices, reals):
        offset = axes @ (reals - centre - shifts[rows, choices].sum(axis=0))
        return costs[rows, choices].sum() + offset @ offset

    return f


def solve_mixed_with_raypga(f, seed, **keywords):
    space = {"choices": raypga.Categorical(range(VALUE_COUNT), CHOICE_COUNT), "reals": raypga.Real(-5, 5, REAL_COUNT)}
    options = {"max_evaluations": MIXED_BUDGET, "seed": seed, "workers": 1}
    return raypga.minimize(lambda x: f(x["choices"], x["reals"]), space, **options, **keywords).fun


def solve_mixed_with_catcma(f, seed):
    from cmaes import CatCMA

    strategy, values = CatCMA(np.zeros(REAL_COUNT), 2.0, np.full(CHOICE_COUNT, VALUE_COUNT), seed=seed), []
    while len(values) + strategy.population_size <= MIXED_BUDGET:
        samples = [strategy.ask() for _ in range(strategy.population_size)]
        values += [f(choices.argmax(axis=1), reals) for reals, choices in samples]
        strategy.tell(list(zip(samples, values[-len(samples) :], strict=True)))
    return min(values)


def measure_mixed_error(solver, coupling, instances):
    return float(statistics.median(solver(create_mixed_function(coupling, i), i) for i in instances))


def benchmark_choices(is_quick):
    instances, solvers = range(11, 12 if is_quick else 20), (solve_mixed_with_raypga, solve_mixed_with_catcma)
    rows = ((c, *(measure_mixed_error(solver, c, instances) for solver in solvers)) for c in (0.0, 0.1, 0.5))
    title = f"Median error for {CHOICE_COUNT} choices and {REAL_COUNT} reals at {MIXED_BUDGET:,} evaluations"
    print_table(title, ["coupling", "raypga", "CatCMA"], rows)


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_noise, benchmark_choices)
