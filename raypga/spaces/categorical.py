"""A space of unordered choices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.spaces.base import Codec
from raypga.spaces.choices import ChoiceTable, find_spaces
from raypga.spaces.numeric import CATEGORICAL, Integer, NumericSpace
from raypga.spaces.stable_repr import format_stable_repr


class Categorical(NumericSpace):
    """One of `choices`, or with `size`, which may be a shape, an array of that many independent selections.

    The array holds numbers if the choices are all ints or all floats, and the objects otherwise. A choice that is a
    space, or a dict that holds spaces, is a conditional variable: x is that choice with its spaces filled in.
    """

    def __init__(self, choices: Iterable[Any], size: int | tuple[int, ...] | None = None) -> None:
        self.table = ChoiceTable("Categorical: choices", choices, allows_numbers=size is not None)
        self.choices, self.is_array = self.table.objects, self.table.is_numeric
        self.is_conditional = any(find_spaces(self.choices))
        if self.is_conditional and size is not None:
            raise UsageError(
                f"Categorical: size={size} does not apply to choices that hold spaces. "
                "Put one Categorical for each selection in a dict."
            )
        self._indices = Integer(0, len(self.choices) - 1, size)
        self.size, self.shape, self.is_scalar = self._indices.size, self._indices.shape, size is None
        self._set_gene_bounds(self._indices.low, self._indices.high, CATEGORICAL)
        if self.is_array:
            self.codec = Codec(decode_choices, encode_choices, self.table.values, self.table.values.dtype)

    def decode_batch(self, genomes: np.ndarray) -> Any:
        return self.table.get_values(self._indices.decode_batch(genomes))

    def decode_gene(self, gene: float) -> Any:
        return self.table.get_object(int(gene))

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        try:
            return self._indices.encode(self._find_indices([x] if self.is_scalar else x, len(self.shape)))
        except (TypeError, ValueError):
            raise self.create_membership_error(x) from None

    def _find_indices(self, items: Any, depth: int) -> Any:
        return [self._find_indices(item, depth - 1) for item in items] if depth else self.table.find_index(items)

    def __repr__(self) -> str:
        return f"Categorical({format_stable_repr(self.choices)}{'' if self.size is None else f', size={self.size}'})"


@compile_noalloc_kernel
def decode_choices(table: np.ndarray, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        for gene in range(out.shape[1]):
            out[row, gene] = table[np.uint64(np.uint64(genomes[np.uint64(start_index + row), gene]).view(np.float64))]


@compile_noalloc_kernel
def encode_choices(table: np.ndarray, x: np.ndarray, genome: np.ndarray) -> bool:
    for gene in range(len(x)):
        index = 0
        while table[index] != x[gene]:
            index += 1
            if index == len(table):
                return False
        genome[gene] = np.float64(index).view(np.uint64)
    return True
