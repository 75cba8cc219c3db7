"""The binomial tail and its inverse. SciPy has both, but importing it takes longer than a small run."""

from __future__ import annotations

import math

from raypga.errors import UsageError
from raypga.theory.symbols import PROBABILITY, validate_symbols


def compute_binomial_tail(trial_count: int, min_successes: int, probability: float) -> float:
    """Return Pr[Binomial(trial_count, probability) >= min_successes], in about sqrt(trial_count) steps."""
    if min_successes <= 0 or min_successes > trial_count:
        return float(min_successes <= 0)
    if probability in (0.0, 1.0):
        return float(probability)
    if min_successes > trial_count * probability:
        return _sum_upper_tail(trial_count, min_successes, math.log(probability), math.log1p(-probability))
    return 1.0 - _sum_upper_tail(
        trial_count, trial_count - min_successes + 1, math.log1p(-probability), math.log(probability)
    )


def _sum_upper_tail(trial_count: int, min_successes: int, log_p: float, log_q: float) -> float:
    """Sum an upper tail that starts above the mean, where the terms decrease monotonically."""
    log_coefficient = (
        math.lgamma(trial_count + 1) - math.lgamma(min_successes + 1) - math.lgamma(trial_count - min_successes + 1)
    )
    term = math.exp(log_coefficient + min_successes * log_p + (trial_count - min_successes) * log_q)
    total, odds = term, math.exp(log_p - log_q)
    for success_count in range(min_successes, trial_count):
        term *= odds * (trial_count - success_count) / (success_count + 1)
        if total + term == total:
            break
        total += term
    return total


@validate_symbols(probability=PROBABILITY)
def run_confidence(*, m: int, correct: int, probability: float) -> float:
    """The fraction of runs with at least `correct` of `m` blocks correct, each with `probability`.

    Examples
    --------
    >>> round(run_confidence(m=20, correct=16, probability=0.8), 3)
    0.63
    """
    return compute_binomial_tail(int(m), int(correct), probability)


@validate_symbols()
def block_probability(*, m: int, correct: int, confidence: float) -> float:
    """The probability per block at which `correct` of `m` are correct in a fraction `confidence` of runs.

    Examples
    --------
    >>> round(block_probability(m=20, correct=16, confidence=0.9), 4)
    0.8731
    """
    if correct > m:
        raise UsageError(f"correct={correct!r} exceeds the number of blocks. Use at most m={m!r}.")
    if correct == 0:
        return 0.0
    low, high = 0.0, 1.0
    for _ in range(52):
        middle = (low + high) / 2
        if compute_binomial_tail(int(m), int(correct), middle) < confidence:
            low = middle
        else:
            high = middle
    return (low + high) / 2
