"""Convert a value that the caller supplies, in any form that the fitness may return, to scores."""

from __future__ import annotations

import copy
import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from raypga.core.batch import PILOT, EvaluationBatch, EvaluationId
from raypga.evaluation.executor import InlineExecutor
from raypga.evaluation.return_values import convert_return_value
from raypga.evaluation.spec import EvaluationSpec


class ValueScorer:
    """It calls the problem's constraints, but never its fitness."""

    def __init__(self, evaluation_spec: EvaluationSpec) -> None:
        self._spec, self._problem = evaluation_spec, evaluation_spec.problem
        self._signs = self._problem.signs.tolist()
        self._is_plain = self._problem.objectives == 1 and self._problem.constraints is None
        self._constraint_executor = None
        if self._problem.constraints is not None:
            self._constraint_executor = create_executor_without_fitness(replace(evaluation_spec, operators={}))

    def compute_scores(self, genome: np.ndarray, value: Any) -> tuple[list[float], dict[Any, Any]]:
        """Return the scores and the extras. Raises `InvalidReturnError` for a value of the wrong form."""
        if isinstance(value, float) and self._is_plain:
            return [0.0, self._signs[0] * float(value)], {}
        values, violation, extras = convert_return_value(value, len(self._signs), self._spec.equality_tolerance)
        if self._constraint_executor:
            batch = EvaluationBatch(EvaluationId(0, PILOT, 0), genome[None], is_recorded=True)
            result, error = self._constraint_executor.evaluate_batch(batch)
            if error is not None and not all(map(math.isnan, values)):  # After a failure, constraints do not matter.
                raise error
            violation += math.nan if error else result.scores.item(0, 0)
            extras |= result.get_extras(0) or {}
        return [violation, *map(operator.mul, self._signs, values)], extras


def create_executor_without_fitness(evaluation_spec: EvaluationSpec) -> InlineExecutor:
    """Return an executor that applies the operators and the constraints, and gives every objective the value 0."""
    problem = copy.copy(evaluation_spec.problem)
    zeros = [0.0] * problem.objectives
    problem.f = (lambda xs, *args: np.zeros((1, len(zeros)))) if problem.vectorized else lambda x, *args: zeros
    problem.name = "a constraint" if problem.constraints is not None else "an operator"
    return InlineExecutor(replace(evaluation_spec, problem=problem, takes_rng=False, working_directory=None))
