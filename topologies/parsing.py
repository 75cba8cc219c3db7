"""Conversion of a topology name, signed offsets or a networkx graph to a directed graph of demes."""

from __future__ import annotations

import re
from collections.abc import Callable

import networkx as nx

from topologies import neighbours
from topologies.graphs import create_graph, isolated
from topologies.validation import check_integer

_DEFINITION_BY_NAME: dict[str, Callable[[int], neighbours.Neighbours]] = {
    "ring": neighbours.define_ring,
    "full": neighbours.define_full,
    "isolated": neighbours.define_isolated,
    "torus": neighbours.define_torus,
    "hypercube": neighbours.define_hypercube,
}
NAMES = tuple(_DEFINITION_BY_NAME)
_OFFSET_PATTERN = r"[+-][0-9]+"


def build(topology: str | nx.Graph, demes: int) -> nx.DiGraph:
    """The directed graph on 0..demes-1 that `topology` describes.

    Parameters
    ----------
    topology
        Signed offsets such as "+1+2" or "+1-3", one of `NAMES`, or a networkx graph (see `from_graph`).
    demes
        The number of demes.

    Examples
    --------
    >>> list(build("+1", 3).edges)
    [(0, 1), (1, 2), (2, 0)]
    """
    demes = check_integer("demes", demes, 1)
    if isinstance(topology, nx.Graph):
        if len(topology) != demes:
            raise ValueError(f"topology has {len(topology)} nodes but demes={demes}. Give the graph one node per deme.")
        return from_graph(topology)
    return create_graph(demes, parse_topology(topology, demes))


def parse_topology(topology: str, demes: int) -> neighbours.Neighbours:
    """Return the neighbour function of a name or of signed offsets. All demes then have the same degree."""
    if isinstance(topology, str) and topology in _DEFINITION_BY_NAME:
        return _DEFINITION_BY_NAME[topology](demes)
    if isinstance(topology, str) and re.fullmatch(rf"\s*({_OFFSET_PATTERN}\s*)+", topology):
        try:
            return neighbours.define_offsets(demes, map(int, re.findall(_OFFSET_PATTERN, topology)))
        except ValueError as error:
            raise ValueError(f"topology={topology!r}: {error}") from None
    raise ValueError(
        f"topology={topology!r} is not known. Use signed offsets such as '+1+2', a networkx graph, "
        f"or one of {', '.join(map(repr, NAMES))}."
    )


def from_graph(graph: nx.Graph) -> nx.DiGraph:
    """A copy of any networkx graph as a topology, without its attributes.

    An undirected edge carries migrants both ways, and parallel edges count once. Nodes labelled
    0..n-1 keep their labels; any others are numbered in iteration order.

    Examples
    --------
    >>> list(from_graph(nx.Graph([("a", "b")])).edges)
    [(0, 1), (1, 0)]
    """
    for node in nx.nodes_with_selfloops(graph):
        raise ValueError(f"topology has a self-loop at node {node!r}. Remove that edge.")
    indices = range(len(graph))
    index_by_node = dict(zip(indices if set(graph) == set(indices) else graph, indices, strict=True))
    topology = isolated(len(graph))
    # Sorted, so that migration does not depend on the order in which the edges were added.
    topology.add_edges_from(sorted((index_by_node[u], index_by_node[v]) for u in graph for v in graph.adj[u]))
    return topology
