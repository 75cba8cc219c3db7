"""The state of a deme as plain arrays, and the indices of its counters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel


class DemeState(NamedTuple):
    """The arrays of one deme. A genome is a row of 64-bit words: packed bits, or float64 or int64 genes.

    A row of scores is the constraint violation, then the objectives. All are minimised.
    """

    genomes: np.ndarray  # (size, words) uint64
    scores: np.ndarray  # (size, 1 + objectives) float64
    candidates: np.ndarray  # The genomes of the open batch; at least `size` rows.
    candidate_scores: np.ndarray
    mate_indices: np.ndarray  # Per candidate, the mate's row for a user-defined crossover, or an operator mode.
    best_genome: np.ndarray  # (1, words): the best genome evaluated in this deme.
    best_score: np.ndarray
    rng: np.ndarray
    counters: np.ndarray


# Operator modes: the user-defined operators that apply to a candidate without a mate.
MUTATE_AND_IMPROVE = -1
IMPROVE_ONLY = -2
NO_OPERATORS = -3

# Indices into `counters`.
GENERATION = 0
EPOCH = 1
TOTAL_EVALUATION_COUNT = 2
FAILURE_COUNT = 3
PHASE = 4  # Whether a batch is open, and its purpose.
BATCH_SIZE = 5  # Candidates in the open batch.
EVALUATED_COUNT = 6  # Candidates in the open batch that have scores.
RECORDED_COUNT = 7  # Evaluated candidates that `record_evaluations` has counted.
OPERATOR_SEED = 8  # Added to a candidate's row, it seeds the user-defined operators.
LAST_IMPROVED_GENERATION = 9  # The generation that found `best_genome`.
LAST_PROGRESS_GENERATION = 10  # The generation from which stagnation is counted.
CONVERGENCE_STATUS = 11  # Set by the algorithm.
POPULATION_CHANGED = 12  # 1 after a change by the engine or by migration. An algorithm that reads it clears it.
REPLAYED_COUNT = 13  # Evaluations repeated to isolate the failing row of a vectorised call.
DUPLICATE_COUNT = 14  # Consecutive children that duplicated an existing genome.
COUNTER_COUNT = 16

# Values of PHASE.
BETWEEN_BATCHES, EVALUATING_POPULATION, EVALUATING_CANDIDATES = 0, 1, 2

# Values of CONVERGENCE_STATUS. A stagnated deme can still change without immigrants; a converged one cannot.
ACTIVE, STAGNATED, CONVERGED = 0, 1, 2


def create_deme(genomes: np.ndarray, objective_count: int, rng: np.ndarray, max_batch_size: int = 0) -> DemeState:
    """Create a deme whose first open batch is its unevaluated population."""
    genomes = np.ascontiguousarray(genomes, np.uint64)
    size, word_count = genomes.shape
    row_count = max(size, max_batch_size)
    deme = DemeState(
        genomes=genomes,
        scores=np.full((size, 1 + objective_count), np.inf),
        candidates=np.zeros((row_count, word_count), np.uint64),
        candidate_scores=np.full((row_count, 1 + objective_count), np.inf),
        mate_indices=np.full(row_count, IMPROVE_ONLY, np.int64),
        best_genome=genomes[:1].copy(),
        best_score=np.full((1, 1 + objective_count), np.inf),
        rng=rng,
        counters=np.zeros(COUNTER_COUNT, np.int64),
    )
    deme.candidates[:size] = genomes
    deme.counters[PHASE], deme.counters[BATCH_SIZE] = EVALUATING_POPULATION, size
    deme.counters[OPERATOR_SEED] = rng[0] >> 2
    return deme


@compile_internal_kernel(forceinline=True)
def _copy_flat(source: np.ndarray, target: np.ndarray) -> None:
    source_items, target_items = source.flat, target.flat
    for index in range(target.size):
        target_items[index] = source_items[index]


@compile_noalloc_kernel
def accept_candidates(deme: DemeState) -> None:
    """Replace the population with the first candidates."""
    _copy_flat(deme.candidates, deme.genomes)
    _copy_flat(deme.candidate_scores, deme.scores)
