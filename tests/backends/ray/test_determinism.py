"""A run on Ray gives the inline result for every placement and type of function, or raises a specific error."""

import dataclasses
import importlib.util
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import threadpoolctl

import raypga
from raypga.backends.ray import actor_pool
from raypga.errors import ClusterError, EvaluationError, UsageError

ISLANDS = raypga.Islands(demes=8, deme_size=12, topology="+1+2", epoch=2)
BITS = raypga.Binary(120)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with raypga.local_cluster(8):
        yield


def create_ray_keywords(plan, workers, uses_remote_evaluation=False):
    """Return the keywords that repeat `plan` on Ray with this worker count and placement."""
    rounds = tuple(
        dataclasses.replace(item, workers=workers, uses_remote_evaluation=uses_remote_evaluation)
        for item in plan.rounds
    )
    return {"plan": dataclasses.replace(plan, rounds=rounds), "workers": workers, "backend": "ray"}


def count_ones(x):
    return x.sum()


def test_result_is_independent_of_worker_count(assert_same):
    keywords = {"model": ISLANDS, "seed": 3, "max_evaluations": 3003}
    inline = raypga.maximize(count_ones, BITS, backend="inline", **keywords)
    for workers in (1, 2, 8):
        assert_same(raypga.maximize(count_ones, BITS, backend="ray", workers=workers, **keywords), inline)


def test_each_island_has_its_own_worker_if_enough_exist(tmp_path, assert_same):
    def count_ones_and_record_pid(x):
        (tmp_path / str(os.getpid())).touch()
        return x.sum()

    keywords = {"seed": 3, "max_evaluations": 3003}
    inline = raypga.maximize(count_ones, BITS, model=ISLANDS, backend="inline", **keywords)
    assert_same(
        raypga.maximize(count_ones_and_record_pid, BITS, **create_ray_keywords(inline.plan, 8), **keywords), inline
    )
    processes = {int(file.name) for file in tmp_path.iterdir()}
    assert len(processes - {os.getpid()}) == 8  # The driver evaluates once, to check the workers.


def create_weighted_sum(weights):
    return lambda x: x @ weights


