"""LLVM instructions that numba does not expose."""

from __future__ import annotations

from typing import Any

from numba.core import cgutils, types

from raypga.jit.decorators import define_intrinsic


@define_intrinsic(lambda word: int(word).bit_count())
def count_set_bits(typing_context: Any, word: Any) -> Any:
    """Return the number of set bits in a 64-bit word."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@define_intrinsic(lambda word: (int(word) & -int(word)).bit_length() - 1 if word else 64)
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit, or 64 if `word` is zero."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


@define_intrinsic(lambda operators, rate: operators._replace(mutation_rate=rate))
def replace_mutation_rate(typing_context: Any, operators: Any, rate: Any) -> Any:
    """Return `operators._replace(mutation_rate=rate)` for any encoding.

    It does not increment reference counts, so only kernels that do not allocate may call it.
    """
    field_index = operators.fields.index("mutation_rate")

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_value(values[0], values[1], field_index)

    return operators(operators, types.float64), generate_code


@define_intrinsic(lambda condition, if_true, if_false: if_true if condition else if_false)
def select_branchless(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select a value without a branch, for conditions that the branch predictor would miss."""
    return if_true(types.boolean, if_true, if_true), lambda _, builder, __, values: builder.select(*values)
