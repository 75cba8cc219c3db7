"""The cellular GA: time per cell update, and the memory and two-worker speed-up of a 1000x1000 grid."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
from harness import measure_best_seconds, print_table, run_benchmarks

import raypga

TRAP = raypga.problems.Trap(blocks=20, order=4)
UNPACKED_TRAP = raypga.Problem(TRAP.f, TRAP.space, "max", args=TRAP.args, noisy=False)
PROBLEMS = {"built-in trap": TRAP, "trap as a user's numba function": UNPACKED_TRAP}
SPAWN = multiprocessing.get_context("spawn")


def solve_problem(model, generation_count, problem=TRAP, **keywords):
    keywords = {"backend": "inline", "workers": 1, "progress": False, "seed": 1} | keywords
    return raypga.solve(problem, model=model, max_generations=generation_count, **keywords)


def benchmark_update(is_quick):
    """Both algorithms mutate one gene per child, so neither converges. The GA's time is per child."""

    def measure_row(row_count, column_count):
        cell_count = row_count * column_count
        generation_count = (2_000_000 if is_quick else 30_000_000) // cell_count
        ga_seconds, grid_seconds = measure_best_seconds(
            lambda: solve_problem(raypga.MasterSlave(200), generation_count * cell_count // 200),
            lambda: solve_problem(raypga.Cellular((row_count, column_count)), generation_count),
        )
        nanoseconds_factor = 1e9 / (cell_count * generation_count)
        return (
            f"{row_count}x{column_count}",
            grid_seconds * nanoseconds_factor,
            ga_seconds * nanoseconds_factor,
            grid_seconds / ga_seconds,
            "at most 2",
        )

    header = ["grid", "ns per cell update", "ns per GA child (population 200)", "ratio", "target"]
    shapes = [(10, 20), (100, 100)] + [(1000, 1000)] * (not is_quick)
    print_table("Cellular GA on the 20x4 trap, one core", header, (measure_row(*shape) for shape in shapes))


def _measure_peak_megabytes(task):
    """Return the peak resident memory of a new process that runs `task`, sampled every 2 ms."""
    child = SPAWN.Process(target=task[0], args=task[1:])
    child.start()
    process, peak = psutil.Process(child.pid), 0
    while child.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    if child.exitcode:
        raise SystemExit("the measured run failed")
    return peak / 1e6


def benchmark_memory(is_quick):
    solve_problem(raypga.Cellular(4), 1)  # So that the measured process does not compile.
    peak = _measure_peak_megabytes((solve_problem, raypga.Cellular((1000, 1000)), 3 if is_quick else 100))
    print_table("A 1000x1000 grid in one process", ["peak MB", "target"], [(peak, "under 500")])


def _measure_run_seconds(model, generation_count, name, **keywords):
    """Return the run's seconds, excluding compilation and Ray's start-up."""
    timings = solve_problem(model, generation_count, PROBLEMS[name], **keywords).timings
    return timings.total - timings.startup


def benchmark_workers(is_quick):
    """The baseline is two processes that each run half of the grid without communication."""
    repeat_count = 1 if is_quick else 3
    single, partitioned = (raypga.Cellular((1000, 1000), parts=parts) for parts in (1, 2))
    half = raypga.Cellular((500, 1000), parts=1)

    def measure_row(name, generation_count):
        times = [
            (
                _measure_run_seconds(single, count, name),
                max(executor.map(_measure_run_seconds, [half] * 2, [count] * 2, [name] * 2)),
                _measure_run_seconds(partitioned, count, name, backend="ray", workers=2),
            )
            for count in [2] + [generation_count] * repeat_count
        ]
        serial_seconds, independent_seconds, ray_seconds = (min(column) for column in zip(*times[1:], strict=True))
        return (
            name,
            generation_count,
            serial_seconds,
            serial_seconds / independent_seconds,
            serial_seconds / ray_seconds,
            f"{independent_seconds / ray_seconds:.0%}",
            "at least 80%",
        )

    header = ["fitness", "generations", "serial s", "two-process speed-up", "two-worker speed-up", "fraction", "target"]
    with ProcessPoolExecutor(2, SPAWN) as executor, raypga.local_cluster(2):
        rows = map(measure_row, PROBLEMS, (20, 5) if is_quick else (300, 60))
        print_table("A 1000x1000 grid on two workers", header, rows)


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_update, benchmark_memory, benchmark_workers)
