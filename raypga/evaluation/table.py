"""The record of a run's evaluations, as columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from raypga.core.batch import EvaluationId, EvaluationResult, create_known_result
from raypga.spaces import Space

Rows = dict[str, np.ndarray]  # Equal-length arrays, with the keys of `convert_results`.

_MAX_SMALL_PARTS = 1000  # Each has a fixed size beside its rows, so this many are merged.


# One evaluation: its round, island and index, genome, scores, start time, seconds, extras and issued count.
SingleRow = tuple[int, int, int, np.ndarray, list[float], float, float, dict[Any, Any], int]


class EvaluationTable:
    """Appending is cheap, since results are converted in bulk. `origin_time` is the epoch time of the run's start."""

    def __init__(self, origin_time: float) -> None:
        self.origin_time, self.row_count = origin_time, 0
        self._merged_parts: list[Rows] = []
        self._small_parts: list[Rows] = []
        self._results: list[EvaluationResult] = []
        self._single_rows: list[SingleRow] = []

    def append_result(self, result: EvaluationResult) -> None:
        self._results.append(result)
        self.row_count += len(result.scores)
        if len(self._results) >= _MAX_SMALL_PARTS:
            self._merge_small_parts()

    def append_single_row(self, row: SingleRow) -> None:
        """It creates no array, which would double the time of an `Optimizer`'s ask and tell."""
        self._single_rows.append(row)
        self.row_count += 1
        if len(self._single_rows) >= _MAX_SMALL_PARTS:
            self._merge_small_parts()

    def append_rows(self, rows: Rows) -> None:
        if self._results or self._single_rows or len(self._small_parts) >= _MAX_SMALL_PARTS:
            self._merge_small_parts()
        self._small_parts.append(rows)
        self.row_count += len(rows["scores"])

    def get_rows(self) -> Rows:
        """Return all rows, or an empty dict if there are none. The arrays must not be modified."""
        self._merge_small_parts()
        if len(self._merged_parts) > 1:
            self._merged_parts = [concatenate_rows(self._merged_parts)]
        return self._merged_parts[0] if self._merged_parts else {}

    def _merge_small_parts(self) -> None:
        parts = self._small_parts + ([convert_results(self._results, self.origin_time)] if self._results else [])
        parts += [convert_single_rows(self._single_rows, self.origin_time)] if self._single_rows else []
        self._merged_parts += [concatenate_rows(parts)] if parts else []
        self._small_parts, self._results, self._single_rows = [], [], []


def convert_results(results: Sequence[EvaluationResult], origin_time: float) -> Rows:
    """Each result must have `seconds` and `details`. Its rows ran one after another."""
    counts = np.array([len(result.scores) for result in results])
    first_rows, details = np.cumsum(counts) - counts, [result.details for result in results if result.details]
    seconds = np.concatenate([result.seconds for result in results if result.seconds is not None])
    ids = np.array([result.first_id for result in results], np.int64).repeat(counts, axis=0)
    ids[:, 2] += np.arange(len(ids)) - first_rows.repeat(counts)
    earlier_seconds = np.cumsum(seconds) - seconds
    start_times = np.array([item.start_time for item in details]) - origin_time - earlier_seconds[first_rows]
    errors, extras = np.full(len(ids), None), np.full(len(ids), None)
    for first_row, item in zip(first_rows.tolist(), details, strict=True):
        for column, values in ((errors, item.errors), (extras, item.extras)):
            for row, value in values.items():
                column[first_row + row] = value
    return {
        "ids": ids,
        "genomes": np.concatenate([result.genomes for result in results]),
        "scores": np.concatenate([result.scores for result in results]),
        "start_seconds": start_times.repeat(counts) + earlier_seconds,
        "duration_seconds": seconds,
        "workers": create_object_array([item.worker for item in details]).repeat(counts),
        "errors": errors,
        "extras": extras,
        "issued_counts": np.array([item.issued_count for item in details], np.int64).repeat(counts),
    }


def convert_single_rows(rows: Sequence[SingleRow], origin_time: float) -> Rows:
    *ids, genomes, scores, start_times, seconds, extras, issued_counts = zip(*rows, strict=True)
    return {
        "ids": np.array(ids, np.int64).T,
        "genomes": np.concatenate(genomes).reshape(len(rows), -1),
        "scores": np.array(scores),
        "start_seconds": np.array(start_times) - origin_time,
        "duration_seconds": np.array(seconds),
        "workers": np.full(len(rows), "", object),
        "errors": np.full(len(rows), None),
        "extras": create_object_array([item or None for item in extras]),
        "issued_counts": np.array(issued_counts, np.int64),
    }


def convert_row_to_result(rows: Rows, row: int, evaluation_id: EvaluationId) -> EvaluationResult:
    return create_known_result(
        evaluation_id, *(rows[key][row] for key in ("genomes", "scores", "extras", "duration_seconds"))
    )


def compute_genome_key(space: Space, genome: np.ndarray) -> bytes:
    """Return bytes that are equal for genomes of the same x."""
    return (space.canonicalize_genomes(genome[None]) if space.has_redundant_genomes else genome).tobytes()


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def select_rows(rows: Rows, selection: Any) -> Rows:
    return {key: column[selection] for key, column in rows.items()}


def create_object_array(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
