"""Calls of user-defined search code, which receives decoded points and plain values instead of genomes and scores."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.core.population import Population
from raypga.errors import EvaluationError

# An infeasible point's value is offset + slope * violation. The slope keeps small violations distinct after rounding.
_PENALTY_OFFSET, _PENALTY_SLOPE, _MAX_PENALIZED_VIOLATION = 1e100, 1e120, 1e180


def get_parameter_names(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(getattr(function, "py_func", function)).parameters)
    except ValueError:  # A built-in function without a signature.
        return set()


def decode_population(population: Population, problem_info: ProblemInfo, has_penalty: bool) -> tuple[Any, np.ndarray]:
    """Return the points and their minimised values. If `has_penalty`, infeasible points rank after feasible ones."""
    violations, values = population.scores[:, :1], population.scores[:, 1:].copy()
    if has_penalty and violations.any():
        penalties = _PENALTY_OFFSET + _PENALTY_SLOPE * np.minimum(violations, _MAX_PENALIZED_VIOLATION)
        values = np.where(violations == 0, values, np.where(np.isinf(violations), np.inf, penalties))
    return problem_info.space.decode(population.genomes), values[:, 0] if problem_info.objective_count == 1 else values


def call_user_code(name: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call `function`, and convert its exception to an `EvaluationError` that contains `name`."""
    try:
        return function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        raise EvaluationError(f"{name} raised {type(error).__name__}: {error}") from error
