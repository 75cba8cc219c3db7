"""Select the points of a front with two or three objectives that nearly maximise the hypervolume.

The hypervolume is proportional to the mean, over directions from the reference point, of the longest distance that a
point covers, raised to the number of objectives. A fixed lattice of directions makes that a coverage problem.
"""

from __future__ import annotations

import functools

import numpy as np

from raypga.core.pareto import normalize_objectives
from raypga.jit.decorators import compile_internal_kernel, compile_noalloc_kernel
from raypga.jit.intrinsics import count_trailing_zeros

U, F = np.uint64, np.float32
MAX_SUBSET_SIZE = 512
_BLOCK_COUNT = 64  # Of adjacent directions. A point's mask has one bit for each block where it can still add volume.
_REFERENCE_FACTOR = 1.1  # The reference point, relative to the extent of the front.
_MAX_EXTENT = 4.0  # In normalised objectives. A value beyond it is an outlier.
_COARSE_SUBSET_SIZE = 48
_EXCHANGE_STRIDE, _EXCHANGE_COUNT = 5, 10


@functools.cache
def _create_inverse_directions(objective_count: int, block_size: int) -> np.ndarray:
    """Return the reciprocals of evenly spaced points of the simplex, with the shape (blocks, 3, `block_size`)."""
    indices = np.arange(_BLOCK_COUNT * block_size) + 0.5
    first, second = indices / len(indices), indices * (5**0.5 - 1) / 2 % 1
    if objective_count == 2:
        directions = np.column_stack([first, 1 - first, np.full(len(first), 1e-9)])
    else:
        order = np.lexsort((second, indices // (8 * block_size)))
        radius, second = np.sqrt(first[order]), second[order]
        directions = np.column_stack([1 - radius, radius * second, radius * (1 - second)])
    return np.ascontiguousarray(1 / directions.reshape(_BLOCK_COUNT, block_size, 3).transpose(0, 2, 1), F)


def select_hypervolume_subset(scores: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows of the front `scores` in ascending order, with the best row in each objective.

    The extent of the front is that of a coarse subset, which omits points that are extreme for a negligible gain.
    """
    objective_count, rows = scores.shape[1] - 1, np.arange(len(scores), dtype=np.int32)
    points = normalize_objectives(scores, rows)[:, : len(scores)].T

    def select_rows(initial_rows: np.ndarray, size: int, reference: np.ndarray, block_size: int) -> np.ndarray:
        depths = np.ascontiguousarray(np.clip(1 - points / np.maximum(reference, 1e-6), 0, 1), F)
        selected, directions = np.zeros(size, np.int64), _create_inverse_directions(objective_count, block_size)
        selected[: len(initial_rows)] = initial_rows
        masks, gains = np.full((2, len(scores)), ~U(0)), np.zeros(len(scores), F)
        covered = np.zeros((_BLOCK_COUNT, block_size), F)
        exchange_count = _EXCHANGE_COUNT * bool(len(initial_rows))
        _maximize_coverage(
            depths, directions, objective_count == 3, covered, masks, gains, selected, len(initial_rows), exchange_count
        )
        return selected

    extent = np.minimum(points.max(axis=0), _MAX_EXTENT)
    coarse_rows = select_rows(rows[:0], min(_COARSE_SUBSET_SIZE, len(scores)), 2 * extent, 32)
    extent = np.minimum(points[coarse_rows].max(axis=0), extent)
    best_rows = np.unique([np.lexsort((points.sum(axis=1), values))[0] for values in scores.T[1:]])[:count]
    return np.sort(select_rows(best_rows, count, _REFERENCE_FACTOR * extent, 64 * (1 + count // 128)))


@compile_internal_kernel(fastmath=True)
def _measure_gain(
    depths: np.ndarray, directions: np.ndarray, is_cubic: bool, covered: np.ndarray, mask: np.uint64, should_add: bool
) -> tuple[np.float32, np.uint64]:
    """Return the volume that a point adds to `covered` in the blocks of `mask`, and the blocks where it adds any."""
    total, remaining, x, y, z = F(0), mask, depths[0], depths[1], depths[2]
    while remaining:
        block, gain = U(count_trailing_zeros(remaining)), F(0)
        remaining &= remaining - U(1)
        for index in range(covered.shape[1]):
            radius = min(
                x * directions[block, 0, index], y * directions[block, 1, index], z * directions[block, 2, index]
            )
            volume = radius * radius * (radius if is_cubic else F(1))
            gain += max(volume - covered[block, index], F(0))
            if should_add:
                covered[block, index] = max(volume, covered[block, index])
        total, mask = total + gain, mask & ~(U(gain == 0) << block)
    return total, mask


@compile_noalloc_kernel
def _maximize_coverage(
    depths: np.ndarray,
    directions: np.ndarray,
    is_cubic: bool,
    covered: np.ndarray,
    masks: np.ndarray,
    gains: np.ndarray,
    selected: np.ndarray,
    initial_count: int,
    exchange_count: int,
) -> None:
    """Fill `selected` greedily after its first `initial_count` rows. Each exchange then refills a fifth of it.

    A gain only falls as points are added, so `gains` holds upper bounds, and -1 for a selected row. The first quarter
    of the selection is permanent, and `masks[1]` holds the masks relative to it.
    """
    permanent_count = max(initial_count, len(selected) // 4)
    for exchange in range(1 + exchange_count):
        for index in range(covered.size):
            covered.flat[index] = 0
        for row in range(len(depths)):
            gains[row], masks[0, row] = np.inf, masks[1, row]
        for slot in range(len(selected)):
            is_kept = slot < permanent_count or (slot + exchange) % _EXCHANGE_STRIDE
            if is_kept if exchange else slot < initial_count:
                row = int(selected[slot])
                _measure_gain(depths[row], directions, is_cubic, covered, masks[0, row], np.bool_(True))
                gains[row] = -1
            else:
                selected[slot] = -1
        for slot in range(len(selected)):
            if selected[slot] >= 0:
                continue
            is_saving_masks, best_row, best_gain = exchange == 0 and slot == permanent_count, int(np.int64(0)), F(-1)
            for row in range(len(depths)):
                if gains[row] > best_gain:
                    best_row, best_gain = row, gains[row]
            best_gain = F(-1)
            for index in range(-1, len(depths)):
                row = index if index >= 0 else best_row
                if gains[row] > (F(-1) if is_saving_masks else best_gain):
                    gains[row], masks[0, row] = _measure_gain(
                        depths[row], directions, is_cubic, covered, masks[0, row], np.bool_(False)
                    )
                    masks[1, row] = masks[0, row] if is_saving_masks else masks[1, row]
                    best_row, best_gain = (row, gains[row]) if gains[row] > best_gain else (best_row, best_gain)
            _measure_gain(depths[best_row], directions, is_cubic, covered, masks[0, best_row], np.bool_(True))
            selected[slot], gains[best_row] = best_row, -1
