"""Gene-pool optimal mixing on a learned linkage tree (Thierens and Bosman, 2011)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo, estimate_population_bytes
from raypga.algorithms.profile import AlgorithmProfile
from raypga.core.deme import CONVERGED, CONVERGENCE_STATUS, GENERATION, DemeState
from raypga.core.engine import BoundAlgorithm, bind_algorithm
from raypga.core.population import copy_row, has_identical_rows
from raypga.core.rng import draw_integer, shuffle_array
from raypga.core.scores import is_better
from raypga.core.state_arrays import Constant
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address
from raypga.operators.linkage import (
    MAX_GENE_VALUES,
    MAX_TREE_GENES,
    LinkageModel,
    compute_bit_similarity,
    compute_label_similarity,
    learn_linkage,
)
from raypga.spaces.numeric import REAL

U = np.uint64
_MAX_VALUES_TRIED = 8  # Per gene, in one sweep of hill climbing.
_MAX_DONOR_ATTEMPTS = 32
_MAX_LINKAGE_SAMPLE_SIZE = 1024
_STAGNATION_LIMIT = 3

# Columns of `GOMState.cursors`. A stage visits every gene or subset once, by a stride that is coprime to their count.
# The columns are the stage, the remaining steps, the current index, the stride, whether a change was accepted in this
# generation and, for hill climbing, the attempt index and the original label of the current gene.
STAGE, REMAINING_STEP_COUNT, CURRENT_INDEX, STRIDE, HAS_CHANGED, ATTEMPT_INDEX, ORIGINAL_LABEL = range(7)
# The stages: finished, hill climbing, optimal mixing, and forced improvement with the best individual as the donor.
FINISHED, HILL_CLIMBING, MIXING, FORCED_IMPROVEMENT = range(4)
# Indices into `GOMState.counters`: the steps per stage, the number of active individuals, and the best row.
STEP_COUNT, ACTIVE_COUNT, BEST_INDEX = range(3)


@dataclass(frozen=True, repr=False)
class GOM(Algorithm):
    """Gene-pool optimal mixing, for binary, categorical and small integer genes with unknown linkage.

    In the first generation, each individual hill-climbs by changing one gene at a time. Each later generation clusters
    the genes into a linkage tree. Each individual then copies every cluster from a donor, and keeps the change unless
    its score is worse. An individual that accepted no change repeats this with the best individual as the donor.

    A generation costs up to two evaluations per gene and individual. There is no mutation, so a deme converges to
    identical individuals. Above 2,048 varying genes, one tree is learned per window of that size.
    """

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        if not is_space_supported(problem_info.space):
            raise UsageError(
                f"GOM requires Binary, Categorical or Integer variables with at most {MAX_GENE_VALUES} values; "
                f"got space={problem_info.space!r}. Use GA, or omit `algorithm`."
            )
        return self

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        space = problem_info.space
        tree_gene_count = min(space.gene_count, MAX_TREE_GENES)

        def estimate_memory_bytes(size: int) -> int:
            linkage_bytes = space.gene_count * (32 + min(size, _MAX_LINKAGE_SAMPLE_SIZE)) + 4 * tree_gene_count**2
            return estimate_population_bytes(problem_info, size) + linkage_bytes

        return AlgorithmProfile(
            family="GOM",
            estimate_generation_count=lambda size: max(1.0, min(math.log2(size), 6.0)),
            estimate_candidate_seconds=lambda size: (50 + space.word_count + 3 * tree_gene_count / size) * 1e-9,
            estimate_memory_bytes=estimate_memory_bytes,
            initial_population_size=2,  # Essentially hill climbing, which is sufficient for an easy problem.
            batches_per_generation=1.5 * space.gene_count,
            evaluated_fraction=0.7,
            is_divisible=True,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        space: Any = problem_info.space
        size, is_packed = len(deme.genomes), space.encoding == "bits"
        low = np.zeros(0) if is_packed else space.gene_bounds.low
        value_counts = np.zeros(0, np.int32) if is_packed else (space.gene_bounds.high - low + 1).astype(np.int32)
        gene_indices = np.arange(space.gene_count, dtype=np.int32)
        prototypes = (np.zeros((0, 0), np.uint8), gene_indices, low, np.zeros((0, 0), np.float32))
        similarity_address = get_kernel_address(
            compute_bit_similarity if value_counts.max(initial=2) <= 2 else compute_label_similarity, *prototypes
        )
        linkage = LinkageModel(similarity_address, gene_indices, np.zeros((2 * space.gene_count, 2), np.int32))
        state = GOMState(
            is_packed=is_packed,
            low=low,
            value_counts=value_counts,
            learn_address=get_kernel_address(learn_linkage, linkage, prototypes[0], True, deme.rng),
            linkage=linkage,
            cursors=np.zeros((size, ORIGINAL_LABEL + 1), np.int32),
            active_rows=np.zeros(size, np.int32),
            counters=np.zeros(BEST_INDEX + 1, np.int64),
        )
        return bind_algorithm(
            ask, tell, deme, state, stagnation_limit=_STAGNATION_LIMIT, should_reevaluate=problem_info.is_noisy
        )


def is_space_supported(space: Any, max_values: int = MAX_GENE_VALUES) -> bool:
    """Return whether every gene is binary, fixed, or discrete with at most `max_values` values."""
    if space.encoding != "numeric":
        return bool(space.encoding == "bits")
    low, high, gene_types = space.gene_bounds
    return bool((((gene_types != REAL) & (high - low < max_values)) | (low == high)).all())


class GOMState(NamedTuple):
    is_packed: bool
    low: Constant[np.ndarray]  # Lower bound of each gene. Empty for packed bits, as is `value_counts`.
    value_counts: Constant[np.ndarray]
    learn_address: int  # Called by address, because linking the kernel would compile it again.
    linkage: LinkageModel
    cursors: np.ndarray  # One row per individual: its progress through the current generation.
    active_rows: np.ndarray  # The unfinished individuals. Candidate i belongs to row `active_rows[i]`.
    counters: np.ndarray


@compile_internal_kernel(forceinline=True)
def _locate_gene(state: GOMState, gene: int) -> tuple[np.uint64, np.uint64]:
    """Return the index of the word that holds `gene`, and its bit mask in that word."""
    return (U(gene) >> U(6), U(1) << (U(gene) & U(63))) if state.is_packed else (U(gene), ~U(0))


@compile_internal_kernel(forceinline=True)
def _get_label(state: GOMState, genomes: np.ndarray, row: int, gene: int) -> np.int64:
    """Return a gene's value as a zero-based index into its possible values."""
    word, mask = _locate_gene(state, gene)
    gene_bits = U(genomes[U(row), word] & mask)
    return np.int64(gene_bits != 0) if state.is_packed else np.int64(gene_bits.view(np.float64) - state.low[gene])


