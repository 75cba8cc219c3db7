"""Own a run's backend, and switch between inline and Ray only if the workers agree with the caller."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from raypga.backends.base import Backend
from raypga.backends.inline import InlineBackend
from raypga.backends.placement import BackendPolicy, HostInfo
from raypga.backends.ray.connection import count_usable_cores, is_connected, is_inside_worker, resolve_address
from raypga.core.batch import WORKER_CHECK, EvaluationBatch, EvaluationId, EvaluationResult, PendingBatch
from raypga.core.population import Population
from raypga.errors import ClusterError, EvaluationError, UsageError
from raypga.evaluation.interrupts import allow_interrupt, interrupt_state
from raypga.planning.plan import ClusterProfile, Costs, Plan
from raypga.runtime.answer_check import find_race_in_answer
from raypga.runtime.calibration import get_cached_evaluation_seconds
from raypga.runtime.session import MAX_ANSWER_CHECK_FRACTION, RunSession
from raypga.runtime.worker_check import WorkerCheck
from raypga.search.island import IslandStatus
from raypga.search.noise import NoiseDetector
from raypga.search.work import AdvanceIslands, ReportNoise

log = logging.getLogger("raypga")

_POLL_SECONDS = 0.02
_ASSUMED_EVALUATION_SECONDS = 1.0  # For the first request to an autoscaler, before any evaluation.

MovedWork = list[EvaluationBatch] | AdvanceIslands


class _ProvisionalWork:
    """The run's work on a new backend during its check. The outcome is withheld until the check has passed."""

    def __init__(self, backend: Backend, work: MovedWork) -> None:
        self._backend = backend
        self._batches = list(work) if isinstance(work, list) else []
        self._row_count = sum(len(batch.genomes) for batch in self._batches)
        self._tasks = dict(work.tasks) if isinstance(work, AdvanceIslands) else {}
        self.results: list[EvaluationResult] = []
        self.statuses: dict[int, IslandStatus] = {}

    def poll_check_results(self) -> list[EvaluationResult]:
        while self._batches:
            self._backend.submit_batch(self._batches.pop(0))
        if self._tasks:
            self.statuses |= self._backend.advance_islands(self._tasks, _POLL_SECONDS)
            self._tasks = {i: task for i, task in self._tasks.items() if not self._is_done(i)}
        results = self._backend.poll_results(0.0 if self._tasks else _POLL_SECONDS)
        self.results += [result for result in results if result.first_id.island_index != WORKER_CHECK]
        return [result for result in results if result.first_id.island_index == WORKER_CHECK]

    def wait_until_complete(self) -> None:
        while self._tasks or sum(len(result.scores) for result in self.results) < self._row_count:
            if interrupt_state.is_requested:
                raise KeyboardInterrupt
            self.poll_check_results()

    def _is_done(self, index: int) -> bool:
        return index in self.statuses and self.statuses[index].is_done


