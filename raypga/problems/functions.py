"""Standard test functions of real variables. Each is minimised, and its minimum is 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from raypga.jit.decorators import compile_kernel
from raypga.problem import Problem
from raypga.spaces import Real


@compile_kernel
def sphere(x: np.ndarray) -> float:
    total = 0.0
    for value in x:
        total += value * value
    return total


@compile_kernel
def rastrigin(x: np.ndarray) -> float:
    total = 0.0
    for value in x:
        total += value * value + 10.0 * (1.0 - math.cos(2.0 * math.pi * value))
    return total


@compile_kernel
def rosenbrock(x: np.ndarray) -> float:
    total = 0.0
    for gene in range(len(x) - 1):
        total += 100.0 * (x[gene + 1] - x[gene] ** 2) ** 2 + (1.0 - x[gene]) ** 2
    return total


@compile_kernel
def ackley(x: np.ndarray) -> float:
    cosine_sum = 0.0
    for value in x:
        cosine_sum += math.cos(2.0 * math.pi * value)
    return -20.0 * math.expm1(-0.2 * math.sqrt(sphere(x) / len(x))) + (math.e - math.exp(cosine_sum / len(x)))


class _StandardProblem(Problem):
    definition: tuple[Any, float, float]

    def __init__(self, size: int = 10) -> None:
        function, low, high = self.definition
        super().__init__(function, Real(low, high, size), noisy=False, name=f"{function.__name__} {size}")


class Sphere(_StandardProblem):
    definition = (sphere, -5.12, 5.12)


class Rastrigin(_StandardProblem):
    definition = (rastrigin, -5.12, 5.12)


class Rosenbrock(_StandardProblem):
    definition = (rosenbrock, -5.0, 10.0)


class Ackley(_StandardProblem):
    definition = (ackley, -32.768, 32.768)
