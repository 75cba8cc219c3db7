"""Transformations of values and violations into well-scaled regression targets."""

from __future__ import annotations

import numpy as np

# Box-Cox transformations of (value - minimum) / scale: the exponent, and the scale as a multiple of the median.
# benchmarks/costly.py checks them and _IDENTITY_LOG_PRIOR.
_EXPONENTS, _SCALES = np.array(
    [(1, 1), (2, 1), (2, 0.2), (0.5, 1), (0.5, 0.1), (1e-6, 2), (1e-6, 0.5), (1e-6, 0.1), (-0.5, 0.5), (-1, 0.2)]
).T[:, :, None]
_IDENTITY_LOG_PRIOR = 0.2  # For each point. It favours the first transformation, which keeps a quadratic quadratic.
_MAX_RATIO = 1e12
_MAX_VIOLATION_RATIO = 100.0
_MIN_PENALTY_RATIO = 100.0


def compute_median(values: np.ndarray) -> float:
    """Return the lower median, which is faster than `np.median` and cannot overflow."""
    return float(np.sort(values)[(len(values) - 1) // 2])


def find_penalties(values: np.ndarray) -> np.ndarray:
    """Return the mask of infinite values, and of a repeated maximum that lies far above all the other values."""
    is_infinite = values == np.inf
    finite = values[~is_infinite]
    maximum = float(finite.max(initial=-np.inf))
    others = finite[finite < maximum]
    if 1 < len(others) < len(finite) - 1:
        low, high = float(others.min()), float(others.max())
        if maximum - low > _MIN_PENALTY_RATIO * (high - low) > 0:
            return values >= maximum
    return is_infinite


def warp_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each transformation of the finite `values` with unit variance, and its log prior plus log Jacobian."""
    excesses = values - values.min()
    positive = np.sort(excesses[excesses > 0])
    if not len(positive):
        return excesses[None], np.zeros(1)
    limit = float(positive[len(positive) // 4]) * _MAX_RATIO
    median = positive[(np.searchsorted(positive, limit, "right") - 1) // 2]
    logarithms = np.log1p(np.minimum(excesses, limit) / median / _SCALES)
    rows = np.expm1(_EXPONENTS * logarithms) / _EXPONENTS
    deviations = rows.std(axis=1, keepdims=True)
    log_priors = ((_EXPONENTS - 1) * logarithms - np.log(deviations * _SCALES)).sum(axis=1)
    log_priors[0] += _IDENTITY_LOG_PRIOR * len(values)
    return rows / deviations, log_priors


def scale_violations(violations: np.ndarray) -> np.ndarray:
    """Divide `violations` by their median. One that is 0 or infinite, as for a failure, is unknown and becomes 1."""
    is_known = (violations > 0) & (violations < np.inf)
    median = compute_median(violations[is_known]) if is_known.any() else 1.0
    return np.where(is_known, np.minimum(violations, median * _MAX_VIOLATION_RATIO), median) / median
