"""The problems of speedup.py and fit_planner.py: reals, bits, permutations and mixed spaces, all minimised.

The coefficients of the planner are fitted on instances of other sizes and from other seeds than the reported ones.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from discrete_bits import compute_nk_value, compute_trap_value
from discrete_problems import create_instance

import raypga

compile_function = numba.njit(cache=True)


class Problem(NamedTuple):
    f: Callable[..., float]
    space: Any
    args: tuple[Any, ...]
    kind: str


@compile_function
def transform_point(x, shift, matrix):
    z = np.zeros(len(shift))
    for row in range(len(shift)):
        for column in range(len(shift)):
            z[row] += matrix[row, column] * (x[column] - shift[column])
    return z


@compile_function
def compute_ellipsoid(x, shift, matrix):
    z = transform_point(x, shift, matrix)
    return (z * z * 1e4 ** np.linspace(0, 1, len(z))).sum()


@compile_function
def compute_rosenbrock(x, shift, matrix):
    z = transform_point(x, shift, matrix) + 1
    return (100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2).sum()


@compile_function
def compute_rastrigin(x, shift, matrix):
    z = transform_point(x, shift, matrix)
    return (z * z + 10 - 10 * np.cos(2 * np.pi * z)).sum()


@compile_function
def compute_ackley(x, shift, matrix):
    z = 6 * transform_point(x, shift, matrix)
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((z * z).mean())) - np.exp(np.cos(2 * np.pi * z).mean())


@compile_function
def compute_schwefel(x, shift, matrix):
    """The signs of `shift` choose the corner that the optimum is near."""
    z = 100 * x * np.sign(shift)
    return (418.9828872724338 - z * np.sin(np.sqrt(np.abs(z)))).sum()


def compute_mixed_ellipsoid(x, shift, matrix):
    return compute_ellipsoid(np.concatenate((x["counts"] / 2.0, x["reals"])), shift, matrix)


def compute_choice_cost(x, shift, matrix, costs):
    """Each choice has a cost, and moves the optimum of one real."""
    choices = np.asarray(x["choices"])
    return compute_ellipsoid(x["reals"] - 0.2 * choices, shift, matrix) / 100 + costs[range(len(costs)), choices].sum()


@compile_function
def compute_negative_nk_value(x, neighbours, tables):
    return -compute_nk_value(x, neighbours, tables)


@compile_function
def compute_trap_deficit(x, blocks):
    return blocks.size - compute_trap_value(x, blocks)


def create_transformation(rng, size, is_rotated=True):
    return rng.uniform(-2, 2, size), np.linalg.qr(rng.normal(size=(size, size)))[0] if is_rotated else np.eye(size)


def create_real_problem(f, is_rotated, rng, size):
    return Problem(f, raypga.Real(-5, 5, size=size), create_transformation(rng, size, is_rotated), "reals")


def create_nk_landscape(rng, size):
    neighbours = np.array([[gene, *rng.choice(np.delete(range(size), gene), 4, False)] for gene in range(size)])
    return Problem(compute_negative_nk_value, raypga.Binary(size), (neighbours, rng.random((size, 32))), "bits")


def create_traps(rng, size):
    return Problem(compute_trap_deficit, raypga.Binary(size), (rng.permutation(size).reshape(-1, 4),), "bits")


def create_mixed_integers(rng, size):
    space = {"counts": raypga.Integer(-10, 10, size=size // 2), "reals": raypga.Real(-5, 5, size=size // 2)}
    return Problem(compute_mixed_ellipsoid, space, create_transformation(rng, size), "mixed")


def create_mixed_choices(rng, size):
    space = {"choices": raypga.Categorical(range(5), size // 2), "reals": raypga.Real(-5, 5, size=size // 2)}
    return Problem(
        compute_choice_cost, space, (*create_transformation(rng, size // 2), rng.random((size // 2, 5))), "mixed"
    )


# For each problem: its generator, the size for fitting, and the reported size.
_GENERATED = {
    "ellipsoid": (functools.partial(create_real_problem, compute_ellipsoid, True), 14, 10),
    "Rosenbrock": (functools.partial(create_real_problem, compute_rosenbrock, True), 7, 10),
    "Rastrigin": (functools.partial(create_real_problem, compute_rastrigin, False), 14, 10),
    "rotated Rastrigin": (functools.partial(create_real_problem, compute_rastrigin, True), 7, 10),
    "Ackley": (functools.partial(create_real_problem, compute_ackley, True), 14, 10),
    "Schwefel": (functools.partial(create_real_problem, compute_schwefel, False), 7, 10),
    "NK landscape": (create_nk_landscape, 60, 100),
    "shuffled traps": (create_traps, 60, 100),
    "integers and reals": (create_mixed_integers, 8, 10),
    "choices and reals": (create_mixed_choices, 8, 12),
}
_DISCRETE = {"knapsack": "bits", "tour": "permutation", "flow shop": "permutation", "assignment": "permutation"}
PROBLEM_NAMES = [*_GENERATED, *_DISCRETE]


@functools.cache
def create_problem(name: str, is_for_fitting: bool = False) -> Problem:
    if name in _DISCRETE:
        instance = create_instance(name, is_for_fitting)
        return Problem(instance.penalized_f or instance.f, instance.create_space(), instance.args, _DISCRETE[name])
    create, fitted_size, reported_size = _GENERATED[name]
    return create(
        np.random.default_rng([is_for_fitting, *name.encode()]), fitted_size if is_for_fitting else reported_size
    )
