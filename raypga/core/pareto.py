"""Ranking by several objectives: non-dominated sorting, and diversity selection within a front.

A row of scores is the constraint violation followed by the objectives. A smaller violation always dominates. Among
equal rows only the first is non-dominated, so a front has no duplicate points.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from raypga.core.sorting import argsort_buckets, pad_to_vector_width, sort_rows
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.jit.function_pointers import call_address, get_kernel_address

U, F = np.uint64, np.float32
# Diversity selection costs (selected points) * (front size), so a large front is processed in blocks.
_MAX_SELECTED_PER_BLOCK, _MAX_POINTS_PER_BLOCK = 512, 2**16
_MAX_COMPARED_POINTS = 512
# Up to this row count, vectorised pairwise comparison of three objectives is faster than a tree.
_MAX_PAIRWISE_COUNT = 2048
_MAX_MAGNITUDE = 1e290  # Larger values are excluded when an objective is normalised.
_MAX_NORMALIZED_VALUE = 1e6  # Normalised values are clipped to this limit.
_MIN_FRONT_IMPROVEMENT = 1e-3
_TRADEOFF_WEIGHT = 0.03
_MIN_SQUARED_DISTANCE = 1e-5  # Bounds a term of the crowding, so that its removal leaves a negligible rounding error.
_INDEX_MASK, _UNPROTECTED_BIT = _MAX_PAIRWISE_COUNT - 1, 2**62

# Columns of the nodes of a priority search tree, which stores one front of three objectives. The tree is a min-heap on
# the third objective, and branches on the bits of the key: the point's rank in the second objective.
LEFT, RIGHT, POINT, KEY = range(4)


@compile_internal_kernel(forceinline=True)
def _is_dominated_by_tree(scores: np.ndarray, nodes: np.ndarray, node: int, row: int, bit: int) -> bool:
    key, third_value = nodes[U(row), KEY], scores[U(row), 3]
    while node >= 0 and scores[U(nodes[U(node), POINT]), 3] <= third_value:
        if nodes[U(nodes[U(node), POINT]), KEY] < key:
            return True
        side, left = (key >> bit) & 1, nodes[U(node), LEFT]
        if side == RIGHT and left >= 0 and scores[U(nodes[U(left), POINT]), 3] <= third_value:
            return True
        node, bit = nodes[U(node), U(side)], bit - 1
    return False


@compile_internal_kernel(forceinline=True)
def _insert_into_tree(scores: np.ndarray, nodes: np.ndarray, node: int, row: int, bit: int) -> None:
    inserted = row
    while True:
        current = nodes[U(node), POINT]
        if scores[U(inserted), 3] < scores[U(current), 3]:
            nodes[U(node), POINT], inserted = inserted, current
        side = U((nodes[U(inserted), KEY] >> bit) & 1)
        if nodes[U(node), side] < 0:
            nodes[U(node), side], nodes[U(row), POINT] = row, inserted
            return
        node, bit = nodes[U(node), side], bit - 1


@compile_kernel
def assign_fronts_by_bisection(scores: np.ndarray, sorted_indices: np.ndarray, front_indices: np.ndarray) -> None:
    """Assign fronts for two or three objectives, in about n log n time (Zhang et al., 2015).

    `sorted_indices` is the lexicographic order of the scores, so that a row can be dominated only by an earlier row.
    """
    count, has_trees = len(sorted_indices), scores.shape[1] == 4
    heads, nodes, top_bit = np.zeros(count, np.int32), np.zeros((count * has_trees, 4), np.int32), 0
    if has_trees:
        for key, row in enumerate(sort_rows(scores, sorted_indices, np.int64(2), np.int64(2))):
            nodes[row, LEFT], nodes[row, RIGHT], nodes[row, POINT], nodes[row, KEY] = -1, -1, row, key
        while count >> top_bit > 1:
            top_bit += 1
    front_count = min_front = 0
    for index in range(count):
        row = sorted_indices[index]
        if scores[U(row), 0] != scores[U(sorted_indices[max(index - 1, 0)]), 0]:
            min_front = front_count
        low, high = min_front, front_count
        while low < high:
            middle = (low + high) >> 1
            head = heads[U(middle)]
            if has_trees:
                is_dominated = _is_dominated_by_tree(scores, nodes, head, row, top_bit)
            else:
                is_dominated = scores[U(head), 2] <= scores[U(row), 2]
            low, high = (middle + 1, high) if is_dominated else (low, middle)
        if has_trees and low < front_count:
            _insert_into_tree(scores, nodes, heads[U(low)], row, top_bit)
        else:
            heads[U(low)] = row
        front_indices[index], front_count = low, max(front_count, low + 1)


@compile_kernel
def assign_fronts_by_pairs(scores: np.ndarray, sorted_indices: np.ndarray, front_indices: np.ndarray) -> None:
    """Assign fronts for three or more objectives. A row's front is 1 + the largest front of a row that dominates it."""
    count, compared_objective_count = len(sorted_indices), scores.shape[1] - 2
    values = np.zeros((compared_objective_count + 2, pad_to_vector_width(count)), np.float64)
    # Two extra rows of `values`: each point's front index + 1, and a masked copy of that row.
    next_front_row, masked_row = compared_objective_count, compared_objective_count + 1
    front_count = min_front = 0
    for index in range(count):
        row, earlier_count = U(sorted_indices[index]), pad_to_vector_width(index)
        if scores[row, 0] != scores[U(sorted_indices[max(index - 1, 0)]), 0]:
            min_front = front_count
        source_row = next_front_row
        for objective in range(2, compared_objective_count):
            value = scores[row, 2 + objective]
            for other_index in range(earlier_count):
                values[masked_row, other_index] = values[U(source_row), other_index] * (
                    values[objective, other_index] <= value
                )
            source_row = masked_row
        second_value, third_value, front_bits = scores[row, 2], scores[row, 3], np.int64(0)
        for other_index in range(earlier_count):
            is_dominated = (values[0, other_index] <= second_value) & (values[1, other_index] <= third_value)
            # Non-negative floats sort like their bit patterns, and an integer maximum is vectorised.
            front_bits = max(
                front_bits, np.float64(values[U(source_row), other_index]).view(np.int64) & -np.int64(is_dominated)
            )
        front_indices[index] = front = max(min_front, int(np.int64(front_bits).view(np.float64)))
        for objective in range(compared_objective_count):
            values[objective, index] = scores[row, 2 + objective]
        values[next_front_row, index], front_count = front + 1, max(front_count, front + 1)


