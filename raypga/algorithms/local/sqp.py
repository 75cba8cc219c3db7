"""SciPy's SLSQP on the separate residuals of the constraints, with batched finite differences."""

from __future__ import annotations

import contextlib
import functools

import numpy as np
from scipy.optimize import minimize

from raypga.algorithms.local.differences import FORWARD_STEP, compute_steps, evaluate_forward_steps
from raypga.algorithms.local.protocol import FIRST_RESIDUAL, VALUE, Search, Start, Subspace, join_outcomes
from raypga.algorithms.python_engine import limit_blas_threads
from raypga.algorithms.suspended_solver import Evaluate, SuspendedSolver

_TOLERANCE = 1e-12
_MARGIN = 1e-11  # On the scaled residuals. The iterates converge from the infeasible side.
_FAILURE_VALUE = 1e30
_MIN_ITERATION_LIMIT, _ITERATIONS_PER_GENE = 100, 6
_PROGRESS_WINDOW = 10
_NEGLIGIBLE_VIOLATION, _MIN_VIOLATION_PROGRESS = 1e-8, 1e-3
_HOPELESS_GAP_RATIO = 100  # Of the gap to the rival value, to the range of the values within the window.
_POINT, _JACOBIAN = 0.0, 1.0  # The first entry of a request from the solver's thread.


def run_sqp(subspace: Subspace, start: Start) -> Search[None]:
    """Descend from the subspace's origin. SLSQP sees residuals whose gradients have similar norms."""
    if not subspace.size:
        return
    # Neither scaling suits every problem, so half of the hops use the problem's own.
    is_normalized = start.origin is None or start.seed % 2 == 0
    scales = subspace.span if is_normalized else subspace.units
    step_factor = 1 + start.seed % 1000 / 1e4
    # Its residuals are needed, and a known genome must not be evaluated again.
    origin = subspace.origin + (subspace.low + subspace.span / 2 - subspace.origin) * 1e-9 * step_factor
    origin_row = (yield from subspace.evaluate_points(subspace.clip_point(origin)[None]))[0, VALUE:]
    if len(origin_row) <= FIRST_RESIDUAL - VALUE or not np.isfinite(origin_row[1:]).all():
        return
    # Where the fitness is undefined, it only seeks a feasible point.
    width, is_value_ignored = len(origin_row), not np.isfinite(origin_row[0])
    origin_row[0] = 0.0 if is_value_ignored else origin_row[0]

    def get_rows(outcomes: np.ndarray) -> np.ndarray:
        """Return the value and the residuals of each outcome."""
        rows = join_outcomes([outcomes, np.empty((0, VALUE + width))])[:, VALUE : VALUE + width]
        rows[:, 0] = 0.0 if is_value_ignored else rows[:, 0]
        return rows

    def evaluate_jacobian(point: np.ndarray, row: np.ndarray) -> Search[np.ndarray]:
        steps = compute_steps(subspace, point, step_factor * FORWARD_STEP)
        outcomes, steps = yield from evaluate_forward_steps(subspace, point, steps)
        jacobian = (get_rows(outcomes) - row).T * (scales / steps)
        return np.where(np.isfinite(jacobian), jacobian, 0.0)

    jacobian = yield from evaluate_jacobian(origin, origin_row)
    norms = abs(jacobian).max(axis=1)
    norms = np.where(norms > 0, norms, 1.0)
    norms[0] = norms[0] if is_normalized else 1.0
    offsets = np.concatenate([origin_row[:1], -_MARGIN * norms[1:]])
    bounds = np.column_stack([subspace.low - origin, subspace.high - origin]) / scales[:, None]
    solver = SuspendedSolver(
        functools.partial(_solve_scaled_problem, bounds, _MIN_ITERATION_LIMIT + _ITERATIONS_PER_GENE * subspace.size)
    )
    point, row, jacobian_point = origin, origin_row, origin
    history: list[tuple[float, float]] = []
    with contextlib.closing(solver):
        while (request := solver.points) is not None and np.isfinite(request).all():
            requested_point = subspace.clip_point(origin + scales * request[1:])
            if not np.array_equal(requested_point, point):
                point = requested_point
                row = get_rows((yield from subspace.evaluate_points(point[None])))[0]
            if request[0] == _POINT:
                response = np.where(np.isfinite(row), (row - offsets) / norms, _FAILURE_VALUE)
            else:
                if point is not jacobian_point:
                    history.append((row[0], np.maximum(row[1:] / norms[1:], 0).sum()))
                    if _is_stalled(history, start.rival_value):
                        return
                    jacobian_point, jacobian = point, (yield from evaluate_jacobian(point, row))
                response = jacobian / norms[:, None]
            with limit_blas_threads():
                solver.send_values(response)


def _is_stalled(history: list[tuple[float, float]], rival_value: float) -> bool:
    """Whether the last values and violations stay infeasible, or converge far above `rival_value`."""
    if len(history) < _PROGRESS_WINDOW:
        return False
    values, violations = np.array(history[-_PROGRESS_WINDOW:]).T
    if violations.min() > _NEGLIGIBLE_VIOLATION:
        is_promising = values.max() < rival_value < np.inf  # At a discontinuity, feasibility comes slowly.
        return not is_promising and bool(np.ptp(violations) < _MIN_VIOLATION_PROGRESS * violations.min())
    return bool(_HOPELESS_GAP_RATIO * np.ptp(values) < values.min() - rival_value)


def _solve_scaled_problem(bounds: np.ndarray, max_iteration_count: int, evaluate: Evaluate) -> None:
    """SLSQP asks for the value and the residuals in separate calls, which share one request."""

    @functools.lru_cache(maxsize=2)
    def request_rows(request_type: float, point: bytes) -> np.ndarray:
        return evaluate(np.concatenate([[request_type], np.frombuffer(point)]))

    minimize(
        lambda point: request_rows(_POINT, point.tobytes())[0],
        np.zeros(len(bounds)),
        jac=lambda point: request_rows(_JACOBIAN, point.tobytes())[0].copy(),
        method="SLSQP",
        bounds=bounds,
        constraints={
            "type": "ineq",
            "fun": lambda point: -request_rows(_POINT, point.tobytes())[1:],
            "jac": lambda point: -request_rows(_JACOBIAN, point.tobytes())[1:],
        },
        options={"ftol": _TOLERANCE, "maxiter": max_iteration_count},
    )
