"""The exact Markov chain of the cellular GA on a small torus. A state is the contents of all cells."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from raypga.errors import UsageError
from raypga.theory.symbols import PROBABILITY, validate_symbols
from raypga.theory.transitions import MAX_BITS, compute_torus_neighbours, create_fitness_table
from raypga.validation import check_choice, check_integer


class Outlook(NamedTuple):
    """Summary statistics of a distribution over grids."""

    all_optimal: float
    any_optimal: float
    mean_fitness: float


@dataclass(frozen=True, eq=False)
class Chain:
    """The result of `cellular_chain`. A distribution has one probability for each state.

    Attributes
    ----------
    matrix
        The transition probability from the row's state to the column's, for one generation.
    grids, scores
        For each state, the string and the fitness of each cell, row by row.
    """

    matrix: np.ndarray
    grids: np.ndarray
    scores: np.ndarray
    mutation_rate: float

    def state(self, grid: ArrayLike) -> int:
        """The index of the state whose cells contain the strings in `grid`."""
        cells = np.ravel(grid)
        if cells.shape != self.grids[0].shape or not np.isin(cells, self.grids[:, -1]).all():
            raise UsageError(f"grid must contain {len(self.grids[0])} strings from 0 to {self.grids.max()}.")
        return int((self.grids == cells).all(axis=1).argmax())

    def advance(self, start: ArrayLike | None = None, generations: int = 1) -> np.ndarray:
        """The distribution some generations after `start`, by default a uniformly random grid.

        For a cooling schedule, pass the result on to the chain of the next rate.
        """
        distribution = self._validate_distribution(start)
        for _ in range(check_integer("generations", generations, 0)):
            distribution = distribution @ self.matrix
        return distribution

    def stationary(self) -> np.ndarray:
        """The unique distribution that the chain approaches from any start."""
        # Solved directly, since power iteration converges slowly at a low mutation rate.
        balance = self._compute_generator_matrix().T
        balance[-1] = 1
        right_hand_side = np.zeros(len(balance))
        right_hand_side[-1] = 1
        return np.linalg.solve(balance, right_hand_side).clip(min=0)

    def generations_to_optimum(self, start: ArrayLike | None = None) -> float:
        """The expected number of generations until every cell is optimal for the first time."""
        is_suboptimal = ~self._get_optimal_mask().all(axis=1)
        hitting_times = np.linalg.solve(
            -self._compute_generator_matrix()[np.ix_(is_suboptimal, is_suboptimal)], np.ones(is_suboptimal.sum())
        )
        return float(self._validate_distribution(start)[is_suboptimal] @ hitting_times)

    def outlook(self, distribution: ArrayLike) -> Outlook:
        """The probabilities that all cells and that any cell is optimal, and the mean fitness of a cell."""
        weights, optimal = self._validate_distribution(distribution), self._get_optimal_mask()
        by_state = (optimal.all(axis=1), optimal.any(axis=1), self.scores.mean(axis=1))
        return Outlook(*(float(weights @ values) for values in by_state))

    def _get_optimal_mask(self) -> np.ndarray:
        return self.scores == self.scores.max()

    def _compute_generator_matrix(self) -> np.ndarray:
        """Return P - I. The diagonal is summed from the other entries, as 1 - P[s, s] cancels at a low rate."""
        if self.mutation_rate in (0, 1):
            raise UsageError(
                f"With mutation_rate={self.mutation_rate:g} the limit distribution depends on the start. "
                "Use a rate between 0 and 1, or advance()."
            )
        generator_matrix = self.matrix.copy()
        np.fill_diagonal(generator_matrix, 0)
        np.fill_diagonal(generator_matrix, -generator_matrix.sum(axis=1))
        return generator_matrix

    def _validate_distribution(self, distribution: ArrayLike | None) -> np.ndarray:
        state_count = len(self.matrix)
        weights = np.full(state_count, 1 / state_count) if distribution is None else np.asarray(distribution, float)
        if weights.shape != (state_count,) or (weights < 0).any() or not np.isclose(weights.sum(), 1):
            raise UsageError(f"A distribution must be {state_count} probabilities that sum to 1, one per state.")
        return weights


@validate_symbols(mutation_rate=PROBABILITY)
def cellular_chain(
    *,
    shape: tuple[int, int],
    bits: int,
    fitness: Callable[[int], float],
    mutation_rate: float,
    elitist: bool = False,
    ties: str = "first",
    pooled: bool = False,
) -> Chain:
    """The exact chain of the cellular GA, for a grid of at most 12 bits in total.

    Parameters
    ----------
    shape, bits
        The torus's rows and columns, and the length of each cell's string.
    fitness
        Maximised. It takes a string as its unsigned value.
    mutation_rate
        The probability that each bit of a child flips.
    elitist
        A child replaces its cell only if it is no worse.
    ties
        The mate among equally fit neighbours: the "first" of up, down, left and right, or a "random" one.
    pooled
        Follow the paper's Eq 9, which draws both parents from all cells' mates, instead of the algorithm.

    Examples
    --------
    >>> chain = cellular_chain(shape=(2, 2), bits=2, fitness=lambda x: x * x, mutation_rate=0.1)
    >>> round(chain.outlook(chain.stationary()).all_optimal, 4)
    0.1714
    """
    check_choice("ties", ties, ("first", "random"))
    if np.shape(shape) != (2,):
        raise UsageError(f"shape={shape!r} must be (rows, columns).")
    rows, columns = (check_integer("shape", side) for side in shape)
    cell_count, bits = rows * columns, int(bits)
    if cell_count * bits > MAX_BITS:
        raise UsageError(
            f"shape={shape!r} with bits={bits} has 2**{cell_count * bits} states, too many for an exact chain. "
            f"Use at most {MAX_BITS} bits in total, or simulate it with raypga.Cellular."
        )
    table = create_fitness_table(fitness, bits)
    grids = np.array(list(itertools.product(range(2**bits), repeat=cell_count)))
    scores = table[grids]
    mates = _compute_mate_probabilities(scores, compute_torus_neighbours(rows, columns), ties)

    def compute_child_distribution(cell_index: int, mate_probabilities: np.ndarray) -> np.ndarray:
        """For each state, the distribution of the child of a cell and a mate drawn from all cells."""
        return sum(  # type: ignore[return-value]
            mate_probabilities[:, [mate]]
            * _compute_child_probabilities(grids[:, cell_index], grids[:, mate], bits, mutation_rate)
            for mate in np.flatnonzero(mate_probabilities.any(axis=0))
        )

    if pooled:
        pool = mates.mean(axis=1)
        children = [
            np.sum([pool[:, [cell]] * compute_child_distribution(cell, pool) for cell in range(cell_count)], axis=0)
        ] * cell_count
    else:
        children = [compute_child_distribution(cell, mates[:, cell]) for cell in range(cell_count)]
    if elitist:
        children = [_apply_elitism(child, grids[:, cell], table) for cell, child in enumerate(children)]
    return Chain(_compute_row_products(children), grids, scores, mutation_rate)


def _compute_mate_probabilities(scores: np.ndarray, neighbours: np.ndarray, ties: str) -> np.ndarray:
    """[state, cell, other]: the probability that the cell's mate is the other cell."""
    neighbour_scores = scores[:, neighbours]
    is_selected = neighbour_scores == neighbour_scores.max(axis=2, keepdims=True)
    if ties == "first":
        is_selected &= is_selected.cumsum(axis=2) == 1
    by_direction = is_selected / is_selected.sum(axis=2, keepdims=True)
    return np.einsum("scd,cdo->sco", by_direction, np.eye(len(neighbours))[neighbours])


def _compute_child_probabilities(parent: np.ndarray, mate: np.ndarray, bits: int, mutation_rate: float) -> np.ndarray:
    """For each pair of parents, the probability of each string. Given the parents, bits are independent."""
    bit_probabilities = np.array([[1 - mutation_rate, mutation_rate], [0.5, 0.5], [mutation_rate, 1 - mutation_rate]])
    return _compute_row_products(
        [bit_probabilities[(parent >> bit & 1) + (mate >> bit & 1)] for bit in reversed(range(bits))]
    )


def _apply_elitism(child: np.ndarray, parent: np.ndarray, table: np.ndarray) -> np.ndarray:
    is_worse = table < table[parent, None]
    accepted = np.where(is_worse, 0, child)
    accepted[np.arange(len(parent)), parent] += child.sum(axis=1, where=is_worse)
    return accepted


def _compute_row_products(factors: list[np.ndarray]) -> np.ndarray:
    """The Kronecker product of the factors' rows: the joint distribution of independent draws."""
    joint = factors[0]
    for factor in factors[1:]:
        joint = (joint[:, :, None] * factor[:, None, :]).reshape(len(joint), -1)
    return joint
