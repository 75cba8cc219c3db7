"""Crossover and mutation on bounded float64 genes: real, integer and categorical."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.core.rng import compute_geometric_scale, draw_geometric, draw_uniform, generate_word
from raypga.jit.decorators import compile_internal_kernel
from raypga.operators.binary import select_cut_points

U = np.uint64
CROSSOVERS = ("one_point", "two_point", "uniform", "sbx")
ONE_POINT, TWO_POINT, UNIFORM, SBX = range(4)
# For each mutation operator, the fraction of mutations that resample a gene uniformly. The others take a polynomial
# step, which rarely reaches a region that the population has left.
MUTATIONS = {"mixed": 0.2, "polynomial": 0.0, "reset": 1.0}

# Distribution indices: a larger index keeps a child closer to its parent.
SBX_INDEX, MUTATION_INDEX = 15.0, 20.0
_FRACTION_BITS = 11
_FRACTIONS_PER_WORD = 64 // _FRACTION_BITS


def _tabulate_sbx_fractions() -> np.ndarray:
    """Return equiprobable interpolation fractions between two parents' genes, so that SBX needs no `pow`.

    Half of the fractions are 0 and leave the gene unchanged. The others apply Deb and Agrawal's spread factor around
    either parent.
    """
    count = 2**_FRACTION_BITS // 8
    contracting_factors = ((np.arange(count) + 0.5) / count) ** (1.0 / (SBX_INDEX + 1.0))
    spread_factors = np.concatenate([contracting_factors, 1.0 / contracting_factors])
    # Rounding makes the table independent of the math library's `pow`.
    return np.concatenate([np.zeros(4 * count), (1.0 - spread_factors) / 2, (1.0 + spread_factors) / 2]).round(9)


SBX_FRACTIONS = _tabulate_sbx_fractions()


class NumericOperators(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    is_integer: np.ndarray  # True for integer and categorical genes.
    is_categorical: np.ndarray  # True for categorical genes.
    is_all_real: bool
    crossover: int
    crossover_rate: float
    reset_fraction: float  # Applies to non-categorical genes; a categorical gene is always resampled.
    mutation_rate: float


@compile_internal_kernel(forceinline=True)
def _apply_sbx(
    operators: NumericOperators,
    parent_a: np.ndarray,
    parent_b: np.ndarray,
    child_a: np.ndarray,
    child_b: np.ndarray,
    rng: np.ndarray,
) -> None:
    """Apply simulated binary crossover. If `child_a` and `child_b` are the same array, it receives `child_a`."""
    low, high = operators.low, operators.high
    word, remaining_count = U(0), 0
    for gene in range(len(parent_a)):
        if remaining_count == 0:
            word, remaining_count = generate_word(rng), _FRACTIONS_PER_WORD
        fraction = SBX_FRACTIONS[word & U(2**_FRACTION_BITS - 1)]
        word, remaining_count = word >> U(_FRACTION_BITS), remaining_count - 1
        step = fraction * (parent_b[gene] - parent_a[gene])
        value_a, value_b = parent_a[gene] + step, parent_b[gene] - step
        if not operators.is_all_real and operators.is_integer[gene]:
            if operators.is_categorical[gene]:
                value_a, value_b = (
                    (parent_b[gene], parent_a[gene]) if fraction > 0.5 else (parent_a[gene], parent_b[gene])
                )
            value_a, value_b = np.rint(value_a) + 0.0, np.rint(value_b) + 0.0  # Adding zero turns -0.0 into 0.0.
        child_b[gene] = min(max(value_b, low[gene]), high[gene])
        child_a[gene] = min(max(value_a, low[gene]), high[gene])


@compile_internal_kernel
def mutate_gene(operators: NumericOperators, gene: int, value: float, rng: np.ndarray) -> float:
    """Return a mutated `value`. An integer or categorical gene always changes, unless its bounds are equal."""
    low, high, is_integer = operators.low[gene], operators.high[gene], operators.is_integer[gene]
    uniform_value = draw_uniform(rng)
    if operators.is_categorical[gene] or draw_uniform(rng) < operators.reset_fraction:
        new_value = low + uniform_value * (high - low)
        if is_integer:
            new_value = np.floor(new_value)
            new_value += new_value >= value
    else:
        direction = 1.0 if uniform_value >= 0.5 else -1.0
        step = (high - low) * (1.0 - (1.0 - abs(2.0 * uniform_value - 1.0)) ** (1.0 / (MUTATION_INDEX + 1.0)))
        if is_integer:
            step = max(np.ceil(step), 1.0)
            if value == (high if direction > 0 else low):
                direction = -direction
        new_value = value + direction * step
    return min(max(new_value, low), high)


@compile_internal_kernel
def generate_numeric_offspring(
    operators: NumericOperators,
    genomes: np.ndarray,
    parents: np.ndarray,
    children: np.ndarray,
    rng: np.ndarray,
) -> None:
    """The `Variation` kernel for numeric genes."""
    parent_values, child_values = genomes.view(np.float64), children.view(np.float64)
    gene_count, crossover, rate = parent_values.shape[1], operators.crossover, operators.crossover_rate
    has_two_children = len(children) == len(parents)
    for pair in range(len(parents) // 2):
        parent_a, parent_b = parent_values[U(parents[2 * pair])], parent_values[U(parents[2 * pair + 1])]
        child_a = child_values[U(2 * pair if has_two_children else pair)]
        child_b = child_values[U(2 * pair + 1 if has_two_children else pair)]
        should_recombine = rate >= 1.0 or draw_uniform(rng) < rate
        if should_recombine and crossover == SBX:
            _apply_sbx(operators, parent_a, parent_b, child_a, child_b, rng)
            continue
        is_uniform = should_recombine and crossover == UNIFORM
        start, end = (
            select_cut_points(gene_count, crossover, generate_word(rng))
            if should_recombine and not is_uniform
            else (0, 0)
        )
        mask = U(0)
        for gene in range(gene_count):
            if is_uniform:
                mask = generate_word(rng) if gene % 64 == 0 else mask >> U(1)
            should_swap = ((mask & U(1)) != 0) | ((start <= gene) & (gene < end))
            value_a, value_b = parent_a[gene], parent_b[gene]
            child_b[gene] = value_a if should_swap else value_b
            child_a[gene] = value_b if should_swap else value_a
    if operators.mutation_rate > 0.0:
        scale = compute_geometric_scale(operators.mutation_rate)
        position = draw_geometric(rng, scale)
        while position < child_values.size:
            row, column = divmod(U(position), U(gene_count))
            child_values[row, column] = mutate_gene(operators, column, child_values[row, column], rng)
            position += 1 + draw_geometric(rng, scale)
