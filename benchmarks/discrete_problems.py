"""Generated discrete problems as black boxes, and the annealer that they are compared with."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

import raypga

compile_function = numba.njit(cache=True)


class Instance(NamedTuple):
    f: Callable[..., float]
    args: tuple[Any, ...]
    gene_count: int
    value_count: int = 0  # Of each gene, or 0 for a permutation.
    violation: Callable[..., float] | None = None
    penalized_f: Callable[..., float] | None = None  # For the annealer, if there is a constraint.

    def create_space(self):
        if self.value_count == 2:
            return raypga.Binary(self.gene_count)
        if self.value_count:
            return raypga.Categorical(range(self.value_count), self.gene_count)
        return raypga.Permutation(self.gene_count)

    def minimize(self, **keywords) -> raypga.Result:
        defaults = {"args": self.args, "constraints": self.violation, "backend": "inline", "workers": 1}
        return raypga.minimize(self.f, self.create_space(), **defaults | keywords)

    def anneal(self, evaluation_count: int, seed: int) -> float:
        """Return the annealer's best value, or infinity if that solution is infeasible."""
        f = self.penalized_f or self.f
        x = run_annealer(f, self.args, self.gene_count, self.value_count, evaluation_count, seed)
        return math.inf if self.violation and self.violation(x, *self.args) > 0 else float(self.f(x, *self.args))


@numba.njit
def run_annealer(f, args, gene_count, value_count, evaluation_count, seed):
    """Swap, insertion and inversion in equal parts; for choices, 70% change one and 30% swap two.

    The temperature starts at 0.2 times the mean absolute change of 100 moves, and falls to a fiftieth of that.
    """
    np.random.seed(seed)
    x = np.random.randint(0, value_count, gene_count) if value_count else np.random.permutation(gene_count)
    value = best_value = f(x, *args)
    candidate, best, temperature, cooling = x.copy(), x.copy(), 0.0, 0.02 ** (1 / evaluation_count)
    for step in range(evaluation_count - 1):
        for gene in range(gene_count):
            candidate[gene] = x[gene]
        i, j = int(np.random.random() * gene_count), int(np.random.random() * (gene_count - 1))
        j, choice = j + (j >= i), np.random.random()
        if value_count and choice < 0.7:
            candidate[i] = (x[i] + 1 + int(np.random.random() * (value_count - 1))) % value_count
        elif value_count or choice < 1 / 3:
            candidate[i], candidate[j] = x[j], x[i]
        elif choice < 2 / 3:
            direction = 1 if j > i else -1
            for gene in range(i, j, direction):
                candidate[gene] = x[gene + direction]
            candidate[j] = x[i]
        else:
            for gene in range(min(i, j), max(i, j) + 1):
                candidate[gene] = x[i + j - gene]
        new_value = f(candidate, *args)
        if step < 100:
            temperature += 0.2 * abs(new_value - value) / 100
        temperature *= cooling
        if new_value <= value or (step >= 100 and np.random.random() < math.exp((value - new_value) / temperature)):
            x, candidate, value = candidate, x, new_value
            if value < best_value:
                best[:], best_value = x, value
    return best


@compile_function
def compute_flow_makespan(x, durations):
    end_times = np.zeros(durations.shape[1], np.int64)
    for job in x:
        time = 0
        for machine in range(len(end_times)):
            time = end_times[machine] = max(time, end_times[machine]) + durations[job, machine]
    return end_times[-1]


@compile_function
def compute_job_makespan(x, jobs, machines, durations):
    """The k-th occurrence of a job in `jobs[x]` is its k-th operation."""
    next_operations, job_times, machine_times = np.zeros((3, max(machines.shape)), np.int64)
    for item in x:
        job = jobs[item]
        machine, duration = machines[job, next_operations[job]], durations[job, next_operations[job]]
        job_times[job] = machine_times[machine] = max(job_times[job], machine_times[machine]) + duration
        next_operations[job] += 1
    return job_times.max()


@compile_function
def compute_tour_length(x, distances):
    length = 0
    for index in range(len(x)):
        length += distances[x[index - 1], x[index]]
    return length


@compile_function
def compute_assignment_cost(x, flows, distances):
    cost = 0
    for i in range(len(x)):
        row = distances[x[i]]
        for j in range(i):
            cost += flows[i, j] * row[x[j]]
    return 2 * cost


@compile_function
def compute_backward_weight(x, weights):
    weight = 0
    for i in range(len(x)):
        row = weights[x[i]]
        for j in range(i):
            weight += row[x[j]]
    return weight


@compile_function
def compute_split_length(x, distances, demands, capacity):
    """The shortest division of the customers' order into routes. The depot has the last index."""
    costs = np.full(len(x) + 1, 2**40)
    costs[0] = 0
    for start in range(len(x)):
        load, length, previous = 0, costs[start], len(x)
        for end in range(start, len(x)):
            load += demands[x[end]]
            if load > capacity:
                break
            length, previous = length + distances[previous, x[end]], x[end]
            costs[end + 1] = min(costs[end + 1], length + distances[len(x), previous])
    return costs[-1]


@compile_function
def count_conflicts(x, edges):
    count = 0
    for edge in range(len(edges)):
        count += x[edges[edge, 0]] == x[edges[edge, 1]]
    return count


