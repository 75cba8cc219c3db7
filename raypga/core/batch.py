"""The messages of an evaluation: batches of candidates with ids, and their results."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from raypga.core.population import Population
from raypga.core.scores import rank_failure_last

# Values of `EvaluationId.island_index` for evaluations that belong to no island.
PILOT = -1
PILOT_OFFSPRING = -2
REEVALUATION = -3  # A test for noise, or an estimate of a noisy value.
WORKER_CHECK = -4  # Counted as replayed, not in `nfev`.
INITIAL = -5  # Known from `initial_values`.
# The candidates of a stream begin with the pilot's, and continue their ids.
STREAM = PILOT

# A generation's replicate index is its number plus this times its round's index. Re-evaluations follow all rounds.
REPLICATES_PER_ROUND = 2**32
_FIRST_REEVALUATION_REPLICATE = 2**62

# The keys of a row's extras that hold its residuals: by how much it exceeds each limit of each constraint.
RESIDUAL_KEYS = RETURNED_RESIDUALS, FUNCTION_RESIDUALS = "\0returned", "\0functions"


class EvaluationId(NamedTuple):
    """Identifies one evaluation of a run. A replay or a resume gives it the same id."""

    round_index: int
    island_index: int
    evaluation_index: int

    def add_offset(self, offset: int) -> EvaluationId:
        return EvaluationId(self.round_index, self.island_index, self.evaluation_index + offset)


class OperatorInputs(NamedTuple):
    """What the user's crossover, mutation and `improve` need to give the same genomes in any process."""

    mate_indices: np.ndarray  # For each row: a row of `mate_genomes`, or a negative mode from `core.deme`.
    mate_genomes: np.ndarray
    first_seed: int  # Row i uses the seed `first_seed + i`.

    def slice_rows(self, start: int, stop: int) -> OperatorInputs:
        """Return the inputs of a range of rows, with only the mates that those rows use."""
        indices = self.mate_indices[start:stop]
        has_mate = indices >= 0
        compact_indices = np.where(has_mate, np.cumsum(has_mate) - 1, indices)
        return OperatorInputs(compact_indices, self.mate_genomes[indices[has_mate]], self.first_seed + start)


class EvaluationBatch(NamedTuple):
    """Genomes to evaluate. The rows have consecutive ids from `first_id`."""

    first_id: EvaluationId
    genomes: np.ndarray
    operator_inputs: OperatorInputs | None = None  # None: evaluate the genomes unchanged.
    is_timed: bool = False
    # One for all rows, or one for each. Evaluations with equal indices get equal random numbers from `rng`.
    replicate_indices: int | np.ndarray = 0
    is_recorded: bool = False  # Whether its results need details, for the record or for their residuals.

    def get_replicate_index(self, row: int) -> int:
        return int(indices[row] if isinstance(indices := self.replicate_indices, np.ndarray) else indices)

    def slice_rows(self, start: int, stop: int) -> EvaluationBatch:
        inputs = self.operator_inputs and self.operator_inputs.slice_rows(start, stop)
        indices = self.replicate_indices
        indices = indices[start:stop] if isinstance(indices, np.ndarray) else indices
        return EvaluationBatch(
            self.first_id.add_offset(start), self.genomes[start:stop], inputs, self.is_timed, indices, self.is_recorded
        )


def create_reevaluation_batch(first_id: EvaluationId, genomes: np.ndarray) -> EvaluationBatch:
    """The n-th evaluations of all genomes share a new replicate index, so their differences have less noise."""
    counters: defaultdict[bytes, Iterator[int]] = defaultdict(itertools.count)
    occurrences = np.array([next(counters[genome.tobytes()]) for genome in genomes], np.int64)
    first_index = _FIRST_REEVALUATION_REPLICATE + first_id.evaluation_index
    return EvaluationBatch(first_id, genomes, replicate_indices=first_index + occurrences)


class EvaluationDetails(NamedTuple):
    """What the record keeps of a result beside its scores."""

    start_time: float  # Of its first row, since the epoch.
    worker: str
    errors: dict[int, str]  # By row.
    extras: dict[int, dict[Any, Any]]
    issued_count: int = 0  # In a stream, the candidates that were issued when it arrived.

    def discard_row(self, row: int) -> None:
        self.errors.pop(row, None)
        self.extras.pop(row, None)

    def select_rows(self, start: int, stop: int) -> EvaluationDetails:
        if not (self.errors or self.extras):
            return self
        errors = {row - start: item for row, item in self.errors.items() if start <= row < stop}
        extras = {row - start: item for row, item in self.extras.items() if start <= row < stop}
        return self._replace(errors=errors, extras=extras)


class EvaluationResult(NamedTuple):
    """The scores of consecutive rows of a batch. A failure has NaN in its row."""

    first_id: EvaluationId
    genomes: np.ndarray  # After the user's operators.
    scores: np.ndarray
    seconds: np.ndarray | None = None  # For each row, if the batch is timed or recorded.
    replayed_count: int = 0
    details: EvaluationDetails | None = None  # If the batch is recorded.

    def get_extras(self, row: int) -> dict[Any, Any] | None:
        return self.details.extras.get(row) if self.details else None

    def drop_rows(self, count: int) -> EvaluationResult:
        """Return a recorded result without its first `count` rows."""
        assert self.seconds is not None and self.details is not None
        details = self.details.select_rows(count, len(self.scores))
        details = details._replace(start_time=details.start_time + self.seconds[:count].sum())
        rows = slice(count, None)
        return EvaluationResult(
            self.first_id.add_offset(count), self.genomes[rows], self.scores[rows], self.seconds[rows], 0, details
        )


def create_known_result(
    first_id: EvaluationId, genome: np.ndarray, scores: np.ndarray, extras: Any, seconds: float | None = None
) -> EvaluationResult:
    """Return a result from the record."""
    details = EvaluationDetails(np.nan, "", {}, {0: extras}) if extras else None
    durations = None if seconds is None else np.array([seconds])
    return EvaluationResult(first_id, genome[None].copy(), scores[None].copy(), durations, 0, details)


def get_residuals(extras: dict[Any, Any] | None) -> np.ndarray | None:
    parts = [extras[key] for key in RESIDUAL_KEYS if key in extras] if extras else []
    return np.concatenate(parts) if parts else None


class PendingBatch:
    """Puts the results of a batch, which arrive in any order, back in the order of its rows."""

    def __init__(self, batch: EvaluationBatch) -> None:
        self.batch = batch
        self.evaluated_count = 0  # The length of the contiguous prefix of evaluated rows.
        self.out_of_order_results: dict[int, EvaluationResult] = {}  # Beyond that prefix, by first row.

    @property
    def is_complete(self) -> bool:
        return self.evaluated_count == len(self.batch.genomes)

    def add_result(self, result: EvaluationResult) -> list[EvaluationResult]:
        """Return the results that now extend the prefix, in order."""
        self.out_of_order_results[result.first_id.evaluation_index - self.batch.first_id.evaluation_index] = result
        in_order = []
        while self.evaluated_count in self.out_of_order_results:
            in_order.append(self.out_of_order_results.pop(self.evaluated_count))
            self.evaluated_count += len(in_order[-1].scores)
        return in_order


def rank_failures_last(population: Population) -> tuple[Population, int]:
    """Return the population with infinities in place of NaN, as the engine records failures, and their count."""
    is_failure = np.isnan(population.scores).any(axis=1)
    if not is_failure.any():
        return population, 0
    scores = population.scores.copy()
    for row in np.flatnonzero(is_failure):
        rank_failure_last.py_func(scores, row)
    return Population(population.genomes, scores), int(is_failure.sum())
