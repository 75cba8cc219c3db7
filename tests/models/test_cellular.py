import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypga
from raypga import GA, Binary, Cellular, Cooling, UsageError, theory
from raypga.algorithms.cellular_ga import select_mates
from raypga.problems import OneMax, Trap
from raypga.reproduce.grid import simulate_grids
from raypga.theory.transitions import compute_torus_neighbours

TRAP = Trap(5, 4)


def solve_inline(model, problem=TRAP, **keywords):
    return raypga.solve(problem, model=model, **{"seed": 1, "backend": "inline", "workers": 1} | keywords)


def summarize_result(result):
    return str(result.x), result.fun, result.nfev, result.stop


def format_grid(result):
    return [str(x) for partition in result.populations for x in partition]


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (2, 2), (5, 7)])
def test_mates_match_naive_best_neighbour(shape):
    rows, columns = shape
    scores = np.random.default_rng(0).integers(2, size=(rows * columns, 2)).astype(float)  # Many ties.
    neighbours, parents = compute_torus_neighbours(rows, columns), np.zeros(2 * columns, np.int32)
    for start in range(0, rows * columns, columns):
        select_mates(scores, start, *neighbours[start, :2], parents)
        expected = [
            min(neighbour_cells, key=lambda cell: tuple(scores[cell]))
            for neighbour_cells in neighbours[start:][:columns]
        ]
        assert parents[1::2].tolist() == expected


def assert_drawn_from(chain, distribution, cells):
    from scipy.stats import chisquare

    observed = np.bincount([chain.state(grid) for grid in cells], minlength=len(distribution))
    expected = distribution * len(cells)
    is_rare = expected < 5  # The chi-squared test needs about 5 per class, so merge the rare states.
    merged = [np.append(counts[~is_rare], counts[is_rare].sum()) for counts in (observed, expected)]
    assert chisquare(*merged).pvalue > 0.001


def create_chain(rate, **options):
    return theory.cellular_chain(shape=(2, 2), bits=2, fitness=lambda x: x * x, mutation_rate=rate, **options)


def test_stationary_frequencies_match_exact_chain_and_not_pooled_chain():
    cells = simulate_grids(Cellular((2, 2), 0.1), bits=2, generations=60, seeds=range(2000))
    exact, pooled = create_chain(0.1), create_chain(0.1, pooled=True)
    assert_drawn_from(exact, exact.stationary(), cells)
    with pytest.raises(AssertionError):
        assert_drawn_from(pooled, pooled.stationary(), cells)


@pytest.mark.parametrize(
    ("schedule", "rates", "elitist"),
    [
        (Cooling(1 / 2, 1 / 16, generations=3), [1 / 2, 1 / 4, 1 / 8, 1 / 16], False),
        (Cooling(1 / 2, 1 / 50, generations=3, steps=1), [1 / 2, 1 / 2, 1 / 2, 1 / 50], False),
        (0.1, [0.1, 0.1], True),
    ],
)
def test_cooling_and_elitism_match_exact_chain(schedule, rates, elitist):
    distribution = None
    for rate in rates:
        chain = create_chain(rate, elitist=elitist)
        distribution = chain.advance(distribution)
    assert_drawn_from(
        chain, distribution, simulate_grids(Cellular((2, 2), schedule, elitist), 2, len(rates), range(1000))
    )


def test_paper_4x4_grid_reaches_optimum_at_expected_rate():
    cells = simulate_grids(Cellular((4, 4), 0.0001), bits=5, generations=100, seeds=range(500))
    # 91% in an independent simulation; three standard errors of 500 runs are 4%.
    assert (cells == 31).all(axis=1).mean() == pytest.approx(0.91, abs=0.04)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    rows=st.integers(2, 9),
    columns=st.integers(1, 6),
    parts=st.integers(2, 9),
    rate=st.sampled_from([0.0, 0.05, Cooling(0.3, 0.01, 10)]),
    elitist=st.booleans(),
    stop=st.sampled_from(
        [
            {"max_generations": 12},
            {"max_evaluations": 5},
            {"max_evaluations": 203},
            {"patience": 4},
            {"target": 17, "max_generations": 30},
        ]
    ),
)
def test_result_is_independent_of_partition_count(rows, columns, parts, rate, elitist, stop):
    single, partitioned = (
        solve_inline(Cellular((rows, columns), rate, elitist, n), **stop) for n in (1, min(parts, rows))
    )
    assert summarize_result(single) == summarize_result(partitioned)
    if single.stop != "max_evaluations":  # That stop occurs mid-generation, when only some partitions have finished.
        assert format_grid(single) == format_grid(partitioned)


def test_stagnation_is_independent_of_partition_count():
    single, partitioned = (solve_inline(Cellular((6, 5), parts=parts)) for parts in (1, 3))
    assert (summarize_result(single), single.generations) == (summarize_result(partitioned), partitioned.generations)
    assert single.stop == "converged"


def test_large_grid_initialization_is_independent_of_partition_count():
    single, partitioned = (solve_inline(Cellular((70, 50), parts=parts), max_generations=1) for parts in (1, 3))
    np.testing.assert_array_equal(single.populations[0], np.concatenate(partitioned.populations))


def flip_random_bit(x, rng):
    x[rng.integers(len(x))] ^= 1
    return x


@pytest.mark.parametrize(
    "operator_keywords",
    [
        {"algorithm": GA(mutation=flip_random_bit)},
        {"algorithm": GA(crossover=lambda a, b, rng: np.where(rng.random(20) < 0.5, a, b), crossover_rate=0.5)},
        {"algorithm": GA(crossover=lambda a, b: np.append(a[:9], b[9:]), crossover_rate=0.5)},
        {"improve": flip_random_bit},
    ],
)
def test_custom_operators_are_independent_of_partition_count(operator_keywords):
    single, partitioned = (
        solve_inline(Cellular((6, 4), parts=parts), max_generations=6, **operator_keywords) for parts in (1, 4)
    )
    assert (summarize_result(single), format_grid(single)) == (summarize_result(partitioned), format_grid(partitioned))


