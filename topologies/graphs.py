"""The standard graphs. All are regular: every deme sends to as many demes as it receives from."""

from __future__ import annotations

from collections.abc import Iterable

import networkx as nx

from topologies import neighbours
from topologies.validation import check_integer


def create_graph(demes: int, targets: neighbours.Neighbours) -> nx.DiGraph:
    """Return the graph with an edge from each deme to each of `targets(deme)`, without self-loops."""
    graph = nx.DiGraph()
    graph.add_nodes_from(range(check_integer("demes", demes, 1)))
    graph.add_edges_from((u, v) for u in range(demes) for v in targets(u) if v != u)
    return graph


def offsets(demes: int, steps: Iterable[int]) -> nx.DiGraph:
    """Deme i sends to i + step (mod demes) for each step. It is connected if gcd(demes, *steps) is 1.

    Examples
    --------
    >>> list(offsets(8, [2, 3]).successors(6))
    [0, 1]
    """
    return create_graph(demes, neighbours.define_offsets(demes, steps))


def regular(demes: int, degree: int) -> nx.DiGraph:
    """The graph +1+2...+degree, which exists for every degree below `demes`.

    Examples
    --------
    >>> list(regular(5, 3).successors(3))
    [4, 0, 1]
    """
    return create_graph(demes, neighbours.define_regular(demes, degree))


def ring(demes: int) -> nx.DiGraph:
    """The two-way ring, +1-1.

    Examples
    --------
    >>> list(ring(2).edges)
    [(0, 1), (1, 0)]
    """
    return create_graph(demes, neighbours.define_ring(demes))


def one_way_ring(demes: int) -> nx.DiGraph:
    """The ring +1."""
    return create_graph(demes, lambda deme: [(deme + 1) % demes])


def full(demes: int) -> nx.DiGraph:
    """Every deme sends to every other."""
    return create_graph(demes, neighbours.define_full(demes))


def isolated(demes: int) -> nx.DiGraph:
    """No migration."""
    return create_graph(demes, neighbours.define_isolated(demes))


def torus(demes: int, rows: int | None = None) -> nx.DiGraph:
    """A grid with periodic boundaries, in row-major order; each deme sends up, down, left and right.

    Without `rows` the grid is as square as `demes` allows, so a prime number of demes makes a ring.

    Examples
    --------
    >>> list(torus(12).successors(0))
    [8, 4, 3, 1]
    """
    return create_graph(demes, neighbours.define_torus(demes, rows))


def hypercube(demes: int) -> nx.DiGraph:
    """Demes whose indices differ in one bit exchange migrants. `demes` is a power of two.

    Examples
    --------
    >>> list(hypercube(8).successors(5))
    [4, 7, 1]
    """
    return create_graph(demes, neighbours.define_hypercube(demes))
