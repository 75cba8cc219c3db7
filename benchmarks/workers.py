"""Costly functions through `minimize`: utilization of real workers, kills of the driver, and the cost of the record.

The fitness sleeps, so that a small machine can stand in for many workers.
"""

import random
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from harness import measure_best_seconds, print_table, reset_cost_cache, run_benchmarks

import raypga

BOX = raypga.Real(-5, 5, size=10)
AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0] * np.logspace(0, 1.5, 10)[:, None]


def compute_ellipsoid(x):
    return float(np.sum((AXES @ (x - 1)) ** 2))


def create_sleeping_fitness(mean_seconds, sigma):
    axes = AXES

    def sleep_and_score(x):
        time.sleep(mean_seconds * np.random.default_rng().lognormal(-(sigma**2) / 2, sigma))
        return float(np.sum((axes @ (x - 1)) ** 2))

    return sleep_and_score


def compute_utilization(result, worker_count):
    """Return the workers' busy fraction from the start of the first evaluation to that of the last."""
    starts, durations = (result.evaluations[name] for name in ("start_seconds", "duration_seconds"))
    return np.minimum(durations, starts.max() - starts).sum() / (worker_count * np.ptp(starts))


def start_workers(worker_count, f):
    """Make a short run, and repeat it until all workers have started and the driver has loaded its kernels."""
    while len(set(raypga.minimize(f, BOX, max_evaluations=8 * worker_count).evaluations["worker"])) < worker_count:
        pass


def benchmark_utilization(is_quick: bool) -> None:
    def generate_rows():
        for sigma, is_seeded in [(1, False), (1, True), (0.5, False), (0.5, True)]:
            for repeat in range(1 if is_quick else 3):
                reset_cost_cache()
                keywords = {"seed": repeat if is_seeded else None, "max_evaluations": 160 if is_quick else 480}
                result = raypga.minimize(create_sleeping_fitness(0.4, sigma), BOX, workers=16, **keywords)
                seconds = result.timings.total - result.timings.startup
                utilizations = (f"{item:.0%}" for item in (compute_utilization(result, 16), result.utilization))
                error = f"{result.plan.predicted_seconds / seconds - 1:+.0%}"
                longest_seconds = result.evaluations["duration_seconds"].max()
                yield [sigma, is_seeded, result.plan.lag or "", *utilizations, seconds, error, longest_seconds]

    header = ["Sigma", "Seeded", "Lag", "Until the last start", "`result.utilization`", "Seconds", "Prediction"]
    header.append("Longest evaluation")
    with raypga.local_cluster(16):
        start_workers(16, create_sleeping_fitness(0.4, 0))
        print_table("16 workers, mean duration 0.4 s", header, generate_rows())


def benchmark_overhead(is_quick: bool) -> None:
    worker_count, wave_count = (16, 5) if is_quick else (64, 30)
    f = create_sleeping_fitness(1.0, 0.5)
    with raypga.local_cluster(worker_count):
        start_workers(worker_count, f)
        start_time = time.process_time()
        result = raypga.minimize(f, BOX, max_evaluations=wave_count * worker_count)
        driver_seconds = time.process_time() - start_time
    busy_seconds = result.evaluations["duration_seconds"].sum()
    shares = (1 - compute_utilization(result, worker_count), driver_seconds / busy_seconds)
    header = ["Workers", "Algorithm", "Idle until the last start", "Driver's CPU time over worker time"]
    rows = [[result.workers, repr(result.plan.rounds[0].algorithms[0]), *(f"{share:.2%}" for share in shares)]]
    print_table("Overhead for a function of 1 s", header, rows)


KILLED_SCRIPT = """
import sys, time, numpy as np, raypga
directory, backend, seed = sys.argv[1], sys.argv[2], None if sys.argv[3] == "None" else int(sys.argv[3])
def simulate(x):
    time.sleep(0.1 * np.random.default_rng().lognormal(-0.5, 1))
    with open(f"{directory}/calls", "a") as log:
        log.write(x.tobytes().hex() + "\\n")
    return float(x @ x + np.sin(5 * x).sum())
space = raypga.Real(-5, 5, size=10)
keywords = {"checkpoint": f"{directory}/run", "max_evaluations": 10**6}
raypga.minimize(simulate, space, seed=seed, workers=4, backend=backend, **keywords)
"""


