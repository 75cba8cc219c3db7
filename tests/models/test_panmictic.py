from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import raypga
from raypga import GA, MasterSlave, Panmictic, UsageError
from raypga.problems import Trap
from raypga.reproduce.runs import PAPERS_GA, create_solver

TRAP = Trap(8, 4)


def solve_inline(model, problem=TRAP, **keywords):
    return raypga.solve(problem, model=model, **{"seed": 1, "backend": "inline", "workers": 1} | keywords)


def measure_runs(model, algorithm, seeds):
    """Return one row per seed: the final quality and the number of generations until convergence."""
    solve = create_solver(TRAP, model, algorithm)
    results = (solve(seed=seed) for seed in seeds)
    return np.array([(TRAP.quality(np.concatenate(r.populations)).mean(), r.generations) for r in results])


@pytest.mark.parametrize(("size", "parts", "tournament"), [(50, 3, 2), (41, 2, 3)])
def test_quality_and_convergence_time_match_serial_distribution(size, parts, tournament):
    algorithm = replace(PAPERS_GA, tournament=tournament)
    partitioned = measure_runs(Panmictic(size, parts), algorithm, range(150))
    serial = measure_runs(MasterSlave(size), algorithm, range(1000, 2000))
    assert (stats.ks_2samp(partitioned, serial).pvalue > 0.01).all()
    assert (stats.ttest_ind(partitioned, serial).pvalue > 0.01).all()
    # Control: the same test distinguishes a population of one partition's size from the full population.
    isolated = measure_runs(MasterSlave(size // parts), algorithm, range(150))
    assert (stats.ks_2samp(isolated, serial).pvalue < 0.001).all()


def test_single_partition_equals_serial_ga():
    single_partition, serial = (
        solve_inline(model, max_generations=20) for model in (Panmictic(30, 1), MasterSlave(30))
    )
    np.testing.assert_array_equal(single_partition.populations[0], serial.populations[0])


def test_generation_takes_tournament_size_plus_one_epochs():
    epochs = solve_inline(Panmictic(36, 3), algorithm=GA(tournament=4), max_generations=3).history["epoch"]
    assert np.diff(epochs).tolist() == [5, 5, 5]


def test_selection_copies_best_once_per_pass_and_drops_worst():
    problem = raypga.Problem(lambda x: x @ 2 ** np.arange(30), raypga.Binary(30), "max")
    selection = GA(tournament=3, crossover_rate=0, mutation_rate=0)
    before, after = (
        [
            problem.f(x)
            for partition in solve_inline(
                Panmictic(48, 4), problem, algorithm=selection, max_generations=generation_count
            ).populations
            for x in partition
        ]
        for generation_count in (0, 1)
    )
    assert after.count(max(before)) == 3
    assert set(after) <= set(sorted(before)[2:])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(parts=st.integers(2, 5), tournament=st.integers(1, 4), extra_count=st.integers(0, 15), elite=st.integers(0, 3))
def test_any_partitioning_preserves_population_size_and_elites(parts, tournament, extra_count, elite):
    size = parts * max(2, tournament) + extra_count
    algorithm = GA(tournament, mutation_rate=0.3, elite=elite)
    before, after = (
        sorted(
            TRAP.evaluate(x)
            for partition in solve_inline(
                Panmictic(size, parts), algorithm=algorithm, max_generations=generation_count
            ).populations
            for x in partition
        )[::-1]
        for generation_count in (3, 4)
    )
    assert len(before) == len(after) == size
    assert all(new >= old for old, new in zip(before[:elite], after, strict=False))


@pytest.mark.parametrize("budget", [1, 7, 1003])
def test_max_evaluations_is_exact_and_best_value_is_reported(budget):
    evaluated = []
    problem = raypga.Problem(lambda x: evaluated.append(x @ x) or evaluated[-1], raypga.Real(-5, 5, size=4))
    result = solve_inline(Panmictic(40, 3), problem, max_evaluations=budget)
    assert len(evaluated) == result.nfev == budget
    assert result.fun == min(evaluated) == result.x @ result.x


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    model = Panmictic(30, 3)
    solve_inline(model, max_evaluations=211, checkpoint=tmp_path / "run")
    resumed, uninterrupted = (
        solve_inline(model, max_generations=25, checkpoint=tmp_path / "run"),
        solve_inline(model, max_generations=25),
    )
    assert resumed.nfev == uninterrupted.nfev
    np.testing.assert_array_equal(np.concatenate(resumed.populations), np.concatenate(uninterrupted.populations))


def test_planner_assigns_more_partitions_to_slower_fitness():
    plans = [raypga.plan(TRAP, model=Panmictic(400), workers=64, t_f=t_f, t_c=1e-3) for t_f in (1e-8, 1e-3, 1e-1)]
    cheap, moderate, expensive = (plan.model.parts for plan in plans)
    assert 1 == cheap < moderate < expensive
    assert raypga.Plan.from_json(plans[1].to_json()).model == plans[1].model


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Panmictic(1), "population=1"),
        (lambda: Panmictic(10, 0), "parts=0"),
        (lambda: solve_inline(Panmictic(10, 6)), "at least 12"),
        (lambda: solve_inline(Panmictic(10, 2, tournament=3)), r"GA\(tournament=3\)"),
    ],
)
def test_invalid_arguments_raise_usage_error(action, message):
    with pytest.raises(UsageError, match=message):
        action()
