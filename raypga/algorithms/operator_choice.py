"""The choice among variation operators for several objectives, by the rate at which their children survive."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from raypga.core.deme import GENERATION, DemeState
from raypga.core.population import copy_row
from raypga.core.rng import draw_integer, draw_uniform
from raypga.core.state_arrays import Constant, PerBatch, Scratch
from raypga.jit.decorators import compile_internal_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address
from raypga.jit.intrinsics import replace_mutation_rate
from raypga.operators.differential import FULL_STEP, apply_differential_step, create_ordinal_gene_table
from raypga.operators.variation import Variation, generate_offspring
from raypga.spaces import Space

U = np.uint64
# The operators. Those from DIFFERENTIAL on are the steps of `operators.differential`.
CROSSOVER, NEIGHBOUR_CROSSOVER, MUTATION, DIFFERENTIAL = range(4)
_ORDINAL_PRIORS = (4.0, 1.0, 1.0, 2.0, 1.0, 0.3)
_NOMINAL_PRIORS = (1.0, 2.0, 1.0)
_MIN_WEIGHT = 0.1  # Relative to that of an operator with the mean survival rate and the same prior.
_PRIOR_SURVIVOR_COUNT = 2.0
_DECAY = 0.93  # Of the counts, in each generation.
_NEIGHBOUR_TOURNAMENT_SIZE = 8
# While no point is feasible, selection sees only the violation, and operators that stay near a parent would collapse
# the population. They are phased in over this many generations.
_INFEASIBLE_GENERATION_COUNT = 100

PRIOR, CHILD_COUNT, SURVIVOR_COUNT, WEIGHT = range(4)  # Columns of `OperatorChoice.statistics`.


class OperatorChoice(NamedTuple):
    ordinal_genes: Constant[np.ndarray]
    step_address: int  # Of `apply_differential_step`, or 0 if there are no ordinal genes.
    mutation_rate: float  # Of the operator MUTATION.
    statistics: np.ndarray  # One row for each operator.
    child_operators: PerBatch[np.ndarray]
    objective_scales: Scratch[np.ndarray]


def create_operator_choice(space: Space, deme: DemeState, mutation_rate: float) -> OperatorChoice:
    genes, row = create_ordinal_gene_table(space), deme.genomes[0]
    priors = _ORDINAL_PRIORS if len(genes) else _NOMINAL_PRIORS
    statistics = np.zeros((len(priors), WEIGHT + 1))
    statistics[:, PRIOR] = priors
    return OperatorChoice(
        ordinal_genes=genes,
        step_address=len(genes) and get_kernel_address(apply_differential_step, 0, genes, row, row, row, deme.rng),
        mutation_rate=float(mutation_rate),
        statistics=statistics,
        child_operators=np.zeros(len(deme.candidates), np.int8),
        objective_scales=np.zeros(deme.scores.shape[1]),
    )


@compile_internal_kernel
def _assign_operators(choice: OperatorChoice, scores: np.ndarray, other_weight: float, rng: np.ndarray) -> None:
    """Fill `child_operators` in ascending order, with counts in proportion to the squared survival rates.

    `other_weight` multiplies the weights of all operators except CROSSOVER.
    """
    statistics, child_count, survivor_count, weight_sum = choice.statistics, 1.0, 0.01, 0.0
    for operator in range(len(statistics)):
        child_count += statistics[operator, CHILD_COUNT]
        survivor_count += statistics[operator, SURVIVOR_COUNT]
    for operator in range(len(statistics)):
        row = statistics[operator]
        expected_count = row[CHILD_COUNT] * survivor_count / child_count
        ratio = (row[SURVIVOR_COUNT] + _PRIOR_SURVIVOR_COUNT) / (expected_count + _PRIOR_SURVIVOR_COUNT)
        row[WEIGHT] = weight_sum = weight_sum + row[PRIOR] * (ratio**2 + _MIN_WEIGHT) * (
            other_weight if operator else 1.0
        )
        row[CHILD_COUNT] *= _DECAY
        row[SURVIVOR_COUNT] *= _DECAY
    phase, end = draw_uniform(rng), len(scores)
    for operator in range(len(statistics) - 1, -1, -1):  # WEIGHT is cumulative, so each fills a shorter prefix.
        for child in range(end):
            choice.child_operators[child] = operator
        end = min(end, int(statistics[operator - 1, WEIGHT] / weight_sum * len(scores) + phase))
    for column in range(1, scores.shape[1]):
        min_value, max_value = math.inf, -math.inf
        for member in range(len(scores)):
            value = scores[member, column]
            if abs(value) < math.inf:
                min_value, max_value = min(min_value, value), max(max_value, value)
        choice.objective_scales[column] = 1.0 / (max_value - min_value) if max_value > min_value else 0.0


@compile_internal_kernel
def _draw_neighbour(scores: np.ndarray, scales: np.ndarray, row: int, tournament_size: int, rng: np.ndarray) -> int:
    """Return the nearest of `tournament_size` random other rows, by the scaled objectives."""
    nearest_row, min_distance = row, math.inf
    for _ in range(tournament_size):
        other_row, distance = draw_integer(rng, len(scores) - 1), 0.0
        other_row += other_row >= row
        for column in range(1, scores.shape[1]):
            distance += abs(scores[U(row), column] - scores[U(other_row), column]) * scales[column]
        if not distance >= min_distance:
            nearest_row, min_distance = other_row, distance
    return nearest_row


@compile_internal_kernel(forceinline=True)
def generate_mixed_offspring(choice: Any, variation: Variation, deme: DemeState, parents: np.ndarray) -> None:
    """Write one candidate for each pair of `parents`. An operator may replace the second parent.

    If `choice` is None, every child comes from `variation`.
    """
    genomes, scores, candidates, rng = deme.genomes, deme.scores, deme.candidates, deme.rng
    crossover_end = mutation_end = len(genomes)
    if choice is not None:
        age = deme.counters[GENERATION] / _INFEASIBLE_GENERATION_COUNT
        _assign_operators(choice, scores, min(1.0, age**4) if deme.best_score[0, 0] else 1.0, rng)
        crossover_end = mutation_end = 0
        for child in range(len(genomes)):
            operator, parent = np.int64(choice.child_operators[child]), np.int64(parents[2 * child])
            crossover_end, mutation_end = (
                crossover_end + int(operator < MUTATION),
                mutation_end + int(operator <= MUTATION),
            )
            if operator == MUTATION:
                parents[2 * child + 1] = parent
            elif operator != CROSSOVER:
                is_local = (operator == NEIGHBOUR_CROSSOVER) | (operator == DIFFERENTIAL + FULL_STEP)
                tournament_size = np.int64(_NEIGHBOUR_TOURNAMENT_SIZE if is_local else 1)
                mate = _draw_neighbour(scores, choice.objective_scales, parent, tournament_size, rng)
                parents[2 * child + 1] = mate
                if operator >= DIFFERENTIAL:
                    other = _draw_neighbour(scores, choice.objective_scales, mate, tournament_size, rng)
                    copy_row(genomes, parent, candidates, child)
                    step, first, second = operator - DIFFERENTIAL, genomes[U(mate)], genomes[U(other)]
                    arguments = (step, choice.ordinal_genes, first, second, candidates[child], rng)
                    call_address(choice.step_address, None, arguments)
        operators = replace_mutation_rate(variation.operators, choice.mutation_rate)
        pairs, children = parents[2 * crossover_end : 2 * mutation_end], candidates[crossover_end:mutation_end]
        call_address(variation.address, None, (operators, genomes, pairs, children, rng))
    generate_offspring(variation, genomes, parents[: 2 * crossover_end], candidates[:crossover_end], rng)


@compile_internal_kernel(forceinline=True)
def move_operator(choice: Any, child: int, new_row: int) -> None:
    """Follow a child that moves to another row of the batch."""
    if choice is not None:
        choice.child_operators[new_row] = choice.child_operators[child]


@compile_internal_kernel(forceinline=True)
def record_children(choice: Any, is_survivor: np.ndarray) -> None:
    if choice is not None:
        for child in range(len(is_survivor)):
            choice.statistics[choice.child_operators[child], CHILD_COUNT] += 1.0
            choice.statistics[choice.child_operators[child], SURVIVOR_COUNT] += is_survivor[child]
