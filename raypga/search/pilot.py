"""The first evaluations of a run. They time the fitness, test it for noise, and then join the first population."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from raypga.core.batch import (
    PILOT,
    PILOT_OFFSPRING,
    EvaluationBatch,
    EvaluationId,
    EvaluationResult,
    OperatorInputs,
    rank_failures_last,
)
from raypga.core.deme import IMPROVE_ONLY
from raypga.core.population import Population
from raypga.evaluation.spec import EvaluationSpec
from raypga.evaluation.table import compute_genome_key
from raypga.planning.planner import PlanningOptions
from raypga.search.noise import MIN_TESTED_BUDGET
from raypga.spaces import Space

_SAMPLE_COUNT = 8
_VARIANCE_SAMPLE_COUNT = 200
_MIN_OFFSPRING_BUDGET = 50
_MIN_TIMED_COUNT = 4  # New genomes beside `initial_values`.
_MAX_CHECKED_GENOME_COUNT = 10**9  # In a larger space, duplicates among a few random genomes are negligible.


@dataclass
class Pilot:
    """The first `evaluated_count` rows have scores and durations. A failure keeps its NaN.

    The first `known_count` of those are from `initial_values`, and have no duration.
    """

    genomes: np.ndarray
    scores: np.ndarray
    seconds: np.ndarray
    evaluated_count: int
    operator_seed: int
    known_count: int = 0

    def get_individuals(self, include_known: bool = True) -> tuple[Population, int]:
        """Return the evaluated rows with failures ranked last, and the number of failures."""
        rows = slice(0 if include_known else self.known_count, self.evaluated_count)
        return rank_failures_last(Population(self.genomes, self.scores).select_rows(rows))

    def is_known(self, genome: np.ndarray) -> bool:
        return bool(self.known_count) and bool((self.genomes[: self.known_count] == genome).all(axis=1).any())

    def create_remaining_batch(self, evaluation_spec: EvaluationSpec) -> EvaluationBatch:
        row_count, inputs = len(self.genomes), None
        if evaluation_spec.operators:
            inputs = OperatorInputs(np.full(row_count, IMPROVE_ONLY), self.genomes[:0], self.operator_seed)
        batch = EvaluationBatch(EvaluationId(0, PILOT, -self.known_count), self.genomes, inputs, is_timed=True)
        return batch.slice_rows(self.evaluated_count, row_count)

    def record_result(self, result: EvaluationResult) -> None:
        rows = slice(self.evaluated_count, self.evaluated_count + len(result.scores))
        self.genomes[rows], self.scores[rows], self.evaluated_count = result.genomes, result.scores, rows.stop
        self.seconds[rows] = 0.0 if result.seconds is None else result.seconds

    def create_offspring_batch(self, evaluation_spec: EvaluationSpec, budget: int) -> EvaluationBatch | None:
        """Return offspring to time instead of the pilot, if the problem has both a crossover and `improve`.

        Improving a random genome can cost twenty times as much as improving a child of two improved ones.
        """
        has_operators = {"crossover", "improve"} <= evaluation_spec.operators.keys()
        if not has_operators or budget < _MIN_OFFSPRING_BUDGET + len(self.genomes):
            return None
        parents = self.genomes[:_SAMPLE_COUNT]
        inputs = OperatorInputs(np.roll(np.arange(len(parents)), 1), parents, self.operator_seed // 2)
        return EvaluationBatch(EvaluationId(0, PILOT_OFFSPRING, 0), parents, inputs, is_timed=True)


def get_pilot_size(options: PlanningOptions) -> int:
    return _VARIANCE_SAMPLE_COUNT if options.blocks is not None and options.blocks.variance is None else _SAMPLE_COUNT


def create_pilot(
    evaluation_spec: EvaluationSpec,
    initial: np.ndarray,
    known_scores: np.ndarray | None,
    size: int,
    seed: int,
    budget: int,
    is_distinct: bool,
) -> Pilot:
    """`known_scores` are those of all `initial` genomes, if given. A model's exact semantics exclude `is_distinct`."""
    problem, known_count = evaluation_spec.problem, 0 if known_scores is None else len(initial)
    generator = np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(0,))))
    new_count = max(size - len(initial), _MIN_TIMED_COUNT if known_count else 0)
    sample = problem.space.sample_genomes(new_count, generator)
    genomes = np.concatenate(
        [initial, _replace_duplicates(problem.space, sample, initial, generator) if is_distinct else sample]
    )
    if len(genomes) == known_count:  # The space has no other genome, and the fitness must still be timed.
        genomes = np.concatenate([genomes, genomes[:1]])
    if problem.noisy:
        budget = max(1, budget // 2)  # The rest estimates the answer.
    elif problem.noisy is None and budget >= MIN_TESTED_BUDGET:
        # One to test for noise, and one to estimate the answer.
        budget = max(min(len(initial) - known_count, budget), budget - 2)
    genomes = genomes[: known_count + budget].copy()
    scores = np.full((len(genomes), 1 + problem.objectives), np.inf)
    if known_scores is not None:
        scores[:known_count] = known_scores
    return Pilot(genomes, scores, np.zeros(len(genomes)), known_count, int(generator.integers(2**62)), known_count)


def _replace_duplicates(
    space: Space, genomes: np.ndarray, excluded: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Return fewer genomes if the space has too few."""
    count = len(genomes)
    if space.count_genomes() > _MAX_CHECKED_GENOME_COUNT:
        return genomes
    keys = {compute_genome_key(space, genome) for genome in excluded}
    distinct = {
        compute_genome_key(space, genome): genome for genome in genomes if compute_genome_key(space, genome) not in keys
    }
    if len(distinct) < count:
        others = space.sample_genomes(30 * (count + len(keys)), generator)
        distinct |= {
            compute_genome_key(space, genome): genome
            for genome in others
            if compute_genome_key(space, genome) not in keys
        }
    return np.array(list(distinct.values())[:count], np.uint64).reshape(-1, space.word_count)


def resolve_block_variance(options: PlanningOptions, sample: Population) -> PlanningOptions:
    """Estimate a block's variance if it was omitted. Independent blocks contribute equally to the fitness's."""
    blocks = options.blocks
    if blocks is None or blocks.variance is not None:
        return options
    values = sample.scores[np.isfinite(sample.scores[:, 1]), 1]
    variance = float(values.var(ddof=1)) / blocks.m if len(values) > 1 else 0.0
    return replace(options, blocks=replace(blocks, variance=max(variance, 1e-6 * blocks.d**2)))
