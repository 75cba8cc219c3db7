"""The models of the value and of the violation around one point."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from raypga.algorithms.surrogate.gaussian_process import INITIAL_VARIANCES, Features, Fit, Model, fit_model
from raypga.algorithms.surrogate.metric import Frame
from raypga.algorithms.surrogate.targets import compute_median, find_penalties, scale_violations, warp_values

# Each model keeps its own row of kernel variances.
_VALUE, _INFEASIBLE_OBJECTIVE, _EXTERIOR, _BOUNDARY = range(4)
_SMALL_TRAINING_COUNT = 40  # Below it, a fit is cheap and takes several steps on the variances.


class LocalModels(NamedTuple):
    frame: Frame
    objective: Model  # Of the value. Of the violation while no point is feasible.
    violation: Model | None  # Negative where feasible. None if no training point is excluded.

    def rank_points(self, points: np.ndarray) -> np.ndarray:
        """Return the indices that sort `points` by predicted violation, then by predicted value."""
        features = self.frame.compute_features(points)
        values = self.objective.predict(features)
        if self.violation is None:
            return np.argsort(values, kind="stable")
        return np.lexsort((values, np.maximum(self.violation.predict(features), 0)))


class FitQuality(NamedTuple):
    accuracy: float  # From 0, if the objective's model predicts the better half no better than a constant, to 1.
    violation_error: float  # The median leave-one-out error of the violation's model.
    excluded_share: float  # Of the training points: infeasible, failed, or with a penalty for a value.
    scale_gradient: np.ndarray  # Of the objective's fit.


def create_variances() -> np.ndarray:
    return np.tile(INITIAL_VARIANCES, (_BOUNDARY + 1, 1))


def fit_local_models(
    frame: Frame, mismatch_distance: float, points: np.ndarray, scores: np.ndarray, variances: np.ndarray
) -> tuple[LocalModels, FitQuality]:
    """Fit `scores`, of which one at least has a finite violation, and update `variances` in place.

    `points` are sorted by their distance from the origin of `frame`.
    """
    features = frame.compute_features(points)
    gene_axes = frame.axes / np.linalg.norm(frame.axes, axis=0)

    def fit_targets(index: int, rows: np.ndarray | slice, target_rows: np.ndarray, log_priors: np.ndarray) -> Fit:
        subset = Features(features.coordinates[rows], features.categories[rows])
        for _ in range(3 if len(points) < _SMALL_TRAINING_COUNT else 1):
            fit = fit_model(subset, mismatch_distance, gene_axes, target_rows, log_priors, variances[index])
            variances[index] = fit.variances
        return fit

    violations, values = scores.T
    has_feasible = not violations.all()
    if not has_feasible:
        values = violations
    is_unmodelled = find_penalties(values)
    is_excluded = is_unmodelled | (has_feasible & (violations > 0))
    objective_index = _VALUE if has_feasible else _INFEASIBLE_OBJECTIVE
    objective = fit_targets(objective_index, ~is_unmodelled, *warp_values(values[~is_unmodelled]))
    accuracy = _compute_accuracy(objective)
    if not is_excluded.any():
        return LocalModels(frame, objective.model, None), FitQuality(accuracy, 0.0, 0.0, objective.scale_gradient)

    # The violation has a kink at the boundary. A model of the excluded points alone continues it smoothly inside.
    excluded_targets = scale_violations(violations[is_excluded])
    exterior = fit_targets(_EXTERIOR, is_excluded, excluded_targets[None], np.zeros(1))
    targets = -abs(exterior.model.predict(features))
    targets[is_excluded] = excluded_targets
    boundary = fit_targets(_BOUNDARY, slice(None), targets[None], np.zeros(1))
    violation_error = compute_median(abs(boundary.residuals[: len(points) // 2]))
    quality = FitQuality(accuracy, violation_error, float(is_excluded.mean()), objective.scale_gradient)
    return LocalModels(frame, objective.model, boundary.model), quality


def _compute_accuracy(fit: Fit) -> float:
    better_half = np.argsort(fit.targets, kind="stable")[: max(2, len(fit.targets) // 2)]
    targets = fit.targets[better_half]
    deviation = float(abs(targets - compute_median(targets)).mean())
    error = compute_median(abs(fit.residuals[better_half]))
    return (1 - error / deviation) ** 2 if error < deviation else 0.0
