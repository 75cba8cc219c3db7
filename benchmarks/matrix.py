"""Every space, algorithm, model and interface against the fastest other library that supports it, and its scaling.

The overhead is the time of a complete call, minus that of its fitness calls, divided by its evaluation count.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy loads.

import contextlib
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import peers
from feature_cases import enter_temporary_directory, generate_feature_cases
from harness import measure_best_seconds, print_table, run_benchmarks

import raypga
from raypga.backends.ray.connection import is_connected
from raypga.spaces import convert_space


class Case(NamedTuple):
    space: str
    algorithm: str
    fitness: str = "numba"
    gene_count: int = 50
    size: int = 100
    deme_count: int = 1
    model: str = "Islands"
    extra: str = ""

    def __str__(self):
        population = f"{self.deme_count:,} x {self.size:,}" if self.deme_count > 1 else f"{self.size:,}"
        model = "" if self.model == "Islands" else self.model
        return ", ".join(
            filter(
                None,
                [f"{self.space}({self.gene_count:,})", self.algorithm, self.fitness, model, population, self.extra],
            )
        )


def generate_cases():
    pairs = [(space, "GA") for space in ("Binary", "Integer", "Real", "Categorical", "Permutation")]
    pairs += [("Real", "DE"), ("Real", "CMAES"), ("Binary", "GOM")]
    yield from (Case(*pair, fitness) for pair in pairs for fitness in ("numba", "vectorised", "plain"))
    yield from (
        Case("Integer", "DE"),
        Case("Real", "NSGA2"),
        Case("dict", "GA", "plain", 3),
        Case("dict", "DE", "plain", 3),
    )
    yield from (Case("Binary", "GA", size=400, model=model) for model in ("MasterSlave", "Panmictic", "Cellular"))
    yield from (Case("Real", "DE", extra=extra) for extra in ("constraints", "checkpoint", "progress"))
    yield Case("Real", "DE", "plain", extra="constraints")
    for pair in [("Binary", "GA"), ("Real", "GA"), ("Real", "DE"), ("Real", "CMAES"), ("Permutation", "GA")]:
        yield from (Case(*pair, gene_count=gene_count, size=20) for gene_count in (5, 1000, 100_000))
    yield from (
        Case("Real", algorithm, gene_count=10, size=size) for algorithm in ("GA", "DE") for size in (10_000, 1_000_000)
    )
    yield from (Case("Binary", "GA", size=20, deme_count=deme_count) for deme_count in (4, 64, 1024))


def prepare_raypga(case, generation_count, **extra_keywords):
    """Return a function that runs `case` with raypga and returns its evaluation count."""
    side = round(case.size**0.5)
    models = {
        "Islands": lambda: raypga.Islands(
            case.deme_count,
            case.size,
            *(["ring"] if case.deme_count > 1 else []),
            epoch=10 if case.deme_count > 1 else None,
        ),
        "MasterSlave": lambda: raypga.MasterSlave(case.size),
        "Panmictic": lambda: raypga.Panmictic(case.size),
        "Cellular": lambda: raypga.Cellular((side, side)),
    }
    keywords = {"algorithm": getattr(raypga, case.algorithm)(), "model": models[case.model](), "seed": 1, "workers": 1}
    keywords |= {
        "max_evaluations": case.deme_count * case.size * (generation_count + 1),
        "vectorized": case.fitness == "vectorised",
    }
    keywords |= {"objectives": 1 + (case.algorithm == "NSGA2"), "progress": case.extra == "progress"} | extra_keywords
    if case.extra == "constraints":
        keywords["constraints"] = peers.compute_compiled_constraint
    space = peers.create_space(case)

    def run_case():
        with tempfile.TemporaryDirectory() if case.extra == "checkpoint" else contextlib.nullcontext() as directory:
            return raypga.minimize(
                get_fitness(case), space, checkpoint=directory and Path(directory, "run"), **keywords
            ).nfev

    return run_case


def get_fitness(case):
    return (
        peers.compute_dict_fitness
        if case.space == "dict"
        else peers.compute_vectorized_fitness
        if case.fitness == "vectorised"
        else peers.get_scalar_fitness(case)
    )


@numba.njit
def call_from_compiled_code(xs):
    total = 0.0
    for row in range(len(xs)):
        total += peers.compute_compiled_fitness(xs[row])
    return total


def measure_fitness_seconds(case):
    """Return the seconds per evaluation: as raypga calls it, one call at a time from Python, and vectorised."""
    space = convert_space(peers.create_space(case))
    xs = space.decode(
        space.sample_genomes(max(2, min(case.size, 200_000 // case.gene_count)), np.random.default_rng(0))
    )
    scalar_fitness = peers.compute_dict_fitness if case.space == "dict" else peers.get_scalar_fitness(case)
    if case.space == "dict":
        return [measure_best_seconds(lambda: list(map(scalar_fitness, xs)))[0] / len(xs)] * 3
    rows = list(xs)
    compiled_seconds, scalar_seconds, vectorized_seconds = (
        time / len(xs)
        for time in measure_best_seconds(
            lambda: call_from_compiled_code(xs),
            lambda: list(map(scalar_fitness, rows)),
            lambda: peers.compute_vectorized_fitness(xs),
            repeat_count=5,
        )
    )
    return (
        {"numba": compiled_seconds, "plain": scalar_seconds, "vectorised": vectorized_seconds}[case.fitness],
        scalar_seconds,
        vectorized_seconds,
    )


def measure_overhead_seconds(run_case, fitness_seconds, repeat_count):
    evaluation_counts = []
    seconds = measure_best_seconds(lambda: evaluation_counts.append(run_case()), repeat_count=repeat_count)[0]
    return seconds / evaluation_counts[-1] - fitness_seconds


def benchmark_cells(is_quick):
    def measure_row(case):
        # Both sides run the same number of generations, except that the slowest libraries run fewer.
        population_size = case.deme_count * case.size
        generation_count = max(
            3 if population_size > 10_000 else 12,
            min(500, 25_000_000 // (population_size * case.gene_count)),
            40 * (case.deme_count > 1),
        ) // (3 if is_quick else 1)
        raypga_fitness_seconds, scalar_seconds, vectorized_seconds = measure_fitness_seconds(case)
        times = {}
        for peer in peers.select_peers(case):
            peer_generations = (
                max(3, generation_count // 20)
                if peer in (peers.prepare_deap, peers.prepare_pymoo, peers.prepare_pycma)
                else generation_count
            )
            fitness_seconds = (
                vectorized_seconds if peer in (peers.prepare_evosax, peers.prepare_scipy) else scalar_seconds
            )
            times[peer.__name__.removeprefix("prepare_")] = measure_overhead_seconds(
                peer(case, peer_generations), fitness_seconds, repeat_count=1
            )
        overhead_seconds = measure_overhead_seconds(
            prepare_raypga(case, generation_count), raypga_fitness_seconds, repeat_count=2
        )
        peer = min(times, key=times.get)
        return (
            str(case),
            1e9 * overhead_seconds,
            peer,
            1e9 * times[peer],
            times[peer] / overhead_seconds,
            2 if case.fitness == "numba" else 1,
        )

    rows = sorted(map(measure_row, generate_cases()), key=lambda values: values[4] / values[5])
    print_table(
        "Nanoseconds of overhead per evaluation, worst first",
        ["case", "raypga", "fastest peer", "peer", "ratio", "target"],
        rows,
    )


PROBLEM_SOURCE = (
    "import peers, raypga\nproblem = raypga.Problem(peers.compute_compiled_fitness, raypga.Real(0, 9, 50))\n"
)
PEER_SOURCE = "import matrix, peers; peers.prepare_pygmo(matrix.Case('Real', 'GA', size=400), {})()"


def benchmark_interfaces(is_quick):
    """Measure the wall time of complete runs, including the fitness and the start-up of Python and Ray."""
    generation_count, case = 1000 if is_quick else 10_000, Case("Real", "GA", size=400)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "model.py").write_text(PROBLEM_SOURCE)
        command = [sys.executable, "-m", "raypga", "run", f"{directory}/model.py:problem", "--algorithm", "ga"]
        command += ["--max-evaluations", str(400 * generation_count)]
        processes = {
            "pygmo in a script": [sys.executable, "-c", PEER_SOURCE.format(generation_count)],
            "raypga run": [*command, "--population", "400", "--workers", "1"],
            "raypga run --backend ray, 2 demes": [*command, "--demes", "2", "--deme-size", "200", "--backend", "ray"],
        }
        functions = [
            lambda arguments=arguments: subprocess.run(arguments, env=environment, check=True, capture_output=True)
            for arguments in processes.values()
        ]
        times = measure_best_seconds(*functions, repeat_count=1)
    rows = [[name, seconds, times[0] / seconds] for name, seconds in zip(processes, times, strict=True)]
    print_table(f"{case}: {400 * generation_count:,} evaluations from process start", ["", "seconds", "x pygmo"], rows)


def measure_time_and_memory(run_job, repeat_count):
    seconds = measure_best_seconds(run_job, repeat_count=repeat_count)[0]
    if is_connected():  # tracemalloc can crash beside Ray's native threads.
        return seconds, np.nan
    tracemalloc.start()
    run_job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def benchmark_features(is_quick):
    """The memory is this process's. With `--quick`, only the smaller size runs."""

    def measure_row(case):
        sizes = [case.size, (1 if is_quick else 10) * case.size]
        isolate = enter_temporary_directory()
        small, large = (measure_time_and_memory(isolate(case.prepare_job(size)), repeat_count=1) for size in sizes)
        peer = ""
        if case.prepare_peer_job:
            seconds = measure_best_seconds(case.prepare_peer_job(sizes[1]), repeat_count=1)[0]
            peer = f"{case.peer_name} {seconds:.2f}"
        name = ", ".join(filter(None, case[:2]))
        return name, f"{sizes[1]:,} {case.unit}", large[0], peer, large[0] / small[0], large[1] / small[1]

    def generate_rows():
        for case in generate_feature_cases():
            with raypga.local_cluster(2) if "Ray" in case.feature else contextlib.nullcontext():
                yield measure_row(case)

    header = ["", "size", "seconds", "peer's seconds", "time factor", "memory factor"]
    print_table("Features and interfaces, with the factors from a tenth of the size", header, generate_rows())


