"""Conversion between genes and the points that the models work on."""

from __future__ import annotations

import math

import numpy as np

from raypga.spaces.numeric import CATEGORICAL, REAL, GeneBounds


class PointEncoding:
    """A point holds the ordered genes scaled to [0, 1], then the index of each categorical gene.

    A constant gene has no coordinate. An integer is the midpoint of one of equal intervals of [0, 1].
    """

    def __init__(self, bounds: GeneBounds) -> None:
        self._bounds = bounds
        is_variable = bounds.low < bounds.high
        is_categorical = bounds.gene_types == CATEGORICAL
        ordered_genes = np.flatnonzero(is_variable & ~is_categorical)
        self._gene_indices = np.append(ordered_genes, np.flatnonzero(is_variable & is_categorical))
        self.size = len(self._gene_indices)
        self.ordered_count = len(ordered_genes)
        self.is_discrete: np.ndarray = bounds.gene_types[self._gene_indices] != REAL
        self._low, self._high = bounds.low[self._gene_indices], bounds.high[self._gene_indices]
        self._widths = self._high - self._low + self.is_discrete
        is_ordered = np.arange(self.size) < self.ordered_count
        self._scales = np.where(is_ordered, self._widths, 1.0)
        self._offsets = 0.5 * (self.is_discrete & is_ordered)
        self.point_count = math.prod(np.where(self.is_discrete, self._widths, np.inf).tolist())

    def encode(self, genes: np.ndarray) -> np.ndarray:
        return (genes[self._gene_indices] - self._low + self._offsets) / self._scales

    def decode(self, points: np.ndarray) -> np.ndarray:
        """Return one row of valid genes for each row of `points`."""
        values = points * self._scales
        np.floor(values, out=values, where=self.is_discrete)
        genes = np.tile(self._bounds.low, (len(points), 1))
        genes[:, self._gene_indices] = np.minimum(np.maximum(values + self._low, self._low), self._high)
        return genes + 0.0  # Adding zero turns -0.0 into 0.0.

    def clip_and_round(self, points: np.ndarray) -> np.ndarray:
        """Return the valid points that are nearest to `points`."""
        points = np.minimum(np.maximum(points, 0.0), self._widths / self._scales)
        if not self.is_discrete.any():
            return points
        indices = np.minimum(np.floor(points * self._scales), self._widths - 1)
        return np.divide(indices + self._offsets, self._scales, out=points, where=self.is_discrete)

    def sample_uniformly(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self.clip_and_round(generator.random((count, self.size)) * (self._widths / self._scales))

    def enumerate_points(self) -> np.ndarray:
        """Return all `point_count` points of a discrete space."""
        indices = np.indices(self._widths.astype(int)).reshape(self.size, int(self.point_count)).T
        return (indices + self._offsets) / self._scales

    def mutate(
        self, points: np.ndarray, mask: np.ndarray, step_size: float, generator: np.random.Generator
    ) -> np.ndarray:
        """Where `mask` is set, change a category to any other, a number by a normal step, an integer by 1 or more."""
        steps = step_size * generator.standard_normal(mask.shape)
        steps = np.copysign(np.maximum(abs(steps), self.is_discrete / np.maximum(self._widths, 1)), steps)
        mutants = points + steps
        mutants = np.where((mutants < 0) | (mutants > 1), points - steps, mutants)
        categorical = slice(self.ordered_count, None)
        counts = self._widths[categorical]
        shifts = 1 + np.floor(generator.random((len(mask), len(counts))) * (counts - 1))
        mutants[:, categorical] = (points[..., categorical] + shifts) % counts
        return self.clip_and_round(np.where(mask, mutants, points))
