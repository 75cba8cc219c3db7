"""Long runs: the switch to Ray, a killed driver, and memory growth."""

import os
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

import raypga
from raypga import Islands, Real
from raypga.backends import placement
from raypga.problems import Rastrigin


@pytest.fixture
def reduce_startup_estimate(monkeypatch):
    monkeypatch.setattr(placement, "estimate_local_startup_seconds", lambda workers, cores: 0.05)


@pytest.mark.parametrize("model", [None, Islands(2, 20, epoch=5)], ids=repr)
def test_switch_to_ray_preserves_result(model, reduce_startup_estimate, tmp_path):
    def f(x):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.002)
        return x @ x

    keywords = {"model": model, "seed": 3, "workers": 2, "max_evaluations": 700}
    inline = raypga.minimize(f, Real(-1, 1, size=4), backend="inline", **keywords)
    assert os.listdir(tmp_path) == [str(os.getpid())]
    migrated = raypga.minimize(f, Real(-1, 1, size=4), **keywords)
    assert len(os.listdir(tmp_path)) == 3
    assert (migrated.fun, migrated.nfev) == (inline.fun, inline.nfev)
    np.testing.assert_equal(migrated.populations, inline.populations)


def test_unpicklable_fitness_falls_back_to_inline_backend(reduce_startup_estimate, caplog):
    lock = threading.Lock()

    def f(x):
        with lock:
            time.sleep(0.002)
        return x @ x

    assert raypga.minimize(f, Real(-1, 1, size=4), workers=2, max_evaluations=400).nfev == 400
    assert "stays in this process" in caplog.text


CRASHING_SCRIPT = """
import os, sys, raypga
from raypga.persistence import checkpoint
checkpoint._MIN_INTERVAL_SECONDS, checkpoint._MAX_TIME_FRACTION = 0.0, 1e9
path, workers, crash_phase = sys.argv[1:]
calls, sync = [], os.fsync
def f(x):
    calls.append(1)
    if crash_phase == "evaluating" and len(calls) == 2000:
        os._exit(9)
    return abs(x - 0.5).sum() % 1
def crash_in_fsync(file):
    if crash_phase == "writing" and len(calls) > 2000:
        os.ftruncate(file, 100)
        os._exit(9)
    sync(file)
os.fsync = crash_in_fsync
result = raypga.minimize(
    f, raypga.Real(0, 9, 6), model=raypga.Islands(4, 20, epoch=3), seed=21, max_evaluations=6000, checkpoint=path,
    workers=int(workers), backend="inline",
)
print(len(calls), result.nfev, result.fun, result.x.tolist())
"""


def test_resume_after_two_crashes_matches_uninterrupted_run(tmp_path):
    def run(name, workers, crash_phase):
        command = [sys.executable, "-c", CRASHING_SCRIPT, tmp_path / name, str(workers), crash_phase]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert [run("killed", 1, "evaluating").returncode, run("killed", 3, "writing").returncode] == [9, 9]
    calls, *resumed = run("killed", 2, "never").stdout.split()
    assert resumed == run("uninterrupted", 1, "never").stdout.split()[1:]
    assert int(calls) < 3000
    assert sorted(os.listdir(tmp_path)) == ["killed", "uninterrupted"]


def test_memory_is_bounded_over_20_000_generations():
    def measure_peak_bytes(generations):
        tracemalloc.start()
        raypga.solve(Rastrigin(200), seed=1, max_generations=generations, workers=1)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    raypga.solve(Rastrigin(200), seed=1, max_generations=20_000, workers=1)  # Warm up the imports.
    assert (
        measure_peak_bytes(20_000) < measure_peak_bytes(2000) + 2e6
    )  # Allow for the history and a doubled population.