def read_journalled_keys(directory):
    columns = raypga.Result.load(directory / "run").evaluations
    return {x.tobytes().hex() for x in np.column_stack([columns[f"x[{index}]"] for index in range(10)])}


def count_repeats_after_kills(backend, seed, kill_count):
    """Return the most journalled genomes that one resume evaluated again, and the most evaluations lost in a kill."""
    generator, journalled_keys, repeat_counts, lost_counts = random.Random(0), set(), [], []
    with tempfile.TemporaryDirectory() as name:
        directory, calls = Path(name), Path(name, "calls")
        for _ in range(kill_count):
            calls.write_text("")
            process = subprocess.Popen([sys.executable, "-c", KILLED_SCRIPT, name, backend, str(seed)])
            while len(calls.read_text().split()) < 8 and process.poll() is None:
                time.sleep(0.01)
            time.sleep(generator.uniform(0, 1.5))
            process.kill()
            assert process.wait() == -9
            keys = calls.read_text().split()
            repeat_counts.append(sum(key in journalled_keys for key in keys))
            previous_keys, journalled_keys = journalled_keys, read_journalled_keys(directory)
            assert previous_keys <= journalled_keys
            lost_counts.append(len(set(keys) - journalled_keys))
            time.sleep(2 * (backend == "ray"))  # Its workers exit after the driver.
    return [len(journalled_keys), max(repeat_counts), max(lost_counts), sum(lost_counts)]


def benchmark_kills(is_quick: bool) -> None:
    cases = (
        [("ray", None, 3), ("inline", 1, 3)]
        if is_quick
        else [("inline", None, 20), ("inline", 1, 20), ("ray", None, 5), ("ray", 1, 5)]
    )
    header = ["Backend", "Seed", "Kills", "Journalled", "Most repeated in a resume", "Most lost in a kill", "All lost"]
    print_table(
        "Kills of the driver, 4 workers", header, ([*case, *count_repeats_after_kills(*case)] for case in cases)
    )


def benchmark_record(is_quick: bool) -> None:
    def run_search(count):
        keywords = {"max_evaluations": count, "model": raypga.MasterSlave(100), "algorithm": raypga.GA()}
        result = raypga.minimize(compute_ellipsoid, BOX, seed=1, backend="inline", record=True, **keywords)
        assert len(result.evaluations["fun"]) == count

    def measure_megabytes(count):
        tracemalloc.start()
        run_search(count)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes / 1e6

    counts = (10**3, 10**4) if is_quick else (10**4, 10**5, 10**6)
    rows = (
        [n, measure_best_seconds(lambda n=n: run_search(n), repeat_count=1)[0], measure_megabytes(n)] for n in counts
    )
    print_table("A run with `record=True`, and its columns", ["Evaluations", "Seconds", "Peak MB"], rows)

    def spin_and_score(x):
        end_time = time.perf_counter() + 4e-4
        while time.perf_counter() < end_time:
            pass
        return compute_ellipsoid(x)

    keywords = {"seed": 1, "backend": "inline", "max_evaluations": 500 if is_quick else 4000}
    runs = (lambda r=r: raypga.minimize(spin_and_score, BOX, record=r, **keywords) for r in (False, None))
    without_seconds, default_seconds = measure_best_seconds(*runs)
    print_table(
        "The default record at 0.4 ms an evaluation", ["Added time"], [[f"{default_seconds / without_seconds - 1:.1%}"]]
    )


if __name__ == "__main__":
    benchmarks = (benchmark_utilization, benchmark_overhead, benchmark_kills, benchmark_record)
    run_benchmarks(__doc__, *benchmarks)
