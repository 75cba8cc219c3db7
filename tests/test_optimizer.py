"""`Optimizer` runs the search of `minimize` by ask and tell."""

import functools
import json
import math
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from assertions import assert_same_answer

import raypga
from raypga import DE, GA, Binary, Categorical, Integer, Islands, Permutation, Real, UsageError
from raypga.persistence.checkpoint import CheckpointFile

Optimizer = functools.partial(raypga.Optimizer, t_f=1e-3)  # Too cheap for `Surrogate`, which would slow the tests.
BOX = Real(-5, 5, size=4)


def compute_sphere(x):
    return (x - 1) @ (x - 1)


def compute_mixed_cost(x):
    return abs(np.log10(x["rate"]) + 3) + abs(x["depth"] - 4) + (x["unit"] == "tanh")


def swap_ends(x, rng):
    if rng.random() < 0.5:
        x[[0, -1]] = x[[-1, 0]]
    return x


MIXED_SPACE = {"rate": Real(1e-5, 1, log=True), "depth": Integer(1, 8), "unit": Categorical(["relu", "tanh"])}
CASES = {
    "reals": (compute_sphere, BOX, {}),
    "target": (compute_sphere, BOX, {"target": 0.01}),
    "bits": (lambda x: -x.sum(), Binary(60), {}),
    "permutation": (lambda x: abs(x - np.arange(12)).sum(), Permutation(12), {"improve": swap_ends}),
    "dict": (compute_mixed_cost, MIXED_SPACE, {}),
    "constraints": (compute_sphere, BOX, {"constraints": lambda x: x[0]}),
    "failures": (lambda x: np.nan if x[0] > 2 else compute_sphere(x), BOX, {}),
    "front": (lambda x: (x @ x, compute_sphere(x)), BOX, {"objectives": 2}),
    "islands": (compute_sphere, BOX, {"model": Islands(3, 10, "ring", epoch=2), "algorithm": [DE(), GA()]}),
    "cellular": (lambda x: -x.sum(), Binary(60), {"model": raypga.Cellular((4, 4), parts=2)}),
}


def run_with_outstanding(optimizer, f, worker_count, generator=None, max_tell_count=None):
    """Keep up to `worker_count` candidates outstanding. Tell the oldest, or with `generator` a random one."""
    outstanding, told = [], []
    while len(told) != max_tell_count:
        outstanding += optimizer.ask(worker_count - len(outstanding))
        if not outstanding:
            break
        candidate = outstanding.pop(generator.randrange(len(outstanding)) if generator else 0)
        told.append((candidate, f(candidate.x)))
        optimizer.tell(*told[-1])
    return told, outstanding


@pytest.mark.parametrize("name", CASES)
def test_sequential_use_gives_the_answer_of_minimize(name):
    f, space, keywords = CASES[name]
    optimizer = Optimizer(space, seed=2, max_evaluations=700, **keywords)
    run_with_outstanding(optimizer, f, 1)
    result = optimizer.get_result()
    expected = raypga.minimize(f, space, seed=2, max_evaluations=700, plan=result.plan, backend="inline", **keywords)
    assert_same_answer(result, expected)
    np.testing.assert_equal(list(result.populations), list(expected.populations))


@pytest.mark.parametrize("name", CASES)
def test_synchronous_plan_gives_the_answer_of_minimize_in_any_order(name):
    f, space, keywords = CASES[name]
    expected = raypga.minimize(f, space, seed=2, max_evaluations=700, backend="inline", **keywords)
    optimizer = Optimizer(space, seed=2, max_evaluations=700, plan=expected.plan, **keywords)
    run_with_outstanding(optimizer, f, 7, random.Random(0))
    assert_same_answer(optimizer.get_result(), expected)


@pytest.mark.parametrize("worker_count", [3, 16, 70])
@pytest.mark.parametrize("name", ["reals", "bits", "permutation", "dict", "constraints", "failures", "front"])
def test_asynchronous_run_fills_every_worker_and_reports_a_true_answer(name, worker_count):
    f, space, keywords = CASES[name]
    optimizer = Optimizer(space, seed=3, workers=worker_count, max_evaluations=600, **keywords)
    generator, outstanding, told = random.Random(0), [], []
    while outstanding := outstanding + optimizer.ask(worker_count - len(outstanding)):
        assert len(outstanding) == min(worker_count, 600 - len(told))
        candidate = outstanding.pop(generator.randrange(len(outstanding)))
        told.append((candidate.x, f(candidate.x)))
        optimizer.tell(candidate.id, told[-1][1])
    result = optimizer.get_result()
    values = np.array([value for x, value in told if name != "constraints" or x[0] <= 0], float)
    assert (result.nfev, result.stop, result.failures) == (600, "max_evaluations", np.isnan(values).sum())
    if name == "front":
        assert not any(((values <= point).all(axis=1) & (values < point).any(axis=1)).any() for point in result.fun)
    else:
        assert result.fun == np.nanmin(values) == f(result.x)


