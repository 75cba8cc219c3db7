"""A space of permutations, and its encoding inside a dict."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.spaces.base import MAX_GENES, Codec, Space, compute_digest
from raypga.spaces.choices import ChoiceTable, find_spaces
from raypga.spaces.numeric import REAL, NumericSpace
from raypga.spaces.stable_repr import format_stable_repr
from raypga.validation import check_integer

U = np.uint64
_MAX_FORMATTED_ITEMS = 30


class Permutation(Space):
    """An int64 array that holds each of 0..size-1 once, or with a list instead of `size`, an ordering of its items.

    The items may repeat. The array holds numbers if they are all ints or all floats, and the objects otherwise.
    """

    encoding = "permutation"

    def __init__(self, size: int | Iterable[Any] | None = None, *, items: Iterable[Any] | None = None) -> None:
        if (size is None) == (items is None):
            raise UsageError("Permutation needs either a size or a list of items.")
        items = size if np.iterable(size) else items  # type: ignore[assignment]
        self.table = None if items is None else ChoiceTable("Permutation: items", items, allows_numbers=True)
        size = len(self.table.objects) if self.table else size
        self.size = self.gene_count = self.word_count = check_integer("size", size, max_value=MAX_GENES)
        self.shape, self.codec = (self.size,), Codec(decode_permutations, encode_permutation, 0, np.dtype(np.int64))
        self._labels: np.ndarray | None = None
        if self.table:
            for space in find_spaces(self.table.objects):
                raise UsageError(
                    f"Permutation: an item holds the space {space!r}. Put it beside the Permutation in a dict."
                )
            self._first_indices: dict[Any, int] = {}
            self._labels = np.array([self._find_label(item, index) for index, item in enumerate(self.table.objects)])
            self.is_array, self.has_redundant_genomes = self.table.is_numeric, len(set(self._labels)) < self.size
            self.codec = Codec(decode_items, None, self.table.values, self.table.values.dtype)

    @property
    def labels(self) -> np.ndarray:
        """For each item, the index of the first that equals it."""
        return np.arange(self.size) if self._labels is None else self._labels

    def _find_label(self, item: Any, new_label: int | None = None) -> int:
        """An unknown item gets `new_label`, or raises `KeyError` or `ValueError` if that is None."""
        assert self.table is not None
        try:
            return self._first_indices[item] if new_label is None else self._first_indices.setdefault(item, new_label)
        except TypeError:  # Unhashable.
            return self.table.find_index(item, prefers_identity=False)

    def sample_genomes(self, count: int, generator: np.random.Generator) -> np.ndarray:
        genomes = np.tile(np.arange(self.size, dtype=np.uint64), (count, 1))
        return generator.permuted(genomes, axis=1, out=genomes)

    def count_genomes(self) -> float:
        counts = np.bincount(self.labels).tolist()
        if math.lgamma(self.size + 1) - sum(math.lgamma(count + 1) for count in counts) > 63 * math.log(2):
            return math.inf
        return math.prod(map(math.comb, np.cumsum(counts).tolist(), counts))

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        return self._order_items(self.labels[genomes]) if self.has_redundant_genomes else genomes

    def _order_items(self, labels: np.ndarray) -> np.ndarray:
        """Return the genomes that have these rows of labels, with equal items in the order of their indices."""
        genomes = np.empty(labels.shape, np.uint64)
        np.put_along_axis(genomes, np.argsort(labels, axis=1, kind="stable"), np.argsort(self.labels, kind="stable"), 1)
        return genomes

    def decode_batch(self, genomes: np.ndarray) -> Any:
        return self.table.get_values(genomes.view(np.int64)) if self.table else super().decode_batch(genomes)

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        if not self.table:
            return super().encode(x)
        try:
            labels = np.array([self._find_label(item) for item in x], np.int64)
        except (KeyError, TypeError, ValueError):
            raise self.create_membership_error(x) from None
        if not np.array_equal(np.sort(labels), np.sort(self.labels)):
            raise self.create_membership_error(x)
        return self._order_items(labels[None])[0]  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        if not self.table:
            return f"Permutation({self.size})"
        text = format_stable_repr(self.table.values.tolist())
        if self.size > _MAX_FORMATTED_ITEMS:
            text = f"<{self.size} items {compute_digest(np.frombuffer(text.encode(), np.uint8))}>"
        return f"Permutation({text})"


class RandomKeys(NumericSpace):
    """A permutation encoded as the sort order of keys in [0, 1], so that numeric operators keep it valid.

    A canonical key is (position + 0.5) * (1 / size). Such keys are sorted in linear time.
    """

    has_redundant_genomes = True

    def __init__(self, permutation: Permutation) -> None:
        self.permutation, self.shape = permutation, permutation.shape
        self._set_gene_bounds(np.zeros(permutation.size), np.ones(permutation.size), REAL)

    def count_genomes(self) -> float:
        return self.permutation.count_genomes()

    def canonicalize_genomes(self, genomes: np.ndarray) -> np.ndarray:
        return self._create_keys(self.permutation.canonicalize_genomes(self._sort_keys(genomes)))

    def decode_batch(self, genomes: np.ndarray) -> Any:
        orders = self._sort_keys(genomes)
        return self.permutation.decode_batch(orders) if self.permutation.table else orders.view(np.int64)

    def encode(self, x: Any, *, clip: bool = False) -> np.ndarray:
        return self._create_keys(self.permutation.encode(x))

    def _sort_keys(self, genomes: np.ndarray) -> np.ndarray:
        return genomes.view(np.float64).argsort(axis=1, kind="stable").view(np.uint64)

    def _create_keys(self, orders: np.ndarray) -> np.ndarray:
        return ((np.argsort(orders, axis=-1) + 0.5) * (1.0 / self.gene_count)).view(np.uint64)  # type: ignore[no-any-return]


@compile_noalloc_kernel
def sort_keys(keys: np.ndarray, order: np.ndarray) -> None:
    """Write the stable sort order of `keys`, the words of floats in [0, 1], to `order`."""
    size = len(keys)
    for position in range(size):
        order[position] = -1
    for item in range(size):
        interval: Any = np.int64(U(keys[item]).view(np.float64) * size)
        order[U(min(interval, size - 1))] = item
    sign_bits = 0
    for position in range(size):
        sign_bits |= order[position]
    if sign_bits >= 0:  # Each of `size` equal intervals holds one key.
        return
    for item in range(size):
        order[item] = item
    gap = size
    while gap > 1:  # Shell sort.
        gap = max(1, gap * 5 // 11)
        for end in range(gap, size):
            item, position = order[end], end
            key = U(keys[item]).view(np.float64)
            while position >= gap:
                other_item = order[U(position - gap)]
                other_key = U(keys[U(other_item)]).view(np.float64)
                if other_key < key or (other_key == key and other_item < item):
                    break
                order[U(position)], position = other_item, position - gap
            order[U(position)] = item


@compile_noalloc_kernel
def decode_items(items: np.ndarray, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        for index in range(out.shape[1]):
            out[row, index] = items[genomes[np.uint64(start_index + row), index]]


@compile_noalloc_kernel
def decode_permutations(settings: int, genomes: np.ndarray, start_index: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        for index in range(out.shape[1]):
            out[row, index] = genomes[np.uint64(start_index + row), index]


@compile_noalloc_kernel
def encode_permutation(settings: int, x: np.ndarray, genome: np.ndarray) -> bool:
    for item in range(len(x)):
        genome[item] = 0  # Use the genome as scratch space to detect duplicates.
    for item in x:
        if not 0 <= item < len(x) or genome[item]:
            return False
        genome[item] = 1
    for index in range(len(x)):
        genome[index] = x[index]
    return True
