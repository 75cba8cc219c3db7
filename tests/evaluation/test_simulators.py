"""A fitness that returns a dict, takes `rng` or writes files, and the record of its evaluations."""

import os
import pickle
import time
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

import raypga
from raypga import Categorical, EvaluationError, Integer, Optimizer, Real, Result, UsageError

BOX = Real(-5, 5, size=2)
INLINE = {"seed": 1, "backend": "inline"}


def compute_sphere(x):
    return float(x @ x)


def simulate_design(x):
    return {"fun": x @ x, "constraints": [1 - x[0], x[1] - 4], "equalities": x[1] - 2, "mass": x.sum(), "tag": "=a"}


def simulate_designs(xs):
    constraints = [1 - xs[:, 0], xs[:, 1] - 4]
    fun = (xs**2).sum(axis=1)
    return {"fun": fun, "constraints": constraints, "equalities": xs[:, 1] - 2, "mass": xs.sum(axis=1), "tag": "=a"}


@pytest.mark.parametrize(("f", "vectorized"), [(simulate_design, False), (simulate_designs, True)])
def test_dict_gives_the_value_the_constraints_and_extras(f, vectorized):
    result = raypga.minimize(f, BOX, vectorized=vectorized, record=True, max_evaluations=3000, **INLINE)
    assert result.feasible and result.x == pytest.approx([1, 2], abs=0.01)
    table = pd.DataFrame(result.evaluations)
    x0, x1 = table["x[0]"], table["x[1]"]
    expected = (1 - x0).clip(0) + (x1 - 4).clip(0) + (abs(x1 - 2) - 1e-4).clip(0)
    assert len(table) == 3000 and set(table.tag) == {"=a"}
    np.testing.assert_allclose(table[["violation", "mass", "fun"]].T, [expected, x0 + x1, x0**2 + x1**2], atol=1e-12)


def test_optimizer_takes_a_dict():
    optimizer = Optimizer(BOX, seed=1, constraints=lambda x: x[0])
    candidate = optimizer.ask()
    optimizer.tell(candidate, {"fun": 2, "constraints": {"stress": 3.0}, "fun_count": np.int64(7), "error": 0.5})
    result = optimizer.get_result()
    assert (result.fun, result.violation) == (2, 3 + max(0, candidate.x[0]))
    assert (result.evaluations["fun_count"], result.evaluations["extra.error"]) == ([7], [0.5])


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"value": 1.0}, 'key "fun"'),
        ({"fun": "1"}, "one number"),
        ({"fun": 1.0, "constraints": [True]}, "<= 0"),
        ({"fun": 1.0, "constraint": 1.0}, 'Use "constraints"'),
    ],
)
def test_invalid_dict_is_rejected_with_its_cause(returned, message):
    with pytest.raises(EvaluationError, match=message):
        raypga.minimize(lambda x: returned, BOX, max_evaluations=20, **INLINE)


def test_record_has_every_call_with_its_status_and_time():
    calls = []

    def fail_in_places(x):
        calls.append(x["depth"])
        time.sleep(0.001)
        return {1: np.nan, 2: None}.get(x["depth"], x["rate"]) + x["weights"].sum()

    space = {"rate": Real(0, 1), "depth": Integer(1, 4), "fun": Categorical(["a", "b"]), "weights": Real(0, 1, 2)}
    result = raypga.maximize(fail_in_places, space, on_error="worst", max_evaluations=60, **INLINE)
    table = pd.DataFrame(result.evaluations)
    assert list(table)[:7] == ["rate", "depth", "x.fun", "weights[0]", "weights[1]", "fun", "violation"]
    assert table.depth.tolist() == calls and table.fun.max() == result.fun
    assert ((table.status == "failed") == (table.depth < 3)).all() and (table.depth < 3).sum() == result.failures
    assert (table.error.str.startswith("TypeError").eq(True) == (table.depth == 2)).all()
    assert table.start_seconds.is_monotonic_increasing and (table.duration_seconds >= 0.001).all()
    assert table.worker.str.endswith(f":{os.getpid()}").all()


@pytest.mark.parametrize("f", [compute_sphere, numba.njit(lambda x: (x * x).sum())])
def test_record_does_not_change_the_answer(f):
    expected = raypga.minimize(f, BOX, max_evaluations=500, **INLINE)
    result = raypga.minimize(f, BOX, max_evaluations=500, record=True, plan=expected.plan, **INLINE)
    assert (
        (result.fun, result.nfev)
        == (expected.fun, 500)
        == (result.evaluations["fun"].min(), len(result.evaluations["fun"]))
    )


