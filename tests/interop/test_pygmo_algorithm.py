"""`wrap_algorithm` against pygmo's own algorithms."""

import threading

import numpy as np
import pytest

import raypga
from raypga.interop import pygmo_algorithm, wrap_algorithm

pygmo = pytest.importorskip("pygmo")

SPACE = raypga.Real(-5, 5, size=3)
ALGORITHMS = {
    "sade": lambda: pygmo.sade(gen=3),
    "batched": lambda: pygmo.algorithm(pygmo.pso_gen(gen=10)),
    "cmaes": lambda: pygmo.cmaes(gen=1000),
    "nested": lambda: pygmo.mbh(pygmo.de(gen=2)),
    "local": lambda: pygmo.nlopt("neldermead"),
}


def run_search(algorithm, f=lambda x: x @ x, space=SPACE, **keywords):
    keywords = {"seed": 2, "max_evaluations": 1200, "backend": "inline", "workers": 1} | keywords
    return raypga.minimize(f, space, algorithm=algorithm, **keywords)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_island_resumes_identically_and_leaks_no_thread(name, tmp_path, monkeypatch):
    monkeypatch.setattr(pygmo_algorithm, "MAX_REPLAYED_EVALUATIONS", 0)

    def run_islands(**keywords):
        algorithms = [wrap_algorithm(ALGORITHMS[name]()), raypga.DE()]
        return run_search(algorithms, model=raypga.Islands(2, 12, "ring", epoch=4), **keywords)

    expected = run_islands()
    for count in (100, 500, 900):
        run_islands(checkpoint=tmp_path / "run.ckpt", callback=lambda result, count=count: result.nfev > count)
    resumed = run_islands(checkpoint=tmp_path / "run.ckpt")
    np.testing.assert_equal(list(resumed.populations), list(expected.populations))
    assert resumed.fun == expected.fun < 0.05
    assert not [thread for thread in threading.enumerate() if thread.name == "raypga-solver"]


def test_evaluated_points_equal_those_of_plain_pygmo(monkeypatch):
    evolve, calls, points, expected_points = pygmo_algorithm._evolve_population, [], [], []
    monkeypatch.setattr(pygmo_algorithm, "_evolve_population", lambda *args: calls.append(args) or evolve(*args))
    model = raypga.MasterSlave(10)
    run_search(
        wrap_algorithm(pygmo.de(gen=5)),
        lambda x: points.append(x) or x @ x,
        model=model,
        noisy=False,
        max_evaluations=60,
    )

    class Sphere:
        def fitness(self, x):
            expected_points.append(x)
            return [x @ x]

        def get_bounds(self):
            return [-5] * 3, [5] * 3

    population = pygmo.population(Sphere())
    for x in points[:10]:
        population.push_back(x)
    pygmo.algorithm(pygmo.de(gen=5, seed=calls[-1][1])).evolve(population)
    np.testing.assert_array_equal(points, expected_points)


def test_mixed_space_with_constraint_and_failures():
    space = {
        "rate": raypga.Real(1e-6, 1, log=True),
        "count": raypga.Integer(0, 9),
        "mode": raypga.Categorical(["a", "b"]),
    }
    result = run_search(
        wrap_algorithm(pygmo.sade(gen=20)),
        lambda x: np.nan if x["mode"] == "a" else abs(np.log10(x["rate"]) + 3) + x["count"],
        space,
        constraints=lambda x: 4 - x["count"],
    )
    assert (result.x["count"], result.x["mode"]) == (4, "b") and result.fun < 4.1


def test_several_objectives():
    algorithm, model = wrap_algorithm(pygmo.nsga2(gen=10)), raypga.MasterSlave(22)
    result = run_search(algorithm, lambda x: (x @ x, (x - 1) @ (x - 1)), objectives=2, model=model)
    assert len(result.fun) > 10 and np.median(np.sqrt(result.fun).sum(axis=1)) < 1.1 * np.sqrt(3)


def test_planner_respects_minimum_size_of_pygmo_algorithm():
    result = run_search(wrap_algorithm(pygmo.moead()), lambda x: (x[0], -x[0]), objectives=2, max_evaluations=100)
    assert result.nfev == 100 and min(result.plan.model.deme_sizes) > 20  # Its default neighbourhood size.


def test_unsupported_cases_are_rejected_before_any_evaluation():
    for algorithm, space, message in [
        (pygmo.sade, SPACE, "must be an instance"),
        (pygmo.sade(memory=True), SPACE, "memory=True"),
        (pygmo.sade(), raypga.Permutation(4), "Permutation"),
        (pygmo.nsga2(), SPACE, "pygmo.nsga2 cannot solve"),
        (pygmo.nlopt("slsqp"), SPACE, "gradient"),
    ]:
        with pytest.raises(raypga.UsageError, match=message):
            run_search(wrap_algorithm(algorithm), pytest.fail, space)
