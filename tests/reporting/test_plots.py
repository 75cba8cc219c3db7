"""The plots of a result."""

import networkx as nx
import numpy as np
import pytest

import raypga
from raypga.problems import TSP, OneMax, Trap

SMALL_RUN = {"seed": 1, "workers": 1, "max_evaluations": 2000}


def draw_panels(result, tmp_path, *kinds):
    """Draw from a saved copy, as `raypga plot` does."""
    result.save(tmp_path / "result")
    figure = raypga.Result.load(tmp_path / "result").plot(*kinds, path=tmp_path / "plot.png")
    return [ax for ax in figure.axes if ax.get_title()]


@pytest.mark.parametrize("topology", ["+1+2", nx.star_graph(4)])
def test_island_plots_show_demes_times_and_topology(tmp_path, topology):
    result = raypga.solve(Trap(), model=raypga.Islands(5, 20, topology, epoch=2), **SMALL_RUN)
    convergence, time, graph, diversity = draw_panels(result, tmp_path)
    assert len(convergence.lines) == 6 and convergence.lines[-1].get_ydata()[-1] == result.fun
    assert len(time.collections) == 2
    plotted = np.column_stack([line.get_ydata() for line in diversity.lines])
    np.testing.assert_array_equal(plotted, result.deme_diversity_history)
    assert len(graph.patches) == result.plan.model.create_graph().number_of_edges()


@pytest.mark.parametrize("objectives", [2, 3, 5])
def test_front_plot_shows_every_point(tmp_path, objectives):
    result = raypga.minimize(lambda x: x / x.sum(), raypga.Real(1, 9, objectives), objectives=objectives, **SMALL_RUN)
    front = draw_panels(result, tmp_path)[-1]
    assert len(front.lines or front.collections[0].get_offsets()) == len(result.fun)


def test_tour_plot_is_closed_and_ordered(tmp_path):
    cities = np.random.default_rng(0).random((12, 2))
    result = raypga.solve(TSP(cities), **SMALL_RUN | {"max_evaluations": 50})
    path = draw_panels(result, tmp_path, "tour")[0].lines[0].get_xydata()
    assert np.hypot(*np.diff(path, axis=0).T).sum() == pytest.approx(result.fun)


def test_grid_plot_shows_cell_values(tmp_path):
    result = raypga.solve(OneMax(90), model=raypga.Cellular((6, 4), parts=2), seed=1, max_generations=3)
    cells = draw_panels(result, tmp_path, "grid")[0].images[0].get_array()
    assert cells.tolist() == np.concatenate(result.populations).sum(axis=1).reshape(6, 4).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("budget", [1, 300])
def test_plots_accept_infinite_values_and_mathtext_names(tmp_path, budget):
    problem = raypga.Problem(lambda x: np.inf if x[0] else x.sum(), raypga.Binary(9), name=r"$\oops$")
    assert len(draw_panels(raypga.solve(problem, seed=1, max_evaluations=budget), tmp_path)) == 2


def test_inapplicable_plot_is_rejected(tmp_path):
    result = raypga.solve(OneMax(8), **SMALL_RUN)
    for kind, name, message in [
        ("tuor", "a.png", "'tour'"),
        ("grid", "a.png", "Cellular"),
        ("time", "a", "format"),
    ]:
        with pytest.raises(raypga.UsageError, match=message):
            result.plot(kind, path=tmp_path / name)
