"""The papers' experimental settings, and seeded runs of raypga's models with them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from raypga import theory
from raypga.algorithms.ga import GA
from raypga.api.functions import plan, solve
from raypga.core.engine import NO_LIMIT
from raypga.models.base import Model
from raypga.models.islands import Islands
from raypga.problem import Problem
from raypga.problems.trap import Trap
from raypga.reporting.result import Result

BLOCKS, ORDER, QUALITY = 20, 4, 0.8
TRAP = Trap(BLOCKS, ORDER)
PAPERS_GA = GA(tournament=2, crossover="two_point", crossover_rate=1.0, mutation_rate=0.0, elite=0)
RUIN_PARAMETERS: dict[str, Any] = {"k": ORDER, "p": theory.decision_probability(d=1, variance=311 / 256, m=BLOCKS)}
# As Cantú-Paz and Goldberg measured them on eight workstations.
COSTS = {"g": 50, "t_f": 51e-6, "t_c": 0.029}


def create_solver(
    problem: Problem, model: Model, algorithm: GA, *, every_generation: bool = False, **stopping_criteria: Any
) -> Callable[..., Result]:
    """Return `solve` bound to one plan for all seeds. Its callback runs once per epoch, or per generation."""
    fixed_plan = plan(problem, model=model, algorithm=algorithm, workers=1, t_f=1e-8, **stopping_criteria)
    slice_length = 1 if every_generation else NO_LIMIT // 2
    fixed_plan = replace(fixed_plan, rounds=(replace(fixed_plan.rounds[0], slices=(slice_length, slice_length)),))
    return functools.partial(solve, problem, plan=fixed_plan, backend="inline", progress=False, **stopping_criteria)


class EpochStatistics(NamedTuple):
    """The state of the demes at the end of each epoch."""

    blocks: np.ndarray  # [run, epoch, deme, block]: the fraction of the deme with that block correct.
    first_epoch_generations: np.ndarray  # [run]: the generations of the first epoch's slowest deme.

    @property
    def quality(self) -> np.ndarray:
        """[epoch]: the mean fraction of correct blocks."""
        return self.blocks.mean(axis=(0, 2, 3))

    @property
    def success_fraction(self) -> float:
        """The fraction of runs in which some deme ends with at least `QUALITY`."""
        return float((self.blocks[:, -1].mean(axis=2).max(axis=1) >= QUALITY - 1e-9).mean())


@functools.lru_cache(maxsize=64)
def simulate_epochs(
    demes: int, size: int, topology: str, epochs: int, run_count: int, migration_rate: float | None = None
) -> EpochStatistics:
    """Run demes to convergence on the trap, `epochs` times, by default at the maximal migration rate."""
    model = Islands(demes, size, topology, migration_rate=migration_rate, epochs=epochs, epoch="converged")
    run = create_solver(TRAP, model, PAPERS_GA)
    blocks, generation_counts = np.zeros((run_count, epochs, demes, BLOCKS)), np.zeros(run_count)

    def record_epoch(seed: int, result: Result) -> None:
        genes = np.reshape(list(result.populations), (demes, size, BLOCKS, ORDER))
        # A run ends early if all demes converge to one genome; its later epochs would be identical.
        blocks[seed, result.history["epoch"][-1] - 1 :] = genes.all(axis=3).mean(axis=1)

    for seed in range(run_count):
        generation_counts[seed] = run(seed=seed, callback=functools.partial(record_epoch, seed)).history["generation"][
            0
        ]
    return EpochStatistics(blocks, generation_counts)


def round_to_even(size: float) -> int:
    return 2 * round(size / 2)
