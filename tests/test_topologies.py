import subprocess
import sys

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topologies
from topologies import build, extended_neighbourhood, regular


def get_degrees(graph):
    return {degree for _, degree in graph.in_degree} | {degree for _, degree in graph.out_degree}


def test_offset_sign_sets_edge_direction():
    assert set(build("+1+2", 8).successors(7)) == {0, 1}
    assert set(build("+2 -3", 8).successors(0)) == {2, 5}
    assert set(build("+1-1", 8).edges) == set(build("ring", 8).edges)
    assert set(build("+1", 8).edges) == set(topologies.one_way_ring(8).edges)


@pytest.mark.parametrize(
    ("name", "demes", "reference"),
    [
        ("ring", 7, nx.cycle_graph(7)),
        ("full", 5, nx.complete_graph(5)),
        ("isolated", 4, nx.empty_graph(4)),
        ("torus", 20, nx.grid_2d_graph(4, 5, periodic=True)),
        ("torus", 6, nx.grid_2d_graph(2, 3, periodic=True)),
        ("torus", 7, nx.cycle_graph(7)),
        ("hypercube", 16, nx.hypercube_graph(4)),
    ],
)
def test_named_graphs_match_those_of_networkx(name, demes, reference):
    graph = build(name, demes)
    assert list(graph) == list(range(demes))
    assert nx.is_isomorphic(graph, reference.to_directed())


@pytest.mark.parametrize("name", topologies.NAMES)
def test_named_graphs_support_one_and_two_demes(name):
    assert (list(build(name, 1)), list(build(name, 1).edges)) == ([0], [])
    assert list(build(name, 2).edges) == ([] if name == "isolated" else [(0, 1), (1, 0)])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 30).flatmap(lambda demes: st.tuples(st.just(demes), st.integers(0, demes - 1))))
def test_regular_supports_every_degree_below_deme_count(shape):
    demes, degree = shape
    graph = regular(demes, degree)
    assert get_degrees(graph) == {degree}
    assert nx.number_of_selfloops(graph) == 0
    assert nx.is_strongly_connected(graph) == (degree > 0 or demes == 1)


def test_build_relabels_custom_graph_without_mutating_it():
    star = nx.Graph([("hub", "a"), ("hub", "b")])
    assert list(build(star, 3).edges) == [(0, 1), (0, 2), (1, 0), (2, 0)]
    assert list(star) == ["hub", "a", "b"]


def test_build_keeps_integer_labels_and_merges_parallel_edges():
    assert list(build(nx.MultiDiGraph([(2, 0), (2, 0), (1, 2)]), 3).edges) == [(1, 2), (2, 0)]


@pytest.mark.parametrize(
    ("create_graph", "message"),
    [
        (lambda: regular(4, 4), "degree=4 is impossible with demes=4"),
        (lambda: regular(4, -1), "degree=-1"),
        (lambda: build("+1+2", 2), "at least 3 demes"),
        (lambda: build("+1+9", 8), r"\+1 and \+9 name the same neighbour"),
        (lambda: build("+4-4", 8), "same neighbour"),
        (lambda: build("+8", 8), "to itself"),
        (lambda: build("+0", 8), "to itself"),
        (lambda: build("hypercube", 6), "Use 4 or 8"),
        (lambda: topologies.torus(6, rows=4), "does not divide"),
        (lambda: build("rign", 8), "'ring'"),
        (lambda: build("1+2", 8), "not known"),
        (lambda: build(None, 8), "not known"),
        (lambda: build("ring", 0), "demes=0"),
        (lambda: build("ring", 2.5), "demes=2.5"),
        (lambda: build(nx.path_graph(3), 4), "3 nodes but demes=4"),
        (lambda: build(nx.Graph([(0, 1), (1, 1)]), 2), "self-loop at node 1"),
        (lambda: extended_neighbourhood(regular(4, 1), 9, 2), "deme=9"),
        (lambda: extended_neighbourhood(regular(4, 1), 0, 0), "epochs=0"),
    ],
)
def test_invalid_topology_error_names_cause(create_graph, message):
    with pytest.raises(ValueError, match=message):
        create_graph()


@pytest.mark.parametrize(
    ("topology", "sizes"),
    [
        ("+1+2", [1, 3, 5, 7, 9]),
        ("ring", [1, 3, 5, 7, 9]),
        ("+2+3", [1, 3, 6, 9, 12]),
        ("+1+2+3", [1, 4, 7, 10, 13]),
    ],
)
def test_extended_neighbourhood_sizes_match_published_values(topology, sizes):
    graph = build(topology, 16)
    assert [len(extended_neighbourhood(graph, 0, epochs)) for epochs in range(1, 6)] == sizes


def test_extended_neighbourhood_contains_predecessors():
    assert set(extended_neighbourhood(build("+1", 8), 0, epochs=3)) == {0, 7, 6}


def test_package_is_aliased_in_raypga_and_imports_without_it():
    from raypga.topologies import ring

    assert ring is topologies.ring
    code = "import sys, topologies; assert not {'raypga', 'numba', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
