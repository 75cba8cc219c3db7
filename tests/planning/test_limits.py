"""Size limits, memory limits, and restricted environments."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import networkx as nx
import pytest

import raypga
from raypga import Islands, Real, UsageError

BOX = Real(-5, 5, size=3)


def compute_sphere(x):
    return x @ x


def run_script(source, directory, **environment):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", textwrap.dedent(source)]
    process = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture
def forbid_graph_construction(monkeypatch):
    """A graph costs time in proportion to its edges, so validation must not build one."""
    monkeypatch.setattr(nx.DiGraph, "add_edges_from", lambda *_: pytest.fail("validation built a graph"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"topology": "full", "migration_rate": 0.6}, "migration_rate=0.6"),
        ({"degree": 500, "migration_rate": 0.6}, "degree=500|migration_rate=0.6"),
        ({"topology": "full", "demes": 10_000}, "99,990,000 migration edges"),
        ({"degree": 50_000, "demes": 100_000}, "5,000,000,000 migration edges"),
        ({"topology": "+1+2", "demes": 100_000, "deme_size": 6}, "exceeds max_seconds=1"),
        ({"demes": 100_000}, "exceeds max_seconds=1"),
        ({"topology": "full", "demes": 3000}, "exceeds max_seconds=1"),
    ],
)
def test_infeasible_islands_are_rejected_without_a_graph(forbid_graph_construction, arguments, message):
    with pytest.raises(UsageError, match=message):
        raypga.minimize(compute_sphere, BOX, model=Islands(**arguments), max_seconds=1, workers=2)


def test_100_000_demes_are_planned_without_max_seconds(forbid_graph_construction):
    plan = raypga.plan(compute_sphere, BOX, model=Islands(100_000, 6, "ring"), t_f=1e-3, workers=2)
    assert (plan.model.demes, plan.model.degree) == (100_000, 2)


@pytest.mark.parametrize("topology", ["ring", "full", "isolated", "torus", "hypercube", "+1-2", None])
@pytest.mark.parametrize("demes", [4, 8, 32])
def test_in_degree_and_edge_count_match_the_graph(topology, demes):
    model = Islands(demes, topology=topology, degree=None if topology else 3)
    graph = model.create_graph()
    assert {degree for _, degree in graph.in_degree} == {model.in_degree}
    assert model.edge_count == graph.number_of_edges()


def test_container_memory_limit_rejects_a_larger_population(monkeypatch):
    monkeypatch.setattr("raypga.planning.memory.read_memory_limits", lambda: [2**29])
    with pytest.raises(UsageError, match="container's memory limit"):
        raypga.minimize(compute_sphere, Real(0, 1, size=1000), model=raypga.MasterSlave(20_000), max_generations=0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_address_space_limit_rejects_or_reduces_the_population(tmp_path):
    script = """
        import resource, psutil, pytest, raypga

        def run(space, **keywords):
            return raypga.minimize(lambda x: x[0], space, backend="inline", max_generations=0, **keywords)

        def get_planned_size():
            return raypga.plan(sum, raypga.Binary(400_000), algorithm=raypga.GA(), t_f=1, workers=1).model.deme_size

        reals, bits = raypga.Real(0, 1, size=1000), raypga.Binary(100_000)
        run(reals, algorithm=raypga.GA())
        unlimited_size = get_planned_size()
        limit = psutil.Process().memory_info().vms + 400_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for space, size in ((reals, 20_000), (bits, 1000)):
            with pytest.raises(raypga.UsageError, match="ulimit -v"):
                run(space, model=raypga.MasterSlave(size))
        assert run(reals, algorithm=raypga.GA(), model=raypga.MasterSlave(2000)).nfev >= 2000
        assert get_planned_size() < unlimited_size
    """
    run_script(script, tmp_path)


def test_read_only_install_loads_and_compiles_kernels(tmp_path):
    """Permissions do not restrict root, so the write test of numba's cache locators is made to fail."""
    raypga.minimize(compute_sphere, BOX, seed=1, workers=1, max_evaluations=50)
    shutil.copytree(Path(raypga.__file__).parent, tmp_path / "raypga", ignore=shutil.ignore_patterns("functions.*.nbc"))
    script = """
        import errno, sys

        def deny_writes(event, arguments):
            if event == "os.mkdir" or (event == "open" and arguments[2] & 3):
                raise OSError(errno.EROFS, "Read-only file system")

        sys.addaudithook(deny_writes)
        import raypga

        assert raypga.problems.Sphere(2).evaluate([3, 4]) == 25
        print(raypga.minimize(lambda x: x @ x, raypga.Real(-5, 5, size=3), seed=1, workers=1, max_evaluations=50).nfev)
    """
    assert run_script(script, tmp_path) == "50\n"


def test_disabled_jit_gives_the_compiled_results_on_a_cold_cache(tmp_path):
    source = """
        import raypga
        from raypga.problems import OneMax, Sphere, TSP

        values = [
            raypga.solve(problem, algorithm=algorithm, model=raypga.MasterSlave(16), max_generations=3, seed=1,
                         backend="inline").fun
            for problem, algorithm in [(OneMax(70), raypga.GA()), (Sphere(3), raypga.DE())]
        ]
    """
    compiled = {}
    exec(textwrap.dedent(source), compiled)
    script = f"""{source}
        print(*values)
        for problem in (OneMax(20), Sphere(3), raypga.problems.ZDT(1, 3), TSP([(0, 0), (0, 1), (2, 0), (2, 1)])):
            assert raypga.solve(problem, max_evaluations=150, backend="inline").nfev > 0
    """
    output = run_script(script, tmp_path, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert list(map(float, output.split())) == pytest.approx(compiled["values"])
