"""How many more evaluations a parallel search needs than the serial one, to reach the same quality."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from raypga.algorithms.profile import AlgorithmProfile
from raypga.planning import parameters

T = TypeVar("T")

_NEAR_BEST_FRACTION = 0.97


def estimate_inflation(coefficients: tuple[float, float, float], multiple: float, length: float) -> float:
    """Return the ratio of evaluations at `multiple` times the serial concurrency, in a run of `length` first rounds.

    A search needs a minimum number of sequential steps, so a longer run tolerates more concurrency.
    """
    scale, exponent, length_exponent = coefficients
    return float(
        1 + scale * max(0.0, multiple - 1) ** exponent / max(length, parameters.MIN_RUN_LENGTH) ** length_exponent
    )


class ProgressModel(NamedTuple):
    """The inflation of one algorithm's evaluations, relative to a serial round of `serial_size` individuals."""

    profile: AlgorithmProfile
    serial_size: int
    run_evaluation_count: float  # Of the whole run.
    is_evaluation_limited: bool  # Whether inflation lowers the final quality, instead of delaying it.

    @property
    def _length(self) -> float:
        return self.run_evaluation_count / self.profile.estimate_evaluation_count(self.profile.initial_population_size)

    def estimate_batch_inflation(self, size: float) -> float:
        """For one population of `size`, or that many outstanding candidates."""
        table, initial_size = parameters.BATCH_INFLATION, self.profile.initial_population_size
        coefficients = table.get(self.profile.family, table["default"])
        serial, parallel = (
            estimate_inflation(coefficients, item / initial_size, self._length) for item in (self.serial_size, size)
        )
        return max(1.0, parallel / serial)

    def estimate_deme_inflation(self, deme_count: int) -> float:
        """For `deme_count` cooperating demes, none of which is smaller than the serial population."""
        table = parameters.DEME_INFLATION
        return min(
            deme_count, estimate_inflation(table.get(self.profile.family, table["default"]), deme_count, self._length)
        )

    def select_option(
        self, options: Sequence[T], estimate: Callable[[T], tuple[float, float]], quality_weight: float | None = None
    ) -> T:
        """Return the first of `options` that nearly minimises the time to equal quality.

        `estimate` returns an option's seconds per evaluation and its inflation. Under a limit on evaluations, the
        inflation is bounded and has a further exponent, so that a small gain in time cannot cost most of the quality.
        """
        estimates, exponent, max_inflation = list(map(estimate, options)), 1.0, math.inf
        if self.is_evaluation_limited:
            exponent += parameters.QUALITY_WEIGHT if quality_weight is None else quality_weight
            max_inflation = max(parameters.MAX_INFLATION, min(inflation for _, inflation in estimates))
        costs = [seconds * item**exponent if item <= max_inflation else math.inf for seconds, item in estimates]
        return next(item for item, cost in zip(options, costs, strict=True) if _NEAR_BEST_FRACTION * cost <= min(costs))
