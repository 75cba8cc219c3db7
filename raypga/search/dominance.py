"""Keep the evaluations that may dominate a point of the front, and select the final front against them.

A population of bounded size drops undominated points, and may later accept points that those dominate.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from raypga.core.deme import BETWEEN_BATCHES, EVALUATED_COUNT, PHASE, DemeState
from raypga.core.engine import EvaluationLog
from raypga.core.population import Population
from raypga.jit.decorators import compile_noalloc_kernel
from raypga.search.archive import select_front_rows
from raypga.search.hypervolume_subset import MAX_SUBSET_SIZE, select_hypervolume_subset

MAX_ARCHIVE_BYTES = 2**28
_MIN_CAPACITY = 2**12
_MAX_CANDIDATE_COUNT = 1536  # For the final front.
_MAX_SORTED_OBJECTIVES = 3  # Beyond, non-dominated sorting takes quadratic time.


class DominanceArchive:
    """One deme's log. It is compacted only when full, so its content does not depend on where the run paused."""

    def __init__(self, deme: DemeState, deme_count: int, state: Mapping[str, np.ndarray]) -> None:
        self._batch_rows, self._max_bytes = len(deme.candidates), MAX_ARCHIVE_BYTES // deme_count
        entries = Population(
            state.get("archive.genomes", deme.genomes[:0]), state.get("archive.scores", deme.scores[:0])
        )
        self._allocate_log(entries, int(state.get("archive.capacity", 2 * self._batch_rows)))

    def _allocate_log(self, entries: Population, capacity: int) -> None:
        row_count = len(entries.genomes)
        genomes, scores = (np.empty((capacity, values.shape[1]), values.dtype) for values in entries)
        genomes[:row_count], scores[:row_count] = entries
        self._log = EvaluationLog(genomes, scores, np.array([row_count]))

    def _get_entries(self) -> Population:
        return Population(*self._log[:2]).select_rows(slice(self._log.row_count[0]))

    def reserve_capacity(self) -> EvaluationLog:
        """Return the log, with capacity for at least one batch."""
        if self._log.row_count[0] + self._batch_rows > len(self._log.genomes):
            entries = compact_archive(self._get_entries(), self._max_bytes)
            max_rows = _count_rows(entries, self._max_bytes)
            capacity = min(max(4 * len(entries.genomes), _MIN_CAPACITY), 2 * max_rows)
            self._allocate_log(entries, capacity + 2 * self._batch_rows)
        return self._log

    def get_state(self) -> dict[str, np.ndarray]:
        genomes, scores = self._get_entries()  # Views suffice: these rows are never rewritten.
        capacity = np.array(len(self._log.genomes))
        return {"archive.genomes": genomes, "archive.scores": scores, "archive.capacity": capacity}


def _count_rows(entries: Population, max_bytes: int) -> int:
    return max(1, max_bytes // (8 * (entries.genomes.shape[1] + entries.scores.shape[1])))


def compact_archive(entries: Population, max_bytes: int = MAX_ARCHIVE_BYTES) -> Population:
    """Drop dominated rows where that is cheap, then the oldest rows beyond `max_bytes`."""
    if entries.scores.shape[1] - 1 <= _MAX_SORTED_OBJECTIVES and len(entries.scores):
        entries = entries.select_rows(np.sort(select_front_rows(entries.scores, len(entries.scores))))
    return entries.select_rows(slice(-_count_rows(entries, max_bytes), None))


def collect_entries(states: Sequence[Mapping[str, np.ndarray]]) -> list[Population]:
    """Return the demes' archives, and the evaluated rows of any open batch."""
    entries = [Population(state["archive.genomes"], state["archive.scores"]) for state in states]
    for state in states:
        if state["counters"][PHASE] != BETWEEN_BATCHES:
            batch = Population(state["candidates"], state["candidate_scores"]).select_rows(
                slice(state["counters"][EVALUATED_COUNT])
            )
            entries.append(batch.select_rows(~np.isnan(batch.scores).any(axis=1)))
    return entries


def select_final_front(front: Population, entries: Sequence[Population], max_count: int) -> Population:
    """Return at most `max_count` individuals of `front` and the entries, which no entry dominates."""
    evaluated = Population.concatenate([front, *entries])
    if front.scores.shape[1] - 1 <= _MAX_SORTED_OBJECTIVES:
        if max_count > MAX_SUBSET_SIZE:
            return evaluated.select_rows(select_front_rows(evaluated.scores, max_count))
        candidates = evaluated.select_rows(select_front_rows(evaluated.scores, _MAX_CANDIDATE_COUNT))
        if len(candidates.scores) <= max_count:
            return candidates
        return candidates.select_rows(select_hypervolume_subset(candidates.scores, max_count))
    # Sorting all entries would take quadratic time, so only the latest of each are candidates.
    latest_rows = slice(-max(1, _MAX_CANDIDATE_COUNT // max(1, len(entries))), None)
    candidates = Population.concatenate([front, *(item.select_rows(latest_rows) for item in entries)])
    rows = len(evaluated.scores) + select_front_rows(candidates.scores, max_count)
    evaluated = Population.concatenate([evaluated, candidates])
    _replace_dominated_rows(evaluated.scores, rows)
    evaluated = evaluated.select_rows(rows)
    return evaluated.select_rows(select_front_rows(evaluated.scores, max_count))


@compile_noalloc_kernel
def _replace_dominated_rows(scores: np.ndarray, rows: np.ndarray) -> None:
    """One pass suffices: a row that dominates the replacement also dominates every row that it replaced."""
    for other in range(len(scores)):
        for index in range(len(rows)):
            row, is_no_worse, is_better = rows[index], True, False
            for column in range(1, scores.shape[1]):
                is_no_worse &= scores[other, column] <= scores[row, column]
                is_better |= scores[other, column] < scores[row, column]
            if scores[other, 0] < scores[row, 0] or (scores[other, 0] == scores[row, 0] and is_no_worse and is_better):
                rows[index] = other
