"""Stopping criteria, models and the arguments of a call."""

import pickle
import subprocess
import sys
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

import raypga
from raypga import GA, Binary, Islands, MasterSlave, Real, UsageError
from raypga.core.population import Population
from raypga.problems import OneMax, Rastrigin, Trap

PAPERS_GA = GA(2, "two_point", 1.0, 0.0, 0)


def solve(problem=None, **keywords):
    return raypga.solve(problem or Trap(20, 4), **{"seed": 1, "backend": "inline"} | keywords)


@pytest.mark.parametrize("budget", [1, 7, 1003])
@pytest.mark.parametrize("model", [None, Islands(4, 50), MasterSlave(30), raypga.Cellular((5, 5))], ids=repr)
def test_max_evaluations_is_exact(budget, model):
    values = []
    problem = raypga.Problem(lambda x: values.append(x.sum()) or values[-1], Binary(90))
    result = solve(problem, model=model, max_evaluations=budget)
    assert (result.nfev, len(values), result.stop, result.fun) == (budget, budget, "max_evaluations", min(values))


@pytest.mark.parametrize("model", [None, Islands(4, 20), Islands(3, 20, epoch="converged"), MasterSlave(20)], ids=repr)
def test_max_generations_is_exact(model):
    result = solve(model=model, max_generations=333)
    assert (result.generations, result.stop) == (333, "max_generations")


def test_max_epochs_and_epochs_end_a_run():
    by_criterion, by_model = (
        solve(model=Islands(4, 20, epoch=5), max_epochs=3),
        solve(model=Islands(4, 20, epoch=5, epochs=3)),
    )
    assert (by_criterion.stop, by_model.stop) == ("max_epochs", "epochs")
    assert by_criterion.generations == by_model.generations == 15


def test_patience_counts_generations_since_the_last_improvement():
    result = solve(OneMax(30), model=MasterSlave(20), patience=40)
    last_improved_generation = result.generations - 40
    assert result.stop == "patience"
    assert solve(OneMax(30), model=MasterSlave(20), max_generations=last_improved_generation).fun == result.fun
    assert solve(OneMax(30), model=MasterSlave(20), max_generations=last_improved_generation - 1).fun < result.fun


def test_max_seconds_ends_open_ended_run():
    assert solve(model=MasterSlave(20), max_seconds=0.05).stop == "max_seconds"


def test_run_stops_at_target():
    result = solve(target=80)
    assert (result.fun, result.stop, result.x.all()) == (80, "target", True)


@pytest.mark.parametrize("keywords", [{}, {"target": 31}])
def test_unlimited_run_converges(keywords):
    result = solve(OneMax(30), **keywords)
    assert (result.fun, result.stop) == (30, "converged")


def test_fixed_population_without_mutation_converges_fully():
    result = solve(algorithm=PAPERS_GA, model=Islands(4, 20, "ring", epoch=3), max_generations=10**6)
    assert result.stop == "converged"
    assert len(np.unique(np.concatenate(result.populations), axis=0)) == 1


def test_callback_receives_progress_and_stops_run():
    snapshots = []

    def callback(result):
        snapshots.append((result.nfev, result.fun, len(result.populations[0])))
        return result.nfev > 2000

    result = solve(model=MasterSlave(20), max_evaluations=10**6, callback=callback)
    assert (result.stop, (result.nfev, result.fun, 20)) == ("callback", snapshots[-1])
    assert snapshots == sorted(snapshots) and snapshots[-2][0] <= 2000


def test_elitism_keeps_best_value_monotonic():
    problem, best_values = Trap(10, 4), []
    record_best = lambda result: best_values.append(max(map(problem.evaluate, result.populations[0])))  # noqa: E731
    solve(problem, algorithm=GA(mutation_rate=0.3), model=Islands(1, 10, epoch=1, epochs=60), callback=record_best)
    assert best_values == sorted(best_values) and len(best_values) >= 60


def test_migrants_are_routed_along_edges():
    graph = nx.DiGraph([("a", "b"), ("a", "c"), ("b", "c")])
    model = Islands(deme_size=12, topology=graph, migration_rate=0.25, emigrants="random")
    emigrants = [
        Population(np.full((rows, 1), deme), np.zeros((rows, 2))) if rows else None
        for deme, rows in enumerate([6, 3, 0])
    ]
    first, second, third = model.route_migrants(emigrants)
    assert (first, second.genomes.ravel().tolist(), third.genomes.ravel().tolist()) == (
        None,
        [0] * 3,
        [0] * 3 + [1] * 3,
    )


