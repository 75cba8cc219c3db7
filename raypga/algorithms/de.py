"""Self-adaptive differential evolution: SHADE, by Tanabe and Fukunaga (2013)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from raypga.algorithms.base import Algorithm, ProblemInfo, estimate_population_bytes
from raypga.algorithms.convergence import (
    GENE_BLOCK_SIZE,
    NORMAL_QUANTILES,
    compute_gene_units,
    compute_resolution,
    get_gene_bounds,
    is_close,
    is_range_negligible,
)
from raypga.algorithms.profile import AlgorithmProfile
from raypga.core.deme import ACTIVE, CONVERGED, CONVERGENCE_STATUS, GENERATION, STAGNATED, DemeState
from raypga.core.engine import BoundAlgorithm, bind_algorithm
from raypga.core.rng import draw_integer, draw_uniform, draw_word, load_rng_state, scale_to_integer, store_rng_state
from raypga.core.scores import is_better
from raypga.core.state_arrays import Constant, PerBatch, Scratch
from raypga.jit.decorators import compile_internal_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address
from raypga.spaces.numeric import CATEGORICAL, REAL, GeneBounds, clip_and_round
from raypga.validation import check_number

U = np.uint64

_MEMORY_SIZE = 8
_PBEST_GROUP_SIZE = 10
_WEIGHT, _RATE = 0, 1  # Columns of `memory` and `sampled_parameters`.
_PBEST, _MINUEND, _SUBTRAHEND, _FORCED_GENE = range(4)  # Columns of `donor_indices`.
_MUTATION_PROBABILITY = 0.1
_MIN_WEIGHT = 0.05
_MAX_GAIN = 1e290  # Keeps sums of gains finite.

# A candidate's parameters are sampled around a row of `memory`: the crossover rate from a normal distribution and the
# weight from a Cauchy distribution.
_PARAMETER_SCALE = 0.1
_CAUCHY_QUANTILES = np.tan(np.pi * ((np.arange(1024) + 0.5) / 1024 - 0.5)).astype(np.float32)


@dataclass(frozen=True, repr=False)
class DE(Algorithm):
    """Differential evolution (current-to-pbest/1/bin with an archive) with self-adaptive parameters.

    Integers are rounded stochastically, so that steps below 1 still have an effect. Categorical values are copied from
    a donor, never averaged.

    Parameters
    ----------
    weight
        F, the scale factor of the difference vectors. Default: adapted from successful candidates.
    crossover_rate
        CR, the probability that a gene comes from the mutant. Default: adapted from successful candidates.
    """

    weight: float | None = None
    crossover_rate: float | None = None

    def __post_init__(self) -> None:
        if self.weight is not None:
            object.__setattr__(self, "weight", check_number("weight", self.weight, 0, 2, inclusive=False))
        if self.crossover_rate is not None:
            rate = check_number("crossover_rate", self.crossover_rate, 0, 1)
            object.__setattr__(self, "crossover_rate", rate)

    def resolve_defaults(self, problem_info: ProblemInfo) -> Self:
        self.require_one_objective(problem_info)
        get_gene_bounds(self, problem_info)
        return self

    def create_profile(self, problem_info: ProblemInfo) -> AlgorithmProfile:
        gene_count = problem_info.space.gene_count
        discrete_gene_count = np.count_nonzero(get_gene_bounds(self, problem_info).gene_types != REAL)
        # With constraints, every value of an integer gene can be a local optimum.
        size_factor = 2 if problem_info.is_constrained and discrete_gene_count else 1
        return AlgorithmProfile(
            family="DE",
            estimate_generation_count=lambda size: 60.0 + 30.0 * gene_count,
            estimate_candidate_seconds=lambda size: (18 + 0.5 * gene_count + 5 * discrete_gene_count) * 1e-9,
            estimate_memory_bytes=lambda size: estimate_population_bytes(problem_info, size),
            min_population_size=4,
            initial_population_size=min((16 + 4 * math.isqrt(4 * gene_count)) * size_factor, 96),
            max_population_size=2**13,
            is_divisible=True,
        )

    def create_state(self, problem_info: ProblemInfo, deme: DemeState) -> BoundAlgorithm:
        size, gene_count = deme.genomes.shape
        bounds = get_gene_bounds(self, problem_info)
        state = DEState(
            bounds=bounds,
            units=compute_gene_units(bounds),
            fixed_weight=-1.0 if self.weight is None else self.weight,
            fixed_rate=-1.0 if self.crossover_rate is None else self.crossover_rate,
            incumbent_value=problem_info.incumbent_value,
            check_interval=30 + 8 * gene_count + size // 2,
            repair_address=0,
            archive=deme.genomes.view(np.float64).copy(),
            memory=np.full((_MEMORY_SIZE, 2), 0.5),
            reference_score=np.full((1, 2), np.inf),
            sampled_parameters=np.zeros((size, 2)),
            donor_indices=np.zeros((size, 4), np.uint32),
            selected_rows=np.zeros(size, np.int64),
            random_bytes=np.zeros((gene_count + 4 * size) // 8 + 1, np.uint64),
        )
        if (bounds.gene_types != REAL).any():
            state = state._replace(repair_address=get_kernel_address(_repair_discrete_genes, deme, state))
        return bind_algorithm(
            ask,
            tell,
            deme,
            state,
            stagnation_limit=50 + 10 * min(gene_count, 50),
            should_reevaluate=problem_info.is_noisy,
        )


class DEState(NamedTuple):
    """The state of DE. The mutant of x is `x + weight * ((pbest - x) + (minuend - subtrahend))`."""

    bounds: Constant[GeneBounds]
    units: Constant[np.ndarray]
    fixed_weight: float  # Negative if the parameter is adapted; likewise `fixed_rate`.
    fixed_rate: float
    incumbent_value: float
    check_interval: int  # Generations between two comparisons with `reference_score`.
    repair_address: int  # Of `_repair_discrete_genes`, or 0 if all genes are real.
    archive: np.ndarray  # The parent that each individual last replaced. It diversifies the difference vectors.
    memory: np.ndarray  # Mean successful weight and crossover rate of recent generations.
    reference_score: np.ndarray  # The best score at the start of the current check interval.
    sampled_parameters: PerBatch[np.ndarray]  # Weight and crossover rate of each candidate in the open batch.
    donor_indices: Scratch[np.ndarray]  # Per candidate: three donors, and the gene that is forced from the mutant.
    selected_rows: Scratch[np.ndarray]  # The pbest rows in `ask`; the successful candidates in `tell`.
    random_bytes: Scratch[np.ndarray]  # For crossover. Candidate i reads one byte per gene, starting at byte 4 * i.


@compile_internal_kernel
def ask(deme: DemeState, state: DEState) -> int:
    size, gene_count = deme.genomes.shape
    _sample_parameters(deme, state, _select_pbest_rows(deme.scores, state.selected_rows))
    for start in range(0, gene_count, GENE_BLOCK_SIZE):
        _write_candidates(deme, state, U(start), U(min(start + GENE_BLOCK_SIZE, gene_count)))
    if state.repair_address:
        call_address(state.repair_address, None, (deme, state))
    return size


@compile_internal_kernel(inline="always")
def _write_candidates(deme: DemeState, state: DEState, start: np.uint64, end: np.uint64) -> None:
    """Write the genes from `start` up to `end` of every candidate."""
    genomes, candidates = deme.genomes.view(np.float64), deme.candidates.view(np.float64)
    low, high, random_bytes = state.bounds.low, state.bounds.high, state.random_bytes.view(np.uint8)
    for row in range(len(genomes)):
        donors = state.donor_indices[row]
        weight = state.sampled_parameters[row, _WEIGHT]
        threshold = int(256.0 * state.sampled_parameters[row, _RATE])
        parent, pbest, minuend = genomes[row], genomes[donors[_PBEST]], genomes[donors[_MINUEND]]
        is_archived = donors[_SUBTRAHEND] & 1
        subtrahend = (state.archive if is_archived else genomes)[U(donors[_SUBTRAHEND] >> 1)]
        candidate, forced_gene = candidates[row], donors[_FORCED_GENE]
        for gene in range(start, end):
            x = parent[gene]
            value = x + weight * ((pbest[gene] - x) + (minuend[gene] - subtrahend[gene]))
            clipped = min(max(value, low[gene]), high[gene])
            value = value if value == clipped else 0.5 * (x + clipped)
            candidate[gene] = value if (random_bytes[U(4 * row) + gene] < threshold) | (gene == forced_gene) else x


@compile_internal_kernel(inline="always")
def _select_pbest_rows(scores: np.ndarray, pbest_rows: np.ndarray) -> int:
    """Store the best row of each interleaved group, and return the group count.

    This approximates the best tenth of the population without a sort.
    """
    group_count = max(2, len(scores) // _PBEST_GROUP_SIZE)
    for group in range(group_count):
        pbest_rows[group] = group
    group = 0
    # Interleaving removes the data dependency between consecutive comparisons.
    for row in range(group_count, len(scores)):
        best_index = pbest_rows[U(group)]
        pbest_rows[U(group)] = best_index + (row - best_index) * is_better(scores, row, scores, best_index)
        group = group + 1 if group + 1 < group_count else 0
    return group_count


@compile_internal_kernel(inline="always")
def _sample_parameters(deme: DemeState, state: DEState, pbest_count: int) -> None:
    size, gene_count = deme.genomes.shape
    word, rng_state = draw_word(load_rng_state(deme.rng))
    pbest_index = scale_to_integer(word, pbest_count)
    for row in range(size):
        word, rng_state = draw_word(rng_state)
        memory = state.memory[word % U(_MEMORY_SIZE)]
        weight = memory[_WEIGHT] + _PARAMETER_SCALE * _CAUCHY_QUANTILES[(word >> U(8)) & U(1023)]
        weight = min(weight, 1.0) if weight > _MIN_WEIGHT else memory[_WEIGHT]
        rate = min(max(memory[_RATE] + _PARAMETER_SCALE * NORMAL_QUANTILES[(word >> U(20)) & U(4095)], 0.0), 1.0)
        state.sampled_parameters[row, _WEIGHT] = weight if state.fixed_weight < 0.0 else state.fixed_weight
        state.sampled_parameters[row, _RATE] = rate if state.fixed_rate < 0.0 else state.fixed_rate
        state.donor_indices[row, _FORCED_GENE] = scale_to_integer(word >> U(32), gene_count)
        pbest_index = pbest_index + 1 if pbest_index + 1 < pbest_count else 0
        state.donor_indices[row, _PBEST] = state.selected_rows[U(pbest_index)]
        word, rng_state = draw_word(rng_state)
        minuend_row = scale_to_integer(word >> U(32), size - 1)
        minuend_row += minuend_row >= row
        subtrahend_code = scale_to_integer(word, 2 * size - 1)  # 2 * row, plus 1 if the row is in the archive.
        state.donor_indices[row, _MINUEND] = minuend_row
        state.donor_indices[row, _SUBTRAHEND] = subtrahend_code + (subtrahend_code >= 2 * minuend_row)
    for index in range(len(state.random_bytes)):
        state.random_bytes[index], rng_state = draw_word(rng_state)
    store_rng_state(rng_state, deme.rng)


@compile_internal_kernel
def _repair_discrete_genes(deme: DemeState, state: DEState) -> None:
    """Make the candidates' integer and categorical genes valid, and mutate a candidate that equals its parent."""
    genomes, bounds, rng = deme.genomes.view(np.float64), state.bounds, deme.rng
    for row in range(len(genomes)):
        parent, candidate, donors = genomes[row], deme.candidates.view(np.float64)[row], state.donor_indices[row]
        has_changed = False
        for gene in range(len(parent)):
            if bounds.gene_types[gene] != REAL and candidate[gene] != parent[gene]:
                uniform_value = draw_uniform(rng)
                if bounds.gene_types[gene] == CATEGORICAL:
                    candidate[gene] = genomes[donors[_PBEST if uniform_value < 0.5 else _MINUEND], gene]
                else:
                    candidate[gene] = clip_and_round(bounds, gene, candidate[gene] + uniform_value - 0.5)
            has_changed |= candidate[gene] != parent[gene]
        # Difference vectors cannot restore a value that no individual has, so mutate with a small probability.
        if not has_changed or (
            bounds.gene_types[donors[_FORCED_GENE]] != REAL and draw_uniform(rng) < _MUTATION_PROBABILITY
        ):
            _mutate_discrete_gene(bounds, parent, candidate, np.int64(donors[_FORCED_GENE]), rng)


