"""The temperature, from a histogram of the recent increases in value, and the weight of the penalty.

A cycle cools geometrically from a hot to a cold temperature, and ends at zero. Each of the two is a fraction of the
typical increase, moved as little as is needed for the fraction of accepted increases to be within limits. The limits
matter where the increases have one size, or sizes that differ by orders of magnitude.
`benchmarks/discrete.py fitting` runs the instances that the parameters were fitted on.
"""

from __future__ import annotations

import math

import numpy as np

from raypga.algorithms.annealing.state import LEVEL_SUM, LEVEL_WEIGHT, PENALTY_WEIGHT, TEMPERATURE, TYPICAL_INCREASE
from raypga.jit.decorators import compile_internal_kernel

U = np.uint64

_HOT_FRACTION = 0.13
_MIN_HOT_RATE = 0.01
_MAX_HOT_RATE = 0.35
_COLD_FRACTION = 0.018
_MIN_COLD_RATE = 0.0005
_MAX_COLD_RATE = 0.07

_FEASIBLE_FRACTION = 0.6  # Of the time, which the weight of the penalty aims at.
_PENALTY_RATE = 0.1  # The change of the weight's logarithm, in `time_scale` evaluations.
_MIN_PENALTY_RATIO, _MAX_PENALTY_RATIO = 0.01, 1e4  # Between the changes in the penalty and in the value.

# A positive float's level is its exponent and its first two mantissa bits, so the bins suit values of any scale.
_LEVEL_SHIFT = 50
_LEVELS_PER_OCTAVE = 4
BIN_COUNT = 2 ** (63 - _LEVEL_SHIFT)
_MIN_BIN_WEIGHT = 0.01
# The Metropolis probability of an increase that is `index - _MIN_OFFSET` levels above the temperature.
_MIN_OFFSET, _MAX_OFFSET = 32, 18
_PROBABILITIES = np.exp(-(2.0 ** (np.arange(-_MIN_OFFSET, _MAX_OFFSET + 1) / _LEVELS_PER_OCTAVE))).round(9)


@compile_internal_kernel(forceinline=True)
def record_increase(
    histogram: np.ndarray, occupied_bins: np.ndarray, scalars: np.ndarray, increase: float, weight: float
) -> None:
    """`weight` applies to the typical increase. `occupied_bins` holds a count, and then that many indices."""
    level = np.int64(np.float64(increase).view(np.uint64) >> U(_LEVEL_SHIFT))
    if histogram[U(level)] == 0.0:
        occupied_bins[0] += 1
        occupied_bins[occupied_bins[0]] = level
    histogram[U(level)] += 1.0
    scalars[LEVEL_SUM] += weight * level
    scalars[LEVEL_WEIGHT] += weight


@compile_internal_kernel
def update_temperature(
    histogram: np.ndarray, occupied_bins: np.ndarray, scalars: np.ndarray, progress: float, decay: float
) -> None:
    """Set the temperature for `progress` through the cooling, and multiply the recorded weights by `decay`."""
    bins, typical_level = occupied_bins[1 : 1 + occupied_bins[0]], scalars[LEVEL_SUM] / scalars[LEVEL_WEIGHT]
    mixed_level = 0.0
    for weight, fraction, min_rate, max_rate in (
        (1.0 - progress, _HOT_FRACTION, _MIN_HOT_RATE, _MAX_HOT_RATE),
        (progress, _COLD_FRACTION, _MIN_COLD_RATE, _MAX_COLD_RATE),
    ):
        level = typical_level + _LEVELS_PER_OCTAVE * math.log2(fraction)
        index, step, previous_rate = np.int64(level), np.int64(0), 0.0
        while 0 < index < BIN_COUNT:
            weight_sum, rate = 1e-9, 0.0
            for item in bins:
                weight_sum += histogram[U(item)]
                rate += (
                    histogram[U(item)]
                    * _PROBABILITIES[U(min(max(item - index + _MIN_OFFSET, 0), _MIN_OFFSET + _MAX_OFFSET))]
                )
            rate /= weight_sum
            step = step if step else np.int64(rate < min_rate) - np.int64(rate > max_rate)
            excess = rate - (min_rate if step > 0 else max_rate)
            if excess * step >= 0.0:
                level = index - step * excess / (rate - previous_rate) if step else level
                break
            index, previous_rate = index + step, rate
        mixed_level += weight * level
    scalars[TYPICAL_INCREASE] = math.exp(
        (typical_level + 0.5 - BIN_COUNT / 2 + _LEVELS_PER_OCTAVE) * (math.log(2.0) / _LEVELS_PER_OCTAVE)
    )
    ratio = math.exp((mixed_level - typical_level) * (math.log(2.0) / _LEVELS_PER_OCTAVE))
    scalars[TEMPERATURE] = scalars[TYPICAL_INCREASE] * ratio if progress < 1.0 else 0.0
    if scalars[LEVEL_WEIGHT] > 1.0:
        scalars[LEVEL_SUM] *= decay
        scalars[LEVEL_WEIGHT] *= decay
    kept_count = 0
    for item in bins:
        histogram[item] *= decay * (histogram[item] > _MIN_BIN_WEIGHT)
        bins[kept_count] = item
        kept_count += histogram[item] > 0.0
    occupied_bins[0] = kept_count


@compile_internal_kernel
def adapt_penalty(scalars: np.ndarray, scores: np.ndarray, violation: float, value: float, time_scale: int) -> None:
    """Raise the weight if the current solution has a `violation`, or else lower it. `scores` are its neighbours'."""
    violation_change = value_change = 0.0
    for row in range(len(scores)):
        if abs(scores[row, 1] - value) < math.inf:
            violation_change += abs(scores[row, 0] - violation)
            value_change += abs(scores[row, 1] - value)
    weight = scalars[PENALTY_WEIGHT]
    if weight == 0.0:  # The first weight makes the two changes equal.
        weight = value_change / violation_change
        scalars[PENALTY_WEIGHT] = weight if 0.0 < weight < math.inf else 0.0
    elif (
        weight * violation_change < _MAX_PENALTY_RATIO * value_change
        if violation
        else weight * violation_change > _MIN_PENALTY_RATIO * value_change
    ):
        rate = min(0.1, _PENALTY_RATE * len(scores) / time_scale)
        scalars[PENALTY_WEIGHT] = weight * (1.0 + rate * (_FEASIBLE_FRACTION - (violation == 0.0)))
