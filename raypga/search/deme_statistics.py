"""A deme's mean value and diversity, which the history traces."""

from __future__ import annotations

import math

import numpy as np

from raypga.jit.decorators import compile_kernel
from raypga.jit.intrinsics import count_set_bits
from raypga.spaces import Space
from raypga.spaces.numeric import CATEGORICAL, NumericSpace

_MAX_PAIR_COUNT = 32


def get_gene_ranges(space: Space) -> np.ndarray:
    """Return each word's range of values: 0 if its values are unordered, and -1 if it holds packed bits."""
    if isinstance(space, NumericSpace):
        low, high, gene_types = space.gene_bounds
        return np.where(gene_types == CATEGORICAL, 0.0, high - low)
    return np.full(space.word_count, -1.0 if space.encoding == "bits" else 0.0)


@compile_kernel
def summarize_population(
    genomes: np.ndarray, scores: np.ndarray, gene_ranges: np.ndarray, gene_count: int
) -> tuple[float, float]:
    """Return the mean of the first objective's finite values, and the mean distance of evenly spaced pairs.

    A distance is the mean over the genes of their difference, as a fraction of the range for an ordered gene.
    """
    total, count, size = 0.0, 0, len(genomes)
    for row in range(size):
        if math.isfinite(scores[row, 1]):
            total, count = total + scores[row, 1], count + 1
    distance, pair_count, numbers = 0.0, min(size, _MAX_PAIR_COUNT), genomes.view(np.float64)
    for pair in range(pair_count):
        row = pair * size // pair_count
        other_row = (row + size // 2) % size
        for word in range(len(gene_ranges)):
            if gene_ranges[word] > 0:
                distance += abs(numbers[row, word] - numbers[other_row, word]) / gene_ranges[word]
            elif gene_ranges[word] < 0:
                distance += count_set_bits(genomes[row, word] ^ genomes[other_row, word])
            else:
                distance += genomes[row, word] != genomes[other_row, word]
    return total / count if count else math.nan, distance / pair_count / gene_count
