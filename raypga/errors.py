"""The exception classes of raypga."""

from __future__ import annotations

from typing import Any


class UsageError(ValueError):
    """An argument or a file is invalid. The message names it and the fix."""


class CheckpointError(UsageError):
    """A checkpoint is corrupt, unwritable, or belongs to another run."""


class EvaluationError(RuntimeError):
    """The user's function failed. `genome` is its argument and `result` the best so far, if any."""

    def __init__(self, message: str, genome: Any = None, result: Any = None) -> None:
        super().__init__(message)
        self.genome = genome
        self.result = result


class ClusterError(RuntimeError):
    """Ray is unreachable, or cannot provide the resources that the run requires."""
