"""The reported answer is correct: for fronts, for a noisy fitness and after a resume."""

import numba
import numpy as np
import pytest

import raypga
from raypga import Real
from raypga.problems import ZDT

BOX = Real(-5, 5, size=3)


def minimize(f, space=BOX, **keywords):
    return raypga.minimize(f, space, **{"seed": 1, "backend": "inline"} | keywords)


def test_fixed_variable_survives_a_resume(tmp_path):
    fixed_values = set()

    def record_fixed_value(x):
        fixed_values.add(x[1])
        return x @ x

    for generations in (5, 40):
        bounds = [(-5, 5), (2, 2), (-5, 5)]
        result = minimize(record_fixed_value, bounds, max_generations=generations, checkpoint=tmp_path / "run")
    assert fixed_values == {2} and result.x[1] == 2


@pytest.mark.parametrize("model", [None, raypga.Islands(3, 20, "ring", epoch=7)], ids=repr)
def test_callback_does_not_change_the_front(model):
    keywords = {"seed": 1, "max_evaluations": 20_000, "backend": "inline", "model": model}
    with_callback = raypga.solve(ZDT(1), callback=lambda result: False, **keywords)
    np.testing.assert_array_equal(with_callback.x, raypga.solve(ZDT(1), **keywords).x)


@pytest.mark.parametrize(("objectives", "budget"), [(2, 5000), (2, 30_011), (3, 5000), (5, 9000)])
def test_no_evaluated_genome_dominates_a_returned_point(objectives, budget, tmp_path):
    centers, evaluated = np.random.default_rng(0).uniform(-2, 2, (objectives, 3)), []

    def compute_distances(x):
        evaluated.append(((x - centers) ** 2).sum(axis=1))
        return evaluated[-1]

    for limit in (budget // 2, budget):
        result = minimize(compute_distances, objectives=objectives, max_evaluations=limit, checkpoint=tmp_path / "run")
    values = np.array(evaluated)
    assert len(result.fun) >= 90
    assert not any(((values <= point).all(axis=1) & (values < point).any(axis=1)).any() for point in result.fun)


@pytest.mark.parametrize("seed", range(5))
def test_noisy_run_stops_only_when_the_mean_meets_the_target(seed):
    rng = np.random.default_rng(seed)
    result = minimize(lambda x: x @ x + rng.normal(0, 5), target=0.1, seed=seed, max_evaluations=5000)
    assert result.noisy and result.nfev > 200
    assert result.fun <= 0.1 if result.stop == "target" else result.nfev == 5000


def test_noisy_run_stops_early_at_a_reachable_target():
    rng, calls = np.random.default_rng(0), []
    result = minimize(lambda x: calls.append(x) or x @ x + rng.normal(0, 0.5), target=1, max_evaluations=50_000)
    assert result.stop == "target" and result.fun <= 1 and result.x @ result.x <= 1
    assert result.nfev == len(calls) < 2000


@pytest.mark.parametrize(("max_rate", "target"), [(0.6, None), (0.6, 0.9), (0.05, 0.9)])
def test_win_or_loss_is_detected_as_noise(max_rate, target):
    results = []
    for seed in range(20):
        rng = np.random.default_rng(seed)

        def sample_outcome(x, rng=rng):
            return float(rng.random() < max_rate / (1 + x @ x / 25))

        results.append(
            raypga.maximize(sample_outcome, BOX, seed=seed, max_evaluations=1000, backend="inline", target=target)
        )
    assert sum(result.noisy and result.stop == "max_evaluations" for result in results) >= 19
    assert sum(result.fun < 1 for result in results) >= 19


@pytest.mark.parametrize("budget", [6, 10, 30, 49])
def test_gaussian_noise_is_detected_on_a_small_budget(budget):
    rng, calls = np.random.default_rng(0), []
    result = minimize(lambda x: calls.append(x) or x @ x + rng.normal(), max_evaluations=budget)
    assert result.noisy and result.nfev == len(calls) == budget


@pytest.mark.parametrize("space", [Real(7, 7, size=2), raypga.Binary(3), raypga.Permutation(3)], ids=repr)
def test_exhausted_space_ends_run_with_expensive_fitness(space):
    plan = raypga.plan(np.sum, space, t_f=1.0, workers=1, max_evaluations=500)
    result = minimize(np.sum, space, plan=plan, max_evaluations=500)
    assert result.stop == "converged" and result.nfev < 40


def test_rounding_that_depends_on_the_batch_size_is_not_noise():
    result = minimize(lambda rows: (rows**2).sum(axis=1) + 1e-17 * len(rows), vectorized=True, max_evaluations=5000)
    assert result.fun < 1e-14 and not result.noisy


def test_interrupt_during_the_final_estimate_reports_the_mean_so_far():
    generator, calls = np.random.default_rng(0), []

    def compute_noisy_sphere(x):
        calls.append(x)
        if len(calls) == 990:
            raise KeyboardInterrupt
        return x @ x + 5 * generator.normal()

    keywords = {"seed": 0, "noisy": True, "max_evaluations": 1000, "backend": "inline"}
    result = raypga.minimize(compute_noisy_sphere, raypga.Real(-5, 5, size=3), **keywords)
    assert abs(result.fun - result.x @ result.x) < 6


def test_resume_ignores_a_transient_failure_at_an_infeasible_point(tmp_path):
    calls = []

    def fail_once(x):
        calls.append(x)
        if len(calls) == 1:
            raise OSError("transient")
        return x @ x

    keywords = {"seed": 0, "constraints": lambda x: 4 - x[0], "checkpoint": tmp_path / "run", "backend": "inline"}
    for budget in (50, 100):
        assert raypga.minimize(fail_once, raypga.Real(-5, 5, size=3), max_evaluations=budget, **keywords).nfev == budget


def compute_cost_and_yield(x):
    return x[0] ** 2 + x[1] ** 2, -((x[0] - 2) ** 2) - x[1] ** 2


@pytest.mark.parametrize("f", [compute_cost_and_yield, numba.njit(compute_cost_and_yield)])
def test_sense_for_each_objective_equals_negating_it(f, tmp_path):
    space, keywords = raypga.Real(-5, 5, size=2), {"seed": 1, "max_evaluations": 600, "backend": "inline"}
    expected = raypga.minimize(
        lambda x: np.multiply(compute_cost_and_yield(x), [1, -1]), space, objectives=2, **keywords
    )
    problem = raypga.Problem(f, space, ["min", "max"])
    result = raypga.solve(problem, plan=expected.plan, record=True, checkpoint=tmp_path / "run", **keywords)
    for other in (result, raypga.Result.load(tmp_path / "run")):
        np.testing.assert_allclose(other.fun, expected.fun * [1, -1])
        assert other.sense == ("min", "max") and other.evaluations["fun[1]"].max() == result.fun[:, 1].max()
    with pytest.raises(raypga.UsageError, match="2 items, but objectives=3"):
        raypga.solve(problem, objectives=3)


@pytest.mark.parametrize("front_size", [5, 400])
def test_front_size_limits_the_front(front_size):
    keywords = {"objectives": 2, "seed": 1, "max_evaluations": 1500, "backend": "inline"}
    result = raypga.minimize(lambda x: (x, 1 - x), raypga.Real(0, 1), front_size=front_size, **keywords)
    assert len(result.fun) == front_size and np.diff(result.x).max() < 3 / front_size
