"""Workers run the caller's function: its modules, environment, generators, loggers and child processes."""

import copy
import functools
import importlib
import json
import logging
import os
import pickle
import random
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

import raypga
from raypga.backends.ray import actor_pool, connection, private_api
from raypga.errors import ClusterError

SPACE = raypga.Real(-5, 5, size=3)


@pytest.fixture(scope="module", autouse=True)
def source_directory(tmp_path_factory):
    """One entry of sys.path for all tests, so that they reuse the same workers."""
    directory = tmp_path_factory.mktemp("sources")
    with pytest.MonkeyPatch.context() as patch, raypga.local_cluster(2):
        patch.syspath_prepend(directory)
        yield directory


@pytest.fixture
def write_module(source_directory):
    names = []

    def write(name, source, is_imported=True):
        names.append(name)
        (source_directory / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name) if is_imported else None

    yield write
    for name in names:
        sys.modules.pop(name, None)


def evaluate_on_worker(function, **keywords):
    return raypga.minimize(function, SPACE, backend="ray", workers=1, max_evaluations=3, noisy=False, **keywords).fun


def test_module_state_reaches_new_and_reused_workers(write_module):
    model = write_module(
        "patched_model",
        """
        import dataclasses, functools, threading

        CENTRE, TABLE, LOCK, MISSING = 0.0, {"weight": 0.0}, threading.Lock(), object()

        @dataclasses.dataclass
        class Settings:
            offset = 0.0

        class Simulator:
            def __init__(self):
                self.lock, self.gain = threading.Lock(), 0.0

        SIMULATOR = Simulator()

        def get_bias(bias=0.0):
            return bias

        @functools.cache
        def get_centre():
            return CENTRE

        def loss(x, option=MISSING):
            assert option is MISSING
            with LOCK, SIMULATOR.lock:
                return get_centre() + TABLE["weight"] + Settings.offset + SIMULATOR.gain + get_bias()
        """,
    )
    model.CENTRE, model.TABLE["weight"], model.Settings.offset, model.SIMULATOR.gain = 1.0, 2.0, 4.0, 8.0
    model.get_bias.__defaults__ = (16.0,)
    assert evaluate_on_worker(model.loss) == model.loss(None) == 31

    original = model.loss
    model.loss = functools.wraps(original)(lambda x: original(x) + 100)
    model.CENTRE, model.get_bias = 0.0, lambda: 32.0
    model.get_centre.cache_clear()
    assert evaluate_on_worker(model.loss) == model.loss(None) == 146


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_lazily_imported_module_has_the_callers_state(is_dynamic, write_module):
    write_module("lazy_settings", "VALUE = 0").VALUE = 3
    write_module("lazy_helper", "from lazy_settings import VALUE", is_imported=False)

    def import_by_statement(x):
        import lazy_helper

        return lazy_helper.VALUE

    def import_by_name(x):
        return importlib.import_module("lazy_" + "helper").VALUE

    assert evaluate_on_worker(import_by_name if is_dynamic else import_by_statement) == 3


def test_shared_and_process_local_globals_keep_working(write_module, tmp_path):
    write_module("shared_context", "CONTEXT = {}\ndef read_value():\n    return CONTEXT['value']", is_imported=False)
    model = write_module(
        "stateful_model",
        f"""
        import os, sqlite3, tempfile
        from shared_context import CONTEXT, read_value

        SCRATCH = tempfile.TemporaryDirectory()
        OUTPUT_FILE = os.path.join(SCRATCH.name, "output.txt")
        database, is_connected, SCALE = None, False, 1

        def loss(x):
            global database, is_connected
            if not is_connected:
                database, is_connected = sqlite3.connect(":memory:"), True
            with open({str(tmp_path / "paths")!r}, "a") as file:
                print(OUTPUT_FILE, file=file)
            CONTEXT["value"] = os.getpid()
            return SCALE * database.execute("select 1").fetchone()[0] + abs(read_value() - os.getpid())
        """,
    )
    model.SCALE = 5
    assert model.loss(None) == evaluate_on_worker(model.loss) == 5
    assert len(set((tmp_path / "paths").read_text().split())) == 2
    model.SCRATCH.cleanup()