def test_asynchronous_run_converges_and_repeats():
    results = []
    for _ in range(2):
        optimizer = Optimizer(BOX, seed=1, workers=16, max_evaluations=1500)
        run_with_outstanding(optimizer, compute_sphere, 16, random.Random(0))
        results.append(optimizer.get_result())
    assert_same_answer(*results)
    assert results[0].fun < 1e-3  # Random search reaches about 1.


@pytest.mark.parametrize("lost_id", [0, 8, 30])
def test_candidate_that_is_never_told_does_not_block_the_search(lost_id):
    optimizer = Optimizer(BOX, seed=1, max_evaluations=1000)
    while candidate := optimizer.ask():
        if candidate.id != lost_id:
            optimizer.tell(candidate, compute_sphere(candidate.x))
    result = optimizer.get_result()
    assert result.nfev == 999 and result.fun < 1e-3


def test_synchronous_ask_returns_none_until_the_batch_is_told():
    optimizer = Optimizer(BOX, seed=1, asynchronous=False)
    candidates = optimizer.ask(100)
    assert len(candidates) == 8 and optimizer.ask() is None
    for candidate in candidates:
        optimizer.tell(candidate, compute_sphere(candidate.x))
    assert optimizer.ask() is not None


def test_result_covers_values_told_in_the_middle_of_a_batch():
    optimizer, values = Optimizer(BOX, "max", seed=1, workers=4), []
    for _ in range(40):
        candidate = optimizer.ask()
        values.append(compute_sphere(candidate.x))
        optimizer.tell(candidate, values[-1])
        result = optimizer.get_result()
        assert (result.fun, result.nfev, result.stop) == (max(values), len(values), None)


@pytest.mark.parametrize("worker_count", [1, 8])
def test_noise_is_detected_and_the_answer_is_a_mean(worker_count):
    rng, optimizer = np.random.default_rng(0), Optimizer(BOX, seed=1, workers=worker_count, max_evaluations=2000)
    told, _ = run_with_outstanding(optimizer, lambda x: compute_sphere(x) + rng.normal(0, 0.5), worker_count)
    result = optimizer.get_result()
    assert result.noisy and result.nfev == len(told) == 2000
    assert result.fun == pytest.approx(compute_sphere(result.x), abs=0.2)  # Four standard errors of 100 samples.


@pytest.mark.parametrize(
    ("keywords", "stop"),
    [
        ({"target": 0.1}, "target"),
        ({"max_generations": 3}, "max_generations"),
        ({"max_seconds": 1e-9}, "max_seconds"),
        ({"callback": lambda result: result.nfev > 50}, "callback"),
    ],
)
def test_stopping_criterion_ends_the_run(keywords, stop):
    optimizer = Optimizer(BOX, seed=1, workers=4, **keywords)
    told, _ = run_with_outstanding(optimizer, compute_sphere, 4)
    result = optimizer.get_result()
    assert (result.stop, result.nfev, result.fun) == (stop, len(told), min(value for _, value in told))


def test_invalid_tell_leaves_the_optimizer_usable():
    def run(should_misuse):
        optimizer = Optimizer(BOX, seed=1, max_evaluations=60)
        while candidate := optimizer.ask():
            misuses = [(999, 1.0, "unknown"), (-1, 1.0, "unknown"), ("a", 1.0, "must be a candidate")]
            misuses += [(candidate, value, "one number") for value in ([1, 2], None, "3")]
            misuses += [(candidate, {"cost": 1}, 'key "fun"')]
            misuses += [(0, 1.0, "already been told")] * (candidate.id > 0)
            for target, value, message in misuses * should_misuse:
                with pytest.raises(UsageError, match=message):
                    optimizer.tell(target, value)
            optimizer.tell(candidate, compute_sphere(candidate.x))
        return optimizer.get_result()

    assert_same_answer(run(True), run(False))


def test_invalid_use_is_rejected_by_name():
    with pytest.raises(UsageError, match="timeout does not apply"):
        Optimizer(BOX, timeout=1)
    with Optimizer(BOX) as optimizer, pytest.raises(UsageError, match="no result yet"):
        optimizer.get_result()
    with pytest.raises(UsageError, match="closed"):
        optimizer.ask()


