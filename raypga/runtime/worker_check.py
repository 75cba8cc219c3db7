"""Test that workers give a genome the caller's scores, also beside other evaluations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from raypga.core.population import Population
from raypga.core.scores import rank_scores
from raypga.search.noise import NoiseDetector

ScoreFunction = Callable[[np.ndarray], np.ndarray]  # From genomes to their scores.

_REFERENCE_COUNT = 2
_CONFIRMATION_COUNT = 8  # Discrete noise repeats two different values this often with a probability below 4 ** -8.


class WorkerCheck:
    """Each `find_` method returns a message that names the cause of a difference, or None."""

    def __init__(self, detector: NoiseDetector) -> None:
        self._detector, sample = detector, detector.sample
        self._sample = sample.select_rows(rank_scores(sample.scores)) if len(sample.scores) else sample
        self._rows = self._sample.scores.tolist()

    def find_difference_before_move(
        self, best: Population, score_on_workers: ScoreFunction, score_in_caller: ScoreFunction
    ) -> str | None:
        """Compare genomes that the caller has evaluated with concurrent evaluations on workers."""
        distinct_rows = [row for row, scores in enumerate(self._rows) if scores not in self._rows[:row]]
        known = Population.concatenate([best.select_rows(slice(1)), self._sample.select_rows(distinct_rows[::-1])])
        known = known.select_rows(np.isfinite(known.scores).all(axis=1))
        if not len(known.genomes):
            return None
        known = known.select_rows(np.arange(_REFERENCE_COUNT) % len(known.genomes))
        for row, scores in enumerate(score_on_workers(known.genomes)):
            genome, expected = known.genomes[row : row + 1], known.scores[row]
            if not self._detector.is_consistent(scores, expected):
                if not self.is_constant(genome, expected, score_in_caller):
                    return None  # Noise, which the pilot has not tested for yet.
                is_race = self._detector.is_consistent(score_on_workers(genome), expected)
                return describe_difference(scores, expected, is_race)
        return None

    def find_difference_in_pilot(
        self, score_on_worker: ScoreFunction, score_in_caller: ScoreFunction | None
    ) -> str | None:
        """Compare a pilot that workers evaluated concurrently with single evaluations."""
        duplicate_rows = [row for row, scores in enumerate(self._rows) if scores in self._rows[row + 1 : row + 2]]
        if not self._rows or not (duplicate_rows or score_in_caller):
            return None
        score = score_in_caller or score_on_worker
        # A race gives one genome the scores of another, so either row of a duplicate may be the wrong one.
        for row in (duplicate_rows[0], duplicate_rows[0] + 1) if duplicate_rows else (0,):
            genome, stored = self._sample.genomes[[row]], self._sample.scores[row]
            expected = score(genome)[0]
            if np.isfinite(expected).all() and not self._detector.is_consistent(stored, expected):
                break
        else:
            return None
        if not self.is_constant(genome, expected, score):
            return None
        if self.is_constant(genome, stored, score_on_worker):
            return describe_difference(stored, expected, is_race=False)
        others = (self._sample.genomes[[other]] for other in range(len(self._rows)) if other != row)
        if self._detector.has_few_values and not any(self.is_constant(g, stored, score_on_worker) for g in others):
            return None  # Discrete noise.
        return describe_difference(stored, expected, is_race=True)

    def find_race_in_best(self, best: Population, new_scores: np.ndarray, score_on_worker: ScoreFunction) -> str | None:
        """`new_scores` contradict those of `best`. If they now repeat, the cause is a race and not noise."""
        if self._detector.has_few_values or not self.is_constant(best.genomes, new_scores, score_on_worker):
            return None
        return describe_difference(best.scores[0], new_scores, is_race=True)

    def is_constant(self, genome: np.ndarray, expected: np.ndarray, score: ScoreFunction) -> bool:
        return all(self._detector.is_consistent(score(genome), expected) for _ in range(_CONFIRMATION_COUNT))


def describe_difference(scores: np.ndarray, expected: np.ndarray, is_race: bool) -> str:
    difference = f"differed by {abs(scores - expected).max():.6g}"
    if is_race:
        return (
            f"A genome's value beside other evaluations {difference} from its value alone. "
            "Concurrent evaluations race on a shared file or other resource. "
            'Give each call its own, such as a tempfile.TemporaryDirectory(), or use backend="inline".'
        )
    return (
        f"A genome's value in a worker {difference} from its value in this process. "
        'It depends on state that cannot be copied to a worker. Pass that in args, or use backend="inline".'
    )
