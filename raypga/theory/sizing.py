"""Population size against quality: Cantú-Paz and Goldberg (1999), Eq 3-7, 16 and 17.

A problem has `m` blocks of `k` bits. `quality` is the fraction of blocks that converge to the optimum.
"""

from __future__ import annotations

import math

from raypga.theory.symbols import FRACTION, PROBABILITY, create_integer_domain, validate_symbols


def compute_normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2))


def _compute_log_odds(p: float) -> float:
    """ln(q/p)."""
    if p in (0, 1):
        return -math.inf if p else math.inf
    return math.log((1 - p) / p)


@validate_symbols(m=create_integer_domain(2))
def decision_probability(*, d: float, variance: float, m: int) -> float:
    """Eq 3: the probability p that a comparison favours the best block, with the other m - 1 as noise.

    `d` is the fitness gap from the best block to the second best, and `variance` that of one block's
    fitness over random strings.

    Examples
    --------
    >>> round(decision_probability(d=1, variance=311 / 256, m=20), 6)
    0.558505
    """
    return compute_normal_cdf(d / math.sqrt(2 * (m - 1) * variance)) if variance else 1.0


@validate_symbols(p=PROBABILITY)
def success_probability(*, n: float, k: int, p: float, short: bool = False) -> float:
    """Eq 4, the gambler's ruin: the probability that a population of n ends with the best block.

    This is also its mean quality. `short` drops the denominator, as Eq 5, 7 and 17 do; it needs p > 1/2.

    Examples
    --------
    >>> round(success_probability(n=100, k=4, p=0.558505), 4)
    0.7699
    """
    x0, log_odds = n / 2**k, _compute_log_odds(p)
    if log_odds == 0:
        return x0 / n  # Eq 4 is 0/0 at p = q; this is its limit.
    if log_odds > 0:  # Divide through by (q/p)**n, which would overflow.
        return math.exp((x0 - n) * log_odds) * math.expm1(-x0 * log_odds) / math.expm1(-n * log_odds)
    return math.expm1(x0 * log_odds) / (-1.0 if short else math.expm1(n * log_odds))


@validate_symbols()
def required_copies(*, quality: float, p: float) -> float:
    """Eq 7: the copies x1 of a block that a deme needs in order to keep it with probability `quality`."""
    return math.log1p(-quality) / _compute_log_odds(p)


@validate_symbols()
def population_size(*, quality: float, k: int, p: float) -> float:
    """Eq 5: the size at which the mean quality is `quality`. It is also n0 of Eq 17.

    Only about half of the runs reach the mean. To size for a confidence, pass `block_probability`.

    Examples
    --------
    >>> round(population_size(quality=0.8, k=4, p=0.558505), 1)
    109.5
    """
    return 2**k * required_copies(quality=quality, p=p)


@validate_symbols()
def expected_maximum(*, demes: int) -> float:
    """mu_r of Eq 6: the expected maximum of r = `demes` standard normal variables."""
    if demes == 1:
        return 0.0
    # The trapezoid rule converges geometrically on a smooth integrand that vanishes at both ends.
    step = 0.02
    points = (index * step for index in range(-500, 501))
    area = math.fsum(z * math.exp(-z * z / 2) * compute_normal_cdf(z) ** (demes - 1) for z in points)
    return area * step * demes / math.sqrt(2 * math.pi)


@validate_symbols(quality=FRACTION)
def relaxed_quality(*, quality: float, m: int, demes: int, approximate: bool = False) -> float:
    """Eq 6: the lower target for each deme, given that only the best of them must reach `quality`.

    `approximate` takes sqrt(2 ln r) for mu_r. Either way the target is too low: demes sized by
    it and Eq 17 miss the target in most runs, and the planner does not use it.
    """
    mu = math.sqrt(2 * math.log(demes)) if approximate else expected_maximum(demes=demes)
    return quality - mu / (2 * math.sqrt(m))


@validate_symbols()
def effective_size(*, n_d: float, degree: float, epochs: float, demes: int | None = None) -> float:
    """Eq 16: the population size equivalent to a deme of n_d after `epochs` at the maximal rate.

    The square root applies to the degree only. With `demes`, the size is capped at their total size.

    Examples
    --------
    >>> effective_size(n_d=30, degree=4, epochs=3)
    150.0
    """
    size = (math.sqrt(degree) * (epochs - 1) + 1) * n_d
    return size if demes is None else min(size, float(demes * n_d))


@validate_symbols()
def deme_size(*, n0: float, degree: float, epochs: float) -> float:
    """Eq 17: the deme size equivalent to one population of n0 (Eq 5) after `epochs`."""
    return n0 / effective_size(n_d=1, degree=degree, epochs=epochs)


@validate_symbols()
def neighbourhood_size(*, demes: int, degree: int, epochs: int) -> float:
    """r_tau: how many demes can have reached one by an epoch, on +1...+degree or the two-way ring."""
    return min(demes, degree * (epochs - 1) + 1)


@validate_symbols()
def mixing_coefficient(*, degree: float, epochs: float) -> float:
    """c_m behind Eq 16: the effective fraction of the extended neighbourhood, as mixing is imperfect."""
    return effective_size(n_d=1, degree=degree, epochs=epochs) / (degree * (epochs - 1) + 1)