@pytest.mark.parametrize(
    ("space", "f"),
    [
        (raypga.Real(-5, 5, size=4), lambda x: x @ x),
        (raypga.Integer(-9, 9, size=5), lambda x: abs(x - 3).sum()),
        (raypga.Permutation(9), lambda x: abs(x - np.arange(9)).sum()),
        (
            {"n": raypga.Integer(0, 99), "r": raypga.Real(0, 1), "wood": raypga.Categorical(["oak", "elm"])},
            lambda x: abs(x["n"] - 7) + x["r"] + (x["wood"] == "oak"),
        ),
    ],
)
def test_cooling_applies_to_every_encoding_for_any_partition_count(space, f):
    problem, cooling = raypga.Problem(f, space), Cooling(0.3, 0.05, 20)
    initial_result = solve_inline(Cellular(6, cooling), problem, max_generations=0)
    single, partitioned = (
        solve_inline(Cellular(6, cooling, True, parts), problem, max_generations=30) for parts in (1, 3)
    )
    assert (summarize_result(single), format_grid(single)) == (summarize_result(partitioned), format_grid(partitioned))
    assert single.fun == f(single.x) < initial_result.fun / 2
    # The grid converges only if the schedule's final rate of 0 reaches this encoding's mutation kernel.
    assert solve_inline(Cellular(3, [0.5] * 9 + [0]), problem, max_generations=5000).stop == "converged"


def test_elitist_cell_scores_never_worsen():
    model = Cellular((5, 5), 0.2, elitist=True)
    scores = [
        [TRAP.evaluate(x) for x in solve_inline(model, max_generations=generation).populations[0]]
        for generation in range(6)
    ]
    assert (np.diff(scores, axis=0) >= 0).all()
    assert np.sum(scores[-1]) > np.sum(scores[0])


def test_duplicates_of_parent_are_not_reevaluated():
    calls = []
    problem = raypga.Problem(lambda x: calls.append(1) or x.sum(), Binary(6), "max", noisy=False)
    result = solve_inline(Cellular(5, 0.001), problem, max_generations=100)
    assert len(calls) == result.nfev < 25 * 10


@pytest.mark.parametrize("parts", [1, 2])
def test_grid_without_new_children_converges_before_max_evaluations(parts):
    result = solve_inline(Cellular(4, 0, parts=parts), algorithm=GA(crossover_rate=0), max_evaluations=1000)
    assert (result.stop, result.nfev) == ("converged", 16)


def test_stagnation_is_not_counted_during_cooling():
    assert solve_inline(Cellular(4, Cooling(0.5, 0.001, 2000)), OneMax(30)).fun == 30


@pytest.mark.parametrize(
    "rate", [0.02, Cooling(0.3, 0.01, 9, 3), [0.3, 0.2, 0.01], lambda generation: max(0.01, 0.5**generation)]
)
def test_schedule_survives_plan_json_round_trip(rate):
    first = solve_inline(Cellular((4, 6), rate, parts=2), max_generations=15)
    plan = raypga.Plan.from_json(first.plan.to_json())
    assert plan.model == first.plan.model
    assert summarize_result(
        raypga.solve(TRAP, plan=plan, seed=1, max_generations=15, backend="inline")
    ) == summarize_result(first)


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    model = Cellular((6, 4), Cooling(0.3, 0.01, 20), parts=3)
    solve_inline(model, max_evaluations=211, checkpoint=tmp_path / "run")
    resumed, uninterrupted = (
        solve_inline(model, max_generations=25, checkpoint=tmp_path / "run"),
        solve_inline(model, max_generations=25),
    )
    assert (summarize_result(resumed), format_grid(resumed)) == (
        summarize_result(uninterrupted),
        format_grid(uninterrupted),
    )


def test_planner_resolves_unset_parameters():
    result = solve_inline(Cellular(), target=20, max_evaluations=10**6)
    assert result.fun == 20
    assert None not in json.loads(result.plan.to_json())["model"].values()
    assert result.plan.rounds[0].algorithms[0].crossover == "uniform"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Cellular((4, 4, 4)), "rows, columns"),
        (lambda: Cellular((0, 4)), "shape=0"),
        (lambda: Cellular(10**6), "cells"),
        (lambda: Cellular(4, parts=5), "parts=5"),
        (lambda: Cellular(4, 1.5), "mutation_rate=1.5"),
        (lambda: Cellular(4, [0.1, -1]), r"mutation_rate\[1\]"),
        (lambda: Cellular(4, []), "Cooling"),
        (lambda: Cellular(4, elitist="yes"), "elitist"),
        (lambda: Cooling(0.1, 0.2, 10), "end=0.2"),
        (lambda: Cooling(0.2, 0.1, 10, steps=11), "steps=11"),
        (lambda: solve_inline(Cellular(4), algorithm=GA(tournament=3)), "tournament"),
        (lambda: solve_inline(Cellular(4), algorithm=GA(elite=2)), "elitist=True"),
        (lambda: solve_inline(Cellular(4, 0.1), algorithm=GA(mutation_rate=0.2)), "both"),
        (lambda: solve_inline(Cellular(4), max_epochs=3), "max_generations"),
    ],
)
def test_invalid_arguments_raise_usage_error(action, message):
    with pytest.raises(UsageError, match=message):
        action()
