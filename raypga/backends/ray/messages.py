"""The requests, responses and errors that the driver and the workers exchange."""

from __future__ import annotations

import pickle
import traceback
from typing import TYPE_CHECKING, NamedTuple

import cloudpickle
import numpy as np

if TYPE_CHECKING:
    from raypga.core.batch import EvaluationDetails, EvaluationResult
    from raypga.search.island import IslandStatus, IslandTask


class RemoteTraceback(Exception):
    """The root cause of an error from a worker, so that Python prints the worker's traceback."""


class RemoteError(NamedTuple):
    """A serialized exception. Pickle alone would drop its cause, which is the user's exception, and the traceback."""

    chain: list[bytes]  # The error, then its cause if it has one.
    traceback_text: str

    @classmethod
    def from_exception(cls, error: BaseException) -> RemoteError:
        chain = [error] if error.__cause__ is None else [error, error.__cause__]
        return cls(list(map(_serialize_error, chain)), "".join(traceback.format_exception(chain[-1])).rstrip())

    def to_exception(self) -> BaseException:
        error: BaseException = RemoteTraceback(f"in a worker\n{self.traceback_text}")
        for pickled in reversed(self.chain):
            cause, error = error, pickle.loads(pickled)
            error.__cause__ = cause
        return error


def _serialize_error(error: BaseException) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(error)
        pickle.loads(pickled)
    except Exception:  # Many exceptions with custom constructors cannot be unpickled.
        return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return pickled


class CallTiming(NamedTuple):
    compute_seconds: float
    compile_seconds: float


class AdvanceRequest(NamedTuple):
    """One message to a worker that holds islands."""

    round_spec: bytes | None  # Sent once for each round.
    removed_islands: list[int]
    added_islands: dict[int, bytes | None]  # Each one's snapshot, or None for a new island.
    tasks: dict[int, list[IslandTask]]  # More than one only in a replay.
    should_snapshot: bool
    should_record: bool


class AdvanceResponse(NamedTuple):
    statuses: dict[int, tuple[int, IslandStatus]]  # Each island's count of completed tasks, and its status.
    snapshots: dict[int, bytes]
    recorded_results: list[EvaluationResult]
    timing: CallTiming
    error: RemoteError | None


class EvaluateResponse(NamedTuple):
    """The result of the first rows of a batch, as many as there was time for."""

    scores: np.ndarray
    genomes: np.ndarray | None  # Only if the user's operators rewrote them.
    evaluation_seconds: np.ndarray | None
    replayed_count: int
    details: EvaluationDetails | None
    timing: CallTiming
    error: RemoteError | None