@compile_function
def compute_roster_cost(x, costs, coverage):
    """Shift 0 is a day off. The cost is the preferences, plus uneven workloads."""
    day_count, total = len(coverage), 0
    for person in range(len(x) // day_count):
        worked_count = 0
        for gene in range(person * day_count, (person + 1) * day_count):
            total += costs[gene, x[gene]]
            worked_count += x[gene] > 0
        total += 3 * (worked_count - 2 * day_count // 3) ** 2
    return total


@compile_function
def count_roster_violations(x, costs, coverage):
    """Count missing staff, earlier shifts that follow a later one, and working days beyond five in a row."""
    day_count, missing, count = len(coverage), coverage.copy(), 0
    for person in range(len(x) // day_count):
        run_length = previous = 0
        for day in range(day_count):
            shift = x[person * day_count + day]
            missing[day, shift] -= 1
            run_length = (run_length + 1) * (shift > 0)
            count += (run_length > 5) + ((shift > 0) & (shift < previous))
            previous = shift
    for value in missing.flat:
        count += max(value, 0)
    return count


@compile_function
def compute_penalized_roster_cost(x, costs, coverage):
    return compute_roster_cost(x, costs, coverage) + 100 * count_roster_violations(x, costs, coverage)


@compile_function
def compute_negative_profit(x, profits, weights, capacities):
    return -sum_products(x, profits)


@compile_function
def compute_overload(x, profits, weights, capacities):
    overload = 0
    for index in range(len(capacities)):
        overload += max(0, sum_products(x, weights[index]) - capacities[index])
    return overload


@compile_function
def compute_penalized_profit(x, profits, weights, capacities):
    return -sum_products(x, profits) + 10 * compute_overload(x, profits, weights, capacities)


@compile_function
def sum_products(x, values):
    total = 0
    for index in range(len(x)):
        total += x[index] * values[index]
    return total


def create_distances(rng, count):
    points = rng.random((count, 2)) * 1000
    return np.rint(np.linalg.norm(points[:, None] - points, axis=2)).astype(np.int64)


def create_flow_shop(rng, job_count, machine_count):
    return Instance(compute_flow_makespan, (rng.integers(1, 100, (job_count, machine_count)),), job_count)


def create_job_shop(rng, job_count, machine_count):
    machines = rng.permuted(np.tile(np.arange(machine_count), (job_count, 1)), axis=1)
    jobs = np.arange(machines.size) % job_count
    return Instance(compute_job_makespan, (jobs, machines, rng.integers(1, 100, machines.shape)), machines.size)


def create_tour(rng, city_count):
    return Instance(compute_tour_length, (create_distances(rng, city_count),), city_count)


def create_assignment(rng, size):
    flows, distances = (matrix + matrix.T for matrix in np.tril(rng.integers(0, 100, (2, size, size)), -1))
    return Instance(compute_assignment_cost, (flows, distances), size)


def create_linear_ordering(rng, size):
    return Instance(compute_backward_weight, (rng.integers(0, 100, (size, size)),), size)


def create_routing(rng, customer_count, route_count):
    demands = rng.integers(1, 30, customer_count)
    args = (create_distances(rng, customer_count + 1), demands, int(1.05 * demands.sum() / route_count))
    return Instance(compute_split_length, args, customer_count)


def create_colouring(rng, vertex_count, density, colour_count):
    edges = np.argwhere(np.tril(rng.random((vertex_count, vertex_count)) < density, -1))
    return Instance(count_conflicts, (np.ascontiguousarray(edges, np.uint32),), vertex_count, colour_count)


def create_roster(rng, person_count, day_count):
    coverage = rng.integers(person_count // 5, person_count // 4 + 1, (day_count, 4)) * [0, 1, 1, 1]
    args = (rng.integers(0, 10, (person_count * day_count, 4)), coverage)
    return Instance(compute_roster_cost, args, len(args[0]), 4, count_roster_violations, compute_penalized_roster_cost)


def create_knapsack(rng, item_count, resource_count):
    """By the rules of Chu and Beasley's instances, with a tightness of 0.25."""
    weights = rng.integers(1, 1001, (resource_count, item_count))
    args = ((weights.mean(axis=0) + 500 * rng.random(item_count)).astype(np.int64), weights, weights.sum(axis=1) // 4)
    return Instance(compute_negative_profit, args, item_count, 2, compute_overload, compute_penalized_profit)


# For each problem: its generator, then the arguments of the fitting instances and of the reported ones.
PROBLEMS = {
    "flow shop": (create_flow_shop, (40, 10), (50, 10)),
    "job shop": (create_job_shop, (12, 8), (10, 10)),
    "tour": (create_tour, (80,), (100,)),
    "assignment": (create_assignment, (30,), (40,)),
    "linear ordering": (create_linear_ordering, (50,), (60,)),
    "routing": (create_routing, (45, 6), (50, 5)),
    "colouring": (create_colouring, (80, 0.3, 7), (100, 0.25, 7)),
    "roster": (create_roster, (12, 14), (16, 28)),
    "knapsack": (create_knapsack, (80, 4), (100, 5)),
}


def create_instance(name: str, is_for_fitting: bool = False, index: int = 0) -> Instance:
    create, fitted_arguments, reported_arguments = PROBLEMS[name]
    rng = np.random.default_rng([index, is_for_fitting, *name.encode()])
    return create(rng, *(fitted_arguments if is_for_fitting else reported_arguments))