@compile_internal_kernel(inline="always")
def _mutate_discrete_gene(
    bounds: GeneBounds, parent: np.ndarray, candidate: np.ndarray, start_gene: int, rng: np.ndarray
) -> None:
    """Mutate the first non-fixed discrete gene from `start_gene` on: to another category, or an integer by 1."""
    for offset in range(len(parent)):
        gene = (start_gene + offset) % len(parent)
        low, high = bounds.low[gene], bounds.high[gene]
        if bounds.gene_types[gene] != REAL and low < high:
            if bounds.gene_types[gene] == CATEGORICAL:
                category = low + draw_integer(rng, int(high - low))
                candidate[gene] = category + (category >= parent[gene])
            else:
                should_increment = parent[gene] == low or (parent[gene] < high and draw_uniform(rng) < 0.5)
                candidate[gene] = parent[gene] + (1.0 if should_increment else -1.0)
            break


@compile_internal_kernel
def tell(deme: DemeState, state: DEState) -> bool:
    scores, candidate_scores, counters = deme.scores, deme.candidate_scores, deme.counters
    genomes, candidates = deme.genomes.view(np.float64), deme.candidates.view(np.float64)
    size, gene_count = genomes.shape
    winner_count = 0
    for row in range(size):  # A candidate wins a tie, so that the population can drift across a plateau.
        state.selected_rows[U(winner_count)] = row
        winner_count += not is_better(scores, row, candidate_scores, row)
    gain_sum = rate_sum = weight_sum = squared_weight_sum = 0.0
    for index in range(winner_count):
        winner = U(state.selected_rows[index])
        column = U(scores[winner, 0] == candidate_scores[winner, 0])
        gain = scores[winner, column] - candidate_scores[winner, column]
        if gain < _MAX_GAIN:
            weight = state.sampled_parameters[winner, _WEIGHT]
            gain_sum += gain
            rate_sum += gain * state.sampled_parameters[winner, _RATE]
            weight_sum += gain * weight
            squared_weight_sum += gain * weight * weight
        for gene in range(gene_count):
            state.archive[winner, gene], genomes[winner, gene] = genomes[winner, gene], candidates[winner, gene]
        scores[winner, 0], scores[winner, 1] = candidate_scores[winner, 0], candidate_scores[winner, 1]
    if squared_weight_sum > 0.0:
        memory = state.memory[counters[GENERATION] % _MEMORY_SIZE]
        # The Lehmer mean favours large weights, which succeed less often but delay premature convergence.
        memory[_WEIGHT], memory[_RATE] = squared_weight_sum / weight_sum, rate_sum / gain_sum
    counters[CONVERGENCE_STATUS] = _get_convergence_status(genomes, scores, state.units, state.incumbent_value)
    if state.incumbent_value < np.inf and counters[GENERATION] % state.check_interval == state.check_interval - 1:
        # Mark the deme stagnated if fewer than half of its individuals beat the best score of `check_interval`
        # generations ago. Individuals in separate basins never converge, and would use the budget of later rounds.
        improved_count = 0
        for row in range(size):
            improved_count += is_better(scores, row, state.reference_score, np.int64(0))
        if 2 * improved_count < size:
            counters[CONVERGENCE_STATUS] = max(counters[CONVERGENCE_STATUS], STAGNATED)
        state.reference_score[0, 0], state.reference_score[0, 1] = deme.best_score[0, 0], deme.best_score[0, 1]
    return True


@compile_internal_kernel(inline="always")
def _get_convergence_status(genomes: np.ndarray, scores: np.ndarray, units: np.ndarray, incumbent_value: float) -> int:
    is_identical = True
    for row in range(1, len(genomes)):
        for gene in range(genomes.shape[1]):
            distance = abs(genomes[row, gene] - genomes[0, gene])
            if distance > compute_resolution(genomes[0, gene], units[gene]):
                return STAGNATED if _is_score_range_negligible(scores, incumbent_value) else ACTIVE
            is_identical &= distance == 0.0
    return CONVERGED if is_identical else STAGNATED


@compile_internal_kernel(inline="always")
def _is_score_range_negligible(scores: np.ndarray, incumbent_value: float) -> bool:
    min_value = max_value = scores[0, 1]
    for row in range(1, len(scores)):
        min_value, max_value = min(min_value, scores[row, 1]), max(max_value, scores[row, 1])
        if not (is_close(scores[row, 0], scores[0, 0]) and is_range_negligible(min_value, max_value, incumbent_value)):
            return False
    return True
