"""An `Optimizer` for a framework that owns the trials, and identifies each by a key."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any

from raypga.core.engine import NO_LIMIT
from raypga.errors import UsageError
from raypga.optimizer import Candidate, Optimizer


class TrialSearch:
    """The framework decides when to stop, and has no use for repeated trials, so there is no test for noise."""

    def __init__(self, space: Any, sense: str | Sequence[str], seed: int, worker_count: int = 1) -> None:
        self._optimizer = Optimizer(space, sense, seed=seed, workers=worker_count, noisy=False, patience=NO_LIMIT // 2)
        self._candidates: dict[Hashable, Candidate] = {}

    def propose_point(self, key: Hashable) -> Any:
        """Return None once every point of the space has been proposed."""
        if (candidate := self._optimizer.ask()) is None:
            return None
        self._candidates[key] = candidate
        return candidate.x

    def get_proposed_point(self, key: Hashable) -> Any:
        return self._candidates[key].x if key in self._candidates else None

    def record_proposed(self, key: Hashable, value: Any) -> None:
        self._optimizer.tell(self._candidates.pop(key), value)

    def record_other(self, x: Any, value: Any) -> None:
        """Record a point that was not proposed here. One outside the space is ignored."""
        with contextlib.suppress(UsageError):
            self._optimizer.tell(self._optimizer.enqueue(x), value)
