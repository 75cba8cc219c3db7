"""The base class of spaces that consist of other spaces, and the variables that exist only inside them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from raypga.spaces.base import Segment, Space
from raypga.spaces.binary import Binary
from raypga.spaces.choices import ChoiceTable
from raypga.spaces.numeric import REAL, Integer, NumericSpace
from raypga.spaces.permutation import Permutation, RandomKeys
from raypga.spaces.stable_repr import format_stable_repr


class CompositeSpace(NumericSpace):
    """Spaces encoded as consecutive segments of one numeric genome."""

    is_array = False

    def __init__(self, spaces: Iterable[Space]) -> None:
        self.segments: list[Segment] = []
        self._parts = [_convert_to_numeric(space) for space in spaces]
        word_offset = 0
        for part in self._parts:
            self.segments.append(Segment(part, word_offset))
            word_offset += part.word_count
        self._set_gene_bounds(*map(np.concatenate, zip(*(part.gene_bounds for part in self._parts), strict=True)))
        self.has_redundant_genomes = any(part.has_redundant_genomes for part in self._parts)

    def count_genomes(self) -> float:
        return math.prod(float(part.count_genomes()) for part in self._parts)

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        genomes = genomes.copy() if self.has_redundant_genomes else genomes
        for segment in self.segments:
            if segment.space.has_redundant_genomes:
                genomes[:, segment.columns] = segment.space.canonicalize_genomes(segment.copy_words(genomes))
        return genomes

    def list_segments(self) -> list[Segment]:
        return [
            Segment(variable, offset + inner_offset)
            for space, offset in self.segments
            for variable, inner_offset in space.list_segments()
        ]

    def get_conditions(self) -> tuple[np.ndarray, np.ndarray]:
        genes, values = super().get_conditions()
        for part, segment in zip(self._parts, self.segments, strict=True):
            inner_genes, values[segment.columns] = part.get_conditions()
            genes[segment.columns] = np.where(inner_genes < 0, -1, inner_genes + segment.word_offset)
        return genes, values


def _convert_to_numeric(space: Space) -> NumericSpace:
    if isinstance(space, Binary):
        return BinaryField(space)
    if isinstance(space, Permutation):
        return RandomKeys(space)
    assert isinstance(space, NumericSpace)
    return space


class BinaryField(Integer):
    """Bits encoded as one integer gene each."""

    def __init__(self, bits: Binary) -> None:
        super().__init__(0, 1, bits.size)
        self.dtype = bits.dtype

    def decode_batch(self, genomes: np.ndarray) -> np.ndarray:
        return super().decode_batch(genomes).astype(self.dtype)


class FixedValue(NumericSpace):
    """A constant, which needs no gene."""

    is_array = False

    def __init__(self, value: Any) -> None:
        self.table, self.shape = ChoiceTable("value", [value], allows_numbers=False), ()
        self._set_gene_bounds(np.zeros(0), np.zeros(0), REAL)

    def list_segments(self) -> list[Segment]:
        return []

    def decode_batch(self, genomes: np.ndarray) -> np.ndarray:
        value = self.table.objects[0]
        return np.full(len(genomes), value) if isinstance(value, int | float | np.number) else self.decode(genomes)

    def decode(self, genomes: np.ndarray) -> np.ndarray:
        return self.table.get_values(np.zeros(len(genomes), int))

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        try:
            self.table.find_index(x)
        except (TypeError, ValueError):
            raise self.create_membership_error(x) from None
        return np.zeros(0, np.uint64)

    def __repr__(self) -> str:
        return format_stable_repr(self.table.objects[0])
