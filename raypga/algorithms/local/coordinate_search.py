"""A global search along every axis at once, for a function that is a sum of terms of one variable each.

All samples vary one coordinate of the same point, so they form large batches. A pass samples a grid on each axis,
refines the minima that may be the lowest by parabolic interpolation, and then combines the best coordinates.
"""

from __future__ import annotations

import numpy as np

from raypga.algorithms.local.protocol import Search, Start, Subspace, get_values
from raypga.spaces.numeric import REAL

GRID_SIZE = 28
_MAX_PASS_COUNT = 4
_TEST_COUNT = 2
_MAX_INTERACTION_FRACTION = 0.01
_MAX_REFINEMENT_COUNT = 24
_SAMPLES_PER_REFINEMENT = 5
_DEPTH_MARGIN = 0.5  # Times a bracket's curvature and two widths: how far its parabola may be from the function.
_VALUE_PRECISION = 1e-14
_SCALE_FRACTION = 1e-6  # Of the largest sample. It stands for the value if that is near zero.


def run_coordinate_search(subspace: Subspace, value: float, start: Start) -> Search[None]:
    """Search from the subspace's origin, which has `value`, unless a few evaluations show that variables interact."""
    point, generator = subspace.origin, np.random.default_rng(start.seed)
    for _ in range(_TEST_COUNT if subspace.size > 1 else 0):
        if not (yield from _test_separability(subspace, point, value, generator)):
            return
    for _ in range(_MAX_PASS_COUNT):
        new_point, new_value, min_gain = yield from _search_axes(subspace, point, value, generator)
        if not new_value < value - min_gain:
            return
        point, value = new_point, new_value


def _round_positions(subspace: Subspace, positions: np.ndarray) -> np.ndarray:
    """`positions` has one row for each axis."""
    low, high, gene_types = (column[:, None] for column in subspace.bounds)
    return np.minimum(np.maximum(np.where(gene_types == REAL, positions, np.rint(positions) + 0.0), low), high)


def _test_separability(
    subspace: Subspace, point: np.ndarray, value: float, generator: np.random.Generator
) -> Search[bool]:
    """Move two halves of the variables alone and together, and test that their effects add."""
    other = _round_positions(subspace, (subspace.low + subspace.span * generator.random(subspace.size))[:, None])[:, 0]
    is_first_half = generator.permutation(subspace.size) % 2 == 0
    points = np.array([np.where(is_first_half, other, point), np.where(is_first_half, point, other), other])
    first, second, both = get_values((yield from subspace.evaluate_points(points))) - value
    return bool(abs(both - first - second) < _MAX_INTERACTION_FRACTION * min(abs(first), abs(second)) < np.inf)


def _search_axes(
    subspace: Subspace, point: np.ndarray, value: float, generator: np.random.Generator
) -> Search[tuple[np.ndarray, float, float]]:
    """Return the best position on each axis through `point`, their joint value, and the gain that may be rounding."""
    size, grid_size = subspace.size, GRID_SIZE
    grid = (np.arange(-1, grid_size) + generator.random((size, 1))) / (grid_size - 1)  # Its ends become the bounds.
    samples = _round_positions(subspace, subspace.low[:, None] + subspace.span[:, None] * grid)
    # Each row is sorted by position, and padded with NaN.
    positions, values, axes = point[:, None], np.full((size, 1), value), np.arange(size)[:, None]
    best_point, best_value, min_gain = point, value, 0.0
    for refinement_index in range(_MAX_REFINEMENT_COUNT):
        is_new = (samples == samples) & (samples[:, :, None] != positions[:, None]).all(axis=2)
        is_new[:, 1:] &= samples[:, 1:] != samples[:, :-1]
        if not is_new.any():
            break
        new_values = np.full(samples.shape, np.inf)
        new_values[is_new] = get_values(
            (yield from subspace.evaluate_moves(point, is_new.nonzero()[0], samples[is_new]))
        )
        min_gain = min_gain or _VALUE_PRECISION * max(
            abs(value), _SCALE_FRACTION * abs(new_values[new_values < np.inf]).max(initial=0)
        )
        positions, values = np.hstack([positions, np.where(is_new, samples, np.nan)]), np.hstack([values, new_values])
        order = positions.argsort(axis=1)[:, : (positions == positions).sum(axis=1).max()]
        positions, values = positions[axes, order], values[axes, order]
        samples = _round_positions(subspace, _select_samples(positions, values, min_gain))
        if refinement_index % 2 or np.isnan(samples).all():  # A run that stops within the pass keeps most of its gain.
            columns, is_better = values.argmin(axis=1), values.min(axis=1) < value
            joint_point = np.where(is_better, positions[axes[:, 0], columns], point)
            if np.count_nonzero(is_better) < 2:  # It is one of the samples.
                best_point, best_value = joint_point, values.min()
            elif (joint_point != best_point).any():
                best_point = joint_point
                best_value = get_values((yield from subspace.evaluate_points(joint_point[None])))[0]
    return best_point, best_value, min_gain


def _select_samples(positions: np.ndarray, values: np.ndarray, min_gain: float) -> np.ndarray:
    """Return the next positions on each axis, or NaN: the vertices of the parabolas through promising brackets."""
    widths = positions[:, 1:] - positions[:, :-1]
    slopes = (values[:, 1:] - values[:, :-1]) / widths
    left, right, middle_values = widths[:, :-1], widths[:, 1:], values[:, 1:-1]
    curvatures = (slopes[:, 1:] - slopes[:, :-1]) / (left + right)
    offsets = -(slopes[:, :-1] / curvatures + left) / 2
    # A parabola that hardly moves in a lopsided bracket is unreliable, so the longer side is shortened instead.
    longer, shorter = np.maximum(left, right), np.minimum(left, right)
    depths = curvatures * (offsets**2 + _DEPTH_MARGIN * longer * shorter)
    is_slow = (abs(offsets) < 0.1 * shorter) & (longer > 20 * shorter)
    offsets = np.where(is_slow, np.where(right > left, 1, -1) * np.maximum(2 * abs(offsets), 0.1 * shorter), offsets)
    lower_estimates = middle_values - depths
    is_bracket = (slopes[:, :-1] <= 0) & (slopes[:, 1:] >= 0) & (depths > min_gain) & (depths < np.inf)
    is_promising = is_bracket & (lower_estimates < values.min(axis=1, keepdims=True))
    columns = np.where(is_promising, lower_estimates, np.inf).argsort(axis=1)[:, :_SAMPLES_PER_REFINEMENT]
    return np.where(is_promising, positions[:, 1:-1] + offsets, np.nan)[np.arange(len(columns))[:, None], columns]
