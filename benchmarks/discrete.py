"""Discrete black boxes on raypga's defaults, beside a plain annealer and two mutation-only algorithms."""

import functools
import math
import statistics
import time

import numba
import numpy as np
from discrete_bits import PBO_BIT_COUNT, create_bit_problems, create_pbo_function, run_one_plus_one
from discrete_problems import PROBLEMS, compute_tour_length, create_instance
from harness import print_table, run_benchmarks

import raypga

SEEDS = range(10)
INLINE = {"backend": "inline", "workers": 1}
ORDERINGS_AND_CHOICES = [name for name in PROBLEMS if name != "knapsack"]


def get_value(result: raypga.Result) -> float:
    return result.fun if result.feasible else math.inf


def format_mean(values) -> str:
    """Format the mean of the feasible runs and its standard error."""
    finite = [value for value in values if math.isfinite(value)]
    digits = 0 if finite and abs(np.mean(finite)) > 1000 else 2
    text = f"{np.mean(finite):,.{digits}f} ± {compute_error(finite):,.{digits}f}" if finite else "none"
    return text if len(finite) == len(values) else f"{text} ({len(finite)} feasible)"


def compute_error(values) -> float:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0.0


def is_level(values, other_values) -> bool:
    """Return whether minimised `values` are behind by at most one standard error of the difference of the means."""
    finite, other_finite = ([value for value in item if math.isfinite(value)] for item in (values, other_values))
    if len(finite) != len(other_finite):
        return len(finite) > len(other_finite)
    error = math.hypot(compute_error(finite), compute_error(other_finite))
    return bool(np.mean(finite) <= np.mean(other_finite) + error + 1e-9)


@functools.cache
def get_annealer_values(name: str, budget: int, is_for_fitting: bool) -> list[float]:
    instance = create_instance(name, is_for_fitting)
    return [instance.anneal(budget, seed) for seed in SEEDS]


def compare_with_annealer(names, budget: int, is_for_fitting: bool = False) -> None:
    def create_row(name):
        instance = create_instance(name, is_for_fitting)
        values = [get_value(instance.minimize(max_evaluations=budget, seed=seed)) for seed in SEEDS]
        annealed = [get_annealer_values(name, factor * budget, is_for_fitting) for factor in (1, 2)]
        return [name, *map(format_mean, [values, *annealed]), *(is_level(values, item) for item in annealed)]

    header = ["Problem", "raypga", "Annealer", "Annealer, twice the evaluations", "Level", "Level with twice"]
    print_table(f"Mean value at {budget:,} evaluations", header, map(create_row, names))


def benchmark_short(is_quick: bool) -> None:
    compare_with_annealer(PROBLEMS, 2000 if is_quick else 20_000)


def benchmark_long(is_quick: bool) -> None:
    compare_with_annealer(ORDERINGS_AND_CHOICES, 20_000 if is_quick else 1_000_000)


def benchmark_fitting(is_quick: bool) -> None:
    """The first of the three instances of each problem that the parameters of `Annealing` were fitted on."""
    compare_with_annealer(PROBLEMS, 2000 if is_quick else 20_000, is_for_fitting=True)


def benchmark_penalty(is_quick: bool) -> None:
    instance, keywords = create_instance("knapsack"), {"max_evaluations": 2000 if is_quick else 20_000}
    constrained = [get_value(instance.minimize(seed=seed, **keywords)) for seed in SEEDS]
    xs = [instance._replace(f=instance.penalized_f, violation=None).minimize(seed=seed, **keywords).x for seed in SEEDS]
    penalized = [math.inf if instance.violation(x, *instance.args) else instance.f(x, *instance.args) for x in xs]
    rows = [["`constraints=`", format_mean(constrained)], ["10 for each unit of overload", format_mean(penalized)]]
    print_table("Multidimensional knapsack, negative profit", ["raypga with", "Value"], rows)


def measure_cpu_seconds(function, *arguments, **keywords):
    start_time = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start_time


def benchmark_time(is_quick: bool) -> None:
    """The target is the annealer's median value. A run that misses it in 4 times the budget counts as infinite."""
    for budget in [20_000] if is_quick else [20_000, 1_000_000]:
        rows = []
        for name in ORDERINGS_AND_CHOICES:
            instance = create_instance(name)
            instance.anneal(200, 0), instance.minimize(max_evaluations=20_000)
            target = min(statistics.median(get_annealer_values(name, budget, False)), 1e18)
            runs, seconds = [], []
            for seed in SEEDS:
                runs.append(
                    measure_cpu_seconds(instance.minimize, seed=seed, target=target, max_evaluations=4 * budget)
                )
                if seed % 4 == 1:  # The annealer's time does not depend on the seed, only on the machine's load.
                    seconds.append(measure_cpu_seconds(instance.anneal, budget, seed)[1])
            own_seconds = statistics.median(item if result.stop == "target" else math.inf for result, item in runs)
            evaluation_count = int(statistics.median(result.nfev for result, _ in runs))
            annealer_seconds = statistics.median(seconds)
            rows.append(
                [name, 1e3 * annealer_seconds, 1e3 * own_seconds, evaluation_count, own_seconds / annealer_seconds]
            )
        rows.append(["geometric mean", "", "", "", math.exp(np.log([row[-1] for row in rows]).mean())])
        header = ["Problem", "Annealer, ms", "raypga, ms", "raypga, evaluations", "Ratio"]
        print_table(f"Median CPU time to the annealer's value at {budget:,} evaluations", header, rows)


