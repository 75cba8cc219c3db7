"""Convert each supported form of constraint, and compute its violation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.validation import check_choice

EQUALITY_TOLERANCE = 1e-4  # For a constraint of order 1, and relative to the scale of a smaller one.
_LARGE_SCALE_TOLERANCE = 1e-8  # Relative. It exceeds EQUALITY_TOLERANCE only for scales above 1e4.


class Constraint(NamedTuple):
    """A constraint that is satisfied where `low <= function(x) <= high`."""

    function: Callable[..., Any]
    low: Any = None
    high: Any = 0.0
    args: tuple[Any, ...] | None = None  # None: the problem's args, if the function accepts them.
    keep_feasible: np.ndarray | None = None  # For each value, whether the fitness is skipped where it is violated.

    @property
    def has_equality(self) -> bool:
        return self.low is not None and bool((self.low == self.high).any())

    def add_tolerance(self, tolerance: Any) -> Constraint:
        if not self.has_equality:
            return self
        slack = np.where(self.low == self.high, tolerance, 0.0)
        return self._replace(low=self.low - slack, high=self.high + slack)

    def find_skipped_rows(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of values at which `keep_feasible` forbids a call of the fitness."""
        return (self.keep_feasible & ~((self.low <= values) & (values <= self.high))).any(axis=-1)

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row of `values`, by how much it exceeds each finite limit."""
        if self.low is None:
            return values
        low, high = (np.broadcast_to(limit, values.shape[1:]) for limit in (self.low, self.high))
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        return np.hstack([low[has_low] - values[:, has_low], values[:, has_high] - high[has_high]])

    def compute_violations(self, values: np.ndarray) -> np.ndarray:
        """Return the total violation of each row of `values`. NaN propagates."""
        if self.low is None:
            return np.maximum(values, 0.0).sum(axis=1)
        with np.errstate(invalid="ignore"):
            excess = np.maximum(self.low - values, values - self.high)
        return np.where((self.low <= values) & (values <= self.high), 0.0, excess).sum(axis=1)


def convert_constraints(specification: Any) -> list[Constraint]:
    """Convert a function, SciPy's constraint objects and dicts, or a list of those."""
    if specification is None:
        return []
    if isinstance(specification, list | tuple):
        return [constraint for item in specification for constraint in convert_constraints(item)]
    if callable(specification):
        return [Constraint(specification)]
    if isinstance(specification, Mapping) and callable(specification.get("fun")):
        check_choice("constraints: type", specification.get("type"), ["eq", "ineq"])
        return [
            _create_range_constraint(
                specification["fun"],
                0.0,
                0.0 if specification["type"] == "eq" else np.inf,
                tuple(specification.get("args", ())),
            )
        ]
    if hasattr(specification, "lb") and hasattr(specification, "ub"):
        function = specification.A.dot if hasattr(specification, "A") else getattr(specification, "fun", np.asarray)
        constraint = _create_range_constraint(function, specification.lb, specification.ub, ())
        # As in SciPy, the flag has no effect on an equality.
        flags = np.atleast_1d(
            np.asarray(getattr(specification, "keep_feasible", False), bool) & (constraint.low != constraint.high)
        )
        return [constraint._replace(keep_feasible=flags) if flags.any() else constraint]
    raise UsageError(
        f"constraints={specification!r} must be a function whose values are <= 0 where x is feasible, "
        "one of SciPy's constraints, or a list of those."
    )


def _create_range_constraint(function: Callable[..., Any], low: Any, high: Any, args: tuple[Any, ...]) -> Constraint:
    return Constraint(function, np.asarray(low, float), np.asarray(high, float), args)


def compute_equality_tolerance(
    constraint: Constraint, sample_values: list[np.ndarray], origin_values: list[np.ndarray]
) -> list[float]:
    """Return a tolerance for each value, given its values at random genomes and at the one nearest the origin.

    The scale is the typical residual, or the required value if that is smaller. The residual at the origin is the
    constant term of `f(x) - c`, so wide bounds alone do not loosen the tolerance.
    """
    if len({values.shape for values in sample_values + origin_values}) != 1 or not sample_values:
        return [EQUALITY_TOLERANCE]

    def compute_residual(rows: list[np.ndarray]) -> np.ndarray:
        return np.median(abs(np.array(rows) - constraint.low), axis=0)

    def replace_zeros(values: np.ndarray) -> np.ndarray:
        return np.where(values > 0, values, np.inf)

    with np.errstate(invalid="ignore"):
        scale = np.minimum(replace_zeros(compute_residual(sample_values)), replace_zeros(abs(constraint.low)))
        scale = np.where(np.isfinite(scale), scale, 1.0)
        constant_term = replace_zeros(compute_residual(origin_values or sample_values))
    ceiling = np.maximum(EQUALITY_TOLERANCE, _LARGE_SCALE_TOLERANCE * np.minimum(scale, constant_term))
    return np.minimum(EQUALITY_TOLERANCE * scale, ceiling).tolist()  # type: ignore[no-any-return]
