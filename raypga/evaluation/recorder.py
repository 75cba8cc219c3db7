"""Record each evaluation, and answer from the record where one has already been paid for."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from raypga.core.batch import PILOT, WORKER_CHECK, EvaluationBatch, EvaluationId, EvaluationResult, create_known_result
from raypga.core.population import Population
from raypga.evaluation.table import (
    EvaluationTable,
    Rows,
    SingleRow,
    compute_genome_key,
    convert_results,
    convert_row_to_result,
    convert_single_rows,
    create_object_array,
    select_rows,
)
from raypga.planning.parameters import MIN_COSTLY_SECONDS, MIN_RECORDED_SECONDS
from raypga.spaces import Space

if TYPE_CHECKING:
    from raypga.persistence.journal import Journal

_MAX_PILOT_ROWS = 32  # With the test for noise. A shorter journal may belong to a fitness that proves too cheap.


class Recorder(Protocol):
    """What an executor needs of the record."""

    is_enabled: bool

    @property
    def max_unrecorded_seconds(self) -> float:
        """After this much evaluation time, an executor returns its results before it starts another row."""

    def split_batch(self, batch: EvaluationBatch) -> tuple[list[EvaluationResult], list[EvaluationBatch]]:
        """Return the results that are known, and the ranges of rows to evaluate."""

    def record_results(self, results: list[EvaluationResult]) -> list[EvaluationResult]:
        """Return `results`, and those of the rows that `split_batch` omitted as their duplicates."""

    def cancel_duplicates(self) -> None:
        """Forget the rows that wait for another's result."""


class ResultBuffer:
    """The `Recorder` of a worker, which returns the results to the driver's."""

    max_unrecorded_seconds = math.inf

    def __init__(self) -> None:
        self.is_enabled = False
        self.results: list[EvaluationResult] = []

    def split_batch(self, batch: EvaluationBatch) -> tuple[list[EvaluationResult], list[EvaluationBatch]]:
        return [], [batch._replace(is_recorded=True) if self.is_enabled else batch]

    def record_results(self, results: list[EvaluationResult]) -> list[EvaluationResult]:
        self.results += results if self.is_enabled else []
        return results

    def cancel_duplicates(self) -> None:
        pass


