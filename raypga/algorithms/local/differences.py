"""Derivatives by finite differences. All points of one estimate form one batch, within the bounds."""

from __future__ import annotations

import numpy as np

from raypga.algorithms.local.protocol import Search, Subspace, get_values

FORWARD_STEP, CENTRAL_STEP = 2e-8, 2e-6  # Relative to a gene's magnitude.
_MAX_STEP_FRACTION = 0.25  # Of the span, so that a step fits twice on one side.


def compute_steps(subspace: Subspace, point: np.ndarray, relative_step: float) -> np.ndarray:
    return np.minimum(relative_step * np.maximum(abs(point), subspace.units), _MAX_STEP_FRACTION * subspace.span)


def evaluate_forward_steps(
    subspace: Subspace, point: np.ndarray, steps: np.ndarray
) -> Search[tuple[np.ndarray, np.ndarray]]:
    """Return the outcomes one step along each axis, backwards where the bound requires it, and the signed steps."""
    positions = np.where(point + steps > subspace.high, point - steps, point + steps)
    return (yield from subspace.evaluate_moves(point, np.arange(subspace.size), positions)), positions - point


def fit_parabolas(
    subspace: Subspace, point: np.ndarray, value: float, steps: np.ndarray
) -> Search[tuple[np.ndarray, np.ndarray]]:
    """Return the first and second derivative along each axis, from two points each. They are NaN after a failure."""
    first = subspace.clip_point(np.where(point + steps > subspace.high, point - 2 * steps, point + steps))
    second = subspace.clip_point(np.where(point - steps < subspace.low, point + 2 * steps, point - steps))
    axes = np.tile(np.arange(subspace.size), 2)
    values = get_values((yield from subspace.evaluate_moves(point, axes, np.concatenate([first, second]))))
    offsets = np.array([first, second]) - point
    slopes = (np.where(values < np.inf, values, np.nan).reshape(2, -1) - value) / offsets
    curvatures = 2 * (slopes[0] - slopes[1]) / (offsets[0] - offsets[1])
    return slopes[0] - curvatures * offsets[0] / 2, curvatures
