"""A vectorised float32 loss on a GPU, with each of PyTorch, JAX and CuPy that is installed.

The loss fits 160 weights of a one-layer network to random data, and is returned as the library's own array.
"""

import importlib.util
import os

import numpy as np
from harness import print_table, run_benchmarks

import raypga

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would otherwise leave the others little memory.
SPACE = raypga.Real(-1, 1, size=160)


def create_loss(library):
    if library == "torch":
        import torch as xp

        def upload(array):
            return xp.tensor(array, dtype=xp.float32, device="cuda")
    else:
        xp = importlib.import_module("jax.numpy" if library == "jax" else library)

        def upload(array):
            return xp.asarray(np.asarray(array, np.float32))

    rng = np.random.default_rng(0)
    inputs = upload(rng.normal(size=(160, 512)) / 8)
    targets = xp.tanh(upload(rng.uniform(-1, 1, 160)) @ inputs)
    return lambda xs: ((xp.tanh(upload(xs) @ inputs) - targets) ** 2).mean(1)


def benchmark_libraries(is_quick):
    def measure_row(library):
        keywords = {"vectorized": True, "seed": 1, "max_seconds": 1 if is_quick else 3}
        loss = create_loss(library)
        raypga.minimize(loss, SPACE, **keywords)  # Compiles the kernels of both sides.
        result = raypga.minimize(loss, SPACE, **keywords)
        fixed = raypga.minimize(loss, SPACE, algorithm=raypga.CMAES(), model=raypga.MasterSlave(256), **keywords)
        costs, size = result.plan.costs, max(sum(item.model.deme_sizes) for item in result.plan.rounds)
        return (
            library,
            1e6 * costs.t_call,
            1e6 * costs.t_f,
            result.plan.workers,
            size,
            result.noisy,
            result.fun,
            fixed.fun,
        )

    header = ["library", "µs a call", "µs a genome", "workers", "largest population", "noisy", "default", "CMA-ES, 256"]
    print_table(
        "The default call", header, map(measure_row, filter(importlib.util.find_spec, ["torch", "jax", "cupy"]))
    )


if __name__ == "__main__":
    run_benchmarks(__doc__, benchmark_libraries)
