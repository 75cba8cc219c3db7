"""The event loop of `minimize` for a costly fitness: each free worker gets the next candidate at once."""

from __future__ import annotations

import enum
import functools
import importlib
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from raypga.core.batch import REEVALUATION, STREAM, EvaluationBatch, EvaluationId, EvaluationResult, rank_failures_last
from raypga.core.population import Population
from raypga.errors import EvaluationError
from raypga.evaluation.interrupts import interrupt_state
from raypga.planning.plan import Plan
from raypga.planning.schedule import count_useful_stream_workers, select_schedule
from raypga.planning.streaming import get_first_wave_size
from raypga.reporting.progress import ProgressReporter
from raypga.reporting.result import Result
from raypga.runtime.ask_tell import AskTellDriver
from raypga.runtime.backend_manager import BackendManager
from raypga.runtime.first_wave_check import FirstWaveCheck
from raypga.runtime.session import RunSession
from raypga.runtime.stream_timing import StreamTiming
from raypga.search.pilot import get_pilot_size
from raypga.search.state import RunSnapshot

_POLL_SECONDS = 0.05


class StreamOutcome(enum.Enum):
    FINISHED = enum.auto()
    CHEAP = enum.auto()  # The first evaluations show that generations are faster.
    CHEAP_WHEN_WARM = enum.auto()  # Later ones do, so the pilot must be timed again.
    WRONG_ON_WORKERS = enum.auto()  # The backend is now inline, and the results so far are invalid.


