"""Helpers for all benchmarks: command-line options, interleaved timing and Markdown tables."""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def parse_options(description: str | None, benchmark_names: Iterable[str] = ()) -> argparse.Namespace:
    """Parse `--quick` and the names of the benchmarks to run (default: all of `benchmark_names`)."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer repeats")
    benchmark_names = list(benchmark_names)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(benchmark_names)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(benchmark_names):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    arguments.names = arguments.names or benchmark_names
    return arguments


def run_benchmarks(description: str | None, *benchmarks: Callable[[bool], None]) -> None:
    """Call `benchmark_NAME(is_quick)` for each NAME on the command line, or for all if there is none."""
    by_name = {benchmark.__name__.removeprefix("benchmark_"): benchmark for benchmark in benchmarks}
    arguments = parse_options(description, by_name)
    for name in arguments.names:
        reset_cost_cache()
        by_name[name](arguments.quick)


def reset_cost_cache() -> None:
    """Use an empty cost cache. Its keys depend on a function's code, so different cases would share entries."""
    os.environ["RAYPGA_CACHE_DIR"] = tempfile.mkdtemp(dir=_get_temporary_directory().name)


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def read_clock() -> float:
    """On a busy machine, set BENCHMARK_CLOCK=cpu to count the CPU time of this process and its finished children."""
    if os.environ.get("BENCHMARK_CLOCK") != "cpu":
        return time.perf_counter()
    return time.process_time() + os.times().children_user + os.times().children_system


def measure_best_seconds(*functions: Callable[[], Any], repeat_count: int = 3) -> list[float]:
    """Return each function's minimum time after one warm-up. Calls are interleaved, so that load affects all alike."""
    best_seconds = [float("inf")] * len(functions)
    for repeat in range(repeat_count + 1):
        for index, function in enumerate(functions):
            start_time = read_clock()
            function()
            if repeat:
                best_seconds[index] = min(best_seconds[index], read_clock() - start_time)
    return best_seconds


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, flushing each row as soon as `rows` yields it."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
