"""Figures 7 and 9 of Cantú-Paz and Goldberg: quality after each of four epochs."""

from __future__ import annotations

from matplotlib.figure import Figure

from raypga import theory
from raypga.reproduce.drawing import Rows, get_column, plot_comparison
from raypga.reproduce.runs import RUIN_PARAMETERS, simulate_epochs

DEGREE_TWO_TOPOLOGIES = ("+1+2", "+2+3", "ring")
_DEMES, _EPOCHS = 8, 4
_SIZES = (6, 12, 18, 24, 30, 42, 54, 66, 78, 90, 102, 120)


def compute_quality_rows(topology: str, size: int, run_count: int) -> Rows:
    """Return one row per epoch. In the first epoch, Eq 16 reduces to Eq 4."""
    return [
        {
            "topology": topology,
            "deme_size": size,
            "epoch": epoch,
            "quality_eq16": theory.success_probability(
                n=theory.effective_size(n_d=size, degree=2, epochs=epoch, demes=_DEMES), **RUIN_PARAMETERS
            ),
            "quality_simulated": quality,
        }
        for epoch, quality in enumerate(simulate_epochs(_DEMES, size, topology, _EPOCHS, run_count).quality.tolist(), 1)
    ]


def plot_fig7(figure: Figure, run_count: int) -> Rows:
    rows = [
        row
        for topology in DEGREE_TWO_TOPOLOGIES
        for size in _SIZES
        for row in compute_quality_rows(topology, size, run_count)
    ]
    panels = figure.subplots(1, _EPOCHS, sharey=True)
    for epoch, axes in enumerate(panels, 1):
        for topology, marker in zip(DEGREE_TWO_TOPOLOGIES, "ox+", strict=True):
            simulated = get_column(rows, "quality_simulated", topology=topology, epoch=epoch)
            axes.plot(_SIZES, simulated, marker, fillstyle="none", label=topology)
        axes.plot(_SIZES, get_column(rows, "quality_eq16", topology="ring", epoch=epoch), "k:", label="Eq 16")
        axes.set(xlabel="deme size", title=f"epoch {epoch}", ylim=(0, 1.02))
    panels[0].set_ylabel("mean quality")
    panels[-1].legend()
    figure.suptitle("Figure 7: three topologies of degree 2 on 8 demes, at the maximal migration rate")
    return rows


def plot_fig9(figure: Figure, run_count: int) -> Rows:
    rows = [row for size in _SIZES for row in compute_quality_rows("+1+2", size, run_count)]
    axes = figure.subplots()
    for epoch in range(1, _EPOCHS + 1):
        plot_comparison(axes, rows, "deme_size", "quality_eq16", "quality_simulated", f"epoch {epoch}", epoch=epoch)
    axes.set(xlabel="deme size", ylabel="mean quality", ylim=(0, 1.02))
    axes.legend()
    figure.suptitle("Figure 9: +1+2 on 8 demes. Lines: Eq 4 at the size of Eq 16. Dots: real runs")
    return rows
