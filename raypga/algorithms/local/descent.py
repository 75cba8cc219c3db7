"""One search in progress. Its state is its start and the outcomes that it has received."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from raypga.algorithms.local.protocol import FIRST_RESIDUAL, Search, Start, join_outcomes
from raypga.core.scores import rank_scores

SearchFunction = Callable[[Start], Search[None]]  # Its `Start` has evaluated rows only, best first.

_MAX_HISTORY_BYTES = 64 * 2**20  # The search then ends, and a later one continues from its best point.


class Descent:
    """`request` holds the genes that await outcomes, or None once the search has ended."""

    def __init__(self, search_function: SearchFunction, start: Start, move: int = -1) -> None:
        self.start, self.move = start, move
        self.request: np.ndarray | None = None
        best_row = rank_scores(start.scores)[0]
        self.best_genes = start.genes[best_row]
        self.best_scores: list[float] = np.fmin(start.scores[best_row], np.inf).tolist()  # NaN becomes infinity.
        self.issued_count = 0  # In a stream: the rows of `request` that were proposed.
        self.partial_outcomes: dict[int, np.ndarray] = {}  # In a stream: by row of `request`.
        self._history: list[np.ndarray] = []
        self.evaluation_count = self._history_bytes = 0
        self._search_function = search_function
        self._search: Search[None] | None = None
        self._resume_search()

    def send_outcomes(self, outcomes: np.ndarray) -> None:
        """Answer the whole request. A restore on a processor that rounds differently may not match, and ends it."""
        if self.request is None or len(outcomes) != len(self.request):
            self.close()
            return
        row = rank_scores(outcomes[:, :FIRST_RESIDUAL])[0] if len(outcomes) > 1 else 0
        if (scores := outcomes[row, :FIRST_RESIDUAL].tolist()) < self.best_scores:
            self.best_genes, self.best_scores = self.request[row].copy(), scores
        self._history.append(outcomes)
        self.evaluation_count += len(outcomes)
        self._history_bytes += outcomes.nbytes
        self.issued_count, self.partial_outcomes = 0, {}
        if self._history_bytes > _MAX_HISTORY_BYTES:
            self.close()
        else:
            self._resume_search()

    def record_outcome(self, row: int, outcome: np.ndarray) -> None:
        """Answer one row of the request."""
        assert self.request is not None
        self.partial_outcomes[row] = outcome[None]
        if len(self.partial_outcomes) == len(self.request):
            self.send_outcomes(join_outcomes([self.partial_outcomes[index] for index in range(len(self.request))]))

    def find_awaited_rows(self, genes: np.ndarray) -> list[int]:
        """Return the proposed rows of the request that equal `genes` and have no outcome."""
        rows = [] if self.request is None else (self.request[: self.issued_count] == genes).all(axis=1).nonzero()[0]
        return [int(row) for row in rows if row not in self.partial_outcomes]

    def close(self) -> None:
        self.request = None
        self.release_search()

    def release_search(self) -> None:
        """End the generator, and any thread of its solver. The next outcomes replay it."""
        if self._search:
            self._search.close()
        self._search = None

    def get_state(self) -> list[Any]:
        shapes = np.array([outcomes.shape for outcomes in self._history], np.int64).reshape(-1, 2)
        history = np.concatenate([np.empty(0), *self._history], axis=None)
        return [list(self.start), self.move, shapes, history, self.issued_count, self.partial_outcomes]

    @classmethod
    def restore_state(cls, search_function: SearchFunction, state: list[Any]) -> Descent:
        start, move, shapes, history, issued_count, partial_outcomes = state
        descent = cls(search_function, Start(*start), move)
        for shape, outcomes in zip(shapes, np.split(history, shapes.prod(axis=1).cumsum()), strict=False):
            descent.send_outcomes(outcomes.reshape(shape))
        descent.issued_count, descent.partial_outcomes = issued_count, partial_outcomes
        return descent

    def _resume_search(self) -> None:
        """Send the last outcomes, or all of them to a new generator."""
        history: list[Any] = self._history[-1:] if self._search else [None, *self._history]
        self._search = self._search or _run_search(self._search_function, self.start)
        with np.errstate(all="ignore"):
            try:
                for outcomes in history:
                    self.request = next(self._search) if outcomes is None else self._search.send(outcomes.copy())
            except StopIteration:
                self.request = None
        if self.request is not None and not np.isfinite(self.request).all():  # After an overflow.
            self.close()


def _run_search(search_function: SearchFunction, start: Start) -> Search[None]:
    scores = start.scores.copy()
    if (is_new := np.isnan(scores[:, 0])).any():
        scores[is_new] = (yield start.genes[is_new])[:, :FIRST_RESIDUAL]
    rows = rank_scores(scores)
    yield from search_function(start._replace(genes=start.genes[rows], scores=scores[rows]))
