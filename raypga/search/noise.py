"""Decide whether repeated evaluations of a genome differ by more than rounding, and how many to make."""

from __future__ import annotations

import numpy as np

from raypga.core.population import Population

CHEAP_SECONDS = 1e-3
MIN_TESTED_BUDGET = 6
MIN_FULLY_TESTED_BUDGET = 50
_RELATIVE_TOLERANCE = 1e-9
_SCALE_FRACTION = 1e-3  # A score near zero has the tolerance of this fraction of the pilot's median score.
# The rounding of a vectorized function may depend on the batch size, and is often that of float32 or TF32.
_VECTORIZED_TOLERANCE, _SINGLE_PRECISION_TOLERANCE = 1e-5, 2e-3


def _select_vectorized_tolerance(scores: np.ndarray) -> float:
    """Integers are taken to be exact, although float32 holds them too. A large offset must not hide noise."""
    values = scores[:, 1:]
    if (values == np.rint(values)).all() and (abs(values) < 2**24).all():
        return _RELATIVE_TOLERANCE
    with np.errstate(all="ignore"):
        if (values.astype(np.float32) != values).any():
            return _VECTORIZED_TOLERANCE
        spread = float(np.nan_to_num((np.ptp(values, axis=0) / abs(values).max(axis=0)).min()))
    return max(_VECTORIZED_TOLERANCE, _SINGLE_PRECISION_TOLERANCE * min(1.0, 5 * spread))


class NoiseDetector:
    """Compares scores at the scale of the pilot's evaluated genomes."""

    def __init__(self, pilot_individuals: Population, is_vectorized: bool = False) -> None:
        self.sample = pilot_individuals.select_rows(np.isfinite(pilot_individuals.scores).all(axis=1))
        self.has_few_values = 2 * len(set(map(tuple, self.sample.scores.tolist()))) <= len(self.sample.scores)
        self.tolerance = _select_vectorized_tolerance(self.sample.scores) if is_vectorized else _RELATIVE_TOLERANCE

    def is_consistent(self, scores: np.ndarray, expected: np.ndarray) -> bool:
        """Whether they differ by rounding at most, as threads, batch sizes and processors cause near an optimum."""
        if (scores == expected).all():
            return True
        scale = np.median(abs(self.sample.scores), axis=0) if len(self.sample.scores) else 0.0
        return bool(np.allclose(scores, expected, self.tolerance, _SCALE_FRACTION * self.tolerance * scale))

    def count_repeats(self, t_f: float, budget: int) -> tuple[int, int]:
        """Return how often to re-evaluate the pilot's best genome, and the run's."""
        if budget < MIN_FULLY_TESTED_BUDGET:
            return int(budget >= MIN_TESTED_BUDGET), 0
        if not self.has_few_values:
            return 1, 1
        return (10, 4) if t_f < CHEAP_SECONDS else (1, 2)  # A discrete value often repeats by chance.

    def find_varying_scores(self, scores: np.ndarray, expected: np.ndarray) -> np.ndarray | None:
        """Return the finite rows of `scores` if they contradict `expected`. A sporadic failure is not noise."""
        if (scores == expected).all() or not np.isfinite(expected).all():
            return None
        scores = scores[np.isfinite(scores).all(axis=1)]
        return None if self.is_consistent(scores, expected) else scores
