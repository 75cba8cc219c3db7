"""Figures 2 and 3 of Cantú-Paz and Goldberg: the probability of receiving enough copies of a block."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raypga import theory
from raypga.reproduce.drawing import Rows, get_column, plot_comparison
from raypga.reproduce.runs import QUALITY, RUIN_PARAMETERS, simulate_epochs

_DEMES = 11


def _compute_supply_row(size: int, degree: int, rate: float, run_count: int) -> dict[str, Any]:
    """Return one table row. Demes are isolated in epoch 1, so one set of runs serves every degree and rate."""
    symbols = {"n_d": size, "degree": degree, "migration_rate": rate, "quality": QUALITY, **RUIN_PARAMETERS}
    row = {
        "migration_rate": rate,
        "degree": degree,
        "deme_size": size,
        "chance_eq8": theory.supply_probability(form="binomial", **symbols),
        "chance_eq9": theory.supply_probability(form="normal", **symbols),
    }
    if not run_count:
        return row
    block_fractions = simulate_epochs(_DEMES, size, "isolated", 1, run_count).blocks[:, 0]
    sender_counts = np.sum([np.roll(block_fractions, step, axis=1) for step in range(1, degree + 1)], axis=0)
    copies = sender_counts * int(rate * size + 1e-9)
    return row | {
        "chance_simulated": float((copies >= theory.required_copies(quality=QUALITY, p=RUIN_PARAMETERS["p"])).mean())
    }


def plot_fig2(figure: Figure, run_count: int) -> Rows:
    sizes, rows = range(10, 301, 5), []
    panels = figure.subplots(1, 3, sharey=True)
    for axes, rate in zip(panels, (0.05, 0.1, 0.2), strict=True):
        for degree in (1, 2, 4):
            rows += [_compute_supply_row(size, degree, rate, run_count * (size % 20 == 0)) for size in sizes]
            filters = {"migration_rate": rate, "degree": degree}
            colour = plot_comparison(
                axes, rows, "deme_size", "chance_eq9", "chance_simulated", f"degree {degree}", **filters
            )
            axes.plot(sizes, get_column(rows, "chance_eq8", **filters), ":", color=colour)
        axes.set(xlabel="deme size", title=f"migration rate {rate}")
    panels[0].set_ylabel("probability of receiving $x_1$ copies")
    panels[-1].legend()
    figure.suptitle("Figure 2: enough copies of a block after one epoch. Solid: Eq 9. Dotted: Eq 8. Dots: real runs")
    return rows


def plot_fig3(figure: Figure, run_count: int) -> Rows:
    sizes, degrees = range(10, 201, 10), range(1, _DEMES)
    rows = [_compute_supply_row(size, degree, 0.1, run_count) for degree in degrees for size in sizes]
    panels = figure.subplots(1, 2, sharey=True)
    for axes, name, title in zip(panels, ("chance_eq9", "chance_simulated"), ("Eq 9", "real runs"), strict=True):
        probabilities = np.reshape(get_column(rows, name), (len(degrees), len(sizes)))
        mesh = axes.pcolormesh(sizes, degrees, probabilities, vmin=0, vmax=1)
        axes.set(xlabel="deme size", title=title)
    panels[0].set_ylabel("degree")
    figure.colorbar(mesh, ax=panels, label="probability of receiving $x_1$ copies")
    figure.suptitle("Figure 3: small demes with many neighbours match large demes with few (migration rate 0.1)")
    return rows
