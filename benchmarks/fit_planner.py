"""Refit the coefficients of raypga/planning/parameters.py, on instances that no benchmark reports.

Each table gives a refitted value beside the one in use. Everything is counted in evaluations, so the results do not
depend on the machine.
"""

import collections
import functools
import itertools
import math
from unittest import mock

import numba
import numpy as np
from harness import print_table, run_benchmarks
from scipy.optimize import least_squares
from simulated_cluster import find_serial_goal, list_budgets, measure_goal_seconds, simulate_run
from speedup_problems import Problem, create_problem

import raypga
from raypga import theory
from raypga.algorithms.base import ProblemInfo
from raypga.api.keywords import create_run_config
from raypga.planning import parameters
from raypga.planning.config_selection import select_default_config
from raypga.planning.plan import Costs, Plan
from raypga.planning.population_sizing import (
    compute_population_size,
    create_reference_ga,
    estimate_convergence_generations,
    estimate_mixing_factor,
)
from raypga.planning.progress import ProgressModel, estimate_inflation
from raypga.runtime.driver import Driver
from raypga.runtime.session import RunSession
from raypga.spaces.conversion import convert_space

# Beyond the samples, a larger batch cannot keep saving sequential steps, so its inflation is nearly linear.
MIN_BATCH_EXPONENT, MIN_DEME_EXPONENT = 0.75, 0.3
SEEDS, MAX_BUDGET_FACTOR = range(3), 8
FREE_MESSAGES = Costs(5e-4, t_c=1e-12, t_message=0.0, t_byte=0.0)
REAL_NAMES = ["ellipsoid", "Rosenbrock", "Rastrigin", "rotated Rastrigin", "Schwefel", "integers and reals"]
BIT_NAMES, ORDER_NAMES = ["NK landscape", "shuffled traps", "knapsack"], ["tour", "flow shop", "assignment"]
BATCH_CASES = {
    "Annealing": ORDER_NAMES + BIT_NAMES[::2],
    "CMAES": REAL_NAMES,
    "DE": REAL_NAMES,
    "GOM": BIT_NAMES,
    "GA": ["tour", "flow shop", "NK landscape", "knapsack"],
}
# A block's value for each count of ones: OneMax, two traps, a misleading slope with a flat start, and a rising block.
BLOCK_VALUES = [(0, 1), (2, 1, 0, 3), (3, 2, 1, 0, 4), (1, 1, 0.5, 0, 2), (0, 0.3, 0.7, 1.7)]
DEME_CASES = {"Annealing": ORDER_NAMES, "CMAES": REAL_NAMES[2:], "GOM": BIT_NAMES}  # By the primary algorithm.


def create_profile(family, problem):
    info = ProblemInfo(convert_space(problem.space))
    return getattr(raypga, family)().resolve_defaults(info).create_profile(info)


def force_batch_size(size):
    """Make the planner select one serial population of at least `size`."""

    def select_config(requirements, *arguments):
        enlarged = requirements._replace(population_size=max(size, requirements.population_size))
        return select_default_config(enlarged, *arguments)

    return mock.patch("raypga.planning.planner.select_default_config", select_config)


def bind_simulation(problem, worker_count, **keywords):
    plan = keywords.pop("plan", None) or Plan((), FREE_MESSAGES, worker_count, pilot_size=8)
    return functools.partial(simulate_run, problem, worker_count, FREE_MESSAGES.t_f, plan=plan, **keywords)


@functools.cache
def run_serially(name, family, budget):
    """Return the goal, and the evaluations to reach it. Without `family`, it runs the default portfolio."""
    simulate = bind_simulation(create_problem(name, True), 1, algorithm=family and getattr(raypga, family)())
    goal, seconds = find_serial_goal([simulate(seed, max_evaluations=budget) for seed in SEEDS])
    return goal, seconds / FREE_MESSAGES.t_f