@compile_internal_kernel
def _start_traversal(cursor: np.ndarray, stage: int, step_count: int, rng: np.ndarray) -> None:
    """Initialise `cursor` to visit `step_count` indices in a random order that needs no permutation array."""
    stride = 1 + draw_integer(rng, step_count)
    while math.gcd(stride, step_count) > 1:
        stride -= 1
    cursor[STAGE], cursor[REMAINING_STEP_COUNT], cursor[CURRENT_INDEX], cursor[STRIDE] = (
        stage,
        step_count,
        draw_integer(rng, step_count),
        stride,
    )


@compile_kernel(no_cpython_wrapper=True)
def _begin_generation(deme: DemeState, state: GOMState) -> None:
    size, gene_count = len(deme.genomes), len(state.linkage.gene_indices)
    generation = deme.counters[GENERATION]
    if generation == 0:
        shuffle_array(deme.rng, state.linkage.gene_indices)
        stage, step_count = HILL_CLIMBING, gene_count
    else:
        labels = np.zeros((gene_count, min(size, _MAX_LINKAGE_SAMPLE_SIZE)), np.uint8)
        for row in range(labels.shape[1]):
            for gene in range(gene_count):
                labels[gene, row] = _get_label(state, deme.genomes, row, gene)
        stage, step_count = (
            MIXING,
            call_address(state.learn_address, 0, (state.linkage, labels, generation % 2 == 1, deme.rng)),
        )
    best_index = 0
    for row in range(size):
        _start_traversal(state.cursors[row], stage, step_count, deme.rng)
        state.cursors[row, HAS_CHANGED], state.active_rows[row] = 0, row
        if is_better(deme.scores, row, deme.scores, best_index):
            best_index = row
    state.counters[STEP_COUNT], state.counters[ACTIVE_COUNT], state.counters[BEST_INDEX] = step_count, size, best_index


@compile_internal_kernel(forceinline=True)
def _advance_cursor(cursor: np.ndarray, step_count: int) -> int:
    index = cursor[CURRENT_INDEX] + cursor[STRIDE]
    cursor[CURRENT_INDEX], cursor[REMAINING_STEP_COUNT] = (
        index - step_count * (index >= step_count),
        cursor[REMAINING_STEP_COUNT] - 1,
    )
    return cursor[CURRENT_INDEX]


