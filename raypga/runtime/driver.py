"""The event loop of `minimize`: it performs the coordinator's work on a backend, and does all that needs a clock."""

from __future__ import annotations

import contextlib
import logging
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from raypga.core.batch import PILOT, EvaluationBatch
from raypga.errors import CheckpointError, EvaluationError
from raypga.evaluation.interrupts import allow_interrupt, interrupt_state
from raypga.planning.parameters import MIN_COSTLY_SECONDS
from raypga.planning.plan import Plan, format_round
from raypga.reporting.progress import ProgressReporter
from raypga.reporting.result import Result
from raypga.runtime.backend_manager import BackendManager
from raypga.runtime.calibration import calibrate_costs
from raypga.runtime.session import RunSession
from raypga.search.island import IslandState
from raypga.search.state import RunSnapshot
from raypga.search.work import (
    AdvanceIslands,
    CollectStates,
    CreatePlan,
    EndSlice,
    HaltIslands,
    LoadRound,
    ReportNoise,
    Work,
)

if TYPE_CHECKING:
    from raypga.runtime.stream_driver import StreamDriver

log = logging.getLogger("raypga")

_POLL_SECONDS = 0.1
_SLOW_PILOT_SECONDS = 0.15
_MIN_STREAM_TRIAL_SECONDS = MIN_COSTLY_SECONDS / 4  # The cached `t_f`, which decides, may be 3 times the measured one.


class _CostlyPilot(Exception):
    """The fitness may be costly. A `StreamDriver` takes over the pilot, and decides."""


