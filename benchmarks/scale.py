"""Parallel efficiency. A sleeping fitness simulates a cluster.

All times exclude Ray's start-up. Run it on an idle machine with at least two cores.
"""

import dataclasses
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numba
import numpy as np
from harness import print_table, run_benchmarks

import raypga

BINARY_SPACE = raypga.Binary(4000)


def get_run_seconds(result):
    return result.timings.total - result.timings.startup


def create_sleeping_fitness(seconds):
    return lambda x: time.sleep(seconds) or x.sum()


def compute_busy_fitness(x):
    total = 0
    for step in range(38_000):
        total += step & 3
    return x.sum()


@numba.njit
def compute_trap(x):
    total = 0
    for block in range(0, len(x), 4):
        one_count = x[block] + x[block + 1] + x[block + 2] + x[block + 3]
        total += 4 if one_count == 4 else 3 - one_count
    return total


CORE_JOBS = {
    "Python, default call": (compute_busy_fitness, BINARY_SPACE, None, 6_000),
    "Python, islands": (compute_busy_fitness, BINARY_SPACE, raypga.Islands(demes=2, deme_size=50), 6_000),
    "numba, default call": (compute_trap, raypga.Binary(400), None, 20_000_000),
    "numba, islands": (compute_trap, raypga.Binary(400), raypga.Islands(demes=2, deme_size=2000), 20_000_000),
}


def run_core_job(name, budget_fraction, **keywords):
    f, space, model, max_evaluations = CORE_JOBS[name]
    return raypga.maximize(
        f, space, model=model, max_evaluations=int(max_evaluations * budget_fraction), seed=1, **keywords
    )


def measure_inline_seconds(name, budget_fraction, plan):
    return get_run_seconds(run_core_job(name, budget_fraction, plan=plan, backend="inline"))


def benchmark_two_cores(is_quick):
    """Compare two workers with two processes that each run the complete job without communication."""
    budget_fraction = 0.2 if is_quick else 1.0

    def measure_row(name, executor):
        plan = run_core_job(name, budget_fraction, workers=2).plan
        serial_seconds, concurrent_seconds, ray_results = [], [], []
        for _ in range(1 if is_quick else 3):
            serial_seconds.append(executor.submit(measure_inline_seconds, name, budget_fraction, plan).result())
            concurrent_seconds.append(
                max(executor.map(measure_inline_seconds, [name] * 2, [budget_fraction] * 2, [plan] * 2))
            )
            ray_results.append(run_core_job(name, budget_fraction, plan=plan, workers=2))
        best = min(ray_results, key=get_run_seconds)
        ray_speedup = min(serial_seconds) / get_run_seconds(best)
        process_speedup = 2 * min(serial_seconds) / min(concurrent_seconds)
        communication_fraction = best.timings.communication / get_run_seconds(best)
        return (
            name,
            min(serial_seconds) / best.nfev * 1e6,
            ray_speedup,
            process_speedup,
            f"{ray_speedup / process_speedup:.0%}",
            f"{communication_fraction:.1%}",
        )

    header = ["fitness", "µs per evaluation", "two-worker speed-up", "two-process speed-up"]
    with raypga.local_cluster(2), ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        header += ["fraction (target 90%)", "communication (target 5% for numba)"]
        print_table("Two workers on two cores", header, (measure_row(name, executor) for name in CORE_JOBS))


def measure_call_seconds(f):
    """Return the measured seconds per call of `f`, because `sleep` takes longer than requested."""
    x, start_time = np.zeros(BINARY_SPACE.size, int), time.perf_counter()
    for _ in range(20):
        f(x)
    return (time.perf_counter() - start_time) / 20


