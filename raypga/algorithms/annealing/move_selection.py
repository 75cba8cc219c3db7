"""Learning which classes of moves to propose, and when to retry a single move."""

from __future__ import annotations

import math

import numpy as np

from raypga.algorithms.annealing.moves import CHANGE, DONOR, GROUP, OPERATOR, PART_SIZE, PARTNER_SOURCE
from raypga.algorithms.annealing.state import CLOCK, MEAN_ACCEPTED_CHANGE, TEMPERATURE, TYPICAL_INCREASE
from raypga.jit.decorators import compile_internal_kernel

U = np.uint64
SCHEDULE_LENGTH = 512

# Columns of the statistics of the move classes. SCALE_WEIGHT is a class's weight in the typical increase.
TRIAL_COUNT, REWARD, PRIOR, SCALE_WEIGHT, WEIGHT, GROUP_TRIAL_COUNT, GROUP_REWARD = range(7)
STATISTIC_COUNT = 7

# An accepted move earns the size of its change, relative to the mean size.
_MAX_REWARD = 4.0
_TIE_REWARD = 0.02  # Only for orderings and single genes: changes of several genes often just cancel.
_REPEAT_FACTOR = 0.1  # For a move that undoes or repeats a recent one.
_WEIGHT_EXPONENT = 1.8
_MIN_WEIGHT = 0.07  # Relative to that of a class with the mean reward and the same prior.

# A move is delayed by _DELAY_FACTOR accepted moves per gene, for each typical increase beyond the thermal range.
_DELAY_FACTOR = 0.5
_THERMAL_RANGE = 1.5  # In temperatures.
_MAX_DELAY = 4.0
_MAX_REPEAT_EXCESS = 0.3  # A move that is worse than this is no longer a repeat.


@compile_internal_kernel(forceinline=True)
def record_outcome(
    statistics: np.ndarray,
    move_class: np.ndarray,
    scalars: np.ndarray,
    retry_time: float,
    span: int,
    change: float,
    has_passed: bool,
) -> float:
    """Update the `statistics` of a move's class, and return the move's new retry time.

    `span` is the distance between the move's ends. In an ordering, a long move counts for more than a short one, unless
    it spans nearly all, which in a cyclic order is short.
    """
    statistics[TRIAL_COUNT] += 1.0
    magnitude, is_repeat = abs(change), retry_time < 0.0
    if has_passed and magnitude < math.inf:
        fraction = span / move_class[PART_SIZE]
        length = 3.0 * min(fraction, 3.0 - 3.0 * fraction) if move_class[OPERATOR] < CHANGE else 1.0
        reward = _TIE_REWARD * length * (move_class[OPERATOR] <= CHANGE)
        if change:
            mean = scalars[MEAN_ACCEPTED_CHANGE] if scalars[MEAN_ACCEPTED_CHANGE] else magnitude
            reward = min(magnitude / mean, _MAX_REWARD) * math.sqrt(length)
            scalars[MEAN_ACCEPTED_CHANGE] = mean + 0.05 * (min(magnitude, 10.0 * mean) - mean)
        statistics[REWARD] += reward * (_REPEAT_FACTOR if is_repeat else 1.0)
    excess = (magnitude - _THERMAL_RANGE * scalars[TEMPERATURE]) / scalars[TYPICAL_INCREASE]
    delay = min(_DELAY_FACTOR * excess, _MAX_DELAY) if excess > 0.0 else 0.0
    retry_time = scalars[CLOCK] + 1.0 + has_passed + delay * move_class[PART_SIZE]
    return -retry_time if has_passed or (is_repeat and excess < _MAX_REPEAT_EXCESS) else retry_time


@compile_internal_kernel
def update_schedule(
    statistics: np.ndarray, move_classes: np.ndarray, schedule: np.ndarray, has_donor: int, decay: float, phase: float
) -> None:
    """Weight each class by its mean reward, shrunk toward the mean of the classes that have its operator.

    `phase` is a random fraction, which gives a class with a small weight its probability of one entry.
    """
    trial_count, reward, weight_sum = 1.0, 0.01, 0.0
    for index in range(len(statistics)):
        row, group_row = statistics[index], statistics[move_classes[index, GROUP]]
        row[GROUP_TRIAL_COUNT] = row[GROUP_REWARD] = 0.0
        group_row[GROUP_TRIAL_COUNT] += row[TRIAL_COUNT]
        group_row[GROUP_REWARD] += row[REWARD]
        trial_count, reward = trial_count + row[TRIAL_COUNT], reward + row[REWARD]
    prior_count = trial_count / reward  # The trials that earn one reward.
    for index in range(len(statistics)):
        row, group_row = statistics[index], statistics[move_classes[index, GROUP]]
        group_mean = (group_row[GROUP_REWARD] + 1.0) / (group_row[GROUP_TRIAL_COUNT] + prior_count)
        ratio = (row[REWARD] + prior_count * group_mean) / (row[TRIAL_COUNT] + prior_count) * prior_count
        is_enabled = has_donor | (move_classes[index, PARTNER_SOURCE] != DONOR)
        row[WEIGHT] = is_enabled * row[PRIOR] * (ratio**_WEIGHT_EXPONENT + _MIN_WEIGHT)
        row[TRIAL_COUNT] *= decay
        row[REWARD] *= decay
        weight_sum += row[WEIGHT]
    slot = 0
    for index in range(len(statistics)):
        phase += statistics[index, WEIGHT] / weight_sum * SCHEDULE_LENGTH
        while slot + 1 <= phase and slot < SCHEDULE_LENGTH:
            schedule[slot] = index
            slot += 1
