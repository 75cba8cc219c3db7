"""The contract of `CustomAlgorithm`."""

import copy
import pickle
import runpy
import threading
from pathlib import Path

import numba
import numpy as np
import pytest

import raypga

ParticleSwarm = runpy.run_path(str(Path(__file__).parents[2] / "examples/particle_swarm.py"))["ParticleSwarm"]
SPACE = raypga.Real(-5, 5, size=3)
KEYWORDS = {"seed": 3, "max_evaluations": 600, "backend": "inline", "workers": 1, "noisy": False}


def compute_sphere(x):
    return x[0] * x[0] + x[1] * x[1] + x[2] * x[2]


def run_search(algorithm, f=compute_sphere, space=SPACE, **keywords):
    return raypga.minimize(f, space, algorithm=algorithm, **KEYWORDS | keywords)


def assert_same_result(result, expected):
    np.testing.assert_equal(
        (result.x, result.fun, result.nfev, list(result.populations)),
        (expected.x, expected.fun, expected.nfev, list(expected.populations)),
    )


class RandomSearch(raypga.CustomAlgorithm):
    def ask(self):
        return self.space.decode(self.space.sample_genomes(self.population_size, self.rng))

    def tell(self, xs, values):
        pass


def test_jitted_fitness_gives_same_result_and_instance_is_unchanged():
    swarm, model = ParticleSwarm(inertia=0.6), raypga.MasterSlave(12)
    attributes = copy.deepcopy(vars(swarm))
    result = run_search(swarm, model=model)
    assert result.fun < 1e-3 and vars(swarm) == attributes
    assert_same_result(run_search(swarm, numba.njit(compute_sphere), plan=result.plan), result)


def test_list_runs_each_algorithm_until_search_ends_without_limit():
    result = run_search([ParticleSwarm(0.5), ParticleSwarm(0.4), raypga.GA()], max_evaluations=None, f=lambda x: 1.0)
    assert result.stop == "converged" and len({item.algorithms for item in result.plan.rounds}) == 3


@pytest.mark.parametrize("takes_violations", [False, True])
def test_values_are_minimised_with_failures_and_violations_last(takes_violations):
    calls = []

    class Recorder(RandomSearch):
        def tell(self, xs, values):
            calls.append((xs, values, None))

    class ConstrainedRecorder(RandomSearch):
        def tell(self, xs, values, violations):
            calls.append((xs, values, violations))

    algorithm = ConstrainedRecorder() if takes_violations else Recorder()
    raypga.maximize(
        lambda x: np.nan if x[1] > 4 else x[2], SPACE, constraints=lambda x: x[0], algorithm=algorithm, **KEYWORDS
    )
    xs, values = (np.concatenate([call[index] for call in calls]) for index in (0, 1))
    is_feasible, has_failed = xs[:, 0] <= 0, xs[:, 1] > 4
    np.testing.assert_equal(values[is_feasible & ~has_failed], -xs[is_feasible & ~has_failed, 2])
    assert (values[is_feasible & has_failed] == np.inf).all()
    rows = ~is_feasible & ~has_failed
    if takes_violations:
        np.testing.assert_equal(np.concatenate([call[2] for call in calls])[rows], xs[rows, 0])
        np.testing.assert_equal(values[rows], -xs[rows, 2])
    else:
        assert values[rows].min() > 1e100
        np.testing.assert_equal(values[rows].argsort(), xs[rows, 0].argsort())


def test_own_population_size_and_convergence_are_respected():
    sizes = []

    class FixedSize(RandomSearch):
        population_size = 5

        def initialize(self, xs, values):
            sizes.append(len(xs))

        def has_converged(self):
            return True

    result = run_search(FixedSize(), model=raypga.MasterSlave(20))
    assert (sizes, result.stop, result.nfev) == ([5], "converged", 25)


def test_immigrants_reach_separate_copies():
    received = []

    class Receiver(RandomSearch):
        def insert_immigrants(self, xs, values):
            received.append((self, [compute_sphere(x) for x in xs] == values.tolist(), len(xs)))

    run_search([Receiver(), raypga.DE()], model=raypga.Islands(4, 10, "+1", migration_rate=0.2, epoch=2))
    assert len({id(call[0]) for call in received}) == 2 and {call[1:] for call in received} == {(True, 2)}


