"""Select and estimate the answer of a noisy problem by new evaluations.

Each procedure is a generator that yields genomes and receives their scores, so it never blocks.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import TypeVar

import numpy as np

from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.search.archive import select_front_rows
from raypga.search.island import IslandState
from raypga.spaces import NumericSpace, Space
from raypga.spaces.numeric import CATEGORICAL, REAL
from raypga.stopping import StoppingCriteria

T = TypeVar("T")
Reevaluation = Generator[np.ndarray, np.ndarray, T]

MIN_TARGET_TEST_EVALUATIONS = 16
_MAX_RESERVED_EVALUATIONS = 200
_RESERVED_FRACTION = 0.1
_MAX_CANDIDATES = 8
_MIN_REPEATS = 4


def count_reserved_evaluations(criteria: StoppingCriteria, t_f: float) -> int:
    budget = min(criteria.max_evaluations or math.inf, (criteria.max_seconds or math.inf) / t_f)
    return max(1, int(min(_MAX_RESERVED_EVALUATIONS, _RESERVED_FRACTION * budget)))


def add_reevaluation_candidates(candidates: Population, states: list[IslandState], space: Space) -> Population:
    """Add a round's best member and the centre of its better half, both ranked by the population's median score."""
    if not states:
        return candidates
    population = Population.concatenate([Population(state["genomes"], state["scores"]) for state in states])
    population = population.select_rows(np.isfinite(population.scores).all(axis=1))
    if not len(population.genomes):
        return candidates
    better_half = population.genomes[rank_scores(population.scores)[: max(1, len(population.genomes) // 2)]]
    genomes = [better_half[0]]
    if isinstance(space, NumericSpace):
        genes, (low, high, gene_types) = better_half.view(np.float64), space.gene_bounds
        centre = np.clip(np.where(gene_types == REAL, genes.mean(axis=0), np.rint(genes.mean(axis=0))), low, high)
        genomes.append(np.where(gene_types == CATEGORICAL, genes[0], centre).view(np.uint64))
    median_scores = np.tile(np.median(population.scores, axis=0), (len(genomes), 1))
    joined = Population.concatenate([candidates, Population(np.array(genomes), median_scores)])
    return joined.select_rows(rank_scores(joined.scores)[: _MAX_CANDIDATES - 1])


def repeat_evaluation(genome: np.ndarray, repeat_count: int) -> Reevaluation[np.ndarray]:
    return (yield genome.repeat(repeat_count, axis=0))


def run_successive_halving(genomes: np.ndarray, evaluation_count: int) -> Reevaluation[Population]:
    """Select a genome with up to half of the evaluations. The rest give it a mean without selection bias."""
    genomes = genomes[: max(1, evaluation_count // 8)]
    stage_count, remaining_count = math.ceil(math.log2(len(genomes))), evaluation_count
    for _ in range(stage_count):
        repeat_count = max(1, evaluation_count // (2 * stage_count * len(genomes)))
        remaining_count -= repeat_count * len(genomes)
        means = _compute_means((yield genomes.repeat(repeat_count, axis=0)), len(genomes))
        genomes = genomes[rank_scores(means)[: math.ceil(len(genomes) / 2)]]
    return Population(genomes, _compute_means((yield genomes.repeat(remaining_count, axis=0)), 1))


def estimate_if_on_target(genomes: np.ndarray, target: float, evaluation_count: int) -> Reevaluation[Population | None]:
    """Return the best of at most two genomes with its mean, if new evaluations show that the mean meets `target`.

    The sample doubles until the mean is two standard errors inside the target, or one outside it.
    """
    if len(genomes) > 1:
        evaluation_count -= _MIN_REPEATS * len(genomes)
        means = _compute_means((yield genomes.repeat(_MIN_REPEATS, axis=0)), len(genomes))
        genomes = genomes[rank_scores(means)[:1]]
    samples = yield genomes.repeat(2 * _MIN_REPEATS, axis=0)
    while True:
        mean, values = _compute_means(samples, 1), samples[np.isfinite(samples[:, 1]), 1]
        if mean[0, 0] > 0 or len(values) < 2:
            return None
        standard_error, sample_count = values.std(ddof=1) / math.sqrt(len(values)), len(samples)
        if mean[0, 1] + 2 * standard_error * (sample_count < _MAX_RESERVED_EVALUATIONS / 2) <= target:
            return Population(genomes, mean)
        if mean[0, 1] - standard_error > target or 2 * sample_count > evaluation_count:
            return None
        samples = np.concatenate([samples, (yield genomes.repeat(sample_count, axis=0))])


def reevaluate_front(front: Population, evaluation_count: int) -> Reevaluation[Population]:
    """Return the front of the means of new scores, for as many points as `evaluation_count` allows."""
    genomes = front.genomes[select_front_rows(front.scores.copy(), max(1, evaluation_count // _MIN_REPEATS))]
    repeat_count = evaluation_count // len(genomes)
    samples = yield genomes.repeat(repeat_count, axis=0)
    means = Population(genomes, samples.reshape(len(genomes), repeat_count, -1).mean(axis=1))
    return means.select_rows(select_front_rows(means.scores))


def _compute_means(scores: np.ndarray, genome_count: int) -> np.ndarray:
    """Return each genome's mean over the evaluations that did not fail."""
    samples = np.ma.masked_invalid(scores.reshape(genome_count, -1, scores.shape[1]))
    return np.asarray(samples.mean(axis=1).filled(np.inf))


def select_best_mean(samples: Population) -> Population:
    """Return the genome with the best mean score, among those with at least half the largest sample count."""
    genomes, indices, counts = np.unique(samples.genomes, axis=0, return_inverse=True, return_counts=True)
    means = np.zeros((len(genomes), samples.scores.shape[1]))
    np.add.at(means, indices.ravel(), samples.scores / counts[indices.ravel(), None])
    eligible = Population(genomes, means).select_rows(2 * counts >= counts.max())
    return eligible.select_rows(rank_scores(eligible.scores)[:1])