FUNCTIONS = {
    "lambda": (lambda x: x.sum(), {}),
    "closure": (create_weighted_sum(np.arange(120)), {}),
    "numba": (
        numba.njit("int64(int64[::1], int64[::1])")(lambda x, w: (x * w).sum()),
        {"args": np.arange(120)},
    ),
    "vectorized": (lambda xs: xs.sum(axis=1), {"vectorized": True}),
    "improved": (count_ones, {"improve": lambda x, rng: x | (rng.random(120) < 0.01)}),
    "constrained": (count_ones, {"constraints": lambda x: x[:9].sum() - 3}),
    "failing": (lambda x: 1 // int(x[0] | x[1]) + x.sum(), {"on_error": "worst"}),
}


@pytest.mark.parametrize("uses_remote_evaluation", [False, True])
@pytest.mark.parametrize("function_type", FUNCTIONS)
def test_each_function_type_matches_inline_result(function_type, uses_remote_evaluation, assert_same):
    f, keywords = FUNCTIONS[function_type]
    keywords = {"seed": 5, "max_evaluations": 1003, **keywords}
    inline = raypga.maximize(f, BITS, model=ISLANDS, backend="inline", **keywords)
    assert_same(
        raypga.maximize(f, BITS, **create_ray_keywords(inline.plan, 2, uses_remote_evaluation), **keywords), inline
    )


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_master_slave_matches_serial_run_and_call_count_equals_nfev(workers, tmp_path, assert_same):
    def sleep_and_count_ones(x):
        with open(tmp_path / str(os.getpid()), "a") as calls:
            calls.write(".")
        time.sleep(0.004 * x[0])
        return x.sum()

    keywords = {"seed": 21, "max_evaluations": 203, "model": raypga.MasterSlave(30)}
    serial = raypga.maximize(sleep_and_count_ones, BITS, backend="inline", **keywords)
    (tmp_path / str(os.getpid())).unlink()
    assert_same(raypga.maximize(sleep_and_count_ones, BITS, backend="ray", workers=workers, **keywords), serial)
    assert (tmp_path / str(os.getpid())).read_text() == ".."  # The driver checks two genomes with equal values.
    (tmp_path / str(os.getpid())).unlink()
    counts = [file.stat().st_size for file in tmp_path.iterdir()]
    assert (len(counts), sum(counts)) == (workers, 203)


def test_multi_round_run_is_reproduced_from_its_plan(assert_same):
    trap = raypga.problems.Trap(blocks=10, order=4)
    inline = raypga.solve(trap, seed=2, backend="inline")
    result = raypga.solve(trap, seed=2, **create_ray_keywords(inline.plan, 3))
    assert_same(result, inline)
    assert len(result.plan.rounds) > 1 and result.replayed == 3 and not result.faults


@pytest.mark.parametrize("round_trip_count", [np.inf, 0], ids=["by reassigning islands", "by remote evaluation"])
def test_slow_worker_receives_less_work(round_trip_count, tmp_path, assert_same, monkeypatch):
    monkeypatch.setattr("raypga.backends.placement._COSTLY_ROUND_TRIPS", round_trip_count)

    def sleep_longer_in_first_process(x):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(f"{os.getpid()}\n")
        with open(tmp_path / "calls") as calls:
            time.sleep(0.02 if int(calls.readline()) == os.getpid() else 0.002)
        return x.sum()

    keywords = {"seed": 3, "max_evaluations": 1000}
    plan = raypga.maximize(count_ones, BITS, model=ISLANDS, backend="inline", **keywords).plan
    plan = dataclasses.replace(plan, rounds=(dataclasses.replace(plan.rounds[0], caching=True),))
    inline = raypga.maximize(count_ones, BITS, plan=plan, backend="inline", **keywords)
    assert_same(
        raypga.maximize(sleep_longer_in_first_process, BITS, **create_ray_keywords(inline.plan, 2), **keywords), inline
    )
    calls = (tmp_path / "calls").read_text().split()
    assert len(calls) == 1002
    assert calls[-400:].count(calls[0]) < 100  # An even split would be 200.


@pytest.mark.parametrize("uses_remote_evaluation", [False, True])
def test_evaluation_error_has_cause_genome_and_partial_result(uses_remote_evaluation):
    def raise_above_threshold(x):
        return {}["absent"] if x.sum() > 80 else x.sum()

    plan = raypga.maximize(count_ones, BITS, model=ISLANDS, backend="inline", max_evaluations=200).plan
    with pytest.raises(EvaluationError, match="raise_above_threshold raised KeyError") as caught:
        raypga.maximize(
            raise_above_threshold,
            BITS,
            seed=1,
            max_evaluations=10**5,
            **create_ray_keywords(plan, 3, uses_remote_evaluation),
        )
    error = caught.value
    assert error.genome.sum() > 80 and 70 < error.result.fun <= 80
    assert isinstance(error.__cause__, KeyError)
    assert '{}["absent"]' in str(error.__cause__.__cause__)


def test_exception_that_cannot_be_unpickled_is_reported():
    class DivergenceError(Exception):
        def __init__(self, step, size):
            super().__init__(f"step {step}")

    def diverge(x):
        raise DivergenceError(7, 0.1)

    with pytest.raises(EvaluationError, match="DivergenceError: step 7"):
        raypga.maximize(diverge, BITS, workers=1)


def test_unpicklable_function_raises_error_that_names_the_member():
    lock = threading.Lock()

    def locked_fitness(x):
        with lock:
            return x.sum()

    with pytest.raises(UsageError, match="The lock in 'lock', which locked_fitness uses, cannot be sent"):
        raypga.maximize(locked_fitness, BITS, backend="ray")
    with pytest.raises(UsageError, match="The lock in args cannot be sent"):
        raypga.maximize(lambda x, _: x.sum(), BITS, args=(lock,), backend="ray")


def test_import_error_in_worker_raises_cluster_error():
    class MissingDependency:
        def __call__(self, x):
            return x.sum()

        def __reduce__(self):
            return importlib.import_module, ("absent_on_the_worker",)

    with pytest.raises(ClusterError, match=r"cannot load the problem.*absent_on_the_worker"):
        raypga.maximize(MissingDependency(), BITS, workers=1)


def test_repeated_crash_during_startup_raises_cluster_error():
    class CrashOnUnpickle:
        def __reduce__(self):
            return os._exit, (1,)

    with pytest.raises(ClusterError, match="consecutive workers failed to start"):
        raypga.maximize(lambda x, _: x.sum(), BITS, args=(CrashOnUnpickle(),), backend="ray", workers=1)


@pytest.mark.parametrize("resources", [{"CPU": 4096}, {"licence": 1}])
def test_infeasible_resources_raise_cluster_error(resources):
    with pytest.raises(ClusterError, match="No node can provide resources"):
        raypga.maximize(count_ones, BITS, resources=resources)


def test_large_argument_is_unpickled_once_per_worker_and_stays_writable(tmp_path):
    class Table:
        def __init__(self):
            self.values = np.ones(2_000_000)

        def __setstate__(self, state):
            vars(self).update(state)
            with open(tmp_path / "unpickling_log", "a") as unpickling_log:
                unpickling_log.write(f"{os.getpid()}\n")

    def write_and_read(x, table):
        table.values[0] = x.sum()
        return table.values[0]

    raypga.maximize(write_and_read, BITS, args=Table(), workers=4, max_evaluations=2000, model=raypga.MasterSlave(50))
    unpickling_log = (tmp_path / "unpickling_log").read_text().split()
    assert len(unpickling_log) == len(set(unpickling_log)) <= 4 + 1  # A slow start adds an unreserved worker.


def test_worker_has_one_thread_for_each_library():
    def count_threads(x):
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return max(*pools, numba.config.NUMBA_NUM_THREADS, int(os.environ["OMP_NUM_THREADS"]))

    # With on_error="worst", the driver does not evaluate a genome, which would count its own threads.
    assert raypga.maximize(count_threads, BITS, workers=2, max_evaluations=40, on_error="worst").fun == 1


def test_edited_module_reaches_the_workers_also_when_loaded_by_path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for value, is_on_path in [(1, False), (22, True), (333, True)]:
        (tmp_path / "edited.py").write_text(f"def f(x):\n    return {value}\n")
        if is_on_path:
            monkeypatch.syspath_prepend(tmp_path)
        spec = importlib.util.spec_from_file_location("edited", tmp_path / "edited.py")
        monkeypatch.setitem(sys.modules, "edited", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert raypga.maximize(module.f, BITS, workers=1, max_evaluations=5).fun == value


def test_run_uses_unreserved_worker_while_another_run_holds_every_cpu(monkeypatch):
    monkeypatch.setattr(actor_pool, "CPU_WAIT_TIMEOUT_SECONDS", 0.5)
    keywords = {"resources": {"CPU": 8}, "max_evaluations": 100, "seed": 1, "model": raypga.MasterSlave(10)}
    nested_results = []

    def run_nested_search(result):
        with ThreadPoolExecutor(1) as thread:
            nested_results.append(thread.submit(raypga.maximize, count_ones, BITS, **keywords).result())
        return True

    raypga.maximize(count_ones, BITS, callback=run_nested_search, **keywords)
    assert nested_results[0].nfev == 100
