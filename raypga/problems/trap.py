"""Binary problems whose building blocks are known."""

from __future__ import annotations

import math

import numpy as np

from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.intrinsics import count_set_bits
from raypga.problem import Blocks, Problem
from raypga.spaces import Binary
from raypga.validation import check_integer

U = np.uint64


class Trap(Problem):
    """Concatenated deceptive traps, maximised.

    A block of all ones scores `order`. Any other block scores `order` - 1 - its number of ones.

    Examples
    --------
    >>> Trap(blocks=2, order=4).evaluate([1, 1, 1, 1, 0, 0, 0, 1])
    6.0
    """

    def __init__(self, blocks: int = 20, order: int = 4) -> None:
        blocks, self.order = check_integer("blocks", blocks), check_integer("order", order, max_value=30)
        space = Binary(blocks * self.order)
        boundary_masks = [
            space.encode(np.arange(space.size) % self.order == bit_index) for bit_index in (0, self.order - 1)
        ]
        block_info = Blocks(self.order, blocks, 1.0, _compute_block_variance(self.order))
        name = f"trap {blocks}x{self.order}"
        super().__init__(
            evaluate_trap, space, "max", args=(self.order, *boundary_masks), noisy=False, blocks=block_info, name=name
        )
        self.encoded_kernel = evaluate_packed_trap

    def quality(self, x: np.ndarray) -> np.ndarray:
        """Return the fraction of all-ones blocks, for one genome or for each row of a matrix."""
        return np.reshape(x, (*np.shape(x)[:-1], -1, self.order)).all(axis=-1).mean(axis=-1)


class OneMax(Trap):
    """The number of ones, maximised: a trap of order 1."""

    def __init__(self, size: int = 100) -> None:
        super().__init__(size, 1)
        self.name = f"onemax {size}"


def _compute_block_variance(order: int) -> float:
    values = np.array([order if one_count == order else order - 1 - one_count for one_count in range(order + 1)])
    probabilities = np.array([math.comb(order, one_count) for one_count in range(order + 1)]) / 2**order
    return float(probabilities @ values**2 - (probabilities @ values) ** 2)


@compile_noalloc_kernel
def evaluate_trap(x: np.ndarray, order: int, first_bit_masks: np.ndarray, last_bit_masks: np.ndarray) -> float:
    total = 0
    for start in range(0, len(x), order):
        one_count = 0
        for gene in range(start, start + order):
            one_count += x[gene]
        total += order if one_count == order else order - 1 - one_count
    return float(total)


@compile_noalloc_kernel
def evaluate_packed_trap(
    genomes: np.ndarray,
    scores: np.ndarray,
    sign: float,
    order: int,
    first_bit_masks: np.ndarray,
    last_bit_masks: np.ndarray,
) -> None:
    """Score bit-packed genomes. The masks select the first and the last bit of each block."""
    word_count = genomes.shape[1]
    if word_count == 1:  # A constant word count lets the compiler unroll the loop.
        _score_words(genomes, scores, sign, order, first_bit_masks, last_bit_masks, np.int64(1))
    elif word_count == 2:
        _score_words(genomes, scores, sign, order, first_bit_masks, last_bit_masks, np.int64(2))
    else:
        _score_words(genomes, scores, sign, order, first_bit_masks, last_bit_masks, word_count)


@compile_internal_kernel(forceinline=True)
def _score_words(
    genomes: np.ndarray,
    scores: np.ndarray,
    sign: float,
    order: int,
    first_bit_masks: np.ndarray,
    last_bit_masks: np.ndarray,
    word_count: int,
) -> None:
    """Each block scores order - 1 - its number of ones, and an all-ones block gets order + 1 more."""
    base_score, flat_genomes, flat_scores = 0, genomes.flat, scores.flat
    for word_index in range(word_count):
        base_score += (order - 1) * count_set_bits(first_bit_masks[word_index])
    for row in range(len(genomes)):
        full_block_count = one_count = 0
        carry = U(0)
        for word_index in range(word_count):
            bits, first_mask, last_mask = (
                flat_genomes[row * word_count + word_index],
                first_bit_masks[U(word_index)],
                last_bit_masks[U(word_index)],
            )
            # Adding 1 to a block's lower bits carries into its last bit only if they are all set.
            incremented = (bits & ~last_mask) + first_mask
            full_block_count += count_set_bits((incremented + carry) & bits & last_mask)
            one_count += count_set_bits(bits)
            carry = U(incremented < first_mask)
        flat_scores[2 * row], flat_scores[2 * row + 1] = (
            0.0,
            sign * (base_score + (order + 1) * full_block_count - one_count),
        )
