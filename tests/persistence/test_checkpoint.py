import os
import signal
import threading
import time
from dataclasses import replace

import numba
import numpy as np
import pytest

import raypga
from raypga import GA, Binary, Categorical, CheckpointError, Integer, Islands, MasterSlave, Permutation, Real


def compute_sine_sum(x):
    return float(np.sin(x * np.arange(1, len(x) + 1)).sum())


def run_search(f=compute_sine_sum, space=None, **keywords):
    keywords = {"seed": 5, "max_evaluations": 3000, "backend": "inline", "workers": 2} | keywords
    return raypga.minimize(f, space or Real(-2, 2, size=5), **keywords)


def create_interrupting_fitness(f, call_number):
    """Return `f`, wrapped to raise SIGINT during call number `call_number`."""
    call_numbers = iter(range(1, 10**9))

    def evaluate(x):
        if next(call_numbers) == call_number:
            signal.raise_signal(signal.SIGINT)
        return f(x)

    return evaluate


def assert_same_run(first, second):
    assert (first.nfev, first.stop, first.generations) == (second.nfev, second.stop, second.generations)
    for name in ("x", "fun"):
        np.testing.assert_equal(getattr(first, name), getattr(second, name))
    np.testing.assert_equal(list(first.populations), list(second.populations))
    np.testing.assert_equal(first.history["best"], second.history["best"])


CASES = {
    "default reals": {},
    "default bits": {"space": Binary(40)},
    "permutation": {"space": Permutation(12)},
    "islands": {"model": Islands(4, 12, epoch=3)},
    "mixed islands": {"model": Islands(2, 12, epoch="converged"), "algorithm": [raypga.DE(), raypga.CMAES()]},
    "panmictic": {"model": raypga.Panmictic(24, 3)},
    "cellular": {"model": raypga.Cellular((4, 5))},
    "operators": {"model": MasterSlave(10), "algorithm": GA(mutation=lambda x, rng: x + rng.normal(size=5) / 9)},
}


@pytest.mark.parametrize("keywords", CASES.values(), ids=CASES)
def test_repeatedly_interrupted_run_equals_uninterrupted_run(keywords, tmp_path):
    first = run_search(create_interrupting_fitness(compute_sine_sum, 4), checkpoint=tmp_path / "run", **keywords)
    stop_reasons = [
        run_search(
            create_interrupting_fitness(compute_sine_sum, call_number), checkpoint=tmp_path / "run", **keywords
        ).stop
        for call_number in (31, 500, 777)
    ]
    assert [first.stop, *stop_reasons] == ["interrupted"] * 4
    resumed = run_search(checkpoint=tmp_path / "run", **keywords)
    assert_same_run(resumed, run_search(**keywords))
    assert resumed.replayed > 0
    assert os.listdir(tmp_path) == ["run"]


def test_cache_evaluates_each_genome_once_across_resume(tmp_path):
    calls, keywords = [], {"space": Binary(12), "model": MasterSlave(16), "max_evaluations": 300, "noisy": False}
    plan = run_search(**keywords).plan
    keywords["plan"] = replace(plan, rounds=(replace(plan.rounds[0], caching=True),))
    expected = run_search(lambda x: calls.append(x.tobytes()) or compute_sine_sum(x), **keywords)
    assert expected.nfev == len(calls) == len(set(calls))
    run_search(create_interrupting_fitness(compute_sine_sum, 120), checkpoint=tmp_path / "run", **keywords)
    assert_same_run(run_search(checkpoint=tmp_path / "run", **keywords), expected)


def test_finished_run_returns_immediately_and_larger_limits_extend_it(tmp_path):
    keywords = {"model": MasterSlave(20), "checkpoint": tmp_path / "run", "algorithm": GA()}
    first = run_search(max_evaluations=1000, **keywords)
    assert_same_run(run_search(max_evaluations=1000, seed=None, **keywords), first)
    extended, expected = (
        run_search(max_evaluations=2500, **keywords),
        run_search(max_evaluations=2500, **keywords | {"checkpoint": None}),
    )
    assert (extended.nfev, extended.fun) == (2500, expected.fun)


