"""Migration graphs on the demes 0..demes-1. An edge (u, v) carries migrants from u to v."""

from topologies.graphs import full, hypercube, isolated, offsets, one_way_ring, regular, ring, torus
from topologies.neighbourhoods import extended_neighbourhood, neighbourhood_levels
from topologies.parsing import NAMES, build, from_graph

__all__ = [
    "NAMES",
    "build",
    "extended_neighbourhood",
    "from_graph",
    "full",
    "hypercube",
    "isolated",
    "neighbourhood_levels",
    "offsets",
    "one_way_ring",
    "regular",
    "ring",
    "torus",
]
