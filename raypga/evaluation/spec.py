"""The fitness, operators and error policy that every worker receives once."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.constraints import EQUALITY_TOLERANCE
from raypga.problem import Problem


@dataclass(frozen=True)
class EvaluationSpec:
    problem: Problem
    operators: dict[str, Callable[..., Any]] = field(default_factory=dict)  # crossover, mutation, improve.
    on_error: str = "raise"
    timeout: float | None = None
    target: float = math.nan  # As minimised. No score is at or below NaN.
    equality_tolerances: float | list[list[float]] | None = None  # None until the driver has measured them.
    user_code: dict[str, Any] = field(default_factory=dict)  # As `ProblemInfo.user_code`.
    equality_tolerance: float = EQUALITY_TOLERANCE  # For the "equalities" that the fitness returns.
    working_directory: str | None = None
    takes_rng: bool = False
    seed: int = 0  # Of the generators for `rng`. The session sets it.

    @property
    def has_call_context(self) -> bool:
        """Whether each call of the fitness needs a set-up, which only an executor makes."""
        return self.takes_rng or self.working_directory is not None

    def create_problem_info(self, noisy: bool | None = None) -> ProblemInfo:
        problem = self.problem
        takes_rng = any(
            "rng" in [item.name for item in _get_parameters(function)] for function in self.operators.values()
        )
        properties = (problem.space, problem.objectives, bool(problem.noisy or noisy), problem.constraints is not None)
        return ProblemInfo(
            *properties,
            has_custom_operators=bool(self.operators),
            has_random_operators=takes_rng,
            is_vectorized=problem.vectorized,
            user_code=self.user_code,
        )

    def get_extra_arguments(self, function: Any, genome_count: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        """Return the arguments after the genomes: `rng` if a parameter has that name, then `args` if required."""
        parameters = _get_parameters(function)[genome_count:]
        takes_rng = rng is not None and bool(parameters) and parameters[0].name == "rng"
        takes_args = any(
            item.kind == item.VAR_POSITIONAL or (item.default is item.empty and item.kind < item.VAR_POSITIONAL)
            for item in parameters[takes_rng:]
        )
        return (rng,) * takes_rng + self.problem.args * takes_args


def has_rng_keyword(function: Any) -> bool:
    """Whether it has a keyword-only parameter `rng` to which no generator is bound."""
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    if code and not (code.co_kwonlyargcount or hasattr(function, "__wrapped__")):  # A signature is slow to build.
        return False
    return any(
        item.name == "rng" and item.kind == item.KEYWORD_ONLY and (item.default is item.empty or item.default is None)
        for item in _get_parameters(function)
    )


def _get_parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(getattr(function, "py_func", function)).parameters.values())
    except ValueError:  # A built-in with no signature.
        return []
