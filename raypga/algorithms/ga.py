"""The generational genetic algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from raypga.algorithms.base import ProblemInfo, estimate_population_bytes
from raypga.algorithms.profile import AlgorithmProfile
from raypga.algorithms.variation_algorithm import VariationAlgorithm
from raypga.core.deme import CONVERGED, CONVERGENCE_STATUS, NO_OPERATORS, DemeState, accept_candidates
from raypga.core.engine import BoundAlgorithm, bind_algorithm
from raypga.core.population import copy_row, has_identical_rows
from raypga.core.state_arrays import Constant, Scratch
from raypga.jit.decorators import compile_internal_kernel
from raypga.jit.intrinsics import count_trailing_zeros
from raypga.operators.selection import select_best_rows, select_by_tournament
from raypga.operators.variation import Variation, draw_mate_index, generate_offspring
from raypga.validation import check_integer

U = np.uint64


@dataclass(frozen=True, repr=False)
class GA(VariationAlgorithm):
    """A generational GA with tournaments without replacement.

    Parameters
    ----------
    tournament
        The number of individuals in each tournament.
    crossover, mutation
        The name of an operator that applies to the space, or a user-defined function.
    crossover_rate
        The probability that a pair is recombined. Default: 1, or 0.4 for a permutation's built-in crossovers.
    mutation_rate
        The probability per gene. Default: one gene per child; for a permutation, one move per four children.
    elite
        The number of best individuals that survive unchanged. Default: 1, or 0 without mutation.
    """

    tournament: int = 2
    crossover: str | Callable[..., Any] | None = None
    crossover_rate: float | None = None
    mutation_rate: float | None = None
    elite: int | None = None
    mutation: str | Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("tournament", self.tournament)
        check_integer("elite", self.elite or 0, min_value=0)

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        resolved = self.resolve_operators(problem_info)
        elite = resolved.has_mutation() if self.elite is None else self.elite
        return replace(resolved, tournament=int(self.tournament), elite=int(elite))

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        space, has_mutation = problem_info.space, self.has_mutation()
        sqrt_gene_count = math.sqrt(space.gene_count)
        generation_count = 40 + 14 * sqrt_gene_count if has_mutation else 5 + 5 * sqrt_gene_count
        word_nanoseconds = {"bits": 2, "numeric": 4, "permutation": 6}[space.encoding]
        return AlgorithmProfile(
            family="GA",
            estimate_generation_count=lambda size: generation_count,
            estimate_candidate_seconds=lambda size: (10 + word_nanoseconds * space.word_count) * 1e-9,
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size),
            min_population_size=max(2, self.tournament, (self.elite or 0) + 1),
            evaluated_fraction=self._estimate_evaluated_fraction(problem_info),
            is_divisible=True,
            can_fully_converge=not has_mutation,
        )

    def _estimate_evaluated_fraction(self, problem_info: ProblemInfo) -> float:
        if problem_info.is_noisy or problem_info.has_custom_operators:
            return 1.0
        recombined_fraction = (self.crossover_rate or 0.0) * (0.85 if self.crossover == "uniform" else 0.68)
        return max(
            0.05, 1 - (1 - recombined_fraction) * math.exp(-(self.mutation_rate or 0.0) * problem_info.space.gene_count)
        )

    def get_max_batch_size(self, size: int) -> int:
        return size + size % 2

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        size, elite_count = len(deme.genomes), self.elite or 0
        state = GAState(
            variation=self.bind_variation(problem_info, deme),
            tournament_size=self.tournament,
            can_reuse_scores=not problem_info.is_noisy,
            can_converge=not self.has_mutation(),
            entrants=np.arange(size, dtype=np.int32),
            parents=np.zeros(self.get_max_batch_size(size - elite_count), np.int32),
            elites=np.zeros(elite_count, np.int32),
        )
        # Without mutation the deme converges by itself; the limit only ends genetic drift among equal scores.
        stagnation_limit = 20 + 2 * math.isqrt(problem_info.space.gene_count)
        return bind_algorithm(
            ask, tell, deme, state, stagnation_limit=stagnation_limit if self.has_mutation() else 8 * stagnation_limit
        )


class GAState(NamedTuple):
    variation: Constant[Variation]
    tournament_size: int
    can_reuse_scores: bool
    can_converge: bool
    entrants: np.ndarray  # A permutation of the rows. Each selection shuffles it in place.
    parents: Scratch[np.ndarray]  # Rows of the selected parents, in consecutive pairs.
    elites: Scratch[np.ndarray]  # Rows of the elites.


@compile_internal_kernel
def ask(deme: DemeState, state: GAState) -> int:
    """Write new genomes to the first candidate rows, and duplicates of a parent after them with its score."""
    genomes, scores, candidates, candidate_scores = deme.genomes, deme.scores, deme.candidates, deme.candidate_scores
    parents, variation = state.parents, state.variation
    select_by_tournament(scores, state.tournament_size, state.entrants, parents, deme.rng)
    generate_offspring(variation, genomes, parents, candidates[: len(parents)], deme.rng)
    offspring_count, word_count = len(genomes) - len(state.elites), genomes.shape[1]
    if variation.custom_crossover_rate > 0 or variation.has_custom_mutation or not state.can_reuse_scores:
        # Noisy scores cannot be reused, and user-defined operators change the children later.
        new_count = offspring_count
        for child in range(offspring_count):
            deme.mate_indices[child] = draw_mate_index(variation, parents[child ^ 1], deme.rng)
    elif word_count == 1:  # A constant word count lets the compiler unroll the loops.
        new_count = _move_duplicates_to_end(deme, parents, offspring_count, np.int64(1))
    elif word_count == 2:
        new_count = _move_duplicates_to_end(deme, parents, offspring_count, np.int64(2))
    else:
        new_count = _move_duplicates_to_end(deme, parents, offspring_count, word_count)
    select_best_rows(scores, state.elites)
    for index in range(len(state.elites)):
        copy_row(genomes, state.elites[index], candidates, offspring_count + index)
        copy_row(scores, state.elites[index], candidate_scores, offspring_count + index)
        deme.mate_indices[offspring_count + index] = NO_OPERATORS
    return new_count if state.can_reuse_scores else len(genomes)


@compile_internal_kernel(forceinline=True)
def _move_duplicates_to_end(deme: DemeState, parents: np.ndarray, offspring_count: int, word_count: int) -> int:
    """Move the children that equal a parent behind the others, and return the number of new children."""
    genomes, candidates = deme.genomes.flat, deme.candidates.flat
    scores, candidate_scores = deme.scores.flat, deme.candidate_scores.flat
    duplicate_start = offspring_count
    for block_start in range((offspring_count - 1) // 64 * 64, -1, -64):
        # Duplicates are unpredictable, so collect them in a bit mask without a branch.
        duplicate_mask, block_end = U(0), min(block_start + 64, len(parents))
        for pair in range(block_start // 2, block_end // 2):
            parent_a, parent_b = np.int64(parents[U(2 * pair)]), np.int64(parents[U(2 * pair + 1)])
            for child in (2 * pair, 2 * pair + 1):
                equals_a = _is_equal_row(candidates, child, genomes, parent_a, word_count)
                equals_b = _is_equal_row(candidates, child, genomes, parent_b, word_count)
                duplicate_mask += duplicate_mask + U(equals_a | equals_b)
        duplicate_mask &= ~U(block_end > offspring_count)  # If `offspring_count` is odd, the last child is unused.
        while duplicate_mask:
            child = block_end - 1 - count_trailing_zeros(duplicate_mask)
            duplicate_start, duplicate_mask = duplicate_start - 1, duplicate_mask & (duplicate_mask - U(1))
            equals_own_parent = _is_equal_row(candidates, child, genomes, np.int64(parents[U(child)]), word_count)
            source_row = np.int64(parents[U(child ^ (not equals_own_parent))])
            for word in range(word_count):
                candidates[child * word_count + word] = candidates[duplicate_start * word_count + word]
                candidates[duplicate_start * word_count + word] = genomes[source_row * word_count + word]
            candidate_scores[2 * duplicate_start], candidate_scores[2 * duplicate_start + 1] = (
                scores[2 * source_row],
                scores[2 * source_row + 1],
            )
    return duplicate_start


@compile_internal_kernel(forceinline=True)
def _is_equal_row(genomes: Any, row: int, other_genomes: Any, other_row: int, word_count: int) -> bool:
    difference = U(0)
    for word in range(word_count):
        difference |= genomes[row * word_count + word] ^ other_genomes[other_row * word_count + word]
    return difference == 0


@compile_internal_kernel
def tell(deme: DemeState, state: GAState) -> bool:
    accept_candidates(deme)
    if state.can_converge and has_identical_rows(deme.genomes):
        deme.counters[CONVERGENCE_STATUS] = CONVERGED
    return True
