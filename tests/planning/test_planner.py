"""The plans that the planner selects, and their reuse."""

import json
import time
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypga
from raypga import GA, Binary, Blocks, Islands, MasterSlave, Plan, Real, UsageError, theory
from raypga.problems import OneMax, Trap

QUALITY_GOAL = {"quality": 0.8, "confidence": 0.9}
TRAP = Trap(20, 4)


def count_successes(problem, seed_count, **keywords):
    results = (raypga.solve(problem, seed=seed, backend="inline", **keywords) for seed in range(seed_count))
    return sum(problem.quality(result.x) >= 0.8 for result in results)


@pytest.mark.parametrize("problem", [TRAP, Trap(35, 3), Trap(12, 5), OneMax(150)], ids=repr)
def test_single_deme_meets_confidence(problem):
    assert count_successes(problem, 100, **QUALITY_GOAL) >= 90


@pytest.mark.parametrize(("workers", "t_f"), [(4, 1e-4), (16, 1e-3)])
def test_selected_islands_meet_confidence(workers, t_f):
    plan = raypga.plan(TRAP, **QUALITY_GOAL, workers=workers, t_f=t_f, t_c=1e-3)
    assert plan.model.demes > 1
    assert count_successes(TRAP, 60, plan=replace(plan, rounds=(replace(plan.rounds[0], caching=False),))) >= 54


def test_block_variance_is_estimated_if_omitted():
    specified = raypga.plan(TRAP, **QUALITY_GOAL, workers=1).model.deme_size
    estimated = raypga.plan(TRAP.evaluate, Binary(80), blocks=Blocks(k=4, m=20, d=1), **QUALITY_GOAL, workers=1, seed=1)
    assert estimated.model.deme_size == pytest.approx(specified, rel=0.2)  # Four standard errors of 200 samples.


def test_config_depends_on_ratio_of_t_f_to_t_c():
    cheap, moderate, expensive = (
        raypga.plan(TRAP, **QUALITY_GOAL, workers=8, t_f=t_f, t_c=1e-3) for t_f in (1e-8, 2e-4, 10)
    )
    assert (cheap.model.demes, cheap.rounds[0].workers) == (1, 1)
    assert moderate.model.demes > 1
    assert expensive.rounds[0].workers == 8
    assert expensive.rounds[0].speedup > 7


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 600), st.floats(-7, 1), st.booleans(), st.sampled_from([None, 50, 10**4, 10**8]))
def test_plan_is_valid_and_no_slower_than_its_alternatives(workers, log_t_f, has_quality_goal, budget):
    plan = raypga.plan(
        TRAP, **QUALITY_GOAL if has_quality_goal else {}, workers=workers, t_f=10**log_t_f, max_evaluations=budget
    )
    (first,) = plan.rounds
    assert 1 <= first.workers <= workers
    assert first.model.demes == 1 or first.model.degree == 0 or first.model.migrant_count >= 1
    assert not has_quality_goal or all(seconds >= first.predicted_seconds * 0.999 for _, seconds in first.alternatives)
    assert Plan.from_json(plan.to_json()) == plan


def test_plan_prints_optima_selection_and_speedups():
    plan = raypga.plan(TRAP, **QUALITY_GOAL, workers=512, t_f=0.01, t_c=0.001, generations=50)
    first, (workers, speedups) = plan.rounds[0], zip(*plan.speedups, strict=True)
    assert first.analytic_optima["W*"] == theory.optimal_processors(
        n=first.population_size, t_f=0.01, t_c=0.001, kappa=1
    )
    assert (plan.costs.generations, workers[0], workers[-1], speedups[0]) == (50, 1, 512, 1)
    assert sorted(speedups) == list(speedups)
    assert all(word in repr(plan) for word in ("r* =", "delta* =", "tau* =", "selected", "alternative", "speed-up"))


def test_expensive_fitness_population_covers_the_workers_within_budget():
    plan = raypga.plan(sum, Real(0, 1, size=10), t_f=60, workers=16, max_evaluations=2000, algorithm=raypga.DE())
    assert isinstance(plan.model, MasterSlave) and plan.model.population >= plan.lag == 16
    assert raypga.plan(sum, Real(0, 1, size=10), t_f=60, workers=512, max_evaluations=200).model.deme_size <= 20


def test_plan_repeats_doubling_rounds_with_empty_cost_cache(tmp_path, monkeypatch):
    first = raypga.solve(TRAP, algorithm=GA(), seed=2, max_evaluations=60_000, workers=1)
    assert [item.population_size for item in first.plan.rounds[:3]] == [32, 64, 128]
    monkeypatch.setenv("RAYPGA_CACHE_DIR", str(tmp_path))
    repeated = raypga.solve(TRAP, plan=Plan.from_json(first.plan.to_json()), seed=2, max_evaluations=60_000)
    np.testing.assert_array_equal(repeated.populations, first.populations)


def test_later_rounds_use_user_model_of_plan():
    plan = Plan.from_json(raypga.plan(TRAP, model=Islands(topology=nx.cycle_graph(3)), algorithm=GA()).to_json())
    rounds = raypga.solve(TRAP, plan=plan, seed=1, max_evaluations=30_000).plan.rounds
    assert len(rounds) > 1
    assert {(item.model.demes, item.model.degree) for item in rounds} == {(3, 2)}


def test_worker_count_does_not_change_model_with_specified_demes():
    models = {raypga.plan(TRAP, model=Islands(demes=8), workers=count, t_f=1e-3).model for count in (1, 2, 8, 64)}
    assert len(models) == 1


@pytest.mark.parametrize("keywords", [{"model": MasterSlave(10)}, {"algorithm": GA(tournament=3)}])
def test_keyword_that_contradicts_plan_is_rejected(keywords):
    with pytest.raises(UsageError, match="contradicts"):
        raypga.solve(TRAP, plan=raypga.plan(TRAP, **QUALITY_GOAL), **keywords)


@pytest.mark.parametrize("text", ["", "[]", "{}", json.dumps({"format": 99})])
def test_invalid_plan_json_is_rejected(text):
    with pytest.raises(UsageError, match="plan"):
        Plan.from_json(text)


def test_predicted_seconds_do_not_exceed_max_seconds():
    delays = iter([0.002] * 50)

    def sleep_in_first_calls(x):
        if delay := next(delays, 0):
            time.sleep(delay)
        return x.sum()

    result = raypga.maximize(sleep_in_first_calls, Binary(30), max_seconds=0.5, backend="inline")
    assert 0 < result.plan.predicted_seconds <= 0.5
