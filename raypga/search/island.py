"""An island: one deme with its algorithm, which runs tasks and reports its status."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from raypga.algorithms.base import GenomePredicate, ProblemInfo
from raypga.core.batch import (
    REPLICATES_PER_ROUND,
    EvaluationBatch,
    EvaluationId,
    EvaluationResult,
    OperatorInputs,
    PendingBatch,
    get_residuals,
)
from raypga.core.deme import (
    ACTIVE,
    BETWEEN_BATCHES,
    CONVERGED,
    EPOCH,
    EVALUATED_COUNT,
    EVALUATING_POPULATION,
    FAILURE_COUNT,
    GENERATION,
    LAST_IMPROVED_GENERATION,
    OPERATOR_SEED,
    PHASE,
    RECORDED_COUNT,
    REPLAYED_COUNT,
    TOTAL_EVALUATION_COUNT,
    DemeState,
)
from raypga.core.engine import (
    DONE,
    NO_LIMIT,
    PAUSED,
    EngineLimits,
    get_convergence_status,
    record_evaluations,
)
from raypga.core.population import Population
from raypga.evaluation.cache import EvaluationCache
from raypga.models.base import ACCEPTED_MIGRANT_COUNT
from raypga.planning.plan import Round
from raypga.search.archive import get_deme_front
from raypga.search.deme_statistics import get_gene_ranges, summarize_population
from raypga.search.history import MAX_TRACED_DEMES, NO_STATISTICS, DemeStatistics

IslandState = dict[str, np.ndarray]
STATE_PREFIX = "state."  # Of the keys of the algorithm's arrays in an `IslandState`.
_NEVER_PAUSED = np.zeros(1, np.int64)
_OPEN_BATCH_KEYS = ("candidates", "candidate_scores")  # Omitted from a state that is taken between batches.
_MAX_SAMPLING_GENERATIONS = 3


class RoundSpec(NamedTuple):
    """All that is needed to create any island of a round."""

    round_index: int
    round: Round
    problem_info: ProblemInfo
    seed: np.random.SeedSequence
    initial_individuals: Population


class IslandTask(NamedTuple):
    """Limits for one island. All limits are cumulative totals, so a task is idempotent."""

    epoch: int
    immigrants: Population | None  # Inserted if the island is still in an earlier epoch.
    epoch_end_generation: int  # The epoch ends at this generation,
    convergence_limit: int  # or at this convergence status.
    max_generations: int  # From the run's stopping criteria.
    slice_end_evaluations: int  # No batch starts beyond this count.
    max_evaluations: int  # The island's quota of the budget, which also cuts a batch.
    epoch_end_evaluations: int = NO_LIMIT  # The epoch also ends with the batch that reaches this count.


class IslandStatus(NamedTuple):
    is_done: bool  # Whether the task is complete.
    generation: int
    evaluation_count: int
    failure_count: int
    replayed_count: int
    last_improved_generation: int
    convergence_status: int
    best_individuals: Population  # One genome, or for several objectives the deme's front.
    is_epoch_over: bool
    emigrants: Population | None
    converged_genome: bytes
    statistics: DemeStatistics = NO_STATISTICS  # Only for the demes that the history traces.


class Island:
    """An executor drives it through `request_batch` and `record_result`.

    Without a cache, `advance_engine` is faster: an evaluator then writes scores directly into `deme`.
    """

    def __init__(self, spec: RoundSpec, index: int, target: float, state: IslandState | None = None) -> None:
        self.index, self.model, self._spec, info = (
            index,
            spec.round.model.bind_functions(spec.problem_info),
            spec,
            spec.problem_info,
        )
        self._target = math.nan if info.is_noisy else target  # One noisy score proves nothing.
        self._algorithm = algorithm = spec.round.algorithms[index % len(spec.round.algorithms)]
        self.deme, self.island_algorithm = self.model.create_state(
            index, algorithm, info, spec.seed, spec.initial_individuals
        )
        self.needs_residuals = algorithm.needs_residuals(info)
        is_cached = spec.round.caching and not (info.is_noisy or self.needs_residuals)
        self.cache = EvaluationCache(self.deme, info.space) if is_cached else None
        self.pending_batch: PendingBatch | None = None
        self._stop_row = 0  # Of the candidates that the pending batch covers.
        self._archive = None
        if info.objective_count > 1 and not info.is_noisy:
            from raypga.search.dominance import DominanceArchive

            self._archive = DominanceArchive(self.deme, len(self.model.deme_sizes), state or {})
        if state is not None:
            self._set_state(state)

    def _set_state(self, state: IslandState) -> None:
        for name, values in zip(DemeState._fields, self.deme, strict=True):
            if name in state or name not in _OPEN_BATCH_KEYS:  # CMA-ES never rewrites the fixed genes of candidates.
                values[...] = state[name]
        algorithm_state = {name.removeprefix(STATE_PREFIX): state[name] for name in state if STATE_PREFIX in name}
        self.island_algorithm.set_state(algorithm_state, state["counters"][PHASE] != BETWEEN_BATCHES)
        if self.cache:
            self.cache.set_state(state)

    def get_state(self, is_shared: bool = False, include_cache: bool = True) -> IslandState:
        """Return a copy of all that changes. With `is_shared`, for a halted island, only the counters are copied."""
        counters = self.deme.counters.copy()  # First: an abandoned evaluation may still write a score beyond them.
        has_open_batch = counters[PHASE] != BETWEEN_BATCHES
        arrays = {
            key: item for key, item in self.deme._asdict().items() if has_open_batch or key not in _OPEN_BATCH_KEYS
        }
        arrays |= {STATE_PREFIX + key: item for key, item in self.island_algorithm.get_state(has_open_batch).items()}
        arrays = arrays if is_shared else {key: item.copy() for key, item in arrays.items()}
        arrays["counters"] = counters
        if include_cache:
            arrays |= self.cache.get_state() if self.cache else {}
            arrays |= self._archive.get_state() if self._archive else {}
        return arrays

    def start_task(self, task: IslandTask, pause_flag: np.ndarray = _NEVER_PAUSED) -> EngineLimits:
        """Insert the immigrants if the task begins an epoch, and return the limits for `advance_engine`."""
        if self.deme.counters[EPOCH] < task.epoch:
            if self.model.accepts_immigrants(self._algorithm, self._spec.problem_info):
                self.model.insert_immigrants(self.index, self.deme, self.island_algorithm, task.immigrants)
            self.deme.counters[EPOCH] = task.epoch  # Afterwards, so that a resume repeats an insertion that raised.
        max_generations = min(task.max_generations, task.epoch_end_generation)
        slice_end_evaluations = min(task.slice_end_evaluations, task.epoch_end_evaluations)
        limits = (max_generations, slice_end_evaluations, task.max_evaluations, task.convergence_limit)
        return EngineLimits(*limits, self._target, pause_flag)

    def advance_engine(self, limits: EngineLimits, evaluator_address: int = 0, arguments: tuple[Any, ...] = ()) -> int:
        """Return as `advance_deme` does."""
        log = self._archive.reserve_capacity() if self._archive else None
        return self.island_algorithm.advance_deme(self.deme, limits, evaluator_address, arguments, log)

    def request_batch(self, task: IslandTask) -> EvaluationBatch | None:
        """Return the next candidates to evaluate, or None once the task is complete."""
        deme, limits, self.pending_batch = self.deme, self.start_task(task), None
        while (stop_row := self.advance_engine(limits)) != DONE:
            if stop_row == PAUSED:
                continue
            start_row, inputs = int(deme.counters[EVALUATED_COUNT]), None
            first_id = EvaluationId(self._spec.round_index, self.index, int(deme.counters[TOTAL_EVALUATION_COUNT]))
            genomes = self.cache.find_misses(stop_row) if self.cache else deme.candidates[start_row:stop_row].copy()
            if self._spec.problem_info.has_custom_operators and not self.cache:
                inputs = OperatorInputs(deme.mate_indices, deme.genomes, int(deme.counters[OPERATOR_SEED]))
                inputs = inputs.slice_rows(start_row, stop_row)
            if len(genomes):
                replicate_index = self._spec.round_index * REPLICATES_PER_ROUND + int(deme.counters[GENERATION])
                batch = EvaluationBatch(first_id, genomes, inputs, False, replicate_index, self.needs_residuals)
                self.pending_batch, self._stop_row = PendingBatch(batch), stop_row
                return batch
        return None

    def record_result(self, result: EvaluationResult) -> bool:
        """Record any rows of the requested batch. Return whether the batch is now complete."""
        deme, pending = self.deme, self.pending_batch
        assert pending is not None
        batch_row = pending.evaluated_count
        for row in range(len(result.genomes) if self.needs_residuals else 0):
            self.record_residuals(result.genomes[row], result.get_extras(row))
        for _, genomes, scores, _, replayed_count, _ in pending.add_result(result):
            deme.counters[REPLAYED_COUNT] += replayed_count
            if self.cache:
                requested = pending.batch.genomes[batch_row : batch_row + len(scores)]
                self.cache.store_scores(requested, genomes, scores, self._stop_row)
            else:
                rows = slice(deme.counters[EVALUATED_COUNT], deme.counters[EVALUATED_COUNT] + len(scores))
                deme.candidates[rows], deme.candidate_scores[rows] = genomes, scores
                deme.counters[EVALUATED_COUNT] = rows.stop
            batch_row += len(scores)
        return pending.is_complete

    def record_residuals(self, genome: np.ndarray, extras: dict[Any, Any] | None) -> None:
        if self.needs_residuals and (residuals := get_residuals(extras)) is not None:
            self._algorithm.record_residuals(self.island_algorithm, genome, residuals)

    def adopt_candidates(self, genomes: np.ndarray) -> None:
        """Declare that `genomes`, from the result just recorded, replaced the candidates that were requested."""
        deme, keys = self.deme, {genome.tobytes() for genome in genomes}
        if deme.counters[PHASE] != EVALUATING_POPULATION and not self.is_proposing:
            rows = [row for row in range(self._stop_row) if deme.candidates[row].tobytes() in keys]
            self._algorithm.adopt_candidates(self.island_algorithm, deme, rows)

    @property
    def is_proposing(self) -> bool:
        """Whether the requested batch is a placeholder, since a steady-state algorithm proposes on demand."""
        is_steady_state = self._algorithm.is_steady_state and self._spec.problem_info.is_streaming
        return is_steady_state and self.deme.counters[PHASE] != EVALUATING_POPULATION

    def sample_alternatives(self, rng_state: np.ndarray, is_known: GenomePredicate) -> EvaluationBatch | None:
        """Return other candidates that the algorithm could have generated now, if it is past its first population.

        Unless it `is_proposing`, they come from a copy with another random stream, so the island is unchanged.
        """
        counters = self.deme.counters.tolist()
        if counters[PHASE] == EVALUATING_POPULATION and not counters[GENERATION]:
            return None
        if self.is_proposing and self.pending_batch:
            genome = self._algorithm.propose_genome(self.island_algorithm, is_known)
            return self.pending_batch.batch._replace(genomes=genome[None])
        spec = self._spec._replace(round=replace(self._spec.round, caching=False))
        copy = Island(spec, self.index, math.nan, self.get_state(is_shared=True, include_cache=False))
        record_evaluations(copy.deme)
        copy.deme.counters[PHASE], copy.deme.rng[:] = BETWEEN_BATCHES, rng_state
        max_generations = counters[GENERATION] + _MAX_SAMPLING_GENERATIONS
        return copy.request_batch(IslandTask(0, None, max_generations, NO_LIMIT, NO_LIMIT, NO_LIMIT, NO_LIMIT))

    def get_status(self, completed_task: IslandTask | None = None) -> IslandStatus:
        deme = self.deme
        if deme.counters[RECORDED_COUNT] < deme.counters[EVALUATED_COUNT]:
            record_evaluations(deme)
        counters, convergence, is_epoch_over = deme.counters.tolist(), ACTIVE, False
        if counters[PHASE] == BETWEEN_BATCHES:
            convergence = get_convergence_status.py_func(counters, self.island_algorithm.stagnation_limit)
            if task := completed_task:
                is_epoch_over = (
                    counters[GENERATION] >= task.epoch_end_generation
                    or convergence >= task.convergence_limit
                    or counters[TOTAL_EVALUATION_COUNT] >= task.epoch_end_evaluations
                )
        has_front = deme.scores.shape[1] > 2
        return IslandStatus(
            completed_task is not None,
            counters[GENERATION],
            counters[TOTAL_EVALUATION_COUNT],
            counters[FAILURE_COUNT],
            counters[REPLAYED_COUNT],
            counters[LAST_IMPROVED_GENERATION],
            convergence,
            get_deme_front(deme) if has_front else Population(deme.best_genome.copy(), deme.best_score.copy()),
            is_epoch_over,
            self.model.select_emigrants(self.index, deme, self.island_algorithm) if is_epoch_over else None,
            deme.genomes[0].tobytes() if convergence == CONVERGED else b"",
            self._compute_statistics() if self.index < MAX_TRACED_DEMES else NO_STATISTICS,
        )

    @functools.cached_property
    def _gene_ranges(self) -> np.ndarray:
        return get_gene_ranges(self._spec.problem_info.space)

    def _compute_statistics(self) -> DemeStatistics:
        deme, space = self.deme, self._spec.problem_info.space
        genomes, scores = (self.model.select_own_rows(self.index, rows) for rows in (deme.genomes, deme.scores))
        mean, diversity = summarize_population(genomes, scores, self._gene_ranges, space.gene_count)
        return mean, diversity, float(deme.counters[ACCEPTED_MIGRANT_COUNT])

    def get_out_of_order_results(self) -> list[EvaluationResult]:
        """Return the results that the deme cannot record yet, since an earlier row is missing."""
        return list(self.pending_batch.out_of_order_results.values()) if self.pending_batch else []
