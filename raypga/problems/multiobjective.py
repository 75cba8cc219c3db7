"""The ZDT and DTLZ problems, whose objectives are all minimised."""

from __future__ import annotations

import math

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_kernel
from raypga.problem import Problem
from raypga.spaces import Real
from raypga.validation import check_integer

_ZDT_SIZES = {1: 30, 2: 30, 3: 30, 4: 10, 6: 10}
_DTLZ_DISTANCE_GENES = {1: 5, 2: 10, 3: 10, 4: 10}


@compile_kernel
def evaluate_zdt(x: np.ndarray, number: int) -> tuple[float, float]:
    first_objective, total, distance_gene_count = x[0], 0.0, len(x) - 1
    for value in x[1:]:
        total += value * value + 10.0 * (1.0 - math.cos(4.0 * math.pi * value)) if number == 4 else value
    if number == 6:
        first_objective = 1.0 - math.exp(-4.0 * first_objective) * math.sin(6.0 * math.pi * first_objective) ** 6
        distance = 1.0 + 9.0 * math.sqrt(math.sqrt(total / distance_gene_count))
    else:
        distance = 1.0 + (total if number == 4 else 9.0 * total / distance_gene_count)
    ratio = first_objective / distance
    shape_term = ratio * ratio if number == 2 or number == 6 else math.sqrt(ratio)
    if number == 3:
        shape_term += ratio * math.sin(10.0 * math.pi * first_objective)
    return first_objective, distance * (1.0 - shape_term)


@compile_kernel
def evaluate_dtlz(x: np.ndarray, number: int, objectives: int) -> np.ndarray:
    is_multimodal, distance = number == 1 or number == 3, 0.0
    for value in x[objectives - 1 :]:
        offset = value - 0.5
        distance += 100.0 * (1.0 + offset**2 - math.cos(20.0 * math.pi * offset)) if is_multimodal else offset**2
    values, running_product = np.empty(objectives), (1.0 + distance) * (0.5 if number == 1 else 1.0)
    for gene in range(objectives - 1):
        if number == 1:
            objective_factor, product_factor = 1.0 - x[gene], x[gene]
        else:
            angle = 0.5 * math.pi * (x[gene] ** 100 if number == 4 else x[gene])
            objective_factor, product_factor = math.sin(angle), math.cos(angle)
        values[objectives - 1 - gene], running_product = (
            running_product * objective_factor,
            running_product * product_factor,
        )
    values[0] = running_product
    return values


def _check_problem_number(family: str, number: int, valid_numbers: dict[int, int]) -> int:
    if check_integer("number", number) not in valid_numbers:
        raise UsageError(f"number={number} is not a built-in {family} problem. Use one of {list(valid_numbers)}.")
    return int(number)


class ZDT(Problem):
    """Zitzler, Deb and Thiele's problem 1, 2, 3, 4 or 6, with two objectives. `size` defaults to the published one.

    Examples
    --------
    >>> ZDT(1, size=3).evaluate([0.25, 0, 0])
    (0.25, 0.5)
    """

    def __init__(self, number: int = 1, size: int | None = None) -> None:
        number = _check_problem_number("ZDT", number, _ZDT_SIZES)
        size = _ZDT_SIZES[number] if size is None else check_integer("size", size, min_value=2)
        low, high = (-5.0, 5.0) if number == 4 else (0.0, 1.0)
        space = Real(np.r_[0.0, np.full(size - 1, low)], np.r_[1.0, np.full(size - 1, high)])
        super().__init__(evaluate_zdt, space, args=(number,), objectives=2, noisy=False, name=f"zdt{number} {size}")


class DTLZ(Problem):
    """Deb, Thiele, Laumanns and Zitzler's problem 1, 2, 3 or 4, for any number of objectives.

    The front of the first is a simplex, and that of the others a part of the unit sphere.
    """

    def __init__(self, number: int = 2, objectives: int = 3, size: int | None = None) -> None:
        number = _check_problem_number("DTLZ", number, _DTLZ_DISTANCE_GENES)
        objectives = check_integer("objectives", objectives, min_value=2)
        default_size = objectives - 1 + _DTLZ_DISTANCE_GENES[number]
        space = Real(0.0, 1.0, default_size if size is None else check_integer("size", size, min_value=objectives))
        name = f"dtlz{number} {space.size}"
        super().__init__(evaluate_dtlz, space, args=(number, objectives), objectives=objectives, noisy=False, name=name)
