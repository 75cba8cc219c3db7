"""A pause of the process during the pilot does not change a seeded answer."""

import gc
import itertools
import time

import numpy as np
import pytest
from assertions import assert_same_answer

import raypga
from raypga import Binary, Islands, Real
from raypga.evaluation import python_evaluator, stopwatch
from raypga.planning.requirements import MIN_CACHED_EVALUATION_SECONDS
from raypga.runtime import calibration

CASES = {
    "islands": {"space": Real(-2, 2, size=5), "model": Islands(4, 12, epoch=3)},
    "bits": {"space": Binary(16), "algorithm": raypga.GA()},
    "vectorized": {"space": Binary(16), "algorithm": raypga.GA(), "vectorized": True},
}


@pytest.fixture(autouse=True)
def start_without_cached_costs(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPGA_CACHE_DIR", str(tmp_path))


def run_search(on_call=lambda call_number: None, **keywords):
    call_numbers = itertools.count(1)

    def compute_sine_sum(x):
        on_call(next(call_numbers))
        return np.sin(x * np.arange(1, x.shape[-1] + 1)).sum(axis=-1)

    defaults = {"seed": 5, "max_evaluations": 300, "backend": "inline", "workers": 2}
    return raypga.minimize(compute_sine_sum, **defaults | keywords)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("paused_call", "seconds"), [(1, 0.16), (2, 0.02), (3, 0.05), (4, 0.16), (8, 0.05)])
def test_pause_in_one_call_does_not_change_the_answer(case, paused_call, seconds):
    expected = run_search(**CASES[case])
    result = run_search(lambda call_number: call_number == paused_call and time.sleep(seconds), **CASES[case])
    assert_same_answer(result, expected)


def test_slow_code_around_the_fitness_is_not_timed(monkeypatch):
    convert_numbers = python_evaluator.convert_numbers
    monkeypatch.setattr(python_evaluator, "convert_numbers", lambda *items: time.sleep(1e-3) or convert_numbers(*items))
    assert run_search(**CASES["bits"]).plan.costs.t_f < MIN_CACHED_EVALUATION_SECONDS


def test_garbage_collection_is_not_timed():
    with (watch := stopwatch.Stopwatch()):
        start_seconds = time.thread_time()
        gc.collect()
        collection_seconds = time.thread_time() - start_seconds
    assert watch.seconds < collection_seconds / 2


@pytest.mark.skipif(stopwatch._count_blocking_calls() is None, reason="needs context switch counts of a thread")
@pytest.mark.parametrize("is_blocked", [False, True])
def test_preemption_is_not_timed_but_waiting_is(is_blocked, monkeypatch):
    monkeypatch.setattr(stopwatch, "get_time_excluding_compilation", itertools.count().__next__)
    monkeypatch.setattr(stopwatch, "_count_blocking_calls", itertools.count(step=is_blocked).__next__)
    with (watch := stopwatch.Stopwatch()):
        pass
    assert watch.seconds == 1 if is_blocked else watch.seconds < 1e-3


@pytest.mark.parametrize("model", [Islands(4, 12, epoch=3), Islands(4, 50), Islands(8)], ids=repr)
def test_islands_of_a_cheap_fitness_do_not_depend_on_its_duration(model):
    plans = [
        raypga.plan(np.sum, Real(-2, 2, size=5), model=model, t_f=t_f, workers=2, max_evaluations=30_000)
        for t_f in (1e-7, 3e-6, 3e-5, 2e-4)
    ]
    assert len({repr(plan.model) for plan in plans}) == 1


@pytest.mark.parametrize(
    "keywords",
    [
        {"space": Real(-2, 2, size=5)},
        {"space": Real(-2, 2, size=2), "constraints": lambda x: x[0] + 1, "max_evaluations": 300},
        {"space": raypga.Integer(0, 9, size=6)},
        {"space": Binary(30)},
        {"space": raypga.Permutation(9)},
    ],
    ids=["reals", "constraints", "integers", "bits", "permutation"],
)
def test_short_default_run_does_not_depend_on_the_duration_of_a_cheap_fitness(keywords, monkeypatch):
    def run_with_duration(t_f):
        monkeypatch.setattr(calibration, "update_cached_costs", lambda *_: {"t_f": t_f, "t_own": 1e-7})
        return run_search(**{"max_evaluations": 3000} | keywords)

    assert_same_answer(run_with_duration(2e-4), run_with_duration(1e-7))
