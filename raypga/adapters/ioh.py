"""Convert an ioh problem to a `Problem`."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from raypga.adapters.base import get_class_names
from raypga.problem import Problem
from raypga.spaces import Binary, Integer, Real


def convert_ioh_problem(ioh_problem: Any, space: Any) -> Problem:
    low, high, metadata = ioh_problem.bounds.lb, ioh_problem.bounds.ub, ioh_problem.meta_data
    if space is None and "RealSingleObjective" in get_class_names(ioh_problem, "ioh"):
        space = Real(low, high)
    elif space is None:
        space = Binary(len(low)) if (low == 0).all() and (high == 1).all() else Integer(low, high)
    sense = "max" if metadata.optimization_type.name == "MAX" else "min"
    problem = Problem(_IohFitness(ioh_problem), space, sense, name=metadata.name)
    problem.backend = "inline"  # Its counters and loggers see only the calls made in this process.
    return problem


class _IohFitness:
    """ioh's problems cannot be pickled, so a worker recreates the problem from the same identifiers."""

    def __init__(self, ioh_problem: Any) -> None:
        self._ioh_problem = ioh_problem

    def __call__(self, x: np.ndarray) -> float:
        return self._ioh_problem(x)

    def __reduce__(self) -> Any:
        ioh_problem, metadata = self._ioh_problem, self._ioh_problem.meta_data
        arguments = (type(ioh_problem), metadata.problem_id, metadata.instance, metadata.n_variables)
        if "Wrapped" in type(ioh_problem).__name__ or _format_properties(
            _recreate_fitness(*arguments)._ioh_problem
        ) != _format_properties(ioh_problem):
            raise pickle.PicklingError("a wrapped or altered ioh problem exists only in this process")
        return _recreate_fitness, arguments


def _recreate_fitness(problem_class: Any, *identifiers: int) -> _IohFitness:
    return _IohFitness(problem_class.create(*identifiers))


def _format_properties(ioh_problem: Any) -> str:
    return repr(
        (
            ioh_problem.meta_data,
            ioh_problem.meta_data.optimization_type,
            ioh_problem.optimum.y,
            ioh_problem.constraints.n(),
        )
    )
