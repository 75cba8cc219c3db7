"""What more workers buy: the time to the serial default's final quality, on a simulated clock and on Ray.

The goal is the median final value of the serial runs, and their time is when they first reached it. A parallel run
gets the smallest budget, in steps of 41%, at which most seeds reach the goal. `simulated_cluster.py` has the clock.
"""

import contextlib
import functools
import math
import statistics
import time
from unittest import mock

import numba
import numpy as np
from harness import print_table, reset_cost_cache, run_benchmarks
from simulated_cluster import (
    MESSAGE_COSTS,
    create_plan,
    find_serial_goal,
    list_budgets,
    measure_goal_seconds,
    simulate_run,
)
from speedup_problems import PROBLEM_NAMES, create_problem

import raypga

WORKER_COUNTS, MAX_BUDGET_FACTOR = (16, 64), 16
COSTLY_SECONDS, CHEAP_SECONDS = 0.1, 1e-3


def get_case(name, t_f):
    """Return the serial budget and the seeds. A costly numeric function gets less, since its models take real time."""
    if t_f == COSTLY_SECONDS:
        return (600, range(3)) if is_numeric(name) else (5000, range(3))
    return 10_000, range(3)


def is_numeric(name):
    return create_problem(name).kind in ("reals", "mixed")


@functools.cache
def run_serially(name, t_f):
    budget, seeds = get_case(name, t_f)
    return find_serial_goal(
        [simulate_run(create_problem(name), 1, t_f, seed, max_evaluations=budget) for seed in seeds]
    )


def measure_speedup(name, t_f, worker_count):
    (budget, seeds), (goal, serial_seconds) = get_case(name, t_f), run_serially(name, t_f)
    simulate = functools.partial(simulate_run, create_problem(name), worker_count, t_f)
    factor = min(MAX_BUDGET_FACTOR, worker_count / 2) if t_f == COSTLY_SECONDS else MAX_BUDGET_FACTOR / 2
    return serial_seconds / measure_goal_seconds(simulate, goal, list_budgets(budget, factor, is_numeric(name)), seeds)


def print_speedups(t_f, is_quick):
    rows = []

    def generate_rows():
        for name in PROBLEM_NAMES[-2:] if is_quick else PROBLEM_NAMES:
            plan = create_plan(create_problem(name), max(WORKER_COUNTS), t_f, max_evaluations=get_case(name, t_f)[0])
            pairs = [(measure_speedup(name, t_f, count), dict(plan.speedups)[count]) for count in WORKER_COUNTS]
            rows.append([value for pair in pairs for value in pair])
            yield name, *rows[-1]
        yield "geometric mean", *np.exp(np.log(np.maximum(rows, 1.0)).mean(axis=0)).tolist()

    header = ["problem", *(f"{count} workers{suffix}" for count in WORKER_COUNTS for suffix in ("", ", printed"))]
    print_table(
        f"Speed-up to equal quality at T_f = {1e3 * t_f:g} ms (0: not reached, which counts as 1)",
        header,
        generate_rows(),
    )


def benchmark_costly(is_quick):
    print_speedups(COSTLY_SECONDS, is_quick)


def benchmark_cheap(is_quick):
    print_speedups(CHEAP_SECONDS, is_quick)


def benchmark_ray(is_quick):
    """Repeat the median simulated run on 16 real workers, with a sleeping fitness."""

    def measure_row(name):
        problem, (budget, seeds), (goal, serial_seconds) = (
            create_problem(name),
            get_case(name, COSTLY_SECONDS),
            run_serially(name, COSTLY_SECONDS),
        )
        for max_evaluations in map(int, list_budgets(budget, 8, is_numeric(name))):
            traces = [
                simulate_run(problem, 16, COSTLY_SECONDS, seed, goal, max_evaluations=max_evaluations) for seed in seeds
            ]
            times = [trace.get_hit_seconds(goal) for trace in traces]
            if math.isfinite(simulated_seconds := statistics.median_low(times)):
                break

        def sleep_and_evaluate(x):
            time.sleep(COSTLY_SECONDS)
            return problem.f(x, *problem.args)

        plan = create_plan(problem, 16, COSTLY_SECONDS, max_evaluations=max_evaluations)
        keywords = {"seed": seeds[times.index(simulated_seconds)], "max_evaluations": max_evaluations, "noisy": False}
        result = raypga.minimize(
            sleep_and_evaluate, problem.space, plan=plan, callback=lambda item: item.fun <= goal, **keywords
        )
        record = result.evaluations
        end_times = record["start_seconds"] + record["duration_seconds"] - record["start_seconds"].min()
        seconds = end_times[record["fun"] <= goal].min(initial=math.inf)
        return name, serial_seconds / simulated_seconds, float(serial_seconds / seconds)

    with raypga.local_cluster(16):
        raypga.minimize(
            lambda x: time.sleep(0.5) or x.sum(), raypga.Permutation(9), max_evaluations=320
        )  # Starts the workers.
        names = ["tour", "assignment", "knapsack"][: 1 if is_quick else None]
        print_table("16 workers, T_f = 100 ms", ["problem", "simulated speed-up", "on Ray"], map(measure_row, names))


# Each problem with its target.
MULTIMODAL_CASES = [("Rastrigin", 1e-4), ("rotated Rastrigin", 2.5), ("Ackley", 1e-4), ("Schwefel", 1e-2)]
ARCHIPELAGO_SIZE, MAX_WORKER_EVALUATIONS = 8, 30_000


