"""`solve` with default settings against exact methods. Budgets are in evaluations, so results are deterministic."""

import numpy as np
import pytest

import raypga
from raypga.problems import QAP, SAT, TSP, Knapsack, MaxCut, load


def can_reach_target(problem, target, max_evaluations=20_000):
    result = raypga.solve(problem, seed=1, target=target, max_evaluations=max_evaluations, backend="inline")
    return problem.evaluate(result.x) == result.fun == target


def solve_held_karp(matrix):
    size = len(matrix)
    shortest = np.full((1 << size, size), np.inf)
    shortest[1, 0] = 0
    for visited in range(1, 1 << size, 2):
        extended_lengths = (shortest[visited, :, None] + matrix).min(axis=0)
        for city in range(size):
            if not visited >> city & 1:
                shortest[visited | 1 << city, city] = extended_lengths[city]
    return (shortest[-1] + matrix[:, 0]).min()


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_tsp_reaches_dynamic_programming_optimum(is_symmetric):
    matrix = np.random.default_rng(0).integers(1, 1000, (13, 13))
    matrix = matrix + matrix.T * is_symmetric
    assert can_reach_target(TSP.from_matrix(matrix), solve_held_karp(matrix))


def test_tsp_reaches_optimum_on_shuffled_lattice():
    points = np.random.default_rng(0).permutation(np.argwhere(np.ones((30, 30))))
    assert can_reach_target(TSP(points), 900)


def test_qap_reaches_planted_optimum():
    rng = np.random.default_rng(0)
    flows, permutation = rng.integers(10, size=(25, 25)), rng.permutation(25)
    # By the Cauchy-Schwarz inequality, the optimum aligns the matrix with its negative.
    assert can_reach_target(QAP(flows, -flows[np.ix_(permutation, permutation)]), -(flows**2).sum())


def test_maxcut_reaches_planted_optimum():
    rng = np.random.default_rng(0)
    sides, pairs = rng.integers(2, size=500), rng.integers(500, size=(1000, 2))
    weights = np.where(sides[pairs[:, 0]] != sides[pairs[:, 1]], 1, -1) * rng.integers(1, 9, 1000)
    assert can_reach_target(MaxCut(np.column_stack([pairs, weights]), 500), weights[weights > 0].sum())


def test_satisfiable_formula_stops_at_target():
    rng = np.random.default_rng(0)
    planted_signs = rng.choice([-1, 1], 201)
    clauses = rng.integers(1, 201, (1000, 3)) * rng.choice([-1, 1], (1000, 3))
    clauses = clauses[(np.sign(clauses) == planted_signs[abs(clauses)]).any(axis=1)]
    result = raypga.solve(SAT(clauses, 200), seed=1, backend="inline")
    assert result.stop == "target"
    assert ((clauses > 0) == result.x[abs(clauses) - 1]).any(axis=1).all()


@pytest.mark.parametrize("model", [None, raypga.Islands(demes=1, deme_size=8)])
def test_unsatisfiable_formula_stops_at_convergence(model):
    result = raypga.solve(SAT([[1, 2], [1, -2], [-1, 2], [-1, -2]]), seed=1, model=model, backend="inline")
    assert (result.fun, result.stop) == (3, "converged")
    assert result.nfev < 5_000


@pytest.mark.parametrize("profit_offset", [None, 100])
def test_knapsack_reaches_dynamic_programming_optimum(profit_offset):
    profits, weights = np.random.default_rng(0).integers(1, 1000, (2, 300))
    profits = weights + profit_offset if profit_offset else profits
    max_profits = np.zeros(20_001)
    for profit, weight in zip(profits, weights, strict=True):
        max_profits[weight:] = np.maximum(max_profits[weight:], max_profits[:-weight] + profit)
    assert can_reach_target(Knapsack(profits, weights, 20_000), max_profits[-1])


@pytest.mark.parametrize(
    "create_problem",
    [
        lambda: TSP([(0, 0)]),
        lambda: TSP([(0, 0), (0, 1)]),
        lambda: QAP([[2]], [[3]]),
        lambda: MaxCut([(0, 0)]),
        lambda: SAT([[1], [-1]]),
        lambda: Knapsack([1], [2], 1),
    ],
)
def test_minimal_instances_terminate(create_problem):
    problem = create_problem()
    result = raypga.solve(problem, seed=1, backend="inline")
    assert problem.evaluate(result.x) == result.fun >= 0


@pytest.mark.parametrize(
    ("file", "best_known", "max_evaluations"),
    [
        ("tsplib/pcb442.tsp", 50_778, 200_000),
        ("tsplib/ftv33.atsp", 1_286, 20_000),
        ("qaplib/bur26a.dat", 5_426_670, 20_000),
        ("maxcut/G1.txt", 11_624, 2_000),
        ("cnf/aim-50-1_6-yes1-1.cnf", 80, 2_000),
        ("knapsack/knapPI_3_1000_1000_1", 14_390, 200_000),
    ],
)
def test_public_instances_reach_their_best_known_values(shared_data, file, best_known, max_evaluations):
    assert can_reach_target(load(shared_data / file), best_known, max_evaluations)
