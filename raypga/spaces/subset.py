"""A space of subsets of a fixed size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.spaces.base import MAX_GENES, Codec
from raypga.spaces.numeric import CATEGORICAL, NumericSpace
from raypga.validation import check_integer

U = np.uint64


class Subset(NumericSpace):
    """An int64 array of `count` distinct indices below `size`, in ascending order.

    Each gene selects one index. A repeated index moves to a free one nearby, so every genome is valid, and a change
    of one gene exchanges at most one member.
    """

    has_redundant_genomes = True

    def __init__(self, size: int, count: int) -> None:
        self.size = check_integer("size", size, max_value=2**52)
        self.count = check_integer("count", count, max_value=MAX_GENES)
        if self.count > self.size:
            raise UsageError(f"Subset: count={count} is above size={size}. Use Subset(size, count) with count <= size.")
        self.shape = (self.count,)
        self._set_gene_bounds(np.zeros(self.count), np.full(self.count, self.size - 1), CATEGORICAL)
        self.codec = Codec(decode_subsets, encode_subset, self.size, np.dtype(np.int64))

    def sample_genomes(self, count: int, generator: np.random.Generator) -> np.ndarray:
        rows = [generator.choice(self.size, self.count, replace=False) for _ in range(count)]
        return np.sort(np.array(rows, float).reshape(count, self.count)).view(np.uint64)

    def count_genomes(self) -> float:
        if min(self.count, self.size - self.count) > 64:
            return math.inf
        genome_count = math.comb(self.size, self.count)
        return genome_count if genome_count < 2**63 else math.inf

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        return self.decode_batch(genomes).astype(float).view(np.uint64)  # type: ignore[no-any-return]

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        return super().encode(list(x) if isinstance(x, set | frozenset) else x)

    def __repr__(self) -> str:
        return f"Subset({self.size}, {self.count})"


@compile_noalloc_kernel(forceinline=True)
def _sort_integers(values: np.ndarray) -> None:
    """Shell sort, which needs no buffer."""
    gap = len(values) // 4
    while True:
        gap = max(1, gap * 5 // 11)
        for end in range(gap, len(values)):
            value, index = values[U(end)], end
            while index >= gap and values[U(index - gap)] > value:
                values[U(index)], index = values[U(index - gap)], index - gap
            values[U(index)] = value
        if gap == 1:
            return


@compile_noalloc_kernel
def decode_subset(size: int, genome: np.ndarray, members: np.ndarray) -> None:
    count = len(members)
    for index in range(count):
        members[index] = np.int64(U(genome[index]).view(np.float64))
    _sort_integers(members)
    next_free = 0
    for index in range(count):
        members[index] = min(max(members[index], next_free), size - count + index)
        next_free = members[index] + 1


@compile_noalloc_kernel
def decode_subsets(size: int, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        decode_subset(size, genomes[start_index + row], out[row])


@compile_noalloc_kernel
def encode_subset(size: int, x: np.ndarray, genome: np.ndarray) -> bool:
    """Accept the indices in any order. Sorts `x`."""
    _sort_integers(x)
    for index in range(len(x)):
        if not (x[index - 1] if index else -1) < x[index] < size:
            return False
        genome[index] = np.float64(x[index]).view(np.uint64)
    return True
