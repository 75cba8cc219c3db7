"""Time the user's functions so that a pause of the process does not change the plan, and with it a seeded answer."""

from __future__ import annotations

import gc
import time
from typing import Any

from raypga.jit.events import get_time_excluding_compilation
from raypga.planning.cost_cache import TIMER_NOISE_SECONDS
from raypga.planning.parameters import MIN_COSTLY_SECONDS

_PAUSED_GROUP_FACTOR = 3

try:
    from resource import RUSAGE_THREAD, getrusage

    def _count_blocking_calls() -> int | None:
        return getrusage(RUSAGE_THREAD).ru_nvcsw

except ImportError:  # Only Linux counts them for each thread.

    def _count_blocking_calls() -> int | None:
        return None


class Stopwatch:
    """Sums the durations of its `with` blocks, without compilation.

    A short block also excludes garbage collection and, unless it has blocked, the time for which it was preempted.
    """

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> None:
        self._collection_seconds = self._collection_start = 0.0
        gc.callbacks.append(self._time_collection)
        self._blocking_count, self._processor_start = _count_blocking_calls(), time.thread_time()
        self._start_time = get_time_excluding_compilation()

    def __exit__(self, *_: object) -> None:
        wall_seconds = own_seconds = get_time_excluding_compilation() - self._start_time
        if self._blocking_count is not None and self._blocking_count == _count_blocking_calls():
            own_seconds = min(wall_seconds, time.thread_time() - self._processor_start)
        gc.callbacks.remove(self._time_collection)
        own_seconds = max(0.0, own_seconds - self._collection_seconds)
        self.seconds += own_seconds if own_seconds < MIN_COSTLY_SECONDS else wall_seconds

    def _time_collection(self, phase: str, _: dict[str, Any]) -> None:
        if phase == "start":
            self._collection_start = time.thread_time()
        elif self._collection_start:
            self._collection_seconds += time.thread_time() - self._collection_start


def estimate_row_seconds(groups: list[tuple[float, int]]) -> float:
    """Return the mean duration of a row from each group's seconds and row count, omitting a group that was paused."""
    min_row_seconds = min(seconds / row_count for seconds, row_count in groups)
    max_row_seconds = _PAUSED_GROUP_FACTOR * min_row_seconds
    kept = [(seconds, count) for seconds, count in groups if seconds <= count * max_row_seconds + TIMER_NOISE_SECONDS]
    return sum(seconds for seconds, _ in kept) / sum(row_count for _, row_count in kept)
