"""The ask and tell kernels of the cellular GA: one synchronous update of one partition of the torus.

The deme stores the partition's cells in row-major order. If there are several partitions, copies of the adjacent rows
above and below follow them. Every grid row has its own random stream, so the result is independent of the partitioning.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.mutation_schedule import RateTable, get_mutation_rate
from raypga.core.deme import BATCH_SIZE, CONVERGED, CONVERGENCE_STATUS, GENERATION, LAST_PROGRESS_GENERATION, DemeState
from raypga.core.population import copy_row, has_identical_rows
from raypga.core.rng import generate_word, reseed_rng
from raypga.core.scores import is_better
from raypga.core.state_arrays import Constant, PerBatch, Scratch
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.function_pointers import call_address
from raypga.jit.intrinsics import replace_mutation_rate, select_branchless
from raypga.operators.variation import Variation, draw_mate_index

U = np.uint64
# Different genomes can persist without any new child, for example if crossover always returns a parent. Such a run
# makes no evaluations, so `max_evaluations` would never end it.
_MAX_DUPLICATE_GENERATIONS = 500
CellScore = tuple[float, float, int]  # Constraint violation, objective value and cell index.


class CellularState(NamedTuple):
    variation: Constant[Variation]
    schedule: Constant[RateTable]
    cooled_generation: int  # Stagnation is counted from this generation on.
    mutation_end_generation: int  # The grid can converge from this generation on.
    is_elitist: bool
    can_reuse_scores: bool
    base_seed: int
    first_row: int
    grid_row_count: int
    above_offset: int  # Index in the deme of the first cell of the grid row above the partition.
    below_offset: int  # Likewise for the grid row below.
    parents: Scratch[np.ndarray]  # For one grid row: each cell, followed by its mate.
    children: Scratch[np.ndarray]  # For one grid row.
    candidate_indices: PerBatch[np.ndarray]  # For each cell, the index of its child in the batch.
    duplicate_generation_count: np.ndarray  # One element: consecutive generations without a new child.


@compile_internal_kernel(forceinline=True)
def _get_cell_score(scores: Any, cell: int) -> CellScore:
    return scores[2 * cell], scores[2 * cell + 1], cell


@compile_internal_kernel(forceinline=True)
def _select_better(first: CellScore, second: CellScore) -> CellScore:
    """Return the better of two cell scores, comparing in registers. `first` wins a tie."""
    is_second_better = (second[0] < first[0]) | ((second[0] == first[0]) & (second[1] < first[1]))
    return select_branchless(is_second_better, second, first)


@compile_internal_kernel(forceinline=True)
def _select_mate(
    scores: Any, pairs: Any, row_offset: int, above_offset: int, below_offset: int, column: int, left: int, right: int
) -> None:
    vertical = _select_better(
        _get_cell_score(scores, above_offset + column), _get_cell_score(scores, below_offset + column)
    )
    horizontal = _select_better(_get_cell_score(scores, row_offset + left), _get_cell_score(scores, row_offset + right))
    pairs[2 * column], pairs[2 * column + 1] = row_offset + column, _select_better(vertical, horizontal)[2]


@compile_noalloc_kernel
def select_mates(
    scores: np.ndarray, row_offset: int, above_offset: int, below_offset: int, parents: np.ndarray
) -> None:
    """Pair each cell of a grid row with its best neighbour. Ties resolve in the order up, down, left, right."""
    column_count, flat_scores, pairs = len(parents) // 2, scores.flat, parents.flat
    for column in range(1, column_count - 1):  # Interior columns do not wrap around, so this loop is vectorised.
        _select_mate(flat_scores, pairs, row_offset, above_offset, below_offset, column, column - 1, column + 1)
    for column in (0, column_count - 1):
        left, right = column - 1 if column else column_count - 1, column + 1 if column + 1 < column_count else 0
        _select_mate(flat_scores, pairs, row_offset, above_offset, below_offset, column, left, right)


@compile_internal_kernel
def ask(deme: DemeState, state: CellularState) -> int:
    """Write the new children to the first candidate rows, in cell order, and return their count."""
    parents, variation, rng = state.parents, state.variation, deme.rng
    cell_count = len(state.candidate_indices)
    column_count, word_count = state.children.shape
    generation = deme.counters[GENERATION]
    operators = replace_mutation_rate(variation.operators, get_mutation_rate(state.schedule, generation))
    new_count = 0
    for row in range(cell_count // column_count):
        row_offset = row * column_count
        above_offset = row_offset - column_count if row else state.above_offset
        below_offset = row_offset + column_count if row_offset + column_count < cell_count else state.below_offset
        select_mates(deme.scores, row_offset, above_offset, below_offset, parents)
        reseed_rng(rng, U(state.base_seed + generation), state.first_row + row)
        call_address(variation.address, None, (operators, deme.genomes, parents, state.children, rng))
        if not state.can_reuse_scores:
            for column in range(column_count):
                copy_row(state.children, column, deme.candidates, row_offset + column)
                deme.mate_indices[row_offset + column] = draw_mate_index(variation, parents[2 * column + 1], rng)
            new_count += column_count
        elif word_count <= 2:  # A constant step count unrolls the word loops; a single word is processed twice.
            new_count = _store_row_children(deme, state, row_offset, new_count, word_count, np.int64(2))
        else:
            new_count = _store_row_children(deme, state, row_offset, new_count, word_count, word_count)
    # The engine seeds the user-defined operators with (next random word >> 2) + candidate index. Set the generator so
    # that this seed depends on the cell's index in the whole grid.
    reseed_rng(rng, U(state.base_seed + generation), state.grid_row_count)
    operator_seed = (generate_word(rng) >> U(3)) + U(state.first_row * column_count)
    rng[0], rng[1], rng[3] = operator_seed << U(2), U(0), U(0)
    return new_count


@compile_internal_kernel(forceinline=True)
def _copy_individual(
    genomes: Any,
    row: int,
    scores: Any,
    score_row: int,
    target_genomes: Any,
    target_scores: Any,
    target_row: int,
    word_count: int,
    step_count: int,
) -> None:
    """Copy one genome and one row of scores between flat arrays. Steps beyond `word_count` repeat the last word."""
    for step in range(step_count):
        word = min(step, word_count - 1)
        target_genomes[target_row * word_count + word] = genomes[row * word_count + word]
    target_scores[2 * target_row], target_scores[2 * target_row + 1] = scores[2 * score_row], scores[2 * score_row + 1]


@compile_internal_kernel(forceinline=True)
def _store_row_children(
    deme: DemeState, state: CellularState, row_offset: int, new_count: int, word_count: int, step_count: int
) -> int:
    """Store one grid row's children, and return the updated `new_count`.

    New children are appended at `new_count`. Duplicates of a parent fill the batch from its end, with the parent's
    score.
    """
    genomes, children, candidates = deme.genomes.flat, state.children.flat, deme.candidates.flat
    scores = deme.scores.flat
    candidate_scores = deme.candidate_scores.flat
    parents = state.parents.flat
    candidate_indices = state.candidate_indices.flat
    duplicate_index = len(state.candidate_indices) - 1 - (row_offset - new_count)
    for column in range(len(state.children)):
        cell, mate = row_offset + column, np.int64(parents[2 * column + 1])
        cell_difference = mate_difference = U(0)
        for step in range(step_count):
            word = min(step, word_count - 1)
            cell_difference |= children[column * word_count + word] ^ genomes[cell * word_count + word]
            mate_difference |= children[column * word_count + word] ^ genomes[mate * word_count + word]
        is_new = (cell_difference != 0) & (mate_difference != 0)
        candidate_index, source_row = (
            select_branchless(is_new, new_count, duplicate_index),
            select_branchless(cell_difference == 0, cell, mate),
        )
        new_count, duplicate_index = new_count + is_new, duplicate_index - 1 + is_new
        _copy_individual(
            children, column, scores, source_row, candidates, candidate_scores, candidate_index, word_count, step_count
        )
        candidate_indices[cell] = candidate_index
    return new_count


@compile_internal_kernel(forceinline=True)
def _replace_cells(deme: DemeState, state: CellularState, word_count: int, step_count: int) -> None:
    genomes = deme.genomes.flat
    scores = deme.scores.flat
    candidates = deme.candidates.flat
    candidate_scores = deme.candidate_scores.flat
    candidate_indices, is_elitist = state.candidate_indices.flat, state.is_elitist
    for cell in range(len(state.candidate_indices)):
        row = np.int64(candidate_indices[cell])
        if not (is_elitist and is_better(deme.scores, cell, deme.candidate_scores, row)):
            _copy_individual(candidates, row, candidate_scores, row, genomes, scores, cell, word_count, step_count)


@compile_internal_kernel
def tell(deme: DemeState, state: CellularState) -> bool:
    counters, word_count = deme.counters, deme.genomes.shape[1]
    if word_count <= 2:
        _replace_cells(deme, state, word_count, np.int64(2))
    else:
        _replace_cells(deme, state, word_count, word_count)
    next_generation = counters[GENERATION] + 1
    if next_generation <= state.cooled_generation:
        counters[LAST_PROGRESS_GENERATION] = next_generation
    if next_generation >= state.mutation_end_generation:
        state.duplicate_generation_count[0] = 0 if counters[BATCH_SIZE] else state.duplicate_generation_count[0] + 1
        if state.duplicate_generation_count[0] >= _MAX_DUPLICATE_GENERATIONS or has_identical_rows(
            deme.genomes[: len(state.candidate_indices)]
        ):
            counters[CONVERGENCE_STATUS] = CONVERGED
    return True
