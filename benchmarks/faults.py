"""Fault tolerance on Ray: identical results after killed workers, the cost of snapshots, and memory growth."""

import contextlib
import dataclasses
import random
import threading
import time

import numpy as np
import psutil
from harness import print_table, run_benchmarks
from scale import compute_trap, create_remote_island_plan, get_run_seconds

import raypga
from raypga.backends.ray import worker

MODELS = [
    raypga.Islands(demes=6, deme_size=12, topology="+1+2", epoch=2),
    raypga.Islands(demes=4, deme_size=8, topology="ring", epoch="converged"),
    raypga.MasterSlave(40),
    raypga.Panmictic(48, 4),
    raypga.Cellular((8, 8)),
]


def find_worker_processes():
    """Return the actor processes of the Ray instance that this process started."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "RaypgaWorker" in " ".join(process.cmdline()):
                workers.append(process)
    return workers


def run_with_killed_workers(model, seed):
    """Return whether the result equals that of a run without faults, and the number of faults."""
    rng, space = random.Random(seed), raypga.Binary(200)
    keywords = {"seed": seed, "max_evaluations": 2000, "workers": 3}
    reference = raypga.maximize(lambda x: x.sum(), space, model=model, backend="inline", **keywords)
    placement = {"workers": 3, "uses_remote_evaluation": isinstance(model, raypga.MasterSlave) or rng.random() < 0.25}
    rounds = tuple(dataclasses.replace(item, **placement) for item in reference.plan.rounds)
    kill_thresholds = sorted(rng.uniform(0, 0.6) * reference.nfev for _ in range(rng.randint(1, 2)))
    timers = []

    def kill_random_worker():
        with contextlib.suppress(psutil.Error, IndexError):
            rng.choice(find_worker_processes()).kill()

    def set_timer(result):
        if kill_thresholds and result.nfev >= kill_thresholds[0]:
            kill_thresholds.pop(0)
            timers.append(threading.Timer(rng.uniform(0, 0.05), kill_random_worker))
            timers[-1].start()

    plan = dataclasses.replace(reference.plan, rounds=rounds)
    result = raypga.maximize(lambda x: time.sleep(5e-4) or x.sum(), space, plan=plan, callback=set_timer, **keywords)
    for timer in timers:
        timer.join()
    pairs = [
        (result.x, reference.x),
        (result.nfev, reference.nfev),
        *zip(result.populations, reference.populations, strict=True),
    ]
    return all(np.array_equal(*pair) for pair in pairs), len(result.faults)


def benchmark_killed_workers(is_quick):
    def measure_row(model_index, model):
        runs = [run_with_killed_workers(model, 100 * model_index + seed) for seed in range(1 if is_quick else 20)]
        faulty_run_count = sum(fault_count > 0 for _, fault_count in runs)
        return (
            model,
            len(runs),
            faulty_run_count,
            sum(fault_count for _, fault_count in runs),
            sum(is_identical for is_identical, _ in runs),
        )

    with raypga.local_cluster(3):
        header = ["model", "runs", "runs that lost work", "workers lost", "identical result (target: all)"]
        print_table("Random workers killed at random moments", header, map(measure_row, range(len(MODELS)), MODELS))


class SnapshotInterval:
    """A fitness argument that sets a worker's ratio of work to snapshot time when the worker unpickles it."""

    def __init__(self, work_ratio):
        self.work_ratio = work_ratio

    def __reduce__(self):
        def set_interval(work_ratio):
            worker._WORK_PER_SERIALIZATION = work_ratio

        return set_interval, (self.work_ratio,)


def benchmark_snapshots(is_quick):
    space, default_ratio = raypga.Binary(400), worker._WORK_PER_SERIALIZATION
    f = lambda xs, _: xs.sum(axis=1)  # noqa: E731

    def measure_row(size):
        model = raypga.Islands(demes=2, deme_size=size, topology="+1", epoch=max(2, 100_000 // size))
        keywords = {
            "plan": create_remote_island_plan(model, 2, compute_trap, space),
            "max_evaluations": 10**6 * (1 if is_quick else 20),
        }
        times = {default_ratio: [], 1e18: []}
        for _ in range(2 if is_quick else 4):
            for work_ratio, timings in times.items():
                result = raypga.maximize(
                    f, space, vectorized=True, args=SnapshotInterval(work_ratio), seed=1, **keywords
                )
                timings.append(get_run_seconds(result))
        enabled_seconds, disabled_seconds = map(min, times.values())
        return size, enabled_seconds, disabled_seconds, f"{enabled_seconds / disabled_seconds - 1:+.1%}"

    with raypga.local_cluster(2):
        header = ["deme size", "seconds", "without snapshots", "cost (target 3%)"]
        print_table("Recovery snapshots", header, map(measure_row, (200, 50_000)))


def benchmark_memory(is_quick):
    initial_generations, memory_samples = 200 if is_quick else 2000, []

    def sample_memory(result):
        if result.history["generation"][-1] >= initial_generations * 10 ** len(memory_samples):
            all_processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            groups = ([psutil.Process()], find_worker_processes(), all_processes)
            memory_samples.append([sum(process.memory_info().rss for process in group) / 1e6 for group in groups])
        return len(memory_samples) == 2

    model, space = raypga.Islands(demes=2, deme_size=30, topology="+1", epoch=10), raypga.Real(-5, 5, size=200)
    keywords = {
        "model": model,
        "algorithm": raypga.GA(),
        "vectorized": True,
        "seed": 1,
        "max_generations": 20 * initial_generations,
    }
    raypga.minimize(
        lambda xs: (xs * xs).sum(axis=1), space, backend="ray", workers=2, callback=sample_memory, **keywords
    )
    rows = zip(["driver", "workers", "all processes"], *memory_samples, strict=True)
    header = [
        "",
        f"MB after {initial_generations:,} generations",
        f"after {10 * initial_generations:,}",
        "growth (target 10%)",
    ]
    print_table("Memory on Ray", header, [(name, a, b, f"{b / a - 1:+.1%}") for name, a, b in rows])


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_killed_workers, benchmark_snapshots, benchmark_memory)
