"""Helpers that the problem adapters share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from raypga.problem import Problem


def get_class_names(value: Any, package: str) -> set[str]:
    return {
        value_class.__name__
        for value_class in type(value).__mro__
        if value_class.__module__.partition(".")[0] == package
    }


class SharedEvaluation:
    """Splits a function that returns objectives and constraints together, and calls it once for both."""

    def __init__(self, evaluate: Callable[[Any], tuple[Any, Any]]) -> None:
        self._evaluate = evaluate
        self._cached: tuple[Any, Any] | None = None

    def evaluate_constraints(self, x: Any) -> Any:
        key = _compute_key(x)  # Before the function can modify x.
        values, constraint_values = self._evaluate(x)
        self._cached = key, values
        return constraint_values

    def evaluate_objectives(self, x: Any) -> Any:
        cached, self._cached = self._cached, None  # Used once, so that noise remains detectable.
        return cached[1] if cached and cached[0] == _compute_key(x) else self._evaluate(x)[0]


def _compute_key(x: Any) -> Any:
    return x.tobytes() if isinstance(x, np.ndarray) else repr(x)


def create_shared_problem(
    evaluate: Callable[[Any], tuple[Any, Any]], is_constrained: bool, space: Any, **keywords: Any
) -> Problem:
    shared = SharedEvaluation(evaluate)
    return Problem(
        shared.evaluate_objectives,
        space,
        constraints=shared.evaluate_constraints if is_constrained else None,
        **keywords,
    )
