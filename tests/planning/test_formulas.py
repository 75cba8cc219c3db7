"""The closed-form optima in the choice of a plan, and `sizing="formulas"`."""

import math

import pytest

import raypga
from raypga import GA, Islands, MasterSlave, Plan, UsageError, theory
from raypga.problems import Trap

TRAP, QUALITY_GOAL = Trap(20, 4), {"quality": 0.8, "confidence": 0.9}


def get_optima(plan):
    return [plan.rounds[0].analytic_optima[name] for name in ("r*", "delta*", "tau*")]


@pytest.mark.parametrize("workers", [1, 4, 16, 512])
@pytest.mark.parametrize("t_f", [1e-8, 1e-5, 1e-4, 1e-2])
def test_formula_sizing_runs_rounded_and_clipped_optima(workers, t_f):
    plan = raypga.plan(TRAP, **QUALITY_GOAL, sizing="formulas", workers=workers, t_f=t_f, t_c=1e-3)
    (deme_count, degree, epoch_count), model = get_optima(plan), plan.model
    assert model.demes == max(1, min(round(deme_count), workers))
    assert model.degree == min(max(1, round(degree)), model.demes - 1)
    max_epochs = math.ceil(theory.max_epochs(demes=model.demes, degree=model.degree))
    assert (model.epochs, model.epoch) == (min(max(2, round(epoch_count)), max_epochs), "converged")


@pytest.mark.parametrize("t_f", [1e-6, 1e-5, 1e-4, 1e-3])
def test_search_is_bounded_by_optima_and_no_slower_than_formulas(t_f):
    searched, closed_form = (
        raypga.plan(TRAP, **QUALITY_GOAL, sizing=sizing, workers=4096, t_f=t_f, t_c=1e-3)
        for sizing in ("search", "formulas")
    )
    deme_count, degree, _ = get_optima(searched)
    assert searched.model.demes <= math.ceil(deme_count) and searched.model.degree <= math.ceil(degree)
    assert searched.model.demes == 1 or searched.rounds[0].workers <= math.ceil(deme_count)
    assert searched.predicted_seconds <= closed_form.predicted_seconds


def test_plan_names_limit_of_each_formula():
    text = repr(raypga.plan(TRAP, **QUALITY_GOAL, sizing="formulas", workers=8, t_f=0.01, t_c=1e-3))
    assert "r = 8 (the worker count), delta = 7 (at most r - 1), tau = 4 (Eq 22's maximum)" in text
    assert "r = 3 (set by the model)" in repr(raypga.plan(TRAP, model=Islands(demes=3), t_f=0.01))


@pytest.mark.parametrize("model", [Islands(demes=5), Islands(topology="ring"), Islands(deme_size=4), Islands(epoch=3)])
def test_formula_sizing_keeps_specified_arguments(model):
    planned = raypga.plan(TRAP, model=model, algorithm=GA(), sizing="formulas", workers=8, t_f=0.01).model.to_dict()
    assert all(value in (None, planned[name]) for name, value in model.to_dict().items())


def test_later_rounds_use_sizing_of_plan():
    plan = Plan.from_json(raypga.plan(TRAP, algorithm=GA(), sizing="formulas", workers=4, t_f=1e-4).to_json())
    rounds = raypga.solve(TRAP, plan=plan, algorithm=GA(), seed=1, max_evaluations=30_000, backend="inline").plan.rounds
    assert len(rounds) > 1
    assert {(item.model.demes, item.model.epoch) for item in rounds} == {(4, "converged")}


@pytest.mark.parametrize(
    "keywords",
    [
        {"sizing": "formula"},
        {"sizing": "formulas", "model": MasterSlave()},
        {"sizing": "formulas", "asynchronous": True},
    ],
)
def test_invalid_sizing_is_rejected(keywords):
    with pytest.raises(UsageError, match="sizing"):
        raypga.solve(TRAP, **keywords)