def test_stored_plan_and_result_hold_no_code(tmp_path):
    result = run_search(ParticleSwarm())
    result.save(tmp_path / "result")
    plan = raypga.Plan.from_json(raypga.Result.load(tmp_path / "result").plan.to_json())
    assert "ParticleSwarm" in repr(plan) and pickle.loads(pickle.dumps(result.plan)) == plan
    assert_same_result(run_search(ParticleSwarm(), plan=plan), result)
    for algorithm in (None, ParticleSwarm(inertia=0.1)):
        with pytest.raises(raypga.UsageError, match=r"ParticleSwarm.*Pass the same algorithm="):
            run_search(algorithm, plan=plan)


@pytest.mark.parametrize("method", ["initialize", "ask", "tell", "insert_immigrants", "get_state", "has_converged"])
def test_run_resumes_identically_after_exception_in_method(method, tmp_path, monkeypatch):
    algorithms, model = [ParticleSwarm(), raypga.DE()], raypga.Islands(4, 10, "ring", epoch=2)
    expected, original, calls, evaluated = run_search(algorithms, model=model), getattr(ParticleSwarm, method), [], []

    def fail_second_call(self, *arguments):
        returned = original(self, *arguments)
        calls.append(method)
        if len(calls) == 2:
            self.velocities += 1
            raise KeyError("injected")
        return returned

    def evaluate(x):
        evaluated.append(x)
        return compute_sphere(x)

    monkeypatch.setattr(ParticleSwarm, method, fail_second_call)
    keywords = {"plan": expected.plan, "checkpoint": tmp_path / "run.ckpt"}
    with pytest.raises(raypga.EvaluationError, match=f"ParticleSwarm.{method} raised KeyError") as caught:
        run_search(algorithms, evaluate, **keywords)
    assert isinstance(caught.value.__cause__, KeyError)
    assert caught.value.result.fun == min(map(compute_sphere, evaluated))
    resumed = run_search(algorithms, evaluate, **keywords)
    assert_same_result(resumed, expected)
    assert len(evaluated) == resumed.nfev + resumed.replayed


def test_checkpoint_rejects_other_parameters(tmp_path):
    run_search(ParticleSwarm(), checkpoint=tmp_path / "run.ckpt")
    with pytest.raises(raypga.CheckpointError, match="another run: its algorithm"):
        run_search(ParticleSwarm(inertia=0.5), checkpoint=tmp_path / "run.ckpt")


@pytest.mark.parametrize(
    ("method", "returned", "message"),
    [
        ("ask", None, "None; expected a list"),
        ("ask", [], "0 points; expected 1 to"),
        ("ask", np.zeros((1000, 3)), "1000 points"),
        ("ask", np.zeros(3), "index 0: .* is not in the space"),
        ("ask", [[0, 0, 0], [0, 0, 6]], r"index 1: \[0, 0, 6\] is not in the space"),
        ("ask", [[0, np.nan, 0]], "not in the space"),
        ("get_state", {"seen": [{1}]}, "type set"),
        ("get_state", np.array([object()]), "type object"),
    ],
)
def test_invalid_return_names_the_method(method, returned, message, monkeypatch):
    monkeypatch.setattr(RandomSearch, method, lambda self: returned)
    with pytest.raises(raypga.EvaluationError, match=f"RandomSearch.{method} returned .*{message}"):
        run_search(RandomSearch())


def test_unusable_algorithm_is_rejected_before_any_evaluation():
    locked = RandomSearch()
    locked.lock = threading.Lock()
    for algorithm, model, message in [
        (raypga.CustomAlgorithm(), None, "must define the method ask"),
        (RandomSearch, None, "must be an instance"),
        (locked, None, "copy.deepcopy"),
        (RandomSearch(), raypga.Cellular((4, 4)), "GA"),
    ]:
        with pytest.raises(raypga.UsageError, match=message):
            run_search(algorithm, pytest.fail, model=model)


def test_noisy_fitness_is_estimated_from_new_evaluations():
    noise = np.random.default_rng(0)
    result = run_search(ParticleSwarm(), lambda x: x @ x + noise.normal(), noisy=True, max_evaluations=3000)
    assert compute_sphere(result.x) < 1 and abs(result.fun - compute_sphere(result.x)) < 0.7