def benchmark_pbo(is_quick: bool) -> None:
    """Needs ioh. Every solver stops at the optimum, where ioh knows it."""
    budget = 2000 if is_quick else 20_000

    def create_row(number):
        f = create_pbo_function(number)
        target = min(f.optimum.y, 1e18) if f.optimum.y > 0 else 1e18
        keywords = INLINE | {"max_evaluations": budget, "target": target, "noisy": False}
        space = raypga.Binary(PBO_BIT_COUNT)
        values = np.array([raypga.maximize(lambda x: f(x), space, seed=seed, **keywords).fun for seed in SEEDS])
        others = [
            np.array([run_one_plus_one(f, PBO_BIT_COUNT, budget, seed, is_fast, target) for seed in SEEDS])
            for is_fast in (False, True)
        ]
        best = max(others, key=np.mean)
        is_best = bool(values.mean() >= best.mean() - 1e-9)
        return [f"F{number}", *(f"{item.mean():.4g}" for item in (values, *others)), is_best, is_level(-values, -best)]

    header = ["Function", "raypga", "(1+1)-EA", "Fast GA", "Best or equal", "Within one standard error"]
    print_table(f"PBO, mean value at {budget:,} evaluations", header, map(create_row, range(1, 26)))


def benchmark_bits(is_quick: bool) -> None:
    """Each seed has its own instance, so the standard error is that of the paired differences."""
    portfolios, values = [None, [raypga.GOM(), raypga.GA(4, "uniform")]], {}
    for seed in range(3 if is_quick else 20):
        for name, (f, bit_count, args, budget) in create_bit_problems(seed).items():
            keywords = INLINE | {"args": args, "max_evaluations": budget, "seed": seed}
            row = [raypga.maximize(f, raypga.Binary(bit_count), algorithm=item, **keywords).fun for item in portfolios]
            values.setdefault(name, []).append(row)
    rows = (
        [name, *(f"{mean:.2f}" for mean in np.mean(item, axis=0)), format_mean([a - b for a, b in item])]
        for name, item in values.items()
    )
    print_table("Mean value, maximised", ["Problem", "Default", "GOM and GA", "Difference"], rows)


@numba.njit
def compute_record_tour_length(x, distances):
    return compute_tour_length(x["order"], distances)


@numba.njit
def compute_mixed_tour_length(x, distances):
    return compute_tour_length(x["order"], distances) + 500 * (x["rate"] - 0.3) ** 2 + 50 * (x["mode"] != 2)


def benchmark_dict(is_quick: bool) -> None:
    instance = create_instance("tour")
    order = instance.create_space()
    cases = {
        "bare": (instance.f, order),
        "alone in a dict": (compute_record_tour_length, {"order": order}),
        "with a real and a choice": (
            compute_mixed_tour_length,
            {"order": order, "rate": raypga.Real(0, 1), "mode": [1, 2, 3]},
        ),
    }
    runs = {name: [] for name in cases}
    for seed in range(4 if is_quick else 21):
        for name, case in cases.items():
            keywords = INLINE | {"args": instance.args, "max_evaluations": 50_000, "seed": seed}
            runs[name].append(measure_cpu_seconds(raypga.minimize, *case, **keywords))
    rows = (  # The first run compiles.
        [
            name,
            format_mean([result.fun for result, _ in items[1:]]),
            1e3 * statistics.median(item[1] for item in items[1:]),
        ]
        for name, items in runs.items()
    )
    print_table("A tour of 100 at 50,000 evaluations", ["Permutation", "Value", "CPU ms"], rows)


def benchmark_parallel(is_quick: bool) -> None:
    """Equal evaluations in one chain, in larger batches and on islands."""
    budget = 4000 if is_quick else 40_000
    models = [None, raypga.MasterSlave(16), raypga.MasterSlave(256)]
    models += [raypga.Islands(8, 2, topology="isolated"), raypga.Islands(8, 2, topology="ring", epoch=2)]

    def create_row(name):
        instance = create_instance(name)
        keywords = {"algorithm": raypga.Annealing(), "max_evaluations": budget}
        columns = [
            [get_value(instance.minimize(model=item, seed=seed, **keywords)) for seed in SEEDS] for item in models
        ]
        return [name, *map(format_mean, columns)]

    header = ["Problem", "One chain", "Batches of 16", "Batches of 256", "8 isolated chains", "8 chains in a ring"]
    print_table(f"Mean value at {budget:,} evaluations", header, map(create_row, ["flow shop", "tour", "colouring"]))


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        benchmark_short,
        benchmark_long,
        benchmark_fitting,
        benchmark_penalty,
        benchmark_time,
        benchmark_pbo,
        benchmark_bits,
        benchmark_dict,
        benchmark_parallel,
    )