def test_environment_changes_reach_local_workers(monkeypatch):
    def read_variable(x):
        return float(os.environ.get("FITNESS_OFFSET", 0))

    monkeypatch.setenv("FITNESS_OFFSET", "7")
    assert evaluate_on_worker(read_variable) == 7
    monkeypatch.delenv("FITNESS_OFFSET")
    assert evaluate_on_worker(read_variable) == 0


def test_generators_draw_distinct_values_on_each_worker_and_its_replacement(write_module, tmp_path):
    source = """
        import random, numpy as np

        np.random.seed(0), random.seed(0)
        generator = np.random.default_rng(0)
        DATA = generator.random()

        def draw_values():
            assert DATA == np.random.default_rng(0).random()
            return [generator.random(), np.random.random(), random.random()]
    """
    imported = write_module("imported_noise", source)
    write_module("lazy_noise", source, is_imported=False)
    draw_functions = [np.random.default_rng(0).random, np.random.RandomState(0).rand, random.Random(0).random]

    def record_draws(x):
        import lazy_noise

        values = [draw() for draw in draw_functions] + imported.draw_values() + lazy_noise.draw_values()
        with open(tmp_path / "draws", "a") as file:
            file.write(json.dumps([os.getpid(), *values]) + "\n")
        if len((tmp_path / "draws").read_text().splitlines()) >= 10 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        time.sleep(0.01)
        return values[0]

    def read_draws():
        return np.array([json.loads(line) for line in (tmp_path / "draws").read_text().splitlines()])

    options = {"model": raypga.MasterSlave(20), "noisy": True, "workers": 2, "max_evaluations": 10_000}
    raypga.minimize(record_draws, SPACE, callback=lambda _: len(set(read_draws()[:, 0])) >= 3, **options)
    draws = read_draws()
    assert len(set(draws[:, 0])) >= 3
    assert len(np.unique(draws[:, 1:])) == draws[:, 1:].size


def test_function_that_only_copies_its_generators_keeps_its_value():
    generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]

    def draw_from_copies(x):
        return sum(generator.random() for generator in copy.deepcopy(generators))

    assert evaluate_on_worker(draw_from_copies) == draw_from_copies(None)


def test_function_that_restores_its_generators_state_keeps_its_value(write_module):
    source = """
        import numpy as np

        generator = np.random.default_rng(0)

        def draw_and_rewind():
            state = generator.bit_generator.state
            value = generator.random()
            generator.bit_generator.state = state
            return value
    """
    model, captured = write_module("rewinding_model", source), random.Random(0)

    def sum_draws(x):
        state = captured.getstate()
        value = captured.random()
        captured.setstate(state)
        return value + model.draw_and_rewind()

    assert evaluate_on_worker(sum_draws) == sum_draws(None)


def test_caching_decorators_of_the_script_are_sent():
    @functools.lru_cache(maxsize=8)
    def compute_fibonacci(index):
        return index if index < 2 else compute_fibonacci(index - 1) + compute_fibonacci(index - 2)

    class Model:
        @functools.cached_property
        def offset(self):
            return 1

    assert evaluate_on_worker(lambda x: compute_fibonacci(10) + Model().offset) == 56