@compile_internal_kernel(forceinline=True)
def _propose_gene_change(deme: DemeState, state: GOMState, row: int, candidate: np.ndarray) -> bool:
    """Change one gene of `candidate`. Return False if the individual's sweep is complete."""
    cursor = state.cursors[U(row)]
    while cursor[REMAINING_STEP_COUNT] or cursor[ATTEMPT_INDEX]:
        index = cursor[CURRENT_INDEX] if cursor[ATTEMPT_INDEX] else _advance_cursor(cursor, state.counters[STEP_COUNT])
        gene = state.linkage.gene_indices[U(index)]
        word, mask = _locate_gene(state, gene)
        if state.is_packed:
            candidate[word] ^= mask
            return True
        alternative_count = state.value_counts[gene] - 1
        if alternative_count:
            attempt, attempt_count = cursor[ATTEMPT_INDEX], min(alternative_count, _MAX_VALUES_TRIED)
            if attempt == 0:
                cursor[ORIGINAL_LABEL] = _get_label(state, deme.genomes, row, gene)
            # Draw one value from each of `attempt_count` equal ranges of the alternatives, so that none repeats.
            start = attempt * alternative_count // attempt_count
            end = (attempt + 1) * alternative_count // attempt_count
            label = (cursor[ORIGINAL_LABEL] + 1 + start + draw_integer(deme.rng, end - start)) % (alternative_count + 1)
            cursor[ATTEMPT_INDEX] = (attempt + 1) % attempt_count
            candidate[word] = np.float64(state.low[gene] + label).view(np.uint64)
            if candidate[word] != deme.genomes[U(row), word]:  # `improve` may already have set this value.
                return True
    return False


@compile_internal_kernel(forceinline=True)
def _propose_subset_copy(deme: DemeState, state: GOMState, row: int, candidate: np.ndarray) -> bool:
    """Copy the next subset from a donor that differs in it. Return False if no subset remains."""
    cursor, size, (_, gene_indices, spans) = state.cursors[U(row)], len(deme.genomes), state.linkage
    while cursor[REMAINING_STEP_COUNT]:
        subset = U(_advance_cursor(cursor, state.counters[STEP_COUNT]))
        is_forced_improvement = cursor[STAGE] == FORCED_IMPROVEMENT
        donor = state.counters[BEST_INDEX] if is_forced_improvement else draw_integer(deme.rng, size)
        for _ in range(1 if is_forced_improvement else min(size, _MAX_DONOR_ATTEMPTS)):
            changed_bits = U(0)
            for index in range(spans[subset, 0], spans[subset, 1]):
                word, mask = _locate_gene(state, gene_indices[U(index)])
                difference = (candidate[word] ^ deme.genomes[U(donor), word]) & mask
                candidate[word] ^= difference
                changed_bits |= difference
            if changed_bits:
                return True
            donor = donor + 1 if donor + 1 < size else 0
    return False


@compile_internal_kernel
def ask(deme: DemeState, state: GOMState) -> int:
    """Write one candidate for each active individual. Every candidate differs from its parent."""
    if not state.counters[ACTIVE_COUNT]:
        _begin_generation(deme, state)
    candidate_count = 0
    for row in state.active_rows[: state.counters[ACTIVE_COUNT]]:
        cursor, candidate = state.cursors[U(row)], deme.candidates[U(candidate_count)]
        copy_row(deme.genomes, row, deme.candidates, candidate_count)
        while cursor[STAGE] != FINISHED:
            is_climbing = cursor[STAGE] == HILL_CLIMBING
            if (
                _propose_gene_change(deme, state, row, candidate)
                if is_climbing
                else _propose_subset_copy(deme, state, row, candidate)
            ):
                state.active_rows[U(candidate_count)] = row
                candidate_count += 1
                break
            if cursor[STAGE] == MIXING and not cursor[HAS_CHANGED]:
                _start_traversal(cursor, np.int64(FORCED_IMPROVEMENT), state.counters[STEP_COUNT], deme.rng)
                continue
            if cursor[STAGE] == FORCED_IMPROVEMENT:  # Forced improvement failed, so copy the best individual.
                copy_row(deme.genomes, state.counters[BEST_INDEX], deme.genomes, row)
                copy_row(deme.scores, state.counters[BEST_INDEX], deme.scores, row)
            cursor[STAGE] = FINISHED
    state.counters[ACTIVE_COUNT] = candidate_count
    return candidate_count


@compile_internal_kernel
def tell(deme: DemeState, state: GOMState) -> bool:
    scores, candidate_scores, counters = deme.scores, deme.candidate_scores, state.counters
    for candidate_index in range(counters[ACTIVE_COUNT]):
        row = state.active_rows[candidate_index]
        cursor = state.cursors[U(row)]
        if is_better(candidate_scores, candidate_index, scores, row):
            if is_better(candidate_scores, candidate_index, scores, counters[BEST_INDEX]):
                counters[BEST_INDEX] = row
            if cursor[STAGE] == FORCED_IMPROVEMENT:
                cursor[STAGE] = FINISHED
            elif cursor[STAGE] == HILL_CLIMBING and row == counters[BEST_INDEX]:
                # The best individual climbs to a local optimum; the others make one sweep.
                cursor[REMAINING_STEP_COUNT] = counters[STEP_COUNT] - 1
        elif cursor[STAGE] == FORCED_IMPROVEMENT or is_better(scores, row, candidate_scores, candidate_index):
            continue
        cursor[HAS_CHANGED] = 1
        copy_row(deme.candidates, candidate_index, deme.genomes, row)
        copy_row(candidate_scores, candidate_index, scores, row)
    if counters[ACTIVE_COUNT]:
        return False
    if has_identical_rows(deme.genomes):
        deme.counters[CONVERGENCE_STATUS] = CONVERGED
    return True
