"""`Optimizer`: the time of one ask and tell."""

import contextlib
import time
from unittest import mock

import numpy as np
from harness import print_table, run_benchmarks

import raypga
from raypga.search.island import Island

SPACES = {
    "10 reals": raypga.Real(-5, 5, size=10),
    "100 bits": raypga.Binary(100),
    "permutation of 50": raypga.Permutation(50),
    "dict of 3": {
        "rate": raypga.Real(1e-5, 1, log=True),
        "depth": raypga.Integer(1, 8),
        "unit": raypga.Categorical(["relu", "tanh"]),
    },
}


@contextlib.contextmanager
def time_algorithm():
    """Yield a list whose item is the seconds spent in the algorithm: its generations and its alternative candidates."""
    totals, depth = [0.0], [0]

    def add_timer(method):
        def call_timed(*arguments):
            start_time, depth[0] = time.perf_counter(), depth[0] + 1
            result = method(*arguments)
            depth[0] -= 1
            totals[0] += 0 if depth[0] else time.perf_counter() - start_time
            return result

        return call_timed

    names = ("advance_engine", "adopt_candidates", "sample_alternatives")
    with mock.patch.multiple(Island, **{name: add_timer(getattr(Island, name)) for name in names}):
        yield totals


def benchmark_overhead(is_quick: bool) -> None:
    """The values are random numbers drawn in advance, so the time is raypga's alone.

    `t_f` is too short for `Surrogate`, whose own work takes milliseconds, and long enough for the record.
    """
    values = np.random.default_rng(0).random(1000 if is_quick else 5000).tolist()

    def measure_microseconds(space, outstanding_count: int) -> np.ndarray:
        with time_algorithm() as algorithm_seconds:
            optimizer = raypga.Optimizer(
                space, seed=1, workers=outstanding_count, t_f=1e-3, noisy=False, patience=10**9
            )
            outstanding, start_time = optimizer.ask(outstanding_count - 1), time.perf_counter()
            for value in values:
                outstanding.append(optimizer.ask())
                optimizer.tell(outstanding.pop(0), value)
            seconds = time.perf_counter() - start_time
        return 1e6 * np.array([seconds - algorithm_seconds[0], seconds]) / len(values)

    def format_cell(space, outstanding_count: int) -> str:
        samples = [measure_microseconds(space, outstanding_count) for _ in range(2 if is_quick else 8)]
        return "{:.0f} ({:.0f})".format(*min(samples, key=lambda sample: sample[1]))

    rows = ([name, *(format_cell(space, count) for count in (1, 16))] for name, space in SPACES.items())
    title = "Microseconds for one ask and tell, beyond the algorithm's own work (and with it)"
    print_table(title, ["Space", "1 outstanding", "16 outstanding"], rows)


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_overhead)
