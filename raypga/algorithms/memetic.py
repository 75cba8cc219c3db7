"""A genetic algorithm for individuals that a local search has optimised."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from raypga.algorithms.base import ProblemInfo, estimate_population_bytes, estimate_variation_seconds
from raypga.algorithms.profile import AlgorithmProfile
from raypga.algorithms.variation_algorithm import VariationAlgorithm
from raypga.core.deme import ACTIVE, CONVERGENCE_STATUS, POPULATION_CHANGED, STAGNATED, DemeState
from raypga.core.engine import BoundAlgorithm, bind_algorithm
from raypga.core.population import copy_row, is_same_row
from raypga.core.rng import shuffle_array
from raypga.core.scores import is_better
from raypga.core.state_arrays import Constant, Scratch
from raypga.jit.decorators import compile_kernel
from raypga.operators.variation import Variation, draw_mate_index, generate_offspring
from raypga.validation import check_integer

# A deme is stagnated after this many consecutive candidates, in at least three generations, beat no parent.
_MAX_UNSUCCESSFUL_CANDIDATES = 200


@dataclass(frozen=True, repr=False)
class Memetic(VariationAlgorithm):
    """Each individual mates with a random other. The child replaces it unless the child is worse or a duplicate.

    No individual can take over the population, so a small population stays diverse. This is efficient for expensive
    candidates, such as those that the problem's `improve` optimises.

    Parameters
    ----------
    crossover, mutation
        The name of an operator that applies to the space, or a user-defined function. The crossover's first
        argument is the parent that the child may replace.
    crossover_rate
        The probability that a child is recombined. Default: 1, or 0.4 for a permutation's built-in crossovers.
    mutation_rate
        The probability per gene. Default: one gene per child; for a permutation, one move per four children.
    population
        The population size of the first round. Later rounds double it.
    """

    crossover: str | Callable[..., Any] | None = None
    crossover_rate: float | None = None
    mutation: str | Callable[..., Any] | None = None
    mutation_rate: float | None = None
    population: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("population", self.population, min_value=2)

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        return replace(self.resolve_operators(problem_info), population=int(self.population))

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        return AlgorithmProfile(
            family="Memetic",
            estimate_generation_count=lambda size: 20.0 + 1.5 * math.sqrt(problem_info.space.gene_count),
            estimate_candidate_seconds=lambda size: estimate_variation_seconds(problem_info),
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size),
            initial_population_size=self.population,
            max_population_size=max(self.population, 2**13),  # The duplicate check is quadratic in the size.
            is_divisible=True,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        size = len(deme.genomes)
        state = MemeticState(
            variation=self.bind_variation(problem_info, deme),
            max_unimproved_generations=max(3, _MAX_UNSUCCESSFUL_CANDIDATES // size),
            unimproved_generation_count=np.zeros(1, np.int64),
            mating_order=np.arange(size, dtype=np.int32),
            parents=np.zeros(2 * size, np.int32),
        )
        stagnation_limit = 20 + math.isqrt(problem_info.space.gene_count) // 2
        return bind_algorithm(
            ask, tell, deme, state, stagnation_limit=stagnation_limit, should_reevaluate=problem_info.is_noisy
        )


class MemeticState(NamedTuple):
    variation: Constant[Variation]
    max_unimproved_generations: int
    unimproved_generation_count: np.ndarray  # One element: generations since a child last beat its parent.
    mating_order: np.ndarray  # Candidate i is the child of row `mating_order[i]`.
    parents: Scratch[np.ndarray]


@compile_kernel
def ask(deme: DemeState, state: MemeticState) -> int:
    """Shuffle the individuals into a ring, and mate each with its predecessor."""
    mating_order, size = state.mating_order, len(state.mating_order)
    shuffle_array(deme.rng, mating_order)
    for child in range(size):
        state.parents[2 * child], state.parents[2 * child + 1] = mating_order[child], mating_order[child - 1]
        deme.mate_indices[child] = draw_mate_index(state.variation, mating_order[child - 1], deme.rng)
    generate_offspring(state.variation, deme.genomes, state.parents, deme.candidates, deme.rng)
    return size


@compile_kernel
def tell(deme: DemeState, state: MemeticState) -> bool:
    genomes, scores, candidates, candidate_scores = deme.genomes, deme.scores, deme.candidates, deme.candidate_scores
    state.unimproved_generation_count[0] = (
        0 if deme.counters[POPULATION_CHANGED] else state.unimproved_generation_count[0] + 1
    )
    for child in range(len(genomes)):
        parent = state.mating_order[child]
        if is_better(scores, parent, candidate_scores, child) or is_same_row(genomes, parent, candidates, child):
            continue
        for row in range(len(genomes)):
            if scores[row, 1] == candidate_scores[child, 1] and is_same_row(genomes, row, candidates, child):
                break
        else:
            if is_better(candidate_scores, child, scores, parent):
                state.unimproved_generation_count[0] = 0
            copy_row(candidates, child, genomes, parent)
            copy_row(candidate_scores, child, scores, parent)
    deme.counters[POPULATION_CHANGED] = 0
    deme.counters[CONVERGENCE_STATUS] = (
        STAGNATED if state.unimproved_generation_count[0] >= state.max_unimproved_generations else ACTIVE
    )
    return True