class EvaluationRecorder:
    """The driver's `Recorder`.

    A row is *replayable* if it comes from the journal, or from before a restart of the search. It is served to the
    evaluation with its id and genome. The *cache* serves any island's row.
    """

    def __init__(self, space: Space, origin_time: float) -> None:
        self.is_enabled, self.table, self._space = True, EvaluationTable(origin_time), space
        self.is_confirmed = False  # Until then, the fitness may prove too cheap to record.
        self.is_costly = False
        self.initial_count = 0  # Rows from `initial_values`.
        self.unserved_count = 0  # Replayable rows that the search has yet to request, as far as is known.
        self.cache: dict[bytes, tuple[np.ndarray, Any]] | None = None  # The scores and the extras.
        self.get_issued_count: Callable[[], int] | None = None  # Set by a stream, whose replay needs the count.
        self._journal: Journal | None = None
        self._unjournalled: list[EvaluationResult] = []
        self._replayable_rows: Rows = {}
        self._is_served = np.zeros(0, bool)
        self._replayable_index: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._duplicate_ids: dict[bytes, list[EvaluationId]] = {}  # By the genome whose evaluation is under way.
        self._remote_end_indices: defaultdict[tuple[int, int], int] = defaultdict(int)

    @property
    def max_unrecorded_seconds(self) -> float:
        return MIN_COSTLY_SECONDS if self._journal and self.is_enabled else math.inf

    @property
    def has_first_evaluation(self) -> bool:
        """Whether the journal began with the run. One that began at a resume lacks the earlier evaluations."""
        return (0, PILOT) in self._replayable_index and self._replayable_index[0, PILOT][0][0] == 0

    @property
    def has_known_scores(self) -> bool:
        """Whether `split_batch` may omit a row."""
        return self.cache is not None or bool(self._replayable_index)

    @property
    def needs_driver_islands(self) -> bool:
        """Whether every batch must pass through `split_batch`."""
        return self.is_enabled and (
            self.cache is not None or self.unserved_count > 0 or (self.is_costly and self._journal is not None)
        )

    def load_journal(self, journal: Journal) -> None:
        self._journal = journal
        for record in journal.read_records():
            del record["xs"]
            self.table.append_rows(record)
        if rows := self.table.get_rows():
            end_seconds = np.nanmax(rows["start_seconds"] + rows["duration_seconds"], initial=0.0)
            self.table.origin_time = min(self.table.origin_time, time.time() - end_seconds)
            self.is_confirmed = bool((rows["ids"][:, 1] >= 0).any()) or self.table.row_count > _MAX_PILOT_ROWS
            self.mark_replayable()

    def mark_replayable(self) -> None:
        """Make every row so far replayable."""
        self._replayable_rows, self._replayable_index = self.table.get_rows(), {}
        if not self._replayable_rows:
            return
        ids, self._is_served = self._replayable_rows["ids"], np.zeros(self.table.row_count, bool)
        order = np.lexsort(ids.T[::-1])
        for rows in np.split(order, np.flatnonzero(np.diff(ids[order, :2], axis=0).any(axis=1)) + 1):
            self._replayable_index[tuple(ids[rows[0], :2].tolist())] = (ids[rows, 2], rows)

    def confirm_recording(self, is_costly: bool, should_cache: bool) -> None:
        self.is_confirmed, self.is_costly = True, is_costly
        self._write_journal()
        if not should_cache:
            self.cache = None
        elif self.cache is None:
            self._fill_cache()

    def reset_confirmation(self) -> None:
        """Record the pilot of a restarted search, whose plan decides anew."""
        self.is_enabled, self.is_confirmed, self.is_costly = True, False, False

    def stop_recording(self) -> None:
        self.is_enabled, self.table = False, EvaluationTable(self.table.origin_time)
        self.keep_rows(slice(0))

    def keep_rows(self, selection: np.ndarray | slice) -> None:
        """Remove the other rows, also from the journal."""
        rows, self.table = self.table.get_rows(), EvaluationTable(self.table.origin_time)
        self._unjournalled, self._replayable_index = [], {}
        self._remote_end_indices.clear()
        if self._journal:
            self._journal.discard_records()
        if rows and len((rows := select_rows(rows, selection))["ids"]):
            self.table.append_rows(rows)
            self._append_to_journal(rows)
        if self.cache is not None:
            self._fill_cache()

    def list_unserved_individuals(self) -> list[Population]:
        """Return evaluations of the journal that the search has not requested, as after a change of its budget."""
        if self.unserved_count <= 0 or not self._replayable_index:
            return []
        return [
            Population(self._replayable_rows["genomes"], self._replayable_rows["scores"]).select_rows(~self._is_served)
        ]

    def sync_journal(self) -> None:
        if self._journal:
            self._journal.flush_records()

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def split_batch(self, batch: EvaluationBatch) -> tuple[list[EvaluationResult], list[EvaluationBatch]]:
        if not self.is_enabled or batch.first_id.island_index == WORKER_CHECK:
            return [], [batch]
        batch = batch._replace(is_recorded=True)
        is_cached = self.cache is not None and batch.first_id.island_index >= 0
        if not is_cached and batch.first_id[:2] not in self._replayable_index:
            return [], [batch]
        known, is_missing = [], []
        for row in range(len(batch.genomes)):
            result = self._find_replayable(batch, row) or (self._find_cached(batch, row) if is_cached else None)
            known += [result] if result else []
            is_missing.append(result is None and not (is_cached and self._wait_for_duplicate(batch, row)))
        groups = itertools.groupby(range(len(is_missing)), is_missing.__getitem__)
        ranges = (list(rows) for is_needed, rows in groups if is_needed)
        return known, [batch.slice_rows(rows[0], rows[-1] + 1) for rows in ranges]

    def record_results(self, results: list[EvaluationResult]) -> list[EvaluationResult]:
        if not self.is_enabled:
            return results
        duplicates = []
        for result in results:
            if result.details is None or result.first_id.island_index == WORKER_CHECK:
                continue
            if self.get_issued_count:
                result = result._replace(details=result.details._replace(issued_count=self.get_issued_count()))
            self._append_result(result)
            for row in range(0 if self.cache is None else len(result.scores)):
                duplicates += self._store_in_cache(
                    result.genomes[row], result.scores[row].copy(), result.get_extras(row)
                )
        self._write_journal()
        return results + duplicates

    def record_single_row(self, row: SingleRow) -> list[EvaluationResult]:
        """Record a value that the caller has told. Return the results of its duplicates."""
        self.table.append_single_row(row)
        if self._journal:
            self._append_to_journal(convert_single_rows([row], self.table.origin_time))
        return [] if self.cache is None else self._store_in_cache(row[3], np.array(row[4]), row[7])

    def record_remote_results(self, results: list[EvaluationResult]) -> None:
        """Record the results of islands in workers, which arrive in the order of their ids."""
        for result in results:
            self._append_result(result)
            key, end_index = result.first_id[:2], result.first_id.evaluation_index + len(result.scores)
            self._remote_end_indices[key] = max(self._remote_end_indices[key], end_index)
        self._write_journal()

    def cancel_duplicates(self) -> None:
        self._duplicate_ids.clear()

    def _append_result(self, result: EvaluationResult) -> None:
        """Omit the rows that a replay of a remote island repeats."""
        first_id = result.first_id
        if (repeated_count := self._remote_end_indices.get(first_id[:2], 0) - first_id.evaluation_index) > 0:
            result = result.drop_rows(repeated_count)
        if len(result.scores):
            self.table.append_result(result)
            self._unjournalled += [result] if self._journal else []

    def _write_journal(self) -> None:
        if not self._unjournalled:
            return
        rows = convert_results(self._unjournalled, self.table.origin_time)
        if self.is_confirmed or rows["duration_seconds"].max() >= MIN_RECORDED_SECONDS:
            self._unjournalled = []
            self._append_to_journal(rows)

    def _append_to_journal(self, rows: Rows) -> None:
        if self._journal:
            seconds = np.nansum(rows["duration_seconds"])
            is_costly = self.is_costly or not self.is_confirmed
            record = rows | {"xs": decode_genomes(self._space, rows["genomes"])}
            self._journal.append_record(record, math.inf if is_costly else float(seconds))

    def _find_replayable(self, batch: EvaluationBatch, row: int) -> EvaluationResult | None:
        evaluation_id, stored = batch.first_id.add_offset(row), self._replayable_rows
        if (entry := self._replayable_index.get(evaluation_id[:2])) is None:
            return None
        (indices, stored_rows), index = entry, evaluation_id.evaluation_index
        for stored_row in stored_rows[slice(*np.searchsorted(indices, [index, index + 1]))].tolist():
            # The user's operators have changed the stored genome, which with its scores is a valid result in any case.
            if batch.operator_inputs or np.array_equal(stored["genomes"][stored_row], batch.genomes[row]):
                self.unserved_count -= not self._is_served[stored_row]
                self._is_served[stored_row] = True
                return convert_row_to_result(stored, stored_row, evaluation_id)
        return None

    def _fill_cache(self) -> None:
        rows = self.table.get_rows()
        keys = map(partial(compute_genome_key, self._space), rows.get("genomes", ()))
        self.cache = dict(zip(keys, zip(rows["scores"], rows["extras"], strict=True), strict=True)) if rows else {}

    def _find_cached(self, batch: EvaluationBatch, row: int) -> EvaluationResult | None:
        entry = (self.cache or {}).get(compute_genome_key(self._space, batch.genomes[row]))
        return entry and create_known_result(batch.first_id.add_offset(row), batch.genomes[row], *entry)

    def _wait_for_duplicate(self, batch: EvaluationBatch, row: int) -> bool:
        """Return True if the row's genome is already being evaluated."""
        key = compute_genome_key(self._space, batch.genomes[row])
        if key not in self._duplicate_ids:
            self._duplicate_ids[key] = []
            return False
        self._duplicate_ids[key].append(batch.first_id.add_offset(row))
        return True

    def _store_in_cache(self, genome: np.ndarray, scores: np.ndarray, extras: Any) -> list[EvaluationResult]:
        """Return the results of the rows that waited for it."""
        assert self.cache is not None
        self.cache.setdefault(key := compute_genome_key(self._space, genome), (scores, extras))
        return [create_known_result(item, genome, scores, extras) for item in self._duplicate_ids.pop(key, ())]


def decode_genomes(space: Space, genomes: np.ndarray) -> np.ndarray:
    """Return one x in each row, or as each object."""
    xs = space.decode(genomes)
    return xs if isinstance(xs, np.ndarray) else create_object_array(xs)
