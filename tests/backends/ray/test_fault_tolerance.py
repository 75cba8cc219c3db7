"""Workers that crash, hang or become unresponsive do not change the result."""

import dataclasses
import os
import random
import time

import numba
import psutil
import pytest

import raypga
from raypga.backends.ray import actor_pool
from raypga.errors import EvaluationError

BITS = raypga.Binary(200)
MODELS = [
    raypga.Islands(demes=6, deme_size=12, topology="+1+2", epoch=2),
    raypga.MasterSlave(40),
    raypga.Panmictic(48, 4),
    raypga.Cellular((8, 8)),
]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with raypga.local_cluster(4):
        yield


def count_ones(x):
    return x.sum()


def create_reference_run(f, model, workers, uses_remote_evaluation=False, **keywords):
    """Return the inline result of `count_ones`, and a function that repeats it on Ray with `f`."""
    defaults = {"seed": 8, "max_evaluations": 1500}
    inline = raypga.maximize(count_ones, BITS, model=model, backend="inline", workers=workers, **defaults)
    rounds = (
        dataclasses.replace(inline.plan.rounds[0], workers=workers, uses_remote_evaluation=uses_remote_evaluation),
    )
    plan = dataclasses.replace(inline.plan, rounds=rounds)
    return inline, lambda **overrides: raypga.maximize(
        f, BITS, plan=plan, **defaults | {"workers": workers} | keywords | overrides
    )


def create_fault_injecting_fitness(method_name, call_indices, log_directory):
    """Return `count_ones`, but kill or suspend the process at `call_indices`, counted over all workers."""

    def f(x):
        with open(log_directory / "calls", "ab", buffering=0) as log:
            log.write(b".")
            if log.tell() in call_indices:
                getattr(psutil.Process(), method_name)()
        time.sleep(0.0005)
        return x.sum()

    return f


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_killed_workers_do_not_change_the_result(model, tmp_path, assert_same):
    call_indices = random.Random(repr(model)).sample(range(1, 1400), 2)
    uses_remote_evaluation = isinstance(model, raypga.MasterSlave)
    inline, run_on_ray = create_reference_run(
        create_fault_injecting_fitness("kill", call_indices, tmp_path),
        model,
        4,
        uses_remote_evaluation=uses_remote_evaluation,
    )
    result = run_on_ray()
    assert_same(result, inline)
    assert len(result.faults) == 2 and all("crashed" in fault for fault in result.faults)
    assert result.replayed >= 2 or not uses_remote_evaluation


def test_killed_workers_do_not_change_the_pareto_front(tmp_path, assert_same):
    def create_biobjective_fitness(count):
        return lambda x: (count(x[:120]), 120 - x[80:].sum())

    keywords = {"objectives": 2, "seed": 8, "max_evaluations": 1500, "workers": 4}
    inline = raypga.maximize(
        create_biobjective_fitness(count_ones), BITS, model=MODELS[0], backend="inline", **keywords
    )
    result = raypga.maximize(
        create_biobjective_fitness(create_fault_injecting_fitness("kill", [400, 1100], tmp_path)),
        BITS,
        plan=inline.plan,
        **keywords,
    )
    assert_same(result, inline)
    assert len(result.fun) > 1 and len(result.faults) == 2


def test_only_worker_is_replaced_and_its_work_counted_as_replayed(tmp_path, assert_same):
    inline, run_on_ray = create_reference_run(
        create_fault_injecting_fitness("kill", [150, 1200], tmp_path), MODELS[0], 1
    )
    result = run_on_ray()
    assert_same(result, inline)
    assert len(result.faults) == 2
    # Evaluations after a worker's last response are not counted, so `replayed` is a lower bound.
    assert result.replayed <= (tmp_path / "calls").stat().st_size - result.nfev


@pytest.mark.parametrize("timeout", [None, 0.5])
def test_suspended_worker_is_replaced_without_failing_the_genome(timeout, tmp_path, assert_same, monkeypatch):
    monkeypatch.setattr(actor_pool, "UNRESPONSIVE_TIMEOUT_SECONDS", 1.0)
    inline, run_on_ray = create_reference_run(
        create_fault_injecting_fitness("suspend", [500], tmp_path), MODELS[0], 2, timeout=timeout
    )
    result = run_on_ray()
    assert_same(result, inline)
    assert "became unresponsive" in result.faults[0]


@pytest.mark.parametrize("uses_remote_evaluation", [False, True])
def test_checkpoint_after_crash_resumes_with_different_worker_count(uses_remote_evaluation, tmp_path, assert_same):
    f = create_fault_injecting_fitness("kill", [400], tmp_path)
    inline, run_on_ray = create_reference_run(
        f, MODELS[0], 3, uses_remote_evaluation=uses_remote_evaluation, checkpoint=tmp_path / "run.npz"
    )
    assert run_on_ray(callback=lambda result: result.nfev > 500).stop == "callback"
    assert_same(run_on_ray(workers=2), inline)


def test_poison_genome_is_reported_or_scores_worst():
    def crash_at_maximum(x):
        return os._exit(1) if x[0] == 13 and x[1] == 13 else x.sum()

    space, model = raypga.Integer(0, 13, size=2), raypga.Islands(demes=2, deme_size=6, topology="+1", epoch=2)
    keywords = {"model": model, "seed": 1, "workers": 4, "max_evaluations": 1000}
    with pytest.raises(EvaluationError, match=r"3 times at x = \[13, 13\]") as caught:
        raypga.maximize(crash_at_maximum, space, **keywords)
    assert caught.value.genome.tolist() == [13, 13]
    result = raypga.maximize(crash_at_maximum, space, on_error="worst", **keywords)
    assert result.fun == 25 and result.failures > 0


@numba.njit
def loop_forever_on_three_ones(x):
    while x[0] and x[1] and x[2]:
        x[3] = 1 - x[3]
    return x[3:].sum()


@pytest.mark.parametrize("workers", [1, 3])
def test_infinite_loop_in_compiled_code_times_out_and_scores_worst(workers):
    hanging_genome = [1] * 8
    keywords = {"model": raypga.MasterSlave(6), "initial": [[0] * 8, hanging_genome], "max_evaluations": 12, "seed": 2}
    result = raypga.maximize(loop_forever_on_three_ones, raypga.Binary(8), timeout=0.3, workers=workers, **keywords)
    assert result.nfev == 12 and result.failures >= 1 and not result.x[:3].all()


def test_evaluation_that_returns_just_after_timeout_scores_worst():
    def sleep_at_optimum(x):
        time.sleep(0.25 * x.all())
        return x.sum()

    result = raypga.maximize(sleep_at_optimum, raypga.Binary(2), initial=[1, 1], timeout=0.2, max_evaluations=8)
    assert result.fun == 1 and result.failures >= 1
