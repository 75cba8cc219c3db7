"""Projected L-BFGS on finite differences, for the real genes of a problem without constraints.

SciPy's L-BFGS-B is not used, since it takes a gradient at every trial of its line search and cannot be preconditioned.
docs/continuous.md compares the two. Products use `einsum`, whose rounding does not depend on a thread count.
"""

from __future__ import annotations

import math

import numpy as np

from raypga.algorithms.local.differences import (
    CENTRAL_STEP,
    FORWARD_STEP,
    compute_steps,
    evaluate_forward_steps,
    fit_parabolas,
)
from raypga.algorithms.local.line_search import search_line
from raypga.algorithms.local.protocol import Search, Start, Subspace, get_values, is_same_point
from raypga.spaces.numeric import REAL, GeneBounds

MAX_PAIR_COUNT = 40
_UNPRECONDITIONED_PAIR_COUNT = 20  # Far from a quadratic, old curvatures mislead.
_WIDE_STEP_FRACTION = 0.15  # Of each span. Curvatures at this distance ignore ripples, and scale the variables.
_MAX_PREDICTION_FACTOR = 5  # Those curvatures are used only if they predict a decrease within this factor.
_MIN_CURVATURE_RATIO = 100  # Of the ninth decile to the first.
_MIN_CURVATURE_FRACTION = 1e-3  # Of the median.
_MAX_STEP_FRACTION, _MAX_UNPRECONDITIONED_STEP_FRACTION = 0.5, 0.07  # Of each span, for a line search's first trial.
_ROUGH_STEP_FRACTION = 1e-3
_MIN_ITERATION_LIMIT, _ITERATIONS_PER_GENE = 30, 8  # A smooth function needs fewer, and a kinked one gains little more.
_VALUE_PRECISION = 1e-13
_HOPELESS_GAP_RATIO = 100  # Of the gap to the rival value, to the decrease within the window.
_PROGRESS_WINDOW = 3


def compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i", first, second))


class InverseHessian:
    """The compact form of Byrd, Nocedal and Schnabel (1994), over a multiple of a diagonal matrix."""

    def __init__(self, diagonal: np.ndarray, is_preconditioned: bool) -> None:
        self._diagonal, self.is_preconditioned, self._scale, self._count = diagonal, is_preconditioned, 1.0, 0
        capacity = MAX_PAIR_COUNT if is_preconditioned else _UNPRECONDITIONED_PAIR_COUNT
        self._steps, self._changes = np.empty((2, capacity, len(diagonal)))
        self._curvatures = np.empty(capacity)
        self._inverse_triangle = np.zeros((capacity, capacity))  # Of triu(steps @ changes.T).

    def add_pair(self, step: np.ndarray, gradient_change: np.ndarray) -> None:
        """Ignore a pair without positive curvature."""
        curvature, norm = compute_dot(step, gradient_change), compute_dot(gradient_change**2, self._diagonal)
        if not (0 < curvature < math.inf and 0 < norm < math.inf):
            return
        if self._count == len(self._steps):
            self._count -= 1
            for rows in (self._steps, self._changes, self._curvatures):
                rows[:-1] = rows[1:]
            self._inverse_triangle[:-1, :-1] = self._inverse_triangle[1:, 1:]
        count, triangle = self._count, self._inverse_triangle
        products = np.einsum("ij,j", self._steps[:count], gradient_change)
        triangle[:count, count] = np.einsum("ij,j", triangle[:count, :count], products) / -curvature
        triangle[count, count], self._curvatures[count] = 1 / curvature, curvature
        self._steps[count], self._changes[count], self._count = step, gradient_change, count + 1
        # The two step lengths of Barzilai and Borwein. An overestimate costs only trials, and finds flat directions.
        short_scale, long_scale = curvature / norm, compute_dot(step**2, 1 / self._diagonal) / curvature
        if not self.is_preconditioned:
            self._scale = short_scale
        elif 2 * len(step) <= MAX_PAIR_COUNT:
            self._scale = max(self._scale, long_scale)
        else:
            self._scale = math.sqrt(short_scale * long_scale)

    def multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        count = self._count
        steps, changes, triangle = self._steps[:count], self._changes[:count], self._inverse_triangle[:count, :count]
        weights = np.einsum("ij,j", triangle, np.einsum("ij,j", steps, vector))
        product = self._scale * self._diagonal * (vector - np.einsum("ij,i", changes, weights))
        corrections = self._curvatures[:count] * weights - np.einsum("ij,j", changes, product)
        return product + np.einsum("ij,i", steps, np.einsum("ij,i", triangle, corrections))  # type: ignore[no-any-return]


def run_lbfgs(bounds: GeneBounds, start: Start) -> Search[None]:
    """Descend in the real genes. After a hop that moved few of them, descend in those first, which is much cheaper."""
    genes, value, is_real = start.genes[0], get_values(start.scores).item(0), bounds.gene_types == REAL
    subspace, hessian = Subspace(bounds, genes, is_real), None
    point = subspace.origin
    if not (subspace.size and math.isfinite(value)):
        return
    if start.origin is None:
        point, value, hessian = yield from _take_wide_step(subspace, point, value)
    elif 0 < (moved := Subspace(bounds, genes, is_real & (genes != start.origin))).size <= subspace.size / 2:
        moved_point, value = yield from _descend(moved, moved.origin, value, None, start, _ROUGH_STEP_FRACTION)
        genes = moved.expand_points(moved_point[None])[0]
        if is_same_point(bounds, genes, start.origin):
            return
        point = Subspace(bounds, genes, is_real).origin
    yield from _descend(subspace, point, value, hessian, start, 0.0)


