"""Plotting helpers. Figures are drawn from the rows of their tables, so both show the same data."""

from __future__ import annotations

import math
from typing import Any

Rows = list[dict[str, Any]]


def get_column(rows: Rows, name: str, **filters: Any) -> list[Any]:
    """Return the column `name` of the rows that match `filters`, with NaN for a missing value."""
    return [row.get(name, math.nan) for row in rows if filters.items() <= row.items()]


def plot_comparison(axes: Any, rows: Rows, x: str, predicted: str, simulated: str, label: str, **filters: Any) -> Any:
    """Draw theory as a line and simulation as dots, and return their colour."""
    (line,) = axes.plot(get_column(rows, x, **filters), get_column(rows, predicted, **filters), label=label)
    axes.plot(
        get_column(rows, x, **filters),
        get_column(rows, simulated, **filters),
        "o",
        color=line.get_color(),
        markersize=4,
    )
    return line.get_color()
