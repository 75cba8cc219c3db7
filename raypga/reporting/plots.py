"""Plot a result with matplotlib."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from raypga.errors import UsageError
from raypga.formatting import format_count, format_duration
from raypga.reporting.evaluation_plots import BLUE, ORANGE, draw_importance, draw_timeline, draw_variables, has_rows
from raypga.validation import check_choice

if TYPE_CHECKING:
    from raypga.reporting.result import Result

_PANEL_INCHES = (5.2, 4.0)
_GREY = "#c8c8c8"
_MAX_ARROWS = 300  # More edges are drawn as plain lines, which is much faster.
_MAX_LABELS = 40


def create_figure(is_managed: bool = False, **options: Any) -> Any:
    """Create a figure. If `is_managed`, it is registered with pyplot, which can show it."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("Plots need matplotlib. Install it with: pip install matplotlib") from None
    options.setdefault("layout", "constrained")
    if not is_managed:
        return Figure(**options)
    from matplotlib import pyplot

    return pyplot.figure(**options)


def plot_result(result: Result, *kinds: str, path: Any = None, ax: Any = None) -> Any:
    """Draw a result and return the figure.

    Parameters
    ----------
    kinds
        Any of "convergence", "time", "topology", "diversity", "front", "tour", "grid", "timeline", "variables" and
        "importance". Default: all that apply.
    path
        Save the figure here, in the format of its suffix. Without it, pyplot holds the figure.
    ax
        Draw one kind on these axes.
    """
    for kind in kinds:
        check_choice("kind", kind, _PANELS)
        if not _PANELS[kind].is_applicable(result):
            raise UsageError(
                f"The {kind} plot needs {_PANELS[kind].requirement}. Use {', '.join(get_applicable_kinds(result))}."
            )
    if ax is not None:
        if len(kinds) != 1:
            raise UsageError(f'ax takes one kind, not {len(kinds)}. Name it, as in plot("time", ax=ax).')
        figure = ax.get_figure(root=True)
        _PANELS[kinds[0]].draw(ax, result)
    else:
        figure = _draw_panels(
            result, list(dict.fromkeys(kinds)) or get_applicable_kinds(result), is_managed=path is None
        )
    if path is not None:
        _save_figure(figure, path)
    return figure


def get_applicable_kinds(result: Result) -> list[str]:
    return [kind for kind, panel in _PANELS.items() if panel.is_applicable(result)]


def _draw_panels(result: Result, kinds: list[str], is_managed: bool) -> Any:
    column_count = len(kinds) if len(kinds) <= 3 else math.ceil(len(kinds) / 2)
    row_count = math.ceil(len(kinds) / column_count)
    figure = create_figure(is_managed, figsize=(column_count * _PANEL_INCHES[0], row_count * _PANEL_INCHES[1]))
    value = f"a front of {len(result.fun):,}" if np.ndim(result.fun) else f"{result.fun:.10g}"
    title = f"{result.problem}: {value} after {format_count(result.nfev, 'evaluation')}"
    figure.suptitle(title + ", not feasible" * (not result.feasible), parse_math=False)
    for index, kind in enumerate(kinds, 1):
        _add_panel(figure, (row_count, column_count, index), result, kind)
    return figure


def draw_panel(result: Result, kind: str) -> Any:
    """Return a figure of one kind, without a heading."""
    figure = create_figure(figsize=_PANEL_INCHES)
    _add_panel(figure, (1, 1, 1), result, kind)
    return figure


def _add_panel(figure: Any, position: tuple[int, int, int], result: Result, kind: str) -> None:
    ax = figure.add_subplot(*position, projection="3d" if kind == "front" and result.fun.shape[1] == 3 else None)
    ax.spines[["top", "right"]].set_visible(False)
    _PANELS[kind].draw(ax, result)


def _save_figure(figure: Any, path: Any) -> None:
    suffix, supported_formats = Path(path).suffix[1:].lower(), figure.canvas.get_supported_filetypes()
    if suffix not in supported_formats:
        raise UsageError(f"{os.fspath(path)} does not name an image format. End it in .png, .svg or .pdf.")
    figure.savefig(path, dpi=130)


