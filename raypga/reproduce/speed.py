"""Figures 1, 4 and 5 of Cantú-Paz and Goldberg: run times.

The simulated times apply the paper's costs to the counts of real runs: T_f for each evaluation on the critical path and
T_c for each message. They do not depend on the machine.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raypga import theory
from raypga.models.master_slave import MasterSlave
from raypga.reproduce.drawing import Rows, get_column, plot_comparison
from raypga.reproduce.runs import (
    BLOCKS,
    COSTS,
    PAPERS_GA,
    QUALITY,
    RUIN_PARAMETERS,
    TRAP,
    create_solver,
    round_to_even,
    simulate_epochs,
)

_MIGRATION_RATE = 0.1


def plot_fig1(figure: Figure, run_count: int) -> Rows:
    size, rows = 1000, []
    run = create_solver(TRAP, MasterSlave(size), PAPERS_GA, every_generation=True)
    batch_sizes = np.concatenate(
        [np.diff(run(seed=seed).history["evaluations"], prepend=0) for seed in range(run_count)]
    )
    batch_sizes = batch_sizes[batch_sizes > 0]
    axes = figure.subplots()
    for ratio in (1, 10, 100):
        for workers in np.unique(np.geomspace(1, 1000, 31).round().astype(int)).tolist():
            parallel_time = (np.ceil(batch_sizes / workers) * ratio + workers - 1).sum()
            rows.append(
                {
                    "t_f_over_t_c": ratio,
                    "workers": workers,
                    "speedup_eq1": theory.speedup(n=size, t_f=ratio, t_c=1, processors=workers),
                    "speedup_simulated": float(batch_sizes.sum() * ratio / parallel_time),
                }
            )
        plot_comparison(
            axes,
            rows,
            "workers",
            "speedup_eq1",
            "speedup_simulated",
            f"$T_f/T_c$ = {ratio}",
            t_f_over_t_c=ratio,
        )
    axes.loglog([1, 1000], [1, 1000], "k:", label="ideal")
    axes.set(xlabel="processors", ylabel="speedup")
    axes.legend()
    figure.suptitle(f"Figure 1: master-slave, n = {size}. Lines: Eq 1. Dots: real runs on a simulated clock")
    return rows


def _simulate_two_epochs(demes: int, degree: float, quality: float, run_count: int) -> dict[str, Any]:
    """Return the row for Eq 10 with Eq 12, and simulate that deme size if the migration rate is feasible."""
    size = theory.two_epoch_deme_size(degree=degree, migration_rate=_MIGRATION_RATE, quality=quality, **RUIN_PARAMETERS)
    seconds = theory.epoch_time(n_d=size, degree=degree, **COSTS)
    row = {"demes": demes, "degree": degree, "deme_size_eq12": size, "seconds_eq10": seconds}
    size = round_to_even(size)
    if not run_count or degree % 1 or (degree + 1) * _MIGRATION_RATE > 1 or size * _MIGRATION_RATE < 1:
        return row
    offsets = "".join(f"+{step}" for step in range(1, int(degree) + 1))
    statistics = simulate_epochs(demes, size, offsets, 2, run_count, _MIGRATION_RATE)
    measured_costs: dict[str, Any] = COSTS | {"g": float(statistics.first_epoch_generations.mean())}
    return row | {
        "seconds_simulated": theory.epoch_time(n_d=size, degree=degree, **measured_costs),
        "quality_simulated": float(statistics.quality[-1]),
        "success_simulated": statistics.success_fraction,
    }


def plot_fig4(figure: Figure, run_count: int) -> Rows:
    rows = [_simulate_two_epochs(8, degree, QUALITY, run_count) for degree in range(1, 8)]
    time_axes, quality_axes = figure.subplots(1, 2)
    degrees = get_column(rows, "degree")
    time_axes.plot(degrees, 1e6 * np.array(get_column(rows, "seconds_eq10")), label="Eq 10 with Eq 12")
    time_axes.plot(
        degrees,
        1e6 * np.array(get_column(rows, "seconds_simulated")),
        "C0o",
        label="real runs on a simulated clock",
    )
    time_axes.set(xlabel="degree", ylabel="time of an epoch (microseconds)")
    quality_axes.axhline(QUALITY, label="target")
    quality_axes.plot(degrees, get_column(rows, "quality_simulated"), "C0o", label="real runs")
    quality_axes.set(xlabel="degree", ylabel="mean quality after two epochs", ylim=(0.5, 1))
    time_axes.legend()
    quality_axes.legend()
    figure.suptitle(f"Figure 4: 8 demes sized by Eq 12, migration rate {_MIGRATION_RATE}, the paper's $T_f$ and $T_c$")
    return rows


def plot_fig5(figure: Figure, run_count: int) -> Rows:
    n0 = theory.two_epoch_deme_size(degree=1, migration_rate=_MIGRATION_RATE, quality=QUALITY, **RUIN_PARAMETERS)
    optimal_degree = round(theory.optimal_degree(n0=n0, epochs=2, **COSTS))
    time_axes, success_axes = figure.subplots(1, 2)
    rows = []
    for topology_label, get_degree in {
        "optimal degree": lambda demes: min(optimal_degree, demes - 1),
        "fully connected": lambda demes: demes - 1,
        "degree r/4": lambda demes: demes / 4,
    }.items():
        for demes in range(2, 33):
            quality = theory.relaxed_quality(quality=QUALITY, m=BLOCKS, demes=demes)
            should_simulate = demes in (2, 4, 6, 8, 16, 24, 32)
            rows.append(
                {"wiring": topology_label}
                | _simulate_two_epochs(demes, get_degree(demes), quality, run_count * should_simulate)
            )
        colour = plot_comparison(
            time_axes, rows, "demes", "seconds_eq10", "seconds_simulated", topology_label, wiring=topology_label
        )
        success_axes.plot(
            *(get_column(rows, name, wiring=topology_label) for name in ("demes", "success_simulated")),
            "o",
            color=colour,
        )
    time_axes.set(xlabel="demes", ylabel="time of an epoch (seconds)", ylim=(0, None))
    success_axes.set(xlabel="demes", ylabel="fraction of runs that reach 16 blocks", ylim=(0, 1.05))
    time_axes.legend()
    figure.suptitle("Figure 5: demes sized by Eq 6 and Eq 12. Lines: Eq 10. Dots: real runs on a simulated clock")
    return rows