def test_record_survives_saving_and_pickling(tmp_path):
    def return_objects(x):
        return {"fun": (x[0], x[1]), "trace": np.arange(2), "handle": os.getcwd}

    result = raypga.minimize(return_objects, BOX, objectives=2, record=True, max_evaluations=40, **INLINE)
    result.save(tmp_path / "result")
    for other in (Result.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        pd.testing.assert_frame_equal(pd.DataFrame(other.evaluations), pd.DataFrame(result.evaluations))
    np.testing.assert_equal(result.evaluations["fun[1]"], result.evaluations["x[1]"])


def test_generation_shares_its_random_numbers_and_the_run_repeats():
    draws = []

    def add_noise(x, *, rng):
        draws.append(rng.normal())
        return compute_sphere(x) + 100 * draws[-1]

    keywords = {"max_evaluations": 1000, "model": raypga.MasterSlave(10), "algorithm": raypga.CMAES(), **INLINE}
    result = raypga.minimize(add_noise, BOX, **keywords)
    assert result.noisy and compute_sphere(result.x) < 1e-3  # Independent noise of this size would hide the optimum.
    assert len(set(draws[10:20])) == 1 and len(set(draws[-50:])) == 50
    assert raypga.minimize(add_noise, BOX, **keywords).fun == result.fun
    assert raypga.minimize(add_noise, BOX, **keywords | {"seed": 2}).fun != result.fun


def test_rng_is_constant_for_a_fitness_declared_deterministic():
    result = raypga.minimize(
        lambda x, *, rng: {"fun": x @ x, "draw": rng.random()},
        BOX,
        noisy=False,
        record=True,
        max_evaluations=60,
        **INLINE,
    )
    assert len(set(result.evaluations["draw"])) == 1


def test_generator_that_the_user_has_bound_is_kept():
    own = np.random.default_rng(0)
    assert raypga.minimize(lambda x, *, rng=own: float(rng is own), BOX, max_evaluations=20, **INLINE).fun == 1


def test_each_evaluation_has_a_new_directory(tmp_path, monkeypatch):
    def run_program(x):
        assert not os.listdir()
        Path("input").write_text(repr(compute_sphere(x)))
        return float(Path("input").read_text())

    monkeypatch.chdir(tmp_path)
    result = raypga.minimize(run_program, BOX, working_directory="runs", record=True, max_evaluations=30, **INLINE)
    assert Path.cwd() == tmp_path and len(os.listdir("runs")) == 30
    values = [float(Path(directory, "input").read_text()) for directory in result.evaluations["directory"]]
    assert values == result.evaluations["fun"].tolist()
    with pytest.raises(UsageError, match="working_directory"):
        raypga.minimize(run_program, BOX, working_directory=Path(result.evaluations["directory"][0], "input"))


@pytest.mark.parametrize("seconds", [0, 0.006])
@pytest.mark.parametrize("count", [1, 50])
def test_initial_values_are_not_evaluated(seconds, count):
    xs, calls = np.random.default_rng(0).uniform(-5, 5, (count, 2)), []
    xs[0] = 0

    def count_calls(x):
        calls.append(tuple(x))
        time.sleep(seconds)
        return -compute_sphere(x)

    values = [-compute_sphere(x) for x in xs]
    result = raypga.maximize(
        count_calls, BOX, initial=xs, initial_values=values, max_evaluations=60, record=True, **INLINE
    )
    assert result.fun == 0 and len(calls) == result.nfev >= 59 and not set(calls) & set(map(tuple, xs))
    assert (result.evaluations["status"] == "initial").sum() == count


@pytest.mark.parametrize(
    ("values", "message"), [([1.0], "1 values, but initial has 2"), ([1.0, "a"], r"initial_values\[1\]")]
)
def test_invalid_initial_values_are_rejected(values, message):
    with pytest.raises(UsageError, match=message):
        raypga.minimize(compute_sphere, BOX, initial=[[0, 0], [1, 1]], initial_values=values)


def test_result_seeds_a_run_with_other_bounds():
    calls = []

    def compute_distance(x):
        calls.append(x["a"])
        time.sleep(0.006)
        return abs(x["a"] - 3) + x["b"].sum()

    def create_space(low, high):
        return {"a": Real(low, high), "b": Integer(0, 3, size=2)}

    first = raypga.minimize(compute_distance, create_space(0, 1), max_evaluations=30, **INLINE)
    earlier = set(calls) - {1.0}
    calls.clear()
    second = raypga.minimize(compute_distance, create_space(0.5, 5), initial=first, max_evaluations=40, **INLINE)
    assert second.fun < 0.5 and second.replayed == 0 and not earlier & set(calls)
    table = pd.DataFrame(first.evaluations)
    keywords = {"initial": table, "initial_values": table.fun, "max_evaluations": 4, **INLINE}
    assert raypga.minimize(compute_distance, create_space(0, 1), **keywords).fun <= first.fun
    with pytest.raises(UsageError, match="another function"):
        raypga.minimize(lambda x: 99.0, create_space(0, 1), initial=first, **INLINE)


def test_result_as_initial_is_scored_with_the_new_constraints():
    def return_equality(x):
        return {"fun": x[0], "equalities": x[1]}

    keywords = {"max_evaluations": 50, "record": True, **INLINE}
    first = raypga.minimize(return_equality, BOX, equality_tolerance=2, constraints=lambda x: -x[0], **keywords)
    second = raypga.minimize(return_equality, BOX, equality_tolerance=0.5, initial=first, **keywords)
    table = pd.DataFrame(second.evaluations)
    np.testing.assert_allclose(table.violation, (abs(table["equalities[0]"]) - 0.5).clip(0))
    assert (table.status == "initial").sum() >= 48 and second.fun == table.fun[table.violation == 0].min()


@pytest.mark.parametrize("is_nested", [False, True])
def test_table_of_a_conditional_space_is_accepted_as_initial(is_nested):
    model = Categorical([{"kind": "a"}, {"kind": "b", "depth": Integer(1, 9)}])
    space, seen = {"model": model, "limit": [None, 1, 2]} if is_nested else model, []
    keywords = {"max_evaluations": 8, "record": True, "noisy": False, **INLINE}
    first = raypga.minimize(lambda x: seen.append(x) or 0.0, space, **keywords)
    raypga.minimize(lambda x: seen.append(x) or 0.0, space, initial=pd.DataFrame(first.evaluations), **keywords)
    assert seen[:8] == seen[8:]