def benchmark_many_workers(is_quick):
    def measure_row(worker_count, label, model, t_f, target):
        f, max_evaluations = create_sleeping_fitness(t_f), int(worker_count * (3 if is_quick else 15) / t_f)
        result = raypga.maximize(
            f, BINARY_SPACE, model=model, workers=worker_count, max_evaluations=max_evaluations, seed=1
        )
        speedup = result.nfev * measure_call_seconds(f) / get_run_seconds(result)
        return worker_count, label, t_f * 1e3, speedup, f"{speedup / worker_count:.0%}", target

    cases = [
        (16, "default call", None, 0.02, "13x"),
        (32, "default call", None, 0.05, "85%"),
        (32, "32 islands of 20", raypga.Islands(demes=32, deme_size=20, topology="+1+2", epoch=5), 0.02, "85%"),
        (32, "master-slave, 256", raypga.MasterSlave(256), 0.05, "85%"),
    ]
    with raypga.local_cluster(32):
        header = ["workers", "model", "ms per evaluation", "speed-up", "efficiency", "target"]
        print_table("A sleeping fitness", header, (measure_row(*case) for case in cases))


def create_remote_island_plan(model, worker_count, f=lambda x: x.sum(), space=BINARY_SPACE):
    """Return a plan that runs the demes of `model` in the workers, overriding the planner."""
    plan = raypga.maximize(f, space, model=model, backend="inline", workers=1, max_evaluations=100).plan
    changes = {"workers": worker_count, "uses_remote_evaluation": False, "slices": (10**9, 10**9)}
    return dataclasses.replace(plan, rounds=(dataclasses.replace(plan.rounds[0], **changes),))


def benchmark_slow_worker(is_quick):
    t_f, model = 0.01, raypga.Islands(demes=64, deme_size=12, topology="+1+2", epoch=2)

    def measure_row(label, **placement):
        with tempfile.TemporaryDirectory() as directory:
            is_slow = []

            def f(x):
                if not is_slow:  # The first process that appends to the file becomes the slow worker.
                    with open(Path(directory, "order"), "ab", buffering=0) as marker_file:
                        is_slow.append(marker_file.write(b".") == marker_file.tell())
                time.sleep(4 * t_f if is_slow[0] else t_f)
                return x.sum()

            max_evaluations = 6_000 if is_quick else 30_000
            result = raypga.maximize(f, BINARY_SPACE, workers=16, max_evaluations=max_evaluations, seed=1, **placement)
        ideal_rate = 15.25 / measure_call_seconds(create_sleeping_fitness(t_f))
        return label, result.nfev / get_run_seconds(result), f"{result.nfev / get_run_seconds(result) / ideal_rate:.0%}"

    with raypga.local_cluster(16):
        placements = {
            "the planner's": {"model": model},
            "demes in the workers": {"plan": create_remote_island_plan(model, 16)},
        }
        header = ["placement", "evaluations per second", "of the ideal (target 80%)"]
        print_table(
            "64 demes on 16 workers, one 4x slower",
            header,
            (measure_row(name, **keywords) for name, keywords in placements.items()),
        )


def benchmark_driver_cost(is_quick):
    """Measure the CPU time of the driver process, including Ray's threads."""
    space, f = raypga.Binary(512), create_sleeping_fitness(1e-4)

    def measure_epoch_seconds(deme_count, worker_count):
        model = raypga.Islands(demes=deme_count, deme_size=6, topology="+1+2", epoch=1)
        cpu_times, epoch_count = [], 12 if is_quick else 40
        keywords = {
            "plan": create_remote_island_plan(model, worker_count, space=space),
            "workers": worker_count,
            "max_epochs": epoch_count,
        }
        raypga.maximize(f, space, seed=1, callback=lambda _: cpu_times.append(time.process_time()), **keywords)
        return (cpu_times[-1] - cpu_times[1]) / (len(cpu_times) - 2)

    with raypga.local_cluster(16):
        costs = {deme_count: measure_epoch_seconds(deme_count, 16) for deme_count in (16, 64, 256, 1024)}
    rows = [(deme_count, cost * 1e3, cost / deme_count * 1e6) for deme_count, cost in costs.items()]
    print_table("The driver's time on 16 workers", ["demes", "ms per epoch", "µs per deme (target: not growing)"], rows)
    seconds_per_worker = costs[16] / 16
    print(f"\nA worker with one deme costs the driver {seconds_per_worker * 1e3:.2f} ms per epoch, so with epochs of")
    print(f"one second a driver keeps {0.15 / 0.85 / seconds_per_worker:,.0f} workers at least 85% busy.")


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_two_cores, benchmark_many_workers, benchmark_slow_worker, benchmark_driver_cost)
