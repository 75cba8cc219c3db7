"""What a search receives and yields.

A search is a generator. It yields a matrix with one genome's genes in each row, and receives a matrix of outcomes: in
each row the violation, the value, and then any residuals. A failure has an infinite value. The search must depend only
on its `Start` and those outcomes, because a restore replays them.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from raypga.algorithms.convergence import compute_gene_units
from raypga.spaces.numeric import GeneBounds

T = TypeVar("T")
Search = Generator[np.ndarray, np.ndarray, T]

VIOLATION, VALUE, FIRST_RESIDUAL = range(3)  # Columns of the outcomes.
_SAME_POINT_FRACTION = 3e-3  # Of each span.
MAX_BATCH_ROWS = 128  # Keeps memory linear in the number of genes.


class Start(NamedTuple):
    """A search begins at the best row of `genes`."""

    genes: np.ndarray
    scores: np.ndarray  # NaN in a row that is not evaluated yet.
    seed: int
    rival_value: float  # A search that cannot reach this value may end early.
    origin: np.ndarray | None  # For a hop: the genes of the optimum that it perturbs.


def get_values(outcomes: np.ndarray) -> np.ndarray:
    """Return the values, with infinity where a constraint is violated."""
    return np.where(outcomes[:, VIOLATION] > 0, np.inf, outcomes[:, VALUE])


def is_same_point(bounds: GeneBounds, genes: np.ndarray, other_genes: np.ndarray) -> np.ndarray:
    """Return, for each row of `genes`, whether it is in the same basin as `other_genes` by its distance."""
    return (abs(genes - other_genes) <= _SAME_POINT_FRACTION * (bounds.high - bounds.low)).all(axis=-1)  # type: ignore[no-any-return]


class Subspace:
    """The genes that `is_varied` selects, of those whose bounds differ. The others keep their values in `base`."""

    def __init__(self, bounds: GeneBounds, base: np.ndarray, is_varied: np.ndarray | bool = True) -> None:
        self._base, self._indices = base, np.flatnonzero(is_varied & (bounds.low < bounds.high))
        self.bounds = GeneBounds(*(column[self._indices] for column in bounds))
        self.low, self.high, self.size = self.bounds.low, self.bounds.high, len(self._indices)
        self.span, self.units = self.high - self.low, compute_gene_units(self.bounds)
        self.origin = base[self._indices]

    def clip_point(self, point: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(point, self.low), self.high)

    def expand_points(self, points: np.ndarray) -> np.ndarray:
        """Return all genes of each point."""
        if self.size == len(self._base):
            return points
        genes = self._base[None].repeat(len(points), axis=0)
        genes[:, self._indices] = points
        return genes

    def evaluate_points(self, points: np.ndarray) -> Search[np.ndarray]:
        return (yield self.expand_points(points))

    def evaluate_moves(self, point: np.ndarray, axes: np.ndarray, positions: np.ndarray) -> Search[np.ndarray]:
        """Evaluate, for each of `axes`, a copy of `point` with that coordinate at its entry of `positions`."""
        outcomes = []
        for start in range(0, len(axes), MAX_BATCH_ROWS):
            rows = slice(start, start + MAX_BATCH_ROWS)
            points = point[None].repeat(len(axes[rows]), axis=0)
            points[np.arange(len(points)), axes[rows]] = positions[rows]
            outcomes.append((yield from self.evaluate_points(points)))
        return outcomes[0] if len(outcomes) == 1 else join_outcomes(outcomes)


def join_outcomes(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate matrices of outcomes. Missing residuals, as after a failure, become NaN."""
    width = max(part.shape[1] for part in parts)
    return np.concatenate(
        [
            part
            if part.shape[1] == width
            else np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=np.nan)
            for part in parts
        ]
    )
