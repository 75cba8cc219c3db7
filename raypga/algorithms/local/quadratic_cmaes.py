"""CMA-ES that ranks most candidates by a quadratic model, after Hansen's lq-CMA-ES (2019).

A generation evaluates the candidates that the model ranks first, until the model orders the latest evaluations well.
It samples twice the usual number and evaluates half of them at most, so the model also speeds up the adaptation.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from raypga.algorithms.base import ProblemInfo
from raypga.algorithms.cmaes.config import CMAES, get_normal_state
from raypga.algorithms.cmaes.kernels import CMAESState
from raypga.algorithms.local.embedded_cmaes import EmbeddedCMAES, get_default_population_size
from raypga.algorithms.local.protocol import Search, Start, get_values
from raypga.algorithms.python_engine import limit_blas_threads
from raypga.spaces.numeric import REAL

_OVERSAMPLING_FACTOR = 2
_MIN_RANK_CORRELATION, _MIN_RANKED_COUNT = 0.7, 15  # The model is trusted if it orders the latest points this well.
_POINTS_PER_COEFFICIENT = 2  # The model forgets older ones.
_MAX_REPEATED_MINIMA, _REPEAT_DISTANCE = 3, 1e-6  # In standard deviations. An exact model's minimum stays in place.
_SPARE_POINT_FACTOR = 1.1  # A model needs this many points for each coefficient.
_KEPT_FRACTION = 0.75  # The worst points are not fitted.
_MAX_WEIGHT = 20.0
_DAMPINGS = np.concatenate([[0.0], np.logspace(-3, 1, 15)])[:, None]
_CONVEX_RADIUS, _NONCONVEX_RADIUS = 10.0, 1.5  # Of the model's step, in units of a typical sample's length.

_list_pairs = functools.cache(np.triu_indices)


class QuadraticModel:
    """Linear, then diagonal, then full, as the number of points allows. It uses a distribution's coordinates."""

    def __init__(self, distribution: CMAESState, points: np.ndarray, values: np.ndarray) -> None:
        self._mean, self._axes = distribution.mean.copy(), distribution.cholesky_factor * distribution.std_devs
        self._whitening = np.linalg.inv(distribution.cholesky_factor) / distribution.std_devs[:, None]
        point_count, size = points.shape
        counts = [size + 1, 2 * size + 1, (size + 1) * (size + 2) // 2]
        count = max(item for item in counts if item == size + 1 or point_count >= _SPARE_POINT_FACTOR * item)
        rows = values.argsort()[: max(int(_SPARE_POINT_FACTOR * count) + 1, int(_KEPT_FRACTION * point_count))]
        self._size, self._count = size, count
        weights = _MAX_WEIGHT - (_MAX_WEIGHT - 1) * np.arange(len(rows)) / len(rows)
        features = self._compute_features(points[rows]) * weights[:, None]
        gram = features.T @ features
        gram.flat[:: count + 1] = gram.diagonal() * (1 + 1e-13) + 1e-200
        try:
            self._coefficients = np.linalg.solve(gram, features.T @ (weights * (values[rows] - values[rows[0]])))
        except np.linalg.LinAlgError:
            self._coefficients = np.zeros(count)
        if not np.isfinite(self._coefficients).all():
            self._coefficients[:] = 0.0

    def _compute_features(self, points: np.ndarray) -> np.ndarray:
        samples = (points - self._mean) @ self._whitening
        first, second = _list_pairs(self._size, 1)
        columns = [np.ones((len(samples), 1)), samples, samples**2]
        columns += [samples[:, first] * samples[:, second]] if self._count > 2 * self._size + 1 else []
        return np.concatenate(columns, axis=1)[:, : self._count]

    def predict_values(self, points: np.ndarray) -> np.ndarray:
        return self._compute_features(points) @ self._coefficients  # type: ignore[no-any-return]

    def find_minimum(self) -> np.ndarray | None:
        """Return the end of the least damped Newton step that is within the radius."""
        size = self._size
        coefficients = np.concatenate([self._coefficients, np.zeros((size + 1) * (size + 2) // 2 - self._count)])
        hessian = np.diag(coefficients[size + 1 : 2 * size + 1])
        hessian[_list_pairs(size, 1)] = coefficients[2 * size + 1 :]
        eigenvalues, eigenvectors = np.linalg.eigh(hessian + hessian.T)
        gradient = coefficients[1 : size + 1] @ eigenvectors
        dampings = _DAMPINGS * math.sqrt(gradient @ gradient / size) - 1.0001 * min(0.0, eigenvalues[0])
        steps = -gradient / (eigenvalues + dampings)
        radius = _CONVEX_RADIUS if eigenvalues[0] > 0 else _NONCONVEX_RADIUS
        is_short = (steps**2).sum(axis=1) <= radius**2 * size
        step = eigenvectors @ steps[is_short.argmax()]
        return self._mean + step @ self._axes if is_short.any() and gradient.any() else None


def compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Kendall's tau-a."""
    signs = np.sign(first[:, None] - first) * np.sign(second[:, None] - second)
    return float(signs.sum()) / max(1, len(first) * (len(first) - 1))


def run_quadratic_cmaes(problem_info: ProblemInfo, start: Start) -> Search[None]:
    """The rows of `start`, best first, are the model's first points."""
    gene_count = problem_info.space.gene_count
    max_count = get_default_population_size(gene_count)
    strategy = EmbeddedCMAES(problem_info, start, _OVERSAMPLING_FACTOR * max_count, CMAES.step)
    state, candidates = get_normal_state(strategy.bound_algorithm), strategy.candidates
    genes, (low, high, gene_types) = state.free_genes, state.bounds
    capacity = max(max_count, int(_POINTS_PER_COEFFICIENT * (len(genes) + 1) * (len(genes) + 2) / 2))
    values = get_values(start.scores)[::-1]
    points, values = start.genes[::-1, genes][values < np.inf], values[values < np.inf]
    model, last_minimum, repeat_count = None, np.full(len(genes), np.inf), 0
    while repeat_count < _MAX_REPEATED_MINIMA and strategy.sample_candidates():
        scores, predictions = np.full((len(candidates), 2), np.nan), np.zeros(len(candidates))
        with limit_blas_threads():
            if model := model or (QuadraticModel(state, points, values) if len(values) else None):
                if (minimum := model.find_minimum()) is not None:
                    minimum = np.clip(np.where(gene_types == REAL, minimum, np.rint(minimum) + 0.0), low, high)
                    is_repeat = (abs(minimum - last_minimum) <= _REPEAT_DISTANCE * abs(state.std_devs)).all()
                    last_minimum, repeat_count = minimum, repeat_count + 1 if is_repeat else 0
                    candidates[0, genes] = candidates[0, genes] if is_repeat else minimum
                    strategy.adopt_candidate(0)
                predictions = model.predict_values(candidates[:, genes])
        count = 0
        while count < max_count:
            new_count = min(max(1, math.ceil(1.5 * count)), max_count) - count
            rows = np.where(np.isnan(scores[:, 0]), predictions, np.inf).argsort(kind="stable")[:new_count]
            scores[rows], count = (yield candidates[rows])[:, :2], count + new_count
            new_values = get_values(scores[rows])
            points = np.concatenate([points, candidates[rows[new_values < np.inf]][:, genes]])[-capacity:]
            values = np.concatenate([values, new_values[new_values < np.inf]])[-capacity:]
            if not len(values):
                continue
            with limit_blas_threads():
                model, latest = QuadraticModel(state, points, values), slice(-max(_MIN_RANKED_COUNT, count), None)
                predictions = model.predict_values(np.concatenate([candidates[:, genes], points[latest]]))
            predictions, fitted_values = predictions[: len(candidates)], predictions[len(candidates) :]
            correlation = compute_rank_correlation(fitted_values, values[latest])
            if correlation >= _MIN_RANK_CORRELATION and (new_values < np.inf).all():
                break
        repeat_count *= count == 1
        strategy.tell_scores(_complete_scores(scores, predictions, is_trusted=count < max_count))


def _complete_scores(scores: np.ndarray, predictions: np.ndarray, is_trusted: bool) -> np.ndarray:
    """Return scores for all candidates. Unless the model `is_trusted`, the evaluated ones keep their true order."""
    true_values = get_values(scores)
    is_valid, is_evaluated = true_values < np.inf, ~np.isnan(true_values)
    if not is_valid.any():
        return np.where(is_evaluated[:, None], scores, np.inf)
    if not is_trusted:
        predictions[is_valid] = np.sort(predictions[is_valid])[true_values[is_valid].argsort().argsort()]
    values = predictions - predictions.min() + true_values[is_valid].min()
    return np.where((is_evaluated & ~is_valid)[:, None], scores, np.column_stack([np.zeros(len(values)), values]))
