"""Stable sorts as plain loops, which compile much faster than numba's versions of the NumPy sorts."""

from __future__ import annotations

import numpy as np

from raypga.jit.decorators import compile_internal_kernel, compile_kernel

U = np.uint64
VECTOR_LANE_COUNT = 32  # A vectorised loop over a multiple of this length has no scalar remainder.
_BLOCK_SIZE = 512


@compile_internal_kernel(forceinline=True)
def pad_to_vector_width(count: int) -> int:
    return (count + VECTOR_LANE_COUNT - 1) // VECTOR_LANE_COUNT * VECTOR_LANE_COUNT


@compile_kernel(no_cpython_wrapper=True)
def argsort_buckets(buckets: np.ndarray) -> np.ndarray:
    """Return the indices that sort `buckets`, by counting sort. Values must be in [0, len(buckets))."""
    bucket_offsets, indices = np.zeros(len(buckets) + 1, np.int32), np.zeros(len(buckets), np.int32)
    for bucket in buckets:
        bucket_offsets[U(bucket + 1)] += 1
    for bucket in range(len(buckets)):
        bucket_offsets[bucket + 1] += bucket_offsets[bucket]
    for index in range(len(buckets)):
        bucket = U(buckets[index])
        indices[U(bucket_offsets[bucket])] = index
        bucket_offsets[bucket] += 1
    return indices


@compile_internal_kernel(forceinline=True)
def _is_row_smaller(table: np.ndarray, row: int, other_row: int, first_column: int, last_column: int) -> bool:
    for column in range(first_column, last_column):
        value, other_value = table[U(row), U(column)], table[U(other_row), U(column)]
        if value != other_value:
            return value < other_value
    return table[U(row), U(last_column)] < table[U(other_row), U(last_column)]


@compile_kernel(no_cpython_wrapper=True)
def _sort_block(table: np.ndarray, rows: np.ndarray, first_column: int, last_column: int, out: np.ndarray) -> None:
    """Write `rows` to `out` in sorted order.

    Counting the smaller keys of each key is quadratic, but vectorised and branchless. The float32 keys are approximate,
    so an insertion sort corrects the remaining inversions.
    """
    count = len(rows)
    keys, smaller_counts = np.zeros(pad_to_vector_width(count), np.float32), np.zeros(count, np.int32)
    for index in range(len(keys)):
        row = U(rows[min(index, count - 1)])
        primary, secondary = table[row, first_column], table[row, min(first_column + 1, last_column)]
        key = secondary if primary == 0.0 or first_column == last_column else 1e30 * (1.0 + primary)
        keys[index] = key if index < count else np.inf
    for index in range(count):
        key, smaller_count = keys[index], np.int32(0)
        for other_index in range(len(keys)):
            smaller_count = np.int32(smaller_count + (keys[other_index] < key))
        smaller_counts[index] = smaller_count
    indices = argsort_buckets(smaller_counts)
    for index in range(count):
        inserted, slot = indices[index], index
        while slot:
            inserted_row, previous_row = rows[U(inserted)], rows[U(indices[U(slot - 1)])]
            if _is_row_smaller(table, previous_row, inserted_row, first_column, last_column):
                break
            if indices[U(slot - 1)] < inserted and not _is_row_smaller(
                table, inserted_row, previous_row, first_column, last_column
            ):
                break
            indices[U(slot)], slot = indices[U(slot - 1)], slot - 1
        indices[U(slot)] = inserted
    for index in range(count):
        out[index] = rows[U(indices[index])]


@compile_internal_kernel
def _merge_runs(
    table: np.ndarray, first_column: int, last_column: int, source: np.ndarray, middle: np.int64, target: np.ndarray
) -> None:
    """Merge two sorted runs. An entry holds a row's first two keys and its index, which avoids a cache miss."""
    left, right = 0, min(int(middle), len(source))
    for index in range(len(source)):
        if left == middle or right == len(source):
            should_take_right = left == middle
        else:
            left_index, right_index = U(left), U(right)
            if source[left_index, 0] != source[right_index, 0]:
                should_take_right = source[right_index, 0] < source[left_index, 0]
            elif source[left_index, 1] != source[right_index, 1]:
                should_take_right = source[right_index, 1] < source[left_index, 1]
            else:
                should_take_right = _is_row_smaller(
                    table, np.int32(source[right_index, 2]), np.int32(source[left_index, 2]), first_column, last_column
                )
        # Branchless, because the condition is unpredictable.
        source_index = U(left + (right - left) * should_take_right)
        target[index, 0], target[index, 1], target[index, 2] = (
            source[source_index, 0],
            source[source_index, 1],
            source[source_index, 2],
        )
        left, right = left + 1 - should_take_right, right + should_take_right


@compile_kernel
def sort_rows(table: np.ndarray, rows: np.ndarray, first_column: int, last_column: int) -> np.ndarray:
    """Return a copy of `rows`, sorted lexicographically by the columns `first_column` to `last_column` of `table`.

    It is fastest if the first of several columns is mostly zero, as the constraint violation is.
    """
    count, run_length = len(rows), np.int64(_BLOCK_SIZE)
    indices = np.zeros(count, np.int32)
    for start in range(0, count, run_length):
        _sort_block(table, rows[start : start + run_length], first_column, last_column, indices[start:])
    if count <= run_length:
        return indices
    source, target = np.zeros((count, 3), np.float64), np.zeros((count, 3), np.float64)
    for index, row in enumerate(indices):
        source[index, 0], source[index, 1], source[index, 2] = (
            table[row, first_column],
            table[row, min(first_column + 1, last_column)],
            row,
        )
    while run_length < count:
        for start in range(0, count, 2 * run_length):
            _merge_runs(
                table, first_column, last_column, source[start : start + 2 * run_length], run_length, target[start:]
            )
        source, target, run_length = target, source, 2 * run_length
    for index in range(count):
        indices[index] = source[index, 2]
    return indices
