"""What every driver of a coordinator shares: the run's clock, its checkpoint and its result."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING

from raypga.backends.base import RunMetrics
from raypga.core.batch import INITIAL, PILOT
from raypga.errors import CheckpointError
from raypga.evaluation.constraint_values import measure_equality_tolerances
from raypga.evaluation.interrupts import allow_interrupt
from raypga.evaluation.recorder import EvaluationRecorder
from raypga.jit.events import get_time_excluding_compilation
from raypga.planning.parameters import MIN_RECORDED_SECONDS
from raypga.planning.plan import Plan
from raypga.reporting.result import Result
from raypga.reporting.summary import RunTimes, create_result
from raypga.runtime.config import RunConfig, SavedRun
from raypga.search.archive import create_empty_population
from raypga.search.coordinator import Coordinator
from raypga.search.island import IslandState, RoundSpec
from raypga.search.scheduler import RoundScheduler
from raypga.search.state import RunSnapshot, RunState

if TYPE_CHECKING:
    from raypga.runtime.code_fingerprint import CodeFingerprint
    from raypga.runtime.worker_check import ScoreFunction
    from raypga.search.candidate_pool import PoolState

log = logging.getLogger("raypga")

MAX_ANSWER_CHECK_FRACTION = 0.1  # Of `max_seconds`.


@contextlib.contextmanager
def _log_write_failure() -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        log.warning("%s The run continues.", error)


class RunSession:
    """Creating one loads the checkpoint, so hold its lock first."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.metrics, self.checkpoint = config, RunMetrics(), config.checkpoint
        self.problem = config.search.evaluation_spec.problem
        self.criteria = config.search.planning_options.stopping_criteria
        self._wall_start, self._clock_start = perf_counter(), get_time_excluding_compilation()
        self.saved_run: SavedRun | None = self.checkpoint.load_run(config.search) if self.checkpoint else None
        state = self.saved_run.state if self.saved_run else self._create_state(config.seed)
        self._earlier_seconds = state.elapsed_seconds
        self._earlier_compute_seconds = state.history.rows[-1]["compute"] if state.history.rows else 0.0
        spec = replace(config.search.evaluation_spec, seed=state.seed)
        if spec.equality_tolerances is not None:
            state.equality_tolerances = spec.equality_tolerances
        elif state.pilot is None:  # Otherwise the stored scores fix them.
            with allow_interrupt() if self.problem.constraints is not None else contextlib.nullcontext():
                state.equality_tolerances = measure_equality_tolerances(spec)
        self.evaluation_spec = replace(spec, equality_tolerances=state.equality_tolerances)
        self.was_interrupted = False
        self._code_fingerprint: CodeFingerprint | None = None
        self._search_config, self._initial_result = config.search, None
        if config.initial_values:
            from raypga.runtime.initial_values import score_initial_values

            genomes = config.search.initial_genomes
            self._initial_result = score_initial_values(self.evaluation_spec, genomes, config.initial_values)
            self._search_config = replace(config.search, initial_scores=self._initial_result.scores)
        self.coordinator = Coordinator(self._search_config, state, self._get_timings)
        self.recorder = self._create_recorder()
        self._is_record_complete = self.recorder.unserved_count >= 0 or self.recorder.has_first_evaluation
        if self.checkpoint and not self.saved_run:  # An unwritable path fails now, before any evaluation.
            self.checkpoint.save_run(SavedRun(state, None, self.criteria), perf_counter())

    def _create_recorder(self) -> EvaluationRecorder:
        """The pilot is always recorded, since a stream takes it over from the record."""
        recorder = EvaluationRecorder(self.problem.space, time.time() - self._earlier_seconds)
        if self.checkpoint:
            recorder.load_journal(self.checkpoint.create_journal())
        state = self.coordinator.state
        if self._initial_result and not recorder.table.row_count:
            recorder.record_results([self._initial_result])
        if recorder.table.row_count:
            recorder.initial_count = int((recorder.table.get_rows()["ids"][:, 1] == INITIAL).sum())
        recorder.unserved_count = recorder.table.row_count - recorder.initial_count - state.count_evaluations()
        return recorder

    def configure_recording(self, plan: Plan, can_cache: bool) -> None:
        """Decide from the plan whether to keep recording. Call it before each round."""
        recorder, state, spec = self.recorder, self.coordinator.state, self.evaluation_spec
        if plan.is_costly and self._code_fingerprint is None:
            self._code_fingerprint = self._compute_code_fingerprint()
        should_record = self.config.execution_options.should_record
        should_record = plan.costs.t_f >= MIN_RECORDED_SECONDS if should_record is None else should_record
        if recorder.is_enabled and (should_record or recorder.is_confirmed):
            can_cache &= self._is_record_complete and not (state.is_noisy or spec.operators or self.problem.vectorized)
            recorder.confirm_recording(plan.is_costly, should_cache=can_cache and plan.is_costly)
        elif recorder.is_enabled:
            recorder.stop_recording()

    def is_space_exhausted(self) -> bool:
        """Whether the run-wide cache holds every genome."""
        return self.recorder.cache is not None and len(self.recorder.cache) >= self.problem.space.count_genomes()

    def _compute_code_fingerprint(self) -> CodeFingerprint:
        from raypga.runtime.code_fingerprint import compute_code_fingerprint

        return compute_code_fingerprint(self.evaluation_spec)

    def verify_known_scores(self, score: ScoreFunction) -> None:
        """Raise if the scores of the checkpoint or of `initial` belong to another fitness."""
        if self.checkpoint and self.saved_run:
            rows = self.recorder.table.get_rows()
            self._code_fingerprint = self.checkpoint.verify_fitness(self.saved_run, rows, self.evaluation_spec, score)
        elif self._initial_result and self.config.initial_values:
            from raypga.runtime.initial_values import verify_initial_values

            verify_initial_values(self.evaluation_spec, self._initial_result, self.config.initial_values, score)

    def _create_state(self, seed: int) -> RunState:
        empty = create_empty_population(self.problem.space.word_count, self.problem.objectives)
        return RunState(seed, empty, empty, empty)

    def start_run(self) -> None:
        saved = self.saved_run
        has_islands = saved is not None and bool(saved.state.tasks and saved.demes)
        self.coordinator.start_run(self._restore_islands if has_islands else None)

    def restart_run(self, should_keep_pilot: bool = False, should_keep_others: bool = False) -> None:
        """Replace the coordinator by a new one. The evaluations that are not kept as replayable count as replayed."""
        previous, recorder, pilot = self.coordinator, self.recorder, self.coordinator.state.pilot
        state = replace(self._create_state(previous.state.seed), equality_tolerances=previous.state.equality_tolerances)
        assert pilot is not None
        if self.saved_run and should_keep_pilot:  # A resume may omit `initial`.
            state.pilot = replace(pilot, evaluated_count=pilot.known_count)
        if not (rows := recorder.table.get_rows()):
            self.metrics.replayed_count += previous.get_counters().evaluation_count
        elif not should_keep_others:
            island_indices, indices = rows["ids"][:, 1:].T
            is_pilot = (island_indices == PILOT) & (indices < len(pilot.genomes) - pilot.known_count)
            is_kept = (island_indices == INITIAL) | (is_pilot & should_keep_pilot)
            self.metrics.replayed_count += int((~is_kept).sum())
            recorder.keep_rows(is_kept)
        recorder.reset_confirmation()
        recorder.mark_replayable()
        self.saved_run, self.coordinator = None, Coordinator(self._search_config, state, self._get_timings)

    def _restore_islands(self, spec: RoundSpec, scheduler: RoundScheduler) -> list[IslandState]:
        assert self.checkpoint and self.saved_run and self.saved_run.demes
        states = self.checkpoint.restore_demes(self.saved_run.demes, spec, scheduler)
        if self.saved_run.stopping_criteria != self.criteria:
            scheduler.schedule_slice(should_allocate=True)
        return states

    @property
    def elapsed_seconds(self) -> float:
        """The run's time, including that before a resume, and excluding compilation and Ray's start."""
        return self._earlier_seconds + self._get_own_seconds()

    def _get_own_seconds(self) -> float:
        return get_time_excluding_compilation() - self._clock_start - self.metrics.startup_seconds

    def _get_timings(self) -> tuple[float, float]:
        return self.elapsed_seconds, self._earlier_compute_seconds + self.metrics.compute_seconds

    def get_compute_fraction(self) -> float:
        return self.metrics.compute_seconds / self._get_own_seconds()

    def get_remaining_seconds(self) -> float:
        """Return the time until the search must stop, so that a final re-evaluation ends at `max_seconds`."""
        if self.criteria.max_seconds is None:
            return math.inf
        state = self.coordinator.state
        reserved_seconds = self.get_answer_check_seconds() if self.metrics.worker_count > 1 else 0.0
        if state.plan and state.is_noisy:
            reserved_seconds = self.coordinator.reserved_count * state.plan.costs.t_f / self.metrics.worker_count
        return self.criteria.max_seconds - reserved_seconds - self.elapsed_seconds

    def get_answer_check_seconds(self) -> float:
        """Return the time to wait for a worker and evaluate the answer again, or 0 if `max_seconds` is too short."""
        plan = self.coordinator.state.plan
        seconds = 2 * plan.costs.t_f if plan else 0.0
        return seconds if 2 * seconds <= MAX_ANSWER_CHECK_FRACTION * (self.criteria.max_seconds or math.inf) else 0.0

    @contextlib.contextmanager
    def count_as_startup(self) -> Iterator[None]:
        start_time, previous_seconds = get_time_excluding_compilation(), self.metrics.startup_seconds
        try:
            yield
        finally:
            self.metrics.startup_seconds = previous_seconds + get_time_excluding_compilation() - start_time

    def save_checkpoint(
        self,
        get_island_states: Callable[[], list[IslandState] | None],
        is_final: bool = False,
        pool_state: PoolState | None = None,
        result: Result | None = None,
    ) -> None:
        """A failed write is only logged. If the islands' states are unavailable, the previous checkpoint stays."""
        if self.checkpoint is None:
            return
        state, start_time = self.coordinator.state, perf_counter()
        states = get_island_states() if self.coordinator.round_spec else None
        if states or state.count_evaluations() == state.completed_counters.evaluation_count:
            state.elapsed_seconds = self.elapsed_seconds
            self.recorder.sync_journal()
            with _log_write_failure():
                run = SavedRun(state, None, self.criteria, pool_state, result)
                self.checkpoint.save_run(run, start_time, states, is_final)

    def save_final_result(self, result: Result | None) -> None:
        """Replace only the result in the last final checkpoint."""
        if self.checkpoint and result:
            with _log_write_failure():
                self.checkpoint.replace_result(result)

    def create_result(
        self, snapshot: RunSnapshot, get_island_states: Callable[[], list[IslandState] | None] | None = None
    ) -> Result | None:
        """Return None if nothing has been evaluated. `get_island_states` provides populations on demand."""
        times = RunTimes(self.elapsed_seconds, self._get_own_seconds(), perf_counter() - self._wall_start)
        if self._code_fingerprint and snapshot.stop_reason:
            from raypga.runtime.code_fingerprint import ignore_mutated_values

            self._code_fingerprint = ignore_mutated_values(self._code_fingerprint, self._compute_code_fingerprint())
        result = create_result(snapshot, self.problem, self.metrics, times, self.recorder, get_island_states)
        return (
            replace(result, _code_fingerprint=self._code_fingerprint) if result and self._code_fingerprint else result
        )

    def run_callback(
        self, callback: Callable[[Result], object], get_island_states: Callable[[], list[IslandState] | None]
    ) -> bool:
        """Return whether the user's callback asks to stop."""
        is_running = True

        def get_current_states() -> list[IslandState] | None:
            if not is_running:
                raise RuntimeError(
                    "result.populations is only available until the callback returns. "
                    "Call list(result.populations) in the callback."
                )
            return get_island_states()

        result = self.create_result(self.coordinator.get_snapshot(), get_current_states)
        assert result is not None
        try:
            return bool(callback(result))
        finally:
            is_running = False
