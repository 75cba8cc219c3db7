import copy
import json

import numpy as np
import pytest
from fixtures.stored_cases import CASES, REALS

import raypga
from raypga import GA, Plan, UsageError
from raypga.cli.output import format_json


def list_leaves(node):
    """Yield each scalar's container and key."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(child, dict | list):
            yield from list_leaves(child)
        else:
            yield node, key


def create_plan(name):
    return raypga.plan(CASES[name].problem, t_f=1e-3, workers=4, **CASES[name].keywords)


@pytest.mark.parametrize("name", CASES)
def test_plan_survives_json_round_trip(name):
    plan = create_plan(name)
    assert Plan.from_json(plan.to_json()) == plan
    assert Plan.from_json(format_json(plan.to_dict())).model == plan.model


@pytest.mark.parametrize(
    "keywords",
    [
        {"model": raypga.MasterSlave(30)},
        {"algorithm": GA(np.int64(3), crossover_rate=np.float32(0.5)), "model": raypga.MasterSlave(np.int32(12))},
    ],
)
def test_plan_with_numpy_values_survives_json_round_trip(keywords):
    plan = raypga.solve(REALS, seed=1, max_evaluations=200, backend="inline", **keywords).plan
    assert Plan.from_json(plan.to_json()) == plan


@pytest.mark.parametrize("name", ["ga-islands", "mixed-graph", "cooling", "memetic"])
def test_counts_written_as_floats_are_read_as_integers(name):
    plan = create_plan(name)
    loaded = Plan.from_dict(json.loads(plan.to_json(), parse_int=float))
    first, second = (CASES[name].run(plan=item, max_evaluations=200) for item in (plan, loaded))
    assert loaded == plan and first.fun == second.fun


@pytest.mark.parametrize("name", ["ga-islands", "cooling"])
@pytest.mark.parametrize("value", ["text", -1, 2.5, None, [], True])
def test_edited_plan_runs_or_is_rejected_with_the_key(name, value):
    original = create_plan(name).to_dict()
    for index in range(len(list(list_leaves(original)))):
        values = copy.deepcopy(original)
        parent, key = list(list_leaves(values))[index]
        parent[key] = value
        try:
            result = raypga.solve(
                CASES[name].problem, plan=Plan.from_dict(values), max_evaluations=90, backend="inline"
            )
        except UsageError as error:
            assert str(key) in str(error) or isinstance(key, int), key
        else:
            assert result.nfev == 90 and repr(result.plan)


def test_kind_is_read_in_any_case_and_unknown_names_are_rejected():
    plan = create_plan("de-islands")
    assert Plan.from_json(plan.to_json().replace('"DE"', '"de"').replace('"Islands"', '"islands"')) == plan
    for old, new, message in [
        ('"DE"', '"base"', r"rounds\[0\]\.algorithms\[0\]\.kind is 'base'; expected one of GA"),
        ('"caching"', '"cashing"', r"rounds\[0\]\.cashing is not a known key. Did you mean 'caching'"),
        ('"format": 2', '"format": 99', "Upgrade"),
    ]:
        with pytest.raises(UsageError, match=message):
            Plan.from_json(plan.to_json().replace(old, new))
