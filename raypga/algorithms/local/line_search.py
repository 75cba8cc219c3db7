"""A line search on values alone. A trial costs one evaluation and a gradient costs many, so it is nearly exact."""

from __future__ import annotations

import math
from bisect import insort
from typing import NamedTuple

import numpy as np

from raypga.algorithms.local.protocol import VALUE, VIOLATION, Search, Subspace

_MAX_TRIAL_COUNT = 20
_MAX_REFINEMENT_COUNT = 8
_MIN_SHRINK_FACTOR, _MAX_SHRINK_FACTOR, _MAX_GROWTH_FACTOR = 0.01, 0.5, 10.0
_RELATIVE_TOLERANCE = 0.2
_ROUNDING_ERROR = 1e-15


class Trial(NamedTuple):
    length: float  # As a multiple of the direction.
    value: float
    point: np.ndarray


def search_line(
    subspace: Subspace, point: np.ndarray, value: float, direction: np.ndarray, slope: float
) -> Search[Trial]:
    """Return the best trial along `direction`, projected into the bounds. `slope` is negative."""
    trials, length, best_index = [Trial(0.0, value, point)], 1.0, 0
    known_points = {point.tobytes()}
    for trial_index in range(_MAX_TRIAL_COUNT):
        trial_point = subspace.clip_point(point + length * direction)
        if trial_point.tobytes() in known_points:
            break
        known_points.add(trial_point.tobytes())
        outcome = (yield from subspace.evaluate_points(trial_point[None]))[0].tolist()
        trial = Trial(length, math.inf if outcome[VIOLATION] else outcome[VALUE], trial_point)
        insort(trials, trial, key=lambda item: item.length)
        best_index = min(range(len(trials)), key=lambda index: trials[index].value)
        best_length = trials[best_index].length
        if best_index == 0:
            shortest = trials[1].length
            estimate = (
                _interpolate_from_slope(value, slope, trials[1]) if trials[1].value < math.inf else 0.1 * shortest
            )
            length = min(max(estimate, _MIN_SHRINK_FACTOR * shortest), _MAX_SHRINK_FACTOR * shortest)
            if -slope * length <= _ROUNDING_ERROR * abs(value):
                break
            continue
        length = _interpolate_from_slope(value, slope, trial) if len(trials) == 2 else _interpolate(trials, best_index)
        if best_index == len(trials) - 1:
            length = min(length, _MAX_GROWTH_FACTOR * best_length)
        elif not trials[best_index - 1].length < length < trials[best_index + 1].length:
            length = (best_length + trials[best_index + 1].length) / 2
        if trial_index >= _MAX_REFINEMENT_COUNT or not abs(length - best_length) >= _RELATIVE_TOLERANCE * best_length:
            break
    return trials[best_index]


def _interpolate_from_slope(value: float, slope: float, trial: Trial) -> float:
    """Return the minimum of the parabola with `value` and `slope` at 0 that passes through `trial`, or infinity."""
    excess = trial.value - value - slope * trial.length
    return -slope * trial.length * trial.length / (2 * excess) if excess > 0 else math.inf


def _interpolate(trials: list[Trial], best_index: int) -> float:
    """Return the minimum of the parabola through the three trials around the best one, or infinity."""
    middle_index = min(best_index, len(trials) - 2)
    left, middle, right = trials[middle_index - 1 : middle_index + 2]
    left_slope = (middle.value - left.value) / (middle.length - left.length)
    right_slope = (right.value - middle.value) / (right.length - middle.length)
    curvature = (right_slope - left_slope) / (right.length - left.length)
    return (left.length + middle.length) / 2 - left_slope / (2 * curvature) if 0 < curvature < math.inf else math.inf
