"""The ask, evaluate and tell loop of every algorithm. It can pause and resume at any evaluation."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from raypga.core.deme import (
    BATCH_SIZE,
    BETWEEN_BATCHES,
    CONVERGED,
    CONVERGENCE_STATUS,
    DUPLICATE_COUNT,
    EVALUATED_COUNT,
    EVALUATING_CANDIDATES,
    EVALUATING_POPULATION,
    FAILURE_COUNT,
    GENERATION,
    LAST_IMPROVED_GENERATION,
    LAST_PROGRESS_GENERATION,
    MUTATE_AND_IMPROVE,
    NO_OPERATORS,
    OPERATOR_SEED,
    PHASE,
    POPULATION_CHANGED,
    RECORDED_COUNT,
    STAGNATED,
    TOTAL_EVALUATION_COUNT,
    DemeState,
    accept_candidates,
    create_deme,
)
from raypga.core.population import Population, copy_row
from raypga.core.rng import generate_word
from raypga.core.scores import has_no_improvement, is_better, rank_failure_last
from raypga.core.state_arrays import iterate_stored_arrays
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.function_pointers import call_address, call_closure, create_closure, get_kernel_address

NO_LIMIT = 2**62
_convert_to_int64: Any = np.int64

# Return values of `advance_deme`. A positive value is the end row of the candidates that the caller must evaluate.
DONE, PAUSED, NEEDS_ASK, NEEDS_TELL = 0, -1, -2, -3

# An algorithm may generate only duplicates, as in a space of one genome. The loop must still pause and terminate.
_MAX_DUPLICATES_BEFORE_PAUSE, _MAX_DUPLICATES_BEFORE_CONVERGENCE = 10**6, 10**7


class IslandAlgorithm(Protocol):
    """An algorithm with its state for one deme: a `BoundAlgorithm`, or the adapter of one written in Python."""

    @property
    def stagnation_limit(self) -> int:
        """The number of generations without progress after which the deme is stagnated."""

    def advance_deme(
        self, deme: DemeState, limits: EngineLimits, evaluate_address: int, arguments: Any, log: EvaluationLog | None
    ) -> int:
        """As the function `advance_deme`, but never returns NEEDS_ASK or NEEDS_TELL."""

    def insert_immigrants(self, deme: DemeState, rows: np.ndarray, immigrants: Population) -> None:
        """Overwrite `rows` of the population with `immigrants`, between two batches."""

    def get_state(self, has_open_batch: bool) -> dict[str, np.ndarray]:
        """Return the arrays that carry information. They are not copies, and may change when the deme advances."""

    def get_state_shapes(self, has_open_batch: bool) -> dict[str, tuple[int, ...] | None]:
        """Return the shape of each array that `set_state` requires, or None if the shape varies."""

    def set_state(self, state: Mapping[str, np.ndarray], has_open_batch: bool) -> None:
        """Restore the result of `get_state` into a newly created instance. Other keys are ignored."""

    def close(self) -> None:
        """Release any resource that user code holds. The state remains valid."""


class BoundAlgorithm(NamedTuple):
    """The `IslandAlgorithm` of a compiled algorithm: kernel addresses and state. Create it with `bind_algorithm`."""

    ask_address: int
    tell_address: int
    state: Any
    stagnation_limit: int
    should_reevaluate: bool

    def advance_deme(
        self, deme: DemeState, limits: EngineLimits, evaluate_address: int, arguments: Any, log: EvaluationLog | None
    ) -> int:
        return advance_deme(deme, self, limits, evaluate_address, arguments, log)

    def insert_immigrants(self, deme: DemeState, rows: np.ndarray, immigrants: Population) -> None:
        deme.genomes[rows], deme.scores[rows] = immigrants
        deme.counters[POPULATION_CHANGED] = 1

    def get_state(self, has_open_batch: bool) -> dict[str, np.ndarray]:
        return dict(iterate_stored_arrays(self.state, has_open_batch))

    def get_state_shapes(self, has_open_batch: bool) -> dict[str, tuple[int, ...] | None]:
        return {name: array.shape for name, array in self.get_state(has_open_batch).items()}

    def set_state(self, state: Mapping[str, np.ndarray], has_open_batch: bool) -> None:
        for name, array in self.get_state(has_open_batch).items():
            array[...] = state[name]

    def close(self) -> None:
        pass


def bind_algorithm(
    ask: Any,
    tell: Any,
    deme: DemeState,
    state: Any,
    *,
    stagnation_limit: int = NO_LIMIT,
    should_reevaluate: bool = False,
) -> BoundAlgorithm:
    """Bind an algorithm's two kernels to `state`, its named tuple of arrays and parameters.

    `ask(deme, state)` fills the first rows of `deme.candidates` and returns their count, which may be 0.
    `tell(deme, state)` reads their scores and returns whether that ended a generation.
    The deme is stagnated after `stagnation_limit` generations without improvement. With `should_reevaluate`, for a
    noisy fitness, the population is evaluated again after each generation.
    """
    return BoundAlgorithm(
        get_kernel_address(ask, deme, state),
        get_kernel_address(tell, deme, state),
        state,
        int(stagnation_limit),
        bool(should_reevaluate),
    )


class EngineLimits(NamedTuple):
    max_generations: int
    slice_end_evaluations: int  # No batch is opened at or above this evaluation count.
    max_evaluations: int  # No candidate is evaluated at or above this evaluation count.
    convergence_limit: int
    target: float
    pause_flag: np.ndarray  # One element, which another thread sets to request a pause.


class EvaluationLog(NamedTuple):
    """Buffers that receive every evaluated batch."""

    genomes: np.ndarray
    scores: np.ndarray
    row_count: np.ndarray  # One element.


@compile_noalloc_kernel
def record_evaluations(deme: DemeState) -> None:
    """Count the newly evaluated candidates, rank failures last, and update the best genome."""
    counters, scores = deme.counters, deme.candidate_scores
    start_row, end_row = counters[RECORDED_COUNT], counters[EVALUATED_COUNT]
    has_one_objective = scores.shape[1] == 2
    can_skip = has_one_objective and has_no_improvement(scores[start_row:end_row], deme.best_score, np.int64(0))
    for row in range(end_row if can_skip else start_row, end_row):
        total = 0.0
        for column in range(scores.shape[1]):
            total += abs(scores[np.uint64(row), column])
        if np.isnan(total):
            counters[FAILURE_COUNT] += 1
            rank_failure_last(scores, row)
        if is_better(scores, row, deme.best_score, 0):
            copy_row(deme.candidates, row, deme.best_genome, 0)
            copy_row(scores, row, deme.best_score, 0)
            if has_one_objective:  # With several objectives, the algorithm judges progress.
                counters[LAST_IMPROVED_GENERATION] = counters[GENERATION] + (counters[PHASE] == EVALUATING_CANDIDATES)
                counters[LAST_PROGRESS_GENERATION] = counters[LAST_IMPROVED_GENERATION]
    counters[TOTAL_EVALUATION_COUNT] += end_row - start_row
    counters[RECORDED_COUNT] = end_row


@compile_internal_kernel(forceinline=True)
def get_convergence_status(counters: np.ndarray, stagnation_limit: int) -> int:
    return max(
        counters[CONVERGENCE_STATUS],
        STAGNATED * (counters[GENERATION] - counters[LAST_PROGRESS_GENERATION] >= stagnation_limit),
    )


@compile_internal_kernel(forceinline=True)
def _open_batch(deme: DemeState, phase: int, count: int) -> None:
    counters = deme.counters
    counters[PHASE], counters[BATCH_SIZE], counters[EVALUATED_COUNT], counters[RECORDED_COUNT] = phase, count, 0, 0
    counters[OPERATOR_SEED] = np.int64(generate_word(deme.rng) >> np.uint64(2))


@compile_internal_kernel
def _set_operator_mode(deme: DemeState, operator_mode: int) -> None:
    for row in range(len(deme.mate_indices)):
        deme.mate_indices[row] = operator_mode


@compile_internal_kernel
def _append_batch(deme: DemeState, log: EvaluationLog) -> None:
    for row in range(deme.counters[BATCH_SIZE]):
        copy_row(deme.candidates, row, log.genomes, log.row_count[0] + row)
        copy_row(deme.candidate_scores, row, log.scores, log.row_count[0] + row)
    log.row_count[0] += deme.counters[BATCH_SIZE]


@compile_noalloc_kernel(forceinline=True)
def finish_ask(deme: DemeState, candidate_count: int) -> None:
    """Open a batch of the first `candidate_count` candidates, which the algorithm has just written."""
    counters, size = deme.counters, len(deme.genomes)
    _open_batch(deme, np.int64(EVALUATING_CANDIDATES), candidate_count)
    counters[DUPLICATE_COUNT] = 0 if candidate_count else counters[DUPLICATE_COUNT] + size + 16
    if counters[DUPLICATE_COUNT] > _MAX_DUPLICATES_BEFORE_CONVERGENCE and counters[DUPLICATE_COUNT] > 100 * size:
        counters[CONVERGENCE_STATUS] = CONVERGED


@compile_noalloc_kernel(forceinline=True)
def finish_tell(deme: DemeState, has_generation_ended: bool, should_reevaluate: bool) -> None:
    """Close the batch whose scores the algorithm has just read."""
    deme.counters[PHASE] = BETWEEN_BATCHES
    if has_generation_ended:
        deme.counters[GENERATION] += 1
        if should_reevaluate:
            for row in range(len(deme.genomes)):
                copy_row(deme.genomes, row, deme.candidates, row)
            _set_operator_mode(deme, np.int64(NO_OPERATORS))
            _open_batch(deme, np.int64(EVALUATING_POPULATION), len(deme.genomes))


def advance_deme(
    deme: DemeState,
    bound_algorithm: BoundAlgorithm,
    limits: EngineLimits,
    evaluate_address: int,
    arguments: Any,
    log: Any,
) -> int:
    """Run until a limit is reached (DONE), a pause is due (PAUSED), or a step with the address 0 is due.

    The caller performs that step and calls again. For `evaluate_address`, a compiled evaluator that takes `arguments`,
    the return value is the positive end row of the candidates to evaluate. For the algorithm's kernels it is NEEDS_ASK
    or NEEDS_TELL, and the caller completes the step with `finish_ask` or `finish_tell`.
    `log` is an `EvaluationLog` or None. The loop pauses when the log has no capacity for another batch.
    """
    loop_address = _get_loop_address(log is not None)
    return _enter_loop(loop_address, deme, bound_algorithm, limits, evaluate_address, arguments, log)  # type: ignore[no-any-return]


@functools.cache
def _get_loop_address(has_log: bool) -> int:
    """Every deme has the types that `create_deme` gives it. Looking them up in each call would take microseconds."""
    deme = create_deme(np.zeros((1, 1), np.uint64), 1, np.zeros(4, np.uint64))
    log = EvaluationLog(deme.genomes, deme.scores, deme.counters) if has_log else None
    return get_kernel_address(_run_loop, deme, EngineLimits(0, 0, 0, 0, 0.0, deme.counters), log, 0, 0, 0, 0, False)


@compile_noalloc_kernel
def _enter_loop(
    loop_address: int,
    deme: DemeState,
    bound_algorithm: BoundAlgorithm,
    limits: EngineLimits,
    evaluate_address: int,
    arguments: Any,
    log: Any,
) -> int:
    """Closures hide the types of the algorithm's state and the evaluator's arguments, so the loop compiles once."""
    ask_address, tell_address, state, stagnation_limit, should_reevaluate = bound_algorithm
    ask = create_closure(ask_address, 0, (deme, state), None)
    tell = create_closure(tell_address, True, (deme, state), None)
    evaluate = create_closure(evaluate_address, None, (deme,), (limits.pause_flag,) + arguments)
    loop_limits = EngineLimits(  # With the types for which the loop is compiled.
        _convert_to_int64(limits.max_generations),
        _convert_to_int64(limits.slice_end_evaluations),
        _convert_to_int64(limits.max_evaluations),
        _convert_to_int64(limits.convergence_limit),
        np.float64(limits.target),
        limits.pause_flag,
    )
    return call_address(
        loop_address, 0, (deme, loop_limits, log, ask, tell, evaluate, stagnation_limit, should_reevaluate)
    )


@compile_internal_kernel
def _run_loop(
    deme: DemeState,
    limits: EngineLimits,
    log: Any,
    ask: int,
    tell: int,
    evaluate: int,
    stagnation_limit: int,
    should_reevaluate: bool,
) -> int:
    counters, empty_batch_count = deme.counters, 0
    while True:
        if counters[PHASE] == BETWEEN_BATCHES:
            if (
                counters[GENERATION] >= limits.max_generations
                or counters[TOTAL_EVALUATION_COUNT] >= min(limits.slice_end_evaluations, limits.max_evaluations)
                or get_convergence_status(counters, stagnation_limit) >= limits.convergence_limit
                or (deme.best_score[0, 0] == 0.0 and deme.best_score[0, 1] <= limits.target)
            ):
                return DONE
            if limits.pause_flag[0] or empty_batch_count * len(deme.genomes) > _MAX_DUPLICATES_BEFORE_PAUSE:
                return PAUSED
            if log is not None:  # noqa: SIM102 - numba prunes only a bare test for None.
                if log.row_count[0] + len(deme.candidates) > len(log.genomes):
                    return PAUSED
            if ask == 0:
                return NEEDS_ASK
            candidate_count = call_closure(ask, 0, 0)
            finish_ask(deme, candidate_count)
            empty_batch_count += candidate_count == 0
        record_evaluations(deme)
        if counters[EVALUATED_COUNT] < counters[BATCH_SIZE]:
            end_row = min(
                counters[BATCH_SIZE],
                counters[EVALUATED_COUNT] + limits.max_evaluations - counters[TOTAL_EVALUATION_COUNT],
            )
            if end_row <= counters[EVALUATED_COUNT]:
                return DONE
            if evaluate == 0:
                return end_row
            if limits.pause_flag[0]:
                return PAUSED
            call_closure(evaluate, None, end_row)
            continue
        if log is not None:
            _append_batch(deme, log)
        if counters[PHASE] == EVALUATING_POPULATION:
            accept_candidates(deme)
            _set_operator_mode(deme, np.int64(MUTATE_AND_IMPROVE))
            counters[PHASE], counters[POPULATION_CHANGED] = BETWEEN_BATCHES, 1
        elif tell == 0:
            return NEEDS_TELL
        else:
            has_generation_ended = call_closure(tell, True, 0)
            finish_tell(deme, has_generation_ended, should_reevaluate)