def _descend(
    subspace: Subspace, point: np.ndarray, value: float, hessian: InverseHessian | None, start: Start, min_step: float
) -> Search[tuple[np.ndarray, float]]:
    """Return the last point and its value. A positive `min_step`, a fraction of the spans, asks for a rough result."""
    # A random factor keeps the differences at a known optimum from repeating earlier evaluations.
    step_factor, is_central, values = 1 + start.seed % 1000 / 1e4, False, [value]
    previous: tuple[np.ndarray, np.ndarray] | None = None
    for _ in range(_MIN_ITERATION_LIMIT + _ITERATIONS_PER_GENE * subspace.size):
        gradient = yield from _estimate_gradient(subspace, point, value, step_factor, is_central)
        is_free = np.where(gradient > 0, point > subspace.low, point < subspace.high)
        free_gradient = gradient * is_free
        if not free_gradient.any():
            break
        if hessian is None:
            scale = _MAX_UNPRECONDITIONED_STEP_FRACTION / abs(free_gradient * subspace.span).max()
            hessian = InverseHessian(scale * subspace.span**2, is_preconditioned=False)
        elif previous:
            hessian.add_pair(point - previous[0], (gradient - previous[1]) * (is_free | (point != previous[0])))
        direction = -hessian.multiply_vector(free_gradient) * is_free
        max_step = _MAX_STEP_FRACTION if hessian.is_preconditioned else _MAX_UNPRECONDITIONED_STEP_FRACTION
        direction /= max(1.0, abs(direction / subspace.span).max() / max_step)
        if not -math.inf < (slope := compute_dot(gradient, direction)) < 0:
            break
        trial = yield from search_line(subspace, point, value, direction, slope)
        previous = (point, gradient)
        if value - trial.value <= _VALUE_PRECISION * abs(value):
            if is_central or -slope <= 10 * _VALUE_PRECISION * abs(value):
                break
            is_central, previous = True, None
        if min_step and (abs(trial.point - point) < min_step * subspace.span).all():
            return trial.point, trial.value
        _, value, point = trial
        values.append(value)
        if len(values) > _PROGRESS_WINDOW and not min_step:
            decrease = values[-1 - _PROGRESS_WINDOW] - value
            if _HOPELESS_GAP_RATIO * decrease < value - start.rival_value:
                break
    return point, value


def _estimate_gradient(
    subspace: Subspace, point: np.ndarray, value: float, step_factor: float, is_central: bool
) -> Search[np.ndarray]:
    """A coordinate whose difference fails gets the derivative 0."""
    steps = compute_steps(subspace, point, step_factor * (CENTRAL_STEP if is_central else FORWARD_STEP))
    if is_central:
        gradient, _ = yield from fit_parabolas(subspace, point, value, steps)
    else:
        outcomes, steps = yield from evaluate_forward_steps(subspace, point, steps)
        gradient = (get_values(outcomes) - value) / steps
    return np.where(np.isfinite(gradient), gradient, 0.0)


def _take_wide_step(
    subspace: Subspace, point: np.ndarray, value: float
) -> Search[tuple[np.ndarray, float, InverseHessian | None]]:
    """Move toward the minimum of a separable quadratic model, and return its curvatures as the preconditioner."""
    gradient, curvatures = yield from fit_parabolas(subspace, point, value, _WIDE_STEP_FRACTION * subspace.span)
    is_valid = np.isfinite(curvatures) & np.isfinite(gradient)
    gradient, curvatures = np.where(is_valid, gradient, 0.0), np.where(is_valid, curvatures, 0.0)
    newton_step = -gradient / np.maximum(curvatures, abs(gradient) / subspace.span)
    direction = subspace.clip_point(point + np.where(gradient, newton_step, 0.0)) - point
    if -math.inf < (slope := compute_dot(gradient, direction)) < 0:
        length, new_value, point = yield from search_line(subspace, point, value, direction, slope)
        decrease, predicted_decrease, value = value - new_value, -slope * length / 2, new_value
        if not predicted_decrease / _MAX_PREDICTION_FACTOR < decrease < predicted_decrease * _MAX_PREDICTION_FACTOR:
            return point, value, None
    relative_curvatures = abs(curvatures) * subspace.span**2
    low, median, high = np.sort(relative_curvatures)[subspace.size * np.array([1, 5, 9]) // 10]
    # With too few pairs for the whole Hessian, stale curvatures are never corrected, so they must matter enough.
    is_worthwhile = 2 * subspace.size <= MAX_PAIR_COUNT or high > _MIN_CURVATURE_RATIO * low
    if not (is_worthwhile and 0 < median < math.inf):
        return point, value, None
    relative_curvatures = np.maximum(np.where(is_valid, relative_curvatures, median), _MIN_CURVATURE_FRACTION * median)
    return point, value, InverseHessian(subspace.span**2 / relative_curvatures, is_preconditioned=True)
