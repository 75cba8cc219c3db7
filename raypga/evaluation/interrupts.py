"""Handle SIGINT and SIGTERM: they set a flag, and raise only where the run's state stays consistent."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from raypga.jit.events import is_compiling

T = TypeVar("T")
_GRACE_SECONDS = 0.3


class _InterruptState(threading.local):
    is_requested = False
    is_allowed = False


interrupt_state = _InterruptState()
_previous_handlers: dict[int, Any] = {}


@contextlib.contextmanager
def catch_signals() -> Iterator[None]:
    """Turn SIGINT and SIGTERM into a request to stop. SIGTERM is raised again afterwards, for its previous handler.

    In a run inside another run's function, the outer handlers stay, and an interrupt also ends the outer evaluation.
    """
    if _previous_handlers or threading.current_thread() is not threading.main_thread():
        was_allowed, interrupt_state.is_allowed = interrupt_state.is_allowed, False
        try:
            yield
        finally:
            interrupt_state.is_allowed = was_allowed and not interrupt_state.is_requested
        if interrupt_state.is_requested:
            raise KeyboardInterrupt
        return
    received: set[int] = set()

    def handle_signal(signal_number: int, frame: Any) -> None:
        received.add(signal_number)
        interrupt_state.is_requested = True
        # An exception inside LLVM's callbacks would be swallowed, and leave the kernel half compiled.
        if interrupt_state.is_allowed and not is_compiling():
            interrupt_state.is_allowed = False
            raise KeyboardInterrupt

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(signal_number) is not None:
            _previous_handlers[signal_number] = signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        _restore_handlers()
        if signal.SIGTERM in received:
            signal.raise_signal(signal.SIGTERM)


def _restore_handlers() -> None:
    while _previous_handlers:
        signal.signal(*_previous_handlers.popitem())
    interrupt_state.is_requested = interrupt_state.is_allowed = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_handlers)


class allow_interrupt:
    """Inside, a signal raises KeyboardInterrupt at once."""

    def __enter__(self) -> None:
        self._was_allowed, interrupt_state.is_allowed = interrupt_state.is_allowed, True
        if interrupt_state.is_requested:
            interrupt_state.is_allowed = False
            raise KeyboardInterrupt

    def __exit__(self, *_: object) -> None:
        interrupt_state.is_allowed = self._was_allowed and not interrupt_state.is_requested


class KernelThread:
    """Runs compiled code on another thread, since no signal handler runs while the main thread is in it."""

    def __init__(self) -> None:
        self.pause_flag = np.zeros(1, np.int64)
        self._tasks: queue.SimpleQueue[Any] | None = None

    def run_task(self, task: Callable[[], T], deadline: float) -> T:
        """Set `pause_flag` at the deadline and wait for the task. After an interrupt, abandon it if it hangs."""
        if self._tasks is None:
            self._tasks = queue.SimpleQueue()
            threading.Thread(target=_run_tasks, args=(self._tasks,), name="raypga", daemon=True).start()
        future: Future[T] = Future()
        self.pause_flag[0] = 0
        self._tasks.put((task, future))
        while not _wait_for_future(future, min(max(deadline - time.perf_counter(), 0.002), 0.05)):
            self.pause_flag[0] = interrupt_state.is_requested or time.perf_counter() >= deadline
            if interrupt_state.is_requested and not _wait_for_future(future, _GRACE_SECONDS):
                raise KeyboardInterrupt
        return future.result()

    def close(self) -> None:
        self.pause_flag[0] = 1
        if self._tasks is not None:
            self._tasks.put(None)
            self._tasks = None


def _wait_for_future(future: Future[Any], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        future.exception(seconds)
    return future.done()


def _run_tasks(tasks: queue.SimpleQueue[Any]) -> None:
    for task, future in iter(tasks.get, None):
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
