"""Models that partition one population give the inline result on Ray."""

import numpy as np
import pytest

import raypga
from raypga import Cellular, Cooling, Panmictic
from raypga.problems import Trap


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with raypga.local_cluster(2):
        yield


def run_model(model, backend, workers):
    result = raypga.solve(Trap(), model=model, backend=backend, workers=workers, seed=3, max_generations=15)
    return result.x.tolist(), result.fun, result.nfev, np.concatenate(result.populations).tolist()


def test_partitioned_grid_on_ray_matches_unpartitioned_grid():
    unpartitioned, partitioned = (Cellular((9, 7), Cooling(0.2, 0.01, 10), parts=parts) for parts in (1, 3))
    assert run_model(partitioned, "ray", 2) == run_model(unpartitioned, "inline", 1)


def test_panmictic_partitions_on_ray_match_inline_population():
    assert run_model(Panmictic(50, 3), "ray", 2) == run_model(Panmictic(50, 3), "inline", 1)


def test_planner_partitions_large_grid_among_workers():
    problem = raypga.Problem(lambda x: sum(x.tolist() * 100), raypga.Binary(30), noisy=False)
    result = raypga.solve(problem, model=Cellular(100), backend="ray", workers=2, max_generations=2, seed=1)
    assert result.plan.model.parts == 2
    assert len(result.populations) == result.workers == 2
