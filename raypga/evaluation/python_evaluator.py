"""Evaluate a deme's candidates with the user's functions, whether jitted, vectorised or plain."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from raypga.core.batch import FUNCTION_RESIDUALS, EvaluationDetails
from raypga.core.deme import (
    EVALUATED_COUNT,
    MUTATE_AND_IMPROVE,
    NO_OPERATORS,
    OPERATOR_SEED,
    REPLAYED_COUNT,
    TOTAL_EVALUATION_COUNT,
    DemeState,
)
from raypga.core.rng import reseed_rng
from raypga.errors import EvaluationError, UsageError
from raypga.evaluation.compiled_evaluator import OPERATOR_GENOME_COUNTS, get_rng_view, link_evaluator
from raypga.evaluation.constraint_values import bind_arguments, bind_constraints, stack_rows
from raypga.evaluation.interrupts import KernelThread, allow_interrupt
from raypga.evaluation.kernels import InvalidReturnError, UncheckedValueError
from raypga.evaluation.return_values import (
    NUMBER_TYPES,
    convert_constraint_values,
    convert_numbers,
    convert_return_value,
    convert_values,
    split_dict,
    split_extras,
)
from raypga.evaluation.spec import EvaluationSpec
from raypga.formatting import format_value

log = logging.getLogger("raypga")

T = TypeVar("T")

_REPLICATE_STREAM = 3  # The pilot, the rounds and a stream's alternatives have the keys 0 to 2.


class Evaluator:
    """Writes a candidate's scores before it advances `EVALUATED_COUNT`, so a deme is valid wherever it stops."""

    def __init__(self, evaluation_spec: EvaluationSpec) -> None:
        self.evaluation_spec, self.problem, self.space = (
            evaluation_spec,
            evaluation_spec.problem,
            evaluation_spec.problem.space,
        )
        self.kernel_thread, self._signs = KernelThread(), self.problem.signs
        self._generator = np.random.Generator(np.random.SFC64(0))
        self._rng_state = get_rng_view(self._generator)
        self.compiled = None if evaluation_spec.takes_rng else link_evaluator(evaluation_spec, self._generator)
        self._f = (
            self._call_with_rng if evaluation_spec.takes_rng else bind_arguments(self.problem.f, self.problem.args)
        )
        self.replicate_index = 0  # For the next calls.
        self.details: EvaluationDetails | None = None  # Receives the errors and extras, if the batch is recorded.
        # Entered around the calls of the user's functions, so that a timing omits the work before and after them.
        self.stopwatch: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        self._operators = {
            name: bind_arguments(
                function, evaluation_spec.get_extra_arguments(function, OPERATOR_GENOME_COUNTS[name], self._generator)
            )
            for name, function in evaluation_spec.operators.items()
        }
        self._constraints = bind_constraints(evaluation_spec)
        self._skips_infeasible = any(item.constraint.keep_feasible is not None for item in self._constraints)
        self._error_types: set[type] = set()  # Those that have been logged.
        self._excused_count = 0

    def _call_with_rng(self, x: Any) -> Any:
        replicate_index = self.replicate_index if self.problem.noisy else 0
        seed = np.random.SeedSequence(self.evaluation_spec.seed, spawn_key=(_REPLICATE_STREAM, replicate_index))
        return self.problem.f(x, *self.problem.args, rng=np.random.default_rng(seed))

    def add_error(self, row: int, description: str) -> None:
        if self.details:
            self.details.errors[int(row)] = description

    def add_extras(self, row: int, extras: dict[Any, Any]) -> None:
        if self.details and extras:
            row_extras = self.details.extras.setdefault(int(row), {})
            row_extras.update({f"extra.{key}": row_extras[key] for key in extras if key in row_extras} | extras)

    def run_interruptibly(self, task: Callable[[], T], deadline: float = math.inf) -> T:
        """Run a task that evaluates, so that the deadline and Ctrl-C also reach compiled code."""
        return self.kernel_thread.run_task(task, deadline) if self.compiled else task()

    def evaluate_candidates(
        self, deme: DemeState, stop_row: int, deadline: float = math.inf, *, use_python: bool = False
    ) -> None:
        """Evaluate the candidates from `EVALUATED_COUNT` to `stop_row`, or until the deadline but at least one."""
        needs_residuals = self.details is not None and self._constraints  # Compiled code keeps only their sum.
        compiled = None if use_python or needs_residuals else self.compiled
        while deme.counters[EVALUATED_COUNT] < stop_row:
            try:
                if compiled:
                    with self.stopwatch:
                        return compiled.kernel(deme, stop_row, self.kernel_thread.pause_flag, *compiled.arguments)
                if self.problem.vectorized:
                    return self._evaluate_matrix_rows(deme, stop_row)
                return self._evaluate_rows(deme, stop_row, deadline)
            except EvaluationError:
                raise
            except (Exception, SystemExit) as error:
                (self.handle_error if compiled else self._apply_error_policy)(deme, error)
                if perf_counter() > deadline:
                    return None
        return None

    def handle_error(self, deme: DemeState, error: BaseException) -> None:
        """Handle an exception from compiled code. Where it needs more than the error policy, Python repeats the row."""
        if isinstance(error, UncheckedValueError) or (self._constraints and not isinstance(error, InvalidReturnError)):
            deme.counters[REPLAYED_COUNT] += 1
            self.evaluate_candidates(deme, deme.counters[EVALUATED_COUNT] + 1, use_python=True)
        else:
            self._apply_error_policy(deme, error)

    def _apply_error_policy(self, deme: DemeState, error: BaseException) -> None:
        """Rank the first candidate without a score last, or raise EvaluationError."""
        row = deme.counters[EVALUATED_COUNT]
        if self.evaluation_spec.on_error == "worst" and not isinstance(error, InvalidReturnError):
            self._excuse_error(error, row, 'on_error="worst" ranks such a genome last')
            deme.candidate_scores[row] = np.nan
            deme.counters[EVALUATED_COUNT] += 1
            return
        x = self.space.decode(deme.candidates[row : row + 1])[0]
        if isinstance(error, InvalidReturnError):
            raise EvaluationError(f"At x = {format_value(x)}, {error}.", x) from None
        # An error in the first evaluation is more likely a bug, so it gets no advice.
        is_first = deme.counters[EVALUATED_COUNT] == deme.counters[TOTAL_EVALUATION_COUNT] == 0
        advice = "" if is_first else ' With on_error="worst", such a genome ranks last and the run continues.'
        message = f"{self.problem.name} raised {type(error).__name__}: {error} at x = {format_value(x)}.{advice}"
        raise EvaluationError(message, x) from error

    def _excuse_error(self, error: BaseException, row: int, reason: str) -> None:
        self._excused_count += 1
        self.add_error(row, f"{type(error).__name__}: {error}")
        if type(error) not in self._error_types:
            self._error_types.add(type(error))
            message = "%s raised %s: %s. The run continues, since %s, and result.failures counts it."
            log.warning(message, self.problem.name, type(error).__name__, error, reason, exc_info=error)

    def _evaluate_rows(self, deme: DemeState, stop_row: int, deadline: float) -> None:
        start_row, objective_count = int(deme.counters[EVALUATED_COUNT]), self.problem.objectives
        genomes = deme.candidates[start_row:stop_row].copy() if self._operators else deme.candidates[start_row:stop_row]
        xs = self._apply_operators(deme, genomes, start_row) if self._operators else self.space.decode(genomes)
        values: list[Any] = []
        returned_violations: dict[int, float] = {}
        constraint_rows: list[list[Any]] = []
        f = self._add_constraints(genomes, start_row, constraint_rows) if self._constraints else self._f
        number_types = NUMBER_TYPES if objective_count == 1 else ()
        try:
            with self.stopwatch, allow_interrupt():
                for x in xs:
                    value = f(x)
                    if type(value) in number_types:
                        values.append(value)
                    elif isinstance(value, Mapping):
                        offset, tolerance = len(values) // objective_count, self.evaluation_spec.equality_tolerance
                        fun, returned_violations[offset], extras = convert_return_value(
                            value, objective_count, tolerance
                        )
                        self.add_extras(start_row + offset, extras)
                        values += fun
                    else:
                        values += convert_values(value, (objective_count,), "the fitness").tolist()
                    if perf_counter() > deadline:
                        break
        finally:
            if count := len(values) // objective_count:
                constraint_values = list(map(stack_rows, zip(*constraint_rows[:count], strict=True)))
                violations = self._sum_violations(constraint_values)
                self._add_residuals(start_row, constraint_values)
                if returned_violations:
                    violations = violations + np.array([returned_violations.get(row, 0.0) for row in range(count)])
                self._store_scores(deme, genomes[:count], convert_numbers(values, "the fitness"), violations)

    def _add_constraints(
        self, genomes: np.ndarray, start_row: int, constraint_rows: list[list[Any]]
    ) -> Callable[[Any], Any]:
        """Return a fitness for `genomes`, in order, that first appends each constraint's values to the rows."""

        def decode_lazily() -> Iterator[Any]:
            return (self.space.decode(genomes[row : row + 1])[0] for row in range(len(genomes)))

        # Each function gets its own copy of x, since any of them may change it.
        calls = [
            (item.call, decode_lazily() if self._operators else iter(self.space.decode(genomes)))
            for item in self._constraints
        ]

        def evaluate(x: Any) -> Any:
            row = []
            for call, copies in calls:
                value = call(next(copies))
                row.append(value if isinstance(value, float) else convert_constraint_values(value))
            constraint_rows.append(row)
            if self._skips_infeasible and self._find_skipped_rows([np.reshape(v, (1, -1)) for v in row])[0]:
                return (self._signs * math.inf).tolist()
            try:
                return self._f(x)
            except Exception as error:
                values = [np.reshape(v, (1, -1)) for v in row]
                return self._excuse_if_infeasible(error, start_row + len(constraint_rows) - 1, values)

        return evaluate

    def _excuse_if_infeasible(self, error: Exception, row: int, constraint_values: list[np.ndarray]) -> list[float]:
        """The fitness need not be defined where a constraint is violated. Return its values there, or raise."""
        if not np.all(self._sum_violations(constraint_values) > 0):
            raise error
        self._excuse_error(error, row, "the genome violates a constraint")
        return [math.nan] * self.problem.objectives

    def _evaluate_matrix_rows(self, deme: DemeState, stop_row: int) -> None:
        start_row = int(deme.counters[EVALUATED_COUNT])
        genomes, count = deme.candidates[start_row:stop_row], stop_row - start_row
        try:
            with self.stopwatch, allow_interrupt():
                if self._operators:
                    genomes = genomes.copy()
                    for _ in self._apply_operators(deme, genomes, start_row):
                        pass
                constraint_values = [item.evaluate_genomes(genomes) for item in self._constraints]
                values, violations = self._evaluate_matrix(genomes, np.arange(start_row, stop_row), constraint_values)
        except Exception as error:
            if count == 1 or isinstance(error, InvalidReturnError):
                raise
            # One row can fail the entire matrix, so bisect it to find that row.
            deme.counters[REPLAYED_COUNT] += count
            excused_count = self._excused_count
            self.evaluate_candidates(deme, start_row + count // 2)
            self.evaluate_candidates(deme, stop_row)
            if self.evaluation_spec.on_error == "raise" and self._excused_count == excused_count:
                deme.counters[EVALUATED_COUNT] = start_row
                raise
        else:
            self._add_residuals(start_row, constraint_values)
            self._store_scores(deme, genomes, values, violations + self._sum_violations(constraint_values))

    def _evaluate_matrix(
        self, genomes: np.ndarray, rows: np.ndarray, constraint_values: list[np.ndarray]
    ) -> tuple[np.ndarray, Any]:
        """Return the values, and the violations of any constraints that the fitness returns."""
        shape = (len(genomes), self.problem.objectives)
        if self._skips_infeasible and (skipped := self._find_skipped_rows(constraint_values)).any():
            values, violations, kept = np.full(shape, self._signs * math.inf), np.zeros(len(genomes)), ~skipped
            if kept.any():
                kept_values = [matrix[kept] for matrix in constraint_values]
                values[kept], violations[kept] = self._evaluate_matrix(genomes[kept], rows[kept], kept_values)
            return values, violations
        try:
            returned = self._f(self.space.decode_batch(genomes))
        except Exception as error:
            if len(genomes) > 1:
                raise
            returned = [self._excuse_if_infeasible(error, rows[0], constraint_values)]
        returned, violations, extras = split_dict(returned, shape[:1], self.evaluation_spec.equality_tolerance)
        for row, row_extras in (
            zip(rows, split_extras(extras, len(rows)), strict=True) if extras and self.details else ()
        ):
            self.add_extras(row, row_extras)
        if isinstance(returned, tuple) and [np.shape(item) for item in returned] == [shape[:1]] * shape[1]:
            # One array for each objective.
            return convert_values(returned, shape[::-1], "the vectorised fitness").T, violations
        return convert_values(returned, shape, "the vectorised fitness"), violations

    def _find_skipped_rows(self, constraint_values: list[np.ndarray]) -> np.ndarray:
        pairs = zip((item.constraint for item in self._constraints), constraint_values, strict=True)
        masks = [item.find_skipped_rows(values) for item, values in pairs if item.keep_feasible is not None]
        return np.any(masks, axis=0)

    def _add_residuals(self, start_row: int, constraint_values: list[np.ndarray]) -> None:
        if self.details and self._constraints:
            pairs = zip(self._constraints, constraint_values, strict=True)
            matrix = np.hstack([item.constraint.compute_residuals(values) for item, values in pairs])
            for row, residuals in enumerate(matrix, start_row):
                self.details.extras.setdefault(row, {})[FUNCTION_RESIDUALS] = residuals

    def _sum_violations(self, constraint_values: list[np.ndarray]) -> Any:
        pairs = zip(self._constraints, constraint_values, strict=True)
        return sum(item.constraint.compute_violations(values) for item, values in pairs) if self._constraints else 0.0

    def _store_scores(self, deme: DemeState, genomes: np.ndarray, values: np.ndarray, violations: Any) -> None:
        start_row, count = deme.counters[EVALUATED_COUNT], len(genomes)
        scores = deme.candidate_scores[start_row : start_row + count]
        scores[:, 0] = violations
        scores[:, 1:] = (
            values.reshape(count, -1) if self.problem.sense == "min" else self._signs * values.reshape(count, -1)
        )
        if self._operators:
            deme.candidates[start_row : start_row + count] = genomes
        deme.counters[EVALUATED_COUNT] = start_row + count

    def _apply_operators(self, deme: DemeState, genomes: np.ndarray, start_row: int) -> Iterator[Any]:
        """Pass each genome through the user's operators, in place, and yield it as x."""
        for offset in range(len(genomes)):
            genome, mate_index = genomes[offset : offset + 1], deme.mate_indices[start_row + offset]
            reseed_rng(self._rng_state, np.uint64(deme.counters[OPERATOR_SEED] + start_row + offset), 0)
            for name, is_applicable in (
                ("crossover", mate_index >= 0),
                ("mutation", mate_index >= MUTATE_AND_IMPROVE),
                ("improve", mate_index != NO_OPERATORS),
            ):
                if is_applicable and name in self._operators:
                    mates = (
                        [self.space.decode(deme.genomes[mate_index : mate_index + 1])[0]] if name == "crossover" else []
                    )
                    returned = self._operators[name](self.space.decode(genome)[0], *mates)
                    try:
                        genome[0] = self.space.encode(returned, clip=True)
                    except UsageError as error:
                        raise InvalidReturnError(f"{name} must return a genome, but {str(error)[:-1]}") from None
            yield self.space.decode(genome)[0]