@compile_kernel
def normalize_objectives(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the objectives scaled to about [0, 1], with one row per objective and at least three rows.

    The scale is a clipped mean, so that an outlier does not compress the other points. Only a few points
    count as outliers, or else an objective whose values span many magnitudes would be scaled to its smallest.
    """
    count = len(rows)
    points = np.zeros((max(3, scores.shape[1] - 1), pad_to_vector_width(count)), np.float32)
    values = np.zeros(count, np.float64)
    for objective in range(scores.shape[1] - 1):
        min_value, max_value = _MAX_MAGNITUDE, -_MAX_MAGNITUDE
        for index in range(count):
            values[index] = value = scores[U(rows[index]), objective + 1]
            if abs(value) < _MAX_MAGNITUDE:
                min_value, max_value = min(min_value, value), max(max_value, value)
        limit, previous_limit = max_value - min_value, np.inf
        while 0.0 < limit < 0.7 * previous_limit:
            total, above_count, clipped_count = 0.0, 0, 0
            for value in values:
                if min_value < value <= max_value:
                    total, above_count = total + min(value - min_value, limit), above_count + 1
                    clipped_count += int(value - min_value > limit)
            if clipped_count > 1 + count // 64:
                limit = previous_limit
                break
            limit, previous_limit = 4.0 * total / above_count, limit
        scale = 2.0 / max(limit, 1.0 / _MAX_MAGNITUDE)
        for index in range(count):
            points[objective, index] = max(-1.0, min((values[index] - min_value) * scale, _MAX_NORMALIZED_VALUE))
    return points


@compile_internal_kernel
def _update_distances(
    points: np.ndarray, selected_index: int, distances: np.ndarray, partial_sums: np.ndarray, mask: int
) -> int:
    """Lower each of `distances` to the point's distance from point `selected_index`, and return the maximum.

    The distance includes only the objectives in which the point is better (Li et al., 2014), so a poorly converged
    point has a small distance. An entry holds the bits of the squared distance, with the point's inverted index in the
    bits of `mask`, so that an integer maximum finds the farthest point.
    """
    for objective in range(3, len(points)):
        selected_value = points[objective, selected_index]
        for index in range(len(distances)):
            advantage = max(selected_value - points[objective, index], F(0))
            partial_sums[index] = advantage * advantage + (partial_sums[index] if objective > 3 else F(0))
    x, y, z = points[0, selected_index], points[1, selected_index], points[2, selected_index]
    max_distance = np.int32(-1)
    for index in range(len(distances)):
        a, b, c = max(x - points[0, index], F(0)), max(y - points[1, index], F(0)), max(z - points[2, index], F(0))
        bits = F(partial_sums[index] + a * a + b * b + c * c).view(np.int32)
        distances[index] = distance = min(distances[index], np.int32((bits | mask) ^ (index & mask)))
        max_distance = max(max_distance, distance)
    return int(max_distance)


@compile_kernel(no_cpython_wrapper=True)
def _select_diverse_points(scores: np.ndarray, front: np.ndarray, selected: np.ndarray) -> None:
    """Fill `selected` from `front`: the best in each objective, then repeatedly the farthest from those selected."""
    block_count = 1 + max((len(selected) - 1) // _MAX_SELECTED_PER_BLOCK, (len(front) - 1) // _MAX_POINTS_PER_BLOCK)
    end = 0
    for block in range(block_count):
        start, end = end, end + (len(front) - block + block_count - 1) // block_count
        rows, mask = front[start:end], 1
        while mask < len(rows) - 1:
            mask = 2 * mask + 1
        points = normalize_objectives(scores, rows)
        distances, partial_sums = np.zeros(points.shape[1], np.int32), np.zeros(points.shape[1], np.float32)
        for index in range(len(distances)):
            distances[index] = 2**31 - 1 if index < len(rows) else -1
        column = max_distance = 0
        for slot in range(block, len(selected), block_count):
            selected_index = -1
            while selected_index < 0 and column + 1 < scores.shape[1]:
                column, best_index = column + 1, 0
                for index in range(len(rows)):
                    if scores[U(rows[index]), column] < scores[U(rows[U(best_index)]), column]:
                        best_index = index
                selected_index = best_index if distances[best_index] >= 0 else -1
            selected_index = ~max_distance & mask if selected_index < 0 else selected_index
            selected[slot], distances[selected_index] = rows[selected_index], -1
            max_distance = _update_distances(points, selected_index, distances, partial_sums, mask)


@compile_kernel(no_cpython_wrapper=True)
def _eliminate_crowded_points(scores: np.ndarray, front: np.ndarray, selected: np.ndarray) -> None:
    """Fill `selected` from `front` by repeatedly removing the most crowded point. The last to remain comes first.

    A point's crowding is the sum of its distances from the others to the power -4. The distance is that of
    `_update_distances`, so a point that many others nearly dominate is crowded. The best point in each
    objective, with a small weight on the others, is removed last.
    """
    count, points = len(front), normalize_objectives(scores, front)
    crowding, distances = np.zeros(points.shape[1], np.float64), np.zeros(points.shape[1], np.float32)
    index_keys = np.zeros(len(crowding), np.int64)  # Added to the bits of the crowding, so that a maximum finds it.
    for index in range(len(crowding)):
        crowding[index], index_keys[index] = 1.0 if index < count else -np.inf, index + _UNPROTECTED_BIT
        for objective in range(len(points)):
            distances[index] += _TRADEOFF_WEIGHT * points[objective, index]
    for objective in range(len(points)):
        best_index, best_value = 0, np.inf
        for index in range(count):
            if points[objective, index] + distances[index] < best_value:
                best_index, best_value = index, points[objective, index] + distances[index]
        index_keys[best_index] &= _INDEX_MASK
    max_bits = np.int64(0)
    for step in range(2 * count):  # Add each point's term to all the others, and then remove the points.
        source, sign = (step, 1.0) if step < count else (int(max_bits & _INDEX_MASK), -1.0)
        if step >= count:
            crowding[source] = -np.inf
            if 2 * count - 1 - step < len(selected):
                selected[2 * count - 1 - step] = front[source]
        for index in range(len(distances)):
            distances[index] = _MIN_SQUARED_DISTANCE
        for objective in range(len(points)):
            value = points[objective, source]
            for index in range(len(distances)):
                advantage = max(value - points[objective, index], F(0))
                distances[index] += advantage * advantage
        distances[source], max_bits = np.inf, np.int64(0)
        for index in range(len(distances)):
            crowding[index] = total = crowding[index] + sign * (F(1) / (distances[index] * distances[index]))
            max_bits = max(max_bits, (np.float64(total).view(np.int64) >> 1) & ~_INDEX_MASK | index_keys[index])


class RankingKernels(NamedTuple):
    """The addresses of the kernels that suit a number of rows and objectives."""

    assign_fronts: int
    select_within_front: int


@functools.cache
def _bind_ranking_kernels(should_bisect: bool, should_eliminate: bool) -> RankingKernels:
    functions = (
        assign_fronts_by_bisection if should_bisect else assign_fronts_by_pairs,
        _eliminate_crowded_points if should_eliminate else _select_diverse_points,
    )
    rows = np.zeros(0, np.int32)
    return RankingKernels(*(get_kernel_address(function, np.zeros((0, 0)), rows, rows) for function in functions))


def get_ranking_kernels(count: int, objective_count: int, is_for_search: bool = False) -> RankingKernels:
    """Return the kernels for `select_survivors`, for at most `count` rows.

    Elimination gives a search more pressure toward the front. With two objectives, dominance alone gives enough.
    """
    should_bisect = objective_count == 2 or (objective_count == 3 and count > _MAX_PAIRWISE_COUNT)
    return _bind_ranking_kernels(should_bisect, objective_count > 3 - is_for_search and count <= _MAX_PAIRWISE_COUNT)


@compile_kernel
def select_survivors(
    scores: np.ndarray, selected: np.ndarray, kernels: RankingKernels, is_first_front_only: bool
) -> int:
    """Fill `selected` with rows, ranked by front and then by diversity, and return the non-dominated count.

    With `is_first_front_only`, only the non-dominated rows are written, in lexicographic order.
    """
    count, first_column, last_column = len(scores), np.int64(0), scores.shape[1] - 1
    rows, front_indices = np.zeros(count, np.int32), np.zeros(count, np.int32)
    for row in range(count):
        rows[row] = row
    sorted_indices = sort_rows(scores, rows, first_column, last_column)
    call_address(kernels.assign_fronts, None, (scores, sorted_indices, front_indices))
    by_front = argsort_buckets(front_indices)
    start = nondominated_count = 0
    while start < len(selected):
        end = start
        while end < count and front_indices[U(by_front[end])] == front_indices[U(by_front[start])]:
            rows[end] = sorted_indices[U(by_front[end])]
            end += 1
        if end <= len(selected) and (is_first_front_only or end - start <= 2):
            for index in range(start, end):
                selected[index] = rows[index]
        else:
            call_address(kernels.select_within_front, None, (scores, rows[start:end], selected[start:end]))
            if is_first_front_only:
                for index, row in enumerate(sort_rows(scores, selected, first_column, last_column)):
                    selected[index] = row
        nondominated_count = nondominated_count or min(end, len(selected))
        start = count if is_first_front_only else end
    return nondominated_count


def rank_by_front(scores: np.ndarray, max_count: int, is_first_front_only: bool) -> tuple[np.ndarray, int]:
    """Return up to `max_count` rows, ranked by front and then by diversity, and the non-dominated count."""
    selected = np.empty(min(max_count, len(scores)), np.int32)
    nondominated_count = select_survivors(
        scores, selected, get_ranking_kernels(len(scores), scores.shape[1] - 1), is_first_front_only
    )
    return selected[:nondominated_count] if is_first_front_only else selected, nondominated_count


@compile_kernel
def has_front_advanced(old_front: np.ndarray, new_front: np.ndarray) -> bool:
    """Return whether `new_front` has a smaller violation, more points or significantly better normalised values."""
    if len(old_front) == 0 or new_front[0, 0] != old_front[0, 0]:
        return len(old_front) == 0 or new_front[0, 0] < old_front[0, 0] * (1.0 - 1e-9)
    if len(new_front) > len(old_front):
        return True
    new_count, old_count = min(len(new_front), _MAX_COMPARED_POINTS), min(len(old_front), _MAX_COMPARED_POINTS)
    combined = np.zeros((new_count + old_count, new_front.shape[1]), np.float64)
    rows = np.zeros(new_count + old_count, np.int32)
    for index in range(new_count + old_count):
        rows[index] = index
        for column in range(new_front.shape[1]):
            combined[index, column] = (
                new_front[index * len(new_front) // new_count, column]
                if index < new_count
                else old_front[(index - new_count) * len(old_front) // old_count, column]
            )
    points, improvement = normalize_objectives(combined, rows), 0.0
    distances, partial_sums = np.zeros(points.shape[1], np.int32), np.zeros(points.shape[1], np.float32)
    # The mean distance of the new points from the old front, minus that of the old points from the new front.
    for start, end, weight in ((new_count, new_count + old_count, 1.0 / new_count), (0, new_count, -1.0 / old_count)):
        for index in range(len(distances)):
            distances[index] = 2**31 - 1
        for selected_index in range(start, end):
            _update_distances(points, selected_index, distances, partial_sums, np.int64(0))
        for index in range(new_count + old_count):
            improvement += weight * math.sqrt(np.int32(distances[index]).view(np.float32))
    return improvement > _MIN_FRONT_IMPROVEMENT
