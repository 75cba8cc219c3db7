"""The contract of the user's fitness, constraints and operators."""

import traceback

import numba
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import raypga
from raypga import GA, Binary, EvaluationError, Islands, MasterSlave, Permutation, Real

CUBE = Real(-3, 3, size=4)
FITNESS_FORMS = ["plain", "jitted", "vectorised"]


def minimize(f, space=CUBE, form="plain", **keywords):
    keywords = {"seed": 1, "max_evaluations": 3000, "backend": "inline"} | keywords
    if form == "vectorised":
        return raypga.minimize(lambda xs, *args: [f(x, *args) for x in xs], space, vectorized=True, **keywords)
    return raypga.minimize(numba.njit(f) if form == "jitted" else f, space, **keywords)


def compute_sphere(x):
    return (x * x).sum()


def raise_above_threshold(x):
    if x[2] > 0.9:
        raise KeyError("no such part")
    return x[0] ** 2 + x[2] ** 2


@pytest.mark.parametrize("form", FITNESS_FORMS)
def test_nan_counts_as_failure_and_infinity_ranks_last(form):
    result = minimize(lambda x: np.nan if x[0] < 0 else np.inf if x[1] > 2 else x[0] + x[1] ** 2, form=form)
    assert 0 <= result.fun < 0.01
    assert 0 < result.failures < result.nfev


@pytest.mark.parametrize("form", FITNESS_FORMS)
def test_exception_reports_genome_and_partial_result(form):
    with pytest.raises(EvaluationError, match="KeyError") as caught:
        minimize(raise_above_threshold, form=form, initial=[[0.0] * 4, [0.5] * 4])
    assert caught.value.genome[2] > 0.9
    assert (caught.value.result.fun, caught.value.result.stop) == (0, "error")
    assert form == "jitted" or "in raise_above_threshold" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("form", FITNESS_FORMS)
def test_on_error_worst_scores_exception_as_nan(form):
    with_exception = minimize(raise_above_threshold, form=form, on_error="worst")
    with_nan = minimize(lambda x: np.nan if x[2] > 0.9 else x[0] ** 2 + x[2] ** 2, form=form)
    assert (with_exception.fun, with_exception.failures, with_exception.nfev) == (with_nan.fun, with_nan.failures, 3000)


@pytest.mark.parametrize("returned", [None, {"cost": 3.0}, "3", [1.0, 2.0], 1j])
@pytest.mark.parametrize("on_error", ["raise", "worst"])
def test_invalid_return_value_raises_on_first_call(returned, on_error):
    calls = []
    with pytest.raises(EvaluationError, match="must return one number") as caught:
        minimize(lambda x: calls.append(x) or returned, on_error=on_error)
    assert repr(returned) in str(caught.value)
    assert len(calls) == 1


@pytest.mark.parametrize("wrap", [lambda v: [v], np.atleast_1d, np.float32, lambda v: (v,)])
def test_single_element_return_value_is_accepted(wrap):
    assert minimize(lambda x: wrap(compute_sphere(x))).fun < 1e-3


def test_run_raises_if_all_evaluations_fail():
    with pytest.raises(EvaluationError, match="All 3,000 evaluations"):
        minimize(lambda x: np.nan)


@pytest.mark.parametrize("form", FITNESS_FORMS)
def test_mutating_the_argument_does_not_corrupt_population(form):
    def modify_argument(x):
        x -= 2
        return x[0] ** 2 + x[1] ** 2

    constraint = (numba.njit if form == "jitted" else lambda f: f)(lambda x: x[0] - 1)
    changed = minimize(modify_argument, form=form, constraints=constraint)
    copied = minimize(lambda x: (x[0] - 2) ** 2 + (x[1] - 2) ** 2, form=form, constraints=constraint)
    np.testing.assert_array_equal(changed.x, copied.x)


@pytest.mark.parametrize("form", FITNESS_FORMS)
def test_args_are_passed_after_genome(form):
    result = minimize(lambda x, centre, scale: scale * (x[0] - centre[0]) ** 2, form=form, args=(np.array([1.5]), 2))
    assert result.x[0] == pytest.approx(1.5, abs=1e-3)


def test_result_is_best_evaluated_value_after_partial_generation():
    calls = []

    def record_rastrigin(x):
        calls.append((x * x + 10 - 10 * np.cos(2 * np.pi * x)).sum())
        return calls[-1]

    result = minimize(record_rastrigin, Real(-5, 5, size=6), model=Islands(4, 30), max_evaluations=1237)
    assert (result.fun, result.nfev) == (min(calls), len(calls))
    assert record_rastrigin(result.x) == result.fun


