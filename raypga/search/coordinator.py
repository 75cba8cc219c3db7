"""The state machine of a run: the pilot, the rounds, and the final re-evaluation.

It never blocks and never calls a backend. Its control flow is a generator that yields one item of work at a
time; a driver performs the item and records the outcome, which resumes the generator.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from raypga.core.batch import (
    REEVALUATION,
    EvaluationBatch,
    EvaluationId,
    EvaluationResult,
    PendingBatch,
    create_reevaluation_batch,
    rank_failures_last,
)
from raypga.core.engine import NO_LIMIT
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.evaluation.spec import EvaluationSpec
from raypga.planning.plan import Plan, RoundSummary
from raypga.planning.planner import Planner, PlanningOptions
from raypga.search import reevaluation
from raypga.search.archive import DEFAULT_FRONT_SIZE, create_archive, select_front_rows
from raypga.search.island import IslandState, IslandStatus, RoundSpec
from raypga.search.noise import CHEAP_SECONDS, NoiseDetector
from raypga.search.pilot import create_pilot, get_pilot_size, resolve_block_variance
from raypga.search.scheduler import RoundScheduler
from raypga.search.state import RunCounters, RunSnapshot, RunState
from raypga.search.work import (
    AdvanceIslands,
    CollectStates,
    CreatePlan,
    EndSlice,
    HaltedIslands,
    HaltIslands,
    LoadRound,
    ReportNoise,
    Work,
)

log = logging.getLogger("raypga")

T = TypeVar("T")
Steps = Generator[Work, Any, T]  # What it receives depends on the type of the work that it yields.
IslandRestorer = Callable[[RoundSpec, RoundScheduler], list[IslandState] | None]

_INTERRUPTED_REEVALUATION_SECONDS = 0.5


@dataclass(frozen=True)
class SearchConfig:
    """The arguments of a run that decide its answer."""

    evaluation_spec: EvaluationSpec
    planning_options: PlanningOptions
    initial_genomes: np.ndarray
    plan: Plan | None = None
    initial_scores: np.ndarray | None = None  # From `initial_values`.
    front_size: int = DEFAULT_FRONT_SIZE


class _StopRequest(Exception):
    """Its argument is the stop reason."""


class Coordinator:
    """Between two calls, `state` and the islands' states form a valid checkpoint, also after the run has stopped.

    `get_timings` returns the elapsed and the compute seconds, for the history and for planning under `max_seconds`.
    """

    def __init__(self, config: SearchConfig, state: RunState, get_timings: Callable[[], tuple[float, float]]) -> None:
        self.config, self.state, self._get_timings = config, state, get_timings
        self._spec, self._problem = config.evaluation_spec, config.evaluation_spec.problem
        self._criteria = config.planning_options.stopping_criteria
        problem_info = replace(self._spec.create_problem_info(), max_evaluations=self._criteria.max_evaluations or 0)
        self.planner = Planner(problem_info, config.planning_options)
        self.round_spec: RoundSpec | None = None  # The round that the driver has loaded.
        self.stop_reason: str | None = None
        self.island_states: list[IslandState] | None = None  # Set when the run stops.
        self.reserved_count = 0  # Evaluations that the search leaves for the final re-evaluation.
        self._archive = create_archive(self._problem.objectives, max(config.front_size, DEFAULT_FRONT_SIZE))
        self._budget = self._criteria.max_evaluations or NO_LIMIT
        self._work: Work | None = None
        self._steps: Steps[None] | None = None
        self._pending_batch: PendingBatch | None = None
        self._on_result: Callable[[EvaluationResult], None] = lambda result: None
        self._noise_detector: NoiseDetector | None = None
        # None of the following is stored, since a resumed run continues the search instead.
        self._uncommitted_counters = RunCounters()
        self._unrecorded_results: list[EvaluationResult] = []
        self._answer: Population | None = None
        self._is_best_verified = self._is_answer_noisy = False
        self._verified_genome: np.ndarray | None = None
        self.has_detected_noise = False  # Set by the driver of a stream, which makes the test for noise.

    # The driver's interface.

    def start_run(self, restore_islands: IslandRestorer | None = None) -> None:
        """`restore_islands` returns the stored states of the current round, on a resume."""
        self._steps = self._run_search(restore_islands)
        self.complete_work()

    def get_pending_work(self) -> Work | None:
        """Return the same item until it is complete, and None once the run is over."""
        return self._work

    def complete_work(self, response: object = None) -> None:
        """Complete an item other than an `EvaluationBatch` or `AdvanceIslands`."""
        assert self._steps is not None
        self._resume_steps(self._steps.send, response)

    def record_result(self, result: EvaluationResult) -> None:
        """Record any rows of the pending `EvaluationBatch`."""
        assert self._pending_batch is not None
        for next_result in self._pending_batch.add_result(result):
            self._on_result(next_result)
        if self._pending_batch.is_complete:
            self.complete_work()

    def record_status(self, island_index: int, status: IslandStatus) -> None:
        """Record the progress of an island that has a task in the pending `AdvanceIslands`."""
        assert isinstance(self._work, AdvanceIslands)
        self.state.statuses[island_index] = status
        if status.is_done:
            del self._work.tasks[island_index]
            if not self._work.tasks:
                self.complete_work()

    def record_unrequested(self, evaluated: Population) -> None:
        """Count evaluations that no batch needs, and let them compete for the answer."""
        state, (evaluated, failure_count) = self.state, rank_failures_last(evaluated)
        state.completed_counters = state.completed_counters.add_counters(RunCounters(len(evaluated[0]), failure_count))
        state.best_individuals = self._archive.merge_populations(state.best_individuals, [evaluated])
        if self._problem.objectives > 1:
            self._extend_nondominated([evaluated])

    def request_stop(self, reason: str, failed_call_count: int = 0) -> None:
        """Abandon the pending work and stop. If the run has already stopped, skip its final re-evaluation."""
        self._add_uncommitted(RunCounters(failed_call_count))
        if self.stop_reason and reason in ("error", "interrupted") and self.stop_reason != "error":
            self.stop_reason = reason
        if self._steps is not None and self._work is not None:
            self._resume_steps(self._steps.throw, _StopRequest(reason))

    def get_snapshot(self) -> RunSnapshot:
        state = self.state
        best = self._answer or state.merge_island_bests(self._archive, state.best_individuals)
        if len(best.scores) > self.config.front_size:
            best = best.select_rows(select_front_rows(best.scores, self.config.front_size))
        return RunSnapshot(
            state.seed,
            best,
            self.get_counters(),
            state.plan,
            len(state.round_summaries),
            state.history,
            bool(state.is_noisy or self._is_answer_noisy),
            self.stop_reason,
            self.island_states,
        )

    def get_final_snapshot(
        self, states: list[IslandState] | None, others: list[Population], counters: RunCounters | None = None
    ) -> RunSnapshot:
        """Return a snapshot whose answer also covers `others`, evaluations that were never recorded.

        `counters` replaces the coordinator's own, for a driver that has counted those.
        """
        snapshot, state = self.get_snapshot(), self.state
        snapshot = snapshot._replace(counters=counters) if counters else snapshot
        others = others + [Population(result.genomes, result.scores) for result in self._unrecorded_results]
        others = [rank_failures_last(population)[0] for population in others]
        best = snapshot.best_individuals
        if state.pilot is None or not (others or len(best.scores)):
            return snapshot
        if not (snapshot.is_noisy and self._answer):
            best = self._archive.merge_populations(best, others)
        if self._problem.objectives > 1 and not snapshot.is_noisy:
            from raypga.search.dominance import collect_entries, select_final_front

            others += [state.pilot.get_individuals()[0], state.nondominated or best, *collect_entries(states or [])]
            best = select_final_front(best, others, self.config.front_size)
        history = state.history.copy()
        row = state.create_history_row(best, snapshot.counters, self._archive, self._problem.signs, self._get_timings())
        history.append_row(*row)
        return snapshot._replace(best_individuals=best, history=history, island_states=states)

    def needs_verification(self, genome: np.ndarray) -> bool:
        """Whether the scores of `genome` rest on one evaluation of this run."""
        is_known = self.state.pilot is not None and self.state.pilot.is_known(genome)
        return not (is_known or (self._verified_genome is not None and np.array_equal(genome, self._verified_genome)))

    def set_noisy_answer(self, answer: Population) -> None:
        """Replace the answer of a run that has ended, since a later evaluation has contradicted it."""
        self._answer, self._is_answer_noisy = answer, True

    def get_counters(self) -> RunCounters:
        return self.state.get_counters().add_counters(self._uncommitted_counters)

    def get_noise_detector(self) -> NoiseDetector:
        pilot = self.state.pilot
        assert pilot is not None
        detector = self._noise_detector or NoiseDetector(
            pilot.get_individuals(include_known=False)[0], self._problem.vectorized
        )
        self._noise_detector = detector if pilot.evaluated_count == len(pilot.genomes) else None
        return detector

    def _resume_steps(self, method: Callable[[Any], Work], argument: object) -> None:
        self._work = None
        with contextlib.suppress(StopIteration):
            self._work = method(argument)

    # The control flow.

    def _run_search(self, restore_islands: IslandRestorer | None) -> Steps[None]:
        try:
            self._plan_first_round(self.state.plan or (yield from self._run_pilot()))
            stop_reason = yield from self._run_rounds(restore_islands)
        except _StopRequest as request:
            stop_reason = request.args[0]
        self.stop_reason = stop_reason
        with contextlib.suppress(_StopRequest):
            yield from self._finish_run()

    def _run_pilot(self) -> Steps[Plan]:
        state, config = self.state, self.config
        size = config.plan.pilot_size if config.plan else get_pilot_size(config.planning_options)
        is_distinct = (config.plan.user_model if config.plan else config.planning_options.model) is None
        pilot = state.pilot or create_pilot(
            self._spec, config.initial_genomes, config.initial_scores, size, state.seed, self._budget, is_distinct
        )
        state.pilot, seconds = pilot, pilot.seconds[pilot.known_count :]
        try:
            yield from self._evaluate_batch(pilot.create_remaining_batch(self._spec), pilot.record_result)
        finally:
            individuals, failure_count = pilot.get_individuals(include_known=False)
            state.completed_counters = RunCounters(len(individuals.scores), failure_count)
            all_individuals = pilot.get_individuals()[0] if pilot.known_count else individuals
            state.best_individuals = self._archive.merge_populations(state.best_individuals, [all_individuals])
        if batch := pilot.create_offspring_batch(self._spec, self._budget):
            results: list[EvaluationResult] = []
            try:
                yield from self._evaluate_batch(batch, results.append)
            finally:
                offspring = [self._count_result(result) for result in results]
                state.best_individuals = self._archive.merge_populations(state.best_individuals, offspring)
            seconds = np.concatenate([seconds[:0] if item.seconds is None else item.seconds for item in results])
        plan: Plan = yield CreatePlan(seconds, size)
        is_noisy, detector = self._problem.noisy, self.get_noise_detector()
        count = min(detector.count_repeats(plan.costs.t_f, self._budget)[0], self._count_remaining_evaluations())
        if is_noisy is None and count > 0 and not plan.is_streaming:
            genomes, scores = individuals.select_rows(rank_scores(individuals.scores)[:1])
            new_scores = yield from self._run_reevaluation(reevaluation.repeat_evaluation(genomes, count))
            is_noisy = detector.find_varying_scores(new_scores, scores[0]) is not None
        state.is_noisy = bool(is_noisy)
        self._commit_counters()
        return plan

    def _plan_first_round(self, plan: Plan) -> None:
        state, detector = self.state, self.get_noise_detector()
        options = resolve_block_variance(self.config.planning_options, detector.sample)
        problem_info = replace(self.planner.problem_info, is_noisy=bool(self._problem.noisy or state.is_noisy))
        if not problem_info.is_constrained and detector.sample.scores[:, 0].any():  # `f` returns the constraints.
            problem_info = replace(problem_info, is_constrained=True)
        if problem_info != self.planner.problem_info or options is not self.config.planning_options:
            self.planner = Planner(problem_info, options)
        state.plan = plan
        self._plan_round(state.round_summaries)
        if state.is_noisy:
            self.reserved_count = reevaluation.count_reserved_evaluations(self._criteria, plan.costs.t_f)
        elif self._problem.noisy is None and self._problem.objectives == 1:
            count = detector.count_repeats(plan.costs.t_f, self._budget)[1]
            # A stream's own test is conclusive unless values are few, and a run on workers checks its answer.
            self.reserved_count = min(count, int(detector.has_few_values)) if plan.is_streaming else count
        log.info("%s", state.plan)

    def _get_comparable_rounds(self, summaries: list[RoundSummary]) -> tuple[Plan, list[RoundSummary]]:
        """Return the plan and `summaries` without the rounds that took a noisy fitness for deterministic."""
        plan, start = self.state.plan, self.state.first_noisy_round_index
        assert plan is not None
        return (replace(plan, rounds=plan.rounds[start:]), summaries[start:]) if start else (plan, summaries)

    def _plan_round(self, summaries: list[RoundSummary]) -> None:
        """Add the round that follows `summaries` to the plan, unless it has one."""
        state = self.state
        if state.plan and len(summaries) == len(state.plan.rounds):
            earlier_rounds, seconds = state.plan.rounds[: state.first_noisy_round_index], self._get_timings()[0]
            rounds = self._get_comparable_rounds(summaries)
            plan = self.planner.plan_next_round(*rounds, state.count_evaluations(), seconds)
            state.plan = replace(plan, rounds=earlier_rounds + plan.rounds) if earlier_rounds else plan

    def _run_rounds(self, restore_islands: IslandRestorer | None) -> Steps[str]:
        """Return the stop reason."""
        state = self.state
        scheduler = yield from self._load_round(restore_islands)
        while True:
            if tasks := {i: state.tasks[i] for i, status in enumerate(state.statuses) if not status.is_done}:
                yield AdvanceIslands(tasks)
            state.collect_statuses(self._archive)
            if tests_target := scheduler.is_target_test_due():
                self._answer = yield from self._test_noisy_target()
            if self._answer:
                return "target"
            counters, signs = state.get_counters(), self._problem.signs
            row = state.create_history_row(state.best_individuals, counters, self._archive, signs, self._get_timings())
            state.history.append_row(*row)
            stop_reason = scheduler.get_stop_reason(counters, self._spec.target)
            is_noise_new = self.has_detected_noise and not state.is_noisy and stop_reason in (None, "target")
            if is_noise_new or (stop_reason == "target" and (yield from self._verify_best(state.best_individuals))):
                scheduler = yield from self._restart_with_noise()
                continue
            if (self.config.planning_options.has_callback and (yield EndSlice())) or stop_reason:
                return stop_reason or "callback"
            if round_ending := scheduler.advance_round(should_allocate=tests_target):
                if stop_reason := (yield from self._end_round(round_ending)):
                    return stop_reason
                scheduler = yield from self._load_round(None)

    def _load_round(self, restore_islands: IslandRestorer | None) -> Steps[RoundScheduler]:
        self.round_spec = None
        scheduler = RoundScheduler(self.state, self._criteria, self._budget - self.reserved_count)
        if restore_islands is None:
            scheduler.start_round()
        previous_count = sum(summary.evaluation_count for summary in self.state.round_summaries)
        problem_info = replace(self.planner.problem_info, previous_evaluation_count=previous_count)
        spec = self.state.create_round_spec(problem_info, len(self.config.initial_genomes))
        yield LoadRound(spec, restore_islands(spec, scheduler) if restore_islands else None)
        self.round_spec = spec
        return scheduler

    def _end_round(self, ending: str) -> Steps[str | None]:
        """Plan the next round, or return the stop reason."""
        state, plan, space = self.state, self.state.plan, self._problem.space
        assert plan is not None
        summaries = [*state.round_summaries, state.summarize_round(self._archive)]
        if self.planner.is_finished(*self._get_comparable_rounds(summaries)) or (yield from self._is_space_exhausted()):
            return "converged" if plan.grows else ending
        if state.is_noisy:
            candidates, states = state.reevaluation_candidates, (yield CollectStates())
            state.reevaluation_candidates = reevaluation.add_reevaluation_candidates(candidates, states or [], space)
        elif self._problem.objectives > 1:
            from raypga.search.dominance import collect_entries

            self._extend_nondominated(collect_entries((yield CollectStates())))
        self._plan_round(summaries)
        state.round_summaries = summaries
        state.close_round()
        return None

    def _extend_nondominated(self, entries: list[Population]) -> None:
        from raypga.search.dominance import compact_archive

        earlier = [self.state.nondominated] if self.state.nondominated else []
        self.state.nondominated = compact_archive(Population.concatenate(earlier + entries))

    def _is_space_exhausted(self) -> Steps[bool]:
        """Whether one island's cache holds every genome, so that no further round could improve the answer."""
        if not self.state.current_round.caching:
            return False
        genome_count = self._problem.space.count_genomes()
        states = (yield CollectStates()) if genome_count <= self.state.count_evaluations() else None
        return any(len(state.get("cache.scores", ())) >= genome_count for state in states or ())

    def _test_noisy_target(self) -> Steps[Population | None]:
        """Return the answer if a mean of new evaluations meets the target. A single score only prompts the test."""
        state, counters, target = self.state, self.get_counters(), self._spec.target
        (violation, value), answer = state.best_individuals.scores[0], None
        count = min(self._count_remaining_evaluations() - self.reserved_count, counters.evaluation_count // 4)
        if violation == 0 and value <= target and count >= reevaluation.MIN_TARGET_TEST_EVALUATIONS:
            no_candidates, states = state.best_individuals.select_rows(slice(0)), (yield CollectStates())
            genomes, _ = reevaluation.add_reevaluation_candidates(no_candidates, states or [], self._problem.space)
            if len(genomes):
                answer = yield from self._run_reevaluation(reevaluation.estimate_if_on_target(genomes, target, count))
        if answer is None:
            self._commit_counters()
            state.target_check_generation = counters.generation_count
        return answer

    def _verify_best(self, best: Population) -> Steps[Population | None]:
        """Re-evaluate the best genome once in a run. If that reveals noise, return it with the mean of its scores."""
        state, search_count = self.state, self.state.count_evaluations()
        count = min(self.reserved_count, self._count_remaining_evaluations())
        if state.is_noisy or self.has_detected_noise or self._is_best_verified or count <= 0:
            return None
        if state.pilot and state.pilot.is_known(best.genomes[0]):
            return None
        self._is_best_verified = True
        if state.verified_evaluation_count == search_count:  # It was verified before a resume.
            self._add_uncommitted(RunCounters(count))
            self._verified_genome = best.genomes[0]
            return None
        if state.verified_evaluation_count >= 0:  # The search has continued beyond an earlier verification.
            self._add_uncommitted(RunCounters(replayed_count=count))
        scores = yield from self._run_reevaluation(reevaluation.repeat_evaluation(best.genomes, count))
        if (varying_scores := self.get_noise_detector().find_varying_scores(scores, best.scores[0])) is None:
            state.verified_evaluation_count, self._verified_genome = search_count, best.genomes[0]
            return None
        yield ReportNoise(best, varying_scores[0])
        return Population(best.genomes, varying_scores.mean(axis=0, keepdims=True))

    def _restart_with_noise(self) -> Steps[RoundScheduler]:
        """End the round, and search again with the methods for a noisy fitness."""
        state, plan = self.state, self.state.plan
        assert plan is not None
        state.round_summaries = [*state.round_summaries, state.summarize_round(self._archive)]
        state.close_round()
        self._commit_counters()
        state.is_noisy, state.first_noisy_round_index = True, len(state.round_summaries)
        state.last_improved_generation = state.target_check_generation = state.completed_counters.generation_count
        if not plan.grows and len(plan.rounds) == len(state.round_summaries):  # A model of fixed size starts again.
            plan = replace(plan, rounds=(*plan.rounds, plan.rounds[-1]))
        self._plan_first_round(plan)
        return (yield from self._load_round(None))

    def _finish_run(self) -> Steps[None]:
        state, plan = self.state, self.state.plan
        halted: HaltedIslands = yield HaltIslands()
        self._unrecorded_results += halted.unrecorded_results
        unrecorded = [self._count_result(result) for result in self._unrecorded_results]
        if self.round_spec is None or plan is None:
            return
        self.island_states = halted.states
        for index, status in halted.statuses.items():
            if not state.statuses[index].is_done:
                state.statuses[index] = status._replace(is_done=False, is_epoch_over=False)
        if self._answer or self.stop_reason == "error":
            return
        best = self._archive.merge_populations(self.get_snapshot().best_individuals, unrecorded)
        t_f, count = plan.costs.t_f, self.reserved_count
        if self.stop_reason != "interrupted" and (self.stop_reason != "max_seconds" or t_f < CHEAP_SECONDS):
            self._answer = yield from self._verify_best(best)
        if self._answer or (self.has_detected_noise and not state.is_noisy):
            self._is_answer_noisy, count = True, reevaluation.count_reserved_evaluations(self._criteria, t_f)
        if self.stop_reason == "interrupted":
            count = min(count, int(_INTERRUPTED_REEVALUATION_SECONDS / t_f))
        if (state.is_noisy or self._is_answer_noisy) and (count := min(count, self._count_remaining_evaluations())) > 0:
            procedure = self._estimate_answer(best, count)
            self._answer = yield from self._run_reevaluation(procedure, is_final=self._problem.objectives == 1)

    def _estimate_answer(self, best: Population, evaluation_count: int) -> reevaluation.Reevaluation[Population]:
        if self._problem.objectives > 1:
            return reevaluation.reevaluate_front(best, evaluation_count)
        genomes, _ = reevaluation.add_reevaluation_candidates(
            self.state.reevaluation_candidates, self.island_states or [], self._problem.space
        )
        return reevaluation.run_successive_halving(np.concatenate([genomes, best.genomes]), evaluation_count)

    # Evaluations outside the islands.

    def _evaluate_batch(self, batch: EvaluationBatch, on_result: Callable[[EvaluationResult], None]) -> Steps[None]:
        """Pass the batch's results to `on_result` in the order of its rows."""
        pending = self._pending_batch = PendingBatch(batch)
        self._on_result = on_result
        try:
            if not pending.is_complete:
                yield batch
        finally:
            self._unrecorded_results += pending.out_of_order_results.values()

    def _run_reevaluation(self, procedure: reevaluation.Reevaluation[T], is_final: bool = False) -> Steps[T]:
        """With `is_final`, the samples so far give the answer in case the procedure never completes."""
        genomes, samples = next(procedure), list[Population]()
        while True:
            first_id = EvaluationId(len(self.state.round_summaries), REEVALUATION, self.get_counters().evaluation_count)
            batch, start = create_reevaluation_batch(first_id, genomes), len(samples)
            try:
                yield from self._evaluate_batch(batch, lambda result: samples.append(self._count_result(result)))
            finally:
                if is_final and samples:
                    self._answer = reevaluation.select_best_mean(Population.concatenate(samples))
            try:
                genomes = procedure.send(np.concatenate([item.scores for item in samples[start:]]))
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]

    def _count_result(self, result: EvaluationResult) -> Population:
        evaluated, failure_count = rank_failures_last(Population(result.genomes, result.scores))
        self._add_uncommitted(RunCounters(len(result.scores), failure_count, result.replayed_count))
        return evaluated

    def _count_remaining_evaluations(self) -> int:
        return self._budget - self.state.count_evaluations() - self._uncommitted_counters.evaluation_count

    def _add_uncommitted(self, counters: RunCounters) -> None:
        self._uncommitted_counters = self._uncommitted_counters.add_counters(counters)

    def _commit_counters(self) -> None:
        self.state.completed_counters = self.state.completed_counters.add_counters(self._uncommitted_counters)
        self._uncommitted_counters = RunCounters()
