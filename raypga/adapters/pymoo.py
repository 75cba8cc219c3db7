"""Convert a pymoo problem to a `Problem`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from raypga.adapters.base import create_shared_problem, get_class_names
from raypga.constraints import EQUALITY_TOLERANCE
from raypga.errors import UsageError
from raypga.problem import Problem
from raypga.spaces import Binary, Categorical, Integer, Permutation, Real

# pymoo declares these as integers, and leaves it to the operators to keep them permutations.
_PYMOO_PERMUTATIONS = {"TravelingSalesman", "FlowshopScheduling"}


def convert_pymoo_problem(pymoo_problem: Any, space: Any) -> Problem:
    space = _convert_space(pymoo_problem) if space is None else space
    vectorized = not (pymoo_problem.elementwise or isinstance(space, dict))
    return create_shared_problem(
        partial(_evaluate_batch if vectorized else _evaluate_one, pymoo_problem),
        pymoo_problem.n_ieq_constr + pymoo_problem.n_eq_constr > 0,
        space,
        vectorized=vectorized,
        objectives=pymoo_problem.n_obj,
        name=type(pymoo_problem).__name__,
    )


def _convert_space(pymoo_problem: Any) -> Any:
    if getattr(pymoo_problem, "vars", None):
        return {name: _convert_variable(name, variable) for name, variable in pymoo_problem.vars.items()}
    if get_class_names(pymoo_problem, "pymoo") & _PYMOO_PERMUTATIONS:
        return Permutation(pymoo_problem.n_var)
    dtype_kind = np.dtype(pymoo_problem.vtype or float).kind
    if dtype_kind == "b":
        return Binary(pymoo_problem.n_var, bool)
    if pymoo_problem.xl is None or pymoo_problem.xu is None or dtype_kind not in "iuf":
        raise UsageError(
            f"{type(pymoo_problem).__name__} needs bounds and numeric variables. Give it xl and xu, or vars."
        )
    size = pymoo_problem.n_var if pymoo_problem.n_var > 0 else None
    return (
        Real(pymoo_problem.xl, pymoo_problem.xu, size)
        if dtype_kind == "f"
        else Integer(np.ceil(pymoo_problem.xl), np.floor(pymoo_problem.xu), size)
    )


def _convert_variable(name: str, variable: Any) -> Any:
    class_names = get_class_names(variable, "pymoo")
    if "Choice" in class_names:
        return Categorical(variable.options)
    if "Binary" in class_names:
        return Categorical([False, True])
    if not class_names & {"Real", "Integer"} or None in tuple(variable.bounds):
        raise UsageError(f"The pymoo variable {name!r} must be a Binary, a Choice, or a number with bounds.")
    return (Real if "Real" in class_names else Integer)(*variable.bounds)


def _evaluate_batch(pymoo_problem: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if rows.ndim < 2 and not rows.dtype.hasobject:
        raise IndexError("expected a matrix")  # Tells the evaluator that the constraint is vectorised.
    # Request the same values as pymoo's evaluator: a meta-problem reads constraints that it does not declare.
    outputs = pymoo_problem.evaluate(rows, return_values_of=["F", "G", "H"], return_as_dictionary=True)
    no_constraints = np.empty((len(rows), 0))
    constraint_values = np.hstack(
        [outputs.get("G", no_constraints), abs(outputs.get("H", no_constraints)) - EQUALITY_TOLERANCE]
    )
    return outputs["F"].reshape(len(rows)) if pymoo_problem.n_obj == 1 else outputs["F"], constraint_values


def _evaluate_one(pymoo_problem: Any, x: Any) -> tuple[Any, np.ndarray]:
    values, constraint_values = _evaluate_batch(pymoo_problem, np.array([x]))
    return values[0], constraint_values[0]
