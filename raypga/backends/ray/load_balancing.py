"""Distribute islands among workers, and estimate the duration of an evaluation."""

from __future__ import annotations

import heapq
import math

from raypga.planning.time_model import estimate_straggler_factor

_MAX_REBALANCED_FRACTION = 0.85  # Islands move only if that reduces the makespan below this fraction.
_MIN_WEIGHT = 0.05  # Of a new sample in a moving average.


def balance_island_counts(total_count: int, current_counts: list[int], island_seconds: list[float]) -> list[int]:
    """Return each worker's target island count, given its current count and its time per island.

    >>> balance_island_counts(9, [3, 3, 3], [1.0, 1.0, 4.0])
    [4, 4, 1]
    """

    def compute_makespan(counts: list[int]) -> float:
        return max(count * seconds for count, seconds in zip(counts, island_seconds, strict=True))

    unmoved_counts = _assign_greedily(total_count, current_counts, island_seconds)
    min_makespan = compute_makespan(_assign_greedily(total_count, [0] * len(current_counts), island_seconds))
    if min_makespan >= _MAX_REBALANCED_FRACTION * compute_makespan(unmoved_counts):
        return unmoved_counts
    # To move few islands, remove only those that exceed the minimum makespan.
    max_counts = [int(min_makespan / seconds + 1e-9) for seconds in island_seconds]
    return _assign_greedily(total_count, list(map(min, current_counts, max_counts)), island_seconds)


def _assign_greedily(total_count: int, initial_counts: list[int], island_seconds: list[float]) -> list[int]:
    """Assign each remaining island to the worker that would finish it first."""
    counts = list(initial_counts)
    finish_times = [((count + 1) * island_seconds[index], index) for index, count in enumerate(counts)]
    heapq.heapify(finish_times)
    for _ in range(total_count - sum(initial_counts)):
        finish_time, index = finish_times[0]
        counts[index] += 1
        heapq.heapreplace(finish_times, (finish_time + island_seconds[index], index))
    return counts


def compute_wave_size(
    row_count: int, worker_count: int, mean_seconds: float, relative_error: float, wave_seconds: float
) -> int:
    """Return the rows of each worker's next chunk. Half of an even split leaves a further wave.

    That halves the wait for the slowest chunk, which must save more than the `wave_seconds` of the messages.

    >>> compute_wave_size(160, 8, 0.0003, 0.4, 0.005), compute_wave_size(160, 8, 0.03, 0.4, 0.005)
    (20, 10)
    """
    size = math.ceil(row_count / worker_count)
    wait_seconds = size * mean_seconds * (estimate_straggler_factor(worker_count, relative_error) - 1)
    return math.ceil(size / 2) if wait_seconds / 2 > wave_seconds else size


class DurationEstimator:
    """Moving averages of the time per evaluation, of its variation between chunks, and of a call's overhead."""

    def __init__(self) -> None:
        self.mean_seconds = math.nan
        self.relative_error = 0.0  # Of `mean_seconds` as a prediction for the next chunk.
        self.overhead_seconds = 0.0  # The part of a call's time that the worker does not compute.
        self._sample_count = 0

    @property
    def has_estimate(self) -> bool:
        return self._sample_count > 0

    def record_overhead(self, seconds: float) -> None:
        """One stall of the driver must not count for many calls, so a sample is at most four times the average."""
        seconds = min(max(seconds, 0.0), 4 * self.overhead_seconds + 1e-3)
        self.overhead_seconds += _MIN_WEIGHT * (seconds - self.overhead_seconds)

    def record_duration(self, total_seconds: float, evaluation_count: int) -> None:
        seconds = max(total_seconds / evaluation_count, 1e-9)
        self._sample_count += 1
        weight = max(1 / self._sample_count, _MIN_WEIGHT)
        if self._sample_count == 1:
            self.mean_seconds = seconds
        relative_error = min(1.0, abs(seconds / self.mean_seconds - 1))
        self.relative_error += weight * (relative_error - self.relative_error)
        self.mean_seconds += weight * (seconds - self.mean_seconds)
