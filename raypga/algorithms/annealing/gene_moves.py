"""Moves on the independent genes of a genome: packed bits, choices, integers and reals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.algorithms.annealing.moves import (
    CHANGE,
    CHANGE_RUN,
    CHANGE_SEVERAL,
    COPY_DONOR_GENES,
    DISTANCE_COUNT,
    LEARNED,
    MIN_DISTANCE,
    OPERATOR,
    PART_OFFSET,
    PART_SIZE,
    PARTNER_SOURCE,
    STEP,
    STEP_PAIR,
    SWAP_GENES,
    SWAP_RUNS,
    Move,
    draw_index_pair,
    hash_word,
)
from raypga.core.rng import draw_integer, draw_uniform, generate_word, scale_to_integer
from raypga.core.state_arrays import Constant
from raypga.jit.decorators import compile_internal_kernel
from raypga.spaces.numeric import CATEGORICAL, REAL

U = np.uint64
STEP_RATIO = 4.0  # Between the step sizes of consecutive classes.
_MAX_SWAP_DRAWS = 6
_MAX_SWAPPED_RUN_LENGTH = 6
# Columns of `Genes.properties`. A gene is inactive unless gene CONDITION_GENE, if not -1, has CONDITION_VALUE.
LOW, HIGH, GENE_TYPE, CONDITION_GENE, CONDITION_VALUE = range(5)
# Rows of `Genes.recent`: the distances of accepted swaps, which in a flattened table reveal the length of a row; genes
# whose change was at most a little worse; and genes whose change was accepted.
SWAP_DISTANCES, NEAR_MISS_GENES, CHANGED_GENES = range(3)
RECENT_COUNT = 32
_FOLLOWED_GENE_COUNT = 4


class Genes(NamedTuple):
    is_packed: bool
    properties: Constant[np.ndarray]  # One row for each gene. Empty for packed bits.
    recent: np.ndarray  # Three rows of RECENT_COUNT entries.


@compile_internal_kernel(forceinline=True)
def _get_gene(genes: Genes, genome: np.ndarray, gene: int) -> float:
    if genes.is_packed:
        return float(np.int64((genome[U(gene) >> U(6)] >> (U(gene) & U(63))) & U(1)))
    return U(genome[U(gene)]).view(np.float64)  # type: ignore[return-value]


@compile_internal_kernel(forceinline=True)
def _set_gene(genes: Genes, genome: np.ndarray, gene: int, value: float) -> bool:
    """Return whether the gene changed. A value that is invalid for the gene is ignored."""
    if value == _get_gene(genes, genome, gene):
        return False
    if genes.is_packed:
        genome[U(gene) >> U(6)] ^= U(1) << (U(gene) & U(63))
        return True
    properties = genes.properties[U(gene)]
    if not properties[LOW] <= value <= properties[HIGH] or (properties[GENE_TYPE] != REAL and value != np.rint(value)):
        return False
    genome[U(gene)] = np.float64(value + 0.0).view(np.uint64)
    while genes.properties[U(gene), CONDITION_GENE] >= 0:
        required_value, gene = genes.properties[gene, CONDITION_VALUE], int(genes.properties[gene, CONDITION_GENE])
        if _get_gene(genes, genome, gene) != required_value:
            return False
    return True


@compile_internal_kernel
def _draw_value(genes: Genes, gene: int, value: float, step_level: int, rng: np.ndarray) -> float:
    """Return another value for a gene: a step of about `STEP_RATIO ** -step_level` of its range, or any for level 0."""
    if genes.is_packed:
        return 1.0 - value
    properties, fraction = genes.properties[U(gene)], draw_uniform(rng)
    low, high, is_integer = properties[LOW], properties[HIGH], properties[GENE_TYPE] != REAL
    if step_level == 0 or properties[GENE_TYPE] == CATEGORICAL:
        new_value = low + fraction * (high - low)
        return np.floor(new_value) + (np.floor(new_value) >= value) if is_integer else new_value  # type: ignore[no-any-return]
    step = (high - low) * abs(2.0 * fraction - 1.0) * STEP_RATIO**-step_level
    step = np.floor(step) + 1.0 if is_integer else step
    return min(max(value + step if value == low or (fraction > 0.5 and value < high) else value - step, low), high)  # type: ignore[no-any-return]


@compile_internal_kernel(forceinline=True)
def learn_genes(recent: np.ndarray, move_class: np.ndarray, move: np.ndarray, has_passed: bool, slot: int) -> None:
    """Record a move that passed or nearly did. `slot` is any number that varies between calls."""
    if move_class[OPERATOR] == CHANGE:
        recent[NEAR_MISS_GENES, slot & (RECENT_COUNT - 1)] = move[0]
        if has_passed:
            recent[CHANGED_GENES, slot & (_FOLLOWED_GENE_COUNT - 1)] = move[0]
    elif has_passed and (SWAP_GENES <= move_class[OPERATOR] <= SWAP_RUNS):
        recent[SWAP_DISTANCES, slot & (RECENT_COUNT - 1)] = move[1] - move[0]


@compile_internal_kernel(forceinline=True)
def draw_gene_move(genes: Genes, move_class: np.ndarray, current: np.ndarray, rng: np.ndarray) -> Move:
    """Return a move: a gene, a second gene, a gene count, and the bits of the first gene's new value."""
    operator, offset, size = move_class[OPERATOR], move_class[PART_OFFSET], move_class[PART_SIZE]
    word = generate_word(rng)
    gene, other_gene = offset + scale_to_integer(word, size), np.int64(0)
    count = move_class[MIN_DISTANCE] + scale_to_integer(word >> U(32), move_class[DISTANCE_COUNT])
    if SWAP_GENES <= operator <= SWAP_RUNS:
        count = 1 if operator == SWAP_GENES else 2 + scale_to_integer(word, _MAX_SWAPPED_RUN_LENGTH - 1)
        for _ in range(_MAX_SWAP_DRAWS):
            if move_class[PARTNER_SOURCE] == LEARNED:
                distance = min(genes.recent[SWAP_DISTANCES, generate_word(rng) % U(RECENT_COUNT)], size - 1)
                gene = draw_integer(rng, size - distance)
                other_gene = gene + distance
            else:
                gene, other_gene = draw_index_pair(move_class, rng)
            gene, other_gene = offset + min(gene, other_gene), offset + max(gene, other_gene)
            value, new_value = _get_gene(genes, current, gene), _get_gene(genes, current, other_gene)
            if value != new_value:
                break
        if value == new_value:
            return U(0), gene, other_gene, count, np.int64(0)
        count = min(count, other_gene - gene, offset + size - other_gene)
    else:
        if move_class[PARTNER_SOURCE] == LEARNED:
            gene = genes.recent[NEAR_MISS_GENES, word % U(RECENT_COUNT)]
            if operator == CHANGE:  # Follow an accepted change, whose gene and value become part of the hash.
                origin = genes.recent[CHANGED_GENES, word % U(_FOLLOWED_GENE_COUNT)]
                gene = origin + 1 - 2 * np.int64((word >> U(8)) & U(1))
                other_gene = 1 + origin + np.int64(_get_gene(genes, current, origin)) * 7919
            if not offset <= gene < offset + size:
                return U(0), gene, other_gene, count, np.int64(0)
        value = _get_gene(genes, current, gene)
        new_value = _draw_value(genes, gene, value, count if STEP <= operator <= STEP_PAIR else 0, rng)
    # The hash is equal for a move and its inverse.
    key = hash_word(np.float64(value).view(np.uint64) >> U(20)) + hash_word(
        np.float64(new_value).view(np.uint64) >> U(20)
    )
    key += hash_word(gene + (other_gene << 32)) + U(0 if operator <= STEP else 16 * count + operator)
    key = word if STEP_PAIR <= operator <= CHANGE_SEVERAL else hash_word(key)
    return key | U(1), gene, other_gene, count, np.float64(new_value).view(np.int64)