@pytest.mark.parametrize("algorithm", [None, GA(), raypga.DE()], ids=repr)
def test_noisy_result_is_mean_of_reevaluations(algorithm):
    rng, calls = np.random.default_rng(0), []

    def add_noise(x):
        calls.append((x, compute_sphere(x) + rng.normal(0, 0.5)))
        return calls[-1][1]

    result = minimize(add_noise, algorithm=algorithm)
    assert result.noisy
    assert result.nfev == len(calls) <= 3000
    assert all((x == result.x).all() for x, _ in calls[-100:])
    assert result.fun == pytest.approx(compute_sphere(result.x), abs=0.2)  # Four standard errors of 100 samples.
    assert compute_sphere(result.x) < 0.5


@pytest.mark.parametrize("budget", [1, 2, 9])
def test_noisy_run_respects_small_budget(budget):
    calls = []
    assert (
        minimize(lambda x: calls.append(x) or len(calls), noisy=True, max_evaluations=budget).nfev
        == len(calls)
        <= budget
    )


@pytest.mark.parametrize("jit", [numba.njit, lambda f: f])
def test_feasible_beats_infeasible(jit):
    result = raypga.maximize(jit(lambda x: x.sum()), Binary(12), constraints=jit(lambda x: x.sum() - 5), seed=1)
    assert (result.fun, result.feasible) == (5, True)


def test_minimum_violation_is_returned_if_none_is_feasible():
    result = minimize(lambda x: x, Real(0, 1), constraints=lambda x: 2 - x)
    assert not result.feasible
    assert (result.x, result.violation) == pytest.approx((1, 1))


@pytest.mark.parametrize(
    "constraints",
    [
        LinearConstraint([[1, 1, 0, 0]], 2, np.inf),
        NonlinearConstraint(lambda x: x[0] + x[1], 2, 2),
        {"type": "ineq", "fun": lambda x, min_sum: x[0] + x[1] - min_sum, "args": (2,)},
        [lambda x: (2 - x[0] - x[1], x[2] - 5), {"type": "eq", "fun": lambda x: x[3]}],
    ],
)
def test_scipy_constraints_are_met(constraints):
    result = minimize(compute_sphere, constraints=constraints, max_evaluations=20_000)
    assert result.feasible
    assert result.x == pytest.approx([1, 1, 0, 0], abs=0.02)


def test_vectorized_fitness_accepts_row_and_batch_constraints():
    by_row = minimize(compute_sphere, form="vectorised", constraints=lambda x: [1 - x[0], x[1]])
    by_matrix = minimize(compute_sphere, form="vectorised", constraints=lambda xs: [1 - xs[:, 0], xs[:, 1]])
    assert by_row.fun == by_matrix.fun == pytest.approx(1, abs=0.01)


def test_initial_genomes_are_evaluated_unchanged_and_join_population():
    initial_genome = np.array([0.1, 0.2, 0.3, 0.4])
    result = minimize(
        lambda x: float((x != initial_genome).any()), initial=initial_genome, model=MasterSlave(10), max_generations=0
    )
    assert result.fun == 0
    assert (result.populations[0] == initial_genome).all(axis=1).any()


def cross_one_point(a, b, rng):
    cut = int(rng.random() * len(a))
    for gene in range(cut):
        a[gene] = b[gene]
    return a


def perturb_gene(x, rng):
    x[int(rng.random() * len(x))] += 8 * rng.random() - 4
    return x


def fix_last_gene(x):
    x[3] = 0.25
    return x


def test_python_and_jitted_operators_agree_and_stay_in_space():
    def evaluate_with_check(x):
        if x[3] != 0.25 or max(x) > 3 or min(x) < -3:
            raise ValueError("x is out of bounds or was not improved")
        return x[0] ** 2 + x[1] ** 2 + x[2] ** 2

    plain, jitted = (
        minimize(
            jit(evaluate_with_check),
            algorithm=GA(crossover=jit(cross_one_point), mutation=jit(perturb_gene)),
            improve=jit(fix_last_gene),
            model=MasterSlave(20),
        )
        for jit in (lambda f: f, numba.njit)
    )
    np.testing.assert_array_equal(plain.x, jitted.x)
    assert plain.fun == evaluate_with_check(plain.x) < 0.05


@pytest.mark.parametrize("jit", [numba.njit, lambda f: f])
def test_operator_result_outside_space_raises(jit):
    with pytest.raises(EvaluationError, match="not in the space"):
        minimize(jit(lambda x: x[0]), Permutation(5), improve=jit(lambda x: x * 0), on_error="worst")


def test_unchanged_genomes_and_result_access_cause_no_evaluation():
    calls = []
    copying_ga = GA(crossover_rate=0, mutation_rate=0, elite=2)
    model = Islands(3, 10, "ring", epoch=1)
    result = minimize(lambda x: calls.append(x) or x.sum(), Binary(40), algorithm=copying_ga, model=model, noisy=False)
    repr(result), repr(result), list(result.populations)
    assert result.generations > 2
    assert len(calls) == result.nfev == 30
