"""An archive of distinct optima, and the moves that lead from one to the start of the next descent."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from raypga.algorithms.local.protocol import is_same_point
from raypga.core.scores import rank_scores
from raypga.spaces.numeric import CATEGORICAL, INTEGER, REAL, GeneBounds

RESAMPLE_BLOCK, RESAMPLE_GENES, PERTURB_ALL, ADD_DIFFERENCE, RESTART, STEP_INTEGER = range(6)
MOVE_COUNT = 6
_WEIGHTS = (1.0, 0.5, 2.0, 0.3, 0.3, 2.0)  # By move.
_CONSTRAINED_WEIGHTS = (1.0, 0.5, 0.5, 0.3, 3.0, 6.0)  # After a small move, SQP returns to the same vertex.
_CAPACITY = 12
_RETURNS_PER_OPTIMUM, _MAX_STRAY_COUNT = 7, 1  # A descent that ends early may leave a stray point in the archive.
_BEST_ORIGIN_PROBABILITY = 0.6  # Each further optimum gets this fraction of the rest.
_MEAN_RESAMPLED_COUNT = 3
_MIN_SCALE, _MAX_SCALE = 0.04, 0.1  # Standard deviations, relative to each span.
_RIVAL_MARGIN_FRACTION = 0.02  # Of the gap between the best and the median optimum.
_SAME_VALUE_TOLERANCE = 1e-6  # Relative to the value.


class OptimumArchive:
    """Best first. It learns which moves lead to a new best optimum."""

    def __init__(self, bounds: GeneBounds, is_constrained: bool) -> None:
        self._bounds, self._prior_weights = bounds, np.array(_CONSTRAINED_WEIGHTS if is_constrained else _WEIGHTS)
        self.genes, self.scores = np.empty((0, len(bounds.low))), np.empty((0, 2))
        self._integer_genes = np.flatnonzero((bounds.gene_types == INTEGER) & (bounds.low < bounds.high))
        self._return_count = 0  # Descents that ended at the best optimum.
        self._statistics = np.zeros((3, MOVE_COUNT))  # Trials, successes and evaluations.

    def add_optimum(self, genes: np.ndarray, scores: np.ndarray) -> bool:
        """Return whether it is distinct and the best. Of two with the same value or position, the better one stays."""
        with np.errstate(invalid="ignore"):
            is_same = (abs(self.scores - scores) <= _SAME_VALUE_TOLERANCE * abs(scores)).all(axis=1)
        is_same = np.append(is_same | is_same_point(self._bounds, self.genes, genes), True)
        self._return_count += bool(len(self.genes) and is_same[0])
        all_genes, all_scores = np.vstack([self.genes, genes]), np.vstack([self.scores, scores])
        rows = rank_scores(all_scores)
        is_kept = ~is_same[rows]
        is_kept[is_same[rows].argmax()] = True
        rows = rows[is_kept][:_CAPACITY]
        self.genes, self.scores = all_genes[rows], all_scores[rows]
        return bool(is_same.sum() == 1 and rows[0] == len(is_same) - 1)

    def get_rival_value(self) -> float:
        """Return a value just below the best, so that a descent back to the best optimum ends early too."""
        values = self.scores[(self.scores[:, 0] == 0) & np.isfinite(self.scores[:, 1]), 1].tolist() or [math.inf] * 2
        return (
            values[0] - _RIVAL_MARGIN_FRACTION * (values[len(values) // 2] - values[0])
            if values[0] < math.inf
            else math.inf
        )

    @property
    def is_unimodal(self) -> bool:
        """Whether nearly all of many descents have led back to the best optimum."""
        return self._return_count >= _RETURNS_PER_OPTIMUM * len(self.genes) and len(self.genes) <= _MAX_STRAY_COUNT + 1

    def record_move(self, move: int, has_succeeded: bool, evaluation_count: int) -> None:
        self._statistics[:, move] += (1, has_succeeded, evaluation_count)

    def draw_hop(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the genes of a new start, those of the optimum that it derives from, and the move."""
        origin = self.genes[min(generator.geometric(_BEST_ORIGIN_PROBABILITY), len(self.genes)) - 1]
        trial_counts, success_counts, evaluation_counts = self._statistics
        mean_cost = (1 + evaluation_counts.sum()) / (1 + trial_counts.sum())
        # Each move gets evaluations in proportion to its weight.
        shares = self._prior_weights * (1 + success_counts)
        weights = shares * (1 + trial_counts) / (mean_cost + evaluation_counts)
        weights[ADD_DIFFERENCE] *= len(self.genes) > 2
        weights[STEP_INTEGER] *= len(self._integer_genes) > 0
        move = int(generator.choice(MOVE_COUNT, p=weights / weights.sum()))
        return self._apply_move(move, origin, generator), origin, move

    def _apply_move(self, move: int, origin: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        (low, high, gene_types), genes = self._bounds, origin.copy()
        uniform_genes = draw_uniform_genes(self._bounds, generator)
        if move in (RESAMPLE_BLOCK, RESAMPLE_GENES):
            free_genes = np.flatnonzero(low < high)
            count = min(1 + generator.poisson(_MEAN_RESAMPLED_COUNT - 1), max(1, len(free_genes) // 2))
            if move == RESAMPLE_BLOCK:  # Neighbouring variables often describe one part of a design.
                selected = np.roll(free_genes, generator.integers(len(low)))[:count]
            else:
                selected = generator.permutation(free_genes)[:count]
            genes[selected] = uniform_genes[selected]
            return genes
        if move == RESTART:
            return uniform_genes
        if move == STEP_INTEGER:  # The descent then fits the reals to the neighbouring value.
            genes[generator.choice(self._integer_genes)] += generator.choice([-1, 1])
        elif move == PERTURB_ALL:
            scale = _MIN_SCALE * (_MAX_SCALE / _MIN_SCALE) ** generator.random()
            genes += scale * (high - low + (gene_types != REAL)) * generator.standard_normal(len(low))
        else:
            first, second = self.genes[generator.permutation(len(self.genes))[:2]]
            genes += first - second
        genes = np.where(gene_types == CATEGORICAL, origin, np.where(gene_types == REAL, genes, np.rint(genes) + 0.0))
        reflected = np.where(genes < low, 2 * low - genes, np.where(genes > high, 2 * high - genes, genes))
        return np.clip(reflected, low, high)

    def get_state(self) -> list[Any]:
        return [self.genes, self.scores, self._statistics, self._return_count]

    def set_state(self, state: list[Any]) -> None:
        self.genes, self.scores, self._statistics, self._return_count = state


def draw_uniform_genes(bounds: GeneBounds, generator: np.random.Generator) -> np.ndarray:
    low, high, gene_types = bounds
    genes = low + (high - low + (gene_types != REAL)) * generator.random(len(low))
    return np.minimum(np.where(gene_types == REAL, genes, np.floor(genes) + 0.0), high)
