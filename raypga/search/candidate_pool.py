"""The batches of an ask-and-tell run: single candidates are issued, and their scores are told in any order.

In a stream the pool never waits. When a batch is all issued, it issues alternatives: other candidates from
the same algorithm state. A batch is complete once it has enough results, whichever candidates they are for, and a
result that comes later goes into its island's next batch.
"""

from __future__ import annotations

import hashlib
from array import array
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import NamedTuple

import numpy as np

from raypga.core.batch import PILOT, REEVALUATION, EvaluationBatch, EvaluationId, EvaluationResult
from raypga.core.population import Population
from raypga.evaluation.table import compute_genome_key
from raypga.search.noise_test import RepeatedGenome
from raypga.spaces import Space

# From the id of a batch, the index of a random stream, and whether to sample uniformly at random instead of by the
# algorithm, to alternatives after the user's operators.
AlternativeSampler = Callable[[EvaluationId, int, bool], EvaluationBatch]

_ALTERNATIVE_ROW = 2**31  # Added to the row of an alternative, which makes its id differ from the batch's.
_LOST_ROW_MARGIN = 16
_DIGEST_BYTES = 8
_MAX_ALGORITHM_SAMPLINGS = 4  # If these give only known genomes, random ones follow.
_RANDOM_SAMPLINGS_PER_KNOWN_GENOME = 4  # With 8 genomes each, they miss the last unknown one with probability e**-32.


class PoolEntry(NamedTuple):
    batch_id: EvaluationId
    row: int
    genome: np.ndarray
    replicate_index: int


class ToldEntry(NamedTuple):
    entry: PoolEntry
    scores: list[float]


class PoolResult(NamedTuple):
    result: EvaluationResult
    replaced_rows: list[int]  # Those that hold another candidate than the batch requested.


@dataclass
class PoolState:
    """What a checkpoint stores. The batches are not stored, since a resume requests them again with the same ids."""

    issued_count: int = 0  # Also the id of the next candidate.
    failure_count: int = 0
    sampling_count: int = 0
    unissued: deque[PoolEntry] = field(default_factory=deque)
    outstanding: dict[int, PoolEntry] = field(default_factory=dict)  # By candidate id.
    told: dict[int, list[ToldEntry]] = field(default_factory=dict)  # By island index; not yet part of a result.
    queued_row_counts: dict[EvaluationId, int] = field(default_factory=dict)  # Of the batches that were submitted.
    withheld: dict[int, list[float]] = field(default_factory=dict)  # Scores of outstanding candidates, told early.
    order: array[int] = field(default_factory=lambda: array("q"))  # As in `Plan`.
    issued_counts: array[int] = field(default_factory=lambda: array("q"))
    genome_digests: bytearray = field(default_factory=bytearray)  # Of the genomes that must not be issued again.
    repeats: list[RepeatedGenome] = field(default_factory=list)

    @property
    def told_count(self) -> int:
        return self.issued_count - len(self.outstanding) + len(self.withheld)

    def get_unused_individuals(self) -> list[Population]:
        """Return the search's told candidates that no batch has taken."""
        told = [item for index, items in self.told.items() if index != REEVALUATION for item in items]
        early = (ToldEntry(self.outstanding[key], scores) for key, scores in self.withheld.items())
        told += [item for item in early if item.entry.batch_id.island_index != REEVALUATION]
        return [_create_population(told)] if told else []


