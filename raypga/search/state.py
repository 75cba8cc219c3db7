"""The state of a run. With the islands' states, it is the content of a checkpoint."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.constraints import EQUALITY_TOLERANCE
from raypga.core.engine import NO_LIMIT
from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.planning.plan import Plan, Round
from raypga.planning.planner import RoundSummary
from raypga.search.archive import BestArchive
from raypga.search.history import MAX_TRACED_DEMES, DemeStatistics, History
from raypga.search.island import IslandState, IslandStatus, IslandTask, RoundSpec
from raypga.search.pilot import Pilot


class RunCounters(NamedTuple):
    evaluation_count: int = 0
    failure_count: int = 0
    replayed_count: int = 0
    generation_count: int = 0
    epoch_count: int = 0

    def add_counters(self, other: RunCounters) -> RunCounters:
        return RunCounters(*map(int.__add__, self, other))


class RunSnapshot(NamedTuple):
    """What reports need to know of a run at one moment."""

    seed: int
    best_individuals: Population
    counters: RunCounters
    plan: Plan | None  # None during the pilot.
    round_index: int
    history: History
    is_noisy: bool
    stop_reason: str | None
    island_states: list[IslandState] | None


@dataclass
class RunState:
    seed: int
    best_individuals: Population
    best_before_round: Population
    reevaluation_candidates: Population  # For a noisy fitness: the genomes that may become the answer.
    pilot: Pilot | None = None
    plan: Plan | None = None
    is_noisy: bool | None = None
    completed_counters: RunCounters = RunCounters()  # noqa: RUF009 - immutable. Without the current round's islands.
    round_summaries: list[RoundSummary] = field(default_factory=list)
    last_improved_generation: int = 0
    history: History = field(default_factory=History)
    elapsed_seconds: float = 0.0  # Without start-up.
    # One number for all equality constraints, or a list with the tolerances of each constraint's values.
    equality_tolerances: float | list[list[float]] = EQUALITY_TOLERANCE
    # For several objectives: the evaluations outside the current islands that may dominate a point of the front.
    nondominated: Population | None = None
    first_noisy_round_index: int = 0  # The rounds before it ran before the noise was detected.
    target_check_generation: int = 0  # For a noisy fitness: the run's generation at the last test of `target`.
    # The evaluation count at which the best genome was last re-evaluated, with equal scores.
    verified_evaluation_count: int = -1
    # The current round, if `tasks` is not empty.
    epoch: int = 0
    tasks: list[IslandTask] = field(default_factory=list)
    statuses: list[IslandStatus] = field(default_factory=list)
    converged_epoch_count: int = 0  # Consecutive epochs at whose end every deme had converged.
    last_evaluating_epoch: tuple[int, int] = (0, 0)  # The latest epoch with an evaluation, and the count after it.

    @property
    def current_round(self) -> Round:
        assert self.plan is not None
        return self.plan.rounds[len(self.round_summaries)]

    def count_evaluations(self) -> int:
        return self.completed_counters.evaluation_count + sum([status.evaluation_count for status in self.statuses])

    def get_counters(self) -> RunCounters:
        evaluation_count, failure_count, replayed_count, generation_count, epoch_count = self.completed_counters
        round_generation, is_epoch_over = 0, bool(self.statuses)
        for status in self.statuses:
            evaluation_count += status.evaluation_count
            failure_count += status.failure_count
            replayed_count += status.replayed_count
            round_generation = max(round_generation, status.generation)
            is_epoch_over = is_epoch_over and status.is_epoch_over
        epoch_count += self.epoch + is_epoch_over
        return RunCounters(
            evaluation_count, failure_count, replayed_count, generation_count + round_generation, epoch_count
        )

    def close_round(self) -> None:
        """Move the islands' counts to `completed_counters`, and drop their tasks."""
        self.completed_counters = self.get_counters()
        self.tasks, self.statuses, self.epoch = [], [], 0

    def create_round_spec(self, problem_info: ProblemInfo, initial_count: int) -> RoundSpec:
        """`initial_count` is how many of the pilot's genomes came from the keyword `initial`."""
        round_index, current, incumbents = len(self.round_summaries), self.current_round, self.best_before_round
        if round_index:
            individuals = incumbents.select_rows(
                rank_scores(incumbents.scores) if current.seeds_with_incumbent else slice(0)
            )
            if incumbents.scores[0, 0] == 0 and problem_info.objective_count == 1 and not problem_info.is_noisy:
                problem_info = replace(problem_info, incumbent_value=float(incumbents.scores[0, 1]))
        else:
            assert self.pilot is not None
            individuals, _ = self.pilot.get_individuals()
            problem_info = replace(problem_info, known_individuals=individuals)
            initial_count = len(individuals.scores) if self.pilot.known_count else initial_count
            if initial_count > sum(current.model.deme_sizes):
                individuals = individuals.select_rows(rank_scores(individuals.scores[:initial_count]))
        deme_evaluation_count = int(min(current.predicted_evaluation_count, NO_LIMIT) / len(current.model.deme_sizes))
        problem_info = replace(problem_info, deme_evaluation_count=deme_evaluation_count)
        if self.plan and self.plan.is_streaming:
            problem_info = replace(problem_info, is_streaming=True)
        seed = np.random.SeedSequence(self.seed, spawn_key=(1, round_index))
        return RoundSpec(round_index, current, problem_info, seed, individuals)

    def merge_island_bests(self, archive: BestArchive, incumbents: Population) -> Population:
        """Return the best of `incumbents` and of the islands' latest statuses."""
        bests = [status.best_individuals for status in self.statuses if status.evaluation_count]
        if bests and incumbents is self.best_individuals and incumbents.scores.shape[1] > 2:
            incumbents = self.best_before_round  # A front that is thinned after each slice would depend on the slices.
        return archive.merge_populations(incumbents, bests)

    def collect_statuses(self, archive: BestArchive) -> None:
        """Update the best individuals, and the generation that found them, at the end of a slice."""
        best, statuses = self.merge_island_bests(archive, self.best_individuals), self.statuses
        if best.scores.shape[1] > 2:
            generations = [max(status.last_improved_generation for status in statuses)]
            has_improved = best is not self.best_before_round
        elif has_improved := best is not self.best_individuals:
            scores = best.scores.tolist()
            generations = [s.last_improved_generation for s in statuses if s.best_individuals.scores.tolist() == scores]
        self.best_individuals = best
        if has_improved:
            generation = self.completed_counters.generation_count + min(generations)
            self.last_improved_generation = max(self.last_improved_generation, generation)

    def summarize_round(self, archive: BestArchive) -> RoundSummary:
        counters, completed = self.get_counters(), self.completed_counters
        best = self.merge_island_bests(archive, self.best_individuals.select_rows(slice(0)))
        is_first = len(self.round_summaries) == self.first_noisy_round_index
        return RoundSummary(
            evaluation_count=counters.evaluation_count - completed.evaluation_count,
            generation_count=counters.generation_count - completed.generation_count,
            best_score=tuple((best if len(best.scores) else self.best_individuals).scores[0].tolist()),
            has_improved=is_first or archive.has_improved(self.best_before_round, self.best_individuals),
            deme_outcomes=tuple(
                (status.evaluation_count, tuple(status.best_individuals.scores[:1].ravel().tolist()))
                for status in (self.statuses if self.current_round.epoch_evaluation_count else ())
            ),
        )

    def create_history_row(
        self,
        best: Population,
        counters: RunCounters,
        archive: BestArchive,
        signs: np.ndarray,
        timings: tuple[float, float],
    ) -> tuple[dict[str, float], list[float], list[DemeStatistics]]:
        """Return the arguments of `History.append_row`. `timings` are elapsed and compute seconds."""
        assert self.pilot is not None
        (elapsed_seconds, compute_seconds), rows = timings, self.history.rows
        row = {
            "evaluations": counters.evaluation_count,
            "generation": counters.generation_count,
            "epoch": self.completed_counters.epoch_count + self.epoch + 1,
            "round": len(self.round_summaries) + 1,
            **archive.get_history_columns(best, signs, rows[-1] if rows else {}, self.pilot.scores),
            "seconds": elapsed_seconds,
            "compute": compute_seconds,
            "communication": max(0.0, elapsed_seconds - compute_seconds),
        }
        sign, traced = signs.item(0), self.statuses[:MAX_TRACED_DEMES]
        best_scores = [status.best_individuals.scores for status in traced]
        best_values = [sign * scores.item(0, 1) if len(scores) else math.nan for scores in best_scores]
        return row, best_values, [(sign * item.statistics[0], *item.statistics[1:]) for item in traced]