class BackendManager:
    backend: Backend

    def __init__(self, session: RunSession) -> None:
        self._session, self._spec, self._options = session, session.evaluation_spec, session.config.execution_options
        host = HostInfo(count_usable_cores(), is_connected() or resolve_address(None) is not None, is_inside_worker())
        self.policy = BackendPolicy(self._spec, self._options, host)
        self._check_count = 0

    def __enter__(self) -> None:
        self.backend = self._create_ray_backend() if self.policy.starts_on_ray else self._create_inline_backend()
        self.backend.request_first_nodes(self._count_first_workers)

    def _count_first_workers(self, capacity: int) -> int:
        """Return the workers of the given plan, or of one for the cached `t_f` or else for a costly fitness."""
        config, coordinator = self._session.config, self._session.coordinator
        plan = config.search.plan or coordinator.state.plan
        if plan is None:
            from raypga.planning.schedule import select_schedule

            plan = Plan((), Costs(get_cached_evaluation_seconds(self._spec) or _ASSUMED_EVALUATION_SECONDS), capacity)
            plan = select_schedule(coordinator.planner, plan, False, config.must_stream) if config.can_stream else plan
        blocks = coordinator.planner.options.blocks
        if not (plan.rounds or plan.is_streaming or (blocks and blocks.variance is None)):
            plan = coordinator.planner.plan_next_round(plan, [], 0)
        return min(capacity, plan.rounds[-1].workers if plan.rounds else plan.stream_worker_count)

    def __exit__(self, *_: object) -> None:
        with self._session.count_as_startup():
            self.backend.close()

    @property
    def is_on_ray(self) -> bool:
        return not isinstance(self.backend, InlineBackend)

    @property
    def should_check_pilot(self) -> bool:
        return self.policy.starts_on_ray and not self._spec.problem.noisy

    @property
    def should_check_answer(self) -> bool:
        session, stop_reason = self._session, self._session.coordinator.stop_reason
        if not self.is_on_ray or self._options.max_workers == 1 or self._spec.problem.noisy:
            return False
        has_searched = session.coordinator.state.plan is not None and session.metrics.compute_seconds > 0
        if session.was_interrupted or stop_reason == "interrupted" or not has_searched:
            return False
        return stop_reason != "max_seconds" or session.get_answer_check_seconds() > 0

    def _create_inline_backend(self) -> Backend:
        return InlineBackend(self._spec, self._session.metrics, self._session.recorder)

    def _create_ray_backend(self) -> Backend:
        log.info("Starting Ray and its workers.")
        with self._session.count_as_startup(), allow_interrupt():
            from raypga.backends.ray.backend import RayBackend

            return RayBackend(self._spec, self._options, self._session.metrics, self._session.recorder)

    def measure_cluster(self) -> tuple[int, ClusterProfile | None]:
        """Return the most workers to plan for and, if the run began on Ray, what was measured there."""
        if not self.policy.starts_on_ray:
            return self.policy.worker_count, None
        with self._session.count_as_startup(), allow_interrupt():
            profile = self.backend.measure_cluster()
        return self._options.max_workers or (profile.worker_count if profile else self.policy.worker_count), profile

    def evaluate_for_check(
        self, backend: Backend, genomes: np.ndarray, poll: Callable[[], list[EvaluationResult]] | None = None
    ) -> np.ndarray:
        """Return the scores of `genomes`. The calls count as replayed, so that `nfev` is the same on any backend."""
        pending = PendingBatch(EvaluationBatch(EvaluationId(0, WORKER_CHECK, self._check_count), genomes))
        self._check_count += len(genomes)
        backend.submit_batch(pending.batch)
        scores = []
        while not pending.is_complete:
            if interrupt_state.is_requested:
                raise KeyboardInterrupt
            for result in poll() if poll else backend.poll_results(math.inf):
                self._session.metrics.replayed_count += len(result.scores) + result.replayed_count
                scores += [item.scores for item in pending.add_result(result)]
        return np.concatenate(scores)

    def check_remote_pilot(self, detector: NoiseDetector) -> bool:
        """Test the pilot of a run that began on Ray. Return False if it was wrong, and the backend is now inline."""
        if not self.should_check_pilot:
            return True
        score_in_caller = self.evaluate_in_caller if self.policy.can_evaluate_in_caller else None
        difference = WorkerCheck(detector).find_difference_in_pilot(self._bind_backend(self.backend), score_in_caller)
        if difference is not None:
            self.fall_back_to_inline(difference)
        return difference is None

    def fall_back_to_inline(self, difference: str) -> None:
        if not self.policy.can_run_inline:
            raise EvaluationError(difference)
        log.warning("The run stays in this process. %s", difference)
        self.backend.close()
        self.backend, self.policy.starts_on_ray = self._create_inline_backend(), False
        self._session.metrics.worker_count = 1

    def check_answer(self, best: Population) -> str | None:
        """Return as `find_race_in_answer` does. A failure, or the end of `max_seconds`, leaves the answer unchecked."""
        session, backend = self._session, self.backend
        deadline = session.elapsed_seconds + (session.criteria.max_seconds or math.inf) * MAX_ANSWER_CHECK_FRACTION

        def poll_until_deadline() -> list[EvaluationResult]:
            if interrupt_state.is_requested:
                raise KeyboardInterrupt
            if session.elapsed_seconds > deadline:
                raise TimeoutError
            return backend.poll_results(_POLL_SECONDS)

        def wait_until_idle() -> None:
            nonlocal deadline
            deadline = math.inf  # The answer is suspect, which matters more than the time.
            while not backend.is_idle:
                poll_until_deadline()

        backend.cancel_pending()
        score, rows = (
            partial(self.evaluate_for_check, backend, poll=poll_until_deadline),
            session.recorder.table.get_rows(),
        )
        with contextlib.suppress(ClusterError, EvaluationError, TimeoutError):
            return find_race_in_answer(session.coordinator, best, rows, score, wait_until_idle)
        return None

    def check_for_race(self, report: ReportNoise) -> None:
        if self.is_on_ray:
            score = self._bind_backend(self.backend)
            check = WorkerCheck(self._session.coordinator.get_noise_detector())
            if difference := check.find_race_in_best(report.best, report.new_scores, score):
                raise EvaluationError(difference)

    def move_to_ray(self, work: MovedWork, stream_sample: Population | None = None) -> list[EvaluationResult]:
        """Continue `work` on Ray while the workers evaluate known genomes. If these differ, stay inline.

        A stream has no islands on the backend, and provides the known genomes. Return the results so far.
        """
        log.info("The remaining work justifies starting Ray.")
        self.policy.can_move, coordinator = False, self._session.coordinator
        recorded_count = self._session.recorder.table.row_count
        with contextlib.ExitStack() as exit_stack:
            try:
                ray = exit_stack.enter_context(contextlib.closing(self._create_ray_backend()))
                with allow_interrupt():
                    if stream_sample:
                        ray.reserve_workers(self.policy.worker_count)
                    elif coordinator.round_spec:
                        ray.load_round(coordinator.round_spec, self.backend.get_island_states())
                    else:
                        ray.measure_cluster()
                self.backend.cancel_pending()
                provisional = _ProvisionalWork(ray, work)
                self._check_move(ray, provisional, stream_sample)
            except (UsageError, ClusterError, EvaluationError) as error:
                log.warning("The run stays in this process. %s", error)
                self._session.metrics.worker_count = 1
                self.backend.cancel_pending()
                if self._session.recorder.table.row_count > recorded_count:
                    self._session.recorder.keep_rows(slice(recorded_count))
                for batch in work if isinstance(work, list) else ():
                    self.backend.submit_batch(batch)
                return []
            exit_stack.pop_all()
        self.backend.close()
        self.backend = ray
        for index, status in provisional.statuses.items():
            coordinator.record_status(index, status)
        return provisional.results

    def _check_move(self, ray: Backend, provisional: _ProvisionalWork, sample: Population | None) -> None:
        def score_on_workers(genomes: np.ndarray) -> np.ndarray:
            return self.evaluate_for_check(ray, genomes, provisional.poll_check_results)

        def score_in_caller(genomes: np.ndarray) -> np.ndarray:
            provisional.wait_until_complete()  # Otherwise a race with that work would be taken for noise.
            return self.evaluate_for_check(self.backend, genomes)

        coordinator = self._session.coordinator
        if not (coordinator.state.is_noisy or self._spec.problem.noisy):
            best = sample or coordinator.get_snapshot().best_individuals
            check = WorkerCheck(NoiseDetector(sample) if sample else coordinator.get_noise_detector())
            if difference := check.find_difference_before_move(best, score_on_workers, score_in_caller):
                raise UsageError(difference)
        provisional.poll_check_results()  # Starts the work if there was nothing to check.

    def _bind_backend(self, backend: Backend) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self.evaluate_for_check, backend)

    def evaluate_in_caller(self, genomes: np.ndarray) -> np.ndarray:
        """A fitness that fails here, perhaps for lack of the workers' data, gives no scores to compare."""
        try:
            with contextlib.closing(InlineBackend(self._spec)) as backend:
                return self.evaluate_for_check(backend, genomes)
        except EvaluationError:
            return np.full((len(genomes), 1 + self._spec.problem.objectives), np.nan)