def benchmark_scaling(is_quick):
    sweeps = [
        (Case(*pair, size=40), "gene_count", (1000, 10_000, 100_000))
        for pair in [("Binary", "GA"), ("Real", "GA"), ("Real", "DE"), ("Real", "CMAES"), ("Permutation", "GA")]
    ]
    sweeps += [
        (Case(*pair, gene_count=20), "size", (10_000, 100_000, 1_000_000))
        for pair in [("Binary", "GA"), ("Real", "DE"), ("Permutation", "GA")]
    ]
    sweeps += [(Case("Real", "NSGA2", gene_count=20), "size", (1000, 10_000, 100_000))]
    sweeps += [(Case("Binary", "GA", gene_count=80, model="Cellular"), "size", (10_000, 100_000, 1_000_000))]
    sweeps += [(Case("Binary", "GA", size=20), "deme_count", (10, 102, 1024))]

    def generate_rows():
        for case, field, steps in sweeps:
            cases = [case._replace(**{field: step}) for step in steps[: 2 if is_quick else 3]]
            jobs = (prepare_raypga(item, 30 if item.deme_count > 1 else 4) for item in cases)
            measurements = np.array([measure_time_and_memory(job, repeat_count=2) for job in jobs])
            time_ratios, memory_ratios = (measurements[1:] / measurements[:-1]).T
            name = f"{case.space} {case.algorithm} {case.model * (case.model != 'Islands')}"
            yield (
                name,
                f"{field} {steps[0]:,} to {steps[-1]:,}",
                *(", ".join(f"{factor:.1f}" for factor in column) for column in (time_ratios, memory_ratios)),
            )

    print_table(
        "The factor for each tenfold step (target: at most 12)", ["", "what grows", "time", "memory"], generate_rows()
    )


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_cells, benchmark_interfaces, benchmark_features, benchmark_scaling)