class StreamDriver:
    """`running_count` of the pilot's evaluations were already submitted, and have been recorded or are under way."""

    def __init__(
        self,
        session: RunSession,
        manager: BackendManager,
        progress: ProgressReporter | None,
        callback: Callable[[Result], object] | None,
        running_count: int = 0,
    ) -> None:
        self._session, self._manager, self._progress = session, manager, progress
        self._coordinator, self._recorder = session.coordinator, session.recorder
        self._budget = session.criteria.max_evaluations or math.inf
        is_resumed = self._coordinator.state.plan is not None
        plan = session.config.search.plan or self._coordinator.state.plan
        self._search = AskTellDriver(session, plan, callback)
        self._pool_state = self._search.pool_state
        self._recorder.get_issued_count = lambda: self._pool_state.issued_count
        self._running_ids = set(range(running_count))
        self._deferred_ids: list[int] = []
        self._timing = StreamTiming(session.evaluation_spec)
        self._submit_seconds: dict[int, float] = {}  # Before the plan, by candidate id.
        self._first_wave: list[Population] = []
        # The fitness may change the working directory, or other state of the process that a callback relies on.
        can_use_thread = callback is None and session.evaluation_spec.working_directory is None
        self._check = FirstWaveCheck(manager, not is_resumed, can_use_thread)
        self._can_decline, self._is_aborted = not session.config.must_stream, False
        self._failed_call_count = 0
        self._count_useful_workers = functools.cache(
            functools.partial(count_useful_stream_workers, self._coordinator.planner)
        )

    def run_stream(self) -> StreamOutcome:
        """An exception from the user's functions or the cluster is raised after the run has stopped and is saved."""
        outcome: StreamOutcome | None = None
        try:
            for result in self._search.replay_record():
                self._record_result(result)
            while outcome is None:
                try:
                    outcome = self._run_step()
                except KeyboardInterrupt:
                    self._abort_search("interrupted")
        except Exception as error:
            self._failed_call_count = int(isinstance(error, EvaluationError) and error.genome is not None)
            self._abort_search("error")
            self._session.save_final_result(self.create_result())
            raise
        finally:
            self._recorder.get_issued_count = None
            self._search.close()
        if outcome is StreamOutcome.FINISHED:
            self._timing.confirm_costs()
            if not self._session.was_interrupted:
                self._check.wait_for_thread()
            if not self._is_aborted:
                self._collect_last_results()
                self._search.save_checkpoint(is_final=True)
            self._session.save_final_result(self.create_result())
        else:
            self._manager.backend.cancel_pending()
            self._session.metrics.replayed_count += len(self._running_ids)
            self._session.metrics.predicted_seconds = None
            self._check.wait_for_thread()
        return outcome

    def create_result(self) -> Result | None:
        return self._search.create_result(self._failed_call_count)

    def get_final_snapshot(self) -> RunSnapshot:
        return self._search.get_final_snapshot()

    def _run_step(self) -> StreamOutcome | None:
        search, coordinator = self._search, self._coordinator
        if interrupt_state.is_requested:
            raise KeyboardInterrupt
        # `max_seconds` cannot end a run that has no answer yet.
        if self._session.get_remaining_seconds() <= 0 and self._pool_state.told_count and not coordinator.stop_reason:
            self._abort_search("max_seconds")
        if search.plan is None and not self._is_aborted and self._has_cost_sample():
            if not (plan := self._create_plan()):
                return StreamOutcome.CHEAP
            search.set_plan(plan)
            search.commit_results()
            search.save_checkpoint()  # A replay of later evaluations needs the plan.
        if (
            search.plan
            and not coordinator.stop_reason
            and self._can_decline
            and self._timing.is_plan_refuted(search.plan)
        ):
            return StreamOutcome.CHEAP_WHEN_WARM
        is_finished = coordinator.get_pending_work() is None and not search.prepare_commit()
        if not self._is_aborted and self._check.needs_serial_check(coordinator.has_detected_noise, is_finished):
            while self._running_ids and self._session.get_remaining_seconds() > 0:
                self._poll_results()
            if not (self._running_ids or self._check.compare_serially()):
                return StreamOutcome.WRONG_ON_WORKERS
        if is_finished:
            return StreamOutcome.FINISHED
        self._submit_candidates()
        if search.plan is None and self._manager.is_on_ray and self._session.problem.space.encoding == "numeric":
            importlib.import_module("raypga.algorithms.surrogate.config")  # SciPy loads while the workers are busy.
        if not self._running_ids and coordinator.get_pending_work() is not None and search.plan:
            assert self._is_aborted  # The abandoned candidates have used the budget of the final estimate.
            search.request_stop("max_evaluations")
        self._report_state()
        self._poll_results()
        return None

    # The plan.

    def _count_workers(self) -> int:
        return self._count_useful_workers(self._count_available_workers())

    def _count_available_workers(self) -> int:
        manager = self._manager
        if manager.is_on_ray:
            return self._session.config.execution_options.max_workers or manager.backend.count_available_workers()
        if manager.policy.can_move:
            return manager.policy.worker_count
        # A fixed lag follows `workers` on any backend, so that the backend does not change the answer.
        return 1 if self._session.config.is_asynchronous else self._session.config.execution_options.max_workers or 1

    def _has_cost_sample(self) -> bool:
        """The first results to arrive are the short ones, so a fixed lag is sized from the complete first wave."""
        if self._session.config.is_asynchronous:
            return len(self._timing.durations) >= self._search.pilot_count
        return all(candidate_id in self._timing.durations for candidate_id in range(self._count_cost_sample()))

    def _count_cost_sample(self) -> int:
        return max(self._search.pilot_count, min(self._pool_state.issued_count, self._count_workers()))

    def _create_plan(self) -> Plan | None:
        config, worker_count = self._session.config, self._count_available_workers()
        sample_ids = self._timing.durations if config.is_asynchronous else range(self._count_cost_sample())
        running_seconds = 0.0
        if config.is_asynchronous:
            running_seconds = sum(
                self._session.elapsed_seconds - self._submit_seconds.get(i, 0.0) for i in self._running_ids
            )
        costs = self._timing.estimate_costs(sample_ids, running_seconds)
        options = config.search.planning_options
        costs = replace(costs, startup=self._manager.policy.startup_seconds)
        plan = Plan((), costs, worker_count, pilot_size=get_pilot_size(options))
        plan = select_schedule(self._coordinator.planner, plan, config.is_asynchronous, not self._can_decline)
        if not plan.is_streaming:
            return None
        if plan.lag and self._pool_state.issued_count > max(plan.first_wave_size, self._search.pilot_count + 1):
            plan = replace(plan, first_wave_size=self._pool_state.issued_count)
        return plan

    # Evaluations.

    def _submit_candidates(self) -> None:
        manager, plan = self._manager, self._search.plan
        durations = self._timing.durations.values()
        should_move = manager.policy.can_move and (plan is None or plan.stream_worker_count > 1)
        should_move = should_move and bool(self._get_first_wave()) and self._coordinator.stop_reason is None
        should_move = should_move and manager.policy.should_move_for_stream(
            list(itertools.islice(durations, 100)),
            len(durations),
            self._session.criteria,
            self._session.elapsed_seconds,
        )
        if should_move:
            batches = self._issue_batches(self._count_workers())
            for result in manager.move_to_ray(batches, self._get_first_wave()):
                self._record_result(result)
        ready_count = manager.backend.reserve_workers(self._count_requested_workers())
        for batch in self._issue_batches(ready_count if plan else min(ready_count, self._count_workers())):
            manager.backend.submit_batch(batch)

    def _count_requested_workers(self) -> int | None:
        """Return None before the plan, when the durations do not yet justify new nodes."""
        if (plan := self._search.plan) is None:
            return None
        count = plan.stream_worker_count
        if plan.asynchronous and self._manager.is_on_ray:  # It follows a cluster that grows.
            count = max(
                count,
                min(
                    self._count_useful_workers(self._manager.backend.count_available_workers()),
                    plan.max_stream_worker_count,
                ),
            )
        return int(min(count, self._budget))

    def _issue_batches(self, worker_count: int) -> list[EvaluationBatch]:
        """Issue a candidate for each idle worker. A prescribed order decides the count itself."""
        search, config, ids = self._search, self._session.config, self._deferred_ids
        max_issued_count = math.inf
        if search.plan is None and not config.is_asynchronous:
            max_issued_count = max(
                search.pilot_count, get_first_wave_size(self._count_workers(), config.search.planning_options)
            )
        is_prescribed = search.prepare_commit() is not None
        idle_count = math.inf if is_prescribed else max(1, worker_count) - len(self._running_ids)
        has_unissued_running_ids = max(self._running_ids, default=-1) >= self._pool_state.issued_count
        while (len(ids) < idle_count or has_unissued_running_ids) and self._pool_state.issued_count < max_issued_count:
            if not (candidate := search.issue_candidate()):
                break
            ids += [candidate[0]] if candidate[0] not in self._running_ids else []
            has_unissued_running_ids = max(self._running_ids, default=-1) >= self._pool_state.issued_count
        # A recorded order omits the candidates whose results never arrived. They wait until its end.
        is_due = search.commit_order.has_commit if search.commit_order and is_prescribed else lambda _: True
        self._deferred_ids = [candidate_id for candidate_id in ids if not is_due(candidate_id)]
        return [self._create_batch(candidate_id) for candidate_id in ids if is_due(candidate_id)]

    def _create_batch(self, candidate_id: int) -> EvaluationBatch:
        self._running_ids.add(candidate_id)
        if self._search.plan is None:
            self._submit_seconds[candidate_id] = self._session.elapsed_seconds
        entry = self._pool_state.outstanding[candidate_id]
        # A resume continues from before an abort, and then gives these ids to other candidates.
        first_id = EvaluationId(0, REEVALUATION if self._is_aborted else STREAM, candidate_id)
        return EvaluationBatch(first_id, entry.genome[None], is_timed=True, replicate_indices=entry.replicate_index)

    def _poll_results(self) -> None:
        if interrupt_state.is_requested:
            raise KeyboardInterrupt
        timeout_seconds = _POLL_SECONDS if self._manager.is_on_ray else 0.0
        for result in self._manager.backend.poll_results(timeout_seconds):
            self._record_result(result)

    def _record_result(self, result: EvaluationResult) -> None:
        self._session.metrics.replayed_count += result.replayed_count
        for row, scores in enumerate(result.scores.tolist()):
            candidate_id = result.first_id.evaluation_index + row
            self._running_ids.discard(candidate_id)
            if not self._search.is_awaited(candidate_id):
                continue
            seconds = 0.0 if result.seconds is None else result.seconds.item(row)
            self._timing.record_duration(candidate_id, seconds, result.details.worker if result.details else None)
            if len(self._first_wave) < self._search.pilot_count:
                self._first_wave.append(
                    rank_failures_last(Population(result.genomes, result.scores).select_rows([row]))[0]
                )
                if len(self._first_wave) == self._search.pilot_count:
                    self._check.start_check(Population.concatenate(self._first_wave))
            self._search.record_scores(candidate_id, scores, result.get_extras(row))

    def _get_first_wave(self) -> Population | None:
        return Population.concatenate(self._first_wave) if self._first_wave else None

    # Stopping and reporting.

    def _abort_search(self, reason: str) -> None:
        """Stop for `max_seconds`, an interrupt or an error. The checkpoint keeps the state from before the stop."""
        was_stopped = self._is_aborted
        # Only a second signal skips the final re-evaluation.
        self._session.was_interrupted |= interrupt_state.is_requested
        self._collect_last_results(should_commit=reason != "error")
        interrupt_state.is_requested = False
        if self._search.plan and not was_stopped:
            self._search.save_checkpoint(is_final=True)
        self._is_aborted, self._deferred_ids = True, []
        self._search.reissue_ids.clear()
        self._search.request_stop(reason)

    def _collect_last_results(self, should_commit: bool = True) -> None:
        results = self._manager.backend.halt_islands().unrecorded_results if self._running_ids else []
        commit_order = self._search.commit_order
        self._search.commit_order = commit_order if should_commit else None
        for result in results:
            self._record_result(result)
        self._search.commit_order = commit_order
        self._running_ids.clear()

    def _report_state(self) -> None:
        session, plan = self._session, self._search.plan
        if plan:
            counts = (plan.stream_worker_count if self._manager.is_on_ray else 1, self._pool_state.told_count)
            if seconds := self._timing.revise_prediction(plan, *counts, self._budget, self._running_ids):
                session.metrics.predicted_seconds = min(seconds, session.criteria.max_seconds or math.inf)
        if self._progress and self._progress.is_due() and self._coordinator.state.plan:
            snapshot = self._coordinator.get_snapshot()
            snapshot = snapshot._replace(
                counters=snapshot.counters._replace(evaluation_count=self._pool_state.told_count)
            )
            self._progress.report_progress(snapshot, session.elapsed_seconds, session.metrics.worker_count)
        is_due = session.checkpoint and session.checkpoint.file.is_due() and not self._is_aborted
        if is_due and self._coordinator.state.plan:
            self._search.save_checkpoint()