def test_threads_may_share_an_optimizer():
    optimizer = Optimizer(BOX, seed=1, workers=4, max_evaluations=800)
    with ThreadPoolExecutor(4) as threads:
        logs = list(threads.map(lambda _: run_with_outstanding(optimizer, compute_sphere, 1)[0], range(4)))
    assert sorted(candidate.id for log in logs for candidate, _ in log) == list(range(800))


@pytest.mark.parametrize("name", ["reals", "permutation", "front", "islands"])
def test_resume_at_any_point_does_not_change_the_answer(name, tmp_path):
    f, space, keywords = CASES[name]
    keywords = keywords | {"seed": 4, "workers": 6, "max_evaluations": 150, "t_f": 0.01}

    def run(checkpoint):
        optimizer, outstanding, generator = Optimizer(space, checkpoint=checkpoint, **keywords), [], random.Random(0)
        while outstanding := outstanding + optimizer.ask(6 - len(outstanding)):
            if generator.random() < 0.3 and checkpoint:
                optimizer.close()
                optimizer = Optimizer(space, checkpoint=checkpoint, **keywords)
                untold = [(candidate.id, candidate.x) for candidate in optimizer.ask(len(outstanding))]
                np.testing.assert_equal(untold, [(candidate.id, candidate.x) for candidate in outstanding])
            candidate = outstanding.pop(generator.randrange(len(outstanding)))
            optimizer.tell(candidate, f(candidate.x))
        optimizer.close()
        return optimizer.get_result()

    assert_same_answer(run(tmp_path / "run"), run(None))


KILLED_SCRIPT = """
import json, os, sys, raypga
optimizer = raypga.Optimizer(raypga.Real(-5, 5, size=4), seed=1, workers=4, max_evaluations=60, checkpoint=sys.argv[1])
for candidate in optimizer.ask(20):
    optimizer.tell(candidate, (candidate.x - 1) @ (candidate.x - 1))
print(json.dumps([(candidate.id, candidate.x.tolist()) for candidate in optimizer.ask(4)]), flush=True)
os._exit(9)
"""


def test_another_process_resumes_with_candidates_outstanding(tmp_path):
    process = subprocess.run([sys.executable, "-c", KILLED_SCRIPT, tmp_path / "run"], capture_output=True, check=False)
    (first_id, _), *untold = json.loads(process.stdout)
    with Optimizer(BOX, workers=4, max_evaluations=60, checkpoint=tmp_path / "run") as optimizer:
        with pytest.raises(raypga.CheckpointError, match="in use"):
            Optimizer(BOX, checkpoint=tmp_path / "run")
        assert optimizer.get_result().nfev == 20
        optimizer.tell(first_id, -1.0)
        told, _ = run_with_outstanding(optimizer, compute_sphere, 3)
    assert [[candidate.id, candidate.x.tolist()] for candidate, _ in told[:3]] == untold
    assert optimizer.get_result().nfev == 21 + len(told) == 60


def create_noisy_sphere():
    generator = np.random.default_rng(0)
    return lambda x: compute_sphere(x) + 5 * generator.normal()


@pytest.mark.parametrize("seed", range(12))
def test_late_value_stays_with_its_own_candidate(seed):
    optimizer = Optimizer(BOX, seed=seed, workers=16, max_evaluations=500)
    for candidate in reversed(optimizer.ask(16)):
        optimizer.tell(candidate, compute_sphere(candidate.x))
    result = optimizer.get_result()
    assert result.fun == compute_sphere(result.x)


def test_checkpoint_of_a_small_space_with_many_workers_can_be_resumed(tmp_path):
    space = Integer(0, 2, size=2)
    keywords = {"seed": 1, "workers": 16, "max_evaluations": 150, "t_f": 0.05, "checkpoint": tmp_path / "run"}
    with Optimizer(space, **keywords) as optimizer:
        told, _ = run_with_outstanding(optimizer, lambda x: float(x.sum()), 16, max_tell_count=106)
    with Optimizer(space, **keywords) as optimizer:
        assert optimizer.get_result().nfev == len(told)


@pytest.mark.parametrize("tell_count", [365, 385, 395])
def test_resume_during_the_final_estimate_completes_it(tell_count, tmp_path):
    f, keywords = create_noisy_sphere(), {"seed": 0, "max_evaluations": 400, "t_f": 0.05, "noisy": True}
    for max_tell_count in (tell_count, None):
        with Optimizer(BOX, checkpoint=tmp_path / "run", **keywords) as optimizer:
            run_with_outstanding(optimizer, f, 1, max_tell_count=max_tell_count)
    result = optimizer.get_result()
    assert result.nfev == 400 and abs(result.fun - compute_sphere(result.x)) < 6