def measure_inflation(serial_run, budget, simulate, worker_count, is_anytime):
    """Return the workers' time to the serial run's quality over that run's time. A miss counts as twice the limit."""
    goal, serial_count = serial_run
    seconds = measure_goal_seconds(simulate, goal, list_budgets(budget, MAX_BUDGET_FACTOR, is_anytime), SEEDS)
    return min(worker_count * seconds / FREE_MESSAGES.t_f, 2 * MAX_BUDGET_FACTOR * budget) / serial_count


def fit_coefficients(samples, min_exponent):
    """`samples` are (multiple, length, inflation). Return the coefficients, and the typical factor of their error."""

    def compute_errors(coefficients):
        return [math.log(estimate_inflation(coefficients, *sample[:2]) / max(sample[2], 1.0)) for sample in samples]

    solution = least_squares(
        compute_errors, (0.3, 0.8, 0.3), bounds=((0, min_exponent, 0), (10, 1, 1)), loss="soft_l1", f_scale=0.5
    )
    return tuple(solution.x.round(3).tolist()), math.exp(np.median(np.abs(solution.fun)))


def print_fits(title, table, samples_by_family, min_exponent):
    samples_by_family["default"] = [sample for samples in samples_by_family.values() for sample in samples]
    rows = (
        (name, len(samples), *fit_coefficients(samples, min_exponent), table.get(name))
        for name, samples in samples_by_family.items()
    )
    print_table(title, ["family", "samples", "refitted", "median error factor", "in use"], rows)


def benchmark_batches(is_quick):
    def generate_samples(family, names):
        for name, budget in itertools.product(names[: 1 if is_quick else None], (4000, 32_000)[: 2 - is_quick]):
            problem, serial_run = create_problem(name, True), run_serially(name, family, budget)
            profile = create_profile(family, problem)
            size, is_anytime = profile.initial_population_size, not profile.has_adjustable_length
            simulate = bind_simulation(problem, 1, algorithm=getattr(raypga, family)())
            for batch_size in (item for item in (16, 64, 256) if item > size):
                with force_batch_size(batch_size):
                    inflation = measure_inflation(serial_run, budget, simulate, 1, is_anytime)
                yield batch_size / size, budget / profile.estimate_evaluation_count(size), inflation

    samples = {family: list(generate_samples(family, names)) for family, names in BATCH_CASES.items()}
    print_fits("BATCH_INFLATION", parameters.BATCH_INFLATION, samples, MIN_BATCH_EXPONENT)


def benchmark_demes(is_quick):
    def generate_samples(family, names):
        for name, budget in itertools.product(names[: 1 if is_quick else None], (4000, 16_000)[: 2 - is_quick]):
            problem, serial_run = create_problem(name, True), run_serially(name, None, budget)
            profile = create_profile(family, problem)
            for deme_count in (4, 16):
                simulate = bind_simulation(problem, deme_count, model=raypga.Islands(deme_count))
                inflation = measure_inflation(serial_run, budget, simulate, deme_count, family == "CMAES")
                yield deme_count, budget / profile.estimate_evaluation_count(profile.initial_population_size), inflation

    samples = {family: list(generate_samples(family, names)) for family, names in DEME_CASES.items()}
    print_fits("DEME_INFLATION", parameters.DEME_INFLATION, samples, MIN_DEME_EXPONENT)


def benchmark_streams(is_quick):
    """Find the multiple of a stream's lag at which the fitted inflation of a generation equals the stream's."""
    samples, budget = [], 4000
    for family, name in [("Annealing", "tour"), ("CMAES", "ellipsoid"), ("Annealing", "flow shop"), ("DE", "Schwefel")]:
        problem, serial_run = create_problem(name, True), run_serially(name, family, budget)
        profile = create_profile(family, problem)
        progress = ProgressModel(profile, profile.initial_population_size, budget, False)
        for lag in (16, 64)[: 2 - is_quick]:
            plan = Plan((), FREE_MESSAGES, lag, pilot_size=8, lag=lag, first_wave_size=lag)
            simulate = bind_simulation(problem, lag, plan=plan, algorithm=getattr(raypga, family)())
            inflation = measure_inflation(serial_run, budget, simulate, lag, not profile.has_adjustable_length)
            samples.append((progress, lag, inflation))

    def compute_error(factor):
        return sum(
            abs(math.log(model.estimate_batch_inflation(factor * (lag - 1)) / value)) for model, lag, value in samples
        )

    print_values("Streams", {"STREAM_STALENESS": min(np.arange(1, 4.01, 0.25).tolist(), key=compute_error)})


