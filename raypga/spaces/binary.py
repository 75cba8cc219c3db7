"""A space of bit strings, packed into 64-bit words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.spaces.base import Codec, Space, convert_shape, get_size

U = np.uint64


class Binary(Space):
    """`size` genes of 0 or 1, as an array of `dtype`. int64 keeps sums from overflowing; `bool` suits masks.

    `size` may be a shape.
    """

    encoding = "bits"

    def __init__(self, size: int | tuple[int, ...], dtype: Any = np.int64) -> None:
        self.shape = convert_shape(size)
        self.size, self.gene_count = get_size(self.shape), math.prod(self.shape)
        self.word_count = -(-self.gene_count // 64)
        self.dtype = np.dtype(dtype)
        if self.dtype.kind not in "biuf" or self.dtype == np.float16:
            raise UsageError(f"dtype={self.dtype} cannot hold bits. Use bool, an integer type or float.")
        self.codec = Codec(decode_bits, encode_bits, 0, self.dtype)

    def sample_genomes(self, count: int, generator: np.random.Generator) -> np.ndarray:
        genomes = generator.bit_generator.random_raw((count, self.word_count))
        genomes[:, -1] >>= U(-self.gene_count % 64)  # Unused bits stay 0, so equal genomes have equal words.
        return genomes

    def count_genomes(self) -> float:
        return 2.0**self.gene_count if self.gene_count < 64 else np.inf

    def __repr__(self) -> str:
        return f"Binary({self.size}{'' if self.dtype == np.int64 else f', dtype={self.dtype}'})"


@compile_noalloc_kernel
def decode_bits(settings: int, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    gene_count = out.shape[1]
    for row in range(len(out)):
        for word in range(genomes.shape[1]):
            bits = genomes[U(start_index + row), word]
            for bit in range(min(64, gene_count - 64 * word)):
                out[row, U(64 * word + bit)] = (bits >> U(bit)) & U(1)


@compile_noalloc_kernel
def encode_bits(settings: int, x: np.ndarray, genome: np.ndarray) -> bool:
    invalid_count = 0
    for word in range(len(genome)):
        bits = U(0)
        for bit in range(min(64, len(x) - 64 * word)):
            gene = x[U(64 * word + bit)]
            invalid_count += (gene != 0) & (gene != 1)
            bits |= U(gene != 0) << U(bit)
        genome[word] = bits
    return invalid_count == 0
