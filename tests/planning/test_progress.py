"""Plans for the time to equal quality."""

import itertools
from dataclasses import replace

import pytest

import raypga
from raypga import Permutation, Plan, Real
from raypga.planning.plan import Costs


def plan_tour(workers, t_f, max_evaluations=50_000):
    return raypga.plan(sum, Permutation(100), workers=workers, t_f=t_f, max_evaluations=max_evaluations)


@pytest.mark.parametrize("t_f", [1e-4, 1e-3, 0.02, 1.0])
def test_printed_speedup_never_falls_with_more_workers_and_is_sublinear(t_f):
    workers, speedups = zip(*plan_tour(256, t_f).speedups, strict=True)
    assert all(later >= 0.9 * earlier for earlier, later in itertools.pairwise(speedups))
    assert speedups[0] == 1 and speedups[-1] < 0.9 * workers[-1]


def test_speedup_is_that_of_evaluations_divided_by_their_inflation():
    plan = plan_tour(64, 1.0)
    assert plan.rounds[0].inflation > 1
    assert plan.speedups[-1][1] == pytest.approx(plan.rounds[0].workers / plan.rounds[0].inflation, rel=0.25)
    assert "equal quality" in repr(plan)


def test_longer_run_has_larger_speedup():
    short, long = (plan_tour(64, 1.0, budget).speedups[-1][1] for budget in (2000, 200_000))
    assert long > 1.5 * short


@pytest.mark.parametrize("t_f", [1e-3, 60.0])
def test_workers_that_leave_too_few_sequential_steps_are_not_used(t_f):
    (first,) = plan_tour(5000, t_f, 5000).rounds
    assert 1 < first.workers <= 5000 / 15


def test_more_workers_than_driver_can_feed_keep_the_stream():
    few, many = (
        raypga.plan(sum, Real(0, 1, size=5), t_f=0.02, workers=count, max_evaluations=2000) for count in (20, 64)
    )
    assert many.is_streaming and many.rounds == few.rounds


def run_vectorized(t_call, **keywords):
    plan = Plan((), Costs(1e-6, t_call=t_call), 1, pilot_size=8)
    keywords |= {"algorithm": raypga.CMAES(), "vectorized": True, "seed": 1}
    result = raypga.minimize(lambda xs: (xs**2).sum(axis=1), Real(-1, 2, size=10), plan=plan, **keywords)
    return result.plan.rounds[0]


def test_batch_grows_with_fixed_cost_of_call():
    sizes = [run_vectorized(t_call, max_seconds=5, target=1e-3).population_size for t_call in (0.0, 1e-4, 1e-2)]
    assert sizes[0] < sizes[1] <= sizes[2] and sizes[2] >= 256


def test_short_call_does_not_change_run_that_must_repeat():
    rounds = [run_vectorized(t_call, max_evaluations=3000) for t_call in (1e-6, 2e-4)]
    assert rounds[0].model == rounds[1].model


def test_costs_of_plan_keep_fixed_cost_of_call():
    plan = raypga.plan(sum, Real(0, 1, size=3), t_f=1e-6)
    plan = replace(plan, costs=replace(plan.costs, t_call=0.01))
    assert Plan.from_json(plan.to_json()) == plan and "per call" in repr(plan)
