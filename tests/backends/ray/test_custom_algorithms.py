"""User-defined and wrapped algorithms give the inline answer on Ray."""

import dataclasses
import os
import runpy
from pathlib import Path

import psutil
import pytest

import raypga

# The class belongs to no importable module, like one in `__main__`.
ParticleSwarm = runpy.run_path(str(Path(__file__).parents[3] / "examples/particle_swarm.py"))["ParticleSwarm"]
SPACE = raypga.Real(-5, 5, size=4)
MODEL = raypga.Islands(
    deme_size=[12, 16, 12], topology="ring", epoch=3, emigrants=lambda xs, values, count: values.argsort()[:count]
)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with raypga.local_cluster(2):
        yield


def create_reference_run(algorithms):
    """Return the inline result, and a function that repeats the run with its islands on workers."""
    keywords = {"algorithm": algorithms, "model": MODEL, "seed": 5, "max_evaluations": 1500, "workers": 2}
    expected = raypga.minimize(lambda x: x @ x, SPACE, backend="inline", **keywords)
    rounds = (dataclasses.replace(expected.plan.rounds[0], workers=2, uses_remote_evaluation=False),)
    keywords["plan"] = dataclasses.replace(expected.plan, rounds=rounds)
    return expected, lambda f, **more: raypga.minimize(f, SPACE, backend="ray", **keywords, **more)


def test_swarm_and_pygmo_run_as_islands_beside_de(assert_same):
    pygmo = pytest.importorskip("pygmo")
    wrapped = raypga.interop.wrap_algorithm(pygmo.sade(gen=2))
    expected, run_on_ray = create_reference_run([ParticleSwarm(), wrapped, raypga.DE()])
    assert_same(run_on_ray(lambda x: x @ x), expected)


def test_swarm_survives_killed_worker_and_resume(tmp_path, assert_same):
    driver_pid = os.getpid()

    def kill_one_worker(x):
        if os.getpid() != driver_pid:
            with open(tmp_path / "calls", "ab", buffering=0) as log:
                log.write(b".")
                if log.tell() == 400:
                    psutil.Process().kill()
        return x @ x

    expected, run_on_ray = create_reference_run([ParticleSwarm(), raypga.DE()])
    checkpoint = tmp_path / "run.ckpt"
    stopped = run_on_ray(kill_one_worker, checkpoint=checkpoint, callback=lambda result: result.nfev > 800)
    assert stopped.stop == "callback" and len(stopped.faults) == 1
    assert_same(run_on_ray(kill_one_worker, checkpoint=checkpoint), expected)
