"""Minimisation of the objective's model within a trust region, the bounds and the violation's model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.algorithms.surrogate.encoding import PointEncoding
from raypga.algorithms.surrogate.local_models import LocalModels
from raypga.algorithms.surrogate.metric import Frame

_NEWTON_ITERATION_COUNT = 3
_MAX_ACTIVE_SET_UPDATES = 3
_DAMPINGS = np.array([16, 8, 4, 2, 1, 0.5, 0.25, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-9])[:, None]


class _Subproblem(NamedTuple):
    """Minimise `gradient @ s + s @ hessian @ s / 2` subject to `violation + normal @ s <= 0`."""

    gradient: np.ndarray
    hessian: np.ndarray
    violation: float
    normal: np.ndarray


def minimize_model(
    models: LocalModels, encoding: PointEncoding, start: np.ndarray, radius: float, margin: float
) -> np.ndarray:
    """Return the best point that Newton steps of length `radius` or less find from `start`, with the same categories.

    The steps aim at a predicted violation of `-margin`.
    """
    point = start
    for _ in range(_NEWTON_ITERATION_COUNT):
        subproblem = _create_subproblem(models, point, margin)
        candidates = np.vstack([point, _compute_candidates(subproblem, models.frame, encoding, point, radius)])
        best_index = models.rank_points(candidates)[0]
        if not best_index:
            break
        point = candidates[best_index]
    return point


def _create_subproblem(models: LocalModels, point: np.ndarray, margin: float) -> _Subproblem:
    features = models.frame.compute_features(point[None])
    location = features.coordinates[0], features.categories[0]
    gradient, hessian = models.objective.compute_derivatives(*location)
    if models.violation is None:
        return _Subproblem(gradient, hessian, 0.0, np.zeros_like(gradient))
    normal, violation_hessian = models.violation.compute_derivatives(*location)
    multiplier = max(0.0, -(gradient @ normal)) / (normal @ normal + 1e-30)
    violation = models.violation.predict(features)[0] + margin
    return _Subproblem(gradient, hessian + multiplier * violation_hessian, violation, normal)


def _compute_candidates(
    subproblem: _Subproblem, frame: Frame, encoding: PointEncoding, point: np.ndarray, radius: float
) -> np.ndarray:
    """Clip and round the steps. Then fix the coordinates that changed, and solve again for the others."""
    size = encoding.ordered_count
    is_fixed = np.zeros(size, bool)
    steps = _solve_subproblem(subproblem, radius)
    blocks = []
    while True:
        unclipped = np.tile(point, (len(steps), 1))
        unclipped[:, :size] += steps @ frame.axes
        blocks.append(encoding.clip_and_round(unclipped))
        longest = blocks[-1][-1, :size]
        is_changed = (longest != unclipped[-1, :size]) & ~is_fixed
        is_fixed |= is_changed
        if not is_changed.any() or is_fixed.all() or len(blocks) > _MAX_ACTIVE_SET_UPDATES:
            return np.vstack(blocks)
        fixed_count = np.count_nonzero(is_fixed)
        basis, triangle = np.linalg.qr(frame.axes[:, is_fixed], mode="complete")
        fixed_step = basis[:, :fixed_count] @ np.linalg.solve(
            triangle[:fixed_count].T, (longest - point[:size])[is_fixed]
        )
        free_basis = basis[:, fixed_count:]
        gradient, hessian, violation, normal = subproblem
        reduced = _Subproblem(
            (gradient + hessian @ fixed_step) @ free_basis,
            free_basis.T @ hessian @ free_basis,
            violation + normal @ fixed_step,
            normal @ free_basis,
        )
        steps = fixed_step + _solve_subproblem(reduced, radius) @ free_basis.T


def _solve_subproblem(subproblem: _Subproblem, radius: float) -> np.ndarray:
    """Return Levenberg-Marquardt steps no longer than `radius`, from the most damped to the least."""
    eigenvalues, eigenvectors = np.linalg.eigh(subproblem.hessian)
    gradient, normal = subproblem.gradient @ eigenvectors, subproblem.normal @ eigenvectors
    curvatures = eigenvalues - min(0.0, eigenvalues[0]) + _DAMPINGS * (np.linalg.norm(gradient) / radius + 1e-30)
    steps = -gradient / curvatures
    if normal.any():
        corrections = normal / curvatures
        multipliers = np.maximum(subproblem.violation + steps @ normal, 0) / (corrections @ normal + 1e-100)
        steps -= multipliers[:, None] * corrections
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    steps = (steps * (radius / np.maximum(lengths, radius)))[: max(1, np.count_nonzero(lengths <= 1.001 * radius))]
    return steps @ eigenvectors.T
