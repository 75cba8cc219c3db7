"""The layout of a dict as a record, and the kernel that decodes a genome into it for a jitted function."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address
from raypga.jit.records import RecordDict
from raypga.spaces.base import Space
from raypga.spaces.composite import BinaryField, FixedValue
from raypga.spaces.dictionary import DictSpace
from raypga.spaces.numeric import Integer, IntegerScale, Real, RealScale, decode_integer, decode_real
from raypga.spaces.permutation import RandomKeys, sort_keys
from raypga.spaces.subset import Subset, decode_subset

U = np.uint64
# Columns of `RecordLayout.fields`. ENTRY_BYTES is 0 for a field without a table.
# PARAMETER is an integer's step, a subset's size, or _LOG for a logarithmic scale.
KIND, GENE_OFFSET, VALUE_COUNT, RECORD_OFFSET, TABLE_OFFSET, ENTRY_BYTES, PARAMETER = range(7)
REALS, INTEGERS, CHOICES, CONSTANT, ORDERING, SUBSET = range(6)
_LOG = -1


class RecordLayout(NamedTuple):
    fields: np.ndarray
    real_scales: np.ndarray  # Rows low, high, offset, factor and divisor, with a column for each gene.
    integer_scales: np.ndarray  # Rows low, high and origin.
    tables: np.ndarray  # The choices of every field, as words.
    indices: np.ndarray  # Scratch, with an element for each gene.
    sort_address: int
    subset_address: int


def enable_records(space: DictSpace) -> None:
    """Make every x of `space` a dict that a jitted function accepts. Raises `UsageError` if no record can hold it."""
    space.create_dict = functools.partial(RecordDict, _create_dtype(space, "space"))


def _create_dtype(space: Space, path: str) -> np.dtype[Any]:
    """Each field starts at a multiple of 8 bytes."""
    if not isinstance(space, DictSpace):
        table = _get_table(space, path)
        dtype = np.dtype(np.float64 if isinstance(space, Real) else np.int64) if table is None else table.dtype
        return np.dtype((dtype, (() if space.is_scalar else space.shape) + (() if table is None else table.shape[1:])))
    for name in space.spaces:
        if not isinstance(name, str):
            raise UsageError(f"{path} has the key {name!r}, and only strings can name fields")
    formats = [_create_dtype(item.space, f"{path}[{name!r}]") for name, item in space.named_segments.items()]
    offsets = np.cumsum([0, *(-(-item.itemsize // 8) * 8 for item in formats)]).tolist()
    return np.dtype(
        {"names": list(space.spaces), "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]}, align=True
    )


def _get_table(space: Any, path: str) -> np.ndarray | None:
    """Return the values that a variable selects by index, or None if it is a number."""
    if isinstance(space, BinaryField):
        return np.arange(2).astype(space.dtype)
    table = getattr(space.permutation if isinstance(space, RandomKeys) else space, "table", None)
    if table is None:
        if isinstance(space, Real | Integer | RandomKeys | Subset):
            return None
        raise UsageError(f"{path} is conditional, so its fields vary")
    try:
        values = np.array(table.objects)
    except ValueError:  # Ragged.
        values = np.array(None)
    is_text = values.dtype.kind == "U" and values.ndim == 1 and all(isinstance(item, str) for item in table.objects)
    if not (is_text and (space.is_scalar or not space.shape)) and (values.dtype.kind not in "biuf" or not values.size):
        raise UsageError(f"{path} holds values other than numbers, equal-shaped arrays of numbers or single strings")
    return values


def _iterate_fields(
    space: Any, dtype: Any, gene_offset: int = 0, byte_offset: int = 0
) -> Iterator[tuple[Any, int, int]]:
    """Yield each variable that is not a dict, with its offsets in the genome and in the record."""
    if not isinstance(space, DictSpace):
        yield space, gene_offset, byte_offset
        return
    for name, (variable, word_offset) in space.named_segments.items():
        yield from _iterate_fields(
            variable, dtype[name], gene_offset + word_offset, byte_offset + dtype.fields[name][1]
        )


def create_record_layout(space: DictSpace, dtype: np.dtype[Any]) -> RecordLayout:
    fields, tables, addresses = [], bytearray(), {ORDERING: 0, SUBSET: 0}
    real_scales, integer_scales = np.zeros((5, space.gene_count)), np.zeros((3, space.gene_count), np.int64)
    genome, indices = np.zeros(1, np.uint64), np.zeros(space.gene_count + 1, np.int64)
    for variable, gene_offset, byte_offset in _iterate_fields(space, dtype):
        table, columns, parameter = _get_table(variable, ""), slice(gene_offset, gene_offset + variable.gene_count), 0
        if isinstance(variable, RandomKeys):
            kind, addresses[ORDERING] = ORDERING, get_kernel_address(sort_keys, genome, indices)
        elif isinstance(variable, Subset):
            kind, parameter = SUBSET, variable.size
            addresses[SUBSET] = get_kernel_address(decode_subset, parameter, genome, indices)
        elif table is not None:
            kind = CONSTANT if isinstance(variable, FixedValue) else CHOICES
        elif isinstance(variable, Real):
            kind, parameter, scale = REALS, _LOG * variable.log, variable.codec.settings
            real_scales[:4, columns], real_scales[4, columns] = scale[:4], scale.divisor
        else:
            scale = variable.codec.settings
            kind, parameter, integer_scales[:, columns] = INTEGERS, _LOG if scale.log else scale.step, scale[:3]
        entry_bytes = 0 if table is None else table.nbytes // len(table)
        fields.append((kind, gene_offset, variable.gene_count or 1, byte_offset, len(tables), entry_bytes, parameter))
        tables += b"" if table is None else table.tobytes() + bytes(-table.nbytes % 8)
    table_words = np.frombuffer(tables, np.uint64).copy()
    return RecordLayout(
        np.array(fields, np.int64), real_scales, integer_scales, table_words, indices, *addresses.values()
    )


@compile_noalloc_kernel
def decode_record(layout: RecordLayout, genomes: np.ndarray, row: int, out: np.ndarray) -> None:
    """Decode one genome into the record whose words are the first row of `out`, an int64 matrix."""
    words, reals, integers = out[0], layout.real_scales, layout.integer_scales
    for field in layout.fields:
        kind, start, count, entry_bytes = field[KIND], field[GENE_OFFSET], field[VALUE_COUNT], field[ENTRY_BYTES]
        genes, target = genomes[row, start : start + count], words[field[RECORD_OFFSET] // 8 :]
        values = layout.indices[:count] if entry_bytes else target[:count]
        if kind == REALS:
            real_scale = RealScale(
                reals[0], reals[1], reals[2], reals[3], reals[4, start], field[PARAMETER] == _LOG, False
            )
            for index in range(count):
                values[index] = np.float64(decode_real(real_scale, start + index, genes[index])).view(np.int64)
        elif kind == INTEGERS:
            scale = IntegerScale(integers[0], integers[1], integers[2], abs(field[PARAMETER]), field[PARAMETER] == _LOG)
            for index in range(count):
                values[index] = decode_integer(scale, start + index, genes[index])
        elif kind == ORDERING:
            call_address(layout.sort_address, None, (genes, values))
        elif kind == SUBSET:
            call_address(layout.subset_address, None, (field[PARAMETER], genes, values))
        else:
            for index in range(count):
                values[index] = 0 if kind == CONSTANT else np.int64(U(genes[index]).view(np.float64))
        table = layout.tables[field[TABLE_OFFSET] // 8 :]
        if entry_bytes == 8:
            for index in range(count):
                target[index] = np.int64(table[U(values[index])])
        elif entry_bytes:
            table_bytes, target_bytes = table.view(np.uint8), target.view(np.uint8)
            for index in range(count):
                for byte in range(entry_bytes):
                    target_bytes[U(index * entry_bytes + byte)] = table_bytes[U(values[index] * entry_bytes + byte)]
