"""The rule that orders a portfolio: the next round goes to the algorithm with the most expected gain for its cost.

An algorithm's gain is its prior weight, multiplied for each recent improvement that it made. Its cost is that of its
rounds so far and a part of its next one. `python benchmarks/numeric_fit.py` refits the coefficients.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from raypga.algorithms.base import Algorithm
from raypga.algorithms.profile import AlgorithmProfile
from raypga.planning import parameters

_MIN_SIGNIFICANT_FRACTION = 1e-3  # Of the gap between the median round and the incumbent. Less is only polishing.
_MAX_OVERHEAD_RATIO = 10  # A search that takes longer than this many evaluations for each one waits for the others.
_LOCAL_BACKOFF_FACTOR, _MAX_BACKOFF_EXPONENT = 8, 40


class RoundOutcome(NamedTuple):
    """The result of a finished round. It has no timings, so the next round does not depend on them."""

    algorithm: Algorithm
    population_size: int  # Of the single population that the round is equivalent to.
    evaluation_count: int
    best_score: tuple[float, ...]  # Violation and objectives, as minimised.
    has_improved: bool  # Whether it improved on all earlier rounds by more than rounding error.


class CostModel(NamedTuple):
    t_f: float = 1.0
    is_time_counted: bool = False  # Otherwise the run makes the most of its evaluations.


class TrackRecord:
    """What the finished rounds say of each algorithm."""

    def __init__(self, outcomes: Sequence[RoundOutcome]) -> None:
        self.costs: defaultdict[Algorithm, float] = defaultdict(float)  # In evaluations.
        self.unimproved_counts: Counter[Algorithm] = Counter()  # Rounds since the last significant improvement.
        self._tried: set[Algorithm] = set()  # Those that have run since another one last made such an improvement.
        self._leader: Algorithm | None = None  # It made the latest significant improvement.
        self.credits: defaultdict[Algorithm, float] = defaultdict(float)
        for index, outcome in enumerate(outcomes):
            self.costs[outcome.algorithm] += outcome.evaluation_count
            if not outcome.has_improved:
                self.unimproved_counts[outcome.algorithm] += 1
            elif _is_significant(outcome.best_score, [item.best_score for item in outcomes[:index]]):
                self.unimproved_counts.clear()
                self._tried.clear()
                self._leader = outcome.algorithm
                for algorithm in self.credits:
                    self.credits[algorithm] *= parameters.CREDIT_DECAY
                self.credits[outcome.algorithm] += 1
            else:
                del self.unimproved_counts[outcome.algorithm]
            self._tried.add(outcome.algorithm)

    def estimate_gain(self, algorithm: Algorithm, profile: AlgorithmProfile, is_primary: bool) -> float:
        """Return a weight relative to other algorithms'. Retries from an unchanged incumbent back off exponentially."""
        prior_weight = profile.budget_weight * (profile.primary_weight_factor if is_primary else 1)
        if algorithm == self._leader or self.costs.get(algorithm, 0.0) < profile.trial_evaluation_count:
            prior_weight *= profile.leader_weight_factor
        try_count = max(self.unimproved_counts[algorithm], algorithm in self._tried) if profile.is_local else 0
        backoff = _LOCAL_BACKOFF_FACTOR ** min(try_count, _MAX_BACKOFF_EXPONENT)
        return prior_weight * (1 + parameters.CREDIT_WEIGHT * self.credits[algorithm]) / backoff

    def estimate_cost(self, algorithm: Algorithm, profile: AlgorithmProfile, cost_model: CostModel) -> float:
        """Return the cost in evaluations. A local search's time always counts when it only repeats itself."""
        t_f = (
            cost_model.t_f
            if cost_model.is_time_counted or (profile.is_local and algorithm in self._tried)
            else math.inf
        )
        size = profile.initial_population_size
        round_count = size * profile.estimate_generation_count(size) * profile.batches_per_generation
        if profile.has_adjustable_length:  # Its rounds may end early, but are planned ever longer.
            round_count *= 2 ** min(self.unimproved_counts[algorithm], _MAX_BACKOFF_EXPONENT)
        evaluation_count = self.costs.get(algorithm, 0.0) + parameters.NEXT_ROUND_FRACTION * round_count
        return evaluation_count * (1 + profile.estimate_candidate_seconds(size) / t_f)


def is_overhead_affordable(profile: AlgorithmProfile, cost_model: CostModel) -> bool:
    own_seconds = profile.estimate_candidate_seconds(profile.initial_population_size)
    return not cost_model.is_time_counted or own_seconds <= _MAX_OVERHEAD_RATIO * cost_model.t_f


def _is_significant(score: tuple[float, ...], earlier_scores: list[tuple[float, ...]]) -> bool:
    """`score` improves on all of `earlier_scores`. An advance of a front is always significant."""
    if not earlier_scores or len(score) > 2:
        return True
    column = 0 if min(earlier_scores)[0] > 0 else 1
    values = [item[column] for item in earlier_scores if math.isfinite(item[column]) and (not column or not item[0])]
    gaps = [value - score[column] for value in values] or [math.inf]
    return min(gaps) >= _MIN_SIGNIFICANT_FRACTION * statistics.median(gaps)
