"""The 4x4 experiment of Muhammad, Bargiela and King, and their Markov model on a 2x2 grid."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raypga import theory
from raypga.algorithms.ga import GA
from raypga.jit.decorators import compile_kernel
from raypga.models.cellular import Cellular
from raypga.problem import Problem
from raypga.reproduce.drawing import Rows, get_column
from raypga.reproduce.runs import create_solver
from raypga.spaces import Binary

_BITS, _GENERATIONS = 5, 100


@compile_kernel
def compute_square(x: np.ndarray) -> float:
    """Return the square of the unsigned value of `x`, whose first gene is the most significant bit."""
    value = 0
    for gene in x:
        value = 2 * value + gene
    return float(value * value)


def simulate_grids(model: Cellular, bits: int, generations: int, seeds: range) -> np.ndarray:
    """Maximise x squared for `generations`, and return the cells' unsigned values, indexed [run, cell]."""
    run = create_solver(
        Problem(compute_square, Binary(bits), "max", noisy=False), model, GA(), max_generations=generations
    )
    return np.array([np.concatenate(run(seed=seed).populations) for seed in seeds]) @ (1 << np.arange(bits))[::-1]


def plot_cellular(figure: Figure, run_count: int) -> Rows:
    histogram_axes, convergence_axes, stationary_axes = figure.subplots(1, 3)
    model = Cellular((4, 4), mutation_rate=0.0001)
    # A seeded run does not depend on its length, so these are snapshots of the same runs.
    snapshots = {
        generation: simulate_grids(model, _BITS, generation, range(10 * run_count))
        for generation in (0, 2, 4, 6, 8, 12, 20, 50, _GENERATIONS)
    }
    figure.suptitle("The cellular GA maximising $x^2$")
    return (
        _plot_histograms(histogram_axes, snapshots)
        + _plot_convergence(convergence_axes, snapshots)
        + _plot_stationary_distribution(stationary_axes, run_count)
    )


def _plot_histograms(axes: Any, snapshots: dict[int, np.ndarray]) -> Rows:
    rows = []
    for generation in (0, _GENERATIONS):
        values, counts = np.unique(snapshots[generation][0], return_counts=True)
        axes.bar(values**2, counts, width=20, alpha=0.7, label=f"generation {generation}")
        rows += [
            {"panel": "one run", "generation": generation, "fitness": value**2, "cells": count}
            for value, count in zip(values.tolist(), counts.tolist(), strict=True)
        ]
    axes.set(xlabel="fitness", ylabel="cells", title="4x4, 5 bits, rate 0.0001: one run")
    axes.legend()
    return rows


def _plot_convergence(axes: Any, snapshots: dict[int, np.ndarray]) -> Rows:
    rows = [
        {
            "panel": "many runs",
            "generation": generation,
            "all_optimal": float((values == 2**_BITS - 1).all(axis=1).mean()),
            "any_optimal": float((values == 2**_BITS - 1).any(axis=1).mean()),
            "all_alike": float((values == values[:, :1]).all(axis=1).mean()),
            "mean_x": float(values.mean()),
        }
        for generation, values in snapshots.items()
    ]
    labels = {
        "all_alike": "all cells alike",
        "any_optimal": "some cell optimal",
        "all_optimal": "all cells optimal",
    }
    for name, label in labels.items():
        axes.plot(get_column(rows, "generation"), get_column(rows, name), ".-", label=label)
    axes.set(xlabel="generation", ylabel="fraction of runs", title=f"the same: {len(snapshots[0]):,} runs")
    axes.legend()
    return rows


def _plot_stationary_distribution(axes: Any, run_count: int) -> Rows:
    shape, bits, rate, cells = (2, 2), 2, 0.1, np.arange(5)
    optimal_cell_counts = (simulate_grids(Cellular(shape, rate), bits, _GENERATIONS, range(40 * run_count)) == 3).sum(
        axis=1
    )
    probabilities: dict[str, np.ndarray] = {
        "simulated": np.bincount(optimal_cell_counts, minlength=len(cells)) / len(optimal_cell_counts)
    }
    for name, pooled in (("exact_chain", False), ("published_rule", True)):
        chain = theory.cellular_chain(
            shape=shape, bits=bits, fitness=lambda x: x * x, mutation_rate=rate, pooled=pooled
        )
        probabilities[name] = np.bincount((chain.grids == 3).sum(axis=1), chain.stationary())
    for index, (name, values) in enumerate(probabilities.items()):
        axes.bar(cells + (index - 1) * 0.28, values, width=0.28, label=name.replace("_", " "))
    axes.set(xlabel="optimal cells", ylabel="stationary probability", title="2x2, 2 bits, rate 0.1", ylim=(0, 0.5))
    axes.legend(loc="upper left")
    return [
        {"panel": "long run", "cells": count} | {name: float(values[count]) for name, values in probabilities.items()}
        for count in cells.tolist()
    ]
