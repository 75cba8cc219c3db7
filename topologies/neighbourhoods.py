"""The demes from which genes can reach a deme by a given epoch."""

from __future__ import annotations

from itertools import islice

import networkx as nx

from topologies.validation import check_integer


def neighbourhood_levels(graph: nx.Graph, deme: int, epochs: int) -> list[set[int]]:
    """For each epoch, the demes whose genes can first be in `deme` then. Level 0 is the deme itself.

    Examples
    --------
    >>> from topologies import regular
    >>> [sorted(level) for level in neighbourhood_levels(regular(4, 2), 0, epochs=4)]
    [[0], [2, 3], [1], []]
    """
    epochs = check_integer("epochs", epochs, 1)
    if deme not in graph:
        raise ValueError(f"deme={deme!r} is not in the graph. Use one of its {len(graph)} nodes.")
    reversed_graph = graph.reverse(copy=False) if graph.is_directed() else graph
    levels = [set(level) for level in islice(nx.bfs_layers(reversed_graph, [deme]), epochs)]
    return levels + [set() for _ in range(epochs - len(levels))]


def extended_neighbourhood(graph: nx.Graph, deme: int, epochs: int) -> nx.Graph:
    """The subgraph of demes with a path of at most `epochs` - 1 edges to `deme`, itself included.

    Its size is r_tau of Cantú-Paz and Goldberg (1999). They allow paths of `epochs` edges, but the
    first epoch has no migration before it, and their formulas count as here.

    Examples
    --------
    >>> from topologies import build
    >>> [len(extended_neighbourhood(build("+2+3", 16), 0, epochs)) for epochs in (1, 2, 3, 4)]
    [1, 3, 6, 9]
    """
    return graph.subgraph(set().union(*neighbourhood_levels(graph, deme, epochs))).copy()