def test_choices_keep_object_identity_after_resume(tmp_path):
    oak, elm = object(), object()
    space = {"n": Integer(-2, 9), "tree": Categorical([oak, elm])}
    for budget in (60, 200):
        result = run_search(
            lambda x: len(range(x["n"])) + (x["tree"] is elm),
            space,
            checkpoint=tmp_path / "run",
            max_evaluations=budget,
        )
    assert result.x["tree"] is oak and type(result.x["n"]) is int


def test_checkpoint_resumes_after_evaluation_error(tmp_path):
    calls = iter(range(10**9))
    with pytest.raises(raypga.EvaluationError):
        run_search(lambda x: compute_sine_sum(x) + 0 // (next(calls) - 700), checkpoint=tmp_path / "run")
    assert_same_run(run_search(checkpoint=tmp_path / "run"), run_search())


def test_checkpoint_accepts_url():
    run_search(checkpoint="memory://runs/a", max_evaluations=100)
    assert run_search(checkpoint="memory://runs/a", max_evaluations=100).replayed > 0


@pytest.mark.parametrize(
    ("change", "argument_name"),
    [
        ({"space": Real(-2, 3, size=5)}, "space"),
        ({"algorithm": GA()}, "algorithm"),
        ({"model": MasterSlave(10)}, "model"),
        ({"seed": 6}, "seed"),
        ({"plan": raypga.plan(compute_sine_sum, Real(-2, 2, size=5), model=MasterSlave(10), t_f=1e-6)}, "plan"),
        ({"f": lambda x: compute_sine_sum(x) + 1e-3}, "fitness"),
        ({"constraints": lambda x: 1}, "constraints"),
    ],
)
def test_checkpoint_of_another_run_is_rejected_and_unchanged(change, argument_name, tmp_path):
    run_search(checkpoint=tmp_path / "run", max_evaluations=200)
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(CheckpointError, match=f"its {argument_name}"):
        run_search(checkpoint=tmp_path / "run", **change)
    assert (tmp_path / "run").read_bytes() == before


def test_corrupt_or_unrelated_file_is_rejected_and_unchanged(tmp_path):
    path, rng = tmp_path / "run", np.random.default_rng(0)
    run_search(checkpoint=path, max_evaluations=200)
    original = path.read_bytes()
    offsets = [*range(90), *rng.integers(len(original), size=100)]
    flipped = [
        original[:offset] + bytes([original[offset] ^ 1 << rng.integers(8)]) + original[offset + 1 :]
        for offset in offsets
    ]
    for content in [b"unrelated file", *(original[:offset] for offset in offsets), *flipped]:
        path.write_bytes(content)
        with pytest.raises(CheckpointError):
            run_search(pytest.fail, checkpoint=path)
        assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["missing/run", "."])
def test_unwritable_path_fails_before_any_evaluation(name, tmp_path):
    with pytest.raises(CheckpointError, match="Cannot"):
        run_search(pytest.fail, checkpoint=tmp_path / name)


@numba.njit
def hang_near_optimum(x, release):
    while abs(x[0]) < 0.01 and not release[0]:
        release[1] = np.random.random() + 1
    return abs(x[0])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_interrupts_run_that_hangs_in_compiled_code(signal_number, tmp_path, request):
    release, received = np.zeros(2), []

    def record_signal(signal_number, frame):
        received.append(signal_number)

    previous_handler = signal.signal(signal_number, record_signal)
    request.addfinalizer(lambda: signal.signal(signal_number, previous_handler))

    def signal_when_hung():
        while not release[1]:
            time.sleep(0.01)
        signal.raise_signal(signal_number)

    threading.Thread(target=signal_when_hung, daemon=True).start()
    result = run_search(hang_near_optimum, args=(release,), checkpoint=tmp_path / "run")
    release[0] = 1
    assert result.stop == "interrupted" and result.fun >= 0.01
    assert signal.getsignal(signal_number) is record_signal
    assert received == ([signal_number] if signal_number == signal.SIGTERM else [])
    assert run_search(hang_near_optimum, args=(release,), checkpoint=tmp_path / "run").fun < 0.01
