"""numba's compilation state: a clock that excludes compilation time, the compiler lock, and a notice."""

from __future__ import annotations

import functools
import sys
from time import perf_counter

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from raypga.jit.decorators import Kernel


class _CompilationTimer(event.Listener):
    """Accumulate the time for which numba's reentrant compiler lock is held."""

    def __init__(self) -> None:
        self.total_seconds, self._depth, self._start_time = 0.0, 0, 0.0

    def on_start(self, _: event.Event) -> None:
        if not self._depth:
            self._start_time = perf_counter()
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        self._depth = max(0, self._depth - 1)
        if not self._depth and self._start_time:
            self.total_seconds += perf_counter() - self._start_time


_timer = _CompilationTimer()
event.register("numba:compiler_lock", _timer)


def get_time_excluding_compilation() -> float:
    return perf_counter() - _timer.total_seconds


def is_compiling() -> bool:
    """Return True if the current thread holds numba's compiler lock."""
    return bool(global_compiler_lock.is_locked())


class CompilationNotice(event.Listener):
    """Between construction and `close`, print a notice if a kernel compiles. It is printed once per process."""

    def __init__(self) -> None:
        event.register("numba:compile", self)

    def close(self) -> None:
        event.unregister("numba:compile", self)

    def on_start(self, compile_event: event.Event) -> None:
        if isinstance(compile_event.data["dispatcher"], Kernel):
            _print_notice()

    def on_end(self, _: event.Event) -> None:
        pass


@functools.cache
def _print_notice() -> None:
    print("raypga is compiling its kernels. Later runs load them from disk.", file=sys.stderr, flush=True)
