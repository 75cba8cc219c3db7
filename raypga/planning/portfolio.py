"""Select the algorithm and population size of each round, and detect when further rounds no longer improve."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from raypga.algorithms.base import Algorithm, ProblemInfo
from raypga.algorithms.profile import AlgorithmProfile
from raypga.planning.priorities import CostModel, RoundOutcome, TrackRecord, is_overhead_affordable

_REDUCED_SIZE_FRACTION = 0.65  # Of an algorithm's initial population size.
_MIN_REDUCED_SIZE = 10
_UNMEASURED_COST_FACTOR = 1.3  # Safety factor on the estimated cost of an algorithm that has not run yet.
_MAX_UNIMPROVED_ROUNDS_WITH_TARGET = 10
_MIN_AGREEING_ROUNDS = 3
_NOISY_SIZE_FACTOR = 1.5  # Of the root of the budget. `numeric_mixed.py noise` checks it.
_NOISY_ROUNDS_PER_ALGORITHM = 4
# The ratios between the lengths of consecutive rounds of an algorithm whose length is adjustable.
_MIN_LENGTH_RATIO = 2
_COMPETING_LENGTH_RATIO = 5  # Its short rounds are compared with those of other algorithms.
_SOLE_LENGTH_RATIO = 20  # Its short rounds only give an interrupted run an answer.
_MIN_COMPETING_REMAINDER = 0.5  # As a fraction of the length of a round.


class AlgorithmSelection(NamedTuple):
    algorithm: Algorithm
    population_size: int
    seeds_with_incumbent: bool = False
    generation_count: float | None = None  # Set for an algorithm whose length is adjustable.


class Portfolio:
    """The `algorithms` that compete for the next round, and the `outcomes` of the finished rounds.

    The primary algorithm is the first that is not local.
    """

    def __init__(
        self,
        algorithms: Sequence[Algorithm],
        get_profile: Callable[[Algorithm], AlgorithmProfile],
        outcomes: Sequence[RoundOutcome],
        cost_model: CostModel = CostModel(),  # noqa: B008 - immutable.
    ) -> None:
        self._algorithms, self._get_profile, self._outcomes = algorithms, get_profile, outcomes
        self._cost_model = cost_model
        self._record = TrackRecord(outcomes)
        self._primary = next((item for item in algorithms if not get_profile(item).is_local), algorithms[0])

    def select_next_algorithm(
        self, evaluations_left: float, problem_info: ProblemInfo, is_budget_exact: bool = False
    ) -> AlgorithmSelection:
        """Select the algorithm with the most gain for its cost, and double its population if the budget allows.

        With `is_budget_exact`, the run will use all of `evaluations_left`.
        """
        affordable = (
            algorithm
            for algorithm in self._algorithms
            if max((profile := self._get_profile(algorithm)).batches_per_generation, profile.min_evaluation_count)
            <= evaluations_left
        )
        if not self._outcomes:
            fast = (item for item in affordable if is_overhead_affordable(self._get_profile(item), self._cost_model))
            first = next(fast, self._primary)
            if (profile := self._get_profile(first)).has_adjustable_length:
                return self._select_length(first, evaluations_left, is_budget_exact)
            sized = self._select_convergent_size(first, evaluations_left) or AlgorithmSelection(
                first, get_budget_limited_size(profile, evaluations_left)
            )
            if problem_info.is_noisy and is_budget_exact and profile.averages_noise:
                size = int(min(_NOISY_SIZE_FACTOR * math.sqrt(evaluations_left), profile.max_population_size))
                return sized._replace(population_size=max(size, sized.population_size))
            return sized
        eligible = list(affordable) or self._algorithms
        # Without a budget, prefer the algorithms that prevent the run from ending.
        if math.isinf(evaluations_left):
            eligible = (
                self._get_active_algorithms(has_target=False)
                or self._get_active_algorithms(has_target=True)
                or eligible
            )
        queue = sorted(eligible, key=self._compute_cost_per_gain)
        for algorithm in queue:
            if self._get_profile(algorithm).has_adjustable_length:
                return self._select_length(algorithm, evaluations_left, is_budget_exact)
            if self._is_local(algorithm):
                size = _get_reduced_size(self._get_profile(algorithm))
                return AlgorithmSelection(algorithm, size, seeds_with_incumbent=True)
            if selection := self._select_convergent_size(algorithm, evaluations_left):
                return selection
            if algorithm not in self._record.costs:
                break
        else:
            algorithm = queue[0]
        # No random population can converge within `evaluations_left`, so continue from the incumbent.
        profile = self._get_profile(algorithm)
        if problem_info.objective_count > 1:  # A smaller population would cover less of the front.
            size = min(profile.initial_population_size, self._outcomes[-1].population_size)
        else:
            size = get_budget_limited_size(profile, evaluations_left)
        return AlgorithmSelection(algorithm, size, seeds_with_incumbent=True)

    def compute_shares(self) -> dict[Algorithm, float]:
        """Return the fraction of the budget that each algorithm's expected gain earns."""
        gains = {algorithm: self._estimate_gain(algorithm) for algorithm in self._algorithms}
        return {algorithm: gain / sum(gains.values()) for algorithm, gain in gains.items()}

    def is_exhausted(self, has_target: bool, is_noisy: bool = False) -> bool:
        """Return whether a run without a limit should end because its rounds no longer improve."""
        if not self._outcomes:
            return False
        if is_noisy:  # Noise alone gives a new best score in every second doubling, so improvements are ignored.
            return len(self._outcomes) >= _NOISY_ROUNDS_PER_ALGORITHM * len(self._algorithms)
        return not self._get_active_algorithms(has_target) or (not has_target and self._has_restart_consensus())

    def get_shares(self) -> dict[Algorithm, float]:
        gains = {item: self._estimate_gain(item) for item in self._algorithms}
        return {item: gain / sum(gains.values()) for item, gain in gains.items()}

    def _is_local(self, algorithm: Algorithm) -> bool:
        return algorithm != self._primary and self._get_profile(algorithm).is_local

    def _compute_cost_per_gain(self, algorithm: Algorithm) -> float:
        cost = self._record.estimate_cost(algorithm, self._get_profile(algorithm), self._cost_model)
        return cost / self._estimate_gain(algorithm)

    def _estimate_gain(self, algorithm: Algorithm) -> float:
        return self._record.estimate_gain(algorithm, self._get_profile(algorithm), algorithm == self._primary)

    def _select_length(
        self, algorithm: Algorithm, evaluations_left: float, is_budget_exact: bool
    ) -> AlgorithmSelection:
        """Select a round from the incumbent that is longer than the algorithm's last, if the budget allows.

        With an exact budget, the lengths grow geometrically toward all that remains of the algorithm's allocation.
        """
        profile = self._get_profile(algorithm)
        size = profile.initial_population_size
        per_generation = size * profile.batches_per_generation
        counts = [outcome.evaluation_count for outcome in self._outcomes if outcome.algorithm == algorithm]
        length = max(
            profile.estimate_generation_count(size) * per_generation, _MIN_LENGTH_RATIO * max(counts, default=0)
        )
        if is_budget_exact and math.isfinite(evaluations_left):
            budget = evaluations_left + sum(outcome.evaluation_count for outcome in self._outcomes)
            min_length, length = length, max(length, self.compute_shares()[algorithm] * budget - sum(counts))
            ratio = _SOLE_LENGTH_RATIO if len(self._algorithms) == 1 else _COMPETING_LENGTH_RATIO
            while length / ratio >= min_length:
                length /= ratio
        # The round takes a remainder that is too small for the next one. Another algorithm can use a smaller one.
        remainder_fraction = _MIN_LENGTH_RATIO if len(self._algorithms) == 1 else _MIN_COMPETING_REMAINDER
        if evaluations_left < (1 + remainder_fraction) * length:
            length = evaluations_left
        return AlgorithmSelection(algorithm, size, bool(self._outcomes), length / per_generation)

    def _select_convergent_size(self, algorithm: Algorithm, evaluations_left: float) -> AlgorithmSelection | None:
        """Select twice the algorithm's largest size so far, reduced until it can converge in `evaluations_left`."""
        profile = self._get_profile(algorithm)

        def estimate_evaluations(size: int) -> float:
            return size * profile.estimate_generation_count(size) * profile.batches_per_generation

        if outcomes := [outcome for outcome in self._outcomes if outcome.algorithm == algorithm]:
            largest = max(reversed(outcomes), key=lambda outcome: outcome.population_size)
            previous_size = largest.population_size
            requested_size = min(2 * previous_size, profile.max_population_size)
            correction = largest.evaluation_count / estimate_evaluations(previous_size)
        else:
            previous_size, requested_size = 0, profile.initial_population_size
            correction = _UNMEASURED_COST_FACTOR if self._outcomes else 1.0
        size, min_size = requested_size, _get_reduced_size(profile)
        while size >= min_size and correction * estimate_evaluations(size) > evaluations_left:
            size = size * 7 // 8
        if size < min(min_size, requested_size):
            return None
        if size < min(previous_size, requested_size) and profile.is_divisible:
            # A restart would only repeat a larger round. A round seeded with the incumbent loses nothing when it is
            # interrupted, so it is sized to use all of the remaining budget.
            return AlgorithmSelection(algorithm, min(previous_size, 2 * size), seeds_with_incumbent=True)
        return AlgorithmSelection(algorithm, size)

    def _get_active_algorithms(self, has_target: bool) -> list[Algorithm]:
        """Return the algorithms that are below their limit of unimproved rounds."""

        def get_max_count(algorithm: Algorithm) -> int:
            profile = self._get_profile(algorithm)
            if self._is_local(algorithm):
                return 1
            if has_target:
                return _MAX_UNIMPROVED_ROUNDS_WITH_TARGET
            return (
                profile.primary_max_unimproved_rounds if algorithm == self._primary else profile.max_unimproved_rounds
            )

        return [item for item in self._algorithms if self._record.unimproved_counts[item] < get_max_count(item)]

    def _has_restart_consensus(self) -> bool:
        """Return whether several restarts, of more than one algorithm family, all reached the same score."""
        restarts = [outcome for outcome in self._outcomes if not self._is_local(outcome.algorithm)]
        return (
            len(restarts) >= _MIN_AGREEING_ROUNDS
            and len({self._get_profile(outcome.algorithm).family for outcome in restarts}) > 1
            # A nominal space has no local entry. There, all restarts may reach the same deceptive optimum.
            and any(map(self._is_local, self._algorithms))
            and all(
                math.isclose(value, first_value, rel_tol=1e-9, abs_tol=1e-12)
                for outcome in self._outcomes
                for value, first_value in zip(outcome.best_score, self._outcomes[0].best_score, strict=True)
            )
        )


def _get_reduced_size(profile: AlgorithmProfile) -> int:
    """Return the smallest population size that justifies a separate round."""
    initial_size = profile.initial_population_size
    return max(
        profile.min_population_size, min(initial_size, _MIN_REDUCED_SIZE), round(_REDUCED_SIZE_FRACTION * initial_size)
    )


def get_budget_limited_size(profile: AlgorithmProfile, evaluation_budget: float) -> int:
    """Return a size for a budget that is too small for convergence: about half the number of generations."""
    size = max(_MIN_REDUCED_SIZE, math.isqrt(max(0, int(evaluation_budget)) // 2))
    return max(profile.min_population_size, min(_get_reduced_size(profile), size))