def print_values(title, values):
    print_table(
        title, ["coefficient", "refitted", "in use"], ((*item, getattr(parameters, item[0])) for item in values.items())
    )


def count_epoch_evaluations(problem, algorithm, model, seed, t_f=1e-6):
    """Run one round to convergence. Return each deme's evaluations in each epoch, and the demes' mean generations."""
    keywords = {"args": problem.args, "algorithm": algorithm, "model": model, "seed": seed, "backend": "inline"}
    totals = [[0] * model.demes]

    def record_totals(_):
        if all(status.is_epoch_over for status in session.coordinator.state.statuses):
            totals.append([status.evaluation_count for status in session.coordinator.state.statuses])

    keywords |= {"callback": record_totals, "plan": Plan((), Costs(t_f), 1, pilot_size=8), "record": False}
    session = RunSession(create_run_config(raypga.Problem(problem.f, problem.space, "min"), keywords))
    Driver(session, callback=record_totals).run_search()
    generation_count = np.mean([status.generation for status in session.coordinator.state.statuses])
    return np.diff(totals, axis=0), generation_count


def fit_slope(pairs):
    """Return the slope of the least-squares line through the origin."""
    x, y = np.array(pairs).T
    return float(x @ y / (x @ x))


def benchmark_islands(is_quick):
    """Demes of the papers' GA converge, at the size for its building blocks. With mutation, they stagnate."""
    seeds, cases = range(3 if is_quick else 8), []
    for problem, blocks in map(create_block_problem, BLOCK_VALUES, itertools.repeat(20)):
        cases.append(
            (
                problem,
                create_reference_ga(blocks),
                16 * math.ceil(max(64, compute_population_size(blocks, 0.8, 0.9)) / 16),
                True,
            )
        )
    cases += [
        (create_problem(name, True), raypga.GA(), 128, False)
        for name in ("shuffled traps", "NK landscape", "flow shop")
    ]
    samples = collections.defaultdict(list)
    for problem, algorithm, size, can_converge in cases:

        def run_model(*arguments, t_f=1e-6, problem=problem, algorithm=algorithm, **keywords):
            model = raypga.Islands(*arguments, **keywords)
            runs = [count_epoch_evaluations(problem, algorithm, model, seed, t_f) for seed in seeds]
            return (
                [counts for counts, _ in runs],
                np.array([counts.sum() for counts, _ in runs]),
                np.mean([g for _, g in runs]),
            )

        _, single_counts, g = run_model(1, size)
        suffix = "CONVERGENCE" if can_converge else "STAGNATION"
        samples[f"CACHE_MISS_FRACTION_TO_{suffix}"].append(
            (single_counts.mean(), run_model(1, size, t_f=1e-3)[1].mean())
        )
        for deme_count, degree, fraction in itertools.product((4, 8), (1, 3), (1 / 12, 1 / 3)):
            length = max(1, round(fraction * g))
            epochs, counts, generations = run_model(deme_count, size // deme_count, degree=degree, epoch=length)
            isolation = min(0.5, length / g) * math.log2(deme_count) * math.sqrt(deme_count / degree)
            samples[suffix].append((isolation, generations / g - 1))
            rows = np.concatenate(epochs)
            sampling_term = 1 / math.sqrt(length * size / deme_count)
            samples["epoch spread"].append(
                (sampling_term, length / g, rows.std(axis=1, ddof=1).sum() / rows.mean(axis=1).sum())
            )
            if can_converge:
                samples["DIVIDED_EVALUATIONS_EXPONENT"].append(
                    (math.log(deme_count), math.log(counts.mean() / single_counts.mean()))
                )
        if can_converge:
            first_counts = np.array([counts[0] for counts in run_model(8, size // 4, topology="isolated", epochs=1)[0]])
            samples["CONVERGENCE_SPREAD"].append((first_counts.mean(), first_counts.std(ddof=1)))
            for epoch_count in (2, 4):
                generations = run_model(8, size // 4, degree=3, epochs=epoch_count, epoch="converged")[2]
                samples["GENERATIONS_PER_EPOCH_DOUBLING"].append((math.log2(epoch_count), generations / g - 1))
    spreads = np.array(samples.pop("epoch spread"))
    sampling_spread, drift_spread = np.linalg.lstsq(spreads[:, :2], spreads[:, 2])[0].tolist()
    values = {name: fit_slope(pairs) for name, pairs in samples.items()}
    delay, stagnation_delay = values.pop("CONVERGENCE"), values.pop("STAGNATION")
    values |= {"ISOLATION_DELAY": delay, "STAGNATION_DELAY_FRACTION": stagnation_delay / delay}
    print_values(
        "Divided populations", values | {"EPOCH_SAMPLING_SPREAD": sampling_spread, "EPOCH_DRIFT_SPREAD": drift_spread}
    )


@numba.njit(cache=True)
def compute_block_values(x, values):
    """A block's value depends on its count of ones."""
    order = len(values) - 1
    total = 0.0
    for start in range(0, len(x), order):
        total -= values[x[start : start + order].sum()]
    return total


def create_block_problem(values, block_count):
    """Return the problem and its `Blocks`. OneMax gets four times the blocks."""
    order = len(values) - 1
    variance = np.var([values[word.bit_count()] for word in range(2**order)])
    blocks = raypga.Blocks(order, block_count * (4 if order == 1 else 1), 1, variance)
    return Problem(compute_block_values, raypga.Binary(order * blocks.m), (np.array(values, float),), "bits"), blocks


def benchmark_sizing(is_quick):
    """Compare each population's size with the gambler's ruin size for the fraction of blocks that it solved."""
    samples, generation_pairs = collections.defaultdict(list), []
    for problem, blocks in itertools.starmap(
        create_block_problem, itertools.product(BLOCK_VALUES, (15, 40)[: 2 - is_quick])
    ):
        order, p = blocks.k, min(theory.decision_probability(d=1, variance=blocks.variance, m=blocks.m), 0.9)
        for quality in 0.5, 0.7, 0.9:
            size = compute_population_size(blocks, quality, 0.5)
            keywords = {
                "args": problem.args,
                "algorithm": create_reference_ga(blocks),
                "model": raypga.Islands(1, size),
            }
            results = [
                raypga.minimize(problem.f, problem.space, seed=seed, workers=1, **keywords)
                for seed in range(20 if is_quick else 60)
            ]
            solved_fraction = np.mean([result.x.reshape(-1, order).all(axis=1).mean() for result in results])
            generation_count = np.mean([result.generations for result in results])
            generation_pairs.append((estimate_convergence_generations(blocks), generation_count))
            if solved_fraction < 1:
                exponent = -math.log1p(-solved_fraction)
                ruin_size = theory.population_size(quality=solved_fraction, k=order, p=p)
                samples["ONE_BIT" if order == 1 else "BLOCK"].append(
                    (exponent, size / ruin_size / estimate_mixing_factor(blocks, exponent))
                )
    values = {"CONVERGENCE_GENERATIONS_FACTOR": parameters.CONVERGENCE_GENERATIONS_FACTOR * fit_slope(generation_pairs)}
    for name, pairs in samples.items():
        slope, intercept = np.polyfit(*np.array(pairs).T, 1).tolist()
        values |= {f"{name}_CORRECTION_INTERCEPT": intercept, f"{name}_CORRECTION_SLOPE": slope}
    print_values("Known building blocks", values)


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_batches, benchmark_demes, benchmark_streams, benchmark_islands, benchmark_sizing)