@pytest.mark.parametrize("lost_id", [50, 198])
def test_lost_candidate_does_not_prevent_the_final_estimate(lost_id):
    f, optimizer = create_noisy_sphere(), Optimizer(BOX, seed=0, max_evaluations=200, noisy=True)
    while candidate := optimizer.ask():
        if candidate.id != lost_id:
            optimizer.tell(candidate, f(candidate.x))
    result = optimizer.get_result()
    assert (result.nfev, result.stop) == (199, "max_evaluations")
    assert abs(result.fun - compute_sphere(result.x)) < 8


def test_minimize_evaluates_the_outstanding_candidates_of_a_stream(tmp_path):
    keywords = {"seed": 7, "workers": 16, "max_evaluations": 60, "checkpoint": tmp_path / "run"}
    with Optimizer(BOX, **keywords) as optimizer:
        told, outstanding = run_with_outstanding(optimizer, compute_sphere, 16, max_tell_count=30)
    result = raypga.minimize(compute_sphere, BOX, backend="inline", **keywords)
    expected_values = {value for _, value in told} | {compute_sphere(candidate.x) for candidate in outstanding}
    assert result.nfev == 60 and expected_values < set(result.evaluations["fun"])


def test_minimize_keeps_told_values_and_rejects_outstanding_candidates_of_a_generation(tmp_path):
    keywords = {"seed": 7, "workers": 16, "max_evaluations": 96, "checkpoint": tmp_path / "run", "asynchronous": False}
    with Optimizer(BOX, **keywords) as optimizer:
        optimizer.ask(3)
    with pytest.raises(raypga.CheckpointError, match="3 candidates"):
        raypga.minimize(compute_sphere, BOX, backend="inline", **keywords)
    with Optimizer(BOX, **keywords) as optimizer:
        while candidates := optimizer.ask(16):
            for candidate in candidates:
                optimizer.tell(candidate, compute_sphere(candidate.x))
    result = raypga.minimize(compute_sphere, BOX, backend="inline", **keywords)
    assert result.fun <= optimizer.get_result().fun and result.nfev == 96


def test_operator_error_in_ask_loses_no_candidate():
    calls = []

    def fail_once(x):
        calls.append(x)
        if len(calls) == 10:
            raise ValueError
        return x

    optimizer = Optimizer(BOX, seed=0, max_evaluations=16, improve=fail_once)
    with pytest.raises(raypga.EvaluationError):
        optimizer.ask(16)
    assert len(run_with_outstanding(optimizer, compute_sphere, 1)[0]) == 16


def test_failure_can_be_told_where_a_constraint_raises():
    optimizer = Optimizer(BOX, seed=0, asynchronous=False, constraints=lambda x: math.sqrt(x[0]) - 1)
    for candidate in (candidates := optimizer.ask(8)):
        optimizer.tell(candidate, math.nan if candidate.x[0] < 0 else compute_sphere(candidate.x))
    assert optimizer.get_result().failures == sum(candidate.x[0] < 0 for candidate in candidates) > 0


def test_candidate_of_another_optimizer_is_rejected():
    first, second = (Optimizer(BOX, seed=seed) for seed in (1, 2))
    first.ask()
    with pytest.raises(UsageError, match="another optimizer"):
        first.tell(second.ask(), 1.0)


def test_tell_only_appends_to_the_journal_and_survives_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(CheckpointFile, "is_due", lambda self: False)
    (tmp_path / "live").mkdir()
    keywords = {"seed": 1, "workers": 4, "max_evaluations": 60}
    with Optimizer(BOX, checkpoint=tmp_path / "live" / "run", **keywords) as optimizer:
        *candidates, untold = optimizer.ask(20)
        content = (tmp_path / "live" / "run").read_bytes()
        for candidate in reversed(candidates):
            optimizer.tell(candidate, compute_sphere(candidate.x))
        assert (tmp_path / "live" / "run").read_bytes() == content
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
        with Optimizer(BOX, checkpoint=tmp_path / "killed" / "run", **keywords) as resumed:
            assert_same_answer(resumed.get_result(), optimizer.get_result())
            assert resumed.ask().id == untold.id
            np.testing.assert_equal(resumed.ask().x, optimizer.ask().x)
