"""The search as single candidates and results. `Optimizer` and `StreamDriver` evaluate them."""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from raypga.core.batch import PILOT, STREAM, EvaluationBatch, EvaluationId, EvaluationResult, OperatorInputs
from raypga.core.deme import IMPROVE_ONLY
from raypga.core.rng import create_rng
from raypga.evaluation.table import convert_row_to_result
from raypga.evaluation.told_values import create_executor_without_fitness
from raypga.planning.plan import Plan
from raypga.reporting.result import Result
from raypga.runtime.session import RunSession
from raypga.search.candidate_pool import CandidatePool, PoolState
from raypga.search.commit_order import Commit, CommitOrder
from raypga.search.island import Island, IslandState, IslandTask
from raypga.search.noise_test import StreamNoiseTest
from raypga.search.state import RunSnapshot
from raypga.search.work import (
    AdvanceIslands,
    CollectStates,
    CreatePlan,
    EndSlice,
    HaltedIslands,
    HaltIslands,
    LoadRound,
    Work,
)

_ALTERNATIVE_STREAM = 2  # The pilot's streams have the key 0, and the rounds' have 1.
_RANDOM_ALTERNATIVE_COUNT = 8


class AskTellDriver:
    """It runs the islands in this process. A told result is withheld until the plan's `CommitOrder` reaches it.

    Without a plan it is a stream that issues random genomes, and withholds every result until `set_plan`.
    """

    def __init__(self, session: RunSession, plan: Plan | None, callback: Callable[[Result], object] | None) -> None:
        self._session, self._coordinator, self._callback = session, session.coordinator, callback
        self._budget, spec = session.criteria.max_evaluations or math.inf, session.evaluation_spec
        state, saved = self._coordinator.state, session.saved_run
        counters = state.get_counters()
        self.pool_state = (saved and saved.pool) or PoolState(counters.evaluation_count, counters.failure_count)
        self._is_streaming = plan is None or plan.is_streaming
        self._pool = CandidatePool(
            self.pool_state, spec.problem.space, self._sample_alternatives if self._is_streaming else None
        )
        self.reissue_ids = deque(self.pool_state.outstanding)  # Issued, but the caller may not hold them.
        self.plan: Plan | None = None
        self.commit_order: CommitOrder | None = None
        self._islands: list[Island] = []
        self._submitted_batch: EvaluationBatch | None = None
        self._is_noise_tested = not (self._is_streaming and session.problem.noisy is None)
        self._noise_test = StreamNoiseTest(self.pool_state.repeats, 0 if self._is_noise_tested else self._budget)
        self._is_exhausted, self._genome_count = False, session.problem.space.count_genomes()
        self._operator_executor = None
        if spec.operators:  # They run when a batch is submitted.
            problem = copy.copy(spec.problem)
            problem.constraints = None
            self._operator_executor = create_executor_without_fitness(replace(spec, problem=problem))
        session.start_run()
        assert state.pilot is not None
        self.pilot_count = len(state.pilot.genomes) - state.pilot.known_count  # The first candidates are the pilot's.
        for genome in state.pilot.genomes[: state.pilot.evaluated_count] if self._is_streaming else ():
            self._pool.add_known_genome(genome)
        if plan:
            self.set_plan(plan)
        self._advance_search()

    def set_plan(self, plan: Plan) -> None:
        self.plan, self.commit_order = plan, CommitOrder(plan)
        self._session.configure_recording(plan, can_cache=False)

    def issue_candidate(self) -> tuple[int, np.ndarray] | None:
        """Return the id and the genome of a candidate, or None as `Optimizer.ask` does."""
        is_prescribed = bool(self.commit_order and not self.commit_order.is_free and self.prepare_commit())
        while self.reissue_ids:
            if self.is_awaited(candidate_id := self.reissue_ids.popleft()):
                return candidate_id, self.pool_state.outstanding[candidate_id].genome
        return None if is_prescribed else self._create_candidate()

    def replay_record(self) -> Iterator[EvaluationResult]:
        """Yield the recorded results that a stream has not received, each with the id under which to tell it now.

        They are in their order of arrival, after the same candidates as then. Where the search now proposes other
        candidates, as after a change of the budget, they join it as extra ones.
        """
        pool_state, rows = self.pool_state, self._session.recorder.table.get_rows()
        if not (self._is_streaming and rows):
            return
        ids, is_diverged = rows["ids"][:, 2], False
        is_new = (ids >= pool_state.issued_count) | np.isin(ids, list(filter(self.is_awaited, pool_state.outstanding)))
        for row in np.flatnonzero(is_new & (rows["ids"][:, 1] == STREAM)).tolist():
            candidate_id, genome = int(ids[row]), rows["genomes"][row]
            issued_count = (
                0 if is_diverged or self.prepare_commit() else max(rows["issued_counts"][row], candidate_id + 1)
            )
            self._issue_until(issued_count)
            if not (
                self.is_awaited(candidate_id) and np.array_equal(pool_state.outstanding[candidate_id].genome, genome)
            ):
                is_diverged = True
                if not (self._pool.add_known_genome(genome) or self._is_noisy()):
                    continue
                candidate_id, _ = self.issue_genome(genome)
            yield convert_row_to_result(rows, row, EvaluationId(0, STREAM, candidate_id))

    def _issue_until(self, issued_count: int) -> None:
        while self.pool_state.issued_count < issued_count and (candidate := self._create_candidate()):
            self.reissue_ids.append(candidate[0])

    def issue_genome(self, genome: np.ndarray) -> tuple[int, np.ndarray]:
        """Issue a given genome in a stream. Its result joins the first island."""
        spec = self._coordinator.round_spec
        self._pool.add_known_genome(genome)
        return self._pool.issue_genome(
            genome, EvaluationId(spec.round_index, 0, 0) if spec else EvaluationId(0, PILOT, 0)
        )

    def get_evaluation_id(self, candidate_id: int) -> EvaluationId:
        """Return the id of an outstanding candidate in the record."""
        if self._is_streaming:
            return EvaluationId(0, STREAM, candidate_id)
        return self.pool_state.outstanding[candidate_id].batch_id._replace(evaluation_index=candidate_id)

    def is_awaited(self, candidate_id: int) -> bool:
        return candidate_id in self.pool_state.outstanding and candidate_id not in self.pool_state.withheld

    def prepare_commit(self) -> Commit | None:
        """Issue the candidates that precede the commit that the plan prescribes next, and return it, if any."""
        pool_state = self.pool_state
        if not (self.commit_order and (commit := self.commit_order.get_commit(len(pool_state.order)))):
            return None
        self._issue_until(commit.issued_count)
        return commit if commit.candidate_id in pool_state.outstanding else None

    def record_scores(self, candidate_id: int, scores: list[float], extras: dict[Any, Any] | None) -> None:
        for island in self._islands if extras else ():  # It reads them only when the scores are committed.
            island.record_residuals(self.pool_state.outstanding[candidate_id].genome, extras)
        self.pool_state.failure_count += any(map(math.isnan, scores))
        if self.commit_order and self.commit_order.is_free and not self.pool_state.withheld:
            self._commit_scores(candidate_id, scores)
        else:
            self.pool_state.withheld[candidate_id] = scores
            self.commit_results()

    def commit_results(self) -> None:
        """Give the search the withheld results that are due."""
        pool_state = self.pool_state
        while pool_state.withheld and self.commit_order:
            commit = self.prepare_commit()
            candidate_id = commit.candidate_id if commit else next(iter(pool_state.withheld))
            if (scores := pool_state.withheld.pop(candidate_id, None)) is None:
                return
            self._commit_scores(candidate_id, scores)

    def _commit_scores(self, candidate_id: int, scores: list[float]) -> None:
        pool_state = self.pool_state
        if self._is_streaming:
            pool_state.order.append(candidate_id)
            pool_state.issued_counts.append(pool_state.issued_count)
        if not self._is_noise_tested:
            self._noise_test.record_scores(pool_state.outstanding[candidate_id].genome, scores)
        may_be_complete = self._pool.record_scores(candidate_id, scores)
        if may_be_complete or not (self._is_noise_tested and self._can_issue()):
            self._advance_search()

    def request_stop(self, reason: str) -> None:
        """Stop for a reason that no plan can repeat. The remaining results are used in the order told."""
        self._coordinator.request_stop(reason)
        if self.plan:
            self.commit_order = CommitOrder(replace(self.plan, lag=None, order=(), issued_counts=()))
        self._advance_search()
        self.commit_results()

    def create_result(self, failed_call_count: int = 0, is_for_checkpoint: bool = False) -> Result | None:
        return self._session.create_result(self.get_final_snapshot(failed_call_count, is_for_checkpoint))

    def get_final_snapshot(self, failed_call_count: int = 0, is_for_checkpoint: bool = False) -> RunSnapshot:
        self._record_statuses()
        coordinator, pool_state = self._coordinator, self.pool_state
        counters = coordinator.get_counters()._replace(
            evaluation_count=pool_state.told_count + failed_call_count, failure_count=pool_state.failure_count
        )
        states = self._get_island_states() if coordinator.round_spec and not is_for_checkpoint else None
        snapshot = coordinator.get_final_snapshot(states, pool_state.get_unused_individuals(), counters)
        plan = snapshot.plan or self.plan
        if plan and plan.asynchronous and (coordinator.stop_reason or not is_for_checkpoint):
            plan = replace(plan, order=tuple(pool_state.order), issued_counts=tuple(pool_state.issued_counts))
        return snapshot._replace(plan=plan)

    def save_checkpoint(self, is_final: bool = False) -> None:
        if self._session.checkpoint:
            result = self.create_result(is_for_checkpoint=True)
            self._session.save_checkpoint(self._get_island_states, is_final, self.pool_state, result)

    def close(self) -> None:
        for island in self._islands:
            island.island_algorithm.close()

    def _create_candidate(self) -> tuple[int, np.ndarray] | None:
        pool, coordinator, issued_count = self._pool, self._coordinator, self.pool_state.issued_count
        if not self._can_issue():
            return None
        pool.should_skip_known = self._is_streaming and not self._is_noisy()
        is_testing = not (self._is_noise_tested or coordinator.stop_reason) and issued_count >= self.pilot_count
        if is_testing and (genome := self._noise_test.pop_due_genome()) is not None:
            candidate: tuple[int, np.ndarray] | None = self.issue_genome(genome)
        elif not (candidate := pool.issue_candidate(can_sample=False)):
            if not self._is_streaming or not pool.has_batches:
                self._advance_search()  # In case the user's operator or algorithm raised the last time.
            can_sample = not (coordinator.stop_reason or (self._is_on_target() and self.pool_state.outstanding))
            candidate = pool.issue_candidate(can_sample)
            self._is_exhausted = not candidate and can_sample and pool.should_skip_known and pool.has_batches
        if candidate and not (self._is_noise_tested or self.pool_state.repeats):
            self._noise_test.record_first_candidate(candidate[1])
        if not self._can_issue():
            self._advance_search()  # With noise, this begins the final estimate.
        return candidate

    def _is_noisy(self) -> bool:
        return bool(
            self._session.problem.noisy or self._coordinator.has_detected_noise or self._coordinator.state.is_noisy
        )

    def _can_issue(self) -> bool:
        """With noise, the search must leave the reserved evaluations for the final estimate."""
        coordinator, issued_count = self._coordinator, self.pool_state.issued_count
        if coordinator.stop_reason:
            return issued_count < self._budget
        if coordinator.state.is_noisy:
            return issued_count + coordinator.reserved_count < self._budget
        if not self._is_exhausted and len(self._pool.known_digests) < self._genome_count:
            return issued_count < self._budget
        return issued_count < self._budget and (not self._is_space_exhausted() or self._noise_test.has_due_genome)

    def _is_space_exhausted(self) -> bool:
        is_covered = self._is_exhausted or len(self._pool.known_digests) >= self._genome_count
        return is_covered and self.pool_state.issued_count >= self.pilot_count and not self._is_noisy()

    def _is_on_target(self) -> bool:
        state, target = self._coordinator.state, self._session.evaluation_spec.target
        return not state.is_noisy and any(row[0] == 0 and row[1] <= target for row in state.best_individuals.scores)

    def _update_noise_test(self) -> None:
        coordinator = self._coordinator
        if not self._is_noise_tested and coordinator.state.plan:
            is_noisy = self._noise_test.find_noise(coordinator.get_noise_detector(), coordinator.state.best_individuals)
            self._is_noise_tested, coordinator.has_detected_noise = is_noisy is not None, bool(is_noisy)

    def _advance_search(self) -> None:
        """Perform the coordinator's work until it waits for the caller."""
        coordinator, pool = self._coordinator, self._pool
        while (work := coordinator.get_pending_work()) is not None:
            self._update_noise_test()
            if self._perform_work(work):
                continue
            if self._is_streaming and coordinator.state.is_noisy and not (coordinator.stop_reason or self._can_issue()):
                coordinator.request_stop("max_evaluations")  # The final estimate does not wait for lost candidates.
                continue
            spec = coordinator.round_spec
            if spec and (obsolete := pool.pop_obsolete_individuals(spec.round_index)):
                coordinator.record_unrequested(obsolete)
            results = pool.pop_results()
            for result, replaced_rows in results:
                if (index := result.first_id.island_index) < 0:
                    coordinator.record_result(result)
                else:
                    self._islands[index].record_result(result)
                    if replaced_rows:
                        self._islands[index].adopt_candidates(result.genomes[replaced_rows])
            if results:
                continue
            if self._can_issue() or self.pool_state.outstanding:
                return
            # Alternatives have used the budget that the pending batch would need, or every genome.
            coordinator.request_stop("converged" if self._is_space_exhausted() else "max_evaluations")

    def _perform_work(self, work: Work) -> bool:
        """Return False if the work waits for results."""
        coordinator, session = self._coordinator, self._session
        match work:
            case AdvanceIslands(tasks):
                for index, task in list(tasks.items()):
                    island = self._islands[index]
                    if island.pending_batch is None or island.pending_batch.is_complete:
                        self._submit_next_batch(island, task)
                return coordinator.get_pending_work() is not work
            case EvaluationBatch():
                if work is not self._submitted_batch:
                    self._pool.submit_batch(self._apply_operators(work))
                    self._submitted_batch = work
                return False
            case LoadRound(spec, states):
                assert self.plan is not None
                session.configure_recording(self.plan, can_cache=not self._is_streaming)
                target, indices = session.evaluation_spec.target, range(len(spec.round.model.deme_sizes))
                self._islands = [Island(spec, index, target, states[index] if states else None) for index in indices]
                coordinator.complete_work()
            case CollectStates():
                coordinator.complete_work(self._get_island_states())
            case CreatePlan(_, pilot_size):
                assert self.plan is not None
                coordinator.complete_work(replace(self.plan, pilot_size=pilot_size, order=(), issued_counts=()))
            case EndSlice():
                callback, should_stop = self._callback, True  # An exception in the callback also stops the run.
                try:
                    should_stop = bool(callback and session.run_callback(callback, self._get_island_states))
                finally:
                    coordinator.complete_work(should_stop)
            case HaltIslands():
                self._pool.cancel_pending()
                statuses = {island.index: island.get_status() for island in self._islands}
                coordinator.complete_work(HaltedIslands(statuses, self._get_island_states(), []))
            case _:
                coordinator.complete_work()
        return True

    def _submit_next_batch(self, island: Island, task: IslandTask) -> None:
        if (batch := island.request_batch(task)) is None:
            self._coordinator.record_status(island.index, island.get_status(task))
            return
        try:
            self._pool.submit_batch(batch if island.is_proposing else self._apply_operators(batch), island.is_proposing)
        except BaseException:
            island.pending_batch = None  # The next call requests it again.
            raise

    def _apply_operators(self, batch: EvaluationBatch) -> EvaluationBatch:
        if self._operator_executor is None or batch.operator_inputs is None:
            return batch
        result, error = self._operator_executor.evaluate_batch(batch)
        if error is not None:
            raise error
        return batch._replace(genomes=result.genomes, operator_inputs=None)

    def _sample_alternatives(self, batch_id: EvaluationId, stream_index: int, is_random: bool) -> EvaluationBatch:
        """Return other candidates of the batch's island, or random genomes if the algorithm has no state yet."""
        rng_state = create_rng(self._coordinator.state.seed, _ALTERNATIVE_STREAM, stream_index)
        island = self._islands[max(0, batch_id.island_index)] if self._coordinator.round_spec else None
        batch = (
            island.sample_alternatives(rng_state, self._pool.would_skip_genome) if island and not is_random else None
        )
        if not batch:
            generator = np.random.default_rng(rng_state)
            genomes = self._session.problem.space.sample_genomes(_RANDOM_ALTERNATIVE_COUNT, generator)
            inputs = OperatorInputs(np.full(len(genomes), IMPROVE_ONLY), genomes[:0], int(generator.integers(2**62)))
            batch = EvaluationBatch(batch_id._replace(island_index=island.index if island else PILOT), genomes, inputs)
        return self._apply_operators(batch)

    def _record_statuses(self) -> None:
        """Bring the statuses of the islands that wait for results up to date with their states."""
        if isinstance(work := self._coordinator.get_pending_work(), AdvanceIslands):
            for index in work.tasks:
                self._coordinator.record_status(index, self._islands[index].get_status())

    def _get_island_states(self) -> list[IslandState]:
        return [island.get_state() for island in self._islands]
