"""A choice among spaces, of which only the chosen one's variables are active."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.spaces.base import Space
from raypga.spaces.categorical import Categorical
from raypga.spaces.composite import CompositeSpace


class ConditionalSpace(CompositeSpace):
    """A `Categorical` whose choices hold spaces. The first gene selects a branch, and each branch has its own genes."""

    def __init__(self, branches: Sequence[Space]) -> None:
        super().__init__([Categorical(range(len(branches))), *branches])
        self._branches, self.has_redundant_genomes = branches, True

    def count_genomes(self) -> float:
        return sum(float(space.count_genomes()) for space, _ in self.segments[1:])

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        genomes, lowest_genome = super().canonicalize_genomes(genomes), self.gene_bounds.low.view(np.uint64)
        for index, segment in enumerate(self.segments[1:]):
            genomes[genomes.view(np.float64)[:, 0] != index, segment.columns] = lowest_genome[segment.columns]
        return genomes

    def get_conditions(self) -> tuple[np.ndarray, np.ndarray]:
        genes, values = super().get_conditions()
        for index, segment in enumerate(self.segments[1:]):
            is_direct = genes[segment.columns] < 0
            genes[segment.columns][is_direct], values[segment.columns][is_direct] = 0, index
        return genes, values

    def decode_batch(self, genomes: np.ndarray) -> np.ndarray:
        xs, choices = np.empty(len(genomes), object), genomes.view(np.float64)[:, 0].astype(int)
        for index in set(choices.tolist()):
            segment, rows = self.segments[1 + index], np.flatnonzero(choices == index)
            xs[rows] = np.fromiter(segment.space.decode(segment.copy_words(genomes[rows])), object, len(rows))
        return xs

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        genome = self.gene_bounds.low.copy()
        for should_clip in sorted({False, clip}):  # A branch that holds x comes before one that x can be clipped to.
            for index, segment in enumerate(self.segments[1:]):
                try:
                    genome[segment.columns] = segment.space.encode(x, clip=should_clip).view(np.float64)
                except UsageError:
                    continue
                genome[0] = index
                return genome.view(np.uint64)
        raise self.create_membership_error(x)

    def __repr__(self) -> str:
        return f"Categorical({list(self._branches)!r})"
