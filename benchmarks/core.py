"""Core benchmarks: GA throughput, start-up time, population sizing, and the `run` and `reproduce` commands."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
from harness import measure_best_seconds, print_table, read_clock, run_benchmarks

import raypga
from raypga.problems import Trap

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
COMMAND = [sys.executable, "-m", "raypga"]


@numba.njit
def compute_trap(x):
    total = 0
    for start in range(0, 80, 4):
        one_count = x[start] + x[start + 1] + x[start + 2] + x[start + 3]
        total += 4 if one_count == 4 else 3 - one_count
    return total


class PygmoTrap:
    def fitness(self, x):
        return (-compute_trap(x),)

    def get_bounds(self):
        return [0] * 80, [1] * 80

    def get_nix(self):
        return 80


def benchmark_generations(is_quick):
    import pygmo

    raypga_generations, pygmo_generations = (5000, 100) if is_quick else (50_000, 1000)
    population = pygmo.population(PygmoTrap(), 200, seed=1)
    sga = pygmo.algorithm(
        pygmo.sga(pygmo_generations, cr=1.0, m=1 / 80, param_s=2, crossover="single", mutation="uniform", seed=1)
    )
    ga = raypga.GA(tournament=2, crossover="one_point", crossover_rate=1.0, mutation_rate=1 / 80)
    keywords = {
        "algorithm": ga,
        "model": raypga.Islands(1, 200),
        "max_generations": raypga_generations,
        "workers": 1,
        "seed": 1,
    }
    pygmo_seconds, numba_seconds, built_in_seconds = measure_best_seconds(
        lambda: sga.evolve(population),
        lambda: raypga.maximize(compute_trap, raypga.Binary(80), **keywords),
        lambda: raypga.solve(Trap(20, 4), **keywords),
        repeat_count=5,
    )
    rates = {
        "pygmo sga": pygmo_generations / pygmo_seconds,
        "raypga, the same numba fitness": raypga_generations / numba_seconds,
        "raypga, built-in trap": raypga_generations / built_in_seconds,
    }
    rows = [
        [name, rate, 1e9 / 200 / rate, rate * pygmo_seconds / pygmo_generations, target]
        for (name, rate), target in zip(rates.items(), ("", 20, 125), strict=True)
    ]
    print_table(
        "20x4 trap, population 200, one core", ["", "generations/s", "ns per individual", "x pygmo", "target"], rows
    )


def measure_process_seconds(*command, repeat_count=1, **environment):
    def measure_once():
        start_time = read_clock()
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        return read_clock() - start_time

    return float(np.median([measure_once() for _ in range(repeat_count)]))


def benchmark_startup(is_quick):
    script = "import raypga; raypga.minimize(lambda x: abs(x - 1).sum(), raypga.{}, max_evaluations=2000)"
    jobs = {"raypga run trap --quality 0.8": [*COMMAND, "run", "trap", "--quality", "0.8"]}
    for path in (Path(__file__).parents[1] / "examples/data/torus.txt", *DATA_DIRECTORY.glob("*/a280.tsp")):
        jobs[f"raypga run {path.name}"] = [*COMMAND, "run", str(path), "--max-evaluations", "20"]
    for space in ("Binary(50)", "Real(-5, 5, 5)", "Permutation(20)"):
        jobs[f"minimize over {space}"] = [sys.executable, "-c", script.format(space)]

    def generate_rows():
        for name, command in list(jobs.items())[: 1 if is_quick else None]:
            with tempfile.TemporaryDirectory() as empty_directory:
                yield (
                    name,
                    *(
                        measure_process_seconds(*command, repeat_count=count, NUMBA_CACHE_DIR=empty_directory)
                        for count in (1, 5)
                    ),
                )

    print_table(
        "A small job, from process start (targets: 5 s, or 10 s for a TSP file; 1.5 s)",
        ["job", "first ever s", "later s"],
        generate_rows(),
    )

    def measure_second_call_ms(f, space):
        xs = space.decode(space.sample_genomes(1000, np.random.default_rng(0)))
        call_seconds, fitness_seconds = measure_best_seconds(
            lambda: raypga.minimize(f, space, max_evaluations=1000), lambda: list(map(f, xs)), repeat_count=9
        )
        return 1e3 * (call_seconds - fitness_seconds)

    rows = [
        ["import raypga", 1e3 * measure_process_seconds(sys.executable, "-c", "import raypga", repeat_count=5), 300],
        ["raypga --help", 1e3 * measure_process_seconds(*COMMAND, "--help", repeat_count=5), 300],
        [
            "a second call, 1,000 evaluations of 80 bits, numba",
            measure_second_call_ms(compute_trap, raypga.Binary(80)),
            10,
        ],
        [
            "a second call, 1,000 evaluations of 5 reals, plain",
            measure_second_call_ms(lambda x: x @ x, raypga.Real(-1, 1, 5)),
            10,
        ],
    ]
    print_table("Overheads", ["", "ms", "target"], rows)


def benchmark_sizing(is_quick):
    problem, seeds = Trap(blocks=20, order=4), range(20 if is_quick else 100)
    quality_count = sum(
        problem.quality(raypga.solve(problem, quality=0.8, confidence=0.9, seed=seed).x) >= 0.8 for seed in seeds
    )
    solved_count = sum(raypga.solve(problem, target=80, seed=seed).fun == 80 for seed in seeds)
    rows = [
        ["quality=0.8, confidence=0.9: at least 16 blocks", int(quality_count)],
        ["target=80: the optimum", solved_count],
    ]
    print_table(f"The 20x4 trap on defaults, {len(seeds)} seeds", ["", "seeds"], rows)


def benchmark_instances(is_quick):
    def run_instance(path, *options):
        result = json.loads(
            subprocess.check_output([*COMMAND, "run", path, "--json", *options], stderr=subprocess.DEVNULL)
        )
        return result, [line.split() for line in path.read_text().split("%")[0].splitlines() if line.strip()]

    cut, lines = run_instance(
        DATA_DIRECTORY / "maxcut" / "G1.txt", "--backend", "ray", "--max-seconds", "3" if is_quick else "20"
    )
    recount = sum(int(weight) for u, v, weight in lines[1:] if cut["x"][int(u) - 1] != cut["x"][int(v) - 1])
    sat, lines = run_instance(DATA_DIRECTORY / "cnf" / "uf50-01.cnf")
    clauses = [list(map(int, line[:-1])) for line in lines if line[0] not in "cp"]
    satisfied = sum(any(sat["x"][abs(literal) - 1] == (literal > 0) for literal in clause) for clause in clauses)
    demes = [item["model"].get("demes", 1) for item in cut["plan"]["rounds"]]
    rows = [
        ["G1 on Ray", cut["fun"], recount, 11_400, demes, cut["workers"]],
        ["uf50-01", sat["fun"], satisfied, len(clauses), "", sat["workers"]],
    ]
    print_table("raypga run", ["instance", "reported", "recounted", "target", "demes in each round", "workers"], rows)


def benchmark_reproduce(_):
    with tempfile.TemporaryDirectory() as output_directory, tempfile.TemporaryDirectory() as empty_directory:
        seconds = measure_process_seconds(
            *COMMAND, "reproduce", "--out", output_directory, NUMBA_CACHE_DIR=empty_directory
        )
    print_table("raypga reproduce, compiling included", ["seconds", "target"], [[seconds, 300]])


if __name__ == "__main__":
    run_benchmarks(
        __doc__, benchmark_generations, benchmark_startup, benchmark_sizing, benchmark_instances, benchmark_reproduce
    )
