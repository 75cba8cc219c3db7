"""Migration functions and unequal deme sizes."""

import numpy as np
import pytest

import raypga

SPACE = raypga.Real(-5, 5, size=3)


def run_search(model=None, **keywords):
    keywords = {"seed": 3, "max_evaluations": 900, "backend": "inline", "workers": 1} | keywords
    return raypga.maximize(lambda x: -x @ x, SPACE, model=model, **keywords)


def select_best(xs, values, count):
    np.testing.assert_array_equal(values, [x @ x for x in xs])
    return np.argsort(values, kind="stable")[:count]


def replace_worst(xs, values, immigrant_xs, immigrant_values):
    return np.argsort(values, kind="stable")[-len(immigrant_xs) :]


def create_model(**keywords):
    return raypga.Islands(deme_size=[10, 25, 14], topology="+1+2", migration_rate=0.2, epoch=2, **keywords)


def test_functions_reproduce_named_policies_through_plan_and_checkpoint(tmp_path):
    expected = run_search(create_model(emigrants="best", replace="worst"))
    assert [len(population) for population in expected.populations] == [10, 25, 14]
    model = create_model(emigrants=select_best, replace=replace_worst)
    result = run_search(model)
    result.save(tmp_path / "result")
    plan = raypga.Plan.from_json(raypga.Result.load(tmp_path / "result").plan.to_json())
    assert (plan.model.deme_size, plan.model.emigrants) == ((10, 25, 14), "custom")
    run_search(model, checkpoint=tmp_path / "run.ckpt", callback=lambda partial: partial.nfev > 300)
    for other in (result, run_search(model, plan=plan), run_search(model, checkpoint=tmp_path / "run.ckpt")):
        np.testing.assert_equal(list(other.populations), list(expected.populations))
    with pytest.raises(raypga.UsageError, match=r"function for emigrants\. Pass the same model="):
        run_search(plan=plan)


def test_rejecting_every_immigrant_equals_isolation():
    result = run_search(create_model(replace=lambda xs, values, immigrant_xs, _: [None] * len(immigrant_xs)))
    isolated = run_search(raypga.Islands(deme_size=[10, 25, 14], topology="isolated", epoch=2))
    np.testing.assert_equal(list(result.populations), list(isolated.populations))


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("emigrants", lambda xs, values, count: xs[:count], "returned .* expected 2 items, each an index below 10"),
        ("emigrants", lambda xs, values, count: [0], "expected 2 items"),
        ("emigrants", lambda xs, values, count: [0, 10], "below 10"),
        ("emigrants", lambda xs: [0, 1], "raised TypeError"),
        ("replace", lambda *_: [0, 1, 2, 2], "distinct index"),
    ],
)
def test_invalid_function_is_named_in_error(name, function, message):
    with pytest.raises(raypga.EvaluationError, match=rf"Islands\({name}=\).*{message}"):
        run_search(create_model(**{name: function}))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"deme_size": []}, "0 entries"),
        ({"deme_size": [8, 8], "demes": 3}, "demes=3"),
        ({"deme_size": [8, 1]}, r"deme_size\[1\]"),
        ({"deme_size": [80, 4], "degree": 1, "migration_rate": 0.1}, "sends no migrant"),
    ],
)
def test_invalid_size_list_is_rejected(keywords, message):
    with pytest.raises(raypga.UsageError, match=message):
        raypga.Islands(**keywords)