def _draw_deme_lines(ax: Any, result: Result, values: np.ndarray, **style: Any) -> Any:
    """Draw a column for each deme, with a gap between rounds, since each starts with new demes."""
    round_starts = np.flatnonzero(np.diff(result.history["round"])) + 1
    evaluations = np.insert(result.history["evaluations"].astype(float), round_starts, np.nan)
    return ax.plot(evaluations, np.insert(values, round_starts, np.nan, axis=0), lw=0.9, alpha=0.7, **style)


def _draw_diversity(ax: Any, result: Result) -> None:
    _draw_deme_lines(ax, result, result.deme_diversity_history)
    ax.set(title="Diversity of each deme", xlabel="evaluations", ylabel="mean distance between individuals")
    ax.set_ylim(bottom=0)
    ax.ticklabel_format(axis="x", scilimits=(-3, 5))


def _draw_convergence(ax: Any, result: Result) -> None:
    history, is_multiobjective = result.history, bool(np.ndim(result.fun))
    evaluations, best = history["evaluations"], history["hypervolume" if is_multiobjective else "best"]
    round_starts = np.flatnonzero(np.diff(history["round"])) + 1
    plotted_values = [best]
    if not is_multiobjective and result.deme_history.size:
        lines = _draw_deme_lines(ax, result, result.deme_history, drawstyle="steps-post")
        lines[0].set_label("each deme's best")
        plotted_values.append(result.deme_history.ravel())
    feasible = history.get("violation", np.zeros(len(best))) == 0
    style = {"color": "black", "drawstyle": "steps-post", "marker": "." if len(best) < 20 else None}
    if not feasible.all():
        ax.plot(evaluations, best, ls=":", label="not yet feasible", **style)
    if feasible.any():
        ax.plot(evaluations[feasible], best[feasible], lw=1.8, label="overall best", **style)
    if len(round_starts):
        edges = evaluations[round_starts - 1]
        ax.vlines(edges, 0, 1, _GREY, lw=0.6, transform=ax.get_xaxis_transform(), zorder=0, label="new round")
    if evaluations[-1] > 30 * evaluations[0]:
        ax.set_xscale("log")
    values = np.concatenate(plotted_values)
    values = values[np.isfinite(values)]
    if (
        len(positive_values := values[values > 0])
        and values.min() >= 0
        and positive_values.max() > 300 * positive_values.min()
    ):
        ax.set_yscale("log")  # An exact zero is drawn below the axis range.
    ax.set(title="Convergence", xlabel="evaluations", ylabel="hypervolume" if is_multiobjective else "value")
    ax.legend(frameon=False, fontsize="small")


def _draw_time(ax: Any, result: Result) -> None:
    history, timings = result.history, result.timings
    names = ("computation", "communication and idle time")
    seconds = [np.append(0, history[column]) for column in ("compute", "communication")]
    labels = [f"{name}, {format_duration(values[-1])}" for name, values in zip(names, seconds, strict=True)]
    ax.stackplot(np.append(0, history["evaluations"]), seconds, labels=labels, colors=(BLUE, ORANGE))
    ax.set(title="Computation and communication", xlabel="evaluations", ylabel="seconds so far")
    ax.ticklabel_format(axis="x", scilimits=(-3, 5))
    ax.margins(x=0, y=0.25)  # Space for the legend.
    note = f"after {format_duration(timings.startup)} of start-up"
    note += "" if np.isnan(result.utilization) else f"; utilization {result.utilization:.0%}"
    ax.legend(frameon=False, fontsize="small", loc="upper left", title=note, title_fontsize="small")


def _draw_topology(ax: Any, result: Result) -> None:
    import networkx as nx

    model = result.plan.model
    graph = model.create_graph()
    is_circular = isinstance(model.topology, str) and model.topology not in ("torus", "hypercube")
    is_circular = is_circular or model.topology is None or len(graph) > 300
    positions = nx.circular_layout(graph) if is_circular else nx.kamada_kawai_layout(graph.to_undirected())
    size = min(350, 9000 / len(graph))
    if graph.number_of_edges() <= _MAX_ARROWS:
        style = {"connectionstyle": "arc3,rad=0.12", "node_size": size, "arrowsize": 9}
    else:
        style = {"arrows": False, "alpha": 0.3}
    nx.draw_networkx_edges(graph, positions, ax=ax, edge_color="grey", width=0.8, **style)
    nx.draw_networkx_nodes(graph, positions, ax=ax, node_size=size, node_color=BLUE)
    if len(graph) <= _MAX_LABELS:
        nx.draw_networkx_labels(graph, positions, ax=ax, font_color="white", font_size=8)
    sizes = " to ".join(f"{size:,}" for size in sorted({min(model.deme_sizes), max(model.deme_sizes)}))
    title = f"{format_count(len(graph), 'deme')} of {sizes}, degree {model.in_degree}"
    ax.set(title=title, aspect="equal")
    ax.set_axis_off()


