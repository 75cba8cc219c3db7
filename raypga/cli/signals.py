"""SIGTERM ends the command as Ctrl-C does: with its output so far, and exit status 130."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handle_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on SIGTERM. A forked child process keeps the default behaviour."""
    owner_pid = os.getpid()

    def handle_signal(number: int, frame: Any) -> None:
        if os.getpid() == owner_pid:
            action()
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def raise_interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def defer_sigterm() -> Iterator[None]:
    """Make SIGTERM stop a run without raising, so that the run returns its result and the output is written.

    The run has its own handler while it searches, and raises the signal again once its checkpoint is saved.
    """
    from raypga.evaluation.interrupts import interrupt_state

    def request_interrupt() -> None:
        interrupt_state.is_requested = True

    try:
        with handle_sigterm(request_interrupt):
            yield
    finally:
        interrupt_state.is_requested = False