class Driver:
    def __init__(
        self,
        session: RunSession,
        progress: ProgressReporter | None = None,
        callback: Callable[[Result], object] | None = None,
    ) -> None:
        self.session, self._progress, self._callback = session, progress, callback
        self._manager = BackendManager(session)
        self._stream: StreamDriver | None = None
        self._epoch: tuple[int, int] | None = None  # With the index of its round.
        # A stream applies the user's operators in the driver, where a costly one would hold up every worker.
        self._can_stream = session.config.can_stream and not session.evaluation_spec.operators

    def run_search(self, stop_at_plan: bool = False) -> None:
        """An exception from the user's functions or the cluster is raised after the run has stopped and is saved."""
        session = self.session
        self._can_stream &= not stop_at_plan
        with self._manager, contextlib.closing(session.recorder):
            try:
                session.verify_known_scores(partial(self._manager.evaluate_for_check, self._manager.backend))
            except KeyboardInterrupt:
                session.coordinator.stop_reason = "interrupted"
                return
            plan = session.coordinator.state.plan or session.config.search.plan
            self._can_stream &= plan is None
            is_streaming = not stop_at_plan and (plan.is_streaming if plan else session.config.must_stream)
            is_finished = False
            while not is_finished:
                is_finished = self._run_stream(0) if is_streaming else self._run_generations(stop_at_plan)
                is_finished = is_finished and (stop_at_plan or self._check_answer())
        interrupt_state.is_requested |= session.was_interrupted  # For a run that encloses this one.

    def _run_stream(self, running_count: int) -> bool:
        """Return False if the run must begin again."""
        from raypga.runtime.stream_driver import StreamDriver, StreamOutcome

        self._stream = StreamDriver(self.session, self._manager, self._progress, self._callback, running_count)
        outcome = self._stream.run_stream()
        if outcome is StreamOutcome.FINISHED:
            return True
        self._stream = None
        self._can_stream &= outcome is StreamOutcome.WRONG_ON_WORKERS
        self.session.restart_run(should_keep_pilot=outcome is StreamOutcome.CHEAP)
        return False

    def _run_generations(self, stop_at_plan: bool) -> bool:
        """Return False if the run must begin again. If the pilot shows a costly fitness, continue as a stream."""
        session, first_error = self.session, None
        self._adopt_told_candidates()
        session.start_run()
        while (work := session.coordinator.get_pending_work()) is not None:
            if stop_at_plan and isinstance(work, LoadRound):
                return True
            try:
                self._perform_work(work)
            except _CostlyPilot:
                break
            except KeyboardInterrupt:
                session.coordinator.request_stop("interrupted")
            except Exception as error:
                first_error = first_error or error
                is_failed_call = isinstance(error, EvaluationError) and error.genome is not None
                session.coordinator.request_stop("error", int(is_failed_call))
        else:
            self._save_checkpoint(lambda: session.coordinator.island_states, is_final=True)
            if first_error is not None:
                raise first_error
            return True
        pilot = session.coordinator.state.pilot
        assert pilot is not None
        if not self._manager.is_on_ray:
            self._manager.backend.cancel_pending()
        session.restart_run(should_keep_pilot=True, should_keep_others=True)
        return self._run_stream(self._manager.is_on_ray * (len(pilot.genomes) - pilot.known_count))

    def _check_answer(self) -> bool:
        """Return False if a race on the workers has corrupted the run, which must begin again inline."""
        session = self.session
        if not self._manager.should_check_answer:
            return True
        best = (self._stream.get_final_snapshot() if self._stream else self._get_final_snapshot()).best_individuals
        try:
            difference = self._manager.check_answer(best) if len(best.genomes) else None
        except KeyboardInterrupt:
            session.was_interrupted = True
            return True
        if difference is None:
            session.save_final_result(self.create_result())
            return True
        if session.saved_run or session.coordinator.stop_reason in ("max_seconds", "callback"):
            raise EvaluationError(difference)  # A restart would discard an earlier call's work, or ignore the stop.
        self._manager.fall_back_to_inline(difference)
        self._stream = None
        session.restart_run()
        return False

    def _save_checkpoint(self, get_states: Callable[[], list[IslandState] | None], is_final: bool = False) -> None:
        session = self.session
        if session.checkpoint:
            snapshot = session.coordinator.get_final_snapshot(session.coordinator.island_states, [])
            session.save_checkpoint(
                get_states, is_final, None, session.create_result(snapshot._replace(island_states=None))
            )

    def _adopt_told_candidates(self) -> None:
        """Keep the values in a checkpoint of `Optimizer` that no batch has taken, since this driver stores no pool."""
        saved = self.session.saved_run
        if saved is None or saved.pool is None:
            return
        if saved.pool.outstanding:
            raise CheckpointError(
                f"The checkpoint has {len(saved.pool.outstanding)} candidates from Optimizer.ask() without a value. "
                "Resume it with Optimizer and tell each one its value, or NaN."
            )
        for individuals in saved.pool.get_unused_individuals():
            self.session.coordinator.record_unrequested(individuals)

    def create_result(self) -> Result | None:
        return self._stream.create_result() if self._stream else self.session.create_result(self._get_final_snapshot())

    def _get_final_snapshot(self) -> RunSnapshot:
        coordinator, unserved = self.session.coordinator, self.session.recorder.list_unserved_individuals()
        return coordinator.get_final_snapshot(coordinator.island_states, unserved)

    def _perform_work(self, work: Work) -> None:
        session, coordinator, backend = self.session, self.session.coordinator, self._manager.backend
        match work:
            case AdvanceIslands():
                self._advance_islands(work)
            case EvaluationBatch():
                self._evaluate_batch(work)
            case EndSlice():
                should_stop = self._callback and session.run_callback(self._callback, backend.get_island_states)
                coordinator.complete_work(should_stop)
            case LoadRound(spec, states):
                assert coordinator.state.plan is not None
                session.configure_recording(coordinator.state.plan, can_cache=True)
                with allow_interrupt():
                    backend.load_round(spec, states)
                if log.isEnabledFor(logging.DEBUG):
                    log.debug("Round %d: %s", spec.round_index + 1, format_round(spec.round))
                coordinator.complete_work()
            case CollectStates():
                coordinator.complete_work(backend.get_island_states())
            case CreatePlan() if (
                self._can_stream and statistics.median(work.evaluation_seconds) >= _MIN_STREAM_TRIAL_SECONDS
            ):
                raise _CostlyPilot
            case CreatePlan() if not self._manager.check_remote_pilot(coordinator.get_noise_detector()):
                session.restart_run()
                session.start_run()
            case CreatePlan():
                coordinator.complete_work(session.config.search.plan or self._create_plan(work))
            case ReportNoise():
                self._manager.check_for_race(work)
                coordinator.complete_work()
            case HaltIslands():
                halted = backend.halt_islands()
                # Only a second signal skips the final re-evaluation.
                session.was_interrupted, interrupt_state.is_requested = interrupt_state.is_requested, False
                coordinator.complete_work(halted)
                if coordinator.get_pending_work() is not None:  # The final re-evaluation may take long.
                    self._save_checkpoint(lambda: halted.states)

    def _create_plan(self, work: CreatePlan) -> Plan:
        worker_count, profile = self._manager.measure_cluster()
        spec, planner = self.session.evaluation_spec, self.session.coordinator.planner
        startup_seconds = self._manager.policy.startup_seconds
        costs = calibrate_costs(spec, planner, work.evaluation_seconds, worker_count, profile, startup_seconds)
        return Plan((), costs, worker_count, pilot_size=work.pilot_size)

    def _evaluate_batch(self, batch: EvaluationBatch) -> None:
        coordinator, manager = self.session.coordinator, self._manager
        durations: list[float] = []
        start_seconds = self.session.elapsed_seconds
        manager.backend.submit_batch(batch)
        while coordinator.get_pending_work() is batch:
            for result in manager.backend.poll_results(_POLL_SECONDS):
                durations += result.seconds.tolist() if batch.is_timed and result.seconds is not None else []
                coordinator.record_result(result)
            if coordinator.get_pending_work() is not batch or (
                coordinator.stop_reason and not interrupt_state.is_requested
            ):
                continue
            # `max_seconds` cannot end a run that has no answer yet.
            if self._poll_clock(can_time_out=bool(durations) or coordinator.state.count_evaluations() > 0):
                return
            is_slow = (
                batch.first_id.island_index == PILOT
                and self.session.elapsed_seconds > start_seconds + _SLOW_PILOT_SECONDS
            )
            if self._can_stream and is_slow and min(durations, default=math.inf) >= MIN_COSTLY_SECONDS:
                raise _CostlyPilot
            if manager.policy.should_move_for_batch(durations, len(batch.genomes) - len(durations)):
                for result in manager.move_to_ray([batch.slice_rows(len(durations), len(batch.genomes))]):
                    durations += [] if result.seconds is None else result.seconds.tolist()
                    coordinator.record_result(result)

    def _advance_islands(self, work: AdvanceIslands) -> None:
        session, coordinator, manager = self.session, self.session.coordinator, self._manager
        if self._poll_clock():
            return
        # The start of an epoch is a point that the plan fixes, so stopping there leaves the same populations.
        previous_epoch, self._epoch = self._epoch, (len(coordinator.state.round_summaries), coordinator.state.epoch)
        if previous_epoch not in (None, self._epoch) and session.is_space_exhausted():
            coordinator.request_stop("converged")
            return
        if manager.policy.can_move and (elapsed_seconds := session.elapsed_seconds) > _POLL_SECONDS:
            fraction = session.get_compute_fraction()
            if manager.policy.should_move_for_round(coordinator.state, session.criteria, elapsed_seconds, fraction):
                manager.move_to_ray(work)
                return
        timeout_seconds = max(0.0, min(_POLL_SECONDS, session.get_remaining_seconds()))
        for index, status in manager.backend.advance_islands(work.tasks, timeout_seconds).items():
            coordinator.record_status(index, status)

    def _poll_clock(self, can_time_out: bool = True) -> bool:
        """Check for interrupts and `max_seconds`, update the progress display, and save a due checkpoint.

        Return whether the run has stopped.
        """
        session = self.session
        if interrupt_state.is_requested or (can_time_out and session.get_remaining_seconds() <= 0):
            session.coordinator.request_stop("interrupted" if interrupt_state.is_requested else "max_seconds")
            return True
        if self._progress and self._progress.is_due():
            snapshot = session.coordinator.get_snapshot()
            self._progress.report_progress(snapshot, session.elapsed_seconds, session.metrics.worker_count)
        if session.checkpoint and session.checkpoint.file.is_due():
            self._save_checkpoint(self._manager.backend.get_island_states)
        return False