@pytest.mark.parametrize(("emigrants", "replaced"), [("best", "worst"), ("random", "random")])
def test_migration_policies_select_emigrants_and_replaced_rows(emigrants, replaced):
    def get_sorted_values(epochs):
        model = Islands(2, 10, "+1", migration_rate=0.3, epochs=epochs, epoch=1, emigrants=emigrants, replace=replaced)
        copying_ga = GA(tournament=1, crossover_rate=0, mutation_rate=0)
        result = solve(Rastrigin(3), algorithm=copying_ga, model=model)
        return [sorted(map(Rastrigin(3).evaluate, population)) for population in result.populations]

    (first, second), after = get_sorted_values(1), get_sorted_values(2)
    if emigrants == "best":
        assert after[0] == sorted(first[:7] + second[:3])
    else:
        assert sorted(after[0] + after[1]) == sorted(first + second)
        assert len(set(after[0]) & set(second)) == 3


def test_planner_resolves_model_and_keeps_user_arguments():
    model = solve(model=Islands(demes=6, degree=2, emigrants="best"), max_evaluations=500).plan.model
    assert (model.demes, model.degree, model.topology, model.emigrants) == (6, 2, "+1+2", "best")
    assert None not in vars(replace(model)).values()


def test_islands_may_run_different_algorithms():
    result = solve(Rastrigin(4), algorithm=[raypga.DE(), raypga.CMAES()], model=Islands(4, 20), max_generations=400)
    assert [type(item).__name__ for item in result.plan.rounds[0].algorithms] == ["DE", "CMAES"]
    assert result.fun < 1.1


def test_random_seed_is_reported_and_repeats_run():
    first = solve(seed=None, max_evaluations=3000)
    np.testing.assert_array_equal(solve(seed=first.seed, max_evaluations=3000).x, first.x)


def test_seed_breaks_ties_across_processes_without_importing_ray():
    code = (
        "import raypga, sys; r = raypga.minimize(lambda x: x[0], raypga.Binary(50), constraints=lambda x: 1, seed=3,"
        "max_evaluations=900); print(r.x, r.nfev, 'ray' in sys.modules)"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2))
    assert first == second and first.endswith("900 False\n")


@pytest.mark.parametrize("space", [Binary(9), {"a": Real(0, 1), "b": raypga.Categorical([None, (1, "x")])}], ids=repr)
def test_result_round_trips_through_save_and_pickle(space, tmp_path):
    result = solve(
        raypga.Problem(lambda x: len(repr(x)), space), model=Islands(2, 8, nx.cycle_graph(2)), max_generations=4
    )
    result.save(tmp_path / "result")
    for copy in (raypga.Result.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        np.testing.assert_equal(copy.to_dict(), result.to_dict())
        assert repr(copy) == repr(result)
    assert len({len(column) for column in result.history.values()}) == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (lambda: {"max_evaluation": 500}, "Did you mean 'max_evaluations'"),
        (lambda: {"demes": 4}, r"Islands\(demes"),
        (lambda: {"max_evaluations": 0}, "max_evaluations=0"),
        (lambda: {"seed": -1}, "seed=-1"),
        (lambda: {"workers": 1.5}, "workers=1.5"),
        (lambda: {"backend": "rai"}, "Did you mean 'ray'"),
        (lambda: {"timeout": 1}, "timeout needs Ray"),
        (lambda: {"algorithm": GA}, "instance"),
        (lambda: {"algorithm": GA(crossover="pmx")}, "does not apply"),
        (lambda: {"algorithm": GA(tournament=9), "model": MasterSlave(4)}, "too small"),
        (lambda: {"algorithm": raypga.DE(), "model": raypga.Cellular()}, "GA only"),
        (lambda: {"model": Islands(demes=3, degree=3)}, "degree"),
        (lambda: {"model": Islands(demes=4, topology="+1+5")}, r"\+5"),
        (lambda: {"model": Islands(topology="rnig")}, "ring"),
        (lambda: {"model": Islands(4, 20, "full", migration_rate=0.5)}, "exceeds a deme.s size"),
        (lambda: {"model": Islands(4, 20, migration_rate=0.01)}, "no migrant"),
        (lambda: {"model": MasterSlave(10**12)}, "GB"),
        (lambda: {"algorithm": [GA(), raypga.DE()], "model": Islands(1)}, "too few demes"),
        (lambda: {"quality": 0.8}, "building blocks"),
        (lambda: {"initial": [9, 9]}, "initial"),
        (lambda: {"objectives": 2, "target": 0}, "target"),
        (lambda: {"constraints": 3}, "constraints=3"),
    ],
)
def test_invalid_argument_raises_one_line_error_before_evaluation(keywords, message):
    with pytest.raises(UsageError, match=message) as caught:
        raypga.minimize(pytest.fail, Real(0, 1, size=2), **{"backend": "inline"} | keywords())
    assert "\n" not in str(caught.value)
