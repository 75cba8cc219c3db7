"""Streams and the record on Ray."""

import os
import time

import numpy as np
import pandas as pd
import pytest

import raypga

BOX = raypga.Real(-5, 5, size=3)


@pytest.fixture(scope="module", autouse=True)
def start_cluster():
    with raypga.local_cluster(4):
        yield


def create_uneven_sphere(mean_seconds=0.05):
    def sleep_and_score(x):
        time.sleep(mean_seconds * np.random.default_rng().lognormal(-0.5, 1))
        return {"fun": float(x @ x), "process": os.getpid()}

    return sleep_and_score


def repeat_inline(result, **keywords):
    return raypga.minimize(
        lambda x: float(x @ x), BOX, seed=result.seed, plan=result.plan, backend="inline", **keywords
    )


@pytest.mark.parametrize("stop", [{"max_evaluations": 80}, {"target": 0.01}])
@pytest.mark.parametrize("seed", [None, 1])
def test_stream_repeats_inline(seed, stop, assert_same):
    result = raypga.minimize(create_uneven_sphere(), BOX, seed=seed, **stop)
    assert result.plan.asynchronous == (seed is None) and result.plan.is_streaming
    assert_same(repeat_inline(result, **stop), result)
    table = pd.DataFrame(result.evaluations)
    assert len(table) == result.nfev and table.fun.min() == result.fun
    assert table.duplicated(["x[0]", "x[1]", "x[2]"]).sum() + result.replayed <= 3
    assert table.groupby("worker").process.nunique().eq(1).all() and table.worker.nunique() > 1


def test_same_seeded_call_repeats(assert_same):
    assert_same(*(raypga.minimize(create_uneven_sphere(), BOX, seed=2, max_evaluations=50) for _ in range(2)))


def test_slow_evaluation_does_not_hold_up_the_others(tmp_path):
    def block_first_call(x):
        try:
            (tmp_path / "first").touch(exist_ok=False)
        except FileExistsError:
            time.sleep(0.02)
            (tmp_path / x.tobytes().hex()).touch()
            return float(x @ x)
        deadline = time.monotonic() + 60
        while len(os.listdir(tmp_path)) < 50 and time.monotonic() < deadline:
            time.sleep(0.02)
        return {"fun": float(x @ x), "other_count": len(os.listdir(tmp_path))}

    result = raypga.minimize(block_first_call, BOX, max_evaluations=60)
    assert np.nanmax(result.evaluations["other_count"]) >= 50 and result.nfev == 60


def test_small_budget_says_why_workers_were_idle():
    result = raypga.minimize(create_uneven_sphere(0.3), BOX, max_evaluations=3)
    assert "3 evaluations could not occupy 4 workers" in str(result)


@pytest.mark.parametrize(("timeout", "error"), [(1, "exceeded the timeout"), (None, "crashed")])
def test_timeout_and_crash_are_recorded(timeout, error):
    def fail_at_one_point(x):
        time.sleep(0.02)
        if x[0] == 4:
            time.sleep(60) if timeout else os._exit(1)
        return float(x @ x)

    keywords = {"initial": [4, 0, 0], "timeout": timeout, "on_error": "worst", "max_evaluations": 12, "noisy": False}
    table = pd.DataFrame(raypga.minimize(fail_at_one_point, BOX, **keywords).evaluations).set_index("x[0]")
    assert (table.status[4], table.error[4]) == ("failed", error)


def test_islands_in_workers_return_their_evaluations_and_random_numbers_agree(tmp_path):
    def add_noise(x, *, rng):
        return x @ x + rng.normal()

    keywords = {"seed": 1, "max_evaluations": 400, "model": raypga.Islands(4, 10, epoch=2), "record": True}
    remote, inline = (raypga.minimize(add_noise, BOX, backend=name, **keywords) for name in ("ray", "inline"))
    assert remote.fun == inline.fun and len(remote.evaluations["fun"]) == 400
    assert sorted(remote.evaluations["fun"]) == sorted(inline.evaluations["fun"])


@pytest.mark.parametrize("seed", [None, 1])
def test_slow_first_call_in_each_worker_does_not_make_a_cheap_fitness_costly(seed):
    warm_processes = {os.getpid()}

    def import_slowly(x):
        if os.getpid() not in warm_processes:
            time.sleep(0.5)
        warm_processes.add(os.getpid())
        return float(x @ x)

    result = raypga.minimize(import_slowly, BOX, seed=seed, max_evaluations=600)
    assert not result.plan.is_streaming and result.nfev == 600 and result.replayed < 100
