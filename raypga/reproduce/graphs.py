"""Figures 6 and 8 of Cantú-Paz and Goldberg: topologies, and the demes reachable after each migration."""

from __future__ import annotations

from typing import Any

import networkx as nx
from matplotlib.figure import Figure

import topologies
from raypga import theory
from raypga.reproduce.drawing import Rows
from raypga.reproduce.quality import DEGREE_TWO_TOPOLOGIES

_NODE_STYLE: dict[str, Any] = {"node_size": 330, "edgecolors": "black", "font_size": 9}


def plot_fig6(figure: Figure, run_count: int) -> Rows:
    rows = []
    for axes, topology in zip(figure.subplots(1, 3), DEGREE_TWO_TOPOLOGIES, strict=True):
        graph = topologies.build(topology, 8)
        nx.draw_networkx(graph, nx.circular_layout(graph), ax=axes, node_color="white", **_NODE_STYLE)
        axes.set(title=topology, aspect="equal", frame_on=False)
        rows += [{"topology": topology, "sender": u, "receiver": v} for u, v in graph.edges]
    figure.suptitle("Figure 6: three topologies of degree 2 on 8 demes")
    return rows


def plot_fig8(figure: Figure, run_count: int) -> Rows:
    demes, epochs, rows = 16, 5, []
    for axes, topology in zip(figure.subplots(1, 2), DEGREE_TWO_TOPOLOGIES[:2], strict=True):
        graph = topologies.build(topology, demes)
        sizes = [len(topologies.extended_neighbourhood(graph, 0, epoch)) for epoch in range(1, epochs + 1)]
        _draw_tree(axes, graph, epochs)
        axes.set(title=f"{topology} reaches {', '.join(map(str, sizes))} demes", frame_on=False)
        rows += [
            {
                "topology": topology,
                "epoch": epoch,
                "demes_by_formula": theory.neighbourhood_size(demes=demes, degree=2, epochs=epoch),
                "demes_counted": size,
            }
            for epoch, size in enumerate(sizes, 1)
        ]
    figure.suptitle(f"Figure 8: one level for each migration, on {demes} demes. Black: reached for the first time")
    return rows


def _draw_tree(axes: Any, graph: nx.DiGraph, epochs: int) -> None:
    """Draw the tree of paths from deme 0. Each node is a path; only the first path to a deme is expanded."""
    first_paths: dict[int, tuple[int, ...]] = {0: (0,)}
    tree, level, positions = nx.DiGraph(), [first_paths[0]], {first_paths[0]: (0.0, 0)}
    for depth in range(1, epochs):
        level = [(*path, deme) for path in level if first_paths[path[-1]] == path for deme in graph[path[-1]]]
        for index, path in enumerate(level):
            first_paths.setdefault(path[-1], path)
            tree.add_edge(path[:-1], path)
            positions[path] = (index - (len(level) - 1) / 2, -depth)
    is_first_by_path = {path: first_paths[path[-1]] == path for path in tree}
    nx.draw_networkx(
        tree,
        positions,
        ax=axes,
        labels={path: path[-1] for path in tree},
        node_color=["black" if is_first else "white" for is_first in is_first_by_path.values()],
        font_color={path: "white" if is_first else "black" for path, is_first in is_first_by_path.items()},
        **_NODE_STYLE,
    )
