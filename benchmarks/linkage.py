"""Problems with shuffled building blocks, on raypga's defaults and one core. Takes about a minute."""

import time

import gomea
import numpy as np
from discrete_bits import compute_trap_value
from harness import print_table, run_benchmarks

import raypga

BLOCK_SIZE = 5


def solve_with_raypga(bit_count, seed):
    blocks = np.random.default_rng(seed).permutation(bit_count).reshape(-1, BLOCK_SIZE)
    stopping_keywords = {"target": bit_count, "max_seconds": 30}
    result = raypga.maximize(
        compute_trap_value, raypga.Binary(bit_count), args=(blocks,), seed=seed, workers=1, **stopping_keywords
    )
    return result.fun == bit_count


def create_gomea_solver(function, linkage):
    """Return a solver for gomea's built-in C++ trap, whose blocks are contiguous."""

    def solve(bit_count, seed):
        fitness, model = function(bit_count, trap_size=BLOCK_SIZE), linkage()  # The search holds no reference to them.
        search = gomea.DiscreteGOMEA(fitness=fitness, linkage_model=model, random_seed=seed, max_number_of_seconds=30)
        return search.run()["best_obj_val"][-1] == bit_count

    return solve


def time_solver(solve, bit_count, seed):
    start_time = time.process_time()
    return solve(bit_count, seed), time.process_time() - start_time


def benchmark_shuffled_traps(is_quick):
    bit_count, seed_count = 400, 3 if is_quick else 20
    grey_box, black_box = gomea.fitness.DeceptiveTrapFunction, gomea.fitness.DeceptiveTrapFunctionBBO
    solvers = {
        "raypga, black box": solve_with_raypga,
        "gomea, told the blocks": create_gomea_solver(
            grey_box, lambda: gomea.linkage.BlockMarginalProduct(block_size=BLOCK_SIZE)
        ),
        "gomea, black box": create_gomea_solver(black_box, gomea.linkage.LinkageTree),
    }
    solve_with_raypga(bit_count, 0)
    runs = np.array(
        [[time_solver(solve, bit_count, seed) for solve in solvers.values()] for seed in range(1, seed_count + 1)]
    )
    solved_counts, seconds = runs[..., 0].sum(axis=0), runs[..., 1]
    print_table(
        f"{bit_count} bits of {BLOCK_SIZE}-bit traps (target: 19 of 20 solved, no slower than gomea told the blocks)",
        ["solver", "solved", "median CPU s", "longest CPU s"],
        (
            [name, f"{count:.0f} of {seed_count}", np.median(times), times.max()]
            for name, count, times in zip(solvers, solved_counts, seconds.T, strict=True)
        ),
    )


def benchmark_longer_traps(is_quick):
    solve_with_raypga(100, 0)
    sizes = (100, 1000) if is_quick else (100, 1000, 5000)
    rows = ([bit_count, *time_solver(solve_with_raypga, bit_count, 1)] for bit_count in sizes)
    print_table("Longer shuffled traps, one seed", ["bits", "solved", "CPU s"], rows)


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_shuffled_traps, benchmark_longer_traps)
