"""Satisfiability: a parser for DIMACS CNF files, and local search with clause weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.memetic import Memetic
from raypga.core.rng import draw_integer, draw_uniform, spawn_rng
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.problem import Problem
from raypga.problems.arrays import check_size, convert_to_floats, format_number, group_indices, is_index
from raypga.problems.text import FilePath, InstanceFile, quote_excerpt, write_lines
from raypga.spaces import Binary
from raypga.validation import check_integer

MAX_VARIABLES = 1_000_000
MAX_CLAUSES = 10_000_000

_MAX_SAMPLED_CLAUSES = 48  # Per step, so that a step's cost is bounded in any formula.


class Formula(NamedTuple):
    """The clauses that are neither empty nor tautologies. Literal `2 * v + value` is true if `x[v] == value`."""

    starts: np.ndarray  # Clause c is `literals[starts[c]:starts[c + 1]]`.
    literals: np.ndarray
    # Literal l occurs in the clauses `occurrences[occurrence_starts[l]:occurrence_starts[l + 1]]`.
    occurrence_starts: np.ndarray
    occurrences: np.ndarray
    tautology_count: int
    step_count: int


class SearchState(NamedTuple):
    true_count: np.ndarray  # The number of true literals in each clause.
    true_sum: np.ndarray  # The sum of the satisfying variables' indices: the index itself if there is one.
    weights: np.ndarray
    unsatisfied: np.ndarray  # The unsatisfied clauses, in any order.
    unsatisfied_index: np.ndarray  # Each clause's index in `unsatisfied`.
    weighted_clauses: np.ndarray  # The clauses whose weight is above 1.
    scores: np.ndarray  # For each variable, the gain in satisfied weight if it is flipped.
    flipped_at: np.ndarray
    flip_log: np.ndarray  # The flipped variables in order, for rolling back to the best assignment.


@compile_kernel
def count_satisfied(x: np.ndarray, formula: Formula) -> float:
    satisfied_count = formula.tautology_count
    for clause in range(len(formula.starts) - 1):
        is_satisfied = False
        for offset in range(formula.starts[clause], formula.starts[clause + 1]):
            is_satisfied |= x[formula.literals[offset] >> 1] == formula.literals[offset] & 1
        satisfied_count += is_satisfied
    return float(satisfied_count)


@compile_internal_kernel(forceinline=True)
def _add_to_scores(formula: Formula, state: SearchState, clause: int, delta: int) -> None:
    for offset in range(formula.starts[clause], formula.starts[clause + 1]):
        state.scores[formula.literals[offset] >> 1] += delta


@compile_internal_kernel
def _add_clause_weight(formula: Formula, state: SearchState, clause: int, delta: int) -> None:
    state.weights[clause] += delta
    if state.true_count[clause] == 0:
        _add_to_scores(formula, state, clause, delta)
    elif state.true_count[clause] == 1:
        state.scores[state.true_sum[clause]] -= delta


@compile_internal_kernel
def _flip_variable(x: np.ndarray, formula: Formula, state: SearchState, variable: int, unsatisfied_count: int) -> int:
    """Flip `variable`, and return the new number of unsatisfied clauses."""
    x[variable] ^= 1
    literal = 2 * variable + x[variable]
    for offset in range(formula.occurrence_starts[literal], formula.occurrence_starts[literal + 1]):
        clause = formula.occurrences[offset]
        if state.true_count[clause] == 0:
            _add_to_scores(formula, state, clause, -state.weights[clause])
            state.scores[variable] -= state.weights[clause]
            unsatisfied_count -= 1
            last_clause = state.unsatisfied[unsatisfied_count]
            index = state.unsatisfied_index[clause]
            state.unsatisfied[index], state.unsatisfied_index[last_clause] = last_clause, index
        elif state.true_count[clause] == 1:
            state.scores[state.true_sum[clause]] += state.weights[clause]
        state.true_count[clause] += 1
        state.true_sum[clause] += variable
    literal ^= 1
    for offset in range(formula.occurrence_starts[literal], formula.occurrence_starts[literal + 1]):
        clause = formula.occurrences[offset]
        state.true_count[clause] -= 1
        state.true_sum[clause] -= variable
        if state.true_count[clause] == 0:
            _add_to_scores(formula, state, clause, state.weights[clause])
            state.scores[variable] += state.weights[clause]
            state.unsatisfied[unsatisfied_count], state.unsatisfied_index[clause] = clause, unsatisfied_count
            unsatisfied_count += 1
        elif state.true_count[clause] == 1:
            state.scores[state.true_sum[clause]] -= state.weights[clause]
    return unsatisfied_count


@compile_internal_kernel
def _initialize_state(x: np.ndarray, formula: Formula, state: SearchState) -> int:
    """Initialize the counts and scores in `state` for `x`, and return the number of unsatisfied clauses."""
    for variable in range(len(x)):
        state.scores[variable] = state.flipped_at[variable] = 0
    unsatisfied_count = 0
    for clause in range(len(formula.starts) - 1):
        state.true_count[clause] = state.true_sum[clause] = state.weights[clause] = 0
        for offset in range(formula.starts[clause], formula.starts[clause + 1]):
            variable = formula.literals[offset] >> 1
            if x[variable] == formula.literals[offset] & 1:
                state.true_count[clause] += 1
                state.true_sum[clause] += variable
        if state.true_count[clause] == 0:
            state.unsatisfied[unsatisfied_count], state.unsatisfied_index[clause] = clause, unsatisfied_count
            unsatisfied_count += 1
        _add_clause_weight(formula, state, clause, np.int64(1))
    return unsatisfied_count


@compile_internal_kernel
def _run_search(x: np.ndarray, formula: Formula, state: SearchState, rng: np.ndarray) -> None:
    unsatisfied_count = min_unsatisfied_count = _initialize_state(x, formula, state)
    flip_count = best_flip_count = weighted_count = increase_count = 0
    # Random formulas need fast weight decay and structured ones slow or none, so each call draws an interval.
    decay_interval = formula.step_count if draw_uniform(rng) < 0.2 else int(6.0 * 40.0 ** (draw_uniform(rng) ** 2))
    for _ in range(formula.step_count):
        if unsatisfied_count == 0:
            break
        sample_size = min(unsatisfied_count, _MAX_SAMPLED_CLAUSES)
        sample_start = draw_integer(rng, unsatisfied_count - sample_size + 1)
        best_variable, best_rank = -1, -1
        for index in range(sample_start, sample_start + sample_size):
            clause = state.unsatisfied[index]
            for offset in range(formula.starts[clause], formula.starts[clause + 1]):
                variable = formula.literals[offset] >> 1
                # Rank by score, and break ties in favour of the least recently flipped variable.
                rank = (state.scores[variable] << 24) + flip_count - state.flipped_at[variable]
                if rank > best_rank:
                    best_variable, best_rank = variable, rank
        if best_variable >= 0 and (state.scores[best_variable] > 0 or draw_uniform(rng) < 0.15):
            unsatisfied_count = _flip_variable(x, formula, state, best_variable, unsatisfied_count)
            state.flip_log[flip_count] = best_variable
            flip_count += 1
            state.flipped_at[best_variable] = flip_count
            if unsatisfied_count <= min_unsatisfied_count:
                min_unsatisfied_count, best_flip_count = unsatisfied_count, flip_count
            continue
        for index in range(sample_start, sample_start + sample_size):
            clause = state.unsatisfied[index]
            if state.weights[clause] == 1:
                state.weighted_clauses[weighted_count] = clause
                weighted_count += 1
            _add_clause_weight(formula, state, clause, np.int64(1))
        increase_count += 1
        if increase_count * sample_size >= decay_interval * unsatisfied_count:
            increase_count = 0
            for index in range(weighted_count - 1, -1, -1):
                _add_clause_weight(formula, state, state.weighted_clauses[index], np.int64(-1))
                if state.weights[state.weighted_clauses[index]] == 1:
                    weighted_count -= 1
                    state.weighted_clauses[index] = state.weighted_clauses[weighted_count]
    for flip in range(best_flip_count, flip_count):
        x[state.flip_log[flip]] ^= 1


@compile_kernel
def run_weighted_search(x: np.ndarray, rng: np.random.Generator, formula: Formula) -> np.ndarray:
    """Flip greedily, and raise the weights of unsatisfied clauses at a local optimum. Return the best `x`.

    The weights are additive and decay at intervals, as in PAWS (Thornton et al., 2004).
    """
    clause_count, variable_count = len(formula.starts) - 1, len(x)
    state = SearchState(
        np.empty(clause_count, np.int64),
        np.empty(clause_count, np.int64),
        np.empty(clause_count, np.int64),
        np.empty(clause_count, np.int64),
        np.empty(clause_count, np.int64),
        np.empty(clause_count, np.int64),
        np.empty(variable_count, np.int64),
        np.empty(variable_count, np.int64),
        np.empty(formula.step_count, np.int64),
    )
    _run_search(x, formula, state, spawn_rng(rng))
    return x


class SAT(Problem):
    """Maximise the number of satisfied clauses. A run stops once all are satisfied.

    `x[v - 1]` is the value of variable v.

    Parameters
    ----------
    clauses
        Sequences of literals as in DIMACS: `v` for variable v, counted from 1, and `-v` for its negation.
    variables
        The variable count. By default, the largest variable in `clauses`.

    Examples
    --------
    >>> SAT([[1, -2], [2, 3], [-1]]).evaluate([0, 0, 1])
    3.0
    """

    def __init__(
        self, clauses: Iterable[Iterable[int]], variables: int | None = None, *, name: str | None = None
    ) -> None:
        try:
            self.clauses = [list(clause) for clause in clauses]
        except TypeError:
            raise UsageError("clauses must be sequences of literals, such as [[1, -2], [2, 3]].") from None
        check_size("clauses", len(self.clauses), "clauses", MAX_CLAUSES)
        literals = convert_to_floats("clauses", list(itertools.chain.from_iterable(self.clauses)), 1)
        clause_indices = np.repeat(np.arange(len(self.clauses)), list(map(len, self.clauses)))
        size = MAX_VARIABLES if variables is None else check_integer("variables", variables, max_value=MAX_VARIABLES)
        invalid_indices = np.flatnonzero(~is_index(np.abs(literals), 1, size))
        if len(invalid_indices):
            raise UsageError(
                f"clauses[{clause_indices[invalid_indices[0]]}] "
                f"contains {format_number(literals[invalid_indices[0]])}. "
                f"A literal is v or -v, for a variable v from 1 to {size:,}."
            )
        size = int(np.abs(literals).max(initial=1)) if variables is None else size
        super().__init__(
            count_satisfied,
            Binary(size),
            "max",
            args=(_create_formula(clause_indices, literals.astype(np.int64), size),),
            improve=run_weighted_search,
            noisy=False,
            algorithm=Memetic("uniform", population=8),
            target=sum(map(bool, self.clauses)),  # An empty clause is unsatisfiable.
            name=name or "SAT",
        )

    def write(self, x: Any, path: FilePath) -> None:
        """Write the assignment in the SAT competition format: a status line, then `v` lines that end in 0."""
        unsatisfied_count = len(self.clauses) - int(self.evaluate(x))
        status = [f"c {unsatisfied_count} of {len(self.clauses)} clauses are false", "s UNKNOWN"]
        literals = [str(v if value else -v) for v, value in enumerate(x, 1)] + ["0"]
        values = ["v " + " ".join(literals[start : start + 10]) for start in range(0, len(literals), 10)]
        write_lines(path, (status if unsatisfied_count else ["s SATISFIABLE"]) + values)


def _create_formula(clause_indices: np.ndarray, literals: np.ndarray, size: int) -> Formula:
    """Build the clause and occurrence lists. Duplicate literals and tautologies would corrupt `true_count`."""
    keys = np.unique(clause_indices * 2 * size + 2 * (np.abs(literals) - 1) + (literals > 0))
    clause_indices, encoded_literals = np.divmod(keys, 2 * size)
    tautology_indices = np.unique(clause_indices[1:][keys[1:] >> 1 == keys[:-1] >> 1])
    is_kept = ~np.isin(clause_indices, tautology_indices)
    clauses, clause_indices = np.unique(clause_indices[is_kept], return_inverse=True)
    encoded_literals = encoded_literals[is_kept]
    starts, _ = group_indices(clause_indices, len(clauses))
    occurrence_starts, occurrence_indices = group_indices(encoded_literals, 2 * size)
    # A step visits one variable's clauses and the literals of some unsatisfied clauses. Limit a call to about 0.1 s.
    step_cost = len(encoded_literals) / size + 8 * len(encoded_literals) / max(len(clauses), 1) + 1
    # Larger formulas exceed the CPU cache.
    operation_budget = 10_000_000 if len(encoded_literals) < 200_000 else 3_000_000
    step_count = int(min(400 * size, operation_budget / step_cost)) + 1
    return Formula(
        starts,
        encoded_literals.astype(np.int32),
        occurrence_starts,
        clause_indices[occurrence_indices].astype(np.uint32),
        len(tautology_indices),
        step_count,
    )


def parse_instance(instance_file: InstanceFile) -> SAT:
    """Parse a DIMACS file: `p cnf variables clauses`, then clauses that each end in 0."""
    # SATLIB's files end with a line "%" and a line "0", which is not a clause.
    line_indices = itertools.takewhile(
        lambda line_index: instance_file.lines[line_index] != "%", instance_file.iterate_line_indices("c#")
    )
    line_index = next(line_indices, None)
    if line_index is None:
        raise instance_file.create_error(None, "the file has no header line 'p cnf variables clauses'.")
    tokens = instance_file.lines[line_index].split()
    if len(tokens) != 4 or tokens[:2] != ["p", "cnf"]:
        raise instance_file.create_error(
            line_index,
            f"expected the header 'p cnf variables clauses', found {quote_excerpt(instance_file.lines[line_index])}.",
        )
    size = instance_file.parse_count(line_index, tokens[2], "variables", 1, MAX_VARIABLES)
    clause_count = instance_file.parse_count(line_index, tokens[3], "clauses", 1, MAX_CLAUSES)
    numbers = instance_file.parse_numbers(line_indices)
    values = numbers.values
    numbers.check_entries(is_index(values, -size, size), f"is not a literal of the header's {size} variables")
    ends = np.flatnonzero(values == 0).tolist()
    if len(values) and values[-1] != 0:
        raise numbers.create_error(len(values), "the last clause does not end in 0. The file may be truncated.")
    if len(ends) != clause_count:
        remedy = "The file is truncated, or its header is wrong" if len(ends) < clause_count else "Correct the header"
        error_index = ends[clause_count] if len(ends) > clause_count else len(values)
        raise numbers.create_error(error_index, f"expected {clause_count:,} clauses, found {len(ends):,}. {remedy}.")
    literals = values.astype(np.int64).tolist()
    clauses = (literals[start + 1 : end] for start, end in itertools.pairwise([-1, *ends]))
    return SAT(clauses, size, name=instance_file.stem)
