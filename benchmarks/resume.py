"""Checkpoints: a driver that is killed at random times resumes to an identical result, and the cost of saving."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import measure_best_seconds, print_table, run_benchmarks

import raypga
from raypga import Islands, MasterSlave
from raypga.problems import Rastrigin, Trap

# This program saves a checkpoint after every slice, so that some kills occur during a write.
DRIVER_PROGRAM = """
import sys, time, numpy as np, raypga
from raypga import Cellular, Islands, MasterSlave, Panmictic
from raypga.persistence import checkpoint
checkpoint._MIN_INTERVAL_SECONDS, checkpoint._MAX_TIME_FRACTION = 0.0, 1.0
def f(x):
    time.sleep(1e-4)
    return float(np.sin(x * np.arange(1, 9)).sum())
path, backend, workers, model = sys.argv[1:]
result = raypga.minimize(
    f, raypga.Real(-2, 2, 8), model=eval(model), seed=3,
    max_evaluations=6000, checkpoint=path, backend=backend, workers=int(workers),
    callback=lambda r: print(r.nfev, flush=True),
)
print(result.nfev, result.fun, result.x.tolist())
"""
MODELS = ["Islands(4, 20, epoch=2)", "MasterSlave(30)", "Panmictic(40, 4)", "Cellular((6, 6), parts=2)", "Islands(3)"]


def benchmark_killed_drivers(is_quick):
    rng = random.Random(0)

    def start_driver(path, model, backend="inline", worker_count=1):
        command = [sys.executable, "-c", DRIVER_PROGRAM, path, backend, str(worker_count), model]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def start_and_kill_driver(path, model, should_kill_during_write):
        """Return the first and last `nfev` that the driver printed, and whether it was killed during a write."""
        with start_driver(path, model, "ray" if rng.random() < 0.2 else "inline", rng.randint(1, 3)) as driver:
            first_line, temporary_path = driver.stdout.readline(), path.with_suffix(".draft")
            time.sleep(rng.uniform(0, 0.06))
            while should_kill_during_write and not temporary_path.exists() and driver.poll() is None:
                pass
            driver.kill()
            counts = [int(line.split()[0]) for line in [first_line, *driver.stdout.read().splitlines()]]
        return counts[0], counts[-1], temporary_path.exists()

    def generate_rows():
        for model in MODELS[: 1 if is_quick else None]:
            with tempfile.TemporaryDirectory() as directory:
                reference_path, path = Path(directory, "uninterrupted"), Path(directory, "killed")
                expected = start_driver(reference_path, model).communicate()[0].splitlines()[-1]
                kills = [
                    start_and_kill_driver(path, model, should_kill_during_write=kill_index % 3 == 0)
                    for kill_index in range(3 if is_quick else 10)
                ]
                actual = start_driver(path, model, "ray", 2).communicate()[0].splitlines()[-1]
            is_monotonic = all(earlier[0] <= later[0] for earlier, later in zip(kills, kills[1:], strict=False))  # noqa: RUF007
            interrupted_count = sum(last < 6000 for _, last, _ in kills)
            yield (
                model,
                interrupted_count,
                sum(is_during_write for *_, is_during_write in kills),
                is_monotonic and kills[-1][0] > kills[0][0],
                actual == expected,
            )

    header = ["model", "kills", "inside a write", "each resumed from the last", "identical result"]
    print_table("SIGKILL, each time resumed on 1 to 3 workers, inline or on Ray", header, generate_rows())


def benchmark_checkpoint_cost(is_quick):
    cases = {
        "trap, 8 demes of 200": (Trap(20, 4), Islands(8, 200), 40_000),
        "200 reals, population 5,000": (Rastrigin(200), MasterSlave(5000), 300),
    }

    def generate_rows():
        for name, (problem, model, generation_count) in cases.items():
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "run")

                def run_search(
                    checkpoint=None, path=path, problem=problem, model=model, generation_count=generation_count
                ):
                    path.unlink(missing_ok=True)
                    raypga.solve(
                        problem,
                        model=model,
                        max_generations=generation_count // (10 if is_quick else 1),
                        workers=1,
                        seed=1,
                        checkpoint=checkpoint,
                    )

                baseline_seconds, checkpoint_seconds = measure_best_seconds(
                    run_search, lambda run_search=run_search, path=path: run_search(path), repeat_count=2
                )
                yield (
                    name,
                    path.stat().st_size / 1e6,
                    baseline_seconds,
                    checkpoint_seconds,
                    100 * (checkpoint_seconds / baseline_seconds - 1),
                )

    print_table(
        "The cost of checkpoints (target: under 3%)",
        ["run", "file MB", "without s", "with s", "cost %"],
        generate_rows(),
    )


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_killed_drivers, benchmark_checkpoint_cost)
