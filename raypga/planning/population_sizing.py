"""The population size for a problem whose building blocks are known."""

from __future__ import annotations

import math

from raypga import theory
from raypga.algorithms.base import Algorithm
from raypga.planning import parameters
from raypga.problem import Blocks

# Divides the allowed failure probability, so that a finite sample of runs also meets `confidence`.
_FAILURE_SAFETY_FACTOR = 4


def compute_population_size(blocks: Blocks, quality: float, confidence: float) -> int:
    """Return the size at which a `confidence` fraction of runs solves a `quality` fraction of the blocks."""
    assert blocks.variance is not None
    block_probability = theory.block_probability(
        m=blocks.m,
        correct=math.ceil(quality * blocks.m - 1e-9),
        confidence=1 - (1 - confidence) / _FAILURE_SAFETY_FACTOR,
    )
    p = min(theory.decision_probability(d=blocks.d, variance=blocks.variance, m=max(2, blocks.m)), 0.9)
    size = theory.population_size(quality=block_probability, k=blocks.k, p=p)
    size *= _compute_correction(blocks, -math.log1p(-block_probability))
    return 2 * math.ceil(max(size, 2**blocks.k, 4) / 2)


def _compute_correction(blocks: Blocks, failure_exponent: float) -> float:
    """Return the factor on the gambler's ruin size, if a block may fail with probability exp(-failure_exponent)."""
    if blocks.k == 1:
        correction = parameters.ONE_BIT_CORRECTION_INTERCEPT + parameters.ONE_BIT_CORRECTION_SLOPE * failure_exponent
        return min(parameters.MAX_ONE_BIT_CORRECTION, correction)
    correction = parameters.BLOCK_CORRECTION_INTERCEPT + parameters.BLOCK_CORRECTION_SLOPE * failure_exponent
    return correction * estimate_mixing_factor(blocks, failure_exponent)


def estimate_mixing_factor(blocks: Blocks, failure_exponent: float) -> float:
    """Two-point crossover combines many blocks slowly, and never separates the first block from the last."""
    if blocks.k == 1:
        return 1.0
    mixing_factor = math.hypot(1, blocks.m / parameters.MIXING_BLOCK_COUNT)
    end_linkage_factor = 1 + min(1, 2**blocks.k / blocks.m**2) ** 2 * failure_exponent
    return mixing_factor * end_linkage_factor


def create_reference_ga(blocks: Blocks) -> Algorithm:
    """Return the GA that the sizing assumes. Crossover cannot disrupt one-bit blocks, so they get uniform crossover."""
    from raypga.algorithms.ga import GA

    return GA(2, "uniform" if blocks.k == 1 else "two_point", 1.0, 0.0, 0)


def estimate_convergence_generations(blocks: Blocks) -> float:
    """Estimate g for the reference GA."""
    block_length = max(blocks.k, parameters.MIN_EFFECTIVE_BLOCK_LENGTH)
    return parameters.CONVERGENCE_GENERATIONS_FACTOR * block_length * math.sqrt(blocks.m)
