"""A stream's test for noise. Its repeated genomes are ordinary candidates, so no worker waits for them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from raypga.core.population import Population
from raypga.search.noise import MIN_FULLY_TESTED_BUDGET, MIN_TESTED_BUDGET, NoiseDetector


@dataclass
class RepeatedGenome:
    genome: np.ndarray
    scores: list[list[float]]  # One row for each evaluation so far.
    is_issued: bool = False  # Whether the repetition is.


class StreamNoiseTest:
    """Repeats the first candidate, and later the best one if that failed or few distinct values occur."""

    def __init__(self, repeats: list[RepeatedGenome], budget: float) -> None:
        self._repeats = repeats
        self._max_repeat_count = int(budget >= MIN_TESTED_BUDGET) + int(budget >= MIN_FULLY_TESTED_BUDGET)

    def record_first_candidate(self, genome: np.ndarray) -> None:
        if self._max_repeat_count:
            self._repeats.append(RepeatedGenome(genome, []))

    @property
    def has_due_genome(self) -> bool:
        return self.is_waiting and not self._repeats[-1].is_issued

    def pop_due_genome(self) -> np.ndarray | None:
        if not self.has_due_genome:
            return None
        self._repeats[-1].is_issued = True
        return self._repeats[-1].genome

    @property
    def is_waiting(self) -> bool:
        return bool(self._repeats) and len(self._repeats[-1].scores) < 2

    def record_scores(self, genome: np.ndarray, scores: list[float]) -> None:
        if self.is_waiting and np.array_equal(genome, self._repeats[-1].genome):
            self._repeats[-1].scores.append(scores)

    def find_noise(self, detector: NoiseDetector, best: Population) -> bool | None:
        """Return whether the fitness is noisy, or None while a repetition is outstanding."""
        if self.is_waiting:
            return None
        if not self._repeats:
            return False
        scores = np.array(self._repeats[-1].scores)
        if detector.find_varying_scores(scores[1:], scores[0]) is not None:
            return True
        is_conclusive = np.isfinite(scores).all() and not detector.has_few_values
        if is_conclusive or len(self._repeats) >= self._max_repeat_count:
            return False
        if np.isfinite(best.scores[0]).all():
            self._repeats.append(RepeatedGenome(best.genomes[0], best.scores[:1].tolist()))
        return None
