"""Crossover and mutation on bits packed 64 to a word. Gene i is bit i % 64 of word i // 64."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from raypga.core.rng import (
    draw_poisson,
    draw_uniform,
    draw_word,
    load_rng_state,
    scale_to_distinct_pair,
    scale_to_integer,
    store_rng_state,
)
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel

U = np.uint64
CROSSOVERS = ("one_point", "two_point", "uniform")
ONE_POINT, TWO_POINT, UNIFORM = range(3)
_MAX_SPARSE_MUTATION_RATE = 0.4
_MAX_HALF_WORD_POSITIONS = 2**18  # 32 random bits select among this many positions with a bias below 1 in 16,000.


class BinaryOperators(NamedTuple):
    gene_count: int
    crossover: int
    crossover_rate: float
    mutation_rate: float


@compile_noalloc_kernel(forceinline=True)
def get_suffix_mask(cut: int, word: int) -> np.uint64:
    """Return the mask of the genes in word index `word` whose gene index is at least `cut`."""
    shift = cut - 64 * word
    return (~U(0) << U(max(shift, 0) & 63)) & (U(0) - U(shift < 64))


@compile_noalloc_kernel(forceinline=True)
def select_cut_points(gene_count: int, crossover: int, random_word: np.uint64) -> tuple[int, int]:
    """Return the half-open range of genes to swap. The two cut points of a two-point crossover are distinct."""
    if crossover == TWO_POINT and gene_count > 2:
        start, end = scale_to_distinct_pair(random_word, gene_count - 1)
        return start + 1, end + 1
    return scale_to_integer(random_word, gene_count - 1) + 1, gene_count


@compile_noalloc_kernel
def flip_bits(genomes: np.ndarray, gene_count: int, rate: float, rng: np.ndarray) -> None:
    """Flip each gene of each row with probability `rate`."""
    if rate > _MAX_SPARSE_MUTATION_RATE:
        for row in range(len(genomes)):
            for gene in range(gene_count):
                genomes[row, gene >> 6] ^= U(draw_uniform(rng) < rate) << U(gene & 63)
        return
    # With a Poisson number of toggles at uniform positions, each gene's toggle count is an independent Poisson
    # variable. At this mean it is odd with probability `rate`. Unlike geometric skipping, a toggle needs no logarithm.
    toggle_count = draw_poisson(rng, -0.5 * math.log1p(-2.0 * rate) * len(genomes) * gene_count)
    rng_state = load_rng_state(rng)
    double_toggle_count = toggle_count // 2 if len(genomes) * gene_count <= _MAX_HALF_WORD_POSITIONS else 0
    # 32 bits select the row, and the fractional part of that product selects the gene.
    for _ in range(double_toggle_count):
        word, rng_state = draw_word(rng_state)
        _toggle_random_bit(genomes, gene_count, word, word * U(len(genomes)))
        _toggle_random_bit(genomes, gene_count, word >> U(32), (word >> U(32)) * U(len(genomes)))
    for _ in range(toggle_count - 2 * double_toggle_count):
        word, rng_state = draw_word(rng_state)
        _toggle_random_bit(genomes, gene_count, word, word >> U(32))
    store_rng_state(rng_state, rng)


@compile_internal_kernel(forceinline=True)
def _toggle_random_bit(genomes: np.ndarray, gene_count: int, row_bits: np.uint64, gene_bits: np.uint64) -> None:
    gene = U(scale_to_integer(gene_bits, gene_count))
    genomes[U(scale_to_integer(row_bits, len(genomes))), gene >> U(6)] ^= U(1) << (gene & U(63))


@compile_noalloc_kernel
def generate_binary_offspring(
    operators: BinaryOperators, genomes: np.ndarray, parents: np.ndarray, children: np.ndarray, rng: np.ndarray
) -> None:
    """The `Variation` kernel for packed bits."""
    word_count = genomes.shape[1]
    # A constant word count lets the compiler unroll the word loop, which dominates the cost for short genomes.
    if word_count == 1:
        _recombine_pairs(operators, genomes, parents, children, rng, np.int64(1))
    elif word_count == 2:
        _recombine_pairs(operators, genomes, parents, children, rng, np.int64(2))
    else:
        _recombine_pairs(operators, genomes, parents, children, rng, word_count)
    flip_bits(children, operators.gene_count, operators.mutation_rate, rng)


@compile_internal_kernel(forceinline=True)
def _recombine_pairs(
    operators: BinaryOperators,
    genomes: np.ndarray,
    parents: np.ndarray,
    children: np.ndarray,
    rng: np.ndarray,
    word_count: int,
) -> None:
    gene_count, crossover, rate, _ = operators
    pair_count, has_two_children = len(parents) // 2, np.int64(len(children) == len(parents))
    parent_words = genomes.flat
    child_words = children.flat
    rng_state = load_rng_state(rng)
    stride = word_count + has_two_children * word_count
    # The first child's row temporarily holds the swap mask. Separate small loops keep their operands in registers.
    if crossover == UNIFORM:
        for pair in range(pair_count):
            for word in range(word_count):
                child_words[pair * stride + word], rng_state = draw_word(rng_state)
    else:
        for pair in range(pair_count):
            random_word, rng_state = draw_word(rng_state)
            start, end = select_cut_points(gene_count, crossover, random_word)
            for word in range(word_count):
                mask = get_suffix_mask(start, word) ^ (get_suffix_mask(end, word) if crossover == TWO_POINT else U(0))
                child_words[pair * stride + word] = mask
    for pair in range(pair_count if rate < 1.0 else 0):
        random_word, rng_state = draw_word(rng_state)
        for word in range(word_count):
            child_words[pair * stride + word] &= U(0) - U(np.int64(random_word >> U(11)) < rate * 2.0**53)
    store_rng_state(rng_state, rng)
    for pair in range(pair_count):
        offset_a = parents[U(2 * pair)] * word_count
        offset_b = parents[U(2 * pair + 1)] * word_count
        child_offset = pair * stride
        for word in range(word_count):
            word_a, word_b = parent_words[offset_a + word], parent_words[offset_b + word]
            swapped_bits = (word_a ^ word_b) & child_words[child_offset + word]
            child_words[child_offset + has_two_children * word_count + word] = word_b ^ swapped_bits
            child_words[child_offset + word] = word_a ^ swapped_bits