class CandidatePool:
    def __init__(self, state: PoolState, space: Space, sample_alternatives: AlternativeSampler | None) -> None:
        """The pool serves a stream if `sample_alternatives` is given."""
        self.state, self._space, self._sample_alternatives = state, space, sample_alternatives
        self._batches: dict[int, EvaluationBatch] = {}  # By island index.
        self._updated_indices: set[int] = set()  # Islands whose batch may be complete.
        self.should_skip_known = False  # Whether a stream issues each genome once, except for a re-evaluation.
        digests = bytes(state.genome_digests)
        self.known_digests = {digests[i : i + _DIGEST_BYTES] for i in range(0, len(digests), _DIGEST_BYTES)}

    @property
    def has_batches(self) -> bool:
        return bool(self._batches)

    def add_known_genome(self, genome: np.ndarray) -> bool:
        """Return False if it was already known."""
        if (digest := self._compute_digest(genome)) in self.known_digests:
            return False
        self.known_digests.add(digest)
        self.state.genome_digests += digest
        return True

    def would_skip_genome(self, genome: np.ndarray) -> bool:
        return self.should_skip_known and self._compute_digest(genome) in self.known_digests

    def _compute_digest(self, genome: np.ndarray) -> bytes:
        return hashlib.blake2b(compute_genome_key(self._space, genome), digest_size=_DIGEST_BYTES).digest()

    def submit_batch(self, batch: EvaluationBatch, is_placeholder: bool = False) -> None:
        """The user's operators must have been applied to `batch`. A placeholder's rows are never issued."""
        batch_id, state = batch.first_id, self.state
        self._batches[batch_id.island_index] = batch
        self._updated_indices.add(batch_id.island_index)
        first_row = len(batch.genomes) if is_placeholder else state.queued_row_counts.get(batch_id, 0)
        genomes = batch.genomes[first_row:].copy()  # The batch's owner overwrites the rows that alternatives replace.
        given = batch.replicate_indices
        indices = given[first_row:].tolist() if isinstance(given, np.ndarray) else repeat(given)
        state.unissued.extend(map(PoolEntry, repeat(batch_id), count(first_row), genomes, indices))
        state.queued_row_counts[batch_id] = max(first_row, len(batch.genomes))

    def pop_results(self) -> list[PoolResult]:
        """Return the result of each batch that is complete."""
        results = []
        for index in sorted(self._updated_indices & self._batches.keys()):
            if result := self._collect_result(self._batches[index]):
                results.append(result)
        self._updated_indices.clear()
        return results

    def cancel_pending(self) -> None:
        """Outstanding candidates can still be told. The unissued ones stay in the state, for a resume."""
        self._batches.clear()

    def issue_candidate(self, can_sample: bool) -> tuple[int, np.ndarray] | None:
        """Return the id and the genome of a new candidate, or None if a result has to be told first."""
        entry = self._pop_unissued()
        if entry is None and can_sample and self._sample_alternatives and self._batches:
            max_count = _MAX_ALGORITHM_SAMPLINGS + _RANDOM_SAMPLINGS_PER_KNOWN_GENOME * (1 + len(self.known_digests))
            for index in range(max_count):
                self._queue_alternatives(self._sample_alternatives, is_random=index >= _MAX_ALGORITHM_SAMPLINGS)
                if entry := self._pop_unissued():
                    break
        return entry and self._issue_entry(entry)

    def issue_genome(self, genome: np.ndarray, batch_id: EvaluationId) -> tuple[int, np.ndarray]:
        """Issue a given genome as an alternative for a batch."""
        return self._issue_entry(PoolEntry(batch_id, _ALTERNATIVE_ROW, genome, 0))

    def _issue_entry(self, entry: PoolEntry) -> tuple[int, np.ndarray]:
        state = self.state
        state.outstanding[state.issued_count] = entry
        state.issued_count += 1
        return state.issued_count - 1, entry.genome

    def record_scores(self, candidate_id: int, scores: list[float]) -> bool:
        """Return False if the scores only join a batch that is still incomplete."""
        entry = self.state.outstanding.pop(candidate_id)
        index = entry.batch_id.island_index
        told = self.state.told.setdefault(index, [])
        told.append(ToldEntry(entry, scores))
        batch = self._batches.get(index)
        if batch and len(told) < len(batch.genomes) and entry.batch_id.round_index == batch.first_id.round_index:
            return False
        self._updated_indices.add(index)
        return True

    def pop_obsolete_individuals(self, round_index: int) -> Population | None:
        """Remove the results that a new round must not take, since they would undo its restart.

        In the first round, the pilot's alternatives go to the first island instead: they are random genomes.
        """
        told, obsolete = self.state.told, []
        if round_index == 0 and self._sample_alternatives and told.get(PILOT):
            told.setdefault(0, []).extend(told.pop(PILOT))
            self._updated_indices.add(0)
        for index, items in told.items():
            if index != REEVALUATION and items and min(i.entry.batch_id.round_index for i in items) < round_index:
                obsolete += [item for item in items if item.entry.batch_id.round_index < round_index]
                items[:] = [item for item in items if item.entry.batch_id.round_index >= round_index]
        return _create_population(obsolete) if obsolete else None

    def _pop_unissued(self) -> PoolEntry | None:
        unissued, position = self.state.unissued, 0
        while position < len(unissued):
            entry = unissued[position]
            batch = self._batches.get(index := entry.batch_id.island_index)
            if not (self._batches if entry.row >= _ALTERNATIVE_ROW else batch and batch.first_id == entry.batch_id):
                position += 1
                continue
            del unissued[position]
            if not self.should_skip_known or index == REEVALUATION or self.add_known_genome(entry.genome):
                return entry
            if index == PILOT and entry.row < _ALTERNATIVE_ROW:  # The user has repeated a genome in `initial`.
                return entry
        return None

    def _queue_alternatives(self, sample_alternatives: AlternativeSampler, is_random: bool) -> None:
        state, batches = self.state, [self._batches[index] for index in sorted(self._batches)]
        batch = batches[state.sampling_count % len(batches)]
        sample = sample_alternatives(batch.first_id, state.sampling_count, is_random)
        state.sampling_count += 1
        if batch.first_id.island_index == REEVALUATION:
            self._requeue_lost_row(batch)
        batch_id, index = sample.first_id, sample.get_replicate_index(0)
        state.unissued.extend(
            [PoolEntry(batch_id, _ALTERNATIVE_ROW + row, genome, index) for row, genome in enumerate(sample.genomes)]
        )

    def _requeue_lost_row(self, batch: EvaluationBatch) -> None:
        """Only its own genomes complete a re-evaluation, so repeat a missing one once many later results are in."""
        state = self.state
        later_count = sum(len(items) for index, items in state.told.items() if index != REEVALUATION)
        told_rows = {entry.row for entry, _ in state.told.get(REEVALUATION, ()) if entry.batch_id == batch.first_id}
        if later_count > 2 * len(state.outstanding) + _LOST_ROW_MARGIN:
            row = min(set(range(len(batch.genomes))) - told_rows)
            state.unissued.append(PoolEntry(batch.first_id, row, batch.genomes[row], batch.get_replicate_index(row)))

    def _collect_result(self, batch: EvaluationBatch) -> PoolResult | None:
        state, batch_id, row_count = self.state, batch.first_id, len(batch.genomes)
        index = batch_id.island_index
        if len(told := state.told.get(index, [])) < row_count:
            return None
        slots: list[ToldEntry | None] = [None] * row_count
        others = []
        for item in told:
            if item.entry.batch_id == batch_id and item.entry.row < row_count and slots[item.entry.row] is None:
                slots[item.entry.row] = item
            else:
                others.append(item)
        if self._sample_alternatives and index != REEVALUATION:
            others = _fill_slots(slots, others)
        if None in slots:
            return None
        del self._batches[index]
        if index != REEVALUATION:  # A resume may repeat a re-evaluation, which then finds its results here.
            state.told[index] = others
            del state.queued_row_counts[batch_id]
        if state.unissued:
            state.unissued = deque(
                entry
                for entry in state.unissued
                if (entry.batch_id != batch_id if index == REEVALUATION else entry.batch_id.island_index != index)
                and (index >= 0 or entry.row < _ALTERNATIVE_ROW)
            )
        items = [item for item in slots if item]
        replaced_rows = [row for row, (entry, _) in enumerate(items) if entry.row != row or entry.batch_id != batch_id]
        return PoolResult(EvaluationResult(batch_id, *_create_population(items)), replaced_rows)


def _fill_slots(slots: list[ToldEntry | None], items: list[ToldEntry]) -> list[ToldEntry]:
    """Give the oldest items the empty slots, and return the rest.

    An item prefers the row for which it was generated, since DE compares a candidate with the member of its row.
    """
    empty_count, unplaced = slots.count(None), []
    for item in items[:empty_count]:
        row = item.entry.row % _ALTERNATIVE_ROW
        if row < len(slots) and slots[row] is None:
            slots[row] = item
        else:
            unplaced.append(item)
    for row, slot in enumerate(slots):
        if slot is None:
            slots[row] = unplaced.pop()
    return items[empty_count:]


def _create_population(items: list[ToldEntry]) -> Population:
    return Population(np.array([item.entry.genome for item in items]), np.array([item.scores for item in items]))
