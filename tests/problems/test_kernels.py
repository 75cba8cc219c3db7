"""Fitness kernels against naive references, and the invariants of the search operators."""

import itertools
import re

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypga.errors import UsageError
from raypga.problems import QAP, SAT, TSP, Knapsack, MaxCut

quick_settings = settings(derandomize=True, deadline=None, max_examples=60, database=None)
rng_strategy = st.integers(0, 2**32).map(np.random.default_rng)


def create_random_tsp(size, is_symmetric, rng):
    matrix = rng.integers(-3, 20, (size, size))  # Few levels, so ties are common.
    matrix = matrix + matrix.T if is_symmetric else matrix
    np.fill_diagonal(matrix, 0)
    return TSP.from_matrix(matrix), matrix


def get_edge_set(tour):
    return set(map(frozenset, zip(tour, np.roll(tour, 1), strict=True)))


@pytest.mark.parametrize(
    ("metric", "column_count", "reference_distance"),
    [
        ("euclidean", 3, np.linalg.norm),
        ("EUC_2D", 2, lambda delta: int(np.linalg.norm(delta) + 0.5)),
        ("EUC_3D", 3, lambda delta: int(np.linalg.norm(delta) + 0.5)),
        ("CEIL_2D", 2, lambda delta: np.ceil(np.linalg.norm(delta))),
        ("ATT", 2, lambda delta: (t := int((r := np.sqrt(delta @ delta / 10)) + 0.5)) + (t < r)),
        ("MAN_2D", 2, lambda delta: int(abs(delta).sum() + 0.5)),
        ("MAX_3D", 3, lambda delta: max(int(component + 0.5) for component in abs(delta))),
    ],
)
def test_tour_length_matches_metric_definition(metric, column_count, reference_distance):
    rng = np.random.default_rng(0)
    points, tour = rng.normal(0, 100, (50, column_count)), rng.permutation(50)
    expected = sum(map(reference_distance, points[tour] - points[np.roll(tour, 1)]))
    assert TSP(points, metric).evaluate(tour) == pytest.approx(expected, abs=1e-6)


@quick_settings
@given(st.integers(1, 70), st.booleans(), rng_strategy)
def test_tsp_operators_never_increase_tour_length(size, is_symmetric, rng):
    problem, matrix = create_random_tsp(size, is_symmetric, rng)
    a, b = rng.permutation(size), rng.permutation(size)
    assert problem.evaluate(a) == matrix[np.roll(a, 1), a].sum()
    for operator in [problem.algorithm.crossover] * 4 + [problem.improve]:
        parents = [a.copy()] if operator is problem.improve else [a.copy(), b]
        child = operator(*parents, rng, *problem.args)
        assert problem.evaluate(child) <= problem.evaluate(a)  # `evaluate` rejects a non-permutation.
        a = child


def test_local_search_returns_canonical_optimum_on_circle():
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    problem = TSP(np.column_stack([np.cos(angles), np.sin(angles)]))
    for _ in range(5):
        assert problem.improve(rng.permutation(200), rng, *problem.args).tolist() == list(range(200))


def test_edge_assembly_shortens_tour_with_parent_edges():
    rng = np.random.default_rng(0)
    problem = TSP(rng.random((400, 2)))
    a, b = (problem.improve(rng.permutation(400), rng, *problem.args) for _ in range(2))
    child = problem.algorithm.crossover(a.copy(), b, rng, *problem.args)
    assert problem.evaluate(child) < problem.evaluate(a)
    new_edges = get_edge_set(child) - get_edge_set(a)
    assert len(new_edges & get_edge_set(b)) >= len(new_edges) / 2


def test_tsp_operators_handle_duplicate_coordinates():
    rng = np.random.default_rng(0)
    problem = TSP(rng.integers(2, size=(400, 2)))
    a, b = (problem.improve(rng.permutation(400), rng, *problem.args) for _ in range(2))
    assert problem.evaluate(problem.algorithm.crossover(a.copy(), b, rng, *problem.args)) <= problem.evaluate(a)


def test_coordinate_tsp_memory_is_linear_in_city_count():
    (cities,) = TSP(np.random.default_rng(0).random((20_000, 2))).args
    assert sum(np.asarray(field).nbytes for field in cities) < 500 * 20_000


@quick_settings
@given(st.integers(1, 5), st.booleans(), st.booleans(), rng_strategy)
def test_tabu_search_solves_small_symmetric_and_asymmetric_instances(
    size, has_symmetric_flows, has_symmetric_distances, rng
):
    flows, distances = rng.integers(-5, 30, (2, size, size))
    flows, distances = flows + flows.T * has_symmetric_flows, distances + distances.T * has_symmetric_distances
    problem = QAP(flows, distances)
    costs = {x: (flows * distances[np.ix_(x, x)]).sum() for x in itertools.permutations(range(size))}
    x = problem.improve(rng.permutation(size), rng, *problem.args)
    assert problem.evaluate(x) == costs[tuple(x)] == min(costs.values())


@quick_settings
@given(st.integers(1, 40), rng_strategy)
def test_qap_crossover_returns_permutation(size, rng):
    problem = QAP(np.zeros((size, size)), np.zeros((size, size)))
    child = problem.algorithm.crossover(rng.permutation(size), rng.permutation(size), rng, *problem.args)
    assert sorted(child) == list(range(size))


