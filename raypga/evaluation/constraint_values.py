"""Call the user's constraints, one genome at a time or on a matrix, and sum their violations."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raypga.constraints import Constraint, compute_equality_tolerance, convert_constraints
from raypga.evaluation.kernels import InvalidReturnError
from raypga.evaluation.return_values import convert_constraint_values, convert_values
from raypga.evaluation.spec import EvaluationSpec
from raypga.spaces import NumericSpace, Space

_SCALE_SAMPLE_COUNT = 4


class ConstraintFunction:
    """One constraint with its arguments and tolerances.

    Beside a vectorized fitness it may take one genome or a matrix, which its first calls reveal.
    """

    def __init__(self, constraint: Constraint, evaluation_spec: EvaluationSpec, tolerance: Any) -> None:
        args = (
            evaluation_spec.get_extra_arguments(constraint.function, 1, None)
            if constraint.args is None
            else constraint.args
        )
        self.constraint = constraint.add_tolerance(tolerance)
        self.call = bind_arguments(constraint.function, args)
        self._space = evaluation_spec.problem.space
        self._takes_matrix: bool | None = None if evaluation_spec.problem.vectorized else False
        self._returns_columns: bool | None = None

    def evaluate_genomes(self, genomes: np.ndarray) -> np.ndarray:
        """Return one row of values for each genome."""
        if self._takes_matrix:
            return self._evaluate_matrix(genomes)
        xs = iter(self._space.decode(genomes))
        rows = []
        if self._takes_matrix is None:
            try:
                rows.append(convert_constraint_values(self.call(next(xs))))
            except InvalidReturnError:
                raise
            except Exception as error:
                return self._retry_with_matrix(genomes, error)
            self._takes_matrix = rows[0].size > 1 and self._is_reading_genes_as_rows(genomes[:1], rows[0])
            if self._takes_matrix:
                return self._evaluate_matrix(genomes)
        return stack_rows(rows + [convert_constraint_values(self.call(x)) for x in xs])

    def _retry_with_matrix(self, genomes: np.ndarray, error: Exception) -> np.ndarray:
        """`error` came from one genome. It stands unless the function works on a matrix that no gene count fits."""
        is_shape_error = isinstance(error, IndexError)  # Such as x[:, 0]: then only the matrix call can tell more.
        is_ambiguous = not is_shape_error and len(genomes) in (1, self._space.gene_count)
        try:
            values = self._evaluate_matrix(
                self._extend_values(genomes[:1], {self._space.gene_count}) if is_ambiguous else genomes
            )
        except Exception as matrix_error:
            raise matrix_error if is_shape_error else error from None
        self._takes_matrix = True
        return self._evaluate_matrix(genomes) if is_ambiguous else values

    def _is_reading_genes_as_rows(self, genome: np.ndarray, values: np.ndarray) -> bool:
        """Whether `values`, returned for one genome, are those of a function that expects a matrix."""
        try:
            first_row = self._evaluate_matrix(self._extend_values(genome, {self._space.gene_count, *values.shape}))[0]
            return first_row.size != values.size or (
                not np.allclose(first_row, values.ravel(), equal_nan=True)
                and np.allclose(first_row, self._evaluate_matrix(genome)[0], equal_nan=True)
            )
        except Exception:
            return False

    def _extend_values(self, genome: np.ndarray, excluded_counts: set[int]) -> np.ndarray:
        row_count = next(count for count in itertools.count(2) if count not in excluded_counts)
        return np.concatenate([genome, self._space.sample_genomes(row_count - 1, np.random.default_rng(0))])

    def _evaluate_matrix(self, genomes: np.ndarray) -> np.ndarray:
        values, row_count = convert_constraint_values(self.call(self._space.decode_batch(genomes))), len(genomes)
        if values.ndim == 2 and values.size > 1:
            if values.shape != (row_count, row_count):
                self._returns_columns = values.shape[1] == row_count
            elif self._returns_columns is None:
                self._returns_columns = np.shape(self.call(self._space.decode_batch(genomes[:1]))) == (row_count, 1)
            values = values.T if self._returns_columns else values
        return convert_values(values, (row_count, -1), "a constraint")


def bind_constraints(evaluation_spec: EvaluationSpec) -> list[ConstraintFunction]:
    constraints, tolerances = (
        convert_constraints(evaluation_spec.problem.constraints),
        evaluation_spec.equality_tolerances,
    )
    tolerance_list = tolerances if isinstance(tolerances, list) else [tolerances] * len(constraints)
    return [ConstraintFunction(item, evaluation_spec, tolerance_list[index]) for index, item in enumerate(constraints)]


def bind_arguments(function: Callable[..., Any], extra: tuple[Any, ...]) -> Callable[..., Any]:
    return (lambda *genomes: function(*genomes, *extra)) if extra else function


def stack_rows(rows: Sequence[Any]) -> np.ndarray:
    """Return the converted values of a constraint as a matrix with one row for each genome."""
    try:
        return np.array(rows, float).reshape(len(rows), -1)
    except ValueError:
        raise InvalidReturnError("a constraint must return the same count of numbers for every genome") from None


def measure_equality_tolerances(evaluation_spec: EvaluationSpec) -> list[list[float]]:
    """Return each constraint's tolerances, from its values at genomes that depend on the space alone."""
    constraints = convert_constraints(evaluation_spec.problem.constraints)
    return [
        _measure_tolerance(ConstraintFunction(item, evaluation_spec, 0.0), evaluation_spec.problem.space)
        if item.has_equality
        else [0.0]
        for item in constraints
    ]


def _measure_tolerance(function: ConstraintFunction, space: Space) -> list[float]:
    def evaluate(genomes: np.ndarray) -> list[np.ndarray]:
        rows = []
        for index in range(len(genomes)):
            with contextlib.suppress(Exception), np.errstate(all="ignore"):  # The run applies the error policy.
                rows.append(function.evaluate_genomes(genomes[index : index + 1])[0])
        return rows

    samples = evaluate(space.sample_genomes(_SCALE_SAMPLE_COUNT, np.random.default_rng(0)))
    origin = (
        evaluate(np.clip(0.0, *space.gene_bounds[:2])[None].view(np.uint64)) if isinstance(space, NumericSpace) else []
    )
    return compute_equality_tolerance(function.constraint, samples, origin)
