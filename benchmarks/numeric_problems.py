"""Problems over numbers for numeric.py. `create_problem` rebuilds one from its key, so a key can index a cache."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np


class NumericProblem(NamedTuple):
    f: Callable[[np.ndarray], float]
    low: np.ndarray
    high: np.ndarray
    optimum: float = 0.0
    inequalities: Callable[[np.ndarray], np.ndarray] | None = None  # Satisfied at or below 0.
    equalities: Callable[[np.ndarray], np.ndarray] | None = None  # Satisfied within EQUALITY_TOLERANCE.


EQUALITY_TOLERANCE = 1e-4
LENNARD_JONES_MINIMA = {13: -44.326801, 19: -72.659782, 26: -108.315616}  # Wales and Doye (1997).


def create_problem(suite, *arguments):
    return globals()[f"create_{suite}"](*arguments)


def create_box(size, radius):
    return np.full(size, -float(radius)), np.full(size, float(radius))


def create_bbob(function, size, instance):
    import ioh

    problem = ioh.get_problem(function, instance, size, ioh.ProblemClass.BBOB)
    return NumericProblem(lambda x: problem(x.tolist()), *create_box(size, 5), problem.optimum.y)


def create_cec(year, function, size):
    import minionpy

    problem = getattr(minionpy, f"CEC{year}Functions")(function, size)
    return NumericProblem(lambda x: problem([x.tolist()])[0], *np.array(problem.bounds).T, problem.f_opt or 0.0)


def create_cec2006(function, is_smooth=True):
    """The non-smooth variant has the same optimum and feasible set, and kinks in the constraints and the value."""
    import pygmo

    definition = pygmo.cec2006(function)
    problem, last = pygmo.problem(definition), {}
    optimum, equality_end = problem.fitness(definition.best_known())[0], 1 + problem.get_nec()
    low, high = map(np.array, problem.get_bounds())
    solution = np.array(definition.best_known())

    def simulate(x):
        if (key := x.tobytes()) not in last:
            last.clear()
            last[key] = problem.fitness(x)
        return last[key]

    def f(x):
        return simulate(x)[0]

    def compute_kinked_value(x):
        return f(x) + 0.1 * max(1.0, abs(optimum)) * abs((x - solution) / (high - low)).max()

    def compute_inequalities(x):
        values = simulate(x)[equality_end:]
        return values if is_smooth else np.array([np.cbrt(values.max())])

    return NumericProblem(
        f if is_smooth else compute_kinked_value,
        low,
        high,
        optimum,
        compute_inequalities if problem.get_nic() else None,
        (lambda x: simulate(x)[1:equality_end]) if problem.get_nec() else None,
    )


@numba.njit(cache=True)
def compute_cluster_energy(x):
    energy = 0.0
    for first in range(0, len(x), 3):
        for second in range(0, first, 3):
            squared_distance = 1e-12
            for axis in range(3):
                squared_distance += (x[first + axis] - x[second + axis]) ** 2
            attraction = squared_distance**-3
            energy += 4.0 * attraction * (attraction - 1.0)
    return energy


def create_cluster(atom_count):
    box = create_box(3 * atom_count, atom_count ** (1 / 3))
    return NumericProblem(compute_cluster_energy, *box, LENNARD_JONES_MINIMA[atom_count])


def create_trajectory(name):
    from fcmaes import astro

    problem = getattr(astro, name)()
    return NumericProblem(problem.fun, np.array(problem.bounds.lb), np.array(problem.bounds.ub))


def create_large(name, size, instance):
    """The rotation is a product of 8 reflections and a permutation, so that an evaluation takes linear time."""
    generator = np.random.default_rng(instance)
    shift, normals = generator.uniform(-3, 3, size), generator.normal(size=(8, size))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    weights = {"ellipsoid": 1e6 ** np.linspace(0, 1, size), "cigar": np.r_[1.0, np.full(size - 1, 1e6)]}.get(name)

    @numba.njit(fastmath=True)
    def compute_rotated_quadratic(x):
        z = x - shift
        for normal in normals:
            projection = 0.0
            for index in range(size):
                projection += normal[index] * z[index]
            for index in range(size):
                z[index] -= 2.0 * projection * normal[index]
        total = 0.0
        for index in range(size):
            total += weights[index] * z[index] * z[index]
        return total

    @numba.njit(fastmath=True)
    def compute_rosenbrock(x):
        total = 0.0
        for index in range(size - 1):
            z, next_z = x[index] - shift[index] + 1.0, x[index + 1] - shift[index + 1] + 1.0
            total += 100.0 * (next_z - z * z) ** 2 + (z - 1.0) ** 2
        return total

    @numba.njit(fastmath=True)
    def compute_rastrigin(x):
        total = 0.0
        for index in range(size):
            z = x[index] - shift[index]
            total += z * z + 10.0 * (1.0 - math.cos(2.0 * math.pi * z))
        return total

    functions = {"Rosenbrock": compute_rosenbrock, "Rastrigin": compute_rastrigin}
    return NumericProblem(functions.get(name, compute_rotated_quadratic), *create_box(size, 5))