def simulate_archipelago(name, target, algorithm_name, size, generation_count, seed):
    """Return the seconds until pygmo's ring of islands reaches `target`. They advance in step, as raypga's do."""
    import pygmo

    problem = create_problem(name)

    class PygmoProblem:
        def fitness(self, x):
            return [problem.f(x, *problem.args)]

        def get_bounds(self):
            return [-5.0] * problem.space.gene_count, [5.0] * problem.space.gene_count

    class InlineIsland:
        def run_evolve(self, algorithm, population):
            return algorithm, algorithm.evolve(population)

    options = {
        "sade": {"memory": True, "ftol": 0, "xtol": 0},
        "cmaes": {"memory": True, "force_bounds": True, "ftol": 0, "xtol": 0},
        "sga": {},
    }[algorithm_name]
    archipelago = pygmo.archipelago(t=pygmo.ring())
    for island_seed in range(100 * seed, 100 * seed + ARCHIPELAGO_SIZE):
        algorithm = getattr(pygmo, algorithm_name)(gen=generation_count, seed=island_seed, **options)
        archipelago.push_back(udi=InlineIsland(), algo=algorithm, prob=PygmoProblem(), size=size, seed=island_seed)
    exchange_seconds = MESSAGE_COSTS["t_c"] + (ARCHIPELAGO_SIZE - 1) * MESSAGE_COSTS["t_message"]
    for epoch in range(1, MAX_WORKER_EVALUATIONS // (size * generation_count)):
        archipelago.evolve()
        archipelago.wait_check()
        if min(value[0] for value in archipelago.get_champions_f()) <= target:
            return (size + (epoch - 0.5) * size * generation_count) * CHEAP_SECONDS + epoch * exchange_seconds
    return math.inf


def benchmark_archipelagos(is_quick):
    seeds = range(1 if is_quick else 3)
    settings = [("sade", 20, 10), ("sade", 40, 10), ("cmaes", 16, 10), ("cmaes", 64, 10), ("sga", 40, 10)]

    def measure_median(simulate):
        times = []
        for seed in seeds:
            times.append(simulate(seed) if 2 * times.count(math.inf) <= len(seeds) else math.inf)
        return statistics.median_low(times)

    def measure_row(name, target):
        keywords = {"target": target, "max_evaluations": ARCHIPELAGO_SIZE * MAX_WORKER_EVALUATIONS}
        simulate = functools.partial(
            simulate_run, create_problem(name), ARCHIPELAGO_SIZE, CHEAP_SECONDS, goal=target, **keywords
        )
        seconds = measure_median(lambda seed: simulate(seed).get_hit_seconds(target))
        peers = [measure_median(functools.partial(simulate_archipelago, name, target, *item)) for item in settings]
        return name, target, seconds, *peers, seconds / min(peers)

    header = ["problem", "target", "raypga", *(f"{name}, {size}" for name, size, _ in settings), "ratio to the best"]
    cases = MULTIMODAL_CASES[: 1 if is_quick else None]
    print_table("Median seconds to the target on 8 workers, T_f = 1 ms", header, (measure_row(*case) for case in cases))


def benchmark_vectorized(is_quick):
    """A call takes 10 ms more than its real time, on a clock that is advanced instead of slept."""
    max_seconds, seeds, sizes, clock_offsets = 3.0, range(1 if is_quick else 3), [16, 64, 256, 1024, 4096], [0.0]

    def measure_value(problem, **keywords):
        def evaluate_rows(xs):
            clock_offsets[0] += 0.01
            time.sleep(1e-6)  # The pilot takes a call that has not blocked for one that was preempted.
            return evaluate_all(problem.f, xs, problem.args)

        reset_cost_cache()
        keywords |= {"vectorized": True, "max_seconds": max_seconds, "workers": 1}
        with contextlib.ExitStack() as exit_stack:
            for name in ("jit.events", "backends.inline", "evaluation.executor", "evaluation.python_evaluator"):
                exit_stack.enter_context(
                    mock.patch(f"raypga.{name}.perf_counter", lambda: time.process_time() + clock_offsets[0])
                )
            return statistics.median(
                raypga.minimize(evaluate_rows, problem.space, seed=seed, **keywords).fun for seed in seeds
            )

    def measure_row(name, algorithm):
        problem = create_problem(name)
        values = [measure_value(problem, algorithm=algorithm, model=raypga.MasterSlave(size)) for size in sizes]
        return name, type(algorithm).__name__, measure_value(problem), *values

    cases = [(name, raypga.CMAES()) for name in ("ellipsoid", "Rosenbrock", "rotated Rastrigin", "Ackley")]
    cases += [("Schwefel", raypga.DE()), ("NK landscape", raypga.Annealing()), ("shuffled traps", raypga.GOM())]
    cases += [(name, raypga.Annealing()) for name in ("tour", "flow shop")]
    header = ["problem", "fixed algorithm", "default", *map(str, sizes)]
    title = f"Median value after {max_seconds:g} s with a vectorised function of 10 ms a call, beside fixed populations"
    print_table(title, header, (measure_row(*case) for case in cases[:: 2 if is_quick else 1]))


@numba.njit
def evaluate_all(f, xs, args):
    values = np.empty(len(xs))
    for row in range(len(xs)):
        values[row] = f(xs[row], *args)
    return values


if __name__ == "__main__":
    run_benchmarks(
        __doc__, benchmark_costly, benchmark_cheap, benchmark_ray, benchmark_archipelagos, benchmark_vectorized
    )
