"""One migration at any rate: Cantú-Paz and Goldberg (1999), Eq 8, 9 and 11-13."""

from __future__ import annotations

import math

from raypga.theory.binomial import compute_binomial_tail
from raypga.theory.sizing import compute_normal_cdf, required_copies, success_probability
from raypga.theory.symbols import POSITIVE, create_integer_domain, validate_symbols
from raypga.validation import check_choice

LOGISTIC_SLOPE = 1.6  # Phi(z) is close to 1 / (1 + exp(-1.6 z)).


@validate_symbols()
def required_neighbours(*, n_d: float, migration_rate: float, quality: float, p: float) -> float:
    """Delta-hat: how many neighbours must send a block for the x1 copies of Eq 7 to arrive."""
    return required_copies(quality=quality, p=p) / (migration_rate * n_d)


@validate_symbols(degree=create_integer_domain(1))
def supply_probability(
    *,
    n_d: float,
    degree: int,
    migration_rate: float,
    quality: float,
    k: int,
    p: float,
    form: str = "binomial",
) -> float:
    """P_x1: the probability that a deme receives the x1 copies of a block that Eq 7 requires.

    `form` is "binomial" (Eq 8), "normal" (Eq 9) or "logistic" (Eq 11). This is not the quality after
    two epochs, which is higher: the deme's own blocks, and fewer than x1 copies, also help.

    Examples
    --------
    >>> round(supply_probability(n_d=50, degree=4, migration_rate=0.1, quality=0.8, k=4, p=0.558505), 4)
    0.7174
    """
    check_choice("form", form, ("binomial", "normal", "logistic"))
    required_count = required_neighbours(n_d=n_d, migration_rate=migration_rate, quality=quality, p=p)
    block_probability = success_probability(n=n_d, k=k, p=p)
    standard_deviation = math.sqrt(degree * block_probability * (1 - block_probability))
    if form == "binomial" or standard_deviation == 0:
        # The paper's sum runs to degree - 1; it must stop at ceil(delta-hat) - 1.
        return compute_binomial_tail(int(degree), math.ceil(required_count), block_probability)
    z = (required_count - degree * block_probability) / standard_deviation
    return compute_normal_cdf(-z) if form == "normal" else (1 - math.tanh(LOGISTIC_SLOPE * z / 2)) / 2


@validate_symbols(degree=POSITIVE)
def two_epoch_deme_size(*, degree: float, migration_rate: float, quality: float, k: int, p: float) -> float:
    """Eq 12: the deme size at which P_x1 is roughly `quality`.

    Eq 13 restates it as n0 / sqrt(degree), where n0 is this size at degree 1. The printed equation is
    inconsistent: this is the positive root of Eq 11 with P(1 - P) = 1/4 and P = c n_d / 2**k.

    Examples
    --------
    >>> round(two_epoch_deme_size(degree=4, migration_rate=0.1, quality=0.8, k=4, p=0.558505), 2)
    45.36
    """
    c = 1 - (1 - p) / p
    z = math.log(quality / (1 - quality)) / LOGISTIC_SLOPE
    x1 = required_copies(quality=quality, p=p)
    root = math.sqrt(z * z + c * x1 / (migration_rate * 2 ** (k - 4)))
    return 2 ** (k - 2) / (c * math.sqrt(degree)) * (z + root)