@compile_internal_kernel(forceinline=True)
def apply_gene_move(
    genes: Genes,
    move_class: np.ndarray,
    move: Move,
    genome: np.ndarray,
    current: np.ndarray,
    donor: np.ndarray,
    rng: np.ndarray,
) -> bool:
    """Apply `move` to a copy of the current genome. Return False, with `genome` unusable, if x is unchanged."""
    operator, offset, size = move_class[OPERATOR], move_class[PART_OFFSET], move_class[PART_SIZE]
    _, first_gene, other_gene, count, value_bits = move
    value, has_changed = np.int64(value_bits).view(np.float64), False
    is_swap = SWAP_GENES <= operator <= SWAP_RUNS
    step_level = count if operator == STEP_PAIR else 0
    for index in range(1 if operator <= STEP else 2 * count if is_swap else 2 if step_level else count):
        gene = first_gene + index - size * (first_gene + index >= offset + size)
        if is_swap:
            gene = (other_gene if index & 1 else first_gene) + index // 2
            value = _get_gene(genes, current, (first_gene if index & 1 else other_gene) + index // 2)
        elif operator == COPY_DONOR_GENES:
            value = _get_gene(genes, donor, gene)
        elif index and (operator != CHANGE_RUN or genes.is_packed):
            if move_class[PARTNER_SOURCE] == LEARNED:
                gene = genes.recent[NEAR_MISS_GENES, generate_word(rng) % U(RECENT_COUNT)]
            elif operator != CHANGE_RUN:
                gene = offset + draw_integer(rng, size)
            if not offset <= gene < offset + size:
                continue
            value = _draw_value(genes, gene, _get_gene(genes, current, gene), step_level, rng)
        has_changed |= _set_gene(genes, genome, gene, value)
    return has_changed
