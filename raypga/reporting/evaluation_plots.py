"""The plots of a result's record: the workers' timeline, the value against each variable, and their importance."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial.legendre import legvander

if TYPE_CHECKING:
    from raypga.reporting.result import Result

BLUE, ORANGE = "#2a6fb0", "#e8923a"
_MAX_WORKER_LABELS = 20
_MAX_SCATTERED_VARIABLES = 6
_MAX_RANKED_VARIABLES = 15
_MAX_POINTS = 5000
_MAX_FITTED_VARIABLES, _MAX_CATEGORIES, _DEGREE, _RIDGE_PENALTY = 300, 12, 3, 0.3
_MAX_LABEL_LENGTH = 24


def draw_timeline(ax: Any, result: Result) -> None:
    columns = _select_rows(result, lambda status: status != "initial")
    names, lanes = np.unique(columns["worker"].astype(str), return_inverse=True)
    starts, is_failed = columns["start_seconds"], columns["status"] == "failed"
    ends = starts + columns["duration_seconds"]
    colors = np.where(is_failed, ORANGE, np.where(np.arange(len(starts)) % 2, BLUE, "#6fa3d4"))
    ax.hlines(lanes + 1, starts, ends, colors=colors, lw=min(12, 150 / len(names)), rasterized=True)
    ax.set(xlabel="seconds", ylabel="worker", ylim=(0.4, len(names) + 0.6))
    ax.set_title("Evaluations" + ", with the failed ones in orange" * bool(is_failed.any()))
    if len(names) <= _MAX_WORKER_LABELS:
        ax.set_yticks(range(1, len(names) + 1))


def draw_variables(ax: Any, result: Result) -> None:
    """Draw the most important variables. Later evaluations are darker."""
    columns = _select_rows(result, lambda status: status != "failed")
    value_name, names = _get_value_name(columns), list(compute_importances(columns))[:_MAX_SCATTERED_VARIABLES]
    rows = np.unique(np.linspace(0, len(columns["status"]) - 1, _MAX_POINTS).astype(int))
    column_count = min(3, len(names))
    grid = ax.get_subplotspec().subgridspec(math.ceil(len(names) / column_count), column_count)
    ax.set_axis_off()
    values = columns[value_name][rows]
    for index, name in enumerate(names):
        panel, column = ax.figure.add_subplot(grid[index]), columns[name][rows]
        labels, column = (
            (None, column) if _is_numeric(column) else np.unique(_convert_to_text(column), return_inverse=True)
        )
        panel.scatter(column, values, s=6, c=rows, cmap="Blues", vmin=-0.4 * rows[-1] - 1, rasterized=True)
        if labels is not None:
            panel.set_xticks(range(len(labels)), map(_shorten_label, labels), parse_math=False, rotation=30, ha="right")
        elif _spans_decades(column):
            panel.set_xscale("log")
        panel.set_yscale("log" if _spans_decades(values) else "linear")
        panel.set_xlabel(_shorten_label(name), parse_math=False, fontsize="small")
        panel.set_ylabel("" if index % column_count else value_name, fontsize="small")
        panel.tick_params(labelsize="x-small", labelleft=index % column_count == 0)


def draw_importance(ax: Any, result: Result) -> None:
    importances = compute_importances(_select_rows(result, lambda status: status != "failed"))
    names = list(importances)[:_MAX_RANKED_VARIABLES][::-1]
    ax.barh(range(len(names)), [importances[name] for name in names], color=BLUE)
    ax.set_yticks(range(len(names)), map(_shorten_label, names), parse_math=False)
    ax.set(title="Importance", xlabel="share of the variance of an additive model", xlim=(0, 1))


def compute_importances(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return each variable's share of an additive model's variance over its whole range, from the largest on.

    The effects are fitted jointly, since a search moves all variables toward the optimum together.
    """
    value_name = _get_value_name(columns)
    names, values = list(itertools.takewhile(value_name.__ne__, columns))[:_MAX_FITTED_VARIABLES], columns[value_name]
    rows = np.flatnonzero(np.isfinite(values))
    if not len(rows):
        return dict.fromkeys(names, 0.0)
    rows = rows[np.unique(np.geomspace(1, len(rows), _MAX_POINTS).astype(int) - 1)]  # Early ones cover more space.
    values = values[rows].clip(*np.quantile(values[rows], [0.005, 0.995]))
    values = values / (abs(values).max() or 1.0)
    bases = [_expand_basis(columns[name][rows]) for name in names]
    features = np.hstack([observed - observed.mean(axis=0) for observed, _ in bases])
    gram = features.T @ features + _RIDGE_PENALTY * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, features.T @ (values - values.mean()))
    ends = np.cumsum([uniform.shape[1] for _, uniform in bases])
    variances = np.array(
        [(uniform @ weights[end - uniform.shape[1] : end]).var() for (_, uniform), end in zip(bases, ends, strict=True)]
    )
    shares = zip(names, (variances / (variances.sum() or 1.0)).tolist(), strict=True)
    return dict(sorted(shares, key=lambda item: -item[1]))


def _expand_basis(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a variable's features at its observed values, and at values that cover its range evenly."""
    if not _is_numeric(column) or not np.isfinite(column).any():
        labels, indices = np.unique(_convert_to_text(column), return_inverse=True)
        indicators = np.eye(len(labels), min(len(labels), _MAX_CATEGORIES))
        return indicators[indices], indicators
    column = np.log(column) if _spans_decades(column) else column.astype(float)
    low, high = np.nanmin(column), np.nanmax(column)
    points = np.nan_to_num(2 * (column - low) / ((high - low) or 1.0) - 1)  # An inactive variable counts as central.
    is_discrete = len(distinct := np.unique(points)) <= _MAX_CATEGORIES
    observed, uniform = (
        legvander(item, _DEGREE)[:, 1:] for item in (points, distinct if is_discrete else np.linspace(-1, 1))
    )
    return observed, uniform


def has_rows(result: Result, excluded_status: str) -> bool:
    return result.evaluations is not None and bool((result.evaluations["status"] != excluded_status).any())


def _select_rows(result: Result, is_selected: Any) -> dict[str, np.ndarray]:
    assert result.evaluations is not None
    mask = is_selected(result.evaluations["status"])
    return {name: column[mask] for name, column in result.evaluations.items()}


def _get_value_name(columns: Mapping[str, np.ndarray]) -> str:
    """Return the column of the first objective, which follows the variables."""
    names = list(columns)
    return next(name for name in names[: names.index("violation")] if re.fullmatch(r"fun(\[0\])?", name))


def _is_numeric(column: np.ndarray) -> bool:
    return column.dtype.kind in "iuf"


def _convert_to_text(column: np.ndarray) -> np.ndarray:
    return np.array(list(map(str, column))) if column.dtype == object else column.astype(str)


def _spans_decades(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return bool(len(values) and values.min() > 0 and values.max() > 300 * values.min())


def _shorten_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 3]}..."
