"""Run times and their minimisers: Cantú-Paz and Goldberg (1999), Eq 1, 2, 10, 14, 15 and 18-23.

`t_f` is the time of one evaluation, `t_c` that of one exchange with one neighbour, and `g` the number
of generations that a random population needs to converge. Nothing is rounded to integers.
"""

from __future__ import annotations

import math

from raypga.theory.symbols import ABOVE_ONE, AT_LEAST_ONE, POSITIVE, validate_symbols


@validate_symbols()
def generation_time(*, n: float, t_f: float, t_c: float, processors: float, kappa: float = 1) -> float:
    """Eq 1: one generation of one population of n, shared by `processors`.

    `kappa` counts the rounds of messages in a generation: 1 for master-slave, and s + 1 for the
    distributed panmictic GA with tournaments of s.
    """
    return n * t_f / processors + kappa * (processors - 1) * t_c


@validate_symbols(t_f=POSITIVE)
def speedup(*, n: float, t_f: float, t_c: float, processors: float, kappa: float = 1) -> float:
    """The time of a generation on one processor over its time by Eq 1."""
    return n * t_f / generation_time(n=n, t_f=t_f, t_c=t_c, processors=processors, kappa=kappa)


@validate_symbols(t_c=POSITIVE)
def optimal_processors(*, n: float, t_f: float, t_c: float, kappa: float = 1) -> float:
    """Eq 2: the number of processors that minimises Eq 1. The speedup there is about half of it.

    Examples
    --------
    >>> optimal_processors(n=1000, t_f=10, t_c=1, kappa=1)
    100.0
    """
    return math.sqrt(n * t_f / (kappa * t_c))


@validate_symbols()
def epoch_time(*, g: float, n_d: float, t_f: float, t_c: float, degree: float) -> float:
    """Eq 10: one epoch of demes of n_d, and the migration after it."""
    return g * n_d * t_f + degree * t_c


@validate_symbols()
def islands_time(*, g: float, n_d: float, t_f: float, t_c: float, degree: float, epochs: float) -> float:
    """Eq 18: the total run time. It counts g generations for every epoch, though later ones are shorter.

    Examples
    --------
    >>> round(islands_time(g=50, n_d=30, t_f=0.001, t_c=0.029, degree=7, epochs=3), 3)
    5.109
    """
    return epochs * epoch_time(g=g, n_d=n_d, t_f=t_f, t_c=t_c, degree=degree)


@validate_symbols(t_c=POSITIVE, epochs=ABOVE_ONE)
def optimal_degree(*, g: float, n0: float, t_f: float, t_c: float, epochs: float = 2) -> float:
    """Eq 19: roughly the best degree for a number of epochs, with n0 from Eq 5.

    At two epochs it is Eq 14, whose n0 is that of Eq 13.

    Examples
    --------
    >>> round(optimal_degree(g=50, n0=90.717, t_f=51e-6, t_c=0.029, epochs=2), 3)
    2.515
    """
    return (g * n0 * t_f / (2 * (epochs - 1) * t_c)) ** (2 / 3)


@validate_symbols()
def optimal_connected_demes(*, g: float, n0: float, t_f: float, t_c: float) -> float:
    """Eq 15: the best number of fully connected demes for two epochs, with n0 from Eq 13."""
    return optimal_degree(g=g, n0=n0, t_f=t_f, t_c=t_c, epochs=2) + 1


@validate_symbols(t_c=POSITIVE, degree=POSITIVE)
def optimal_epochs(*, g: float, n0: float, t_f: float, t_c: float, degree: float, exact: bool = False) -> float:
    """Eq 20: roughly the best number of epochs for a degree, with n0 from Eq 5.

    The paper drops the "+ 1" of Eq 17. `exact` keeps it, and gives the true minimiser of Eq 18.
    """
    compute_ratio, sqrt_degree = g * n0 * t_f / t_c, math.sqrt(degree)
    if exact:
        return 1 + max(math.sqrt(compute_ratio * max(sqrt_degree - 1, 0) / degree) - 1, 0) / sqrt_degree
    return 1 + math.sqrt(compute_ratio / (degree * sqrt_degree))


@validate_symbols()
def max_epochs(*, demes: float, degree: float) -> float:
    """Eq 22: the epoch at which Eq 16 reaches all demes together, and stops being valid.

    Real demes take longer to match one population of their total size. Isolated demes have one epoch.

    Examples
    --------
    >>> max_epochs(demes=9, degree=4)
    5.0
    """
    return (demes - 1) / math.sqrt(degree) + 1 if degree else 1.0


@validate_symbols()
def matching_time(*, g: float, n: float, t_f: float, t_c: float, degree: float, demes: float) -> float:
    """Eq 21: the time for demes of n / demes to match one population of n, with Eq 22 for the epochs."""
    epochs = max_epochs(demes=demes, degree=degree)
    return islands_time(g=g, n_d=n / demes, t_f=t_f, t_c=t_c, degree=degree, epochs=epochs)


@validate_symbols(t_c=POSITIVE, degree=AT_LEAST_ONE)
def optimal_demes(*, g: float, n: float, t_f: float, t_c: float, degree: float) -> float:
    """Eq 23: the number of demes that minimises Eq 21.

    It is 0 at degree 1, where the model predicts no gain from more demes. A value below 1 means one deme.
    """
    return math.sqrt(g * (math.sqrt(degree) - 1) / degree * n * t_f / t_c)