def _draw_front(ax: Any, result: Result) -> None:
    points = result.fun[np.isfinite(result.fun).all(axis=1)]
    names = [f"objective {number + 1}" for number in range(points.shape[1])]
    ax.set_title("Pareto front")
    if len(names) == 2 or (len(names) == 3 and ax.name == "3d"):
        ax.scatter(*points.T, s=10, color=BLUE)
        ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=False)))
        if ax.name == "3d":
            ax.view_init(25, 45)
            ax.locator_params(nbins=4)
            ax.set_box_aspect(None, zoom=0.88)
        return
    low, high = points.min(axis=0), points.max(axis=0)
    ax.plot(((points - low) / np.where(high > low, high - low, 1)).T, color=BLUE, lw=0.6, alpha=0.3)
    ax.set(xticks=range(len(names)), xticklabels=range(1, len(names) + 1), xlabel="objective", yticks=[])
    ax.margins(y=0.1)
    ax.spines["left"].set_visible(False)
    for index, (min_value, max_value) in enumerate(zip(low, high, strict=True)):
        ax.text(index, -0.02, f"{min_value:.3g}", ha="center", va="top", fontsize="small")
        ax.text(index, 1.02, f"{max_value:.3g}", ha="center", va="bottom", fontsize="small")


def _draw_tour(ax: Any, result: Result) -> None:
    assert result.coordinates is not None
    path = result.coordinates[np.append(result.x, result.x[0])]
    scale = min(1.0, math.sqrt(300 / len(path)))
    ax.plot(*path.T, "-o", color=BLUE, lw=max(0.2, 1.2 * scale), ms=3.5 * scale, mfc="black", mew=0)
    ax.set_title(f"Tour of {len(result.x):,} cities")
    ax.set_aspect("equal", adjustable="datalim")


def _draw_grid(ax: Any, result: Result) -> None:
    row_count, column_count = result.plan.model.shape
    values = np.concatenate(result.population_values).reshape(row_count, column_count)
    colours = "viridis" if result.sense == "max" else "viridis_r"  # Bright is good.
    image = ax.imshow(np.ma.masked_invalid(values), cmap=colours, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="value")
    ax.set(title=f"Last generation, {row_count:,} x {column_count:,} cells", xticks=[], yticks=[])


def _has_model_attribute(result: Result, attribute: str) -> bool:
    return bool(result.plan.rounds) and hasattr(result.plan.model, attribute)


class _Panel(NamedTuple):
    draw: Callable[[Any, Result], None]
    is_applicable: Callable[[Result], bool]
    requirement: str


_PANELS = {
    "convergence": _Panel(_draw_convergence, lambda result: bool(result.history), "a history"),
    "time": _Panel(_draw_time, lambda result: bool(result.history), "a history"),
    "topology": _Panel(
        _draw_topology,
        lambda result: _has_model_attribute(result, "create_graph") and result.plan.model.demes > 1,
        "a run of Islands with several demes",
    ),
    "diversity": _Panel(
        _draw_diversity,
        lambda result: bool(np.isfinite(result.deme_diversity_history[:, 1:]).any()),
        "a run with several demes",
    ),
    "front": _Panel(_draw_front, lambda result: bool(np.ndim(result.fun)), "several objectives"),
    "tour": _Panel(
        _draw_tour,
        lambda result: getattr(result.coordinates, "shape", None) == (np.size(result.x), 2),
        "a tour of cities with coordinates",
    ),
    "grid": _Panel(
        _draw_grid,
        lambda result: _has_model_attribute(result, "shape") and len(result.population_values) > 0,
        "a finished run of Cellular",
    ),
    "timeline": _Panel(draw_timeline, lambda result: has_rows(result, "initial"), "a record of evaluations"),
    "variables": _Panel(draw_variables, lambda result: has_rows(result, "failed"), "a record of evaluations"),
    "importance": _Panel(draw_importance, lambda result: has_rows(result, "failed"), "a record of evaluations"),
}