def test_log_records_reach_the_drivers_handlers_once(write_module, tmp_path, caplog):
    model = write_module(
        "logging_model",
        f"""
        import logging, threading

        log = logging.getLogger("logging_model")
        log.addHandler(logging.FileHandler({str(tmp_path / "model.log")!r}))

        def loss(x):
            print(file=open({str(tmp_path / "calls")!r}, "a"))
            log.debug("below the level")
            log.info("evaluated %d genes", len(x), extra={{"lock": threading.Lock()}})
            return 0.0
        """,
    )
    with caplog.at_level(logging.INFO, "logging_model"):
        evaluate_on_worker(model.loss)
    model.log.handlers.pop().close()
    expected = ["evaluated 3 genes"] * len((tmp_path / "calls").read_text())
    assert [record.message for record in caplog.records if record.name == "logging_model"] == expected
    assert (tmp_path / "model.log").read_text().splitlines() == expected


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and sessions")
@pytest.mark.parametrize("is_local", [True, False], ids=["from the driver", "from a task on the node"])
def test_timeout_sends_sigterm_then_sigkill_to_every_descendant(is_local, tmp_path, monkeypatch, caplog):
    terminator = actor_pool.Terminator(is_local)
    monkeypatch.setattr(actor_pool, "Terminator", lambda _: terminator)
    trapping_script = "trap 'sleep 0.4; touch trapped; exit' TERM; echo $$ >> pids; sleep 600 & wait"
    ignoring_script = "trap '' TERM; echo $$ >> pids; exec sleep 600"

    def run_solvers(x):
        if x.all() and not (tmp_path / "pids").exists():
            logging.getLogger("solver").warning("starting the solvers")
            subprocess.run(["sh", "-c", "sh -c 'echo $$ >> pids; exec sleep 600' &"], cwd=tmp_path)  # An orphan.
            subprocess.Popen(["sh", "-c", ignoring_script], cwd=tmp_path, env={}, start_new_session=True)
            subprocess.run(["sh", "-c", trapping_script], cwd=tmp_path)
        return x.sum()

    options = {"initial": [[0, 0], [1, 1]], "max_evaluations": 4, "workers": 1, "noisy": False}
    assert "exceeded the timeout" in raypga.maximize(run_solvers, raypga.Binary(2), timeout=1, **options).faults[0]
    pids = set(map(int, (tmp_path / "pids").read_text().split()))
    running = {item.pid for item in psutil.process_iter(["status"]) if item.info["status"] != psutil.STATUS_ZOMBIE}
    assert len(pids) == 3 and not pids & running
    assert (tmp_path / "trapped").exists()
    assert "starting the solvers" in caplog.text


def test_worker_and_ray_task_are_detected():
    task = ray.remote(num_cpus=0)(lambda: connection.is_inside_worker())
    assert ray.get(task.remote(), timeout=60) and not connection.is_inside_worker()
    assert evaluate_on_worker(lambda x: float(connection.is_inside_worker()), on_error="worst") == 1


@pytest.mark.skipif(os.name != "posix", reason="reads POSIX permissions")
def test_instance_directory_is_private():
    evaluate_on_worker(sum)
    directory = next(
        path for path in Path(private_api.get_session_directory()).parents if path.name.startswith("raypga-")
    )
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


def test_wait_for_resources_that_other_work_holds_is_bounded(monkeypatch):
    monkeypatch.setattr(actor_pool, "NODE_WAIT_TIMEOUT_SECONDS", 0.5)
    memory = ray.cluster_resources()["memory"]
    blocking_task = ray.remote(num_cpus=0, memory=memory)(lambda: time.sleep(600)).remote()
    deadline = time.monotonic() + 60
    while ray.available_resources().get("memory") and time.monotonic() < deadline:
        time.sleep(0.05)
    try:
        with pytest.raises(ClusterError, match="other work holds them"):
            raypga.minimize(sum, SPACE, resources={"memory": memory / 2}, max_evaluations=5)
    finally:
        ray.cancel(blocking_task, force=True)


def test_only_imported_modules_are_copied(write_module, monkeypatch):
    write_module("local_settings", "PASSWORD = 'unimported secret'", is_imported=False)
    write_module("report_settings", "PASSWORD = 'unrelated secret'")
    write_module("lazy_constants", "VALUE = 2  # required source", is_imported=False)
    model = write_module(
        "minimal_model",
        """
        from os import environ

        def write_report():
            import local_settings

        def loss(x):
            import lazy_constants
            return lazy_constants.VALUE
        """,
    )
    pickled_payloads, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: pickled_payloads.append(pickle.dumps(value)) or put(value))
    assert evaluate_on_worker(model.loss) == 2
    (pickled_payload,) = pickled_payloads
    assert b"required source" in pickled_payload
    assert not any(
        text in pickled_payload for text in (b"unimported secret", b"unrelated secret", os.environb[b"PATH"])
    )
