"""Genomes with their scores, and kernels on their rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raypga.jit.decorators import compile_noalloc_kernel


class Population(NamedTuple):
    """Genomes and their scores, in corresponding rows."""

    genomes: np.ndarray
    scores: np.ndarray

    def select_rows(self, rows: Any) -> Population:
        return Population(self.genomes[rows], self.scores[rows])

    @staticmethod
    def concatenate(populations: Sequence[Population]) -> Population:
        return Population(*map(np.concatenate, zip(*populations, strict=True)))


@compile_noalloc_kernel(forceinline=True)
def copy_row(source: np.ndarray, row: int, target: np.ndarray, target_row: int) -> None:
    for column in range(source.shape[1]):
        target[np.uint64(target_row), column] = source[np.uint64(row), column]


@compile_noalloc_kernel(forceinline=True)
def is_same_row(genomes: np.ndarray, row: int, others: np.ndarray, other_row: int) -> bool:
    for column in range(genomes.shape[1]):
        if genomes[np.uint64(row), column] != others[np.uint64(other_row), column]:
            return False
    return True


@compile_noalloc_kernel
def has_identical_rows(genomes: np.ndarray) -> bool:
    for row in range(1, len(genomes)):  # noqa: SIM110 - numba has no generator expressions.
        if not is_same_row(genomes, row, genomes, 0):
            return False
    return True
