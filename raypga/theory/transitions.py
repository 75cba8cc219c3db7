"""The fine-grained GA's transition rule as published: Muhammad, Bargiela and King, Eq 1-10.

A string of `bits` bits is written as its unsigned value, a grid as a matrix of strings, and a
distribution as one probability for each string. Fitness is maximised. The rule draws both parents from one
pool, which the algorithm does not: `raypga.theory.chain` has the algorithm's own chain.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from raypga.errors import UsageError
from raypga.theory.symbols import PROBABILITY, validate_symbols

MAX_BITS = 12  # A dense matrix over 2**12 states takes 134 MB, and each further bit four times as much.
_BITS_DOMAIN = (lambda x: x in range(1, MAX_BITS + 1), f"an integer from 1 to {MAX_BITS}")


@validate_symbols()
def state_count(*, cells: int, bits: int) -> int:
    """Eq 2: the number of ways to distribute the cells among the strings.

    Examples
    --------
    >>> state_count(cells=16, bits=5)
    1503232609098
    """
    if bits > 10**4 or min(cells, 2**bits) * math.log2(cells + 2 ** int(bits)) > 10**6:
        raise UsageError(f"cells={cells} and bits={bits} have too many states to count. Use a smaller grid.")
    return math.comb(int(cells) + 2 ** int(bits) - 1, int(cells))


def _validate_grid(grid: ArrayLike, bits: int) -> np.ndarray:
    strings = np.asarray(grid)
    if strings.ndim != 2 or not strings.size or not np.isin(strings, np.arange(2**bits)).all():
        raise UsageError(f"grid must be a matrix of integers from 0 to {2**bits - 1}.")
    return strings.astype(np.int64)


def _validate_shares(shares: ArrayLike) -> tuple[np.ndarray, int]:
    """Validate `shares`, and return it as an array with the bit count of its strings."""
    array = np.asarray(shares, float)
    bits = array.size.bit_length() - 1
    if not (1 <= bits <= MAX_BITS and array.shape == (2**bits,)):
        raise UsageError(f"shares has shape {array.shape}. Give one for each string of 1 to {MAX_BITS} bits.")
    if (array < 0).any() or not math.isclose(array.sum(), 1):
        raise UsageError(f"shares must be at least 0 each and sum to 1; they sum to {array.sum():g}.")
    return array, bits


def create_fitness_table(fitness: Callable[[int], float], bits: int) -> np.ndarray:
    table = np.array([fitness(string) for string in range(2**bits)], float)
    if table.ndim != 1 or np.isnan(table).any():
        raise UsageError("fitness must return one number, not NaN, for each string.")
    return table


def compute_torus_neighbours(rows: int, columns: int) -> np.ndarray:
    """Eq 3: for each cell, row by row, the cells up, down, left and right of it."""
    cells = np.arange(rows * columns).reshape(rows, columns)
    return np.stack([np.roll(cells, step, axis).ravel() for axis in (0, 1) for step in (1, -1)], axis=1)


@validate_symbols(bits=_BITS_DOMAIN)
def string_counts(*, grid: ArrayLike, bits: int) -> np.ndarray:
    """Eq 1: the number of cells with each string. The next generation also depends on their positions."""
    return np.bincount(_validate_grid(grid, int(bits)).ravel(), minlength=2 ** int(bits))


@validate_symbols(bits=_BITS_DOMAIN)
def selection_shares(*, grid: ArrayLike, bits: int, fitness: Callable[[int], float]) -> np.ndarray:
    """Eq 3-6: the fraction of cells whose fittest neighbour is each string. The first wins a tie.

    Examples
    --------
    >>> selection_shares(grid=[[0, 1], [2, 3]], bits=2, fitness=lambda x: x * x).tolist()
    [0.0, 0.0, 0.5, 0.5]
    """
    strings = _validate_grid(grid, int(bits))
    neighbour_strings = strings.ravel()[compute_torus_neighbours(*strings.shape)]
    fittest = create_fitness_table(fitness, int(bits))[neighbour_strings].argmax(axis=1, keepdims=True)
    return string_counts(grid=np.take_along_axis(neighbour_strings, fittest, axis=1), bits=bits) / strings.size


def masked_child(*, own: int, mate: int, mask: int) -> int:
    """Uniform crossover: the cell's own bits where the mask has ones, and its mate's elsewhere.

    Examples
    --------
    >>> f"{masked_child(own=0b01010101, mate=0b11110000, mask=0b10101011):08b}"
    '01010001'
    """
    return own & mask | mate & ~mask


def after_crossover(*, shares: ArrayLike) -> np.ndarray:
    """Eq 7: the distribution of the child of two parents drawn from `shares`, over all masks.

    The paper's alpha is 0 or 1; it must count masks, or the result does not sum to 1.
    """
    parents, _ = _validate_shares(shares)
    strings = np.arange(len(parents))

    def compute_match_probabilities(mask: int) -> np.ndarray:
        return np.bincount(strings & mask, parents)[strings & mask]

    children = np.zeros(len(parents))
    for mask in range(len(parents)):
        children += compute_match_probabilities(mask) * compute_match_probabilities(~mask)
    return children / len(parents)


@validate_symbols(mutation_rate=PROBABILITY)
def after_mutation(*, shares: ArrayLike, mutation_rate: float) -> np.ndarray:
    """Eq 8: the distribution of a string drawn from `shares` after each bit flips with `mutation_rate`."""
    mutants, bits = _validate_shares(shares)
    for bit in range(bits):
        flipped = mutants[np.arange(len(mutants)) ^ (1 << bit)]
        mutants = (1 - mutation_rate) * mutants + mutation_rate * flipped
    return mutants


def offspring_shares(*, shares: ArrayLike, mutation_rate: float) -> np.ndarray:
    """Eq 9: the distribution y of one child, given the selection `shares` of Eq 6."""
    return after_mutation(shares=after_crossover(shares=shares), mutation_rate=mutation_rate)


@validate_symbols(mutation_rate=PROBABILITY)
def offspring_bounds(*, bits: int, mutation_rate: float) -> tuple[float, float]:
    """The lower and upper bound on any y of Eq 9. The paper's two bounds swap above a rate of 1/2.

    The lower bound is above 0 for any rate between 0 and 1, so the chain is ergodic. It therefore keeps
    leaving the optimum too.
    """
    min_rate, max_rate = sorted((mutation_rate, 1 - mutation_rate))
    return min_rate**bits, max_rate**bits


def transition_probability(*, counts: ArrayLike, shares: ArrayLike) -> float:
    """Eq 10: the probability that children drawn independently from `shares` (Eq 9) have these `counts` (Eq 1)."""
    from scipy.stats import multinomial

    children, _ = _validate_shares(shares)
    count_array = np.asarray(counts)
    if count_array.shape != children.shape or count_array.dtype.kind not in "iu" or (count_array < 0).any():
        raise UsageError(f"counts must be {len(children)} integers of at least 0, one for each string.")
    return float(multinomial.pmf(count_array, count_array.sum(), children / children.sum()))
