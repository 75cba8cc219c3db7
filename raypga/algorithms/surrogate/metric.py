"""The metric of a run: it shapes the sampling distribution, and defines distances for the models.

benchmarks/costly.py checks the constants.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from raypga.algorithms.surrogate.gaussian_process import Features
from raypga.algorithms.surrogate.targets import compute_median

MISMATCH_DISTANCE = 0.1  # What one differing category adds to a squared distance.
_MAX_CURVATURE_RATIO = 10.0  # Of the mean to the least curvature, in one update.
_MAX_AXIS_RATIO = 1e6


class Frame(NamedTuple):
    """Ordered coordinates `x` correspond to whitened ones `z` by `x = origin + z @ axes`."""

    origin: np.ndarray
    axes: np.ndarray
    inverse_axes: np.ndarray

    def compute_features(self, points: np.ndarray) -> Features:
        size = len(self.origin)
        return Features((points[:, :size] - self.origin) @ self.inverse_axes, points[:, size:].copy())


class Metric(NamedTuple):
    """An ellipsoid in the ordered coordinates, whose semi-axes have a geometric mean of 1."""

    lengths: np.ndarray
    directions: np.ndarray  # Orthonormal rows.

    def compute_squared_distances(self, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
        size = len(self.lengths)
        offsets = points - origin
        coordinates = offsets[:, :size] @ (self.directions.T / self.lengths)
        return (coordinates * coordinates).sum(axis=1) + MISMATCH_DISTANCE * (offsets[:, size:] != 0).sum(axis=1)

    def compute_step_size(self, points: np.ndarray, origin: np.ndarray) -> float:
        """Return the step size whose samples around `origin` have the median distance of `points`."""
        squared_distances = self.compute_squared_distances(np.atleast_2d(points), origin)
        return math.sqrt(compute_median(squared_distances) / len(origin))

    def create_frame(self, origin: np.ndarray, radius: float) -> Frame:
        """Return the frame in which `origin` is 0, and a distance of `radius` is 1."""
        lengths = self.lengths * radius
        inverse_axes = np.ascontiguousarray(self.directions.T / lengths)
        return Frame(origin[: len(lengths)], lengths[:, None] * self.directions, inverse_axes)

    def stretch_axes(self, log_covariance: np.ndarray) -> Metric:
        """Return the metric whose covariance, in whitened coordinates, is proportional to `expm(log_covariance)`."""
        logarithms, eigenvectors = np.linalg.eigh(log_covariance)
        axes = (eigenvectors * np.exp(logarithms / 2)).T @ (self.lengths[:, None] * self.directions)
        _, lengths, directions = np.linalg.svd(axes)
        lengths = np.maximum(lengths, lengths[0] / _MAX_AXIS_RATIO)
        return Metric(lengths / math.exp(np.log(lengths).mean()), directions)


# The three updates for `Metric.stretch_axes`. Their arguments are in whitened coordinates.


def compute_hessian_update(hessian: np.ndarray) -> np.ndarray:
    """Return the update that makes the covariance proportional to the inverse of `hessian`."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    curvatures = abs(eigenvalues) + 1e-100
    logarithms = np.log(np.maximum(curvatures / curvatures.mean(), 1 / _MAX_CURVATURE_RATIO))
    return -(eigenvectors * logarithms) @ eigenvectors.T


def compute_likelihood_update(scale_gradient: np.ndarray) -> np.ndarray:
    """Return the update that increases the model's likelihood, with a spectral norm of at most 1."""
    update = np.trace(scale_gradient) * np.eye(len(scale_gradient)) - len(scale_gradient) * scale_gradient
    return update / max(1.0, abs(np.linalg.eigvalsh(update)).max())


def compute_step_update(steps: np.ndarray) -> np.ndarray:
    """Return the update that lengthens the metric along the rows of `steps`."""
    unit_steps = steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-100)
    return unit_steps.T @ unit_steps * (steps.shape[1] / len(steps))