@quick_settings
@given(st.integers(1, 40), rng_strategy)
def test_annealing_never_decreases_cut_weight(size, rng):
    edges = np.column_stack([rng.integers(size, size=(3 * size, 2)), rng.integers(-3, 4, 3 * size)])
    problem, x = MaxCut(edges, size), rng.integers(2, size=size)
    for _ in range(3):
        weight = sum(w for u, v, w in edges if x[u] != x[v])
        assert problem.evaluate(x) == weight
        x = problem.improve(x, rng, *problem.args)
        assert problem.evaluate(x) >= weight


def test_cut_crossover_selects_better_components_from_complemented_parent():
    problem = MaxCut.from_graph(nx.cycle_graph(40))
    a, b = np.arange(40) % 2, 1 - np.arange(40) % 2
    a[[3, 4, 20]] ^= 1
    b[[10, 30, 31]] ^= 1
    assert problem.evaluate(problem.algorithm.crossover(a, b, np.random.default_rng(0), *problem.args)) == 40


@quick_settings
@given(
    st.lists(st.lists(st.sampled_from([-5, -4, -3, -2, -1, 1, 2, 3, 4, 5]), max_size=4), min_size=1),
    rng_strategy,
)
def test_sat_search_is_optimal_with_duplicates_tautologies_and_empty_clauses(clauses, rng):
    problem = SAT(clauses, 5)
    counts = {
        x: sum(any(x[abs(literal) - 1] == (literal > 0) for literal in clause) for clause in clauses)
        for x in itertools.product([0, 1], repeat=5)
    }
    assert all(problem.evaluate(x) == count for x, count in counts.items())
    x = problem.improve(rng.integers(2, size=5), rng, *problem.args)
    assert counts[tuple(x)] == max(counts.values()) <= problem.target


@quick_settings
@given(st.integers(1, 30), st.integers(0, 100), rng_strategy)
def test_knapsack_repair_returns_feasible_maximal_packing(size, capacity, rng):
    profits, weights = rng.integers(20, size=(2, size))
    problem, start = Knapsack(profits, weights, capacity), rng.integers(2, size=size)
    start = problem.algorithm.crossover(start, rng.integers(2, size=size), rng, *problem.args)
    x = problem.improve(start.copy(), *problem.args)
    assert weights @ x <= capacity < weights @ x + weights[x == 0].min(initial=capacity + 1)
    assert problem.evaluate(x) == profits @ x >= problem.evaluate(start)


def test_infeasible_packing_ranks_below_empty_and_decimal_weights_fit():
    problem = Knapsack([1, 1, 50], [0.1, 0.2, 0.25], 0.3)
    assert problem.evaluate([1, 0, 1]) < problem.evaluate([0, 0, 0]) < problem.evaluate([1, 1, 0]) == 2


def test_from_graph_preserves_labels_and_weights():
    graph = nx.Graph([("a", "b", {"weight": 2}), ("b", "c", {"weight": 3})])
    tsp = TSP.from_graph(graph)
    assert tsp.labels == ["a", "b", "c"]
    assert tsp.evaluate([0, 1, 2]) == 10  # The edge from c to a is the path through b.
    assert MaxCut.from_graph(graph).evaluate([0, 1, 1]) == 2
    assert MaxCut.from_matrix(nx.to_numpy_array(graph)).evaluate([0, 1, 0]) == 5
    assert QAP.from_graph(graph, [[0, 1, 2], [1, 0, 1], [2, 1, 0]]).evaluate([1, 0, 2]) == 2 * (2 + 3 * 2)
    directed_tsp = TSP.from_graph(nx.cycle_graph(3, nx.DiGraph))
    assert (directed_tsp.evaluate([0, 1, 2]), directed_tsp.evaluate([2, 1, 0])) == (3, 6)


@pytest.mark.parametrize(
    ("create_problem", "message"),
    [
        (lambda: TSP(), "coordinates or a matrix"),
        (lambda: TSP(np.zeros((5, 5))), "use TSP.from_matrix"),
        (lambda: TSP([[0, 0], [1, np.nan]]), "coordinates[1, 1] is nan"),
        (lambda: TSP([[0, 0], [1]]), "rows of equal length"),
        (lambda: TSP([[100, 0]], "haversine"), "latitude within"),
        (lambda: TSP.from_matrix([[0, np.inf], [1, 0]]), "matrix[0, 1] is inf"),
        (lambda: TSP.from_matrix(np.broadcast_to(0, (10**6, 10**6))), "Give from 1 to 5,000"),
        (lambda: TSP.from_graph(nx.empty_graph(2)), "no path from 0 to 1"),
        (lambda: TSP.from_graph(nx.path_graph(2), "km"), "weight='km' is not an attribute of any edge"),
        (lambda: QAP(np.zeros((2, 2)), np.zeros((3, 3))), "2 facilities and distances has 3"),
        (lambda: MaxCut([(0, 1), (1, -1)]), "edges[1, 1] is -1"),
        (lambda: MaxCut([(0, 1.5)]), "edges[0, 1] is 1.5"),
        (lambda: MaxCut.from_matrix([[0, 1], [0, 0]]), "not a symmetric matrix"),
        (lambda: SAT([[1], [2, 0]]), "clauses[1] contains 0"),
        (lambda: SAT([1, 2]), "sequences of literals"),
        (lambda: Knapsack([1], [-1], 1), "weights[0] is -1"),
        (lambda: Knapsack([1, 2], [1], 1), "profits has 2 items"),
    ],
)
def test_invalid_array_error_names_argument(create_problem, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        create_problem()
