"""NSGA-II (Deb et al., 2002), with a diversity criterion that also works for many objectives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from raypga.algorithms.base import CUSTOM, ProblemInfo, estimate_population_bytes, estimate_variation_seconds
from raypga.algorithms.operator_choice import (
    OperatorChoice,
    create_operator_choice,
    generate_mixed_offspring,
    move_operator,
    record_children,
)
from raypga.algorithms.profile import AlgorithmProfile
from raypga.algorithms.variation_algorithm import VariationAlgorithm
from raypga.core.deme import (
    CONVERGED,
    CONVERGENCE_STATUS,
    GENERATION,
    LAST_IMPROVED_GENERATION,
    LAST_PROGRESS_GENERATION,
    POPULATION_CHANGED,
    DemeState,
)
from raypga.core.engine import BoundAlgorithm, bind_algorithm
from raypga.core.pareto import RankingKernels, get_ranking_kernels, has_front_advanced, select_survivors
from raypga.core.population import copy_row, is_same_row
from raypga.core.rng import draw_distinct_pair
from raypga.core.state_arrays import Constant, Scratch
from raypga.errors import UsageError
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address
from raypga.operators.variation import Variation, draw_mate_index, get_operator_names, is_mostly_permutation

U = np.uint64
ADAPTIVE = "adaptive"
_MAX_DUPLICATE_GENERATIONS = 1000  # Consecutive generations without a new child after which the deme is converged.

_PROGRESS_CHECK_INTERVAL = 4  # In generations. The result of a check applies until the next check.

# Indices into `NSGA2State.counters`: the number of new children in this generation, the consecutive generations without
# one, the number of rows in `reference_front`, and the result of the last progress check.
NEW_CHILD_COUNT, DUPLICATE_GENERATION_COUNT, REFERENCE_FRONT_SIZE, IS_FRONT_IMPROVING = range(4)


@dataclass(frozen=True, repr=False)
class NSGA2(VariationAlgorithm):
    """The genetic algorithm for several objectives. The best non-dominated fronts of parents and children survive.

    Within a front, the points that lead the others by the most in some objective survive. Unlike crowding distance,
    this also works for more than three objectives.

    Parameters
    ----------
    crossover, mutation
        The name of an operator that applies to the space, or a user-defined function. The default crossover is
        "adaptive", which learns a mixture of operators, unless `crossover_rate` or a user-defined mutation is given.
    crossover_rate, mutation_rate
        The probabilities that a pair is recombined and that a gene mutates. The defaults are those of `GA`.
    """

    crossover: str | Callable[..., Any] | None = None
    crossover_rate: float | None = None
    mutation: str | Callable[..., Any] | None = None
    mutation_rate: float | None = None

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        if problem_info.objective_count == 1:
            raise UsageError("NSGA2 requires several objectives; got objectives=1. Set objectives >= 2, or use GA.")
        has_defaults = self.crossover is None and self.crossover_rate is None and not callable(self.mutation)
        if self.crossover == ADAPTIVE or (has_defaults and self.mutation != CUSTOM):
            return replace(replace(self, crossover=None).resolve_operators(problem_info), crossover=ADAPTIVE)
        return self.resolve_operators(problem_info)

    def get_max_batch_size(self, size: int) -> int:
        return size + size % 2

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        objective_count = problem_info.objective_count

        def estimate_candidate_seconds(size: int) -> float:
            diversity_nanoseconds = 0.3 * objective_count * min(size, 512)
            sorting_nanoseconds = 20 * math.log2(size) if objective_count <= 3 else 3 * size
            return estimate_variation_seconds(problem_info) + (diversity_nanoseconds + sorting_nanoseconds) * 1e-9

        return AlgorithmProfile(
            family="NSGA2",
            estimate_generation_count=lambda size: 100.0 + 20.0 * math.sqrt(problem_info.space.gene_count),
            estimate_candidate_seconds=estimate_candidate_seconds,
            estimate_memory_bytes=lambda size: (
                estimate_population_bytes(problem_info, size) + 32 * size * (objective_count + 4)
            ),
            initial_population_size=100,
            max_population_size=2**16 if objective_count <= 3 else 2**12,  # Sorting is quadratic above three.
            is_divisible=True,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        size, space = len(deme.genomes), problem_info.space
        ranked_rows, ranking_kernels = (
            np.zeros(size, np.int32),
            get_ranking_kernels(2 * size, problem_info.objective_count, is_for_search=True),
        )
        algorithm, choice = self, None
        if self.crossover == ADAPTIVE:
            algorithm = replace(
                self, crossover="uniform" if space.encoding == "bits" else get_operator_names(space)[0][0]
            )
            # The default rate of a permutation is one move in four children.
            mutation_rate = min(1.0, (self.mutation_rate or 0.0) * (4 if is_mostly_permutation(space) else 1))
            choice = create_operator_choice(space, deme, mutation_rate)
        state = NSGA2State(
            variation=algorithm.bind_variation(problem_info, deme),
            choice=choice,
            select_address=get_kernel_address(select_survivors, deme.scores, ranked_rows, ranking_kernels, False),
            ranking_kernels=ranking_kernels,
            progress_test_address=get_kernel_address(has_front_advanced, deme.scores, deme.scores),
            ranked_rows=ranked_rows,
            parents=np.zeros(2 * size, np.int32),
            reference_front=np.zeros_like(deme.scores),
            counters=np.zeros(IS_FRONT_IMPROVING + 1, np.int64),
        )
        stagnation_limit = 60 + 4 * math.isqrt(problem_info.space.gene_count)
        return bind_algorithm(
            ask, tell, deme, state, stagnation_limit=stagnation_limit, should_reevaluate=problem_info.is_noisy
        )


class NSGA2State(NamedTuple):
    variation: Constant[Variation]
    choice: OperatorChoice | None
    select_address: int  # These kernels are called by address, because linking would compile them again.
    ranking_kernels: RankingKernels
    progress_test_address: int
    ranked_rows: np.ndarray  # Best first.
    parents: Scratch[np.ndarray]  # Two for each child.
    reference_front: np.ndarray  # The scores of the first front at its last improvement.
    counters: np.ndarray


@compile_internal_kernel
def ask(deme: DemeState, state: NSGA2State) -> int:
    """Generate offspring from the winners of binary tournaments, and discard those that equal a parent."""
    genomes, candidates, parents, variation = deme.genomes, deme.candidates, state.parents, state.variation
    size = len(genomes)
    if deme.counters[POPULATION_CHANGED]:
        deme.counters[POPULATION_CHANGED] = 0
        call_address(state.select_address, 0, (deme.scores, state.ranked_rows, state.ranking_kernels, False))
    for parent in range(len(parents)):
        parents[parent] = state.ranked_rows[U(draw_distinct_pair(deme.rng, size)[0])]
    generate_mixed_offspring(state.choice, variation, deme, parents)
    new_count = 0
    for child in range(size):
        parent_a, parent_b = parents[2 * child], parents[2 * child + 1]
        mate = draw_mate_index(variation, parent_b, deme.rng)
        is_duplicate = is_same_row(candidates, child, genomes, parent_a) or is_same_row(
            candidates, child, genomes, parent_b
        )
        if mate >= 0 or variation.has_custom_mutation or not is_duplicate:
            if new_count < child:
                copy_row(candidates, child, candidates, new_count)
                move_operator(state.choice, child, new_count)
            deme.mate_indices[new_count] = mate
            new_count += 1
    state.counters[NEW_CHILD_COUNT] = new_count
    return new_count


@compile_internal_kernel
def _replace_with_survivors(
    deme: DemeState, state: NSGA2State, pooled_scores: np.ndarray, is_survivor: np.ndarray
) -> int:
    """Overwrite the eliminated individuals with the surviving children, and return the size of the first front."""
    ranked_rows, new_count = state.ranked_rows, state.counters[NEW_CHILD_COUNT]
    for child in range(new_count):  # Children come first and win ties, so the deme can drift across plateaus.
        copy_row(deme.candidate_scores, child, pooled_scores, child)
    for member_row in range(len(ranked_rows)):
        copy_row(deme.scores, member_row, pooled_scores, new_count + member_row)
    front_size = call_address(state.select_address, 0, (pooled_scores, ranked_rows, state.ranking_kernels, False))
    for row in ranked_rows:
        is_survivor[U(row)] = 1
    record_children(state.choice, is_survivor[:new_count])
    free_row = 0
    for index, row in enumerate(ranked_rows):
        if row >= new_count:
            ranked_rows[index] = row - new_count
            continue
        while is_survivor[U(new_count + free_row)]:
            free_row += 1
        copy_row(deme.candidates, row, deme.genomes, free_row)
        copy_row(pooled_scores, row, deme.scores, free_row)
        ranked_rows[index], free_row = free_row, free_row + 1
    return front_size


@compile_kernel(no_cpython_wrapper=True)
def tell(deme: DemeState, state: NSGA2State) -> bool:
    deme_counters, counters = deme.counters, state.counters
    counters[DUPLICATE_GENERATION_COUNT] = 0 if counters[NEW_CHILD_COUNT] else counters[DUPLICATE_GENERATION_COUNT] + 1
    if counters[DUPLICATE_GENERATION_COUNT] >= _MAX_DUPLICATE_GENERATIONS:
        deme_counters[CONVERGENCE_STATUS] = CONVERGED
    pooled_scores = np.zeros((counters[NEW_CHILD_COUNT] + len(deme.scores), deme.scores.shape[1]), np.float64)
    front_size = _replace_with_survivors(deme, state, pooled_scores, np.zeros(len(pooled_scores), np.int32))
    if deme_counters[GENERATION] % _PROGRESS_CHECK_INTERVAL == 0:
        front = pooled_scores[:front_size]
        for index in range(front_size):
            copy_row(deme.scores, state.ranked_rows[index], front, index)
        counters[IS_FRONT_IMPROVING] = call_address(
            state.progress_test_address, True, (state.reference_front[: counters[REFERENCE_FRONT_SIZE]], front)
        )
        if counters[IS_FRONT_IMPROVING]:
            counters[REFERENCE_FRONT_SIZE] = front_size
            for index in range(front_size):
                copy_row(front, index, state.reference_front, index)
    if counters[IS_FRONT_IMPROVING]:
        deme_counters[LAST_IMPROVED_GENERATION] = deme_counters[LAST_PROGRESS_GENERATION] = (
            deme_counters[GENERATION] + 1
        )
    return True
