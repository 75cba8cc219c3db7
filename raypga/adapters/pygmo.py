"""Convert a pygmo problem to a `Problem`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from raypga.adapters.base import create_shared_problem
from raypga.constraints import EQUALITY_TOLERANCE
from raypga.problem import Problem
from raypga.spaces.mixed_integer import create_box_space


def convert_pygmo_problem(pygmo_problem: Any, space: Any) -> Problem:
    def call_optional(method: str, default: Any) -> Any:
        return getattr(pygmo_problem, method)() if hasattr(pygmo_problem, method) else default

    objective_count, equality_count, inequality_count = (
        call_optional("get_nobj", 1),
        call_optional("get_nec", 0),
        call_optional("get_nic", 0),
    )
    if space is None:
        low, high = pygmo_problem.get_bounds()
        space = create_box_space(low, high, np.arange(len(low)) >= len(low) - call_optional("get_nix", 0))
    tolerances = np.array(getattr(pygmo_problem, "c_tol", np.zeros(equality_count + inequality_count)), float)
    tolerances[:equality_count] = np.where(
        tolerances[:equality_count] > 0, tolerances[:equality_count], EQUALITY_TOLERANCE
    )
    evaluate = partial(_evaluate_one, pygmo_problem, objective_count, equality_count, tolerances)
    name = call_optional("get_name", type(pygmo_problem).__name__)
    name = name.rpartition(".")[2].removesuffix("'>") if name.startswith("<class") else name
    return create_shared_problem(evaluate, len(tolerances) > 0, space, objectives=objective_count, name=name)


def _evaluate_one(
    pygmo_problem: Any, objective_count: int, equality_count: int, tolerances: np.ndarray, x: Any
) -> tuple[Any, Any]:
    values = pygmo_problem.fitness(x)
    if len(values) != objective_count + len(tolerances):
        raise ValueError(f"fitness returned {len(values)} values, but declares {objective_count + len(tolerances)}")
    constraint_values = None
    if len(tolerances):
        constraint_values = np.array(values[objective_count:], float)
        constraint_values[:equality_count] = abs(constraint_values[:equality_count])
        constraint_values -= tolerances
    return values[0] if objective_count == 1 else values[:objective_count], constraint_values
