"""One self-contained HTML page on a result."""

from __future__ import annotations

import base64
import io
from collections import defaultdict
from importlib import resources
from typing import Any

import numpy as np

from raypga.errors import UsageError
from raypga.formatting import format_value
from raypga.reporting.plots import draw_panel, get_applicable_kinds
from raypga.reporting.result import Result

_MAX_ERROR_COUNT = 50


def render_report(result: Result) -> str:
    try:
        import jinja2
    except ImportError:
        raise UsageError(
            "The report needs Jinja2 and matplotlib. Install them with: pip install jinja2 matplotlib"
        ) from None
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    plots = {kind: _encode_plot(result, kind) for kind in get_applicable_kinds(result)}
    errors = _group_failures(result)
    values = {"result": result, "plots": plots, "errors": errors[:_MAX_ERROR_COUNT], "error_count": len(errors)}
    return jinja2.Environment(autoescape=True).from_string(source).render(values)


def _encode_plot(result: Result, kind: str) -> str:
    image = io.BytesIO()
    draw_panel(result, kind).savefig(image, format="png", dpi=150)
    return base64.b64encode(image.getvalue()).decode()


def _group_failures(result: Result) -> list[dict[str, Any]]:
    """Return each distinct error with its count and its first x, from the most frequent on."""
    if not (result._record and result.evaluations):
        return []
    rows_by_error = defaultdict(list)
    for row in np.flatnonzero(result.evaluations["status"] == "failed"):
        rows_by_error[result.evaluations["error"][row] or "The value or a constraint was NaN."].append(row)
    xs = result._record.rows["xs"]
    groups = sorted(rows_by_error.items(), key=lambda item: -len(item[1]))
    return [{"text": text, "count": len(rows), "x": format_value(xs[rows[0]])} for text, rows in groups]
