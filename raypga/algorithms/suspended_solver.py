"""Convert a solver that calls its objective function into one that is asked for points and told their values."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

Evaluate = Callable[[np.ndarray], np.ndarray]


class _Cancelled(Exception):
    """Unwinds a solver from within its objective function."""


class SuspendedSolver:
    """Runs `solve(evaluate)` on a thread that is blocked in `evaluate` whenever the caller runs.

    The thread ends when the solver returns, on `close`, or when this object is collected. `solve` must therefore hold
    no reference to this object's owner.
    """

    def __init__(self, solve: Callable[[Evaluate], Any]) -> None:
        self.points: np.ndarray | None = None  # The rows that await values. None once the solver has returned.
        self.result: Any = None  # The solver's return value.
        self._requests: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._responses: queue.SimpleQueue[np.ndarray | None] = queue.SimpleQueue()
        thread = threading.Thread(
            target=_run_solver, args=(solve, self._requests, self._responses), name="raypga-solver", daemon=True
        )
        thread.start()
        self.close = weakref.finalize(self, _stop_thread, thread, self._responses)
        self._wait_for_request()

    def send_values(self, values: np.ndarray) -> None:
        """Return `values` for `points`, and run the solver until it requests other points or returns."""
        self._responses.put(values)
        self._wait_for_request()

    def _wait_for_request(self) -> None:
        category, content = self._requests.get()
        if category == "points":
            self.points = content
            return
        self.close()
        if category == "error":
            raise content
        self.points, self.result = None, content


def _run_solver(solve: Callable[[Evaluate], Any], requests: Any, responses: Any) -> None:
    def evaluate(points: np.ndarray) -> np.ndarray:
        requests.put(("points", points))
        if (values := responses.get()) is None:
            responses.put(None)  # The solver may catch the exception and call again.
            raise _Cancelled
        return values  # type: ignore[no-any-return]

    try:
        requests.put(("result", solve(evaluate)))
    except BaseException as error:
        requests.put(("error", error))


def _stop_thread(thread: threading.Thread, responses: Any) -> None:
    responses.put(None)
    if thread is not threading.current_thread():  # The garbage collector can run on any thread.
        thread.join()
