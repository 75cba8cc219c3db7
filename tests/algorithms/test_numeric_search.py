"""Behaviour that DE and CMA-ES have in common."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypga
from raypga.errors import UsageError
from raypga.problems.functions import rosenbrock, sphere

pytestmark = pytest.mark.parametrize("algorithm", [raypga.DE(), raypga.CMAES()], ids=["DE", "CMAES"])


def minimize_inline(f, space, algorithm, **options):
    return raypga.minimize(f, space, algorithm=algorithm, backend="inline", **{"seed": 1, "workers": 1} | options)


def create_single_deme(size):
    return raypga.Islands(demes=1, deme_size=size)


def test_rosenbrock_reaches_target(algorithm):
    assert (
        minimize_inline(rosenbrock, raypga.Real(-5, 10, 10), algorithm, target=1e-9, max_evaluations=100_000).fun
        <= 1e-9
    )


def test_optimum_on_bound_is_found_without_leaving_bounds(algorithm):
    low, high, evaluated = np.array([0.002, -900.0]), np.array([0.003, -899.0]), []

    def f(x):
        evaluated.append(x.copy())
        return 1000 * x[0] - x[1]

    result = minimize_inline(f, raypga.Real(low, high), algorithm, max_evaluations=3000)
    assert ((low <= evaluated) & (evaluated <= high)).all()
    np.testing.assert_allclose(result.x, [0.002, -899], rtol=1e-9)


@pytest.mark.parametrize(
    "space",
    [raypga.Real(-1e300, 1e300, 2), raypga.Real(-1e12, 1e12, 1), raypga.Real(1e-9, 1e9, 2, log=True)],
    ids=repr,
)
def test_wide_bounds_preserve_precision(algorithm, space):
    result = minimize_inline(lambda x: abs(x - 3).sum(), space, algorithm, target=1e-9, max_evaluations=150_000)
    assert result.fun <= 1e-9


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    real_bounds=st.lists(
        st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2), min_size=1, max_size=4
    ),
    integer_bounds=st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=2),
    slope=st.sampled_from([-1, 0, 1]),
)
def test_genomes_stay_within_arbitrary_bounds(algorithm, real_bounds, integer_bounds, slope):
    (low, high), (integer_low, integer_high) = np.sort(real_bounds).T, sorted(integer_bounds)

    def f(x):
        assert ((low <= x["r"]) & (x["r"] <= high)).all() and integer_low <= x["n"] <= integer_high
        return slope * (np.arcsinh(x["r"]).sum() + math.asinh(x["n"]))

    space = {"r": raypga.Real(low, high), "n": raypga.Integer(integer_low, integer_high)}
    assert minimize_inline(f, space, algorithm, model=create_single_deme(10), max_generations=60).failures == 0


def test_fixed_variables_are_constant_and_free_variables_converge(algorithm):
    result = minimize_inline(sphere, raypga.Real([2, -1, -3, -1], [2, 1, -3, 1]), algorithm, max_evaluations=4000)
    assert result.x[[0, 2]].tolist() == [2, -3]
    assert result.fun == pytest.approx(13, abs=1e-9)


@pytest.mark.parametrize("space", [raypga.Real(1, 1, 3), raypga.Integer(1, 1, 3)], ids=repr)
def test_single_point_space_converges(algorithm, space):
    result = minimize_inline(lambda x: x.sum(), space, algorithm)
    assert (result.fun, result.stop) == (3, "converged")


def test_mixed_space_yields_valid_genomes_and_is_solved(algorithm):
    space = {"n": raypga.Integer(-2, 9), "r": raypga.Real(-1, 1), "wood": raypga.Categorical(["oak", "elm", "ash"])}

    def f(x):
        assert type(x["n"]) is int and -2 <= x["n"] <= 9 and -1 <= x["r"] <= 1
        return abs(x["n"] - 9) + (x["r"] - 0.5) ** 2 + {"oak": 1, "elm": 0, "ash": 2}[x["wood"]]

    result = minimize_inline(f, space, algorithm, max_evaluations=4000)
    assert result.x == {"n": 9, "r": pytest.approx(0.5, abs=1e-6), "wood": "elm"}


def test_thirty_integers_reach_optimum(algorithm):
    optimum = np.arange(-15, 15)
    options = {"target": 0, "max_evaluations": 30_000, "vectorized": True}
    assert (
        minimize_inline(
            lambda x: ((x - optimum) ** 2).sum(axis=1), raypga.Integer(-50, 50, 30), algorithm, **options
        ).fun
        == 0
    )


def test_nan_and_infinite_values_do_not_prevent_convergence(algorithm):
    def f(x):
        return math.nan if x[0] < 0 else math.inf if x[1] > 2 else sphere(x - 1)

    result = minimize_inline(f, raypga.Real(-3, 3, 4), algorithm, max_evaluations=6000)
    assert result.failures > 0 and result.fun < 1e-9


@pytest.mark.parametrize("value", [0.0, 1e308, math.inf])
def test_constant_fitness_converges(algorithm, value):
    result = minimize_inline(lambda x: value, raypga.Real(0, 1, 3), algorithm)
    assert result.stop == "converged" and result.nfev < 20_000


def test_stepped_fitness_reaches_target(algorithm):
    result = minimize_inline(
        lambda x: sphere(np.rint(x - 20)), raypga.Real(-50, 50, 6), algorithm, target=0, max_evaluations=20_000
    )
    assert result.fun == 0


def test_optimum_on_constraint_boundary_is_reached_and_feasible(algorithm):
    result = minimize_inline(
        sphere, raypga.Real(-5, 5, 4), algorithm, constraints=lambda x: 8 - x.sum(), max_evaluations=15_000
    )
    assert result.feasible and result.fun == pytest.approx(16, abs=1e-3)


def test_noisy_fitness_converges_below_noise_level(algorithm):
    noise = np.random.default_rng(0)
    result = minimize_inline(
        lambda x: sphere(x) + noise.normal(0, 0.5), raypga.Real(-5, 6, 5), algorithm, max_evaluations=10_000
    )
    assert sphere(result.x) < 0.25  # Half the standard deviation of the noise.


def test_fixed_population_runs_for_max_generations(algorithm):
    result = minimize_inline(
        rosenbrock, raypga.Real(-5, 5, 10), algorithm, model=create_single_deme(20), max_generations=50, noisy=False
    )
    assert (result.stop, result.nfev) == ("max_generations", 20 * 51)


@pytest.mark.parametrize("stopping_keywords", [{}, {"max_evaluations": 10**7}])
def test_fixed_population_stops_on_convergence(algorithm, stopping_keywords):
    result = minimize_inline(
        lambda x: sphere(x - 1), raypga.Real(-5, 5, 3), algorithm, model=create_single_deme(20), **stopping_keywords
    )
    assert result.stop == "converged" and result.fun < 1e-20 and result.nfev < 20_000


def test_fitness_scale_does_not_change_evaluation_count(algorithm):
    evaluation_counts = [
        minimize_inline(
            lambda x, scale=scale: scale * (1 + sphere(x)),
            raypga.Real(-5, 6, 3),
            algorithm,
            model=create_single_deme(20),
        ).nfev
        for scale in (2.0**-200, 1.0, 2.0**200)
    ]
    assert len(set(evaluation_counts)) == 1


def test_restart_stops_early_if_it_cannot_beat_incumbent(algorithm):
    def f(x):
        return 1 + sphere(x) if x.min() < 5 else 0.0

    def count_second_round_evaluations(**options):
        history = minimize_inline(f, raypga.Real(-5, 5, 5), algorithm, seed=2, **options).history
        return np.ptp(history["evaluations"][history["round"] <= 2][[(history["round"] == 1).sum() - 1, -1]])

    assert count_second_round_evaluations(initial=[[5.0] * 5]) < 0.7 * count_second_round_evaluations()


def test_migration_moves_every_deme_to_best_basin(algorithm):
    def f(x):
        return min(sphere(x + 3) + 1, 5 * sphere(x - 3))

    model = raypga.Islands(demes=4, deme_size=16, topology="full", epoch=5, emigrants="best", replace="worst")
    result = minimize_inline(
        f, raypga.Real(-5, 5, 4), algorithm, model=model, initial=[[3.01] * 4], max_generations=150
    )
    assert all(np.median([f(x) for x in population]) < 1 for population in result.populations)


def test_resumed_run_equals_uninterrupted_run(algorithm, tmp_path):
    space, model = raypga.Real(-5, 5, 6), create_single_deme(20)
    minimize_inline(rosenbrock, space, algorithm, model=model, max_evaluations=777, checkpoint=tmp_path / "run")
    resumed = minimize_inline(
        rosenbrock, space, algorithm, model=model, max_evaluations=2000, checkpoint=tmp_path / "run"
    )
    assert resumed.fun == minimize_inline(rosenbrock, space, algorithm, model=model, max_evaluations=2000).fun


@pytest.mark.parametrize("space", [raypga.Binary(8), raypga.Permutation(8)], ids=repr)
def test_non_numeric_space_raises_usage_error(algorithm, space):
    with pytest.raises(UsageError, match="no distances"):
        minimize_inline(sum, space, algorithm)


def test_several_objectives_raise_usage_error(algorithm):
    with pytest.raises(UsageError, match="NSGA2"):
        minimize_inline(lambda x: x, raypga.Real(0, 1, 2), algorithm, objectives=2)
